"""Held-out predictions beside what was observed, and whether they are calibrated."""

import re
from math import ceil

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from numpy.typing import ArrayLike
from scipy.special import betaincinv

from bayescv.comparison import predictions as held_out
from bayescv.comparison.losses import choose
from bayescv.comparison.survival import follow_up, kaplan_meier
from bayescv.errors import BayesCVError, listing
from bayescv.records import Predictive, Record, Response
from bayescv.report.plots import positions
from bayescv.report.plots.canvas import (
    BLUE,
    GREY,
    ORANGE,
    density,
    dot,
    legend,
    plain,
)

_MOST_INTERVALS = 1000  # More bars than pixels add only to the size of the file.
_MOST_CLASSES = 8  # As many lines as can be told apart by colour.
# Bambi names such a response by its whole term. The first argument, which may hold a call of its
# own, is the value on the axis.
_BAMBI_TERM = re.compile(r"(?:censored|truncated|constrained|weighted)\(((?:[^,(]|\([^)]*\))+),.*")


def predictions(
    ax: Axes,
    record: Record,
    *,
    response: str | None = None,
    against: ArrayLike | None = None,
    lead: int | None = None,
) -> None:
    """Draw observations on their held-out 90% intervals, or frequencies on class probabilities."""
    predictive = choose(record.held_out, response, "A plot of predictions")
    name, classes = predictive.response.name, predictive.response.classes
    if refusal := predictive.response.refusal:
        raise BayesCVError(f"The predictions of {name!r} cannot be drawn. {refusal}")
    table = _table(record, predictive, lead)
    if classes and against is not None:
        raise BayesCVError(f"against is for a numeric response, and {name!r} has classes.")
    if classes:
        _class_frequencies(ax, table, predictive.response)
    else:
        _numbers(ax, record, table, against)
        ax.set_ylabel(_axis_label(name))
        if _is_skewed_count(predictive.response, table):
            _count_scale(ax, "y", ax.dataLim.y1)
            if against is None and record.plan.predicts != "future":
                _count_scale(ax, "x", ax.dataLim.x1)
    if lead is not None:
        ax.set_title(f"{ax.get_title()}, {lead} ahead")


def _axis_label(name: str) -> str:
    """Name a response's values: ``time``, for the term ``censored(time, status)``."""
    term = _BAMBI_TERM.fullmatch(name)
    return plain(term[1] if term else name, 40)


def _table(record: Record, predictive: Predictive, lead: int | None) -> pd.DataFrame:
    """Return one prediction of each observation: that of the given lead, else of the shortest."""
    table = held_out.prediction_table(record, predictive, [0.05, 0.5, 0.95])
    rows = held_out.by_observation(record, predictive, {"row": predictive.row})["row"]
    table = table.assign(row=rows.to_numpy(int)).reset_index(drop=True)
    leads = sorted(set(table.get("lead", [])))
    if lead is not None and lead not in leads:
        known = f"The leads are {listing(leads)}." if leads else "The design makes no forecasts."
        raise BayesCVError(f"There is no prediction at lead={lead!r}. {known}")
    if not leads:
        return table
    wanted = table.groupby("row")["lead"].transform("min") if lead is None else lead
    return table[table["lead"] == wanted]


def _numbers(ax: Axes, record: Record, table: pd.DataFrame, against: ArrayLike | None) -> None:
    # The mean of a censored time rests on a tail that the data do not show.
    statistic = "mean" if np.isfinite(table["mean"]).all() and "censored" not in table else "median"
    centre = table["mean" if statistic == "mean" else "q50"].to_numpy()
    y, low, high = table.reindex(columns=["y", "q05", "q95"]).to_numpy().T
    handles: list[Artist] = []
    if against is None and record.plan.predicts != "future":
        x = centre
        ax.set_xlabel(f"held-out predictive {statistic}")
        ends = [np.nanmin(x), np.nanmax(x)]
        ax.plot(ends, ends, color=BLUE, linewidth=1, zorder=3)
    else:
        rows = table["row"].to_numpy()
        if against is None:
            x = positions.side_by_side(positions.lay_out(ax, _times(record, rows)))
        else:
            x = positions.lay_out(ax, positions.of_rows(record, against).iloc[rows])
        ax.scatter(x, centre, color=BLUE, zorder=3, **density(4 * len(x)))
        handles.append(dot(BLUE, f"predictive {statistic}"))
    ax.set_title("Held-out predictions against observations")
    if "q05" not in table:  # Point predictions have no interval.
        ax.scatter(x, y, color=GREY, **density(len(x)))
        legend(ax, [*handles, dot(GREY, "observed")])
        return
    few = np.argsort(x)[:: ceil(len(x) / _MOST_INTERVALS)]
    style = {"color": "#b5cfe8", "linewidth": np.clip(200 / len(few), 0.8, 3), "zorder": 1}
    handles.append(ax.vlines(x[few], low[few], high[few], label="90% interval", **style))
    outside = (y < low) | (y > high)
    seen = ~table["censored"].to_numpy() if "censored" in table else np.ones(len(y), bool)
    for side, color, label in [(~outside, GREY, "inside"), (outside, ORANGE, "outside")]:
        ax.scatter(x[side & seen], y[side & seen], color=color, **density(len(x)))
        handles.append(dot(color, f"observed {label} ({np.mean(side & seen):.0%})"))
    if not seen.all():
        label = f"censored ({np.mean(~seen):.0%})"
        handles.append(ax.scatter(x[~seen], y[~seen], 18, "k", marker="+", lw=0.8, label=label))
        # On a linear axis, event times far beyond the follow-up would hide the data.
        if low.min() > 0 and high.max() > 5 * y.max():
            ax.set(yscale="log", xscale="log" if x is centre else ax.get_xscale())
    legend(ax, handles)


def _is_skewed_count(response: Response, table: pd.DataFrame) -> bool:
    """Tell whether a linear axis would press half of some counts into its lowest tenth."""
    y = table["y"]
    is_skewed = table.filter(["y", "q95"]).max(axis=None) > 10 * (y.median() + 1)
    return response.kind == "count" and y.min() >= 0 and is_skewed


def _count_scale(ax: Axes, which: str, largest: float) -> None:
    """Make an axis linear from 0 to 1, so that it shows zeros, and logarithmic above."""
    axis = ax.xaxis if which == "x" else ax.yaxis
    set_scale = ax.set_xscale if which == "x" else ax.set_yscale
    set_scale("symlog", linthresh=1, linscale=0.4)
    axis.set_major_formatter("{x:,.8g}")
    axis.set_label_text(f"{axis.get_label_text()} (logarithmic above 1)")
    ax.set(**{f"{which}lim": (-0.3, 1.4 * largest)})


def _times(record: Record, rows: np.ndarray) -> pd.Series:
    """Place some rows at their times where the result holds those, and otherwise at their rank."""
    plan, labels = record.plan, positions.of_labels(record.observed.labels, "row")
    if plan.time is None or (
        labels.dtype != object and np.array_equal(labels.rank() - 1, plan.time)
    ):
        return labels.iloc[rows]
    # The rows of a panel share their times, and each forecast is labelled by its first.
    firsts = plan.time[plan.scored.values[plan.scored.offsets[plan.first_scorings]]]
    times = positions.of_labels(plan.labels, "time").set_axis(firsts)
    if (
        positions.is_measured(times)
        and times.index.is_unique
        and set(plan.time[rows]) <= set(firsts)
    ):
        return times.loc[plan.time[rows]]
    return pd.Series(plan.time[rows], name="time step")


def survival(
    ax: Axes, record: Record, *, response: str | None = None, by: ArrayLike | None = None
) -> None:
    """Draw the mean of the held-out survival curves on the Kaplan-Meier estimate, by subgroup."""
    predictive = choose(record.held_out, response, "A plot of survival")
    if predictive.censored[0].any():
        raise BayesCVError("The Kaplan-Meier estimate cannot use left-censored rows. Plot 'pit'.")
    times, is_censored = follow_up(predictive)
    grid = np.linspace(min(times.min(), 0), times.max(), 101)
    curves = held_out.survival_curves(record, grid, response=response).to_numpy()
    entries = {"time": times, "censored": is_censored, "row": predictive.row}
    table = held_out.by_observation(record, predictive, entries).reset_index(drop=True)
    labels = pd.Series("all", range(len(record.observed.labels)))
    if by is not None:
        labels = positions.of_rows(record, by)
    groups = table.groupby(labels.to_numpy()[table["row"].to_numpy(int)])
    if len(groups) > _MOST_CLASSES:
        raise BayesCVError(f"by has {len(groups):,} values, and the limit is {_MOST_CLASSES}.")
    handles = []
    for label, members in groups:
        steps, share = kaplan_meier(members["time"].to_numpy(), members["censored"].to_numpy() == 0)
        name = "mean held-out curve" if by is None else plain(label, 14)
        handles += ax.plot(grid, curves[members.index].mean(axis=0), label=name)
        ax.step([grid[0], *steps], share, where="post", color=handles[-1].get_color(), lw=0.8)
    handles += ax.plot([], [], color=GREY, linewidth=0.8, label="Kaplan-Meier")
    ax.set(
        title="Held-out survival against the Kaplan-Meier estimate",
        xlabel=_axis_label(predictive.response.name),
        ylabel="share surviving",
        ylim=(0, 1.02),
    )
    legend(ax, handles)


def _class_frequencies(ax: Axes, table: pd.DataFrame, response: Response) -> None:
    """Draw how often each class occurred, in bins of its held-out probability."""
    n_bins = int(np.clip(np.sqrt(len(table)) // 2, 2, 12))
    common = table["y"].value_counts().index[:_MOST_CLASSES].astype(int).sort_values()
    ax.plot([0, 1], [0, 1], color=GREY, linewidth=0.8, linestyle="--")
    for code in [1] if len(response.classes) == 2 else common:
        probability = table[f"p_{response.classes[code]}"]
        bins = np.ceil(probability.rank(pct=True) * n_bins)
        hits, size = (table["y"] == code).groupby(bins).agg(["sum", "size"]).to_numpy().T
        # Clopper-Pearson limits, which stay honest for a bin with no hits or no misses.
        low = np.nan_to_num(betaincinv(hits, size - hits + 1, 0.05) * (hits > 0))
        high = np.where(hits < size, betaincinv(hits + 1, size - hits, 0.95), 1)
        share, claimed = hits / size, probability.groupby(bins).mean()
        label = f"class {plain(response.classes[code], 14)}"
        ax.errorbar(claimed, share, [share - low, high - share], fmt="o-", lw=1, ms=4, label=label)
    ax.set(
        title=f"Held-out probabilities of {plain(response.name)}",
        xlabel="held-out probability, in bins",
        ylabel="observed share, with 90% interval",
    )
    legend(ax)

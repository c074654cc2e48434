"""Held-out predictions beside what was observed."""

from dataclasses import replace

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from bayescv import comparison
from bayescv.comparison.evaluation import choose
from bayescv.comparison.predictions import by_observation
from bayescv.errors import BayesCVError, listing
from bayescv.records import Predictive, Record
from bayescv.report.plots import positions
from bayescv.report.plots.calibration import class_frequencies
from bayescv.report.plots.canvas import BLUE, GREY, ORANGE, WIDTH, Size
from bayescv.report.plots.marks import density, dot, legend, plain

_MOST_INTERVALS = 1000


def predictions(
    ax: Axes,
    record: Record,
    *,
    response: str | None = None,
    against: ArrayLike | None = None,
    lead: int | None = None,
) -> Size:
    """Draw observations on their held-out 90% intervals, or frequencies on class probabilities."""
    predictive = choose(record.held_out, response, "A plot of predictions")
    name, classes = predictive.response.name, predictive.response.classes
    if refusal := predictive.response.refusal:
        raise BayesCVError(f"The predictions of {name!r} cannot be drawn. {refusal}")
    table = _table(record, predictive, lead)
    if classes and against is not None:
        raise BayesCVError(f"against is for a numeric response, and {name!r} has classes.")
    if classes:
        class_frequencies(ax, table, predictive.response)
    else:
        _numbers(ax, record, table, against)
        ax.set_ylabel(plain(name, 40))
    if lead is not None:
        ax.set_title(f"{ax.get_title()}, {lead} ahead")
    return WIDTH, 4.3


def _table(record: Record, predictive: Predictive, lead: int | None) -> pd.DataFrame:
    """Return one prediction of each observation: that of the given lead, else of the shortest."""
    table = comparison.predictions(replace(record, held_out=(predictive,)), (0.05, 0.5, 0.95))
    rows = by_observation(record, predictive, {"row": predictive.row})["row"]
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
    statistic = "mean" if np.isfinite(table["mean"]).all() else "median"
    centre = table["mean" if statistic == "mean" else "q50"].to_numpy()
    y, low, high = table[["y", "q05", "q95"]].to_numpy().T
    handles: list[Artist] = []
    if against is None and record.plan.predicts != "future":
        x = centre
        ax.set_xlabel(f"held-out predictive {statistic}")
        ax.plot(*[[np.nanmin(x), np.nanmax(x)]] * 2, color=BLUE, linewidth=1, zorder=3)
    else:
        covariate = _times(record) if against is None else positions.of_rows(record, against)
        x = positions.lay_out(ax, covariate.iloc[table["row"]])
        ax.scatter(x, centre, color=BLUE, zorder=3, **density(4 * len(x)))
        handles.append(dot(BLUE, f"predictive {statistic}"))
    few = np.argsort(x)[:: -(-len(x) // _MOST_INTERVALS)]
    style = {"color": "#b5cfe8", "linewidth": np.clip(200 / len(few), 0.8, 3), "zorder": 1}
    handles.append(ax.vlines(x[few], low[few], high[few], label="90% interval", **style))
    outside = (y < low) | (y > high)
    for side, color, label in [(~outside, GREY, "inside"), (outside, ORANGE, "outside")]:
        ax.scatter(x[side], y[side], color=color, **density(len(x)))
        handles.append(dot(color, f"observed {label} ({side.mean():.0%})"))
    ax.set_title("Held-out predictions against observations")
    legend(ax, handles)


def _times(record: Record) -> pd.Series:
    """Place rows at their labels if those follow time, and otherwise at their rank in time."""
    labels, time = positions.of_labels(record.observed.labels, "row"), record.plan.time
    if time is None or (labels.dtype != object and np.array_equal(labels.rank() - 1, time)):
        return labels
    return pd.Series(time, name="time step")

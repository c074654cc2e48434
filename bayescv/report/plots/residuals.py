"""Pictures of what a model misses: its residuals, its PIT values and its counts."""

from functools import cache

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from bayescv.checking.findings import departures
from bayescv.checking.residuals import Residuals, residuals_of
from bayescv.checking.smoothing import smoother
from bayescv.comparison import predictions as held_out
from bayescv.comparison.distributions import Numbers, distributions
from bayescv.errors import BayesCVError
from bayescv.records import Record
from bayescv.report.plots import positions
from bayescv.report.plots.canvas import BLUE, GREY, ORANGE, PALE, density, dot, legend, plain

_MOST_DOTS = 4000  # More would be a wall of ink. The smooth still uses every row.
# A class's residual is mostly random. With this many, the axis is fitted to their mean instead.
_MANY_CLASSIFIED = 500
_MOST_MEANS = 200  # As many error bars as fit along the axis.
_MOST_LINES = 8  # As many as can be told apart by colour.
_MOST_BARS = 30
_FEWEST_FOR_SD = 5
_MOST_TESTED = 1000  # Up to here, each PIT value rests on at least as many draws as there are rows.
_GRID = np.linspace(0, 1, 101)  # Where the PIT values' distribution is drawn: at every percent.


def residuals(
    ax: Axes,
    record: Record,
    *,
    response: str | None = None,
    against: ArrayLike | None = None,
    lead: int | None = None,
) -> None:
    """Draw held-out quantile residuals against a covariate, with their local mean and spread."""
    found = residuals_of(record, response, lead)
    if against is None:
        name = f"held-out predictive {'median' if found.uses_median else 'mean'}"
        covariate = pd.Series(found.prediction, name=name)
    else:
        covariate = positions.of_rows(record, against).iloc[found.row]
    x, drawn = positions.lay_out(ax, covariate), found.drawn()
    if not (known := np.isfinite(x)).any():
        raise BayesCVError("against is missing for every held-out row.")
    x = np.where(known, x, np.nan)
    distinct, is_label = np.unique(x[known]), not positions.is_measured(covariate)
    if is_label and len(distinct) > _MOST_MEANS:
        raise BayesCVError(
            f"against has {len(distinct):,} categories, and the limit is {_MOST_MEANS}. Pool some."
        )
    rng = np.random.default_rng(0)
    shown = rng.permutation(np.flatnonzero(known))[:_MOST_DOTS]
    # Tied values are spread over part of the gap between them, so that their number shows.
    gap = np.median(np.diff(distinct)) if len(distinct) > 1 else 0.0
    jitter = 0.3 * gap * (len(distinct) < known.sum() / 2) * rng.uniform(-1, 1, len(shown))
    ax.scatter(x[shown] + jitter, drawn[shown], color="#9aa3ab", **density(len(shown)))
    ax.axhline(0, color=GREY, linewidth=0.8)

    smooth = smoother(x, at_each_value=is_label)
    mean, margin = smooth.with_margins(departures(found, found.shift))
    label = "residuals" if len(shown) == known.sum() else f"{len(shown):,} of {known.sum():,}"
    handles: list[object] = [dot("#9aa3ab", label)]
    if smooth.is_curve:
        ax.fill_between(smooth.x, mean - margin, mean + margin, color=BLUE, alpha=0.3, linewidth=0)
        handles += ax.plot(smooth.x, mean, color=BLUE, label="mean, with 95% band")
    else:
        label = "mean, with 95% interval"
        handles.append(ax.errorbar(smooth.x, mean, margin, fmt="o", c=BLUE, ms=4, label=label))
    if found.predictive.response.kind not in ("binary", "nominal"):
        sd = smooth.spreads(x, drawn)
        sd[np.count_nonzero(smooth.weights, axis=1) < _FEWEST_FOR_SD] = np.nan
        for side in (-1, 1):
            ax.axhline(side, color=GREY, linewidth=0.8, linestyle=":")
            style = "--" if smooth.is_curve else "_"
            lines = ax.plot(smooth.x, mean + side * sd, style, color=ORANGE, lw=1.2, mew=1.5)
        lines[0].set_label("± 1 sd, which should follow the dotted lines")
        handles += lines
    elif len(x) > _MANY_CLASSIFIED:
        reach = max(1, 1.2 * np.quantile(np.abs(mean) + margin, 0.9), 1.1 * np.abs(mean).max())
        ax.set_ylim(-reach, reach)
    _log_scale_if_skewed(ax, covariate)
    ax.set(
        title="Held-out quantile residuals" + ("" if lead is None else f", {lead} ahead"),
        ylabel="residual: above 0, the prediction is too low",
    )
    legend(ax, handles)


def _log_scale_if_skewed(ax: Axes, covariate: pd.Series) -> None:
    """Use a logarithmic axis where a linear one would press half the rows into its lowest tenth."""
    if covariate.dtype.kind not in "iuf" or covariate.nunique() <= _MOST_BARS:
        return
    if covariate.min() >= 0 and covariate.max() > 10 * covariate.median():
        positive = covariate[covariate > 0]
        if covariate.min() > 0:
            ax.set_xscale("log")
        else:
            least = 10 ** np.floor(np.log10(positive.quantile(0.05)))
            ax.set_xscale("symlog", linthresh=least, linscale=0.4)
            ax.set_xlim(-0.5 * least, 1.3 * positive.max())
        ax.xaxis.set_major_formatter("{x:,.8g}")


def rootogram(
    ax: Axes, record: Record, *, response: str | None = None, lead: int | None = None
) -> None:
    """Hang the observed number of each count from the expected one, on a square-root scale."""
    found = residuals_of(record, response, lead)
    name, y = found.predictive.response.name, found.y
    if found.predictive.response.kind != "count" or found.predictive.response.censoring:
        raise BayesCVError(
            f"A rootogram is of counts with no censoring, and {name!r} is not. Plot 'pit'."
        )
    tops = _upper_ends(y)
    observed = np.bincount(np.searchsorted(tops, y), minlength=len(tops) + 1)
    expected = np.maximum(-np.diff([len(y), *_expected_above(found, tops), 0]), 0)
    places, hook = np.arange(len(observed)), np.sqrt(expected)
    # The root of a count has a standard deviation of at most about a half.
    band = ax.axhspan(-1, 1, color=PALE, linewidth=0, zorder=0, label="bars should end in here")
    bars = ax.bar(places, -np.sqrt(observed), 0.8, hook, color="#8db4d9", label="observed")
    line = ax.plot(places, hook, "o-", color=ORANGE, markersize=3, label="expected")
    ax.axhline(0, color=GREY, linewidth=0.8)
    starts = [min(y.min(), 0) if y.min() < _MOST_BARS else None, *(tops + 1)]
    labels = [_range(start, end) for start, end in zip(starts, [*tops, None], strict=True)]
    ax.set_xticks(places, labels, fontsize="small", rotation=90 * (len("".join(labels)) > 55))
    ax.yaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set_ylim(min((hook - np.sqrt(observed)).min(), -1) - 0.3, 1.06 * max(hook.max(), 1))
    ax.set(
        title="Observed counts, hung from their held-out expectation",
        xlabel=plain(name, 40),
        ylabel="square root of the number of rows",
    )
    legend(ax, [bars, *line, band])


def _upper_ends(y: np.ndarray) -> np.ndarray:
    """Give each count a bar if few are needed, and otherwise pool the larger ones ever more."""
    low, high = y.min() if y.min() >= _MOST_BARS else min(y.min(), 0), y.max()
    if high - low < _MOST_BARS:
        return np.arange(low, high + 1)
    return np.unique(np.rint(np.geomspace(max(low, 0) + 1, high + 1, _MOST_BARS))) - 1


def _expected_above(found: Residuals, counts: np.ndarray) -> list[float]:
    forecast = distributions(found.predictive)
    assert isinstance(forecast, Numbers)
    return [forecast.survival(count)[found.entries].sum() for count in counts]


def _range(start: float | None, end: float | None) -> str:
    if start is None or end is None:
        return f"≤{end:.0f}" if start is None else f"{start:.0f}+"
    return f"{end:.0f}" if start == end else f"{start:.0f}–{end:.0f}"


def pit(
    ax: Axes,
    record: Record,
    *,
    response: str | None = None,
    by: ArrayLike | None = None,
    lead: int | None = None,
) -> None:
    """Draw how far the held-out PIT values are from uniform, in ArviZ's simultaneous band."""
    from arviz_stats import ecdf_utils

    groups, inner = held_out.pit_by_subgroup(record, response, by, lead), _GRID[1:-1]
    if len(groups) > _MOST_LINES:
        raise BayesCVError(
            f"by has {len(groups):,} values, and the limit is {_MOST_LINES}. Pool them, as "
            "pandas.qcut does, or plot 'residuals' against them."
        )
    ax.axhline(0, color=GREY, linewidth=0.8)
    for label, (values, n) in groups.items():
        band = ecdf_utils.get_pointwise_confidence_band(_pointwise_level(min(n, 1000)), n, inner)
        low, high = np.pad(np.array(band) - inner, [(0, 0), (1, 1)])
        excess = np.pad(ecdf_utils.compute_ecdf(values, inner) - inner, 1)
        if by is None:
            words = "95% band if calibrated"
            if n < len(values):
                words += f", allowing for dependence (effective n {n:,})"
            ax.fill_between(_GRID, low, high, color=PALE, linewidth=0, label=words)
            words = f"{len(values):,} held-out observations{_test_of(values, n)}"
            ax.plot(_GRID, excess, color=BLUE, label=words)
        else:
            (line,) = ax.plot(
                _GRID, excess, label=f"{plain(label, 14)} ({len(values):,}{_test_of(values, n)})"
            )
            ax.plot(_GRID, np.transpose([low, high]), ":", color=line.get_color(), linewidth=0.7)
    if by is not None:
        ax.plot([], [], ":", color=GREY, label="95% bands if calibrated")
    ax.set(
        title="Calibration of the held-out predictions"
        + ("" if lead is None else f", {lead} ahead"),
        xlabel="PIT: predictive probability of a value below the observed one",
        ylabel="share of PIT values below − expected",
        xlim=(0, 1),
    )
    legend(ax)


def _test_of(values: np.ndarray, n_effective: int) -> str:
    """Word ArviZ's test of uniformity, which sees faults in the tails that the band does not.

    It is left out where rows err together, and where simulated PIT values are too coarse for it.
    """
    from arviz_stats.base import array_stats

    if not n_effective == len(values) <= _MOST_TESTED:
        return ""
    # A simulated 0 or 1 is only known to lie beyond all the draws.
    edge = 1 / (2 * _MOST_TESTED)
    inside = np.select([values <= 0, values >= 1], [edge, 1 - edge], values)
    p = float(array_stats.uniformity_test(inside, method="pot_c")[0])
    return ", p < 0.001" if p < 0.001 else f", p = {p:.2g}"


@cache
def _pointwise_level(n: int) -> float:
    """Find the level that makes a band simultaneous. It hardly changes beyond 1,000 values."""
    from arviz_stats.ecdf_utils import simulate_confidence_bands

    return simulate_confidence_bands(n, 1, _GRID[1:-1], 0.95, 1000, np.random.default_rng(0))

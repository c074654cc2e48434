"""Whether held-out probabilities come true as often as they claim."""

from functools import cache

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy.special import betaincinv

from bayescv import comparison
from bayescv.records import Record, Response
from bayescv.report.plots.canvas import BLUE, GREY, PALE, WIDTH, Size
from bayescv.report.plots.marks import legend, plain

_MOST_CLASSES = 8
_GRID = np.linspace(0, 1, 101)


def pit(ax: Axes, record: Record, *, response: str | None = None) -> Size:
    """Draw how far the held-out PIT values are from uniform, in ArviZ's simultaneous band."""
    from arviz_stats import ecdf_utils

    values = comparison.pit(record, response=response).dropna().to_numpy()
    n, inner = len(values), _GRID[1:-1]
    band = ecdf_utils.get_pointwise_confidence_band(_pointwise_level(min(n, 1000)), n, inner)
    low, high = np.pad(np.array(band) - inner, [(0, 0), (1, 1)])
    label = "95% band for independent, calibrated predictions"
    ax.fill_between(_GRID, low, high, color=PALE, linewidth=0, label=label)
    ax.axhline(0, color=GREY, linewidth=0.8)
    excess = np.pad(ecdf_utils.compute_ecdf(values, inner) - inner, 1)
    ax.plot(_GRID, excess, color=BLUE, label=f"{n:,} held-out observations")
    ax.set(
        title="Calibration of the held-out predictions",
        xlabel="PIT: predictive probability of a value below the observed one",
        ylabel="share of PIT values below − expected",
        xlim=(0, 1),
    )
    legend(ax)
    return WIDTH, 4.3


@cache
def _pointwise_level(n: int) -> float:
    """Find the level that makes a band simultaneous. It hardly changes beyond 1,000 values."""
    from arviz_stats.ecdf_utils import simulate_confidence_bands

    return simulate_confidence_bands(n, 1, _GRID[1:-1], 0.95, 1000, np.random.default_rng(0))


def class_frequencies(ax: Axes, table: pd.DataFrame, response: Response) -> None:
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

"""One Bayesian bootstrap (Rubin, 1981) that all models share."""

from dataclasses import dataclass
from itertools import compress

import numpy as np

from bayescv.comparison.uncertainty import clusters, serial_variance
from bayescv.records import Plan

_SEED = 0
_CELLS = 1_000_000


@dataclass(frozen=True)
class Bootstrap:
    """Draws of every model's mean loss.

    Attributes
    ----------
    plain : ndarray, shape (draws, models)
        Means under Dirichlet weights. A model with an infinite loss is infinite in every draw.
    widened : ndarray, shape (draws, models)
        The same, stretched to have the variance and tails of Student's t. With few blocks the
        plain draws are too narrow. NaN where there is only one block.
    """

    plain: np.ndarray
    widened: np.ndarray


def blocks(plan: Plan, totals: np.ndarray) -> np.ndarray:
    """Return the block of each unit. A block is resampled as one.

    Forecasts go in runs that are long beside their correlation. Other clusters are numbered by
    how the models differ there, so that reordering the units changes no draw.
    """
    cluster = clusters(plan)
    n = int(cluster.max()) + 1
    finite = np.isfinite(totals).all(axis=0)
    if not finite.any():
        return cluster
    contrasts = _add_up(cluster, list(compress(totals.T, finite)))
    contrasts -= contrasts.mean(axis=1, keepdims=True)
    contrasts /= np.ptp(contrasts) or 1
    if plan.predicts == "future" and n > 2:
        lags = [serial_variance(series - series.mean(), plan.overlap)[1] for series in contrasts.T]
        length = max(round(n ** (1 / 3)), 1 + 4 * int(np.median(lags)))
        return cluster * max(n // length, 2) // n
    # Rounded, so that floating-point noise does not decide between clusters that are tied.
    keys = contrasts.round(9, out=contrasts).T
    return np.lexsort([np.bincount(cluster), *keys]).argsort()[cluster]


def bootstrap(plan: Plan, totals: np.ndarray, counts: np.ndarray) -> Bootstrap:
    """Reweight ``totals``, of shape (units, models), where unit k holds ``counts[k]`` values."""
    finite = np.isfinite(totals).all(axis=0)
    sums = _add_up(blocks(plan, totals), [*compress(totals.T, finite), counts])
    n = np.count_nonzero(sums[:, -1])
    n_draws = int(np.clip(100_000_000 // n, 1000, 4000))
    rng = np.random.default_rng(_SEED)
    weighted = np.zeros((n_draws, sums.shape[1]))
    for part in np.array_split(sums, -(-n * n_draws // _CELLS)):
        weighted += rng.standard_exponential((n_draws, len(part))) @ part
    plain, widened = np.full((2, n_draws, len(finite)), np.inf)
    plain[:, finite] = weighted[:, :-1] / weighted[:, -1:]
    centre = sums[:, :-1].sum(axis=0) / sums[:, -1].sum()
    stretch = np.sqrt((n + 1) / rng.chisquare(n - 1, (n_draws, 1))) if n > 1 else np.nan
    widened[:, finite] = centre + stretch * (plain[:, finite] - centre)
    return Bootstrap(plain, widened)


def _add_up(groups: np.ndarray, columns: list[np.ndarray]) -> np.ndarray:
    """Sum each column by group, into a matrix with no second copy of it in memory."""
    sums = np.empty((len(columns), groups.max() + 1))
    for row, column in zip(sums, columns, strict=True):
        row[:] = np.bincount(groups, column)
    return sums.T

"""Pareto smoothing of many units' weights at once (Vehtari et al. 2024).

ArviZ smooths one unit at a time, which on a few thousand rows takes longer than the fit. This gives
the same numbers, to within rounding, several times sooner.
"""

import numpy as np
from scipy.special import softmax


def smooth_columns(log_weights: np.ndarray, efficiency: float) -> np.ndarray:
    """Smooth log weights of shape (draws, units) in place, and return each unit's Pareto k.

    The largest weights are replaced by quantiles of a generalised Pareto distribution that is
    fitted to them. Where none can be fitted, they stay as they are, and k is NaN.
    """
    n_draws, n_units = log_weights.shape
    n_tail = int(3 * (n_draws / efficiency) ** 0.5 if n_draws * efficiency > 225 else n_draws / 5)
    if n_tail < 5:
        return np.full(n_units, np.nan)
    by_unit, units = log_weights.T, np.arange(n_units)[:, None]
    # The places of the cutoff and then of the tail above it, in rising order.
    places = np.argpartition(by_unit, -n_tail - 1, axis=1)[:, -n_tail - 1 :]
    places = places[units, np.argsort(by_unit[units, places], axis=1)]
    peak = by_unit[units, places[:, -1:]]
    with np.errstate(all="ignore"):
        cutoff, tail = np.split(np.exp(by_unit[units, places] - peak), [1], axis=1)
        k, scale = _fit_tails(tail - cutoff)
        log_survival = np.log1p(-np.arange(0.5, n_tail) / n_tail)
        quantiles = cutoff + scale[:, None] * np.expm1(-k[:, None] * log_survival) / k[:, None]
        smoothed = peak + np.minimum(np.log(quantiles), 0)
    is_fitted = (scale > 0) & ~np.isnan(smoothed).any(axis=1)
    by_unit[units[is_fitted], places[is_fitted, 1:]] = smoothed[is_fitted]
    return np.where(is_fitted, k, np.nan)


def _fit_tails(excesses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Fit the shape k and the scale to each sorted row, by the method of Zhang and Stephens (2009).

    It averages b = -k / scale over a grid, weighted by the profile likelihood. All the numbers here
    are the papers' own.
    """
    n = excesses.shape[1]
    quartile, n_grid = excesses[:, [int(n / 4 - 0.5)]], 30 + int(n**0.5)
    grid = 1 / excesses[:, -1:] + (1 - np.sqrt(n_grid / np.arange(0.5, n_grid))) / (3 * quartile)

    def shapes(b: np.ndarray) -> np.ndarray:
        products = -b[..., None] * excesses[:, None]
        return np.log1p(products, out=products).mean(axis=-1)

    k = shapes(grid)
    b = (grid * softmax(n * (np.log(-grid / k) - k - 1), axis=1)).sum(axis=1, keepdims=True)
    # A tail whose lowest quarter is all one value is far from any Pareto distribution.
    k = np.where(quartile > excesses[:, :1], shapes(b), np.nan)[:, 0]
    # A prior worth ten draws pulls the shape towards 0.5.
    return (n * k + 5) / (n + 10), -k / b[:, 0]

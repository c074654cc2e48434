"""Importance weights: their Pareto smoothing (Vehtari et al. 2024), and when they fail."""

from typing import NamedTuple

import numpy as np

# Weights that differ by under this share of their size are *flat*, and their tail cannot matter.
FLAT = 0.1
# An average is *uneven*, or ruled by a few draws, if it rests on under this share of them.
_MIN_SHARE = 0.05
# So is one that rests on under half, with a Pareto k above this, since its variance is not finite.
_MAX_K = 0.5

USE_REFITS = " Use method='auto' or 'exact'."
HIGH_K = "Pareto k is too high for {units}, so importance sampling cannot be trusted there."
HIGH_K += USE_REFITS
BOUNDING = "Importance sampling cannot see the parameter values that {units} may rule out."
BOUNDING += USE_REFITS
UNEVEN = "A few draws rule the importance-weighted average for {units}." + USE_REFITS


class Smoothed(NamedTuple):
    """Smoothed log weights, their Pareto k (NaN if no tail can be fitted), and whether it fails."""

    log_weights: np.ndarray
    pareto_k: float
    has_failed: bool


def smooth(log_weights: np.ndarray, efficiency: float = 1.0) -> Smoothed:
    """Smooth one vector of log weights with ArviZ, and judge its k."""
    from arviz_stats.base import array_stats

    try:
        with np.errstate(all="ignore"):
            # `psislw` takes log-likelihoods, and negates them.
            smoothed, k = array_stats.psislw(-log_weights, r_eff=efficiency)
    except ValueError:  # All of the tail is one value.
        smoothed, k = log_weights, np.nan
    if np.isnan(smoothed).any():
        smoothed, k = log_weights, np.nan
    return Smoothed(smoothed, float(k), bool(have_failed(log_weights, k)))


def have_failed(log_weights: np.ndarray, pareto_k: np.ndarray | float) -> np.ndarray:
    """Flag the columns whose k is unknown or too high for this many draws, unless they are flat."""
    limit = min(0.7, 1 - 1 / np.log10(len(log_weights)))
    with np.errstate(invalid="ignore"):
        return ~((pareto_k <= limit) | (np.ptp(log_weights, axis=0) < FLAT))


def effective_share(log_weights: np.ndarray) -> np.ndarray:
    """Return the effective share of the draws, which are on the first axis."""
    with np.errstate(invalid="ignore"):
        weights = np.exp(log_weights - log_weights.max(axis=0))
        return np.nan_to_num(weights.mean(axis=0) ** 2 / (weights**2).mean(axis=0))


def are_uneven(log_terms: np.ndarray) -> np.ndarray:
    """Flag the columns whose average is ruled by a few draws."""
    shares = effective_share(log_terms)
    is_uneven = shares < _MIN_SHARE
    for column in np.flatnonzero(~is_uneven & (shares < 0.5)):
        is_uneven[column] = not smooth(log_terms[:, column]).pareto_k <= _MAX_K
    return is_uneven


def normal_leverage(
    variance: np.ndarray, third: np.ndarray, most: np.ndarray | float
) -> np.ndarray:
    """Return the leverage h of a normal observation whose log weights have these central moments.

    With variance v, the third moment is 3 h v - h^3 / 2. A few iterations solve that for h.
    """
    leverage = np.zeros_like(variance)
    for _ in range(5):
        leverage = np.clip((third + leverage**3 / 2) / (3 * variance + 1e-300), 0, most)
    return leverage


def variance_and_unseen_bias(log_weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the variance of each column, and the bias to expect from a tail that was not reached.

    For a normal observation of leverage h, the weights have tail index h. With 4,000 draws, PSIS is
    then too high by at most about h^6, which a test reproduces by simulation. The square of that
    falls about in proportion to the draws. From h = 0.45 the draws understate the third moment
    too, so h is taken to be the most that the variance allows.
    """
    centred = log_weights - log_weights.mean(axis=0)
    squares = centred * centred
    variance, third = squares.mean(axis=0), np.einsum("su,su->u", squares, centred) / len(centred)
    largest = np.sqrt(2 * variance)
    leverage = normal_leverage(variance, third, largest)
    bias = np.where(leverage < 0.45, leverage**6, largest**6 / 2)
    return variance, bias * np.sqrt(4000 / len(log_weights))

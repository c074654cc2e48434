"""Weighted averages of the likelihood, and their Pareto smoothing (Vehtari et al. 2024)."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from bayescv.engine.arviz import array_stats


@dataclass(frozen=True, eq=False)
class Average:
    """For each unit, the log of sum(weight x likelihood) and of sum(weight), by batch."""

    top: np.ndarray
    bottom: np.ndarray

    def __add__(self, other: Self) -> Self:
        return type(self)(
            np.logaddexp(self.top, other.top), np.logaddexp(self.bottom, other.bottom)
        )

    @property
    def values(self) -> np.ndarray:
        """The log of each unit's weighted average."""
        return np.logaddexp.reduce(self.top, axis=1) - np.logaddexp.reduce(self.bottom, axis=1)

    @property
    def errors(self) -> np.ndarray:
        """The errors of ``values``, of shape (units, batches)."""
        with np.errstate(invalid="ignore"):
            top, bottom = (
                np.exp(sums - np.logaddexp.reduce(sums, axis=1, keepdims=True))
                for sums in (self.top, self.bottom)
            )
        return np.nan_to_num(top - bottom)


def smooth(log_weights: np.ndarray, efficiency: float = 1.0) -> tuple[np.ndarray, float]:
    """Smooth one vector of log weights with ArviZ. Also return k: NaN if no tail can be fitted."""
    try:
        with np.errstate(all="ignore"):
            # `psislw` takes log-likelihoods, and negates them.
            smoothed, k = array_stats().psislw(-log_weights, r_eff=efficiency)
    except ValueError:  # All of the tail is one value.
        return log_weights, np.nan
    return (smoothed, float(k)) if not np.isnan(smoothed).any() else (log_weights, np.nan)


def relative_ess(log_weights: np.ndarray) -> np.ndarray:
    """Return the effective share of the draws, which are on the first axis."""
    with np.errstate(invalid="ignore"):
        weights = np.exp(log_weights - log_weights.max(axis=0))
        return np.nan_to_num(weights.mean(axis=0) ** 2 / (weights**2).mean(axis=0))


def k_limit(n_draws: int) -> float:
    """Return the largest Pareto k that this many draws can support."""
    return min(0.7, 1 - 1 / np.log10(n_draws))

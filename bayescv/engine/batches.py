"""Batch means: Monte Carlo errors that allow for autocorrelation and for shared draws.

Each estimate reports, for each fit that it uses, how far each of 20 batches of that fit's draws
moves it. These *errors* sum to zero over batches. They add across estimates that share the fit, and
only then are they squared.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

N_BATCHES = 20


@dataclass(frozen=True, eq=False)
class Batched:
    """Values for the draws of one fit, on the first axis, with batch b at ``edges[b:b + 2]``."""

    values: np.ndarray
    edges: np.ndarray

    @classmethod
    def of_runs(cls, runs: Sequence[np.ndarray]) -> Self:
        """Pool independent runs: batch b holds the b-th stretch of each."""
        stretches = [np.array_split(run, N_BATCHES) for run in runs]
        batches = [np.concatenate(pieces) for pieces in zip(*stretches, strict=True)]
        return cls(np.concatenate(batches), np.cumsum([0, *map(len, batches)]))


def shares(weights: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Return each batch's share of the weights, less its share of the draws."""
    sums = np.add.reduceat(weights, edges[:-1])
    return sums / sums.sum() - np.diff(edges) / edges[-1]


def log_sums(log_values: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Sum (draws, units) values within batches, on the log scale. Return (units, batches)."""
    peak = log_values.max(axis=0)
    peak[~np.isfinite(peak)] = 0
    with np.errstate(divide="ignore"):
        return (np.log(np.add.reduceat(np.exp(log_values - peak), edges[:-1])) + peak).T


def variance(errors: np.ndarray) -> np.ndarray:
    """Turn errors by batch, on the last axis, into a variance."""
    return (errors**2).sum(axis=-1) * N_BATCHES / (N_BATCHES - 1)

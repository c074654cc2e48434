"""Monte Carlo error: how it is measured, and the simulations that it comes from.

It is measured by batch means. For each simulation that it uses, an estimate reports how far each
batch of that simulation's draws moves it. These *batch errors* sum to zero. They are added over the
estimates that share the simulation, and only then squared, which allows both for autocorrelation
and for shared draws.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

if TYPE_CHECKING:  # The workers need the options, which need this module.
    from bayescv.engine.execution.workers import Task

# Enough for an error that is known to about 16%, and few enough that each batch outlasts the
# autocorrelation of an ordinary chain.
N_BATCHES = 20
# Draws for a first look at a quantity. Four from each batch show its variance to within 20%.
FIRST_DRAWS = 4 * N_BATCHES
# Random trials by which a property of a model is measured. They would all miss a flaw that shows
# in a quarter of them once in 100,000 times.
N_TRIALS = 40
# A regression with this many draws for each predictor adds 5% to the variance that it leaves.
DRAWS_PER_REGRESSOR = 20
# Nats. What any one numerical shortcut may add to a total: the error of the most precise totals.
NEGLIGIBLE = 0.02
# Numbers to work on at once: few enough to stay in the processor's cache.
CACHED_CELLS = 250_000


class Simulation(ABC):
    """Monte Carlo work that can be lengthened, such as the runs of a sampler on one posterior."""

    @abstractmethod
    def tasks(self, doublings: int) -> Sequence[Callable[[], "Task"]]:
        """Return makers of tasks: for 0, those that it proposed; for k, 2**k times the draws."""

    @property
    @abstractmethod
    def spent(self) -> float:
        """The evaluations of the density, or of its gradient, that it has taken so far."""

    def cost(self, doublings: int) -> float:
        """Return the evaluations that so many doublings would take."""
        return self.spent * (2**doublings - 1)

    @property
    @abstractmethod
    def room(self) -> int:
        """How many times it may now be doubled. This must fall to 0 as it is lengthened."""

    @abstractmethod
    def add(self, outcome: Any, is_cached: bool) -> None:
        """Take the outcome of a task, and whether it came from a checkpoint."""


@dataclass(frozen=True, eq=False)
class Batched:
    """Values for some draws, on the first axis, with batch b at ``edges[b] : edges[b + 1]``."""

    values: np.ndarray
    edges: np.ndarray

    @classmethod
    def of_runs(cls, runs: Sequence[np.ndarray]) -> Self:
        """Pool independent runs: batch b holds the b-th stretch of each."""
        stretches = [np.array_split(run, N_BATCHES) for run in runs]
        batches = [np.concatenate(pieces) for pieces in zip(*stretches, strict=True)]
        return cls(np.concatenate(batches), np.cumsum([0, *map(len, batches)]))

    def thinned(self, step: int) -> Self:
        """Keep one draw in every ``step``."""
        return type(self)(self.values[::step], np.ceil(self.edges / step).astype(int))


@dataclass(frozen=True, eq=False)
class Average:
    """A weighted average of the likelihood of each unit, kept by batch.

    ``top`` is the log of sum(weight x likelihood), and ``bottom`` the log of sum(weight).
    Each has the shape (units, batches), or one row where all the units share their weights.
    """

    top: np.ndarray
    bottom: np.ndarray

    @classmethod
    def of(cls, log_likelihood: np.ndarray, log_weights: np.ndarray, edges: np.ndarray) -> Self:
        """Average values of shape (draws, units)."""
        return cls(log_sums(log_weights + log_likelihood, edges), log_sums(log_weights, edges))

    def __add__(self, other: Self) -> Self:
        return type(self)(
            np.logaddexp(self.top, other.top), np.logaddexp(self.bottom, other.bottom)
        )

    @property
    def values(self) -> np.ndarray:
        """The log of each unit's average."""
        return np.logaddexp.reduce(self.top, axis=1) - np.logaddexp.reduce(self.bottom, axis=1)

    @property
    def errors(self) -> np.ndarray:
        """The batch errors of ``values``, of shape (units, batches)."""
        with np.errstate(invalid="ignore"):
            top, bottom = (
                np.exp(sums - np.logaddexp.reduce(sums, axis=1, keepdims=True))
                for sums in (self.top, self.bottom)
            )
        return np.nan_to_num(top - bottom)


def log_sums(log_values: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Sum (draws, units) values within batches, on the log scale. Return (units, batches)."""
    peak = log_values.max(axis=0)
    peak[~np.isfinite(peak)] = 0
    with np.errstate(divide="ignore"):
        return (np.log(np.add.reduceat(np.exp(log_values - peak), edges[:-1])) + peak).T


def log_mean(log_values: np.ndarray) -> np.ndarray:
    """Average (draws, units) values on the log scale, several times faster than SciPy does."""
    return log_sums(log_values, np.array([0, len(log_values)]))[:, 0] - np.log(len(log_values))


def weighted_log_mean(log_values: np.ndarray, log_weights: np.ndarray) -> np.ndarray:
    """Average (draws, units) values under weights of the same shape, on the log scale."""
    with np.errstate(invalid="ignore"):
        return log_mean(log_values + log_weights) - log_mean(log_weights)


def evenly_spread(draws: np.ndarray, most: int) -> np.ndarray:
    """Keep at most so many draws, at even steps from the first to the last."""
    return draws[np.linspace(0, len(draws) - 1, min(most, len(draws))).astype(int)]


def variance(errors: np.ndarray) -> np.ndarray:
    """Turn batch errors, on the last axis, into a variance."""
    return (errors**2).sum(axis=-1) * N_BATCHES / (N_BATCHES - 1)

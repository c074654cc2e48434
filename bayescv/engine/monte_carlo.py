"""Monte Carlo error: how it is measured, and which simulations to lengthen so that it falls.

It is measured by batch means. For each simulation that it uses, an estimate reports how far each
batch of that simulation's draws moves it. These *batch errors* sum to zero. They are added over the
estimates that share the simulation, and only then squared, which allows both for autocorrelation
and for shared draws.
"""

import heapq
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from bayescv.engine.execution.workers import Task

# Enough for an error that is known to about 16%, and few enough that each batch outlasts the
# autocorrelation of an ordinary chain.
N_BATCHES = 20
# Variances are themselves estimates, so extensions aim at this share of the allowed one.
_AIM = 0.8
# An eightfold extension is as far as one noisy estimate of a variance should be trusted.
_MOST_DOUBLINGS_AT_ONCE = 3


class Simulation(ABC):
    """Monte Carlo work that can be lengthened, such as the runs of a sampler on one posterior."""

    @abstractmethod
    def tasks(self, doublings: int) -> Sequence[Callable[[], Task]]:
        """Return makers of tasks: for 0, those that it proposed; for k, 2**k times the draws."""

    @property
    @abstractmethod
    def size(self) -> int:
        """What doubling it would cost, in draws of the sampler."""

    @property
    @abstractmethod
    def room(self) -> int:
        """How many more times it may be doubled. This must fall to 0 as it is lengthened."""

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


def choose_doublings(
    variances: Mapping[Simulation, float],
    required: Mapping[Simulation, int],
    allowed: float,
    budget: float,
) -> dict[Simulation, int]:
    """Say how often to double each simulation, so that the error falls at the least cost.

    Parameters
    ----------
    variances
        What each simulation adds to the variance of the total. Doubling it halves that.
    required
        Doublings that single units need, whatever the total needs.
    allowed
        The variance of the total to get under.
    budget
        The number of further draws that may be spent.
    """
    simulations = [each for each in variances if each.room > 0 and variances[each] > 0]
    chosen = dict.fromkeys(simulations, 0)
    total = sum(variances.values())
    excess = total - _AIM * allowed if total > allowed else 0

    def priority(position: int) -> tuple[bool, float, int]:
        """Put required doublings first, then those that gain the most for each draw."""
        each = simulations[position]
        gain = variances[each] / each.size / 4 ** chosen[each]
        return chosen[each] >= required.get(each, 0), -gain, position

    queue = sorted(map(priority, range(len(simulations))))
    while queue:
        is_optional, _, position = heapq.heappop(queue)
        each = simulations[position]
        if is_optional and excess <= 0:
            break
        if (cost := each.size * 2 ** chosen[each]) > budget:
            continue
        chosen[each] += 1
        budget -= cost
        excess -= variances[each] / 2 ** chosen[each]
        if chosen[each] < min(each.room, _MOST_DOUBLINGS_AT_ONCE):
            heapq.heappush(queue, priority(position))
    return {each: count for each, count in chosen.items() if count}

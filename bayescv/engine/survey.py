"""Importance sampling of every unit from the full fit, and the audit of where it falls short."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from bayescv.engine.batches import Batched, log_sums
from bayescv.engine.control import Control
from bayescv.engine.importance import Average, k_limit, smooth
from bayescv.engine.protocol import Densities, Refitter, Target
from bayescv.records import Ragged

_BLOCK = 10_000_000  # Log densities held at once, for some units at all draws.
_CHUNK = 250_000  # Those worked on at once: few enough to stay in the processor's cache.
_ALWAYS_SMOOTHED = 4_000
_FLAT_WEIGHTS = 0.01  # Below this relative variance of the weights, smoothing cannot matter.
_MAX_VARIANCE = 0.25
_BIAS_PER_DRIFT = 2


@dataclass(frozen=True, eq=False)
class Survey:
    """PSIS for each unit.

    Attributes
    ----------
    values, errors
        The smoothed estimates, and their errors by batch.
    drift
        How far smoothing moved each estimate. Its sum tracks the bias of the total.
    spread
        The variance of the log weights.
    risk
        The bias to expect from a tail that the draws have not reached, judging by their skewness.
    pareto_k
        NaN where the weights were not smoothed, or their tail could not be fitted.
    failed
        Whether the tail diagnostic failed.
    """

    values: np.ndarray
    errors: np.ndarray
    drift: np.ndarray
    spread: np.ndarray
    risk: np.ndarray
    pareto_k: np.ndarray
    failed: np.ndarray

    def bias(self, units: np.ndarray) -> float:
        """Estimate the bias of the sum over some units."""
        return max(_BIAS_PER_DRIFT * abs(self.drift[units].sum()), self.risk[units].sum())

    def doubtful(self, refitted: np.ndarray, allowed: float) -> np.ndarray:
        """Flag units to refit: those that fail, then the most variable until the bias is small."""
        flagged = refitted | self.failed | ~(self.spread <= _MAX_VARIANCE)
        rest = np.flatnonzero(~flagged)
        rest = rest[np.argsort(self.spread[rest], kind="stable")]
        drift, risk = np.abs(np.cumsum(self.drift[rest])), np.cumsum(self.risk[rest])
        too_much = np.maximum(_BIAS_PER_DRIFT * drift, risk) > allowed
        flagged[rest[np.logical_or.accumulate(too_much)]] = True
        return flagged


def blocks(
    refitter: Refitter, draws: np.ndarray, target: Target, units: Ragged
) -> Iterator[tuple[np.ndarray, Densities]]:
    """Evaluate some units at a time, at all the draws. Yield their positions and densities."""
    width = max(1, _BLOCK // len(draws))
    for first in range(0, len(units), width):
        chosen = np.arange(first, min(first + width, len(units)))
        yield chosen, refitter.evaluate(draws, target, units.take(chosen))


def survey(
    refitter: Refitter,
    draws: Batched,
    target: Target,
    units: Ragged,
    efficiency: float,
    smooth_all: bool,
    control: Control,
) -> Survey:
    """Estimate each unit's held-out density from draws of the full posterior."""
    if smooth_all or len(units) <= _ALWAYS_SMOOTHED:
        size = len(units), len(draws.edges) - 1
        raw, unevenness = Average(np.zeros(size), np.zeros(size)), np.full(len(units), np.inf)
    else:
        raw, unevenness = _stream(refitter, draws, target, units, control)
    values, errors, spread = raw.values, raw.errors, unevenness
    drift, risk = np.zeros((2, len(units)))
    pareto_k = np.full(len(units), np.nan)
    failed = np.zeros(len(units), bool)

    def smooth_units(block: np.ndarray, densities: Densities, columns: slice) -> None:
        control.check()
        at = block[columns]
        weights = np.negative(densities.removed[:, columns], order="F")
        scores = np.asfortranarray(densities.scores[:, columns])
        plain, is_flat = _average(weights, scores, draws.edges), np.ptp(weights, axis=0) < 0.1
        spread[at], risk[at] = _spread_and_risk(weights)
        for column, unit in enumerate(at):
            weights[:, column], pareto_k[unit] = smooth(weights[:, column], efficiency)
        smoothed = _average(weights, scores, draws.edges)
        values[at], errors[at] = smoothed.values, smoothed.errors
        drift[at] = values[at] - plain.values
        failed[at] = ~(pareto_k[at] <= k_limit(len(weights))) & ~is_flat

    uneven = np.flatnonzero(~(unevenness < _FLAT_WEIGHTS))
    width = max(1, _CHUNK // len(draws.values))
    for chosen, densities in blocks(refitter, draws.values, target, units.take(uneven)):
        chunks = [slice(first, first + width) for first in range(0, len(chosen), width)]
        control.map(partial(smooth_units, uneven[chosen], densities), chunks)
    return Survey(values, errors, drift, spread, risk, pareto_k, failed)


def _spread_and_risk(log_weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the variance of each column, and the bias that its skewness foretells.

    For a normal observation of leverage h, the log weights have variance v and third moment
    3 h v - h^3 / 2, and their tail index is h. In simulations with 4,000 draws, the rows that pass
    every other check are biased by 0.5 to 1 times h^6. From h = 0.45 the draws understate the
    third moment too, so h is taken to be the most that the variance allows.
    """
    centred = log_weights - log_weights.mean(axis=0)
    squares = centred * centred
    spread, third = squares.mean(axis=0), np.einsum("su,su->u", squares, centred) / len(centred)
    leverage = np.zeros_like(spread)
    for _ in range(5):
        leverage = np.clip(
            (third + leverage**3 / 2) / (3 * spread + 1e-300), 0, np.sqrt(2 * spread)
        )
    return spread, np.where(leverage < 0.45, leverage**6, 0.5 * (2 * spread) ** 3)


def _average(log_weights: np.ndarray, scores: np.ndarray, edges: np.ndarray) -> Average:
    return Average(log_sums(log_weights + scores, edges), log_sums(log_weights, edges))


def _stream(
    refitter: Refitter, draws: Batched, target: Target, units: Ragged, control: Control
) -> tuple[Average, np.ndarray]:
    """Sum raw weights in one pass over the draws. Also return their relative variance."""
    reference = refitter.evaluate(draws.values[:1], target, units)
    step = max(8, _CHUNK // len(units))

    def sum_batch(batch: int) -> np.ndarray:
        sums, members = (
            np.zeros((3, len(units))),
            draws.values[slice(*draws.edges[batch : batch + 2])],
        )
        for first in range(0, len(members), step):
            control.check()
            densities = refitter.evaluate(members[first : first + step], target, units)
            with np.errstate(over="ignore"):
                weights = reference.removed - densities.removed
                np.exp(weights, out=weights)
                sums[1] += weights.sum(axis=0)
                sums[2] += np.einsum("su,su->u", weights, weights)
                if densities.withheld is None:
                    sums[0] += len(weights)
                else:
                    sums[0] += np.exp(reference.withheld - densities.withheld).sum(axis=0)
        return sums

    top, bottom, squares = np.stack(control.map(sum_batch, range(len(draws.edges) - 1)), axis=-1)
    with np.errstate(all="ignore"):
        unevenness = len(draws.values) * squares.sum(axis=1) / bottom.sum(axis=1) ** 2 - 1
        return Average(np.log(top) + reference.scores.T, np.log(bottom)), unevenness

"""The optimal bridge between two temperatures (Bennett 1976; Meng & Wong 1996)."""

from dataclasses import dataclass

import numpy as np

from bayescv.engine.batches import Batched, shares

_MIN_OVERLAP = 0.2  # Below this, another rung cuts the error more cheaply than more draws do.


@dataclass(frozen=True, eq=False)
class Span:
    """The log ratio of the evidence at two values of beta.

    Attributes
    ----------
    value : float
    lower_errors, upper_errors : ndarray
        Its errors by batch, from the draws at each end.
    shared : float
        The effective number of draws that could have come from either end.
    split : float, optional
        How far along the span a further temperature would help most; None if none is needed, or
        none would help.
    """

    value: float
    lower_errors: np.ndarray
    upper_errors: np.ndarray
    shared: float
    split: float | None


def bridge(lower: Batched, upper: Batched, width: float) -> Span:
    """Estimate a span from a unit's log-likelihood at draws from each end."""
    from scipy.optimize import brentq

    low, high = width * lower.values, width * upper.values
    if not np.isfinite(low).any():
        # No draw reached the support of the upper end. Counting one gives an upper bound.
        low = np.append(low[1:], high.min())
    odds = np.log(len(high) / len(low))

    def memberships(ratio: float) -> tuple[np.ndarray, np.ndarray]:
        """For each draw, the probability that it came from the other end."""
        against = ratio - odds - low, high + odds - ratio
        up, down = (1 / (1 + np.exp(np.minimum(each, 300))) for each in against)
        return up, down

    def imbalance(ratio: float) -> float:
        up, down = memberships(ratio)
        return np.log(up.sum() / down.sum())

    finite = low[np.isfinite(low)]
    ends = sorted([np.median(finite), np.median(high)])
    value = brentq(imbalance, ends[0] - 30, ends[1] + 30, xtol=1e-5, maxiter=2000)
    up, down = memberships(value)
    shared = float(up.sum())
    overlap = shared * (1 / len(low) + 1 / len(high))  # 1 when the ends are one distribution.
    split = _midpoint(finite, high) if overlap < _MIN_OVERLAP else None
    return Span(value, shares(up, lower.edges), -shares(down, upper.edges), shared, split)


def _midpoint(low: np.ndarray, high: np.ndarray) -> float | None:
    """Halve the distance between the ends, taking 1 / sd to be linear in beta, as for a normal."""
    (a, b, c), (d, e, f) = (
        np.quantile(each[:: len(each) // 1000 + 1], [0.16, 0.5, 0.84]) for each in (low, high)
    )
    if len(low) < 10 or e - b < 0.5:
        return None  # The ends differ in their support, which tempering cannot change.
    return float(np.clip(1 / (1 + np.sqrt((c - a + 1e-9) / (f - d + 1e-9))), 1e-3, 0.9))

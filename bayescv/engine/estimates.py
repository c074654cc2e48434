"""The current score of each scoring, and which fits its Monte Carlo error comes from."""

from collections import defaultdict

import numpy as np

from bayescv.engine.batches import N_BATCHES, variance
from bayescv.engine.series import Series
from bayescv.records import Plan

ROUTES = ("psis", "refit", "bridge")


class Estimates:
    """Filled in route by route, each scoring once.

    Attributes
    ----------
    values, route : ndarray, shape (scorings,)
    doubts : dict
        For each reason to distrust a score, the scorings that it touches. The reason is a sentence
        with ``{units}`` in it.
    bias : float
        What smoothing may have added to the total.
    """

    def __init__(self, plan: Plan) -> None:
        self._weights = 1 / np.bincount(plan.unit)[plan.unit]
        self.values = np.full(len(plan.unit), -np.inf)
        self.route = np.zeros(len(plan.unit), np.int8)
        self.variances = np.zeros(len(plan.unit))
        self.doubts: dict[str, list[int]] = defaultdict(list)
        self.bias = 0.0
        self._totals: dict[Series, np.ndarray] = defaultdict(lambda: np.zeros(N_BATCHES))
        self._parts: list[tuple[Series, np.ndarray, np.ndarray]] = []

    def record(
        self, scorings: np.ndarray, values: np.ndarray, route: str, errors: dict[Series, np.ndarray]
    ) -> None:
        """Set some scores, with their errors of shape (scorings, batches) from each fit."""
        self.values[scorings], self.route[scorings] = values, ROUTES.index(route)
        for series, by_batch in errors.items():
            weighted = self._weights[scorings, None] * by_batch
            self._totals[series] += weighted.sum(axis=0)
            self._parts.append((series, scorings, variance(weighted)))
            self.variances[scorings] += self._parts[-1][2]

    def doubt(self, scorings: np.ndarray, reason: str) -> None:
        """Mark some scores as unreliable."""
        if len(scorings):
            self.doubts[reason].extend(scorings.tolist())

    @property
    def by_series(self) -> dict[Series, float]:
        """What each fit adds to the variance of the total."""
        return {series: float(variance(errors)) for series, errors in self._totals.items()}

    @property
    def mcse(self) -> float:
        """The Monte Carlo error of the total."""
        return float(np.sqrt(sum(self.by_series.values()) + self.bias**2))

    def faulty(self) -> dict[Series, np.ndarray]:
        """Return the fits that failed their checks, with the scorings that rest on each."""
        found = defaultdict(list)
        for series, scorings, _ in self._parts:
            if scorings.size and series.fault:
                found[series].append(scorings)
        return {series: np.concatenate(pieces) for series, pieces in found.items()}

    def required(self, allowed: float) -> dict[Series, int]:
        """Return the doublings that would bring every single score's variance under a limit."""
        sources = np.bincount(
            np.concatenate([part[1] for part in self._parts]), minlength=len(self.values)
        )
        excess = np.ceil(np.log2(np.maximum(self.variances / allowed, 1)))
        required: dict[Series, int] = defaultdict(int)
        for series, scorings, variances in self._parts:
            is_major = variances >= 0.5 * self.variances[scorings] / sources[scorings]
            required[series] = max(required[series], int(excess[scorings][is_major].max(initial=0)))
        return required

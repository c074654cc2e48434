"""Where chains start: valid points, and the scale of the full fit."""

from dataclasses import dataclass

import numpy as np

from bayescv.engine.protocol import Geometry, Refitter, Target
from bayescv.errors import BayesCVError
from bayescv.records import Ragged

NO_UNITS = Ragged.empty(0)
_DENSE = 40  # Up to this many parameters, every direction is rescaled.
_MAX_CORRELATED = 600
_MAX_DIRECTIONS = 8


@dataclass(frozen=True, eq=False)
class Start:
    """A point for each chain, and the scale to sample on, where one is known."""

    points: np.ndarray
    geometry: Geometry | None = None


def log_posterior(refitter: Refitter, target: Target, draws: np.ndarray) -> np.ndarray:
    """Evaluate the target's unnormalised log density."""
    if not target.beta:
        densities = refitter.evaluate(draws, target, NO_UNITS)
        return densities.prior + densities.known
    densities = refitter.evaluate(draws, target, Ragged.of([target.unit]))
    return densities.prior + densities.known + target.beta * densities.scores[:, 0]


def probes(refitter: Refitter) -> np.ndarray:
    """Return points at growing distances from the initial one, to look for positive density."""
    rng = np.random.default_rng(0)
    near = refitter.dispersed(16, rng)
    directions = np.vstack(
        [np.ones(near.shape[1]), -np.ones(near.shape[1]), rng.normal(size=(10, near.shape[1]))]
    )
    far = [near[0] + reach * directions * ~refitter.discrete for reach in (2, 5, 10, 20, 40)]
    return np.vstack([near, *far])


def cold_points(
    refitter: Refitter, target: Target, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Return dispersed points, each pulled towards a valid one until it is valid too."""
    candidates = probes(refitter)
    valid = np.isfinite(log_posterior(refitter, target, candidates))
    if not valid.any():
        raise BayesCVError(
            "No parameter values were found that give the data a positive density. Check the "
            "model's support against the data, and give valid starting values with initval=."
        )
    base, points = candidates[valid.argmax()], refitter.dispersed(count + 1, rng)[1:]
    for _ in range(30):
        invalid = ~np.isfinite(log_posterior(refitter, target, points))
        points[invalid] = np.where(refitter.discrete, base, (points[invalid] + base) / 2)
        if not invalid.any():
            return points
    points[invalid] = base
    return points


def fit_geometry(chains: np.ndarray) -> Geometry:
    """Find the scale and main correlations of draws of shape (chains, draws, parameters)."""
    size = chains.shape[-1]
    deviations = np.concatenate(chains - chains.mean(axis=1, keepdims=True))
    scale = deviations.std(axis=0)
    scale[~(scale > 0)] = 1
    centre = chains.mean(axis=(0, 1))
    if size > min(_MAX_CORRELATED, len(deviations) // 6):
        return Geometry(centre, scale, np.empty((0, size)), np.empty(0))
    standard = deviations / scale
    spreads, directions = np.linalg.eigh(standard.T @ standard / len(standard))
    spreads = np.maximum(spreads, 1e-12)
    chosen = np.argsort(-np.abs(np.log(spreads)))
    if size > _DENSE:
        chosen = chosen[np.abs(np.log(spreads[chosen])) > np.log(4)][:_MAX_DIRECTIONS]
    return Geometry(centre, scale, directions.T[chosen], np.sqrt(spreads[chosen]) - 1)

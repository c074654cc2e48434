"""Where chains start: points of positive density, and the shape of the full fit's posterior."""

import numpy as np

from bayescv.engine.protocol import Model, Preconditioner, Target, log_posterior
from bayescv.errors import BayesCVError

# Each direction that a preconditioner rescales costs a pass over the parameters at every gradient.
# With up to this many parameters all directions are rescaled. With more, only the most distorted
# are, and as many of those as cost the same.
_MAX_DENSE = 40


def trial_points(model: Model) -> np.ndarray:
    """Return points at growing distances from the initial one, to look for positive density."""
    rng = np.random.default_rng(0)
    near = model.dispersed(16, rng)
    size = near.shape[1]
    directions = np.vstack([np.ones(size), -np.ones(size), rng.normal(size=(10, size))])
    far = [near[0] + reach * directions * ~model.discrete for reach in (2, 5, 10, 20, 40)]
    return np.vstack([near, *far])


def dispersed_points(
    model: Model, target: Target, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Return dispersed points, each pulled towards one of positive density until it has some."""
    candidates = trial_points(model)
    valid = np.isfinite(log_posterior(model, target, candidates))
    if not valid.any():
        raise BayesCVError(
            "No parameter values were found that give the data a positive density. Check the "
            "model's support against the data, and give valid starting values with initval=."
        )
    base, points = candidates[valid.argmax()], model.dispersed(count + 1, rng)[1:]
    for _ in range(30):
        invalid = ~np.isfinite(log_posterior(model, target, points))
        points[invalid] = np.where(model.discrete, base, (points[invalid] + base) / 2)
        if not invalid.any():
            return points
    points[invalid] = base
    return points


def fit_preconditioner(chains: np.ndarray) -> Preconditioner:
    """Find the scale and main correlations of draws of shape (chains, draws, parameters)."""
    size = chains.shape[-1]
    deviations = np.concatenate(chains - chains.mean(axis=1, keepdims=True))
    scale = deviations.std(axis=0)
    scale[~(scale > 0)] = 1
    centre = chains.mean(axis=(0, 1))
    most = _MAX_DENSE**2 // max(size, 1)
    # With under six draws for each parameter, their correlations would be mostly noise.
    if not most or size > len(deviations) // 6:
        return Preconditioner(centre, scale, np.empty((0, size)), np.empty(0))
    standard = deviations / scale
    variances, directions = np.linalg.eigh(standard.T @ standard / len(standard))
    variances = np.maximum(variances, 1e-12)
    distortion = np.abs(np.log(variances))
    chosen = np.argsort(-distortion)
    if size > _MAX_DENSE:
        chosen = chosen[distortion[chosen] > np.log(4)][:most]
    return Preconditioner(centre, scale, directions.T[chosen], np.sqrt(variances[chosen]) - 1)

"""Points from which chains can start without help from an earlier fit."""

import warnings

import numpy as np
import pymc as pm
from pymc.initial_point import make_initial_point_fn

from bayescv.backend.graphs import Inputs

_PRIOR_DRAWS = 8


def prior_points(model: pm.Model, inputs: Inputs) -> np.ndarray:
    """Draw a few parameter vectors from the prior; none if it is improper or cannot be drawn."""
    try:
        with warnings.catch_warnings(action="ignore"):
            draw = make_initial_point_fn(model=model, default_strategy="prior")
            points = [draw(seed) for seed in range(_PRIOR_DRAWS)]
    except (NotImplementedError, ValueError, RuntimeError):
        return np.empty((0, len(inputs.initial)))
    pieces = ([np.empty(0), *(p[s.name].ravel() for s in inputs.symbols)] for p in points)
    vectors = np.array([np.concatenate(each) for each in pieces])
    return vectors[np.isfinite(vectors).all(axis=1)]


def disperse(
    inputs: Inputs, from_prior: np.ndarray, n_points: int, rng: np.random.Generator
) -> np.ndarray:
    """Return the initial point, then points that are near it or from the prior, by turns."""
    noise = rng.uniform(-1, 1, (n_points, len(inputs.initial))) * ~inputs.discrete
    points = inputs.initial + noise
    if len(from_prior):
        points[1::2] = np.resize(rng.permutation(from_prior), points[1::2].shape)
    points[0] = inputs.initial
    return points

"""The integral of a density with one mode, by a bridge from its draws to a reference.

The first half of each chain fits the reference, and the second half crosses the bridge, since using
the same draws for both would bias it. The density is averaged with its mirror image, which keeps
its integral and removes its skew (Warp-III; Meng & Schilling 2002).
"""

from collections.abc import Sequence

import numpy as np

from bayescv.engine.estimators.bridge import LogRatio, bridge
from bayescv.engine.evidence.reference import Gradient, Reference, fit_reference
from bayescv.engine.monte_carlo import Batched
from bayescv.engine.protocol import Model, Target, log_posterior


def log_integral(
    model: Model, target: Target, runs: Sequence[np.ndarray], gradient: Gradient | None, seed: int
) -> LogRatio:
    """Bridge from the chains of some runs to as many draws of a reference."""
    halves = [np.array_split(chains, 2, axis=1) for chains in runs]
    early = np.concatenate([chain for first, _ in halves for chain in first])
    late = Batched.of_runs([np.concatenate(second) for _, second in halves])
    reference = fit_reference(early, late.values, model.discrete, gradient)
    proposed = reference.draw(len(late.values), np.random.default_rng(seed))
    lower, upper = (_log_ratios(model, target, reference, each) for each in (proposed, late.values))
    # A draw that the reference cannot give is not shared, just as one with a huge ratio is not.
    is_finite = np.isfinite(upper)
    upper[~is_finite] = upper[is_finite].max(initial=max(lower.max(), 0)) + 100
    return bridge(Batched(lower, late.edges), Batched(upper, late.edges), 1.0)


def _log_ratios(
    model: Model, target: Target, reference: Reference, points: np.ndarray
) -> np.ndarray:
    here, opposite = (
        log_posterior(model, target, each) for each in (points, reference.reflected(points))
    )
    return np.logaddexp(here, opposite) - np.log(2) - reference.log_density(points)

"""Estimate from the full fit how much the units' held-out scores depend on each other.

Each unit trains the fits that score the others, so the scores are not independent, and the error of
a difference between two models must allow for that. To first order, the dependence of two units is
the posterior covariance of their log-likelihoods. That matrix, D, is too large to keep. So a matrix
P adds the units up, with random signs, in a few *pools*, and the *sketch* P D P' is the covariance
of those sums. The signs make cross products cancel, so that it has about D's sum of squares.
"""

from collections.abc import Iterable

import numpy as np
from scipy import sparse

from bayescv.engine.estimators.importance import normal_leverage
from bayescv.engine.fits.full import FullFit
from bayescv.engine.monte_carlo import evenly_spread
from bayescv.engine.problem import Problem
from bayescv.engine.protocol import MAX_CELLS, Densities, Model, Target, evaluate_in_chunks
from bayescv.records import Ragged
from bayescv.records.dependence import as_sketch, pooling, reciprocity

# Log densities to evaluate, which take under 0.1 s, unless that leaves fewer than so many draws.
# With those, the variance that this adds has an error of about 0.01 for each parameter.
_CELLS = 5_000_000
_FEWEST_DRAWS = 500
# Correcting for more leverage than this would add more Monte Carlo error than it removes bias.
_MOST_LEVERAGE = 0.5


def sketch_dependence(problem: Problem, full: FullFit) -> np.ndarray | None:
    """Return the sketch, or None if no two units of the design train each other."""
    plan, model, target = problem.plan, problem.model, problem.full_target
    if not reciprocity(plan):
        return None
    units = problem.scored_rows.take(plan.first_scorings)
    n_trained = np.bincount(units.owners, target.train[units.values], len(units))
    trained = np.flatnonzero((n_trained == units.sizes) & (n_trained > 0))
    units, pools, draws = units.take(trained), pooling(plan)[:, trained], full.draws().values

    is_joint = _is_joint(model, draws[:1], target, units)
    # Where rows are dependent given the parameters, each draw costs a matrix inverse.
    affordable = 0 if is_joint else _CELLS // model.n_values
    draws = evenly_spread(draws, max(affordable, _FEWEST_DRAWS))
    halves = through_parameters(pools, evaluate_in_chunks(model, draws, target, units))
    if is_joint:
        for half, members in zip(halves, np.array_split(draws, 2), strict=True):
            centre = np.quantile(members, [0.5], axis=0, method="nearest")
            half += given_parameters(model, centre, target, units, pools)
    return as_sketch(*halves)


def through_parameters(
    pools: sparse.csc_array, densities: Iterable[tuple[np.ndarray, Densities]]
) -> list[np.ndarray]:
    """Return the covariance of the pools' log-likelihoods, from each half of the draws.

    ``densities`` yields the positions of some units and their densities, until all have come.
    """
    pooled = sum(pools[:, positions] @ _pulls(each).T for positions, each in densities)
    return [np.atleast_2d(np.cov(half)) for half in np.array_split(pooled, 2, axis=1)]


def _pulls(densities: Densities) -> np.ndarray:
    """Centre each unit's log-likelihood, and scale it to show the effect of removing the unit.

    A unit of leverage h has drawn the fit towards itself, so removing it moves the fit 1 / (1 - h)
    times as far as its log-likelihood suggests. That is the whole difference between a model with
    normal latent values and the same model with them integrated out.
    """
    with np.errstate(all="ignore"):
        centred = densities.scores - densities.scores.mean(axis=0)
        variance = np.einsum("su,su->u", centred, centred) / len(centred)
        third = np.einsum("su,su,su->u", centred, centred, centred) / len(centred)
        scale = 1 / (1 - normal_leverage(variance, -third, _MOST_LEVERAGE))
        if densities.withheld is not None:
            # A unit that trains with weight w moves the others w times as far as it is moved.
            weight = np.einsum("su,su->u", centred, densities.removed) / len(centred) / variance
            scale *= np.sqrt(np.maximum(weight, 0))
        centred *= scale
    centred[:, ~np.isfinite(scale)] = 0
    return centred


def _is_joint(model: Model, draw: np.ndarray, target: Target, units: Ragged) -> bool:
    """Tell whether, at fixed parameters, a unit's score changes when other units are unknown."""
    is_dropped = np.random.default_rng(0).permutation(len(units)) % 2 == 1
    kept, dropped = (units.take(np.flatnonzero(mask)) for mask in (~is_dropped, is_dropped))
    scores = [model.evaluate(draw, t, kept).scores for t in (target, target.without(dropped))]
    return not np.allclose(scores[0], scores[1], rtol=0, atol=1e-6)


def given_parameters(
    model: Model, draw: np.ndarray, target: Target, units: Ragged, pools: sparse.csc_array
) -> np.ndarray:
    """Return the dependence between pools that remains at one value of the parameters.

    A marginal Gaussian process has it, since it predicts each row from the others directly. It is
    measured between *sides*, which are the units of one pool that have the same sign.
    """
    entries = pools.tocoo()
    (pool, sign), side = np.unique([entries.row, entries.data], axis=1, return_inverse=True)
    side_of_unit = side[np.argsort(entries.col)]
    measure = _by_removal if model.has_dear_predictions else _by_pairs
    between = measure(model, draw, target, units, side_of_unit)
    signs = sign * (pool == np.arange(pools.shape[0])[:, None])
    return signs @ (between + between.T) / 2 @ signs.T


def _by_pairs(
    model: Model, draw: np.ndarray, target: Target, units: Ragged, side_of_unit: np.ndarray
) -> np.ndarray:
    """Score each two sides apart and together, so that one matrix inverse serves them all.

    Without B, the score of A is that of both together less that of B.
    """
    n = side_of_unit.max() + 1
    grouped = Ragged.grouping(side_of_unit[units.owners], n)
    sides = Ragged(units.values[grouped.values], grouped.offsets)
    apart, between = model.evaluate(draw, target, sides).scores[0], np.zeros((n, n))
    pairs = np.column_stack(np.triu_indices(n, 1))
    # Each pair has a covariance matrix of its own.
    chunk = np.cumsum(sides.sizes[pairs].sum(axis=1) ** 2) // MAX_CELLS
    for some in np.split(pairs, np.flatnonzero(np.diff(chunk)) + 1):
        both = sides.take(some.ravel())
        together = model.evaluate(draw, target, Ragged(both.values, both.offsets[::2])).scores[0]
        between[*some.T] = apart[some].sum(axis=1) - together
    return between + between.T


def _by_removal(
    model: Model, draw: np.ndarray, target: Target, units: Ragged, side_of_unit: np.ndarray
) -> np.ndarray:
    """Score the units without each side in turn, where each pair would need its own integral."""
    scores, n = model.evaluate(draw, target, units).scores[0], side_of_unit.max() + 1
    between = np.zeros((n, n))
    for side in range(n):
        own, others = (
            np.flatnonzero(mask) for mask in (side_of_unit == side, side_of_unit != side)
        )
        reduced = target.without(units.take(own))
        moved = scores[others] - model.evaluate(draw, reduced, units.take(others)).scores[0]
        between[side] = np.bincount(side_of_unit[others], moved, n)
    return between

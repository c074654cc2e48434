"""How much each unit's held-out score depends on each other unit, in a form small enough to keep.

Held-out scores are not independent, since each unit trains the fits that score the others. The
*dependence* of two units is how much the log score of either moves when the other joins its
training set. A matrix of these would grow with the square of the data. So units are added up in
pools, each with a random sign, and only the dependence between pools is kept. The signs make
cross products cancel, so this *sketch* has the same expected sum of squares as the whole matrix,
and so has the difference between two models' sketches.
"""

from functools import lru_cache

import numpy as np
from scipy import sparse

from bayescv.records.plan import Plan

# Up to this many units are kept exactly. With more, a sum of squares has a relative error of at
# most sqrt(8 / 256), which is 18%. A sketch then takes 260 kB.
_POOLS = 256
# Enough units to find the share of pairs that train each other to about 1%.
_SAMPLED_UNITS = 64


@lru_cache(maxsize=4)
def pooling(plan: Plan) -> sparse.csc_array:
    """Return the matrix, of shape (pools, units), that adds units into pools with their signs.

    It depends on the plan alone, so all the models of a comparison are pooled alike. The units of
    a cluster stay together.
    """
    units = np.arange(plan.n_units)
    cluster = units if plan.cluster is None else np.unique(plan.cluster, return_inverse=True)[1]
    n = int(cluster.max()) + 1
    pool, sign = np.arange(n), np.ones(n)
    if n > _POOLS:
        # Saved sketches rely on these numbers, and only this generator's stream never changes.
        rng = np.random.RandomState(0)
        pool, sign = rng.permutation(n) % _POOLS, rng.choice([-1.0, 1.0], n)
    return sparse.csc_array((sign[cluster], (pool[cluster], units)))


def as_sketch(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Pack two independent estimates of the dependence between pools, each a symmetric matrix.

    Returns
    -------
    ndarray of float32, shape (2, pairs)
        Each pair of different pools once. The product of the two rows estimates a square
        without the bias that Monte Carlo error gives to the square of either.
    """
    pairs = np.triu_indices(len(first), 1)
    with np.errstate(over="ignore"):
        return np.array([first[pairs], second[pairs]], np.float32)


def weighted(sketch: np.ndarray, plan: Plan, weights: np.ndarray) -> np.ndarray:
    """Return the sketch for a total that gives each unit a weight, and follows the plan's folds."""
    members = abs(pooling(plan))
    roots = np.sqrt(members @ weights / members.sum(axis=1))
    first, second = np.triu_indices(len(roots), 1)
    return sketch * (np.sqrt(reciprocity(plan)) * roots[first] * roots[second])


@lru_cache(maxsize=4)
def reciprocity(plan: Plan) -> float:
    """Return how strongly two units train each other's fits, relative to leave-one-out.

    It is 0 for a holdout and for forecasts, where no two units do. For K folds it is K / (K - 1):
    units of one fold do not train each other, but the rest count for more in a smaller fit.
    """
    if plan.predicts == "future" or plan.n_folds == 1 or plan.n_units == 1:
        return 0.0
    if plan.leaves_one_out:
        return 1.0
    units = np.sort(np.random.default_rng(0).permutation(plan.n_units)[:_SAMPLED_UNITS])
    scorings = np.flatnonzero(np.isin(plan.unit, units))
    position, folds = np.searchsorted(units, plan.unit[scorings]), plan.fold[scorings]
    rows = np.empty(len(units), int)
    rows[position] = plan.scored.values[plan.scored.offsets[scorings]]
    strength = plan.usable.sum() / np.maximum(plan.train_sizes, 1)
    trains = np.zeros((len(units), len(units)))
    for fold in np.unique(folds):
        trains[position[folds == fold]] += strength[fold] * plan.train(fold)[rows]
    trains /= np.bincount(position)[:, None]
    return float((trains * trains.T).sum() / (len(units) * (len(units) - 1)))

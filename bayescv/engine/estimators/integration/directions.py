"""Choose the directions along which a unit moves the posterior.

Parameters are split into *moving* ones, such as coefficients and latent values, and *held* ones,
such as scales. Directions are found from the curvature of the log posterior at an *anchor*: a point
whose held parameters are a draw's, and whose moving ones are typical given those. So directions
follow a draw's scales, but never depend on where it lies along them, which would bias the result.
"""

import numpy as np
from scipy import sparse

from bayescv.engine.estimators.integration.layout import Layout
from bayescv.engine.monte_carlo import DRAWS_PER_REGRESSOR, N_TRIALS, evenly_spread
from bayescv.engine.protocol import MAX_CELLS, Target, Terms
from bayescv.records import Ragged

# The step of a finite difference, in posterior standard deviations. It is far above rounding error,
# and far below the scale on which even a strongly correlated posterior bends.
_STEP = 1e-4
# A variable moves if its curvature with the moving ones changes by less than this between draws.
# That change is 0 for the coefficients of a normal model, and 20% or more for a scale.
_MAX_CHANGE = 0.1
# A variable with more elements is a latent vector, beside which a few held ones cost little.
_LATENT_SIZE = 30
# A group's directions are looked for in a space of at most this many dimensions.
_MAX_RANK = 6
# A direction gets an axis of its own if the unit has this much leverage along it. With less, it
# adds about 0.01 to the variance of the log ratio, which more draws make up for more cheaply.
MIN_LEVERAGE = 0.15


def moving_parameters(terms: Terms, target: Target, draws: np.ndarray) -> np.ndarray:
    """Return the mask of the parameters over which the log posterior is nearly quadratic.

    The largest variable moves. Each of the others joins it unless, as a scale does, it changes the
    curvature more than those that already move do among themselves.
    """
    scale, rng = draws.std(axis=0), np.random.default_rng(0)
    trials = evenly_spread(draws, N_TRIALS)

    def change(varied: np.ndarray, along: np.ndarray) -> float:
        """Measure how the curvature along some parameters changes when some are varied."""
        points = np.where(varied, trials, draws[0])
        step = _STEP * scale * along * rng.choice([-1, 1], len(scale))
        curvature = (terms.gradient(points + step, target) - terms.gradient(points, target)) * scale
        curvature = curvature[:, varied]
        mean_square = (curvature**2).mean(axis=0).sum() + 1e-300
        return float(np.sqrt(curvature.var(axis=0).sum() / mean_square))

    masks = [np.isin(np.arange(len(scale)), np.r_[variable]) for variable in terms.variables]
    masks.sort(key=lambda mask: (-mask.sum(), change(mask, mask)))
    is_moving, largest = masks[0].copy(), masks[0].sum()
    for mask in masks[1:]:
        allowed = _MAX_CHANGE
        if largest <= _LATENT_SIZE or mask.sum() >= largest / 4:
            allowed = max(allowed, 1.5 * change(is_moving, is_moving))
        if change(is_moving | mask, mask) <= allowed:
            is_moving |= mask
    return is_moving


class PosteriorSummary:
    """A fit's means and scales, and the regression of its moving parameters on its held ones."""

    def __init__(self, draws: np.ndarray, is_held: np.ndarray) -> None:
        self.is_held, self._mean = is_held, draws.mean(axis=0)
        self.scale = draws.std(axis=0)
        self.scale[self.scale == 0] = 1
        self._slopes = np.zeros((0, len(is_held)))
        if 0 < is_held.sum() <= len(draws) / DRAWS_PER_REGRESSOR:
            held = (draws[:, is_held] - self._mean[is_held]) / self.scale[is_held]
            self._slopes = np.linalg.pinv(held) @ draws

    def anchor(self, draws: np.ndarray) -> np.ndarray:
        """Return a typical point for some draws, from their held parameters alone."""
        point, held = self._mean.copy(), draws[:, self.is_held].mean(axis=0)
        if len(self._slopes):
            point += (held - self._mean[self.is_held]) / self.scale[self.is_held] @ self._slopes
        point[self.is_held] = held
        return point


def find_directions(layout: Layout, anchors: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """Return a basis for the directions in which each unit can move the posterior.

    For one observation that is the inverse Hessian times the gradient of its log-likelihood. The
    result has the shape (anchors, units, rank, block size). The posterior has a standard deviation
    of 1 along each direction, and no correlation between them. Directions that a unit lacks are 0.
    """
    # Small problems take all their anchors in one evaluation, since each call has an overhead.
    cells = layout.members.shape[1] * max(len(scale), len(layout.own_terms.values))
    step = max(1, MAX_CELLS // 100 // cells)
    chunks = (anchors[first : first + step] for first in range(0, len(anchors), step))
    size = layout.members.shape[1]
    mixing = _mixing(layout.own_terms, size)
    # A term for a vector of responses informs more directions than its one gradient shows.
    has_vector_terms = layout.model.n_values > (layout.terms.rows >= 0).sum()
    takes_whole_blocks = has_vector_terms and size <= _MAX_RANK
    block_scale = np.append(scale, 0)[layout.members][layout.block, None]

    found = []
    for chunk in chunks:
        for hessian, gradients in zip(*_derivatives(layout, chunk, scale), strict=True):
            root = _inverse_root(hessian)
            if takes_whole_blocks:
                basis = np.tile(np.eye(size), (len(layout.block), 1, 1))
            else:
                combinations = (mixing @ gradients).reshape(len(layout.block), -1, size)
                basis = _orthonormal(_times(combinations, root, layout.block))
            found.append(_times(basis, root.swapaxes(1, 2), layout.block) * block_scale)
    return np.stack(found)


def _derivatives(layout: Layout, anchors: np.ndarray, scale: np.ndarray) -> list[np.ndarray]:
    """Return minus each block's Hessian, and the gradients of the units' terms, at each anchor.

    Their shapes are (anchors, blocks, size, size) and (anchors, terms, size). Parameters are
    measured in posterior standard deviations.
    """
    terms, target, members = layout.terms, layout.assignment.target, layout.members
    n_anchors, size, padded_scale = len(anchors), members.shape[1], np.append(scale, 0)
    # Step 0 stays at the anchor, and step j moves the j-th parameter of every block.
    steps = np.zeros((size + 1, len(padded_scale)))
    steps[np.arange(1, size + 1), members] = _STEP * padded_scale[members]

    def points(offsets: np.ndarray) -> np.ndarray:
        return (anchors[:, None] + offsets[:, :-1]).reshape(-1, len(scale))

    slopes = np.pad(terms.gradient(points(steps), target) * scale, [(0, 0), (0, 1)])
    slopes = slopes.reshape(n_anchors, size + 1, -1)
    # Central differences find a term's direction even where its slope is all but zero.
    ahead, behind = (
        terms.values(points(way * steps[1:]), layout.own_terms.values, target.data)
        for way in (1, -1)
    )
    with np.errstate(invalid="ignore"):
        hessians = ((slopes[:, :1] - slopes[:, 1:])[..., members] / _STEP).swapaxes(1, 2)
        gradients = (ahead - behind).reshape(n_anchors, size, -1).swapaxes(1, 2)
    # A block's spare places get a curvature of 1 and no gradient, so they never move.
    hessians[..., np.arange(size), np.arange(size)] += members == len(scale)
    return [np.nan_to_num(each, posinf=0, neginf=0) for each in (hessians, gradients)]


def _inverse_root(hessian: np.ndarray) -> np.ndarray:
    """Return R such that R R' inverts each matrix, which is in units of posterior deviations."""
    hessian = (hessian + hessian.swapaxes(1, 2)) / 2
    # The inverse of a correlation matrix of size n has no eigenvalue under 1 / n.
    least = 0.25 / hessian.shape[1]
    try:
        factor = np.linalg.cholesky(hessian)
        if (np.diagonal(factor, axis1=1, axis2=2) ** 2 > least).all():
            return np.linalg.inv(factor).swapaxes(1, 2)
    except np.linalg.LinAlgError:
        pass  # The density is not concave at this anchor.
    values, vectors = np.linalg.eigh(hessian)
    return vectors / np.sqrt(np.maximum(np.abs(values), least))[:, None]


def _mixing(own_terms: Ragged, size: int) -> sparse.csr_array:
    """Return a matrix that makes a few combinations of each unit's terms.

    A unit with few terms takes each by itself. Any other gets their plain sum, which is the
    direction in which it shifts the posterior, and random combinations, which span the largest part
    of the space of the terms' gradients.
    """
    rank = min(own_terms.sizes.max(), _MAX_RANK) if size > 1 else 1
    n_terms, owners = len(own_terms.values), own_terms.owners
    weights = np.random.default_rng(0).normal(size=(n_terms, rank))
    weights[:, 0] = 1
    few = np.flatnonzero(own_terms.sizes[owners] <= rank)
    weights[few] = np.eye(rank)[few - own_terms.offsets[owners[few]]]
    rows = owners[:, None] * rank + np.arange(rank)
    places = rows.ravel(), np.repeat(np.arange(n_terms), rank)
    return sparse.csr_array((weights.ravel(), places), shape=(len(own_terms) * rank, n_terms))


def _times(vectors: np.ndarray, matrices: np.ndarray, block: np.ndarray) -> np.ndarray:
    """Multiply each unit's vectors by the matrix of its block."""
    if matrices[0].size * len(block) <= MAX_CELLS // 10:
        return vectors @ matrices[block]
    products = np.empty_like(vectors)
    for number, matrix in enumerate(matrices):
        own = vectors[block == number]
        products[block == number] = (np.concatenate(own) @ matrix).reshape(own.shape)
    return products


def _orthonormal(vectors: np.ndarray) -> np.ndarray:
    """Return an orthonormal basis for each unit's vectors, filled up with zeros."""
    # A row that the anchor happens to fit has a short gradient, but its direction matters as much.
    vectors = vectors / (np.linalg.norm(vectors, axis=2, keepdims=True) + 1e-300)
    if vectors.shape[1] == 1:
        return vectors
    _, lengths, basis = np.linalg.svd(vectors, full_matrices=False)
    # Shorter vectors are the error of the finite differences.
    return basis * (lengths > 100 * _STEP * lengths[:, :1])[..., None]


def principal_axes(slope: np.ndarray, curvature: np.ndarray, most: int) -> np.ndarray:
    """Choose at most so many axes, from a unit's log-likelihood in the basis of its directions.

    They are the directions of greatest leverage, and then the shift that is left. The arguments
    have the shapes (n, rank) and (n, rank, rank), and the result (n, axes, rank).
    """
    leverage, vectors = np.linalg.eigh(curvature)
    order = np.argsort(-np.abs(leverage), axis=1)[:, :most]
    is_kept = np.abs(np.take_along_axis(leverage, order, axis=1)) > MIN_LEVERAGE
    axes = np.take_along_axis(vectors.swapaxes(1, 2), order[..., None], axis=1) * is_kept[..., None]
    shift = slope - np.einsum("na,nar->nr", np.einsum("nar,nr->na", axes, slope), axes)
    length, count = np.linalg.norm(shift, axis=1), is_kept.sum(axis=1)
    is_added = (count < axes.shape[1]) & ((length > MIN_LEVERAGE) | ((count == 0) & (length > 0)))
    axes[is_added, count[is_added]] = shift[is_added] / length[is_added, None]
    return axes[:, : max(1, (count + is_added).max())]

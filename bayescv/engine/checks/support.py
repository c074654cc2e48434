"""Find rows that have no density at all, and units that put a bound on the parameters.

Importance weights see neither. Under Uniform(0, theta), for example, the largest value forbids
every smaller theta, so no draw of the full fit shows what would happen without it.
"""

import numpy as np

from bayescv.engine.fits.starts import trial_points
from bayescv.engine.protocol import MAX_CELLS, Model, Target, log_posterior
from bayescv.records import Ragged

# A ray is this many posterior standard deviations long, which no smooth density survives.
_RAY_LENGTH = 30
# Bisection then finds a bound to within a two-thousandth of a standard deviation.
_BISECTIONS = 16
# A ray ends where the log posterior has fallen this far: no fit of a million draws gets there.
_FALL = 12
# A smooth density is not bisected further once the end is within this many nats of that.
_OVERSHOOT = 1
# A unit is the bound if everything else together explains less than this much of that fall.
_FALL_OF_THE_REST = 3


def impossible_rows(model: Model, target: Target) -> np.ndarray:
    """Return the mask of the target's rows that have zero density wherever they are tried."""
    rows, points = np.flatnonzero(target.train), trial_points(model)
    for chunk in np.array_split(points, len(points) // 4):
        densities = model.evaluate(chunk, target, Ragged.singles(rows))
        is_possible = np.isfinite(densities.removed[np.isfinite(densities.prior)]).any(axis=0)
        rows = rows[~is_possible]
        if not rows.size:
            break
    return np.isin(np.arange(len(target.train)), rows)


def find_bounds(
    model: Model, target: Target, units: Ragged, draws: np.ndarray, axes: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Find units whose removal would open up parameter values that the full fit cannot reach.

    Rays are followed outwards from the draws until the density has all but vanished. A unit is a
    bound if it alone causes that fall on some ray. The rays run along the given axes. By default
    they run along as many as the size of the data allows, and also away from the centre.

    Returns
    -------
    pairs : ndarray, shape (n, 2)
        The unit and the axis of each bound. The axis is -1 for a ray away from the centre.
    untried : ndarray
        The axes that were left out.
    """
    affordable, n_outward, untried = MAX_CELLS // model.n_values, 0, np.empty(0, int)
    affordable = 0 if model.has_dear_scores else affordable
    if axes is None:
        shuffled = np.random.default_rng(0).permutation(np.flatnonzero(~model.discrete))
        axes, untried = np.split(shuffled, [np.clip(affordable, 20, 2_000)])
        n_outward = int(np.clip(affordable // 10, 20, 200)) if axes.size else 0
    # Training rows that are in no unit count as one more.
    rest = np.setdiff1d(np.flatnonzero(target.train), units.values)
    pieces = Ragged(
        np.append(units.values, rest), np.append(units.offsets, len(units.values) + len(rest))
    )
    pieces = pieces if rest.size else units

    pairs, step = [np.empty((0, 2), int)], max(1, min(affordable // 2, 500))
    for first in range(0, len(axes), step):
        chunk, outward = axes[first : first + step], n_outward if first == 0 else 0
        origins, ends = _rays(draws, chunk, outward)
        ends[:, model.discrete] = origins[:, model.discrete]
        causes = _sole_causes(model, target, pieces, origins, ends)
        labelled = np.column_stack([causes, np.concatenate([chunk, chunk, np.full(outward, -1)])])
        pairs.append(labelled[(causes >= 0) & (causes < len(units))])
    return np.unique(np.concatenate(pairs), axis=0), untried


def _rays(draws: np.ndarray, axes: np.ndarray, n_outward: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the two ends of rays along some axes, and of others pointing away from the centre."""
    steps = np.zeros((len(axes), draws.shape[1]))
    steps[np.arange(len(axes)), axes] = draws[:, axes].std(axis=0)
    lowest, highest = draws[draws[:, axes].argmin(axis=0)], draws[draws[:, axes].argmax(axis=0)]
    others = draws[np.linspace(0, len(draws) - 1, n_outward).astype(int)]
    origins = np.vstack([lowest, highest, others])
    directions = np.vstack([-steps, steps, others - draws.mean(axis=0)])
    return origins, origins + _RAY_LENGTH * directions


def _sole_causes(
    model: Model, target: Target, pieces: Ragged, inside: np.ndarray, outside: np.ndarray
) -> np.ndarray:
    """For each ray, return the piece of the data that alone makes the density fall away, or -1.

    The prior counts as one more piece, after the last.
    """

    def by_piece(points: np.ndarray) -> np.ndarray:
        densities = model.evaluate(points, target, pieces)
        return np.column_stack([densities.removed, densities.prior])

    before = by_piece(inside)
    floor = log_posterior(model, target, inside) - _FALL
    going = np.arange(len(inside))
    for _ in range(_BISECTIONS):
        if not going.size:
            break
        middle = (inside[going] + outside[going]) / 2
        excess = floor[going] - log_posterior(model, target, middle)
        holds = excess < 0
        inside[going[holds]], outside[going[~holds]] = middle[holds], middle[~holds]
        going = going[holds | ~(excess < _OVERSHOOT)]
    falls = before - by_piece(outside)
    rays, largest = np.arange(len(falls)), falls.argmax(axis=1)
    own = falls[rays, largest]
    falls[rays, largest] = 0
    rest = falls.sum(axis=1)
    is_steep = (own > _FALL - _FALL_OF_THE_REST) & (rest < _FALL_OF_THE_REST)
    is_sheer = np.isinf(own) & np.isfinite(rest)
    return np.where(is_steep | is_sheer, largest, -1)

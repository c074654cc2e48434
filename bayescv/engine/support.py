"""Rows that bound the parameters, or have no density at all. Importance weights see neither."""

import numpy as np

from bayescv.engine.protocol import Refitter, Target
from bayescv.engine.starts import probes
from bayescv.records import Ragged

_CELLS = 10_000_000
_REACH = 30  # Posterior standard deviations.
_RELEVANT = 15  # Nats below a posterior draw, at which a wall no longer matters.


def impossible_rows(refitter: Refitter, target: Target) -> np.ndarray:
    """Return the mask of the target's rows that have zero density wherever they are tried."""
    rows, points = np.flatnonzero(target.train), probes(refitter)
    for chunk in np.array_split(points, len(points) // 4):
        densities = refitter.evaluate(chunk, target, Ragged.singles(rows))
        rows = rows[~np.isfinite(densities.removed[np.isfinite(densities.prior)]).any(axis=0)]
        if not rows.size:
            break
    return np.isin(np.arange(len(target.train)), rows)


def limiting_units(
    refitter: Refitter, target: Target, units: Ragged, draws: np.ndarray
) -> np.ndarray:
    """Flag units whose removal would open up parameter values that the full fit cannot reach.

    Walk outwards from the draws until the density is zero. A unit is flagged if it alone makes
    that wall, and the other rows would be content beyond it.
    """
    rest = target.train.copy()
    rest[units.values] = False
    pieces = Ragged(
        np.append(units.values, np.flatnonzero(rest)),
        np.append(units.offsets, len(units.values) + rest.sum()),
    )
    pieces = pieces if rest.any() else units

    def evaluate(points: np.ndarray) -> np.ndarray:
        densities = refitter.evaluate(
            np.where(refitter.discrete, points.round(), points), target, pieces
        )
        return np.column_stack([densities.removed, densities.prior])

    flagged = np.zeros(len(pieces) + 1, bool)
    origins, ends = _rays(draws, refitter.discrete, max(32, 5 * _CELLS // refitter.n_values))
    step = max(1, _CELLS // refitter.n_values)
    for i in range(0, len(origins), step):
        blocked = i + np.flatnonzero(~np.isfinite(evaluate(ends[i : i + step])).all(axis=1))
        if not blocked.size:
            continue
        inside, outside = origins[blocked], ends[blocked]
        for _ in range(18):
            middle = (inside + outside) / 2
            valid = np.isfinite(evaluate(middle)).all(axis=1)[:, None]
            inside, outside = np.where(valid, middle, inside), np.where(valid, outside, middle)
        at_wall = evaluate(outside)
        walls = ~np.isfinite(at_wall)
        fall = np.where(walls, 0, evaluate(origins[blocked]) - at_wall).sum(axis=1)
        flagged |= walls[(walls.sum(axis=1) == 1) & (fall < _RELEVANT)].any(axis=0)
    return flagged[: len(units)]


def _rays(draws: np.ndarray, discrete: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the two ends of rays along each axis, and of others pointing away from the centre."""
    rng = np.random.default_rng(0)
    axes = rng.permutation(draws.shape[1])[: min(most // 4, 2_000)]
    steps = np.zeros((len(axes), draws.shape[1]))
    steps[np.arange(len(axes)), axes] = np.where(discrete, 1, _REACH * draws.std(axis=0))[axes]
    lowest, highest = draws[draws.argmin(axis=0)[axes]], draws[draws.argmax(axis=0)[axes]]
    others = draws[rng.integers(len(draws), size=min(most // 2, 200))]
    outward = _REACH * (others - draws.mean(axis=0)) * ~discrete
    origins = np.vstack([lowest, highest, others])
    return origins, origins + np.vstack([-steps, steps, outward])

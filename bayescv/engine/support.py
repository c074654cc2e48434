"""Rows that bound the parameters, or have no density at all. Importance weights see neither."""

import numpy as np

from bayescv.engine.protocol import Refitter, Target
from bayescv.engine.starts import log_posterior, probes
from bayescv.records import Ragged

_CELLS = 10_000_000
_REACH = 30  # Posterior standard deviations.
_HALVINGS = 16
_COLLAPSE = 12  # Nats below a posterior draw.
_CONTENT = 3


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

    Walk outwards from the draws until the density has collapsed. A unit is flagged if it alone
    makes that wall, sheer or steep, and the other rows would be content beyond it. With discrete
    parameters every unit is flagged: a row can pin its own class so firmly that no draw leaves it.
    """
    if refitter.discrete.any() or not draws.size:
        return np.full(len(units), refitter.discrete.any())
    rest = target.train.copy()
    rest[units.values] = False
    pieces = Ragged(
        np.append(units.values, np.flatnonzero(rest)),
        np.append(units.offsets, len(units.values) + rest.sum()),
    )
    pieces = pieces if rest.any() else units

    axes = np.random.default_rng(0).permutation(draws.shape[1])
    first, others = np.split(axes, [np.clip(_CELLS // refitter.n_values, 20, 2_000)])
    outward = int(np.clip(_CELLS // 10 // refitter.n_values, 20, 200))
    flagged = _walls(refitter, target, pieces, *_rays(draws, first, outward))
    if flagged[: len(units)].any():  # Where a sample of the axes has walls, the rest may too.
        for chunk in np.array_split(others, len(others) // 500 + 1):
            flagged |= _walls(refitter, target, pieces, *_rays(draws, chunk, 0))
    return flagged[: len(units)]


def _walls(
    refitter: Refitter, target: Target, pieces: Ragged, origins: np.ndarray, ends: np.ndarray
) -> np.ndarray:
    """Flag the pieces of the data, and lastly the prior, that alone stop some ray."""

    def evaluate(points: np.ndarray) -> np.ndarray:
        densities = refitter.evaluate(points, target, pieces)
        return np.column_stack([densities.removed, densities.prior])

    flagged = np.zeros(len(pieces) + 1, bool)
    step = max(1, _CELLS // refitter.n_values)
    for i in range(0, len(origins), step):
        inside, outside = origins[i : i + step], ends[i : i + step]
        before = evaluate(inside)
        floor = log_posterior(refitter, target, inside) - _COLLAPSE
        for _ in range(_HALVINGS):
            middle = (inside + outside) / 2
            holds = (log_posterior(refitter, target, middle) > floor)[:, None]
            inside, outside = np.where(holds, middle, inside), np.where(holds, outside, middle)
        falls = before - evaluate(outside)
        rays, culprit = np.arange(len(falls)), falls.argmax(axis=1)
        own, falls[rays, culprit] = falls[rays, culprit], 0
        others = falls.sum(axis=1)
        is_steep = (own > _COLLAPSE - _CONTENT) & (others < _CONTENT)
        flagged[culprit[is_steep | (np.isinf(own) & np.isfinite(others))]] = True
    return flagged


def _rays(draws: np.ndarray, axes: np.ndarray, outward: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the two ends of rays along some axes, and of others pointing away from the centre."""
    steps = np.zeros((len(axes), draws.shape[1]))
    steps[np.arange(len(axes)), axes] = _REACH * draws.std(axis=0)[axes]
    lowest, highest = draws[draws.argmin(axis=0)[axes]], draws[draws.argmax(axis=0)[axes]]
    others = draws[np.linspace(0, len(draws) - 1, outward).astype(int)]
    origins = np.vstack([lowest, highest, others])
    return origins, origins + np.vstack([-steps, steps, _REACH * (others - draws.mean(axis=0))])

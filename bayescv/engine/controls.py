"""Control variates, which remove most of the Monte Carlo error of an average over a fit's draws.

For any vector field u, the *control* u . grad log p + div u has mean zero under the posterior p
(Stein's identity; Mira, Solgi and Imparato 2013). So any multiple of it may be subtracted from what
is averaged, and a regression finds the multiple that leaves the least variance. The fields are
linear, and are chosen so that under a normal posterior one control equals the linear part of the
log-likelihood, and another its quadratic part.

The draws are cut into five *parts*, set in a ring. Each part takes its fields and its regression
from the next two. Nothing that is applied to a draw was then learnt from it, so there is no bias.
And no two parts learn from each other, so their errors are uncorrelated, as batch errors must be.
"""

from collections.abc import Sequence

import numpy as np
from scipy import special

from bayescv.engine.monte_carlo import (
    DRAWS_PER_REGRESSOR,
    N_BATCHES,
    NEGLIGIBLE,
    Batched,
    evenly_spread,
    variance,
)
from bayescv.engine.protocol import MAX_CELLS, Target, Terms
from bayescv.records import Ragged

_PARTS = 5
# The chance that sound controls fail the test of their means. It must be tiny, since those are the
# very draws whose plain average is furthest out.
_FALSE_ALARM = 1e-4
# Jumps are looked for on so many segments between draws, with as many nodes on each.
_SEGMENTS = 24


def find_controls(terms: Terms, target: Target, units: Ragged, draws: Batched) -> np.ndarray | None:
    """Make controls for estimates that vary as the units' log-likelihood does, if they are valid.

    Return a matrix of shape (batches, draws). Applied to each draw's effect on an estimate, it
    gives what the controls explain of that estimate in each batch.

    The identity needs a density that has no jumps, and that vanishes at its edges. Both are tested
    directly, and then the mean of each control is tested too.
    """
    points = draws.values
    most = min(2 * len(points) // DRAWS_PER_REGRESSOR, MAX_CELLS // len(points)) // _PARTS
    if not (most and points.size and _is_smooth(terms, target, points)):
        return None
    slopes = terms.gradient(points, target)
    own_slopes = slopes - terms.gradient(points, target.without(units))
    if not np.isfinite(own_slopes).all():
        return None
    parts = np.split(np.arange(len(points)), draws.edges[:: N_BATCHES // _PARTS][1:-1])
    teachers = [np.append(parts[(i + 1) % _PARTS], parts[(i + 2) % _PARTS]) for i in range(_PARTS)]
    values = np.vstack(
        [
            _controls(
                points[own], slopes[own], points[other], own_slopes[other], terms.variables, most
            )
            for own, other in zip(parts, teachers, strict=True)
        ]
    )
    values = values[:, values.std(axis=0) > 0]
    batched = Batched(values / values.std(axis=0), draws.edges)
    if not values.size or not _average_zero(batched):
        return None
    sums = np.add.reduceat(batched.values, draws.edges[:-1])
    explains = np.zeros((_PARTS, N_BATCHES // _PARTS, len(points)))
    for rows, own, other in zip(explains, np.split(sums, _PARTS), teachers, strict=True):
        taught = batched.values[other]
        rows[:, other] = own @ np.linalg.pinv(taught - taught.mean(axis=0), rcond=1e-6)
    return np.concatenate(explains)


def _controls(
    points: np.ndarray,
    slopes: np.ndarray,
    others: np.ndarray,
    likelihood_slopes: np.ndarray,
    variables: Sequence[slice],
    most: int,
) -> np.ndarray:
    """Return at most so many controls at some points, given the log posterior's slopes there.

    The fields are learnt from other points, and the slopes of the log-likelihood at those.
    """
    centre, tilt = others.mean(axis=0), likelihood_slopes.mean(axis=0)
    offsets, spread, size = points - centre, others - centre, points.shape[1]
    # Each parameter's own share of the two parts of the log-likelihood, ignoring correlations.
    stretches = offsets * slopes + 1
    bend = (spread * likelihood_slopes).mean(axis=0)
    columns = [slopes @ (spread.var(axis=0) * tilt), stretches @ bend]
    # With more parameters, their correlations would be mostly noise, or too many to work with.
    if size < len(others) and size**2 <= MAX_CELLS // 10:
        bends = spread.T @ (likelihood_slopes - tilt) / len(others)
        columns.append(slopes @ (spread.T @ (spread @ tilt)) / len(others))
        columns.append(((slopes @ bends) * offsets).sum(axis=1) + np.trace(bends))
    # The rest serve scales, and single units: the smallest variables' come first.
    by_size = sorted(variables, key=lambda each: each.stop - each.start)
    columns += [stretches[:, each].sum(axis=1) for each in by_size[: most // 4]]
    for each in by_size:
        if len(columns) + each.stop - each.start <= most:
            columns += list(slopes[:, each].T)
    return np.column_stack(columns)[:, :most]


def _is_smooth(terms: Terms, target: Target, points: np.ndarray) -> bool:
    """Say whether the density has no wall near the draws, and no jump among them.

    It has no jump between two draws if its slopes on the way add up to the change in its value.
    """
    centre = points.mean(axis=0)
    further = 2 * evenly_spread(points, _SEGMENTS**2) - centre
    if not np.isfinite(_log_density(terms, target, further)).all():
        return False
    starts, ends = np.array_split(evenly_spread(points, 2 * _SEGMENTS), 2)
    nodes, weights = np.polynomial.legendre.leggauss(_SEGMENTS)
    on_the_way = starts + (nodes[:, None, None] + 1) / 2 * (ends - starts)
    slopes = terms.gradient(np.concatenate(on_the_way), target).reshape(on_the_way.shape)
    climbed = np.einsum("n,nsp,sp->s", weights / 2, slopes, ends - starts)
    rise = _log_density(terms, target, ends) - _log_density(terms, target, starts)
    # A smooth density leaves far less than this unexplained. One with kinks may not.
    return bool(np.abs(rise - climbed).mean() <= NEGLIGIBLE)


def _log_density(terms: Terms, target: Target, points: np.ndarray) -> np.ndarray:
    weights = terms.weights(target)
    counted = np.flatnonzero(weights)
    return terms.values(points, counted, target.data) @ weights[counted]


def _average_zero(controls: Batched) -> bool:
    """Say whether every control's mean is zero within its Monte Carlo error."""
    values, edges = controls.values, controls.edges
    mean = values.mean(axis=0)
    errors = np.add.reduceat(values - mean, edges[:-1]).T / len(values)
    limit = -special.stdtrit(N_BATCHES - 1, _FALSE_ALARM / 2 / len(mean))
    return bool((mean**2 <= limit**2 * variance(errors)).all())

"""Integrate many smooth densities at once, each over a few coordinates, by the trapezoid rule.

The rule is exact on average if the lattice is shifted at random. If instead it passes through a
draw from the density itself, the reciprocal of the sum is exact on average. So a coarse lattice
adds noise, which the Monte Carlo error then shows, but no bias.
"""

from collections.abc import Callable

import numpy as np

LogDensity = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""Takes the numbers of some integrals and coordinates for each. Returns their log integrands.

For a ``Lattice`` the result has a column for each of the integrands that share its nodes.
"""

# Nodes are this many standard deviations apart. For a normal density that errs by 0.1%.
SPACING = 1.6
# A tail that needs more nodes than this is too heavy, or improper, and the integral is given up.
_MAX_NODES = 60
# Newton's method is given up after as many evaluations, of which a step on a plane takes five. It
# needs one or two steps for a normal density, and about six for a large count.
_MAX_NEWTON_STEPS = _MAX_NODES // 5
# One step changes the width by at most this factor, and moves by at most this many widths.
_TRUST = 4


class Lattice:
    """Sums outwards from each origin, along every axis, until what is left is negligible.

    Parameters
    ----------
    log_density
    origin, spacing : ndarray, shape (integrals, axes)
        An axis with no spacing is not integrated over.
    n_integrands
    negligible
        The share of an integral that may be left out.
    keeps_nodes
        Whether ``resample`` will be called. It picks from the first integrand.

    Attributes
    ----------
    log_integral : ndarray, shape (integrals, integrands)
        NaN where a tail did not end.
    """

    def __init__(
        self,
        log_density: LogDensity,
        origin: np.ndarray,
        spacing: np.ndarray,
        n_integrands: int,
        negligible: float,
        *,
        keeps_nodes: bool = False,
    ) -> None:
        self._log_density, self._spacing, self._limit = log_density, spacing, np.log(negligible)
        self._origin, self._keeps_nodes = origin, keeps_nodes
        self._nodes: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []
        self._has_failed = np.zeros(len(origin), bool)
        with np.errstate(all="ignore"):
            nothing = np.full((len(origin), n_integrands), -np.inf)
            self._log_sum = self._sum(np.arange(len(origin)), origin, 0, nothing)
        volume = np.log(np.where(spacing > 0, spacing, 1)).sum(axis=1, keepdims=True)
        self.log_integral = np.where(self._has_failed[:, None], np.nan, self._log_sum + volume)

    def _sum(
        self, which: np.ndarray, start: np.ndarray, axis: int, outer: np.ndarray
    ) -> np.ndarray:
        """Sum over this axis and the later ones. ``outer`` is what earlier axes have summed."""
        if axis == start.shape[1]:
            values = self._log_density(which, start)
            if self._keeps_nodes:
                self._nodes.append((which, start, values[:, 0]))
            return values
        at_start = self._sum(which, start, axis + 1, outer)
        total = at_start.copy()
        for direction in (1, -1):
            going = np.flatnonzero((self._spacing[which, axis] > 0) & ~self._has_failed[which])
            previous = at_start[going]
            for step in range(1, _MAX_NODES + 1):
                if not going.size:
                    break
                nodes = start[going]
                nodes[:, axis] += direction * step * self._spacing[which[going], axis]
                so_far = np.logaddexp(outer[going], total[going])
                values = self._sum(which[going], nodes, axis + 1, so_far)
                total[going] = np.logaddexp(total[going], values)
                # If the nodes went on falling at this rate, the rest would add up to this.
                rest = values - np.log(np.expm1(previous - values))
                is_beyond_a_wall = np.isneginf(values) & (so_far > -np.inf)
                has_ended = ((rest < so_far + self._limit) | is_beyond_a_wall).all(axis=1)
                has_ended |= self._has_failed[which[going]]
                going, previous = going[~has_ended], values[~has_ended]
            self._has_failed[which[going]] = True
        return total

    def resample(self, levels: np.ndarray) -> np.ndarray:
        """Pick the nodes at some quantiles, of shape (integrals, picks), of each density."""
        which, nodes, values = map(np.concatenate, zip(*self._nodes, strict=True))
        order = np.lexsort((*nodes.T[::-1], which))
        which, nodes = which[order], nodes[order]
        with np.errstate(invalid="ignore"):
            shares = np.nan_to_num(np.exp(values[order] - self._log_sum[which, 0]), posinf=0)
        cumulative = np.cumsum(shares)
        first = np.searchsorted(which, np.arange(len(levels) + 1))
        before = np.append(0, cumulative)[first[:-1]]
        picks = np.searchsorted(cumulative, before[:, None] + levels)
        return nodes[np.clip(picks, first[:-1, None], first[1:, None] - 1)]


def locate(log_density: LogDensity, is_axis: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Roughly find each density's mode and its width along each axis, from zero and a width of 1.

    This is Newton's method on each axis, with differences over one width. ``is_axis`` has the shape
    (integrals, axes), and so have both results.
    """
    centre, width = np.zeros(is_axis.shape), is_axis.astype(float)
    best, highest = centre.copy(), np.full(len(centre), -np.inf)
    going = np.arange(len(centre))
    for _ in range(_MAX_NEWTON_STEPS):
        if not going.size:
            break
        here, span = log_density(going, centre[going]), width[going]
        up, down = np.tile(here[:, None], (2, 1, is_axis.shape[1]))
        for axis in np.flatnonzero(is_axis[going].any(axis=0)):
            live = np.flatnonzero(is_axis[going, axis])
            offset = span[live] * (np.arange(is_axis.shape[1]) == axis)
            up[live, axis] = log_density(going[live], centre[going[live]] + offset)
            down[live, axis] = log_density(going[live], centre[going[live]] - offset)
        with np.errstate(all="ignore"):
            # Both are in units of the present width. Beside a hard bound, nothing is changed.
            slope, curvature = (up - down) / 2, 2 * here[:, None] - up - down
            is_known = np.isfinite(curvature) & is_axis[going]
            slope, curvature = np.where(is_known, slope, 0), np.where(is_known, curvature, 1)
            curvature = np.maximum(curvature, _TRUST**-2.0)
        stretch = np.maximum(curvature**-0.5, 1 / _TRUST)
        reach = _TRUST * np.maximum(stretch, 1)
        move = np.clip(slope / curvature, -reach, reach)
        has_overshot = here < highest[going]
        improved = going[~has_overshot]
        best[improved], highest[improved] = centre[improved], here[~has_overshot]
        retreat = (best[going] + centre[going]) / 2
        centre[going] = np.where(has_overshot[:, None], retreat, centre[going] + move * span)
        width[improved] *= stretch[~has_overshot]
        is_settled = (np.abs(move) < 2 * stretch) & (np.abs(np.log(stretch)) < 1)
        going = going[has_overshot | ~is_settled.all(axis=1)]
    return centre, width

"""Integrate thousands of densities of one variable at once, at about twenty nodes each.

Each node costs an evaluation of the model, and library quadrature takes hundreds. The trapezoidal
rule needs only one node to a standard deviation of a smooth density. So its step is halved, where
there is mass, until the total has settled.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from bayescv.backend.joint.supports import Support

ACCURACY = 0.01
"""The most by which the log of a total may be out, as at a kink. Smooth ones are far closer."""

# Where a density is this far below its peak, on the log scale, it is not looked at more closely.
_NEGLIGIBLE = np.log(1e-3)
# Halving the step this often resolves a peak that is 10,000 times narrower than the data.
_MOST_HALVINGS = 14
# A density that needs more nodes than this has no finite total, or is not smooth.
_MOST_NODES = 400
# If tails that are too low to look at hold over this share of the mean distance, there is no mean.
_HEAVY_TAILS = 0.05

LogDensity = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""Takes the numbers of some densities and a response for each, and returns rows of log values.

The first row is the density that is wanted. A second is one that is known to total 1, and to have
its mass in much the same places. It shows whether the nodes have missed any.
"""


@dataclass(frozen=True, eq=False)
class Nodes:
    """Where each density is evaluated: at whole multiples of a step, and then between them.

    Attributes
    ----------
    centres : ndarray
        Where each density has its node 0, on the unbounded scale.
    step : float
        The distance to node 1. For a continuous response, later steps grow ever longer.
    span : tuple of float
        The range of the data on that scale. A density may have a peak anywhere in it.
    """

    support: Support
    centres: np.ndarray
    step: float
    span: tuple[float, float]

    @classmethod
    def around(cls, values: np.ndarray, data: np.ndarray, support: Support) -> Self:
        """Centre on some responses, with a step that suits the spread of the data."""
        centres, line = support.to_line(values), support.to_line(data)
        step = line.std() or 1.0
        if support.is_discrete:  # Every node is then a whole number, and zero is among them.
            step = 2 ** np.floor(np.log2(max(step, 1)))
            centres = step * np.round(centres / step)
        return cls(support, centres, float(step), (line.min(), line.max()))

    def position(self, which: np.ndarray, node: np.ndarray) -> np.ndarray:
        """Return where some nodes are on the unbounded scale."""
        steps = node if self.support.is_discrete else 2 * np.sinh(node / 2)
        return self.centres[which] + self.step * steps

    def heights(self, log_density: LogDensity, which: np.ndarray, node: np.ndarray) -> np.ndarray:
        """Return the log densities of the nodes' own scale."""
        support, position = self.support, self.position(which, node)
        y = support.from_line(position)
        is_inside = (y >= support.low) & (y <= support.high) & np.isfinite(y)
        inside = log_density(which[is_inside], y[is_inside])
        logs = np.full((len(inside), len(y)), -np.inf)
        logs[:, is_inside] = np.where(np.isfinite(inside), inside, -np.inf)
        stretch = 0 if support.is_discrete else np.log(np.cosh(node / 2))
        return logs + support.log_slope(position) + np.log(self.step) + stretch


class _Intervals(NamedTuple):
    """Stretches between two nodes. ``low`` and ``high`` are the rows of heights at their ends."""

    which: np.ndarray
    left: np.ndarray
    width: np.ndarray
    low: np.ndarray
    high: np.ndarray

    def where(self, chosen: np.ndarray) -> "_Intervals":
        return _Intervals(*(each[..., chosen] for each in self))

    @staticmethod
    def joined(parts: list["_Intervals"]) -> "_Intervals":
        return _Intervals(*(np.concatenate(each, axis=-1) for each in zip(*parts, strict=True)))

    def trapezoids(self) -> np.ndarray:
        """Return the log masses, as the trapezoidal rule has them."""
        return np.logaddexp(self.low, self.high) + np.log(self.width / 2)

    def exponentials(self) -> np.ndarray:
        """Return the log masses, with the log density taken to be straight, as it is in a tail."""
        fall = np.fmax(np.abs(self.high - self.low), 1e-12)
        return np.maximum(self.low, self.high) + np.log(self.width * -np.expm1(-fall) / fall)


@dataclass(frozen=True, eq=False)
class Table:
    """Tabulated densities.

    Attributes
    ----------
    log_totals : ndarray
        The log of each one's integral, or sum; NaN if that could not be found.
    """

    log_totals: np.ndarray
    _nodes: Nodes
    _intervals: _Intervals
    _log_masses: np.ndarray
    _is_tail: np.ndarray

    def _at_nodes(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Share each interval's probability between its ends. Give their densities and values."""
        which, left, width, (low, *_), (high, *_) = self._intervals
        shares = np.array([low, high]) - np.logaddexp(low, high)
        chances = np.nan_to_num(np.exp(shares + self._log_masses - self.log_totals[which]))
        y = self._nodes.support.from_line(self._nodes.position(which, left + [[0], [1]] * width))
        return np.tile(which, 2), np.where(chances > 0, y, 0).ravel(), chances.ravel()

    @np.errstate(all="ignore")
    def means(self) -> np.ndarray:
        """Return the mean of each density; NaN if its tails are too heavy to give one."""
        which, y, chances = self._at_nodes()
        means = np.bincount(which, chances * y, len(self.log_totals))
        distances = chances * np.abs(y - means[which])
        in_all, in_tails = (
            np.bincount(which, each, len(means))
            for each in (distances, distances * np.tile(self._is_tail, 2))
        )
        is_heavy = (in_tails > _HEAVY_TAILS * in_all) & (not self._nodes.support.is_discrete)
        return np.where(is_heavy | np.isnan(self.log_totals), np.nan, means)

    @np.errstate(all="ignore")
    def probabilities(self, n_classes: int) -> np.ndarray:
        """Return each density's probabilities of 0, 1 and so on."""
        which, y, chances = self._at_nodes()
        table = np.zeros((len(self.log_totals), n_classes))
        np.add.at(table, (which, y.astype(int).clip(0, n_classes - 1)), chances)
        return table / table.sum(axis=1, keepdims=True)

    @np.errstate(all="ignore")
    def draws(self, repeats: int, rng: np.random.Generator) -> np.ndarray:
        """Draw from each density, in an array of shape (repeats, densities)."""
        which, left, width, (low, *_), (high, *_) = self._intervals
        nodes, support, n = self._nodes, self._nodes.support, len(self.log_totals)
        if np.isnan(self.log_totals).all():
            return np.full((repeats, n), np.nan)
        is_exact = support.is_discrete & (width * nodes.step == 1)
        masses = np.where(is_exact, self._log_masses, self._intervals.exponentials()[0])
        chances = np.nan_to_num(np.exp(masses - self.log_totals[which]))
        # Each density has a stretch of the running total, from which an interval is picked.
        order, totals = np.argsort(which, kind="stable"), np.bincount(which, chances, n)
        aims = np.cumsum(totals) - totals * rng.random((repeats, n))
        at = order[np.searchsorted(np.cumsum(chances[order]), aims).clip(max=len(order) - 1)]
        rise = np.nan_to_num(high[at] - low[at]).clip(-700, 700) + 1e-12
        level = rng.random(at.shape)
        along = np.log1p(level * np.expm1(rise)) / rise
        along = np.where(is_exact[at], level * (1 + np.exp(-rise)) < 1, along)
        y = support.from_line(nodes.position(which[at], left[at] + along * width[at]))
        y = np.round(y).clip(support.low, support.high) if support.is_discrete else y
        return np.where(np.isnan(self.log_totals), np.nan, y)


@np.errstate(all="ignore")
def tabulate(log_density: LogDensity, nodes: Nodes) -> Table:
    """Integrate each density, or sum it if the response is discrete."""
    n = len(nodes.centres)
    active, has_failed = _first_intervals(log_density, nodes)
    is_finest = nodes.support.is_discrete and nodes.step == 1
    settled, tails = [active.where(np.full(len(active.which), is_finest))], []
    active = active.where(~has_failed[active.which] & (not is_finest))
    in_tails = np.full((len(active.low), n), -np.inf)
    for halving in range(1, _MOST_HALVINGS + 1):
        if not len(active.which):
            break
        before = _log_sums(active.which, active.trapezoids(), n)
        active, bend = _halved(active, log_density, nodes)
        after = _log_sums(active.which, active.trapezoids(), n)
        is_tail, is_coarse = _judged(active, bend, nodes)
        # At a kink, which is the worst case, the error is a third of the latest change.
        is_done = (np.abs(after - before) < 3 * ACCURACY).all(axis=0)
        is_done &= np.bincount(active.which, is_coarse, n) == 0
        is_done &= (np.abs(np.logaddexp(after, in_tails)[1:]) < ACCURACY).all(axis=0)
        if nodes.support.is_discrete and nodes.step == 2**halving:
            is_done[:], is_tail[:] = True, False
        tails.append(tail := active.where(is_tail))
        in_tails = np.logaddexp(in_tails, _log_sums(tail.which, tail.exponentials(), n))
        settled.append(active.where(~is_tail & is_done[active.which]))
        active = active.where(~is_tail & ~is_done[active.which])
        has_failed |= 2 * np.bincount(active.which, minlength=n) > _MOST_NODES
        active = active.where(~has_failed[active.which])
    has_failed[active.which] = True

    masses = [each.trapezoids() for each in settled] + [each.exponentials() for each in tails]
    intervals, log_masses = _Intervals.joined(settled + tails), np.concatenate(masses, axis=1)
    totals, *of_witness = _log_sums(intervals.which, log_masses, n)
    has_failed |= ~np.isfinite(totals) | ~(np.abs(of_witness) < ACCURACY).all(axis=0)
    is_tail = np.arange(len(intervals.which)) >= sum(len(each.which) for each in settled)
    return Table(np.where(has_failed, np.nan, totals), nodes, intervals, log_masses[0], is_tail)


def _first_intervals(log_density: LogDensity, nodes: Nodes) -> tuple[_Intervals, np.ndarray]:
    """Step outwards until the data and the mass are passed. Flag the densities that never end."""
    n, first = len(nodes.centres), np.arange(-2.0, 3)
    which, node = np.repeat(np.arange(n), len(first)), np.tile(first, n)
    heights = nodes.heights(log_density, which, node)
    is_left = node < first[-1]
    low, high = heights[:, is_left], heights[:, np.roll(is_left, 1)]
    found = [_Intervals(which[is_left], node[is_left], np.ones(is_left.sum()), low, high)]
    peaks = _largest(which, heights, n)
    is_end = np.abs(node) == first[-1]
    which, node, edge = which[is_end], node[is_end], heights[:, is_end]
    # A continuous response is then e to the 20th times as far out as the data are.
    for _ in range(_MOST_NODES if nodes.support.is_discrete else 40):
        position = nodes.position(which, node)
        is_short = np.where(node > 0, position < nodes.span[1], position > nodes.span[0])
        goes_on = is_short | (edge > peaks[:, which] + _NEGLIGIBLE).any(axis=0)
        which, node, edge = which[goes_on], node[goes_on], edge[:, goes_on]
        if not len(which):
            break
        further = node + np.sign(node)
        heights = nodes.heights(log_density, which, further)
        low, high = np.where(node > 0, [edge, heights], [heights, edge])
        found.append(_Intervals(which, np.minimum(node, further), np.ones(len(node)), low, high))
        node, edge, peaks = further, heights, np.maximum(peaks, _largest(which, heights, n))
    return _Intervals.joined(found), np.isin(np.arange(n), which) | np.isinf(peaks).any(axis=0)


def _halved(
    whole: _Intervals, log_density: LogDensity, nodes: Nodes
) -> tuple[_Intervals, np.ndarray]:
    """Cut intervals in two. Also return the curvature of each log density about its peak."""
    which, left, width, low, high = whole
    middle = nodes.heights(log_density, which, left + width / 2)
    a, b, c = (nodes.position(which, left + share * width) for share in (0, 0.5, 1))
    bends = 2 * ((middle - low) / (b - a) - (high - middle) / (c - b)) / (c - a)
    tops, n = np.maximum(np.maximum(low, middle), high), len(nodes.centres)
    is_at_peak = tops == _largest(which, tops, n)[:, which]
    bend = _largest(which, np.where(is_at_peak, np.where(np.isfinite(bends), bends, np.inf), 0), n)
    halves = [(left, low, middle), (left + width / 2, middle, high)]
    return _Intervals.joined(
        [_Intervals(which, at, width / 2, *ends) for at, *ends in halves]
    ), bend


def _judged(intervals: _Intervals, bend: np.ndarray, nodes: Nodes) -> tuple[np.ndarray, np.ndarray]:
    """Flag the intervals that have no mass to speak of, and those that are too wide for theirs.

    Among the data, one may hide a further peak. That is taken to be no narrower than the highest.
    """
    which, left, width, low, high = intervals
    start, end = nodes.position(which, left), nodes.position(which, left + width)
    tops = np.maximum(low, high)
    peaks = _largest(which, tops, len(nodes.centres))[:, which]
    may_peak = (tops == peaks) | ((end > nodes.span[0]) & (start < nodes.span[1]))
    # How far a parabola of that curvature rises above its chord, and its top if that is inside.
    bulge, rise = np.where(may_peak, bend[:, which].clip(0) * (end - start) ** 2 / 8, 0), high - low
    vertex = np.where(
        np.abs(rise) < 4 * bulge, (low + high) / 2 + bulge + rise**2 / bulge / 16, tops
    )
    ceilings = np.where(np.isinf(bulge), np.inf, vertex) - peaks
    # A bulge of a quarter means 1.4 standard deviations, at which the rule is out by 1 in 10,000.
    is_coarse = (bulge > 1 / 4) & (ceilings > np.log(ACCURACY))
    return (ceilings < _NEGLIGIBLE).all(axis=0), is_coarse.any(axis=0)


def _largest(which: np.ndarray, rows: np.ndarray, n: int) -> np.ndarray:
    """Return, for each row, the largest of the values that belong to each of n densities."""
    largest = np.full((len(rows), n), -np.inf)
    for own, values in zip(largest, rows, strict=True):
        np.maximum.at(own, which, values)
    return largest


def _log_sums(which: np.ndarray, rows: np.ndarray, n: int) -> np.ndarray:
    """Return, for each row of logs, the log of the sum that belongs to each of n densities."""
    tops = np.nan_to_num(_largest(which, rows, n), neginf=0)
    scaled = np.nan_to_num(np.exp(rows - tops[:, which]))
    return tops + np.log([np.bincount(which, each, n) for each in scaled])

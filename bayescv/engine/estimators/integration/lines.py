"""Compute the integrals A, B and C of the package's docstring, for each draw and each unit.

They run along the line, or plane, that passes through the draw in the unit's own directions.
"""

from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from typing import Literal

import numpy as np

from bayescv.engine.estimators.integration.directions import find_directions, principal_axes
from bayescv.engine.estimators.integration.lattice import SPACING, Lattice, LogDensity, locate
from bayescv.engine.estimators.integration.layout import Assignment, Layout, Ratios
from bayescv.engine.execution.workers import ONE_AT_A_TIME, Cores
from bayescv.engine.protocol import Data, Model

# Terms evaluated at once: few enough to stay in the processor's cache.
_CHUNK = 200_000
# With fewer terms in each evaluation, a task's time goes to Python, and threads do not speed it up.
_SMALL = 50_000
# A unit's directions cross its bound on a parameter if they lie mostly along that parameter's axis.
_MIN_ALIGNMENT = 0.5

UnitRole = Literal["as trained", "left out", "scored", "score alone"]
"""How a unit's own terms count: as in B, in A or in C; or as its score, with no other terms."""


@dataclass(frozen=True, eq=False)
class IntegrationTask:
    """Integrate along lines, or planes, through the draws.

    Attributes
    ----------
    anchors, anchor_of_draw
        The points at which directions are found, and the one that each draw uses.
    scale
        The posterior standard deviation of each parameter.
    most_axes
        The most dimensions to integrate over.
    negligible
        The share of an integral that may be left out.
    bounds : ndarray, shape (n, 2)
        Pairs (unit, parameter) in which the first puts a bound on the second.
    """

    assignment: Assignment
    anchors: np.ndarray
    anchor_of_draw: np.ndarray
    scale: np.ndarray
    most_axes: int
    negligible: float
    bounds: np.ndarray

    def run(self, model: Model, cores: Cores) -> Ratios:
        """Find the directions, integrate, and predict."""
        layout = Layout(model, self.assignment)
        at_once = len(self.assignment.draws) * (layout.turn.max() + 1) * len(layout.columns)
        with ONE_AT_A_TIME if at_once < _SMALL else nullcontext():
            return self._integrate(layout, cores)

    def _integrate(self, layout: Layout, cores: Cores) -> Ratios:
        assignment, model, directions = self.assignment, layout.model, self._directions(layout)
        lines = Lines(layout, assignment.draws, directions, self.anchor_of_draw, cores)
        rng, is_axis = np.random.default_rng(assignment.seed), lines.is_axis

        def on_shifted_lattice(density: LogDensity, keeps_nodes: bool = False) -> Lattice:
            centre, width = locate(density, is_axis)
            origin = centre + SPACING * width * rng.uniform(-0.5, 0.5, width.shape)
            return Lattice(
                density, origin, SPACING * width, self.negligible, keeps_nodes=keeps_nodes
            )

        # The fit's own posterior is summed over a lattice through the draw. The others are not.
        own = partial(lines.log_density, assignment.target.data, "as trained")
        fitted = Lattice(own, np.zeros(is_axis.shape), SPACING * is_axis, self.negligible)
        is_trained_on = assignment.target.train[assignment.units.values].any()
        without = with_score = fitted
        if is_trained_on:
            density = partial(lines.log_density, assignment.data, "left out")
            without = on_shifted_lattice(density, keeps_nodes=assignment.picks > 0)
        if not is_trained_on or model.withholds or assignment.fold_data is not None:
            with_score = on_shifted_lattice(partial(lines.log_density, assignment.data, "scored"))

        shape = len(assignment.draws), len(assignment.units)
        is_served = is_axis.any(axis=1).reshape(shape) & self._crosses_bounds(layout, directions)
        with np.errstate(invalid="ignore"):
            ratios = np.stack([without.log_integral, with_score.log_integral]) - fitted.log_integral
        ratios = np.where(is_served, ratios.reshape(2, *shape), np.nan)
        if not assignment.picks:
            return Ratios(ratios[0], ratios[1], ())
        nodes = without.resample(layout.levels(rng).reshape(-1, assignment.picks))
        nodes = nodes.reshape(*shape, assignment.picks, -1)

        def shifts_of(units: np.ndarray) -> np.ndarray:
            own_directions = directions[:, units][self.anchor_of_draw]
            return np.einsum("supa,suab->spub", nodes[:, units], own_directions)

        return Ratios(ratios[0], ratios[1], layout.forecast(shifts_of))

    def _directions(self, layout: Layout) -> np.ndarray:
        """Return each unit's axes, of shape (anchors, units, axes, block size)."""
        basis = find_directions(layout, self.anchors, self.scale)
        rank = basis.shape[2]
        if rank == 1:
            return basis
        lines = Lines(layout, self.anchors, basis, np.arange(len(basis)), Cores())
        everyone, identity = np.arange(len(lines.is_axis)), np.eye(rank)

        def at(offset: np.ndarray) -> np.ndarray:
            nodes = np.tile(offset, (len(everyone), 1))
            return lines.log_density(self.assignment.target.data, "score alone", everyone, nodes)

        # Differences over one standard deviation see the curvature that the posterior feels.
        with np.errstate(invalid="ignore"):
            centre = at(np.zeros(rank))[:, None]
            up, down = (np.column_stack([at(way * e) for e in identity]) for way in (1, -1))
            slope, curvature = (up - down) / 2, (2 * centre - up - down)[..., None] * identity
            for i, j in combinations(range(rank), 2):
                mixed = up[:, i] + up[:, j] - centre[:, 0] - at(identity[i] + identity[j])
                curvature[:, i, j] = curvature[:, j, i] = mixed
        slope, curvature = (np.nan_to_num(each, posinf=0, neginf=0) for each in (slope, curvature))
        axes = principal_axes(slope, curvature, self.most_axes)
        return axes.reshape(*basis.shape[:2], -1, rank) @ basis

    def _crosses_bounds(self, layout: Layout, directions: np.ndarray) -> np.ndarray:
        """Flag the units whose directions lead through every bound that they put on a parameter."""
        crosses, scale = np.ones(len(layout.block), bool), np.append(self.scale, 1)
        for unit, parameter in self.bounds:
            members = layout.members[layout.block[unit]]
            axes = directions[0, unit] / scale[members]
            projection = np.linalg.pinv(axes) @ axes[:, members == parameter]
            crosses[unit] &= (projection**2).sum() >= _MIN_ALIGNMENT
        return crosses


class Lines:
    """The log posterior on the line, or plane, of each unit through each draw.

    Lines are numbered by draw, and within that by unit.
    """

    def __init__(
        self,
        layout: Layout,
        draws: np.ndarray,
        directions: np.ndarray,
        anchor_of_draw: np.ndarray,
        cores: Cores,
    ) -> None:
        self._layout, self._draws, self._cores = layout, draws, cores
        self._directions, self._anchor_of_draw = directions, anchor_of_draw
        self.is_axis = np.concatenate(directions.any(axis=-1)[anchor_of_draw])

    def log_density(
        self, data: Data, unit_is: UnitRole, lines: np.ndarray, nodes: np.ndarray
    ) -> np.ndarray:
        """Evaluate some lines, in rising order, at a node on each, without other blocks' terms."""
        layout, found = self._layout, np.empty(len(lines))
        draw, unit = np.divmod(lines, len(layout.block))
        n_turns = layout.turn.max() + 1
        # The lines of one draw and one turn are in different blocks, so they share a point.
        keys, point = np.unique(draw * n_turns + layout.turn[unit], return_inverse=True)
        order = np.argsort(point, kind="stable")
        step = max(1, _CHUNK // max(len(layout.columns), self._draws.shape[1]))
        starts = np.arange(0, len(keys), step)
        chunks = np.split(order, np.searchsorted(point[order], starts[1:]))
        for first, chunk in zip(starts, chunks, strict=True):
            self._cores.check()
            at, units = point[chunk] - first, unit[chunk]
            directions = self._directions[self._anchor_of_draw[draw[chunk]], units]
            shifts = np.einsum("na,nab->nb", nodes[chunk], directions)
            points = layout.moved(
                self._draws[keys[first : first + step] // n_turns], at, units, shifts
            )
            values = layout.terms.values(points, layout.columns, data)
            found[chunk] = self._total(values, at, units, unit_is)
        return found

    def _total(
        self, values: np.ndarray, at: np.ndarray, units: np.ndarray, unit_is: UnitRole
    ) -> np.ndarray:
        """Add up the terms of each unit's block, at its point."""
        layout = self._layout
        if unit_is == "as trained":
            return layout.block_sums(values)[at, layout.block[units]]
        own = layout.own_columns.take(units)
        places = at[own.owners], own.values
        is_scored = layout.terms.is_scored[layout.columns[own.values]]
        score = np.bincount(own.owners, np.where(is_scored, values[places], 0), len(units))
        if unit_is == "score alone":
            return score
        values[places] = 0
        rest = layout.block_sums(values)[at, layout.block[units]]
        return rest + score if unit_is == "scored" else rest

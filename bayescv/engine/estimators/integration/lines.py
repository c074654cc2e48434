"""Compute the integrals A, B and C of the package's docstring, for each draw and each unit.

They run along the line, or plane, that passes through the draw in the unit's own directions.
"""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from bayescv.engine.estimators.integration.directions import find_directions, principal_axes
from bayescv.engine.estimators.integration.lattice import SPACING, Lattice, LogDensity, locate
from bayescv.engine.estimators.integration.layout import Assignment, Layout, Ratios
from bayescv.engine.estimators.integration.normal import Normals, Quadratics
from bayescv.engine.execution.workers import ONE_AT_A_TIME, Cores
from bayescv.engine.monte_carlo import CACHED_CELLS
from bayescv.engine.protocol import Data, Model

# With fewer terms in each evaluation, a task's time goes to Python, and threads do not speed it up.
_SMALL = 50_000
# A unit's directions cross its bound on a parameter if they lie mostly along that parameter's axis.
_MIN_ALIGNMENT = 0.5
# A and C share the nodes of B unless that would take this many times as many as B alone. Nodes of
# their own take about as many again, once they have been located.
_MAX_UNLIKENESS = 2.5

UnitRole = Literal["as trained", "left out", "scored", "score alone"]
"""How a unit's own terms count: as in B, in A or in C; or as its score, with no other terms."""


class Integrals(NamedTuple):
    """The logs of A, C and B, of shape (3, lines), and a way to pick nodes from A's integrand."""

    log_integrals: np.ndarray
    resample: Callable[[np.ndarray], np.ndarray]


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
        The most dimensions to integrate over, unless the integral has a closed form.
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
        assignment, directions = self.assignment, self._directions(layout)
        lines = Lines(layout, assignment.draws, directions, self.anchor_of_draw, cores)
        rng, shape = (
            np.random.default_rng(assignment.seed),
            (len(assignment.draws), len(layout.block)),
        )
        numbers, levels = np.arange(len(lines.is_axis)).reshape(shape), layout.levels(rng)
        ratios, nodes = np.empty((2, *shape)), np.empty((*levels.shape, lines.is_axis.shape[1]))

        def keep(units: np.ndarray, found: Integrals) -> None:
            integrals = found.log_integrals.reshape(3, shape[0], -1)
            with np.errstate(invalid="ignore"):
                ratios[:, :, units] = integrals[:2] - integrals[2]
            if assignment.picks:
                picked = found.resample(np.concatenate(levels[:, units]))
                nodes[:, units] = picked.reshape(shape[0], -1, *picked.shape[1:])

        # A unit is tried at one draw, and is taken to be normal only if it then is at every draw.
        trial = self._as_normals(lines, numbers[0], rng)
        if (is_normal := trial.is_exact).any():
            normals = self._as_normals(lines, numbers[:, is_normal].ravel(), rng)
            keep(is_normal, Integrals(normals.log_integrals, normals.resample))
            is_normal[is_normal] = normals.is_exact.reshape(shape[0], -1).all(axis=0)
        # Units that share evaluations take the same route, or both routes would be paid for.
        is_far = ~is_normal & ~(trial.unlikeness <= _MAX_UNLIKENESS)
        is_far = ~is_normal & np.isin(layout.turn, layout.turn[is_far])
        if (is_near := ~is_normal & ~is_far).any():
            keep(is_near, self._on_one_lattice(lines, numbers[:, is_near].ravel()))
        if is_far.any():
            keep(is_far, self._on_own_lattices(layout, lines, numbers[:, is_far].ravel(), rng))

        has_axis = lines.is_axis.any(axis=1).reshape(shape)
        ratios = np.where(has_axis & self._crosses_bounds(layout, directions), ratios, np.nan)
        # At each anchor, a block's every parameter took a gradient and a central difference.
        evaluations = lines.evaluations + 3 * len(self.anchors) * layout.members.shape[1]
        if not assignment.picks:
            return Ratios(ratios[0], ratios[1], (), evaluations)

        def shifts_of(units: np.ndarray) -> np.ndarray:
            own_directions = directions[:, units][self.anchor_of_draw]
            return np.einsum("supa,suab->spub", nodes[:, units], own_directions)

        return Ratios(ratios[0], ratios[1], layout.forecast(shifts_of), evaluations)

    def _integrands(self, lines: "Lines", which: np.ndarray, nodes: np.ndarray) -> np.ndarray:
        """Evaluate the integrands of A, C and B on some lines."""
        own_data, fold_data = self.assignment.target.data, self.assignment.fold_data
        if fold_data is None:
            return lines.log_densities(own_data, ("left out", "scored", "as trained"), which, nodes)
        of_fold = lines.log_densities(fold_data, ("left out", "scored"), which, nodes)
        return np.vstack([of_fold, lines.log_densities(own_data, ("as trained",), which, nodes)])

    def _on_one_lattice(self, lines: "Lines", which: np.ndarray) -> Integrals:
        """Sum all three integrands over the same nodes, on a lattice through the draw."""
        is_axis = lines.is_axis[which]
        lattice = Lattice(
            lambda some, nodes: self._integrands(lines, which[some], nodes).T,
            np.zeros(is_axis.shape),
            SPACING * is_axis,
            3,
            self.negligible,
            keeps_nodes=self.assignment.picks > 0,
        )
        return Integrals(lattice.log_integral.T, lattice.resample)

    def _on_own_lattices(
        self, layout: Layout, lines: "Lines", which: np.ndarray, rng: np.random.Generator
    ) -> Integrals:
        """Sum each integrand over a lattice that suits its own place and width."""
        assignment, is_axis = self.assignment, lines.is_axis[which]

        def density(data: Data, unit_is: UnitRole) -> LogDensity:
            return lambda some, nodes: lines.log_densities(data, (unit_is,), which[some], nodes).T

        def on_shifted_lattice(unit_is: UnitRole, keeps_nodes: bool = False) -> Lattice:
            of_fold = density(assignment.data, unit_is)
            centre, width = locate(lambda some, nodes: of_fold(some, nodes)[:, 0], is_axis)
            origin = centre + SPACING * width * rng.uniform(-0.5, 0.5, width.shape)
            spacing = SPACING * width
            return Lattice(of_fold, origin, spacing, 1, self.negligible, keeps_nodes=keeps_nodes)

        # The fit's own posterior is summed over a lattice through the draw. The others are not.
        own = density(assignment.target.data, "as trained")
        fitted = Lattice(own, np.zeros(is_axis.shape), SPACING * is_axis, 1, self.negligible)
        is_trained_on = assignment.target.train[assignment.units.values].any()
        without = with_score = fitted
        if is_trained_on:
            without = on_shifted_lattice("left out", keeps_nodes=assignment.picks > 0)
        if not is_trained_on or layout.model.withholds or assignment.fold_data is not None:
            with_score = on_shifted_lattice("scored")
        integrals = np.hstack([each.log_integral for each in (without, with_score, fitted)])
        return Integrals(integrals.T, without.resample)

    def _directions(self, layout: Layout) -> np.ndarray:
        """Return each unit's axes, of shape (anchors, units, axes, block size)."""
        basis = find_directions(layout, self.anchors, self.scale)
        rank = basis.shape[2]
        if rank == 1:
            return basis
        lines = Lines(layout, self.anchors, basis, np.arange(len(basis)), Cores())
        everyone, data = np.arange(len(lines.is_axis)), self.assignment.target.data

        def at(offset: np.ndarray) -> np.ndarray:
            nodes = np.tile(offset, (len(everyone), 1))
            return lines.log_densities(data, ("score alone",), everyone, nodes)[0]

        # Differences over one standard deviation see the curvature that the posterior feels.
        fitted = Quadratics.through(at, rank)
        slope, curvature = (
            np.nan_to_num(each, posinf=0, neginf=0) for each in (fitted.slope, fitted.curvature)
        )

        def axes(most: int) -> np.ndarray:
            chosen = principal_axes(slope, curvature, most)
            return chosen.reshape(*basis.shape[:2], -1, rank) @ basis

        # The limit on axes is for the sake of lattices, and a closed form needs none.
        every = axes(rank)
        is_affordable = every.shape[2] <= self.most_axes or self._is_normal(layout, every)
        return every if is_affordable else axes(self.most_axes)

    def _is_normal(self, layout: Layout, directions: np.ndarray) -> bool:
        """Say whether every unit's integrands are normal in its directions, at every draw."""
        lines = Lines(layout, self.assignment.draws, directions, self.anchor_of_draw, Cores())
        rng = np.random.default_rng([self.assignment.seed, 1])
        at_first_draw, at_others = np.split(np.arange(len(lines.is_axis)), [len(layout.block)])
        return all(
            self._as_normals(lines, which, rng).is_exact.all()
            for which in (at_first_draw, at_others)
            if which.size
        )

    def _as_normals(self, lines: "Lines", which: np.ndarray, rng: np.random.Generator) -> Normals:
        integrands = partial(self._integrands, lines, which)
        return Normals(integrands, lines.is_axis[which], self.negligible, rng)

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
        self.evaluations = 0
        self.is_axis = np.concatenate(directions.any(axis=-1)[anchor_of_draw])

    def log_densities(
        self, data: Data, roles: Sequence[UnitRole], lines: np.ndarray, nodes: np.ndarray
    ) -> np.ndarray:
        """Evaluate some lines, in rising order, at a node on each, without other blocks' terms.

        The result has a row for each role of the unit.
        """
        layout, found = self._layout, np.empty((len(roles), len(lines)))
        draw, unit = np.divmod(lines, len(layout.block))
        n_turns = layout.turn.max() + 1
        # The lines of one draw and one turn are in different blocks, so they share a point.
        keys, point = np.unique(draw * n_turns + layout.turn[unit], return_inverse=True)
        self.evaluations += len(keys)
        order = np.argsort(point, kind="stable")
        step = max(1, CACHED_CELLS // max(len(layout.columns), self._draws.shape[1]))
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
            found[:, chunk] = self._totals(values, at, units, roles)
        return found

    def _totals(
        self, values: np.ndarray, at: np.ndarray, units: np.ndarray, roles: Sequence[UnitRole]
    ) -> list[np.ndarray]:
        """Add up the terms of each unit's block, at its point."""
        layout, totals = self._layout, {}
        if "as trained" in roles:
            totals["as trained"] = layout.block_sums(values)[at, layout.block[units]]
        if set(roles) - {"as trained"}:
            totals["score alone"] = layout.take_scores(values, at, units)
        if {"left out", "scored"} & set(roles):
            totals["left out"] = layout.block_sums(values)[at, layout.block[units]]
            totals["scored"] = totals["left out"] + totals["score alone"]
        return [totals[role] for role in roles]

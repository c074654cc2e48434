"""The three estimators that integrate: over discrete parameters, within blocks, and over all."""

from abc import abstractmethod
from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from bayescv.engine.blocks import MAX_BLOCK_SIZE, Blocks, find_blocks
from bayescv.engine.estimators.base import Estimator, Scores
from bayescv.engine.estimators.integration.averaging import (
    EVALUATIONS_PER_LINE,
    Piece,
    RatioAverages,
)
from bayescv.engine.estimators.integration.directions import (
    MIN_LEVERAGE,
    PosteriorSummary,
    moving_parameters,
)
from bayescv.engine.estimators.integration.layout import Assignment, Ratios
from bayescv.engine.estimators.integration.lines import IntegrationTask
from bayescv.engine.estimators.integration.rounds import antithetic_rounds, expected_scores
from bayescv.engine.estimators.integration.sums import MAX_VALUES, SummationTask, value_ranges
from bayescv.engine.execution.workers import Task
from bayescv.engine.fits.pooled import Fit
from bayescv.engine.monte_carlo import FIRST_DRAWS, NEGLIGIBLE
from bayescv.engine.predictions import Drawn, Predictions, n_repeats, thinning
from bayescv.engine.problem import FULL
from bayescv.engine.protocol import MAX_CELLS, Data, Forecast, Target, Terms
from bayescv.records import Ragged

# Draws in one task: a quarter of the first round, so that a few cores can share even that.
_DRAWS_PER_TASK = FIRST_DRAWS // 4
# Points to predict from at each draw, however large the data: one in each quarter of the line.
_FEWEST_PICKS = 4


@dataclass(eq=False)
class _Integrating(Estimator):
    """What the three share. A subclass says which parameters move, and makes the tasks."""

    # A unit's leverage on what is not integrated out. Above this, a unit under a horseshoe prior
    # can pass the test of Pareto k and be half a nat too high. A lower limit would risk needless
    # refits, since units of the benchmark's latent models reach about 0.2.
    _max_leverage = 0.25
    _averages: dict[Fit, RatioAverages] = field(default_factory=dict, init=False)

    @cached_property
    def _is_seen(self) -> np.ndarray:
        return np.zeros(self.problem.n_scorings, bool)

    @property
    def _terms(self) -> Terms:
        assert self.problem.model.terms is not None
        return self.problem.model.terms

    @property
    def _negligible(self) -> float:
        """The share of an integral that may be left out, which bounds the bias of its log."""
        return min(1e-4, NEGLIGIBLE / self.problem.n_scorings)

    @property
    @abstractmethod
    def _blocks(self) -> Blocks | None:
        """The blocks to integrate within, or None if it cannot serve this model."""

    @abstractmethod
    def _task(self, fit: Fit, assignment: Assignment, scorings: np.ndarray) -> Task:
        """Make the task for an assignment."""

    @abstractmethod
    def _may_serve(self, scorings: np.ndarray) -> np.ndarray:
        """Flag the scorings that no check on the full fit rules out."""

    @abstractmethod
    def _suits(self, data: Data) -> bool:
        """Say whether what it measured with the full fit's data also holds with a fold's own."""

    def propose(self, scorings: np.ndarray) -> list[RatioAverages]:
        """Begin averages for the new scorings, and continue those that need more draws."""
        problem, new = self.problem, scorings[~self._is_seen[scorings]]
        self._is_seen[new] = True
        new = new[problem.scored_rows.sizes[new] == problem.plan.scored.sizes[new]]
        if new.size and problem.model.terms is not None:
            uses_full_fit = problem.leaves_one_out or problem.plan.n_folds == 1
            folds = np.full(len(new), FULL) if uses_full_fit else problem.plan.fold[new]
            for fit in self.fits:
                if len(fit.kept_draws) >= FIRST_DRAWS and not fit.fault and fit.fold in folds:
                    self._begin(fit, new[folds == fit.fold])
        return [averages for averages in self._averages.values() if averages.is_behind]

    def score(self, scorings: np.ndarray) -> list[Scores]:
        """Return the averages that passed their checks."""
        found = []
        for each in self._averages.values():
            is_served = each.can_serve & np.isin(each.scorings, scorings)
            with np.errstate(invalid="ignore"):
                values, errors = each.average.values[is_served], each.average.errors[is_served]
            # The fit adds no error of its own, but the scores are unreliable if it fails later.
            by_simulation = {each: errors, each.fit: np.zeros_like(errors)}
            served, bias = each.scorings[is_served], (each.bias[is_served] + self._negligible).sum()
            found.append(Scores(served, values, "integrated", by_simulation, bias=bias))
        return found

    def predict(self, served: np.ndarray, in_sample: Drawn) -> list[Predictions]:
        """Weight the predictions that the first round made from its nodes."""
        by_units: dict[bytes, list[tuple[Piece, Ratios]]] = defaultdict(list)
        for averages in self._averages.values():
            for piece, ratios in averages.first_round:
                if ratios.forecasts and np.isin(piece.scorings, served).any():
                    by_units[piece.scorings.tobytes()].append((piece, ratios))
        found = []
        for done in by_units.values():
            by_response = zip(*(ratios.forecasts for _, ratios in done), strict=True)
            forecasts = [Forecast.at_all_draws(each) for each in by_response]
            log_weights = np.nan_to_num(np.concatenate([ratios.without for _, ratios in done]))
            picks = len(forecasts[0].expectation) // len(log_weights)
            log_weights = np.repeat(log_weights, picks, axis=0)
            drawn = Drawn(self.problem.model, np.empty((len(log_weights), 0)), forecasts)
            found.append(drawn.summarise(done[0][0].scorings, log_weights, self.cores, only=served))
        return found

    def _begin(self, fit: Fit, scorings: np.ndarray) -> None:
        if (blocks := self._blocks) is None:
            return
        data = None if fit is self.full else self.problem.fold(fit.fold).target.data
        if data and not self._suits(data):
            return
        has_block = blocks.of_units(self._terms, self.problem.scored_rows.take(scorings)) >= 0
        is_clear = ~self.full.checks.is_contested[scorings] & self._may_serve(scorings)
        if not (eligible := scorings[has_block & is_clear]).size:
            return
        if fit not in self._averages:
            plan, divide = self.problem.plan, partial(self._divide, fit, blocks)
            own = np.arange(len(plan.fold)) if fit is self.full else plan.scorings(fit.fold)
            rounds = self._rounds(fit, blocks, eligible)
            self._averages[fit] = RatioAverages(fit, own, rounds, divide, self._max_leverage)
        self._averages[fit].begin(eligible)

    def _target(self, fit: Fit) -> Target:
        return self.problem.full_target if fit is self.full else self.problem.fold(fit.fold).target

    def _rounds(self, fit: Fit, blocks: Blocks, scorings: np.ndarray) -> list[np.ndarray]:
        """Divide a fit's draws into rounds that suit some scorings."""
        problem, draws = self.problem, fit.kept_draws
        together = Ragged.of([np.unique(problem.scored_rows.take(scorings).values)])
        total = problem.model.evaluate(draws, self._target(fit), together).scores[:, 0]
        rng = np.random.default_rng(problem.options.seed_for(type(self).__name__, fit.fold))
        return antithetic_rounds(expected_scores(total, draws[:, blocks.of_parameter < 0]), rng)

    def _n_turns(self, blocks: Blocks, scorings: np.ndarray) -> int:
        """Count the evaluations that move every unit once. Units of one block must take turns."""
        block = blocks.of_units(self._terms, self.problem.scored_rows.take(scorings))
        return int(np.bincount(block).max())

    def _picks(self, blocks: Blocks, scorings: np.ndarray) -> int:
        """Return the points to predict from at each draw; 0 if the fold's own fit has predicted."""
        n_values = self.problem.model.n_values
        if not (self.problem.leaves_one_out and self.problem.options.predicts):
            return 0
        # A unit gets as many points as the fit has draws, if those of all units fit in memory.
        affordable = MAX_CELLS // (n_values * self._n_turns(blocks, scorings))
        wanted = max(min(affordable, len(self.full.kept_draws)), _FEWEST_PICKS * FIRST_DRAWS)
        return max(2, len(thinning(wanted, n_values)) // FIRST_DRAWS)

    def _divide(
        self, fit: Fit, blocks: Blocks, draws: np.ndarray, scorings: np.ndarray, is_first: bool
    ) -> list[Piece]:
        """Divide some draws and scorings among tasks, in the same way for any number of cores."""
        problem, kept = self.problem, fit.kept_draws
        # Draws with similar held parameters go together, so that they can share directions.
        draws = draws[_neighbours_together(kept[draws][:, blocks.of_parameter < 0])]
        # A unit whose fold has data of its own needs a task of its own.
        has_own_data = self.full.checks.has_own_data
        is_changed = has_own_data[scorings]
        n_groups = (~is_changed).sum() * blocks.largest * _DRAWS_PER_TASK // MAX_CELLS + 1
        groups = [*np.array_split(scorings[~is_changed], n_groups), *scorings[is_changed, None]]
        picks = self._picks(blocks, scorings) if is_first else 0
        repeats = n_repeats(max(picks, 1) * FIRST_DRAWS, problem.model.n_values)

        def make_task(positions: np.ndarray, group: np.ndarray) -> Task:
            first, units = int(group[0]), problem.scored_rows.take(group)
            data = problem.fold_of(first).target.data if has_own_data[first] else None
            seed = problem.options.seed_for(type(self).__name__, first, positions[0])
            assignment = Assignment(
                self._target(fit), data, kept[positions], units, blocks, picks, repeats, seed
            )
            return self._task(fit, assignment, group)

        # Later rounds often have few units. Tasks then grow, to save overhead, until each has the
        # work of about 200 units.
        length = _DRAWS_PER_TASK * max(1, min(len(draws) // FIRST_DRAWS, 200 // len(scorings)))
        return [
            Piece(positions, group, partial(make_task, positions, group))
            for group in groups
            if group.size
            for positions in np.split(draws, range(length, len(draws), length))
        ]


class Summation(_Integrating):
    """Sum over the discrete parameters: each unit's own, or all of them if they are few."""

    # For the continuous parameters, the ratios are plain importance weights. With a leverage on
    # them that would call for an axis, 200 units are together over half a nat too high.
    _max_leverage = MIN_LEVERAGE

    @cached_property
    def _ranges(self) -> np.ndarray | None:
        data, discrete = self.problem.full_target.data, self.problem.model.discrete
        return value_ranges(self._terms, data, discrete, self.full.first.draws)

    @cached_property
    def _moved(self) -> np.ndarray:
        """The trial draws, with each discrete parameter at the next value in its range."""
        assert self._ranges is not None
        (lowest, highest), draws = self._ranges, self.full.checks.trial_draws
        following = np.where(draws < highest, draws + 1, lowest)
        return np.where(self.problem.model.discrete, following, draws)

    @cached_property
    def _blocks(self) -> Blocks | None:
        if not self.problem.model.discrete.any() or self._ranges is None:
            return None
        problem, terms, discrete = self.problem, self._terms, self.problem.model.discrete
        draws, counts = self.full.checks.trial_draws, np.ptp(self._ranges, axis=0) + 1
        variables = [each for each in terms.variables if discrete[each].any()]
        blocks = find_blocks(
            terms, problem.full_target.data, problem.scored_rows, variables, draws, self._moved
        )
        # A discrete parameter that is not summed over could be pinned by a unit, unseen.
        if blocks is None or (blocks.of_parameter[discrete] < 0).any():
            blocks = Blocks.single(discrete, len(terms.rows))
        log_counts = np.bincount(blocks.of_parameter[discrete], np.log(counts[discrete]))
        return blocks if log_counts.max() <= np.log(MAX_VALUES) else None

    def _may_serve(self, scorings: np.ndarray) -> np.ndarray:
        checks = self.full.checks
        return ~checks.has_own_data[scorings] & ~np.isin(scorings, checks.bounds[:, 0])

    def _suits(self, data: Data) -> bool:
        assert self._blocks is not None
        ranges = value_ranges(self._terms, data, self.problem.model.discrete, self.full.first.draws)
        if ranges is None or (ranges != self._ranges).any():
            return False
        return self._blocks.holds(self._terms, data, self.full.checks.trial_draws, self._moved)

    def _task(self, fit: Fit, assignment: Assignment, scorings: np.ndarray) -> Task:
        assert self._ranges is not None
        return SummationTask(assignment, self._ranges)


@dataclass(eq=False)
class Integration(_Integrating):
    """Integrate along directions through all the moving parameters, one unit at a time."""

    # Each axis multiplies the nodes by six. With three, a unit would cost as much as a refit.
    _most_axes = 2
    _summaries: dict[Fit, PosteriorSummary] = field(default_factory=dict, init=False)

    @cached_property
    def _blocks(self) -> Blocks | None:
        if self.problem.model.discrete.any() or not self.full.first.draws.size:
            return None
        is_moving = moving_parameters(self._terms, self.problem.full_target, self.full.first.draws)
        if is_moving.sum() > MAX_BLOCK_SIZE:
            return None
        return Blocks.single(is_moving, len(self._terms.rows))

    def _may_serve(self, scorings: np.ndarray) -> np.ndarray:
        """Flag all but those whose fold has training weights of its own, which lines ignore."""
        problem, may_serve = self.problem, np.ones(len(scorings), bool)
        full = problem.full_target
        for i in np.flatnonzero(self.full.checks.has_own_data[scorings] & problem.model.withholds):
            own = replace(full, data=problem.fold_of(scorings[i]).target.data)
            may_serve[i] = np.array_equal(self._terms.weights(own), self._terms.weights(full))
        return may_serve

    def _suits(self, data: Data) -> bool:
        assert self._blocks is not None
        checks = self.full.checks
        return self._blocks.holds(self._terms, data, checks.trial_draws, checks.moved_draws)

    def _task(self, fit: Fit, assignment: Assignment, scorings: np.ndarray) -> Task:
        blocks = assignment.blocks
        if fit not in self._summaries:
            self._summaries[fit] = PosteriorSummary(fit.kept_draws, blocks.of_parameter < 0)
        summary, draws = self._summaries[fit], assignment.draws
        # Directions cost about four evaluations for each parameter of a block, and one inverse.
        # Draws share an anchor where that would otherwise cost more than their lines.
        size = blocks.largest
        anchor_cost = 4 * size + size**3 / 100 / (200 + len(self._terms.rows))
        lines_cost = len(draws) * self._n_turns(blocks, scorings) * EVALUATIONS_PER_LINE
        # Where the axes can span a block, more anchors than at first do not lower the error.
        # In a larger block the anchor decides what is integrated out, and a shared one hides the
        # tail of the ratios.
        most = min(len(draws), _DRAWS_PER_TASK) if size <= self._most_axes else len(draws)
        affordable = int(np.clip(lines_cost / anchor_cost, 1, most))
        n_anchors = affordable if summary.is_held.any() else 1
        anchor_of_draw = np.arange(len(draws)) * n_anchors // len(draws)
        anchors = [summary.anchor(draws[anchor_of_draw == i]) for i in range(n_anchors)]

        pairs = self.full.checks.bounds
        pairs = pairs[np.isin(pairs[:, 0], scorings)]
        bounds = np.column_stack([np.searchsorted(scorings, pairs[:, 0]), pairs[:, 1]])
        return IntegrationTask(
            assignment,
            np.array(anchors),
            anchor_of_draw,
            summary.scale,
            self._most_axes,
            self._negligible,
            bounds,
        )


class BlockIntegration(Integration):
    """Integrate within each unit's own block, such as its group's effects, all blocks at once."""

    # The blocks share each evaluation, so even 200 nodes for each draw cost little.
    _most_axes = 3

    @cached_property
    def _blocks(self) -> Blocks | None:
        blocks = self.full.checks.blocks
        return blocks if blocks and blocks.largest <= MAX_BLOCK_SIZE else None

    def _may_serve(self, scorings: np.ndarray) -> np.ndarray:
        return ~self.full.checks.has_own_data[scorings]


def _neighbours_together(points: np.ndarray) -> np.ndarray:
    """Return an order in which near points are close, by halving along the widest axis."""
    spread = points.std(axis=0)
    standard = points[:, spread > 0] / spread[spread > 0]

    def ordered(which: np.ndarray) -> np.ndarray:
        if len(which) <= 2 or not standard.shape[1]:
            return which
        widest = standard[which].std(axis=0).argmax()
        halves = np.array_split(which[np.argsort(standard[which, widest], kind="stable")], 2)
        return np.concatenate([ordered(half) for half in halves])

    return ordered(np.arange(len(points)))

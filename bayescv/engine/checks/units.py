"""Reasons why the full fit may not serve a unit, found once for all the estimators."""

from functools import cached_property

import numpy as np

from bayescv.engine.blocks import Blocks, find_blocks
from bayescv.engine.checks.modes import Scouts
from bayescv.engine.checks.support import find_bounds
from bayescv.engine.monte_carlo import N_TRIALS
from bayescv.engine.problem import Problem


class UnitChecks:
    """Ways in which a unit can matter that no importance weight shows. Each is computed once.

    Masks have an entry for each scoring. The split into blocks is kept here too, since the search
    for bounds uses it.
    """

    def __init__(self, problem: Problem, draws: np.ndarray, scouts: Scouts | None) -> None:
        self._problem, self._draws, self._scouts = problem, draws, scouts
        self.trial_draws = draws[:: max(1, len(draws) // N_TRIALS)]

    @cached_property
    def has_own_data(self) -> np.ndarray:
        """Units whose removal changes the priors or features that are learnt from the data."""
        problem = self._problem
        if not problem.leaves_one_out:
            return np.zeros(problem.n_scorings, bool)
        return problem.source.changed_without(problem.full_target, problem.scored_rows, self._draws)

    @cached_property
    def is_contested(self) -> np.ndarray:
        """Units whose presence or absence would give the posterior's mode a rival."""
        problem, scouts = self._problem, self._scouts
        if scouts is None:
            return np.zeros(problem.n_scorings, bool)
        if problem.leaves_one_out:
            return scouts.contested_without(problem.model, problem.full_target, problem.scored_rows)
        folds = map(problem.fold, range(problem.plan.n_folds))
        by_fold = [
            scouts.contested_with(problem.model, fold.target, fold.scored_rows) for fold in folds
        ]
        return np.concatenate(by_fold)

    @cached_property
    def blocks(self) -> Blocks | None:
        """The split of the continuous parameters into independent blocks, if there is one."""
        problem = self._problem
        if (terms := problem.model.terms) is None or problem.model.discrete.any():
            return None
        data, units = problem.full_target.data, problem.scored_rows
        return find_blocks(terms, data, units, terms.variables, self.trial_draws, self.moved_draws)

    @cached_property
    def moved_draws(self) -> np.ndarray:
        """Another plausible value for every continuous parameter of the trial draws."""
        return self.trial_draws + self._draws.std(axis=0) / 2

    @property
    def bounds(self) -> np.ndarray:
        """Pairs (unit, parameter) in which the first puts a bound on the second, or on several."""
        return self._bounds[0]

    @property
    def may_bound(self) -> np.ndarray:
        """Units that put a bound on the parameters, or were not cleared of it."""
        return self._bounds[1]

    @cached_property
    def _bounds(self) -> tuple[np.ndarray, np.ndarray]:
        problem, may_bound = self._problem, np.zeros(self._problem.n_scorings, bool)
        if not problem.leaves_one_out:
            return np.empty((0, 2), int), may_bound
        arguments = problem.model, problem.full_target, problem.scored_rows, self._draws
        pairs, untried = find_bounds(*arguments)
        if len(pairs) and untried.size:
            # Trying every block's own parameters would take time quadratic in the data. Integration
            # crosses such bounds, so their units are simply kept from importance sampling.
            if self.blocks and problem.model.terms:
                untried = untried[self.blocks.of_parameter[untried] < 0]
                may_bound = self.blocks.of_units(problem.model.terms, problem.scored_rows) >= 0
            pairs = np.vstack([pairs, find_bounds(*arguments, untried)[0]])
        may_bound[pairs[:, 0]] = True
        return pairs, may_bound

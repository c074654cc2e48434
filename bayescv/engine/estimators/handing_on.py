"""Hand on the units that add most to the error, as one of the steps that the budget may take."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayescv.engine.blocks import MAX_BLOCK_SIZE
from bayescv.engine.effort import SPARE
from bayescv.engine.estimators.base import Estimator
from bayescv.engine.estimators.integration.averaging import EVALUATIONS_PER_LINE
from bayescv.engine.execution.workers import Task
from bayescv.engine.monte_carlo import FIRST_DRAWS, Simulation


@dataclass(eq=False)
class HandingOn(Simulation):
    """Each doubling hands on as many more scorings as halve the error that is left.

    Attributes
    ----------
    estimator : Estimator
        The one that now serves them.
    is_handed_on : ndarray of bool, shape (all scorings,)
        Its mask, which a step changes.
    scorings : ndarray of int
        In the order in which they would go.
    errors : ndarray, shape (scorings,)
        The squared error of the total that is due to each one together with all the later ones.
    """

    estimator: Estimator
    is_handed_on: np.ndarray
    scorings: np.ndarray
    errors: np.ndarray

    @property
    def spent(self) -> float:
        """Nothing: the work is done, and counted, by the estimators that take the units."""
        return 0

    @property
    def room(self) -> int:
        """The doublings after which it would have nothing left to hand on."""
        return self.doublings_to_reach(int((self.errors > 0).sum()))

    def cost(self, doublings: int) -> float:
        """Return what serving those units in another way would cost."""
        return self._costs[self._count(doublings) - 1] if doublings else 0

    def tasks(self, doublings: int) -> Sequence[Callable[[], Task]]:
        """Hand the units on. That takes no task."""
        self.is_handed_on[self.scorings[: self._count(doublings)]] = True
        return []

    def add(self, outcome: Any, is_cached: bool) -> None:
        """Take nothing, since it has no tasks."""

    def doublings_to_reach(self, count: int) -> int:
        """Return the doublings that would hand on at least so many scorings."""
        return int(np.log2(self.errors[0]) - np.log2(self.errors[count - 1])) + 1 if count else 0

    @property
    def is_concentrated(self) -> bool:
        """Whether half of the error lies with so few units that each could be integrated alone.

        Many units that are integrated at the same few draws add up their random errors, which can
        come to far more than the bias that they shed.
        """
        alone = FIRST_DRAWS * EVALUATIONS_PER_LINE * self._count(1)
        return alone <= SPARE * self.estimator.full.spent

    def _count(self, doublings: int) -> int:
        return int((self.errors > self.errors[0] * 0.5**doublings).sum())

    @cached_property
    def _costs(self) -> np.ndarray:
        return repair_costs(self.estimator, self.scorings)


def can_integrate(estimator: Estimator) -> bool:
    """Say whether units that an estimator hands on can be expected to need no refit."""
    full = estimator.full
    if estimator.problem.model.terms is None:
        return False
    return full.first.draws.shape[1] <= MAX_BLOCK_SIZE or full.checks.blocks is not None


def repair_costs(estimator: Estimator, scorings: np.ndarray) -> np.ndarray:
    """Estimate the evaluations needed to hand on the first scoring, the first two, and so on."""
    problem, full = estimator.problem, estimator.full
    if not can_integrate(estimator):
        settings, shortcut = problem.sampler.refit(problem.plan.n_folds)
        share = settings.chains * (shortcut or settings).draws / full.size
        return share * full.spent * np.arange(1, len(scorings) + 1)
    # Units share their evaluations if they rest on one fit and lie in different blocks.
    units = pd.DataFrame({"fit": problem.plan.fold[scorings] * (not problem.leaves_one_out)})
    # A sum over discrete parameters serves every unit at once.
    units["block"] = np.arange(len(scorings)) if problem.model.discrete.any() else -1
    if problem.model.terms and full.checks.blocks:
        rows = problem.scored_rows.take(scorings)
        units["block"] = full.checks.blocks.of_units(problem.model.terms, rows)
    units["turn"] = units.groupby(["fit", "block"]).cumcount()
    n_turns = np.cumsum(~units.duplicated(["fit", "turn"]).to_numpy())
    return FIRST_DRAWS * EVALUATIONS_PER_LINE * n_turns

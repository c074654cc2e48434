"""Let neighbouring buffered folds share a fit, as forecasts do.

The fit trains on the rows that all of its folds train on, so it has seen no row that any of them
holds out. Importance weights then add each fold's other training rows. Adding rows narrows a
posterior, so these weights are bounded, as those that take rows out of the full fit are not.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from bayescv.engine.estimators.base import Estimator, Scores
from bayescv.engine.estimators.importance import effective_share
from bayescv.engine.estimators.refits import (
    MOST_FOLDS,
    FoldFit,
    FoldOutcome,
    FoldTask,
    average_fold,
)
from bayescv.engine.execution.workers import Cores
from bayescv.engine.fits.full import FullFit
from bayescv.engine.monte_carlo import Batched
from bayescv.engine.predictions import Drawn, Predictions
from bayescv.engine.problem import Problem
from bayescv.engine.protocol import NO_UNITS, Model
from bayescv.records import Plan

# The share of a fold's training rows that a first shared fit may lack. With a third gone, the
# weights of three parameters typically keep half of the draws.
_MAY_LACK = 1 / 3


@dataclass(frozen=True, eq=False)
class SharedOutcome(FoldOutcome):
    """A run's averages, with the position in its task of the fold that each belongs to."""

    served: tuple[int, ...]


class SharedTask(FoldTask):
    """Fit the rows that some folds share, and carry the draws to each by importance weights.

    A first run *misses* each fold that it cannot serve as soundly as a fit of its own would.
    """

    def run(self, model: Model, cores: Cores) -> SharedOutcome:
        """Fit, and average."""
        run = self.sampling.run(model, cores)
        draws, seed = Batched.of_runs([run.draws]), self.sampling.seed if self.predicts else None
        before, averages = model.evaluate(draws.values, self.sampling.target, NO_UNITS), {}
        has_failed = self.is_first and run.diagnostics.fault
        for position, fold in enumerate(() if has_failed else self.folds):
            cores.check()
            after = model.evaluate(draws.values, fold.target, fold.scored_rows)
            weights = after.log_weights_from(before)
            # The weights must leave as many effective draws as any fit needs.
            n_effective = run.diagnostics.ess * float(effective_share(weights))
            if self.is_first and replace(run.diagnostics, ess=n_effective).fault:
                continue
            average = average_fold(model, draws, fold, weights, seed, after)
            # If an uneven average were kept, its unit would go on to a bridge, of two more fits.
            if not (self.is_first and (average.has_failed or average.is_uneven.any())):
                averages[position] = average
        return SharedOutcome(run.diagnostics, (*averages.values(),), run.draws[:0], (*averages,))


class SharedFit(FoldFit):
    """The fit of the rows that several folds all train on. It goes by the first fold's number.

    Attributes
    ----------
    members : list of int
        The folds that it tries to serve.
    attempt : int
        1 for the first try at those folds, 2 for the next, and so on.
    """

    def __init__(self, problem: Problem, full: FullFit, members: list[int], attempt: int) -> None:
        super().__init__(problem, full, members[0], members[0], n_kept=0)
        self.members, self.attempt = members, attempt
        self.n_train = int(self._train.sum())

    @property
    def _train(self) -> np.ndarray:
        return np.all([self._problem.plan.train(fold) for fold in self.members], axis=0)

    @property
    def folds(self) -> Sequence[int]:
        """The folds that it scores; before its first run, those that it might."""
        if not self.outcomes:
            return self.members
        return [self.members[position] for position in self.outcomes[0].served]

    def task(self, run: int, length: int) -> SharedTask:
        """Make a run."""
        problem, is_first = self._problem, run == 0
        target = problem.source.target(self._train)
        target = replace(target, train=target.train & ~problem.impossible)
        seed = problem.options.seed_for("shared fit", self.fold, self.attempt, run)
        sampling = self._full.warm_start(self, target, self.attempt if is_first else length, seed)
        folds, predicts = tuple(map(problem.fold, self.folds)), problem.options.predicts
        return SharedTask(sampling, folds, is_first, predicts and is_first, n_kept=0)


class Neighbourhoods(Estimator):
    """Starts the shared fits. `SharedRefits` scores their folds, and refits any that they miss.

    A fit misses folds when the rows that it lacks matter much. So those folds are grouped again:
    at attempt n, a fit may lack 1 / n as many rows as at first, and takes n times the draws.
    """

    _attempts, _has_finished = 0, False

    def propose(self, scorings: np.ndarray) -> list[SharedFit]:
        """Group the folds that no shared fit has served, for as long as that saves fits."""
        problem, plan = self.problem, self.problem.plan
        if self._has_finished:
            return []
        is_buffered = plan.predicts != "future" and plan.omitted.sizes.any()
        may_share = is_buffered and len(plan.fold) == plan.n_folds and problem.source.can_reweight
        shared, new = [fit for fit in self.fits if isinstance(fit, SharedFit)], []
        latest = [fit for fit in shared if fit.attempt == self._attempts]
        # A fit of attempt n costs as much as n folds' own fits. If the latest served fewer folds
        # than that, as they do when each row has a latent value, further ones would too.
        has_paid = sum(len(fit.folds) - fit.attempt for fit in latest) >= 0
        if may_share and has_paid:
            self._attempts += 1
            missed = np.setdiff1d(plan.fold[scorings], [k for fit in shared for k in fit.folds])
            groups = neighbourhoods(plan, missed, _MAY_LACK / self._attempts)
            new = [
                SharedFit(problem, self.full, members, self._attempts)
                for members in groups
                if len(members) > 1
            ]
        self._has_finished = not new
        return new

    def score(self, scorings: np.ndarray) -> list[Scores]:
        """Hand every scoring on."""
        return []

    def predict(self, served: np.ndarray, in_sample: Drawn) -> list[Predictions]:
        """Return nothing, since it serves nothing."""
        return []


def neighbourhoods(plan: Plan, folds: np.ndarray, may_lack: float) -> Iterator[list[int]]:
    """Group folds, each of one scoring, so that a group's members share most of their training.

    A group starts from the fold that trains on most rows, at the edge of the map. It grows by the
    fold that takes fewest rows out of the shared training set.
    """
    shape = len(folds), len(plan.usable)
    lists = plan.scored.take(folds), plan.omitted.take(folds)
    tested, unused = (
        sparse.csr_array((np.ones(len(each.values), np.int32), each.values, each.offsets), shape)
        for each in lists
    )
    held_out = tested + unused
    by_row, sizes = held_out.tocsc(), plan.train_sizes[folds]
    # How many rows each fold holds out; infinite once it is in a group.
    counts, n_rows = held_out.sum(axis=1).astype(float), plan.usable.sum()
    while np.isfinite(counts).any():
        members: list[int] = []
        is_gone, extra, n_shared = np.zeros(shape[1], bool), counts.copy(), n_rows
        while len(members) < MOST_FOLDS:
            nearest = int(extra.argmin())
            fewest = (1 - may_lack) * sizes[[*members, nearest]].max()
            if n_shared - extra[nearest] < fewest:
                break
            rows = held_out.indices[held_out.indptr[nearest] : held_out.indptr[nearest + 1]]
            rows = rows[~is_gone[rows]]
            is_gone[rows], n_shared = True, n_shared - len(rows)
            np.subtract.at(extra, by_row[:, rows].indices, 1)
            extra[nearest] = counts[nearest] = np.inf
            members.append(nearest)
        yield folds[members].tolist()

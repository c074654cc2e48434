"""What is to be scored, and the density that each fit of it targets."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np

from bayescv.engine.protocol import Data, Refitter, Target
from bayescv.engine.sampler import Sampler
from bayescv.engine.supplied import SuppliedFit
from bayescv.engine.support import impossible_rows
from bayescv.engine.tasks import Fold
from bayescv.errors import BayesCVError, listing
from bayescv.records import Observed, Plan, Ragged

FULL = -1
"""The fold number of the full fit."""

METHODS = ("auto", "exact", "psis")


@dataclass(frozen=True)
class Settings:
    """The options that decide the numbers."""

    seed: int
    method: str = "auto"
    tolerance: float = 0.5
    sampler: Sampler = field(default_factory=Sampler)

    def seed_for(self, *key: int) -> int:
        """Derive the seed of one piece of work from what it is, and not from when it runs."""
        return int(
            np.random.SeedSequence([self.seed, len(key), *(k + 1 for k in key)]).generate_state(
                1, np.uint64
            )[0]
            >> 2
        )


@dataclass(frozen=True, eq=False)
class Problem:
    """One model on one plan. ``prepare`` gives the data for a mask of training rows."""

    refitter: Refitter
    plan: Plan
    observed: Observed
    prepare: Callable[[np.ndarray], Data] | None = None
    supplied: SuppliedFit | None = None


class Targets:
    """Builds the targets of a problem.

    The *full fit* trains on every row that any fold trains on, so a holdout's test rows reach no
    fit at all. Rows to which the model gives no density are kept out of every fit.

    Attributes
    ----------
    full : Target
    by_importance : bool
        Whether each unit can be reached from the full fit by removing it.
    impossible : ndarray of bool, shape (rows,)
    """

    def __init__(self, problem: Problem, method: str) -> None:
        self._problem, plan = problem, problem.plan
        self._digests: dict[int, bytes] = {}
        self._data = lru_cache(maxsize=16)(self._prepared)
        self.by_importance = plan.leaves_one_out and plan.n_folds > 1 and not problem.prepare
        held = np.bincount(
            np.append(plan.scored.values, plan.omitted.values), minlength=len(plan.usable)
        )
        self._everything = plan.usable & ((held < plan.n_folds) | (method == "psis"))
        data = self._data(FULL)
        self.impossible = impossible_rows(problem.refitter, Target(plan.usable, data=data))
        self.full = Target(self._everything & ~self.impossible, data=data)
        if not self.full.train.any():
            raise BayesCVError(
                f"{listing(map(repr, problem.observed.names))} has zero density at every "
                "observation, for all parameter values tried. Check that the distribution's "
                "support fits the data, and give valid starting values with initval=."
            )
        kept = ~self.impossible[plan.scored.values]
        self.units = Ragged(
            plan.scored.values[kept], np.append(0, np.cumsum(kept))[plan.scored.offsets]
        )
        self.hopeless = self.units.sizes < plan.scored.sizes

    def of_fold(self, fold: int) -> Fold:
        """Return a fold's training target, with its units."""
        plan = self._problem.plan
        target = Target(plan.train(fold) & ~self.impossible, data=self._data(fold))
        return Fold(target, plan.scored.take(plan.scorings(fold)), plan.scorings(fold))

    def of_unit(self, scoring: int, beta: float) -> Target:
        """Return the target that adds a share of one unit to its fold's training rows."""
        target = self.of_fold(int(self._problem.plan.fold[scoring])).target
        return Target(target.train, self.units[scoring], beta, target.data)

    def name(self, fold: int) -> str:
        """Name a fit for a message."""
        if fold == FULL:
            return "the full fit"
        plan = self._problem.plan
        return (
            f"fold {fold} (which scores {listing(plan.labels[plan.unit[plan.scorings(fold)]], 3)})"
        )

    def _prepared(self, fold: int) -> Data:
        if self._problem.prepare is None:
            return {}
        train = self._everything.copy() if fold == FULL else self._problem.plan.train(fold)
        data = self._problem.prepare(train)
        digest = hashlib.sha256(b"".join(data[name].tobytes() for name in sorted(data))).digest()
        if self._digests.setdefault(fold, digest) != digest:
            raise BayesCVError(
                f"prepare gave different values when called again for {self.name(fold)}. Seed any "
                "randomness inside it."
            )
        return data

"""What is to be scored, and the posterior that each fit of it samples."""

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from bayescv.engine.checks.support import impossible_rows
from bayescv.engine.options import Options, Sampler
from bayescv.engine.protocol import MAX_CELLS, Target
from bayescv.engine.sources import ModelSource
from bayescv.errors import BayesCVError, listing
from bayescv.records import Observed, Plan, Ragged

FULL = -1
"""The fold number of the full fit."""

LARGE_DATA = 20_000
"""With more observations, a pass over a fit's draws takes seconds, and rival modes are rare."""


@dataclass(frozen=True, eq=False)
class Fold:
    """A training set, and the units to score against it.

    Attributes
    ----------
    target : Target
    scorings : ndarray of int
    scored_rows : Ragged
        The rows to score in each.
    predicted_rows : Ragged
        The rows to predict in each: those, and any to which the model gives zero density.
    """

    target: Target
    scorings: np.ndarray
    scored_rows: Ragged
    predicted_rows: Ragged


class Problem:
    """One source of models on one plan.

    Rows to which the model gives zero density, whatever its parameters, are taken out of every
    training set and unit here, so that no estimator has to allow for them.

    Parameters
    ----------
    source, plan, observed, options
        The models, the folds, the responses and the user's options.
    fits_test_rows
        Whether the full fit also trains on rows that no fold trains on, such as a holdout's.

    Attributes
    ----------
    full_target : Target
        The posterior of the full fit.
    short_full_fit : Shortcut, optional
        The chains to try first for it.
    scored_rows : Ragged
        The rows of each scoring.
    n_scorings : int
    impossible : ndarray of bool, shape (rows,)
        The rows of zero density.
    leaves_one_out : bool
        Whether each fold's posterior is the full fit's with one unit taken out. That takes both
        such a plan and a source that allows reweighting.
    """

    def __init__(
        self,
        source: ModelSource,
        plan: Plan,
        observed: Observed,
        options: Options,
        *,
        fits_test_rows: bool,
    ) -> None:
        self.source, self.model, self.plan = source, source.model, plan
        self.observed, self.options = observed, options
        self.sampler = options.sampler or Sampler()
        self.short_full_fit = self.sampler.short_full_fit(
            has_dear_scores=self.model.has_dear_scores
        )
        self.leaves_one_out = plan.leaves_one_out and plan.n_folds > 1 and source.can_reweight
        # A few folds are in use at any time, and a source may take long to make each.
        self.fold = lru_cache(maxsize=16)(self._fold)

        full = source.target(plan.usable if fits_test_rows else plan.is_ever_trained)
        self.impossible = impossible_rows(self.model, replace(full, train=plan.usable))
        self.full_target = replace(full, train=full.train & ~self.impossible)
        if not self.full_target.train.any():
            raise BayesCVError(
                f"{listing(map(repr, observed.names))} has zero density at every observation, for "
                "all parameter values tried. Check that the distribution's support fits the data, "
                "and give valid starting values with initval=."
            )
        is_kept = ~self.impossible[plan.scored.values]
        offsets = np.append(0, np.cumsum(is_kept))[plan.scored.offsets]
        self.scored_rows = Ragged(plan.scored.values[is_kept], offsets)
        self.n_scorings = len(plan.scored)

    def _fold(self, number: int) -> Fold:
        target, scorings = self.source.target(self.plan.train(number)), self.plan.scorings(number)
        target = replace(target, train=target.train & ~self.impossible)
        return Fold(
            target, scorings, self.scored_rows.take(scorings), self.plan.scored.take(scorings)
        )

    def fold_of(self, scoring: int) -> Fold:
        """Return the fold that a scoring belongs to."""
        return self.fold(int(self.plan.fold[scoring]))

    def tempered(self, scoring: int, beta: float) -> Target:
        """Return the posterior given a unit's fold and its own likelihood to the power beta."""
        return replace(self.fold_of(scoring).target, unit=self.scored_rows[scoring], beta=beta)

    def name(self, fold: int) -> str:
        """Name a fit for a message."""
        if fold == FULL:
            return "the full fit"
        labels = self.plan.labels[self.plan.unit[self.plan.scorings(fold)]]
        return f"fold {fold} (which scores {listing(labels, 3)})"

    def confirm_impossible(self, draws: np.ndarray) -> None:
        """Refuse to go on if rows that seemed to have no density have some at posterior draws."""
        rows = np.flatnonzero(self.impossible)
        if not rows.size:
            return
        thinned = draws[:: max(1, len(draws) * len(rows) // MAX_CELLS)]
        densities = self.model.evaluate(thinned, self.full_target, Ragged.singles(rows))
        if (possible := np.isfinite(densities.removed).any(axis=0)).any():
            raise BayesCVError(
                f"Rows {listing(self.observed.labels[rows[possible]])} have zero density at every "
                "starting point tried. Give starting values that suit all the data with initval=."
            )

"""The work that can be sent to a worker or kept in a checkpoint: one fit, and what is read from it.

A task is plain data, and its outcome depends on nothing else but the model. Refits return no draws.
"""

from dataclasses import dataclass, replace
from typing import Any, Protocol, Self

import numpy as np

from bayescv.engine import predictions
from bayescv.engine.batches import Batched, log_sums
from bayescv.engine.control import Control
from bayescv.engine.convergence import Diagnostics
from bayescv.engine.fitting import Fit, Recipe, fit
from bayescv.engine.importance import Average, relative_ess, smooth
from bayescv.engine.predictions import Predictions
from bayescv.engine.protocol import Effort, Refitter, Target
from bayescv.engine.scouts import Scouted, scout
from bayescv.engine.starts import NO_UNITS
from bayescv.engine.survey import blocks
from bayescv.records import Ragged

_MAX_K = 0.5  # The plain average must have a finite variance for its error to be known.
_MIN_SHARE = 0.05
_MIN_CARRIED_SHARE = 0.5


class Task(Protocol):
    """A pure function of a model."""

    def run(self, refitter: Refitter, control: Control) -> Any:
        """Do the work."""


@dataclass(frozen=True, eq=False)
class ScoutTask:
    """Look for the modes of the full posterior."""

    target: Target
    effort: Effort
    count: int
    seed: int

    def run(self, refitter: Refitter, control: Control) -> Scouted:
        """Run the scouts."""
        return scout(refitter, self.target, self.effort, self.count, self.seed, control)


@dataclass(frozen=True, eq=False)
class FullTask:
    """Sample the full posterior, and keep the draws."""

    recipe: Recipe

    def run(self, refitter: Refitter, control: Control) -> Fit:
        """Fit."""
        return fit(refitter, self.recipe, control)


@dataclass(frozen=True, eq=False)
class Rung:
    """One unit's log-likelihood at each draw of a tempered fit."""

    diagnostics: Diagnostics
    values: np.ndarray
    predictions: Predictions | None


@dataclass(frozen=True, eq=False)
class RungTask:
    """Sample one temperature of one unit; and predict its rows, if they are given."""

    recipe: Recipe
    scoring: int
    predicted: np.ndarray | None

    def run(self, refitter: Refitter, control: Control) -> Rung:
        """Fit, and keep the unit's log-likelihood."""
        target, result = self.recipe.target, fit(refitter, self.recipe, control)
        if self.predicted is None:
            return Rung(result.diagnostics, result.watched, None)
        draws = result.draws[predictions.thinning(len(result.watched), refitter.n_values)]
        drawn = predictions.draw(
            refitter, draws, target, Ragged.of([self.predicted]), self.recipe.seed
        )
        return Rung(result.diagnostics, result.watched, drawn.summarise(np.array([self.scoring])))


@dataclass(frozen=True, eq=False)
class Fold:
    """A training set, and the units to score against it."""

    target: Target
    units: Ragged
    scorings: np.ndarray


@dataclass(frozen=True, eq=False)
class Tally:
    """The average likelihood of each unit of one fold.

    Attributes
    ----------
    heavy : ndarray of bool
        Units whose average rests on too few draws.
    pareto_k : float
        Of the weights that carried the draws from another training set; NaN if there are none.
    """

    average: Average
    heavy: np.ndarray
    pareto_k: float
    predictions: Predictions | None

    def pooled(self, later: Self) -> Self:
        """Add a later run's draws."""
        return replace(self, average=self.average + later.average)


@dataclass(frozen=True, eq=False)
class Sweep:
    """The tallies of consecutive folds, from one fit."""

    diagnostics: Diagnostics
    tallies: tuple[Tally, ...]


@dataclass(frozen=True, eq=False)
class SweepTask:
    """Fit the first fold, and carry its draws to the later ones by importance weights.

    A first run predicts, and stops where the weights become uneven. Later runs add to its tallies.
    """

    recipe: Recipe
    folds: tuple[Fold, ...]
    is_first: bool

    def run(self, refitter: Refitter, control: Control) -> Sweep:
        """Fit, and tally."""
        result = fit(refitter, self.recipe, control)
        draws, seed = Batched.of_runs([result.draws]), self.recipe.seed if self.is_first else None
        tallies = [tally(refitter, draws, self.folds[0], None, seed)]
        for fold in self.folds[1:]:
            control.check()
            weights = carrying_weights(refitter, draws.values, self.recipe.target, fold.target)
            if self.is_first and not relative_ess(weights) >= _MIN_CARRIED_SHARE:
                break
            tallies.append(tally(refitter, draws, fold, weights, seed))
        return Sweep(result.diagnostics, tuple(tallies))


def carrying_weights(refitter: Refitter, draws: np.ndarray, old: Target, new: Target) -> np.ndarray:
    """Return the log weights that turn draws for one training set into draws for another."""
    before, after = (refitter.evaluate(draws, target, NO_UNITS).known for target in (old, new))
    return after - before


def tally(
    refitter: Refitter, draws: Batched, fold: Fold, carried: np.ndarray | None, seed: int | None
) -> Tally:
    """Average each unit's likelihood, under any ``carried`` weights; with a seed, predict too."""
    weights, pareto_k = (
        (np.zeros(len(draws.values)), np.nan) if carried is None else smooth(carried)
    )
    top: list[np.ndarray] = []
    heavy: list[bool] = []
    for _, densities in blocks(refitter, draws.values, fold.target, fold.units):
        terms = densities.scores + weights[:, None]
        top.append(log_sums(terms, draws.edges))
        heavy.extend(
            _is_heavy(column, share)
            for column, share in zip(terms.T, relative_ess(terms), strict=True)
        )
    average = Average(np.concatenate(top), log_sums(weights[:, None], draws.edges))
    if seed is None:
        return Tally(average, np.array(heavy), pareto_k, None)
    kept = predictions.thinning(len(weights), refitter.n_values)
    drawn = predictions.draw(refitter, draws.values[kept], fold.target, fold.units, seed)
    return Tally(
        average, np.array(heavy), pareto_k, drawn.summarise(fold.scorings, weights[kept, None])
    )


def _is_heavy(log_terms: np.ndarray, share: float) -> bool:
    return share < _MIN_SHARE or (share < 0.5 and not smooth(log_terms)[1] <= _MAX_K)

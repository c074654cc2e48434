"""Score a fold's units by averaging their likelihood over draws from the fold's posterior.

`Refits` samples each fold's posterior. `SharedRefits` lets forecasts share a fit, and hands its
noisiest units on; `RemainingAverages` takes back those that nothing else served. For ``psis``,
`ReweightedFullFit` gets each fold's draws by reweighting the full fit's.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Self

import numpy as np

from bayescv.engine.checks.convergence import Diagnostics
from bayescv.engine.checks.support import find_bounds
from bayescv.engine.estimators.base import Estimator, Offer, Scores
from bayescv.engine.estimators.handing_on import HandingOn, can_integrate
from bayescv.engine.estimators.importance import (
    BOUNDING,
    HIGH_K,
    UNEVEN,
    USE_REFITS,
    are_uneven,
    effective_share,
    smooth,
)
from bayescv.engine.execution.workers import Cores
from bayescv.engine.fits.full import FullFit
from bayescv.engine.fits.pooled import Fit
from bayescv.engine.fits.sampling import SamplingTask
from bayescv.engine.monte_carlo import Average, Batched, evenly_spread, log_sums, variance
from bayescv.engine.predictions import Drawn, Predictions, draw_responses, predicting_draws
from bayescv.engine.problem import Fold, Problem
from bayescv.engine.protocol import (
    MAX_CELLS,
    NO_UNITS,
    Densities,
    Model,
    Target,
    evaluate_in_chunks,
)
from bayescv.records import Ragged

# A fit is carried to a later forecast while its weights keep this share of the draws.
_MIN_CARRIED_SHARE = 0.5
# The most folds that share a fit, so that several workers can start at once.
MOST_FOLDS = 50
# Nats. A score that is ruled by a few draws, and cannot be repaired, is trusted up to this error.
_MAX_UNREPAIRED_ERROR = 0.1
_UNREPAIRED = "Too few draws support the forecast across a gap for {units}."
_CONTESTED = "With {units} the posterior has another mode, which the fit lacks."
_MODE_RULED_OUT = "On the training set of {units} the posterior has another mode."


@dataclass(frozen=True, eq=False)
class FoldAverage:
    """The average likelihood of each unit of one fold.

    Attributes
    ----------
    is_uneven : ndarray of bool
        Units whose average is ruled by a few draws.
    pareto_k, has_failed
        Of the weights that carried the draws from another training set; NaN if there are none.
    """

    average: Average
    is_uneven: np.ndarray
    pareto_k: float
    has_failed: bool
    predictions: Predictions | None

    def pooled(self, later: Self) -> Self:
        """Add a later run's draws."""
        return replace(self, average=self.average + later.average)


def average_fold(
    model: Model,
    draws: Batched,
    fold: Fold,
    carried: np.ndarray | None,
    seed: int | None,
    evaluated: Densities | None = None,
) -> FoldAverage:
    """Average each unit's likelihood, under any ``carried`` log weights. With a seed, predict.

    A caller that has ``evaluated`` the fold's units at these draws passes that on, to save time.
    """
    weights, pareto_k, has_failed = np.zeros(len(draws.values)), np.nan, False
    if carried is not None:
        weights, pareto_k, has_failed = smooth(carried)
    top, is_uneven = [], []
    chunks = evaluate_in_chunks(model, draws.values, fold.target, fold.scored_rows)
    for densities in [evaluated] if evaluated else (each for _, each in chunks):
        terms = densities.scores + weights[:, None]
        top.append(log_sums(terms, draws.edges))
        is_uneven.append(are_uneven(terms))
    average = Average(np.concatenate(top), log_sums(weights[:, None], draws.edges))
    predictions = None
    if seed is not None:
        kept = predicting_draws(model, len(weights))
        drawn = draw_responses(model, draws.values[kept], fold.target, fold.predicted_rows, seed)
        predictions = drawn.summarise(fold.scorings, weights[kept, None])
    return FoldAverage(average, np.concatenate(is_uneven), pareto_k, has_failed, predictions)


def _carrying_weights(model: Model, draws: np.ndarray, old: Target, new: Target) -> np.ndarray:
    """Return the log weights that turn draws for one training set into draws for another."""
    before, after = (model.evaluate(draws, target, NO_UNITS) for target in (old, new))
    return after.log_weights_from(before)


@dataclass(frozen=True, eq=False)
class FoldOutcome:
    """What is kept of one run: the averages of its own fold, and of any that it was carried to."""

    diagnostics: Diagnostics
    averages: tuple[FoldAverage, ...]
    draws: np.ndarray


@dataclass(frozen=True, eq=False)
class FoldTask:
    """Fit the first fold, and carry its draws to the later ones by importance weights.

    A first run stops where the weights become uneven or their Pareto k too high, and later runs add
    draws. ``n_kept`` of the draws themselves are returned.
    """

    sampling: SamplingTask
    folds: tuple[Fold, ...]
    is_first: bool
    predicts: bool
    n_kept: int

    def run(self, model: Model, cores: Cores) -> FoldOutcome:
        """Fit, and average."""
        run = self.sampling.run(model, cores)
        draws, seed = Batched.of_runs([run.draws]), self.sampling.seed if self.predicts else None
        averages = [average_fold(model, draws, self.folds[0], None, seed)]
        for fold in self.folds[1:]:
            cores.check()
            weights = _carrying_weights(model, draws.values, self.sampling.target, fold.target)
            if self.is_first and not effective_share(weights) >= _MIN_CARRIED_SHARE:
                break
            carried = average_fold(model, draws, fold, weights, seed)
            if self.is_first and carried.has_failed:
                break
            averages.append(carried)
        return FoldOutcome(run.diagnostics, tuple(averages), evenly_spread(run.draws, self.n_kept))


class FoldFit(Fit):
    """The fit of one fold, which may be carried to the folds up to ``last``."""

    def __init__(self, problem: Problem, full: FullFit, fold: int, last: int, n_kept: int) -> None:
        super().__init__(fold, 0.0, *problem.sampler.refit(problem.plan.n_folds))
        self._problem, self._full, self._last, self._n_kept = problem, full, last, n_kept

    @property
    def folds(self) -> Sequence[int]:
        """The folds that it scores; before its first run, those that it might."""
        if not self.outcomes:
            return range(self.fold, self._last + 1)
        return range(self.fold, self.fold + len(self.outcomes[0].averages))

    def task(self, run: int, length: int) -> FoldTask:
        """Make a run."""
        folds = tuple(map(self._problem.fold, self.folds))
        seed = self._problem.options.seed_for("fold", self.fold, run)
        sampling = self._full.warm_start(self, folds[0].target, length, seed)
        predicts = self._problem.options.predicts
        if run > 0:
            return FoldTask(sampling, folds, is_first=False, predicts=False, n_kept=0)
        return FoldTask(sampling, folds, is_first=True, predicts=predicts, n_kept=self._n_kept)

    @property
    def kept_draws(self) -> np.ndarray:
        """Some draws of its first run."""
        return self.outcomes[0].draws

    def averages(self) -> list[FoldAverage]:
        """Pool each fold's average over the runs."""
        by_fold = zip(*(outcome.averages for outcome in self.outcomes), strict=True)
        return [reduce(FoldAverage.pooled, averages) for averages in by_fold]


class Refits(Estimator):
    """A fit for each fold. Under leave-one-out it serves nothing, and ``Bridge`` refits instead.

    Units whose average is ruled by a few draws are handed on.
    """

    # How many runs the full fit had when it was last averaged, and each fold's average then.
    _from_full_fit: tuple[int, Sequence[FoldAverage]] = 0, ()

    def propose(self, scorings: np.ndarray) -> list[FoldFit]:
        """Start a fit at the first fold of each stretch that is wanted, and that no fit reaches."""
        if self.problem.leaves_one_out or self._uses_full_fit:
            return []
        reached = {fold for fit in self._fits for fold in fit.folds}
        wanted, new = set(self.problem.plan.fold[scorings].tolist()) - reached, []
        for stretch in self._stretches:
            if left := [fold for fold in stretch if fold in wanted]:
                new.append(FoldFit(self.problem, self.full, left[0], left[-1], self._n_kept))
        return new

    def score(self, scorings: np.ndarray) -> list[Scores]:
        """Return each fold's averages."""
        is_wanted, found = np.isin(np.arange(self.problem.n_scorings), scorings), []
        for fit, fold, result in self._averages():
            own, average = self.problem.plan.scorings(fold), result.average
            is_served, doubts = self._judge(fit, fold, result)
            is_served &= is_wanted[own]
            scores = Scores(
                own[is_served],
                average.values[is_served],
                "refit" if self._is_own_fit(fit, fold) else "psis",
                {fit: average.errors[is_served]},
                {reason: mask[is_served] for reason, mask in doubts.items()},
            )
            found.append(scores)
        return found

    def predict(self, served: np.ndarray, in_sample: Drawn) -> list[Predictions]:
        """Return each fold's predictions, for the units that were handed on as well."""
        return [each.predictions for _, _, each in self._averages() if each.predictions is not None]

    def columns(self) -> dict[str, np.ndarray]:
        """Return the value and k of the units that were reached by importance weights."""
        values, pareto_k = np.full((2, self.problem.n_scorings), np.nan)
        for _, fold, result in self._averages():
            if not np.isnan(result.pareto_k):
                own = self.problem.plan.scorings(fold)
                values[own], pareto_k[own] = result.average.values, result.pareto_k
        return {} if np.isnan(pareto_k).all() else {"elpd_psis": values, "pareto_k": pareto_k}

    @property
    def _fits(self) -> list[FoldFit]:
        return [fit for fit in self.fits if isinstance(fit, FoldFit)]

    @property
    def _n_kept(self) -> int:
        """How many draws each fit keeps for later estimators."""
        return 0

    @property
    def _uses_full_fit(self) -> bool:
        """Whether no refit is needed: with one fold, the full fit is that fold's."""
        return self.problem.plan.n_folds == 1

    def _is_own_fit(self, fit: Fit, fold: int) -> bool:
        """Say whether a fit trained on exactly a fold's rows."""
        return fit is self.full or (fit.fold == fold and fit.n_train is None)

    @cached_property
    def _stretches(self) -> list[list[int]]:
        """Runs of folds that one fit may serve."""
        return [[fold] for fold in range(self.problem.plan.n_folds)]

    def _averages(self) -> Iterator[tuple[Fit, int, FoldAverage]]:
        for fit in self._fits:
            for fold, result in zip(fit.folds, fit.averages(), strict=True):
                yield fit, fold, result
        if self._uses_full_fit and not self.problem.leaves_one_out:
            if self._from_full_fit[0] != len(self.full.outcomes):
                self._from_full_fit = len(self.full.outcomes), list(self._average_full_fit())
            for fold, result in enumerate(self._from_full_fit[1]):
                yield self.full, fold, result

    def _average_full_fit(self) -> Iterator[FoldAverage]:
        problem, draws = self.problem, self.full.draws()
        for number in range(problem.plan.n_folds):
            fold, weights = problem.fold(number), None
            if not self._is_own_fit(self.full, number):
                weights = _carrying_weights(
                    problem.model, draws.values, problem.full_target, fold.target
                )
            seed = problem.options.seed_for("predictions", number)
            yield average_fold(
                problem.model, draws, fold, weights, seed if problem.options.predicts else None
            )

    def _judge(
        self, fit: Fit, fold: int, result: FoldAverage
    ) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """Return the mask of a fold's units that it serves, and its doubts about them."""
        problem, own = self.problem, self.problem.plan.scorings(fold)
        if fit.fault:  # They are unreliable whatever else is done for them.
            return np.ones(len(own), bool), {}
        is_contested = self.full.checks.is_contested[own]
        is_served = ~(result.is_uneven | is_contested)
        # A unit that no bridge could reach is kept, since nothing better is left for it.
        for position in np.flatnonzero(~is_served):
            is_served[position] = not problem.model.can_temper(problem.tempered(own[position], 1))
        is_precise = np.sqrt(variance(result.average.errors)) <= _MAX_UNREPAIRED_ERROR
        is_precise &= np.isfinite(result.average.values)
        return is_served, {_UNREPAIRED: result.is_uneven & ~is_precise, _CONTESTED: is_contested}


class SharedRefits(Refits):
    """As ``Refits``, with two savings.

    Forecasts share a fit while importance weights can carry it forward. And it offers to hand on
    the noisiest averages, since integration may be cheaper than longer fits.
    """

    def score(self, scorings: np.ndarray) -> list[Scores]:
        """Return the averages that are precise enough."""
        return super().score(scorings[~self._is_handed_on[scorings]])

    def offer(self, served: np.ndarray) -> Offer | None:
        """Offer the noisiest averages first."""
        if not served.size or not can_integrate(self):
            return None
        plan, variances = self.problem.plan, np.zeros(self.problem.n_scorings)
        for fit, fold, result in self._averages():
            if not fit.fault:
                variances[plan.scorings(fold)] = variance(result.average.errors)
        variances /= np.bincount(plan.unit)[plan.unit] ** 2  # A unit's repeats are averaged.
        order = served[np.argsort(-variances[served], kind="stable")]
        errors = np.cumsum(variances[order][::-1])[::-1]
        step = HandingOn(self, self._is_handed_on, order, errors)
        n_noisy = int((variances[served] > self.problem.options.unit_aim**2).sum())
        return Offer(step, errors[0], is_bias=False, for_units=step.doublings_to_reach(n_noisy))

    @cached_property
    def _is_handed_on(self) -> np.ndarray:
        return np.zeros(self.problem.n_scorings, bool)

    @property
    def _n_kept(self) -> int:
        """As many as fit in memory for all the folds together."""
        size = self.problem.plan.n_folds * max(1, self.full.first.draws.shape[1])
        return MAX_CELLS // size

    @cached_property
    def _stretches(self) -> list[list[int]]:
        """Runs of forecasts whose training set only grows."""
        plan, stretches = self.problem.plan, [[0]]
        may_share = plan.predicts == "future" and self.problem.source.can_reweight
        for fold in range(1, plan.n_folds):
            has_room = may_share and len(stretches[-1]) < MOST_FOLDS
            if has_room and (plan.train(fold) >= plan.train(fold - 1)).all():
                stretches[-1].append(fold)
            else:
                stretches.append([fold])
        return stretches


class RemainingAverages(Refits):
    """The plain average after all, for the noisy units that integration did not serve."""

    def propose(self, scorings: np.ndarray) -> list[FoldFit]:
        """Propose nothing: the fits are those of ``SharedRefits``."""
        return []

    def score(self, scorings: np.ndarray) -> list[Scores]:
        """Return the averages that are not ruled by a few draws."""
        return super().score(scorings) if scorings.size else []

    def predict(self, served: np.ndarray, in_sample: Drawn) -> list[Predictions]:
        """Return nothing, since every unit has been predicted already."""
        return []

    def columns(self) -> dict[str, np.ndarray]:
        """Return nothing, since the columns have been made already."""
        return {}


class ReweightedFullFit(Refits):
    """No refit at all: the full fit is carried to every fold, and says where that fails."""

    _uses_full_fit = True

    def _is_own_fit(self, fit: Fit, fold: int) -> bool:
        return False

    def _judge(
        self, fit: Fit, fold: int, result: FoldAverage
    ) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        problem, scouts = self.problem, self.full.scouts
        everyone = np.ones(len(result.is_uneven), bool)
        lacks_a_bound = not problem.plan.train(fold)[self._bounding_rows].all()
        rival = scouts.rival(problem.model, problem.fold(fold).target) if scouts else None
        doubts = {
            HIGH_K: everyone & result.has_failed,
            UNEVEN: result.is_uneven & ~np.bool(result.has_failed),
            BOUNDING: everyone & lacks_a_bound,
            _MODE_RULED_OUT + USE_REFITS: everyone & (rival is not None),
        }
        return everyone, doubts

    @cached_property
    def _bounding_rows(self) -> np.ndarray:
        problem, draws = self.problem, self.full.first.draws
        rows = np.flatnonzero(problem.full_target.train)
        arguments = problem.model, problem.full_target, Ragged.singles(rows), draws
        pairs, untried = find_bounds(*arguments)
        # Where some axes have bounds, the untried ones may too.
        is_unclear = problem.model.discrete.any() or (len(pairs) and untried.size)
        return rows if is_unclear else rows[pairs[:, 0]]

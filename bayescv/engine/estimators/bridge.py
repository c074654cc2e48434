"""Bridge sampling from the fit without a unit to the fit with it (Bennett 1976; Meng & Wong 1996).

A unit's score is the log ratio of the evidence at beta = 1 and at beta = 0, where beta is the power
of its likelihood. Where the two posteriors barely overlap, fits are added at powers in between.
They form a *ladder*, and the ratios between neighbouring rungs are chained.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from bayescv.engine.checks.convergence import Diagnostics
from bayescv.engine.checks.support import impossible_rows
from bayescv.engine.estimators.base import Estimator, Scores
from bayescv.engine.execution.workers import Cores
from bayescv.engine.fits.full import FullFit
from bayescv.engine.fits.pooled import Fit
from bayescv.engine.fits.sampling import SamplingTask
from bayescv.engine.monte_carlo import N_BATCHES, Batched, Simulation
from bayescv.engine.predictions import Drawn, Predictions, draw_responses, predicting_draws
from bayescv.engine.problem import Problem
from bayescv.engine.protocol import Model, evaluate_in_chunks
from bayescv.records import Ragged

# Below this overlap, another rung cuts the error more cheaply than more draws do.
_MIN_OVERLAP = 0.2
# Six halvings of every gap. That joins posteriors over 100 standard deviations apart.
_MAX_RUNGS = 65
_UNJOINED = "The fits with and without {units} have too few draws in common to give a score."


@dataclass(frozen=True, eq=False)
class LogRatio:
    """The log ratio of the evidence at two values of beta.

    Attributes
    ----------
    value : float
    lower_errors, upper_errors : ndarray
        Its batch errors, from the draws at each end.
    shared : float
        The effective number of draws that could have come from either end.
    split : float, optional
        How far from the lower end to the upper a further rung would help most; None if none is
        needed, or none would help.
    """

    value: float
    lower_errors: np.ndarray
    upper_errors: np.ndarray
    shared: float
    split: float | None


def bridge(lower: Batched, upper: Batched, width: float) -> LogRatio:
    """Estimate the ratio from a unit's log-likelihood at the draws of rungs ``width`` apart."""
    from scipy.optimize import brentq

    low, high = width * lower.values, width * upper.values
    if not np.isfinite(low).any():
        # No draw reached the support of the upper end. Counting one gives an upper bound.
        low = np.append(low[1:], high.min())
    log_odds = np.log(len(high) / len(low))

    def memberships(ratio: float) -> tuple[np.ndarray, np.ndarray]:
        """For each draw, return the probability that it came from the other end."""
        against = ratio - log_odds - low, high + log_odds - ratio
        up, down = (1 / (1 + np.exp(np.minimum(each, 300))) for each in against)
        return up, down

    def imbalance(ratio: float) -> float:
        up, down = memberships(ratio)
        return np.log(up.sum() / down.sum())

    finite = low[np.isfinite(low)]
    ends = sorted([np.median(finite), np.median(high)])
    value = brentq(imbalance, ends[0] - 30, ends[1] + 30, xtol=1e-5, maxiter=2000)
    up, down = memberships(value)
    shared = float(up.sum())
    overlap = shared * (1 / len(low) + 1 / len(high))  # 1 when the ends are one distribution.
    split = _midpoint(finite, high) if overlap < _MIN_OVERLAP else None
    return LogRatio(value, _errors(up, lower.edges), -_errors(down, upper.edges), shared, split)


def _errors(terms: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Return the batch errors of the log of a mean."""
    sums = np.add.reduceat(terms, edges[:-1])
    return sums / sums.sum() - np.diff(edges) / edges[-1]


def _midpoint(low: np.ndarray, high: np.ndarray) -> float | None:
    """Halve the distance between the ends, taking 1 / sd to be linear in beta, as for a normal."""
    # Ends that barely overlap have log-likelihoods many nats apart, unless they differ in their
    # support. Then few draws have any density, or those that do are alike, and tempering is no use.
    if len(low) < 10 or np.median(high) - np.median(low) < 0.5:
        return None
    low_spread, high_spread = (
        np.ptp(np.quantile(each, [0.16, 0.84])) + 1e-9 for each in (low, high)
    )
    return float(np.clip(1 / (1 + np.sqrt(low_spread / high_spread)), 1e-3, 0.9))


@dataclass(frozen=True, eq=False)
class RungOutcome:
    """What is kept of one run: the unit's log-likelihood at each draw."""

    diagnostics: Diagnostics
    likelihood: np.ndarray
    predictions: Predictions | None


@dataclass(frozen=True, eq=False)
class RungTask:
    """Sample one rung of a ladder; and predict the unit's rows, if they are given."""

    sampling: SamplingTask
    scoring: int
    rows: np.ndarray | None

    def run(self, model: Model, cores: Cores) -> RungOutcome:
        """Fit, and keep the unit's log-likelihood."""
        target, run, predictions = self.sampling.target, self.sampling.run(model, cores), None
        if self.rows is not None:
            draws = run.draws[predicting_draws(model, len(run.draws))]
            drawn = draw_responses(model, draws, target, Ragged.of([self.rows]), self.sampling.seed)
            predictions = drawn.summarise(np.array([self.scoring]))
        likelihood = run.unit_likelihood if target.unit.size else np.zeros(len(run.draws))
        return RungOutcome(run.diagnostics, likelihood, predictions)


class TemperedFit(Fit):
    """A fit whose every outcome has the log-likelihood of a unit at each draw."""

    def likelihood(self) -> Batched:
        """Pool the unit's log-likelihood over the runs."""
        return Batched.of_runs([outcome.likelihood for outcome in self.outcomes])


class Rung(TemperedFit):
    """The fit of one unit's fold, with that unit's likelihood to the power beta."""

    def __init__(self, problem: Problem, full: FullFit, scoring: int, beta: float) -> None:
        # Under leave-one-out the lowest rung is the fold's only fit, so it must predict too.
        self._predicts = problem.leaves_one_out and beta == 0
        settings, shortcut = problem.sampler.refit(problem.plan.n_folds if self._predicts else None)
        super().__init__(int(problem.plan.fold[scoring]), beta, settings, shortcut)
        self._problem, self._full, self._scoring = problem, full, scoring

    def task(self, run: int, length: int) -> RungTask:
        """Make a run."""
        problem, scoring = self._problem, self._scoring
        seed = problem.options.seed_for("rung", scoring, self.beta, run)
        sampling = self._full.warm_start(self, problem.tempered(scoring, self.beta), length, seed)
        predicts = self._predicts and run == 0 and problem.options.predicts
        return RungTask(sampling, scoring, problem.plan.scored[scoring] if predicts else None)


class Ladder:
    """The rungs of one scoring, by beta. The top one may be the full fit.

    A unit with no density under its fold's data has no top rung, and scores -inf.

    Attributes
    ----------
    scores : Scores
    missing : list of float
        The powers at which further rungs are needed.
    """

    scores: Scores

    def __init__(self, scoring: int, bottom: Fit, top: Fit | None) -> None:
        self.scoring, self.rungs = scoring, {0.0: bottom} | ({1.0: top} if top else {})
        self.missing: list[float] = []
        self._runs_seen = 0

    @property
    def is_stale(self) -> bool:
        """Whether any rung has draws that its scores do not use."""
        return self._runs_seen != sum(len(rung.outcomes) for rung in self.rungs.values())

    def update(self, under_full_fit: Batched | None) -> None:
        """Estimate anew, given the unit's log-likelihood under the full fit if that is a rung."""
        self._runs_seen = sum(len(rung.outcomes) for rung in self.rungs.values())
        likelihoods = {
            beta: rung.likelihood()
            for beta, rung in self.rungs.items()
            if isinstance(rung, TemperedFit)
        }
        if under_full_fit:
            likelihoods[1.0] = under_full_fit
        total, is_joined, missing = 0.0 if 1.0 in self.rungs else -np.inf, True, []
        errors: dict[Simulation, np.ndarray] = {
            rung: np.zeros((1, N_BATCHES)) for rung in self.rungs.values()
        }
        for low, high in pairwise(sorted(self.rungs)):
            ratio = bridge(likelihoods[low], likelihoods[high], high - low)
            total += ratio.value
            errors[self.rungs[low]] += ratio.lower_errors
            errors[self.rungs[high]] += ratio.upper_errors
            # The error of a bridge is not known unless each batch can have a shared draw.
            is_joined &= ratio.shared >= N_BATCHES
            if ratio.split is not None:
                missing.append(low + ratio.split * (high - low))
        has_failed = any(rung.fault for rung in self.rungs.values())
        self.missing = [] if has_failed else missing[: _MAX_RUNGS - len(self.rungs)]
        doubts = {_UNJOINED: np.array([not is_joined])}
        self.scores = Scores(np.array([self.scoring]), np.array([total]), "bridge", errors, doubts)


@dataclass(eq=False)
class Bridge(Estimator):
    """A ladder for each unit. It is the dearest estimator, and serves every unit that it gets."""

    _ladders: dict[int, Ladder] = field(default_factory=dict, init=False)

    def propose(self, scorings: np.ndarray) -> list[Rung]:
        """Fill the gaps in the ladders that it has, and begin one for each new unit."""
        self._update()
        new: list[Rung] = []

        def add_rung(scoring: int, beta: float) -> Rung:
            new.append(Rung(self.problem, self.full, scoring, beta))
            return new[-1]

        for scoring, ladder in self._ladders.items():
            for beta in ladder.missing:
                if self.problem.model.can_temper(self.problem.tempered(scoring, beta)):
                    ladder.rungs[beta] = add_rung(scoring, beta)
        for scoring in scorings.tolist():
            if scoring not in self._ladders:
                bottom = add_rung(scoring, 0.0)
                top: Fit | None = self.full
                if not self._ends_at_full_fit[scoring]:
                    top = add_rung(scoring, 1.0) if self._is_possible(scoring) else None
                self._ladders[scoring] = Ladder(scoring, bottom, top)
        return new

    def score(self, scorings: np.ndarray) -> list[Scores]:
        """Return each ladder's estimate."""
        return [self._ladders[scoring].scores for scoring in scorings.tolist()]

    def predict(self, served: np.ndarray, in_sample: Drawn) -> list[Predictions]:
        """Return the predictions of each ladder's lowest rung."""
        firsts = (self._ladders[scoring].rungs[0.0].outcomes[0] for scoring in served.tolist())
        return [first.predictions for first in firsts if first.predictions]

    @cached_property
    def _ends_at_full_fit(self) -> np.ndarray:
        """The mask of the scorings whose posterior at beta = 1 is the full fit's."""
        problem = self.problem
        if not problem.leaves_one_out or problem.model.withholds:
            return np.zeros(problem.n_scorings, bool)
        return ~self.full.checks.has_own_data

    def _is_possible(self, scoring: int) -> bool:
        """Say whether a unit has any density. It may lie beyond a limit learnt by its fold."""
        model, fold = self.problem.model, self.problem.fold_of(scoring).target
        unit = self.problem.scored_rows.take([scoring])
        if np.isfinite(model.evaluate(self.full.checks.trial_draws, fold, unit).scores).any():
            return True
        with_unit = fold.train | np.isin(np.arange(len(fold.train)), unit.values)
        return not impossible_rows(model, replace(fold, train=with_unit))[unit.values].any()

    def _update(self) -> None:
        """Bring every ladder's estimate up to date."""
        problem, sharing = self.problem, []
        for ladder in self._ladders.values():
            if ladder.is_stale and ladder.rungs.get(1.0) is self.full:
                sharing.append(ladder)
            elif ladder.is_stale:
                ladder.update(None)
        if not sharing:
            return
        draws = self.full.draws()
        units = problem.scored_rows.take([each.scoring for each in sharing])
        for positions, densities in evaluate_in_chunks(
            problem.model, draws.values, problem.full_target, units
        ):
            for position, values in zip(positions, densities.scores.T, strict=True):
                sharing[position].update(Batched(values, draws.edges))

"""The one fold loop.

It works in rounds. Each round's fits follow from the outcomes so far and from nothing else, so one
seed gives the same numbers however the fits are spread over workers, stopped or resumed.
"""

import time
from collections.abc import Sequence

import numpy as np

from bayescv.engine.batches import Batched
from bayescv.engine.effort import doublings
from bayescv.engine.estimates import Estimates
from bayescv.engine.full_fit import full_fit
from bayescv.engine.ladder import Ladder
from bayescv.engine.problem import Problem, Settings, Targets
from bayescv.engine.routes import ByFolds, ByImportance, Route
from bayescv.engine.series import RungSeries, Series, advance
from bayescv.engine.survey import blocks
from bayescv.engine.workers import Resources, Workers
from bayescv.errors import BayesCVError

MAX_REFITS = 50_000
_MANY_REFITS = 1_000
_UNIT_SHARE = 1 / 7  # Of the tolerance: the error to aim for in any single score.
_BUDGET = 16  # Draws that extensions may add, as a multiple of those of the first runs.
_LEAST_BUDGET = 400_000
_CHEAPER = "KFold(10) needs 10 fits, and LeaveOneOut(subsample=200) at most about 200."
_UNJOINED = "The fits with and without {units} have too few draws in common to give a score."


class FoldLoop:
    """Scores one model on one plan.

    Attributes
    ----------
    full : FullSeries
    route : Route
    ladders : dict
        By scoring.
    series : list of Series
        Every fit, in the order in which it was first run.
    notes : list of str
    """

    def __init__(self, problem: Problem, settings: Settings, resources: Resources) -> None:
        self.began = time.perf_counter()
        self.problem, self.settings, self._resources = problem, settings, resources
        self._workers = Workers(problem.refitter, resources)
        self.targets = Targets(problem, settings.method)
        self.full, self.notes = full_fit(problem, settings, self.targets, self._workers)
        self.route: Route = (
            ByImportance(problem, self.full, resources.control)
            if self.targets.by_importance
            else ByFolds(problem, self.full)
        )
        self.ladders: dict[int, Ladder] = {}
        self.series: list[Series] = [self.full]

    def run(self) -> Estimates:
        """Fit until every unit is served and the error is small enough, or effort runs out."""
        while True:
            requests = [(series, 0) for series in self.route.new_series() or self._new_rungs()]
            self.series += [series for series, _ in requests]
            if requests:
                self._announce([series for series, _ in requests])
            elif not (requests := self._extensions(estimates := self._estimate())):
                return estimates
            advance(self._workers, requests)

    @property
    def has_ladder(self) -> np.ndarray:
        """The mask of the scorings that have a ladder."""
        mask = np.zeros(len(self.problem.plan.fold), bool)
        mask[list(self.ladders)] = True
        return mask

    def _new_rungs(self) -> list[Series]:
        """Begin the ladders that the route asks for, and fill the gaps in the others."""
        self._climb()
        new: list[Series] = []
        for scoring, ladder in self.ladders.items():
            for beta in ladder.climb.wanted:
                ladder.rungs[beta] = self._rung(scoring, beta)
                new.append(ladder.rungs[beta])
        has_ladder = self.has_ladder
        wanted = self.route.needs_ladder(has_ladder) & ~has_ladder & (self.targets.units.sizes > 0)
        ends_at_full = self.targets.by_importance and not self.problem.refitter.withholds
        for scoring in np.flatnonzero(wanted).tolist():
            top = self.full if ends_at_full else self._rung(scoring, 1.0)
            self.ladders[scoring] = ladder = Ladder(self._rung(scoring, 0.0), top)
            new += [rung for rung in ladder.rungs.values() if rung is not self.full]
        return new

    def _rung(self, scoring: int, beta: float) -> RungSeries:
        plan, predicts = self.problem.plan, self.targets.by_importance and beta == 0
        base = self.settings.sampler.refit(plan.n_folds if predicts else MAX_REFITS)
        predicted = plan.scored[scoring] if predicts else None
        return RungSeries(self.full.warm, int(plan.fold[scoring]), scoring, beta, base, predicted)

    def _climb(self) -> None:
        """Bring every ladder's estimate up to date."""
        stale = [scoring for scoring, ladder in self.ladders.items() if ladder.is_stale]
        shared = [scoring for scoring in stale if self.ladders[scoring].rungs[1.0] is self.full]
        for scoring in () if shared else stale:
            self.ladders[scoring].update(None)
        if shared:
            draws, units = self.full.draws(), self.targets.units.take(shared)
            for chosen, densities in blocks(
                self.problem.refitter, draws.values, self.targets.full, units
            ):
                for position, values in zip(chosen, densities.scores.T, strict=True):
                    self.ladders[shared[position]].update(Batched(values, draws.edges))

    def _estimate(self) -> Estimates:
        estimates, hopeless = Estimates(self.problem.plan), self.targets.hopeless
        self.route.estimate(estimates, ~self.has_ladder & ~hopeless)
        for scoring, ladder in self.ladders.items():
            if not hopeless[scoring]:
                at, climb = np.array([scoring]), ladder.climb
                errors = {rung: by_batch[None] for rung, by_batch in climb.errors.items()}
                estimates.record(at, np.array([climb.value]), "bridge", errors)
                estimates.doubt(at[: not climb.is_joined], _UNJOINED)
        return estimates

    def _extensions(self, estimates: Estimates) -> list[tuple[Series, int]]:
        """Choose fits to lengthen. More draws cannot mend a failed full fit or failed PSIS."""
        is_futile = estimates.doubts and self.settings.method == "psis"
        if is_futile or self.full in estimates.faulty() or not (variances := estimates.by_series):
            return []
        first = sum(series.diagnostics[0].draws for series in self.series)
        spent = sum(series.size for series in self.series) - first
        chosen = doublings(
            variances,
            sizes={series: series.size for series in variances},
            room={series: series.room for series in variances},
            required=estimates.required((_UNIT_SHARE * self.settings.tolerance) ** 2),
            allowed=max(
                self.settings.tolerance**2 - estimates.bias**2, self.settings.tolerance**2 / 2
            ),
            budget=max(_BUDGET * first, _LEAST_BUDGET) - spent,
        )
        return list(chosen.items())

    def _announce(self, new: Sequence[Series]) -> None:
        """Forecast the cost of a round of first runs from the full fit's."""
        is_many = (
            self.settings.method == "auto"
            and self.targets.by_importance
            and len(new) >= _MANY_REFITS
        )
        if len(new) > MAX_REFITS:
            raise too_many_refits(len(new))
        diagnostics, (chains, effort) = self.full.diagnostics[0], new[0].base
        seconds = diagnostics.seconds / diagnostics.draws * chains * effort.draws * len(new)
        advice = f"PSIS is not enough for this model. {_CHEAPER}" if is_many else None
        self._resources.progress.announce(len(new), seconds, advice)


def too_many_refits(count: int) -> BayesCVError:
    """Word the refusal of a design that needs more fits than the limit."""
    return BayesCVError(f"This needs {count:,} refits, and the limit is {MAX_REFITS:,}. {_CHEAPER}")

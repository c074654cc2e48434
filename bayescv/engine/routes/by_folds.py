"""Scores from a fit for each fold."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from bayescv.engine.estimates import Estimates
from bayescv.engine.importance import k_limit
from bayescv.engine.predictions import Drawn, Piece
from bayescv.engine.problem import Problem
from bayescv.engine.routes.base import HIGH_K, LIMITING
from bayescv.engine.series import FullSeries, Series, SweepSeries
from bayescv.engine.support import limiting_units
from bayescv.engine.tasks import Tally, carrying_weights, tally
from bayescv.records import Ragged

_STRETCH = 50  # The most folds that one fit is carried over.
_MAX_UNTEMPERED_ERROR = 0.1
_UNTEMPERED = "Too few draws support the forecast across a gap for {units}."


class ByFolds:
    """Any design, by averaging the likelihood over a fit for each fold.

    Forecasts share a fit while importance weights can carry it forward. The full fit itself serves
    a design with one fold, and under ``psis`` it is carried to every fold.
    """

    def __init__(self, problem: Problem, full: FullSeries) -> None:
        self._problem, self._full = problem, full
        self._targets, self._settings = full.warm.targets, full.warm.settings
        self._is_psis = self._settings.method == "psis"
        self._sweeps: list[SweepSeries] = []
        self._from_full: dict[int, list[Tally]] = {}

    def new_series(self) -> list[Series]:
        """Start a fit at the first unscored fold of each stretch."""
        plan = self._problem.plan
        if self._is_psis or plan.n_folds == 1:
            return []
        done = {fold for sweep in self._sweeps for fold in sweep.folds}
        base, new = self._settings.sampler.refit(plan.n_folds), []
        for stretch in self._stretches:
            if left := [fold for fold in stretch if fold not in done]:
                new.append(SweepSeries(self._full.warm, left[0], len(left), base))
        self._sweeps += new
        return list(new)

    @cached_property
    def _stretches(self) -> list[list[int]]:
        """Group the folds that one fit may serve: forecasts whose training set only grows."""
        plan = self._problem.plan
        carries = (
            self._settings.method == "auto"
            and plan.predicts == "future"
            and not self._problem.prepare
        )
        stretches = [[0]]
        for fold in range(1, plan.n_folds):
            if (
                carries
                and len(stretches[-1]) < _STRETCH
                and (plan.train(fold) >= plan.train(fold - 1)).all()
            ):
                stretches[-1].append(fold)
            else:
                stretches.append([fold])
        return stretches

    def _tallies(self) -> Iterator[tuple[Series, int, Tally]]:
        for sweep in self._sweeps:
            yield from ((sweep, *pair) for pair in zip(sweep.folds, sweep.tallies(), strict=True))
        if not self._sweeps:
            if (state := len(self._full.runs)) not in self._from_full:
                self._from_full = {state: list(self._read_full_fit())}
            yield from ((self._full, *pair) for pair in enumerate(self._from_full[state]))

    def _read_full_fit(self) -> Iterator[Tally]:
        refitter, draws, full = self._problem.refitter, self._full.draws(), self._targets.full
        for number in range(self._problem.plan.n_folds):
            fold = self._targets.of_fold(number)
            weights = (
                carrying_weights(refitter, draws.values, full, fold.target)
                if self._is_psis
                else None
            )
            yield tally(refitter, draws, fold, weights, self._settings.seed_for(5, number))

    def needs_ladder(self, has_ladder: np.ndarray) -> np.ndarray:
        """Flag units whose average rests on too few draws, where tempering can repair it."""
        flagged = has_ladder.copy()
        for series, fold, found in () if self._is_psis else self._tallies():
            doubtful = found.heavy | self._contested[fold]
            for scoring in self._problem.plan.scorings(fold)[doubtful & (series.fault is None)]:
                if not flagged[scoring] and not self._targets.hopeless[scoring]:
                    flagged[scoring] = self._problem.refitter.can_temper(
                        self._targets.of_unit(scoring, 1)
                    )
        return flagged

    @cached_property
    def _contested(self) -> list[np.ndarray]:
        """For each fold, the units that favour a mode which its fit may lack."""
        refitter, scouted = self._problem.refitter, self._full.warm.scouted
        folds = map(self._targets.of_fold, range(self._problem.plan.n_folds))
        return [
            scouted.contested_with(refitter, fold.target, fold.units)
            if scouted
            else np.zeros(len(fold.units), bool)
            for fold in folds
        ]

    def estimate(self, estimates: Estimates, served: np.ndarray) -> None:
        """Record each fold's averages."""
        plan = self._problem.plan
        for series, fold, found in self._tallies():
            wanted = served[plan.scorings(fold)]
            at, heavy = plan.scorings(fold)[wanted], found.heavy[wanted]
            is_own = fold == series.fold or (series is self._full and not self._is_psis)
            errors = {series: found.average.errors[wanted]}
            estimates.record(
                at, found.average.values[wanted], "refit" if is_own else "psis", errors
            )
            if not self._is_psis:
                unsure = ~(np.sqrt(estimates.variances[at]) <= _MAX_UNTEMPERED_ERROR)
                estimates.doubt(
                    at[heavy & (unsure | np.isinf(estimates.values[at])) & (series.fault is None)],
                    _UNTEMPERED,
                )
                continue
            estimates.doubt(at[heavy | (not found.pareto_k <= k_limit(series.size))], HIGH_K)
            estimates.doubt(
                at if not plan.train(fold)[self._limiting_rows].all() else at[:0], LIMITING
            )

    @cached_property
    def _limiting_rows(self) -> np.ndarray:
        rows, draws = np.flatnonzero(self._targets.full.train), self._full.warm.first.draws
        return rows[
            limiting_units(self._problem.refitter, self._targets.full, Ragged.singles(rows), draws)
        ]

    def diagnostics(self) -> dict[str, np.ndarray]:
        """Return the value and k of the units that were reached by importance weights."""
        plan = self._problem.plan
        values, pareto_k = np.full((2, len(plan.fold)), np.nan)
        for _, fold, found in self._tallies():
            if not np.isnan(found.pareto_k):
                values[plan.scorings(fold)], pareto_k[plan.scorings(fold)] = (
                    found.average.values,
                    found.pareto_k,
                )
        return {} if np.isnan(pareto_k).all() else {"elpd_psis": values, "pareto_k": pareto_k}

    def predictions(self, served: np.ndarray, drawn: Drawn) -> Iterator[Piece]:
        """Yield each fold's own predictions."""
        for _, _, found in self._tallies():
            assert found.predictions is not None
            yield found.predictions, None

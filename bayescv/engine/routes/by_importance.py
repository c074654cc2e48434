"""Scores from the full fit, by importance sampling."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from bayescv.engine import predictions
from bayescv.engine.control import Control
from bayescv.engine.estimates import Estimates
from bayescv.engine.predictions import Drawn, Piece
from bayescv.engine.problem import Problem
from bayescv.engine.routes.base import FIX, HIGH_K, LIMITING
from bayescv.engine.series import FullSeries, Series
from bayescv.engine.supplied import efficiency
from bayescv.engine.support import limiting_units
from bayescv.engine.survey import Survey, survey

_MAX_BIAS = 0.5  # Nats. `auto` stays under half of this, and `psis` is unreliable above it.
_CONTESTED = "Without {units} the posterior has another mode, which the full fit lacks." + FIX
_DRIFT = "Small errors of importance sampling add up, most of all at {units}." + FIX


class ByImportance:
    """Leave-one-out of rows or groups, from the full fit by PSIS."""

    def __init__(self, problem: Problem, full: FullSeries, control: Control) -> None:
        self._problem, self._full, self._control = problem, full, control
        self._targets, self._settings = full.warm.targets, full.warm.settings
        self._surveys: dict[int, Survey] = {}

    @property
    def _survey(self) -> Survey:
        # Under `exact` PSIS is only a comparison, and stays at its usual number of draws.
        state = 1 if self._settings.method == "exact" else len(self._full.runs)
        if state not in self._surveys:
            found = survey(
                self._problem.refitter,
                self._full.draws(state),
                self._targets.full,
                self._targets.units,
                self._efficiency,
                smooth_all=self._settings.method != "auto",
                control=self._control,
            )
            self._surveys = {state: found}
        return self._surveys[state]

    @cached_property
    def _efficiency(self) -> float:
        supplied, chains = self._problem.supplied, self._full.warm.first.chains
        variables = supplied.variables if supplied and supplied.chains is chains else [chains]
        return efficiency(variables, None if self._settings.method == "psis" else 500)

    @cached_property
    def _limiting(self) -> np.ndarray:
        draws = self._full.warm.first.draws
        return limiting_units(
            self._problem.refitter, self._targets.full, self._targets.units, draws
        )

    @cached_property
    def _contested(self) -> np.ndarray:
        scouted, targets = self._full.warm.scouted, self._targets
        if scouted is None:
            return np.zeros(len(targets.units), bool)
        return scouted.contested_without(self._problem.refitter, targets.full, targets.units)

    def new_series(self) -> list[Series]:
        """Return nothing: the full fit is all that it uses."""
        return []

    def needs_ladder(self, has_ladder: np.ndarray) -> np.ndarray:
        """Flag every unit for ``exact``, none for ``psis``, and those that fail the audit else."""
        if self._settings.method != "auto":
            return np.full(len(has_ladder), self._settings.method == "exact")
        allowed = min(_MAX_BIAS, self._settings.tolerance) / 2
        return self._survey.doubtful(has_ladder | self._limiting | self._contested, allowed)

    def estimate(self, estimates: Estimates, served: np.ndarray) -> None:
        """Record PSIS's scores, and for ``psis`` the reasons to doubt them."""
        if not (at := np.flatnonzero(served)).size:
            return
        found = self._survey
        estimates.record(at, found.values[at], "psis", {self._full: found.errors[at]})
        estimates.bias = found.bias(served & ~found.failed)
        if self._settings.method == "psis":
            estimates.doubt(at[found.failed[at]], HIGH_K)
            estimates.doubt(at[self._limiting[at]], LIMITING)
            estimates.doubt(at[self._contested[at]], _CONTESTED)
            if estimates.bias > _MAX_BIAS:
                estimates.doubt(
                    np.flatnonzero(found.doubtful(~served, _MAX_BIAS) & served & ~found.failed),
                    _DRIFT,
                )

    def diagnostics(self) -> dict[str, np.ndarray]:
        """Return PSIS's value and k for every unit, refitted or not."""
        values = np.where(self._targets.hopeless, -np.inf, self._survey.values)
        return {"elpd_psis": values, "pareto_k": self._survey.pareto_k}

    def predictions(self, served: np.ndarray, drawn: Drawn) -> Iterator[Piece]:
        """Reweight the full fit's predictions."""
        if not served.any():
            return
        refitter, plan, full = self._problem.refitter, self._problem.plan, self._targets.full
        if (
            not np.array_equal(plan.scored.values, np.flatnonzero(full.train))
            or len(served) < full.train.sum()
        ):
            drawn = predictions.draw(
                refitter, drawn.draws, full, plan.scored, self._settings.seed_for(5)
            )
        weights = -refitter.evaluate(drawn.draws, full, self._targets.units).removed
        yield drawn.summarise(np.arange(len(served)), weights), served

"""The full fit that a result keeps, as a trace, for predicting new rows and for pairs."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayescv.checking.pairs import USE_FOLDS, Events, reweighted_pairs
from bayescv.comparison.losses import position_of
from bayescv.engine.checks.units import UnitChecks
from bayescv.engine.exact import cdf
from bayescv.engine.execution.workers import Workers, open_session
from bayescv.engine.fits.full import obtain_full_fit
from bayescv.engine.fits.sampling import SamplerRun
from bayescv.engine.options import Options
from bayescv.engine.predictions import Drawn, draw_responses, thinning
from bayescv.engine.problem import Problem
from bayescv.engine.protocol import Target
from bayescv.engine.sources import ModelSource
from bayescv.errors import BayesCVError, ReliabilityWarning, named_rows
from bayescv.records import Pairs, Plan, Predictive, Ragged
from bayescv.results.simulation import Simulated

if TYPE_CHECKING:
    from bayescv.backend import Reading

# Enough draws to order two rows' probabilities wherever their difference matters.
_DRAWS_FOR_PAIRS = 2000


@dataclass(frozen=True, eq=False)
class FittedModel:
    """Implements ``results.result.KeptFit``.

    Attributes
    ----------
    reading, options
    plan : Plan
        Predictions rest on all the rows that it could use.
    target, run
        The full fit's posterior, and its draws.
    source, checks
        The source of its model, and what is known of each unit's effect on it.
    supplied
        The user's own trace, if that was the full fit.
    """

    reading: "Reading"
    options: Options
    plan: Plan
    target: Target
    run: SamplerRun
    source: ModelSource
    checks: UnitChecks
    supplied: Any = None

    @cached_property
    def _own(self) -> "FittedModel":
        """The same fit, without the parameters of a larger model whose code it may have shared."""
        if (alone := self.reading.alone()) is None:
            return self
        reading, parameters = alone
        target = reading.source(self.plan, is_test=True)[0].target(self.target.train)
        run = replace(self.run, chains=self.run.chains[..., parameters])
        return replace(self, reading=reading, target=target, run=run)

    @cached_property
    def trace(self) -> Any:
        """The draws, in the form that PyMC, ArviZ and Bambi expect."""
        if self.supplied is not None:
            return self.supplied
        fit = self._own
        return fit.reading.as_trace(fit.run.chains, fit.run.diverging, fit.target.data)

    @property
    def takes_new_rows(self) -> bool:
        """Whether the model was built from a frame, and did not come finished."""
        return self.reading.made.recipe is not None

    def pairs(self, events: Events) -> Pairs:
        """Hold out pairs of the rows that were left out one at a time, by reweighting."""
        model, rows, own = self.source.model, self.plan.scored, events.predictive
        if obstacle := self._obstacle_to_pairs(own):
            raise BayesCVError(
                "An AUC needs each event and non-event held out together. Under leave-one-out that "
                f"is done by reweighting the full fit, but {obstacle}. {USE_FOLDS}"
            )
        size = max(model.n_values, 5_000_000 // _DRAWS_FOR_PAIRS)
        draws = self.run.draws[thinning(len(self.run.draws), size)]
        drawn = draw_responses(model, draws, self.target, rows, self.options.seed_for("pairs"))
        forecast = drawn.forecasts[position_of(model.responses, own.response.name, "An AUC")]
        if events.time is None:
            chances = forecast.expectation[..., 1]
        elif forecast.family:
            chances = cdf(forecast, events.time, np.arange(len(draws)), slice(None))
        else:
            assert forecast.samples is not None
            chances = (forecast.samples <= events.time).mean(axis=0)
        log_weights = -model.evaluate(draws, self.target, rows).removed[:, own.scoring]
        return reweighted_pairs(
            events, chances[:, np.isin(forecast.unit, own.scoring)], log_weights
        )

    def _obstacle_to_pairs(self, predictive: Predictive) -> str | None:
        if self.source.model.terms is None or predictive.component.any():
            return "the observations are not independent given the parameters"
        if not self.source.can_reweight or self.checks.has_own_data.any():
            return "the model learns its priors or its features from the training rows"
        fault = self.run.diagnostics.fault
        return f"that fit failed its checks: {fault}" if fault else None

    def predict(self, new: pd.DataFrame) -> tuple[tuple[Predictive, ...], pd.Series | None]:
        """Predict each response of the new rows. Also return their response, if they have it."""
        from bayescv.backend import predicting

        seed = self.options.seed_for("new rows")
        reading, drawn = self._draw(new, lambda n: thinning(n, len(new)), seed, len(new))
        predictions = drawn.summarise(np.zeros(1, int))
        for each in predictions:
            if each.response.refusal and np.isnan(each.pit).any():
                raise BayesCVError(f"These rows cannot be predicted. {each.response.refusal}")
        y, n_old = predicting.response_in(reading, new), len(self.plan.usable)
        return tuple(replace(p, row=p.row - n_old) for p in predictions), y

    def simulate(self, new: pd.DataFrame, count: int, response: str, seed: int) -> Simulated:
        """Draw one response of all the new rows together, once at each of some draws."""
        if self.source.model.terms is None:
            raise BayesCVError(
                "simulate needs rows that are independent given the parameters, and this response "
                "is one correlated vector or series. Write its correlation as a latent variable, "
                "or pass the result's trace to pm.sample_posterior_predictive."
            )
        seed = self.options.seed_for("simulated rows", seed)
        rng = np.random.default_rng(seed)
        _, drawn = self._draw(new, lambda n: np.resize(rng.permutation(n), count), seed, None)
        at = position_of(drawn.model.responses, response, "A simulation")
        described, forecast = drawn.model.responses[at], drawn.forecasts[at]
        if forecast.samples is not None:
            values = forecast.samples[0]
        else:
            below = forecast.expectation.cumsum(axis=2)
            values = (below[..., :-1] < rng.random((*below.shape[:2], 1))).sum(axis=2)
            values = np.where(np.isnan(below[..., -1]), np.nan, values)
        if np.isnan(values).any():
            reason = described.refusal or "Some draws of the parameters give them no distribution."
            raise BayesCVError(f"These rows cannot be simulated. {reason}")
        if described.censoring and not described.censoring.is_from_outcome:
            values = np.clip(values, *described.censoring.limits[forecast.row, 0].T)
        is_whole = described.kind != "continuous" and np.abs(values).max() < 2**53
        return Simulated(
            values.astype(int if is_whole else float), forecast.row - len(self.plan.usable)
        )

    def _draw(
        self, new: pd.DataFrame, choose: Callable[[int], np.ndarray], seed: int, size: int | None
    ) -> tuple["Reading", Drawn]:
        """Draw new rows at chosen draws: as often as suits a summary of this size, or once."""
        from bayescv.backend import predicting

        fit, usable = self._own, self.plan.usable
        reading, n_old = predicting.with_new_rows(fit.reading, new), len(usable)
        if not (is_kept := reading.usable[n_old:]).all():
            raise BayesCVError(
                f"The model drops {named_rows(new.index[~is_kept])} of new. Look for missing "
                "values among their predictors."
            )
        plan = _holding_out(np.append(usable, is_kept), np.arange(n_old, n_old + len(new)))
        source, _ = reading.source(plan)
        target, draws = source.target(plan.train(0)), fit.run.draws[choose(len(fit.run.draws))]
        carried = predicting.carried_draws(reading, fit.reading, fit.target, target, draws, seed)
        fault = fit.run.diagnostics.fault
        if carried is None:
            target, run = self._refit(reading, source, plan)
            carried, fault = run.draws[choose(len(run.draws))], run.diagnostics.fault
        if fault:
            message = f"These predictions rest on a fit that failed its checks: {fault}."
            warnings.warn(message, ReliabilityWarning, stacklevel=5)
        for message in predicting.doubts(fit.reading, reading):
            warnings.warn(message, ReliabilityWarning, stacklevel=5)
        if size:
            return reading, draw_responses(source.model, carried, target, plan.scored, seed, size)
        forecasts = source.model.forecast(carried, target, plan.scored, 1, seed)
        return reading, Drawn(source.model, carried, forecasts)

    def _refit(
        self, reading: "Reading", source: ModelSource, plan: Plan
    ) -> tuple[Target, SamplerRun]:
        """Fit the model of all the rows, with the new ones held out."""
        options = replace(self.options, executor=None, checkpoint=None, progress=False)
        with open_session(options) as session:
            problem = Problem(source, plan, reading.observed, options, fits_test_rows=False)
            workers = Workers(source.model, session)
            return problem.full_target, obtain_full_fit(
                problem, None, workers, keep_as_given=False
            ).first


def _holding_out(usable: np.ndarray, rows: np.ndarray) -> Plan:
    """Make the plan that holds some rows out as one unit."""
    first, scored = np.zeros(1, int), Ragged.of([rows])
    return Plan("new rows", "row", usable, scored, first, first, Ragged.empty(1), pd.RangeIndex(1))

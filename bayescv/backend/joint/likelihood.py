"""Score and predict the cells of a joint density, from one cell's distribution given the others.

A single cell's score is the density of its value given the parameters and all the other cells, of
which the fit has sampled any that are held out.

Several inner cells would need an integral of as many dimensions. So they get a second set of
values y', and the score log p(y) - log p(y') + log q(y'), where q draws one cell after another.
Where the fit has sampled y', the mean of its exponential is the predictive density. Where the fit
knows the cells, y' is drawn from q, and the reciprocal is an importance weight that removes them.
"""

import zlib
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable
from scipy import stats

from bayescv.backend.compiled.at_draws import AtDraws
from bayescv.backend.graphs import Interpreted
from bayescv.backend.joint.density import State, chunks
from bayescv.backend.joint.reading import AsJoint
from bayescv.backend.joint.roles import Roles
from bayescv.backend.likelihoods.base import Likelihood, sum_by_unit, without_nan
from bayescv.backend.masking import weighted_sum
from bayescv.backend.reading.parts import Part
from bayescv.engine.protocol import Data, Densities, Forecast, Target
from bayescv.records import Plan, Ragged, Response


@dataclass(frozen=True, eq=False)
class _Fit:
    """The draws of one target, with its cells filled in.

    Attributes
    ----------
    state : State
    y : ndarray
        The observed response.
    known, is_counted : ndarray of bool
        The cells that it trains on, and those together with the ones that it samples.
    prior, likelihood : ndarray
        The log densities at each draw.
    """

    state: State
    y: np.ndarray
    known: np.ndarray
    is_counted: np.ndarray
    prior: np.ndarray
    likelihood: np.ndarray


class Joint(Likelihood):
    """Any joint density, in which a held-out response is a missing value.

    A draw has the parameters, and then a column for each of the ``carried`` cells, which some fit
    imputes and other cells' scores depend on. It holds the cell's distance from its observed value.
    In a fit that does not impute the cell, it is a standard normal that nothing depends on.
    """

    has_dear_scores = True

    def __init__(self, read: AsJoint) -> None:
        assembly, joint = read.assembly, read.density
        (part,) = assembly.parts
        super().__init__(assembly.detach.inputs, [part], len(assembly.layout.labels))
        self.joint, self.prior = joint, assembly.prior
        self._at_prior = AtDraws(self.inputs, [assembly.prior])
        self.roles = Roles(joint.series, joint.elements < 0)
        self.carried = np.flatnonzero(self.roles.is_missing)
        self._cell_of = np.argsort(joint.elements)[len(self.carried) :]
        values = pt.as_tensor(part.y if part.term.value is None else part.term.value).ravel()
        self.response = pt.as_tensor(joint.y)[self._cell_of].set(values)
        self.weights = pt.tensor(name="weights", shape=joint.terms.graph.type.shape)
        self.density = self.weighted(self.response, self.weights)
        self.responses = (self._described(part),)

    def _described(self, part: Part) -> Response:
        name, support = part.term.name, self.joint.support
        if part.family and part.family.response.classes:
            return part.family.response
        if support.is_discrete and (support.low, support.high) == (0, 1):
            return Response(name, "binary", ("0", "1"))
        return Response(name, "count" if support.is_discrete else "continuous")

    def weighted(self, response: Variable, weights: Variable) -> Variable:
        """Return the log posterior at a symbolic response, with a weight on each term."""
        return self.prior + weighted_sum(
            self.joint.terms.expression(response), weights, self.inputs
        )

    def for_forecasts(self) -> Self:
        """Return a copy that predicts each cell from the past alone."""
        other = copy(self)
        other.roles, other.has_dear_scores = replace(self.roles, is_forecast=True), False
        return other

    def for_plan(self, plan: Plan) -> Self:
        """Return a copy that serves a plan."""
        if plan.time is not None and (series := self.joint.series) is not None:
            seen = np.flatnonzero(~self.roles.is_missing)
            times = plan.time[self.rows[self.joint.elements[seen]]]
            if ((np.diff(times) >= 0) | (np.diff(series[seen]) > 0)).all():
                return self.for_forecasts()
        other, is_carried = copy(self), self.roles.is_missing.copy()
        for fold in range(plan.n_folds):
            known = self.known_cells(Target(plan.train(fold)))
            imputed = self.roles.imputed(known) & ~self.roles.is_missing
            other.fills_gaps |= bool(imputed.any()) and self.joint.series is not None
            # A cell that is held out alone has a score which does not depend on its sampled value.
            is_carried |= imputed & ((~known & ~self.roles.is_missing).sum() > 1)
        other.carried = np.flatnonzero(is_carried)
        return other

    def known_cells(self, target: Target) -> np.ndarray:
        """Return the mask of the cells that a target trains on, at any power."""
        known = np.zeros(len(self.joint.y), bool)
        known[self._cell_of] = self.known(target) | (
            np.isin(self.rows, target.unit) & (target.beta > 0)
        )
        return known

    def weights_of(self, target: Target) -> np.ndarray:
        """Return the weight of each term under a target."""
        if self.joint.series is None:
            return np.ones(1)
        known = self.known_cells(target)
        weights = 1.0 * (known | self.roles.imputed(known))
        if target.beta:
            weights[self._cells(Ragged.of([target.unit])).values] = target.beta
        return weights

    def can_temper(self, target: Target) -> bool:
        """Say whether the unit's density is known. Only steps that are ahead can take a power."""
        unit = self._cells(Ragged.of([target.unit])).values
        inner, _, gap = self.roles.of_unit(unit, self.known_cells(replace(target, beta=0)))
        return not gap.size and (target.beta == 1 or not inner.size)

    def observed(self, data: Data) -> np.ndarray:
        """Return the response, as a fold with some data of its own models it."""
        return self._observed(*self.inputs.values(data))[0] if data else self.joint.y

    @cached_property
    def _observed(self) -> Interpreted:
        return Interpreted(list(self.inputs.data.values()), [self.response])

    @cached_property
    def spread(self) -> float:
        """How far neighbouring cells are apart on the unbounded scale: the unit of ``carried``."""
        support = self.joint.support
        steps = np.abs(np.diff(support.to_line(self.joint.y)))
        return 1.0 if support.is_discrete or not steps.any() else float(np.median(steps[steps > 0]))

    def _cells(self, units: Ragged) -> Ragged:
        chosen = self.elements(units)
        return Ragged(self._cell_of[chosen.values], chosen.offsets)

    @np.errstate(all="ignore")
    def _fit(self, draws: np.ndarray, target: Target) -> _Fit:
        size, support = len(self.inputs.initial), self.joint.support
        y, known = self.observed(target.data), self.known_cells(target)
        imputed = self.roles.imputed(known)
        state = State(draws[:, :size], np.tile(y, (len(draws), 1)), target.data)
        prior = self._at_prior(state.parameters, np.arange(1), target.data)[:, 0]
        is_used, offsets = imputed[self.carried], draws[:, size:]
        prior += stats.norm.logpdf(offsets[:, ~is_used]).sum(axis=1)
        cells = self.carried[is_used]
        positions = support.to_line(y[cells]) + self.spread * offsets[:, is_used]
        state.y[:, cells] = (
            positions.round() if support.is_discrete else support.from_line(positions)
        )
        is_inside = ((state.y >= support.low) & (state.y <= support.high)).all(axis=1)
        likelihood = (support.log_slope(positions) + np.log(self.spread)).sum(axis=1)
        likelihood += np.where(is_inside, self._total(state, known | imputed), -np.inf)
        fit = _Fit(state, y, known, known | imputed, prior, likelihood)
        # What the draws do not carry is integrated out here, as a unit's known cells are.
        if (others := np.setdiff1d(np.flatnonzero(imputed), cells)).size:
            state, scores = self._swept(fit, others, draws_anew=True)
            return replace(fit, state=state, likelihood=likelihood - scores)
        return fit

    def _total(self, state: State, is_counted: np.ndarray) -> np.ndarray:
        terms = self.joint.terms(state)
        return terms[:, 0] if self.joint.series is None else terms[:, is_counted].sum(axis=1)

    def _swept(self, fit: _Fit, cells: np.ndarray, *, draws_anew: bool) -> tuple[State, np.ndarray]:
        """Return the state with y' in some inner cells, and their score."""
        rng, sampled = _generator(fit.state, cells), fit.state.y
        state, is_counted = fit.state.with_values(cells, fit.y[cells]), fit.is_counted.copy()
        scores = self._total(state, is_counted)
        # Each cell is drawn without regard to the steps of the cells that are still to be drawn.
        is_counted[cells] = False
        for wave in self.roles.waves(cells):
            found = self.joint.conditionals(state, wave, is_counted)
            values = found.draws(1, rng)[0] if draws_anew else sampled[:, wave]
            scores = scores + found.at(values).sum(axis=1)
            state = state.with_values(wave, values)
        return state, scores - self._total(state, fit.is_counted)

    def redrawn(self, parameters: np.ndarray, target: Target) -> np.ndarray:
        """Draw the cells that a target imputes, one after another, at each of some parameters."""
        y, known = self.observed(target.data), self.known_cells(target)
        imputed, zeros = self.roles.imputed(known), np.zeros(len(parameters))
        state = State(parameters, np.tile(y, (len(parameters), 1)), target.data)
        fit = _Fit(state, y, known, known | imputed, zeros, zeros)
        with np.errstate(all="ignore"):
            return self._swept(fit, np.flatnonzero(imputed), draws_anew=True)[0].y[:, imputed]

    @np.errstate(all="ignore")
    def evaluate(self, draws: np.ndarray, target: Target, units: Ragged) -> Densities:
        """Evaluate the densities, on the modelled scale."""
        fit = self._fit(draws, target)
        known = fit.likelihood
        if target.beta:
            known = known - self._scores(fit, self._cells(Ragged.of([target.unit])))[:, 0]
        return Densities(
            *map(without_nan, (fit.prior, known, self._scores(fit, self._cells(units))))
        )

    def _scores(self, fit: _Fit, units: Ragged) -> np.ndarray:
        scores = np.empty((len(fit.prior), len(units)))
        alone, plain = self._simple_units(fit, units)
        if plain.any():
            steps = units.take(np.flatnonzero(plain))
            scores[:, plain] = sum_by_unit(
                self.joint.terms(fit.state)[:, steps.values], steps.offsets
            )
        if alone.any():
            cells = units.take(np.flatnonzero(alone)).values
            scores[:, alone] = self.joint.each_given_the_rest(
                fit.state, cells, fit.is_counted, fit.y
            )
        for unit in np.flatnonzero(~alone & ~plain).tolist():
            scores[:, unit] = self._score(fit, units[unit])
        return scores

    def _simple_units(self, fit: _Fit, units: Ragged) -> tuple[np.ndarray, np.ndarray]:
        """Flag the units of one cell that the fit counts, and those that score just their steps."""
        n_counted = np.bincount(units.owners, fit.is_counted[units.values], len(units))
        if self.roles.is_forecast:
            return np.zeros(len(units), bool), n_counted == units.sizes
        return (units.sizes == 1) & (n_counted == 1), np.zeros(len(units), bool)

    def _score(self, fit: _Fit, unit: np.ndarray) -> np.ndarray:
        """Score a unit's inner cells, and then the cells that are ahead, given those."""
        inner, ahead, gap = self.roles.of_unit(unit, fit.known)
        scores, state = np.zeros(len(fit.prior)), fit.state.with_values(unit, fit.y[unit])
        if inner.size:
            scores += self._swept(_without(fit, ahead), inner, draws_anew=fit.known[inner].any())[1]
        rng, nothing = _generator(state, unit), np.zeros(len(fit.y), bool)
        for wave in self.roles.waves(gap):
            state = state.with_values(
                wave, self.joint.conditionals(state, wave, nothing).draws(1, rng)[0]
            )
        return scores + (self.joint.terms(state)[:, ahead].sum(axis=1) if ahead.size else 0)

    @np.errstate(all="ignore")
    def forecast(
        self, draws: np.ndarray, target: Target, units: Ragged, repeats: int, seed: int
    ) -> list[Forecast]:
        """Predict each cell given the others or, if it is ahead, by drawing the steps up to it."""
        fit, cells, rng = self._fit(draws, target), self._cells(units), np.random.default_rng(seed)
        n_classes, nothing = len(self.responses[0].classes), np.zeros(len(fit.y), bool)
        means = np.full((len(draws), len(cells.values), n_classes or 1), np.nan)
        samples = np.full((repeats, *means.shape[:2]), np.nan)

        def predict(
            state: State, wave: np.ndarray, is_counted: np.ndarray, among: np.ndarray
        ) -> State:
            """Fill in the entries in a mask that are for some cells. Put a draw in each cell."""
            entries = np.flatnonzero(among & np.isin(cells.values, wave))
            at, drawn = np.searchsorted(wave, cells.values[entries]), []
            for some in chunks(len(draws), len(wave)):
                found = self.joint.conditionals(state.take(some), wave, is_counted)
                table, values = found.table, found.draws(repeats, rng)
                centres = table.probabilities(n_classes) if n_classes else table.means()
                means[some, entries] = centres.reshape(*found.shape, -1)[:, at]
                samples[:, some, entries] = values[..., at]
                drawn.append(values[0])
            return state.with_values(wave, np.concatenate(drawn))

        def predict_together(fit: _Fit, among: np.ndarray) -> None:
            wanted = np.isin(np.arange(len(fit.y)), cells.values[among])
            if (counted := np.flatnonzero(wanted & fit.is_counted)).size:
                predict(
                    fit.state, counted, nothing if self.roles.is_forecast else fit.is_counted, among
                )
            state = fit.state
            is_unknown = self.roles.ahead(fit.is_counted) | (wanted & ~fit.is_counted)
            for wave in self.roles.waves(np.flatnonzero(is_unknown & ~self.roles.ahead(wanted))):
                state = predict(state, wave, nothing, among)

        # A unit of several known cells is first taken out of the fit, as it is for its score.
        n_known = np.bincount(cells.owners, fit.known[cells.values], len(cells))
        predict_together(fit, (n_known < 2)[cells.owners])
        for unit in np.flatnonzero(n_known >= 2).tolist():
            inner, ahead, _ = self.roles.of_unit(cells[unit], fit.known)
            lacking = _without(fit, ahead)
            state = self._swept(lacking, inner, draws_anew=True)[0] if inner.size else fit.state
            predict_together(replace(lacking, state=state), cells.owners == unit)
        if not n_classes:
            return self._symmetric_forecast(units, means[..., 0], samples, target.data)
        (part,), chosen = self.parts, self.elements(units)
        return [
            Forecast(chosen.owners, part.rows[chosen.values], part.y[chosen.values, 0], means, None)
        ]


def _without(fit: _Fit, cells: np.ndarray) -> _Fit:
    """Stop counting the steps of some cells."""
    return replace(fit, is_counted=fit.is_counted & ~np.isin(np.arange(len(fit.y)), cells))


def _generator(state: State, cells: np.ndarray) -> np.random.Generator:
    """Seed by the draws, so that a unit's weights and its predictions rest on the same values."""
    return np.random.default_rng([zlib.crc32(state.parameters.tobytes()), *np.sort(cells)])

"""An observed ``pm.AR`` or ``pm.GaussianRandomWalk``, split into one-step terms."""

from collections.abc import Iterator
from dataclasses import replace
from math import prod

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Variable

from bayescv.backend.compiled.at_draws import AtDraws
from bayescv.backend.graphs import Inputs
from bayescv.backend.likelihoods.conditionals import normal_density
from bayescv.backend.likelihoods.factorised import Factorised
from bayescv.backend.reading.parts import Part
from bayescv.backend.reading.series import Recurrence
from bayescv.engine.protocol import Densities, Forecast, Target
from bayescv.errors import BayesCVError
from bayescv.records import Plan, Ragged


class Autoregressive(Factorised):
    """One series, or a panel of them, whose elements are the cells in C order."""

    def __init__(self, inputs: Inputs, part: Part, n_rows: int, prior: Variable) -> None:
        assert part.term.value is not None
        assert part.family is not None
        series = Recurrence.of(part.term.distribution, inputs)
        (count, length), order = series.shape, series.order
        self._length, self._order, y = length, order, part.term.value.reshape(series.shape)
        lags = [series.rho[:, j, None] * y[:, order - 1 - j : length - 1 - j] for j in range(order)]
        steps = pm.logp(pm.Normal.dist(series.drift + sum(lags), series.sigma), y[:, order:])
        starts = pm.logp(series.initial, y[:, :order].reshape(inputs.shape_of(series.initial)))
        first = pt.zeros((count, order))[:, -1].set(starts.reshape((count, -1)).sum(axis=1))
        terms = pt.concatenate([first, steps], axis=1).ravel()
        super().__init__(inputs, [part], n_rows, prior, [prior], [terms])
        unknown = pt.full((count, order), np.nan)
        table = [y, unknown, series.drift, unknown, series.sigma, series.rho]
        self._recurrence = AtDraws(inputs, [pt.concatenate(table, axis=1)])
        self._by_series, self.responses = self.rows.reshape(series.shape), (part.family.response,)

    def reads(self) -> np.ndarray:
        """Return the pairs (reader, source) of rows that make each series a chain."""
        return np.column_stack([self._by_series[:, 1:].ravel(), self._by_series[:, :-1].ravel()])

    def check_origins(self, plan: Plan) -> None:
        """Refuse to score values that have too few known ones before them."""
        for fold in range(plan.n_folds):
            if not plan.train(fold)[self._by_series[:, self._order - 1 :]].any():
                raise BayesCVError(
                    f"{self.parts[0].term.name!r} has {self._order} lags, so each fold must train "
                    f"on at least {self._order} values. Raise min_train."
                )

    def can_temper(self, target: Target) -> bool:
        """Say whether the unit follows the training rows directly, as one-step terms need."""
        return not self._skipping(target, self.elements(Ragged.of([target.unit])))

    def evaluate(self, draws: np.ndarray, target: Target, units: Ragged) -> Densities:
        """Evaluate the densities, integrating over any values between the known ones and a unit."""
        densities, chosen = super().evaluate(draws, target, units), self.elements(units)
        if not (skipping := self._skipping(target, chosen)):
            return densities
        values, scores = self._values(draws, target), densities.scores.copy()
        scores[:, skipping] = 0
        for unit in skipping:
            for series, _, times, origin in self._stretches(target, chosen[unit]):
                mean, loadings = _project(values[:, series], self._length, origin, times)
                error = values[:, series, times] - mean
                scores[:, unit] += normal_density(error, loadings @ loadings.swapaxes(-1, -2))
        return replace(densities, scores=scores)

    def forecast(
        self, draws: np.ndarray, target: Target, units: Ragged, repeats: int, seed: int
    ) -> list[Forecast]:
        """Predict each unit from the known values before it, and never from held-out lags."""
        values, chosen = self._values(draws, target), self.elements(units)
        mean, sd = np.full((2, len(draws), len(chosen.values)), np.nan)
        for unit in range(len(chosen)):
            for series, places, times, origin in self._stretches(target, chosen[unit]):
                if origin >= self._order:
                    slots = chosen.offsets[unit] + places
                    mean[:, slots], loadings = _project(
                        values[:, series], self._length, origin, times
                    )
                    sd[:, slots] = np.linalg.norm(loadings, axis=-1)
        noise = np.random.default_rng(seed).standard_normal((repeats, *mean.shape))
        return self._symmetric_forecast(units, mean, mean + sd * noise, target.data)

    def _values(self, draws: np.ndarray, target: Target) -> np.ndarray:
        """Return, by draw and series, its values, drifts, scales and coefficients end to end."""
        shape = len(self._by_series), 3 * self._length + self._order
        return self._recurrence(draws, np.arange(prod(shape)), target.data).reshape(-1, *shape)

    def _stretches(
        self, target: Target, elements: np.ndarray
    ) -> Iterator[tuple[int, np.ndarray, np.ndarray, int]]:
        """Yield each series of a unit, its places in the unit, its times, and its origin.

        The origin is the first time that is unknown when those times are predicted.
        """
        owners, times = np.divmod(elements, self._length)
        for series in np.unique(owners).tolist():
            places = np.flatnonzero(owners == series)
            first = times[places].min()
            earlier = np.flatnonzero(target.train[self._by_series[series, :first]])
            yield series, places, times[places], int(earlier[-1] + 1 if earlier.size else first)

    def _skipping(self, target: Target, chosen: Ragged) -> list[int]:
        """List the held-out units that are separated from the known values, or have holes."""
        held = np.unique(chosen.owners[~target.train[self.rows[chosen.values]]]).tolist()
        return [
            unit
            for unit in held
            if any(
                times.max() + 1 - origin > len(times)
                for _, _, times, origin in self._stretches(target, chosen[unit])
            )
        ]


def _project(
    values: np.ndarray, length: int, origin: int, times: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Run the recurrence from the origin. Return the means, and the loadings on each noise."""
    y, drift, sigma, rho = np.split(values, length * np.arange(1, 4), axis=1)
    order, steps = rho.shape[1], times.max() + 1 - origin
    # Column 0 follows the mean, and column k the effect of the k-th noise.
    paths = np.zeros((len(y), order + steps, 1 + steps))
    paths[:, :order, 0] = y[:, origin - order : origin]
    for k in range(steps):
        paths[:, order + k] = np.einsum("sj,sjc->sc", rho[:, ::-1], paths[:, k : k + order])
        paths[:, order + k, 0] += drift[:, origin + k]
        paths[:, order + k, 1 + k] = sigma[:, origin + k]
    wanted = paths[:, order + times - origin]
    return wanted[..., 0], wanted[..., 1:]

"""Reduce draws of the responses to the compact form that results keep."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

import numpy as np

from bayescv.engine.exact import LIFETIMES, Mixture
from bayescv.engine.execution.workers import Cores
from bayescv.engine.monte_carlo import CACHED_CELLS
from bayescv.engine.protocol import Forecast, Model, Target
from bayescv.records import Predictive, Ragged, Response, n_levels, quantile_levels

# A mean counts as existing if all but this share of the posterior has one.
_MAX_UNDEFINED = 0.1
# The error of a mean is kept for this many batches: enough for an error bar, and small to save.
_REPLICATES = 8

Predictions = tuple[Predictive, ...]
"""The predictions of one fit, for each response."""


@dataclass(frozen=True, eq=False)
class Drawn:
    """Each response of some units, drawn at some draws of the parameters."""

    model: Model
    draws: np.ndarray
    forecasts: list[Forecast]

    def summarise(
        self,
        scorings: np.ndarray,
        log_weights: np.ndarray | None = None,
        cores: Cores | None = None,
        *,
        only: np.ndarray | None = None,
        errors: bool = True,
    ) -> Predictions:
        """Summarise each response.

        Parameters
        ----------
        scorings
            The scoring of each unit.
        log_weights
            Of shape (draws, units) or (draws, 1). By default the draws count equally.
        cores
        only
            The scorings to keep. By default, all.
        errors
            Whether to keep the Monte Carlo errors of the means, and to take PIT values and
            survival curves from the distribution function. Training data need neither.
        """
        weights = np.ones((len(self.draws), 1)) if log_weights is None else _truncated(log_weights)
        levels, replicates = n_levels(self.model.n_values), _REPLICATES if errors else 0
        n_values, found = self.model.n_values if errors else 0, []
        for response, forecast in zip(self.model.responses, self.forecasts, strict=True):
            summary = _summarise(
                response,
                forecast,
                weights,
                scorings,
                levels,
                replicates,
                cores or Cores(),
                n_values,
            )
            found.append(summary if only is None else take(summary, np.isin(summary.scoring, only)))
        return tuple(found)


def thinning(n_draws: int, n_values: int) -> np.ndarray:
    """Choose the parameter draws to predict from: at most 4,000, and fewer for large data."""
    count = min(n_draws, int(np.clip(5e6 // n_values, 50, 4000)))
    return np.linspace(0, n_draws - 1, count).astype(int)


def predicting_draws(model: Model, n_draws: int) -> np.ndarray:
    """Choose the draws of a fit to predict from.

    If each value takes an integral, that is as many as for 25 times the data, and at most 400.
    """
    if model.has_dear_predictions:
        return thinning(n_draws, 25 * max(model.n_values, 500))
    return thinning(n_draws, model.n_values)


def n_repeats(n_draws: int, n_values: int) -> int:
    """Say how often to draw each response at each parameter draw.

    That makes 8,000 samples of each value for small data, falling to 400, and to 100 for the
    largest data, where more would not fit in memory.
    """
    samples = max(np.clip(8e7 // n_values, 100, 400), min(8000, 4e5 // n_values))
    return max(1, int(samples // n_draws))


def draw_responses(
    model: Model, draws: np.ndarray, target: Target, units: Ragged, seed: int, n_values: int = 0
) -> Drawn:
    """Draw the responses of some units, as often as suits so many values: by default, all."""
    repeats = n_repeats(len(draws), n_values or model.n_values)
    return Drawn(model, draws, model.forecast(draws, target, units, repeats, seed))


def summarise_draws(response: Response, forecast: Forecast, levels: int) -> Predictive:
    """Summarise equally weighted draws that came from outside the engine."""
    n_draws, scorings = len(forecast.expectation), np.arange(len(forecast.y))
    replicates = _REPLICATES if n_draws >= _REPLICATES else 0
    weights = np.ones((n_draws, 1))
    return _summarise(response, forecast, weights, scorings, levels, replicates, Cores())


def _truncated(log_weights: np.ndarray) -> np.ndarray:
    """Cap weights at the square root of their number times their mean (Ionides 2008)."""
    weights = log_weights - log_weights.max(axis=0)
    np.exp(weights, out=weights)
    return np.minimum(weights, weights.mean(axis=0) * np.sqrt(len(weights)), out=weights)


def _summarise(
    response: Response,
    forecast: Forecast,
    weights: np.ndarray,
    scorings: np.ndarray,
    levels: int,
    replicates: int,
    cores: Cores,
    n_values: int = 0,
) -> Predictive:
    """Summarise one response. Given the size of the data, use its distribution function."""
    per_value = len(weights) * (1 if forecast.samples is None else len(forecast.samples))
    width = max(1, CACHED_CELLS // per_value)

    def summarise_chunk(first: int) -> tuple[np.ndarray, ...]:
        at = slice(first, first + width)
        own, y = weights[:, forecast.unit[at]] if weights.shape[1] > 1 else weights, forecast.y[at]
        expectation, deviations = _expectation(forecast.expectation[:, at], own, replicates)
        if forecast.samples is None:
            spread = _classes(expectation, own, y, 0 if response.classes else levels)
        else:
            is_count = response.kind == "count"
            quantiles, ess, pit = _quantiles(forecast.samples[..., at], own, y, levels, is_count)
            if forecast.family and n_values:
                exact = Mixture(forecast, at, own, n_values)
                pit = exact.pit(pit, is_count=is_count)
                if forecast.family in LIFETIMES or (response.censoring and not is_count):
                    quantiles = exact.quantiles(quantiles)
            with np.errstate(all="ignore"):
                offsets = (quantiles[:, 1:] - quantiles[:, :1]).astype(np.float32)
            spread = quantiles[:, 0].copy(), offsets, ess, pit.astype(np.float32)
        return expectation, deviations, *spread

    chunks = cores.map(summarise_chunk, range(0, max(len(forecast.y), 1), width))
    expectation, deviations, *spread = map(np.concatenate, zip(*chunks, strict=True))
    scoring, row = scorings[forecast.unit].astype(np.int32), forecast.row.astype(np.int32)
    source = np.zeros(len(row), np.int32)
    return Predictive(response, scoring, row, forecast.y, expectation, deviations, source, *spread)


def _expectation(
    values: np.ndarray, weights: np.ndarray, replicates: int
) -> tuple[np.ndarray, np.ndarray]:
    """Average (draws, n, classes) values, and split the error of the average among batches."""
    is_defined, weights = np.isfinite(values), weights[..., None]
    least_total = (1 - _MAX_UNDEFINED) * weights.sum(axis=0)
    if not is_defined.all():
        values, weights = np.where(is_defined, values, 0), np.where(is_defined, weights, 0)
    edges = np.linspace(0, len(values), max(replicates, 1), endpoint=False).astype(int)
    sums, totals = np.add.reduceat(weights * values, edges), np.add.reduceat(weights, edges)
    total = np.where(totals.sum(axis=0) < least_total, np.nan, totals.sum(axis=0))
    mean = sums.sum(axis=0) / total
    if not replicates:
        return mean, np.empty((len(mean), 0, mean.shape[1]), np.float32)
    errors = (sums - mean * totals) / total * replicates / np.sqrt(replicates - 1)
    with np.errstate(over="ignore"):
        return mean, errors.swapaxes(0, 1).astype(np.float32)


def _quantiles(
    samples: np.ndarray, weights: np.ndarray, y: np.ndarray, count: int, is_count: bool
) -> tuple[np.ndarray, ...]:
    """Return the median followed by the quantiles, the effective number of draws and the PIT."""
    values, mass, is_unusable = _sorted_samples(samples, weights)
    size, entry = values.shape[1], np.arange(len(values))[:, None]
    cumulative, own = np.cumsum(mass, axis=1), np.arange(len(mass))[:, None]
    are_below = values < y[:, None], values <= y[:, None]
    n_below = np.column_stack([each.sum(axis=1) for each in are_below])
    pit = np.where(n_below > 0, cumulative[own, n_below - 1], 0)

    levels = np.append(0.5, quantile_levels(count))
    knots = cumulative if is_count else cumulative - mass / 2
    # Shifting each row by twice its number makes one search serve them all.
    upper = np.searchsorted((knots + 2 * own).ravel(), levels + 2 * own) - size * own
    lower, upper = np.maximum(upper - 1, 0), np.minimum(upper, size - 1)
    quantiles = values[entry, upper]
    with np.errstate(all="ignore"):
        if not is_count:
            share = (knots[own, upper] - levels) / (knots[own, upper] - knots[own, lower])
            quantiles -= np.where(lower < upper, share * (quantiles - values[entry, lower]), 0)
        quantiles[is_unusable], pit[is_unusable] = np.nan, np.nan
    ess = np.broadcast_to(1 / np.einsum("ns,ns->n", mass, mass), len(y))
    return quantiles, ess.astype(np.float32), pit


def _sorted_samples(samples: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return a row of sorted samples for each entry, their masses, and the entries with too few.

    Where every sample counts equally, one row of masses serves all the entries.
    """
    repeats, n_draws, n = samples.shape
    values = np.array(samples.reshape(repeats * n_draws, n).T, order="C")
    if not weights.size or np.ptp(weights) == 0:
        values.sort(axis=1)
        mass = np.ones((1, values.shape[1]))
    else:
        order = np.argsort(values, axis=1)
        values = np.take_along_axis(values, order, axis=1)
        mass = np.take_along_axis(np.tile(weights.T, repeats), order, axis=1)
    is_unusable = np.zeros(n, bool)
    if np.isnan(values[:, -1]).any():  # Draws that failed are NaN, which sorts last.
        is_missing = np.isnan(values)
        is_unusable = is_missing.mean(axis=1) > _MAX_UNDEFINED
        mass = np.where(is_missing & ~is_unusable[:, None], 0, mass)
        values = np.fmax.accumulate(values, axis=1)
    return values, mass / mass.sum(axis=1, keepdims=True), is_unusable


def _classes(
    probabilities: np.ndarray, weights: np.ndarray, y: np.ndarray, levels: int
) -> tuple[np.ndarray, ...]:
    """Return the median, offsets, effective draws and PIT of classes, or of no prediction."""
    codes = np.arange(probabilities.shape[1])
    pit = np.column_stack(
        [(probabilities * below).sum(axis=1) for below in (codes < y[:, None], codes <= y[:, None])]
    )
    ess = np.broadcast_to(weights.sum(axis=0) ** 2 / (weights**2).sum(axis=0), len(y))
    nothing = np.full((len(y), levels), np.nan, np.float32)
    return np.full(len(y), np.nan), nothing, ess.astype(np.float32), pit.astype(np.float32)


def _arrays(predictive: Predictive) -> dict[str, np.ndarray]:
    values = {field.name: getattr(predictive, field.name) for field in fields(Predictive)}
    return {name: value for name, value in values.items() if isinstance(value, np.ndarray)}


def take(predictive: Predictive, entries: np.ndarray) -> Predictive:
    """Keep some entries, given by position or as a mask."""
    return replace(predictive, **{name: a[entries] for name, a in _arrays(predictive).items()})


def gather(by_fit: Sequence[Predictions]) -> Predictions:
    """Join the predictions of several fits in order of scoring. The first to predict one counts."""
    gathered = []
    for parts in zip(*by_fit, strict=True):
        arrays = [_arrays(part) for part in parts]
        joined = {name: np.concatenate([each[name] for each in arrays]) for name in arrays[0]}
        source = np.repeat(np.arange(len(parts), dtype=np.int32), [len(p.y) for p in parts])
        _, first, scoring = np.unique(joined["scoring"], return_index=True, return_inverse=True)
        wanted = np.flatnonzero(source == source[first][scoring])
        order = wanted[np.argsort(scoring[wanted], kind="stable")]
        gathered.append(take(replace(parts[0], **joined | {"source": source}), order))
    return tuple(gathered)

"""Reduce draws of the responses to the compact form that results keep."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

import numpy as np

from bayescv.engine.protocol import Forecast, Refitter, Target
from bayescv.records import Predictive, Ragged, Response, n_levels, quantile_levels

_BLOCK = 500_000
_MAX_UNDEFINED = 0.1  # A mean counts as existing if all but this share of the posterior has one.
_REPLICATES = 8

Predictions = tuple[Predictive, ...]
Piece = tuple[Predictions, np.ndarray | None]
"""One fit's predictions, with the mask of the scorings to take from it, or None for all."""


@dataclass(frozen=True, eq=False)
class Drawn:
    """Forecasts for some units, at a thinned set of parameter draws."""

    responses: tuple[Response, ...]
    draws: np.ndarray
    forecasts: list[Forecast]
    n_levels: int

    def summarise(
        self, scorings: np.ndarray, log_weights: np.ndarray | None = None, *, errors: bool = True
    ) -> Predictions:
        """Summarise each response, under weights of shape (draws, units) or (draws, 1)."""
        weights = np.ones((len(self.draws), 1)) if log_weights is None else _truncated(log_weights)
        replicates = _REPLICATES if errors else 0
        return tuple(
            _summarise(response, forecast, weights, scorings, self.n_levels, replicates)
            for response, forecast in zip(self.responses, self.forecasts, strict=True)
        )


def thinning(n_draws: int, n_values: int) -> np.ndarray:
    """Choose the parameter draws to predict from: fewer as the data grow."""
    count = min(n_draws, int(np.clip(5e6 // n_values, 50, 4000)))
    return np.linspace(0, n_draws - 1, count).astype(int)


def draw(refitter: Refitter, draws: np.ndarray, target: Target, units: Ragged, seed: int) -> Drawn:
    """Draw the responses of some units, at each parameter draw as often as the size allows."""
    size = refitter.n_values
    samples = max(min(400, max(100, 8e7 // size)), min(8000, 4e5 // size))
    forecasts = refitter.forecast(draws, target, units, max(1, int(samples // len(draws))), seed)
    return Drawn(refitter.responses, draws, forecasts, n_levels(size))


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
) -> Predictive:
    per_value = len(weights) * (1 if forecast.samples is None else len(forecast.samples))
    width, pieces = max(1, _BLOCK // per_value), []
    for first in range(0, max(len(forecast.y), 1), width):
        at = slice(first, first + width)
        own = weights[:, forecast.unit[at]] if weights.shape[1] > 1 else weights
        expectation, deviations = _expectation(forecast.expectation[:, at], own, replicates)
        if forecast.samples is not None:
            spread = _quantiles(
                forecast.samples[..., at], own, forecast.y[at], levels, response.kind == "count"
            )
        else:
            spread = _classes(expectation, own, forecast.y[at], 0 if response.classes else levels)
        pieces.append((expectation, deviations, *spread))
    expectation, deviations, median, offsets, ess, pit = map(
        np.concatenate, zip(*pieces, strict=True)
    )
    scoring, row = scorings[forecast.unit].astype(np.int32), forecast.row.astype(np.int32)
    source = np.zeros(len(row), np.int32)
    return Predictive(
        response,
        scoring,
        row,
        forecast.y,
        expectation,
        deviations,
        source,
        median,
        offsets,
        ess,
        pit,
    )


def _expectation(
    values: np.ndarray, weights: np.ndarray, replicates: int
) -> tuple[np.ndarray, np.ndarray]:
    """Average (draws, n, classes) values, and split the error of the average among batches."""
    defined = np.isfinite(values)
    weighted = np.where(defined, weights[..., None], 0)
    values, total = np.where(defined, values, 0), weighted.sum(axis=0)
    total[total < (1 - _MAX_UNDEFINED) * weights.sum(axis=0)[:, None]] = np.nan
    mean = (weighted * values).sum(axis=0) / total
    if not replicates:
        return mean, np.empty((len(mean), 0, mean.shape[1]), np.float32)
    edges = np.linspace(0, len(values), replicates, endpoint=False).astype(int)
    errors = np.add.reduceat(weighted * (values - mean), edges) / total
    with np.errstate(over="ignore"):
        return mean, (errors.swapaxes(0, 1) * replicates / np.sqrt(replicates - 1)).astype(
            np.float32
        )


def _quantiles(
    samples: np.ndarray, weights: np.ndarray, y: np.ndarray, count: int, is_count: bool
) -> tuple[np.ndarray, ...]:
    """Return the median, the quantiles about it, the effective number of draws and the PIT."""
    values = (
        np.ascontiguousarray(samples.reshape(-1, samples.shape[-1]).T)
        if len(y)
        else np.empty((0, 1))
    )
    n, size = values.shape
    if np.ptp(weights) == 0 if weights.size else True:
        values = np.sort(values, axis=1)
        mass = np.ones_like(values)
    else:
        order = np.argsort(values, axis=1)
        values = np.take_along_axis(values, order, axis=1)
        mass = np.take_along_axis(
            np.broadcast_to(weights.T, (n, len(weights))), order % len(weights), 1
        )
    failed = np.isnan(values[:, -1])
    unusable = np.zeros(n, bool)
    if failed.any():
        missing = np.isnan(values)
        unusable = missing.mean(axis=1) > _MAX_UNDEFINED
        mass[missing & ~unusable[:, None]] = 0
        values = np.fmax.accumulate(values, axis=1)
    mass /= mass.sum(axis=1, keepdims=True)
    cumulative, rows = np.cumsum(mass, axis=1), np.arange(n)[:, None]
    pit = np.column_stack(
        [
            np.where(below, mass, 0).sum(axis=1)
            for below in (values < y[:, None], values <= y[:, None])
        ]
    )
    levels = np.append(0.5, quantile_levels(count))
    knots = cumulative if is_count else cumulative - mass / 2
    # Shifting each row by twice its number makes one search serve them all.
    upper = np.searchsorted((knots + 2 * rows).ravel(), levels + 2 * rows) - size * rows
    lower, upper = np.maximum(upper - 1, 0), np.minimum(upper, size - 1)
    quantiles = values[rows, upper]
    with np.errstate(all="ignore"):
        if not is_count:
            share = (knots[rows, upper] - levels) / (knots[rows, upper] - knots[rows, lower])
            quantiles -= np.where(lower < upper, share * (quantiles - values[rows, lower]), 0)
        quantiles[unusable], pit[unusable] = np.nan, np.nan
        offsets = (quantiles[:, 1:] - quantiles[:, :1]).astype(np.float32)
    ess = 1 / np.einsum("ns,ns->n", mass, mass)
    return quantiles[:, 0].copy(), offsets, ess.astype(np.float32), pit.astype(np.float32)


def _classes(
    probabilities: np.ndarray, weights: np.ndarray, y: np.ndarray, levels: int
) -> tuple[np.ndarray, ...]:
    """Return what ``_quantiles`` does, for class probabilities or for no prediction at all."""
    codes = np.arange(probabilities.shape[1])
    pit = np.column_stack(
        [(probabilities * below).sum(axis=1) for below in (codes < y[:, None], codes <= y[:, None])]
    )
    ess = np.broadcast_to(weights.sum(axis=0) ** 2 / (weights**2).sum(axis=0), len(y))
    nothing = np.full((len(y), levels), np.nan, np.float32)
    return np.full(len(y), np.nan), nothing, ess.astype(np.float32), pit.astype(np.float32)


def gather(pieces: Sequence[Piece]) -> Predictions:
    """Join the predictions of several fits, in order of scoring."""
    names = [field.name for field in fields(Predictive) if field.name != "response"]
    gathered = []
    for parts in zip(*(predictions for predictions, _ in pieces), strict=True):
        numbered = [
            replace(part, source=np.full_like(part.source, i)) for i, part in enumerate(parts)
        ]
        wanted = np.concatenate(
            [
                np.ones(len(part.y), bool) if mask is None else mask[part.scoring]
                for part, (_, mask) in zip(parts, pieces, strict=True)
            ]
        )
        scoring = np.concatenate([part.scoring for part in parts])
        order = np.flatnonzero(wanted)[np.argsort(scoring[wanted], kind="stable")]
        joined = {
            name: np.concatenate([getattr(part, name) for part in numbered])[order]
            for name in names
        }
        gathered.append(Predictive(parts[0].response, **joined))
    return tuple(gathered)

"""Sampling error: what would change with another data set of this size."""

from dataclasses import dataclass

import numpy as np

from bayescv.records import Plan


@dataclass(frozen=True)
class Spread:
    """The standard error of a total, and the degrees of freedom behind it."""

    se: float
    df: float


def clusters(plan: Plan) -> np.ndarray:
    """Return, from 0, the independent observation that each unit is in, or its turn in time."""
    if plan.cluster is not None:
        return np.unique(plan.cluster, return_inverse=True)[1]
    if plan.predicts == "future":
        first_scoring = np.unique(plan.unit, return_index=True)[1]
        return first_scoring.argsort().argsort()
    return np.arange(plan.n_units)


def independent_units(plan: Plan) -> int:
    """Count the groups, rows or forecast windows that share no data."""
    return -(-(int(clusters(plan).max()) + 1) // (plan.overlap + 1))


def spread(plan: Plan, totals: np.ndarray, counts: np.ndarray) -> Spread:
    """Estimate the error of ``totals.sum()``, where unit k holds ``counts[k]`` observations.

    It is ``counts.sum()`` times the error of the mean, so the mere sizes of groups add nothing.
    """
    cluster = clusters(plan)
    present = np.bincount(cluster, counts) > 0
    n = int(present.sum())
    if n < 2 or not np.isfinite(totals).all():
        return Spread(np.nan, max(n - 1, 0))
    residuals = np.bincount(cluster, totals - counts * totals.sum() / counts.sum())[present]
    scale = np.abs(residuals).max() or 1  # A hopeless model's scores can overflow when squared.
    residuals /= scale
    variance = residuals @ residuals * n / (n - 1)
    if plan.predicts != "future":
        return Spread(float(scale * np.sqrt(variance)), n - 1)
    serial, lags = serial_variance(residuals, plan.overlap)
    return Spread(float(scale * np.sqrt(max(variance, serial))), max(n / (2 * lags + 1) - 1, 1))


def standard_error(plan: Plan, values: np.ndarray) -> float:
    """Return the standard error of the sum of one value for each unit."""
    return spread(plan, np.asarray(values, dtype=float), np.ones(plan.n_units)).se


def serial_variance(residuals: np.ndarray, overlap: int) -> tuple[float, int]:
    """Return the variance of a series' sum, and how many lags of it are correlated.

    Autocovariances are added through the overlap, and on for as long as they are positive. The
    divisor undoes the bias from subtracting the mean (Harvey, Leybourne and Newbold, 1997).
    """
    n = len(residuals)
    covariances = np.fft.irfft(np.abs(np.fft.rfft(residuals, 2 * n)) ** 2)[: n // 3 + 1]
    lags = overlap + int(np.append(covariances[overlap + 1 :] > 0, False).argmin())
    lags = min(lags, len(covariances) - 1)
    total = covariances[0] + 2 * covariances[1 : lags + 1].sum()
    return total / ((1 - lags / n) * (1 - (lags + 1) / n)), lags

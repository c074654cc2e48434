"""Held-out quantile residuals, and the prediction that they can fairly be set against.

An observation's quantile residual is the normal score of its PIT value, so it is a standard normal
if the model is right. A discrete or censored value gives only a range of PIT values. A plot draws
one at random, and a test averages over the range, which adds no noise.

References
----------
Dunn and Smyth (1996), Randomized quantile residuals.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy  # It loads scipy.stats, which is slow, only on use.
from scipy.special import ndtri

from bayescv.comparison.distributions import distributions
from bayescv.comparison.evaluation import leads
from bayescv.comparison.predictions import at_lead, calibratable, pit_range
from bayescv.errors import BayesCVError
from bayescv.records import Predictive, Record
from bayescv.records.dependence import reciprocity

# Single precision cannot hold a PIT value much nearer to 1. Its normal score is 4.75.
_EDGE = 1e-6
FEW_VALUES = 12
"""A covariate with no more values than this is taken as categories."""
MEAN_SIZE = np.sqrt(2 / np.pi)
"""The mean absolute value of a standard normal."""


@dataclass(frozen=True, eq=False)
class Residuals:
    """Some held-out predictions of one response, beside what was observed.

    Attributes
    ----------
    record, predictive
    entries : ndarray of int
        The entries of ``predictive`` that are used.
    """

    record: Record
    predictive: Predictive
    entries: np.ndarray

    @property
    def row(self) -> np.ndarray:
        """The data row of each residual."""
        return self.predictive.row[self.entries]

    @property
    def y(self) -> np.ndarray:
        """The observed values."""
        return self.predictive.y[self.entries]

    @property
    def unit(self) -> np.ndarray:
        """The unit of each residual."""
        return self.record.plan.unit[self.predictive.scoring[self.entries]]

    @cached_property
    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The least and the greatest PIT value that each observation may have."""
        low, high = (each[self.entries] for each in pit_range(self.predictive))
        # A value beyond all the predictive draws lies anywhere in the tail that they leave.
        tail = np.maximum(1 / (self.predictive.ess[self.entries] + 1.0), _EDGE)
        return np.where(low >= 1, 1 - tail, low), np.where(high <= 0, tail, high)

    def drawn(self) -> np.ndarray:
        """Return the residuals, each drawn at random from its range."""
        low, high = self.bounds
        return _normal_score(np.random.default_rng(0).uniform(low, np.maximum(low, high)))

    @cached_property
    def shift(self) -> np.ndarray:
        """The mean of each residual over its range. It is positive if the prediction is too low."""
        low, high = self.bounds
        return self._average(_height(low) - _height(high), _normal_score((low + high) / 2))

    @cached_property
    def spread(self) -> np.ndarray:
        """The same for the residual's size, less its due. Positive means too narrow."""
        low, high = self.bounds
        below = _height(np.minimum(high, 0.5)) - _height(np.minimum(low, 0.5))
        above = _height(np.maximum(low, 0.5)) - _height(np.maximum(high, 0.5))
        return self._average(below + above, np.abs(_normal_score((low + high) / 2))) - MEAN_SIZE

    def share_below(self, level: float) -> np.ndarray:
        """Return the chance that each PIT value is below a level."""
        low, high = self.bounds
        return self._average(np.clip(level, low, high) - low, 1.0 * (low < level))

    def _average(self, integral: np.ndarray, at_point: np.ndarray) -> np.ndarray:
        low, high = self.bounds
        return np.divide(integral, high - low, out=at_point, where=high - low > _EDGE)

    @cached_property
    def centre(self) -> np.ndarray:
        """The held-out mean or, where that does not exist or is not seen, the median."""
        return self._centre_of(self.predictive)[self.entries]

    @cached_property
    def in_sample(self) -> np.ndarray | None:
        """The same from the full fit, if it trained on all these rows."""
        name, own = self.predictive.response.name, self.predictive
        fitted = next((each for each in self.record.fitted if each.response.name == name), None)
        if fitted is None or not np.isin(self.row, fitted.row).all():
            return None
        at = np.searchsorted(fitted.row, self.row) + own.component[self.entries]
        return self._centre_of(fitted)[at]

    @property
    def uses_median(self) -> bool:
        """Whether `centre` is the median."""
        own = self.predictive
        lacks_mean = not np.isfinite(own.expectation[self.entries]).all()
        return lacks_mean or own.response.censoring is not None

    def _centre_of(self, predictive: Predictive) -> np.ndarray:
        if self.uses_median:
            return predictive.median.astype(float)
        return distributions(predictive).mean

    @cached_property
    def tie(self) -> np.ndarray:
        """How far holding its fold out has lowered each prediction, through the intercept.

        Holding out a high value lowers the fit that predicts it. Without predictors, that is all
        that makes held-out predictions differ, and their correlation with the residuals is -1.
        """
        plan = self.record.plan
        if not reciprocity(plan) or self.uses_median:
            return np.zeros(len(self.entries))
        own = self.predictive
        fold, errors = plan.fold[own.scoring], np.nan_to_num(own.y - distributions(own).mean)
        n_values = plan.usable.sum() * (own.component.max() + 1)
        tie = np.bincount(fold, errors)[fold[self.entries]] / n_values
        if own.response.kind != "binary":
            return tie
        # An intercept moves the log odds, so probabilities near 0 and 1 move least.
        slopes = self.centre * (1 - self.centre)
        return np.clip(tie / (slopes.mean() or 1), -1, 1) * slopes

    @cached_property
    def signal(self) -> float:
        """The predictions' sum of squares over the errors' variance: a squared z for the model."""
        variance = np.var(self.y - self.centre)
        if not variance > 0:
            return 0.0
        # A median or a mean of S draws varies by itself, by up to 2 / S of the errors' variance.
        is_drawn = not self.predictive.response.classes
        noise = is_drawn * np.mean(2 / self.predictive.ess[self.entries])
        return float(len(self.y) * (np.var(self.centre + self.tie) / variance - noise))

    @cached_property
    def prediction(self) -> np.ndarray:
        """The held-out prediction, freed of its `tie`; one value if that leaves no `signal`.

        A model of a few categories has a tie within each, so their rows get one value too.
        """
        untied = self.centre + self.tie
        if self.signal < 1:
            return np.full(len(untied), untied.mean())
        if self.in_sample is not None:
            distinct, category = np.unique(self.in_sample.astype(np.float32), return_inverse=True)
            if len(distinct) <= FEW_VALUES:
                return (np.bincount(category, untied) / np.bincount(category))[category]
        return untied


def residuals_of(record: Record, response: str | None, lead: int | None = None) -> Residuals:
    """Return one residual for each observation, as `one_for_each_observation` picks them."""
    predictive = calibratable(record, response)
    entries = one_for_each_observation(record, predictive, lead)
    entries = entries[~np.isnan(predictive.pit[entries]).any(axis=1)]
    if not entries.size:
        raise BayesCVError(f"No held-out prediction of {predictive.response.name!r} is stored.")
    return Residuals(record, predictive, entries)


def one_for_each_observation(
    record: Record, predictive: Predictive, lead: int | None = None
) -> np.ndarray:
    """Pick each observation's first repeat, and its forecast at a lead: by default, the least."""
    steps = leads(record.plan, predictive)
    order = np.arange(len(predictive.y)) if steps is None else steps.argsort(kind="stable")
    order = order[at_lead(record, predictive, lead)[order]]
    component = predictive.component
    key = predictive.row.astype(np.int64) * (component.max() + 1) + component
    return order[np.unique(key[order], return_index=True)[1]]


def _normal_score(level: np.ndarray) -> np.ndarray:
    return ndtri(np.clip(level, _EDGE, 1 - _EDGE))


def _height(level: np.ndarray) -> np.ndarray:
    """Return the standard normal's density at its quantile. The normal score is minus its slope."""
    return scipy.stats.norm.pdf(ndtri(np.clip(level, 0, 1)))

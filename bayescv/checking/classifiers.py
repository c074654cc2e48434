"""A classifier's discrimination, calibration and net benefit, from held-out probabilities.

References
----------
DeLong, DeLong and Clarke-Pearson (1988), Comparing the areas under two or more correlated receiver
operating characteristic curves.
Vickers and Elkin (2006), Decision curve analysis: a novel method for evaluating prediction models.
"""

from collections.abc import Mapping
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.optimize import brentq, minimize
from scipy.special import expit, logit

from bayescv.checking.pairs import Events, events_of, pairs_of
from bayescv.checking.residuals import Residuals, residuals_of
from bayescv.comparison.evaluation import Scores, covariance_of
from bayescv.comparison.uncertainty import sampling_covariance
from bayescv.errors import BayesCVError, naming, require
from bayescv.records import Record
from bayescv.records.dependence import weighted

TREAT_ALL = "treat all"
_EDGE = 1e-6  # Keeps the log odds of a forest's 0 or 1 finite.


class AUC(float):
    """The chance that an event gets a higher probability than a non-event. It is a float.

    Attributes
    ----------
    se : float
        The standard error, from having only this much data. It is DeLong's, with the same
        allowances for groups, time, space and shared training rows as a loss gets.

    Notes
    -----
    Two rows are compared only if they were held out together. Under K folds, a holdout or
    forecasts, those are the pairs within each fold. Under `LeaveGroupOut` they are the pairs within
    each group; to compare rows of different groups, use ``KFold(5, groups=...)``.

    Under leave-one-out, both rows are taken out of the full fit by importance sampling, and large
    data use a sample of the pairs. That is refused for an `External`, for a model that learns its
    priors or features from the training rows, for rows that are dependent given the parameters,
    and where the importance weights fail. Use `KFold` then. A saved leave-one-out result of a
    survival model has the AUC only at the times that were asked for before it was saved.
    """

    se: float

    def __new__(cls, value: float, se: float = np.nan) -> Self:
        """Attach a standard error to a value."""
        estimate = super().__new__(cls, value)
        vars(estimate).update(se=float(se))
        return estimate

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"Cannot set {name!r}: results are immutable.")

    @property
    def value(self) -> float:
        """The area under the ROC curve."""
        return float(self)

    def __repr__(self) -> str:
        return f"AUC {self.value:.3f} (se {self.se:.3f})"


def auc_table(
    records: Mapping[str, Record], response: str | None, time: float | None
) -> pd.DataFrame:
    """Return each model's AUC, highest first, and its difference from the highest."""
    shares = {}
    for name, record in records.items():
        with naming(name):
            shares[name] = _shares(record, events_of(record, response, time, "An AUC"))
    names = sorted(shares, key=lambda name: -shares[name][0])
    values = np.array([shares[name][0] for name in names])
    covariance = covariance_of(records[names[0]].plan, [shares[name][1] for name in names])
    columns = {
        "auc": values,
        "se": [covariance.se(j) for j in range(len(names))],
        "diff": values - values[0],
        "diff_se": [covariance.diff_se(j, 0) for j in range(len(names))],
    }
    return pd.DataFrame(columns, pd.Index(names, name="model"))


def _shares(record: Record, events: Events) -> tuple[float, Scores]:
    """Return the AUC, and a share of it for each unit, whose scatter is DeLong's error."""
    plan, pairs = record.plan, pairs_of(record, events)
    won, n_pairs = pairs.concordant + pairs.tied / 2, pairs.total[events.happened].sum()
    value = won[events.happened].sum() / n_pairs
    unit = plan.unit[events.predictive.scoring]
    influence = np.bincount(unit, won - value * pairs.total, plan.n_units) / n_pairs
    counts = np.bincount(unit, minlength=plan.n_units)
    totals = influence + value * counts / counts.sum()
    return float(value), Scores(totals, counts, 0.0, np.nan, _dependence(record, influence))


def _dependence(record: Record, influence: np.ndarray) -> np.ndarray | None:
    """Carry the dependence between log scores over to the AUC, by its slope on them."""
    elpd = record.pointwise["elpd"].to_numpy(float)
    if record.dependence is None or not np.isfinite(elpd).all() or not np.ptp(elpd):
        return None
    slope = np.cov(influence, elpd)[0, 1] / np.var(elpd, ddof=1)
    return slope * weighted(record.dependence, record.plan, np.ones(len(elpd)))


def roc_curve(record: Record, events: Events) -> tuple[np.ndarray, np.ndarray]:
    """Return false and true positive rates, on a curve whose area is the AUC.

    An event is found once the false positive rate passes the share of its non-events that outrank
    it. Where it ties with some, it is found gradually.
    """
    pairs = pairs_of(record, events)
    own = events.happened & (pairs.total > 0)
    total, end = pairs.total[own], 1 - pairs.concordant[own] / pairs.total[own]
    width = np.maximum(pairs.tied[own] / total, 1e-9)
    rates = np.linspace(0, 1, 501)
    found = [np.average(np.clip((rate - end) / width + 1, 0, 1), weights=total) for rate in rates]
    return np.append(0, rates), np.append(0, found)


def common_events(
    records: Mapping[str, Record], response: str | None, time: float | None, purpose: str
) -> dict[str, Events]:
    """Return each model's events, and refuse models that take different classes as the event."""
    events = {}
    for name, record in records.items():
        with naming(name):
            events[name] = events_of(record, response, time, purpose)
        first = next(iter(events))
        if not np.array_equal(events[name].happened, events[first].happened):
            raise BayesCVError(
                f"Models {first!r} and {name!r} take different classes as the event. Code the "
                "response as 0 and 1, with 1 for the event."
            )
    return events


def net_benefit(
    records: Mapping[str, Record], thresholds: ArrayLike, response: str | None, time: float | None
) -> pd.DataFrame:
    """Return the true positives for each row, less the false ones times the threshold's odds."""
    levels = np.atleast_1d(thresholds)
    are_numbers = levels.ndim == 1 and levels.size and levels.dtype.kind in "iuf"
    is_valid = are_numbers and ((levels >= 0) & (levels < 1)).all()
    require("thresholds", thresholds, is_valid, "probabilities, at least 0 and below 1")
    if TREAT_ALL in records:
        raise BayesCVError(f"A model is already named {TREAT_ALL!r}. Give it another name.")
    columns = {}
    for name, each in common_events(records, response, time, "Net benefit").items():
        columns[name] = _benefit(records[name], each, each.chance, levels)
    columns[TREAT_ALL] = _benefit(records[name], each, np.ones(len(each.chance)), levels)
    return pd.DataFrame(columns, pd.Index(levels, name="threshold"))


def _benefit(record: Record, events: Events, chance: np.ndarray, levels: np.ndarray) -> list[float]:
    unit = record.plan.unit
    share = 1 / np.bincount(unit)[unit[events.predictive.scoring]]  # Repeats are averaged.
    weight = events.weight * share / share.sum()
    return [weight @ ((chance > t) * np.where(events.happened, 1, -t / (1 - t))) for t in levels]


def binary_residuals(record: Record, response: str | None) -> Residuals:
    """Return the residuals of a binary response, or refuse any other."""
    kinds = {each.kind for each in record.responses if response in (None, each.name)}
    if kinds and kinds <= {"continuous", "count"}:
        raise BayesCVError("A calibration curve needs two classes. For numbers, plot 'pit'.")
    events_of(record, response, None, "A calibration curve")
    return residuals_of(record, response)


def calibration(residuals: Residuals) -> pd.DataFrame:
    """Return the calibration intercept, with the slope held at 1, and the calibration slope."""
    y, odds = residuals.y, logit(np.clip(residuals.prediction, _EDGE, 1 - _EDGE))
    intercept = brentq(lambda shift: np.sum(y - expit(odds + shift)), -40, 40)
    rows = {"intercept": (intercept, _error(residuals, expit(odds + intercept), np.ones(len(y))))}
    rows["slope"] = np.nan, np.nan
    if np.ptp(odds):
        slope, chance = _logistic_fit(odds, y)
        centred = odds - np.average(odds, weights=chance * (1 - chance))
        # Each row helps to fit the others' predictions. That adds about 1 to the variance of the
        # score for each coefficient but the intercept, which matters when the model is weak.
        n_slopes = np.fmax(residuals.record.p_eff - 1, 1)
        added = np.sqrt(n_slopes) / (
            centred**2 @ (residuals.prediction * (1 - residuals.prediction))
        )
        rows["slope"] = slope, np.hypot(_error(residuals, chance, centred), added)
    return pd.DataFrame(list(rows.values()), list(rows), ["value", "se"])


def _logistic_fit(x: np.ndarray, y: np.ndarray) -> tuple[float, np.ndarray]:
    """Return the slope of a logistic regression, and its fitted probabilities."""
    design = np.column_stack([np.ones(len(x)), (x - x.mean()) / x.std()])

    def loss(b: np.ndarray) -> tuple[float, np.ndarray]:
        odds = design @ b
        return np.mean(np.logaddexp(0, odds) - y * odds), (expit(odds) - y) @ design / len(y)

    b = minimize(loss, np.zeros(2), jac=True, tol=1e-7).x
    return b[1] / x.std(), expit(design @ b)


def _error(residuals: Residuals, chance: np.ndarray, covariate: np.ndarray) -> float:
    """Return a logistic coefficient's error: the model's own, or the design's if that is larger."""
    plan, information = residuals.record.plan, covariate**2 @ (chance * (1 - chance))
    terms = covariate * (residuals.y - chance)
    totals, counts = (np.bincount(residuals.unit, each, plan.n_units) for each in (terms, None))
    scatter = sampling_covariance(plan, [totals], counts).se()
    return float(np.fmax(scatter, np.sqrt(information)) / information)

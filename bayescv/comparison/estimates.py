"""One model's mean loss, held out and on its training data."""

from typing import Any, Self

import numpy as np
import pandas as pd

from bayescv.comparison.evaluation import HeldOutLosses, covariance_of, entry_losses
from bayescv.comparison.losses import Log, Loss, Squared
from bayescv.errors import BayesCVError
from bayescv.records import Record


class MeanLoss(float):
    """A mean loss. It is a float, so it can be compared, formatted and plotted as it is.

    The training log loss is that of one row times the mean number of rows in a unit, which puts it
    on the held-out scale. For a marginal Gaussian process, training losses condition each row on
    all the others, since the model does not separate the function from the noise.

    Attributes
    ----------
    loss : Loss
        The loss that was averaged.
    """

    loss: Loss
    _pointwise: pd.Series

    @classmethod
    def _of(cls, value: float, **attributes: Any) -> Self:
        estimate = cls(value)
        vars(estimate).update(attributes)
        return estimate

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"Cannot set {name!r}: results are immutable.")

    @property
    def value(self) -> float:
        """The mean loss of an observation or, for the log loss, of a unit."""
        return float(self)

    @property
    def rmse(self) -> float | None:
        """The root of a squared loss; None for any other."""
        return float(np.sqrt(self.value)) if isinstance(self.loss, Squared) else None

    @property
    def pointwise(self) -> pd.Series:
        """The mean loss in each held-out unit, or in each training row."""
        return self._pointwise.copy()

    def _errors(self) -> str:
        return " on the training data"

    def __repr__(self) -> str:
        root = "" if self.rmse is None else f"; RMSE {significant(self.rmse, 4)}"
        return f"{self.loss.title} {significant(self.value, 4)}{self._errors()}{root}"


class ExpectedLoss(MeanLoss):
    """A mean held-out loss, with its errors.

    Attributes
    ----------
    se : float
        The standard error, from having only this much data.
    mcse : float
        The Monte Carlo error, from having only this many draws.
    r2 : float or None
        For squared loss, the held-out R²: 1 less the loss over the variance of the responses.
    """

    se: float
    mcse: float
    r2: float | None
    _by_fold: pd.Series
    _by_lead: pd.Series | None

    @property
    def by_fold(self) -> pd.Series:
        """The mean loss in each fold. The log loss of a unit is its average over any repeats."""
        return self._by_fold.copy()

    @property
    def by_lead(self) -> pd.Series | None:
        """The mean loss at each forecast lead. A window's joint log score has none."""
        return None if self._by_lead is None else self._by_lead.copy()

    def _errors(self) -> str:
        return f" (se {significant(self.se, 2)}, mcse {significant(self.mcse, 2)})"


def expected_loss(record: Record, loss: Loss) -> ExpectedLoss:
    """Return a record's mean held-out loss."""
    plan, losses = record.plan, HeldOutLosses(record, loss)
    scores = losses.scores()
    n, present = scores.counts.sum(), scores.counts > 0
    pointwise = scores.totals[present] / scores.counts[present]
    return ExpectedLoss._of(
        scores.mean,
        loss=loss,
        se=float(covariance_of(plan, [scores]).se() / n),
        mcse=float(scores.mcse / n),
        r2=float(scores.r2) if isinstance(loss, Squared) else None,
        _pointwise=pd.Series(pointwise, plan.labels[present], name="loss"),
        _by_fold=_means(losses.values, plan.fold[losses.scoring], "fold"),
        _by_lead=None if losses.lead is None else _means(losses.values, losses.lead, "lead"),
    )


def elpd_se(record: Record) -> float:
    """Return the standard error of a record's elpd."""
    return covariance_of(record.plan, [HeldOutLosses(record, Log()).scores()]).se()


def training_loss(record: Record, loss: Loss) -> MeanLoss:
    """Return the mean loss of a record's full fit on the rows that it saw.

    The log loss is that of a row times the mean size of a unit, to match the held-out one.
    """
    loss.check(record.responses)
    rows = np.flatnonzero(~np.isnan(record.fitted_lpd))
    if not rows.size or not (isinstance(loss, Log) or record.fitted):
        raise BayesCVError("This result holds no predictions of its training data.")
    losses, scale = -record.fitted_lpd[rows], record.plan.scored.sizes.mean()
    if not isinstance(loss, Log):
        predictive = loss.judged(record.fitted)
        losses, _ = entry_losses(record, predictive, loss, replicate=False)
        rows, scale = predictive.row, 1
    by_row = _means(losses, rows, "row")
    pointwise = by_row.set_axis(record.observed.labels[by_row.index])
    return MeanLoss._of(losses.mean() * scale, loss=loss, _pointwise=pointwise)


def _means(losses: np.ndarray, keys: np.ndarray, name: str) -> pd.Series:
    """Average losses by key. An infinite loss stays infinite."""
    labels, group = np.unique(keys, return_inverse=True)
    averages = np.bincount(group, losses) / np.bincount(group)
    return pd.Series(averages, pd.Index(labels, name=name), name="loss")


def significant(value: float, digits: int) -> str:
    """Round to so many digits, with an exponent only when the number is huge or tiny."""
    return f"{float(f'{value:.{digits}g}'):,.9g}"

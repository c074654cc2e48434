"""Cross-validated Bayes factors."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayescv.comparison.ranking import Ranking
from bayescv.errors import BayesCVError
from bayescv.records import Record


@dataclass(frozen=True, eq=False, repr=False)
class BayesFactor:
    """How many times more probable a held-out unit is under one model than under another.

    Attributes
    ----------
    models : (str, str)
        The numerator and the denominator.
    value : float
        The geometric mean over units. Above 1 it favours the first model.
    interval : (float, float)
        The central interval for ``value``, from the comparison's Bayesian bootstrap.
    level : float
        The probability inside ``interval``.
    mcse : float
        The Monte Carlo error of ``value``, which ``interval`` leaves out.
    """

    models: tuple[str, str]
    value: float
    interval: tuple[float, float]
    level: float
    mcse: float
    _logs: pd.Series

    @property
    def log_pointwise(self) -> pd.Series:
        """The logarithm of each unit's Bayes factor."""
        return self._logs.rename("log_bayes_factor").copy()

    @property
    def pointwise(self) -> pd.Series:
        """Each unit's Bayes factor."""
        with np.errstate(over="ignore"):
            return np.exp(self._logs).rename("bayes_factor")

    def __float__(self) -> float:
        return self.value

    def __repr__(self) -> str:
        (first, second), (low, high) = self.models, self.interval
        return (
            f"Bayes factor of {first!r} over {second!r}: {self.value:.4g} a unit "
            f"({100 * self.level:g}% interval {low:.4g} to {high:.4g}; {len(self._logs):,} units)"
        )


def bayes_factor(ranking: Ranking, first: str, second: str, level: float = 0.95) -> BayesFactor:
    """Return the Bayes factor of ``first`` over ``second``."""
    if not 0 < level < 1:
        raise BayesCVError(f"level={level!r} must lie between 0 and 1, such as 0.95.")
    ranking = ranking.log
    lead, n_units = ranking.lead(first, second), ranking.plan.n_units
    ends = np.full(2, lead.total)
    if first != second and np.isfinite(lead.total):
        draws = ranking.bootstrap.widened
        logs = draws[:, ranking.position(second)] - draws[:, ranking.position(first)]
        ends = np.quantile(logs, [(1 - level) / 2, (1 + level) / 2])
    with np.errstate(over="ignore"):
        value, low, high = np.exp([lead.total / n_units, *ends]).tolist()
    pointwise = pd.Series(lead.by_unit, ranking.plan.labels)
    mcse = value * lead.mcse / n_units
    return BayesFactor((first, second), value, (low, high), level, mcse, pointwise)


def bayes_factors(records: Mapping[str, Record]) -> pd.DataFrame:
    """Return the geometric-mean Bayes factor of each row's model over each column's."""
    means = np.array([record.elpd / record.plan.n_units for record in records.values()])
    with np.errstate(invalid="ignore", over="ignore"):
        factors = np.exp(means[:, None] - means)
    np.fill_diagonal(factors, 1)
    names = pd.Index(list(records), name="model", tupleize_cols=False)
    return pd.DataFrame(factors, names, names.rename("against"))

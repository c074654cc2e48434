"""Models in order under one loss, with paired errors and Bayes factors."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayescv.comparison.alignment import check_comparable, has_same_measure, shared_plan
from bayescv.comparison.evaluation import HeldOutLosses, Scores, as_column, covariance_of
from bayescv.comparison.losses import Log, Loss, Squared
from bayescv.comparison.uncertainty import Covariance
from bayescv.errors import BayesCVError, listing, naming
from bayescv.records import Plan, Record

# Each subgroup costs a pass over the data. More than this is a measurement given by mistake.
_MOST_SUBGROUPS = 10_000
# Beside the log score's columns of the same names, those of another loss take a prefix.
_AS_LOSS = {column: f"loss_{column}" for column in ("se", "mcse", "diff", "diff_se")}


@dataclass(frozen=True)
class Lead:
    """How much lower one model's total loss is than another's.

    Attributes
    ----------
    by_unit : ndarray, shape (units,)
    total, se, mcse : float
    """

    by_unit: np.ndarray
    total: float
    se: float
    mcse: float


class Ranking:
    """Comparable records, scored under one loss.

    Parameters
    ----------
    records, loss
    lead, sample_weight : optional
        Keep only the forecasts at one lead; weight the rows.

    Attributes
    ----------
    records : dict of str to Record
        Best first.
    names : list of str
        Best first. Ties go by name.
    loss : Loss
    plan : Plan
    totals : ndarray, shape (units, models)
        The loss in each unit, with columns in the order of ``names``.
    counts : ndarray, shape (units,)
        The number of losses in each unit's total, or the sum of their weights.
    """

    def __init__(
        self,
        records: Mapping[str, Record],
        loss: Loss,
        *,
        lead: int | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> None:
        self.loss, self.plan = loss, shared_plan(records)
        scores = {}
        for name, record in records.items():
            with naming(name):
                losses = HeldOutLosses(record, loss)
            scores[name] = losses.scores(losses.weights(lead, sample_weight))
        _check_same_observations(scores, self.plan, loss)
        _check_same_meaning(records, loss)
        self.names = _best_first(scores)
        self.records = {name: records[name] for name in self.names}
        self.totals = np.array([scores[name].totals for name in self.names]).T
        self.counts = scores[self.best].counts
        # Views of those two arrays, so that many large results hold each number once.
        self._scores = [
            replace(scores[name], totals=totals, counts=self.counts)
            for name, totals in zip(self.names, self.totals.T, strict=True)
        ]

    @property
    def best(self) -> str:
        """The name of the model with the lowest loss."""
        return self.names[0]

    def position(self, name: str) -> int:
        """Return a model's rank, from 0."""
        if name not in self.names:
            known = listing(map(repr, self.names), 20)
            raise BayesCVError(f"There is no model {name!r}. The models are {known}.")
        return self.names.index(name)

    @cached_property
    def covariance(self) -> Covariance:
        """The covariance of the models' totals, best first."""
        return covariance_of(self.plan, self._scores)

    def lead(self, name: str, over: str) -> Lead:
        """Pair two models unit by unit."""
        j, l = self.position(name), self.position(over)
        if j == l:
            return Lead(np.zeros(self.plan.n_units), 0.0, 0.0, 0.0)
        with np.errstate(invalid="ignore"):
            by_unit = self.totals[:, l] - self.totals[:, j]
            total = float(by_unit.sum())
        mcse = float(np.hypot(self._scores[j].mcse, self._scores[l].mcse))
        if 0 in (j, l):
            return Lead(by_unit, total, self.covariance.diff_se(j, l), mcse)
        # In the covariance of all the models, better ones can move the error between these two.
        pair = covariance_of(self.plan, [self._scores[j], self._scores[l]])
        return Lead(by_unit, total, pair.diff_se(0, 1), mcse)

    @cached_property
    def table(self) -> pd.DataFrame:
        """Mean losses and their differences from the best."""
        leads = [self.lead(self.best, name) for name in self.names]
        columns = {
            "loss": [each.totals.sum() for each in self._scores],
            "se": [self.covariance.se(j) for j in range(len(self.names))],
            "mcse": [each.mcse for each in self._scores],
            "diff": [lead.total for lead in leads],
            "diff_se": [lead.se for lead in leads],
        }
        index = pd.Index(self.names, name="model", tupleize_cols=False)
        table = pd.DataFrame(columns, index) / self.counts.sum()
        if isinstance(self.loss, Squared):
            table.insert(1, "rmse", np.sqrt(table["loss"]))
            table.insert(2, "r2", [each.r2 for each in self._scores])
        return table.assign(p_best=_chance_of_best(np.array(columns["loss"]), self.covariance))

    @property
    def is_log(self) -> bool:
        """Whether the loss is the log loss."""
        return isinstance(self.loss, Log)

    @property
    def reliable(self) -> bool:
        """Whether every model passed its checks."""
        return all(record.reliable for record in self.records.values())

    def under(self, loss: Loss) -> "Ranking":
        """Rank the same records under a loss, which costs nothing if it is this one."""
        return self if loss == self.loss else Ranking(self.records, loss)

    @cached_property
    def log(self) -> "Ranking":
        """The same records under the log loss. Log scores that cannot be compared are refused."""
        return self if self.is_log else Ranking(self.records, Log())

    @cached_property
    def compares_log_scores(self) -> bool:
        """Whether every model has a log score, and of the same kind: probability or density."""
        try:
            _ = self.log
        except BayesCVError:
            return False
        return True

    @cached_property
    def overview(self) -> pd.DataFrame:
        """Log scores and diagnostics in this ranking's order, after its loss if that is another."""
        records, by_loss = self.records.values(), self.table.rename(columns=_AS_LOSS)
        if self.compares_log_scores:
            table = self._log_scores().assign(p_best=by_loss.pop("p_best"))
            table = table if self.is_log else by_loss.join(table)
        elif has_same_measure([record.observed for record in records if record.has_log_score]):
            table = by_loss.assign(elpd=[record.elpd for record in records])
        else:  # Probabilities beside densities would invite the very comparison that is refused.
            table = by_loss.assign(elpd=np.nan)
        return table.assign(
            p_eff=[record.p_eff for record in records],
            refitted=[record.n_refitted for record in records],
            reliable=[record.reliable for record in records],
        )

    def _log_scores(self) -> pd.DataFrame:
        """Tabulate each model's elpd, and its difference from that of this ranking's best."""
        log, records = self.log, self.records.values()
        leads = [log.lead(name, self.best) for name in self.names]
        with np.errstate(over="ignore"):
            factors = np.exp([lead.total / self.plan.n_units for lead in leads])
        columns = {
            "elpd": [record.elpd for record in records],
            "se": [log.covariance.se(log.position(name)) for name in self.names],
            "mcse": [record.mcse for record in records],
            "elpd_diff": [lead.total for lead in leads],
            "diff_se": [lead.se for lead in leads],
            "bayes_factor": factors,
        }
        return pd.DataFrame(columns, self.table.index)


def by_subgroup(records: Mapping[str, Record], loss: Loss, labels: ArrayLike) -> pd.DataFrame:
    """Rank the models within each subgroup. Rows whose label is missing are in none."""
    plan = shared_plan(records)
    column = as_column(next(iter(records.values())), labels, "labels")
    codes, subgroups = pd.factorize(column, sort=True)
    if len(subgroups) > _MOST_SUBGROUPS:
        raise BayesCVError(
            f"labels has {len(subgroups):,} different values, and the limit is "
            f"{_MOST_SUBGROUPS:,}. Put numbers in bins first, with pandas.qcut."
        )
    losses = {}
    for name, record in records.items():
        with naming(name):
            losses[name] = HeldOutLosses(record, loss, replicate=False)
    _check_same_meaning(records, loss)
    members = {name: each.for_entries(codes, "labels") for name, each in losses.items()}
    scored = np.unique(next(iter(members.values())))
    rows = []
    for code in scored[scored >= 0]:
        scores = {name: each.scores(members[name] == code) for name, each in losses.items()}
        _check_same_observations(scores, plan, loss)
        names = _best_first(scores)
        covariance = covariance_of(plan, [scores[name] for name in names])
        best = scores[names[0]]
        n = best.counts.sum()
        rows.append((subgroups[code], names[0], round(n), best.mean, 0.0, 0.0))
        for j, name in enumerate(names[1:], 1):
            mean, error = scores[name].mean, covariance.diff_se(0, j) / n
            rows.append((subgroups[code], name, round(n), mean, mean - best.mean, error))
    if not rows:
        raise BayesCVError("labels is missing for every row that was scored.")
    table = pd.DataFrame(rows, columns=["subgroup", "model", "n", "loss", "diff", "diff_se"])
    level = "subgroup" if column.name in (None, "model") else column.name
    return table.set_index(["subgroup", "model"]).rename_axis([level, "model"])


def _check_same_observations(scores: Mapping[str, Scores], plan: Plan, loss: Loss) -> None:
    first, *others = scores
    for name in others:
        uneven = ~np.isclose(scores[name].counts, scores[first].counts, rtol=1e-9, atol=0)
        if uneven.any():
            raise BayesCVError(
                f"Models {first!r} and {name!r} predict different observations in units "
                f"{listing(plan.labels[uneven])}, so the {loss.title} cannot compare them. Use "
                "the log loss."
            )


def _check_same_meaning(records: Mapping[str, Record], loss: Loss) -> None:
    """Refuse a loss that would measure different things in different models."""
    if isinstance(loss, Log):
        observed = {name: record.observed for name, record in records.items()}
        if not has_same_measure(list(observed.values())):
            check_comparable(observed)
        return
    (first, a), *others = ((name, loss.judged(record.held_out)) for name, record in records.items())
    for name, b in others:
        has_classes = bool(a.response.classes or b.response.classes)
        if has_classes and loss.reads_codes and not np.array_equal(a.y, b.y):
            raise BayesCVError(
                f"Models {first!r} and {name!r} number the classes differently, and the "
                f"{loss.title} goes by their numbers. Use 'log', 'brier', 'zero_one', or a cost "
                "matrix given as a dict with a row for each label."
            )


def _best_first(scores: Mapping[str, Scores]) -> list[str]:
    """Order by the number of infinite losses, then the sum of the rest, then the name."""

    def merit(name: str) -> tuple[int, float, str]:
        totals = scores[name].totals
        finite = np.isfinite(totals)
        without_rounding_noise = float(f"{totals[finite].sum():.12g}")
        return int((~finite).sum()), without_rounding_noise, str(name)

    return sorted(scores, key=merit)


def _chance_of_best(totals: np.ndarray, covariance: Covariance) -> np.ndarray:
    """Find how often each total is the lowest once sampling error is added. Ties share the win."""
    finite = np.isfinite(totals)
    if len(totals) == 1:
        return np.ones(1)
    if not finite.any() or covariance.df == 0:
        return np.full(len(totals), np.nan)
    draws = totals[finite] + covariance.draw_errors(np.flatnonzero(finite))
    lowest = draws.min(axis=1, keepdims=True)
    rounding = 1e-11 * (np.abs(lowest) + np.median(np.abs(lowest)))
    wins = draws <= lowest + rounding
    chances = np.zeros(len(totals))
    chances[finite] = (wins / wins.sum(axis=1, keepdims=True)).mean(axis=0)
    return chances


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
        The central Student-t interval for ``value``, from the comparison's ``diff_se``.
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
    is_uncertain = first != second and np.isfinite(lead.total)
    reach = ranking.covariance.critical_value(level) * lead.se if is_uncertain else 0.0
    with np.errstate(over="ignore"):
        value, low, high = np.exp((lead.total + np.array([0, -reach, reach])) / n_units).tolist()
    pointwise = pd.Series(lead.by_unit, ranking.plan.labels)
    mcse = value * lead.mcse / n_units
    return BayesFactor((first, second), value, (low, high), level, mcse, pointwise)


def bayes_factors(records: Mapping[str, Record]) -> pd.DataFrame:
    """Return the geometric-mean Bayes factor of each row's model over each column's."""
    _check_same_meaning(records, Log())
    means = np.array([record.elpd / record.plan.n_units for record in records.values()])
    with np.errstate(invalid="ignore", over="ignore"):
        factors = np.exp(means[:, None] - means)
    np.fill_diagonal(factors, 1)
    names = pd.Index(list(records), name="model", tupleize_cols=False)
    return pd.DataFrame(factors, names, names.rename("against"))

"""One answer from comparisons of the same models, for one response, on separate parts of the data.

The parts are taken as independent draws from a population of parts, of which size is one feature.
So the error of a total lead comes from how the parts' own leads scatter. A large part then weighs
more in the total, but cannot settle it: a lead that one part supplies is about one standard error.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from bayescv.comparison.doubts import FEWEST_UNITS, MANY_UNITS, SMALL_NATS
from bayescv.comparison.estimates import significant
from bayescv.comparison.verdict import Grade
from bayescv.errors import listing

_WEAKEST_FIRST = ("unclear", "probable", "clear")


@dataclass(frozen=True, eq=False)
class PartScores:
    """What the comparison on one part found.

    Attributes
    ----------
    name : str
    loss, mcse : pandas.Series
        Each model's total loss, and its Monte Carlo error. A model that failed is absent.
    diff_se : pandas.DataFrame
        The standard error, within the part, of the difference between each two totals.
    count : float
        The number of losses in each total.
    is_reliable, is_clear : bool
        Whether every result passed its checks, and whether the best model's lead is clear.
    """

    name: str
    loss: pd.Series
    mcse: pd.Series
    diff_se: pd.DataFrame
    count: float
    is_reliable: bool
    is_clear: bool


@dataclass(frozen=True, eq=False)
class Total:
    """The models' scores, added over parts.

    Attributes
    ----------
    table : pandas.DataFrame
        Best first: the parts that each model ``wins``, and wins clearly; its total ``elpd`` or its
        mean ``loss``; the difference from the best; and two standard errors of that, ``diff_se``
        from between the parts and ``within_se`` from within them. Empty if no part counts.
    verdict : str
    grade : {"clear", "probable", "unclear"}
    counted, left_out : list of str
        The parts in which every model has a reliable score, and the others.
    """

    table: pd.DataFrame
    verdict: str
    grade: Grade
    counted: list[str]
    left_out: list[str]


@dataclass(frozen=True, eq=False)
class _Lead:
    """How much lower one model's loss is than a rival's, over some parts."""

    by_part: pd.Series
    within_se: float
    mcse: float

    @classmethod
    def of(cls, best: str, rival: str, parts: Sequence[PartScores]) -> "_Lead":
        by_part = [float(part.loss[rival]) - float(part.loss[best]) for part in parts]
        within = np.linalg.norm([part.diff_se.loc[best, rival] for part in parts])
        # The parts share a seed, so their Monte Carlo errors need not cancel.
        mcse = sum(np.hypot(part.mcse[best], part.mcse[rival]) for part in parts)
        return cls(pd.Series(by_part, [part.name for part in parts]), float(within), mcse)

    @property
    def total(self) -> float:
        return sum(self.by_part.tolist())

    @property
    def between_se(self) -> float:
        is_known = len(self.by_part) > 1 and np.isfinite(self.total)
        return float(np.sqrt(len(self.by_part) * self.by_part.var())) if is_known else np.nan

    @property
    def se(self) -> float:
        """The larger error. A few parts can agree by luck more closely than their noise allows."""
        return float(np.fmax(self.between_se, self.within_se))

    def exceeds_noise(self, probability: float) -> bool:
        """Say whether the lead is beyond a quantile of its error, Monte Carlo error included."""
        reach = stdtrit(len(self.by_part) - 1, probability) * np.hypot(self.se, self.mcse)
        return bool(self.total == np.inf or self.total > reach)


def add_up(parts: Sequence[PartScores], *, is_log: bool) -> Total:
    """Add the scores of the parts in which every model has a reliable one, and judge the lead."""
    models = list(dict.fromkeys(name for part in parts for name in part.loss.index))
    counted = [part for part in parts if part.is_reliable and len(part.loss) == len(models)]
    lost = [part for part in parts if part not in counted]
    names = [part.name for part in counted], [part.name for part in lost]
    if not counted:
        verdict = "There is no total, as no part has a reliable score for every model."
        return Total(pd.DataFrame(), verdict, "unclear", *names)
    losses = pd.DataFrame([part.loss for part in counted])
    best, *rivals = order = sorted(models, key=lambda name: (losses[name].sum(), name))
    leads = {name: _Lead.of(best, name, counted) for name in rivals}
    count = 1.0 if is_log else sum(part.count for part in counted)
    table = _table(losses[order], leads, counted, count, is_log)
    if not rivals:
        verdict = f"{best!r} is the only candidate, so there is nothing to choose between."
        return Total(table, verdict, "unclear", *names)
    judged = {name: _judge(best, name, leads[name], counted, lost, is_log) for name in rivals}
    rival = min(rivals, key=lambda name: _WEAKEST_FIRST.index(judged[name][0]))
    grade, reason = judged[rival]
    conclusion = {
        "clear": f"{best!r} predicts best across the parts, and its lead is clear.",
        "probable": f"{best!r} probably predicts best across the parts.",
        "unclear": "There is no clear winner across the parts.",
    }[grade]
    sentences = [conclusion, _margin(table, rival, leads[rival], count, is_log), reason]
    return Total(table, " ".join(filter(None, sentences)), grade, *names)


def _table(
    losses: pd.DataFrame,
    leads: dict[str, _Lead],
    parts: Sequence[PartScores],
    count: float,
    is_log: bool,
) -> pd.DataFrame:
    wins = (losses.rank(axis=1, method="max") == 1).to_numpy()  # A tie is nobody's win.
    is_clear = np.array([[part.is_clear] for part in parts])
    score, difference, sign = ("elpd", "elpd_diff", -1) if is_log else ("loss", "diff", 1)
    figures = {
        score: sign * losses.sum().to_numpy(),
        difference: [0.0, *(sign * lead.total for lead in leads.values())],
        "diff_se": [0.0, *(lead.between_se for lead in leads.values())],
        "within_se": [0.0, *(lead.within_se for lead in leads.values())],
    }
    table = pd.DataFrame(figures, losses.columns.rename("model")) / count
    table.insert(0, "wins", wins.sum(axis=0))
    table.insert(1, "clear_wins", (wins & is_clear).sum(axis=0))
    return table


def _judge(
    best: str,
    rival: str,
    lead: _Lead,
    counted: Sequence[PartScores],
    lost: Sequence[PartScores],
    is_log: bool,
) -> tuple[Grade, str]:
    """Grade one lead by the rules of a single comparison, with parts for units, and say why."""
    n = len(counted)
    if n == 1:
        return "unclear", "One part cannot show how much parts differ."
    if np.isnan(lead.total):
        return "unclear", "No model has a finite loss in every part."
    if not lead.exceeds_noise(0.975):
        if (lead.by_part > 0).all():
            return "unclear", (
                f"It is ahead of {rival!r} in every part, but they are too few or too unlike to "
                "say that it would be in others."
            )
        if lead.by_part.max() >= lead.total > 0 and n > 2:
            return "unclear", f"Without one part ({lead.by_part.idxmax()}) it would not lead."
        return "unclear", "That could be chance."
    if is_log and lead.total <= SMALL_NATS:
        return "unclear", f"The lead is small (under {SMALL_NATS:g} nats)."
    if lost:
        # A model tends to fail where it fits badly, so the parts that remain can flatter it.
        scored = [part for part in lost if {best, rival} <= set(part.loss.index)]
        holds = len(lost) < n and _Lead.of(best, rival, [*counted, *scored]).exceeds_noise(0.975)
        if holds:
            return "probable", "The parts that are left out may favour another model."
        return "unclear", "The parts that are left out could overturn it."
    if n < FEWEST_UNITS or not lead.exceeds_noise(0.995 if n < MANY_UNITS else 0.975):
        return "probable", f"{n} parts are too few to be sure of it."
    return "clear", ""


def _margin(table: pd.DataFrame, rival: str, lead: _Lead, count: float, is_log: bool) -> str:
    """Say how often the best model wins, and how large its lead over one rival is."""
    best = table.index[0]
    wins = f"{best!r} wins {table['wins'].iloc[0]:,} of {len(lead.by_part):,}"
    if not np.isfinite(lead.total):
        infinite = lead.by_part.index[~np.isfinite(lead.by_part)]
        return f"{wins}, and {rival!r} has an infinite loss in {listing(infinite)}."
    total, error = significant(lead.total / count, 3), significant(lead.se / count, 2)
    if is_log:
        total, error = f"{lead.total:,.1f}", f"{lead.se:,.1f}"
    scale = "nats in all" if is_log else "for each observation"
    source = "between" if lead.se == lead.between_se else "within"
    error = f" (se {error} {source} parts)" if np.isfinite(lead.se) else ""
    return f"{wins}, and leads {rival!r} by {total} {scale}{error}."

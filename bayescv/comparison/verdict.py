"""The conclusion of a comparison, in plain sentences."""

from dataclasses import dataclass

import numpy as np

from bayescv.comparison.checks import complexity
from bayescv.comparison.doubts import FEWEST_UNITS, Doubt, doubts, largest_share, negligible
from bayescv.comparison.factors import bayes_factor
from bayescv.comparison.losses import Log
from bayescv.comparison.ranking import Ranking
from bayescv.comparison.uncertainty import independent_units
from bayescv.errors import listing
from bayescv.records import Plan

# Doubts under which a rival's deficit could be nothing. Having few units is not one of them.
_ADEQUATE = {Doubt.SMALL, Doubt.NOISE, Doubt.LUCK, Doubt.MONTE_CARLO}


@dataclass(frozen=True)
class Verdict:
    """What a comparison shows.

    Attributes
    ----------
    text : str
    decisive : bool
        Whether the best model clearly beats every other, and every result is reliable.
    simplest : str
        The least complex model that is not clearly worse than the best.
    """

    text: str
    decisive: bool
    simplest: str


def judge(ranking: Ranking) -> Verdict:
    """Decide whether the best model has clearly won, and say why."""
    best, *rivals = ranking.names
    unreliable = [name for name, record in ranking.records.items() if not record.reliable]
    caveats = [*_infinite(ranking), *_untrusted(unreliable)]
    if not rivals:
        alone = f"{best!r} is the only candidate, so there is nothing to choose between."
        return Verdict(" ".join([alone, *caveats]), False, best)
    if not np.isfinite(ranking.totals[:, 0]).all():
        hopeless = "We cannot tell which model predicts best: every loss is infinite."
        return Verdict(" ".join([hopeless, *caveats]), False, best)
    found = {rival: doubts(ranking, rival) for rival in rivals}
    close = [rival for rival in rivals if found[rival]]
    decisive = not close and not unreliable
    rival = (close or rivals)[0]
    under = "" if isinstance(ranking.loss, Log) else f" under the {ranking.loss.title}"
    simplest = _simplest(ranking, found)
    sentences = [
        f"{best!r} predicts best{under}, and its lead is clear."
        if decisive
        else f"We cannot tell which model predicts best{under}.",
        *_margin(ranking, rival),
        *_reasons(ranking, rival, found[rival]),
        *_field(close, rivals),
        *caveats,
    ]
    if any(reasons == [Doubt.MONTE_CARLO] for reasons in found.values()):
        sentences.append("More draws or a lower tolerance may settle it.")
    if any(_ADEQUATE.intersection(reasons) for reasons in found.values()) and not unreliable:
        sentences.append(
            f"The simplest model that is not clearly worse than the best is {simplest!r}."
        )
    return Verdict(" ".join(sentences), decisive, simplest)


def unit_noun(plan: Plan) -> str:
    """Say what one unit of a plan is."""
    if plan.predicts == "future":
        return "forecast"
    if plan.predicts == "group" and plan.cluster is None:
        return "group"
    return "row" if plan.scored.sizes.max() == 1 else "unit"


def _simplest(ranking: Ranking, found: dict[str, list[Doubt]]) -> str:
    adequate = [
        name
        for name, reasons in found.items()
        if _ADEQUATE.intersection(reasons) and ranking.records[name].reliable
    ]
    sizes = {name: complexity(ranking.records[name]) for name in [ranking.best, *adequate]}
    return min(sizes, key=lambda name: np.nan_to_num(sizes[name], nan=np.inf))


def _margin(ranking: Ranking, rival: str) -> list[str]:
    best, plan = ranking.best, ranking.plan
    lead = ranking.lead(best, rival)
    if lead.total == np.inf:
        return []
    if _tied(ranking, rival):
        return [f"{best!r} and {rival!r} score the same."]
    chance = _chance(ranking.table["p_best"].iloc[0])
    if not isinstance(ranking.loss, Log):
        n = ranking.counts.sum()
        return [
            f"{best!r} leads {rival!r} by {lead.total / n:.3g} (se {lead.se / n:.2g}) for each "
            f"observation{chance}."
        ]
    rows = plan.by_unit(plan.scored.sizes).sum()
    factor = bayes_factor(ranking, best, rival)
    decimals = int(np.clip(1 - np.floor(np.log10(lead.total / rows)), 2, 8))
    low, value, high, by_row = (
        f"{x:.{decimals}f}" if 0.01 < x < 1000 else f"{x:.3g}"
        for x in (factor.interval[0], factor.value, factor.interval[1], _per_row(lead.total, rows))
    )
    each = f", or {by_row} for each row" if rows > plan.n_units else ""
    return [
        f"{best!r} leads {rival!r} by {lead.total:,.1f} nats (se {lead.se:,.1f}){chance}.",
        f"That is a Bayes factor of {value} for each {unit_noun(plan)} (95% interval {low} to "
        f"{high}){each}.",
    ]


def _per_row(total: float, rows: float) -> float:
    with np.errstate(over="ignore"):
        return float(np.exp(total / rows))


def _tied(ranking: Ranking, rival: str) -> bool:
    return bool(
        ranking.lead(ranking.best, rival).total <= 1e-11 * np.abs(ranking.totals[:, 0]).sum()
    )


def _chance(p_best: float) -> str:
    if np.isnan(p_best):
        return ""
    share = "over 99%" if p_best > 0.99 else f"{p_best:.0%}"
    return f", and comes first in {share} of bootstrap draws"


def _reasons(ranking: Ranking, rival: str, found: list[Doubt]) -> list[str]:
    if not found or _tied(ranking, rival):
        return []
    clauses = [_clause(ranking, rival, doubt) for doubt in found]
    joined = clauses[0] if len(clauses) == 1 else f"{'; '.join(clauses[:-1])}; and {clauses[-1]}"
    return [f"But {joined}."]


def _clause(ranking: Ranking, rival: str, doubt: Doubt) -> str:
    plan, lead = ranking.plan, ranking.lead(ranking.best, rival)
    log = isinstance(ranking.loss, Log)
    n_losses = 1 if log else ranking.counts.sum()
    match doubt:
        case Doubt.SMALL:
            limit = f"{negligible(ranking, rival) / n_losses:.2g}{' nats' * log}"
            return f"the lead is small (under {limit}), and models so alike often swap places"
        case Doubt.NOISE:
            return f"at {lead.total / lead.se:.1f} standard errors it could be sampling noise"
        case Doubt.FEW:
            n = independent_units(plan)
            noun = {"row": "row", "group": "group", "future": "separate forecast"}[plan.predicts]
            purpose = "to trust a standard error" if n < FEWEST_UNITS else "for a lead of this size"
            return f"{n} {noun}{' is' if n == 1 else 's are'} too few {purpose}"
        case Doubt.ONE_UNIT:
            units, share = largest_share(ranking, lead)
            labels, amount = listing(plan.labels[units], 3), "all" if share >= 1 else "most"
            if len(units) == 1:
                return f"one {unit_noun(plan)} ({labels}) supplies {amount} of it"
            whole = "stretch" if plan.predicts == "future" else "group"
            return f"one {whole} ({unit_noun(plan)}s {labels}) supplies {amount} of it"
        case Doubt.MONTE_CARLO:
            return f"Monte Carlo error ({lead.mcse / n_losses:.2g}) could reverse it"
        case Doubt.LUCK:
            return f"luck alone would give such a lead among {len(ranking.names)} candidates"


def _field(close: list[str], rivals: list[str]) -> list[str]:
    worse = [rival for rival in rivals if rival not in close]
    sentences = []
    if len(close) > 1:
        sentences.append(f"Nor is it clearly ahead of {_names(close[1:])}.")
    if close and worse:
        sentences.append(f"{_names(worse)} {'is' if len(worse) == 1 else 'are'} clearly worse.")
    return sentences


def _infinite(ranking: Ranking) -> list[str]:
    fault = "gives zero density to" if isinstance(ranking.loss, Log) else "has infinite loss at"
    noun = unit_noun(ranking.plan)
    return [
        f"{name!r} {fault} {noun}{'s' * int(units.sum() > 1)} "
        f"{listing(ranking.plan.labels[units])}, so it ranks last."
        for name, units in zip(ranking.names, np.isinf(ranking.totals).T, strict=True)
        if units.any()
    ]


def _untrusted(names: list[str]) -> list[str]:
    if not names:
        return []
    return [f"The scores of {_names(names)} are unreliable, so the comparison cannot be trusted."]


def _names(names: list[str]) -> str:
    return listing(map(repr, names), 3)

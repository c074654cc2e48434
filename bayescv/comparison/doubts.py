"""The rules that decide whether a lead can be believed.

A model is *clearly* worse than the best when no doubt applies to the lead over it.

References
----------
Sivula, Magnusson, Matamoros and Vehtari, arXiv:2008.10296, on when the standard error of a
difference misleads; McLatchie and Vehtari, arXiv:2309.03742, on the best of many candidates.
"""

from enum import Enum, auto

import numpy as np
from scipy.special import stdtrit

from bayescv.comparison.predictions import complexity, influence
from bayescv.comparison.ranking import Lead, Ranking
from bayescv.comparison.uncertainty import clusters, independent_units, standard_error
from bayescv.records import Record

# Under 4 nats, or with under 100 units, Sivula et al. find the standard error too small.
_SMALL_NATS = 4.0
_MANY_UNITS = 100
# For normal errors, 4 nats is 5 to 6 standard deviations of one squared or absolute loss.
_SMALL_DEVIATIONS = 5.0
# With fewer units, a kind of unit that is a quarter of the population may well be missing.
_FEWEST_UNITS = 10
# With fewer candidates, luck gives the best of them under one standard error.
_MANY_CANDIDATES = 5
# Effective numbers of parameters that are closer than this round to the same count.
_SAME_SIZE = 0.5


class Doubt(Enum):
    """A reason not to believe a lead. The one that matters most comes first."""

    UNRELIABLE = auto()
    ONE_UNIT = auto()
    NOISE = auto()
    SMALL = auto()
    MONTE_CARLO = auto()
    LUCK = auto()
    TOO_FEW = auto()
    FRAGILE = auto()
    FEW = auto()


# Doubts about the standard error alone. Where no other applies, the lead is probably real.
MILD = frozenset({Doubt.TOO_FEW, Doubt.FRAGILE, Doubt.FEW})


def about_lead(ranking: Ranking, rival: str) -> list[Doubt]:
    """List what stands between the best model and a clear win over one rival."""
    lead = ranking.lead(ranking.best, rival)
    is_reliable = ranking.records[ranking.best].reliable and ranking.records[rival].reliable
    if not np.isfinite(lead.total):
        return [] if is_reliable else [Doubt.UNRELIABLE]
    n_units, n_models = units_that_differ(ranking, lead), len(ranking.names)
    is_few = n_units < _MANY_UNITS
    usual = ranking.covariance.critical_value(0.95)
    strict = stdtrit(min(ranking.covariance.df, n_units - 1), 0.995) if is_few else usual
    luck = stdtrit(ranking.covariance.df, 1 - 0.5 / n_models)
    is_small = lead.total <= negligible(ranking, rival)
    both_errors = np.hypot(lead.se, lead.mcse)
    mostly_tied = 2 * n_units < independent_units(ranking.plan)
    swing = _largest_swing(ranking, rival)
    found = {
        Doubt.UNRELIABLE: not is_reliable,
        Doubt.ONE_UNIT: not is_small and largest_share(ranking, lead)[1] > 0.5,
        Doubt.NOISE: lead.total <= usual * lead.se,
        Doubt.SMALL: is_small,
        Doubt.MONTE_CARLO: lead.total < 2 * lead.mcse
        or usual * lead.se < lead.total <= usual * both_errors,
        Doubt.LUCK: n_models >= _MANY_CANDIDATES and lead.total <= luck * lead.se,
        Doubt.TOO_FEW: n_units < _FEWEST_UNITS,
        # The few units on which the models differ may by chance lack the costly outcome.
        Doubt.FRAGILE: is_few
        and mostly_tied
        and lead.total - swing <= strict * np.hypot(both_errors, swing),
        Doubt.FEW: is_few and n_units >= _FEWEST_UNITS and lead.total <= strict * both_errors,
    }
    return [doubt for doubt, holds in found.items() if holds]


def units_that_differ(ranking: Ranking, lead: Lead) -> int:
    """Count the independent units on which two models' losses differ by more than rounding."""
    differs = np.abs(lead.by_unit) > 1e-11 * np.abs(ranking.totals[:, 0])
    n_clusters = len(np.unique(clusters(ranking.plan)[differs]))
    return min(n_clusters, independent_units(ranking.plan))


def largest_share(ranking: Ranking, lead: Lead) -> tuple[np.ndarray, float]:
    """Return the units of the cluster that adds most to a lead, and its share of that lead."""
    cluster = clusters(ranking.plan)
    parts = np.bincount(cluster, lead.by_unit)
    # One observation appears in every window that overlaps it.
    width = min(ranking.plan.overlap + 1, len(parts))
    runs = np.convolve(parts, np.ones(width), "valid")
    start = runs.argmax()
    return np.flatnonzero((start <= cluster) & (cluster < start + width)), runs[start] / lead.total


def negligible(ranking: Ranking, rival: str) -> float:
    """Return the total lead below which two models predict too alike for its error to hold."""
    plan = ranking.plan
    # Overlapping windows count each row, and so each nat, several times.
    times = plan.n_scored_rows / len(np.unique(plan.scored.values))
    if ranking.is_log:
        return _SMALL_NATS * times
    pair, counts = ranking.totals[:, [0, ranking.position(rival)]], ranking.counts
    residuals = pair - np.outer(counts, pair.sum(axis=0) / counts.sum())
    scatter = np.sqrt((residuals**2).sum(axis=0).mean() / counts.sum())
    return _SMALL_DEVIATIONS * times * scatter


def _largest_swing(ranking: Ranking, rival: str) -> float:
    """Return what one more observation could cost the leader: the range of the losses seen."""
    scored = ranking.counts > 0
    pair = ranking.totals[scored][:, [0, ranking.position(rival)]]
    return float(np.ptp(pair / ranking.counts[scored, None]))


def simplest(ranking: Ranking, found: dict[str, list[Doubt]]) -> str:
    """Name the smallest reliable model that is not clearly worse, given each rival's doubts.

    Of models whose sizes cannot be told apart, the one that predicts better is taken.
    """
    records = ranking.records
    adequate, beaten = [ranking.best], []
    for name, reasons in found.items():
        if not records[name].reliable:
            continue
        # With too few units no model is ever clearly worse, however far behind it is.
        is_far_behind = Doubt.TOO_FEW in reasons and MILD.issuperset(reasons)
        if not reasons or is_far_behind:
            beaten.append(name)
        elif all(_is_smaller(records[name], records[better]) for better in beaten):
            adequate.append(name)
    smallest = min(adequate, key=lambda name: _size(records[name]))
    return next(name for name in adequate if not _is_smaller(records[smallest], records[name]))


def _size(record: Record) -> float:
    return float(np.nan_to_num(complexity(record), nan=np.inf, posinf=np.inf))


def _is_smaller(record: Record, other: Record) -> bool:
    """Tell whether one model is less complex than another, beyond the noise in ``p_eff``."""
    gap = _size(other) - _size(record)
    if record.complexity is not None and other.complexity is not None:
        return gap > 0
    if not gap > _SAME_SIZE:
        return False
    # No noise makes a model look twice its size, and a closed form has none.
    if 2 * gap >= _size(other) or record.run.method == other.run.method == "closed form":
        return True
    return gap > _p_eff_error(record, other)


def _p_eff_error(record: Record, other: Record) -> float:
    """Return the standard error of the difference between two effective numbers of parameters."""
    plan, n_rows = record.plan, record.plan.usable.sum()
    # By row, p_eff is about the sum of the rows' influence, which one outlier can double.
    differences = influence(other) - influence(record)
    if plan.predicts == "row" and np.isfinite(differences).all():
        return standard_error(plan, differences) * n_rows / plan.n_scored_rows
    # Otherwise take the error for normal residuals, whose squares have variance 2.
    return _size(other) * np.sqrt(2 / n_rows)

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

from bayescv.comparison.ranking import Lead, Ranking
from bayescv.comparison.uncertainty import clusters, independent_units

# Under 4 nats, or with under 100 units, Sivula et al. find the standard error too small.
SMALL_NATS = 4.0
MANY_UNITS = 100
# For normal errors, 4 nats is 5 to 6 standard deviations of one squared or absolute loss.
_SMALL_DEVIATIONS = 5.0
# With fewer units, a kind of unit that is a quarter of the population may well be missing.
FEWEST_UNITS = 10
# With fewer candidates, luck gives the best of them under one standard error.
_MANY_CANDIDATES = 5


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
    is_few = n_units < MANY_UNITS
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
        Doubt.TOO_FEW: n_units < FEWEST_UNITS,
        # The few units on which the models differ may by chance lack the costly outcome.
        Doubt.FRAGILE: is_few
        and mostly_tied
        and lead.total - swing <= strict * np.hypot(both_errors, swing),
        Doubt.FEW: is_few and n_units >= FEWEST_UNITS and lead.total <= strict * both_errors,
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
        return SMALL_NATS * times
    pair, counts = ranking.totals[:, [0, ranking.position(rival)]], ranking.counts
    residuals = pair - np.outer(counts, pair.sum(axis=0) / counts.sum())
    scatter = np.sqrt((residuals**2).sum(axis=0).mean() / counts.sum())
    return _SMALL_DEVIATIONS * times * scatter


def _largest_swing(ranking: Ranking, rival: str) -> float:
    """Return what one more observation could cost the leader: the range of the losses seen."""
    scored = ranking.counts > 0
    pair = ranking.totals[scored][:, [0, ranking.position(rival)]]
    return float(np.ptp(pair / ranking.counts[scored, None]))

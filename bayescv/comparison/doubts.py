"""The rules that decide whether a lead can be believed.

References
----------
Sivula, Magnusson, Matamoros and Vehtari, arXiv:2008.10296, on when the standard error of a
difference misleads; McLatchie and Vehtari, arXiv:2309.03742, on the best of many candidates.
"""

from enum import Enum, auto

import numpy as np
from scipy.special import stdtrit

from bayescv.comparison.losses import Log
from bayescv.comparison.ranking import Lead, Ranking
from bayescv.comparison.uncertainty import clusters, independent_units

_SMALL_NATS = 4.0
# For normal errors, 4 nats is 5 to 6 standard deviations of one squared or absolute loss.
_SMALL_DEVIATIONS = 5.0
FEWEST_UNITS = 10
_MANY_UNITS = 100
_MANY_CANDIDATES = 5


class Doubt(Enum):
    """A reason not to believe a lead."""

    SMALL = auto()
    NOISE = auto()
    FEW = auto()
    ONE_UNIT = auto()
    MONTE_CARLO = auto()
    LUCK = auto()


def doubts(ranking: Ranking, rival: str) -> list[Doubt]:
    """List what stands between the best model and a clear win over one rival."""
    lead = ranking.lead(ranking.best, rival)
    if not np.isfinite(lead.total):
        return []
    n_units, n_models = independent_units(ranking.plan), len(ranking.names)
    usual = stdtrit(lead.df, 0.975)
    few = n_units < _MANY_UNITS
    bar = stdtrit(lead.df, 0.995) if few else usual
    small = lead.total <= negligible(ranking, rival)
    luck = stdtrit(lead.df, 1 - 0.5 / n_models) * lead.se
    found = {
        Doubt.SMALL: small,
        Doubt.NOISE: lead.total <= usual * lead.se,
        Doubt.FEW: n_units < FEWEST_UNITS or (few and lead.total <= bar * lead.se),
        Doubt.ONE_UNIT: not small and largest_share(ranking, lead)[1] > 0.5,
        Doubt.MONTE_CARLO: lead.total < 2 * lead.mcse
        or bar * lead.se < lead.total <= bar * np.hypot(lead.se, lead.mcse),
        Doubt.LUCK: n_models >= _MANY_CANDIDATES and lead.total <= luck,
    }
    return [doubt for doubt, holds in found.items() if holds]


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
    times = plan.by_unit(plan.scored.sizes).sum() / np.count_nonzero(
        np.bincount(plan.scored.values)
    )
    if isinstance(ranking.loss, Log):
        return _SMALL_NATS * times
    pair, counts = ranking.totals[:, [0, ranking.position(rival)]], ranking.counts
    residuals = pair - np.outer(counts, pair.sum(axis=0) / counts.sum())
    scatter = np.sqrt((residuals**2).sum(axis=0).mean() / counts.sum())
    return _SMALL_DEVIATIONS * times * scatter

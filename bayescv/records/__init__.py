"""Plain data that the layers hand to each other."""

from bayescv.records.candidate import Candidate
from bayescv.records.evidence import Evidence
from bayescv.records.pairs import Pairs
from bayescv.records.plan import Plan, Ragged, is_positional
from bayescv.records.predictive import Censoring, Predictive, Response, n_levels, quantile_levels
from bayescv.records.record import Observed, Record, Run

__all__ = [
    "Candidate",
    "Censoring",
    "Evidence",
    "Observed",
    "Pairs",
    "Plan",
    "Predictive",
    "Ragged",
    "Record",
    "Response",
    "Run",
    "is_positional",
    "n_levels",
    "quantile_levels",
]

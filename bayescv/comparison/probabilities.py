"""Posterior model probabilities: the M-closed answer, from marginal likelihoods."""

from collections.abc import Mapping
from numbers import Real

import numpy as np
import pandas as pd

from bayescv.comparison.alignment import check_comparable, has_response
from bayescv.errors import BayesCVError, listing, named_rows, require
from bayescv.records import Evidence, Observed, Record


def require_evidence(records: Mapping[str, Record]) -> dict[str, Evidence]:
    """Return each model's evidence, or refuse results that lack one."""
    found = {name: record.evidence for name, record in records.items() if record.evidence}
    if lacking := [name for name in records if name not in found]:
        of = f" for {listing(map(repr, lacking))}" if any(lacking) else ""
        raise BayesCVError(
            f"No evidence was estimated{of}. Cross-validate again with evidence=True; with the "
            "same checkpoint=, finished fits are not repeated."
        )
    return found


def check_same_data(observed: Mapping[str, Observed]) -> None:
    """Refuse models whose evidences are of different data, though their scores may not be."""
    check_comparable(observed, by_log_score=True)
    shared = np.all([has_response(each) for each in observed.values()], axis=0)
    for name, data in observed.items():
        if (own := has_response(data) & ~shared).any():
            raise BayesCVError(
                f"The evidence for {name!r} includes {named_rows(data.labels[own])}, which "
                "another model lacks, as a longer lag makes it. Let every model explain the same "
                "rows."
            )


def model_probabilities(
    records: Mapping[str, Record], prior: Mapping[str, float] | None = None
) -> pd.DataFrame:
    """Return the table of `Comparison.model_probabilities`."""
    found = require_evidence(records)
    check_same_data({name: record.observed for name, record in records.items()})
    rows = [(each.value, each.mcse) for each in found.values()]
    table = pd.DataFrame(rows, list(found), ["log_evidence", "mcse"])
    table = table.sort_values("log_evidence", ascending=False, kind="stable")
    with np.errstate(divide="ignore", invalid="ignore"):
        factors = table["log_evidence"] - table["log_evidence"].max()
        log_odds = factors + np.log(_prior_odds(prior, list(table.index)))
        odds = np.exp(log_odds - log_odds.max())
    return table.assign(log_bayes_factor=factors, probability=odds / odds.sum())


def _prior_odds(prior: Mapping[str, float] | None, names: list[str]) -> np.ndarray:
    if prior is None:
        return np.ones(len(names))
    given = dict(prior) if isinstance(prior, Mapping | pd.Series) else {}
    expected = f"a dict with a probability for each of {listing(map(repr, names), 10)}"
    require("prior", prior, given.keys() == set(names), expected)
    is_valid = all(isinstance(each, Real) and 0 <= float(each) < np.inf for each in given.values())
    require("prior", prior, is_valid and any(given.values()), "zero or more, and not all zero")
    return np.array([given[name] for name in names], float)

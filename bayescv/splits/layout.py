"""Turning chosen rows into a plan, with a unit for each row or for each group."""

from dataclasses import replace
from typing import Any

import numpy as np

from bayescv.errors import BayesCVError, listing
from bayescv.records import Plan, Ragged
from bayescv.splits.rows import Rows

# The most row positions that a plan may list over all its folds, which take 400 MB at 4 bytes each.
MAX_LISTED = 100_000_000

ROW_ORDER = "the order of the rows"


def score_rows(
    design: str, rows: Rows, tests: Ragged, *, omitted: Ragged | None = None, groups: Any = None
) -> Plan:
    """Score each fold's test rows one by one. Rows of one group count as one observation."""
    positions, unit = np.unique(tests.values, return_inverse=True)
    cluster = None
    if groups is not None:
        cluster = np.unique(rows.groups(groups)[0][positions], return_inverse=True)[1]
    return Plan(
        design=design,
        predicts="row" if groups is None else "group",
        usable=rows.usable,
        scored=Ragged.singles(tests.values),
        fold=tests.owners,
        unit=unit,
        omitted=Ragged.empty(len(tests)) if omitted is None else omitted,
        labels=rows.labels[positions],
        cluster=cluster,
    )


def score_groups(design: str, rows: Rows, tests: Ragged, groups: Any) -> Plan:
    """Score each fold's test groups, given by number, with one joint score a group."""
    codes, labels = rows.groups(groups)
    members = Ragged.grouping(codes[rows.usable], len(labels)).take(tests.values)
    scored_groups, unit = np.unique(tests.values, return_inverse=True)
    return Plan(
        design=design,
        predicts="group",
        usable=rows.usable,
        scored=Ragged(rows.kept[members.values].astype(np.int32), members.offsets),
        fold=tests.owners,
        unit=unit,
        omitted=Ragged.empty(len(tests)),
        labels=labels[scored_groups],
    )


def as_forecast(plan: Plan, last_trained: np.ndarray) -> Plan:
    """Mark a plan as a forecast in row order, given the last training row of each fold."""
    lead = plan.scored.values - last_trained[plan.fold]
    time = np.arange(len(plan.usable))
    return replace(plan, predicts="future", lead=lead, time=time, time_source=ROW_ORDER)


def check_groups_whole(rows: Rows, groups: Any, train: np.ndarray, test: np.ndarray) -> None:
    """Refuse a split that has rows of one group on both sides."""
    codes, labels = rows.groups(groups)
    shared = np.intersect1d(codes[train], codes[test])
    if shared.size:
        raise BayesCVError(
            f"The test rows split groups {listing(labels[shared])}: their other rows are trained "
            "on, so the model would already know them. Choose whole groups, or give a fraction."
        )


def check_listed(n_positions: int, advice: str) -> None:
    """Refuse a plan that is too large to hold."""
    if n_positions > MAX_LISTED:
        raise BayesCVError(
            f"This design lists at least {n_positions:,} held-out rows over its folds, and the "
            f"limit is {MAX_LISTED:,}. {advice}"
        )

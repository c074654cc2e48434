"""From any accepted form of ``cv`` or ``test`` to a plan: the rows that each fold uses."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayescv.errors import BayesCVError, listing
from bayescv.records import Plan, Ragged
from bayescv.records.sites import centres
from bayescv.splits.custom import CustomSplit
from bayescv.splits.design import Design
from bayescv.splits.folds import Holdout, LeaveGroupOut, LeaveOneOut, share
from bayescv.splits.future import LeaveFutureOut, Timeline
from bayescv.splits.layout import as_forecast, check_groups_whole, score_groups, score_rows
from bayescv.splits.rows import Rows
from bayescv.splits.space import Spatial


def as_design(cv: Any) -> Design:
    """Turn any accepted form of ``cv`` into a design, which can be laid out more than once."""
    if isinstance(cv, Design):
        return cv
    from_sklearn = type(cv).__module__.startswith("sklearn.")
    # scikit-learn's version would list every fold's training rows: N squared positions.
    if cv is None or (from_sklearn and type(cv).__name__ == "LeaveOneOut"):
        return LeaveOneOut()
    return CustomSplit(cv)


def make_plan(
    cv: Any, labels: pd.Index, usable: np.ndarray, observed: np.ndarray | None = None, **known: Any
) -> Plan:
    """Lay any form of ``cv`` out on a data set. None is leave-one-out.

    The other arguments are the fields of `Rows`. By default, ``observed`` is the usable rows and
    all others whose ``y`` is not known to be missing.
    """
    if observed is None:
        y = known.get("y")
        observed = np.ones(len(labels), bool) if y is None else usable | pd.notna(y)
    return as_design(cv).plan(Rows(labels, usable, observed, **known))


def plan_test(test: Any, cv: Any, labels: pd.Index, usable: np.ndarray, **known: Any) -> Plan:
    """Lay out the test of a choice that is made by ``cv``: one test set, or several outer folds.

    ``test`` is a fraction, positions, a mask or any design. The rest is as for `make_plan`.
    """
    rows = Rows(labels, usable, usable, **known)
    if _has_folds(test):
        return _outer_folds(as_design(test), as_design(cv), rows)
    holdout, design = test if isinstance(test, Holdout) else Holdout(test), as_design(cv)
    if isinstance(design, Spatial) and design.coordinates is not None:
        return design.located(_set_aside(_in_one_region(holdout, design, rows), design, rows), rows)
    return _set_aside(holdout, design, rows)


def _outer_folds(outer: Design, inner: Design, rows: Rows) -> Plan:
    """Lay out the folds of a test, which must respect the time, groups or places of ``inner``."""
    plan = outer.plan(rows)
    is_temporal = isinstance(inner, LeaveFutureOut) or (
        isinstance(inner, CustomSplit) and inner.plan(rows).predicts == "future"
    )
    if is_temporal and plan.predicts != "future":
        raise BayesCVError(
            "cv is temporal, but the outer folds of test= would train on the future of their test "
            "rows. Use test=LeaveFutureOut(min_train=..., step=...), or a fraction."
        )
    groups = getattr(inner, "groups", None)
    if groups is not None and plan.predicts != "future" and _splits_a_group(plan, rows, groups):
        raise BayesCVError(
            "cv holds out whole groups, but the outer folds of test= split them. Give test the "
            "same groups, as in LeaveGroupOut(groups, folds=5)."
        )
    is_spatial = getattr(inner, "coordinates", None) is not None
    if is_spatial and plan.predicts != "future" and plan.sites is None:
        raise BayesCVError(
            "cv is spatial, but the outer folds of test= take no account of where the rows lie. "
            "Give test the same coordinates, as in KFold(5, coordinates=..., buffer=...)."
        )
    return plan


def _splits_a_group(plan: Plan, rows: Rows, groups: Any) -> bool:
    """Tell whether any fold tests a group without keeping all of its rows from training."""
    codes, labels = rows.groups(groups)
    # One number for each pair of a fold and a group, so that no fold needs a pass over the data.
    tested = plan.fold[plan.scored.owners] * len(labels) + codes[plan.scored.values]
    omitted = plan.omitted.owners * len(labels) + codes[plan.omitted.values]
    pairs, n_held_out = np.unique_counts(np.append(tested, omitted))
    is_partial = n_held_out < np.bincount(codes[rows.usable])[pairs % len(labels)]
    return bool(np.isin(pairs[is_partial], tested).any())


def _has_folds(test: Any) -> bool:
    """Tell a design, a splitter or (train, test) pairs from a fraction, positions or a mask."""
    if isinstance(test, list | tuple) and test and isinstance(test[0], list | tuple):
        return len(test[0]) == 2 and all(map(np.ndim, test[0]))
    is_splitter = hasattr(test, "split") and not isinstance(test, Holdout | str | bytes)
    return is_splitter or isinstance(test, Iterator)


def _set_aside(holdout: Holdout, design: Design, rows: Rows) -> Plan:
    """Make the one-fold plan that scores a test set, in the kind of unit that ``design`` scores.

    The test set is whole groups when the design is grouped. When it is temporal, the test set is
    the latest times, with the design's gap and rolling window.
    """
    if isinstance(design, LeaveFutureOut):
        return _last_windows(holdout, design.timeline(rows), design)
    if (groups := getattr(design, "groups", None)) is not None:
        return _whole_groups(holdout, rows, groups, joint=isinstance(design, LeaveGroupOut))
    if isinstance(design, CustomSplit) and (folds := design.plan(rows)).predicts == "future":
        return _last_rows(holdout, Timeline.in_row_order(rows), folds)
    return replace(holdout.plan(rows), design="test set")


def _in_one_region(holdout: Holdout, design: Spatial, rows: Rows) -> Holdout:
    """Turn a fraction into the rows, or whole groups, that are nearest to a random place.

    Scattered test rows would have training rows beside them, or else buffers that cover the map.
    """
    keeps_neighbours = isinstance(design, LeaveOneOut) and design.buffer is None
    if keeps_neighbours or not isinstance(holdout.test, float):
        return holdout
    if isinstance(design, CustomSplit) and design.plan(rows).predicts == "future":
        return holdout
    if holdout.stratify is not None:
        raise BayesCVError(
            "cv is spatial, so the test set is one region and cannot be stratified. Give test as "
            "a plain fraction."
        )
    groups = getattr(design, "groups", None) if holdout.groups is None else holdout.groups
    points = design.sites(rows).points[rows.kept]
    if groups is None:  # Rows at one place stay together.
        codes = np.unique(points, axis=0, return_inverse=True)[1]
    else:
        codes = rows.groups(groups)[0][rows.kept]
    places = centres(points, codes)
    size = share(holdout.test, len(places), len(places), "places" if groups is None else "groups")
    distances = np.linalg.norm(places - np.random.default_rng(holdout.seed).choice(places), axis=1)
    nearest = distances.argsort(kind="stable")[:size]
    return replace(holdout, test=rows.kept[np.isin(codes, nearest)])


def _whole_groups(holdout: Holdout, rows: Rows, groups: Any, *, joint: bool) -> Plan:
    if holdout.groups is None:
        holdout = replace(holdout, groups=groups)
    test = holdout.held_out(rows)
    check_groups_whole(rows, groups, rows.usable & ~test, test)
    if joint:
        numbers = np.unique(rows.groups(groups)[0][test])
        return score_groups("test set", rows, Ragged.of([numbers]), groups)
    return score_rows("test set", rows, Ragged.of([np.flatnonzero(test)]), groups=groups)


def _last_windows(holdout: Holdout, line: Timeline, design: LeaveFutureOut) -> Plan:
    start = _first_time(holdout, line)
    starts = np.arange(start, line.end, design.horizon)
    starts = starts[line.count(starts, np.minimum(starts + design.horizon, line.end)) > 0]
    omitted = _untrained(line, start, design.gap, design.window)
    origins = np.full(len(starts), start - design.gap)
    return line.forecasts("test set", starts, design.horizon, origins, omitted)


def _last_rows(holdout: Holdout, line: Timeline, folds: Plan) -> Plan:
    """Score the last rows one by one, with the gap and the window of a splitter's last fold."""
    start, last = _first_time(holdout, line), folds.n_folds - 1
    trained = np.flatnonzero(folds.train(last))
    gap = int(line.count(trained[-1] + 1, folds.test_rows(last).min()))
    window = trained[-1] + 1 - trained[0] if trained[0] > line.rows.kept[0] else None
    tests = Ragged.of([line.between(start, line.end)])
    plan = score_rows("test set", line.rows, tests, omitted=_untrained(line, start, gap, window))
    return as_forecast(plan, np.array([start - gap - 1]))


def _untrained(line: Timeline, start: int, gap: int, window: int | None) -> Ragged:
    """List the rows before a test set that lie in the gap, or before the rolling window."""
    origin = max(start - gap, 0)
    first = max(origin - (window or origin), 0)
    if not len(line.between(first, origin)):
        raise BayesCVError(
            f"The test set starts after {start} times, which leaves no response to train on with "
            f"gap={gap} and window={window}. Set fewer times aside."
        )
    return Ragged.of([np.append(line.between(0, first), line.between(origin, start))])


def _first_time(holdout: Holdout, line: Timeline) -> int:
    """Find the first time of the test set, which must follow all the training data."""
    rows = line.rows
    if holdout.stratify is not None or holdout.groups is not None:
        raise BayesCVError(
            "cv is temporal, so the test set is the end of the data and cannot be stratified or "
            "grouped. Give test as a plain fraction."
        )
    if isinstance(holdout.test, float):
        times = np.unique(line.rank[rows.usable])
        return int(times[-share(holdout.test, len(times), len(times), "times")])
    test = holdout.held_out(rows)
    early = test & (line.rank <= line.rank[rows.usable & ~test].max())
    if early.any():
        raise BayesCVError(
            f"cv is temporal, but test rows {listing(rows.labels[early])} are not later than every "
            "training row, so the model would see their future. Set the last times aside, or give "
            "a fraction."
        )
    return int(line.rank[test].min())

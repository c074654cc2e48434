import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import model_selection as sk

from bayescv.splits import (
    CustomSplit,
    Holdout,
    KFold,
    LeaveFutureOut,
    LeaveGroupOut,
    LeaveOneOut,
    make_plan,
    plan_test,
)

DESIGNS = {
    "loo": lambda d: LeaveOneOut(),
    "subsample": lambda d: LeaveOneOut(7),
    "kfold": lambda d: KFold(4, repeats=2),
    "stratified": lambda d: KFold(3, stratify=d.stratum),
    "grouped": lambda d: KFold(3, groups=d.group),
    "stratified grouped": lambda d: KFold(2, stratify=d.stratum, groups=d.group),
    "groups": lambda d: LeaveGroupOut(d.group),
    "groups in folds": lambda d: LeaveGroupOut(d.group, folds=2),
    "holdout": lambda d: Holdout(0.3),
    "grouped holdout": lambda d: Holdout(0.3, groups=d.group),
    "future": lambda d: LeaveFutureOut(6, horizon=2, gap=1, time=d.time),
    "shuffle": lambda d: sk.ShuffleSplit(4, test_size=0.3, train_size=0.5),
    "sklearn groups": lambda d: CustomSplit(sk.GroupKFold(3), groups=d.group),
    "sklearn time": lambda d: sk.TimeSeriesSplit(4),
}
SEEDS = st.integers(0, 2**32 - 1)
quick = settings(derandomize=True, max_examples=15, deadline=None, database=None)


def sample(seed):
    rng = np.random.default_rng(seed)
    n = rng.integers(50, 80)
    columns = {"group": 12, "stratum": 2, "time": 25}
    data = pd.DataFrame({name: rng.permutation(n) % k * 3 for name, k in columns.items()})
    return data.set_axis([f"r{i}" for i in range(n)]), rng.random(n) > 0.1


def check_contract(plan, usable):
    assert np.array_equal(np.unique(plan.fold), np.arange(plan.n_folds))
    assert (np.diff(plan.fold) >= 0).all()
    assert np.array_equal(np.unique(plan.unit), np.arange(plan.n_units))
    assert plan.scored.sizes.min() > 0
    for fold in range(plan.n_folds):
        train = np.flatnonzero(plan.train(fold))
        parts = train, plan.scored.take(plan.scorings(fold)).values, plan.omitted[fold]
        assert np.array_equal(np.sort(np.concatenate(parts)), np.flatnonzero(usable))
        assert plan.train_sizes[fold] == len(train) > 0


def check_no_leak(plan, data):
    for fold in range(plan.n_folds):
        train = np.flatnonzero(plan.train(fold))
        test = plan.scored.take(plan.scorings(fold)).values
        if plan.predicts == "group":
            assert set(data.group.iloc[train]).isdisjoint(data.group.iloc[test])
        if plan.predicts == "future":
            assert plan.time[train].max() < plan.time[test].min()


@pytest.mark.parametrize("name", DESIGNS)
@quick
@given(SEEDS)
def test_every_fold_partitions_the_usable_rows_and_repeats(name, seed):
    data, usable = sample(seed)
    cv = DESIGNS[name](data)
    test = plan_test(0.2, cv, data.index, usable)
    rest = make_plan(cv, data.index, test.train(0), observed=usable)
    for plan, rows in (test, usable), (rest, test.train(0)):
        check_contract(plan, rows)
        check_no_leak(plan, data)
    assert (test.n_folds, test.predicts) == (1, rest.predicts)
    # The test keeps the design's gap, which only the forecast has: one time point.
    assert data.time.iloc[test.omitted.values].nunique() <= (name == "future")
    again = make_plan(DESIGNS[name](data), data.index, test.train(0), observed=usable)
    assert again.fingerprint == rest.fingerprint


@pytest.mark.parametrize("name", ["loo", "stratified", "stratified grouped", "groups in folds"])
@quick
@given(SEEDS)
def test_each_usable_row_is_scored_once(name, seed):
    data, usable = sample(seed)
    plan = make_plan(DESIGNS[name](data), data.index, usable)
    assert sorted(plan.scored.values) == np.flatnonzero(usable).tolist()


@settings(quick, max_examples=100)
@given(
    SEEDS, st.integers(1, 4), st.integers(1, 4), st.integers(0, 3), st.none() | st.integers(4, 9)
)
def test_forecasts_match_a_plain_loop(seed, horizon, step, gap, window):
    data, usable = sample(seed)
    cv = LeaveFutureOut(5, horizon=horizon, step=step, gap=gap, window=window, time=data.time)
    plan = make_plan(cv, data.index, usable)
    times = sorted(set(data.time))
    expected = []
    for origin in range(5, len(times), step):
        ahead = times[origin + gap : origin + gap + horizon]
        test = data.time.isin(ahead) & usable
        if len(ahead) == horizon and ahead[-1] <= data.time[usable].max() and test.any():
            train = data.time.isin(times[:origin][-(window or origin) :]) & usable
            expected.append((ahead[0], train.tolist(), np.flatnonzero(test).tolist()))
    found = [
        (plan.labels[fold], plan.train(fold).tolist(), sorted(plan.scored[fold]))
        for fold in range(plan.n_folds)
    ]
    assert found == expected
    assert gap < plan.lead.min() <= plan.lead.max() <= gap + horizon
    assert plan.overlap == -(-horizon // step) - 1

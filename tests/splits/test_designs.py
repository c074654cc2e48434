import dataclasses
import datetime

import numpy as np
import pandas as pd
import pytest
from sklearn import model_selection as sk

from bayescv.errors import BayesCVError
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

N = 20
GROUPS = np.tile(list("abcde"), 4)
CLASSES = np.repeat([0, 1], [15, 5])


def everything(n=N):
    return pd.RangeIndex(n), np.ones(n, bool)


def plan_of(cv, n=N, **options):
    return make_plan(cv, *everything(n), **options)


def pairs(plan):
    return [
        (np.flatnonzero(plan.train(f)).tolist(), plan.scored.take(plan.scorings(f)).values.tolist())
        for f in range(plan.n_folds)
    ]


def listed(splits):
    return [(sorted(train), sorted(test)) for train, test in splits]


@pytest.mark.parametrize(
    "splitter",
    [
        sk.GroupKFold(3),
        sk.GroupKFold(3, shuffle=True, random_state=1),
        sk.GroupShuffleSplit(3, test_size=2, random_state=1),
        sk.StratifiedGroupKFold(2, shuffle=True, random_state=1),
        sk.LeavePGroupsOut(2),
    ],
    ids=lambda splitter: type(splitter).__name__,
)
@pytest.mark.parametrize(
    "groups",
    [
        np.tile(list("dbeac"), 4),
        np.tile([30, 4, 100, -2, 7], 4),
        pd.Categorical(np.tile(list("dbeac"), 4), categories=list("ecabd")),
    ],
    ids=["text", "numbers", "categorical"],
)
def test_a_custom_split_keeps_the_folds_of_labels_that_are_not_in_order(splitter, groups):
    plan = plan_of(CustomSplit(splitter, groups=groups), y=CLASSES)
    assert pairs(plan) == listed(splitter.split(np.zeros(N), CLASSES, groups))


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (LeaveOneOut(), sk.LeaveOneOut()),
        (KFold(3, seed=4), sk.KFold(3, shuffle=True, random_state=4)),
        (KFold(3, repeats=2), sk.RepeatedKFold(n_splits=3, n_repeats=2, random_state=0)),
        (KFold(5, stratify=CLASSES), sk.StratifiedKFold(5, shuffle=True, random_state=0)),
        (KFold(2, groups=GROUPS), sk.GroupKFold(2, shuffle=True, random_state=0)),
        (LeaveGroupOut(GROUPS), sk.LeaveOneGroupOut()),
        (Holdout(0.3), sk.ShuffleSplit(1, test_size=6, random_state=0)),
        (Holdout(0.2, stratify=CLASSES), sk.StratifiedShuffleSplit(1, test_size=4, random_state=0)),
        (Holdout(0.4, groups=GROUPS), sk.GroupShuffleSplit(1, test_size=2, random_state=0)),
        (
            LeaveFutureOut(7, horizon=3, step=3, gap=1, window=4),
            sk.TimeSeriesSplit(4, test_size=3, gap=1, max_train_size=4),
        ),
    ],
    ids=lambda design: type(design).__name__,
)
@pytest.mark.filterwarnings("ignore:The groups parameter is ignored")
def test_folds_are_scikit_learns(ours, theirs):
    assert pairs(plan_of(ours)) == listed(theirs.split(np.zeros(N), CLASSES, GROUPS))


@pytest.mark.parametrize("cv", [None, sk.LeaveOneOut()])
def test_leave_one_out_of_a_million_rows_lists_each_once(cv):
    plan = plan_of(cv, 1_000_000)
    assert plan.leaves_one_out
    assert plan.scored.values.size + plan.omitted.values.size == plan.n_folds == 1_000_000


def test_a_subsample_trains_on_all_other_rows():
    plan = plan_of(LeaveOneOut(5))
    assert plan.train_sizes.tolist() == [N - 1] * 5
    assert plan.fingerprint != plan_of(LeaveOneOut(5, seed=1)).fingerprint


@pytest.mark.parametrize(
    "groups",
    [
        pd.Series(GROUPS),
        pd.Categorical(GROUPS, categories=list("zedcba")),
        np.tile([70, 3, 9, 100, 5], 4),
        [1, "1", 2.5, datetime.date(2020, 1, 1), ("a", 1)] * 4,
        pd.MultiIndex.from_arrays([GROUPS, GROUPS]),
    ],
)
def test_the_type_of_group_labels_changes_nothing(groups):
    plan = plan_of(LeaveGroupOut(groups, folds=2))
    assert plan.fingerprint == plan_of(LeaveGroupOut(GROUPS, folds=2)).fingerprint
    assert (plan.n_folds, plan.labels.tolist()) == (2, list(groups)[:5])


def test_grouped_designs_that_score_rows_cluster_them():
    for cv in KFold(2, groups=GROUPS), CustomSplit(sk.GroupKFold(2), groups=GROUPS):
        plan = plan_of(cv)
        assert (plan.predicts, plan.cluster.tolist()) == ("group", [0, 1, 2, 3, 4] * 4)


def test_a_row_in_several_test_sets_is_one_unit():
    plan = plan_of([([0, 9], [4, 2]), ([1, 9], [4])])
    assert plan.labels.tolist() == [2, 4]
    assert plan.by_unit(np.array([1.0, 2.0, 4.0])).tolist() == [1, 3]


def test_a_fraction_is_not_rounded_up_by_floating_point():
    assert plan_of(Holdout(0.07), 100).n_units == 7


def test_a_fraction_counts_only_observed_responses():
    y = np.where(np.arange(100) < 40, 1.0, np.nan)
    assert make_plan(Holdout(0.5), pd.RangeIndex(100), np.isfinite(y), y=y).n_units == 20


def test_per_row_arguments_may_have_the_shape_of_the_response():
    plan = plan_of(LeaveGroupOut(GROUPS.reshape(4, 5).tolist()), shape=(4, 5))
    assert plan.fingerprint == plan_of(LeaveGroupOut(GROUPS)).fingerprint
    with pytest.raises(BayesCVError, match="Pass time="):
        plan_of(LeaveFutureOut(2), shape=(4, 5))


def test_a_series_is_matched_by_label():
    labels = pd.Index([f"r{i}" for i in range(N)])
    shuffled = pd.Series(GROUPS, labels).sample(frac=1, random_state=0)
    plan = make_plan(LeaveGroupOut(shuffled), labels, np.ones(N, bool))
    assert plan.fingerprint == plan_of(LeaveGroupOut(GROUPS)).fingerprint


def test_a_series_follows_a_model_that_dropped_rows():
    labels = pd.Index([0, 2, 5, 7])
    plan = make_plan(LeaveGroupOut(pd.Series(GROUPS)), labels, np.ones(4, bool))
    assert pairs(plan) == [([1, 3], [0, 2]), ([0, 2], [1, 3])]


def test_a_sorted_frame_and_a_model_without_labels_match_by_position():
    column = pd.Series(GROUPS).sample(frac=1, random_state=0)
    assert pairs(plan_of(LeaveGroupOut(column))) == pairs(plan_of(LeaveGroupOut(column.to_numpy())))


def test_an_ambiguous_series_is_refused():
    with pytest.raises(BayesCVError, match="by label or by position"):
        make_plan(LeaveGroupOut(pd.Series(GROUPS)), pd.Index(range(N))[::-1], np.ones(N, bool))


def test_designs_are_frozen_values():
    groups = GROUPS.copy()
    design = KFold(2, groups=groups)
    groups[:] = "a"
    assert design == KFold(2, groups=GROUPS) != KFold(2, groups=groups)
    assert len({KFold(5), KFold(5), KFold(4)}) == 2
    assert repr(design) == "KFold(k=2, stratify=None, groups=<20 values>, repeats=1, seed=0)"
    with pytest.raises(dataclasses.FrozenInstanceError):
        design.k = 3


def test_an_unseeded_splitter_is_repeatable_and_left_alone():
    splitter = sk.KFold(4, shuffle=True)
    assert plan_of(splitter).fingerprint == plan_of(splitter).fingerprint
    assert splitter.random_state is None


def test_responses_set_aside_do_not_shape_stratified_folds():
    usable = np.arange(N) % 5 > 0
    first, second = (
        make_plan(sk.StratifiedKFold(2), pd.RangeIndex(N), usable, y=np.where(usable, CLASSES, y))
        for y in (0, 1)
    )
    assert first.fingerprint == second.fingerprint


def test_time_series_splits_are_forecasts():
    plan = plan_of(sk.TimeSeriesSplit(2, test_size=2, gap=1))
    assert (plan.predicts, plan.lead.tolist()) == ("future", [2, 3, 2, 3])
    assert plan_of(sk.KFold(2)).predicts == "row"


DAYS = ["2024-01-03", "2023-12-31", "2024-01-10", "2024-01-03", "2024-01-01", "2024-01-10"]


@pytest.mark.parametrize(
    "time",
    [
        DAYS,
        pd.to_datetime(DAYS).tz_localize("Asia/Tokyo"),
        pd.PeriodIndex(DAYS, freq="D"),
        [day.date() for day in pd.to_datetime(DAYS)],
        pd.Categorical(list("xzaxya"), categories=list("zyxa"), ordered=True),
        pd.Categorical([9, 1, 10, 9, 2, 10], categories=[10, 9, 2, 1]),
    ],
)
def test_tied_and_unsorted_times(time):
    plan = plan_of(LeaveFutureOut(1, horizon=2, time=time), 6)
    assert pairs(plan) == [([1], [4, 0, 3]), ([1, 4], [0, 3, 2, 5])]
    assert plan.lead.tolist() == [1, 2, 2, 1, 1, 2, 2]
    assert (plan.time.tolist(), plan.overlap) == ([2, 0, 3, 2, 1, 3], 1)


def test_a_coordinate_of_dates_is_the_default_time():
    plan = make_plan(LeaveFutureOut(3), pd.to_datetime(DAYS), np.ones(6, bool))
    assert pairs(plan) == [([0, 1, 3, 4], [2, 5])]
    assert plan.labels.tolist() == [pd.Timestamp("2024-01-10")]


def test_train_validate_test_is_50_25_25():
    labels, usable = everything(100)
    test = plan_test(0.25, Holdout(0.25), labels, usable)
    rest = make_plan(Holdout(0.25), labels, test.train(0))
    assert (rest.train_sizes.tolist(), rest.n_units, test.n_units) == ([50], 25, 25)


@pytest.mark.parametrize(
    "cv", [LeaveFutureOut(5, gap=3, window=4), sk.TimeSeriesSplit(2, gap=3, max_train_size=4)]
)
def test_the_test_set_keeps_the_gap_and_the_window(cv):
    test = plan_test(0.25, cv, *everything())
    assert np.flatnonzero(test.train(0)).tolist() == [8, 9, 10, 11]
    assert (test.labels.tolist(), test.lead.tolist()) == ([15, 16, 17, 18, 19], [4, 5, 6, 7, 8])
    with pytest.raises(BayesCVError, match="no response to train on"):
        plan_test(0.9, cv, *everything())


def test_the_test_set_has_the_units_of_the_design():
    by_group = plan_test(0.4, LeaveGroupOut(GROUPS), *everything())
    assert by_group.scored.sizes.tolist() == [4, 4]
    by_row = plan_test(0.4, KFold(2, groups=GROUPS), *everything())
    assert (by_row.n_units, len(set(by_row.cluster))) == (8, 2)
    windows = plan_test(0.25, LeaveFutureOut(5, horizon=2), *everything())
    assert (windows.labels.tolist(), windows.lead.tolist()) == ([15, 17, 19], [1, 2, 3, 4, 5])
    assert plan_test(0.1, sk.TimeSeriesSplit(), *everything()).labels.tolist() == [18, 19]


@pytest.mark.parametrize(
    ("test", "cv", "message"),
    [
        ([0, 1], LeaveGroupOut(GROUPS), "split groups a, b"),
        (Holdout(0.25, groups=np.arange(N) // 2), KFold(2, groups=GROUPS), "split groups"),
        ([17, 19], LeaveFutureOut(5), "rows 17 are not later"),
        ([19], LeaveFutureOut(2, time=np.arange(N) // 2), "rows 19 are not later"),
        (Holdout(0.2, stratify=CLASSES), LeaveFutureOut(5), "plain fraction"),
        (5, None, "fraction between 0 and 1"),
    ],
)
def test_a_leaking_test_set_is_refused(test, cv, message):
    with pytest.raises(BayesCVError, match=message):
        plan_test(test, cv, *everything())


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: LeaveGroupOut(GROUPS[:-1]), "19 values, but the model has 20 rows"),
        (lambda: LeaveGroupOut([*GROUPS[:-1], None]), "missing for row 19"),
        (lambda: LeaveGroupOut(["a"] * N), "only one group, 'a'"),
        (lambda: LeaveGroupOut(3), "the name of a column"),
        (lambda: LeaveGroupOut(None), "needs groups"),
        (lambda: LeaveGroupOut(GROUPS, folds=6), "only 5 groups"),
        (lambda: KFold(21), "only 20 rows"),
        (lambda: KFold(6, groups=GROUPS), "only 5 groups"),
        (lambda: KFold(1), "k must be a whole number of at least 2, not 1"),
        (lambda: KFold(2.5), "not 2.5"),
        (lambda: KFold(seed=None), "seed must be"),
        (lambda: KFold(repeats=10**9), "the limit is"),
        (lambda: KFold(stratify=np.linspace(0, 1, N)), "qcut"),
        (lambda: LeaveOneOut(21), "only 20 rows"),
        (lambda: Holdout(1.0), "fraction between 0 and 1"),
        (lambda: Holdout(float("nan")), "not nan"),
        (lambda: Holdout(0.99), "training set is empty"),
        (lambda: Holdout(range(N)), "training set is empty"),
        (lambda: Holdout([]), "test set is empty"),
        (lambda: Holdout([True, False]), "2 values, but the model has 20 rows"),
        (lambda: Holdout([-1, 20]), "outside the data: -1, 20"),
        (lambda: Holdout([0, 1] * 10), "astype"),
        (lambda: Holdout([0.5]), "whole-number positions"),
        (lambda: Holdout([0], groups=GROUPS), "split groups a"),
        (lambda: Holdout([0], stratify=CLASSES), "Drop stratify"),
        (lambda: LeaveFutureOut(0), "min_train must be"),
        (lambda: LeaveFutureOut(18, horizon=3), "needs 21 distinct times"),
        (lambda: LeaveFutureOut(2, time=["1/2/2020"] * N), "alphabetical"),
        (lambda: LeaveFutureOut(2, time=[np.nan, *range(19)]), "missing for row 0"),
        (lambda: [([0, 1], [1, 2])], "overlap at positions 1"),
        (lambda: [([], [1])], "training set of split 0 is empty"),
        (lambda: [([0], [])], "test set of split 0 is empty"),
        (lambda: ([0, 1], [2, 3]), r"written \[\(train, test\)\]"),
        (lambda: iter([]), "already used"),
        (lambda: 5, r"such as KFold\(5\)"),
        (lambda: "loo", "not 'loo'"),
        (lambda: KFold, "Call it"),
        (lambda: sk.GroupKFold(2), r"CustomSplit\(GroupKFold"),
        (lambda: sk.LeaveOneGroupOut(), r"CustomSplit\(LeaveOneGroupOut"),
        (lambda: sk.LeavePOut(10), "more than 100,000 splits"),
        (lambda: CustomSplit(sk.KFold(2), groups=GROUPS), "split groups"),
    ],
)
@pytest.mark.filterwarnings("ignore:The groups parameter is ignored")
def test_bad_input_names_its_cause(make, message):
    with pytest.raises(BayesCVError, match=message):
        plan_of(make())


def test_limits_on_the_number_of_rows():
    with pytest.raises(BayesCVError, match="at least two observations"):
        plan_of(None, 1)
    with pytest.raises(BayesCVError, match="Raise step"):
        plan_of(LeaveFutureOut(10), 1_000_000)


def test_times_written_across_the_end_of_summer_time_are_put_in_order():
    times = ["2024-10-27T02:15+01:00", "2024-10-27T02:45+02:00", "2024-10-27T01:00+02:00"]
    plan = make_plan(LeaveFutureOut(1, time=times), pd.RangeIndex(3), np.ones(3, bool))
    assert plan.time.tolist() == [2, 1, 0]

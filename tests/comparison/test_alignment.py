import re
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from bayescv import BayesCVError
from bayescv.comparison import check_comparable, check_rows_scored, check_same_folds
from bayescv.splits import KFold
from tests.comparison.builders import observed, plan_of

Y = np.random.default_rng(0).lognormal(size=12)
NAMES = list("abcdefghijkl")


def refusal(first, second):
    with pytest.raises(BayesCVError) as caught:
        check_comparable({"one": first, "two": second})
    assert "'one'" in str(caught.value)
    assert "'two'" in str(caught.value)
    return str(caught.value)


def with_value(position, value):
    return np.where(np.arange(len(Y)) == position, value, Y)


@pytest.mark.parametrize(
    "same",
    [
        observed(Y, [name.upper() for name in NAMES]),
        observed(Y),
        observed(np.exp(np.log(Y).astype(np.float32))),
        observed(np.column_stack([np.full(12, np.nan), Y])),
        observed(with_value(3, np.nan), masses=np.where(np.arange(12) == 3, -1, 0)),
        observed(Y, pd.MultiIndex.from_product([range(3), range(4)])),
    ],
    ids=["relabelled", "unlabelled", "rounded", "padded", "potential", "cells"],
)
def test_the_same_data_pass_until_a_value_changes(same):
    check_comparable({"one": observed(Y, NAMES), "two": same})
    assert "row f" in refusal(observed(with_value(5, 99), NAMES), same)


def test_positions_beside_a_shuffled_index_are_no_reordering():
    shuffled = observed(Y, np.random.default_rng(0).permutation(12))
    check_comparable({"one": observed(Y), "two": shuffled})
    assert "different order" in refusal(observed(Y[::-1]), shuffled)


def test_values_within_a_row_have_no_order():
    pair = observed(np.column_stack([Y, -Y]), names=("y", "z"))
    check_comparable({"one": pair, "two": replace(pair, values=pair.values[:, ::-1])})
    assert "score=" in refusal(pair, observed(Y))


def test_zeros_survive_a_back_transform_but_a_large_offset_hides_nothing():
    y = np.append(Y, np.zeros(20))
    check_comparable({"one": observed(y), "two": observed((y - 0.7) / 3 * 3 + 0.7)})
    assert "row 2" in refusal(observed(1e9 + Y), observed(1e9 + with_value(2, 50)))


def test_a_potential_hides_only_what_it_does_not_show():
    pair = np.column_stack([Y, -Y])
    check_comparable({"one": observed(pair), "two": observed(Y, masses=-1)})
    assert "different responses" in refusal(observed(pair), observed(Y + 1, masses=-1))


@pytest.mark.parametrize(("labels", "rows"), [(NAMES, "rows c, h"), (None, "rows 2, 7")])
def test_lacking_rows_are_named(labels, rows):
    short = observed(np.delete(Y, [2, 7]), labels and np.delete(labels, [2, 7]))
    assert f"(12 and 10 rows; 'two' lacks {rows})" in refusal(observed(Y, labels), short)


def test_unrelated_data_of_another_length_name_no_rows():
    assert "(12 and 5 rows)" in refusal(observed(Y), observed(np.ones(5)))


def test_a_missing_response_is_named_if_the_design_scores_it():
    both = {"one": observed(Y, NAMES), "two": observed(with_value(1, np.nan), NAMES)}
    with pytest.raises(BayesCVError, match="'two' leaves out row b"):
        check_rows_scored(both, plan_of(len(Y)))


def test_labels_show_a_reordering_that_the_values_hide():
    message = refusal(observed([1, 1, 0], list("abc")), observed([1, 1, 0], list("bac")))
    assert "different order (they differ at rows a, b)" in message


def test_counts_are_not_compared_with_densities():
    counts = np.arange(12)
    for continuous in (counts, np.log1p(counts)):
        message = refusal(observed(continuous), observed(counts, masses=1))
        assert "'two' gives a probability" in message


@pytest.mark.parametrize(
    "transform",
    [np.log, np.log1p, np.log10, np.sqrt, lambda y: (y - y.mean()) / y.std(), lambda y: y / 1000],
)
@pytest.mark.parametrize("swap", [False, True])
def test_the_suggested_back_transform_works(transform, swap):
    sides = [observed(Y), observed(transform(Y))][:: -1 if swap else 1]
    pattern = r"Give '(\w+)' as Candidate\(model, back_transform=(.*)\)\.$"
    name, code = re.search(pattern, refusal(*sides)).groups()
    assert name == ("one" if swap else "two")
    back = eval(code, {"pm": SimpleNamespace(math=SimpleNamespace(exp=np.exp, sigmoid=expit))})
    check_comparable({"one": observed(Y), "two": observed(back(transform(Y)))})


def test_an_unknown_monotone_transform_still_points_to_the_fix():
    assert "back_transform=f" in refusal(observed(Y), observed(np.arctan(Y)))


def test_different_folds_are_refused():
    check_same_folds({"one": plan_of(12, KFold(3)), "two": plan_of(12, KFold(3))})
    with pytest.raises(BayesCVError, match="dealt differently"):
        check_same_folds({"one": plan_of(12, KFold(3)), "two": plan_of(12, KFold(3, seed=1))})
    with pytest.raises(BayesCVError, match=r"3-fold.*leave-one-out"):
        check_same_folds({"one": plan_of(12, KFold(3)), "two": plan_of(12)})

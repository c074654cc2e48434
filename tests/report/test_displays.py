import html
import re

import numpy as np
import pytest
from scipy import stats
from wcwidth import wcswidth

from bayescv.records import Run
from bayescv.results import Comparison, Selection
from bayescv.splits import Holdout, KFold, LeaveFutureOut, LeaveGroupOut
from tests.comparison.builders import compared, numbers, plan_of, predicting, scored

GROUPS = np.repeat(np.arange(4), [4, 5, 5, 6])


def both_displays(result):
    page = re.sub(r"<style>.*</style>|<[^>]*>", " ", result._repr_html_(), flags=re.DOTALL)
    return [" ".join(text.split()) for text in (repr(result), html.unescape(page))]


@pytest.mark.parametrize(
    ("cv", "phrases"),
    [
        (None, ["a new row", "Each of 20 rows is predicted from the other 19 rows", "20/20"]),
        (Holdout(0.25), ["5 rows are predicted from 15 of the 20 rows", "5/5"]),
        (LeaveGroupOut(GROUPS), ["a new group", "Each of 4 groups", "other 14 to 16 rows"]),
        (KFold(2, groups=GROUPS), ["a new group", "20 rows in 4 groups"]),
        (LeaveFutureOut(10, horizon=2), ["the future, given the past", "9 forecasts"]),
    ],
)
def test_every_display_says_what_was_asked(cv, phrases):
    plan = plan_of(20, cv)
    run = Run("auto", 1234, 0.5, ("x",), ("A fit diverged.",), ("Try another design.",))
    result = scored(np.arange(plan.n_units), plan, run=run)
    always = ["the observed x", "seed 1234", "Warning: A fit diverged.", "Note: Try another"]
    for shown in (result, Comparison({"a": result, "b": result})):
        for text in both_displays(shown):
            assert [phrase for phrase in phrases + always if text.count(phrase) < 1] == []


def test_a_problem_names_its_model_and_units():
    flagged = scored(np.zeros(3), labels=list("xyz"), reliable=[True, False, True])
    for text in both_displays(Comparison({"good": scored(np.ones(3)), "bad": flagged})):
        assert "Warning: 'bad': The scores of y cannot be trusted." in text


def test_names_stay_text():
    names = ["<script>alert(1)</script>", "\x1b[2Jwipe\n", "模型", "x" * 120]
    comparison = compared({name: np.arange(5.0) * j for j, name in enumerate(names)})
    page = comparison._repr_html_()
    assert "<script>" not in page
    assert "&lt;script&gt;" in page
    assert f"<th>{names[3]}</th>" in page
    assert "\x1b" not in repr(comparison)
    table = repr(comparison).split("\n\n")[1].splitlines()
    assert table.pop().startswith("The Bayes factor is for one row")
    assert len(table) == 5
    assert len({wcswidth(line) for line in table}) == 1


@pytest.mark.parametrize("scale", [1e-7, 1e-2, 1, 1e7])
def test_losses_keep_their_digits_on_any_scale(scale):
    y = scale * np.random.default_rng(0).normal(size=50)
    results = {f"m{k}": predicting(numbers(y, stats.norm(k * scale, scale))) for k in (0, 1)}
    row = repr(Comparison(results, "squared")).split("\n\n")[1].splitlines()[1].split()
    assert float(row[1].replace(",", "")) == pytest.approx(np.mean(y**2), rel=0.01, abs=0)


def test_a_selection_shows_the_comparison_and_the_test():
    y = np.array([1.0, 3.0])
    test = predicting(numbers(y, stats.norm()), elpd=[-12.0, -0.3])
    selection = Selection("a", Comparison({"a": test}, "squared"), test)
    for text in both_displays(selection):
        assert "Comparison of 1 model " in text
        assert re.search(r"Test of 'a'.*-12\.3.*Test squared loss 5 ", text)


def test_a_hopeless_model_does_not_round_the_best_ones_loss_to_zero():
    y = np.tile([-0.3, 0.3], 20)
    means = {"good": np.zeros(40), "wild": 10.0 * np.arange(40)}
    results = {name: predicting(numbers(y, stats.norm(mean))) for name, mean in means.items()}
    for text in both_displays(Comparison(results, "squared")):
        assert "good 0.090 0.300 " in text

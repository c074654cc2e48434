import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from bayescv.results import Comparison, CVResult
from bayescv.splits import Holdout, KFold, LeaveFutureOut, LeaveGroupOut
from tests.comparison.builders import compared, plan_of, scored

AWKWARD = "[a]|b_c & 5% *$x^2$* <i>\\input{y}~#\n"


@pytest.fixture
def comparison():
    return compared({"plain": -np.arange(5.0), AWKWARD: -2 * np.arange(5.0)})


def test_markdown_has_the_displayed_numbers_and_literal_names(comparison):
    header, _, first, second, _, caption = comparison.to_markdown().splitlines()
    assert header.startswith("| model | elpd | se | mcse | elpd_diff | diff_se | bayes_factor/row")
    assert first.startswith("| plain | -10.0 | 3.5 |")
    name, *numbers = re.split(r" \| ", second[2:-2])
    assert len(numbers) == header.count("|") - 2
    assert re.sub(r"\\(.)", r"\1", name) == AWKWARD.replace("\n", r"\n")
    assert not set("[]|&*$^<>~#") & set(re.sub(r"\\.", "", name))
    assert "for one row" in caption


def test_latex_escapes_every_special_character(comparison):
    row = next(line for line in comparison.to_latex().splitlines() if "input" in line)
    assert row.startswith(
        r"{[}a{]}\textbar{}b\_c \& 5\% {*}\$x\textasciicircum{}2\${*} \textless{}i\textgreater{}"
        r"\textbackslash{}input\{y\}\textasciitilde{}\#\textbackslash{}n & $-$20.0 & 7.1 & "
    )


@pytest.mark.parametrize(
    ("cv", "is_refitted", "phrase"),
    [
        (None, False, "from the fit to all the data, with some of the"),
        (LeaveGroupOut(np.arange(20) // 2), False, "variation between groups"),
        (KFold(4), True, "from a refit to the fold's training data"),
        (Holdout(0.25), True, "5 rows are predicted from 15 of the 20 rows"),
        (LeaveFutureOut(5, horizon=2), True, "serial correlation"),
    ],
)
def test_methods_describe_the_design_and_integrated_units(cv, is_refitted, phrase):
    plan = plan_of(20, cv)
    record = scored(np.arange(plan.n_units), plan).record
    method = pd.Categorical(["refit"] + ["integrated"] * (plan.n_units - 1))
    result = CVResult(replace(record, pointwise=record.pointwise.assign(method=method)))
    assert result.n_refitted == (plan.n_units if is_refitted else 1)
    assert f"{result.n_refitted}/{plan.n_units}" in repr(result)
    paragraph, references = Comparison({"a": result, "b": result}).methods().split("\n\n")
    assert phrase in paragraph
    assert "Pareto" not in paragraph
    cited = set(re.findall(r"(\w+)(?: et al\.| and \w+) (\d{4})", paragraph))
    assert cited == set(re.findall(r"^(\w+),.*\((\d{4})\)\.", references, re.MULTILINE))


def test_methods_own_up_to_unreliable_scores():
    results = {"good": scored(np.arange(3)), "bad": scored(np.zeros(3), reliable=False)}
    assert "'bad' failed their diagnostics" in Comparison(results).methods()

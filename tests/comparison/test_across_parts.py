import numpy as np
import pandas as pd
import pytest
from scipy import stats

from bayescv.comparison.across_parts import PartScores, add_up


def part(name, lead, se=1.0, count=10, is_reliable=True, is_clear=False, **others):
    """A part in which the loss of 'a' is lower than that of 'b' by `lead`."""
    loss = pd.Series({"a": 100.0, "b": 100.0 + lead, **others}).dropna()
    errors = pd.DataFrame(se * (1 - np.eye(len(loss))), loss.index, loss.index)
    return PartScores(str(name), loss, 0 * np.isfinite(loss), errors, count, is_reliable, is_clear)


def parts(leads, **options):
    return [part(i, lead, **options) for i, lead in enumerate(leads)]


def test_the_error_is_that_of_a_t_test_on_the_parts():
    leads = np.array([3, 9, -2, 14, 6, 0.0])
    total = add_up([part(i, x, is_clear=x > 8) for i, x in enumerate(leads)], is_log=True)
    row = total.table.loc["b"]
    assert -row["elpd_diff"] / row["diff_se"] == pytest.approx(stats.ttest_1samp(leads, 0)[0])
    assert (row["elpd"], row["within_se"]) == pytest.approx((-630, np.sqrt(6)))
    assert total.table[["wins", "clear_wins"]].to_numpy().tolist() == [[4, 2], [1, 0]]


def test_another_loss_is_a_mean_over_all_the_observations():
    total = add_up([part("x", 6, count=10), part("y", 2, count=30)], is_log=False)
    assert total.table.loc["b", ["loss", "diff", "diff_se"]].tolist() == [5.2, 0.2, 0.1]


@pytest.mark.parametrize(
    ("scores", "grade", "words"),
    [
        (parts([9, 11] * 6), "clear", "wins 12 of 12"),
        (parts([9, 11] * 2), "probable", "4 parts are too few"),
        (parts([50]), "unclear", "One part cannot"),
        (parts([20, 30, 400]), "unclear", "ahead of 'b' in every part"),
        (parts([500] + [-5] * 11), "unclear", "Without one part (0)"),
        (parts([3.0, 3.01], se=3), "unclear", "se 4.2 within parts"),
        (parts([0.2, 0.3] * 6, se=0.01), "unclear", "small"),
        (parts([0.0] * 12, se=0), "unclear", "wins 0 of 12"),
        (parts([np.inf] + [1] * 11), "clear", "'b' has an infinite loss in 0"),
        ([part("x", 1, a=np.inf), part("y", np.inf)], "unclear", "No model has a finite loss"),
        ([*parts([9, 11] * 6), part("x", 10, is_reliable=False)], "probable", "left out"),
        ([*parts([9, 11] * 6), part("x", -300, is_reliable=False)], "unclear", "overturn"),
        ([*parts([9, 11] * 6), part("x", 1, a=np.nan)], "probable", "by 120.0 nats"),
        ([*parts([9, 11] * 3), *parts([np.nan] * 6)], "unclear", "overturn"),
        (parts([9, 11], is_reliable=False), "unclear", "no total"),
        (parts([np.nan] * 3), "unclear", "only candidate"),
    ],
)
def test_verdicts(scores, grade, words):
    total = add_up(scores, is_log=True)
    assert (total.grade, words in total.verdict) == (grade, True), total.verdict


@pytest.mark.parametrize("n_parts", [3, 12])
def test_equal_models_seldom_get_a_winner_though_every_part_has_one(n_parts):
    rng, n_studies = np.random.default_rng(0), 150
    named = 0
    for _ in range(n_studies):
        sizes = rng.lognormal(4, 1, n_parts)
        leads = sizes * rng.normal(0, 0.5, n_parts) + np.sqrt(sizes) * rng.normal(0, 0.3, n_parts)
        scores = [part(i, leads[i], 0.3 * np.sqrt(sizes[i])) for i in range(n_parts)]
        named += add_up(scores, is_log=True).grade != "unclear"
    assert named <= stats.binom.ppf(0.99, n_studies, 0.05)

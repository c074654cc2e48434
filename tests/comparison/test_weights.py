import arviz as az
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import logsumexp

from bayescv.splits import LeaveFutureOut
from tests.comparison.builders import compared, plan_of


def normal_scores(n, n_models, seed=0):
    rng = np.random.default_rng(seed)
    y, means, sds = rng.standard_t(5, (n, 1)), rng.normal(0, 0.6, n_models), rng.random(n_models)
    return pd.DataFrame(stats.norm.logpdf(y, means, 0.6 + sds)).add_prefix("m")


@pytest.mark.parametrize("seed", range(3))
def test_weights_agree_with_arviz(seed):
    comparison = compared(normal_scores(200, 4, seed))
    # ArviZ takes 1,000 bootstrap draws, so its pseudo-BMA+ weights are good to about 0.015.
    for ours, theirs, error in [
        ("stacking", "stacking", 0.01),
        ("pseudo_bma_plus", "BB-pseudo-BMA", 0.045),
    ]:
        table = az.compare(comparison.to_arviz(), method=theirs, round_to="none")
        weights = comparison.weights[ours]
        np.testing.assert_allclose(weights, table["weight"][weights.index], atol=error)


@pytest.mark.parametrize("seed", range(3))
def test_fifty_models_reach_the_optimum(seed):
    scores = normal_scores(300, 50, seed) * 10**seed
    weights = compared(scores).weights.loc[scores.columns]
    np.testing.assert_allclose(weights.sum(), 1)
    assert (weights >= 0).all(axis=None)
    # At the optimum, moving weight towards any one model gains nothing.
    mixed = logsumexp(scores, b=weights["stacking"], axis=1, keepdims=True)
    assert np.exp(scores - mixed).mean().max() < 1 + 1e-5


def test_identical_models_tie_and_row_constants_are_ignored():
    scores = normal_scores(100, 3)
    top = compared(scores).weights["stacking"].idxmax()
    scores["twin"] = scores[top]
    weights = compared(scores).weights
    np.testing.assert_allclose(weights.loc["twin"], weights.loc[top], atol=1e-8)
    shifted = scores.add(np.random.default_rng(0).normal(-5000, 1000, 100), axis=0)
    pd.testing.assert_frame_equal(compared(shifted).weights, weights, atol=1e-6)


def test_models_that_each_explain_their_own_units_get_those_shares():
    first = np.arange(1000) < 999
    comparison = compared({"a": np.where(first, 0, -np.inf), "b": np.where(first, -np.inf, 0)})
    np.testing.assert_allclose(comparison.weights["stacking"], [0.999, 0.001], rtol=1e-5)
    assert comparison.stacked.elpd == -np.inf


def test_the_stacked_score_gains_from_real_diversity_only():
    rng = np.random.default_rng(0)
    y = rng.normal(rng.choice([-2, 2], 200))
    stacked = compared({"low": stats.norm.logpdf(y, -2), "high": stats.norm.logpdf(y, 2)}).stacked
    truth = np.log((stats.norm.pdf(y, -2) + stats.norm.pdf(y, 2)) / 2).sum()
    assert stacked.elpd == pytest.approx(truth, abs=3)
    assert stacked.elpd_diff > 5 * stacked.diff_se
    # Weights fitted to the scored units always look at least as good as the best model.
    noise = pd.DataFrame(stats.norm.logpdf(rng.normal(size=(50, 1)), rng.normal(0, 0.2, (50, 40))))
    assert compared(noise.add_prefix("m")).stacked.elpd_diff < 0


def test_stacked_forecasts_learn_only_from_the_past():
    early = np.arange(20) < 2
    scores = {"a": np.where(early, 0, -1.0), "b": -np.ones(20)}
    stacked = compared(scores, plan_of(21, LeaveFutureOut(1))).stacked
    assert stacked.elpd == pytest.approx(2 * np.log((1 + np.exp(-1)) / 2) - 18)


def test_stacking_two_models_is_not_stopped_by_a_unit_that_one_all_but_rules_out():
    comparison = compared({"a": np.zeros(30), "b": [-0.1] * 29 + [100]})
    expected = 1 / (30 * (1 - np.exp(-0.1)))  # Where the mixture's score has no slope.
    assert comparison.weights.loc["b", "stacking"] == pytest.approx(expected, rel=1e-5)

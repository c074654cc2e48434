"""The term for dependence between held-out scores, against closed forms and repeated sampling."""

from itertools import combinations
from pathlib import Path

import numpy as np
import pytest

import bayescv as bcv
from bayescv.teaching import ConjugateRegression
from tests.comparison.builders import scatter_only
from tests.comparison.coverage import coverage, hierarchical, linear, logistic
from tests.engine.stand_ins import Linear, run


def design(n, seed=0, columns=4):
    rng = np.random.default_rng(seed)
    x = np.column_stack([np.ones(n), rng.normal(size=(n, columns - 1))])
    return x, x[:, 1] + rng.normal(size=n)


def covariances(x, y):
    """The posterior covariance of different rows' log-likelihoods, for noise 1 and prior sd 3."""
    hat = x @ np.linalg.solve(x.T @ x + np.eye(x.shape[1]) / 9, x.T)
    residuals = y - hat @ y
    matrix = hat * np.outer(residuals, residuals) + hat**2 / 2
    return matrix - np.diag(np.diag(matrix))


def added_variance(results, loss="log"):
    plain = {name: scatter_only(result) for name, result in results.items()}
    errors = [bcv.Comparison(r).rank(loss)["diff_se"].iloc[1] for r in (results, plain)]
    return (errors[0] ** 2 - errors[1] ** 2) * len(results["small"].pointwise) ** 2


@pytest.mark.parametrize("n", [200, 1000])
def test_the_term_from_draws_matches_its_closed_form(n):
    x, y = design(n)
    expected = np.sum((covariances(x, y) - covariances(x[:, :2], y)) ** 2)
    sampled = {"small": run(Linear(x[:, :2], y)), "large": run(Linear(x, y))}
    exact = {
        name: ConjugateRegression(x[:, :k], y, prior_sd=3).cross_validate()
        for name, k in (("small", 2), ("large", 4))
    }
    # The sketch and the draws each leave a relative error of about a tenth.
    assert added_variance(sampled) == pytest.approx(expected, rel=0.35)
    assert added_variance(exact) == pytest.approx(expected, rel=0.35)
    # With noise of variance 1, squared error is twice the log loss.
    assert added_variance(exact, "squared") == pytest.approx(4 * added_variance(exact), rel=0.1)


@pytest.mark.parametrize("cv", [None, bcv.KFold(5), bcv.LeaveGroupOut(np.arange(60) // 3)])
def test_the_variance_of_a_useless_predictors_lead_is_not_underestimated(cv):
    rows = []
    for seed in range(150):
        x, y = design(60, seed)
        results = {
            name: ConjugateRegression(x[:, :k], y, prior_sd=3).cross_validate(cv)
            for name, k in (("small", 2), ("large", 4))
        }
        error = bcv.Comparison(results).table["diff_se"].iloc[1]
        rows.append((results["large"].elpd - results["small"].elpd, error))
    leads, errors = np.transpose(rows)
    # The leads are chi-squared, so 150 of them give their variance to about a quarter.
    assert 0.8 < np.mean(errors**2) / leads.var() < 5


@pytest.mark.parametrize("study", [linear, hierarchical, logistic])
def test_the_interval_for_a_useless_predictor_covers_the_fits_in_hand(study):
    shares = coverage(study, 100, 0, 60)
    assert shares["plain in hand"] < 0.85 < shares["in hand"]


def test_with_a_strong_effect_the_interval_covers_and_is_hardly_wider():
    shares = coverage(linear, 100, 1, 100)
    assert shares["on average"] > 0.88
    assert shares["width"] < 1.1


@pytest.mark.parametrize("loss", ["log", "crps"])
def test_errors_with_the_term_obey_the_triangle_inequality(loss):
    for seed in range(15):
        x, y = design(12 + 10 * seed, seed)
        results = {str(k): ConjugateRegression(x[:, :k], y).cross_validate() for k in (1, 2, 3, 4)}
        for pair in combinations(results, 2):
            table = bcv.Comparison({name: results[name] for name in pair}).rank(loss)
            (first, second), between = table["se"], table["diff_se"].iloc[1]
            assert abs(first - second) - 1e-9 <= between <= first + second + 1e-9


@pytest.mark.parametrize("loss", ["log", "squared"])
def test_overfitted_models_leave_the_errors_between_the_others_as_they_were(loss):
    x, y = design(30, columns=26)
    shapes = {"a": (2, 1), "b": (3, 1), "c": (26, 1), "d": (20, 0.2), "e": (26, 0.03)}
    results = {
        name: ConjugateRegression(x[:, :k], y, prior_sd=3, noise=noise).cross_validate()
        for name, (k, noise) in shapes.items()
    }
    together = bcv.Comparison(results, loss)
    for pair in combinations(results, 2):
        alone = bcv.Comparison({name: results[name] for name in pair}, loss)
        expected = alone.bayes_factor(*pair).interval
        assert together.bayes_factor(*pair).interval == pytest.approx(expected)
        if together.best in pair:
            errors = together.rank()["diff_se"][alone.table.index]
            np.testing.assert_allclose(errors, alone.rank()["diff_se"])


def test_designs_in_which_no_two_units_train_each_other_have_no_term():
    model = ConjugateRegression(*design(40))
    for cv in (bcv.Holdout(0.3), bcv.LeaveFutureOut(10)):
        result = model.cross_validate(cv)
        assert result.se == scatter_only(result).se
        assert "lack the term" not in repr(result)


def test_a_saved_result_keeps_the_term_and_an_old_one_says_that_it_lacks_it(tmp_path):
    result = ConjugateRegression(*design(40)).cross_validate()
    result.save(tmp_path / "result.nc")
    assert bcv.load(tmp_path / "result.nc").se == result.se > scatter_only(result).se
    old = bcv.load(Path(__file__).parents[1] / "storage" / "version_1.nc")
    assert "errors lack the term" in " ".join(repr(old).split())

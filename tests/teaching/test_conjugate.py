import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from bayescv import BayesCVError
from bayescv.records import quantile_levels
from bayescv.splits import Holdout, KFold, LeaveFutureOut, LeaveGroupOut, LeaveOneOut
from bayescv.teaching import ConjugateRegression, InverseGamma

N = 14
GROUPS = np.array([0, 1, 2, 0, 1, 2, 3, 3, 3, 3, 4, 0, 1, 5])
DESIGNS = [
    None,
    LeaveOneOut(5),
    KFold(3),
    KFold(3, repeats=2),
    LeaveGroupOut(GROUPS),
    LeaveGroupOut(GROUPS, folds=2),
    Holdout(0.3),
    LeaveFutureOut(5, horizon=3, gap=1),
]
NOISES = [0.7, InverseGamma(2.0, 1.5)]


def problem(n_columns, n_rows=N):
    rng = np.random.default_rng(n_columns)
    X = rng.normal(size=(n_rows, n_columns))
    return X, X[:, 0] + rng.normal(size=n_rows), rng.uniform(0.5, 2, n_columns)


def marginal(X, y, prior_sd, noise, rows):
    """The evidence of some rows, from their dense covariance."""
    gram, identity = (X[rows] * prior_sd**2) @ X[rows].T, np.eye(len(rows))
    if isinstance(noise, InverseGamma):
        shape = noise.beta / noise.alpha * (identity + gram)
        return stats.multivariate_t(shape=shape, df=2 * noise.alpha).logpdf(y[rows])
    return stats.multivariate_normal(cov=gram + noise**2 * identity).logpdf(y[rows])


@pytest.mark.parametrize("cv", DESIGNS, ids=range(len(DESIGNS)))
@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize("n_columns", [3, 30])
def test_scores_are_ratios_of_dense_evidences(cv, noise, n_columns):
    X, y, prior_sd = problem(n_columns)
    record = ConjugateRegression(X, y, prior_sd=prior_sd, noise=noise).cross_validate(cv).record
    plan, expected = record.plan, []
    for scoring, fold in enumerate(plan.fold):
        train = np.flatnonzero(plan.train(fold))
        joint = marginal(X, y, prior_sd, noise, np.append(train, plan.scored[scoring]))
        expected.append(joint - marginal(X, y, prior_sd, noise, train))
    assert_allclose(record.pointwise["elpd"], plan.by_unit(np.array(expected)), atol=1e-9)


@pytest.mark.parametrize("cv", DESIGNS, ids=range(len(DESIGNS)))
@pytest.mark.parametrize("noise", NOISES)
def test_stored_predictions_are_those_of_a_fit_to_the_training_rows(cv, noise):
    X, y, prior_sd = problem(3)
    record = ConjugateRegression(X, y, prior_sd=prior_sd, noise=noise).cross_validate(cv).record
    (held_out,) = record.held_out
    levels = quantile_levels(held_out.offsets.shape[1])
    for entry, (row, scoring) in enumerate(zip(held_out.row, held_out.scoring, strict=True)):
        train = record.plan.train(record.plan.fold[scoring])
        refit = ConjugateRegression(X[train], y[train], prior_sd=prior_sd, noise=noise)
        expected = refit.predict(X[[row]])
        assert_allclose(held_out.expectation[entry], expected.mean())
        assert_allclose(held_out.pit[entry], expected.cdf(y[row])[0], atol=1e-6)
        quantiles = held_out.median[entry] + held_out.offsets[entry]
        assert_allclose(quantiles, expected.ppf(levels), atol=1e-5)


@pytest.mark.parametrize("noise", NOISES)
def test_evidence_prediction_and_draws_agree_with_the_dense_model(noise):
    X, y, prior_sd = problem(3)
    model = ConjugateRegression(X[1:], y[1:], prior_sd=prior_sd, noise=noise)
    assert_allclose(model.log_evidence, marginal(X, y, prior_sd, noise, np.arange(1, N)))
    expected = marginal(X, y, prior_sd, noise, np.arange(N)) - model.log_evidence
    assert_allclose(model.predict(X[:1]).logpdf(y[0]), expected)
    assert_allclose(model.predict(X).mean(), X @ model.coefficients)
    b, sigma = model.draws(40_000, seed=0)
    density = stats.norm.pdf(y[0], b @ X[0], sigma)
    assert abs(density.mean() - np.exp(expected)) < 4 * stats.sem(density)


def test_leave_one_out_survives_interpolation_under_a_vague_prior():
    X, y, _ = problem(30)
    scores = ConjugateRegression(X, y, prior_sd=1e7).cross_validate().record.pointwise["elpd"]
    precision = np.linalg.inv(1e14 * X @ X.T + np.eye(N))
    variance = 1 / np.diag(precision)
    assert_allclose(scores, stats.norm.logpdf(precision @ y * variance, 0, np.sqrt(variance)))


def test_leave_one_out_scales_to_many_rows():
    X, y, _ = problem(3, 100_000)
    record = ConjugateRegression(X, y).cross_validate().record
    expected = ConjugateRegression(X[1:], y[1:]).predict(X[:1]).logpdf(y[0])
    assert_allclose(record.pointwise["elpd"].iloc[0], expected)
    assert record.p_eff == pytest.approx(3, abs=1e-3)


def test_missing_responses_are_skipped_under_their_labels():
    X, y, _ = problem(3)
    labelled = pd.Series(y, index=list("abcdefghijklmn"))
    labelled["a"] = np.nan
    record = ConjugateRegression(X, labelled).cross_validate().record
    assert list(record.pointwise.index) == list("bcdefghijklmn")
    assert_allclose(record.elpd, ConjugateRegression(X[1:], y[1:]).cross_validate().record.elpd)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"X": np.ones(3)}, "X has shape"),
        ({"X": [[1.0], [np.nan], [1.0]]}, "not finite in row 1"),
        ({"y": [1, 2]}, "each of the 3 rows"),
        ({"y": [1, 2, np.inf]}, "infinite in row 2"),
        ({"prior_sd": 0}, "prior_sd must be positive"),
        ({"prior_sd": [1, 2]}, "prior_sd has shape"),
        ({"noise": "unknown"}, "noise must be positive"),
    ],
)
def test_bad_input_is_named(changes, message):
    with pytest.raises(BayesCVError, match=message):
        ConjugateRegression(**{"X": np.ones((3, 1)), "y": [1, 2, 3], **changes})


def test_teaching_does_not_load_pymc():
    code = "import sys, bayescv.teaching; sys.exit('pymc' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0

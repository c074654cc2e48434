"""PyMC models on which importance sampling fails, under default settings, against true values."""

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import bayescv as bcv
from bench.latent import LATENT, groups


@pytest.mark.parametrize(
    "name",
    [
        "random_walk",
        "car_counts",
        "wide_regression",
        "change_point",
        "groups_500",
        "basis_gp",
        "varying_slopes",
    ],
)
def test_the_true_score_for_about_one_fit(name):
    case = LATENT[name]()
    result = bcv.cross_validate(case.model(), case.design(), seed=1)
    error = result.elpd - case.truth()
    print(f"{name}: error {error:+.2f}, mcse {result.mcse:.2f}, {len(result.folds)} fits")
    assert result.reliable
    assert result.n_refitted <= 0.05 * len(result.pointwise)
    # The true values are themselves good to about 0.02.
    assert abs(error) < min(1.5, 4 * np.hypot(result.mcse, 0.02))


def test_rows_of_many_small_groups_are_all_integrated_from_one_short_fit():
    """Integrating only the outlying rows would leave an error of over 2 nats, from the scale."""
    rng, size = np.random.default_rng(0), (600, 5)
    y = rng.normal(0, 0.7, (600, 1)) + rng.normal(size=size)
    with pm.Model() as model:
        u = pm.Normal("u", 0, 0.7, shape=600)
        pm.Normal("y", u[np.arange(3000) // 5], pm.HalfFlat("sigma"), observed=y.ravel())
    result = bcv.cross_validate(model, seed=1)

    sigma = np.linspace(0.85, 1.15, 121)[:, None, None]
    variance = 1 / (0.7**-2 + 4 / sigma**2)  # Of a group's effect, given four of its rows.
    mean = variance * (y.sum(axis=1, keepdims=True) - y) / sigma**2
    given_others = stats.norm.logpdf(y, mean, np.sqrt(variance + sigma**2))
    covariances = [each**2 * np.eye(5) + 0.7**2 for each in sigma.ravel()]
    evidence = np.array([stats.multivariate_normal.logpdf(y, cov=c).sum() for c in covariances])
    without = special.logsumexp(evidence[:, None, None] - given_others, axis=0)
    truth = (special.logsumexp(evidence) - without).sum()
    assert list(result.folds.draws) == [2560]
    assert set(result.pointwise.method) == {"integrated"}
    assert result.mcse < 0.5
    assert abs(result.elpd - truth) < 4 * result.mcse


def test_four_factors_for_each_row_of_a_multivariate_normal_are_integrated():
    rng, n = np.random.default_rng(0), 60
    loadings = rng.normal(size=(4, 8))
    y = rng.normal(size=(n, 4)) @ loadings + rng.normal(size=(n, 8))
    with pm.Model() as model:
        mean = pm.Normal("a") + pm.Normal("factors", shape=(n, 4)) @ loadings
        pm.MvNormal("y", mean, np.eye(8), observed=y)
    result = bcv.cross_validate(model, seed=1)

    def evidence(rows):
        covariance = 1 + np.kron(np.eye(len(rows)), loadings.T @ loadings + np.eye(8))
        return stats.multivariate_normal.logpdf(
            rows.ravel(), cov=stats.Covariance.from_cholesky(np.linalg.cholesky(covariance))
        )

    truth = sum(evidence(y) - evidence(np.delete(y, row, axis=0)) for row in range(n))
    assert set(result.pointwise.method) == {"integrated"}
    assert abs(result.elpd - truth) < 4 * result.mcse < 1


def test_five_folds_of_groups_take_five_refits():
    case = groups(500)
    result = bcv.cross_validate(case.model(), bcv.LeaveGroupOut(case.data.group, folds=5), seed=1)
    assert result.reliable
    assert len(result.folds) == 6
    # Training on four fifths of the groups costs each of 4 parameters 1/8 nat, give or take 1/2.
    assert abs(result.elpd - case.truth()) < 0.5 + 4 * np.hypot(1, result.mcse)


def test_a_class_for_each_row_is_summed_over():
    rng = np.random.default_rng(0)
    y = 3 * (rng.random(40) < 0.3) + rng.normal(size=40)
    with pm.Model() as model:
        shift = pm.Normal("shift", 3, 1)
        pm.Normal("y", shift * pm.Bernoulli("class", 0.3, shape=40), 1, observed=y)
    result = bcv.cross_validate(model, seed=1)

    grid = np.linspace(-2, 8, 2001)[:, None]
    terms = np.log(0.7 * stats.norm.pdf(y) + 0.3 * stats.norm.pdf(y, grid))
    total = terms.sum(axis=1, keepdims=True) + stats.norm.logpdf(grid, 3)
    truth = special.logsumexp(total) - special.logsumexp(total - terms, axis=0)
    means = 0.3 * (special.softmax(total - terms, axis=0) * grid).sum(axis=0)
    assert len(result.folds) == 1
    assert abs(result.elpd - truth.sum()) < 4 * result.mcse
    np.testing.assert_allclose(result.predictions["mean"], means, atol=4 * 1.4 / np.sqrt(320))

"""A local level model that pymc-extras writes as a Kalman filter, against its joint normal."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from pymc_extras.statespace import structural
from scipy import stats

import bayescv as bcv

N, STEP, NOISE = 40, 0.1, 0.15
TIME = np.arange(N)
Y = 5.5 + np.random.default_rng(0).normal(0, 0.15, N).cumsum()
COVARIANCE = 2 + STEP**2 * np.minimum.outer(TIME, TIME) + NOISE**2 * np.eye(N)


@pytest.fixture(scope="module")
def filtered():
    parts = structural.LevelTrend(order=1, innovations_order=1) + structural.MeasurementError("obs")
    space = parts.build(verbose=False)
    with pm.Model(coords=space.coords) as model:
        pm.Normal("initial_level_trend", 5.5, 1, dims="state_level_trend")
        pm.Deterministic("sigma_level_trend", pm.math.constant([STEP]), dims="shock_level_trend")
        pm.Deterministic("sigma_obs", pm.math.constant(np.float64(NOISE)))
        pm.Deterministic("P0", pm.math.constant(np.eye(1)), dims=("state", "state_aux"))
        months = pd.date_range("1953-01", periods=N, freq="MS")
        space.build_statespace_graph(pd.DataFrame({"y": Y}, months))
    return model


@pytest.mark.parametrize(
    "cv",
    [
        bcv.LeaveFutureOut(28, horizon=4, step=4),
        bcv.LeaveFutureOut(20, gap=3, step=6),
        bcv.LeaveOneOut(),
    ],
)
def test_scores_and_means_match_the_joint_normal(filtered, cv):
    result = bcv.cross_validate(filtered, cv, seed=1, jobs=1)
    plan, scores, means = result.record.plan, [], []
    for scoring, fold in enumerate(plan.fold):
        known, rows = plan.train(fold), plan.scored[scoring]
        gain = np.linalg.solve(COVARIANCE[known][:, known], COVARIANCE[known][:, rows])
        means.append(5.5 + (Y[known] - 5.5) @ gain)
        spread = COVARIANCE[rows][:, rows] - COVARIANCE[rows][:, known] @ gain
        scores.append(stats.multivariate_normal.logpdf(Y[rows], means[-1], spread))
    assert result.reliable
    # The filter adds 1e-8 to each variance.
    assert (abs(result.pointwise["elpd"] - scores) < 1e-3 + 5 * result.pointwise["mcse"]).all()
    np.testing.assert_allclose(result.predictions["mean"], np.hstack(means), atol=0.05)


def test_the_filter_needs_a_design(filtered):
    with pytest.raises(bcv.BayesCVError, match=r"LeaveFutureOut.*LeaveOneOut"):
        bcv.cross_validate(filtered)

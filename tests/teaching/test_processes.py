import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from bayescv import BayesCVError
from bayescv.teaching import (
    ConjugateRegression,
    CurveProcess,
    InverseGamma,
    LinearProcess,
    bias_variance,
    polynomial,
)

CURVE = CurveProcess(lambda x: np.sin(3 * x), noise_sd=0.5)
LINEAR = LinearProcess([1.0, -0.5, 0.25], noise_sd=2.0)


def test_polynomials_are_orthonormal():
    columns = polynomial(CURVE.grid, 12)
    assert_allclose(columns.T * CURVE.weights @ columns, np.eye(13), atol=1e-12)


@pytest.mark.parametrize(
    ("process", "features"), [(CURVE, lambda x: polynomial(x, 2)), (LINEAR, lambda x: x[:, :2])]
)
def test_risks_match_losses_on_fresh_rows(process, features):
    x, y = process.sample(25, seed=1)
    model = ConjugateRegression(features(x), y, noise=InverseGamma(2, 1))
    on_grid = model.predict(features(process.grid))
    x, y = process.sample(200_000, seed=2)
    fresh = model.predict(features(x))
    for risk, losses in [
        (process.squared_risk(on_grid.mean()), (y - fresh.mean()) ** 2),
        (process.log_risk(on_grid), -fresh.logpdf(y)),
    ]:
        assert abs(risk - losses.mean()) < 4 * stats.sem(losses)


def test_squared_risk_of_a_linear_prediction_is_exact():
    assert LINEAR.squared_risk(3 + LINEAR.grid[:, 0]) == pytest.approx(9 + 0.25 + 0.0625 + 4)


def test_least_squares_has_its_textbook_bias_and_variance():
    def first_two(x, y, x_new):
        return x_new[:, :2] @ np.linalg.lstsq(x[:, :2], y)[0]

    n, repeats, omitted = 20, 2000, 0.25**2
    parts = bias_variance(LINEAR, first_two, n, repeats=repeats)
    variance = (4 + omitted) * 2 / (n - 2 - 1)
    assert abs(parts.variance - variance) < 4 * stats.sem(parts.risks)
    assert (
        omitted <= parts.bias_squared < omitted + stats.chi2.isf(1e-4, 2) * variance / 2 / repeats
    )
    assert parts.bias_squared + parts.variance + parts.noise == pytest.approx(parts.risk)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: polynomial([0.0], -1), "degree must be"),
        (lambda: CURVE.sample(0), "n must be positive"),
        (lambda: CURVE.squared_risk(np.zeros(3)), "process.grid"),
        (lambda: CURVE.log_risk(stats.norm(np.zeros(3))), "process.grid"),
        (lambda: InverseGamma(1, -1), "beta must be positive"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(BayesCVError, match=message):
        call()

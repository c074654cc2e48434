"""The local mean and spread of the residual plot, against known curves."""

import numpy as np
import pytest

from bayescv.checking.smoothing import smoother


@pytest.mark.parametrize("seed", range(3))
def test_the_mean_and_spread_follow_a_trend_into_the_tail_of_a_skewed_covariate(seed):
    rng = np.random.default_rng(seed)
    x = rng.lognormal(0, 0.6, 2000)
    values = (x - 1) ** 2 / 3 + rng.normal(0, 0.5, len(x))
    smooth = smoother(x)
    errors = smooth.weights @ values - (smooth.x - 1) ** 2 / 3
    standard_errors = 0.5 * np.linalg.norm(smooth.weights, axis=1)
    assert (np.abs(errors) < 4 * standard_errors).all()
    # A standard deviation has 0.71 times the error of a mean.
    assert (np.abs(smooth.spreads(x, values) - 0.5) < 4 * 0.71 * standard_errors).all()


def test_the_spread_at_each_value_is_that_of_its_rows():
    x, values = np.array([1, 1, 2, 2, np.nan]), np.array([0.0, 2, 10, 16, 99])
    assert np.allclose(smoother(x).spreads(x, values), [1, 3])

"""Smoothing many units at once gives what ArviZ gives for each."""

import numpy as np
import pytest
from scipy.special import log_softmax

from bayescv.engine.estimators.importance import have_failed, smooth
from bayescv.engine.estimators.pareto import smooth_columns


@pytest.mark.parametrize(("n_draws", "efficiency"), [(2560, 1.3), (4000, 0.2), (100, 1), (20, 1)])
def test_weights_and_k_are_those_of_arviz(n_draws, efficiency):
    rng = np.random.default_rng(0)
    z = rng.normal(size=n_draws)
    light_to_heavy = [
        scale * (z + shift) ** 2 for scale in (1e-4, 0.1, 0.5, 30) for shift in (0, 3)
    ]
    bounded, constant, two_values = -(z**2), 0 * z, 1.0 * (z > 0)
    repeated_draws = np.repeat(z[::2], 2)
    raw = np.column_stack([*light_to_heavy, bounded, constant, two_values, repeated_draws])
    ours = np.asfortranarray(raw - 700)
    pareto_k = smooth_columns(ours, efficiency)

    theirs = [smooth(column, efficiency) for column in raw.T]
    np.testing.assert_allclose(pareto_k, [each.pareto_k for each in theirs], atol=1e-6)
    assert list(have_failed(ours, pareto_k)) == [each.has_failed for each in theirs]
    for own, other in zip(ours.T, theirs, strict=True):
        expected = np.sort(log_softmax(other.log_weights))
        np.testing.assert_allclose(np.sort(log_softmax(own)), expected, atol=1e-6)

"""Summaries of predictive draws, against NumPy on the draws that count."""

import numpy as np
import pytest

from bayescv.engine.predictions import Drawn
from bayescv.engine.protocol import Forecast
from bayescv.records import quantile_levels
from tests.engine.stand_ins import regression


@pytest.mark.parametrize("is_weighted", [False, True])
def test_a_few_failed_draws_are_left_out_and_many_leave_no_prediction(is_weighted):
    rng, entries = np.random.default_rng(0), np.arange(3)
    means = rng.normal(size=(400, 3))
    means[:20, 1] = means[:100, 2] = np.nan
    samples, y = means + rng.normal(size=(2, 400, 3)), np.array([0.3, -9.0, 0.0])
    counts = 1 + is_weighted * rng.integers(2, size=(400, 3))
    forecast = Forecast(entries, entries, y, means[..., None], samples)
    (found,) = Drawn(regression(0), means, [forecast]).summarise(entries, np.log(counts))

    for entry in (0, 1):
        is_kept = np.isfinite(means[:, entry])
        weights = counts[is_kept, entry]
        pooled = np.repeat(samples[:, is_kept, entry], weights, axis=1).ravel()
        mean = np.average(means[is_kept, entry], weights=weights)
        assert found.expectation[entry, 0] == pytest.approx(mean)
        assert found.pit[entry] == pytest.approx((pooled < y[entry]).mean(), abs=1e-6)
        # Each quantile lies within one sample's mass of its level.
        quantiles = found.median[entry] + found.offsets[entry]
        reached = (pooled[:, None] <= quantiles).mean(axis=0)
        assert np.abs(reached - quantile_levels(len(quantiles))).max() <= 2 / len(pooled)
    assert np.isnan([found.expectation[2, 0], found.median[2], *found.pit[2]]).all()

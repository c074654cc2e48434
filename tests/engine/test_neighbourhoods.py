"""Neighbouring buffered folds share fits."""

import numpy as np
import pytest

from bayescv import LeaveOneOut
from tests.engine.stand_ins import Bounded, Linear, run

RNG = np.random.default_rng(0)
PLACES = RNG.uniform(0, 4, (150, 2))


def smooth_regression(n_columns):
    rng = np.random.default_rng(1)
    waves = np.cos(PLACES @ rng.normal(size=(2, n_columns)) + rng.uniform(0, 6, n_columns))
    return Linear(waves, waves @ rng.normal(size=n_columns) + rng.normal(size=150))


def assert_right(result, model):
    errors = result.pointwise["elpd"] - model.truth(result.record.plan)
    assert result.reliable
    assert abs(errors.sum()) < 4 * result.mcse
    assert (errors.abs() < 5 * result.pointwise["mcse"] + 0.01).all()


@pytest.mark.parametrize("buffer", [0.3, 1, 1.5])
def test_a_few_parameters_need_few_fits(buffer):
    model, cv = smooth_regression(3), LeaveOneOut(coordinates=PLACES, buffer=buffer)
    result = run(model, cv)
    assert_right(result, model)
    assert len(result.folds) <= 20
    assert result.folds["n_train"].min() < result.record.plan.train_sizes.min()
    plan = result.record.plan
    means = [model.x[k] @ model.posterior(plan.train(k).astype(float))[0] for k in range(150)]
    np.testing.assert_allclose(result.predictions["mean"], means, atol=0.1)


@pytest.mark.parametrize(("n_parameters", "most"), [(6, 20), (20, 50)])
def test_missed_folds_are_grouped_again_and_need_no_bridge(n_parameters, most):
    model = smooth_regression(n_parameters)
    result = run(model, LeaveOneOut(coordinates=PLACES, buffer=1))
    assert_right(result, model)
    assert len(result.folds) <= most
    assert "bridge" not in set(result.pointwise["method"])


def test_folds_that_weights_cannot_reach_get_their_own_fits():
    # Each row has a parameter that no other row informs, and that its own row fixes sharply.
    model = Linear(np.eye(40), np.random.default_rng(2).normal(0, 3, 40))
    result = run(model, LeaveOneOut(coordinates=PLACES[:40], buffer=0.5).split(PLACES[:40]))
    assert_right(result, model)
    assert (result.folds["beta"] == 0).sum() <= 1.25 * 40


def test_a_row_that_bounds_the_parameter_is_not_leaked_to_its_neighbours():
    model = Bounded(np.random.default_rng(3).uniform(0, 1, 60))
    assert_right(run(model, LeaveOneOut(coordinates=PLACES[:60], buffer=0.8)), model)

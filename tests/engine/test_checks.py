"""Fits that go wrong are retried, and then named."""

from dataclasses import replace

import arviz as az
import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy import special

import bayescv as bcv
from bayescv.engine.protocol import Chain, Effort, Target
from bayescv.engine.supplied import SuppliedFit
from tests.engine.stand_ins import Linear, regression, run


class Diverging(Linear):
    """Diverges without row 3, unless it is sampled at least as carefully as `cure`."""

    cure = 0.9

    def sample(self, target, effort, *arguments):
        chain = super().sample(target, effort, *arguments)
        fails = not target.train[3] and effort.target_accept < self.cure
        return replace(chain, diverging=fails & (np.arange(effort.draws) % 10 == 0))


class TwoModes(Linear):
    """The mean is 5 x sign(b), and a chain never leaves the side on which it starts."""

    def __init__(self, y):
        super().__init__(np.ones((len(y), 1)), y)

    def dispersed(self, n_points, rng):
        return np.where(np.arange(n_points) % 4 == 3, 5.0, -5.0)[:, None]

    def sample(self, target, effort, start, geometry, seed, check):
        draws = np.sign(start) * 5 + 0.1 * np.random.default_rng(seed).normal(
            size=(effort.draws, 1)
        )
        return Chain(draws, np.zeros(effort.draws, bool))

    def mean(self, draws, rows):
        return np.repeat(5 * np.sign(draws) + 1e-3 * draws, len(rows), axis=1)


def supplied(model, start=0.0, **changes):
    rows = np.ones(len(model.y), bool)
    runs = [
        model.sample(Target(rows), Effort(1000, 1), np.array([start]), None, s, bool)
        for s in range(4)
    ]
    chains = np.stack([chain.draws for chain in runs])
    fit = SuppliedFit(rows, chains, np.zeros((4, 1000), bool), None, [chains])
    return replace(fit, **changes)


def test_a_failed_fit_is_retried_harder():
    base = regression(0, n=8)
    result = run(Diverging(base.x, base.y), method="exact")
    assert result.reliable
    assert result.folds.divergences.sum() == 0


@pytest.mark.parametrize("cv", [None, bcv.KFold(4)])
def test_a_fit_that_keeps_failing_is_named_and_still_scored(cv):
    base = regression(0, n=8)
    model = Diverging(base.x, base.y)
    model.cure = 1
    result = run(model, cv, method="exact")
    pointwise = result.pointwise
    assert list(pointwise.reliable) == list(pointwise.fold != pointwise.fold[3])
    assert np.isfinite(pointwise.elpd).all()
    assert "10% of the draws diverged" in result.record.run.problems[0]


def test_scouts_move_the_full_fit_and_a_stuck_trace_to_the_better_mode():
    model = TwoModes(5 + np.random.default_rng(0).normal(size=20))
    right = model.log_likelihood(np.array([[5.0]]), np.arange(20)).sum()
    assert run(model).elpd == pytest.approx(right, abs=0.1)
    repaired = run(model, supplied=supplied(model, start=-5))
    assert repaired.elpd == pytest.approx(right, abs=0.1)
    assert "missed a higher mode" in repaired.record.run.notes[0]


class SignedByOneGroup(TwoModes):
    """Only the first four rows can tell the modes apart."""

    def mean(self, draws, rows):
        return np.where(rows < 4, super().mean(draws, rows), 5 + 1e-3 * draws)


@pytest.mark.parametrize("method", ["auto", "exact", "psis"])
def test_a_held_out_group_does_not_choose_the_mode_in_which_it_is_scored(method):
    model = SignedByOneGroup(5 + np.random.default_rng(0).normal(size=20))
    result = run(model, bcv.LeaveGroupOut(np.arange(20) // 4), method=method)
    assert list(result.pointwise.reliable) == [False, True, True, True, True]


def test_a_test_row_that_favours_a_mode_which_the_fit_lacks_is_unreliable():
    model = SignedByOneGroup(np.array([-5, 0.8, 5, 5, 5, 5, 5]))
    result = run(model, [(np.array([1, 4, 5]), np.array([0, 6]))])
    assert list(result.pointwise.reliable) == [False, True]


def test_rival_modes_that_predict_differently_are_unreliable():
    assert not run(TwoModes(np.linspace(-1, 1, 20))).reliable


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
def test_psis_equals_arviz_on_the_same_draws():
    model = regression(1, n=40, outlier=9, autocorrelation=0.5)
    fit = supplied(model)
    terms = model.log_likelihood(np.concatenate(fit.chains), np.arange(40)).reshape(4, 1000, 40)
    trace = az.from_dict({"posterior": {"b": fit.chains}, "log_likelihood": {"y": terms}})
    theirs = az.loo(trace, pointwise=True)
    ours = run(model, method="psis", supplied=fit).pointwise
    np.testing.assert_allclose(ours.elpd, theirs.elpd_i, rtol=1e-10)
    np.testing.assert_allclose(ours.pareto_k, theirs.pareto_k, atol=1e-8)


def test_draws_from_another_posterior_are_refused_even_with_no_recorded_density():
    model = regression(1, n=40)
    supplied(model).verify(model)
    for other in (Linear(model.x, model.y + 0.2), Linear(model.x, model.y, prior_sd=0.3)):
        with pytest.raises(bcv.BayesCVError, match="not from this model's posterior"):
            supplied(other).verify(model)


def test_psislw_still_negates_its_input_and_refuses_a_constant_tail():
    """Both are worked round in `importance.smooth`."""
    values = np.random.default_rng(0).normal(0, 0.1, 1000)
    smoothed, _ = array_stats.psislw(values)
    np.testing.assert_allclose(smoothed, special.log_softmax(-values), atol=0.1)
    with pytest.raises(ValueError, match="tail values are the same"):
        array_stats.psislw(np.zeros(1000))

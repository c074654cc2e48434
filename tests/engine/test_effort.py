"""One budget decides what is lengthened and handed on, and fits start short."""

from dataclasses import dataclass, replace
from types import SimpleNamespace

import numpy as np
import pytest

import bayescv as bcv
from bayescv.engine.effort import Budget, choose_steps
from bayescv.engine.estimators.handing_on import HandingOn
from bayescv.engine.monte_carlo import Simulation
from bayescv.engine.options import Options
from tests.engine import integrable, shapes
from tests.engine.stand_ins import Linear, random_effects, regression, run


@dataclass(eq=False)
class Work(Simulation):
    spent: float = 0
    room: int = 3
    tasks = add = None


def test_the_step_that_removes_most_error_for_its_cost_goes_first():
    cheap, dear = Work(10), Work(1000)
    errors = {cheap: 1.0, dear: 2.0}
    assert choose_steps(errors, {}, excess=0.7, budget=np.inf) == {cheap: 2}
    assert choose_steps(errors, {}, excess=1.5, budget=np.inf) == {cheap: 3, dear: 1}
    assert choose_steps(errors, {}, excess=1.5, budget=40) == {cheap: 2}
    assert choose_steps(errors, {dear: 1}, excess=0, budget=np.inf) == {dear: 1}


def test_a_dear_step_waits_while_a_cheap_one_can_go_on_in_the_next_round():
    cheap, dear = Work(10, room=1), Work(1000)
    assert choose_steps({cheap: 4.0, dear: 1.0}, {}, excess=3, budget=np.inf) == {cheap: 1}


def test_handing_on_copes_with_errors_too_small_to_divide_by():
    """A row that a classifier is sure of has a log-likelihood that varies by next to nothing."""
    is_handed_on = np.zeros(3, bool)
    step = HandingOn(None, is_handed_on, np.array([2, 0, 1]), np.array([1, 0.1, 1e-320]))
    step.tasks(1)
    assert list(is_handed_on) == [False, False, True]
    step.tasks(step.room)
    assert is_handed_on.all()


def test_bias_that_is_spread_over_many_units_is_left_where_the_tolerance_allows():
    estimator = SimpleNamespace(full=SimpleNamespace(spent=100_000))
    spread, steep = np.linspace(1, 0, 500), 0.8 ** np.arange(500)
    assert not HandingOn(estimator, None, np.arange(500), spread).is_concentrated
    assert HandingOn(estimator, None, np.arange(500), steep).is_concentrated


def noisy(shift):
    """Every one of many test rows is shifted the same way, so their errors add up."""
    rng, test = np.random.default_rng(0), np.arange(620) >= 20
    model = Linear(np.ones((620, 1)), rng.normal(size=620) + shift * test)
    return model, bcv.Holdout(test)


def test_by_default_an_error_under_one_nat_may_only_double_the_cost():
    model, cv = noisy(0.22)
    first, default, insisted = (run(model, cv, tolerance=each) for each in (100, None, 0.5))
    assert 0.75 < first.mcse < 1
    assert 0.5 < default.mcse < first.mcse
    assert default.folds.draws.sum() == 2 * first.folds.draws.sum()
    assert not default.record.run.notes
    assert insisted.mcse <= 0.5


def test_by_default_one_noisy_unit_cannot_raise_the_cost_further():
    step, spent = Work(100, room=7), 100
    estimates = SimpleNamespace(
        mcse=0.6,
        bias=0,
        failed_fits={},
        offers=[],
        removable={step: 0.36},
        doublings_for_units=lambda allowed: {step: 6},
    )
    assert Budget(Options(), spent).next_steps(estimates, spent) == {step: 1}
    assert Budget(Options(tolerance=0.5), spent).next_steps(estimates, spent) == {step: 6}


def test_by_default_an_error_over_one_nat_is_brought_under_it():
    model, cv = noisy(0.9)
    assert run(model, cv, tolerance=100).mcse > 2
    assert run(model, cv).mcse <= 1


def test_fits_start_short_unless_their_length_is_given():
    model = regression(0)
    assert list(run(model, bcv.KFold(2)).folds.draws) == [2560, 1000, 1000]
    assert list(run(model, bcv.KFold(2), sampler=bcv.Sampler(draws=900)).folds.draws) == [
        3600,
        1800,
        1800,
    ]
    assert list(run(model, method="psis").folds.draws) == [4000]


class NeedsWarmUp(Linear):
    """Each chain sticks somewhere of its own, unless it has the usual warm-up."""

    def sample(self, target, settings, start, preconditioner, seed, check):
        chain = super().sample(target, settings, start, preconditioner, seed, check)
        if settings.tune in (100, 400):
            return chain
        return replace(chain, draws=chain.draws[np.arange(settings.draws) // 300])


def test_a_short_fit_that_fails_is_run_at_the_usual_length():
    base = regression(0)
    result = run(NeedsWarmUp(base.x, base.y), bcv.KFold(2))
    assert result.reliable
    assert list(result.folds.draws) == [4000] * 3


@pytest.mark.parametrize("tolerance", [0.1, 0.5])
def test_bias_counts_as_error_and_is_removed_until_the_tolerance_is_met(tolerance):
    x = random_effects(0, groups=150, each=1).x.toarray()
    model = integrable.latent(0.9 * x, 0)
    result = run(model, tolerance=tolerance, predicts=False)
    assert result.mcse <= tolerance
    assert abs(result.elpd - model.left_out()[0].sum()) < 3 * result.mcse


def test_a_well_behaved_regression_takes_one_short_fit_and_nothing_else():
    result = run(shapes.regression(0, n=500))
    assert list(result.folds.draws) == [2560]
    assert result.mcse < 0.05

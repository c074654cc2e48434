"""The two routes to the evidence, and the checks that choose between them."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import truncnorm

from bayescv import Holdout
from bayescv.engine.evidence import Question
from tests.engine import shapes
from tests.engine.evidences import by_ladder, evidence, normalised, truth
from tests.engine.stand_ins import Linear, regression


def assert_right(found, expected, method):
    assert (found.method, found.reliable) == (method, True)
    assert abs(found.value - expected) < 4 * found.mcse < 0.2


@pytest.mark.parametrize("cv", [None, Holdout(0.3)])
def test_the_bridge_is_of_every_row_whatever_the_design(cv):
    assert_right(evidence(model := regression(0), cv=cv), truth(model), "bridge")


def test_gradients_make_the_bridge_exact_for_a_wide_normal_posterior():
    found = evidence(model := shapes.regression(0, n=200, width=100))
    assert_right(found, truth(model), "bridge")
    assert found.mcse < 2e-4


def test_the_ladder_needs_no_constant_of_the_prior():
    model = regression(1)
    assert_right(evidence(model, Question(is_periodic=True)), truth(model), "ladder")


class Mirrored(Linear):
    """The likelihood reads only the size of b, and a chain keeps the sign that it starts with."""

    def dispersed(self, n_points, rng):
        return np.abs(super().dispersed(n_points, rng))  # As an initval might have it.

    def sample(self, target, settings, start, *others):
        chain = super().sample(target, settings, start, *others)
        weights = target.train.astype(float)
        weights[target.unit] = target.beta
        centre, factor = self.posterior(weights)
        # Draws of the normal posterior, cut off at zero.
        sd, size = 1 / factor.item(), chain.draws.shape
        draws = truncnorm.rvs(
            -centre / sd, np.inf, centre, sd, size=size, random_state=others[1] % 2**32
        )
        return replace(chain, draws=np.sign(start) * draws)

    def mean(self, draws, rows):
        return super().mean(np.abs(draws), rows)


def test_a_copy_of_the_mode_is_found_though_no_start_leads_to_it():
    model = Mirrored(np.ones((20, 1)), 3 + np.random.default_rng(0).normal(size=20))
    one_mode = truth(Linear(model.x, model.y))
    assert_right(evidence(model), one_mode + np.log(2), "ladder")


class Diverging(Linear):
    """One draw in 200 diverges, unless the steps are small enough."""

    enough = 0.9

    def sample(self, target, settings, *others):
        chain = super().sample(target, settings, *others)
        chain.diverging[::200] = settings.target_accept < self.enough
        return chain


def test_divergences_that_a_score_can_bear_are_removed_or_reported():
    model = Diverging(regression(0).x, regression(0).y)
    assert_right(evidence(model), truth(model), "bridge")
    model.enough = 1
    assert "0.5% of the draws diverged" in evidence(model).problems[0]


def test_with_no_fit_of_the_prior_a_failed_bridge_is_unreliable():
    model = Mirrored(np.ones((20, 1)), np.full(20, 3.0))
    found = evidence(model, replace(normalised(model), has_normalizer=True))
    assert "different parts of the posterior" in found.problems[0]


def test_a_seed_fixes_the_ladder_however_it_is_run(tmp_path, monkeypatch):
    model = regression(2)
    first = by_ladder(model, checkpoint=tmp_path)
    with ThreadPoolExecutor(2) as pool:
        assert by_ladder(model, executor=pool) == first
    assert by_ladder(model, seed=1) != first
    monkeypatch.setattr(Linear, "sample", None)
    assert by_ladder(model, checkpoint=tmp_path) == first

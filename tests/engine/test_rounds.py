"""The draws at which units are integrated are a fair sample of the fit, and a balanced one."""

import numpy as np
import pytest

from bayescv.engine.estimators.integration.rounds import antithetic_rounds, expected_scores


@pytest.mark.parametrize("n_draws", [80, 1000, 2560])
def test_rounds_double_and_share_no_draw(n_draws):
    rng = np.random.default_rng(0)
    rounds = antithetic_rounds(rng.normal(size=n_draws), rng)
    totals = np.cumsum(list(map(len, rounds)))
    assert list(totals) == [80 * 2**k for k in range(len(rounds))]
    assert n_draws / 2 < len(np.unique(np.concatenate(rounds))) == totals[-1]
    for each in rounds:
        assert (np.bincount(each * 20 // n_draws) == len(each) // 20).all()


def test_the_first_round_is_unbiased_and_far_steadier_than_chance():
    rng = np.random.default_rng(0)
    held = rng.normal(size=(2560, 3))
    effect = held @ [1, -1, 0]
    expected = expected_scores(effect + rng.normal(0, 3, 2560), held)
    firsts = np.array([antithetic_rounds(expected, rng)[0] for _ in range(300)])
    assert effect[firsts].mean(axis=1).std() < effect.std() / np.sqrt(80) / 4
    in_the_tail = (expected > np.quantile(expected, 0.97))[firsts].mean(axis=1)
    assert abs(in_the_tail.mean() - 0.03) < 4 * in_the_tail.std() / np.sqrt(300)

"""Results that are remembered by draw are the ones that would be computed afresh."""

import pickle
import tracemalloc

import numpy as np
import pymc as pm
import pytest
from scipy import stats

from bayescv.api.candidates import read
from bayescv.backend.by_draw import ByDraw
from bayescv.engine.protocol import MAX_CELLS, NO_UNITS, Target
from bayescv.records import Ragged

N = 150
RNG = np.random.default_rng(5)
X, Y = RNG.normal(size=(2, N))
KERNEL = np.exp(-(np.subtract.outer(X, X) ** 2))


def recall(memory, draws, given=(), data=None, width=2):
    """Return the rows, and the draws for which they had to be computed."""
    computed = []

    def compute(new):
        computed.extend(draws[new, 0])
        return np.tile(draws[new], width)

    return memory.recall(compute, draws, given, data or {}), computed


def test_only_new_draws_and_new_questions_are_computed():
    memory, draws = ByDraw(), np.arange(6.0)[:, None]
    recall(memory, draws[:4])
    rows, computed = recall(memory, draws[::-1])
    np.testing.assert_array_equal(rows, np.tile(draws[::-1], 2))
    assert computed == [5, 4]
    assert recall(memory, draws[:1], [np.ones(1)])[1] == [0]
    assert recall(memory, draws[:1], data={"x": np.zeros(1)})[1] == [0]
    assert recall(pickle.loads(pickle.dumps(memory)), draws[:1])[1] == [0]


def test_a_full_memory_starts_afresh():
    memory, draws = ByDraw(), np.arange(4.0)[:, None]
    for some in draws[:2], draws[2:]:
        recall(memory, some, width=MAX_CELLS // 2)
    assert recall(memory, draws[:1], width=MAX_CELLS // 2)[1] == [0]


@pytest.fixture(scope="module")
def process():
    with pm.Model() as model:
        pm.MvNormal("y", 0, KERNEL + pm.HalfNormal("noise") * np.eye(N), observed=Y)
    return read(model)._engine_model


def test_a_vector_leaves_out_any_rows_of_any_training_set(process):
    draws = RNG.normal(size=(2, 1))

    def log_density(known):
        covs = [KERNEL + np.exp(each) * np.eye(N) for each in draws[:, 0]]
        return np.array(
            [stats.multivariate_normal.logpdf(Y[known], cov=c[known][:, known]) for c in covs]
        )

    for step, rows in (1, [7, 2]), (1, [4]), (2, [8, 2]):
        known = np.arange(N) % step == 0
        found = process.evaluate(draws, Target(known), Ragged.singles(np.array(rows)))
        wanted = [log_density(known) - log_density(known & (np.arange(N) != row)) for row in rows]
        np.testing.assert_allclose(found.known, log_density(known))
        np.testing.assert_allclose(found.scores.T, wanted)


def test_a_vector_does_not_hold_the_covariances_of_all_its_draws(process):
    draws, target = RNG.normal(size=(2_000, 1)), Target(np.arange(N) < 5)
    process.evaluate(draws[:1], target, NO_UNITS)
    tracemalloc.start()
    process.evaluate(draws, target, NO_UNITS)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * N**2 * len(draws) / 4

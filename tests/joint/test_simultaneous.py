"""Rows that read each other have the densities of their normal vector, whatever is held out."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import bayescv as bcv
from bayescv.api.candidates import check, plan_for, read
from bayescv.backend.graphs import Interpreted
from bayescv.engine.protocol import Target
from bayescv.records import Ragged

N, POINT = 14, np.array([0.6, -0.3])
RNG = np.random.default_rng(8)
Y = 500 + RNG.normal(size=N)
EARLIER = np.eye(N, k=-1)
NEIGHBOURS = (np.roll(np.eye(N), 1, axis=0) + np.roll(np.eye(N), -1, axis=0)) / 2


def lagged(matrix):
    with pm.Model() as model:
        rho, log_sigma = pm.Normal("rho", 0, 0.3), pm.Normal("log_sigma")
        mean = 500 + rho * (pm.math.dot(matrix, Y) - 500 * matrix.sum(axis=1))
        pm.Normal("y", mean, pm.math.exp(log_sigma), observed=Y)
        if matrix is EARLIER:
            return model
        # A constant in the log determinant must not reach the densities.
        pm.Potential("det", 3 + pm.math.log(1 - rho * np.linalg.eigvalsh(matrix)).sum())
    return bcv.Candidate(model, potentials={"det": "prior"})


def log_density(matrix, rows):
    loadings = np.linalg.inv(np.eye(N) - POINT[0] * matrix) * np.exp(POINT[1])
    return stats.multivariate_normal.logpdf(
        Y[rows] - 500, cov=(loadings @ loadings.T)[rows][:, rows]
    )


@pytest.fixture(scope="module", params=[EARLIER, NEIGHBOURS], ids=["series", "ring"])
def case(request):
    reading = read(lagged(request.param))
    source = check(None, reading, plan_for(reading, bcv.KFold(2)), "auto").source
    return request.param, source.model.likelihood


@pytest.mark.parametrize("beta", [0, 0.3, 1])
@pytest.mark.parametrize("n_held_out", [2, 3, 7, 11])
def test_the_sampled_and_the_evaluated_densities_are_right(case, n_held_out, beta):
    matrix, likelihood = case
    rows = np.random.default_rng(n_held_out).permutation(N)
    unit, trained = np.sort(rows[:2]), np.sort(rows[-3:])
    known, in_unit = np.isin(np.arange(N), rows[n_held_out:]), np.isin(np.arange(N), unit)
    target = Target(known, unit, beta)
    without, with_unit = (log_density(matrix, each) for each in (known, known | in_unit))
    prior = stats.norm.logpdf(POINT, 0, [0.3, 1]).sum()

    function = Interpreted(
        [*likelihood.inputs.symbols, likelihood.weights], [likelihood.density_of(target)]
    )
    (sampled,) = function(*POINT, likelihood.weights_of(target))
    np.testing.assert_allclose(sampled, prior + without + beta * (with_unit - without), rtol=1e-6)

    found = likelihood.evaluate(POINT[None], target, Ragged.of([unit, trained[:1]]))
    lacking = log_density(matrix, known & (np.arange(N) != trained[0]))
    np.testing.assert_allclose(found.known, [without])
    np.testing.assert_allclose(found.scores, [[with_unit - without, without - lacking]])


def test_an_impossible_draw_has_no_density_and_spoils_no_other(case):
    draws = np.array([POINT, [0.5, 900], [np.nan, 0], [0.5, -900]])
    target, units = Target(np.arange(N) > 3), Ragged.of([[0, 1], [5, 6, 7]])
    found, alone = (case[1].evaluate(each, target, units) for each in (draws, draws[:1]))
    np.testing.assert_allclose(found.scores[:1], alone.scores)
    assert np.isneginf(found.known[1:]).all()
    assert np.isneginf(found.scores[1:]).all()

"""How much the scores of a joint density depend on each other, at fixed parameters."""

from types import SimpleNamespace

import numpy as np
import pymc as pm
import pytest
from scipy import sparse, stats

from bayescv.api.candidates import read
from bayescv.engine import dependence
from bayescv.engine.protocol import Target
from bayescv.records import Ragged

N, NU = 12, 5
RNG = np.random.default_rng(2)
X, Y = RNG.normal(size=(2, N))
SCALE = np.exp(-(np.subtract.outer(X, X) ** 2)) + np.eye(N)
UNITS = Ragged.of(np.split(RNG.permutation(N), [1, 4, 6, 7, 11]))
# Each side has one unit, so both ways of measuring are exact.
POOLS = np.zeros((4, len(UNITS)))
POOLS[[2, 0, 1, 0, 3, 2], range(len(UNITS))] = 1, -1, -1, 1, 1, -1


def log_density_without(*units):
    known = ~np.isin(np.arange(N), [row for unit in units for row in UNITS[unit]])
    return stats.multivariate_t.logpdf(Y[known], shape=SCALE[known][:, known], df=NU)


@pytest.fixture(scope="module")
def process():
    with pm.Model() as model:
        pm.MvStudentT("y", NU, mu=pm.Normal("mean"), scale=SCALE, observed=Y)
    return read(model)._engine_model


@pytest.mark.parametrize(("takes_integrals", "cells"), [(True, 10**7), (False, 10**7), (False, 60)])
def test_it_is_how_far_one_score_moves_without_another_unit(
    process, takes_integrals, cells, monkeypatch
):
    monkeypatch.setattr(dependence, "MAX_CELLS", cells)
    model = SimpleNamespace(evaluate=process.evaluate, has_dear_predictions=takes_integrals)
    found = dependence.given_parameters(
        model, np.zeros((1, 1)), Target(np.ones(N, bool)), UNITS, sparse.csc_array(POOLS)
    )
    without, each = log_density_without, range(len(UNITS))
    moves = np.array(
        [[without() - without(a) - without(b) + without(a, b) for a in each] for b in each]
    )
    pairs = np.triu_indices(len(POOLS), 1)
    np.testing.assert_allclose(found[pairs], (POOLS @ moves @ POOLS.T)[pairs])

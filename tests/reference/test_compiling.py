"""Compiled code depends on the form of a model, and not on how many rows it has."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import bayescv as bcv
from bayescv.backend.compiled import machine, routines

RUN = {"sampler": bcv.Sampler(draws=200, chains=2), "seed": 1, "jobs": 1, "progress": False}
pytestmark = pytest.mark.filterwarnings("ignore::bayescv.ReliabilityWarning")


def rows(n):
    rng = np.random.default_rng(0)
    d = pd.DataFrame({"x": rng.normal(size=n), "z": rng.normal(size=n), "g": np.arange(n) % 6})
    return d.assign(y=d.x + d.g / 3 + rng.normal(size=n), count=rng.poisson(3, n))


def grouped_counts(d):
    with pm.Model() as model:
        effects = pm.Normal("effects", 0, 1, shape=6)[d.g.to_numpy()]
        mu = pm.math.exp(effects + d[["x", "z"]].to_numpy() @ pm.Normal("b", shape=2))
        pm.ZeroInflatedPoisson("count", psi=pm.Beta("psi", 9, 1), mu=mu, observed=d["count"])
    return model


def gaussian_process(d):
    with pm.Model() as model:
        gp = pm.gp.Marginal(cov_func=pm.gp.cov.ExpQuad(1, pm.LogNormal("length", 0, 0.3)))
        gp.marginal_likelihood("y", d[["x"]].to_numpy(), d.y.to_numpy(), sigma=1.0)
    return model


def change_point(d):
    with pm.Model() as model:
        is_late = pm.DiscreteUniform("change", -1, 1) < d.x.to_numpy()
        pm.Normal("y", pm.Normal("a") + pm.Normal("b") * is_late, observed=d.y)
    return model


def compiled():
    return machine._load.cache_info().misses, len(routines._COMPILED)


@pytest.mark.parametrize(
    "model", ["y ~ x + z + (1|g)", grouped_counts, gaussian_process, change_point]
)
def test_one_more_row_compiles_nothing(model):
    bcv.cross_validate(model, data=rows(40), **RUN)
    before = compiled()
    bcv.cross_validate(model, data=rows(41), **RUN)
    assert compiled() == before


@pytest.mark.parametrize("model", ["y ~ x + z + (1|g)", grouped_counts])
def test_predicting_one_more_row_compiles_nothing(model):
    result = bcv.cross_validate(model, data=rows(40), **RUN)
    result.predict(rows(2))
    before = compiled()
    result.predict(rows(3))
    assert compiled() == before

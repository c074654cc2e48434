"""Models that PyMC can sample only with step methods that need no gradient."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.graph import Op
from scipy import stats

import bayescv as bcv
from bayescv.api.candidates import read
from bayescv.engine.protocol import Target

X = np.linspace(-1, 1, 12)
Y = 1 + X + np.random.default_rng(0).normal(size=12)
Y[-1] += 4  # Importance sampling alone does not serve this row.
RUN = {"seed": 1, "jobs": 1, "progress": False}

# Every model here is y ~ Normal(a + b x, 1), with standard normal priors.
_PRECISION = np.linalg.inv(np.eye(12) + 1 + np.outer(X, X))
_DIAGONAL = np.diag(_PRECISION)
TRUTH = stats.norm.logpdf(_PRECISION @ Y / _DIAGONAL, 0, _DIAGONAL**-0.5).sum()


@pytensor.wrap_py(itypes=[pt.dscalar], otypes=[pt.dvector])
def effect(b):
    return b * X


@pytensor.wrap_py(itypes=[pt.dvector, pt.dvector], otypes=[pt.dvector])
def black_box(y, mu):
    return -0.5 * ((y - mu) ** 2 + np.log(2 * np.pi))


class Effect(Op):
    """The same, with a gradient, but with no way to know its shape beforehand."""

    itypes, otypes = [pt.dscalar], [pt.dvector]

    def perform(self, node, inputs, outputs):
        outputs[0][0] = inputs[0] * X

    def pullback(self, inputs, outputs, cotangents):
        return [cotangents[0] @ X]


def partly_smooth(effect=effect):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("a") + effect(pm.Normal("b")), 1, observed=Y)
    return model


def custom():
    with pm.Model() as model:
        pm.CustomDist("y", pm.Normal("a") + pm.Normal("b") * X, logp=black_box, observed=Y)
    return model


def potential():
    with pm.Model() as model:
        pm.Potential("y", black_box(pt.as_tensor(Y), pm.Normal("a") + pm.Normal("b") * X))
    return bcv.Candidate(model, potentials={"y": "likelihood"})


def assert_right(result):
    assert result.reliable
    assert result.elpd == pytest.approx(TRUTH, abs=4 * result.mcse)


@pytest.mark.parametrize("build", [partly_smooth, custom, potential])
def test_the_default_call_is_right(build):
    assert_right(bcv.cross_validate(build(), **RUN))


def test_refits_with_the_pymc_backend_are_right():
    sampler = bcv.Sampler(backend="pymc", draws=300)
    assert_right(bcv.cross_validate(custom(), method="exact", sampler=sampler, **RUN))


def test_a_trace_from_slice_sampling_is_reused():
    model = custom()
    trace = pm.sample(tune=100, chains=2, cores=1, model=model, random_seed=1, progressbar=False)
    result = bcv.cross_validate(bcv.Candidate(model, trace=trace), **RUN)
    assert_right(result)
    assert "set aside" not in str(result)


def test_nutpie_is_refused_by_naming_the_parameter():
    with pytest.raises(bcv.BayesCVError, match=r"none for 'b'\. Leave backend= unset"):
        bcv.cross_validate(partly_smooth(), sampler=bcv.Sampler(backend="nutpie"), **RUN)


@pytest.mark.parametrize("op", [effect, Effect()], ids=["by differences", "its own"])
def test_the_gradient_of_a_python_operation(op):
    terms = read(partly_smooth(op), None, None)._engine_model.terms
    points, train = np.array([[0.0, 0.0], [2.0, -300.0]]), np.arange(12) > 2
    design = np.column_stack([np.ones(12), X])[train]
    expected = (Y[train] - points @ design.T) @ design - points
    np.testing.assert_allclose(terms.gradient(points, Target(train)), expected, rtol=1e-6)

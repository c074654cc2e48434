"""The evidence of one small data set under many forms of prior and likelihood."""

from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy.stats import multivariate_normal, norm

import bayescv as bcv
from bayescv.backend.evidence.prior import PriorModel
from bayescv.backend.model import PyMCModel
from tests.reference.evidences import on_grid

Y = np.random.default_rng(0).normal(1, 1, 15)
LINE, ABOVE = np.linspace(-12, 12, 4001), np.linspace(0.5005, 12.0005, 11501)
RING = (np.roll(np.eye(15), 1, 0) + np.roll(np.eye(15), -1, 0)) / 2


def likelihood(m, y=Y):
    return sum(norm.logpdf(each, m) for each in y)


def usual(m):
    return norm.logpdf(m, 0, 2)


def quadrature(prior=usual, of_data=likelihood, grid=LINE):
    return on_grid(lambda m: prior(m) + of_data(m), grid) - on_grid(prior, grid)


def observe(mean, y=Y):
    pm.Normal("y", mean, 1, observed=y)


# Each of these fills in a model, and returns its true log evidence and its Candidate's options.
def bounded():
    above = pm.distributions.transforms.Interval(0.5, None)
    observe(pm.Normal("m", 0, 2, default_transform=above, initval=1.0))
    return quadrature(grid=ABOVE), {}


def prior_in_a_potential():
    observe(m := pm.Flat("m"))
    pm.Potential("p", -abs(m))
    return quadrature(lambda m: -abs(m)), {"potentials": {"p": "prior"}}


def constraint():
    observe(m := pm.Normal("m", 0, 2))
    pm.Potential("p", pt.switch(m > -0.5, 0, -np.inf))
    return quadrature(grid=ABOVE - 1), {"potentials": {"p": "prior"}}


def angle():
    observe(2 * pt.sin(pm.VonMises("m", 0, 1)))
    circle = np.linspace(-np.pi, np.pi, 2001)[1:]
    return quadrature(np.cos, lambda m: likelihood(2 * np.sin(m)), circle), {}


def either_sign():
    observe(pm.Normal("m", 0, 2, initval=3.0) ** 2 / 4 - 2)
    return quadrature(of_data=lambda m: likelihood(m**2 / 4 - 2)), {}


def logged():
    observe(pm.Normal("m", 0, 2))
    return quadrature() - Y.sum(), {"back_transform": pm.math.exp}


def truncated_by_hand():
    observe(m := pm.Normal("m", 0, 2), abs(Y))
    pm.Potential("p", -15 * pm.logcdf(pm.Normal.dist(-m, 1), 0))
    truth = quadrature(of_data=lambda m: likelihood(m, abs(Y)) - 15 * norm.logcdf(m))
    return truth, {"potentials": {"p": "normalizer"}}


def given_other_data():
    observe(m := pm.Normal("m", 0, 2))
    pm.Normal("x", m, 1, observed=[2.0, 3.0])
    return quadrature(lambda m: usual(m) + likelihood(m, [2, 3])), {"given": "x"}


def missing_predictor():
    x = np.linspace(-1, 1, 15)
    observe(pm.Normal("m", 0, 2) + pm.Normal("x", observed=np.append(np.nan, x[1:])))
    return quadrature(
        of_data=lambda m: likelihood(m, (Y - x)[1:]) + norm.logpdf(Y[0], m, 2**0.5)
    ), {}


def one_vector():
    pm.MvNormal("y", pm.Normal("m", 0, 2) * np.ones(15), np.eye(15) + RING / 2, observed=Y)
    return multivariate_normal.logpdf(Y, cov=np.eye(15) + RING / 2 + 4), {}


def car():
    observe(pm.CAR("z", np.zeros(15), 2 * RING, 0.5, 1.0))
    return multivariate_normal.logpdf(Y, cov=np.eye(15) + np.linalg.inv(2 * np.eye(15) - RING)), {}


def spatial_lag():
    rho, roots = pm.Uniform("rho", -0.9, 0.9), np.linalg.eigvalsh(RING)
    observe(rho * pt.dot(RING, Y))
    pm.Potential("p", pt.log(1 - rho * roots).sum())

    def of_data(r):
        terms = np.log(1 - r[:, None] * roots) + norm.logpdf(Y - r[:, None] * (RING @ Y))
        return terms.sum(axis=1)

    truth = quadrature(np.zeros_like, of_data, np.linspace(-0.8995, 0.8995, 1800))
    return truth, {"potentials": {"p": "prior"}}


def candidate(form, **more):
    with pm.Model() as model:
        truth, options = form()
    return bcv.Candidate(model, **options, **more), truth


def evidence(model, cv=None, **options):
    return bcv.cross_validate(model, cv, evidence=True, seed=1, jobs=1, **options).evidence


def assert_right(found, truth):
    assert found.reliable
    assert abs(found.value - truth) < 4 * found.mcse + 0.002 < 0.2


@pytest.mark.filterwarnings("ignore:Data in x contains missing")
@pytest.mark.parametrize(
    "form",
    [
        *(prior_in_a_potential, constraint, angle, either_sign, logged, truncated_by_hand),
        *(given_other_data, missing_predictor, one_vector, car, spatial_lag),
    ],
)
def test_the_evidence_matches_quadrature(form):
    model, truth = candidate(form)
    assert_right(evidence(model), truth)


def test_forecasts_have_the_evidence_of_the_whole_series():
    with pm.Model() as model:
        pm.AR("y", pm.Normal("r", 0, 0.5, shape=1), 1, init_dist=pm.Normal.dist(0, 2), observed=Y)

    def of_data(r):
        return usual(Y[0]) + norm.logpdf(Y[1:], r[:, None] * Y[:-1]).sum(axis=1)

    truth = quadrature(lambda r: norm.logpdf(r, 0, 0.5), of_data)
    assert_right(evidence(model, bcv.LeaveFutureOut(min_train=12)), truth)


def test_another_process_and_a_checkpoint_give_the_same_number(tmp_path, monkeypatch):
    model, truth = candidate(bounded)
    assert_right(found := evidence(model, checkpoint=tmp_path), truth)
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        assert evidence(model, executor=pool) == found
    for kind in (PyMCModel, PriorModel):
        monkeypatch.setattr(kind, "sample", None)
    assert evidence(model, checkpoint=tmp_path) == found


@pytest.mark.parametrize("cv", [None, bcv.Holdout(0.3)])
def test_a_supplied_trace_is_the_posterior_whatever_the_design(cv, monkeypatch):
    model, truth = candidate(logged)
    trace = bcv.cross_validate(model, seed=2, jobs=1).trace
    sample, lengths = PyMCModel.sample, []

    def counting(self, target, settings, *others):
        lengths.append(settings.draws * target.train.all())
        return sample(self, target, settings, *others)

    monkeypatch.setattr(PyMCModel, "sample", counting)
    assert_right(evidence(candidate(logged, trace=trace)[0], cv), truth)
    assert max(lengths) < 100  # Only scouts ran on all the rows.

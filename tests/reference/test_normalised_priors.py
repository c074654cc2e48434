"""Measure the integral of each prior that the evidence takes to be 1, as PyMC samples it."""

import numpy as np
import pymc as pm
import pytest
from pymc.distributions import continuous, discrete
from pymc.initial_point import make_initial_point_fn
from scipy.special import logsumexp

from bayescv.backend.evidence.normalised import is_normalised
from bayescv.backend.graphs import interpreting
from bayescv.engine.evidence.integral import log_integral
from bayescv.engine.monte_carlo import variance
from bayescv.engine.protocol import Densities, Target

NORMAL, TWO = pm.Normal.dist, np.array([[2.0, 0.5], [0.5, 1]])
POINTS = np.array([-1.0, 0, 2])
SCALARS = {
    "AsymmetricLaplace": {"kappa": 2, "mu": 0, "b": 1},
    "Beta": {"alpha": 2, "beta": 0.8},
    "Cauchy": {"alpha": 0, "beta": 2},
    "ChiSquared": {"nu": 3},
    "ExGaussian": {"mu": 0, "sigma": 1, "nu": 2},
    "Exponential": {"lam": 2},
    "Gamma": {"alpha": 2, "beta": 3},
    "Gumbel": {"mu": 0, "beta": 2},
    "HalfCauchy": {"beta": 2},
    "HalfNormal": {"sigma": 2},
    "HalfStudentT": {"nu": 3, "sigma": 2},
    "Interpolated": {"x_points": POINTS, "pdf_points": np.array([1.0, 4, 2])},
    "InverseGamma": {"alpha": 2, "beta": 3},
    "Kumaraswamy": {"a": 2, "b": 3},
    "Laplace": {"mu": 0, "b": 2},
    "LogNormal": {"mu": 1, "sigma": 2},
    "Logistic": {"mu": 0, "s": 2},
    "Moyal": {"mu": 0, "sigma": 2},
    "Normal": {"mu": 0, "sigma": 2},
    "Pareto": {"alpha": 2, "m": 3},
    "Rice": {"nu": 1, "sigma": 2},
    "SkewNormal": {"alpha": 2, "sigma": 2},
    "SkewStudentT": {"a": 2, "b": 3, "sigma": 2},
    "StudentT": {"nu": 3, "sigma": 2},
    "Triangular": {"lower": 0, "upper": 3, "c": 1},
    "TruncatedNormal": {"mu": 0, "sigma": 2, "lower": 1},
    "Uniform": {"lower": -1, "upper": 3},
    "Wald": {"mu": 2, "lam": 3},
    "Weibull": {"alpha": 2, "beta": 3},
    "Truncated": {"dist": pm.Gamma.dist(2, 1), "upper": 2},
    "Mixture": {"w": [0.3, 0.7], "comp_dists": [NORMAL(-1, 1), pm.Laplace.dist(2, 1)]},
    "Bernoulli": {"p": 0.3},
    "BetaBinomial": {"n": 5, "alpha": 2, "beta": 3},
    "Binomial": {"n": 5, "p": 0.3},
    "Categorical": {"p": [0.2, 0.3, 0.5]},
    "DiscreteUniform": {"lower": -2, "upper": 4},
    "DiscreteWeibull": {"q": 0.7, "beta": 1.5},
    "Geometric": {"p": 0.3},
    "HyperGeometric": {"N": 12, "k": 5, "n": 4},
    "NegativeBinomial": {"mu": 3, "alpha": 2},
    "Poisson": {"mu": 3},
}
VECTORS = {
    "Dirichlet": lambda: pm.Dirichlet("x", [2, 3, 4]),
    "MvNormal": lambda: pm.MvNormal("x", 0, TWO),
    "MvStudentT": lambda: pm.MvStudentT("x", 5, mu=0, scale=TWO),
    "MatrixNormal": lambda: pm.MatrixNormal("x", np.zeros((2, 2)), rowcov=TWO, colcov=2 * TWO),
    "KroneckerNormal": lambda: pm.KroneckerNormal("x", np.zeros(4), [TWO, 2 * TWO], sigma=0.5),
    "StickBreakingWeights": lambda: pm.StickBreakingWeights("x", 2, 3),
    "ZeroSumNormal": lambda: pm.ZeroSumNormal("x", 2, shape=(3, 3), n_zerosum_axes=2),
    "GaussianRandomWalk": lambda: pm.GaussianRandomWalk("x", 1, 2, init_dist=NORMAL(), shape=3),
    "AR": lambda: pm.AR("x", [0.5, 0.2], 2, init_dist=NORMAL(shape=2), shape=4),
    "LKJCorr": lambda: pm.LKJCorr("x", n=4, eta=2),
    "LKJCholeskyCov, eta 1": lambda: cholesky(3, 1),
    "LKJCholeskyCov, eta 2": lambda: cholesky(4, 2),
}


def cholesky(n, eta, scales=None):
    scales = pm.Gamma.dist(8, 4) if scales is None else scales
    return pm.LKJCholeskyCov("x", n=n, eta=eta, sd_dist=scales, compute_corr=False)


def test_every_family_of_one_number_is_accounted_for():
    # These are not recognised, or are other names for those above, or need another package.
    others = {"Flat", "HalfFlat", "VonMises", "Lognormal", "PolyaGamma"}
    others |= {"OrderedLogistic", "OrderedProbit", "LogitNormal"}
    assert {*continuous.__all__, *discrete.__all__} <= {*SCALARS, *others}


@pytest.mark.parametrize("family", SCALARS)
def test_a_family_of_one_number_integrates_to_one(family):
    steps = np.linspace(-12, 12, 2401)
    with pm.Model() as model:
        rv = getattr(pm, family)("x", **SCALARS[family], shape=len(steps))
    points, widths = np.sinh(steps), 0.01 * np.cosh(steps)
    if "int" in rv.dtype:
        points, widths = np.arange(len(steps)) - 5, 1
    with interpreting(), np.errstate(all="ignore"):
        (density,) = model.compile_logp(sum=False)({model.value_vars[0].name: points})
    assert is_normalised(model, rv)
    assert abs(logsumexp((density + np.log(widths))[np.isfinite(density)])) < 1e-3


class Measured:
    """The density of one variable, as much of a model as a bridge needs."""

    def __init__(self, model):
        self.name, self.logp = model.value_vars[0].name, model.compile_logp()
        draw = make_initial_point_fn(model=model, default_strategy="prior")
        self.draws = np.array([draw(seed)[self.name] for seed in range(600)])
        self.discrete = np.zeros(self.draws[0].size, bool)

    def evaluate(self, points, target, units):
        values = [self.logp({self.name: p.reshape(self.draws[0].shape)}) for p in points]
        return Densities(np.array(values), 0, None)


@pytest.mark.parametrize("family", VECTORS)
def test_a_family_of_vectors_integrates_to_one(family):
    with pm.Model() as model:
        rv = VECTORS[family]()
    with interpreting():
        measured = Measured(model)
        chains = measured.draws.reshape(1, len(measured.draws), -1)
        ratio = log_integral(measured, Target(np.ones(1, bool)), [chains], None, 0)
    error = np.sqrt(variance(ratio.lower_errors) + variance(ratio.upper_errors))
    print(f"{family}: {ratio.value:+.3f}, mcse {error:.3f}")
    assert is_normalised(model, rv)
    assert abs(ratio.value) < 4 * error < 0.2


UNKNOWN = {
    "ordered": lambda: pm.Normal("x", shape=2, transform=pm.distributions.transforms.ordered),
    "positive": lambda: pm.Normal("x", default_transform=pm.distributions.transforms.log),
    "narrower": lambda: pm.Uniform(
        "x", 0, 2, default_transform=pm.distributions.transforms.Interval(0, 1)
    ),
    "angle": lambda: pm.VonMises("x", 0, 1),
    "censored": lambda: pm.Censored("x", NORMAL(), 0, None),
    "flat start": lambda: pm.GaussianRandomWalk("x", init_dist=pm.Flat.dist(), shape=3),
    "by hand": lambda: pm.CustomDist("x", logp=lambda value: -(value**2)),
    "CAR": lambda: pm.CAR("x", np.zeros(2), 1 - np.eye(2), 0.5, 1),
    "scales of either sign": lambda: cholesky(2, 2, NORMAL()),
}


@pytest.mark.parametrize("form", UNKNOWN)
def test_other_priors_are_left_to_be_integrated(form):
    with pm.Model() as model:
        rv = UNKNOWN[form]()
    assert not is_normalised(model, rv)

"""One model of each supported family, built on any subset of 12 rows.

`build(keep, shift)` makes the model on the rows in `keep`, with `shift` added to the responses.
"""

import bambi
import numpy as np
import pandas as pd
import pymc as pm
import pymc.dims as pmd
import pytensor.sparse
from scipy import sparse

from bayescv import Candidate

N = 12
ALL = np.arange(N)
_rng = np.random.default_rng(5)
X = _rng.normal(size=N)
Y = 1 + 0.5 * X + _rng.normal(size=N)
POSITIVE = np.exp(Y / 2)
COUNTS = _rng.poisson(2, N)
GROUP = ALL % 3
EVENT = ALL % 4 != 1
WIDE = _rng.normal(size=(N, 2))
ZOO = {}


def family(build):
    ZOO[build.__name__] = build
    return build


def line(x):
    return pm.Normal("a", 0, 2) + pm.Normal("b", 0, 2) * x


def noise():
    return pm.HalfNormal("s", 2)


@family
def plain(keep, shift):
    with pm.Model("named", coords={"row": [f"r{i}" for i in keep]}) as model:
        x, y = pm.Data("x", X[keep], dims="row"), pm.Data("obs", (Y + shift)[keep], dims="row")
        pm.StudentT("y", pm.Gamma("nu", 2, 0.1, initval=5), mu=line(x), observed=y, dims="row")
    return model


@family
def hierarchical(keep, shift):
    with pm.Model() as model:
        effects = pm.Normal("u", 0, noise(), shape=3)
        p = pm.math.sigmoid(line(X[keep]) + effects[GROUP[keep]])
        pm.Binomial("y", (COUNTS + 5)[keep], p, observed=(COUNTS + shift)[keep])
    return model


@family
def spatial_with_a_sparse_design(keep, shift):
    design = pytensor.sparse.as_sparse_variable(sparse.csr_matrix(np.eye(3)[GROUP[keep]]))
    with pm.Model() as model:
        effects = pm.CAR("u", np.zeros(3), 1 - np.eye(3), pm.Beta("alpha", 2, 2), noise())
        mean = pytensor.sparse.structured_dot(design, effects[:, None])[:, 0]
        pm.Normal("y", mean, 1, observed=(Y + shift)[keep])
    return model


@family
def missing_response(keep, shift):
    with pm.Model() as model:
        pm.Poisson(
            "y",
            pm.math.exp(line(X[keep])),
            observed=np.where(ALL == 2, np.nan, COUNTS + shift)[keep],
        )
    return model


@family
def imputed_predictor(keep, shift):
    with pm.Model() as model:
        x = pm.Normal("x", pm.Normal("m"), 1, observed=np.where(ALL == 2, np.nan, X))
        pm.Normal("y", line(x[keep]), noise(), observed=(Y + shift)[keep])
    return model


@family
def two_responses(keep, shift):
    with pm.Model(coords={"row": keep, "item": ["p", "q"]}) as model:
        mean = line(X[keep])
        pm.Poisson("n", pm.math.exp(mean), observed=(COUNTS + shift)[keep], dims="row")
        wide = (WIDE + shift[:, None])[keep]
        pm.Normal("y", mean[:, None], noise(), observed=wide, dims=("row", "item"))
    return model


@family
def unscored_response(keep, shift):
    return Candidate(two_responses(keep, shift), score="n")


@family
def survival(keep, shift):
    events, censored = keep[EVENT[keep]], keep[~EVENT[keep]]
    with pm.Model() as model:
        rate = pm.math.exp(line(X))
        pm.Exponential("t", rate[events], observed=(POSITIVE + shift)[events])
        pm.Potential("alive", -rate[censored] * (POSITIVE + shift)[censored])
        pm.Potential("soft", -(model["a"] ** 4))
    kinds = {"alive": "likelihood", "soft": "prior"}
    return Candidate(model, potentials=kinds, rows={"t": EVENT[keep], "alive": ~EVENT[keep]})


@family
def censored(keep, shift):
    with pm.Model() as model:
        latent = pm.Normal.dist(line(X[keep]), noise())
        pm.Censored("y", latent, None, 1.5, observed=np.minimum(Y + shift, 1.5)[keep])
    return model


@family
def censored_with_missing(keep, shift):
    y = np.where(ALL == 2, np.nan, np.minimum(Y + shift, 1.5))
    with pm.Model() as model:
        pm.Censored("y", pm.Normal.dist(line(X[keep]), noise()), None, 1.5, observed=y[keep])
    return model


@family
def censored_values_imputed(keep, shift):
    above = pm.distributions.transforms.Interval(2, None)
    with pm.Model() as model:
        mean, scale = pm.Normal("m"), noise()
        pm.Normal("y_unobserved", mean, scale, transform=above, shape=4, initval=np.full(4, 3.0))
        pm.Normal("y_observed", mean, scale, observed=(Y + shift)[keep])
    return model


@family
def given_vectors_with_gaps(keep, shift):
    with pm.Model() as model:
        mean, wide = pm.Normal("m"), np.where(np.eye(N, 2), np.nan, WIDE)
        pm.MvNormal("w", mean * np.ones(2), np.eye(2) + 1, observed=wide)
        pm.Normal("y", mean, noise(), observed=(Y + shift)[keep])
    return Candidate(model, given="w")


@family
def truncated(keep, shift):
    with pm.Model() as model:
        latent = pm.Logistic.dist(line(X[keep]), noise())
        pm.Truncated("y", latent, lower=0, observed=(POSITIVE + shift)[keep])
    return model


@family
def mixture(keep, shift):
    with pm.Model() as model:
        weights, means = pm.Dirichlet("w", np.ones(2)), pm.Normal("m", 0, 3, shape=2)
        pm.NormalMixture("y", weights, means, noise(), observed=(Y + shift)[keep])
    return model


@family
def ordinal(keep, shift):
    with pm.Model() as model:
        cuts = pm.Normal("c", [-1, 1], 1, transform=pm.distributions.transforms.ordered)
        pm.OrderedLogistic("y", line(X[keep]), cuts, observed=((COUNTS + shift) % 3)[keep])
    return model


@family
def zero_inflated(keep, shift):
    with pm.Model() as model:
        psi, rate = pm.Beta("psi", 2, 2), pm.math.exp(line(X[keep]))
        pm.ZeroInflatedPoisson("y", psi, rate, observed=(COUNTS + shift)[keep])
    return model


@family
def hurdle(keep, shift):
    with pm.Model() as model:
        y = (POSITIVE * EVENT + shift)[keep]
        pm.HurdleLogNormal("y", pm.Beta("psi", 2, 2), line(X[keep]), noise(), observed=y)
    return model


@family
def custom_density(keep, shift):
    def logp(value, centre):
        return -pm.math.abs(value - centre) - np.log(2)

    with pm.Model() as model:
        pm.CustomDist("y", line(X[keep]), logp=logp, observed=(Y + shift)[keep])
    return model


@family
def shifted_lognormal(keep, shift):
    def dist(start, sigma, size):
        return start + pm.LogNormal.dist(0, sigma, size=size)

    with pm.Model() as model:
        start = pm.Normal("start", -3, 1)
        pm.CustomDist("y", start, noise(), dist=dist, observed=(POSITIVE - 20 * shift)[keep])
    return model


@family
def uniform(keep, shift):
    with pm.Model() as model:
        pm.Uniform("y", 0, pm.LogNormal("top", 4, 1), observed=(POSITIVE + 1e4 * shift)[keep])
    return model


@family
def identity_link(keep, shift):
    with pm.Model() as model:
        rate = pm.LogNormal("a", 1, 1) + (0.1 * X - 50 * shift)[keep]
        pm.Poisson("y", rate, observed=COUNTS[keep])
    return model


@family
def multinomial(keep, shift):
    counts = np.column_stack([COUNTS + shift, 12 - COUNTS - shift, GROUP])[keep]
    with pm.Model() as model:
        pm.Multinomial("y", counts.sum(axis=1), pm.Dirichlet("p", np.ones(3)), observed=counts)
    return model


@family
def normal_rows(keep, shift):
    with pm.Model() as model:
        chol, _, _ = pm.LKJCholeskyCov("c", n=2, eta=2, sd_dist=pm.HalfNormal.dist(2))
        pm.MvNormal("y", pm.Normal("m", shape=2), chol=chol, observed=(WIDE + shift[:, None])[keep])
    return model


@family
def with_dims(keep, shift):
    with pm.Model(coords={"row": keep, "g": range(3)}) as model:
        x = pmd.Data("x", X[keep], dims=("row",))
        effects = pmd.Normal("u", 0, 1, dims=("g",)).isel(
            g=pmd.as_xtensor(GROUP[keep], dims=("row",))
        )
        y = pmd.as_xtensor((Y + shift)[keep], dims=("row",))
        pmd.Normal("y", effects + pmd.Normal("b") * x, pmd.HalfNormal("s"), observed=y)
    return model


@family
def discrete_latent(keep, shift):
    with pm.Model() as model:
        z = pm.Categorical("z", [0.3, 0.7], shape=3)
        pm.Normal("y", pm.Normal("m", shape=2)[z][GROUP[keep]], 1, observed=(Y + shift)[keep])
    return model


@family
def formula(keep, shift):
    data = pd.DataFrame({"y": Y + shift, "x": X, "g": GROUP.astype(str)}).iloc[keep]
    normal, scale = bambi.Prior("Normal", mu=0, sigma=2), bambi.Prior("HalfNormal", sigma=1)
    priors = {
        "Intercept": normal,
        "x": normal,
        "sigma": scale,
        "1|g": bambi.Prior("Normal", mu=0, sigma=scale),
    }
    return bambi.Model("y ~ x + (1|g)", data, priors=priors, center_predictors=False)


@family
def gaussian_process(keep, shift):
    with pm.Model() as model:
        gp = pm.gp.Marginal(cov_func=pm.gp.cov.ExpQuad(1, pm.LogNormal("length")))
        gp.marginal_likelihood("y", X[keep, None], (Y + shift)[keep], noise())
    return model


@family
def precision_form(keep, shift):
    cov = (np.eye(N) + np.exp(-np.abs(X - X[:, None])))[np.ix_(keep, keep)]
    with pm.Model() as model:
        pm.MvNormal(
            "y", line(X[keep]), tau=noise() * np.linalg.inv(cov), observed=(Y + shift)[keep]
        )
    return model


@family
def cholesky_form_with_missing(keep, shift):
    cov = (np.eye(N) + np.exp(-np.abs(X - X[:, None])))[np.ix_(keep, keep)]
    y = np.where(ALL == 2, np.nan, Y + shift)[keep]
    with pm.Model() as model:
        pm.MvNormal("y", line(X[keep]), chol=noise() * np.linalg.cholesky(cov), observed=y)
    return model


@family
def autoregression(keep, shift):
    with pm.Model() as model:
        rho, first = pm.Normal("rho", 0, 0.5, shape=3), pm.Normal.dist(0, 3)
        pm.AR("y", rho, noise(), constant=True, init_dist=first, observed=(Y + shift)[keep])
    return model


@family
def random_walk(keep, shift):
    with pm.Model() as model:
        drift, first = pm.Normal("drift"), pm.Normal.dist(0, 3)
        pm.GaussianRandomWalk("y", drift, noise(), init_dist=first, observed=(Y + shift)[keep])
    return model

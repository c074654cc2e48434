"""PyMC models whose log marginal likelihood is published, or found here by quadrature."""

import numpy as np
import pandas as pd
import pymc as pm
from scipy import stats
from scipy.special import gammaln, logsumexp

from bench.cases import unshipped

EFFECTS = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
ERRORS = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])


def on_grid(log_density, *axes):
    """Integrate over a product of evenly spaced axes."""
    volume = np.prod([axis[1] - axis[0] for axis in axes])
    return logsumexp(log_density(*np.meshgrid(*axes, sparse=True))) + np.log(volume)


def eight_schools(form="non-centred"):
    with pm.Model() as model:
        theta = mu = pm.Normal("mu", 0, 5)
        if form == "non-centred":
            theta = mu + pm.HalfCauchy("tau", 5) * pm.Normal("z", shape=8)
        elif form == "centred":
            theta = pm.Normal("theta", mu, pm.HalfCauchy("tau", 5), shape=8)
        pm.Normal("y", theta, ERRORS, observed=EFFECTS)
    return model, -30.844 if form == "pooled" else -31.311


def turtles(by_clutch):
    data = pd.read_csv(unshipped("turtles.csv"))
    with pm.Model() as model:
        eta = pm.Normal("a", 0, 10**0.5) + pm.Normal("b", 0, 10**0.5) * data.x.to_numpy()
        if by_clutch:
            # The density of the variance is (1 + v)^-2.
            variance = pm.Pareto("one_plus_variance", 1, 1) - 1
            z = pm.Normal("z", shape=int(data.clutch.max()))
            eta += pm.math.sqrt(variance) * z[data.clutch.to_numpy() - 1]
        pm.Bernoulli("y", pm.math.invprobit(eta), observed=data.y.to_numpy(int))
    return model, -156.720 if by_clutch else -156.479


def regression():
    rng = np.random.default_rng(1)
    x = np.column_stack([np.ones(40), rng.normal(size=(40, 3))])
    y = x @ [1, 2, 0, -1] + 0.8 * rng.normal(size=40)
    with pm.Model() as model:
        pm.Normal("y", x @ pm.Normal("b", 0, 5, shape=4), pm.HalfNormal("s", 2), observed=y)

    @np.vectorize
    def joint(s):
        cov = 25 * x @ x.T + s**2 * np.eye(40)
        return stats.multivariate_normal.logpdf(y, cov=cov) + stats.halfnorm.logpdf(s, scale=2)

    return model, on_grid(joint, np.linspace(0.3, 2.5, 100))


def mixture(form):
    """Two components. With an exchangeable prior, ordering them leaves the evidence as it is."""
    rng = np.random.default_rng(2)
    y = np.append(rng.normal(-2, 1, 25), rng.normal(2.5, 1, 35))
    with pm.Model() as model:
        w, start = pm.Dirichlet("w", [2, 2]), np.array([-2.0, 2])
        if form == "scalars":
            mu = pm.math.stack([pm.Normal(f"mu{k}", 0, 4, initval=start[k]) for k in range(2)])
        else:
            order = {"transform": pm.distributions.transforms.ordered} if form == "ordered" else {}
            mu = pm.Normal("mu", 0, 4, shape=2, initval=start, **order)
        if form == "labels":
            pm.Normal("y", mu[pm.Categorical("k", w, shape=len(y))], 1, observed=y)
        else:
            pm.NormalMixture("y", w, mu, 1, observed=y)

    def joint(w, a, b):
        each = (np.log(w * stats.norm.pdf(v, a) + (1 - w) * stats.norm.pdf(v, b)) for v in y)
        prior = stats.beta.logpdf(w, 2, 2) + stats.norm.logpdf(a, 0, 4) + stats.norm.logpdf(b, 0, 4)
        return prior + sum(each)

    means = np.linspace(-5, 5, 101)
    return model, on_grid(joint, np.linspace(0.01, 0.99, 50), means, means)


def change_point():
    """Counts whose rate changes once."""
    rng, n = np.random.default_rng(3), 60
    y = np.append(rng.poisson(4, 25), rng.poisson(1.5, 35))
    with pm.Model() as model:
        at = pm.DiscreteUniform("at", 1, n)
        early, late = pm.Exponential("early", 0.5), pm.Exponential("late", 0.5)
        pm.Poisson("y", pm.math.switch(np.arange(n) < at, early, late), observed=y)

    def evidence(part):
        shape = 1 + part.sum()
        return np.log(0.5) + gammaln(shape) - shape * np.log(0.5 + len(part))

    each = [evidence(y[:k]) + evidence(y[k:]) for k in range(1, n + 1)]
    return model, logsumexp(each) - np.log(n) - gammaln(y + 1).sum()

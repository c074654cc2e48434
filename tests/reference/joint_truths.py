"""Models with a joint likelihood of two parameters, and their answers by quadrature over those.

Each knows, at every point of a grid, the log density of any set of its rows, and can draw the
others given those.
"""

from functools import cache

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from scipy import stats
from scipy.special import logsumexp, softmax

import bayescv as bcv

DRAWS = 6000


class Truth:
    """``priors`` are two frozen distributions, which the grid covers by their quantiles."""

    is_series, n_nodes = True, 30

    def __init__(self, n, seed=0):
        self.n, self.rng = n, np.random.default_rng(seed)
        self.time, self.groups = np.arange(n), np.arange(n) // (n // 4)
        levels, weights = np.polynomial.hermite_e.hermegauss(self.n_nodes)
        keep = np.abs(levels) < 5
        axes = [prior.ppf(stats.norm.cdf(levels[keep])) for prior in self.priors]
        self.a, self.b = (each.ravel() for each in np.meshgrid(*axes))
        self.log_prior = np.log(np.outer(weights[keep], weights[keep])).ravel()
        self.y = self.simulated()
        self._posterior = cache(lambda known: self.log_prior + self.log_density(np.array(known)))

    def log_evidence(self, known):
        return logsumexp(self._posterior(tuple(known)))

    def predictive(self, known):
        """Draw the whole response from the posterior predictive distribution."""
        rng, chances = np.random.default_rng(0), softmax(self._posterior(tuple(known)))
        return self.draws(known, rng.choice(len(chances), DRAWS, p=chances), rng)


class HiddenMarkov(Truth):
    """The second state's mean is b, and a is the chance of staying."""

    priors, n_nodes = (stats.beta(8, 2), stats.norm(4, 0.7)), 80

    def simulated(self):
        return 4 * (np.cumsum(self.rng.random(self.n) < 0.2) % 2) + self.rng.normal(size=self.n)

    def candidate(self):
        def step(y, high, stay, mean):
            logs = pt.log(pt.stack([1 - high, high])) + pm.logp(
                pm.Normal.dist(mean * np.arange(2)), y
            )
            high = pt.special.softmax(logs, axis=0)[1]
            return high * stay + (1 - high) * (1 - stay), pt.logsumexp(logs)

        with pm.Model() as model:
            parameters = [pm.Beta("a", 8, 2), pm.Normal("b", 4, 0.7)]
            first, y = [pt.constant(0.5, dtype="float64"), None], [pt.as_tensor(self.y)]
            pm.Potential("y", pytensor.scan(step, y, first, parameters, return_updates=False)[1])
        return bcv.Candidate(model, potentials={"y": "likelihood"})

    def _filter(self, known):
        high, total, filtered = np.full(len(self.a), 0.5), 0.0, []
        for y, is_known in zip(self.y, known, strict=True):
            if is_known:
                low, high = (1 - high) * stats.norm.pdf(y), high * stats.norm.pdf(y, self.b)
                total, high = total + np.log(low + high), high / (low + high)
            filtered.append(high)
            high = high * self.a + (1 - high) * (1 - self.a)
        return total, np.array(filtered)

    def log_density(self, known):
        return self._filter(known)[0]

    def draws(self, known, at, rng):
        filtered, stay, from_high = self._filter(known)[1][:, at], self.a[at], 0.5
        states = np.zeros(filtered.shape)
        for t in reversed(range(self.n)):
            high, low = filtered[t] * from_high, (1 - filtered[t]) * (1 - from_high)
            states[t] = rng.random(len(at)) * (high + low) < high
            from_high = np.where(states[t], stay, 1 - stay)
        return (states * self.b[at] + rng.normal(size=states.shape)).T


class Garch(Truth):
    """Unknown values are integrated out by quasi-Monte Carlo, weighted by the known ones."""

    priors, n_nodes = (stats.lognorm(0.4, scale=0.4), stats.beta(4, 6)), 14

    def simulated(self):
        y, variance = np.zeros(self.n), 1.0
        for t in range(self.n):
            y[t] = np.sqrt(variance) * self.rng.normal()
            variance = 0.4 + 0.4 * y[t] ** 2 + 0.3 * variance
        return y

    def candidate(self):
        with pm.Model() as model:
            a, b = pm.LogNormal("a", np.log(0.4), 0.4), pm.Beta("b", 4, 6)
            pm.GARCH11("y", a, b, 0.3, 1.0, observed=self.y)
        return model

    def _paths(self, known, a, b, noise):
        paths, logs, variance, unknown = [], 0.0, 1.0, iter(noise)
        for y, is_known in zip(self.y, known, strict=True):
            paths.append(y if is_known else np.sqrt(variance) * next(unknown))
            if is_known:
                logs = logs - (y**2 / variance + np.log(2 * np.pi * variance)) / 2
            variance = a + b * paths[-1] ** 2 + 0.3 * variance
        return paths, logs

    def log_density(self, known):
        noise = stats.norm.ppf(stats.qmc.Sobol(self.n, rng=0).random(2048).T)
        logs = self._paths(known, self.a[:, None], self.b[:, None], noise)[1]
        return logsumexp(logs, axis=1) - np.log(logs.shape[1])

    def draws(self, known, at, rng):
        """Pick, at each of the parameters, one of many paths by its weight."""
        noise = rng.normal(size=((~known).sum(), len(at), 40))
        paths, logs = self._paths(known, self.a[at, None], self.b[at, None], noise)
        picks = (logs + rng.gumbel(size=noise.shape[1:])).argmax(axis=1)
        return np.stack(np.broadcast_arrays(*paths), axis=-1)[np.arange(len(at)), picks]


class Elliptical(Truth):
    """A normal vector, or a Student-t one, with mean 0 and the scale matrix ``scale(a, b)``."""

    is_series, nu = False, None
    priors, n_nodes = (stats.lognorm(0.3), stats.lognorm(0.3, scale=0.5)), 60

    def simulated(self):
        return self.rng.multivariate_normal(np.zeros(self.n), self.scale(*np.ones((2, 1, 1)) * 0.7))

    def parameters(self):
        return pm.LogNormal("a", 0, 0.3), pm.LogNormal("b", np.log(0.5), 0.3)

    def _scales(self):
        return self.scale(self.a[:, None, None], self.b[:, None, None])

    def log_density(self, known):
        scales, y, k = self._scales()[:, known][:, :, known], self.y[known], known.sum()
        distance, log_det = np.linalg.solve(scales, y) @ y, np.linalg.slogdet(scales)[1]
        radius = np.sqrt(distance)[:, None] * np.eye(k)[0]
        law = stats.multivariate_t(np.zeros(k), df=self.nu or np.inf)
        return law.logpdf(radius) - log_det / 2

    def draws(self, known, at, rng):
        scales, y = self._scales(), self.y[known]
        gains = np.linalg.solve(scales[:, known][:, :, known], scales[:, known])
        free = (np.linalg.cholesky(scales)[at] @ rng.normal(size=(len(at), self.n, 1)))[..., 0]
        errors = free - np.einsum("sk,skn->sn", free[:, known], gains[at])
        if self.nu:
            distance = np.linalg.solve(scales[:, known][:, :, known], y)[at] @ y
            errors *= np.sqrt((self.nu + distance) / rng.chisquare(self.nu + len(y), len(at)))[
                :, None
            ]
        return y @ gains[at] + errors


def _kernel(n, length, xp=np):
    return xp.exp(-((np.arange(n)[:, None] - np.arange(n)) ** 2) / (8 * length**2))


class StudentProcess(Elliptical):
    nu = 4

    def scale(self, a, b, xp=np):
        return _kernel(self.n, a, xp) + b**2 * np.eye(self.n)

    def candidate(self):
        with pm.Model() as model:
            scale = self.scale(*self.parameters(), pt)
            pm.MvStudentT("y", nu=self.nu, mu=np.zeros(self.n), scale=scale, observed=self.y)
        return model


class KroneckerProcess(Elliptical):
    BETWEEN = (np.eye(4) + 1) / 2

    def scale(self, a, b):
        return np.kron(self.BETWEEN, _kernel(self.n // 4, a)) + b**2 * np.eye(self.n)

    def candidate(self):
        with pm.Model() as model:
            a, b = self.parameters()
            factors = [self.BETWEEN, _kernel(self.n // 4, a, pt)]
            pm.KroneckerNormal("y", np.zeros(self.n), covs=factors, sigma=b, observed=self.y)
        return model


class PanelAutoregression(Elliptical):
    """Four series that start from a standard normal, with noise a and coefficient b."""

    is_series = True

    def __init__(self, n, seed=0):
        super().__init__(n, seed)
        self.time = np.arange(n) % (n // 4)

    def scale(self, a, b):
        t = np.arange(self.n // 4)
        loadings = np.tril(b ** np.abs(t[:, None] - t)) * np.where(t > 0, a, 1)
        return np.kron(np.eye(4), loadings @ loadings.swapaxes(-1, -2))

    def candidate(self, missing=()):
        table = np.where(np.isin(np.arange(self.n), missing), np.nan, self.y).reshape(4, -1)
        with pm.Model() as model:
            a, b = self.parameters()
            pm.AR("y", b[None], a, init_dist=pm.Normal.dist(), observed=table)
        return bcv.Candidate(model, rows="cells")


KINDS = [HiddenMarkov, Garch, StudentProcess, KroneckerProcess, PanelAutoregression]

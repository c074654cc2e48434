"""Conjugate models with exact draws and closed-form answers, behind the engine's protocol."""

import numpy as np
import pandas as pd
from scipy import linalg, signal, sparse, special, stats

from bayescv import CVResult
from bayescv.engine.execution.workers import open_session
from bayescv.engine.loop import run_folds
from bayescv.engine.options import Options
from bayescv.engine.protocol import Chain, Densities, Forecast
from bayescv.engine.sources import FinishedModel
from bayescv.records import Observed, Response
from bayescv.splits import make_plan


class StandIn:
    withholds = False
    terms = None
    responses = (Response("y", "continuous"),)

    def __init__(self, y, size, autocorrelation=0.0):
        self.y, self.size, self.autocorrelation = np.asarray(y, float), size, autocorrelation
        self.n_values, self.has_dear_scores, self.has_dear_predictions = len(y), False, False
        self.flat = self.discrete = np.zeros(size, bool)

    def dispersed(self, n_points, rng):
        return rng.normal(size=(n_points, self.size))

    def can_temper(self, target):
        return True

    def fingerprint(self):
        return self.y.tobytes().hex()

    def sample(self, target, settings, start, preconditioner, seed, check):
        check()
        weights = target.train.astype(float)
        weights[target.unit] = target.beta
        z, rho = (
            np.random.default_rng(seed).normal(size=(settings.draws, self.size)),
            self.autocorrelation,
        )
        if rho:
            z[1:] *= np.sqrt(1 - rho**2)
            z = signal.lfilter([1], [1, -rho], z, axis=0)
        # NUTS typically takes 31 steps for a draw.
        n_gradients = 0 if self.discrete.any() else 31 * (settings.tune + settings.draws)
        diverging = np.zeros(settings.draws, bool)
        return Chain(self.from_normal(z, weights), diverging, n_gradients=n_gradients)

    def evaluate(self, draws, target, units):
        terms = self.log_likelihood(draws, units.values)
        if (units.sizes != 1).any():
            terms = np.column_stack(
                [t.sum(axis=1) for t in np.split(terms, units.offsets[1:-1], axis=1)]
            )
        return Densities(
            self.log_prior(draws), self.total(draws, target.train), terms[:, : len(units)]
        )

    def total(self, draws, known):
        return self.log_likelihood(draws, np.flatnonzero(known)).sum(axis=1)

    def forecast(self, draws, target, units, repeats, seed):
        mean = self.mean(draws, units.values)
        samples = self.simulate(
            np.broadcast_to(mean, (repeats, *mean.shape)), np.random.default_rng(seed)
        )
        return [
            Forecast(units.owners, units.values, self.y[units.values], mean[..., None], samples)
        ]

    def truth(self, plan):
        """Return each unit's exact score, as a ratio of evidences."""
        scores = []
        for fold in range(plan.n_folds):
            train = plan.train(fold)
            before = self.log_evidence(train)
            for scoring in plan.scorings(fold):
                joined = train | np.isin(np.arange(len(train)), plan.scored[scoring])
                scores.append(self.log_evidence(joined) - before)
        return plan.by_unit(np.array(scores))


class Linear(StandIn):
    """y ~ N(x b, 1), with b ~ N(0, prior_sd)."""

    def __init__(self, x, y, prior_sd=3.0, autocorrelation=0.0):
        super().__init__(y, x.shape[1], autocorrelation)
        self.x, self.prior_sd = sparse.csr_array(x) if x.shape[1] > 20 else x, prior_sd

    def posterior(self, weights):
        gram = self.x.T @ (self.x * weights[:, None])
        factor = linalg.cholesky(gram + np.eye(self.size) / self.prior_sd**2)
        return linalg.cho_solve((factor, False), self.x.T @ (weights * self.y)), factor

    def from_normal(self, z, weights):
        centre, factor = self.posterior(weights)
        return centre + linalg.solve_triangular(factor, z.T).T

    def mean(self, draws, rows):
        return (self.x[rows] @ draws.T).T

    def simulate(self, mean, rng):
        return mean + rng.normal(size=mean.shape)

    def log_prior(self, draws):
        return -0.5 * (draws**2).sum(axis=1) / self.prior_sd**2

    def log_likelihood(self, draws, rows):
        return -0.5 * (self.y[rows] - self.mean(draws, rows)) ** 2 - 0.5 * np.log(2 * np.pi)

    def log_evidence(self, known):
        centre, factor = self.posterior(known.astype(float))
        at_centre = self.total(centre[None], known) + self.log_prior(centre[None])
        return at_centre[0] - np.log(np.diag(factor)).sum()

    def left_out(self):
        """Return the leave-one-out scores and means, by the hat matrix."""
        centre, factor = self.posterior(np.ones(len(self.y)))
        dense = self.x.toarray() if sparse.issparse(self.x) else self.x
        leverage = (linalg.solve_triangular(factor, dense.T, trans="T") ** 2).sum(axis=0)
        errors = (self.y - self.x @ centre) / (1 - leverage)
        return stats.norm.logpdf(errors, 0, 1 / np.sqrt(1 - leverage)), self.y - errors


class Counts(StandIn):
    """y ~ Poisson(rate), with rate ~ Gamma(1, 0.1). The parameter is the log rate."""

    responses = (Response("y", "count"),)

    def __init__(self, y):
        super().__init__(y, 1)

    def from_normal(self, z, weights):
        return np.log(
            special.gammaincinv(1 + weights @ self.y, special.ndtr(z)) / (0.1 + weights.sum())
        )

    def mean(self, draws, rows):
        return np.repeat(np.exp(draws), len(rows), axis=1)

    def simulate(self, mean, rng):
        return rng.poisson(mean).astype(float)

    def log_prior(self, draws):
        return (draws - 0.1 * np.exp(draws))[:, 0]

    def log_likelihood(self, draws, rows):
        return self.y[rows] * draws - np.exp(draws) - special.gammaln(self.y[rows] + 1)

    def total(self, draws, known):
        y = self.y[known]
        return (y.sum() * draws - len(y) * np.exp(draws))[:, 0] - special.gammaln(y + 1).sum()

    def log_evidence(self, known):
        y = self.y[known]
        shape = 1 + y.sum()
        return special.gammaln(shape) - shape * np.log(0.1 + len(y)) - special.gammaln(y + 1).sum()


class Bounded(StandIn):
    """y ~ Uniform(0, top), with top ~ Pareto(1, 0.01). The parameter is log top."""

    def __init__(self, y):
        super().__init__(y, 1)

    def from_normal(self, z, weights):
        return np.log(self.y[weights > 0].max()) - special.log_ndtr(z) / (1 + weights.sum())

    def mean(self, draws, rows):
        return np.repeat(np.exp(draws) / 2, len(rows), axis=1)

    def simulate(self, mean, rng):
        return rng.uniform(0, 2 * mean)

    def log_prior(self, draws):
        return np.where(draws > np.log(0.01), -draws, -np.inf)[:, 0]

    def log_likelihood(self, draws, rows):
        return np.where((self.y[rows] > 0) & (self.y[rows] <= np.exp(draws)), -draws, -np.inf)

    def log_evidence(self, known):
        shape = 1 + known.sum()
        return -np.log(shape) - shape * np.log(self.y[known].max())


def regression(seed, n=20, outlier=0.0, **options):
    rng = np.random.default_rng(seed)
    x = np.column_stack([np.ones(n), rng.normal(size=n)])
    y = x @ [1, 2] + rng.normal(size=n)
    y[-1] += outlier
    return Linear(x, y, **options)


def random_effects(seed, groups, each):
    rng = np.random.default_rng(seed)
    x = np.repeat(np.eye(groups), each, axis=0)
    return Linear(x, x @ rng.normal(size=groups) + rng.normal(size=groups * each), prior_sd=1.0)


def overdispersed(seed, n):
    return Counts(np.random.default_rng(seed).negative_binomial(0.5, 0.5 / 30.5, n))


def run(model, cv=None, *, supplied=None, source=None, **options):
    """Run the fold loop on a stand-in."""
    labels, usable = pd.RangeIndex(len(model.y)), np.ones(len(model.y), bool)
    observed = Observed(("y",), labels, model.y[:, None], np.zeros(len(labels), np.int8))
    plan, source = make_plan(cv, labels, usable), source or FinishedModel(model)
    with open_session(Options(**{"seed": 0, "jobs": 1, "progress": False} | options)) as session:
        return CVResult(run_folds(source, plan, observed, session, supplied)[0])

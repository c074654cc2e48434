"""Training weights, and weights or limits that each fold learns, against closed forms."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import bayescv as bcv
from bayescv.engine.estimators import psis
from bayescv.engine.protocol import Chain, Densities
from bayescv.engine.sources import PreparedModel, RebuiltModel
from tests.engine.integrable import Latent, Terms
from tests.engine.stand_ins import Counts, Linear, StandIn, regression, run
from tests.engine.test_scores import assert_right


def sums(values, units):
    return np.add.reduceat(values[:, units.values], units.offsets[:-1], axis=1)


class Weighted(Latent):
    """A regression whose rows train with the weights in the data, and are scored without."""

    withholds = True

    def sample(self, target, settings, start, preconditioner, seed, check):
        weights = target.train * target.data["weights"]
        weights[target.unit] = target.beta
        z = np.random.default_rng(seed).normal(size=(settings.draws, self.size))
        return Chain(self.from_normal(z, weights), np.zeros(settings.draws, bool))

    def evaluate(self, draws, target, units):
        weights, each = target.data["weights"], self.log_likelihood(draws, np.arange(len(self.y)))
        return replace(
            super().evaluate(draws, target, units),
            known=each @ (target.train * weights),
            withheld=sums(each * (weights - 1), units),
        )

    @property
    def terms(self):
        terms = Terms(self)
        terms.weights = lambda target: np.append(target.train * target.data["weights"], [1, 1])
        return terms


def run_weighted(base, weigh, cv=None, **options):
    model = Weighted(base.x, base.y, base.prior_sd)
    source = RebuiltModel(model, lambda train: {"weights": weigh(train)}, base.y)
    return run(model, cv, source=source, **options)


def left_out(base, weigh):
    """Return each row's normal predictive density, from a weighted fit to the others."""
    scores = []
    for row, train in enumerate(~np.eye(len(base.y), dtype=bool)):
        centre, factor = base.posterior(train * weigh(train))
        variance = 1 + (np.linalg.solve(factor.T, base.x[row]) ** 2).sum()
        error = base.y[row] - base.x[row] @ centre
        scores.append(-(error**2 / variance + np.log(2 * np.pi * variance)) / 2)
    return np.array(scores)


@pytest.mark.parametrize("always_smoothed", [0, 4000])
@pytest.mark.parametrize("weight", [0, 0.01])
def test_an_outlier_of_little_weight_is_not_left_to_psis(monkeypatch, weight, always_smoothed):
    monkeypatch.setattr(psis, "_ALWAYS_SMOOTHED", always_smoothed)
    base, weights = regression(0, outlier=100), np.append(np.ones(19), weight)
    assert_right(run_weighted(base, lambda _: weights), left_out(base, lambda _: weights))
    assert not run_weighted(base, lambda _: weights, method="psis").pointwise.reliable.iloc[-1]


def test_each_fold_trains_with_the_weights_that_it_learnt():
    base = regression(0, outlier=6)

    def weigh(train):
        return 1 / (1 + ((base.y - base.y[train].mean()) / base.y[train].std()) ** 2)

    assert_right(run_weighted(base, weigh), left_out(base, weigh))


@pytest.mark.parametrize("cv", [None, bcv.KFold(4)])
def test_p_eff_counts_a_row_by_its_weight(cv):
    base, weights = regression(0, n=200, outlier=100), np.append(np.full(199, 0.25), 0)
    centre, factor = base.posterior(weights)
    variance = (np.linalg.solve(factor.T, base.x.T) ** 2).sum(axis=0)
    truth = weights @ (variance * (base.y - base.x @ centre) ** 2 + variance**2 / 2)
    # It rests on 4,000 draws, which give it a standard error of about 2%.
    assert run_weighted(base, lambda _: weights, cv).record.p_eff == pytest.approx(truth, rel=0.08)


def test_leaving_each_row_out_twice_does_not_double_p_eff():
    once, twice = (run(regression(0, n=60), bcv.KFold(60, repeats=n)).record for n in (1, 2))
    assert twice.p_eff == pytest.approx(once.p_eff, rel=0.1)


class AboveFloor(StandIn):
    """y - floor ~ Exponential(rate), with rate ~ Gamma(1, 0.1). The parameter is the log rate."""

    log_prior, mean, simulate = Counts.log_prior, Counts.mean, Linear.simulate

    def sample(self, target, settings, start, preconditioner, seed, check):
        weights = target.train.astype(float)
        weights[target.unit] = target.beta
        scale = 1 / (0.1 + weights @ (self.y - target.data["floor"]))
        rates = np.random.default_rng(seed).gamma(1 + weights.sum(), scale, (settings.draws, 1))
        return Chain(np.log(rates), np.zeros(settings.draws, bool))

    def evaluate(self, draws, target, units):
        excess = self.y - target.data["floor"]
        each = np.where(excess < 0, -np.inf, draws - np.exp(draws) * excess)
        known = each[:, target.train].sum(axis=1)
        return Densities(self.log_prior(draws), known, sums(each, units))


@pytest.mark.parametrize("is_prepared", [False, True])
@pytest.mark.parametrize("cv", [None, bcv.KFold(4), bcv.LeaveFutureOut(4)])
def test_a_row_beyond_the_limit_that_its_fold_learnt_scores_minus_infinity(cv, is_prepared):
    y = np.random.default_rng(0).exponential(size=16)
    model, learn = AboveFloor(y, 1), lambda train: {"floor": np.array(y[train].min())}
    source = PreparedModel(model, learn) if is_prepared else RebuiltModel(model, learn, y)
    result = run(model, cv, source=source)
    table, plan, truth = result.pointwise, result.record.plan, []
    for row, fold in table.fold.items():
        train = y[plan.train(fold)]
        shape, rate = 1 + len(train), 0.1 + (train - train.min()).sum()
        truth.append(stats.lomax.logpdf(y[row], shape, train.min(), rate))
    is_possible = np.isfinite(truth)
    assert not is_possible.all()
    assert np.isneginf(table.elpd[~is_possible]).all()
    table, truth = table[is_possible], np.array(truth)[is_possible]
    assert (np.abs(table.elpd - truth) < 5 * table.mcse + 0.01).all()
    assert result.reliable
    assert len(result.predictions) == plan.n_units

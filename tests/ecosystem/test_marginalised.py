"""A mixture and a Markov chain whose states pymc-extras sums out, against quadrature."""

import numpy as np
import pymc as pm
import pymc_extras as pmx
import pytest
from scipy import stats
from scipy.special import gammaln, logsumexp

import bayescv as bcv
from bayescv.api.candidates import inspect
from tests.reference.joint_truths import HiddenMarkov

SHARE = 0.4


def test_leave_one_out_matches_quadrature():
    rng = np.random.default_rng(0)
    y = rng.normal(3 * rng.binomial(1, SHARE, 30))
    with pm.Model() as model:
        shift = pm.Normal("shift", 2, 1)
        shifted = pm.Bernoulli("shifted", SHARE, shape=len(y))
        pm.Normal("y", shift * shifted, 1, observed=y)

    result = bcv.cross_validate(pmx.marginalize(model, ["shifted"]), seed=1, jobs=1)

    shifts = np.linspace(-4, 8, 1201)[:, None]
    likelihood = SHARE * stats.norm.pdf(y, shifts) + (1 - SHARE) * stats.norm.pdf(y)
    joint = stats.norm.pdf(shifts, 2, 1) * likelihood.prod(axis=1, keepdims=True)
    truth = np.log(joint.sum() / (joint / likelihood).sum(axis=0))
    assert result.reliable
    assert result.elpd == pytest.approx(truth.sum(), abs=4 * result.mcse)
    assert np.all(abs(result.pointwise["elpd"] - truth) < 5 * result.pointwise["mcse"])


def test_a_hidden_markov_chain_is_forecast_step_by_step():
    truth = HiddenMarkov(20)
    with pm.Model() as model:
        stay, mean = pm.Beta("a", 8, 2), pm.Normal("b", 4, 0.7)
        moves, first = (
            stay * np.eye(2) + (1 - stay) * (1 - np.eye(2)),
            pm.Categorical.dist([0.5] * 2),
        )
        state = pmx.distributions.DiscreteMarkovChain("state", P=moves, init_dist=first, shape=20)
        pm.Normal("y", mean * state, 1, observed=truth.y)

    cv = bcv.LeaveFutureOut(14, horizon=2, step=2)
    result = bcv.cross_validate(pmx.marginalize(model, ["state"]), cv, seed=1, jobs=1)

    scores = np.diff([truth.log_evidence(truth.time < end) for end in range(14, 21, 2)])
    assert result.reliable
    assert np.all(abs(result.pointwise["elpd"] - scores) < 5 * result.pointwise["mcse"] + 0.01)


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
def test_a_change_point_with_missing_counts_matches_the_closed_form():
    y, time = np.array([4, 6, np.nan, 5, 3, 1, 0, np.nan, 1, 0, 2, 0]), np.arange(12)
    with pm.Model() as model:
        change, rates = pm.DiscreteUniform("change", 0, 11), pm.Exponential("rates", 1, shape=2)
        pm.Poisson("y", pm.math.switch(time <= change, rates[0], rates[1]), observed=y)

    result = bcv.cross_validate(pmx.marginalize(model, ["change"]), seed=1, jobs=1)

    def of_one_rate(counts):
        total = counts.sum() + 1
        return gammaln(total) - total * np.log(len(counts) + 1) - gammaln(counts + 1).sum()

    def log_evidence(known):
        sides = [(known & (time <= at), known & (time > at)) for at in time]
        return logsumexp([of_one_rate(y[early]) + of_one_rate(y[late]) for early, late in sides])

    seen = ~np.isnan(y)
    truth = [log_evidence(seen) - log_evidence(seen & (time != k)) for k in time[seen]]
    assert result.reliable
    assert np.all(abs(result.pointwise["elpd"] - truth) < 5 * result.pointwise["mcse"] + 0.01)


@pytest.mark.parametrize("given", ["a", "b"])
def test_a_response_is_not_scored_along_with_one_that_is_given(given):
    values = np.random.default_rng(0).normal(size=(2, 10))
    with pm.Model() as model:
        mean = pm.Normal("shift", 2, 1) * pm.Bernoulli("shifted", SHARE, shape=10)
        for name, observed in zip("ab", values, strict=True):
            pm.Normal(name, mean, 1, observed=observed)

    with pytest.raises(bcv.BayesCVError, match="before marginalize"):
        inspect(bcv.Candidate(pmx.marginalize(model, ["shifted"]), given=given))
    assert inspect(bcv.Candidate(model, given=given)).names == tuple({"a", "b"} - {given})

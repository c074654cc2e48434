"""Joint densities that have no loop, and so compile at once: sampled, evaluated and refused."""

import pickle
from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
import xarray as xr
from scipy import integrate, stats
from scipy.special import expit, logsumexp

import bayescv as bcv
from bayescv.api.candidates import check, plan_for, read
from bayescv.backend.joint.density import State
from bayescv.backend.likelihoods.vector import Vector
from bayescv.engine.protocol import Target
from bayescv.records import Ragged
from tests.api.models import assert_right

N = 12
RNG = np.random.default_rng(3)
LOGS = RNG.normal(size=N).cumsum() / 2
STATES = (RNG.random(N).cumsum() // 1.5 % 2).astype(int)
LONG = RNG.normal(size=40)
RUN = {"seed": 1, "jobs": 1, "sampler": bcv.Sampler(draws=250, tune=60, chains=2), "tolerance": 3}


def source_for(candidate, cv):
    reading = read(candidate)
    return check(None, reading, plan_for(reading, cv), "auto").source


def true_scores(plan, log_evidence):
    scores = np.zeros(len(plan.labels))
    for scoring, fold in enumerate(plan.fold):
        known = plan.train(fold)
        with_unit = known | np.isin(np.arange(len(known)), plan.scored[scoring])
        scores[plan.unit[scoring]] = log_evidence(with_unit) - log_evidence(known)
    return scores


def growth(y):
    """A random walk of log y, with a drift, written for y itself."""
    logs = pt.log(pt.as_tensor(y))
    with pm.Model() as model:
        pm.LogNormal("y", pm.Normal("drift") + pt.concatenate([[0], 0.5 * logs[:-1]]), observed=y)
    return model


def evidence_of_growth(known):
    inverse = np.linalg.inv(np.eye(N) - 0.5 * np.eye(N, k=-1))
    cov = (inverse @ (np.eye(N) + 1) @ inverse.T)[known][:, known]
    return stats.multivariate_normal.logpdf(LOGS[known], cov=cov) - LOGS[known].sum()


def test_positive_values_are_imputed_on_the_log_scale():
    result = bcv.cross_validate(growth(np.exp(LOGS)), bcv.KFold(2), **RUN)
    assert_right(result, true_scores(result.record.plan, evidence_of_growth))
    assert "These are not forecasts" in " ".join(str(result).split())
    assert list(result.trace.posterior) == ["drift"]


def test_a_supplied_trace_serves_although_the_refits_impute():
    trace = bcv.cross_validate(growth(np.exp(LOGS)), bcv.LeaveOneOut(), seed=1, jobs=1).trace
    candidate = bcv.Candidate(growth(np.exp(LOGS)), trace=trace)
    result = bcv.cross_validate(candidate, bcv.LeaveGroupOut(np.arange(N) % 6), **RUN)
    assert result.trace is trace
    assert_right(result, true_scores(result.record.plan, evidence_of_growth))


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
def test_a_trace_that_cannot_hold_the_gaps_is_set_aside_with_a_note():
    with pm.Model() as model:
        y = np.where(np.arange(60) == 9, np.nan, np.random.default_rng(0).normal(size=60))
        pm.AR("y", pm.Normal("rho", shape=1), init_dist=pm.Normal.dist(), observed=y)
    trace = xr.DataTree.from_dict({"posterior": xr.Dataset()})
    reading = read(bcv.Candidate(model, trace=trace))
    checked = check(None, reading, plan_for(reading, bcv.LeaveOneOut()), "auto")
    assert checked.supplied is None
    assert any("trace was set aside" in note for note in checked.notes)


def test_classes_are_imputed_by_jumps():
    with pm.Model() as model:
        last = pt.concatenate([[0], 2 * pt.as_tensor(STATES)[:-1] - 1])
        pm.Bernoulli("y", logit_p=pm.Normal("stickiness") * last, observed=STATES)
    result = bcv.cross_validate(model, bcv.KFold(2), **RUN)

    every = np.array(list(product((0, 1), repeat=N)))
    stays, grid = (every[:, 1:] == every[:, :-1]).sum(axis=1), np.linspace(-5, 5, 81)[:, None]
    logs = stays * np.log(expit(grid)) + (N - 1 - stays) * np.log(expit(-grid)) - grid**2 / 2

    def log_evidence(known):
        return logsumexp(logs[:, (every == STATES)[:, known].all(axis=1)])

    truth = true_scores(result.record.plan, log_evidence)
    assert_right(result, truth)
    assert result.expected_loss("brier").value == pytest.approx(
        (np.expm1(truth) ** 2).mean(), abs=0.02
    )


def test_values_that_share_evaluations_get_what_each_gets_alone():
    """The lag of 9 skips the steps between, and a large coefficient carries a change far."""
    y = np.random.default_rng(0).normal(size=120)
    with pm.Model() as model:
        lags = pt.concatenate([np.zeros(9), pt.as_tensor(y)[:-9]])
        fading = pt.dot(np.tril(0.8 ** np.subtract.outer(range(120), range(120)), -1), y)
        mean = pm.Normal("a") * lags + pm.Normal("b") * fading
        pm.StudentT("y", nu=4, mu=mean, sigma=1, observed=y)
    joint = pickle.loads(pickle.dumps(source_for(model, bcv.LeaveOneOut()).model)).likelihood.joint
    state = State(np.array([[0.8, 0], [0, 0.3], [0, 0]]), np.tile(y, (3, 1)), {})
    cells, counted = np.arange(120), np.ones(120, bool)
    alone = [joint.conditionals(state, cells[[k]], counted).at(y[k]) for k in cells[::7]]
    together = joint.conditionals(state, cells, counted).at(y)
    np.testing.assert_allclose(together[:, ::7], np.hstack(alone), atol=2e-3)


def test_a_kronecker_product_is_left_out_as_its_whole_matrix_is():
    with pm.Model() as model:
        factors = [
            np.eye(k) + pm.HalfNormal(f"shared {k}") * np.outer(*[range(k)] * 2) for k in (2, 3, 4)
        ]
        y = np.random.default_rng(0).normal(size=24)
        pm.KroneckerNormal("y", np.arange(24) / 9, covs=factors, sigma=0.3, observed=y)
    likelihood = source_for(model, None).model.likelihood
    arguments = RNG.normal(size=(3, 3)), np.arange(24), Ragged.singles(np.arange(3, 24)), {}
    dense = Vector._compute(likelihood, *arguments)
    for quick, wanted in zip(likelihood._compute(*arguments), dense, strict=True):
        np.testing.assert_allclose(quick, wanted, rtol=1e-7)
    # Each factor has eigenvalues that tie, where the gradient of its eigenvectors does not exist.
    inputs, forms = likelihood.inputs, (likelihood.complete_density, likelihood.density)
    quick, dense = (
        inputs.function([each, *pt.grad(each, inputs.symbols)], likelihood.weights)
        for each in forms
    )
    point = arguments[0][0]
    np.testing.assert_allclose(quick(point, np.ones(24)), dense(point, np.ones(24)), rtol=1e-7)


def test_new_rows_of_a_series_are_predicted_step_by_step():
    frame = pd.DataFrame({"y": np.exp(LOGS), "t": np.arange(N)})
    cv = bcv.LeaveFutureOut(N - 2, horizon=2)
    result = bcv.cross_validate(lambda d: growth(d["y"].to_numpy()), cv, data=frame, seed=1, jobs=1)
    steps = LOGS[: N - 2] - 0.5 * np.append(0, LOGS[: N - 3])
    drift = steps.sum() / (N - 1)
    medians = drift * np.array([1, 1.5]) + LOGS[N - 3] * np.array([0.5, 0.25])
    np.testing.assert_allclose(np.log(result.predictions["q50"]), medians, atol=0.15)


def test_a_walk_with_student_steps_is_left_out_as_its_two_steps_say():
    with pm.Model() as model:
        step = pm.StudentT.dist(3, mu=pm.Normal("drift"), sigma=0.5)
        pm.RandomWalk("y", init_dist=pm.Laplace.dist(0, 1), innovation_dist=step, observed=LOGS)
    engine_model = source_for(model, bcv.LeaveOneOut()).model
    inner = Ragged.singles(np.arange(1, N - 1))
    (scores,) = engine_model.evaluate(np.array([[0.2]]), Target(np.ones(N, bool)), inner).scores

    def both_steps(y):
        return stats.t.pdf([y - LOGS[:-2], LOGS[2:] - y], 3, 0.2, 0.5).prod(axis=0)

    totals = integrate.quad_vec(both_steps, -np.inf, np.inf)[0]
    np.testing.assert_allclose(scores, np.log(both_steps(LOGS[1:-1]) / totals), atol=2e-3)


def joint(logp, y=LOGS):
    with pm.Model() as model:
        pm.Potential("y", logp(pm.Normal("m")))
    return bcv.Candidate(model, potentials={"y": "likelihood"}, observed=y)


def exchangeable(y, m):
    return pm.logp(pm.MvNormal.dist(m * np.ones(len(y)), np.eye(len(y)) + 1), y)


def shares():
    with pm.Model() as model:
        p = pm.Dirichlet("p", np.ones(4))
        pm.Multinomial("a", 10, p, observed=[1, 2, 3, 4])
    return model


def long_walk():
    with pm.Model() as model:
        y = np.random.default_rng(0).normal(size=5001)
        pm.GaussianRandomWalk("y", pm.Normal("m"), init_dist=pm.Normal.dist(), observed=y)
    return model


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (shares, "give each other away"),
        (long_walk, "limit for integrating some of them out is 5,000.*LeaveFutureOut"),
        (lambda: joint(lambda m: exchangeable(LOGS, m), np.exp(LOGS)), "cannot be traced"),
        (
            lambda: joint(lambda m: (m * pt.as_tensor(LOGS)[1:] * pt.as_tensor(LOGS)[:-1]).sum()),
            "range of one value",
        ),
        (lambda: joint(lambda m: exchangeable(LONG, m * np.exp(LONG)), LONG), "reaches its own"),
    ],
)
def test_what_cannot_be_integrated_is_refused(build, words):
    with pytest.raises(bcv.BayesCVError, match=words):
        source_for(build(), bcv.LeaveOneOut())


def test_one_number_that_was_written_by_hand_has_a_note_unless_it_is_vouched_for():
    candidate = joint(lambda m: exchangeable(LOGS, m))
    assert "could not be checked" in read(candidate).notes[0]
    assert not read(replace(candidate, normalized=True)).notes


def test_a_series_needs_a_design():
    with pytest.raises(bcv.BayesCVError, match=r"LeaveFutureOut.*LeaveOneOut\(\)"):
        bcv.cross_validate(growth(np.exp(LOGS)))


def test_several_joint_vectors_can_each_be_a_row():
    with (model := shares()):
        pm.Multinomial("b", 6, model["p"], observed=[3, 2, 1, 0])
    with pytest.raises(bcv.BayesCVError, match='rows="separate"'):
        bcv.cross_validate(model)
    result = bcv.cross_validate(bcv.Candidate(model, rows="separate"), seed=1, jobs=1)
    a, b = np.array([[1, 2, 3, 4], [3, 2, 1, 0]])
    law = stats.dirichlet_multinomial
    assert_right(result, [law.logpmf(a, 1 + b, 10), law.logpmf(b, 1 + a, 6)])

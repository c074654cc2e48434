"""What cannot be scored correctly is refused, before any sampling."""

import numpy as np
import pandas as pd
import pymc as pm
import pymc.dims as pmd
import pytensor.tensor as pt
import pytest

import bayescv as bcv
from bayescv.api.candidates import check, read
from bayescv.backend.model import PyMCModel
from bayescv.engine.protocol import Target
from bayescv.splits import make_plan

pytestmark = pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
RNG = np.random.default_rng(0)
N = 60
Y = RNG.normal(size=N).cumsum()
COUNTS = RNG.poisson(3, N)
WIDE = np.column_stack([Y, RNG.normal(size=N)])


@pytest.fixture(autouse=True)
def _no_sampling(monkeypatch):
    monkeypatch.setattr(PyMCModel, "sample", lambda *_: pytest.fail("Sampling began."))


def model(build, **options):
    with pm.Model(coords={"row": range(N), "other": range(N)}) as built:
        build(pm.Normal("m"))
    return bcv.Candidate(built, **options)


def normal(m, y=Y, name="y", **options):
    return pm.Normal(name, m, 1, observed=y, **options)


def pair(m):
    return normal(m), normal(m, -Y, "z")


def penalised(m):
    return normal(m), pm.Potential("extra", -(m**2))


def with_data(m):
    return normal(m * pm.Data("x", RNG.normal(size=N)), pm.Data("obs", Y))


def partly_missing(m):
    y = np.column_stack([np.where(COUNTS == 3, np.nan, Y), -Y])
    return pm.MvStudentT("y", nu=4, mu=m, scale=np.eye(2), observed=y)


def series(m):
    return pm.AR("y", [m, 0.1], 1, init_dist=pm.Normal.dist(), observed=Y)


REFUSED = {
    "no observed variable": (lambda m: None, {}),
    "'y' has 1 observation": (lambda m: normal(m, 1.0), {}),
    "Potential 'extra' could be": (penalised, {}),
    "'extra' is one joint number": (penalised, {"potentials": {"extra": "likelihood"}}),
    "'y' is NaN at row 4": (lambda m: normal(m * np.where(np.arange(N) == 4, np.nan, 1)), {}),
    "'n' is NaN at row 7": (
        lambda m: pm.Poisson(
            "n", pt.exp(m * np.where(np.arange(N) == 7, np.nan, 1)), observed=COUNTS
        ),
        {},
    ),
    "3,000,001 observed values": (lambda m: normal(m, np.zeros(3_000_001)), {}),
    "50,001 parameters": (lambda m: normal(m + pm.Normal("u", shape=50_000).sum()), {}),
    "shape of its distribution": (lambda m: normal(m * Y, Y[:, None]), {}),
    "is random": (lambda m: normal(m, pm.Minibatch(Y, batch_size=5), total_size=N), {}),
    "'y' .* 'z' .* share no named dimension": (pair, {}),
    "unclear whether 'z' shares its rows": (pair, {"score": "y"}),
    "score= names 'q'": (pair, {"score": "q"}),
    "both scored and given": (pair, {"score": "y", "given": "y"}),
    "which rows 'z' covers": (pair, {"rows": {"y": np.arange(N)}}),
    "gives 3 rows for 'y'": (normal, {"rows": {"y": [0, 1, 2]}}),
    "leaves rows 0 with no likelihood": (normal, {"rows": {"y": np.arange(N) + 1}}),
    "'z' stays in every fit but depends on 'y'": (
        lambda m: normal(normal(m), -Y, "z"),
        {"given": "z"},
    ),
    "only partly observed": (partly_missing, {}),
    "must be monotone": (normal, {"back_transform": lambda y: (y - Y.mean()) ** 2}),
    "act on each value alone": (normal, {"back_transform": lambda y: y + y.mean()}),
    "needs a continuous response": (
        lambda m: pm.Poisson("y", m**2 + 1, observed=COUNTS),
        {"back_transform": pt.exp},
    ),
    "'w', which is not a pm.Data": (with_data, {"prepare": lambda train: {"w": Y}}),
    r"shape \(3,\)": (with_data, {"prepare": lambda train: {"x": Y[:3]}}),
    "changed the response": (with_data, {"prepare": lambda train: {"obs": Y - Y[train].mean()}}),
    "is a time series": (series, {}),
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_model_is_refused_by_name(message):
    build, options = REFUSED[message]
    with pytest.raises(bcv.BayesCVError, match=f"Model 'mine': .*{message}"):
        bcv.compare({"mine": model(build, **options)})


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (lambda m: normal(m, COUNTS[:-2] * 1.0), "different observations"),
        (lambda m: normal(m, COUNTS[::-1] * 1.0), "order"),
        (lambda m: normal(m, np.log(COUNTS + 1.0)), "back_transform"),
        (lambda m: pm.Poisson("y", m**2 + 1, observed=COUNTS), "densit"),
    ],
)
def test_models_of_different_things_are_not_compared(other, message):
    with pytest.raises(bcv.BayesCVError, match=message):
        bcv.compare({"a": model(lambda m: normal(m, COUNTS * 1.0)), "b": model(other)})


@pytest.mark.parametrize(
    "options",
    [
        {"method": "loo"},
        {"tolerance": 0},
        {"jobs": 0},
        {"seed": -1},
        {"sampler": {}},
        {"executor": 3},
    ],
)
def test_bad_options_are_named(options):
    with pytest.raises(bcv.BayesCVError, match=f"{next(iter(options))}= must be"):
        bcv.cross_validate(model(normal), **options)


@pytest.mark.parametrize(
    "options", [{"cores": 2}, {"draws": 0}, {"target_accept": 1}, {"backend": "jax"}]
)
def test_bad_sampler_options_are_named(options):
    with pytest.raises(bcv.BayesCVError, match=next(iter(options))):
        bcv.Sampler(**options)


def test_a_loss_that_censoring_bounds_would_spoil_is_refused():
    def censored(upper):
        y = np.minimum(Y, upper)
        return model(lambda m: pm.Censored("y", pm.Normal.dist(m, 5), None, upper, observed=y))

    with pytest.raises(bcv.BayesCVError, match=r"censored ones are not known.*SurvivalBrier"):
        bcv.compare({"m": censored(np.where(COUNTS > 2, np.inf, Y))}, loss="squared")
    for upper in (np.median(Y), np.median(Y) + RNG.normal(size=N)):
        assert not job(censored(upper)).source.model.responses[0].censoring.is_from_outcome


def job(candidate, cv=None, **options):
    reading = read(candidate)
    plan = make_plan(cv, reading.observed.labels, reading.usable)
    return check(None, reading, plan, "auto", **options)


def test_an_unscored_response_stays_in_the_fit_where_the_scored_one_is_missing():
    def build(m):
        normal(m, np.where(np.arange(N) < 20, Y, np.nan), dims="row")
        normal(m, WIDE[:, 1], "surrogate", dims="row")

    checked = job(model(build, score="y"))
    weights = checked.source.model.likelihood.weights_of(Target(checked.plan.train(0)))
    assert list(np.flatnonzero(weights == 0)) == [0, 20]
    with pytest.raises(bcv.BayesCVError, match="cannot be held out with their group"):
        job(model(build, score="y"), bcv.LeaveGroupOut(np.arange(N) % 3))


def test_a_response_that_a_likelihood_potential_reads_is_scored_with_it():
    def build(m):
        pm.Potential("selection", -((normal(m, dims="row") - m) ** 2), dims="row")

    reading = read(model(build, potentials={"selection": "likelihood"}))
    assert (reading.observed.names, reading.given) == (("y", "selection"), ())


def test_censoring_and_order_are_recognised_however_they_are_written():
    y = np.minimum(Y, np.median(Y))

    def with_dims(m):
        observed = pmd.as_xtensor(y, dims=("row",))
        pmd.Censored("y", pmd.Normal.dist(pmd.Normal("c")), upper=y.max(), observed=observed)

    def custom(m):
        pm.CustomDist(
            "y",
            m,
            dist=lambda m, size: pt.minimum(pm.Normal.dist(m, size=size), y.max()),
            observed=y,
        )

    for build in (with_dims, custom):
        np.testing.assert_array_equal(read(model(build)).observed.masses, y == y.max())
    for kind, build in [
        ("ordinal", lambda m: pm.OrderedProbit("y", m, [-1, 1], observed=COUNTS % 3)),
        ("nominal", lambda m: pm.Categorical("y", logit_p=m * np.arange(3), observed=COUNTS % 3)),
    ]:
        assert job(model(build)).source.model.responses[0].kind == kind


def test_default_leave_one_out_points_to_the_other_questions():
    with pm.Model(coords={"when": pd.date_range("2020", periods=N)}) as built:
        normal(pm.Normal("u", shape=6)[np.arange(N) % 6], dims="when")
    future, group = job(built, is_default=True).notes
    assert "LeaveFutureOut(" in future
    assert "LeaveGroupOut(" in group
    assert not job(model(normal), is_default=True).notes


def test_rows_keep_their_labels_and_variables_their_roles():
    def build(m):
        x = normal(m, np.where(np.arange(N) == 1, np.nan, -Y), "x", dims="row")
        y = np.where(np.arange(2 * N).reshape(N, 2) == 3, np.nan, RNG.normal(size=(N, 2)))
        pm.modelcontext(None).add_coord("item", ["p", "q"])
        normal(x[:, None], y, dims=("row", "item"))
        normal(m, Y, "calibration", dims="other")

    reading = read(model(build, score="y"))
    assert reading.given == ("x", "calibration")
    assert list(reading.observed.labels[~reading.usable]) == [(1, "q")]

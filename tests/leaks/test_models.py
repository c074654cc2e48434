"""A model that reads its own response gets only the designs and losses that stay honest."""

import bambi
import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest

import bayescv as bcv
from bayescv.api.candidates import plan_for, read

pytestmark = pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
RNG = np.random.default_rng(0)
N = 60
Y = RNG.normal(size=N).cumsum()
COUNTS = RNG.poisson(3, N)
LAG = np.append(0, Y[:-1])
WIDE = np.column_stack([Y, RNG.normal(size=N)])
X = RNG.normal(size=N)
PAST = pd.Series(Y).shift()
GROUP = np.arange(N) // 3


def model(build, **options):
    with pm.Model(coords={"row": range(N)}) as built:
        build(pm.Normal("m"))
    return bcv.Candidate(built, **options)


def normal(m, y=Y, name="y", **options):
    return pm.Normal(name, m, 1, observed=y, **options)


def leaks(candidate, cv=None):
    reading = read(candidate)
    return reading.source(plan_for(reading, cv))[0].model.leaks


def after_zero(x):
    return pt.concatenate([[0.0], x[:-1]])


def smoothing(m, y=Y):
    data = pm.Data("data", y)
    level = pytensor.scan(
        lambda value, last, m: last + pt.sigmoid(m) * (value - last),
        sequences=data,
        outputs_info=pt.zeros((), "float64"),
        non_sequences=m,
        return_updates=False,
    )
    return normal(after_zero(level), data)


def cell_by_cell(m):
    data = pm.Data("data", Y[:30])
    return normal(m * pt.stack([0.0, *(data[t] for t in range(29))]), data)


def lag_in_logp(value, m):
    return pm.logp(pm.Normal.dist(m * after_zero(value)), value)


LAGGED = {
    "column": lambda m: normal(m * LAG),
    "in a matrix": lambda m: normal(np.column_stack([COUNTS, LAG]) @ pt.stack([m, m])),
    "standardised": lambda m: normal(m * pm.Data("x", (LAG - LAG.mean()) / LAG.std())),
    "logged counts": lambda m: pm.Poisson(
        "y", pt.exp(m * np.log1p(np.append(0, COUNTS[:-1]))), observed=COUNTS
    ),
    "binary": lambda m: pm.Bernoulli("y", logit_p=m * np.roll(COUNTS % 2, 1), observed=COUNTS % 2),
    "vector rows": lambda m: pm.MvNormal(
        "y", m * np.vstack([[0, 0], WIDE[:-1]]), np.eye(2), observed=WIDE
    ),
    "of another response": lambda m: (
        normal(m * LAG, WIDE[:, 1], "z", dims="row"),
        normal(m, dims="row"),
    ),
    "in a normal vector": lambda m: pm.MvNormal("y", m * LAG, np.eye(N) + 1, observed=Y),
    "sliced in the graph": lambda m: normal((pt.as_tensor(np.append(0, Y)) - m)[:-1]),
    "rounded": lambda m: normal(m * LAG.round(4)),
    "float32": lambda m: normal(m * LAG.astype("float32")),
    "rolling mean": lambda m: normal(m * PAST.rolling(3).mean().fillna(0).to_numpy()),
    "exponential mean": lambda m: normal(m * PAST.ewm(span=6).mean().fillna(0).to_numpy()),
    "difference": lambda m: normal(m * PAST.diff().fillna(0).to_numpy()),
    "autoregressive errors": lambda m: normal(m * X + m * after_zero(Y - m * X)),
    "in the scale": lambda m: pm.Normal("y", 0, 1 + m**2 * after_zero(pt.abs(Y)), observed=Y),
    "sliced outside": lambda m: normal(pt.concatenate([[0.0], m * Y[:-1]])),
    "transformed and sliced outside": lambda m: normal(pt.zeros(N)[1:].set(m * np.exp(Y[:-1]))),
    "scan": smoothing,
    "as an index": lambda m: pm.Categorical(
        "y", logit_p=(m * np.eye(3))[np.roll(COUNTS % 3, 1)], observed=COUNTS % 3
    ),
    "cell by cell": cell_by_cell,
    "mean of the whole past": lambda m: normal(m * PAST.expanding().mean().values[1:], Y[1:]),
    "in a logp": lambda m: pm.CustomDist("y", m, logp=lag_in_logp, observed=Y),
    "scaled in the graph": lambda m: normal(
        m * after_zero(scaled := (data := pm.Data("data", Y)) / data.max()), scaled
    ),
}


@pytest.mark.parametrize("form", LAGGED)
def test_a_lag_among_the_inputs_allows_one_step_and_joint_log_scores_only(form):
    lagged = model(LAGGED[form])
    assert leaks(lagged, bcv.LeaveFutureOut(20)).refusal is None
    assert "beyond one step" in leaks(lagged, bcv.LeaveFutureOut(20, horizon=3)).refusal
    for cv, message in [(bcv.LeaveFutureOut(20, gap=1), "not known yet"), (None, "held-out one")]:
        with pytest.raises(bcv.BayesCVError, match=message):
            leaks(lagged, cv)


def test_a_loss_beyond_one_step_is_refused_with_the_ways_out():
    with pytest.raises(
        bcv.BayesCVError, match=r"horizon=1.*inside the model.*exogenous=True.*log loss"
    ):
        bcv.compare(
            {"m": model(LAGGED["rounded"])}, bcv.LeaveFutureOut(20, horizon=3), loss="squared"
        )


def test_a_lag_is_found_in_shuffled_rows_and_allowed_within_held_out_series():
    order, group = RNG.permutation(N), np.arange(N) // 10
    lag = pd.Series(Y).groupby(group).shift(fill_value=0).to_numpy()
    panel = model(lambda m: normal(m * lag[order], Y[order]))
    with pytest.raises(bcv.BayesCVError, match="shifted copy"):
        leaks(panel, bcv.KFold(5))
    assert len(leaks(panel, bcv.LeaveGroupOut(group[order])).reads) == 54


@pytest.mark.parametrize(
    ("y", "waves", "scale"),
    [(RNG.integers(2, size=160), 4, np.positive), (COUNTS, 10, np.log1p), (np.exp(Y), 5, np.log)],
)
@pytest.mark.parametrize("step", [1, -1])
def test_a_lag_is_found_in_a_panel_stored_in_either_order(y, waves, scale, step):
    lag = pd.Series(scale(y)).groupby(np.arange(len(y)) // waves).shift(fill_value=0).to_numpy()
    with pytest.raises(bcv.BayesCVError, match="shifted copy"):
        leaks(model(lambda m: normal(m * lag[::step], 1.0 * y[::step])))


@pytest.mark.parametrize(
    "innocent",
    [
        lambda m: normal(m * np.arange(N), 1 + 2.0 * np.arange(N)),
        lambda m: normal(m * np.arange(N), np.sort(Y)),
        lambda m: normal(m * np.sin(np.arange(N)), np.sin(np.arange(N)) + 0.01 * Y),
        lambda m: normal(m * (LAG + 0.01 * RNG.normal(size=N))),
        lambda m: normal(m * (np.arange(N) % 4), np.arange(N) % 4 * 1.0),
        lambda m: normal(m * (np.arange(N) > 30), 1.0 * (np.arange(N) > 25)),
        lambda m: normal(m + (data := pm.Data("obs", Y)).mean(), data),
        lambda m: pm.Bernoulli(
            "seen", logit_p=normal(m, np.where(COUNTS == 3, np.nan, Y)), observed=COUNTS == 3
        ),
        lambda m: pm.Bernoulli(
            "y",
            logit_p=m * (np.arange(N) % 4 == 0),
            observed=(np.arange(N) % 4 == 3) | (COUNTS > 6),
        ),
        lambda m: normal(m * (t := np.arange(N) // 4), np.round(t + 0.3 * X)),
        lambda m: normal(m * X, (data := pm.Data("obs", Y)) / abs(data).max()),
        lambda m: pm.Binomial("y", pt.add(COUNTS, 3), logit_p=m * X, observed=COUNTS),
        lambda m: pm.Censored("y", pm.Normal.dist(m * X), None, Y + (X > 0), observed=Y),
        lambda m: pm.Normal("y", m, 1 + 0.1 * np.abs(Y), observed=Y),
    ],
)
def test_inputs_that_only_resemble_the_response_are_not_lags(innocent):
    assert not len(leaks(model(innocent)).reads)


def test_the_user_can_vouch_for_a_column_but_not_for_the_graph():
    assert not len(leaks(model(LAGGED["rounded"], exogenous=True)).reads)
    with pytest.raises(bcv.BayesCVError, match="reads values of 'y'"):
        leaks(model(LAGGED["autoregressive errors"], exogenous=True))


def test_a_lag_is_found_in_shuffled_rows_after_centring():
    order = np.random.default_rng(1).permutation(N - 1)
    with pytest.raises(bcv.BayesCVError, match="shifted copy"):
        leaks(model(lambda m: normal(m * (Y[:-1] - Y.mean())[order], Y[1:][order])))


@pytest.mark.parametrize("length", [6, 100])
@pytest.mark.parametrize("order", [1, 2])
def test_a_panel_that_is_sliced_in_the_graph_may_be_held_out_by_series(length, order):
    def build(m):
        panel = pm.Data("panel", np.random.default_rng(0).poisson(2, (4, length + order)) * 1.0)
        normal(m * (panel[:, order - 1 : -1] + panel[:, :-order]), panel[:, order:])

    with pytest.raises(bcv.BayesCVError, match="held-out one"):
        leaks(model(build))
    reads = leaks(model(build), bcv.LeaveGroupOut(np.arange(4 * length) // length)).reads
    assert {(i, i - 1) for i in range(4 * length) if i % length} <= set(map(tuple, reads))
    assert np.equal(*(reads // length).T).all()


def mean_in_graph(m):
    data = pm.Data("data", Y)
    return normal(m * data.reshape((20, 3)).mean(axis=1)[GROUP], data)


MEANS = Y.reshape(20, 3).mean(axis=1)
CIRCULAR = {
    "group mean in the graph": mean_in_graph,
    "group mean": lambda m: normal(m * MEANS[GROUP]),
    "group mean, by group": lambda m: normal((m * MEANS.round(3))[GROUP]),
    "group mean in a prior": lambda m: normal(pm.Normal("u", m * MEANS)[GROUP]),
    "mean of the others": lambda m: normal(
        m * (3 * MEANS[GROUP] - Y) / 2 + pm.Normal("u", shape=20)[GROUP]
    ),
    "own value": lambda m: normal(m * np.exp(Y)),
    "own value, joined to others": lambda m: normal(
        pt.concatenate([X[:, None], Y[:, None]], axis=1) @ pm.Normal("b", shape=2)
    ),
    "responses of one row": lambda m: [
        normal(m * X, Y, dims="row"),
        normal(m * (Y - Y.mean()), X, "x", dims="row"),
    ],
    "smooth transform": lambda m: normal(m * np.tanh(X), X),
    "shares of a binary response": lambda m: pm.Bernoulli(
        "y", logit_p=m * (X > 0).reshape(-1, 6).mean(axis=1).repeat(6), observed=X > 0
    ),
    "own value in the graph": lambda m: normal(m * (data := pm.Data("data", Y)), data),
    "unshifted mean": lambda m: normal(m * pd.Series(Y).rolling(4, min_periods=1).mean().values),
    "neighbours": lambda m: normal(pt.roll(m * Y, 1) + pt.roll(m * Y, -1)),
}


@pytest.mark.parametrize("form", CIRCULAR)
def test_no_design_allows_a_response_to_reach_its_own_prediction(form):
    for cv in (None, bcv.LeaveGroupOut(GROUP), bcv.LeaveFutureOut(30)):
        with pytest.raises(bcv.BayesCVError, match="own prediction"):
            leaks(model(CIRCULAR[form]), cv)


def test_a_response_may_read_another_of_its_row_unless_both_are_scored_in_a_circle():
    chain = model(lambda m: [normal(m * X, dims="row"), normal(m, X, "x", dims="row")])
    for sound in (chain, model(CIRCULAR["responses of one row"], score="y")):
        assert leaks(sound).refusal is None


def test_ranks_of_the_response_get_a_note_since_shuffled_times_look_the_same():
    assert "may be a copy" in leaks(model(lambda m: normal(m * Y.argsort().argsort()))).notes[0]


def test_a_series_may_start_from_its_first_value():
    def build(m):
        data = pm.Data("data", Y)
        normal(m * pt.concatenate([data[:1], data[:-1]]) + pm.Normal("level", data[0]), data)

    assert leaks(model(build), bcv.LeaveFutureOut(20)).refusal is None


def test_a_prior_may_not_read_the_response_row_by_row():
    with pytest.raises(bcv.BayesCVError, match="A prior"):
        leaks(model(lambda m: normal(pm.Normal("u", m * Y))))


@pytest.mark.parametrize(
    "density",
    [
        lambda m: pm.logp(pm.Normal.dist(m * LAG), Y),
        lambda m: pm.logp(pm.Normal.dist(m * (data := pm.Data("data", Y))[:-1]), data[1:]),
        lambda m: pm.logp(pm.Normal.dist(0.5 * (error := Y - m)[:-1]), error[1:]),
        lambda m: pm.logp(pm.Poisson.dist(pt.exp(m * np.log1p(COUNTS[:-1]))), COUNTS[1:]),
    ],
)
def test_a_lag_is_found_in_a_potential(density):
    lagged = model(lambda m: pm.Potential("y", density(m)), potentials={"y": "likelihood"})
    leaks(lagged, bcv.LeaveFutureOut(20))
    with pytest.raises(bcv.BayesCVError, match="held-out one"):
        leaks(lagged)


def test_a_potential_may_hold_lags_of_a_predictor():
    def build(m):
        x = pm.Data("x", X)
        pm.Potential("y", pm.logp(pm.Normal.dist(m * x[1:] + m * x[:-1] + m * X[:-1]), Y[1:]))

    assert not len(leaks(model(build, potentials={"y": "likelihood"})).reads)


@pytest.mark.parametrize("terms", ["lag:x", "lag:kind", "bs(lag, df=4)"])
def test_a_lag_is_found_inside_a_bambi_term(terms):
    frame = pd.DataFrame({"y": Y, "lag": PAST, "x": X, "kind": list("abc") * 20})
    with pytest.raises(bcv.BayesCVError, match="'lag' is a shifted copy"):
        leaks(bcv.Candidate(bambi.Model(f"y ~ {terms}", frame.dropna())))

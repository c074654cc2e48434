"""What a check cannot see is refused, and the cure that the message names works."""

import bambi
import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import stats

import bayescv as bcv
from bayescv.api.candidates import Candidates, check, plan_for, read
from bayescv.backend.recipes.changes import Changes

pytestmark = pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
RNG = np.random.default_rng(0)
N = 40
X, Y = RNG.normal(size=(2, N))
TIME, WAIT = RNG.exponential(2, N), RNG.uniform(0.5, 1, N)
COUNTS = RNG.poisson(3, N)
FRAME = pd.DataFrame({"x": X, "y": Y})
FORECASTS = bcv.LeaveFutureOut(6)


def model(build, coords=None, **options):
    with pm.Model(coords=coords) as built:
        build(pm.Normal("m"))
    kinds = {each.name: "likelihood" for each in built.potentials}
    return bcv.Candidate(built, potentials=kinds, **options)


def normal(mean, y=Y, **options):
    return pm.Normal("y", mean, 1, observed=y, **options)


def potential(density, **options):
    return model(lambda m: pm.Potential("y", density(m)), **options)


def in_scan(mean, y):
    def step(y, mean):
        return pm.logp(pm.Normal.dist(mean), y)

    sequences = [pt.as_tensor(y), pt.broadcast_to(mean, y.shape)]
    return pytensor.scan(step, sequences, return_updates=False)


def checked(candidate, cv=None, data=None, response=None, **options):
    reading = read(candidate, data, response)
    return check(None, reading, plan_for(reading, cv), "auto", **options)


def compared(cv=None, data=None, response=None, **candidates):
    models = Candidates(candidates, "log", data, response)
    return models.check(plan_for(models.first, cv, models.readings.values()), "auto")


def refusal(words):
    return pytest.raises(bcv.BayesCVError, match=words)


def test_a_row_that_the_function_will_not_let_change_is_named():
    def fussy(d):
        assert d["y"].iloc[7] == Y[7]
        return model(lambda m: normal(m, d["y"]))

    def gentle(d):
        """This takes only changes to a neighbouring value, and reads one row."""
        assert abs(d["y"].iloc[7] - Y[7]) < 0.2
        return model(lambda m: normal(m + d["y"].iloc[7], d["y"]))

    assert read(gentle, FRAME, "y").made.learn is not None
    with refusal("row 7, .*exogenous=True"):
        read(fussy, FRAME, "y")
    checked(bcv.Candidate(fussy, exogenous=True), data=FRAME, response="y")


def test_a_row_with_no_trials_need_not_change():
    trials = np.arange(N) % 4
    frame = FRAME.assign(n=trials, y=np.random.default_rng(1).binomial(trials, 0.5))
    checked(lambda d: bambi.Model("p(y, n) ~ x", d, family="binomial"), None, frame, "y")


@pytest.mark.parametrize("seed", range(20))
def test_the_trials_change_every_row(seed):
    rng = np.random.default_rng(seed)
    y = rng.integers(rng.integers(2, 50), size=rng.integers(20, 90))
    changes = Changes(pd.DataFrame({"y": y}), ["y"])
    assert np.any([y[donors] != y for donors in changes.varied(keeps_levels=False)], axis=0).all()


@pytest.mark.parametrize(
    "mean", [lambda m: pt.cumsum(m * X), lambda m: pt.diff(m * np.append(0, X)) ** 2]
)
def test_a_potential_of_an_unknown_response_may_not_read_other_rows(mean):
    with refusal(r"observed=y"):
        checked(potential(lambda m: in_scan(mean(m), Y)))
    checked(potential(lambda m: in_scan(mean(m), Y)), FORECASTS)
    checked(potential(lambda m: in_scan(mean(m), Y), observed=Y))
    checked(potential(lambda m: in_scan(mean(m), Y), observed="y"), data=FRAME)
    checked(potential(lambda m: in_scan(mean(m), Y), observed={"y": Y}))


def test_a_filter_that_runs_backwards_is_no_forecast():
    y = pt.as_tensor(Y)
    backwards = potential(lambda m: in_scan(m * (pt.cumsum(y[::-1])[::-1] - y), Y))
    with refusal("would read the held-out one"):
        checked(backwards, FORECASTS)


@pytest.mark.parametrize(
    ("observed", "words"),
    [(Y[1:], r"shape \(39,\)"), ("z", "column 'z'"), (Y * np.nan, "missing"), ({"z": Y}, "'z'")],
)
def test_observed_values_must_fit_the_potential(observed, words):
    with refusal(words):
        read(potential(lambda m: in_scan(m, Y), observed=observed), FRAME)


def test_observed_has_no_use_without_a_potential():
    with refusal("leave it out"):
        read(model(normal, observed=Y))


def test_a_prior_may_not_read_a_series():
    def build(m):
        scale = 0.1 + pt.abs(pm.Normal("z", Y, 0.1)).mean()
        pm.AR("y", m, scale, init_dist=pm.Normal.dist(), observed=Y)

    with refusal("A prior"):
        checked(model(build), FORECASTS)


@pytest.mark.parametrize("mean", [lambda data: X, lambda data: X / data.shape[0]])
def test_prepare_must_set_what_the_model_reads(mean):
    def candidate(mean):
        return model(lambda m: normal(m * mean(pm.Data("x", X))), prepare=lambda train: {"x": -X})

    with refusal("never reads.*variable that pm.Data returns"):
        checked(candidate(mean))
    checked(candidate(lambda data: data))


def between(low, m, high):
    return pt.log(pt.exp(-pt.exp(m) * low) - pt.exp(-pt.exp(m) * high))


INTERVALS = {
    "both ends": lambda: potential(lambda m: between(TIME, m, TIME + WAIT), normalized=True),
    "a width": lambda: potential(lambda m: between(TIME, m, pt.add(TIME, WAIT)), normalized=True),
    "CustomDist": lambda: model(
        lambda m: pm.CustomDist("y", m, TIME + WAIT, logp=between, observed=TIME)
    ),
}


@pytest.mark.parametrize("form", INTERVALS)
def test_the_probability_of_an_interval_is_not_compared_with_a_density(form):
    for share in (0, 0.5, 1):
        density = model(lambda m, s=share: pm.Exponential("y", pt.exp(m), observed=TIME + s * WAIT))
        with refusal("probability|different responses|different scales"):
            compared(interval=INTERVALS[form](), density=density)
    compared(one=INTERVALS[form](), other=INTERVALS["both ends"]())


def test_the_probabilities_of_bins_are_not_compared_with_a_density():
    y = 5 * np.round(Y * 2)

    def logp(y, m):
        return pt.log(pt.sigmoid((y + 2.5 - m) / 8) - pt.sigmoid((y - 2.5 - m) / 8))

    bins = model(lambda m: pm.CustomDist("y", m, logp=logp, observed=y))
    with refusal("gives a probability"):
        compared(bins=bins, density=model(lambda m: normal(m, y)))


def test_the_probabilities_in_a_potential_are_not_compared_with_a_density():
    counts = potential(lambda m: pm.logp(pm.Poisson.dist(pt.exp(m)), COUNTS))
    with refusal("discretize=True"):
        compared(counts=counts, density=model(lambda m: normal(m, COUNTS)))
    compared(counts=counts, rounded=model(lambda m: normal(m, COUNTS), discretize=True))


def test_models_are_compared_only_if_they_are_seen_to_explain_the_same_values():
    logs, plain = np.log(TIME), model(lambda m: normal(m, TIME))
    compared(plain=plain, hidden=potential(lambda m: in_scan(m * X, TIME)))
    compared(
        one=potential(lambda m: in_scan(m, TIME)), two=potential(lambda m: in_scan(m * X, TIME))
    )
    for other in (plain, potential(lambda m: in_scan(m * X, TIME))):
        with refusal("cannot be seen to explain.*observed=y"):
            compared(other=other, logs=potential(lambda m: in_scan(m * X, logs) - logs))
        compared(other=other, logs=potential(lambda m: in_scan(m * X, logs) - logs, observed=TIME))
    with refusal("different scales"):
        compared(plain=plain, logs=potential(lambda m: pm.logp(pm.Normal.dist(m), logs)))
    with refusal(r"-log\(y\)"):
        read(potential(lambda m: pm.logp(pm.Normal.dist(m), logs), observed=TIME))
    cured = potential(lambda m: pm.logp(pm.Normal.dist(m), logs) - logs, observed=TIME)
    compared(plain=plain, logs=cured)


WIDE = RNG.normal(size=(10, 8)).cumsum(axis=1)
YEARS = {"firm": range(10), "year": range(2000, 2008)}
BATCHES = {
    "walks": lambda m: pm.GaussianRandomWalk("y", m, init_dist=pm.Normal.dist(), observed=WIDE),
    "autoregressions": lambda m: pm.AR("y", m, init_dist=pm.Normal.dist(), observed=WIDE),
    "normal vectors": lambda m: pm.MvNormal(
        "y", m * np.ones(8), np.eye(8) + 1, observed=WIDE, dims=("firm", "year")
    ),
}


@pytest.mark.parametrize("form", BATCHES)
def test_time_is_not_taken_from_a_batch_axis(form):
    with refusal("whole series"):
        checked(model(BATCHES[form], YEARS), FORECASTS)
    checked(model(BATCHES[form], YEARS), bcv.LeaveFutureOut(6, time=np.arange(10)))


@pytest.mark.parametrize("form", ["walks", "autoregressions"])
@pytest.mark.parametrize("time", [None, "step", np.tile(np.arange(8), (10, 1))])
def test_a_panel_is_forecast_along_its_last_axis(form, time):
    def build(m):
        BATCHES[form](m)
        pm.modelcontext(None).named_vars_to_dims["y"] = ("firm", "step")

    design = bcv.LeaveFutureOut(6, time=time)
    panel = model(build, {"firm": range(10), "step": range(8)})
    rivals = {"panel": panel, "flat": model(lambda m: normal(m, WIDE.ravel()))}
    models = Candidates(rivals, "squared", cv=design)
    jobs = models.check(plan_for(models.first, design, models.readings.values()), "auto")
    assert jobs["panel"].plan.test_rows(1).tolist() == list(range(7, 80, 8))


def test_a_series_is_filled_in_only_when_that_is_asked_for():
    series = model(lambda m: pm.AR("y", m, init_dist=pm.Normal.dist(), observed=Y))
    with refusal(r"LeaveFutureOut\(.*LeaveOneOut\(\)"):
        checked(series, is_default=True)
    assert "not forecasts" in checked(series, bcv.LeaveOneOut()).reading.scoring[0]
    assert not checked(series, FORECASTS).reading.scoring


def test_normal_rows_with_gaps_have_their_marginal_density():
    table, cov = np.where(WIDE[:, :3] > 1, np.nan, WIDE[:, :3]), np.eye(3) + 0.7
    reading = read(model(lambda m: pm.MvNormal("y", m + np.arange(3), cov, observed=table)))
    (part,), inputs = reading._assembly.parts, reading._assembly.detach.inputs
    logs = np.bincount(part.rows, inputs.evaluate([part.term.density], np.array([0.4]))[0])
    for row in np.flatnonzero(reading.usable):
        seen = np.flatnonzero(~np.isnan(table[row]))
        right = stats.multivariate_normal.logpdf(table[row, seen], 0.4 + seen, cov[seen][:, seen])
        assert logs[row] == pytest.approx(right)


def test_a_vector_for_each_year_is_forecast_in_row_order():
    def build(m):
        pm.MvNormal("y", m * np.ones(10), np.eye(10), observed=WIDE.T, dims=("year", "firm"))

    assert checked(model(build, YEARS), FORECASTS).plan.n_folds == 2


LONG = pd.DataFrame({"firm": np.repeat(range(10), 8), "year": np.tile(range(8), 10)})
LONG["y"] = WIDE.ravel()


def test_rows_that_a_function_joins_into_a_vector_are_held_out_together():
    def vectors(d):
        y = d.pivot(index="firm", columns="year", values="y").to_numpy()
        with pm.Model() as built:
            mean = pm.Normal("m", y.mean())
            pm.MvNormal("y", mean * np.ones(8), np.eye(8) + 1, observed=y)
        return built

    with refusal("time differs among them"):
        checked(vectors, bcv.LeaveFutureOut(4, time="year"), LONG, "y")
    for design in (None, bcv.LeaveGroupOut("firm")):
        job = checked(vectors, design, LONG, "y")
        (centre,) = job.source.target(job.plan.train(0)).data.values()
        assert centre == pytest.approx(WIDE[1:].mean())


@pytest.mark.parametrize("is_transposed", [False, True])
def test_a_panel_whose_series_run_across_time_gets_a_note(is_transposed):
    def walks(d):
        y = d.pivot(index="firm", columns="year", values="y").to_numpy()
        with pm.Model() as built:
            drift, table = pm.Normal("drift"), y.T if is_transposed else y
            pm.GaussianRandomWalk("y", drift, init_dist=pm.Normal.dist(), observed=table)
        return built

    design = bcv.LeaveFutureOut(4, time="year")
    notes = checked(bcv.Candidate(walks, rows="cells"), design, LONG, "y").notes
    assert any("transpose" in note for note in notes) == is_transposed


def test_a_series_held_in_data_must_also_train_on_all_its_lags():
    with pm.Model() as built:
        first, y = pm.Normal.dist(shape=3), pm.Data("data", WIDE.ravel())
        pm.AR("y", pm.Normal("rho", shape=3), init_dist=first, observed=y)
    with refusal("Raise min_train"):
        checked(built, bcv.LeaveFutureOut(2))


DAYS = pd.date_range("2024-01-01", periods=N)


@pytest.mark.parametrize(
    "when",
    [
        DAYS[::-1],
        DAYS[np.arange(N) // 2],
        DAYS[np.arange(N) % 20].to_period("D"),
        DAYS[::-1].strftime("%Y-%m-%d"),
        DAYS[::-1].date,
    ],
)
def test_dates_that_repeat_or_are_out_of_order_call_for_time(when):
    frame = FRAME.assign(when=when)
    for data in (frame, frame.set_index(["x", "when"])):
        with refusal("time='when'"):
            checked(model(normal), FORECASTS, data)
        checked(model(normal), bcv.LeaveFutureOut(6, time="when"), data)
    checked(model(normal), bcv.LeaveFutureOut(6, time=range(N)), frame)
    checked(model(normal), FORECASTS, frame.assign(day=DAYS))


def test_years_may_repeat_but_not_fall():
    checked(model(normal), FORECASTS, FRAME.assign(year=np.arange(N) // 12))
    with refusal("time='year'"):
        checked(model(normal), FORECASTS, FRAME.assign(year=np.arange(N) % 12))


def test_a_lag_meets_a_model_that_keeps_the_first_rows_if_neither_scores_them():
    def lagged(d):
        d = d.assign(lag=d.groupby("firm")["y"].shift()).dropna()
        return model(lambda m: normal(m * d["lag"].to_numpy(), d["y"]))

    def static(d):
        return model(lambda m: normal(m, d["y"]))

    design = bcv.LeaveFutureOut(5, time="year")
    for order in (1, -1):
        jobs = compared(design, LONG, "y", **dict([("lag", lagged), ("static", static)][::order]))
        assert jobs["lag"].plan.train_sizes.tolist() == [40, 50, 60]
        assert jobs["static"].plan.train_sizes.tolist() == [50, 60, 70]
    with refusal("'lag' leaves out rows 0, 8"):
        compared(bcv.LeaveGroupOut("firm"), LONG, "y", lag=lagged, static=static)


def test_a_point_mass_may_lie_at_the_end_of_a_symmetric_density():
    y = np.where(np.arange(N) % 5 == 0, 1.0, RNG.beta(5, 5, N))

    def logp(y, m):
        inside = pm.logp(pm.Beta.dist(5, 5), pt.clip(y, 0, 1 - 1e-9)) - pt.softplus(m)
        return pt.switch(
            (y < 0) | (y > 1), -np.inf, pt.switch(pt.eq(y, 1), -pt.softplus(-m), inside)
        )

    reading = read(model(lambda m: pm.CustomDist("y", m, logp=logp, observed=y)))
    np.testing.assert_array_equal(reading.observed.masses, y == 1)


SHARES = pd.DataFrame(RNG.dirichlet([6, 3, 2], N), columns=list("abc"))


@pytest.mark.parametrize("basis", [[[1, 0], [0, 1], [-1, -1]], [[1, 1], [-1, 1], [0, -2]]])
def test_log_ratios_are_scored_as_shares(basis):
    def ratios(d):
        z = np.log(d[list("abc")].to_numpy()) @ basis
        return model(lambda m: pm.MvNormal("y", m * np.ones(2), np.eye(2), observed=z))

    dirichlet = model(lambda m: pm.Dirichlet("y", pt.exp(m) * np.ones(3), observed=SHARES))
    jobs = compared(None, SHARES, list("abc"), ratios=ratios, dirichlet=dirichlet)
    (part,) = jobs["ratios"].source.model.likelihood.parts
    slopes = np.log(abs(np.linalg.det(np.array(basis)[:2]))) - np.log(SHARES).sum(axis=1)
    np.testing.assert_allclose(part.scale.log_jacobian({}), slopes)


def test_a_back_transform_may_act_on_whole_vectors_but_not_across_rows():
    def candidate(function):
        z = np.log(SHARES[["a", "b"]].to_numpy() / SHARES[["c"]].to_numpy())
        return model(
            lambda m: pm.MvNormal("y", m * np.ones(2), np.eye(2), observed=z),
            back_transform=function,
        )

    reading = read(candidate(lambda z: pt.exp(z) / (1 + pt.exp(z).sum(-1, keepdims=True))))
    np.testing.assert_allclose(reading.observed.values, SHARES[["a", "b"]])
    with refusal("each row alone"):
        read(candidate(lambda z: z - z.mean(axis=0) / 2))


@pytest.mark.parametrize(
    "build",
    [
        lambda m: normal(pm.Normal("treatment", shape=3)[np.arange(N) % 3]),
        lambda m: normal((m * np.arange(8.0))[np.arange(N) % 8]),
    ],
)
def test_a_factor_or_a_table_is_not_taken_for_groups(build):
    assert not checked(model(build), is_default=True).notes


def test_groups_that_are_held_out_already_need_no_hint():
    group = np.arange(N) % 8

    def build(m):
        normal(pm.Normal("u", m, shape=8)[group])

    assert checked(model(build), is_default=True).notes
    assert not checked(model(build, rows={"y": group}), is_default=True).notes
    assert not checked(model(build), bcv.LeaveGroupOut(group), is_default=True).notes


def test_a_wide_smooth_basis_hides_no_lag():
    t = np.linspace(0, 1, 200)
    y = 5 * t + np.sin(20 * t) + 0.1 * np.random.default_rng(1).normal(size=200)
    basis = stats.norm.pdf(t[:, None], np.linspace(0, 1, 120), 0.3)
    checked(model(lambda m: normal(basis @ pm.Normal("b", m, shape=120), y)))
    with_lag = np.column_stack([basis, np.append(0, y[:-1])])
    with refusal("shifted copy"):
        checked(model(lambda m: normal(with_lag @ pm.Normal("b", m, shape=121), y)))

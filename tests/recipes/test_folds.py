"""Each fold's model is the one that its training rows give. Nothing here is sampled."""

import bambi as bmb
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import bayescv as bcv
from bayescv.api.candidates import Candidates, read
from bayescv.engine.sources import FinishedModel
from tests.recipes.functions import checked, fold_densities, houses, line, line_posterior

D = houses()
A, B = POINT = np.array([0.3, -0.2])
THIRDS = bcv.KFold(3)


def standard(y, of):
    return (y - of.mean()) / of.std()


def in_the_graph(d):
    with pm.Model() as model:
        y = pm.Data("values", d.y.to_numpy())
        mean = pm.Normal("a", 0, 3) + pm.Normal("b", 0, 3) * d.x.to_numpy()
        pm.Normal("y", mean, 1, observed=(y - y.mean()) / y.std(ddof=1))
    return model


def by_county(d, train):
    groups = train.groupby("county").y
    return line(d.x, (d.y - d.county.map(groups.mean())) / d.county.map(groups.std()))


def county_standard(y, t):
    groups = t.groupby("county").y
    return (y - D.county.map(groups.mean())) / D.county.map(groups.std())


def box_cox(y, t):
    return stats.boxcox(y, stats.boxcox_normmax(t.y, method="mle"))


# Each function, with the modelled value of a response y for training rows t.
TRANSFORMS = {
    "log": (lambda d: line(d.x, np.log(d.y)), lambda y, t: np.log(y)),
    "shifted log": (lambda d: line(d.x, np.log10(d.y + 0.3)), lambda y, t: np.log10(y + 0.3)),
    "reciprocal": (lambda d: line(d.x, 1 / d.y), lambda y, t: 1 / y),
    "rate": (lambda d: line(d.x, np.log(d.y / d.area)), lambda y, t: np.log(y / D.area)),
    "standardised": (lambda d: line(d.x, standard(d.y, d.y)), lambda y, t: standard(y, t.y)),
    "by the median": (lambda d: line(d.x, d.y / d.y.median()), lambda y, t: y / t.y.median()),
    "by the maximum": (lambda d: line(d.x, d.y / d.y.max()), lambda y, t: y / t.y.max()),
    "in the graph": (in_the_graph, lambda y, t: standard(y, t.y)),
    "sorted, logged and standardised": (
        lambda d: line((s := d.sort_values("x")).x, standard(np.log(s.y), np.log(s.y))),
        lambda y, t: standard(np.log(y), np.log(t.y)),
    ),
    "reversed, by quartiles": (
        lambda d: line(d.x[::-1], ((d.y - d.y.median()) / stats.iqr(d.y))[::-1]),
        lambda y, t: (y - t.y.median()) / stats.iqr(t.y),
    ),
    "Box-Cox": (lambda d: line(d.x, box_cox(d.y, d)), box_cox),
    "from train": (
        lambda d, train: line(d.x, standard(d.y, train.y)),
        lambda y, t: standard(y, t.y),
    ),
    "by county": (by_county, county_standard),
    "declared too": (
        lambda d: bcv.Candidate(line(d.x, np.log(d.y)), back_transform=pm.math.exp),
        lambda y, t: np.log(y),
    ),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_a_transformed_response_is_scored_on_its_column_with_the_folds_own_jacobian(name):
    function, modelled = TRANSFORMS[name]
    reading, plan, source = checked(function, D, THIRDS, "y")
    train = plan.train(1)
    slope = (modelled(D.y + 1e-6, D[train]) - modelled(D.y - 1e-6, D[train])) / 2e-6
    expected = stats.norm.logpdf(modelled(D.y, D[train]), A + B * D.x) + np.log(np.abs(slope))
    np.testing.assert_allclose(fold_densities(source, train, POINT)[1], expected, atol=1e-6)
    np.testing.assert_allclose(reading.observed.values[:, 0], D.y)
    assert reading.observed.labels.equals(D.index)


@pytest.mark.parametrize("summary", ["mean", "median", "max", "min", "std"])
def test_a_prior_comes_from_the_training_rows_and_predictors_from_all(summary):
    def function(d):
        return line(standard(d.x, d.x), d.y, centre=d.y.agg(summary))

    _, plan, source = checked(function, D, THIRDS)
    for train in map(plan.train, range(3)):
        prior, rows = fold_densities(source, train, POINT)
        assert prior == pytest.approx(
            stats.norm.logpdf(POINT, [D.y[train].agg(summary), 0], 3).sum()
        )
        np.testing.assert_allclose(rows, stats.norm.logpdf(D.y, A + B * standard(D.x, D.x)))


def test_a_function_that_learns_nothing_is_a_finished_model_and_the_frame_is_unchanged():
    def function(d):
        d["x"] *= 2
        return line(d.x, d.pop("y"))

    frame = houses()
    assert isinstance(checked(function, frame)[2], FinishedModel)
    pd.testing.assert_frame_equal(frame, D)


@pytest.mark.parametrize("response", ["y", "high"])
def test_rows_that_are_sorted_or_dropped_are_followed_even_with_ties(response):
    frame = D.assign(high=(D.y > 3).astype(int), x=D.x.mask(D.area > 2.7))

    def function(d):
        kept = d.dropna().sort_values(["county", "area"]).reset_index(drop=True)
        return line(kept.x, kept[response])

    reading, plan, source = checked(function, frame)
    np.testing.assert_array_equal(reading.usable, frame.x.notna())
    expected = stats.norm.logpdf(frame[response], A + B * frame.x)
    np.testing.assert_allclose(fold_densities(source, plan.train(0), POINT)[1], expected)


def test_a_standardised_lag_and_censoring_bound_follow_the_response():
    def function(d):
        z, limit = standard(d.y, d.y).to_numpy(), standard(4.0, d.y)
        with pm.Model() as model:
            latent = pm.Normal.dist(pm.Normal("a") + pm.Normal("b") * z[:-1])
            pm.Censored("y", latent, None, limit, observed=z[1:])
        return model

    frame = D.assign(y=D.y.clip(upper=4.0))
    _, plan, source = checked(function, frame, bcv.LeaveFutureOut(20))
    known = frame.y.iloc[:20]
    z = standard(frame.y, known)
    latent = stats.norm(A + B * z.shift())
    expected = np.where(frame.y == 4, latent.logsf(z), latent.logpdf(z) - np.log(known.std()))
    np.testing.assert_allclose(fold_densities(source, plan.train(0), POINT)[1], expected)


def bambi_prior(model, inputs, point):
    model.build()
    pymc = model.backend.model
    values = dict(zip((each.name for each in inputs.symbols), inputs.split(point), strict=True))
    return pymc.compile_fn(pymc.varlogp, mode="FAST_COMPILE")(values)


def widened(model, whole):
    """Give a model's intercept the prior width that it implies at the centre of another's rows."""
    terms, others = (each.parameters["mu"].common_terms for each in (model, whole))
    prior = model.parameters["mu"].intercept_term.prior
    for name, term in terms.items():
        distance = others[name].data.mean(axis=0) - term.data.mean(axis=0)
        slope_sd = 2.5 * model.response_term.data.std() / term.data.std(axis=0)
        prior.update(sigma=np.hypot(prior.args["sigma"], np.linalg.norm(distance * slope_sd)))
    return model


def with_a_prior_set_later(d):
    model = bmb.Model("y ~ x + area", d)
    model.set_priors({"x": bmb.Prior("Normal", mu=1, sigma=0.5)})
    return model


@pytest.mark.parametrize(
    "make",
    [
        lambda d: bmb.Model("y ~ x + county", d),
        lambda d: bmb.Model("y ~ x + (x | county)", d, family="t"),
        lambda d: bmb.Model("np.log(y) ~ x", d, extra_namespace={"np": np}),
        lambda d: bmb.Model("scale(y) ~ x", d),
        lambda d: bmb.Model("y ~ x", d, priors={"sigma": bmb.Prior("HalfNormal", sigma=2)}),
        with_a_prior_set_later,
    ],
)
def test_bambis_default_priors_are_those_of_the_training_rows(make):
    for candidate, data in [(make(D), None), (make, D)]:
        reading, plan, source = checked(candidate, data, THIRDS)
        point, train = np.linspace(-1, 1, len(source.model.flat)), plan.train(0)
        own = widened(make(D[train]), make(D))
        expected = bambi_prior(own, source.model.likelihood.inputs, point)
        assert fold_densities(source, train, point)[0] == pytest.approx(expected)
        np.testing.assert_allclose(reading.observed.values[:, 0], D.y)


def test_the_order_of_bambis_parameters_is_the_same_in_every_process(monkeypatch):
    """Bambi takes them from a set, whose order follows the process's seed for hashing."""
    assert isinstance(bmb.Model("y ~ x", D, family="t").family.auxiliary_parameters, set)
    for order in (["nu", "sigma"], ["sigma", "nu"]):
        monkeypatch.setattr(bmb.Family, "auxiliary_parameters", order)
        inputs = read(bmb.Model("y ~ x", D, family="t"))._assembly.detach.inputs
        assert [each.name for each in inputs.parameters] == ["nu", "sigma", "Intercept", "x"]


def test_a_level_that_a_fold_lacks_keeps_its_default_prior():
    _, plan, source = checked("y ~ county", D, bcv.LeaveGroupOut("county"))
    for train in map(plan.train, range(3)):
        assert np.isfinite(fold_densities(source, train, np.zeros(4))[0])


def test_a_predictor_that_is_constant_in_a_fold_keeps_the_spread_of_all_rows():
    """The standard deviation of 23 copies of 0.1 rounds to 1e-17, and not to 0."""
    frame = D.assign(dose=[0.7] + [0.1] * 23)
    _, plan, source = checked("y ~ dose", frame)
    width = source.target(plan.train(0)).data["sigma of the prior of dose"]
    assert width == pytest.approx(2.5 * D.y.iloc[1:].std(ddof=0) / frame.dose.std(ddof=0))


def test_an_early_forecast_of_a_trend_is_that_of_the_training_rows_own_model():
    t = np.arange(600.0)
    y = 0.2 * t + np.random.default_rng(0).normal(size=600)
    _, plan, source = checked("y ~ t", pd.DataFrame({"t": t, "y": y}), bcv.LeaveFutureOut(20))
    data, slope_sd = source.target(plan.train(0)).data, 2.5 * y[:20].std() / t[:20].std()

    def forecast(centre, intercept_sd):
        x = np.column_stack([np.ones(21), t[:21] - centre])
        joint = x @ np.diag([intercept_sd**2, slope_sd**2]) @ x.T
        return joint[20, :20] @ np.linalg.solve(
            joint[:20, :20] + np.eye(20), y[:20] - y[:20].mean()
        )

    own = forecast(9.5, np.hypot(2.5 * y[:20].std(), 9.5 * slope_sd))
    ours = forecast(t.mean(), float(data["sigma of the prior of Intercept"]))
    assert ours == pytest.approx(own, abs=0.05)  # The noise has a standard deviation of 1.


def test_a_lag_in_a_bambi_model_is_a_lag_although_bambi_centres_it():
    def function(d):
        return bmb.Model("y ~ before + x", d.assign(before=d.y.shift()), dropna=True)

    assert checked(function, D, bcv.LeaveFutureOut(20))[0].usable.sum() == 23
    with pytest.raises(bcv.BayesCVError, match="LeaveFutureOut"):
        checked(function, D, THIRDS)


def test_counts_that_most_other_rows_could_not_have_are_followed_and_traced():
    trials = np.arange(24) * 7 % 24 * 3 + 1
    frame = D.assign(n=trials, y=(trials * D.area / 4).astype(int))

    def function(d, formula):
        d = d.assign(before=(d.y / d.n).shift(fill_value=0.4) > 0.4)
        return bmb.Model(formula, d.sort_values("x") if "x" in formula else d, family="binomial")

    observed = read(lambda d: function(d, "p(y, n) ~ x"), frame, "y").observed
    np.testing.assert_array_equal(observed.values[:, 0], frame.y)
    with pytest.raises(bcv.BayesCVError, match="LeaveFutureOut"):
        checked(lambda d: function(d, "p(y, n) ~ before"), frame, THIRDS, "y")


def logistic(x, y):
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=pm.Normal("b") * np.asarray(x), observed=np.asarray(y, int))
    return model


@pytest.mark.parametrize(
    "outcome", [lambda d: d.y > D.y.min(), lambda d: d.y == D.y.max(), lambda d: d.county == "b"]
)
def test_a_binary_outcome_may_be_cut_from_a_column_at_any_fixed_value(outcome):
    reading, _, _ = checked(lambda d: logistic(d.x, outcome(d)), D)
    np.testing.assert_array_equal(reading.observed.values[:, 0], outcome(D))


def test_a_predictor_that_filters_the_rows_is_not_taken_for_the_response():
    frame = D.assign(y=(D.y > 3).astype(int), site=np.arange(24) % 4)
    reading = read(lambda d: logistic(d.x[d.site > 0], d.y[d.site > 0]), frame)
    np.testing.assert_array_equal(reading.usable, frame.site > 0)


def test_train_has_no_row_of_a_held_out_group_even_one_that_the_function_drops():
    def function(d, train):
        return line(d.dropna().x, d.dropna().y, centre=train.y.mean())

    frame = D.assign(x=D.x.mask(np.arange(24) < 3))
    _, plan, source = checked(function, frame, bcv.LeaveGroupOut("county"))
    prior, _ = fold_densities(source, plan.train(0), POINT)
    assert prior == pytest.approx(stats.norm.logpdf(POINT, [D.y[plan.train(0)].mean(), 0], 3).sum())


def test_what_only_a_held_out_group_changes_in_train_is_not_overlooked():
    def function(d, train):
        return line(d.x * d.county.isin(train.county), d.y)

    _, plan, source = checked(function, D, bcv.LeaveGroupOut("county"))
    train = plan.train(1)
    expected = stats.norm.logpdf(D.y, A + B * D.x * train)
    np.testing.assert_allclose(fold_densities(source, train, POINT)[1], expected)


@pytest.mark.parametrize("make", [lambda d: line(d.x, d.y), lambda d: bmb.Model("y ~ x", d)])
def test_a_finished_model_of_the_frame_in_another_order_is_refused(make):
    with pytest.raises(bcv.BayesCVError, match="another order"):
        read(make(D.sort_values("x")), D)


def test_several_responses_are_found_and_share_the_frames_rows():
    def function(d):
        with pm.Model() as model:
            pm.Normal("both", pm.Normal("m", shape=2), observed=d[["y", "area"]].to_numpy())
        return model

    observed = read(function, D).observed
    np.testing.assert_array_equal(observed.values, D[["y", "area"]])


def unseeded(d):
    return line(d.x + np.random.default_rng().normal(size=len(d)), d.y)


def chosen_by_the_response(d):
    columns = [c for c in ("x", "area") if d[c].corr(d.y) > 0.6]
    with pm.Model() as model:
        b = pm.Normal("b", shape=len(columns))
        pm.Normal("y", d[columns].to_numpy() @ b, observed=d.y)
    return model


def enclosing(d):
    with pm.Model() as model:
        logp = lambda y, m: pm.logp(pm.Normal.dist(m, d.y.std()), y)  # noqa: E731
        pm.CustomDist("y", pm.Normal("m"), logp=logp, observed=d.y)
    return model


def renumbered_groups(d):
    codes, _ = pd.factorize(d.county)
    with pm.Model() as model:
        means = pm.Normal("means", d.y.groupby(codes).mean().to_numpy())
        pm.Normal("y", means[codes], observed=d.y)
    return model


def for_a_new_county(d, train):
    return line(d.county.map(train.groupby("county").y.mean()), d.y)


NEXT_FORM = r"f\(d, train\)"
REFUSED = {
    "raises": (lambda d: 1 / 0, None, "raised ZeroDivisionError"),
    "unknown column": (lambda d: line(d.floor, d.y), None, "'floor'.*columns 'x'"),
    "unknown column in a formula": ("y ~ floor", None, "'floor'.*columns 'x'"),
    "returns nothing": (lambda d: None, None, "must return its model"),
    "random": (unseeded, None, "different model when called again"),
    "ignores its argument": (lambda d: line(D.x, D.y), None, "function's own argument"),
    "two columns": (lambda d: line(d.x, d.y / d.area), None, "'area', 'y'.*response="),
    "filter": (lambda d: line(d.x[d.y < 5], d.y[d.y < 5]), None, "Filter the frame"),
    "sorted by it": (lambda d: line(*d.sort_values("y")[["x", "y"]].T.values), None, "sorts by"),
    "cut at the median": (lambda d: logistic(d.x, d.y > d.y.median()), None, "median|other rows"),
    "ranks": (lambda d: line(d.x, d.y.rank()), None, "can be undone"),
    "parameters change": (chosen_by_the_response, None, "different parameters"),
    "enclosed": (enclosing, None, "as an argument"),
    "renumbered": (renumbered_groups, None, NEXT_FORM),
    "group mean": (lambda d: line(d.groupby("county").y.transform("mean"), d.y), None, NEXT_FORM),
    "own value": (lambda d: line((d.y - 3) ** 2, d.y), None, "its own prediction"),
    "lag": (lambda d: line(d.y.shift(fill_value=0) > 3, d.y), None, "LeaveFutureOut"),
    "lead": (lambda d: line(d.y.shift(-1, fill_value=0), d.y), bcv.LeaveFutureOut(20), "read"),
    "prior from d": (lambda d, train: line(d.x, d.y, d.y.median()), None, "from train"),
    "scale from d": (lambda d, train: line(d.x, d.y / d.y.max()), None, "from train"),
    "new group": (for_a_new_county, bcv.LeaveGroupOut("county"), "NaN"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_cannot_be_served_is_refused_by_name_before_sampling(name, monkeypatch):
    function, cv, message = REFUSED[name]
    monkeypatch.delattr("bayescv.api.calls.open_session")
    with pytest.raises(bcv.BayesCVError, match=f"^Model 'mine': .*{message}"):
        bcv.compare({"mine": function}, cv, data=D)


def test_a_column_made_before_the_frame_was_passed_is_still_tested():
    frame = houses(200).assign(before=lambda d: d.y.shift(fill_value=0))

    def function(d, train):
        means = d.county.map(train.groupby("county").y.mean())
        with pm.Model() as model:
            mean = np.column_stack([means, d.before]) @ pm.Normal("b", shape=2)
            pm.Normal("y", mean, observed=d.y)
        return model

    with pytest.raises(bcv.BayesCVError, match="exogenous=True"):
        checked(function, frame, THIRDS)
    assert read(function, frame.assign(before=frame.x)).source(checked("y ~ x", frame, THIRDS)[1])


def test_a_formulas_log_is_undone_unless_another_model_predicts_the_log():
    logged = bmb.Model("np.log(y) ~ x", D, extra_namespace={"np": np})
    for other, response, y in [
        (line(D.x, D.y), None, D.y),
        (line(D.x, np.log(D.y)), None, np.log(D.y)),
        (line(D.x, np.log(D.y)), "y", D.y),
        (line(D.x, np.log(D.y)), D.columns[-1:], D.y),
    ]:
        readings = Candidates({"formula": logged, "other": other}, "log", D, response).readings
        for reading in readings.values():
            np.testing.assert_allclose(reading.observed.values[:, 0], y)


def test_a_continuous_model_of_transformed_counts_can_be_discretized():
    frame = D.assign(y=D.y.round())
    candidate = bcv.Candidate(lambda d: line(d.x, np.log1p(d.y)), discretize=True)
    np.testing.assert_allclose(read(candidate, frame).observed.values[:, 0], frame.y)


def test_among_many_rows_those_that_matter_alone_are_found():
    """Each row moves the feature a little, apart from the only row of its group."""
    frame = houses(150).assign(county=lambda d: d.county.mask(np.arange(150) == 70, "alone"))
    calls = []

    def function(d, train):
        calls.append(len(train))
        is_known = d.county.isin(train.county)
        return line(np.where(is_known, d.x, -d.x - 1), np.log(d.y), centre=train.y.mean())

    _, plan, source = checked(function, frame)
    mean, covariance = line_posterior(frame.x, np.log(frame.y), frame.y.mean())
    draws = np.random.default_rng(0).multivariate_normal(mean, covariance, 1000)
    is_changed = source.changed_without(source.target(plan.usable), plan.scored, draws)
    np.testing.assert_array_equal(np.flatnonzero(is_changed), [70])
    assert calls.count(149) < 75


@pytest.mark.parametrize(("transform", "is_noted"), [(np.positive, False), (np.log, True)])
def test_a_transform_inside_a_potential_gets_a_note(transform, is_noted):
    def function(d):
        with pm.Model() as model:
            pm.Potential("y", pm.logp(pm.Normal.dist(pm.Normal("m")), transform(d.y.to_numpy())))
        return bcv.Candidate(model, potentials={"y": "likelihood"})

    assert any("Jacobian" in note for note in read(function, D, "y").notes) == is_noted

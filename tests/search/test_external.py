import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats
from sklearn import metrics
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import cross_val_predict
from sklearn.svm import LinearSVC

import bayescv as bcv
from bayescv.api.candidates import AlreadyRead, read
from bayescv.teaching import ConjugateRegression

RNG = np.random.default_rng(0)
DATA = pd.DataFrame(RNG.normal(size=(60, 2)), [f"r{i}" for i in range(60)], ["a", "b"])
DATA["y"] = 1 + 2 * DATA["a"] + RNG.normal(size=60)
GROUPS = np.arange(60) // 5
FOLDS = bcv.KFold(5)


def run(estimator, cv=FOLDS, data=DATA, **options):
    return bcv.cross_validate(bcv.External(estimator), cv, data=data, response="y", **options)


def conjugate(train, test):
    """The joint predictive distribution of y ~ N(x b, 1), with b ~ N(0, 3)."""
    x, new = (np.column_stack([np.ones(len(d)), d["a"]]) for d in (train, test))
    covariance = np.linalg.inv(x.T @ x + np.eye(2) / 9)
    mean = new @ covariance @ x.T @ train["y"].to_numpy()
    return stats.multivariate_normal(mean, new @ covariance @ new.T + np.eye(len(new)))


def marginal(train, test):
    joint = conjugate(train, test)
    return stats.norm(joint.mean, np.sqrt(np.diag(joint.cov)))


def log_evidence(d):
    x = np.column_stack([np.ones(len(d)), d["a"]])
    return stats.multivariate_normal(cov=9 * x @ x.T + np.eye(len(d))).logpdf(d["y"])


@pytest.mark.parametrize("cv", [FOLDS, bcv.LeaveOneOut(), bcv.LeaveGroupOut(GROUPS)], ids=repr)
def test_ridge_matches_scikit_learn(cv):
    result, x = run(Ridge(), cv), DATA[["a", "b"]]
    expected = cross_val_predict(Ridge(), x, DATA["y"], cv=cv)
    assert list(result.predictions) == ["y", "mean"]
    np.testing.assert_allclose(result.predictions["mean"].loc[DATA.index], expected, rtol=1e-12)
    assert result.expected_loss("squared") == pytest.approx(np.mean((expected - DATA["y"]) ** 2))
    assert result.expected_loss("absolute") == pytest.approx(np.mean(abs(expected - DATA["y"])))
    assert "Its predictors are a, b." in repr(result)


@pytest.mark.parametrize("labels", [[0, 1], [False, True], ["no", "yes"], [7, 2, 4], list("cab")])
def test_a_classifier_matches_scikit_learn(labels):
    data = DATA.assign(y=np.array(labels)[pd.qcut(DATA["y"], len(labels), labels=False)])
    arguments = data[["a", "b"]], data["y"]
    chances = cross_val_predict(LogisticRegression(), *arguments, cv=FOLDS, method="predict_proba")
    result = run(LogisticRegression(), data=data)
    assert result.expected_loss() == pytest.approx(metrics.log_loss(data["y"], chances))
    chosen = cross_val_predict(LinearSVC(), *arguments, cv=FOLDS)
    hard = run(LinearSVC(), data=data)
    assert hard.expected_loss("zero_one") == pytest.approx(np.mean(chosen != data["y"]))
    with pytest.raises(bcv.BayesCVError, match=r"point predictions.*zero_one"):
        hard.expected_loss()


def test_unlabelled_probabilities_are_in_sorted_order_whatever_the_other_models_codes():
    def shares(train, test):
        return np.tile([0.2, 0.3, 0.5], (len(test), 1))

    data = DATA.assign(y=list("cccabb") * 10)
    codes = pd.factorize(data["y"])[0]
    with pm.Model() as model:
        pm.Categorical("y", pm.Dirichlet("p", np.ones(3)), observed=codes)
    reading = read(bcv.External(shares), data, "y", read(model).observed)
    result = bcv.cross_validate(AlreadyRead(reading), FOLDS)
    np.testing.assert_allclose(result.pointwise["elpd"], np.log([0.5, 0.2, 0.3])[codes])
    with pytest.raises(bcv.BayesCVError, match="either order"):
        run(shares, data=data.astype({"y": pd.CategoricalDtype(list("cab"))}))


def test_a_series_of_predictions_is_matched_by_label():
    result = run(lambda train, test: test["a"].sort_values())
    np.testing.assert_allclose(result.predictions["mean"].loc[DATA.index], DATA["a"])


def test_distributions_give_the_closed_form_log_score():
    by_row = [log_evidence(DATA) - log_evidence(DATA.drop(row)) for row in DATA.index]
    np.testing.assert_allclose(run(marginal, None).pointwise["elpd"], by_row)
    by_group = [log_evidence(DATA) - log_evidence(DATA[g != GROUPS]) for g in range(12)]
    joint = run(conjugate, bcv.LeaveGroupOut(GROUPS))
    np.testing.assert_allclose(joint.pointwise["elpd"], by_group)
    assert "independent" in repr(run(marginal, bcv.LeaveGroupOut(GROUPS)))
    assert "independent" not in repr(joint)


def test_overlapping_forecasts_are_each_scored_from_their_own_past():
    result = run(conjugate, bcv.LeaveFutureOut(50, horizon=3))
    expected = [log_evidence(DATA[: n + 3]) - log_evidence(DATA[:n]) for n in range(50, 58)]
    np.testing.assert_allclose(result.pointwise["elpd"], expected)
    assert list(result.expected_loss("crps").by_lead.index) == [1, 2, 3]


def test_counts_are_scored_by_their_probability():
    data = DATA.assign(y=RNG.poisson(3, 60))
    result = run(lambda train, test: stats.poisson(3), data=data)
    np.testing.assert_allclose(result.pointwise["elpd"], stats.poisson(3).logpmf(data["y"]))
    assert (result.predictions["q50"] == 3).all()


def test_draws_agree_with_their_distribution_and_have_no_log_score():
    rng = np.random.default_rng(1)
    drawn = run(lambda train, test: marginal(train, test).rvs((4, 500, len(test)), rng))
    for loss in ("crps", "squared", "interval:0.9"):
        found = drawn.expected_loss(loss)
        assert abs(found - run(marginal).expected_loss(loss)) < 4 * found.mcse
    with pytest.raises(bcv.BayesCVError, match=r"draws.*crps"):
        drawn.expected_loss()


def test_no_held_out_response_is_shown_and_the_frame_is_not_changed():
    data = DATA.assign(y=DATA["y"].mask(DATA.index == "r3"))
    before = data.copy()

    def meddling(train, test):
        assert test["y"].isna().all()
        assert "r3" not in train.index.union(test.index)
        assert train.index.intersection(test.index).empty
        train["a"] = test["a"] = 0
        return np.zeros(len(test))

    assert len(run(meddling, data=data).predictions) == 59
    pd.testing.assert_frame_equal(data, before)


def test_the_seed_repeats_a_random_estimator():
    forest = RandomForestRegressor(3)
    one, same, other = (run(forest, seed=seed).predictions for seed in (1, 1, 2))
    assert one.equals(same)
    assert not one.equals(other)


def test_a_mixed_comparison_displays_saves_and_reports(tmp_path):
    line = ConjugateRegression(DATA[["a"]].assign(one=1), DATA["y"]).cross_validate(FOLDS)
    models = {"line": line, "ridge": bcv.External(Ridge(), "b"), "normal": bcv.External(marginal)}
    comparison = bcv.compare(models, data=DATA, loss="squared")
    assert comparison.table.index[-1] == "ridge"
    assert comparison.table["elpd"].isna().tolist() == [False, False, True]
    comparison.save(tmp_path / "saved.nc")
    comparison.report(tmp_path / "page.html")
    assert repr(bcv.load(tmp_path / "saved.nc")) == repr(comparison)
    assert "ridge" in comparison.to_markdown()
    for asked in (lambda: comparison.rank("crps"), lambda: comparison.weights):
        with pytest.raises(bcv.BayesCVError, match=r"'ridge'.*point predictions"):
            asked()


def test_the_log_score_of_points_is_refused_before_sampling(monkeypatch):
    monkeypatch.setattr("bayescv.api.candidates.run_folds", None)
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("m"), observed=DATA["y"].to_numpy())
    with pytest.raises(bcv.BayesCVError, match=r"'ridge'.*log score.*loss='squared'"):
        bcv.compare({"model": model, "ridge": bcv.External(Ridge())}, FOLDS, data=DATA)


def test_a_column_made_from_the_response_is_refused_unless_the_design_makes_it_known():
    with pytest.raises(bcv.BayesCVError, match=r"'copy'.*columns="):
        run(Ridge(), data=DATA.assign(copy=np.exp(DATA["y"])))
    lagged = DATA.assign(lag=DATA["y"].shift(fill_value=0))
    for cv in (FOLDS, bcv.LeaveFutureOut(50, horizon=3)):
        with pytest.raises(bcv.BayesCVError, match="'lag'"):
            run(Ridge(), cv, lagged)
    assert len(run(Ridge(), bcv.LeaveFutureOut(50), lagged).predictions) == 10


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bcv.External(Ridge), r"External\(Ridge\(\)\)"),
        (lambda: bcv.External("ridge"), "fit_predict"),
        (lambda: bcv.cross_validate(bcv.External(Ridge())), "data="),
        (lambda: bcv.cross_validate(bcv.External(Ridge()), data=DATA), "response="),
        (lambda: bcv.cross_validate(bcv.External(Ridge(), ["c"]), data=DATA, response="y"), "'c'"),
        (lambda: bcv.cross_validate(bcv.External(Ridge(), "y"), data=DATA, response="y"), "Leave"),
        (lambda: run(Ridge(), data=DATA.assign(town="Leeds")), "'town', it raised ValueError"),
        (lambda: run(lambda train, test: None), "NoneType"),
        (lambda: run(lambda train, test: test["y"]), "hidden"),
        (lambda: run(lambda train, test: np.zeros((len(test), 99))), r"\(draws, 12\)"),
        (lambda: run(lambda train, test: stats.norm(np.zeros(5))), "shape"),
        (lambda: run(lambda train, test: stats.norm(0, -1)), "invalid"),
        (lambda: run(lambda a, b: stats.norm() if "r0" in b.index else b["a"]), "different kinds"),
        (lambda: run(Ridge()).pit(), "point predictions"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(bcv.BayesCVError, match=message):
        call()

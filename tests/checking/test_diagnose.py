"""Findings on data with a known fault, and on data with none."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

import bayescv as bcv
from bayescv.checking.residuals import MEAN_SIZE, residuals_of
from bayescv.cli.commands import main
from bayescv.teaching import ConjugateRegression
from tests.checking.regressions import FAULTS, cross_validated, simulate
from tests.comparison import builders

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(scope="module")
def data():
    return simulate(0, "normal", fault="omitted", nats=40)


@pytest.fixture(scope="module")
def result(data):
    return cross_validated(data, "normal")


@pytest.mark.parametrize(
    ("kind", "fault", "words"),
    [
        ("normal", "omitted", "too low where x3 is high. Try adding x3"),
        ("binary", "omitted", "too low where x3 is high"),
        ("count", "curve", "too low where x0 is low or high, and too high between. Try a spline"),
        ("normal", "spread", "too narrow where x4 is high"),
        ("count", "subgroup", "too low where region is c"),
    ],
)
def test_a_fault_is_named_first_with_its_direction(kind, fault, words):
    table = cross_validated(simulate(0, kind, fault=fault, nats=40), kind).diagnose()
    assert table.index[0] == FAULTS[fault]
    assert words in table["finding"].iloc[0]
    assert table["p_value"].dropna().is_monotonic_increasing
    assert ((table["p_value"] < 0.05) == (table["finding"] != "")).all()


@pytest.mark.parametrize("kind", ["normal", "count", "binary"])
@pytest.mark.parametrize("has_fit", [True, False])
def test_the_empty_model_is_not_blamed_for_the_tie_to_its_residuals(kind, has_fit):
    result = cross_validated(simulate(0, kind, slope=0), kind, columns=())
    predictions = result.predictions
    assert predictions["y"].corr(predictions["mean"]) < -0.99
    result = result if has_fit else bcv.CVResult(replace(result.record, fitted=()))
    assert result.diagnose().loc["prediction", "finding"] == ""


def test_a_predictor_of_groups_is_judged_by_the_number_of_groups():
    found = {}
    for grouped in (True, False):
        sets = (simulate(seed, "count", grouped=True) for seed in range(8))
        tables = [cross_validated(each, "count", grouped=grouped).diagnose() for each in sets]
        found[grouped] = sum(table.loc["x7", "finding"] != "" for table in tables)
    assert found[True] <= 1 < found[False]


def test_identifiers_and_copies_of_the_response_are_ignored(data, result):
    y = data["y"]
    useless = {
        "id": y.rank().astype(int).sample(frac=1, random_state=0).to_numpy(),
        "name": [f"row {i}" for i in range(len(y))],
        "log": np.log(y + 10),
        "rounded": y.round(),
        "square": y**2,
        "is high": y > 0,
        "band": pd.cut(y, 4).astype(str),
        "rate": (100 * y / data["x5"]).round(2),
        "constant": 1,
        "missing": np.nan,
        "lists": [[i] for i in range(len(y))],
    }
    table = result.diagnose(data.assign(**useless))
    assert table.loc[[*useless, "y"], "p_value"].isna().all()
    assert table.index[0] == "x3"
    assert table.loc["name", "check"] == "ignored: identifier"


def test_dates_and_columns_with_gaps_are_tested(data, result):
    days = pd.Timestamp("2020", tz="UTC") + pd.to_timedelta(100 * data["x3"], "D")
    columns = {
        "date": days,
        "month": days.dt.tz_localize(None).dt.to_period("M"),
        "gaps": data["x3"].astype("Float64").mask(data.index % 5 == 0),
        "flag": data["x3"] > 0,
        "prediction": pd.qcut(data["x3"], 3),
    }
    table = result.diagnose(pd.DataFrame(columns))
    assert (table.loc[list(columns), "finding"] != "").all()
    assert table.loc["(prediction)", "finding"] == ""


@pytest.mark.parametrize("n", [10, 60])
@pytest.mark.parametrize("kind", ["normal", "count", "binary"])
def test_no_kind_of_column_stops_a_result_from_being_saved(kind, n, tmp_path):
    data = simulate(1, kind, n)
    x, days = data["x3"], pd.Timestamp("2020") + pd.to_timedelta(data["x6"], "D")
    odd = {
        0: x.astype("float32"),
        ("a", 1): x.mask(x.index > 1),
        "infinite": x.mask(x > 0, np.inf),
        "huge": x * 1e200,
        "rare": (x.index == 3).astype(int),
        "arrow": days.astype("timestamp[ns][pyarrow]"),
        "no dates": days.mask(x < 99),
        "waits": days - days.min(),
        "flags": (x > 0).astype("boolean").mask(x > 1),
        "mixed": [[1, "a", None, (2, 3)][i % 4] for i in range(n)],
        "complex": x.round() * 1j,
        "unused": pd.Categorical(data["region"], list("abcdefgh")),
        "whole": data["x6"].astype("Int64").mask(x > 1),
    }
    frame = data.join(pd.DataFrame(dict(enumerate(odd.values()))))
    frame.columns = pd.Index([*data, *odd], tupleize_cols=False)
    result = bcv.CVResult(replace(cross_validated(data, kind).record, data=frame))
    result.save(tmp_path / "result.nc")
    assert set(bcv.load(tmp_path / "result.nc").diagnose().index) == {*frame, "prediction"}


def test_heavy_tails_and_extra_zeros_are_found():
    rng = np.random.default_rng(0)
    y = rng.normal(size=1000) * np.where(rng.random(1000) < 0.05, 5, 0.8)
    table = builders.predicting(builders.numbers(y, stats.norm())).diagnose()
    assert table.loc["prediction", "check"] == "tails"
    assert "longer tail" in table.loc["prediction", "finding"]
    y = rng.poisson(3.3, 1000) * (rng.random(1000) > 0.1)
    table = builders.predicting(builders.numbers(y, stats.poisson(3))).diagnose()
    assert f"there are {(y == 0).sum()} zeros" in table.loc["prediction", "finding"]


def test_a_discrete_residual_is_averaged_over_its_range():
    y, counts = np.array([0.0, 2, 7]), stats.poisson(2.2)
    found = residuals_of(builders.predicting(builders.numbers(y, counts)).record, None)
    for i, ends in enumerate(zip(counts.cdf(y - 1), counts.cdf(y), strict=True)):
        mean = integrate.quad(stats.norm.ppf, *ends)[0] / counts.pmf(y[i])
        size = integrate.quad(lambda u: abs(stats.norm.ppf(u)), *ends)[0] / counts.pmf(y[i])
        assert (found.shift[i], found.spread[i]) == pytest.approx((mean, size - MEAN_SIZE), 1e-3)


def test_forecasts_that_ignore_a_random_walk_are_worse_at_long_leads():
    y = np.random.default_rng(0).normal(size=600).cumsum()
    plan = builders.plan_of(600, bcv.LeaveFutureOut(20, horizon=4))
    rows = plan.scored.values
    forecasts = builders.numbers(
        y[rows], stats.norm(y[rows - plan.lead]), row=rows, scoring=plan.scored.owners
    )
    result = builders.scored(np.zeros(plan.n_units), plan, held_out=(forecasts,))
    assert "too narrow where the lead is high" in result.diagnose().loc["lead", "finding"]
    for lead in (1, 4):
        coverage, se = result.coverage([0.9], lead=lead).iloc[0]
        assert abs(coverage - (2 * stats.norm.cdf(1.645 / np.sqrt(lead)) - 1)) < 3 * se
    assert "4 ahead" in result.plot("pit", lead=4).axes[0].get_title()
    with pytest.raises(bcv.BayesCVError, match="one of 1, 2, 3, 4"):
        result.coverage(lead=5)


def test_coverage_by_subgroup_is_that_of_its_rows(data, result):
    table, pit = result.coverage([0.5, 0.9], by="region"), result.pit()
    assert table.index.names == ["region", "level"]
    expected = pit.between(0.05, 0.95).groupby(data["region"]).mean()
    np.testing.assert_allclose(table.xs(0.9, level="level")["coverage"], expected)


def test_other_rows_are_refused(data, result):
    shuffled = data.sample(frac=1, random_state=0)
    pd.testing.assert_frame_equal(result.diagnose(shuffled), result.diagnose())
    for other in (data[1:], shuffled.reset_index(drop=True), simulate(1, "normal")):
        with pytest.raises(bcv.BayesCVError, match="are not the result's"):
            result.diagnose(other)
    with pytest.raises(bcv.BayesCVError, match="must be a pandas DataFrame"):
        result.diagnose(data["x3"])
    with pytest.raises(bcv.BayesCVError, match="'age' is not a column"):
        result.coverage(by="age")
    with pytest.raises(bcv.BayesCVError, match="lead= needs forecasts"):
        result.coverage(lead=1)


def test_a_saved_result_keeps_its_findings_and_not_its_frame(data, result, tmp_path, capsys):
    bcv.Comparison({"line": result}).save(path := tmp_path / "result.nc")
    for kept in (bcv.load(path).results["line"], pickle.loads(pickle.dumps(result))):
        assert kept.record.data is None
        pd.testing.assert_frame_equal(kept.diagnose(), result.diagnose())
        pd.testing.assert_frame_equal(kept.diagnose(data), result.diagnose())
        with pytest.raises(bcv.BayesCVError, match=r"load\(path, data="):
            kept.plot("residuals", against="x3")
    assert bcv.load(path, data=data).plot("residuals", against="x3").axes[0].get_xlabel() == "x3"
    bcv.load(path, data=data).report(tmp_path / "report.html")
    assert "too low where x3 is high" in (tmp_path / "report.html").read_text()
    assert main(["show", str(path)]) == 0
    assert "What 'line' misses:\n- Predictions are too low where x3" in capsys.readouterr().out


@pytest.mark.parametrize("against", [None, "x3", "x5", "x6", "region", "group"])
def test_residual_plots_draw_every_row(result, against):
    ax = result.plot("residuals", against=against).axes[0]
    drawn = np.sort(ax.collections[0].get_offsets()[:, 1])
    np.testing.assert_allclose(drawn, np.sort(stats.norm.ppf(result.pit())), atol=1e-3)


def test_the_smooth_follows_a_known_curve():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, 20_000)
    result = builders.predicting(builders.numbers(rng.normal(x**2), stats.norm()))
    ax = result.plot("residuals", against=x).axes[0]
    (curve,) = (line for line in ax.lines if line.get_label().startswith("mean"))
    np.testing.assert_allclose(curve.get_ydata(), curve.get_xdata() ** 2, atol=0.12)


def test_a_rootogram_hangs_observed_counts_from_expected_ones(result):
    y = np.random.default_rng(0).poisson(np.linspace(1, 4, 400))
    counts = stats.poisson(np.linspace(1, 4, 400))
    ax = builders.predicting(builders.numbers(y, counts)).plot("rootogram").axes[0]
    bars = ax.containers[0][: y.max() + 1]
    np.testing.assert_allclose([bar.get_height() ** 2 for bar in bars], np.bincount(y))
    expected = counts.pmf(np.arange(y.max() + 1)[:, None]).sum(axis=1)
    np.testing.assert_allclose([bar.get_y() ** 2 for bar in bars], expected, atol=0.5)
    with pytest.raises(bcv.BayesCVError, match="A rootogram is of counts"):
        result.plot("rootogram")


def test_pit_by_subgroup_has_a_line_for_each(result):
    labels = result.plot("pit", by="region").axes[0].get_legend_handles_labels()[1]
    assert [label[0] for label in labels[:-1]] == list("abcdef")
    with pytest.raises(bcv.BayesCVError, match="the limit is 8"):
        result.plot("pit", by="x3")


def test_too_few_rows_are_refused():
    result = ConjugateRegression(np.ones((5, 1)), np.arange(5.0)).cross_validate()
    with pytest.raises(bcv.BayesCVError, match="at least 10"):
        result.diagnose()

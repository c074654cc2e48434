import gc
import subprocess
import sys
import weakref
from dataclasses import replace
from io import BytesIO

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from bayescv import BayesCVError
from bayescv.results import Comparison, CVResult
from bayescv.splits import Holdout, KFold, LeaveFutureOut, LeaveGroupOut, LeaveOneOut
from bayescv.teaching import ConjugateRegression, CurveProcess, polynomial
from tests.comparison import builders

pytestmark = pytest.mark.filterwarnings("error")

N = 40
X, Y = CurveProcess(lambda x: np.sin(3 * x), 0.5).sample(N, seed=0)
GROUPS = np.repeat(list("abcdefgh"), 5)
KINDS = [
    "ranking",
    "bayes_factors",
    "pointwise",
    "running",
    "complexity",
    "predictions",
    "pit",
    "folds",
]
AWKWARD = r"_from $\frac{1$ to $2"


def polynomials(cv=None, y=Y, names=("line", "cubic", "quintic")):
    models = [ConjugateRegression(polynomial(X, degree), y, noise=0.5) for degree in (1, 3, 5)]
    return Comparison({n: m.cross_validate(cv) for n, m in zip(names, models, strict=False)})


def with_columns(result, **columns):
    return CVResult(replace(result.record, pointwise=result.pointwise.assign(**columns)))


def rendered(figure):
    """Draw a figure, and return its text as a reader sees it."""
    figure.savefig(BytesIO(), format="raw", dpi=40)
    texts = figure.findobj(lambda artist: hasattr(artist, "get_text"))
    return [text.get_text().replace(r"\$", "$") for text in texts]


def dots(figure, *layers):
    points = np.vstack([figure.axes[0].collections[layer].get_offsets() for layer in layers])
    return points[points[:, 0].argsort()].T


@pytest.mark.parametrize("kind", KINDS[2:])
@pytest.mark.parametrize(
    "cv",
    [KFold(3, repeats=2), LeaveGroupOut(GROUPS), LeaveFutureOut(10, horizon=3), Holdout([7])],
    ids=["repeated", "groups", "future", "one unit"],
)
def test_every_design_can_be_drawn(kind, cv):
    figure = polynomials(cv).plot(kind)
    assert figure.axes[0].get_xlabel() in rendered(figure)


@pytest.mark.parametrize("kind", KINDS[:-1])
def test_names_stay_text_and_a_zero_density_is_shown(kind):
    labelled = pd.Series(Y, [f"$^{row}_$\n" for row in range(N)])
    broken, good = polynomials(y=labelled, names=("a", "b")).results.values()
    elpd = np.where(np.arange(N) == 3, -np.inf, broken.pointwise["elpd"])
    comparison = Comparison({"zero": with_columns(broken, elpd=elpd), AWKWARD: good})
    text = " ".join(rendered(comparison.plot(kind)))
    assert AWKWARD in text
    assert kind in ("predictions", "pit") or "∞" in text or r"Zero density at $^3_$\n" in text


@pytest.mark.parametrize("loss", ["log", "squared"])
def test_ranking_shows_the_table(loss):
    comparison = polynomials().under(loss)
    ax = comparison.plot().axes[0]
    table = comparison.table if loss == "log" else comparison.rank()
    gap = table["elpd_diff" if loss == "log" else "diff"]
    assert [tick.get_text() for tick in ax.get_yticklabels()] == list(table.index)
    assert_allclose([line.get_xdata()[0] for line in ax.lines[1:]], gap)
    thin = ax.collections[1].get_segments()[0][:, 0]
    assert_allclose(thin, gap.iloc[1] + np.array([-2, 2]) * table["diff_se"].iloc[1])


def test_long_names_that_differ_in_the_middle_stay_apart():
    names = [f"a hierarchical model with {n} levels and a wide prior" for n in (2, 3)]
    ticks = polynomials(names=names).plot().axes[0].get_yticklabels()
    assert ticks[0].get_text() != ticks[1].get_text()


def test_matrix_reads_row_over_column():
    comparison = builders.compared({"better": np.zeros(9), "worse": np.full(9, -np.log(2))})
    cells = {t.get_position(): t.get_text() for t in comparison.plot("bayes_factors").axes[0].texts}
    assert (cells[1, 0], cells[0, 1]) == ("2.000", "0.500")


def test_pointwise_puts_a_subsample_at_its_own_covariates_and_names_the_extreme():
    comparison = polynomials(LeaveOneOut(12))
    figure = comparison.plot("pointwise", models=("line", "cubic"), against=X, extremes=1)
    logs = comparison.pointwise["line"] - comparison.pointwise["cubic"]
    order = X[logs.index].argsort()
    assert_allclose(dots(figure, 0, 1), [X[logs.index][order], logs.iloc[order]])
    assert [text.get_text() for text in figure.axes[0].texts] == [str(logs.abs().idxmax())]


def test_a_covariate_of_groups_is_averaged_or_matched_by_label():
    comparison = polynomials(LeaveGroupOut(GROUPS))
    means = pd.Series(X).groupby(GROUPS).mean()
    by_row, by_label = (comparison.plot("pointwise", against=v) for v in (X, means[::-1]))
    assert_allclose(dots(by_row, 0, 1), dots(by_label, 0, 1))
    assert_allclose(dots(by_row, 0, 1)[0], means.sort_values())


def test_a_covariate_that_still_has_dropped_rows_is_matched_by_label():
    kept = np.arange(N) * 2
    comparison = polynomials(y=pd.Series(Y, kept))
    figure = comparison.plot("pointwise", against=pd.Series(np.arange(2 * N) / 10))
    assert_allclose(dots(figure, 0, 1)[0], kept / 10)


def test_a_shuffled_index_does_not_reorder_unlabelled_rows():
    comparison = polynomials()
    shuffled = pd.Series(X, np.random.default_rng(0).permutation(N))
    assert_allclose(*(dots(comparison.plot("pointwise", against=v), 0, 1) for v in (X, shuffled)))


@pytest.mark.parametrize(
    ("against", "tick"),
    [(GROUPS, "h"), (X > 0, "True"), (pd.date_range("2020-01-05", periods=N, tz="CET"), "Feb")],
)
def test_categories_and_dates_label_the_axis(against, tick):
    assert tick in rendered(polynomials().plot("pointwise", against=against))


def test_categories_get_their_means_with_two_standard_errors():
    comparison = polynomials()
    ax = comparison.plot("pointwise", models=("cubic", "line"), against=GROUPS).axes[0]
    points, _, (bars,) = ax.containers[0]
    by_group = comparison.pointwise.eval("cubic - line").groupby(GROUPS)
    assert_allclose(points.get_ydata().astype(float), by_group.mean())
    assert_allclose([np.ptp(bar[:, 1]) for bar in bars.get_segments()], 4 * by_group.sem())
    assert not comparison.plot("pointwise", against=X).axes[0].containers


@pytest.mark.parametrize(("spread", "scale"), [(0.1, "linear"), (2.0, "symlog")])
def test_skewed_counts_get_a_logarithmic_axis_that_shows_zeros(spread, scale):
    rng = np.random.default_rng(0)
    truth = stats.poisson(rng.lognormal(1, spread, 100))
    ax = builders.predicting(builders.numbers(truth.rvs(random_state=rng), truth)).plot().axes[0]
    assert (ax.get_xscale(), ax.get_yscale()) == (scale, scale)
    assert ax.get_ylim()[0] < 0


@pytest.mark.parametrize(
    ("name", "label"),
    [
        ("censored(time, status)", "time"),
        ("censored(np.maximum(t, 2), ifelse(a, b))", "np.maximum(t, 2)"),
        ("truncated(my time, lb=0)", "my time"),
        ("time (days, rounded)", "time (days, rounded)"),
    ],
)
def test_an_axis_names_the_response_and_not_its_formula_term(name, label):
    result = builders.predicting(builders.numbers(np.exp(Y), stats.expon(), name))
    assert result.plot("survival").axes[0].get_xlabel() == label
    assert result.plot("predictions").axes[0].get_ylabel() == label


def test_the_pit_band_of_copied_rows_is_that_of_their_groups():
    y, groups = np.random.default_rng(0).normal(size=30), np.arange(300) // 10
    copies = builders.numbers(y[groups], stats.norm(), scoring=groups)
    plan = builders.plan_of(300, LeaveGroupOut(groups))
    results = (
        builders.scored(np.zeros(30), plan, held_out=(copies,)),
        builders.predicting(builders.numbers(y, stats.norm())),
    )
    assert_allclose(
        *(r.plot("pit").axes[0].collections[0].get_paths()[0].vertices for r in results)
    )


def test_running_mean_ends_at_the_bayes_factor_inside_its_interval():
    comparison = polynomials()
    factor = comparison.bayes_factor("cubic", "line")
    ax = comparison.plot("running", models=("cubic", "line")).axes[0]
    assert_allclose(ax.lines[1].get_xydata()[-1], [N, factor.value])
    count, edge = ax.collections[0].get_paths()[0].vertices.T
    assert_allclose(np.unique(edge[count == N]), factor.interval)


def test_complexity_shows_training_and_held_out_loss():
    comparison = polynomials()
    training, held_out = comparison.plot("complexity", loss="squared").axes[0].lines[:2]
    results = [comparison.results[name] for name in ("line", "cubic", "quintic")]
    assert_allclose(training.get_xydata(), [(r.p_eff, r.training_loss("squared")) for r in results])
    assert_allclose(held_out.get_xydata()[:, 1], [r.expected_loss("squared") for r in results])


def test_psis_shows_only_refitted_units():
    result = builders.scored([-1.0, -2.0, -9.0])
    columns = {"elpd_psis": [-1.0, -1.9, -5.0], "pareto_k": [np.nan, 0.6, 2.0]}
    figure = with_columns(result, method=["psis", "bridge", "bridge"], **columns).plot("psis")
    assert_allclose(dots(figure, 0), [[-9, -2], [4, 0.1]])
    assert "Pareto k" in rendered(figure)


@pytest.mark.parametrize("lead", [None, 3])
def test_forecasts_are_drawn_at_one_lead(lead):
    result = polynomials(LeaveFutureOut(10, horizon=3)).results["line"]
    expected = result.predictions.query(f"lead == {lead or 1}")["mean"]
    drawn = dots(result.plot(lead=lead), 0)[:, : len(expected)]
    assert_allclose(drawn, [expected.index, expected])


def test_a_panels_forecasts_for_one_time_stand_side_by_side():
    time = 2000 + np.arange(N) % 10
    x, _ = dots(polynomials(LeaveFutureOut(6, time=time)).results["line"].plot(), 0)
    assert_array_equal(x.round(), np.repeat([2006, 2007, 2008, 2009], 4))
    assert np.diff(x).min() > 0.1


def test_a_panel_is_drawn_by_step_if_some_time_starts_no_forecast():
    design = LeaveFutureOut(6, horizon=2, time=2000 + np.arange(N) % 10)
    x, _ = dots(polynomials(design).results["line"].plot(), 0)
    assert_array_equal(np.unique(x.round()), [6, 7, 8, 9])


@pytest.mark.parametrize("n_classes", [2, 3])
def test_calibrated_class_probabilities_follow_the_diagonal(n_classes):
    rng = np.random.default_rng(0)
    probabilities = rng.dirichlet(np.ones(n_classes), 6000)
    y = rng.multinomial(1, probabilities).argmax(axis=1)
    figure = builders.predicting(builders.classes(y, probabilities)).plot()
    curves = figure.axes[0].containers
    assert len(curves) == (1 if n_classes == 2 else 3)
    for curve in curves:
        assert_allclose(*curve.lines[0].get_xydata().T, atol=4 * 0.5 / np.sqrt(500))


@pytest.mark.parametrize(("scale", "calibrated"), [(1.0, True), (0.6, False)])
def test_pit_leaves_its_band_only_when_miscalibrated(scale, calibrated):
    y = stats.norm.ppf((np.arange(500) + 0.5) / 500)
    ax = builders.predicting(builders.numbers(y, stats.norm(0, scale))).plot("pit").axes[0]
    inside = ax.collections[0].get_paths()[0].contains_points(ax.lines[1].get_xydata()[1:-1])
    assert inside.all() == calibrated


def test_folds_show_training_gap_and_window():
    strips = polynomials(LeaveFutureOut(30, horizon=2, gap=1)).plot("folds").axes[0].images[0]
    assert_array_equal(strips.get_array()[0], [1] * 30 + [0, 2, 2] + [0] * 7)


def test_one_held_out_row_in_thousands_is_visible():
    strips = builders.scored(np.zeros(20_000)).plot("folds").axes[0].images[0].get_array()
    assert (strips == 2).any(axis=1).all()


def test_a_result_without_predictions_shows_its_scores():
    assert_allclose(dots(builders.scored([-1.0, -3.0]).plot(), 0), [[0, 1], [-1, -3]])


def test_it_draws_into_given_axes_and_leaves_their_size():
    figure = Figure((3, 2))
    left, right = figure.subplots(1, 2)
    assert polynomials().plot("predictions", model="line", ax=right) is figure
    assert right.get_title().startswith("line")
    assert not left.has_data()
    assert tuple(figure.get_size_inches()) == (3, 2)


def test_a_figure_displays_itself_and_is_freed():
    figure = polynomials().plot()
    assert figure._repr_png_().startswith(b"\x89PNG")
    reference = weakref.ref(figure)
    del figure
    gc.collect()
    assert reference() is None


def test_pyplot_owns_a_figure_only_once_it_is_shown():
    code = """if True:
        import sys, matplotlib
        from tests.comparison.builders import scored
        matplotlib.use("agg")
        figure = scored([0.0, 1.0]).plot()
        assert "matplotlib.pyplot" not in sys.modules and "pymc" not in sys.modules
        figure.show()
        figure.show()
        from matplotlib import pyplot
        assert pyplot.get_fignums() == [1] and pyplot.gcf() is figure
    """
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("pie", {}, "Unknown plot 'pie'.*'ranking'.*'folds'"),
        ("running", {"colour": "red"}, "no option 'colour'. It takes models, ax"),
        ("running", {"models": "line"}, "must be two names"),
        ("running", {"models": ("line", "sextic")}, "no model 'sextic'"),
        ("running", {"model": "line"}, "is of several models"),
        ("pit", {"model": "sextic"}, "no model 'sextic'"),
        ("pointwise", {"against": "age"}, "column of values"),
        ("pointwise", {"against": [1, 2]}, "each of the 40 rows"),
        ("pointwise", {"extremes": -1}, "whole number"),
        ("predictions", {"lead": 2}, "makes no forecasts"),
        ("psis", {}, "method='exact'"),
        ("ranking", {"ax": "left"}, "one Matplotlib Axes"),
    ],
)
def test_bad_requests_name_the_fix(kind, options, message):
    with pytest.raises(BayesCVError, match=message):
        polynomials().plot(kind, **options)


def test_plots_of_several_models_are_refused_for_one():
    with pytest.raises(BayesCVError, match="compares models"):
        builders.scored([0.0, 1.0]).plot("ranking")
    with pytest.raises(BayesCVError, match="needs two models"):
        polynomials(names=["line"]).plot("running")

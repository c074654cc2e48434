"""Errors that allow for correlation between nearby rows."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.spatial.distance import cdist
from sklearn import model_selection

import bayescv as bcv
from bayescv.comparison.space import is_spatial, slowest_waves
from bayescv.comparison.uncertainty import sampling_covariance
from bayescv.splits import make_plan
from bayescv.teaching import ConjugateRegression, InverseGamma

N_SITES, N_DATA_SETS = 150, 600


def sites(kind, rng, n=N_SITES):
    if kind == "river":
        along = rng.uniform(0, 1, n)
        return np.c_[4 * along, 2 + 1.5 * np.sin(5 * along)] + rng.normal(0, 0.15, (n, 2))
    places = rng.uniform(0, 4, (n, 2))
    if kind == "town":
        places[: n // 2] = rng.normal(1, 0.2, (n // 2, 2))
    return places


def fields(places, reach, rng, n):
    scaled = cdist(places, places) / reach
    root = np.linalg.cholesky((1 + scaled) * np.exp(-scaled) + 1e-8 * np.eye(len(places)))
    return root @ rng.normal(size=(len(places), n))


def lay_out(cv, n=N_SITES):
    return make_plan(cv, pd.RangeIndex(n), np.ones(n, bool))


def line_scores(plan, x, y):
    """The held-out scores of a conjugate straight line, for a data set in each column."""
    train = np.array([plan.train(fold) for fold in plan.fold[plan.first_scorings]], float)
    n = train.sum(axis=1, keepdims=True)
    a, b, c, sum_y, sum_xy = n + 1, train @ x, train @ x**2 + 1, train @ y, train @ (x * y)
    determinant = a * c - b**2
    level, slope = (c * sum_y - b * sum_xy) / determinant, (a * sum_xy - b * sum_y) / determinant
    noise = (2 + train @ y**2 - level * sum_y - slope * sum_xy) / (n + 4)
    leverage = (c - 2 * b * x + a * x**2) / determinant
    return stats.t.logpdf(y, n + 4, level + slope * x, np.sqrt(noise * (1 + leverage)))


def spectrum(places):
    distances, centring = cdist(places, places), np.eye(len(places)) - 1 / len(places)
    correlations = np.exp(-distances / np.median(distances[distances > 0]))
    variances, components = np.linalg.eigh(centring @ correlations @ centring)
    return variances[::-1], components[:, ::-1]


def principal_components(places):
    return spectrum(places)[1][:, :6]


def rates(kind, reach, buffer, design, seed=0):
    """How often the interval leaves out 0: with no effect, with one, and for plain components."""
    rng = np.random.default_rng(seed)
    places = sites(kind, rng)
    buffered = bcv.LeaveOneOut(coordinates=places, buffer=buffer)
    designs = {
        "buffers": buffered,
        "pairs": buffered.split(places),
        "blocks": bcv.KFold(10, coordinates=places),
        "buffered blocks": bcv.KFold(5, coordinates=places, buffer=buffer / 2),
    }
    plan = lay_out(designs[design])
    x, other, y = (fields(places, reach, rng, N_DATA_SETS) for _ in range(3))
    y += rng.normal(0, 0.3, y.shape)
    found = []
    for response in (y, y + x):
        leads = line_scores(plan, x, response) - line_scores(plan, other, response)
        covariance = sampling_covariance(plan, list(leads.T), np.ones(N_SITES))
        widths = covariance.critical_value(0.95) * np.linalg.norm(covariance.root, axis=0)
        found.append(np.mean(abs(leads.sum(axis=0)) > widths))
    plain = np.sqrt(N_SITES * np.mean((principal_components(places).T @ leads) ** 2, axis=0))
    return *found, np.mean(abs(leads.sum(axis=0)) > stats.t.ppf(0.975, 6) * plain)


@pytest.mark.parametrize("design", ["buffers", "pairs", "blocks", "buffered blocks"])
@pytest.mark.parametrize(("reach", "buffer"), [(0.1, 0.3), (0.3, 1), (0.6, 1.5)])
@pytest.mark.parametrize("kind", ["even", "river", "town"])
def test_useless_smooth_predictors_seldom_win_and_useful_ones_still_do(kind, reach, buffer, design):
    false_alarms, power, plain_power = rates(kind, reach, buffer, design)
    margin = 2 * np.sqrt(0.1 * 0.9 / N_DATA_SETS)  # Two standard errors of a rate of 10%.
    assert false_alarms <= 0.1 + margin
    assert plain_power - power <= 0.1 + margin


def test_the_waves_are_the_principal_components_even_from_a_sample_of_the_sites():
    for n, agreement in [(100, 1 - 1e-9), (900, 0.9)]:
        places = sites("river", np.random.default_rng(0), n)
        waves = slowest_waves(places, 6).patterns
        np.testing.assert_allclose(waves.T @ waves, np.eye(6), atol=1e-9)
        np.testing.assert_allclose(waves.sum(axis=0), 0, atol=1e-9)
        assert np.sum((waves.T @ principal_components(places)) ** 2) / 6 > agreement


def test_rows_at_a_few_places_get_the_error_of_the_places_totals():
    values, place = np.random.default_rng(0).normal(size=40), np.arange(40) % 4
    plan = lay_out(bcv.LeaveOneOut(coordinates=np.eye(4)[place]), 40)  # All are equally far apart.
    covariance = sampling_covariance(plan, [values], np.ones(40))
    assert covariance.df == 3
    variance = 4 * np.bincount(place, values).var(ddof=1) * (1 + 1 / 40)
    assert covariance.se() ** 2 == pytest.approx(variance)
    assert np.isnan(sampling_covariance(plan, [values * (place == 0)], place == 0).se())


def ordinary_pairs():
    rows, rng = np.arange(N_SITES), np.random.default_rng(0)
    five = list(model_selection.KFold(5, shuffle=True, random_state=0).split(rows))
    tests = [test for _, test in five]
    yield model_selection.TimeSeriesSplit(5, gap=3, max_train_size=30)
    for n_splits in (1, 2, 5, 50):
        yield model_selection.ShuffleSplit(n_splits, test_size=0.2, train_size=0.2)
    yield [(rng.choice(train, 40, replace=False), test) for train, test in five]
    yield [(train[:40], test) for train, test in five]
    yield [(train[train > 2], test) for train, test in five]
    yield [(np.setdiff1d(train, tests[i - 1]), test) for i, (train, test) in enumerate(five)]
    yield [(rng.choice(np.delete(rows, row), 100, replace=False), [row]) for row in rows]


@pytest.mark.parametrize("cv", list(ordinary_pairs()))
def test_rows_that_are_unused_for_other_reasons_are_no_buffer(cv):
    plan = lay_out(cv)
    assert plan.omitted.sizes.any()
    assert not is_spatial(plan)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (bcv.LeaveOneOut, {"subsample": 30, "buffer": 1}),
        (bcv.LeaveOneOut, {"buffer": 0.1}),
        *((bcv.KFold, {"k": k, "buffer": b}) for k in (2, 3, 5, 10) for b in (0.3, 1)),
        (bcv.KFold, {"k": 5, "repeats": 3, "buffer": 0.5}),
    ],
)
def test_buffers_are_seen_in_pairs(kind, options):
    places = sites("even", np.random.default_rng(0))
    plan = lay_out(kind(coordinates=places, **options).split(places))
    values = np.random.default_rng(1).normal(size=plan.n_units)
    covariance = sampling_covariance(plan, [values], np.ones(plan.n_units))
    assert covariance.se() > 0
    assert min(5, plan.n_folds // 2) <= covariance.df <= min(9, plan.n_folds - 1)


@pytest.fixture(scope="module")
def compared():
    rng = np.random.default_rng(0)
    places = sites("even", rng)
    first, second, y = fields(places, 0.6, rng, 3).T
    cv = bcv.LeaveOneOut(coordinates=places, buffer=1)
    results = {
        name: ConjugateRegression(np.vander(x, 2), y, noise=InverseGamma(2, 1)).cross_validate(cv)
        for name, x in {"first": first, "second": second}.items()
    }
    scores = line_scores(lay_out(cv), first[:, None], y[:, None])[:, 0]
    np.testing.assert_allclose(results["first"].pointwise["elpd"], scores)
    return places, bcv.compare(results)


def test_every_error_that_is_shown_is_the_spatial_one(compared, tmp_path):
    places, comparison = compared
    best, rival = comparison.table.index
    leads = (comparison.pointwise[best] - comparison.pointwise[rival]).to_numpy()
    variances, components = spectrum(places)
    sds = np.sqrt(variances[:9])
    spatial = np.sqrt(N_SITES * np.average((components[:, :9].T @ leads) ** 2, weights=sds))
    df = round(sds.sum() ** 2 / (sds @ sds))
    error = comparison.table.loc[rival, "diff_se"]
    assert 2 * np.sqrt(N_SITES) * leads.std() < spatial < error < 1.3 * spatial
    chance = stats.t.cdf(leads.sum() / error, df)
    assert comparison.table.loc[best, "p_best"] == pytest.approx(chance, abs=0.015)
    low, high = np.log(comparison.bayes_factor(best, rival).interval)
    assert N_SITES * (high - low) / 2 == pytest.approx(stats.t.ppf(0.975, df) * error)
    everywhere = comparison.by(np.zeros(N_SITES))["diff_se"].max()
    assert N_SITES * everywhere == pytest.approx(error)
    assert (comparison.by(places[:, 0] > 2)["diff_se"] > 0).sum() == 2
    loss = comparison.results[best].expected_loss("squared")
    assert loss.se > 2 * loss.pointwise.std() / np.sqrt(N_SITES)
    assert comparison.weights["pseudo_bma_plus"].sum() == pytest.approx(1)
    assert "correlation between nearby rows" in repr(comparison)
    assert "Müller, U. K." in comparison.methods()
    with pytest.warns(UserWarning, match="neighbouring rows to be independent"):
        comparison.to_arviz()
    comparison.save(tmp_path / "saved.nc")
    pd.testing.assert_frame_equal(bcv.load(tmp_path / "saved.nc").table, comparison.table)


def test_the_maps_put_each_row_at_its_place(compared):
    places, comparison = compared
    training, unused, scored = comparison.plot("folds", fold=3).axes[0].collections
    beyond = cdist(places[[3]], places)[0] > 1
    np.testing.assert_array_equal(training.get_offsets(), places[beyond])
    np.testing.assert_array_equal(scored.get_offsets(), places[[3]])
    assert len(unused.get_offsets()) == N_SITES - beyond.sum() - 1
    for drawn in (comparison, comparison.results["first"]):
        dots = drawn.plot("pointwise").axes[0].collections[0].get_offsets()
        np.testing.assert_array_equal(np.unique(dots, axis=0), np.unique(places, axis=0))
        assert len(drawn.plot("pointwise", against=places[:, 0]).axes) == 1
    with pytest.raises(bcv.BayesCVError, match="from 0 to 149"):
        comparison.plot("folds", fold=150)

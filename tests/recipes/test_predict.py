"""The kept fit: its trace, and its predictions against closed forms."""

import pickle
import re

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import optimize, stats

import bayescv as bcv
from bayescv.api.candidates import read
from bayescv.api.fitted import FittedModel
from bayescv.backend.compiled import machine
from bayescv.backend.predicting import with_new_rows
from tests.recipes.functions import houses, line, line_posterior, line_prediction

D = houses()
NEW = pd.DataFrame({"x": [-1.0, 2.5], "county": ["b", "aa"]}, index=["old county", "new county"])
RUN = {"data": D, "seed": 0, "jobs": 1, "progress": False}


def logged(d, scale):
    return line(d.x, np.log(d.y), centre=np.log(d.y).mean(), spread=scale, noise=0.5)


def log_prediction(x, scale):
    return line_prediction(x, D.x, np.log(D.y), np.log(D.y).mean(), scale, 0.5)


def assert_normal(row, mean, sd):
    """With 1,000 effective draws, a 5% quantile has an error of 0.07 standard deviations."""
    quantiles = row[["q05", "q50", "q95"]].to_numpy(float)
    np.testing.assert_allclose(
        quantiles, stats.norm.ppf([0.05, 0.5, 0.95], mean, sd), atol=0.2 * sd
    )


@pytest.fixture
def no_refit(monkeypatch):
    monkeypatch.delattr(FittedModel, "_refit")


@pytest.fixture(scope="module")
def tuned():
    return bcv.compare(bcv.grid(logged, scale=[0.1, 3.0]), **RUN)


def test_a_grid_of_prior_scales_compiles_once(tuned):
    before = machine._load.cache_info().misses
    short = bcv.Sampler(draws=200, chains=2)
    bcv.compare(bcv.grid(logged, scale=[0.5, 1, 2]), bcv.Holdout(0.1), sampler=short, **RUN)
    assert machine._load.cache_info().misses == before


def test_the_trace_is_the_posterior_given_all_rows(tuned):
    slope = tuned.results["scale=3.0"].trace.posterior["b"]
    mean, covariance = line_posterior(D.x, np.log(D.y), np.log(D.y).mean(), 3, 0.5)
    assert float(slope.mean()) == pytest.approx(mean[1], abs=4 * np.sqrt(covariance[1, 1] / 1000))


def test_new_rows_are_predicted_on_the_scale_of_the_column(tuned, no_refit):
    table = tuned.results["scale=3.0"].predict(NEW)
    assert list(table) == ["mean", "q05", "q25", "q50", "q75", "q95"]
    assert table.index.equals(NEW.index)
    for label, x in NEW.x.items():
        assert_normal(np.log(table.loc[label]), *log_prediction(x, 3))
    known = tuned.results["scale=3.0"].predict(NEW.assign(y=[0, 1e6]))
    pd.testing.assert_frame_equal(known, table.assign(y=[0, 1e6])[["y", *table]])


def test_a_mixture_has_the_quantiles_of_its_weighted_parts(tuned, no_refit):
    weights = tuned.weights.pseudo_bma_plus[["scale=0.1", "scale=3.0"]].to_numpy()
    means, sds = np.transpose([log_prediction(2.5, scale) for scale in (0.1, 3)])
    row = np.log(tuned.predict(NEW, "pseudo_bma_plus").loc["new county"])
    for name, level in [("q05", 0.05), ("q50", 0.5)]:
        exact = optimize.brentq(
            lambda q, p=level: weights @ stats.norm.cdf(q, means, sds) - p, -9, 9
        )
        assert row[name] == pytest.approx(exact, abs=0.2 * sds.max())


def varying(d):
    codes, counties = pd.factorize(d.county, sort=True)
    with pm.Model(coords={"county": counties}) as model:
        effects = pm.Normal("effects", pm.Normal("level", 0, 3), 2, dims="county")
        pm.Normal("y", effects[codes], 1, observed=d.y)
    return model


def test_a_new_group_takes_its_effect_from_the_prior_given_the_fitted_ones(no_refit):
    table = bcv.cross_validate(varying, **RUN).predict(NEW[["county"]])
    county = np.append(D.county, NEW.county)
    joint = 9 + 4 * np.equal.outer(county, county) + np.eye(len(county))
    for label, row in zip(NEW.index, joint[-2:], strict=True):
        gain = np.linalg.solve(joint[:-2, :-2], row[:-2])
        assert_normal(table.loc[label], gain @ D.y, np.sqrt(14 - gain @ row[:-2]))


def test_a_centred_predictor_keeps_the_centre_that_was_fitted(no_refit):
    def centred(d):
        return line(d.x - d.x.mean(), np.log(d.y), np.log(d.y).mean(), 3.0, 0.5)

    row = bcv.cross_validate(centred, **RUN).predict(pd.DataFrame({"x": [40.0, 0.0]})).loc[1]
    centre, y = D.x.mean(), np.log(D.y)
    assert_normal(np.log(row), *line_prediction(-centre, D.x - centre, y, y.mean(), 3, 0.5))


def test_the_model_is_refitted_where_the_kept_fit_left_out_rows():
    fit = bcv.cross_validate(lambda d: logged(d, 3.0), bcv.Holdout(0.5), **RUN)
    assert_normal(np.log(fit.predict(NEW).loc["new county"]), *log_prediction(2.5, 3))


def test_a_mixture_with_a_finished_model_names_the_models_that_can_predict(tuned):
    finished = bcv.Candidate(logged(D, 3.0), back_transform=pm.math.exp)
    results = {"finished": bcv.cross_validate(finished, **RUN), "weak": tuned.results["scale=0.1"]}
    comparison = bcv.Comparison(results)
    with pytest.raises(bcv.BayesCVError, match="weight to 'finished'") as refusal:
        comparison.predict(NEW)
    cures = re.findall(r"with (\S.*?\.predict\(new\))", str(refusal.value))
    assert len(cures) == 2
    for cure in cures:
        table = eval(cure, {"bayescv": bcv, "comparison": comparison, "new": NEW})
        assert_normal(np.log(table.loc["new county"]), *log_prediction(2.5, 0.1))


@pytest.mark.parametrize(
    ("new", "message"),
    [
        (NEW[["county"]], "lacks 'x'"),
        (NEW.assign(x=[np.nan, 1]), "NaN at row"),
        (NEW.iloc[:0], "at least one row"),
        (NEW.to_numpy(), "DataFrame"),
    ],
)
def test_bad_new_data_are_refused_by_name(tuned, new, message):
    with pytest.raises(bcv.BayesCVError, match=f"Model 'scale=.*{message}"):
        tuned.predict(new)


def test_a_new_level_of_a_sum_to_zero_effect_is_refused():
    def contrasts(d):
        codes, counties = pd.factorize(d.county)
        with pm.Model() as model:
            effects = pm.ZeroSumNormal("effects", shape=len(counties))
            pm.Normal("y", effects[codes], observed=d.y)
        return model

    with pytest.raises(bcv.BayesCVError, match="sum to zero"):
        with_new_rows(read(contrasts, D), NEW)
    with pytest.raises(bcv.BayesCVError, match="Pass a function"):
        with_new_rows(read(contrasts(D)), NEW)


def test_new_rows_keep_repeated_labels_that_the_function_reads():
    by_year = D.set_axis(2000 + np.arange(24) // 3)
    reading = read(lambda d: line(d.index - 2000, d.y), by_year)
    longer = with_new_rows(reading, pd.DataFrame(index=[2010]))
    assert list(longer.data.index) == [*by_year.index, 2010]


def test_a_saved_or_pickled_result_says_that_it_has_no_fit(tuned, tmp_path):
    tuned.save(tmp_path / "tuned.nc")
    pickled = pickle.loads(pickle.dumps(tuned.results[tuned.best]))
    for result in (bcv.load(tmp_path / "tuned.nc").results[tuned.best], pickled):
        with pytest.raises(bcv.BayesCVError, match="not saved"):
            result.trace  # noqa: B018

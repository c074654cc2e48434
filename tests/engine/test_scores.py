"""The engine's numbers, against closed forms."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import special, stats
from sklearn.model_selection import ShuffleSplit, TimeSeriesSplit

import bayescv as bcv
from bayescv.engine.estimators import psis
from bayescv.engine.estimators.importance import smooth, variance_and_unseen_bias
from bayescv.engine.sources import PreparedModel
from bayescv.records import quantile_levels
from tests.engine.calibration import KINDS, calibrate
from tests.engine.stand_ins import (
    Bounded,
    Counts,
    Linear,
    overdispersed,
    random_effects,
    regression,
    run,
)

N = 30
GROUPS = np.arange(N) % 6
DESIGNS = {
    "leave-one-out": None,
    "subsample": bcv.LeaveOneOut(subsample=7),
    "k-fold": bcv.KFold(5),
    "repeated": bcv.KFold(3, repeats=2),
    "stratified": bcv.KFold(3, stratify=GROUPS % 2),
    "grouped k-fold": bcv.KFold(3, groups=GROUPS),
    "groups": bcv.LeaveGroupOut(GROUPS),
    "groups in folds": bcv.LeaveGroupOut(GROUPS, folds=2),
    "holdout": bcv.Holdout(np.arange(22, N)),
    "future": bcv.LeaveFutureOut(10),
    "windows": bcv.LeaveFutureOut(10, horizon=3, step=2, gap=1),
    "rolling": bcv.LeaveFutureOut(10, window=10, step=3, time=np.arange(N) // 2),
    "overlapping splitter": ShuffleSplit(3, test_size=0.5, random_state=0),
    "time series splitter": TimeSeriesSplit(3),
    "pairs": [(np.arange(10), np.array([15, 29])), (np.arange(5, 25), np.array([0]))],
}


def assert_right(result, truth):
    errors = result.pointwise.elpd.to_numpy() - truth
    assert result.reliable
    assert result.mcse <= 0.5
    assert abs(errors.sum()) < 4 * result.mcse
    assert (np.abs(errors) < 5 * result.pointwise.mcse + 1e-3).all()


@pytest.mark.parametrize("method", ["auto", "exact"])
@pytest.mark.parametrize("design", DESIGNS)
def test_every_design_matches_the_closed_form_with_a_gross_outlier(design, method):
    model = regression(1, N, outlier=25)
    result = run(model, DESIGNS[design], method=method)
    assert_right(result, model.truth(result.record.plan))
    (held_out,) = result.record.held_out
    np.testing.assert_array_equal(held_out.row, result.record.plan.scored.values)


@pytest.mark.parametrize("method", ["auto", "exact"])
def test_counts_far_too_dispersed_for_the_model_need_tempering(method):
    model = Counts([*overdispersed(2, 20).y, 900])
    result = run(model, method=method)
    truth = model.truth(result.record.plan)
    assert_right(result, truth)
    assert result.folds.beta.between(0, 1, inclusive="neither").any()
    assert result.pointwise.elpd_psis.sum() - truth.sum() > 20
    assert result.pointwise.pareto_k.iloc[-1] > 0.7
    assert not run(model, method="psis").reliable


def test_auto_removes_the_bias_of_rows_that_pass_with_a_latent_value_each():
    model = random_effects(0, groups=40, each=1)
    model.prior_sd = 2.0
    assert_right(run(model), model.left_out()[0])


@pytest.mark.parametrize("prior_sd", [1.0, 1.3])
def test_auto_leaves_no_bias_beyond_its_mcse_at_moderate_leverage(prior_sd):
    """The mean of the standardised errors has a standard error of 1 / sqrt(seeds)."""
    standardised = []
    for seed in range(6):
        model = random_effects(seed, groups=40, each=1)
        model.prior_sd = prior_sd
        result = run(model, seed=seed)
        standardised.append((result.elpd - model.left_out()[0].sum()) / result.mcse)
    assert abs(np.mean(standardised)) < 3 / np.sqrt(6)


@pytest.mark.parametrize("leverage", [0.3, 0.4, 0.5, 0.6])
def test_the_sixth_power_of_the_leverage_covers_the_bias_of_psis(leverage):
    """This is the simulation behind `importance.variance_and_unseen_bias`."""
    rng, prior_variance = np.random.default_rng(0), leverage / (1 - leverage)
    y = rng.normal(0, np.sqrt(1 + prior_variance), 1500)
    draws = leverage * y + np.sqrt(leverage) * rng.standard_normal((4000, len(y)))
    log_weights = 0.5 * (y - draws) ** 2 + 0.5 * np.log(2 * np.pi)
    variance, expected = variance_and_unseen_bias(log_weights)
    errors, passed = [], []
    for unit in np.flatnonzero(variance <= 0.25):
        smoothed = smooth(log_weights[:, unit])
        if not smoothed.has_failed:
            score = special.logsumexp(smoothed.log_weights - log_weights[:, unit])
            errors.append(score - stats.norm.logpdf(y[unit], 0, np.sqrt(1 + prior_variance)))
            passed.append(unit)
    noise = 3 * stats.sem(errors)
    assert expected[passed].mean() / 4 - noise < np.mean(errors) < expected[passed].mean() + noise


def test_auto_refits_nothing_on_a_plain_regression_and_exact_refits_everything():
    model = regression(3, n=300)
    assert run(model).record.n_refitted == 0
    assert run(regression(3), method="exact").record.n_refitted == 20


def test_streaming_gives_the_numbers_of_smoothing_every_unit(monkeypatch):
    model = regression(3, n=300, outlier=6)
    smoothed = run(model)
    monkeypatch.setattr(psis, "_ALWAYS_SMOOTHED", 0)
    streamed = run(model)
    assert streamed.pointwise.pareto_k.isna().mean() > 0.5
    np.testing.assert_allclose(streamed.pointwise.elpd, smoothed.pointwise.elpd, atol=1e-3)
    assert streamed.mcse == pytest.approx(smoothed.mcse, rel=0.3)


@pytest.mark.parametrize(("tolerance", "is_thinned"), [(0.5, True), (0.1, False)])
def test_large_data_use_fewer_draws_only_within_the_tolerance(monkeypatch, tolerance, is_thinned):
    model = regression(3, n=1000)
    monkeypatch.setattr(psis, "_ALWAYS_SMOOTHED", 0)
    whole = run(model, tolerance=tolerance)
    monkeypatch.setattr(psis, "LARGE_DATA", 10)
    result = run(model, tolerance=tolerance)
    assert (result.elpd != whole.elpd) == is_thinned
    assert abs(result.elpd - model.left_out()[0].sum()) < 4 * result.mcse


def test_forecasts_carry_weights_between_refits():
    model = regression(4, n=120)
    result = run(model, bcv.LeaveFutureOut(30))
    assert len(result.folds) < 20
    assert_right(result, model.truth(result.record.plan))


class Spiked(Linear):
    """The likelihood of row 40 is nearly flat, but has a tail of index 1.2 in the slope."""

    def log_likelihood(self, draws, rows):
        centre, factor = self.posterior((np.arange(len(self.y)) < 40).astype(float))
        level = special.ndtr((draws[:, 1:] - centre[1]) * factor[1, 1])
        spike = np.log1p(1e-4 * np.maximum(level, 1e-12) ** -1.2)
        return np.where(rows == 40, spike, super().log_likelihood(draws, rows))


def test_a_fit_is_not_carried_by_weights_that_are_even_but_heavy_tailed():
    plain = regression(4, n=43)
    result = run(Spiked(plain.x, plain.y), bcv.LeaveFutureOut(40))
    assert list(result.pointwise.method[:2]) == ["refit", "refit"]


@pytest.mark.parametrize(
    ("method", "cv"), [("exact", None), ("auto", None), ("auto", bcv.KFold(5))]
)
def test_held_out_means_quantiles_and_their_errors(method, cv):
    model = regression(5, n=40, outlier=5)
    record = run(model, cv, method=method).record
    (found,) = record.held_out
    mean, sd = np.zeros((2, 40))
    for i, row in enumerate(found.row):
        centre, factor = model.posterior(
            record.plan.train(record.plan.fold[found.scoring[i]]) * 1.0
        )
        mean[i] = model.x[row] @ centre
        sd[i] = np.sqrt(1 + (np.linalg.solve(factor.T, model.x[row]) ** 2).sum())
    z = (found.expectation[:, 0] - mean) / np.sqrt((found.deviations[..., 0] ** 2).mean(axis=1))
    assert 0.3 < np.sqrt(np.mean(z**2)) < 2.5
    levels = quantile_levels(found.offsets.shape[1])
    reached = stats.norm.cdf(found.median[:, None] + found.offsets, mean[:, None], sd[:, None])
    noise = np.sqrt(levels * (1 - levels) / found.ess[:, None])
    assert (np.abs(reached - levels) < 6 * noise).all()
    assert (
        np.abs(found.pit[:, 0] - stats.norm.cdf(found.y, mean, sd)) < 3 / np.sqrt(found.ess)
    ).all()


@pytest.mark.parametrize("top", [1.02, 1.15])
def test_a_row_that_bounds_the_parameter_is_found_and_refitted(top):
    model = Bounded([*np.random.default_rng(0).uniform(size=29), top])
    result = run(model)
    assert_right(result, model.truth(result.record.plan))
    psis = run(model, method="psis").pointwise
    assert psis.pareto_k.iloc[-1] < 0.7
    assert list(psis.index[~psis.reliable]) == [29]


class Steep(Linear):
    """Row 0 says only that its own parameter is positive, by a steep but finite wall."""

    def __init__(self):
        super().__init__(np.eye(2)[[0, 1, 1, 1, 1, 1]], np.zeros(6), prior_sd=1.0)

    def from_normal(self, z, weights):
        rest = super().from_normal(z, weights * (np.arange(6) > 0))
        return np.column_stack([np.abs(z[:, 0]) if weights[0] else z[:, 0], rest[:, 1]])

    def log_likelihood(self, draws, rows):
        return np.where(
            rows == 0, np.minimum(1e6 * draws[:, :1], 0), super().log_likelihood(draws, rows)
        )


def test_a_row_that_is_a_steep_wall_is_refitted_although_its_likelihood_never_varies():
    first = run(Steep()).pointwise.iloc[0]
    assert first.elpd_psis == 0
    assert abs(first.elpd - np.log(0.5)) < 4 * first.mcse


@pytest.mark.parametrize("cv", [None, bcv.KFold(5)])
def test_a_bound_that_no_refit_reaches_is_unreliable(cv):
    result = run(Bounded([*np.random.default_rng(0).uniform(size=29), 5]), cv)
    assert list(result.pointwise.index[~result.pointwise.reliable]) == [29]
    assert "unit 29" in result.record.run.problems[0]


@pytest.mark.parametrize("method", ["auto", "exact"])
@pytest.mark.parametrize("cv", [None, bcv.KFold(4)])
def test_a_row_with_no_density_scores_minus_infinity_and_spoils_no_other(cv, method):
    y = np.array([*np.random.default_rng(0).uniform(size=10), 1, 1, -3])
    result = run(Bounded(y), cv, method=method)
    assert list(np.isinf(result.pointwise.elpd)) == [False] * 12 + [True]
    assert np.isfinite(result.mcse)
    assert "row 12" in result.record.run.notes[-1]
    assert len(result.record.held_out[0].y) == 13


def test_tolerance_is_met_or_the_result_says_that_it_was_not():
    model = regression(6, n=8)
    assert run(model, method="exact").mcse > 0.02 >= run(model, method="exact", tolerance=0.02).mcse
    capped = run(model, method="exact", tolerance=1e-5)
    assert "short of the tolerance" in capped.record.run.notes[0]
    assert capped.folds.draws.sum() < 1_000_000


def test_a_holdouts_test_rows_reach_no_fit():
    model, cv = regression(7), bcv.Holdout(np.arange(15, 20))
    changed = Linear(model.x, model.y + 0.5 * (np.arange(20) >= 15))
    before, after = (run(each, cv).predictions["mean"] for each in (model, changed))
    np.testing.assert_array_equal(before, after)


def test_mcse_is_of_the_size_of_the_real_error():
    """A quick twin of the study of 200 problems of each kind, with 120 problems in all."""
    kinds = [kind for kind in KINDS if "exact" in kind or "draws" in kind or "holdout" in kind]
    covered, ratios = np.transpose([calibrate(kind, 30) for kind in kinds])
    assert covered.mean() >= 0.88
    # With 30 problems, one kind's ratio has an error of 13%.
    assert ratios.mean() >= 0.8
    assert ((ratios > 0.6) & (ratios < 2)).all()


@pytest.mark.parametrize("cv", [None, bcv.LeaveOneOut(subsample=20)])
def test_p_eff_of_a_well_specified_line_is_its_two_parameters(cv):
    """Its true value for these data is the sum of leverage times squared residual."""
    model = regression(8, n=5_000)
    centre, factor = model.posterior(np.ones(len(model.y)))
    leverage = (np.linalg.solve(factor.T, model.x.T) ** 2).sum(axis=0)
    truth = leverage @ (model.y - model.x @ centre) ** 2
    # It rests on 1,000 draws, which give it a standard error of about 0.07.
    assert run(model, cv).record.p_eff == pytest.approx(truth, abs=0.25)


class TwoResponses(Linear):
    """Each row has a second response, from the same mean, which is held out but not scored."""

    withholds = True

    def __init__(self, x, y, other):
        super().__init__(x, y)
        self.other = Linear(x, other)
        self.both = Linear(np.vstack([x, x]), np.append(y, other))

    def sample(self, target, *arguments):
        return self.both.sample(replace(target, train=np.tile(target.train, 2)), *arguments)

    def evaluate(self, draws, target, units):
        own, other = (
            super().evaluate(draws, target, units),
            self.other.evaluate(draws, target, units),
        )
        return replace(own, known=own.known + other.known, withheld=other.scores)


@pytest.mark.parametrize("method", ["auto", "exact"])
def test_an_unscored_response_is_held_out_with_its_row(method):
    base = regression(9, n=12, outlier=6)
    model = TwoResponses(base.x, base.y, base.y + np.random.default_rng(0).normal(size=12))
    truth = []
    for row in range(12):
        train = np.tile(np.arange(12) != row, 2)
        with_score = train | (np.arange(24) == row)
        truth.append(model.both.log_evidence(with_score) - model.both.log_evidence(train))
    assert_right(run(model, method=method), np.array(truth))


class Shifted(Linear):
    """The second predictor is the fold's own, made from its training rows."""

    def at(self, data):
        return Linear(np.column_stack([self.x[:, 0], data["x"]]), self.y)

    def sample(self, target, *arguments):
        return self.at(target.data).sample(target, *arguments)

    def evaluate(self, draws, target, units):
        return self.at(target.data).evaluate(draws, target, units)


@pytest.mark.parametrize("cv", [None, bcv.KFold(4)])
def test_each_fold_is_scored_with_the_data_prepared_from_its_own_training_rows(cv):
    base = regression(10, n=12, outlier=8)
    model = Shifted(base.x, base.y)

    def prepare(train):
        return {"x": base.x[:, 1] + (base.y - base.y[train].max()) ** 2 / 50}

    result = run(model, cv, source=PreparedModel(model, prepare))
    plan = result.record.plan
    by_fold = [model.at(prepare(plan.train(fold))).truth(plan) for fold in range(plan.n_folds)]
    truth = np.array(by_fold)[result.pointwise.fold, np.arange(12)]
    assert_right(result, truth)
    assert abs(truth.sum() - model.at(prepare(np.ones(12, bool))).truth(plan).sum()) > 1


def test_a_score_that_rests_on_a_vague_prior_gets_a_note():
    model, by_group = random_effects(0, groups=4, each=3), bcv.LeaveGroupOut(np.arange(12) // 3)
    assert not run(model, by_group).record.run.notes
    model.prior_sd = 100.0
    assert "rest on a vague prior" in run(model, by_group).record.run.notes[0]


def test_repeats_that_share_their_draws_do_not_shrink_a_units_error():
    model, rows = regression(0, n=40), np.arange(40)
    folds = [(rows[rows % 10 != k], rows[rows % 10 == k]) for k in range(10)]
    once, thrice = (run(model, folds * n, method="psis").pointwise for n in (1, 3))
    np.testing.assert_allclose(thrice[["elpd", "mcse"]], once[["elpd", "mcse"]])

"""Integration along a unit's own directions, against closed forms."""

from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

import bayescv as bcv
from bayescv.engine.estimators.integration.averaging import Piece, RatioAverages
from bayescv.engine.estimators.integration.layout import Ratios
from bayescv.engine.estimators.integration.lines import IntegrationTask
from bayescv.engine.estimators.integration.rounds import antithetic_rounds
from bayescv.engine.monte_carlo import variance
from bayescv.engine.sources import PreparedModel
from tests.engine import integrable
from tests.engine.stand_ins import run
from tests.engine.test_workers import assert_same

GROUPS = np.arange(36) // 3
each_latent_model = pytest.mark.parametrize(
    "make", [integrable.random_walk, integrable.wide, integrable.growth_curves]
)


def errors(model, result):
    return result.pointwise.elpd.to_numpy() - model.truth(result.record.plan)


@each_latent_model
def test_rows_that_psis_cannot_serve_are_integrated(make):
    model = make(0)
    result = run(model)
    assert result.reliable
    assert (result.pointwise.method == "integrated").mean() > 0.8
    assert abs(errors(model, result).sum()) < 4 * result.mcse
    assert set(run(model, method="exact").pointwise.method) == {"bridge"}
    assert set(run(model, method="psis").pointwise.method) == {"psis"}


@each_latent_model
def test_held_out_means_and_intervals_match_the_closed_form(make):
    model = make(1)
    result, mean, sd = run(model), model.left_out()[1], model.predictive_sd()
    # A row is predicted from 2,560 points, which give a mean and a 5% point this well.
    assert np.abs((result.predictions["mean"] - mean) / sd).max() < 4 / np.sqrt(2560)
    bounds = (result.quantiles([0.05, 0.95]).to_numpy()[:, -2:].astype(float) - mean[:, None]) / sd[
        :, None
    ]
    missed = bounds - stats.norm.ppf([0.05, 0.95])
    assert np.abs(missed).max() < 4 * 2.1 / np.sqrt(2560)
    assert np.abs(missed.mean(axis=0)).max() < 4 * 2.1 / np.sqrt(2560 * len(mean))


@pytest.mark.parametrize(("folds", "n_fits"), [(None, 1), (3, 4)])
def test_held_out_groups_need_no_fits_of_their_own(folds, n_fits):
    model = integrable.growth_curves(2)
    result = run(model, bcv.LeaveGroupOut(GROUPS, folds=folds), tolerance=0.1)
    assert len(result.folds) == n_fits
    assert abs(errors(model, result).sum()) < 4 * result.mcse


def test_a_group_keeps_every_direction_when_the_fit_passes_through_its_rows():
    """The first group's outer rows are moved onto the fitted line, so they have no slope there."""
    model = integrable.growth_curves(0)
    for _ in range(500):
        model.y[[0, 2]] = model.x[[0, 2]] @ model.posterior(np.ones(36))[0]
        model.y[1] = model.y[[0, 2]].mean() + 4
    result = run(model, bcv.LeaveGroupOut(GROUPS))
    assert set(result.pointwise.method) == {"integrated"}
    assert abs(errors(model, result).sum()) < 4 * result.mcse


@pytest.fixture
def routes(monkeypatch):
    """The kinds of lattice that have been used."""
    used = set()
    for name in ("_on_one_lattice", "_on_own_lattices"):

        def noted(*arguments, name=name, method=getattr(IntegrationTask, name)):  # noqa: B008
            used.add(name)
            return method(*arguments)

        monkeypatch.setattr(IntegrationTask, name, noted)
    return used


@each_latent_model
def test_normal_lines_need_no_lattice(routes, make):
    assert "integrated" in set(run(make(0), predicts=False).pointwise.method)
    assert not routes


@pytest.mark.parametrize(
    ("each", "level", "route"), [(2, 1.0, "_on_one_lattice"), (1, 3.0, "_on_own_lattices")]
)
def test_counts_are_summed_on_the_lattice_that_suits_their_leverage(routes, each, level, route):
    model = integrable.counts_in_groups(0, each=each, level=level)
    result = run(model)
    assert route in routes
    is_integrated = result.pointwise.method == "integrated"
    assert is_integrated.mean() >= 0.3
    assert (np.abs(errors(model, result)) < 4 * result.pointwise.mcse + 1e-3).all()


class Counted(integrable.Latent):
    n_points = 0

    def prior_terms(self, draws):
        self.n_points += len(draws)
        return super().prior_terms(draws)


def test_groups_with_effects_of_their_own_move_in_the_same_evaluations(monkeypatch):
    def count(groups):
        x = np.repeat(3 * np.eye(groups), 2, axis=0)
        model = Counted(x, integrable.latent(x, 0).y)
        monkeypatch.setattr(model, "log_prior", lambda draws: -0.5 * (draws**2).sum(axis=1))
        result = run(model, bcv.LeaveGroupOut(np.arange(2 * groups) // 2))
        assert set(result.pointwise.method) == {"integrated"}
        return model.n_points

    assert count(120) < 1.5 * count(20)


@pytest.mark.parametrize(
    "make", [integrable.outlier_that_moves_the_scale, integrable.mixture, integrable.horseshoe]
)
@pytest.mark.parametrize("seed", range(3))
def test_a_unit_that_moves_more_than_its_directions_is_handed_on(make, seed):
    model = make(seed)
    result = run(model, seed=seed)
    assert result.reliable
    assert "bridge" in set(result.pointwise.method)
    assert abs(errors(model, result).sum()) < 4 * result.mcse


@pytest.mark.parametrize("seed", [432, 672, 1129, 1328])
def test_skewed_ratios_are_handed_on_where_pareto_k_misses_their_tail(seed):
    """In these problems every k is under 0.7, and yet integration is 0.6 to 0.9 nats too high."""
    model = integrable.horseshoe(seed)
    result = run(model, seed=seed)
    assert abs(errors(model, result).sum()) < 4 * result.mcse


@pytest.mark.parametrize(
    "cv", [None, bcv.LeaveGroupOut(GROUPS), bcv.LeaveGroupOut(GROUPS, folds=3)]
)
def test_neither_jobs_nor_a_resume_changes_the_numbers(tmp_path, cv):
    model = integrable.growth_curves(3)
    whole = run(model, cv, tolerance=0.1, checkpoint=tmp_path)
    assert "integrated" in set(whole.pointwise.method)
    for path in sorted(tmp_path.glob("*.fit"))[::2]:
        path.unlink()
    assert_same(whole, run(model, cv, tolerance=0.1, checkpoint=tmp_path))
    assert_same(whole, run(model, cv, tolerance=0.1, jobs=3))


@pytest.mark.parametrize(
    ("cv", "method"),
    [(None, "auto"), (None, "exact"), (bcv.KFold(3), "auto"), (bcv.Holdout(0.3), "auto")],
)
def test_a_run_that_needs_no_predictions_makes_none_and_keeps_its_scores(monkeypatch, cv, method):
    model = integrable.growth_curves(4)
    whole = run(model, cv, method=method)
    monkeypatch.setattr(model, "forecast", None)
    frugal = run(model, cv, method=method, predicts=False)
    np.testing.assert_array_equal(frugal.pointwise.elpd, whole.pointwise.elpd)


@pytest.mark.parametrize("cv", [bcv.KFold(4), bcv.Holdout(0.3)])
def test_a_held_out_class_with_a_uniform_prior_is_summed_over(cv):
    model = integrable.Classes(np.random.default_rng(0).normal(1.5, 2, 20))
    result = run(model, cv, tolerance=0.01)
    truth = np.log(stats.norm.pdf(model.y[:, None], [0, 3]).mean(axis=1))
    is_summed = (result.pointwise.method == "integrated").to_numpy()
    assert is_summed.mean() > 0.8
    rows = result.pointwise.index[is_summed]
    np.testing.assert_allclose(result.pointwise.elpd[rows], truth[rows])


def test_blocks_are_not_used_in_a_fold_whose_data_group_the_rows_otherwise():
    model = integrable.Regrouped(np.random.default_rng(0).normal(0, 2, 24))
    source = PreparedModel(model, lambda train: {"pairing": np.array(not train.all())})
    result = run(model, bcv.KFold(4), source=source, tolerance=0.05)
    assert result.reliable
    assert abs(errors(model.models[1], result).sum()) < 4 * result.mcse


def test_the_bias_of_stopping_early_does_not_add_up_over_many_units():
    """Each row has a latent value that is not integrated, as in a sum over a discrete parameter."""
    rng, leverage, n = np.random.default_rng(0), 0.3, 1000
    marginal = stats.norm(0, (1 - leverage) ** -0.5)
    y = marginal.rvs(n, random_state=rng)

    def ratios(draws, units):
        latent = rng.normal(leverage * y[units], np.sqrt(leverage), (len(draws), len(units)))
        return Ratios(-stats.norm.logpdf(y[units], latent), np.zeros_like(latent), (), len(draws))

    def divide(draws, units, is_first):
        return [Piece(draws, units, partial(ratios, draws, units))]

    fit, rounds = SimpleNamespace(kept_draws=range(4000)), antithetic_rounds(np.zeros(4000), rng)
    averages = RatioAverages(fit, np.arange(n), rounds, divide, 1)
    averages.begin(np.arange(n))
    while averages.is_behind:
        for make in averages.tasks(0):
            averages.add(make(), False)
    is_served, average = ~averages.has_failed, averages.average
    assert is_served.mean() > 0.9
    error = (average.values - marginal.logpdf(y))[is_served].sum()
    assert abs(error) < 3 * np.sqrt(variance(average.errors[is_served].sum(axis=0)))


@pytest.mark.parametrize("sd", [0.5, 1])
def test_a_sum_does_not_serve_rows_that_move_continuous_values_of_their_own(sd):
    marginal = stats.norm(0, np.hypot(1, sd))
    models = [integrable.LatentWithSwitch(marginal.rvs(200, random_state=s), sd) for s in range(2)]
    results = [run(model, seed=seed) for seed, model in enumerate(models)]
    error = sum(r.elpd - marginal.logpdf(m.y).sum() for r, m in zip(results, models, strict=True))
    assert abs(error) < 4 * np.linalg.norm([result.mcse for result in results])

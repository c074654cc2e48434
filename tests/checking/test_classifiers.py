"""AUC, calibration and net benefit, against direct computation."""

from dataclasses import replace

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import special, stats
from sklearn.metrics import roc_auc_score

import bayescv as bcv
from bayescv.checking.pairs import events_of, reweighted_pairs
from bayescv.records import Censoring, Response
from bayescv.records.exact import fits_table
from bayescv.report.plots.classifiers import calibration
from tests.checking.regressions import cross_validated, simulate
from tests.comparison import builders

pytestmark = pytest.mark.filterwarnings("error")


def in_folds(y, chances, cv=None):
    """A result with these held-out probabilities, by default in one fold of all but a few rows."""
    plan = builders.plan_of(len(y), cv or [([0, 1], range(2, len(y)))])
    rows = plan.scored.values
    both = np.column_stack([1 - chances, chances])[rows]
    held_out = builders.classes(y[rows], both, "binary", row=rows, scoring=plan.scored.owners)
    fields = {"held_out": (held_out,), "observed": builders.observed(y)}
    fields["folds"] = fits_table(plan, np.arange(plan.n_folds), ess=np.inf, seconds=0.0)
    return builders.scored(np.zeros(plan.n_units), plan, **fields)


@pytest.fixture(scope="module")
def sample():
    rng = np.random.default_rng(0)
    chances = special.expit(rng.normal(size=402))
    return 1.0 * (rng.random(402) < chances), chances


def test_auc_and_its_paired_error_are_delongs(sample):
    y, chances = sample
    models = {"exact": chances, "coarse": chances.round(1)}
    comparison = bcv.Comparison({name: in_folds(y, p) for name, p in models.items()})
    table, signs = comparison.auc(), {}
    for name, p in models.items():
        assert table.loc[name, "auc"] == pytest.approx(roc_auc_score(y[2:], p[2:]))
        signs[name] = (np.sign(p[2:][y[2:] == 1, None] - p[2:][y[2:] == 0]) + 1) / 2
        curve = comparison.plot("roc", model=name).axes[0].lines[1].get_xydata()
        assert np.trapezoid(*curve.T[::-1]) == pytest.approx(table.loc[name, "auc"], abs=0.002)

    def delong(won):
        return np.sqrt(sum(won.mean(axis=a).var(ddof=1) / won.shape[1 - a] for a in (0, 1)))

    assert comparison.results["exact"].auc().se == pytest.approx(delong(signs["exact"]), 0.01)
    assert table["diff_se"].max() == pytest.approx(delong(signs["exact"] - signs["coarse"]), 0.01)


def test_the_empty_model_has_an_auc_of_a_half_in_folds(sample):
    y, cv = sample[0], bcv.KFold(10)
    plan, chances = builders.plan_of(len(y), cv), np.empty(len(y))
    for fold in range(10):
        chances[plan.test_rows(fold)] = y[plan.train(fold)].mean()
    assert roc_auc_score(y, chances) < 0.47
    result = in_folds(y, chances, cv)
    assert result.auc().value == 0.5
    assert np.isnan(result.calibration().loc["slope", "value"])


def test_reweighting_orders_pairs_as_refits_do():
    """Two groups with their own rates have a beta posterior, so every refit is in closed form."""
    group, y = np.repeat([0, 1], 12), np.r_[np.arange(12) < 5, np.arange(12) < 6] * 1.0
    hits, rng = np.bincount(group, y), np.random.default_rng(0)
    chances = rng.beta(1 + hits, 13 - hits, (4000, 2))[:, group]
    events = events_of(
        cross_validated(simulate(0, "binary", 24).assign(y=y), "binary").record, None, None, ""
    )
    pairs = reweighted_pairs(events, chances, -np.log(np.where(y, chances, 1 - chances)))
    for i in np.flatnonzero(y):
        mine, others = hits[group[i]] / 13, group[y == 0] != group[i]
        theirs = (1 + hits[1 - group[i]]) / 13
        assert pairs.tied[i] >= np.sum(~others)
        if mine != theirs:
            assert pairs.concordant[i] == others.sum() * (mine > theirs)
    with pytest.raises(bcv.BayesCVError, match=r"move the posterior too far.*KFold"):
        reweighted_pairs(events, chances, 30 * rng.normal(size=chances.shape))


def test_auc_at_a_time_is_not_moved_by_censoring():
    rng = np.random.default_rng(0)
    scale = np.exp(rng.normal(size=4002))
    event, limit = rng.exponential(scale), rng.exponential(2, 4002)
    y, plan = np.minimum(event, limit), builders.plan_of(4002, [([0, 1], range(2, 4002))])
    limits = np.column_stack([np.full(4002, -np.inf), np.where(limit < event, y, np.inf)])
    response = Response("y", "continuous", censoring=Censoring(limits[:, None], True))
    held_out = builders.numbers(y[2:], stats.expon(scale=scale[2:]), row=np.arange(2, 4002))
    result = builders.scored(np.zeros(4000), plan, held_out=(replace(held_out, response=response),))
    auc = result.auc(time=1)
    assert abs(auc - roc_auc_score(event[2:] <= 1, -scale[2:])) < 2 * auc.se < 0.02
    benefit = bcv.Comparison({"m": result}).net_benefit([0], time=1)
    assert benefit.loc[0, "treat all"] == pytest.approx(np.mean(event <= 1), abs=0.02)


def test_net_benefit_is_the_prevalence_less_the_matching_cost(sample):
    y, chances = sample
    comparison = bcv.Comparison({"model": in_folds(y, chances, bcv.KFold(5, repeats=2))})
    for t, row in comparison.net_benefit([0.1, 0.35, 0.8]).iterrows():
        cost = comparison.results["model"].expected_loss(bcv.CostMatrix([[0, t / (1 - t)], [1, 0]]))
        assert row["model"] == pytest.approx(y.mean() - cost)
        assert row["treat all"] == pytest.approx(y.mean() - (1 - y.mean()) * t / (1 - t))


def test_calibration_finds_a_known_slope_and_intercept():
    rng = np.random.default_rng(0)
    odds = rng.normal(size=5000)
    y = 1.0 * (rng.random(5000) < special.expit(odds))
    for claimed, term, truth in [(2 * odds, "slope", 0.5), (odds - 1, "intercept", 1)]:
        value, se = in_folds(y, special.expit(claimed)).calibration().loc[term]
        assert abs(value - truth) < 3 * se < 0.12
    x, share = in_folds(y, special.expit(odds - 1)).plot("calibration").axes[0].lines[0].get_data()
    np.testing.assert_allclose(share, special.expit(special.logit(x) + 1), atol=0.08)


def test_a_weak_model_does_not_look_miscalibrated():
    flagged = 0
    for seed in range(40):
        result = cross_validated(simulate(seed, "binary", 200, 0.1), "binary", ["x0"])
        value, se = result.calibration().loc["slope"]
        flagged += abs(value - 1) > 1.96 * se
    assert flagged <= 4


def test_a_calibration_plot_names_the_event_and_refuses_two():
    def named(y, classes):
        result = in_folds(y, np.where(y, 0.6, 0.3) + np.arange(len(y)) % 7 / 100)
        (own,) = result.record.held_out
        own = replace(own, response=replace(own.response, classes=classes))
        return bcv.CVResult(replace(result.record, held_out=(own,)))

    y = np.arange(60) % 2
    male, female = named(y, ("female", "male")), named(1 - y, ("male", "female"))
    assert male.plot("calibration").axes[0].get_xlabel().endswith("of 'male'")
    records = {"a": male.record, "b": female.record}
    with pytest.raises(bcv.BayesCVError, match="different classes as the event"):
        calibration(Figure().subplots(), records)


def test_bad_input_is_named(sample):
    y, chances = sample
    comparison = bcv.Comparison({"model": in_folds(y, chances)})
    numeric = builders.predicting(builders.numbers(chances, stats.norm()))
    left_out = cross_validated(simulate(0, "binary"), "binary")
    for call, words in [
        (numeric.auc, "needs two classes, and 'y' is continuous"),
        (numeric.calibration, "needs two classes"),
        (in_folds(0 * y, chances).auc, "all of one class"),
        (lambda: comparison.auc(time=1), "time= is for times to an event"),
        (lambda: comparison.net_benefit([0.5, 20]), "thresholds= must be probabilities"),
        (lambda: comparison.net_benefit([np.nan]), "thresholds= must be probabilities"),
        (left_out.auc, "saved with no pairs.*KFold"),
        (in_folds(y, chances, [([0, 1], [2]), ([0, 1], [3])]).auc, "one class|no fold"),
    ]:
        with pytest.raises(bcv.BayesCVError, match=words):
            call()


def test_the_report_and_the_plots_draw_every_model(sample, tmp_path):
    y, chances = sample
    comparison = bcv.Comparison({"a": in_folds(y, chances), "b": in_folds(y, chances**2)})
    for kind in ("roc", "calibration", "decision"):
        labels = comparison.plot(kind).axes[0].get_legend_handles_labels()[1]
        assert {label[0] for label in labels[:2]} == {"a", "b"}
    comparison.report(tmp_path / "report.html")
    assert 'alt="Held-out ROC curve"' in (tmp_path / "report.html").read_text()

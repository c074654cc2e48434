import numpy as np
import pytest
from scipy import stats

from bayescv.results import Comparison
from bayescv.splits import LeaveFutureOut, LeaveGroupOut
from tests.comparison.builders import compared, plan_of, scored
from tests.comparison.simulations import decisive_rates


def gains(n, total, se):
    """Differences with exactly this sum and standard error."""
    return total / n + stats.zscore(stats.norm.ppf((np.arange(n) + 0.5) / n), ddof=1) * se / n**0.5


def against_zero(gain, **options):
    return Comparison({"new": scored(gain, **options), "old": scored(np.zeros(len(gain)))})


def test_noise_predictors_rarely_win_and_a_real_one_does():
    losses = ("log", "squared")
    assert max(decisive_rates(100, 0, 20, losses).values()) <= 0.1
    assert min(decisive_rates(100, 1, 20, losses).values()) >= 0.9


def test_a_consistent_lead_on_eighteen_groups_is_decisive():
    plan = plan_of(180, LeaveGroupOut(np.repeat(np.arange(18), 10)))
    comparison = compared({"new": gains(18, 45, 12), "old": np.zeros(18)}, plan)
    assert comparison.decisive
    assert "45.0 nats (se 12.0)" in comparison.verdict
    assert f"{np.exp(45 / 18):.2f} for each group" in comparison.verdict
    assert f"{np.exp(45 / 180):.2f} for each row" in comparison.verdict


@pytest.mark.parametrize(
    ("gain", "options", "reason"),
    [
        (gains(200, 3, 0.2), {}, "small (under 4 nats)"),
        (gains(200, 15, 10), {}, "sampling noise"),
        (gains(8, 100, 5), {}, "8 rows are too few to trust"),
        (gains(20, 25, 10), {}, "20 rows are too few for a lead of this size"),
        (np.append(np.full(199, 0.1), 20.5), {}, "one row (199) supplies most"),
        (gains(200, 10, 1), {"mcse": 6.0}, "Monte Carlo error (6.0) could reverse"),
        (gains(200, 50, 5), {"reliable": False}, "'new' are unreliable"),
    ],
)
def test_each_doubt_is_named(gain, options, reason):
    comparison = against_zero(gain, **options)
    assert comparison.best == "new"
    assert not comparison.decisive
    assert "cannot tell" in comparison.verdict
    assert reason in comparison.verdict


def test_a_lead_that_beats_one_rival_may_be_luck_among_many():
    gain = gains(200, 21.5, 10)
    assert against_zero(gain).decisive
    many = compared({"new": gain} | {f"m{j}": np.zeros(200) for j in range(50)})
    assert not many.decisive
    assert "what luck would give among 51 candidates" in many.verdict


def test_an_unreliable_loser_also_prevents_a_decision():
    results = {"new": scored(gains(200, 50, 5)), "old": scored(np.zeros(200))}
    assert Comparison(results).decisive
    assert not Comparison(results | {"bad": scored(np.full(200, -9), reliable=False)}).decisive


def test_every_rival_must_be_beaten_not_just_the_runner_up():
    steady, erratic = gains(200, -10, 1), gains(200, -30, 40)
    comparison = compared({"best": np.zeros(200), "steady": steady, "erratic": erratic})
    assert not comparison.decisive
    assert "leads 'erratic'" in comparison.verdict
    assert "'steady' is clearly worse" in comparison.verdict


def test_overlapping_windows_do_not_multiply_a_small_lead():
    windows = np.full(200, 4 * 3 / 200)
    plan = plan_of(204, LeaveFutureOut(1, horizon=4))
    assert "small" in compared({"new": windows, "old": 0 * windows}, plan).verdict


def test_the_simplest_adequate_model_is_offered():
    comparison = Comparison(
        {
            "big": scored(np.zeros(200), p_eff=9.0),
            "small": scored(gains(200, -2, 2), p_eff=20.0, complexity=3.0),
            "poor": scored(gains(200, -50, 5), p_eff=1.0),
        }
    )
    assert (comparison.best, comparison.simplest) == ("big", "small")
    assert comparison.verdict.endswith("not clearly worse than the best is 'small'.")


def test_one_candidate_and_identical_candidates():
    scores = gains(50, -70, 5)
    alone, twins = compared({"a": scores}), compared({"b": scores, "a": scores})
    assert not alone.decisive
    assert "only candidate" in alone.verdict
    assert alone.table["p_best"].tolist() == alone.weights.loc["a"].unique().tolist() == [1]
    assert not twins.decisive
    assert "score the same" in twins.verdict
    assert twins.table["p_best"].tolist() == [0.5, 0.5]
    assert twins.bayes_factor("a", "b").interval == pytest.approx((1, 1))


def test_zero_density_ranks_last_and_names_the_unit():
    labels = [f"r{i}" for i in range(30)]
    broken = np.where(np.arange(30) == 4, -np.inf, 5.0)
    comparison = compared({"broken": broken, "fine": gains(30, -40, 3)}, labels=labels)
    row = comparison.table.iloc[-1]
    assert (row.name, row["elpd"], row["elpd_diff"]) == ("broken", -np.inf, -np.inf)
    assert row["bayes_factor"] == row["p_best"] == 0
    assert comparison.bayes_factor("fine", "broken").value == np.inf
    assert "'broken' gives zero density to row r4" in comparison.verdict
    assert "-inf" in repr(comparison)
    assert comparison.weights.loc["broken", "pseudo_bma_plus"] == 0


def test_nothing_wins_when_every_model_has_zero_density():
    comparison = compared({"a": [-np.inf, -np.inf, 0], "b": [-np.inf, -1, 0]})
    assert not comparison.decisive
    assert comparison.best == "b"
    assert "none has a finite loss" in repr(comparison)
    assert comparison.weights["stacking"].sum() == pytest.approx(1)

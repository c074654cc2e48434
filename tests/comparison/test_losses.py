from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from bayescv import BayesCVError
from bayescv.comparison import CostMatrix, CustomLoss, Interval, Quantile, as_loss
from bayescv.records import Response, quantile_levels
from bayescv.results import Comparison
from bayescv.splits import KFold, LeaveFutureOut, LeaveGroupOut
from bayescv.teaching import ConjugateRegression
from tests.comparison.builders import classes, numbers, predicting, predictive, scatter_only

RNG = np.random.default_rng(0)
N = 40
X = np.column_stack([np.ones(N), RNG.normal(size=N)])
Y = X[:, 1] + RNG.normal(size=N)
MODEL = ConjugateRegression(X, Y, prior_sd=2)
GROUPS = np.repeat(np.arange(8), [2, 3, 4, 5, 5, 6, 7, 8])
P = RNG.dirichlet(np.ones(3), N)
CODES = RNG.integers(3, size=N)
NORMAL = predicting(numbers(Y, stats.norm()))
NOMINAL = predicting(classes(CODES, P, labels=("red", "green", "blue")))


def refit(train, test):
    """The predictive mean and standard deviation, by the textbook formula."""
    covariance = np.linalg.inv(X[train].T @ X[train] + np.eye(2) / 4)
    mean = X[test] @ covariance @ X[train].T @ Y[train]
    return mean, np.sqrt(1 + np.einsum("...i,ij,...j", X[test], covariance, X[test]))


def normal_losses(y, mean, sd):
    z, norm = (y - mean) / sd, stats.norm
    upper = norm.ppf(0.9)
    return {
        "log": -norm.logpdf(y, mean, sd),
        "squared": (y - mean) ** 2,
        "absolute": abs(y - mean),
        "quantile:0.9": sd * np.where(z > upper, 0.9 * (z - upper), 0.1 * (upper - z)),
        "interval:0.8": sd * (2 * upper + 10 * np.maximum(abs(z) - upper, 0)),
        "crps": sd * (z * (2 * norm.cdf(z) - 1) + 2 * norm.pdf(z) - np.pi**-0.5),
    }


@pytest.mark.parametrize("loss", normal_losses(0, 0, 1))
def test_losses_match_their_closed_form(loss):
    result = scatter_only(MODEL.cross_validate())
    held_out = np.transpose([refit(np.arange(N) != i, i) for i in range(N)])
    truth = normal_losses(Y, *held_out)[loss]
    # CRPS is integrated on the stored grid, which leaves out 0.1% of each tail.
    tolerance = 1e-3 if loss == "crps" else 1e-5
    estimate = result.expected_loss(loss)
    np.testing.assert_allclose(estimate.pointwise, truth, atol=tolerance)
    assert estimate.value == pytest.approx(truth.mean(), abs=tolerance)
    assert estimate.se == pytest.approx(stats.sem(truth), abs=tolerance)
    assert estimate.mcse == 0
    trained = normal_losses(Y, *refit(slice(None), slice(None)))[loss]
    assert result.training_loss(loss).value == pytest.approx(trained.mean(), abs=tolerance)


def test_the_coarsest_grid_serves_a_skewed_distribution():
    y, shape = np.exp(Y), stats.lognorm(1)
    quantiles = np.tile(shape.ppf(quantile_levels(15)), (N, 1))
    result = predicting(predictive(Response("y", "continuous"), y, [shape.mean()] * N, quantiles))
    norm = stats.norm
    crps = y * (2 * norm.cdf(Y) - 1) - 2 * np.exp(0.5) * (norm.cdf(Y - 1) - norm.sf(0.5**0.5))
    assert result.expected_loss("crps") == pytest.approx(crps.mean(), rel=0.01)
    assert result.predictions["q95"].iloc[0] == pytest.approx(shape.ppf(0.95), rel=0.025)


def test_counts_have_whole_quantiles():
    rng = np.random.default_rng(1)
    counts = stats.poisson(rng.uniform(0.3, 20, N))
    y = counts.rvs(random_state=rng)
    result = predicting(numbers(y, counts))
    quantiles = result.predictions["q95"]
    assert (quantiles == quantiles.round()).all()
    assert (counts.cdf(quantiles) > 0.948).all()
    assert (counts.cdf(quantiles - 1) < 0.952).all()
    support = np.arange(100)[:, None]
    crps = ((counts.cdf(support) - (y <= support)) ** 2).sum(axis=0)
    np.testing.assert_allclose(result.expected_loss("crps").pointwise, crps, atol=0.03)


def test_class_losses_match_their_definitions():
    assert NOMINAL.expected_loss("zero_one") == pytest.approx(np.mean(P.argmax(axis=1) != CODES))
    assert NOMINAL.expected_loss("brier") == pytest.approx(((P - np.eye(3)[CODES]) ** 2).sum() / N)
    ordinal = predicting(classes(CODES, P, "ordinal"))
    ranked = ((P.cumsum(axis=1) - (CODES[:, None] <= np.arange(3))) ** 2).sum() / N
    assert ordinal.expected_loss("crps") == pytest.approx(ranked)
    median = (P.cumsum(axis=1) >= 0.5).argmax(axis=1)
    assert ordinal.expected_loss("absolute") == pytest.approx(abs(median - CODES).mean())


def test_a_binary_decision_follows_the_cost_threshold():
    p, y = P[:, 0], CODES == 0
    result = predicting(classes(y, np.column_stack([1 - p, p]), "binary"))
    assert result.expected_loss("brier") == pytest.approx(np.mean((p - y) ** 2))
    assert result.expected_loss("squared") == pytest.approx(np.mean((p - y) ** 2))
    assert result.expected_loss([[0, 1], [5, 0]]) == pytest.approx(
        np.mean(np.where(p > 1 / 6, ~y, 5 * y))
    )


def test_tied_classes_share_the_loss():
    result = predicting(classes([0, 0, 0], np.full((3, 2), 0.5), "binary"))
    assert result.expected_loss("zero_one") == 0.5


def test_cost_rows_are_matched_by_label_and_may_have_extra_actions():
    costs = np.array([[0, 2, 3, 0.8], [1, 0, 4, 0.8], [5, 1, 0, 0.8]])
    labelled = pd.DataFrame(costs, ["red", "green", "blue"]).iloc[::-1]
    truth = costs[CODES, (P @ costs).argmin(axis=1)].mean()
    for loss in (costs, labelled, str(CostMatrix(labelled))):
        assert NOMINAL.expected_loss(loss) == pytest.approx(truth)


@pytest.mark.parametrize(
    ("labels", "costs"),
    [
        (("0", "1"), {1: [5, 0], 0: [0, 1]}),
        (("1", "0"), {0: [5, 0], 1: [0, 1]}),
        (("1", "2"), {2: [5, 0], 1: [0, 1]}),
        (("0", "1"), pd.DataFrame([[0, 1], [5, 0]]).iloc[::-1]),
        (("no", "yes"), pd.DataFrame([[0, 1], [5, 0]])),
    ],
)
def test_cost_rows_with_numbers_for_labels_are_matched_in_any_order(labels, costs):
    p, y = P[:, 0], CODES == 0
    result = predicting(classes(y, np.column_stack([1 - p, p]), "binary", labels))
    assert result.expected_loss(costs) == pytest.approx(np.mean(np.where(p > 1 / 6, ~y, 5 * y)))


def test_grouped_errors_are_over_groups():
    errors = np.concatenate([Y[g == GROUPS] - refit(g != GROUPS, g == GROUPS)[0] for g in range(8)])
    sums = np.bincount(GROUPS, errors**2 - np.mean(errors**2))
    for cv in (LeaveGroupOut(GROUPS), KFold(8, groups=GROUPS)):
        estimate = scatter_only(MODEL.cross_validate(cv)).expected_loss("squared")
        assert estimate.rmse == pytest.approx(np.sqrt(np.mean(errors**2)))
        assert estimate.se == pytest.approx(np.sqrt(8 / 7 * sums @ sums) / N)


def test_repeats_average_and_do_not_shrink_the_error():
    result = scatter_only(MODEL.cross_validate(KFold(4, repeats=3)))
    plan, losses, by_fold = result.record.plan, np.zeros(N), []
    for fold in range(12):
        train = plan.train(fold)
        squares = (Y[~train] - refit(train, ~train)[0]) ** 2
        losses[~train] += squares / 3
        by_fold.append(squares.mean())
    estimate = result.expected_loss("squared")
    assert (estimate.value, estimate.se) == pytest.approx((losses.mean(), stats.sem(losses)))
    np.testing.assert_allclose(estimate.by_fold, by_fold)
    assert estimate.by_lead is None


def test_losses_by_lead():
    result = MODEL.cross_validate(LeaveFutureOut(30, horizon=2, gap=1))
    truth = {
        lead: np.mean(
            [(Y[t + lead - 1] - refit(slice(t), t + lead - 1)[0]) ** 2 for t in range(30, 38)]
        )
        for lead in (2, 3)
    }
    assert result.expected_loss("squared").by_lead.to_dict() == pytest.approx(truth)
    assert result.expected_loss("log").by_lead is None
    single = MODEL.cross_validate(LeaveFutureOut(30)).expected_loss("log")
    assert single.by_lead.to_dict() == pytest.approx({1: single.value})


def test_log_and_asymmetric_losses_can_disagree():
    # The data are skewed. One model has their mean and variance, the other their 99% point.
    y = stats.expon.ppf((np.arange(400) + 0.5) / 400)
    models = {"moments": stats.norm(1, 1), "wide": stats.norm(1, 1.55)}
    results = {
        name: predicting(numbers(y, model), elpd=model.logpdf(y)) for name, model in models.items()
    }
    assert Comparison(results).best == "moments"
    assert Comparison(results).rank(Quantile(0.99)).index[0] == "wide"
    assert Comparison(results, "quantile:0.99").table.index[0] == "wide"


def sampled(rng, y, shared):
    """Predictions from 400 draws of a mean that is uncertain, by one fit or by one for each row."""
    n, draws = len(y), 400
    theta = np.broadcast_to(rng.normal(0, 0.7, (1 if shared else n, draws)), (n, draws))
    simulated = theta + rng.normal(0, 0.7, (n, draws))
    batches = theta.reshape(n, 20, -1).mean(axis=2)
    return predicting(
        predictive(
            Response("y", "continuous"),
            y,
            theta.mean(axis=1),
            np.quantile(simulated, quantile_levels(31), axis=1).T,
            deviations=((batches - batches.mean(axis=1, keepdims=True)) / 19**0.5)[..., None],
            source=np.zeros(n, int) if shared else np.arange(n),
            ess=np.full(n, draws),
        )
    )


@pytest.mark.parametrize("shared", [True, False])
def test_monte_carlo_errors_match_the_spread_over_reruns(shared):
    rng = np.random.default_rng(0)
    runs = [sampled(rng, Y + 1, shared) for _ in range(60)]
    for loss in ("squared", "absolute", "quantile:0.9", "interval:0.8", "crps"):
        estimates = [run.expected_loss(loss) for run in runs]
        ratio = np.mean([estimate.mcse for estimate in estimates]) / np.std(estimates, ddof=1)
        assert 0.75 < ratio < 2, loss


def test_response_picks_one_of_several():
    result = predicting(numbers(Y, stats.norm()), numbers(2 * Y, stats.norm(), "z"))
    assert result.expected_loss("squared", response="z") == pytest.approx(4 * np.mean(Y**2))
    assert result.expected_loss("squared@y") == pytest.approx(np.mean(Y**2))
    for loss, message in [("squared", "'y', 'z'"), ("crps@w", "not scored"), ("log@y", "joint")]:
        with pytest.raises(BayesCVError, match=message):
            result.expected_loss(loss)


def test_models_that_predict_different_rows_are_not_ranked():
    part = predicting(numbers(Y[:-1], stats.norm()), elpd=np.zeros(N))
    with pytest.raises(BayesCVError, match="different observations in units 39"):
        Comparison({"all": NORMAL, "part": part}, "squared")


CENSORED = Response("y", "continuous", refusal="Its censoring bounds encode the outcome.")


@pytest.mark.parametrize(
    ("result", "loss", "message"),
    [
        (NORMAL, "brier", "continuous response 'y': it has no classes"),
        (NOMINAL, "squared", "no order"),
        (NOMINAL, [[0, 1], [1, 0]], "2 rows.*3 classes"),
        (NOMINAL, {"red": [0, 1], "green": [1, 0], "teal": [1, 1]}, "teal.*blue"),
        (predicting(numbers(Y, stats.cauchy())), "squared", "row 0: the predictive mean does not"),
        (predicting(replace(NORMAL.record.held_out[0], response=CENSORED)), "crps", "censoring"),
        (predicting(numbers(Y, stats.pareto(1))), lambda y, a: (y - a) ** 2, "mean does not"),
        (NORMAL, "mse", "'log', 'squared', 'absolute', 'crps', 'zero_one', 'brier'"),
        (NORMAL, 3, "Unknown loss 3"),
        (NORMAL, "quantile", "quantile:0.9"),
        (NORMAL, "interval:90", "got 90"),
        (NORMAL, "quantile:nan", "got nan"),
        (NOMINAL, [[0, 1], [1, np.nan]], "every cell"),
        (NOMINAL, [[0, 1], [1]], "table of numbers"),
    ],
)
def test_losses_that_do_not_fit_are_refused(result, loss, message):
    with pytest.raises(BayesCVError, match=message):
        result.expected_loss(loss)


def test_heavy_tails_still_have_a_median():
    result = predicting(numbers(Y, stats.cauchy()))
    assert result.expected_loss("absolute") == pytest.approx(abs(Y).mean())


@pytest.mark.parametrize(
    "loss",
    [
        Quantile(1 / 3, response="a@b"),
        Interval(0.9),
        CostMatrix({"x@y": [0, 1], "}": [2, 0]}, response="m::y"),
        as_loss("Zero-One", "y"),
    ],
)
def test_a_loss_is_read_back_from_its_text(loss):
    assert as_loss(str(loss)) == loss


def test_a_hurdle_models_zeros_are_not_positive_and_its_replicates_are_not_negative():
    rng = np.random.default_rng(0)
    scale, y = rng.uniform(1, 5, (N, 1)), np.where(np.arange(N) % 5 < 2, 0, 1.0)
    grid = scale * stats.gamma(2).ppf(np.maximum(quantile_levels(201) - 0.4, 0) / 0.6)
    noise = {"deviations": rng.normal(0, 0.01, (N, 8, 1)), "ess": np.full(N, 8000)}
    rain = predicting(predictive(Response("y", "continuous"), y, 1.2 * scale, grid, **noise))
    assert (rain.predictions["q25"] == 0).all()
    np.testing.assert_allclose(rain.survival(0), 0.6, atol=0.013)  # One step of the grid.

    def cost(y, umbrella):
        return np.where(umbrella, 0.7, np.sqrt(y) > 0)

    # Getting wet has a chance of 0.6, so it is never worth carrying an umbrella.
    loss = rain.expected_loss(CustomLoss(cost, actions=[False, True]))
    assert (loss.value, loss.mcse) == (pytest.approx(0.6), 0)


@pytest.mark.parametrize("floor", [1e-15, 1e-9, 1e-6])
def test_a_clipped_log_loss_is_given_the_probability_as_its_action(floor):
    def cross_entropy(y, p):
        return -np.log(np.clip(np.where(y, p, 1 - p), floor, 1))

    chance, y = P[:, 0], CODES == 0
    result = predicting(classes(y, np.column_stack([1 - chance, chance]), "binary"))
    expected = -stats.bernoulli.logpmf(y, chance).mean()
    assert result.expected_loss(cross_entropy) == pytest.approx(expected, rel=1e-4)


def test_a_row_with_no_time_does_not_move_the_origins_of_forecasts():
    model = ConjugateRegression(np.ones((5, 1)), [0, 1, 0, 1, np.nan])
    table = model.cross_validate(LeaveFutureOut(2, time=[1, 2, 3, 4, np.nan])).predictions
    assert table["origin"].to_dict() == {2: 1, 3: 2}

import math

import numpy as np
import pytest
from scipy import stats

from bayescv import BayesCVError
from bayescv.comparison import CustomLoss
from tests.comparison.builders import classes, numbers, predicting

RNG = np.random.default_rng(0)
MEAN = RNG.normal(size=12)
Y = MEAN + RNG.normal(size=12)
NORMAL = predicting(numbers(Y, stats.norm(MEAN)), labels=list("abcdefghijkl"))
P = RNG.random(12)
EVENT = (RNG.random(12) < P).astype(int)
BINARY = predicting(classes(EVENT, np.column_stack([1 - P, P]), "binary"))
COUNTS = predicting(numbers(RNG.poisson(3, 12), stats.poisson(6 * P)))
SKEWED = predicting(numbers(np.exp(Y), stats.lognorm(1, scale=np.exp(MEAN)), ess=np.full(12, 500)))


@pytest.mark.parametrize("result", [NORMAL, BINARY, COUNTS, SKEWED])
@pytest.mark.parametrize("squared", [lambda y, a: (y - a) ** 2, lambda y, a: math.pow(y - a, 2)])
def test_a_written_squared_loss_matches_the_built_in(result, squared):
    assert result.expected_loss(squared) == pytest.approx(result.expected_loss("squared"), 1e-5)


@pytest.mark.parametrize("result", [NORMAL, COUNTS, SKEWED])
@pytest.mark.parametrize("larger", [np.maximum, max])
def test_a_written_pinball_loss_matches_the_built_in(result, larger):
    written = result.expected_loss(lambda y, a: larger(0.8 * (y - a), 0.2 * (a - y)))
    built_in = result.expected_loss("quantile:0.8")
    assert written == pytest.approx(built_in, rel=0.01)
    assert written.mcse == pytest.approx(built_in.mcse, rel=0.1)


def test_linex_finds_its_known_action():
    def linex(y, action):
        return np.exp((action - y) / 2) - (action - y) / 2 - 1

    truth = linex(Y, MEAN - 0.25)
    np.testing.assert_allclose(NORMAL.expected_loss(linex).pointwise, truth, atol=0.005)


COSTS = np.array([[0, 1], [5, 0]])


@pytest.mark.parametrize(
    "loss",
    [
        lambda y, a: COSTS[y, a],
        lambda y, a: 5 * (y == 1) * (a == 0) + (y == 0) * (a == 1),
        lambda y, a: 1 - y if a else 5 * y,
        lambda y, a: np.where(a > 0.5, 1 - y, 5 * y),
        CustomLoss(lambda y, a: {"act": 1 - y, "wait": 5 * y}[a], actions=["wait", "act"]),
    ],
)
def test_every_way_of_writing_a_decision_agrees_with_the_matrix(loss):
    assert BINARY.expected_loss(loss) == pytest.approx(BINARY.expected_loss(COSTS))


def test_a_count_is_guessed_by_its_mode():
    y = np.array([0, 2, 2, 7])
    result = predicting(numbers(y, stats.poisson([0.3, 2.5, 3.5, 2.5])))
    assert result.expected_loss(lambda y, a: y != a).pointwise.tolist() == [0, 0, 1, 1]


def test_an_action_off_the_scale_of_the_response_needs_bounds():
    def offset(y, action):
        return (y + 100 - action) ** 2

    with pytest.raises(BayesCVError, match="bounds="):
        NORMAL.expected_loss(offset)
    bounded = NORMAL.expected_loss(CustomLoss(offset, bounds=(90, 110)))
    assert bounded == pytest.approx(np.mean((Y - MEAN) ** 2), rel=1e-4)


def test_a_failing_loss_is_reported_with_its_unit():
    def raising(y, action):
        return 1 / float(y - Y[3])

    with pytest.raises(BayesCVError, match=r"'raising'.*row d.*ZeroDivisionError") as caught:
        NORMAL.expected_loss(raising)
    assert isinstance(caught.value.__cause__, ZeroDivisionError)
    with pytest.raises(BayesCVError, match=r"row e.*returned nan"):
        NORMAL.expected_loss(lambda y, a: np.where(y == Y[4], np.nan, 0))
    with pytest.raises(BayesCVError, match=r"row a.*TypeError"):
        NORMAL.expected_loss(lambda y: y)


def test_an_infinite_loss_stays_in_the_sum():
    estimate = NORMAL.expected_loss(lambda y, a: np.where(y == Y[4], np.inf, abs(y - a)))
    assert estimate == np.inf
    assert estimate.pointwise.index[np.isinf(estimate.pointwise)].tolist() == ["e"]


@pytest.mark.parametrize("options", [{"actions": []}, {"bounds": (1, 0)}, {"bounds": (0, np.inf)}])
def test_impossible_action_sets_are_refused(options):
    with pytest.raises(BayesCVError, match=next(iter(options))):
        CustomLoss(max, **options)

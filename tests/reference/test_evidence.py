"""The marginal likelihood under default settings, against true values."""

import pytest

import bayescv as bcv
from bench.evidence import Multilevel
from tests.engine.evidences import KINDS, calibrate
from tests.reference import evidences
from tests.reference.test_true_values import needs


@pytest.mark.parametrize("kind", KINDS)
def test_mcse_is_honest_over_200_problems(kind):
    covered, ratio = calibrate(kind, 200)
    print(f"{kind}: {covered:.1%} within 2 mcse; mcse / error {ratio:.2f}")
    assert covered >= 0.88
    assert 0.8 <= ratio <= 2


def assert_right(model, truth, within=0.1):
    found = bcv.cross_validate(model, evidence=True, seed=1, jobs=1).evidence
    print(f"{found.method}: error {found.value - truth:+.3f}, mcse {found.mcse:.3f}")
    assert found.reliable
    assert abs(found.value - truth) < min(within, 4 * found.mcse + 0.002)


@pytest.mark.parametrize("form", ["non-centred", "pooled"])
def test_eight_schools(form):
    assert_right(*evidences.eight_schools(form))


@pytest.mark.filterwarnings("ignore::bayescv.ReliabilityWarning")
def test_a_funnel_is_right_or_unreliable():
    model, truth = evidences.eight_schools("centred")
    found = bcv.cross_validate(model, evidence=True, seed=1, jobs=1).evidence
    assert not found.reliable or abs(found.value - truth) < 0.1


@needs("turtles.csv")
@pytest.mark.parametrize("by_clutch", [False, True])
def test_turtles(by_clutch):
    assert_right(*evidences.turtles(by_clutch))


def test_regression():
    assert_right(*evidences.regression())


@pytest.mark.parametrize("form", ["ordered", "free", "scalars"])
def test_mixture(form):
    assert_right(*evidences.mixture(form))


def test_change_point():
    assert_right(*evidences.change_point())


def test_300_groups():
    assert_right(Multilevel().model(), Multilevel().truth(), within=0.5)

"""A mean is reported only where it exists, and by PyMC's formula only where that is right."""

import numpy as np
import pymc as pm
import pytest

from bayescv import Candidate
from bayescv.api.candidates import read
from bayescv.backend.graphs import interpreting
from bayescv.backend.reading import means

Y = np.random.default_rng(0).uniform(1, 3, 10)


def scored_part(response, **options):
    with pm.Model() as model:
        response(pm.LogNormal("s"))
    assembly = read(Candidate(model, **options))._assembly
    return assembly.parts[0], assembly.detach.inputs


def cauchy_inside(s):
    pm.CustomDist("y", s, dist=lambda s, size: 1 + pm.Cauchy.dist(0, s, size=size), observed=Y)


def hand_written_lomax(s):
    pm.CustomDist("y", s, logp=lambda y, s: pm.math.log(s / (1 + y) ** (s + 1)), observed=Y)


# Each response, its back_transform, and whether it has a mean at s = 0.4 and at s = 2.
TAILS = {
    "half_cauchy": (lambda s: pm.HalfCauchy("y", s, observed=Y), None, [0, 0]),
    "cauchy_inside": (cauchy_inside, None, [0, 0]),
    "hand_written": (hand_written_lomax, None, [0, 1]),
    "pareto": (lambda s: pm.Pareto("y", s, 0.5, observed=Y), None, [0, 1]),
    "skew_student": (lambda s: pm.SkewStudentT("y", a=s, b=3, observed=Y), None, [0, 1]),
    "student": (lambda s: pm.StudentT("y", s, observed=Y), None, [1, 1]),
    "student_of_one": (lambda s: pm.StudentT("y", 1, mu=s, observed=Y), None, [0, 0]),
    "bounded": (lambda s: pm.Truncated("y", pm.Cauchy.dist(0, s), 0, 4, observed=Y), None, [1, 1]),
    "half_bounded": (lambda s: pm.Censored("y", pm.Cauchy.dist(0, s), 0, observed=Y), None, [0, 0]),
    "log_normal": (lambda s: pm.Normal("y", 0, s, observed=Y), pm.math.exp, [1, 1]),
    "log_student": (lambda s: pm.StudentT("y", 10 * s, observed=Y), pm.math.exp, [0, 0]),
    "log_logistic": (lambda s: pm.Logistic("y", 0, s, observed=Y), pm.math.exp, [1, 0]),
    "cubed_student": (lambda s: pm.StudentT("y", 2 * s, observed=Y), lambda y: y**3, [0, 1]),
}


@pytest.mark.parametrize("name", TAILS)
def test_the_tails_decide_whether_there_is_a_mean(name):
    response, transform, expected = TAILS[name]
    part, inputs = scored_part(response, back_transform=transform)
    with interpreting():
        flag = means.has_mean(part.term, inputs, part.scale)
    assert [inputs.evaluate([flag], np.log([s]))[0].mean() for s in (0.4, 2)] == expected


def test_a_formula_is_used_only_if_it_runs_and_agrees_with_the_density(monkeypatch):
    part, inputs = scored_part(lambda s: pm.Gamma("y", 3, s, observed=Y))
    with interpreting():
        formula = means.conditional_mean(part.term, inputs)
        np.testing.assert_allclose(inputs.evaluate([formula], np.log([2])), 1.5)
        right = means.mean
        for wrong in (lambda rv: 1.05 * right(rv), lambda rv: right(rv, "one argument too many")):
            monkeypatch.setattr(means, "mean", wrong)
            assert means.conditional_mean(part.term, inputs) is None


def test_a_latent_number_of_trials_that_starts_at_one_is_not_a_single_trial():
    def detections(s):
        pm.Binomial("y", pm.Poisson("n", s, initval=1), 0.3, observed=[0, 1, 1, 0])

    part, inputs = scored_part(detections)
    assert part.family.response.kind == "count"
    with interpreting():
        formula = means.conditional_mean(part.term, inputs)
        np.testing.assert_allclose(inputs.evaluate([formula], np.array([0, 4])), 1.2)

"""A checkpoint's keys change with all that decides the numbers, and with nothing else."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.graph import Op
from scipy import stats

import bayescv as bcv
from bayescv.api.candidates import read

X = np.linspace(-1, 1, 12)
Y = 3 + X + np.random.default_rng(0).normal(size=12)
SETTINGS = {"cap": 0.0}


def fingerprint(candidate):
    return read(candidate, None, None)._engine_model.fingerprint()


def normal_logp(value, mu):
    return pm.logp(pm.Normal.dist(mu, 1), value)


def drawn_by(random):
    with pm.Model() as model:
        pm.CustomDist("y", pm.Normal("a") + X, logp=normal_logp, random=random, observed=Y)
    return model


def with_mean(mean):
    with pm.Model() as model:
        pm.Normal("y", mean(pm.Normal("a")), 1, observed=Y)
    return model


# Each change has no effect at ordinary values, so that only reading the code can show it.
def closure(cap):
    return drawn_by(lambda mu, rng, size: np.minimum(rng.normal(mu, 1, size), cap))


def capped(values):
    return np.minimum(values, SETTINGS["cap"])


def setting_of_a_helper(cap):
    SETTINGS["cap"] = cap
    return drawn_by(lambda mu, rng, size: capped(rng.normal(mu, 1, size)))


def edited_source(cap):
    return drawn_by(eval(f"lambda mu, rng, size: rng.normal(mu, 1, size).clip(None, {cap})"))


def ignores_its_generator(cap):
    return drawn_by(lambda mu, rng, size: np.minimum(stats.norm.rvs(mu, size=size), cap))


def symbolic(cap):
    def dist(mu, size):
        return pt.minimum(pm.Normal.dist(mu, 1, size=size), cap)

    with pm.Model() as model:
        pm.CustomDist("y", pm.Normal("a") + X, logp=normal_logp, dist=dist, observed=Y)
    return model


def back_transform(cap):
    return bcv.Candidate(with_mean(lambda a: a + X), back_transform=lambda z: pt.minimum(z, cap))


def wrapped_function(cap):
    wrap = pytensor.wrap_py(itypes=[pt.dscalar], otypes=[pt.dvector])
    return with_mean(wrap(lambda a: np.minimum(a + X, cap)))


class Capped(Op):
    itypes, otypes = (pt.dscalar,), (pt.dvector,)

    def __init__(self, cap):
        self.cap = cap

    def perform(self, node, inputs, outputs):
        outputs[0][0] = np.minimum(inputs[0] + X, self.cap)


def own_op(cap):
    return with_mean(Capped(cap))


SPELLINGS = [
    closure,
    setting_of_a_helper,
    edited_source,
    ignores_its_generator,
    symbolic,
    back_transform,
    wrapped_function,
    own_op,
]


@pytest.mark.parametrize("build", SPELLINGS)
def test_a_fingerprint_changes_with_the_code_and_only_then(build):
    first, again, changed = (fingerprint(build(cap)) for cap in (1e3, 1e3, 2e3))
    assert first == again != changed


def test_a_change_to_a_file_that_the_code_reads_is_noticed(tmp_path):
    path = tmp_path / "shift.txt"
    model = drawn_by(lambda mu, rng, size: rng.normal(mu + float(path.read_text()), 1, size))
    path.write_text("5")
    before = fingerprint(model)
    path.write_text("0")
    assert fingerprint(model) != before

"""A checkpoint's keys must not depend on the process that makes them."""

import subprocess
import sys
from pathlib import Path

import pymc as pm

from tests.backend.test_fingerprints import X, Y, closure, fingerprint, own_op


def heavy_tailed():
    """PyTensor folds this model's constants differently if its rewrites run in another order."""
    with pm.Model() as model:
        mu = pm.Normal("a", 0, 20) + pm.Normal("b", 0, 20) * X
        pm.StudentT("y", nu=3, mu=mu, sigma=pm.HalfCauchy("sigma", 10), observed=Y)
    return model


def mixture():
    """Its distribution has a graph inside it, with constants that are not arrays."""
    with pm.Model() as model:
        pm.NormalMixture("y", w=[0.3, 0.7], mu=pm.Normal("mu", shape=2), observed=Y)
    return model


def test_keys_are_the_same_in_the_first_call_of_a_process_and_in_later_ones():
    script = (
        "from tests.reference.test_keys import *\n"
        "builds = heavy_tailed, heavy_tailed, mixture, lambda: closure(9), lambda: own_op(9)\n"
        "for build in builds:\n"
        "    print(fingerprint(build()))"
    )
    root = Path(__file__).parents[2]
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=root, text=True)
    here = [fingerprint(model) for model in (heavy_tailed(), mixture(), closure(9), own_op(9))]
    assert printed.split() == [here[0], *here]

"""Weights must give the density of a model written on the subset. That needs no sampler."""

import bambi
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest

from bayescv import Candidate
from bayescv.api.candidates import read
from bayescv.backend.graphs import Interpreted, interpreting
from bayescv.backend.likelihoods import likelihood_of
from bayescv.engine.protocol import Target
from tests.backend.zoo import ALL, ZOO, N

pytestmark = pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
SERIES = ("autoregression", "random_walk")
NO_SHIFT = np.zeros(N, int)


def weighted(candidate, target, point_seed=0):
    """Return the weighted log density and its gradient, and the point by name."""
    likelihood = likelihood_of(read(candidate)._assembly)
    inputs = likelihood.inputs
    jitter = np.random.default_rng(point_seed).uniform(-0.4, 0.4, len(inputs.initial))
    values = inputs.split(inputs.initial + jitter * ~inputs.discrete)
    smooth = [symbol for symbol in inputs.symbols if "float" in symbol.dtype]
    outputs = [likelihood.density_of(target), *pt.grad(likelihood.density_of(target), smooth)]
    function = Interpreted([*inputs.symbols, likelihood.weights], outputs)
    density, *slopes = function(*values, likelihood.weights_of(target))
    point = {symbol.name: value for symbol, value in zip(inputs.symbols, values, strict=True)}
    return density, np.concatenate([slope.ravel() for slope in slopes]), point


def by_hand(candidate, point):
    model = candidate.model if isinstance(candidate, Candidate) else candidate
    if not isinstance(model, pm.Model):
        model.build()
        model = model.backend.model
    with interpreting():
        return model.compile_logp()(point)


@pytest.mark.parametrize("name", ZOO)
def test_training_density_is_that_of_the_subset_whatever_the_held_out_responses(name):
    held = np.isin(ALL, [9, 10, 11] if name in SERIES else [0, 5, 7])
    train = ~held & ((ALL != 2) | ("missing" not in name))
    density, slopes, point = weighted(ZOO[name](ALL, NO_SHIFT), Target(train))
    assert density == pytest.approx(by_hand(ZOO[name](ALL[train], NO_SHIFT), point), rel=1e-7)

    # For some families the shift puts the held-out rows outside the support.
    shifted, shifted_slopes, _ = weighted(ZOO[name](ALL, held.astype(int)), Target(train))
    assert shifted == pytest.approx(density, rel=1e-12)
    np.testing.assert_allclose(shifted_slopes, slopes, rtol=1e-9, atol=1e-12, equal_nan=False)


@pytest.mark.parametrize("name", ["plain", "survival", "gaussian_process", "autoregression"])
def test_beta_moves_linearly_from_the_training_set_to_its_union_with_the_unit(name):
    train, unit = ALL < 8, np.array([8, 9])
    density, _, point = weighted(ZOO[name](ALL, NO_SHIFT), Target(train, unit, 0.3))
    without, with_unit = (by_hand(ZOO[name](ALL[:n], NO_SHIFT), point) for n in (8, 10))
    assert density == pytest.approx(0.7 * without + 0.3 * with_unit, rel=1e-7)


@pytest.mark.parametrize("order", [("sigma", "nu"), ("nu", "sigma")])
def test_the_parameters_of_a_bambi_family_have_one_order_in_every_process(order, monkeypatch):
    """Bambi keeps them in a set, whose order follows the hash seed of the process."""
    monkeypatch.setattr(bambi.Family, "auxiliary_parameters", order)
    model = bambi.Model("y ~ x", pd.DataFrame({"x": ALL, "y": np.sin(ALL)}), family="t")
    parameters = read(model)._assembly.detach.inputs.parameters
    assert [parameter.name for parameter in parameters] == ["nu", "sigma", "Intercept", "x"]
    assert tuple(model.marginal_parameters) == order


def test_a_trace_is_made_where_a_dimension_does_not_fit_its_labels():
    """Bambi gives the stopping ratios the dimension of the classes, which is one longer."""
    data = pd.DataFrame({"x": np.sin(ALL), "y": pd.Categorical(ALL % 3, ordered=True)})
    with pm.Model(coords={"row": pd.MultiIndex.from_arrays([ALL // 3, ALL % 3])}) as panel:
        pm.Normal("y", pm.Normal("x", dims="row"), observed=np.sin(ALL), dims="row")
    for model in (bambi.Model("y ~ x", data, family="sratio"), panel):
        reading = read(model)
        draws = np.full((2, 3, len(reading._assembly.detach.inputs.initial)), 0.5)
        trace = reading.as_trace(draws, np.zeros((2, 3), bool), {})
        assert (trace.posterior["x"] == 0.5).all()

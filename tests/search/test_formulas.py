"""A search's formulas share one model, which must equal each of them in turn."""

import numpy as np
import pandas as pd
import pytest

import bayescv as bcv
from bayescv.api.candidates import plan_for, read
from bayescv.api.search import ForwardSearch
from bayescv.backend.graphs import Interpreted
from bayescv.backend.subsets import Submodel

bambi = pytest.importorskip("bambi")

RNG = np.random.default_rng(0)
DATA = pd.DataFrame({"a": RNG.normal(5, 1, 30), "b": RNG.normal(9, 2, 30), "c": list("uvw") * 10})
DATA = DATA.assign(g=np.arange(30) // 5, y=RNG.gamma(5, 1, 30), n=RNG.poisson(3, 30))
NAMES = {"np": np, "sqrt": np.sqrt}


def log_posterior(reading, train, points):
    """Evaluate without compiling."""
    source, _ = reading.source(plan_for(reading, bcv.Holdout(~train)))
    likelihood, target = source.model.likelihood, source.target(train)
    inputs = likelihood.inputs
    symbols = [*inputs.symbols, *inputs.data.values(), likelihood.weights]
    density = Interpreted(symbols, [likelihood.density])
    known = [*inputs.values(target.data), likelihood.weights_of(target)]
    return np.array([density(*inputs.split(point), *known)[0] for point in points])


@pytest.mark.parametrize(
    ("formula", "family", "name"),
    [
        ("y ~ a + b + c", "gaussian", "b"),
        ("log(y) ~ a + b", "gaussian", "1"),
        ("np.log(y) ~ a + sqrt(b)", "gaussian", "sqrt(b)"),
        ("n ~ a*c + b + (1|g)", "poisson", "c + (1|g)"),
    ],
)
def test_a_submodel_has_the_posterior_of_its_own_formula(formula, family, name):
    forward = bcv.Forward(formula, family=family)
    search = ForwardSearch(forward, "log", DATA, None)
    search._terms[name] = () if name == "1" else tuple(name.split(" + "))
    shared = search._reading(name)
    assert isinstance(shared, Submodel)
    model = bambi.Model(f"{formula.split('~')[0]} ~ {name}", DATA, family, extra_namespace=NAMES)
    own, (_, kept), train = read(model, DATA), shared.alone(), np.arange(30) >= 3
    points = np.ones((5, len(shared._assembly.detach.inputs.initial)))
    points[:, kept] = RNG.normal(0.5, 0.3, (5, len(kept)))
    gap = log_posterior(shared, train, points) - log_posterior(own, train, points[:, kept])
    assert np.ptp(gap) < 1e-9


def test_terms_that_are_hard_to_sample_alone_are_not_shared():
    forward = bcv.Forward("y ~ a + b", priors={"common": bambi.Prior("Flat")})
    assert not isinstance(ForwardSearch(forward, "log", DATA, None)._reading("1"), Submodel)


def test_a_search_drops_rows_with_no_response_as_a_formula_does():
    data = DATA.assign(y=DATA["y"].mask(DATA.index == 4))
    search = ForwardSearch(bcv.Forward("y ~ a + b"), "log", data, None)
    assert search._reading("1").source(plan_for(search.first, bcv.KFold(3)))
    np.testing.assert_array_equal(search._reading("1").usable, data["y"].notna())


def test_a_search_for_classes_asks_for_a_family():
    with pytest.raises(bcv.BayesCVError, match=r"'c' has classes.*Forward\(formula, family="):
        bcv.select(bcv.Forward("c ~ a + b"), data=DATA, test=0.2)

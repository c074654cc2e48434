"""Small PyMC models. Those of one structure and size share their compiled code."""

import numpy as np
import pymc as pm

from tests.engine.stand_ins import regression

TWIN = regression(11, n=24, outlier=12)


def linear(x=TWIN.x, y=TWIN.y, prior_sd=3.0, labels=None):
    """The PyMC form of the `Linear` stand-in, which has its closed form."""
    with pm.Model(coords={"row": range(len(y)) if labels is None else labels}) as model:
        b = pm.Normal("b", 0, prior_sd, shape=x.shape[1], initval=np.full(x.shape[1], 0.5))
        pm.Normal("y", pm.Deterministic("mean", x @ b, dims="row"), 1, observed=y, dims="row")
    return model


def assert_right(result, truth):
    errors = result.pointwise.elpd.to_numpy() - truth
    assert result.reliable
    assert abs(errors.sum()) < 4 * result.mcse
    assert (np.abs(errors) < 5 * result.pointwise.mcse + 1e-3).all()

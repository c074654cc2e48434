"""Behaviour of the dependencies that the backend works round. A failure here is an upstream fix."""

import numpy as np
import pymc as pm
import pytensor
import pytest
from pymc.model.fgraph import fgraph_from_model


def test_a_model_with_an_initval_cannot_be_cloned():
    """So `graphs.Detacher` rewrites expressions, and never the model."""
    with pm.Model() as model:
        pm.Normal("m", initval=1)
    with pytest.raises(NotImplementedError):
        fgraph_from_model(model)


def test_one_invalid_parameter_vetoes_every_element():
    """So `masking.checked_by_element` exists."""
    with pm.Model() as model, pytensor.config.change_flags(mode="FAST_COMPILE"):
        y = pm.Poisson("y", pm.Normal("m") + np.array([-5, 5]), observed=[1, 1])
        (terms,) = model.compile_logp(y, sum=False)({"m": 0})
    assert np.isneginf(terms).all()


def test_missing_values_split_a_variable_and_shift_its_positions():
    """So `terms._places` exists."""
    with pm.Model() as model, pytest.warns(pm.exceptions.ImputationWarning):
        pm.Normal("y", observed=np.array([np.nan, 1, 2]))
    assert list(model.rvs_to_values[model["y_observed"]].data) == [1, 2]

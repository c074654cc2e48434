"""Models whose true held-out scores are known."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm

MODELS = Path(__file__).parents[1] / "models"


def roaches_poisson(data: pd.DataFrame) -> pm.Model:
    """Poisson regression of roach counts, which are far too dispersed for it."""
    x = np.column_stack([data.roach1 / 100, data.treatment, data.senior])
    with pm.Model() as model:
        rate = pm.math.exp(pm.Normal("b0", 0, 5) + x @ pm.Normal("b", 0, 2.5, shape=3))
        pm.Poisson("y", data.exposure2.to_numpy() * rate, observed=data.y)
    return model


def roaches_varying(data: pd.DataFrame) -> pm.Model:
    """The same with an intercept for each row."""
    x = np.column_stack([np.sqrt(data.roach1), data.treatment, data.senior])
    with pm.Model() as model:
        mean = pm.Normal("b0", 0, 5) + x @ pm.Normal("b", 0, 2.5, shape=3)
        u = pm.Normal("u", mean, pm.HalfNormal("s", 1))
        pm.Poisson("y", data.exposure2.to_numpy() * pm.math.exp(u), observed=data.y)
    return model

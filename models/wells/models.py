"""Whether a household in Bangladesh switched from a well with unsafe arsenic to a safe one.

Data: 3,020 households, from Gelman and Hill (2007), Data Analysis Using Regression and
Multilevel/Hierarchical Models, as distributed in the R package rstanarm.
"""

import numpy as np
import pandas as pd
import pymc as pm


def switching(data: pd.DataFrame, exposure: pd.Series) -> pm.Model:
    """Regress switching on the distance to a safe well, in 100 m, and a measure of exposure."""
    x = np.column_stack([np.ones(len(data)), data["dist"] / 100, exposure])
    with pm.Model(coords={"term": ["intercept", "distance", "exposure"]}) as model:
        coefficients = pm.Normal("coefficients", 0, 1, dims="term")
        pm.Bernoulli("switch", logit_p=x @ coefficients, observed=data["switch"])
    return model


MODELS = {
    "arsenic": lambda data: switching(data, data["arsenic"]),
    "log arsenic": lambda data: switching(data, np.log(data["arsenic"])),
}

"""Normal against heavy-tailed errors, for the ammonia that a chemical plant loses.

Data: 21 days of operation, from Brownlee (1965), Statistical Theory and Methodology in Science and
Engineering, as distributed in R's datasets package.
"""

import pandas as pd
import pymc as pm
from pytensor.tensor import TensorVariable

PREDICTORS = ["air_flow", "water_temp", "acid_conc"]


def linear_mean(data: pd.DataFrame) -> TensorVariable:
    """Add a regression on the standardised predictors to the current model."""
    x = data[PREDICTORS].to_numpy()
    standardised = (x - x.mean(axis=0)) / x.std(axis=0)
    intercept = pm.Normal("intercept", 0, 20)
    slopes = pm.Normal("slopes", 0, 20, dims="predictor")
    return intercept + standardised @ slopes


def normal(data: pd.DataFrame) -> pm.Model:
    """Regress with normal errors."""
    with pm.Model(coords={"predictor": PREDICTORS}) as model:
        mu = linear_mean(data)
        sigma = pm.HalfNormal("sigma", 10)
        pm.Normal("stack_loss", mu, sigma, observed=data["stack_loss"])
    return model


def student(data: pd.DataFrame) -> pm.Model:
    """Regress with Student-t errors, which expect the odd outlier."""
    with pm.Model(coords={"predictor": PREDICTORS}) as model:
        mu = linear_mean(data)
        sigma = pm.HalfNormal("sigma", 10)
        pm.StudentT("stack_loss", nu=4, mu=mu, sigma=sigma, observed=data["stack_loss"])
    return model


MODELS = {"normal": normal, "student": student}

"""Forecasts of the level of Lake Huron, in feet, from one, two or four past years.

Data: 1875 to 1972, from Brockwell and Davis (1991), Time Series: Theory and Methods, as
distributed in R's datasets package.
"""

from functools import partial

import numpy as np
import pandas as pd
import pymc as pm


def autoregression(data: pd.DataFrame, order: int) -> pm.Model:
    """Regress each year's deviation from the mean on earlier ones, taken as 0 before the first."""
    lags = np.column_stack([data["level"].shift(lag) for lag in range(1, order + 1)])
    with pm.Model(coords={"year": data["year"]}) as model:
        mu = pm.StudentT("mu", nu=3, mu=579.1, sigma=2.5)
        phi = pm.Normal("phi", 0, 0.5, shape=order)
        sigma = pm.HalfStudentT("sigma", nu=3, sigma=2.5)
        deviations = (np.nan_to_num(lags) - mu) * np.isfinite(lags)
        pm.Normal("level", mu + deviations @ phi, sigma, observed=data["level"], dims="year")
    return model


MODELS = {f"AR({order})": partial(autoregression, order=order) for order in (1, 2, 4)}

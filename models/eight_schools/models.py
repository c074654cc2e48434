"""Whether the effect of coaching on test scores differs between schools.

Data: the estimates and standard errors published by Rubin (1981), Estimation in parallel
randomized experiments, Journal of Educational Statistics 6(4).
"""

import pandas as pd
import pymc as pm


def pooled(data: pd.DataFrame) -> pm.Model:
    """Give every school the same effect."""
    with pm.Model(coords={"school": data["school"]}) as model:
        mu = pm.Normal("mu", 0, 5)
        errors = data["standard_error"].to_numpy()
        pm.Normal("effect", mu, errors, observed=data["effect"], dims="school")
    return model


def hierarchical(data: pd.DataFrame) -> pm.Model:
    """Draw each school's effect from a population, in the non-centred form."""
    with pm.Model(coords={"school": data["school"]}) as model:
        mu = pm.Normal("mu", 0, 5)
        tau = pm.HalfCauchy("tau", 5)
        theta = mu + tau * pm.Normal("z", 0, 1, dims="school")
        errors = data["standard_error"].to_numpy()
        pm.Normal("effect", theta, errors, observed=data["effect"], dims="school")
    return model


MODELS = {"pooled": pooled, "hierarchical": hierarchical}

"""Whether the effect of coaching on test scores differs between schools.

Data: the estimates and standard errors published by Rubin (1981), Estimation in parallel
randomized experiments, Journal of Educational Statistics 6(4).
"""

import pymc as pm

SCHOOLS = list("ABCDEFGH")
EFFECTS = [28, 8, -3, 7, -1, 1, 18, 12]
STANDARD_ERRORS = [15, 10, 16, 11, 9, 11, 10, 18]


def pooled() -> pm.Model:
    """Give every school the same effect."""
    with pm.Model(coords={"school": SCHOOLS}) as model:
        mu = pm.Normal("mu", 0, 5)
        pm.Normal("effect", mu, STANDARD_ERRORS, observed=EFFECTS, dims="school")
    return model


def hierarchical() -> pm.Model:
    """Draw each school's effect from a population, in the non-centred form."""
    with pm.Model(coords={"school": SCHOOLS}) as model:
        mu = pm.Normal("mu", 0, 5)
        tau = pm.HalfCauchy("tau", 5)
        theta = mu + tau * pm.Normal("z", 0, 1, dims="school")
        pm.Normal("effect", theta, STANDARD_ERRORS, observed=EFFECTS, dims="school")
    return model


MODELS = {"pooled": pooled, "hierarchical": hierarchical}

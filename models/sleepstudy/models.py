"""How reaction time, in ms, grows over days of restricted sleep.

Data: 18 subjects on 10 days each, from Belenky et al. (2003), Journal of Sleep Research 12(1), as
distributed in the R package lme4.
"""

from functools import partial

import pandas as pd
import pymc as pm


def reaction_time(data: pd.DataFrame, *, intercepts: bool, slopes: bool) -> pm.Model:
    """Fit a line, whose intercept and slope may each vary by subject."""
    subject, subjects = pd.factorize(data["Subject"])
    with pm.Model(coords={"subject": subjects}) as model:
        intercept = pm.Normal("a", 250, 50)
        slope = pm.Normal("b", 0, 20)
        if intercepts:
            tau = pm.HalfNormal("tau", 50)
            intercept += pm.Normal("u", 0, tau, dims="subject")[subject]
        if slopes:
            omega = pm.HalfNormal("omega", 10)
            slope += omega * pm.Normal("v", 0, 1, dims="subject")[subject]
        sigma = pm.HalfNormal("sigma", 50)
        mu = intercept + slope * data["Days"].to_numpy()
        pm.Normal("reaction", mu, sigma, observed=data["Reaction"])
    return model


MODELS = {
    "pooled": partial(reaction_time, intercepts=False, slopes=False),
    "varying intercepts": partial(reaction_time, intercepts=True, slopes=False),
    "varying slopes": partial(reaction_time, intercepts=True, slopes=True),
}

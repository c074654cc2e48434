"""Polynomials of rising degree, fitted to a curve that is not a polynomial.

Data: simulated by simulate.py, in this folder.
"""

from functools import partial

import numpy as np
import pandas as pd
import pymc as pm

import bayescv as bcv


def polynomial(data: pd.DataFrame, degree: int) -> bcv.Candidate:
    """Regress on Legendre polynomials, which are far less correlated than powers of x."""
    basis = np.polynomial.legendre.legvander(data["x"].to_numpy(), degree)
    with pm.Model() as model:
        coefficients = pm.Normal("coefficients", 0, 1, shape=degree + 1)
        sigma = pm.HalfNormal("sigma", 1)
        pm.Normal("y", basis @ coefficients, sigma, observed=data["y"])
    return bcv.Candidate(model, complexity=degree)


MODELS = {f"degree {degree}": partial(polynomial, degree=degree) for degree in (1, 3, 5, 9)}

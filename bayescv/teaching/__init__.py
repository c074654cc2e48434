"""Simulations with a known truth, and a regression that needs no sampler."""

from bayescv.teaching.conjugate import ConjugateRegression, InverseGamma
from bayescv.teaching.decomposition import Decomposition, bias_variance
from bayescv.teaching.processes import CurveProcess, LinearProcess, Process, polynomial

__all__ = [
    "ConjugateRegression",
    "CurveProcess",
    "Decomposition",
    "InverseGamma",
    "LinearProcess",
    "Process",
    "bias_variance",
    "polynomial",
]

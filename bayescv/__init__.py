"""Compare PyMC models by exact cross-validation."""

from bayescv.errors import BayesCVError, ReliabilityWarning

__all__ = ["BayesCVError", "ReliabilityWarning"]

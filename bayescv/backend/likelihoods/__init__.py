"""One class for each way in which observations can depend on each other."""

from bayescv.backend.likelihoods.autoregressive import Autoregressive
from bayescv.backend.likelihoods.base import Likelihood, Part
from bayescv.backend.likelihoods.gaussian import Gaussian
from bayescv.backend.likelihoods.independent import Independent

__all__ = ["Autoregressive", "Gaussian", "Independent", "Likelihood", "Part"]

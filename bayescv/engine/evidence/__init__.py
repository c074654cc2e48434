"""The evidence, or marginal likelihood: the score of one unit that holds every row."""

from bayescv.engine.evidence.question import Question, UnnormalisedPrior
from bayescv.engine.evidence.routes import estimate_evidence

__all__ = ["Question", "UnnormalisedPrior", "estimate_evidence"]

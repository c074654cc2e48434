"""What a marginal likelihood needs of a PyMC model: a proper prior that knows nothing of y."""

from bayescv.backend.evidence.question import evidence_question

__all__ = ["evidence_question"]

"""What the evidence needs to know of a model, beyond what a held-out score does."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from bayescv.engine.protocol import Model, Target


class UnnormalisedPrior(Model, Protocol):
    """The part of a prior whose integral is unknown, as a model of its own with one row."""

    def gradient(self, points: np.ndarray, target: Target) -> np.ndarray:
        """Return the gradient of its log density at each point."""


@dataclass(frozen=True, eq=False)
class Question:
    """A model's evidence is the integral of prior x likelihood, over the integral of the prior.

    Attributes
    ----------
    unnormalised : UnnormalisedPrior, optional
        It has the same integral as the whole prior. It is None if that is known to be 1.
    log_gain : float
        What the log evidence gains from the Jacobian that takes the response to its original
        scale, less any constant in the log prior.
    alike : sequence of sequence of ndarray
        Ways to sort the parameters' positions into groups whose members might swap roles.
    is_periodic : bool
        Whether the density repeats along some parameter, an angle. Then both integrals are
        infinite, and only their ratio can be found.
    has_normalizer : bool
        Whether a factor of the likelihood stays in every fit, so that no fit is of the prior.
    """

    unnormalised: UnnormalisedPrior | None = None
    log_gain: float = 0.0
    alike: Sequence[Sequence[np.ndarray]] = ()
    is_periodic: bool = False
    has_normalizer: bool = False

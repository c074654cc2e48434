"""A model's marginal likelihood."""

from dataclasses import dataclass


@dataclass(frozen=True, repr=False)
class Evidence:
    """The log marginal likelihood of all the responses, on their original scale.

    Attributes
    ----------
    value : float
    mcse : float
        Its Monte Carlo error.
    method : str
        ``"bridge"`` from the posterior to a normal distribution, ``"ladder"`` of tempered fits from
        the prior to the posterior, or ``"closed form"``.
    problems : tuple of str
        One sentence for each reason that the value cannot be trusted.
    """

    value: float
    mcse: float
    method: str
    problems: tuple[str, ...] = ()

    @property
    def reliable(self) -> bool:
        """Whether every check passed. If not, `problems` says why."""
        return not self.problems

    def __float__(self) -> float:
        return self.value

    def __repr__(self) -> str:
        doubt = "" if self.reliable else ", unreliable"
        return f"log evidence {self.value:,.2f} (mcse {self.mcse:.2g}{doubt})"

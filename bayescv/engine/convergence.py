"""Judge a fit by its log-likelihood, which label switching leaves alone, and by its divergences."""

from dataclasses import dataclass

import numpy as np

from bayescv.engine.arviz import array_stats

MAX_RHAT = 1.05
MAX_DIVERGENCE_RATE = 0.01
_MIN_ESS = 50
_MAX_FLAT_RHAT = 1.2
_MAX_FLAT_DRIFT = 1e3


@dataclass(frozen=True)
class Diagnostics:
    """What is known of one run's quality and cost.

    Attributes
    ----------
    level : int
        How many times the run had to be made harder.
    drifts : bool
        Whether a parameter with a flat prior wanders, as it does under an improper posterior.
    """

    draws: int
    rhat: float
    ess: float
    divergences: int
    drifts: bool = False
    level: int = 0
    seconds: float = 0.0

    @property
    def fault(self) -> str | None:
        """Why the run cannot be trusted, as a clause, or None."""
        if self.drifts:
            return "a parameter with a flat prior drifts, so the posterior seems improper"
        if not self.rhat <= MAX_RHAT:
            return f"R-hat of the log-likelihood is {self.rhat:.2f}"
        if self.divergences > MAX_DIVERGENCE_RATE * self.draws:
            return f"{self.divergences / self.draws:.0%} of the draws diverged"
        if self.ess < _MIN_ESS:
            return f"it has only {self.ess:.0f} effective draws"
        return None


def diagnose(
    summaries: np.ndarray, diverging: np.ndarray, flat: np.ndarray, flat_scale: np.ndarray | None
) -> Diagnostics:
    """Check a run.

    Parameters
    ----------
    summaries : shape (quantities, chains, draws)
        Log-likelihoods to check.
    diverging : shape (chains, draws)
    flat : shape (chains, draws, parameters)
        The draws of the parameters with flat priors.
    flat_scale
        Their standard deviations in the full fit, if there is one.
    """
    finite = np.clip(summaries, -1e300, 1e300)
    moving = [each for each in finite if np.ptp(each) > 1e-9 * (1 + np.abs(each).max())]
    rhat = max((_rhat(each) for each in moving), default=1.0)
    ess = min((float(array_stats().ess(each)) for each in moving[:1]), default=diverging.size)
    drifts = any(_rhat(each) > _MAX_FLAT_RHAT for each in np.moveaxis(flat, -1, 0))
    if flat_scale is not None:
        drifts |= bool((np.ptp(flat, axis=(0, 1)) > _MAX_FLAT_DRIFT * 10 * flat_scale).any())
    return Diagnostics(diverging.size, rhat, ess, int(diverging.sum()), drifts)


def _rhat(values: np.ndarray) -> float:
    if len(values) == 1:
        values = values[0, : values.shape[1] // 2 * 2].reshape(2, -1)
    with np.errstate(all="ignore"):
        return float(
            np.nan_to_num(array_stats().rhat(values, method="z_scale"), nan=np.inf, posinf=np.inf)
        )

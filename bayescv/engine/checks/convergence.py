"""Judge a run of the sampler by its log-likelihood and its divergences.

Only parameters with flat priors are checked directly, so a mixture's labels may switch.
"""

from dataclasses import dataclass

import numpy as np

from bayescv.engine.execution.workers import Cores
from bayescv.engine.protocol import Model, Preconditioner, Target, log_posterior
from bayescv.errors import BayesCVError
from bayescv.records import Ragged

# Looser than the 1.01 that is advised for one fit: of hundreds of short refits, some would fail
# that by chance, and the Monte Carlo error measures what is left.
MAX_RHAT = 1.05
# Rarer divergences shift a score by less than its Monte Carlo error.
MAX_DIVERGENCE_RATE = 0.01
# With fewer effective draws, neither R-hat nor a batch error means much.
_MIN_ESS = 50
# Slow chains give about 1 + 1 / (effective draws in each) for the square of R-hat. So chains that
# are this far apart would still fail after both of the doublings that a run may have.
FAR_APART = (1 + 4 * (MAX_RHAT**2 - 1)) ** 0.5
# A parameter with a flat prior is drifting if its chains are far apart, or if it ranges over this
# many of its standard deviations in the full fit. Slow mixing alone does neither.
_MAX_FLAT_RANGE = 1e4
# Storing a draw, checking it and scoring it take about as long as this many gradients.
_EVALUATIONS_PER_DRAW = 10


@dataclass(frozen=True)
class Diagnostics:
    """What is known of one run's quality and cost.

    Attributes
    ----------
    drifts : bool
        Whether a parameter with a flat prior wanders, as it does under an improper posterior.
    rhat_within : float
        The largest R-hat between the two halves of any one chain. Measured only if ``rhat`` fails.
    n_cut_short, n_at_wall, n_gradients : int
        As in ``Chain``, for all the chains.
    remedies : tuple of str
        How the sampler's settings had to be changed to get this run.
    is_short : bool
        Whether its chains were those of a ``Shortcut``.
    """

    draws: int
    rhat: float
    ess: float
    divergences: int
    drifts: bool = False
    rhat_within: float = 1.0
    n_cut_short: int = 0
    n_at_wall: int = 0
    n_gradients: int = 0
    remedies: tuple[str, ...] = ()
    is_short: bool = False
    seconds: float = 0.0

    @property
    def evaluations(self) -> int:
        """What the run cost, in evaluations of the density."""
        return self.n_gradients + _EVALUATIONS_PER_DRAW * self.draws

    @property
    def diverges(self) -> bool:
        """Whether too many of the draws diverged."""
        return self.divergences > MAX_DIVERGENCE_RATE * self.draws

    @property
    def mixes(self) -> bool:
        """Whether the chains agree, and hold enough effective draws."""
        return not self.drifts and self.rhat <= MAX_RHAT and self.ess >= _MIN_ESS

    @property
    def fault(self) -> str | None:
        """Why the run cannot be trusted, as a clause, or None."""
        if self.drifts:
            return "a parameter with a flat prior drifts, so the posterior seems improper"
        if not self.rhat <= MAX_RHAT:
            return f"R-hat of the log-likelihood is {self.rhat:.2f}"
        if self.diverges:
            return f"{self.divergences / self.draws:.0%} of the draws diverged"
        if not self.ess >= _MIN_ESS:
            return f"it has only {self.ess:.0f} effective draws"
        return None


def diagnose(
    model: Model,
    target: Target,
    chains: np.ndarray,
    diverging: np.ndarray,
    cores: Cores,
    preconditioner: Preconditioner | None = None,
) -> tuple[Diagnostics, np.ndarray]:
    """Check draws of shape (chains, draws, parameters).

    Two log-likelihoods are watched: that of the training rows, and that of the target's unit, which
    is also returned. With no unit, a random half of the rows stands in, since modes that fit the
    data equally well in total, but predict differently, disagree on it; or one row, if
    scores are dear. R-hat is the larger of the
    two, and the effective sample size is that of the first.
    """
    from arviz_stats.base import array_stats

    rows = np.flatnonzero(target.train)
    n_watched = 1 if model.has_dear_scores else len(rows) // 2 + 1
    half = np.sort(np.random.default_rng(0).permutation(rows)[:n_watched])
    unit = Ragged.of([target.unit if target.unit.size else half])
    by_chain = cores.map(lambda chain: model.evaluate(chain, target, unit), list(chains))
    of_unit = np.stack([densities.scores[:, 0] for densities in by_chain])
    watched = np.clip([[densities.known for densities in by_chain], of_unit], -1e300, 1e300)
    # Values that vary by no more than rounding say nothing about the chains.
    moving = [values for values in watched if np.ptp(values) > 1e-9 * (1 + np.abs(values).max())]
    rhat = max(map(_rhat, moving), default=1.0)
    ess = float(array_stats.ess(moving[0]) if moving else diverging.size)

    flat = chains[..., model.flat]
    drifts = any(_rhat(values) > FAR_APART for values in np.moveaxis(flat, -1, 0))
    if preconditioner:
        stretched = ((1 + preconditioner.stretch) ** 2 - 1) @ preconditioner.basis**2
        deviations = preconditioner.scale * np.sqrt(1 + stretched)
        ranges = np.ptp(flat, axis=(0, 1)) / deviations[model.flat]
        drifts |= bool((ranges > _MAX_FLAT_RANGE).any())
    within = rhat
    if not rhat <= MAX_RHAT:
        within = max(_rhat(chain[None]) for values in moving for chain in values)
    n_draws, divergences = diverging.size, int(diverging.sum())
    diagnostics = Diagnostics(n_draws, rhat, ess, divergences, drifts, rhat_within=within)
    return diagnostics, of_unit.ravel()


def _rhat(values: np.ndarray) -> float:
    from arviz_stats.base import array_stats

    if len(values) == 1:  # ArviZ needs two chains.
        values = values[0, : values.shape[1] // 2 * 2].reshape(2, -1)
    with np.errstate(all="ignore"):
        rhat = array_stats.rhat(values, method="z_scale")
    return float(np.nan_to_num(rhat, nan=np.inf, posinf=np.inf))


def refuse_improper(model: Model, target: Target, point: np.ndarray, name: str) -> None:
    """Refuse a posterior in which no training row informs a parameter that has a flat prior.

    The density is then level along that parameter's whole axis or, for a half-flat parameter on the
    log scale, rises by exactly each step. Long steps tell that from a level stretch of a proper
    posterior. On the log scale, they must stop short of overflow.
    """
    axes = np.flatnonzero(model.flat)
    if not axes.size:
        return
    (here,) = log_posterior(model, target, point[None])
    rounding = 1e-13 * (1e3 + abs(here))  # Some hundreds of times the precision of a float.

    def rises_by(slope: int, step: float) -> np.ndarray:
        moved = np.tile(point, (len(axes), 1))
        moved[np.arange(len(axes)), axes] += step
        with np.errstate(invalid="ignore"):
            return np.abs(log_posterior(model, target, moved) - here - slope * step) < rounding

    is_level = rises_by(0, 1) & rises_by(0, 1e30) & rises_by(0, -1e30)
    if (is_level | (rises_by(1, 1) & rises_by(1, 70))).any():
        raise BayesCVError(
            f"The posterior of {name} is improper: a parameter with a flat prior appears in none "
            "of its training rows. Give that parameter a proper prior, such as a hierarchical one."
        )

"""A full fit that the user already has, and the check that it is of this model."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bayescv.engine.monte_carlo import N_BATCHES, Batched
from bayescv.engine.protocol import Model, Target, log_posterior
from bayescv.errors import BayesCVError

# Enough to see a shift of a third of a posterior standard deviation, at a fraction of a fit's cost.
_CHECKED_DRAWS = 400
_CHECKED_AXES = 12


@dataclass(frozen=True, eq=False)
class SuppliedFit:
    """A trace, as plain arrays. Those of draws start with the axes (chains, draws).

    Attributes
    ----------
    rows
        The mask of the rows that it was fitted to.
    chains
        The unconstrained parameters.
    diverging
    recorded
        The log density that the sampler recorded, if it can be compared with ours.
    variables
        Every variable of the posterior, from which ArviZ judges the draws' efficiency.
    is_mcmc
        Whether it has a sampler's statistics. Draws from a variational or Laplace approximation
        have none, and can match the posterior in every moment that is checked here.
    """

    rows: np.ndarray
    chains: np.ndarray
    diverging: np.ndarray
    recorded: np.ndarray | None
    variables: Sequence[np.ndarray]
    is_mcmc: bool = True

    def verify(self, model: Model) -> None:
        """Refuse draws that are not from the model's posterior."""
        if not self.is_mcmc:
            return  # It will not be used.
        target = Target(self.rows)
        if self.diverging.size < 5 * N_BATCHES:
            raise BayesCVError(
                f"The trace has {self.diverging.size} draws, too few to judge. Sample at least "
                f"{5 * N_BATCHES}, or leave trace= out."
            )
        kept = slice(None, None, max(1, self.diverging.size // _CHECKED_DRAWS))
        draws = np.concatenate(self.chains)[kept]
        density = log_posterior(model, target, draws)
        if not np.isfinite(density).all():
            matches = False
        elif self.recorded is None:
            matches = _meets_stein_identities(model, target, draws)
        else:
            # Some samplers record the potential energy, which is minus the density.
            recorded = self.recorded.ravel()[kept]
            gap = min(np.std(density - recorded), np.std(density + recorded))
            # The two may differ by a constant, and by rounding in single precision.
            matches = gap < 1e-3 + 1e-6 * np.abs(density).max()
        if not matches:
            raise BayesCVError(
                "The trace is not from this model's posterior: the parameters have the right "
                "names, but another prior, likelihood or data set produced them. Pass the trace of "
                "this model on these data, or leave trace= out to have it fitted."
            )


def _meets_stein_identities(model: Model, target: Target, draws: np.ndarray) -> bool:
    """Test Stein's identities: along any line, E[slope] = 0 and E[position x slope] = -1."""
    scale = draws.std(axis=0) * ~model.discrete
    for axis in np.random.default_rng(0).permutation(np.flatnonzero(scale))[:_CHECKED_AXES]:
        step = np.zeros_like(scale)
        step[axis] = 1e-4 * scale[axis]
        ahead, behind = (log_posterior(model, target, draws + way * step) for way in (1, -1))
        lowest, highest = draws[draws[:, axis].argmin()], draws[draws[:, axis].argmax()]
        half_sd = 5e3 * step
        edge = np.array([lowest - half_sd, highest + half_sd])
        if not np.isfinite([*ahead, *behind, *log_posterior(model, target, edge)]).all():
            continue  # The identities do not hold where the density ends at a wall.
        slope = (ahead - behind) / 2e-4
        position = (draws[:, axis] - draws[:, axis].mean()) / scale[axis]
        for should_average_zero in (slope, position * slope + 1):
            batched = Batched.of_runs([should_average_zero])
            means = np.add.reduceat(batched.values, batched.edges[:-1]) / np.diff(batched.edges)
            # Seven standard errors and a tenth of a standard deviation, since refusing a sound
            # trace would be worse than a near miss.
            if abs(means.mean()) > 0.1 + 7 * means.std(ddof=1) / np.sqrt(N_BATCHES):
                return False
    return True

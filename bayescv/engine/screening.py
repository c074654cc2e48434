"""A quick and optimistic leave-one-out score, by which a search passes over weak models."""

from dataclasses import dataclass

import numpy as np

from bayescv.engine.execution.workers import Cores, Session, Workers
from bayescv.engine.fits.sampling import SamplingTask
from bayescv.engine.fits.starts import dispersed_points
from bayescv.engine.monte_carlo import N_BATCHES, Average, Batched, variance
from bayescv.engine.options import Sampler
from bayescv.engine.protocol import Model, Target, evaluate_in_chunks
from bayescv.engine.sources import ModelSource
from bayescv.errors import BayesCVError
from bayescv.records import Plan, Ragged

# A model is passed over only if its rough score is behind by this many Monte Carlo errors.
_ERRORS_ALLOWED = 3


@dataclass(frozen=True)
class RoughScore:
    """The total with its error, or infinity if the short fit failed and so rules nothing out."""

    elpd: float = np.inf
    mcse: float = 0.0

    @property
    def ceiling(self) -> float:
        """A score that the model is very unlikely to beat."""
        return self.elpd + _ERRORS_ALLOWED * self.mcse


@dataclass(frozen=True, eq=False)
class ScreeningTask:
    """Sample briefly, and leave each unit out by plain importance sampling.

    Where that fails, it has missed the draws that predict a unit worst, so it errs upwards.
    """

    target: Target
    units: Ragged
    sampler: Sampler
    seed: int

    def run(self, model: Model, cores: Cores) -> RoughScore:
        """Estimate the total."""
        settings, rng = self.sampler.screening_fit(), np.random.default_rng(self.seed)
        try:
            starts = dispersed_points(model, self.target, settings.chains, rng)
            task = SamplingTask("", self.target, settings, starts, self.seed, may_retry=False)
            fit = task.run(model, cores)
        except BayesCVError:
            return RoughScore()
        if fit.diagnostics.fault:
            return RoughScore()
        draws, total, errors = Batched.of_runs([fit.draws]), 0.0, np.zeros(N_BATCHES)
        for _, each in evaluate_in_chunks(model, draws.values, self.target, self.units):
            with np.errstate(invalid="ignore"):
                average = Average.of(each.scores, -each.removed, draws.edges)
                total += float(average.values.sum())
            errors += average.errors.sum(axis=0)
        mcse = float(np.sqrt(variance(errors)))
        return RoughScore() if np.isnan(total) else RoughScore(total, mcse)


def rough_elpd(source: ModelSource, plan: Plan, session: Session) -> float:
    """Return a ceiling on one model's score, on a plan that leaves one unit out at a time."""
    options = session.options
    sampler, seed = options.sampler or Sampler(), options.seed_for("screening")
    task = ScreeningTask(source.target(plan.usable), plan.scored, sampler, seed)
    found, _ = Workers(source.model, session).run_one(task)
    return found.ceiling

"""Fits for the evidence, which can bear far fewer divergences than a held-out score can.

Divergences mark a region that the chains cannot enter, such as the neck of a funnel. Leaving it out
barely moves a prediction, but it takes that region's whole mass from the evidence. The centred
model of the eight schools loses a tenth of its mass when 0.4% of its draws diverge.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from bayescv.engine.checks.convergence import MAX_DIVERGENCE_RATE, Diagnostics
from bayescv.engine.execution.workers import Cores
from bayescv.engine.fits.pooled import Fit
from bayescv.engine.fits.sampling import SMALLER_STEPS, SamplerRun, SamplingTask
from bayescv.engine.fits.starts import fit_preconditioner
from bayescv.engine.options import Options, Sampler
from bayescv.engine.problem import FULL
from bayescv.engine.protocol import Model, Target


def misses_mass(runs: Sequence[Diagnostics]) -> str | None:
    """Say, as a clause, that some runs diverged too often."""
    rate = sum(run.divergences for run in runs) / sum(run.draws for run in runs)
    return f"{rate:.1%} of the draws diverged" if rate > MAX_DIVERGENCE_RATE / 10 else None


def _smallest_steps(runs: Sequence[Diagnostics]) -> tuple[str, ...] | None:
    """Return the remedies with which to sample again, if sound runs show any sign of a funnel.

    Steps that are only somewhat smaller end the divergences long before they enter the neck.
    """
    remedies = max((run.remedies for run in runs), key=len)
    used = remedies.count(SMALLER_STEPS)
    if any(run.fault for run in runs) or used == 2 or not (used or misses_mass(runs)):
        return None
    return remedies + (SMALLER_STEPS,) * (2 - used)


def _excusing_walls(run: SamplerRun) -> SamplerRun:
    """Discount divergences at a wall, such as a constraint's. There is no mass beyond it."""
    found = run.diagnostics
    excused = replace(found, divergences=found.divergences - found.n_at_wall, n_at_wall=0)
    return replace(run, diagnostics=excused)


@dataclass(frozen=True, eq=False)
class CarefulTask(SamplingTask):
    """Sample one posterior, and again with the smallest steps if it seems to be a funnel."""

    def run(self, model: Model, cores: Cores) -> SamplerRun:
        """Sample. The last attempt is returned even if it failed its checks."""
        run = _excusing_walls(super().run(model, cores))
        if self.may_retry and (remedies := _smallest_steps([run.diagnostics])):
            return replace(self, remedies=remedies).run(model, cores)
        return run


class CarefulFit(Fit):
    """A fit that is judged by that stricter rule.

    Attributes
    ----------
    name : str
        What it is, for messages.
    """

    name: str

    @property
    def fault(self) -> str | None:
        """Why the draws cannot be trusted, or None."""
        return super().fault or misses_mass(self.diagnostics)


class Continued(CarefulFit):
    """A fit that takes over some finished runs, and goes on from where they stopped.

    Lengthening it leaves alone the fit that made those runs, and so every held-out score. If they
    show signs of a funnel, it begins instead with no outcomes and the smallest steps.
    """

    # A bridge that eight times the draws cannot mend needs another route.
    most_doublings = 3

    def __init__(
        self, name: str, target: Target, runs: Sequence[SamplerRun], options: Options
    ) -> None:
        chains = runs[0].chains
        settings = replace((options.sampler or Sampler()).full_fit(), chains=len(chains))
        super().__init__(FULL, 1.0, settings, None)
        self.name, self.target, self.outcomes = name, target, list(map(_excusing_walls, runs))
        self._options, self._starts = options, chains[:, -1]
        self._preconditioner, self._least_remedies = fit_preconditioner(chains), self.remedies
        if remedies := _smallest_steps(self.diagnostics):
            self._least_remedies, self.outcomes = remedies, []

    @property
    def best_runs(self) -> list[np.ndarray]:
        """The chains of the runs that took the smallest steps, and so miss the least mass."""
        counts = [run.remedies.count(SMALLER_STEPS) for run in self.diagnostics]
        return [
            run.chains for run, n in zip(self.outcomes, counts, strict=True) if n == max(counts)
        ]

    def task(self, run: int, length: int) -> CarefulTask:
        """Make a further run."""
        return self.from_points(self._starts, self.settings.draws * length, run)

    def from_points(self, starts: np.ndarray, draws: int, key: object) -> CarefulTask:
        """Make a run with a chain from each of some points. ``key`` decides its seed."""
        settings = replace(self.settings, chains=len(starts), draws=draws)
        seed = self._options.seed_for("evidence", self.name, key)
        remedies = max(self._least_remedies, self.remedies, key=len)
        return CarefulTask(
            self.name, self.target, settings, starts, seed, self._preconditioner, remedies
        )

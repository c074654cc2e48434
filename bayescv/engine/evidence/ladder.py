"""The evidence by a ladder of fits from the prior to the posterior.

It needs only the log-likelihood at each rung's draws. So the prior may lack its constant, and a
chain may stay in one of several modes that are copies of each other. Each rung starts half of its
chains from the rung below and half from the rung above, so modes that differ make R-hat fail.
"""

from dataclasses import dataclass, replace

import numpy as np

from bayescv.engine.effort import LEAST_BUDGET, choose_steps
from bayescv.engine.estimators.bridge import Ladder, RungOutcome, RungTask, TemperedFit
from bayescv.engine.evidence.careful import CarefulFit, CarefulTask, Continued
from bayescv.engine.execution.workers import Cores, Workers
from bayescv.engine.fits.starts import fit_preconditioner
from bayescv.engine.loop import advance
from bayescv.engine.monte_carlo import Simulation, variance
from bayescv.engine.options import Options
from bayescv.engine.problem import FULL
from bayescv.engine.protocol import Model, Preconditioner, Target
from bayescv.records import Evidence


@dataclass(frozen=True, eq=False)
class FirstOutcome(RungOutcome):
    """A rung's first run also keeps what later runs start from: its last draws, and its shape."""

    ends: np.ndarray
    preconditioner: Preconditioner


@dataclass(frozen=True, eq=False)
class FirstTask:
    """Sample a rung whose shape is not known yet."""

    sampling: CarefulTask

    def run(self, model: Model, cores: Cores) -> FirstOutcome:
        """Fit, and keep the log-likelihood."""
        run = self.sampling.run(model, cores)
        shape = fit_preconditioner(run.chains)
        return FirstOutcome(run.diagnostics, run.unit_likelihood, None, run.chains[:, -1], shape)


class PowerPosterior(CarefulFit, TemperedFit):
    """The fit of prior x likelihood ** beta, with a chain from each of some points."""

    def __init__(
        self, posterior: Continued, beta: float, starts: np.ndarray, options: Options
    ) -> None:
        super().__init__(FULL, beta, replace(posterior.settings, chains=len(starts)), None)
        rows = posterior.target.train
        self._target = Target(np.zeros_like(rows), np.flatnonzero(rows), beta)
        self._starts, self._options = starts, options
        self.name = f"the fit with the likelihood to the power {beta:.2g}" if beta else "the prior"

    @property
    def ends(self) -> np.ndarray:
        """The last draw of each chain of its first run."""
        return self.outcomes[0].ends

    def task(self, run: int, length: int) -> FirstTask | RungTask:
        """Make a run."""
        seed = self._options.seed_for("evidence", self.beta, run)
        settings = replace(self.settings, draws=self.settings.draws * length)
        task = CarefulTask(self.name, self._target, settings, self._starts, seed)
        if not run:
            return FirstTask(task)
        shape = self.outcomes[0].preconditioner
        task = replace(task, starts=self.ends, preconditioner=shape, remedies=self.remedies)
        return RungTask(task, 0, None)


def climb(posterior: Continued, rivals: np.ndarray, options: Options, workers: Workers) -> Evidence:
    """Build the ladder, and lengthen its rungs. ``rivals`` are points in further modes."""
    ends = posterior.outcomes[0].chains[:, -1]
    half = max(len(ends) // 2, 1)
    bottom = PowerPosterior(posterior, 0.0, ends, options)
    top = PowerPosterior(posterior, 1.0, np.vstack([ends, rivals]), options)
    ladder, rungs, limit = Ladder(0, bottom, top), [bottom, top], 0.0

    def between(beta: float) -> PowerPosterior:
        below = max((each for each in rungs if each.beta < beta), key=lambda each: each.beta)
        above = min((each for each in rungs if each.beta > beta), key=lambda each: each.beta)
        starts = np.vstack([below.ends[:half], above.ends[-half:]])
        return PowerPosterior(posterior, beta, starts, options)

    steps: dict[Simulation, int] = dict.fromkeys(rungs, 0)
    while steps:
        advance(steps, workers)
        ladder.update(None)
        errors = {rung: variance(each).item() for rung, each in ladder.scores.errors.items()}
        if new := list(map(between, ladder.missing)):
            ladder.rungs |= {rung.beta: rung for rung in new}
            rungs, steps = rungs + new, dict.fromkeys(new, 0)
        elif any(rung.fault for rung in rungs):
            break
        else:
            # Precision may take four times the work, or what a small problem may always spend. Step
            # methods are too slow for that allowance.
            spent, uses_nuts = sum(rung.spent for rung in rungs), top.diagnostics[0].n_gradients > 0
            limit = limit or max(4 * spent, LEAST_BUDGET * uses_nuts)
            removable = {rung: error for rung, error in errors.items() if rung.room}
            excess = sum(errors.values()) - options.evidence_aim**2
            steps = choose_steps(removable, {}, excess, limit - spent)

    faults = [f"{rung.name} was not sampled well: {rung.fault}" for rung in rungs if rung.fault]
    if any(doubted.any() for doubted in ladder.scores.doubts.values()):
        faults.append("its fits have too few draws in common")
    problems = tuple(f"A ladder from the prior failed, since {fault}." for fault in faults[:1])
    return Evidence(ladder.scores.values.item(), sum(errors.values()) ** 0.5, "ladder", problems)

"""One run of the sampler: run the chains, check them, and try again where that can help."""

import time
from dataclasses import dataclass, replace

import numpy as np

from bayescv.engine.checks.convergence import (
    FAR_APART,
    MAX_DIVERGENCE_RATE,
    MAX_RHAT,
    Diagnostics,
    diagnose,
    refuse_improper,
)
from bayescv.engine.execution.workers import Cores
from bayescv.engine.fits.starts import dispersed_points
from bayescv.engine.options import Shortcut
from bayescv.engine.protocol import (
    Chain,
    ChainSettings,
    Model,
    Preconditioner,
    SamplingError,
    Target,
)
from bayescv.errors import BayesCVError

SMALLER_STEPS, LONGER_CHAINS, DEEPER_TREES = "smaller steps", "longer chains", "deeper trees"
# What the first and the second use of a remedy ask for, as PyMC's own advice does.
_ACCEPTANCE = {1: 0.95, 2: 0.99}
_TUNING = {1: 500, 2: 1000}
# The first run, and one for each use of a remedy.
_ATTEMPTS = 1 + len(_ACCEPTANCE)
# The limit on tree depth is what slows a chain if it stops over this share of the trajectories.
_MAX_CUT_SHORT = 0.25


@dataclass(frozen=True, eq=False)
class SamplerRun:
    """Draws of shape (chains, draws, parameters), and the checks on them.

    ``unit_likelihood`` is the log-likelihood of the target's unit at each draw. If it has no unit,
    it is that of the rows that ``diagnose`` watched instead.
    """

    chains: np.ndarray
    diverging: np.ndarray
    diagnostics: Diagnostics
    unit_likelihood: np.ndarray

    @property
    def draws(self) -> np.ndarray:
        """The chains, end to end."""
        return self.chains.reshape(self.diverging.size, -1 if self.chains.size else 0)


@dataclass(frozen=True, eq=False)
class SamplingTask:
    """Sample one posterior.

    Attributes
    ----------
    name : str
        What the fit is, for messages.
    starts : ndarray
        A point for each chain.
    remedies : tuple of str
        Changes to the settings that earlier runs turned out to need.
    may_retry : bool
        Whether a run that fails its checks is worth another attempt.
    shortcut : Shortcut, optional
        Chains to try first. If they fail their checks, that does not count as an attempt.
    """

    name: str
    target: Target
    settings: ChainSettings
    starts: np.ndarray
    seed: int
    preconditioner: Preconditioner | None = None
    remedies: tuple[str, ...] = ()
    may_retry: bool = True
    shortcut: Shortcut | None = None

    def run(self, model: Model, cores: Cores) -> SamplerRun:
        """Sample. The last attempt is returned even if it failed its checks."""
        began = time.perf_counter()
        refuse_improper(model, self.target, self.starts[0], self.name)
        run = self._short_run(model, cores)
        if run is None:
            run = self._usual_run(model, cores)
        elif (found := run.diagnostics).fault and self.may_retry:
            # Short chains that mixed would diverge as often if they were longer.
            remedies = self.remedies or ((SMALLER_STEPS,) if found.mixes else ())
            run = replace(self, remedies=remedies)._usual_run(model, cores)
        seconds = time.perf_counter() - began
        return replace(run, diagnostics=replace(run.diagnostics, seconds=seconds))

    def _short_run(self, model: Model, cores: Cores) -> SamplerRun | None:
        """Try the shortcut, if there is one. Chains that had to be longer get none."""
        if not (short := self.shortcut) or LONGER_CHAINS in self.remedies:
            return None
        settings = replace(self.settings, draws=short.draws, tune=short.tune)
        task = replace(self, settings=settings, preconditioner=short.preconditioner)
        try:
            run = task._attempt(model, cores, np.random.default_rng([self.seed, _ATTEMPTS]))
        except SamplingError:
            return None
        return replace(run, diagnostics=replace(run.diagnostics, is_short=True))

    def _usual_run(self, model: Model, cores: Cores) -> SamplerRun:
        task, run = self, None
        for attempt in range(_ATTEMPTS):
            rng = np.random.default_rng([self.seed, attempt])
            try:
                run = task._attempt(model, cores, rng)
            except SamplingError as error:
                if attempt == _ATTEMPTS - 1 and run is None:
                    raise BayesCVError(
                        f"The sampler could not start {self.name} ({error}). Check that the model "
                        "can be fitted to those rows, with proper priors and a valid initval=."
                    ) from error
                starts = dispersed_points(model, self.target, len(self.starts), rng)
                task = replace(task, starts=starts, preconditioner=None)
                continue
            if not (self.may_retry and (further := _further_remedies(run.diagnostics))):
                break
            task = replace(task, remedies=task.remedies + further)
        assert run is not None
        return run

    def _attempt(self, model: Model, cores: Cores, rng: np.random.Generator) -> SamplerRun:
        target, preconditioner = self.target, self.preconditioner
        settings = remedied(self.settings, self.remedies)
        seeds = rng.integers(2**62, size=len(self.starts)).tolist()

        def run_chain(i: int) -> Chain | SamplingError:
            try:
                return model.sample(
                    target, settings, self.starts[i], preconditioner, seeds[i], cores.check
                )
            except SamplingError as error:
                return error  # Raised from a pool, it would stop the whole call.

        finished = []
        for outcome in cores.map(run_chain, range(len(seeds))):
            if isinstance(outcome, SamplingError):
                raise outcome
            finished.append(outcome)
        chains = np.stack([chain.draws for chain in finished])
        diverging = np.stack([chain.diverging for chain in finished])
        diagnostics, watched = diagnose(model, target, chains, diverging, cores, preconditioner)
        diagnostics = replace(
            diagnostics,
            remedies=self.remedies,
            n_cut_short=sum(chain.n_cut_short for chain in finished),
            n_at_wall=sum(chain.n_at_wall for chain in finished),
            n_gradients=sum(chain.n_gradients for chain in finished),
        )
        return SamplerRun(chains, diverging, diagnostics, watched)


def remedied(settings: ChainSettings, remedies: tuple[str, ...]) -> ChainSettings:
    """Change the sampler's settings by some remedies."""
    smaller, longer = remedies.count(SMALLER_STEPS), remedies.count(LONGER_CHAINS)
    return replace(
        settings,
        draws=settings.draws * 2**longer,
        tune=max(settings.tune, _TUNING.get(max(smaller, longer), 0)),
        target_accept=max(settings.target_accept, _ACCEPTANCE.get(smaller, 0)),
        max_depth=settings.max_depth + 2 * remedies.count(DEEPER_TREES),
    )


def _further_remedies(found: Diagnostics) -> tuple[str, ...]:
    """Choose what to change after a run: nothing if it passed, or if no change can help."""
    if not found.fault or _is_hopeless(found):
        return ()
    # Even a few divergences can mark a narrow region in which a chain sticks.
    wanted = [SMALLER_STEPS] if found.divergences else []
    if not found.mixes:
        wanted.append(DEEPER_TREES if _is_cut_short(found) else LONGER_CHAINS)
    return tuple(remedy for remedy in wanted if found.remedies.count(remedy) < 2)


def _is_cut_short(found: Diagnostics) -> bool:
    return found.n_cut_short > _MAX_CUT_SHORT * found.draws


def _is_hopeless(found: Diagnostics) -> bool:
    """Say whether a run failed in a way that another attempt would repeat."""
    are_far_apart = found.rhat > FAR_APART
    if are_far_apart and found.rhat_within <= MAX_RHAT and not found.divergences:
        return True  # Each chain has settled in a mode of its own.
    # Poor tuning can cause any other failure, so a run with no remedies gets one more attempt.
    if not found.remedies:
        return False
    # However small its steps, a trajectory that is heading for a wall will reach it.
    hits_a_wall = found.n_at_wall > MAX_DIVERGENCE_RATE * found.draws
    return found.drifts or hits_a_wall or (are_far_apart and not _is_cut_short(found))

"""The full fit, which trains on every row that any fold trains on, and starts every refit."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from bayescv.engine.checks.convergence import diagnose
from bayescv.engine.checks.modes import Scouts, ScoutTask
from bayescv.engine.checks.supplied import SuppliedFit
from bayescv.engine.checks.units import UnitChecks
from bayescv.engine.execution.workers import Workers
from bayescv.engine.fits.pooled import Fit
from bayescv.engine.fits.preconditioning import sampler_preconditioner
from bayescv.engine.fits.sampling import SamplerRun, SamplingTask
from bayescv.engine.fits.starts import fit_preconditioner
from bayescv.engine.monte_carlo import Batched
from bayescv.engine.options import Shortcut
from bayescv.engine.problem import FULL, LARGE_DATA, Problem
from bayescv.engine.protocol import Preconditioner, Target

# Eight scouts find a mode that attracts a quarter of the starting points nine times in ten.
_SCOUTS = 8
# The full fit's draws are kept, so it may grow only to this many numbers (320 MB).
_MAX_KEPT = 40_000_000
_NOT_MCMC = (
    "it has no sampler statistics, so it may come from a variational or Laplace approximation"
)


class FullFit(Fit):
    """The one fit whose draws are kept.

    Attributes
    ----------
    target : Target
        Its posterior.
    first : SamplerRun
        Its first run, from which every refit starts.
    scouts : Scouts, optional
        The modes that short chains found, if any were run.
    supplied : SuppliedFit, optional
        The user's trace, if that is the first run.
    checks : UnitChecks
        The units that its draws cannot serve.
    notes : list of str
        Why a trace was set aside, if one was.
    """

    def __init__(
        self,
        problem: Problem,
        first: SamplerRun,
        scouts: Scouts | None,
        supplied: SuppliedFit | None,
        notes: list[str],
    ) -> None:
        super().__init__(FULL, 1.0, problem.sampler.full_fit(), problem.short_full_fit)
        self._problem = problem
        self.target = problem.full_target
        self.first, self.scouts, self.supplied, self.notes = first, scouts, supplied, notes
        self.checks = UnitChecks(problem, first.draws, scouts)
        fits_in_memory = np.log2(_MAX_KEPT / max(first.chains.size, 1))
        self.most_doublings = int(np.clip(fits_in_memory, 0, self.most_doublings))

    def task(self, run: int, length: int) -> SamplingTask:
        """Make a further run."""
        seed = self._problem.options.seed_for("full fit", run)
        return self.warm_start(self, self._problem.full_target, length, seed)

    @property
    def kept_draws(self) -> np.ndarray:
        """The draws of its first run."""
        return self.first.draws

    @property
    def has_gradients(self) -> bool:
        """Whether the sampler has used the gradient, which then exists and is compiled."""
        by_scouts = self.scouts is not None and self.scouts.n_gradients.any()
        return bool(by_scouts or self.first.diagnostics.n_gradients)

    @cached_property
    def _preconditioner(self) -> Preconditioner:
        if not self.has_gradients:
            return fit_preconditioner(self.first.chains)
        return sampler_preconditioner(self._problem.model, self.target, self.first.chains)

    @property
    def spent_scouting(self) -> int:
        """The evaluations that the scouts took."""
        return int(self.scouts.n_gradients.sum()) if self.scouts else 0

    def draws(self, n_runs: int | None = None) -> Batched:
        """Pool the runs, or the first few of them."""
        return Batched.of_runs([run.draws for run in self.outcomes[:n_runs]])

    def warm_start(self, fit: Fit, target: Target, length: int, seed: int) -> SamplingTask:
        """Start a run of some fit from these draws, on their scale, and as carefully."""
        problem, settings = self._problem, fit.settings
        n_chains, n_draws = self.first.diverging.shape
        chains = np.linspace(0, n_chains - 1, settings.chains).round().astype(int)
        draws = np.random.default_rng(seed).integers(n_draws, size=settings.chains)
        starts = self.first.chains[chains, draws]
        # One more chain starts in any rival mode. If it stays there, R-hat fails.
        scouts = None if fit is self else self.scouts
        if scouts and (rival := scouts.rival(problem.model, target)) is not None:
            starts = np.vstack([starts, rival])
        # If every score rests on a failed full fit, hard work on the refits would be wasted.
        is_futile = problem.leaves_one_out and self.first.diagnostics.fault is not None
        remedies = max(self.first.diagnostics.remedies, fit.remedies, key=len)
        if shortcut := fit.shortcut if self.has_gradients or fit is self else None:
            tune = shortcut.tune if self.has_gradients else settings.tune
            shortcut = Shortcut(shortcut.draws * length, tune, self._preconditioner)
        return SamplingTask(
            name=problem.name(fit.fold),
            target=target,
            settings=replace(settings, draws=settings.draws * length),
            starts=starts,
            seed=seed,
            preconditioner=self._preconditioner,
            remedies=() if is_futile else remedies,
            may_retry=not is_futile,
            shortcut=shortcut,
        )


def obtain_full_fit(
    problem: Problem,
    supplied: SuppliedFit | None,
    workers: Workers,
    *,
    keep_as_given: bool,
    starts_short: bool = False,
) -> FullFit:
    """Take the user's trace if it is sound, and otherwise sample, from where scouts have settled.

    With ``keep_as_given``, a trace from MCMC is used as ArviZ would use it: even if it has failed
    its checks, and with no further draws. With ``starts_short``, the scouts serve as most of the
    warm-up of shorter chains, which are tried first.
    """
    model, settings, seed_for = problem.model, problem.sampler.full_fit(), problem.options.seed_for
    is_small = model.n_values <= LARGE_DATA
    given, objection, scouts = None, None, None
    if supplied and not supplied.is_mcmc:
        objection = _NOT_MCMC
    elif (
        supplied
        and problem.source.can_reweight
        and (problem.full_target.train == supplied.rows).all()
    ):
        chains, diverging = supplied.chains, supplied.diverging
        diagnostics, watched = diagnose(
            model, problem.full_target, chains, diverging, workers.cores
        )
        given = SamplerRun(chains, diverging, diagnostics, watched)
        objection = None if keep_as_given else given.diagnostics.fault

    if not given or objection or (is_small and not keep_as_given):
        scouting = replace(settings, chains=_SCOUTS if is_small else 2)
        scouts, _ = workers.run_one(ScoutTask(problem.full_target, scouting, seed_for("scouts")))
        if (
            given
            and not objection
            and scouts.found_more_than(model, problem.full_target, given.chains)
        ):
            objection = "its chains missed a higher mode of the posterior"

    if given and not objection:
        first, is_cached = given, True
    else:
        assert scouts is not None
        starts, supplied = scouts.starts(settings.chains), None
        name, seed, shortcut = problem.name(FULL), seed_for("full fit"), None
        short = problem.short_full_fit if starts_short else None
        if short and scouts.n_gradients.any():
            preconditioner = scouts.preconditioner(model, problem.full_target)
            shortcut = replace(short, preconditioner=preconditioner)
        elif short and model.has_dear_scores:
            # Step methods need the usual warm-up, and often mix too slowly for short chains. So
            # those are worth a try only where scoring a draw costs far more than sampling it.
            shortcut = replace(short, tune=settings.tune)
        task = SamplingTask(name, problem.full_target, settings, starts, seed, shortcut=shortcut)
        first, is_cached = workers.run_one(task)
    problem.confirm_impossible(first.draws)
    notes = [f"The supplied trace was set aside for a new fit: {objection}."] if objection else []
    full = FullFit(problem, first, scouts, supplied, notes)
    full.add(first, is_cached)
    if supplied and keep_as_given:
        full.most_doublings = 0
    return full

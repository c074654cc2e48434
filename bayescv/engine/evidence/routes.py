"""Take the cheapest route to the evidence that passes its checks: a bridge, and then a ladder."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from bayescv.engine.checks.convergence import FAR_APART, MAX_RHAT
from bayescv.engine.checks.modes import Scouts, ScoutTask
from bayescv.engine.checks.supplied import SuppliedFit
from bayescv.engine.evidence.careful import CarefulTask, Continued
from bayescv.engine.evidence.integral import log_integral
from bayescv.engine.evidence.ladder import climb
from bayescv.engine.evidence.question import Question, UnnormalisedPrior
from bayescv.engine.evidence.reference import Gradient
from bayescv.engine.evidence.rivals import Groups, other_modes, rhat_of_parameters
from bayescv.engine.execution.workers import Session, Workers
from bayescv.engine.fits.full import FullFit, obtain_full_fit
from bayescv.engine.loop import advance
from bayescv.engine.monte_carlo import N_BATCHES, variance
from bayescv.engine.options import Options, Sampler
from bayescv.engine.problem import Problem
from bayescv.engine.protocol import Model, Target, log_posterior
from bayescv.engine.sources import FinishedModel
from bayescv.records import Evidence, Observed, Plan

# Nats. A bridge's error is itself unreliable when it is larger than this.
_MAX_ERROR = 0.3
_ADVICE = "Reparameterise the model: write groups as non-centred, or order a mixture's components."


@dataclass(frozen=True, eq=False)
class _Integral:
    """A log integral; why it is in doubt, as a clause; and points in modes that it leaves out."""

    value: float
    variance: float
    doubt: str | None
    rivals: np.ndarray


def estimate_evidence(
    model: Model,
    question: Question,
    plan: Plan,
    observed: Observed,
    full: FullFit,
    session: Session,
    supplied: SuppliedFit | None = None,
) -> Evidence:
    """Estimate the evidence of all the usable rows, from the full fit if that trains on them."""
    options, workers = session.options, Workers(model, session)
    if (full.target.train != plan.usable).any():
        problem = Problem(FinishedModel(model), plan, observed, options, fits_test_rows=True)
        if problem.impossible.any():
            return Evidence(-np.inf, 0.0, "closed form")
        full = obtain_full_fit(problem, supplied, workers, keep_as_given=False, starts_short=True)
    if not full.first.chains.size:  # With no parameters, the evidence is the likelihood.
        value = log_posterior(model, full.target, full.first.draws[:1]).item()
        return Evidence(value + question.log_gain, 0.0, "closed form")

    posterior = Continued("the posterior", full.target, full.outcomes, options)
    terms = model.terms if full.has_gradients else None
    gradient = partial(terms.gradient, target=full.target) if terms else None
    top = _integrate(model, posterior, gradient, full.scouts, question.alike, options, workers)
    value, error = top.value + question.log_gain, top.variance
    doubt = "the model has an angle among its parameters" if question.is_periodic else top.doubt
    if question.unnormalised and not question.is_periodic:
        bottom = _integrate_prior(question.unnormalised, session)
        value, error, doubt = value - bottom.value, error + bottom.variance, doubt or bottom.doubt
    bridged = Evidence(value, error**0.5, "bridge")
    if not doubt:
        return bridged

    problems = [f"Bridge sampling failed, since {doubt}."]
    halfway = Target(np.zeros_like(plan.usable), np.flatnonzero(plan.usable), 0.5)
    if not posterior.fault and not question.has_normalizer and model.can_temper(halfway):
        if (climbed := climb(posterior, top.rivals, options, workers)).reliable:
            return climbed
        problems += climbed.problems
    # A ladder stops at its first failure, when its value can be far further out than the bridge's.
    return replace(bridged, problems=(*problems[:-1], f"{problems[-1]} {_ADVICE}"))


def _integrate(
    model: Model,
    fit: Continued,
    gradient: Gradient | None,
    scouts: Scouts | None,
    alike: Sequence[Groups],
    options: Options,
    workers: Workers,
) -> _Integral:
    """Integrate a fit's density, and lengthen the fit for as long as that can help."""
    seed_for = partial(options.seed_for, "evidence", fit.name)
    if not fit.outcomes:
        advance({fit: 0}, workers)
    rivals = np.empty((0, len(model.discrete)))
    if not fit.fault:
        rivals = other_modes(model, fit, scouts, alike, workers, seed_for("scouts"))
    while True:
        runs = fit.best_runs
        ratio = log_integral(model, fit.target, runs, gradient, seed_for("reference", fit.size))
        error = float(variance(ratio.lower_errors) + variance(ratio.upper_errors))
        error += 1e-4**2  # A normal posterior leaves only the errors of rounding and root-finding.
        rhat = rhat_of_parameters(max(runs, key=np.size))
        has_modes, doubt = len(rivals) or rhat > FAR_APART, None
        if fit.fault:
            doubt = f"{fit.name} was not sampled well: {fit.fault}"
        elif has_modes:
            doubt = f"the chains settle in different parts of {fit.name}"
        elif rhat > MAX_RHAT:
            doubt = f"R-hat of a parameter of {fit.name} is {rhat:.2f}"
        elif ratio.shared < N_BATCHES or not error <= _MAX_ERROR**2:
            doubt = f"{fit.name} is too far from a normal distribution"
        # A further run costs as much as the full fit, so a model that is easy to sample may stop
        # at the error of any single score. One that is not needs the draws to show its faults.
        is_done = not doubt and error**0.5 <= (
            options.evidence_aim if fit.remedies else options.unit_aim
        )
        if is_done or has_modes or not fit.room:
            return _Integral(float(ratio.value), error, doubt, rivals)
        advance({fit: 1}, workers)


def _integrate_prior(prior: UnnormalisedPrior, session: Session) -> _Integral:
    """Sample the part of the prior whose integral is unknown, and integrate it."""
    options, workers, target = session.options, Workers(prior, session), Target(np.ones(1, bool))
    settings, name = (options.sampler or Sampler()).full_fit(), "the prior"
    seed_for = partial(options.seed_for, "evidence", name)
    scouting = replace(settings, chains=2 * settings.chains)
    scouts, _ = workers.run_one(ScoutTask(target, scouting, seed_for("first scouts")))
    starts = scouts.starts(settings.chains)
    first, _ = workers.run_one(CarefulTask(name, target, settings, starts, seed_for("first")))
    fit = Continued(name, target, [first], options)
    gradient = partial(prior.gradient, target=target) if first.diagnostics.n_gradients else None
    return _integrate(prior, fit, gradient, scouts, (), options, workers)

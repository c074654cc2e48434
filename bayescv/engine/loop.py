"""The one fold loop.

It works in rounds. Each round's tasks follow from the outcomes so far and from nothing else, so one
seed gives the same numbers however the tasks are spread over workers, stopped or resumed.
"""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from bayescv.engine.checks.supplied import SuppliedFit
from bayescv.engine.effort import Budget
from bayescv.engine.estimates import Estimates
from bayescv.engine.estimators import method_named
from bayescv.engine.estimators.base import Estimator, Scores
from bayescv.engine.execution.workers import Session, Workers
from bayescv.engine.fits.full import FullFit, obtain_full_fit
from bayescv.engine.fits.pooled import Fit
from bayescv.engine.monte_carlo import Simulation
from bayescv.engine.predictions import gather
from bayescv.engine.problem import Problem
from bayescv.engine.record import assess_in_sample, make_record
from bayescv.engine.sources import ModelSource
from bayescv.errors import BayesCVError
from bayescv.records import Observed, Plan, Record

# Even the smallest model would take hours for more, and a cheaper design answers as well.
MAX_REFITS = 50_000
# A user who did not ask for this many fits is told how to avoid them.
_MANY_REFITS = 1_000
_CHEAPER = "KFold(10) needs 10 fits, and LeaveOneOut(subsample=200) at most about 200."


def check_feasible(source: ModelSource, plan: Plan, method_name: str) -> None:
    """Refuse, before any sampling, a method that cannot serve this source and plan."""
    method = method_named(method_name)
    if method.refits_nothing and not source.can_reweight:
        raise BayesCVError(
            "PSIS reweights one fit, so it cannot redo prepare for each fold. Use "
            "method='auto' or 'exact'."
        )
    if method.refits_everything or not source.can_reweight:
        refuse_too_many(plan.n_folds)


def run_folds(
    source: ModelSource,
    plan: Plan,
    observed: Observed,
    session: Session,
    supplied: SuppliedFit | None = None,
) -> tuple[Record, FullFit]:
    """Score one model on one plan. Return the record of that, and the full fit."""
    began, options = time.perf_counter(), session.options
    method, workers = method_named(options.method), Workers(source.model, session)
    problem = Problem(source, plan, observed, options, fits_test_rows=method.refits_nothing)
    full = obtain_full_fit(
        problem,
        supplied,
        workers,
        keep_as_given=method.refits_nothing,
        starts_short=method.starts_short,
    )
    fits: list[Fit] = [full]
    estimators = [kind(problem, full, fits, workers.cores) for kind in method.estimators]
    simulations: dict[Simulation, None] = {full: None}  # A set that keeps its order.
    budget = None

    while True:
        waiting = np.arange(problem.n_scorings)
        scores: list[Scores] = []
        served: dict[Estimator, np.ndarray] = {}
        for estimator in estimators:
            while proposed := estimator.propose(waiting):
                new_fits = [each for each in proposed if isinstance(each, Fit)]
                _announce(new_fits, full, workers, is_asked_for=method.refits_everything)
                fits += new_fits
                simulations |= dict.fromkeys(proposed)
                advance(dict.fromkeys(proposed, 0), workers)
            found = estimator.score(waiting)
            scored = [each.scorings for each in found]
            served[estimator] = np.concatenate(scored) if found else np.empty(0, int)
            scores, waiting = scores + found, np.setdiff1d(waiting, served[estimator])
        assert not waiting.size, "The last estimator of a method must serve all that is left."
        offers = [offer for each in estimators if (offer := each.offer(served[each]))]
        estimates = Estimates(problem, scores, offers)
        # More draws cannot mend a failed full fit, nor failed importance sampling.
        is_futile = full in estimates.failed_fits or (method.refits_nothing and estimates.doubts)
        spent = full.spent_scouting + sum(each.spent for each in simulations)
        budget = budget or Budget(options, spent)
        if is_futile or not (steps := budget.next_steps(estimates, spent)):
            break
        advance(steps, workers)

    in_sample = assess_in_sample(problem, full, workers.cores)
    predicting = estimators if options.predicts else []
    predictions = [p for each in predicting for p in each.predict(served[each], in_sample.drawn)]
    columns = {name: values for each in estimators for name, values in each.columns().items()}
    record = make_record(problem, full, fits, estimates, columns, gather(predictions), in_sample)
    return replace(record, run=replace(record.run, seconds=time.perf_counter() - began)), full


def advance(doublings: Mapping[Simulation, int], workers: Workers) -> None:
    """Run the next tasks of some simulations, and give each its outcomes."""
    jobs = [(each, make) for each, count in doublings.items() for make in each.tasks(count)]
    for (simulation, _), done in zip(jobs, workers.run([make for _, make in jobs]), strict=True):
        simulation.add(*done)


def _announce(new: Sequence[Fit], full: FullFit, workers: Workers, *, is_asked_for: bool) -> None:
    """Refuse too many new fits, or forecast their time from the full fit's."""
    refuse_too_many(len(new))
    timed = full.first.diagnostics
    draws = sum(fit.draws_per_run for fit in new)
    needs_advice = len(new) >= _MANY_REFITS and not is_asked_for
    advice = f"One fit is not enough for this model. {_CHEAPER}" if needs_advice else None
    workers.progress.announce(len(new), timed.seconds * draws / timed.draws, advice)


def refuse_too_many(n_fits: int) -> None:
    """Refuse work that would take hours even for the smallest model."""
    if n_fits > MAX_REFITS:
        raise BayesCVError(
            f"This needs {n_fits:,} refits, and the limit is {MAX_REFITS:,}. {_CHEAPER}"
        )

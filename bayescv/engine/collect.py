"""Turn a finished fold loop into a record."""

import time
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from bayescv.engine import predictions
from bayescv.engine.batches import log_sums
from bayescv.engine.estimates import ROUTES, Estimates
from bayescv.engine.loop import FoldLoop
from bayescv.engine.predictions import Piece
from bayescv.engine.problem import FULL
from bayescv.engine.series import Series
from bayescv.engine.survey import blocks
from bayescv.errors import listing
from bayescv.records import Ragged, Record, Run


@dataclass(frozen=True, eq=False)
class _InSample:
    """The full fit's view of its own rows: their predictions, log density and its variance."""

    drawn: predictions.Drawn
    lpd: np.ndarray
    spread: float


def collect(loop: FoldLoop, estimates: Estimates) -> Record:
    """Gather scores, predictions and diagnostics."""
    problem, settings = loop.problem, loop.settings
    in_sample = _in_sample(loop)
    n_fitted = int(loop.targets.full.train.sum())
    problems, unreliable = _problems(loop, estimates)
    run = Run(
        settings.method,
        settings.seed,
        settings.tolerance,
        problems=tuple(problems),
        notes=(*loop.notes, *_notes(loop, estimates)),
    )
    record = Record(
        plan=problem.plan,
        observed=problem.observed,
        run=run,
        pointwise=_pointwise(loop, estimates, unreliable),
        folds=pd.DataFrame(_fits(loop)).rename_axis("fit"),
        mcse=estimates.mcse,
        held_out=predictions.gather(_held_out(loop, in_sample.drawn)),
        fitted=in_sample.drawn.summarise(np.arange(n_fitted), errors=False),
        fitted_lpd=in_sample.lpd,
        p_eff=_effective_parameters(loop, estimates, in_sample),
    )
    return replace(record, run=replace(run, seconds=time.perf_counter() - loop.began))


def _in_sample(loop: FoldLoop) -> _InSample:
    refitter, full = loop.problem.refitter, loop.targets.full
    rows, draws = np.flatnonzero(full.train), loop.full.draws().values
    draws = draws[predictions.thinning(len(draws), refitter.n_values)]
    lpd, spread = np.full(len(full.train), np.nan), 0.0
    for chosen, densities in blocks(refitter, draws, full, Ragged.singles(rows)):
        lpd[rows[chosen]] = log_sums(densities.scores, np.array([0, len(draws)]))[:, 0] - np.log(
            len(draws)
        )
        spread += densities.scores.var(axis=0, ddof=1).sum()
    drawn = predictions.draw(refitter, draws, full, Ragged.singles(rows), loop.settings.seed_for(4))
    return _InSample(drawn, lpd, spread)


def _effective_parameters(loop: FoldLoop, estimates: Estimates, in_sample: _InSample) -> float:
    """Return the optimism of the in-sample score under leave-one-out, and WAIC's estimate else."""
    plan, scored = loop.problem.plan, ~loop.targets.hopeless
    if not (loop.targets.by_importance and plan.predicts == "row" and plan.scored.sizes.max() == 1):
        return float(in_sample.spread)
    optimism = in_sample.lpd[plan.scored.values[scored]] - estimates.values[scored]
    return float(optimism.sum() * loop.targets.full.train.sum() / max(len(optimism), 1))


def _held_out(loop: FoldLoop, drawn: predictions.Drawn) -> list[Piece]:
    own = [ladder.bottom.runs[0].outcome.predictions for ladder in loop.ladders.values()]
    return [
        *loop.route.predictions(~loop.has_ladder, drawn),
        *((each, None) for each in own if each),
    ]


def _pointwise(loop: FoldLoop, estimates: Estimates, unreliable: np.ndarray) -> pd.DataFrame:
    plan = loop.problem.plan
    route = np.zeros(plan.n_units, np.int8)
    np.maximum.at(route, plan.unit, estimates.route)
    if loop.settings.method != "psis":
        route[plan.unit[loop.targets.hopeless]] = ROUTES.index("refit")
    columns = {
        "elpd": plan.by_unit(estimates.values),
        "mcse": np.sqrt(np.bincount(plan.unit, estimates.variances)),
        "fold": plan.fold[np.unique(plan.unit, return_index=True)[1]].astype(np.int32),
        "method": pd.Categorical.from_codes(route, ROUTES),
        "reliable": plan.by_unit(unreliable) == 0,
    }
    columns |= {name: plan.by_unit(values) for name, values in loop.route.diagnostics().items()}
    return pd.DataFrame(columns, index=plan.labels)


def _fits(loop: FoldLoop) -> list[dict[str, object]]:
    sizes = np.append(loop.problem.plan.train_sizes, loop.targets.full.train.sum())

    def describe(series: Series) -> dict[str, object]:
        runs = series.diagnostics
        return {
            "fold": series.fold,
            "beta": series.beta,
            "n_train": sizes[series.fold],
            "draws": series.size,
            "rhat": max(run.rhat for run in runs),
            "ess": sum(run.ess for run in runs),
            "divergences": sum(run.divergences for run in runs),
            "seconds": sum(run.seconds for run in runs),
            "converged": series.fault is None,
            "cached": all(done.cached for done in series.runs),
        }

    return [describe(series) for series in sorted(loop.series, key=lambda s: (s.fold, s.beta))]


def _problems(loop: FoldLoop, estimates: Estimates) -> tuple[list[str], np.ndarray]:
    """Word each reason for distrust, and flag the scorings that any of them touches."""
    plan, problems = loop.problem.plan, []
    unreliable = np.zeros(len(plan.fold), bool)
    if faulty := estimates.faulty():
        unreliable[np.concatenate(list(faulty.values()))] = True
        worst = min(faulty, key=lambda series: series.fold)
        others = f" and {len(faulty) - 1:,} more" if len(faulty) > 1 else ""
        problems.append(
            f"Sampling failed its checks for {loop.targets.name(worst.fold)}{others}: "
            f"{worst.fault}. Reparameterise the model, or tighten its priors."
        )
    for reason, scorings in estimates.doubts.items():
        unreliable[scorings] = True
        labels = plan.labels[np.unique(plan.unit[scorings])]
        problems.append(
            reason.format(units=f"{'unit' if len(labels) == 1 else 'units'} {listing(labels)}")
        )
    return problems, unreliable


def _notes(loop: FoldLoop, estimates: Estimates) -> list[str]:
    notes = []
    if estimates.mcse > loop.settings.tolerance:
        notes.append(
            f"Sampling stopped short of the tolerance: the Monte Carlo error is "
            f"{estimates.mcse:.2g} nats, against the {loop.settings.tolerance:.2g} asked for."
        )
    if loop.full.fault and loop.full not in estimates.faulty():
        notes.append(
            f"Training losses and p_eff are in doubt, since {loop.targets.name(FULL)} failed its "
            f"checks: {loop.full.fault}. The held-out scores do not rest on it."
        )
    if (rows := loop.problem.observed.labels[loop.targets.impossible]).size:
        notes.append(
            f"The model gives zero density to rows {listing(rows)}. They score -inf, and were left "
            "out of every fit."
        )
    return notes

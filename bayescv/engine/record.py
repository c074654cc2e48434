"""Lay the loop's results out as a record: its tables, and its problems and notes in words."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from bayescv.engine.dependence import sketch_dependence
from bayescv.engine.estimates import Estimates
from bayescv.engine.execution.workers import Cores, versions
from bayescv.engine.fits.full import FullFit
from bayescv.engine.fits.pooled import Fit
from bayescv.engine.monte_carlo import log_mean
from bayescv.engine.predictions import Drawn, Predictions, draw_responses, predicting_draws
from bayescv.engine.problem import FULL, Problem
from bayescv.engine.protocol import evaluate_in_chunks
from bayescv.errors import listing, named_rows
from bayescv.records import Ragged, Record, Run, quantile_levels

# A prediction whose middle half is this many times as wide as the whole range of the data has
# learnt nothing from them. No sensible prior, and no extrapolation, is so wide.
_VAGUE_WIDTH = 3


@dataclass(frozen=True, eq=False)
class InSample:
    """The full fit's view of the rows that it trained on.

    Attributes
    ----------
    drawn, predictions
        Their responses as drawn, and as summarised.
    lpd : ndarray, shape (rows,)
        Their log predictive densities; NaN for other rows.
    p_waic : float
        The sum of the posterior covariances of each row's score with what it adds to the
        likelihood. Unless rows have weights or unscored responses, those are variances.
    """

    drawn: Drawn
    predictions: Predictions
    lpd: np.ndarray
    p_waic: float


def assess_in_sample(problem: Problem, full: FullFit, cores: Cores) -> InSample:
    """Predict and score the full fit's own rows, for training losses and ``p_eff``."""
    model, draws = problem.model, full.draws().values
    rows = np.flatnonzero(problem.full_target.train)
    draws, units = draws[predicting_draws(model, len(draws))], Ragged.singles(rows)
    lpd, p_waic = np.full(len(problem.full_target.train), np.nan), 0.0
    for positions, densities in evaluate_in_chunks(model, draws, problem.full_target, units):
        lpd[rows[positions]] = log_mean(densities.scores)
        centred = densities.scores - densities.scores.mean(axis=0)
        removed = centred if densities.withheld is None else densities.removed
        p_waic += np.vdot(centred, removed) / (len(draws) - 1)
    if not problem.options.predicts:
        return InSample(Drawn(model, draws, []), (), lpd, float(p_waic))
    seed = problem.options.seed_for("in-sample predictions")
    drawn = draw_responses(model, draws, problem.full_target, units, seed)
    predictions = drawn.summarise(np.arange(len(rows)), cores=cores, errors=False)
    return InSample(drawn, predictions, lpd, float(p_waic))


def make_record(
    problem: Problem,
    full: FullFit,
    fits: Sequence[Fit],
    estimates: Estimates,
    columns: Mapping[str, np.ndarray],
    held_out: Predictions,
    in_sample: InSample,
) -> Record:
    """Gather scores, predictions and diagnostics."""
    options = problem.options
    assert options.seed is not None
    in_sample = replace(in_sample, lpd=in_sample.lpd + _corrections_by_row(problem, estimates))
    run = Run(
        options.method,
        options.seed,
        options.aim,
        problems=tuple(_problems(problem, estimates)),
        notes=(*full.notes, *_notes(problem, full, estimates, held_out)),
        versions=dict(versions()),
    )
    return Record(
        plan=problem.plan,
        observed=problem.observed,
        run=run,
        pointwise=_pointwise(problem, estimates, columns),
        folds=_fits_table(problem, fits),
        mcse=estimates.mcse,
        held_out=held_out,
        fitted=in_sample.predictions,
        fitted_lpd=in_sample.lpd,
        p_eff=_effective_parameters(problem, estimates, in_sample),
        dependence=sketch_dependence(problem, full),
    )


def _corrections_by_row(problem: Problem, estimates: Estimates) -> np.ndarray:
    """Share each score's correction by control variates among its rows.

    The in-sample scores have nearly the same Monte Carlo error, so they take the same correction.
    Their differences from the held-out scores, such as ``p_eff``, then keep their precision.
    """
    rows = problem.scored_rows
    shares = (estimates.corrections / np.maximum(rows.sizes, 1))[rows.owners]
    return np.bincount(rows.values, shares, len(problem.plan.usable))


def _effective_parameters(problem: Problem, estimates: Estimates, in_sample: InSample) -> float:
    """Return the optimism of the in-sample score if each row was left out once, and else WAIC's.

    The optimism would be mostly Monte Carlo error if it were scaled up from a subsample of the
    rows, or if it took in an outlier that the full fit gives little weight.
    """
    plan, is_possible = problem.plan, ~estimates.is_impossible
    scores_each_row = problem.n_scorings == plan.n_units == plan.usable.sum()
    if not (problem.leaves_one_out and scores_each_row) or problem.model.withholds:
        return in_sample.p_waic
    optimism = in_sample.lpd[plan.scored.values[is_possible]] - estimates.values[is_possible]
    return float(optimism.sum())


def _pointwise(
    problem: Problem, estimates: Estimates, columns: Mapping[str, np.ndarray]
) -> pd.DataFrame:
    plan = problem.plan
    # A unit that was scored several times shows the rarest of the ways in which that was done.
    codes, methods = pd.factorize(estimates.methods, sort=True)
    by_rarity = np.argsort(-np.bincount(codes)[codes], kind="stable")
    unit_codes = np.zeros(plan.n_units, int)
    unit_codes[plan.unit[by_rarity]] = codes[by_rarity]  # The last value for a unit stays.
    is_unreliable = np.zeros(len(plan.fold), bool)
    for scorings in (*estimates.doubts.values(), *estimates.failed_fits.values()):
        is_unreliable[scorings] = True
    table = {
        "elpd": plan.by_unit(estimates.values),
        "mcse": np.sqrt(estimates.variances),
        "fold": plan.fold[plan.first_scorings].astype(np.int32),
        "method": pd.Categorical.from_codes(unit_codes, list(methods)),
        "reliable": plan.by_unit(is_unreliable) == 0,
    }
    for name, values in columns.items():
        if name.startswith("elpd"):
            values = np.where(estimates.is_impossible, -np.inf, values)
        table[name] = plan.by_unit(values)
    return pd.DataFrame(table, index=plan.labels)


def _fits_table(problem: Problem, fits: Sequence[Fit]) -> pd.DataFrame:
    n_train = dict(enumerate(problem.plan.train_sizes)) | {FULL: problem.full_target.train.sum()}
    rows = [
        {
            "fold": fit.fold,
            "beta": fit.beta,
            "n_train": fit.n_train or n_train[fit.fold],
            "draws": fit.size,
            "rhat": max(run.rhat for run in fit.diagnostics),
            "ess": sum(run.ess for run in fit.diagnostics),
            "divergences": sum(run.divergences for run in fit.diagnostics),
            "seconds": sum(run.seconds for run in fit.diagnostics),
            "converged": fit.fault is None,
            "cached": fit.is_cached,
        }
        for fit in sorted(fits, key=lambda fit: (fit.fold, fit.beta))
    ]
    return pd.DataFrame(rows).rename_axis("fit")


def _name_units(problem: Problem, scorings: Sequence[int] | np.ndarray) -> str:
    labels = problem.plan.labels[np.unique(problem.plan.unit[scorings])]
    return f"{'unit' if len(labels) == 1 else 'units'} {listing(labels)}"


def _problems(problem: Problem, estimates: Estimates) -> list[str]:
    """Word each reason to distrust the result."""
    problems = []
    if failed := estimates.failed_fits:
        first = min(failed, key=lambda fit: fit.fold)
        others = f" and {len(failed) - 1:,} more" if len(failed) > 1 else ""
        problems.append(
            f"Sampling failed its checks for {problem.name(first.fold)}{others}: {first.fault}. "
            "Reparameterise the model, or tighten its priors."
        )
    for reason, scorings in estimates.doubts.items():
        problems.append(reason.format(units=_name_units(problem, scorings)))
    return problems


def _notes(
    problem: Problem, full: FullFit, estimates: Estimates, held_out: Predictions
) -> list[str]:
    """Word what a reader should know of a result that may still be reliable."""
    notes, tolerance = [], problem.options.enough
    if estimates.mcse > tolerance:
        notes.append(
            f"Sampling stopped short of the tolerance: the Monte Carlo error is "
            f"{estimates.mcse:.2g} nats, against the {problem.options.aim:.2g} aimed for."
        )
    if full.fault and full not in estimates.failed_fits:
        notes.append(
            f"Training losses and p_eff are in doubt, since the full fit failed its checks: "
            f"{full.fault}. The held-out scores do not rest on it, but the allowance for their "
            "dependence in a standard error does."
        )
    if vague := _vaguely_predicted(problem, held_out):
        notes.append(
            f"The predictions for {_name_units(problem, vague)} are far wider than the data, so "
            "their scores rest on a vague prior, and would change with its width. Give the "
            "parameters that no training row informs a hierarchical or a realistic prior."
        )
    if (rows := problem.observed.labels[problem.impossible]).size:
        notes.append(
            f"The model gives zero density to {named_rows(rows)}. Such rows score -inf, and were "
            "left out of every fit."
        )
    return notes


def _vaguely_predicted(problem: Problem, held_out: Predictions) -> list[int]:
    """Return the scorings whose predictive distribution is far wider than the data."""
    values, vague = problem.observed.values[problem.plan.usable], []
    if not np.isfinite(values).any():
        return []
    data_range = np.nanmax(values) - np.nanmin(values)
    for predictive in held_out:
        if predictive.response.censoring:
            continue  # An uncensored value may well lie far beyond the data.
        if data_range > 0 and (n_levels := predictive.offsets.shape[1]):
            quartiles = np.searchsorted(quantile_levels(n_levels), [0.25, 0.75])
            lower, upper = predictive.offsets[:, quartiles].T
            with np.errstate(invalid="ignore"):
                vague += predictive.scoring[upper - lower > _VAGUE_WIDTH * data_range].tolist()
    return vague

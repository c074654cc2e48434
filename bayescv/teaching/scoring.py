"""Score every fold of a plan in closed form, into the record that a sampled model would give."""

from importlib.metadata import version

import numpy as np
import pandas as pd
from scipy import stats

from bayescv.records import (
    Observed,
    Plan,
    Predictive,
    Record,
    Response,
    Run,
    n_levels,
    quantile_levels,
)
from bayescv.records.dependence import as_sketch, pooling, reciprocity
from bayescv.records.exact import fits_table, pointwise_table
from bayescv.teaching.posterior import Posterior

METHOD = "closed form"
VERSION = version("bayescv")


def score_plan(
    prior: Posterior, z: np.ndarray, y: pd.Series, plan: Plan, complexity: float | None
) -> Record:
    """Cross-validate the regression of ``y`` on ``z``."""
    values, seen = y.to_numpy(), np.flatnonzero(plan.usable)
    full = prior.update(z[seen], values[seen])
    scores, held_out = _held_out(prior, full, z, values, plan)
    fitted = full.predict(z[seen])
    fitted_lpd = np.full(len(y), np.nan)
    fitted_lpd[seen] = stats.t.logpdf(values[seen], *fitted)
    owners = plan.scored.owners
    return Record(
        plan=plan,
        observed=Observed(("y",), y.index, values[:, None], np.zeros(len(y), np.int8)),
        run=Run(METHOD, seed=0, tolerance=0.0, versions={"bayescv": VERSION}),
        pointwise=pointwise_table(plan, scores, METHOD),
        folds=fits_table(plan, np.arange(-1, plan.n_folds), ess=np.inf, seconds=0.0),
        mcse=0.0,
        held_out=(_predictive(held_out, values, plan.scored.values, owners, plan.fold[owners]),),
        fitted=(_predictive(fitted, values, seen, np.arange(len(seen)), np.zeros(len(seen))),),
        fitted_lpd=fitted_lpd,
        p_eff=float(full.leverage(z[seen]).sum() + np.isfinite(prior.df)),
        complexity=complexity,
        dependence=_dependence(full, z, values, plan) if reciprocity(plan) else None,
    )


def _dependence(full: Posterior, z: np.ndarray, y: np.ndarray, plan: Plan) -> np.ndarray:
    """Sketch how the units' scores depend on each other."""
    units = plan.scored.take(plan.first_scorings)
    pulls = np.add.reduceat(full.pulls(z[units.values], y[units.values]), units.offsets[:-1])
    pooled = pooling(plan) @ pulls
    exact = pooled @ pooled.T
    return as_sketch(exact, exact)


def _held_out(
    prior: Posterior, full: Posterior, z: np.ndarray, y: np.ndarray, plan: Plan
) -> tuple[np.ndarray, np.ndarray]:
    """Return each scoring's joint log density, and the Student-t prediction of each of its rows."""
    rows, offsets, sizes = plan.scored.values, plan.scored.offsets, plan.scored.sizes
    predicted = np.full((3, len(rows)), np.nan)  # Degrees of freedom, locations and scales.
    if plan.leaves_one_out and len(rows) == plan.n_folds:
        predicted = full.predict_without(z[rows], y[rows])
    scores = np.empty(len(sizes))
    needs_refit = np.isnan(predicted[2, offsets[:-1]])
    for fold in np.unique(plan.fold[needs_refit]):
        train, scorings = plan.train(fold), plan.scorings(fold)
        posterior = prior.update(z[train], y[train])
        entries = slice(offsets[scorings[0]], offsets[scorings[-1] + 1])
        predicted[:, entries] = posterior.predict(z[rows[entries]])
        for scoring in scorings[sizes[scorings] > 1]:
            unit = plan.scored[scoring]
            joint = posterior.update(z[unit], y[unit])
            scores[scoring] = joint.log_evidence - posterior.log_evidence
    alone = offsets[:-1][sizes == 1]
    scores[sizes == 1] = stats.t.logpdf(y[rows[alone]], *predicted[:, alone])
    return scores, predicted


def _predictive(
    student: np.ndarray, y: np.ndarray, rows: np.ndarray, scoring: np.ndarray, source: np.ndarray
) -> Predictive:
    df, location, scale = student
    distinct, which = np.unique(df, return_inverse=True)
    standard = stats.t.ppf(quantile_levels(n_levels(len(rows))), distinct[:, None])
    pit = stats.t.cdf(y[rows], df, location, scale)
    return Predictive(
        response=Response("y", "continuous"),
        scoring=scoring.astype(np.int32),
        row=rows.astype(np.int32),
        y=y[rows],
        expectation=location[:, None],
        deviations=np.zeros((len(rows), 0, 1), np.float32),
        source=source.astype(np.int32),
        median=location,
        offsets=(standard[which] * scale[:, None]).astype(np.float32),
        ess=np.full(len(rows), np.inf, np.float32),
        pit=np.column_stack([pit, pit]).astype(np.float32),
    )

"""Checks on a single model: calibration, complexity and influence."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayescv.comparison.evaluation import choose
from bayescv.comparison.losses import as_levels
from bayescv.comparison.predictions import by_observation
from bayescv.comparison.uncertainty import spread
from bayescv.errors import BayesCVError
from bayescv.records import Predictive, Record

COVERAGE_LEVELS = (0.5, 0.8, 0.9, 0.95)


def complexity(record: Record) -> float:
    """Return the user's measure of complexity, else the effective number of parameters."""
    return record.p_eff if record.complexity is None else record.complexity


def pit(record: Record, *, response: str | None = None, seed: int = 0) -> pd.Series:
    """Return each observation's held-out probability integral transform.

    It is uniform for a calibrated model. For a discrete response it is drawn between P(Y < y) and
    P(Y <= y), which keeps it so.
    """
    predictive = _calibratable(record, response)
    low, high = predictive.pit.T
    table = by_observation(record, predictive, {"low": low, "gap": high - low})
    uniform = np.random.default_rng(seed).random(len(table))
    return (table["low"] + uniform * table["gap"].to_numpy()).rename("pit")


def coverage(
    record: Record, levels: ArrayLike = COVERAGE_LEVELS, *, response: str | None = None
) -> pd.DataFrame:
    """Return the share of held-out observations inside central intervals, with its error.

    A discrete value on the edge of an interval counts in part, as its randomised PIT would.
    """
    predictive, plan = _calibratable(record, response), record.plan
    low, high = predictive.pit.T.astype(float)
    unit = plan.unit[predictive.scoring]
    counts = np.bincount(unit, minlength=plan.n_units)
    index, rows = pd.Index(as_levels("an interval", levels), name="level"), []
    for level in index:
        start, end = (1 - level) / 2, (1 + level) / 2
        shared = np.clip(high, start, end) - np.clip(low, start, end)
        inside = ((start <= low) & (low <= end)).astype(float)
        np.divide(shared, high - low, out=inside, where=high > low)
        error = spread(plan, np.bincount(unit, inside, plan.n_units), counts)
        rows.append((inside.mean(), error.se / len(inside)))
    return pd.DataFrame(rows, index, ["coverage", "se"])


def influential(record: Record, n: int = 5) -> pd.DataFrame:
    """Return the units whose score falls most when they are held out.

    Units that the full fit did not see have no ``influence``, and go by lowest ``elpd``.
    """
    if n < 1:
        raise BayesCVError(f"n={n!r} must be at least 1.")
    plan = record.plan
    fitted = plan.by_unit(np.bincount(plan.scored.owners, record.fitted_lpd[plan.scored.values]))
    table = record.pointwise.filter(["elpd", "pareto_k", "reliable"])
    table.insert(0, "influence", fitted - table["elpd"])
    return table.iloc[np.lexsort([table["elpd"], -table["influence"]])[:n]].copy()


def _calibratable(record: Record, response: str | None) -> Predictive:
    predictive = choose(record.held_out, response, "A calibration check")
    if refusal := predictive.response.refusal:
        raise BayesCVError(
            f"Calibration cannot be checked for {predictive.response.name!r}. {refusal}"
        )
    return predictive

"""The tables of a record for a candidate that needs no sampler of ours."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayescv.records.plan import Plan


def pointwise_table(plan: Plan, scores: np.ndarray, method: str) -> pd.DataFrame:
    """Return `Record.pointwise`, given the log score of each scoring."""
    columns = {
        "elpd": plan.by_unit(scores),
        "mcse": 0.0,
        "fold": plan.fold[plan.first_scorings].astype(np.int32),
        "method": pd.Categorical.from_codes(np.zeros(plan.n_units, np.int8), pd.Index([method])),
        "reliable": True,
    }
    return pd.DataFrame(columns, index=plan.labels)


def fits_table(plan: Plan, folds: np.ndarray, *, ess: float, seconds: ArrayLike) -> pd.DataFrame:
    """Return `Record.folds` for fits to these folds, where -1 stands for the full fit."""
    columns = {
        "fold": folds,
        "beta": (folds < 0).astype(float),
        "n_train": np.append(plan.train_sizes, plan.usable.sum())[folds],
        "draws": 0,
        "rhat": np.nan,
        "ess": ess,
        "divergences": 0,
        "seconds": seconds,
        "converged": True,
        "cached": False,
    }
    return pd.DataFrame(columns).rename_axis("fit")

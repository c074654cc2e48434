"""Read a fitted candidate again with new rows, and carry its draws over to that model."""

import warnings

import numpy as np
import pandas as pd

from bayescv.backend.candidate import Reading
from bayescv.backend.graphs import GRAPH_LOCK, interpreting
from bayescv.backend.recipes import carrying, labels, new_rows
from bayescv.engine.protocol import Target
from bayescv.errors import listing


def with_new_rows(fitted: Reading, new: pd.DataFrame) -> Reading:
    """Read the candidate again, on its own rows followed by some to predict."""
    with interpreting(), warnings.catch_warnings(action="ignore"):
        return Reading(new_rows.with_new_rows(fitted.made, new))


def doubts(fitted: Reading, reading: Reading) -> list[str]:
    """Word a warning for each unseen level whose effect comes from a fixed prior."""
    return [
        f"No row of the data has the level {listing(map(repr, levels))} of {column!r}, and the "
        f"prior of {effects!r} is fixed, so those rows get their effect from that prior alone. "
        "Check the spelling."
        for column, levels, effects in labels.unpooled_levels(fitted.made, reading.made)
    ]


def response_in(reading: Reading, new: pd.DataFrame) -> pd.Series | None:
    """Return the response of some new rows, if it is one column and they have it."""
    columns = reading.made.recipe.response if reading.made.recipe else ()
    return new[columns[0]] if len(columns) == 1 and columns[0] in new else None


def carried_draws(
    reading: Reading, fitted: Reading, fit: Target, target: Target, draws: np.ndarray, seed: int
) -> np.ndarray | None:
    """Turn the draws of a fit without the new rows into this model's, if that is exact."""
    if fitted._joint or reading._joint:  # Its draws may hold responses too.
        return None
    old = carrying.Posterior(fitted.made, fitted._engine_model.likelihood, fit)
    with GRAPH_LOCK, warnings.catch_warnings(action="ignore"):
        new = carrying.Posterior(reading.made, reading._engine_model.likelihood, target)
        return carrying.carried_draws(old, new, draws, seed)

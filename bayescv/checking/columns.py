"""Match a data frame to a result's rows, and find the columns that can explain nothing."""

import numpy as np
import pandas as pd
from pandas.api import types

from bayescv.errors import BayesCVError
from bayescv.records import Observed, is_positional

# Rows on which a column is first compared with the response. Few survive that by chance.
_TRIAL_ROWS = 100


def matched_rows(data: pd.DataFrame | None, observed: Observed) -> pd.DataFrame | None:
    """Return the frame's row for each row of a result, or None if they cannot be matched."""
    labels = observed.labels
    if data is None or data.index.equals(labels):
        return data
    if not is_positional(labels) and data.index.is_unique:
        # The cells of a table of responses are labelled by their row, and then their column.
        for wanted in (labels, labels.get_level_values(0)):
            if wanted.nlevels == data.index.nlevels and wanted.isin(data.index).all():
                return data.reindex(wanted)
    if len(data) != len(labels):
        return None
    if is_positional(labels) and data.index.is_unique and labels.isin(data.index).all():
        # Either the rows were shuffled since, or the model never saw this index.
        shuffled = data.reindex(labels)
        return shuffled if _holds(shuffled, observed) and not _holds(data, observed) else data
    is_unlabelled = is_positional(labels) or is_positional(data.index)
    return data if is_unlabelled or _holds(data, observed) else None


def checked_rows(data: object, observed: Observed) -> pd.DataFrame:
    """Return `matched_rows` of a user's frame, or refuse it."""
    if not isinstance(data, pd.DataFrame) or data.columns.has_duplicates:
        raise BayesCVError(
            "data must be a pandas DataFrame, with a name of its own for each column; got "
            f"{type(data).__name__}."
        )
    if (frame := matched_rows(data, observed)) is None:
        raise BayesCVError(
            f"The {len(data):,} rows of data are not the result's {len(observed.labels):,} rows. "
            "Give the frame that was cross-validated, with its index and any further columns."
        )
    named = [name for name in observed.names if name in frame]
    if named and observed.values.shape[1] == 1 and not _holds(frame, observed):
        raise BayesCVError(
            f"The rows of data are not the result's: its column {named[0]!r} is not the response "
            "that was scored. Give the frame that was cross-validated, in the same order."
        )
    return frame


def _holds(frame: pd.DataFrame, observed: Observed) -> bool:
    """Say whether some column is the response."""
    return any(_is_copy(as_numbers(frame[name]), observed.values[:, 0]) for name in frame)


def is_measured(column: pd.Series) -> bool:
    """Say whether a column holds numbers or times, rather than labels."""
    is_number = types.is_any_real_numeric_dtype(column)
    return is_number or column.dtype.kind in "mM" or isinstance(column.dtype, pd.PeriodDtype)


def as_labels(column: pd.Series) -> tuple[np.ndarray, pd.Index]:
    """Code a column from 0, with -1 where it is missing, and return the label of each code."""
    if column.dtype == object:  # It may hold lists, which cannot be hashed.
        column = column.map(lambda each: each if types.is_hashable(each) else str(each))
    return pd.factorize(column)


def as_numbers(column: pd.Series) -> np.ndarray:
    """Return a column's numbers, its times as numbers, or codes for its labels; NaN if missing."""
    if not is_measured(column):
        codes = as_labels(column)[0]
        return np.where(codes < 0, np.nan, codes)
    if types.is_any_real_numeric_dtype(column):
        values = column.to_numpy(float, na_value=np.nan)
        return np.where(np.isfinite(values), values, np.nan)
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    times = pd.to_datetime(column, utc=True) if column.dtype.kind == "M" else column
    return pd.Series(times - times.min()).dt.total_seconds().to_numpy(float, na_value=np.nan)


def ignored(frame: pd.DataFrame, outcomes: list[np.ndarray], *, keeps_order: bool) -> dict:
    """Say which columns are not to be tested, and why.

    Parameters
    ----------
    frame
    outcomes
        The response and whatever else is only known with it, with a value for each row.
    keeps_order
        Whether a column that counts the rows stands for time.
    """
    numbers = {name: as_numbers(frame[name]) for name in frame}
    measured = {name: numbers[name] for name in frame if is_measured(frame[name])}
    reasons = dict.fromkeys(_worked_out_from(outcomes[0], measured), "copy of the response")
    for name, values in numbers.items():
        known = values[~np.isnan(values)]
        if not known.size or known.min() == known.max():
            reasons[name] = "constant"
        elif any(_is_copy(values, each, is_label=name not in measured) for each in outcomes):
            reasons[name] = "copy of the response"
        elif _is_identifier(known, frame[name], keeps_order=keeps_order):
            reasons[name] = "identifier"
    return reasons


def _is_identifier(values: np.ndarray, column: pd.Series, *, keeps_order: bool) -> bool:
    """Recognise labels that hardly repeat, and whole numbers that count the rows."""
    if not is_measured(column):
        return len(np.unique(values)) > 0.9 * len(values)
    if keeps_order or not types.is_any_real_numeric_dtype(column) or (values % 1).any():
        return False
    return np.ptp(values) < 2 * len(values) and len(np.unique(values)) == len(values)


def _is_copy(values: np.ndarray, y: np.ndarray, *, is_label: bool = False) -> bool:
    """Say whether either of a column and the response is a simple function of the other."""
    known = np.flatnonzero(~np.isnan(values + y))
    if is_label and len(np.unique(values[known])) == known.size:
        return False  # Labels that never repeat would follow any order.
    for rows in (known[:_TRIAL_ROWS], known):
        x, response = values[rows], y[rows]
        if is_label:  # Classes cut from the response follow each other when it is sorted.
            order = response.argsort()
            x, response = pd.factorize(x[order])[0], response[order]
        if not (_follows(x, response) or (not is_label and _follows(response, x))):
            return False
    return known.size > 0 and np.ptp(values[known]) > 0 and np.ptp(y[known]) > 0


def _follows(values: np.ndarray, argument: np.ndarray) -> bool:
    """Say whether values are a function of an argument, with at most one turn, as in a square."""
    order = argument.argsort()
    steps = np.diff(values[order])
    if steps[np.diff(argument[order]) == 0].any():
        return False
    return bool(np.count_nonzero(np.diff(np.sign(steps[steps != 0]))) <= 1)


def _worked_out_from(y: np.ndarray, columns: dict) -> list:
    """Name the columns that are the response and one other column in a sum or a ratio.

    A rate, a change from baseline and a number of failures are such. Which of the two columns was
    known first cannot be told, so both are named.
    """
    rows = np.flatnonzero(np.isfinite(y) & (y != 0))[:_TRIAL_ROWS]
    if not columns or len(np.unique(y[rows])) < 2:
        return []
    table, y = np.array([values[rows] for values in columns.values()]), y[rows]
    is_complete = ~np.isnan(table).any(axis=1) & (np.ptp(table, axis=1) > 0)
    found = np.zeros(len(table), bool)
    with np.errstate(all="ignore"):
        for j in np.flatnonzero(is_complete):
            other = table[j]
            for made in (y - other, other - y, y / other, y * other):
                # A ratio may have been rounded, or be in percent or per thousand.
                factor = 10 ** np.round(np.log10(np.abs(table).sum(axis=1) / np.abs(made).sum()))
                errors = np.abs(table / factor[:, None] - made).max(axis=1)
                is_made = errors < 0.01 * min(np.std(made), np.std(made - other), np.std(made - y))
                found |= is_made
                found[j] |= is_made.any()
    return [name for name, is_found in zip(columns, found, strict=True) if is_found]

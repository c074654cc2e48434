"""Refuse to take the order of the rows for time, where the data or the model say otherwise."""

from collections.abc import Hashable, Iterator
from contextlib import suppress

import numpy as np
import pandas as pd

from bayescv.errors import BayesCVError
from bayescv.splits.rows import ROW_FOR_EACH_VALUE, Rows

# Numbers under these names never fall as time passes. Those of a month or a day come round again.
_RISING = ("year", "date")


def check_row_order(rows: Rows) -> None:
    """Refuse rows that are whole series, or whose dates repeat or are out of order."""
    if rows.holds_series or rows.owners is not None:
        raise BayesCVError(
            "Each row of the response is a whole series, so the order of the rows is not the order "
            f"of time, and none can be cut at an origin. {ROW_FOR_EACH_VALUE} For pm.AR or a "
            "random walk, pass Candidate(model, rows='cells'). If the series do follow each other, "
            "as days of readings do, pass time= with a value for each."
        )
    doubts = []
    for name, column in _columns(rows):
        column = column[rows.usable].dropna()
        if (dates := _as_dates(column)) is not None and dates.nunique() > 1:
            if dates.is_monotonic_increasing and dates.is_unique:
                return
            doubts.append(name)
        elif str(name).lower() in _RISING and pd.api.types.is_numeric_dtype(column):
            doubts += [] if column.is_monotonic_increasing else [name]
    if doubts:
        raise BayesCVError(
            f"The times in {doubts[0]!r} repeat or are out of order, so the order of the rows may "
            f"not be the order of time. Pass time={doubts[0]!r} to LeaveFutureOut, or those values "
            "if there is no data=. If the rows are in order, pass time=range(number of rows)."
        )


def _columns(rows: Rows) -> Iterator[tuple[Hashable, pd.Series]]:
    """Yield each level of the rows' labels, each dimension, and each column of the data."""
    for level, name in enumerate(rows.labels.names):
        yield name, pd.Series(rows.labels.get_level_values(level))
    yield from rows.dimensions.items()
    if rows.data is not None and len(rows.data) == len(rows):
        yield from rows.data.items()


def _as_dates(column: pd.Series) -> pd.Series | None:
    """Return a column if it holds dates, which may be written as 2024-12-31 or 2024-12."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = pd.Series(np.asarray(column))
    kind = pd.api.types.infer_dtype(column)
    if kind in ("datetime64", "datetime", "date", "period"):
        return column
    if kind == "string" and column.str.match(r"\d{4}-\d\d").all():
        with suppress(ValueError):
            return pd.to_datetime(column, format="ISO8601", utc=True)
    return None

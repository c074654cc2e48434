"""Finding a column whose name differs only in case, spacing or punctuation."""

import re
import unicodedata
from collections.abc import Iterable

import pandas as pd

from bayescv.errors import BayesCVError, listing


def find_column(frame: pd.DataFrame, name: str) -> str:
    """Return the column that a name means."""
    matches = _matches(frame, name)
    if len(matches) != 1:
        problem = "more than one column like" if matches else "no column"
        raise BayesCVError(f"The data have {problem} {name!r}. {columns_present(frame)}")
    return matches[0]


def respell(frame: pd.DataFrame, names: Iterable[str]) -> dict[str, str]:
    """Map columns to the spellings in `names` that can mean only them."""
    wanted = set(names)
    found = {name: _matches(frame, name) for name in sorted(wanted)}
    return {
        matches[0]: name
        for name, matches in found.items()
        if len(matches) == 1 and matches[0] not in wanted
    }


def columns_present(frame: pd.DataFrame) -> str:
    """List the columns, as a sentence."""
    return f"The columns are {listing(map(repr, frame.columns), 40)}."


def _matches(frame: pd.DataFrame, name: str) -> list[str]:
    if name in frame.columns:
        return [name]
    return [column for column in frame.columns if _folded(column) == _folded(name)]


def _folded(name: str) -> str:
    return re.sub(r"[\s_.-]+", "", unicodedata.normalize("NFKC", name).casefold())

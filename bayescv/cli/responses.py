"""Which models of a study predict which response, so that each response is compared on its own."""

from collections.abc import Callable
from contextlib import suppress

import pandas as pd

from bayescv.api.candidates import AnyReading, read
from bayescv.cli.columns import find_column
from bayescv.cli.formulas import response_names
from bayescv.cli.models import Entry, Models
from bayescv.cli.study import Study
from bayescv.errors import BayesCVError


def by_response(
    study: Study, models: Models, columns: list[str], load: Callable[[], pd.DataFrame]
) -> dict[str, tuple[str, ...]]:
    """Name the models of each response, or those of ``""`` unless the formulas have several.

    `columns` are those of all the data, and `load` returns some rows. A model whose response cannot
    be told is given to every response, where it is either accepted or reported.
    """
    header, entries = pd.DataFrame(columns=columns), models.entries
    found: dict[str, str] = {}
    for name, entry in entries.items():
        with suppress(BayesCVError, ImportError):
            if entry.formula and (names := response_names(entry.formula)):
                found[name] = _joined([find_column(header, each) for each in names])
    if len(set(found.values())) < 2 or "response" in study.settings or study.choice:
        return {"": tuple(entries)}
    for name, entry in entries.items():
        with suppress(Exception, SystemExit):
            if not entry.formula:
                found[name] = _found_by_reading(entry, load(), header)
    return {
        response: tuple(name for name in entries if found.get(name, response) == response)
        for response in found.values()
    }


def _found_by_reading(entry: Entry, frame: pd.DataFrame, header: pd.DataFrame) -> str:
    names = response_of(read(*entry.build(frame)))
    return _joined([find_column(header, name) for name in names])


def response_of(reading: AnyReading) -> list[str]:
    """Name the columns that a model predicts or, if it holds its own data, its variables."""
    recipe = getattr(getattr(reading, "made", None), "recipe", None)
    return list(map(str, recipe.response if recipe else reading.observed.names))


def _joined(columns: list[str]) -> str:
    return ", ".join(sorted(set(columns)))

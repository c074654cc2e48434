"""Cutting a study into parts: one for each data set, value of ``--by`` and response."""

import os
import pickle
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import IO, Any

import numpy as np
import pandas as pd

from bayescv.cli.columns import find_column
from bayescv.cli.console import about, isolated, say
from bayescv.cli.folders import folder_names
from bayescv.cli.formulas import grouping_names
from bayescv.cli.models import Models, formula_columns
from bayescv.cli.options import READING, among
from bayescv.cli.responses import by_response
from bayescv.cli.study import MOST_PARTS, Study, too_many_parts
from bayescv.cli.tables import DataFile, read_table
from bayescv.errors import BayesCVError, named_rows

# With fewer rows, a line and its spread have hardly more training rows than parameters. The scores
# then say more of the priors than of the data, and are wild enough to swamp a total.
FEWEST_ROWS = 5
_MISSING = "(missing)"


@dataclass(frozen=True)
class Place:
    """Where a comparison stands in its study. What a study has only one of is not named.

    `by` holds the label in each column that splits the data, or None where it is missing, and
    `folder` is relative to ``--out``.
    """

    data: str = ""
    by: dict[str, str | None] = field(default_factory=dict)
    response: str = ""
    design: str = ""
    folder: str = ""

    @property
    def part(self) -> str:
        """The name of its rows."""
        return " / ".join(filter(None, [self.data, *map(label_of, self.by.values())]))

    @property
    def title(self) -> str:
        """The name of the comparison."""
        return " / ".join(filter(None, [self.part, self.response, self.design]))

    def inside(self, folder: str, **names: Any) -> "Place":
        """Return a place one folder further down."""
        return replace(self, folder="/".join(filter(None, [self.folder, folder])), **names)


@dataclass(frozen=True, eq=False)
class Part:
    """Some rows, and the models to compare on them under each design.

    `load` returns the rows, which are kept out of memory until then. `failed` says why there are
    none to use, if so.
    """

    place: Place
    load: Callable[[], pd.DataFrame] = pd.DataFrame
    n_rows: int = 0
    notes: tuple[str, ...] = ()
    failed: dict[str, str] = field(default_factory=dict)
    models: tuple[str, ...] = ()


def label_of(value: Any) -> str:
    """Write a value of a column that splits the data."""
    return _MISSING if value is None else str(value)


def cut(study: Study, models: Models, store: IO[bytes]) -> list[Part]:
    """Read each data file once, and put the rows of each part in `store`, a temporary file."""
    pieces: list[Part] = []
    columns: dict[str, None] = {}
    for name, folder in folder_names(study.data).items():
        place = Place().inside(folder if name else "", data=name)
        failed: dict[str, str] = {}
        with about(name), isolated("data", failed):
            frame, notes, labels = _read(study, name)
            groups = _groups(frame, labels, study.settings.get("by", ()))
        if failed:
            pieces.append(Part(place, failed=failed))
            continue
        if len(pieces) + groups.ngroups > MOST_PARTS:
            raise too_many_parts(len(pieces) + groups.ngroups, study.settings.get("by", ()))
        columns |= dict.fromkeys(frame.columns)
        for inner, rows in _labelled(place, groups, study.settings.get("by", ())):
            pieces.append(Part(inner, _put(rows, store), len(rows), notes))
    largest = max(pieces, key=lambda piece: piece.n_rows)
    if all(piece.failed for piece in pieces):
        return pieces
    if study.is_split and largest.n_rows < FEWEST_ROWS:
        raise BayesCVError(
            f"None of the {len(pieces):,} parts has the {FEWEST_ROWS} rows that a comparison "
            "needs. Split the data into fewer, by a column of labels such as a site."
        )
    responses = by_response(study, models, list(columns), largest.load)
    if len(pieces) * len(responses) > MOST_PARTS:
        raise too_many_parts(len(pieces) * len(responses), study.settings.get("by", ()))
    folders = folder_names(responses)
    parts = []
    for piece in pieces:
        for response, names in responses.items():
            place = piece.place.inside(folders[response] if response else "", response=response)
            part = replace(piece, place=place, models=names)
            parts.append(part if part.failed else _with_usable_rows(study, part, store))
    return parts


def _read(study: Study, name: str) -> tuple[pd.DataFrame, tuple[str, ...], pd.DataFrame]:
    if (path := study.data[name]) is None:
        return pd.DataFrame(), (), pd.DataFrame()
    file = DataFile(path, groupings=_groupings(study), **among(study.settings, READING))
    frame, notes, labels = read_table(file, study.settings.get("by", ()))
    for column in study.settings.get("response", ()):
        find_column(frame, column)
    for note in notes:
        say(f"{path}: {note}")
    return frame, tuple(notes), labels


def _groupings(study: Study) -> tuple[str, ...]:
    """Name the columns that the settings and the formulas use to group rows."""
    names = list(study.settings.get("by", ()))
    for design in study.designs.values():
        names += among(study.settings | design, ("groups", "stratify")).values()
    for settings in study.formulas.values():
        with suppress(BayesCVError, ImportError):  # Reported when its model is built.
            names += grouping_names(settings["formula"])
    return tuple(names)


def _groups(frame: pd.DataFrame, labels: pd.DataFrame, by: tuple[str, ...]) -> Any:
    """Group rows by their labels, in the order of their values, so that 2 comes before 10."""
    columns = [find_column(frame, name) for name in by]
    keys = [labels[column] for column in columns] or np.zeros(len(frame))
    return frame.sort_values(columns, kind="stable").groupby(keys, sort=False, dropna=False)


def _labelled(
    place: Place, groups: Any, by: tuple[str, ...]
) -> Iterator[tuple[Place, pd.DataFrame]]:
    """Yield each group's place and rows. The rows keep the numbers that they have in the file."""
    if not by:
        yield place, groups.obj
        return
    values = [[None if pd.isna(label) else label for label in key] for key, _ in groups]
    # Unlike its label, the spelling of a missing value is one that no text in the file has.
    spelled = [["\0missing" if value is None else value for value in key] for key in values]
    folders = [folder_names(level) for level in zip(*spelled, strict=True)]
    for key, texts, (_, rows) in zip(values, spelled, groups, strict=True):
        folder = "/".join(level[text] for level, text in zip(folders, texts, strict=True))
        yield place.inside(folder, by=dict(zip(by, key, strict=True))), rows.sort_index()


def _with_usable_rows(study: Study, part: Part, store: IO[bytes]) -> Part:
    """Leave out the rows that one of the part's formulas cannot use, and see that enough remain."""
    frame = part.load()
    columns: set[str] = set()
    for name in study.formulas.keys() & part.models:
        with suppress(BayesCVError, ImportError):  # Reported when its model is built.
            columns.update(formula_columns(study.formulas[name]["formula"], frame).values())
    if (incomplete := frame[sorted(columns)].isna().any(axis=1)).any():
        note = (
            f"Left {incomplete.sum():,} of {len(frame):,} rows out of every model, for a "
            f"missing value in a formula's columns: {named_rows(frame.index[incomplete])}."
        )
        say(f"{part.place.title or study.data['']}: {note}")
        frame = frame[~incomplete]
        part = replace(part, load=_put(frame, store), n_rows=len(frame), notes=(*part.notes, note))
    if study.is_split and part.n_rows < FEWEST_ROWS:
        problem = f"Too small: a part needs {FEWEST_ROWS} usable rows, and this has {part.n_rows}."
        say(f"error: {part.place.title}: {problem}")
        return replace(part, failed={"data": problem})
    return part


def _put(frame: pd.DataFrame, store: IO[bytes]) -> Callable[[], pd.DataFrame]:
    """Write a frame at the end of the store, and return what reads it back."""
    start = store.seek(0, os.SEEK_END)
    pickle.dump(frame, store)

    def load() -> pd.DataFrame:
        store.seek(start)
        return pickle.load(store)

    return load

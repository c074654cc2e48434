"""What the current format stores for one model.

A record is saved as a *document*: nested dictionaries and lists whose leaves are JSON values or
arrays. `RECORD` lists every entry of that document, and how it is stored.

To save a new field, give it a default and list it here. Files that lack the entry are read with
that default. To rename or remove an entry, or change its meaning, see `migrations`.
"""

import hashlib
import json
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayescv.records import Censoring, Observed, Plan, Predictive, Ragged, Record, Response, Run
from bayescv.records.evidence import Evidence
from bayescv.records.pairs import Pairs
from bayescv.records.sites import Sites
from bayescv.storage import labels

# Results that are to be compared have the same plan, labels and responses. Reading them into one
# copy, even from separate files, is what lets many large results fit in memory.
_shared: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()


@dataclass(frozen=True)
class Entry:
    """How one value is put into a document, and taken out again."""

    write: Callable[[Any], Any]
    read: Callable[[Any], Any]


def _fields(kind: type, /, **entries: Entry) -> Entry:
    """Store an object as a dictionary of the named attributes. None is stored as null."""

    def write(value: Any) -> dict[str, Any]:
        found = {name: getattr(value, name) for name in entries}
        return {name: None if v is None else entries[name].write(v) for name, v in found.items()}

    def read(stored: dict[str, Any]) -> Any:
        found = {name: None if v is None else entries[name].read(v) for name, v in stored.items()}
        return kind(**found)

    return Entry(write, read)


def _tuple_of(entry: Entry) -> Entry:
    return Entry(
        write=lambda items: [entry.write(item) for item in items],
        read=lambda stored: tuple(entry.read(item) for item in stored),
    )


def _write_value(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


def _digest(array: np.ndarray) -> str:
    is_text = array.dtype.kind in "OUT"
    content = json.dumps(array.tolist()).encode() if is_text else array.tobytes()
    return f"{array.dtype} {array.shape} {hashlib.sha256(content).hexdigest()}"


def _read_array(array: np.ndarray) -> np.ndarray:
    array.flags.writeable = False
    return _shared.setdefault(_digest(array), array)


def _read_index(stored: dict[str, Any]) -> pd.Index:
    key = json.dumps(stored, default=_digest)
    index = _shared.get(key)
    if index is None:
        index = _shared[key] = labels.decode(stored)
    return index


def _write_table(table: pd.DataFrame) -> dict[str, Any]:
    columns = {name: labels.encode(pd.Index(column)) for name, column in table.items()}
    return {"columns": columns, "index": labels.encode(table.index)}


def _read_table(stored: dict[str, Any]) -> pd.DataFrame:
    columns = {name: labels.decode(column).array for name, column in stored["columns"].items()}
    return pd.DataFrame(columns, _read_index(stored["index"]), copy=True)


_VALUE = Entry(_write_value, lambda stored: stored)
_STRINGS = _tuple_of(_VALUE)
_ARRAY = Entry(np.asarray, _read_array)
_INDEX = Entry(labels.encode, _read_index)
_TABLE = Entry(_write_table, _read_table)
_TABLES = Entry(
    write=lambda tables: [[name, _write_table(table)] for name, table in tables.items()],
    read=lambda stored: {name: _read_table(table) for name, table in stored},
)
_RAGGED = _fields(Ragged, values=_ARRAY, offsets=_ARRAY)

_PREDICTIVE = _fields(
    Predictive,
    response=_fields(
        Response,
        name=_VALUE,
        censoring=_fields(Censoring, limits=_ARRAY, is_from_outcome=_VALUE),
        kind=_VALUE,
        classes=_STRINGS,
        refusal=_VALUE,
        output=_VALUE,
    ),
    scoring=_ARRAY,
    row=_ARRAY,
    y=_ARRAY,
    expectation=_ARRAY,
    deviations=_ARRAY,
    source=_ARRAY,
    median=_ARRAY,
    offsets=_ARRAY,
    ess=_ARRAY,
    pit=_ARRAY,
)

RECORD = _fields(
    Record,
    plan=_fields(
        Plan,
        design=_VALUE,
        predicts=_VALUE,
        usable=_ARRAY,
        scored=_RAGGED,
        fold=_ARRAY,
        unit=_ARRAY,
        omitted=_RAGGED,
        labels=_INDEX,
        cluster=_ARRAY,
        overlap=_VALUE,
        lead=_ARRAY,
        time=_ARRAY,
        sites=_fields(Sites, coordinates=_ARRAY, names=_STRINGS, degrees=_VALUE),
        time_source=_VALUE,
    ),
    observed=_fields(
        Observed, names=_STRINGS, labels=_INDEX, values=_ARRAY, masses=_ARRAY, classes=_STRINGS
    ),
    run=_fields(
        Run,
        method=_VALUE,
        seed=_VALUE,
        tolerance=_VALUE,
        given=_STRINGS,
        problems=_STRINGS,
        notes=_STRINGS,
        versions=_VALUE,
        seconds=_VALUE,
        scoring=_STRINGS,
    ),
    pointwise=_TABLE,
    folds=_TABLE,
    mcse=_VALUE,
    held_out=_tuple_of(_PREDICTIVE),
    fitted=_tuple_of(_PREDICTIVE),
    fitted_lpd=_ARRAY,
    p_eff=_VALUE,
    complexity=_VALUE,
    dependence=_ARRAY,
    diagnoses=_TABLES,
    evidence=_fields(Evidence, value=_VALUE, mcse=_VALUE, method=_VALUE, problems=_STRINGS),
    pairs=_tuple_of(
        _fields(Pairs, response=_VALUE, time=_VALUE, total=_ARRAY, concordant=_ARRAY, tied=_ARRAY)
    ),
)

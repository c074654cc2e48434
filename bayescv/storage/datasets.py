"""One record as one xarray Dataset.

Each array is a variable named by its path in the record, such as ``pointwise.elpd``. Everything
else is JSON in the attribute ``layout``, which refers to the variables by name.
"""

import dataclasses
import hashlib
import json
import weakref
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayescv.records import Observed, Plan, Predictive, Ragged, Record, Response, Run
from bayescv.storage import labels

_TYPES = {
    kind.__name__: kind for kind in (Observed, Plan, Predictive, Ragged, Record, Response, Run)
}

# Results that are to be compared have the same plan, labels and responses. Reading them into one
# copy, even from separate files, is what lets many large results fit in memory.
_shared: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()


def to_dataset(record: Record) -> xr.Dataset:
    """Lay a record out for writing."""
    arrays: dict[str, np.ndarray] = {}
    layout = json.dumps(_lift(_describe(record), (), arrays))
    n_units, n_rows = record.plan.n_units, len(record.plan.usable)
    variables = {}
    for name, array in arrays.items():
        first = {n_rows: "row", n_units: "unit"}.get(len(array), f"n{len(array)}")
        dims = [first, *(f"axis{axis}_n{array.shape[axis]}" for axis in range(1, array.ndim))]
        variables[name] = xr.Variable(dims, array, encoding=_encoding(array))
    return xr.Dataset(variables, attrs={"layout": layout})


def from_dataset(dataset: xr.Dataset) -> Record:
    """Rebuild the record that `to_dataset` laid out."""

    def restore(stored: dict[str, Any]) -> Any:
        match stored:
            case {"$array": name}:
                return _shared_array(dataset[name].to_numpy())
            case {"$index": index}:
                return _shared_index(index)
            case {"$frame": columns, "index": index}:
                values = {name: column.array for name, column in columns.items()}
                return pd.DataFrame(values, index, copy=True)
            case {"$type": name, "fields": fields}:
                return _TYPES[name](**fields)
            case {"$tuple": items}:
                return tuple(items)
        return stored

    return json.loads(dataset.attrs["layout"], object_hook=restore)


def _encoding(array: np.ndarray) -> dict[str, Any]:
    encoding: dict[str, Any] = {"_FillValue": None}
    if array.size and array.dtype != object:
        encoding["fletcher32"] = True
        if array.dtype.kind != "f":  # Floats take long to compress, and barely shrink.
            encoding |= {"zlib": True, "complevel": 1}
    return encoding


def _describe(value: Any) -> Any:
    """Reduce a value to dictionaries, lists, arrays and JSON scalars."""
    if dataclasses.is_dataclass(value):
        names = (field.name for field in dataclasses.fields(value))
        fields = {name: _describe(getattr(value, name)) for name in names}
        return {"$type": type(value).__name__, "fields": fields}
    if isinstance(value, pd.DataFrame):
        columns = {name: _describe(pd.Index(column)) for name, column in value.items()}
        return {"$frame": columns, "index": _describe(value.index)}
    if isinstance(value, pd.Index):
        return {"$index": labels.encode(value)}
    if isinstance(value, tuple):
        return {"$tuple": [_describe(item) for item in value]}
    return value.item() if isinstance(value, np.generic) else value


def _lift(value: Any, path: tuple[str, ...], arrays: dict[str, np.ndarray]) -> Any:
    """Move a description's arrays into `arrays`, leaving their names."""
    if isinstance(value, np.ndarray):
        name = ".".join(
            part for part in path if part[0] != "$" and part not in ("fields", "values")
        )
        if value.dtype == object:  # Text is not compressed, so the same labels are written once.
            name = next((key for key, old in arrays.items() if _same_text(old, value)), name)
        arrays[name] = value
        return {"$array": name}
    if isinstance(value, dict):
        return {key: _lift(item, (*path, key), arrays) for key, item in value.items()}
    if isinstance(value, list):
        return [_lift(item, (*path, str(i)), arrays) for i, item in enumerate(value)]
    return value


def _same_text(left: np.ndarray, right: np.ndarray) -> bool:
    return left.dtype == right.dtype and np.array_equal(left, right)


def _digest(array: np.ndarray) -> str:
    text = array.dtype.kind in "OUT"
    content = json.dumps(array.tolist()).encode() if text else array.tobytes()
    return f"{array.dtype} {array.shape} {hashlib.sha256(content).hexdigest()}"


def _shared_array(array: np.ndarray) -> np.ndarray:
    array.flags.writeable = False
    return _shared.setdefault(_digest(array), array)


def _shared_index(stored: dict[str, Any]) -> pd.Index:
    key = json.dumps(stored, default=_digest)
    index = _shared.get(key)
    return _shared.setdefault(key, labels.decode(stored)) if index is None else index

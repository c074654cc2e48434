"""A pandas index of any kind, as plain arrays and a description that fits in JSON."""

import datetime
import decimal
import json
import uuid
from typing import Any

import numpy as np
import pandas as pd

from bayescv.errors import BayesCVError

_CONSTANTS = {"NA": pd.NA, "NaT": pd.NaT}
_FROM_TEXT = {
    "date": datetime.date.fromisoformat,
    "time": datetime.time.fromisoformat,
    "Decimal": decimal.Decimal,
    "UUID": uuid.UUID,
}
_INDEXED = (datetime.datetime, datetime.timedelta, np.datetime64, pd.Period, pd.Interval)


def encode(index: pd.Index) -> dict[str, Any]:
    """Describe an index as nested dictionaries whose leaves are JSON values or arrays."""
    return {"names": [_encode_label(name) for name in index.names], **_encode_values(index)}


def decode(stored: dict[str, Any]) -> pd.Index:
    """Rebuild what `encode` described."""
    return _decode_values(stored).set_names([_decode_label(name) for name in stored["names"]])


def _encode_values(index: Any) -> dict[str, Any]:
    match index:
        case pd.RangeIndex():
            return {"kind": "range", "bounds": [index.start, index.stop, index.step]}
        case pd.MultiIndex():
            levels = [_encode_values(level) for level in index.levels]
            return {"kind": "multi", "levels": levels, "codes": list(map(np.asarray, index.codes))}
        case pd.CategoricalIndex():
            categories = encode(index.categories)
            details = {"categories": categories, "ordered": index.ordered, "codes": index.codes}
            return {"kind": "categorical", **details}
        case pd.IntervalIndex():
            ends = [_encode_values(index.left), _encode_values(index.right)]
            return {"kind": "interval", "ends": ends, "closed": index.closed}
        case pd.PeriodIndex():
            return {"kind": "period", "values": index.asi8, "dtype": str(index.dtype)}
        case pd.DatetimeIndex() | pd.TimedeltaIndex():
            details = {"dtype": f"{index.dtype.kind}8[{index.unit}]", "zone": _zone(index)}
            return {"kind": "time", "values": index.asi8, **details}
    return _encode_plain(index)


def _encode_plain(index: pd.Index) -> dict[str, Any]:
    if isinstance(index.dtype, np.dtype) and index.dtype.kind in "biuf":
        return {"kind": "number", "values": index.to_numpy()}
    # NetCDF's strings end at a NUL and must be valid Unicode; JSON can escape anything.
    text = all(isinstance(label, str) and label.isprintable() for label in index)
    values = list(index) if text else [json.dumps(_encode_label(label)) for label in index]
    details = {"values": np.array(values, dtype=object), "dtype": str(index.dtype)}
    return {"kind": "text" if text else "json", **details}


def _zone(index: pd.Index) -> str | None:
    import pyarrow

    return pyarrow.array(index[:0]).type.tz if getattr(index, "tz", None) else None


def _decode_values(stored: dict[str, Any]) -> pd.Index:
    match stored["kind"]:
        case "range":
            return pd.RangeIndex(*stored["bounds"])
        case "multi":
            return pd.MultiIndex(list(map(_decode_values, stored["levels"])), stored["codes"])
        case "categorical":
            dtype = pd.CategoricalDtype(decode(stored["categories"]), stored["ordered"])
            return pd.CategoricalIndex(pd.Categorical.from_codes(stored["codes"], dtype=dtype))
        case "interval":
            left, right = map(_decode_values, stored["ends"])
            return pd.IntervalIndex.from_arrays(left, right, stored["closed"])
        case "period":
            frequency = pd.PeriodDtype(stored["dtype"]).freq
            return pd.PeriodIndex.from_ordinals(stored["values"], freq=frequency)
        case "time":
            times = pd.Index(np.asarray(stored["values"], np.int64).view(stored["dtype"]))
            return times.tz_localize("UTC").tz_convert(stored["zone"]) if stored["zone"] else times
        case "number":
            return pd.Index(stored["values"])
        case "text":
            return pd.Index(stored["values"], dtype=stored["dtype"])
    labels = [_decode_label(json.loads(text)) for text in stored["values"]]
    return pd.Index(labels, dtype=stored["dtype"], tupleize_cols=False)


def _encode_label(label: Any) -> Any:
    for name, constant in _CONSTANTS.items():
        if label is constant:
            return {"constant": name}
    if isinstance(label, _INDEXED):
        single = _encode_values(pd.Index([label]))
        return {"single": json.loads(json.dumps(single, default=np.ndarray.tolist))}
    if isinstance(label, np.generic):
        label = label.item()
    if label is None or isinstance(label, str | int | float):
        return label
    if isinstance(label, tuple):
        return [_encode_label(part) for part in label]
    if isinstance(label, bytes):
        return {"bytes": label.hex()}
    if type(label).__name__ in _FROM_TEXT:
        return {type(label).__name__: str(label)}
    raise BayesCVError(
        f"The label {label!r}, of type {type(label).__name__}, cannot be saved without pickling. "
        "Use strings, numbers or dates for the model's coordinates and for groups."
    )


def _decode_label(stored: Any) -> Any:
    if isinstance(stored, list):
        return tuple(map(_decode_label, stored))
    if not isinstance(stored, dict):
        return stored
    ((tag, value),) = stored.items()
    match tag:
        case "constant":
            return _CONSTANTS[value]
        case "single":
            return _decode_values(value)[0]
        case "bytes":
            return bytes.fromhex(value)
    return _FROM_TEXT[tag](value)

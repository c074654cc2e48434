"""The saved file: a NetCDF group for each model, under a header that names the format.

A group holds one document (see `layout`). Each array is a variable named by its path, such as
``pointwise.elpd``. The rest is JSON in the attribute ``layout``, which names the variables.
"""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import Any, Literal

import numpy as np

from bayescv.errors import BayesCVError
from bayescv.records import Record
from bayescv.storage.atomic import replacing
from bayescv.storage.layout import RECORD
from bayescv.storage.migrations import VERSION, upgrade

FORMAT = "bayescv"


# Arrays by name, each with the names of its dimensions.
type Variables = dict[str, tuple[list[str], np.ndarray]]
type Kind = Literal["result", "comparison", "selection"]


@dataclass(frozen=True, eq=False)
class Choice:
    """What a selection adds to its comparison. ``added`` is the path of a search, if any."""

    best: str
    rule: str
    by_fold: tuple[str, ...]
    added: dict[str, str] | None
    test: Record


@dataclass(frozen=True, eq=False)
class Saved:
    """What a saved file holds: its `kind`, the `records` by model name, and the `loss`."""

    kind: Kind
    records: dict[str, Record]
    loss: str
    choice: Choice | None = None


def save(
    path: str | os.PathLike[str],
    records: Mapping[str, Record],
    *,
    kind: Kind,
    loss: str = "log",
    choice: Choice | None = None,
) -> None:
    """Write records to a NetCDF file. A failure leaves any earlier file as it was."""
    import h5netcdf
    import h5py

    header: dict[str, Any] = {"kind": kind, "loss": loss, "names": list(records)}
    groups = {f"model_{i}": record for i, record in enumerate(records.values())}
    if choice is not None:
        header["choice"] = {name: v for name, v in vars(choice).items() if name != "test"}
        groups["test"] = choice.test
    contents = json.dumps(header)
    with replacing(path) as temporary:
        # h5py never meets the disk: a write of its own that fails, as on a full disk, leaves a
        # handle that crashes the interpreter at exit.
        image = BytesIO()
        with h5netcdf.File(image, "w") as opened:
            opened.attrs.update(format=FORMAT, format_version=VERSION, contents=contents)
            variables = {
                group: _describe_record(opened.create_group(group), record)
                for group, record in groups.items()
            }
        # h5netcdf would take four times as long over the arrays, which are many and mostly small.
        with h5py.File(image, "r+") as opened:
            for group, own in variables.items():
                _write_variables(opened[group], own)
        temporary.write_bytes(image.getvalue())


def read(path: str | os.PathLike[str]) -> Saved:
    """Read a saved file whole, so that it may be moved or deleted afterwards."""
    import h5netcdf

    file = Path(path).expanduser()
    if not file.is_file():
        problem = "is a folder; give the .nc file in it" if file.is_dir() else "does not exist"
        raise BayesCVError(f"Cannot load a result: {path} {problem}.")
    try:
        with h5netcdf.File(file, "r", decode_vlen_strings=True) as opened:
            version = _checked_version(opened.attrs, file)
            contents = json.loads(opened.attrs["contents"])
            records = {
                name: _read_record(opened[f"model_{i}"], version)
                for i, name in enumerate(contents["names"])
            }
            if choice := contents.get("choice"):
                test = _read_record(opened["test"], version)
                choice = Choice(**choice | {"by_fold": tuple(choice["by_fold"]), "test": test})
            return Saved(contents["kind"], records, contents["loss"], choice)
    except BayesCVError:
        raise
    except PermissionError:
        raise BayesCVError(f"Cannot load a result: no permission to read {path}.") from None
    except (OSError, RuntimeError, LookupError, TypeError, ValueError) as error:
        raise BayesCVError(
            f"{path} is truncated, damaged or not a saved bayescv result ({error}). Copy it "
            "again, or save the result again."
        ) from None


def _describe_record(group: Any, record: Record) -> Variables:
    """Give a NetCDF group a record's layout and dimensions, and return the arrays to go in it."""
    arrays: dict[str, np.ndarray] = {}
    group.attrs["layout"] = json.dumps(_move_arrays(RECORD.write(record), (), arrays))
    known_lengths = {len(record.plan.usable): "row", record.plan.n_units: "unit"}
    variables: Variables = {}
    lengths: dict[str, int] = {}
    for name, array in arrays.items():
        first = known_lengths.get(len(array), f"n{len(array)}")
        others = [f"axis{axis}_n{array.shape[axis]}" for axis in range(1, array.ndim)]
        variables[name] = [first, *others], array
        lengths.update(zip([first, *others], array.shape, strict=True))
    group.dimensions = lengths
    return variables


def _write_variables(group: Any, variables: Variables) -> None:
    """Write arrays as NetCDF-4 has them: as HDF5 datasets, with a scale for each dimension."""
    scales = dict(group)
    for name, (dimensions, array) in variables.items():
        dataset = group.create_dataset(name, data=array, **_encoding(array))
        if array.dtype == bool:
            dataset.attrs["dtype"] = "bool"  # By this, xarray turns the integers back.
        for axis, dimension in enumerate(dimensions):
            dataset.dims[axis].attach_scale(scales[dimension])


def _move_arrays(value: Any, path: tuple[str, ...], arrays: dict[str, np.ndarray]) -> Any:
    """Move a document's arrays into ``arrays``, and return it with their names in their place."""
    if isinstance(value, dict):
        return {key: _move_arrays(item, (*path, key), arrays) for key, item in value.items()}
    if isinstance(value, list):
        return [_move_arrays(item, (*path, str(i)), arrays) for i, item in enumerate(value)]
    if not isinstance(value, np.ndarray):
        return value
    if value.dtype == object:  # Text is not compressed, so the same labels are written once.
        for name, earlier in arrays.items():
            if earlier.dtype == object and np.array_equal(earlier, value):
                return {"$array": name}
    name = ".".join(part for part in path if part not in ("columns", "values"))
    arrays[name] = value
    return {"$array": name}


def _encoding(array: np.ndarray) -> dict[str, Any]:
    import h5py

    stand_ins = {"b": np.int8, "O": h5py.string_dtype()}  # NetCDF has no truth values.
    encoding: dict[str, Any] = {"dtype": stand_ins.get(array.dtype.kind, array.dtype)}
    if not array.size:  # In NetCDF, only an unlimited dimension can have no length.
        encoding["maxshape"] = tuple(length or None for length in array.shape)
    elif array.dtype != object:
        encoding["fletcher32"] = True  # A checksum, so that a damaged file is noticed.
        if array.dtype.kind != "f":  # Floats take long to compress, and barely shrink.
            encoding |= {"compression": "gzip", "compression_opts": 1}
    return encoding


def _read_record(group: Any, version: int) -> Record:
    import xarray as xr

    dataset = xr.open_dataset(xr.backends.H5NetCDFStore(group), cache=False)

    def with_array(stored: dict[str, Any]) -> Any:
        return dataset[stored["$array"]].to_numpy() if "$array" in stored else stored

    document = json.loads(dataset.attrs["layout"], object_hook=with_array)
    return RECORD.read(upgrade(document, version))


def _checked_version(header: Mapping[str, Any], file: Path) -> int:
    if str(header.get("format")) != FORMAT:
        raise BayesCVError(
            f"{file} is a NetCDF or HDF5 file, but not a saved bayescv result. Give a file that "
            ".save() or --out wrote; a posterior trace goes in Candidate(model, trace=...)."
        )
    if header["format_version"] > VERSION:
        raise BayesCVError(
            f"{file} has format version {header['format_version']}, and this bayescv reads up to "
            f"{VERSION}. Upgrade bayescv."
        )
    return int(header["format_version"])

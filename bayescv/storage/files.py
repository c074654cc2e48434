"""The saved file: a NetCDF group for each model, under a header that names the format."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from bayescv.errors import BayesCVError
from bayescv.records import Record
from bayescv.storage.atomic import replacing

FORMAT = "bayescv"
VERSION = 1


@dataclass(frozen=True, eq=False)
class Saved:
    """What a saved file holds: its `kind`, the `records` by model name, and the `loss`."""

    kind: Literal["result", "comparison"]
    records: dict[str, Record]
    loss: str


def save(
    path: str | os.PathLike[str],
    records: Mapping[str, Record],
    *,
    kind: Literal["result", "comparison"],
    loss: str = "log",
) -> None:
    """Write records to a NetCDF file. A failure leaves any earlier file as it was."""
    import xarray as xr

    from bayescv.storage.datasets import to_dataset

    contents = json.dumps({"kind": kind, "loss": loss, "names": list(records)})
    header = xr.Dataset(attrs={"format": FORMAT, "format_version": VERSION, "contents": contents})
    with replacing(path) as temporary:
        header.to_netcdf(temporary, engine="h5netcdf")
        for i, record in enumerate(records.values()):
            to_dataset(record).to_netcdf(temporary, "a", group=f"model_{i}", engine="h5netcdf")


def read(path: str | os.PathLike[str]) -> Saved:
    """Read a saved file whole, so that it may be moved or deleted afterwards."""
    import h5netcdf

    file = Path(path).expanduser()
    if not file.is_file():
        problem = "is a folder; give the .nc file in it" if file.is_dir() else "does not exist"
        raise BayesCVError(f"Cannot load a result: {path} {problem}.")
    try:
        with h5netcdf.File(file, "r", decode_vlen_strings=True) as opened:
            _check_header(opened.attrs, file)
            contents = json.loads(opened.attrs["contents"])
            records = {
                name: _read_record(opened, f"model_{i}") for i, name in enumerate(contents["names"])
            }
            return Saved(contents["kind"], records, contents["loss"])
    except BayesCVError:
        raise
    except PermissionError:
        raise BayesCVError(f"Cannot load a result: no permission to read {path}.") from None
    except (OSError, RuntimeError, LookupError, TypeError, ValueError) as error:
        raise BayesCVError(
            f"{path} is truncated, damaged or not a saved bayescv result ({error}). Copy it "
            "again, or save the result again."
        ) from None


def _read_record(opened: Any, group: str) -> Record:
    import xarray as xr

    from bayescv.storage.datasets import from_dataset

    store = xr.backends.H5NetCDFStore(opened, group=group)
    return from_dataset(xr.open_dataset(store, cache=False))


def _check_header(header: Mapping[str, Any], file: Path) -> None:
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

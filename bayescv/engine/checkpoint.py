"""Finished fits on disk, each under a digest of everything that decided it.

A file is written whole or not at all, and its name fixes its content, so runs can share a folder.
"""

import hashlib
import json
import os
import secrets
import zipfile
from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np

from bayescv.engine.convergence import Diagnostics
from bayescv.engine.fitting import Fit
from bayescv.engine.importance import Average
from bayescv.engine.scouts import Scouted
from bayescv.engine.tasks import Rung, Sweep, Tally, Task
from bayescv.errors import BayesCVError
from bayescv.records import Predictive, Response

_OUTCOMES = {
    kind.__name__: kind
    for kind in (Average, Diagnostics, Fit, Predictive, Response, Rung, Scouted, Sweep, Tally)
}


class Checkpoint:
    """A folder of outcomes."""

    def __init__(self, folder: str | os.PathLike) -> None:
        self._folder = Path(folder)
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise BayesCVError(
                f"checkpoint={str(folder)!r} cannot be used as a folder ({error.strerror}). Name "
                "a folder that you can write to."
            ) from error

    def seed(self, chosen: int | None) -> int:
        """Record a chosen seed; or return the recorded one, drawing it if there is none."""
        path = self._folder / "bayescv-seed.txt"
        if chosen is None and path.is_file() and (text := path.read_bytes().strip()).isdigit():
            return int(text)
        seed = new_seed() if chosen is None else chosen
        self._write(path, lambda file: file.write(b"%d\n" % seed))
        return seed

    def read(self, key: str) -> Any:
        """Return a stored outcome, or None if it is absent or damaged."""
        try:
            with self._path(key).open("rb") as file, np.load(file, allow_pickle=False) as arrays:
                return _decode(json.loads(str(arrays["outline"])), arrays)
        except (OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile, NotImplementedError):
            return None

    def write(self, key: str, outcome: Any) -> None:
        """Store an outcome."""
        arrays: list[np.ndarray] = []
        outline = json.dumps(_encode(outcome, arrays))
        self._write(self._path(key), lambda file: np.savez(file, *arrays, outline=outline))

    def _path(self, key: str) -> Path:
        return self._folder / f"{key}.npz"

    def _write(self, path: Path, fill: Callable[[IO[bytes]], object]) -> None:
        partial = path.with_name(f".{secrets.token_hex(8)}.partial")
        try:
            with partial.open("wb") as file:
                fill(file)
            partial.replace(path)
        except OSError as error:
            raise BayesCVError(
                f"The checkpoint in {str(self._folder)!r} cannot be written ({error.strerror}). "
                "Make room or choose another folder; finished fits are kept."
            ) from error
        finally:
            partial.unlink(missing_ok=True)


def new_seed() -> int:
    """Draw a seed."""
    return secrets.randbelow(2**31)


def task_key(fingerprint: str, task: Task) -> str:
    """Digest a task, together with the model that it runs on."""
    arrays: list[np.ndarray] = []
    digest = hashlib.sha256(json.dumps([fingerprint, _encode(task, arrays)]).encode())
    for array in arrays:
        digest.update(f"{array.dtype}{array.shape}".encode() + array.tobytes())
    return digest.hexdigest()[:40]


def _encode(value: Any, arrays: list[np.ndarray]) -> Any:
    """Outline a value as JSON, moving its arrays to a list."""
    if isinstance(value, np.ndarray):
        arrays.append(value)
        return {"array": len(arrays) - 1}
    if is_dataclass(value):
        parts = [_encode(getattr(value, field.name), arrays) for field in fields(value)]
        return {"type": type(value).__name__, "fields": parts}
    if isinstance(value, Mapping):
        return _encode(tuple(sorted(value.items())), arrays)
    if isinstance(value, tuple):
        return [_encode(item, arrays) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def _decode(outline: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    if isinstance(outline, list):
        return tuple(_decode(item, arrays) for item in outline)
    if not isinstance(outline, dict):
        return outline
    if "array" in outline:
        return arrays[f"arr_{outline['array']}"]
    return _OUTCOMES[outline["type"]](*_decode(outline["fields"], arrays))

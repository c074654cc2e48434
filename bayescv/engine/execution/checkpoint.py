"""The outcomes of finished tasks on disk, each under a digest of everything that decided it.

A file is written whole or not at all, and its name fixes its content, so runs can share a folder.
"""

import hashlib
import io
import os
from pathlib import Path
from typing import Any, get_type_hints

import msgspec
import numpy as np

from bayescv.errors import BayesCVError
from bayescv.storage.atomic import replacing

_CHECKSUM_SIZE = hashlib.sha256().digest_size


class Checkpoint:
    """A folder of outcomes. Each file is a checksum, and then the outcome as MessagePack."""

    def __init__(self, folder: str | os.PathLike) -> None:
        self._folder = Path(folder)
        self._seed_file = self._folder / "bayescv-seed.txt"
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise BayesCVError(
                f"checkpoint={str(folder)!r} cannot be used as a folder ({error.strerror}). Name "
                "a folder that you can write to."
            ) from error

    def read_seed(self) -> int | None:
        """Return the seed of the last run that used the folder, if there was one."""
        text = self._seed_file.read_bytes().strip() if self._seed_file.is_file() else b""
        return int(text) if text.isdigit() else None

    def write_seed(self, seed: int) -> None:
        """Record the seed, so that a rerun which gives none can resume."""
        if self.read_seed() == seed:
            return
        with replacing(self._seed_file) as temporary:
            temporary.write_bytes(b"%d\n" % seed)

    @staticmethod
    def key(fingerprint: str, task: Any) -> str:
        """Digest a task, together with the model that it runs on."""
        return hashlib.sha256(_encode([fingerprint, type(task).__name__, task])).hexdigest()[:40]

    def read(self, key: str, task: Any) -> Any:
        """Return a task's stored outcome, or None if it is absent or damaged."""
        try:
            content = (self._folder / f"{key}.fit").read_bytes()
            checksum, body = content[:_CHECKSUM_SIZE], content[_CHECKSUM_SIZE:]
            if hashlib.sha256(body).digest() != checksum:
                return None
            kind = get_type_hints(task.run)["return"]
            return msgspec.msgpack.decode(body, type=kind, dec_hook=_array_from_bytes)
        except (OSError, msgspec.MsgspecError):
            return None

    def write(self, key: str, outcome: Any) -> None:
        """Store an outcome."""
        body = _encode(outcome)
        with replacing(self._folder / f"{key}.fit", has_checksum=True) as temporary:
            temporary.write_bytes(hashlib.sha256(body).digest() + body)


def _encode(value: Any) -> bytes:
    return msgspec.msgpack.encode(value, enc_hook=_numpy_to_plain, order="deterministic")


def _numpy_to_plain(value: np.ndarray | np.generic) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    file = io.BytesIO()
    np.save(file, np.asarray(value, order="C"), allow_pickle=False)
    return file.getvalue()


def _array_from_bytes(_: type, content: bytes) -> np.ndarray:
    return np.load(io.BytesIO(content), allow_pickle=False)

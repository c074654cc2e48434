"""Writing a file so that it is either complete or untouched."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from bayescv.errors import BayesCVError


@contextmanager
def replacing(path: str | os.PathLike[str], *, has_checksum: bool = False) -> Iterator[Path]:
    """Give a temporary path to write, and move it to `path` if all goes well.

    The move waits for the disk, or else a power cut could leave half a file. That is not needed
    for a file that `has_checksum`, and is made again if it proves damaged.
    """
    target = Path(path).expanduser().resolve()
    temporary = target.parent / f".bayescv-{uuid.uuid4().hex}.tmp"
    if target.exists() and not target.is_file():
        raise BayesCVError(f"Cannot write {path}: it is a folder or a device. Give a file name.")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        yield temporary
        if not has_checksum:
            with temporary.open("rb+") as written:
                os.fsync(written.fileno())
        temporary.replace(target)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else error
        raise BayesCVError(f"Cannot write {path}: {reason}. Choose another place.") from error
    finally:
        with suppress(OSError):
            temporary.unlink()

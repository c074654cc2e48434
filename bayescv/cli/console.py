"""Standard output for results, and standard error for failures and everything else."""

import json
import math
import os
import site
import sys
import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from contextvars import ContextVar
from enum import IntEnum
from pathlib import Path
from typing import Any

from bayescv.errors import BayesCVError
from bayescv.report.text import printable

# How the file names of code that is not the user's begin: ours, installed, and as in "<frozen os>".
LIBRARIES = (
    f"{Path(__file__).parents[1]}{os.sep}",
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib", "scripts")),
    *site.getsitepackages(),
    site.getusersitepackages(),
    "<",
)
_SUBJECT = ContextVar("subject", default="")


class Exit(IntEnum):
    """The documented exit codes. Python's own 1 is left for a fault in bayescv."""

    SUCCESS = 0
    BAD_INPUT = 2
    UNRELIABLE = 3
    INCOMPLETE = 4
    INTERRUPTED = 130
    BROKEN_PIPE = 141


def say(message: str) -> None:
    """Tell the user something, on standard error."""
    print(f"bayescv: {_plain(message)}", file=sys.stderr, flush=True)


def _plain(text: str) -> str:
    """Escape the characters that a terminal would obey."""
    return "\n".join(map(printable, text.split("\n")))


def show(text: str) -> None:
    """Print a result, whatever the encoding of standard output."""
    encoding = sys.stdout.encoding or "utf-8"
    print(_plain(text).encode(encoding, "backslashreplace").decode(encoding), flush=True)


@contextmanager
def isolated(name: str, failed: dict[str, str]) -> Iterator[None]:
    """Record and report a failure, so that it costs the rest of the batch nothing."""
    try:
        yield
    except (Exception, SystemExit) as error:
        failed[name] = _explain(error).removeprefix(f"Model {name!r}: ")
        say(": ".join(filter(None, ["error", _SUBJECT.get(), name, failed[name]])))


@contextmanager
def about(subject: str) -> Iterator[None]:
    """Name a part of the study in every failure that is reported meanwhile."""
    token = _SUBJECT.set(subject)
    try:
        yield
    finally:
        _SUBJECT.reset(token)


def _explain(error: BaseException) -> str:
    """Word an error, showing the lines of the user's own code that led to it."""
    cause = error
    while isinstance(cause, BayesCVError) and cause.__cause__:
        cause = cause.__cause__
    frames = traceback.extract_tb(cause.__traceback__)
    own = [frame for frame in frames if not frame.filename.startswith(LIBRARIES)]
    if isinstance(error, BayesCVError):
        words = str(error)
    else:
        words = "".join(traceback.format_exception_only(error))
        # PyTensor appends pages about its graph.
        words = "\n".join(words.splitlines()[:8])
    return ("".join(traceback.format_list(own[-3:])) + words).strip()


@contextmanager
def chatter_to_stderr() -> Iterator[None]:
    """Divert what the user's code prints, from Python, C or a child process."""
    stdout = sys.stdout
    stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)


def to_json(document: Any) -> str:
    """Write strict JSON, in which NaN is null and infinities are the strings "inf" and "-inf"."""
    return json.dumps(_finite(document), indent=2, allow_nan=False)


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_finite(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value

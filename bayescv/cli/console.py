"""Standard output for results, standard error for everything else."""

import json
import math
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any

from bayescv.report.text import printable


def say(message: str) -> None:
    """Tell the user something, on standard error."""
    print(f"bayescv: {plain(message)}", file=sys.stderr, flush=True)


def plain(text: str) -> str:
    """Escape the characters that a terminal would obey."""
    return "\n".join(map(printable, text.split("\n")))


def show(text: str) -> None:
    """Print a result, whatever the encoding of standard output."""
    encoding = sys.stdout.encoding or "utf-8"
    print(plain(text).encode(encoding, "backslashreplace").decode(encoding), flush=True)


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

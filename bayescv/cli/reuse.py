"""Knowing when a comparison in ``--out`` still holds, so that a rerun can skip it.

A finished comparison leaves a stamp: a digest of all its inputs, and one of each file that it
wrote. It is skipped only if they all still match. Inputs that cannot be seen leave no stamp.
"""

import hashlib
import json
import sys
from collections.abc import Iterable
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

import pandas as pd

from bayescv.cli.folders import COMPARISON_FILES, TESTED
from bayescv.cli.models import Models
from bayescv.cli.options import RUNNING, Settings
from bayescv.cli.outcomes import Outcome
from bayescv.cli.parts import Place
from bayescv.storage import replacing

_STAMP = ".bayescv-inputs.json"


def digest_of_software() -> str:
    """Digest the versions of Python and of every package, and our own code."""
    versions = sorted(f"{each.metadata.get('Name')} {each.version}" for each in distributions())
    own = [path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py"))]
    return _digest([sys.version, versions, own])


def digest_of_part(frame: pd.DataFrame, models: Models, names: Iterable[str]) -> str | None:
    """Digest some rows and the models of them, unless a model's inputs cannot all be seen."""
    try:
        identities = {name: models.entries[name].identity(frame) for name in names}
    except (Exception, SystemExit):  # The failure is reported when the model is read.
        return None
    if None in identities.values():
        return None
    types = [
        [*dtype.categories, dtype.ordered] if isinstance(dtype, pd.CategoricalDtype) else dtype
        for dtype in frame.dtypes
    ]
    return _digest([identities, types, frame.to_csv(na_rep="\0")])


def digest_of_inputs(part: str | None, settings: Settings, *others: Any) -> str | None:
    """Add to the digest of a part the settings that can change a result, and anything else."""
    relevant = sorted(item for item in settings.items() if item[0] not in RUNNING)
    return part and _digest([part, relevant, others])


def has_stamp(folder: Path) -> bool:
    """Say whether a comparison has ever been finished in a folder."""
    return (folder / _STAMP).is_file()


def stamp(folder: Path, inputs: str, outcome: Outcome) -> None:
    """Record what the files in a folder were made from, and what was printed of them."""
    kept = {"text": outcome.text, "details": outcome.details, "scoring": outcome.scoring}
    with replacing(folder / _STAMP) as temporary:
        temporary.write_text(json.dumps({"inputs": inputs, "files": _files(folder), "kept": kept}))


def earlier_outcome(
    folder: Path, inputs: str | None, place: Place, notes: tuple[str, ...]
) -> Outcome | None:
    """Return the outcome in a folder, if it is of these inputs and its files are untouched."""
    try:
        found = json.loads((folder / _STAMP).read_bytes())
        if inputs and found["inputs"] == inputs and found["files"] == _files(folder):
            return Outcome(place, notes=notes, **found["kept"])
    except (OSError, ValueError, LookupError, TypeError):
        pass  # A stamp that is absent or damaged vouches for nothing.
    return None


def _files(folder: Path) -> dict[str, str]:
    digests = {}
    for name in (*COMPARISON_FILES, TESTED):
        if (folder / name).is_file():
            with (folder / name).open("rb") as file:
                digests[name] = hashlib.file_digest(file, "sha256").hexdigest()
    return digests


def _digest(value: Any) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()

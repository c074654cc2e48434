"""The folders of ``--out``: what they are called, and which files in them are ours to replace."""

import hashlib
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable
from pathlib import Path

from bayescv.errors import BayesCVError, listing
from bayescv.storage import replacing

RESULT, REPORT, DOCUMENT = "result.nc", "report.html", "summary.json"
TESTED = "test_predictions.csv"
RESULT_FILES = (RESULT, "table.csv", "pointwise.csv", "predictions.csv", REPORT)
COMPARISON_FILES = (*RESULT_FILES, DOCUMENT)
STUDY_FILES = ("summary.csv", "totals.csv", "index.html", DOCUMENT)
CHECKPOINT = "checkpoint"
_ALL_FILES = {*COMPARISON_FILES, TESTED, *STUDY_FILES}
# Lists the files in a folder that a rerun may replace.
_MARKER = ".bayescv"
# A name that every file system takes, unless it is too long or is one of Windows' devices.
_PLAIN = re.compile(r"\w([\w .,()+=&-]{0,98}[\w)])?")
_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d) *(\..*)?")
_MOST_BYTES = 255


def folder_names(labels: Iterable[str]) -> dict[str, str]:
    """Give each label a folder name that is safe, and that no file system takes for another's.

    A plain label is its own name. Any other is reduced to its words, and ends in ``~`` and a digest
    of the whole label, so its name does not depend on which other labels there are.
    """
    folded = {label: unicodedata.normalize("NFKC", label).upper().casefold() for label in labels}
    counts = Counter(folded.values())

    def name(label: str, alike: str) -> str:
        is_reserved = alike in {*_ALL_FILES, CHECKPOINT} or _DEVICE.fullmatch(alike)
        is_plain = _PLAIN.fullmatch(label) and len(label.encode()) <= _MOST_BYTES
        if is_plain and not is_reserved and counts[alike] == 1:
            return label
        words = "-".join(re.findall(r"\w+", label))[:40]
        digest = hashlib.sha256(label.encode(errors="backslashreplace")).hexdigest()[:10]
        return f"{words or '_'}~{digest}"

    return {label: name(label, alike) for label, alike in folded.items()}


def is_ours(path: Path) -> bool:
    """Say whether bayescv wrote a file, going by the marker beside it."""
    return path.name in _listed(path.parent)


def check_folder(folder: Path, names: Collection[str]) -> None:
    """Refuse a folder in which writing these files would overwrite one of the user's."""
    ours = _listed(folder)
    if taken := [name for name in names if os.path.lexists(folder / name) and name not in ours]:
        raise BayesCVError(
            f"{folder} has {listing(taken)}, which bayescv did not write there and would "
            "overwrite. Give --out another folder."
        )


def claim_folder(folder: Path, names: Collection[str]) -> None:
    """Mark some files as ours, before they are written. This shows that the folder can be."""
    check_folder(folder, names)
    _mark(folder, {*names, *(name for name in _listed(folder) if (folder / name).exists())})


def remove_ours(folder: Path, names: Collection[str]) -> None:
    """Remove those of some files that an earlier run wrote, as they no longer hold."""
    ours = _listed(folder)
    if outdated := ours.intersection(names):
        for name in outdated:
            (folder / name).unlink(missing_ok=True)
        _mark(folder, ours - outdated)


def _listed(folder: Path) -> set[str]:
    try:
        text = (folder / _MARKER).read_text(errors="replace")
    except OSError:
        return set()
    return _ALL_FILES.intersection(text.replace(",", " ").split())


def _mark(folder: Path, names: set[str]) -> None:
    with replacing(folder / _MARKER) as temporary:
        temporary.write_text(f"bayescv writes, and may replace: {', '.join(sorted(names))}\n")

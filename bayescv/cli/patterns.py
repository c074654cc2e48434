"""From paths and patterns, such as ``sites/*.csv``, to data sets that each have a name."""

import glob
import os
from collections.abc import Sequence
from pathlib import Path

from bayescv.cli.folders import is_ours
from bayescv.errors import BayesCVError


def is_pattern(path: Path, folder: Path) -> bool:
    """Say whether a path has wildcards, and is not simply a file with an odd name."""
    return any(mark in str(path) for mark in "*?[") and not (folder / path).exists()


def data_sets(paths: Sequence[Path], folder: Path) -> dict[str, Path]:
    """Find the files, each once, and name them by as much of their paths as tells them apart."""
    found: dict[Path, Path] = {}
    for path in paths:
        for file in _matches(path, folder) if is_pattern(path, folder) else [folder / path]:
            found.setdefault(file.resolve(), file)
    files = list(found.values())
    names = [file.stem for file in files]
    if len(set(names)) < len(files):
        whole = [Path(os.path.abspath(file)) for file in files]
        relative = [path.relative_to(os.path.commonpath(whole)) for path in whole]
        if len({path.name for path in whole}) == 1:  # As in sites/*/data.csv.
            relative = [path.parent for path in relative]
        names = [path.as_posix() for path in relative]
    return dict(zip(names, files, strict=True))


def may_be_data(path: Path) -> bool:
    """Pass over what a pattern catches by accident: our own output, and Excel's lock files."""
    return not (is_ours(path) or path.name.startswith("~$"))


def _matches(pattern: Path, folder: Path) -> list[Path]:
    names = glob.glob(os.path.expanduser(pattern), root_dir=folder, recursive=True)
    files = [path for name in names if (path := folder / name).is_file() and may_be_data(path)]
    if not files:
        raise BayesCVError(f"No file matches {folder / pattern}. Correct the pattern.")
    return sorted(files)

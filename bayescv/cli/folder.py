"""The folder that ``--out`` fills."""

import os
from pathlib import Path
from typing import Any

import pandas as pd

from bayescv.errors import BayesCVError, listing
from bayescv.results import Comparison
from bayescv.storage import replacing

RESULT = "result.nc"
_FILES = (RESULT, "table.csv", "pointwise.csv", "report.html", "summary.json")
_MARKER = ".bayescv"


def claim(folder: Path) -> None:
    """See, before any sampling, that the folder can be written and holds nothing to overwrite."""
    taken = [name for name in _FILES if os.path.lexists(folder / name)]
    if taken and not (folder / _MARKER).is_file():
        raise BayesCVError(
            f"{folder} has {listing(taken)}, which bayescv did not write there and would "
            "overwrite. Give --out another folder."
        )
    with replacing(folder / _MARKER) as marker:
        marker.write_text(f"bayescv writes, and may replace: {', '.join(_FILES)}\n")


def write_results(folder: Path, comparison: Comparison) -> None:
    """Write the saved comparison first, then what can be made again from it."""
    comparison.save(folder / RESULT)
    _write_csv(folder / "table.csv", comparison.table.rename_axis("model"))
    frames = {name: result.pointwise for name, result in comparison.results.items()}
    labelled = {name: frame.set_axis(_units(frame.index)) for name, frame in frames.items()}
    _write_csv(folder / "pointwise.csv", pd.concat(labelled, names=["model", "unit"]))
    comparison.report(folder / "report.html")


def write_summary(folder: Path, text: str) -> None:
    """Write what ``--json`` prints, which also records the models that failed."""
    with replacing(folder / "summary.json") as temporary:
        temporary.write_text(text + "\n", encoding="utf-8")


def _units(labels: pd.Index) -> pd.Index:
    if labels.nlevels > 1:
        return pd.Index([", ".join(map(str, label)) for label in labels])
    return labels.astype(object)


def _write_csv(path: Path, frame: pd.DataFrame) -> None:
    table = frame.reset_index()
    for name in table.columns[: frame.index.nlevels]:
        table[name] = table[name].map(_as_text)
    with replacing(path) as temporary:
        # Without the byte-order mark, Excel takes the file for a legacy encoding.
        table.to_csv(temporary, index=False, encoding="utf-8-sig", errors="backslashreplace")


def _as_text(label: Any) -> Any:
    """Stop a spreadsheet from running a name as a formula."""
    if isinstance(label, str) and label.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{label}"
    return label

"""Writing the files of ``--out``."""

import re
from pathlib import Path
from typing import Any

import pandas as pd

from bayescv.cli.console import to_json
from bayescv.cli.folders import (
    DOCUMENT,
    REPORT,
    RESULT,
    RESULT_FILES,
    STUDY_FILES,
    TESTED,
    claim_folder,
    remove_ours,
)
from bayescv.cli.outcomes import EVIDENCE_COLUMNS, Outcome
from bayescv.cli.overview import Overview
from bayescv.report.evidence import evidence_table
from bayescv.results import Comparison, Selection
from bayescv.storage import replacing


def write_results(
    folder: Path, result: Comparison | Selection, *, is_brief: bool, subject: str
) -> None:
    """Write the saved result first, then what can be made again from it."""
    result.save(folder / RESULT)
    comparison = result if isinstance(result, Comparison) else result.comparison
    table, (evidences, _) = comparison.table, evidence_table(comparison._ranking.records)
    if evidences is not None:
        table = table.join(evidences.rename(columns=EVIDENCE_COLUMNS))
    _write_csv(folder / "table.csv", table.rename_axis("model"))
    results = comparison.results
    pointwise = {name: _labelled(each.pointwise, "unit") for name, each in results.items()}
    _write_csv(folder / "pointwise.csv", pd.concat(pointwise, names=["model"]))
    predictions = {name: _labelled(each.predictions, "row") for name, each in results.items()}
    _write_csv(folder / "predictions.csv", pd.concat(predictions, names=["model"]))
    if isinstance(result, Selection):
        _write_csv(folder / TESTED, _labelled(result.test.predictions, "row"))
    else:
        remove_ours(folder, [TESTED])  # It would belong to an earlier result.
    comparison.report(folder / REPORT, brief=is_brief, subject=subject)


def write_document(folder: Path, document: dict[str, Any]) -> None:
    """Write what ``--json`` prints, which also records the models that failed."""
    with replacing(folder / DOCUMENT) as temporary:
        temporary.write_text(to_json(document) + "\n", encoding="utf-8")


def write_failure(folder: Path, outcome: Outcome) -> None:
    """Say why a comparison has no result, and remove any that it had from other inputs."""
    claim_folder(folder, [DOCUMENT])
    remove_ours(folder, [*RESULT_FILES, TESTED])
    write_document(folder, outcome.document())


def write_overview(folder: Path, overview: Overview) -> None:
    """Write the tables and the page of a whole study."""
    from bayescv.report.study_page import write_study_page

    claim_folder(folder, STUDY_FILES)
    _write_csv(folder / "summary.csv", overview.rows(), with_index=False)
    _write_csv(folder / "totals.csv", overview.total_rows(), with_index=False)
    links = [f"{each.place.folder}/{REPORT}" if each.details else "" for each in overview.outcomes]
    write_study_page(
        folder / "index.html", overview.summaries(), overview.headlines(), links, overview.remarks()
    )
    write_document(folder, overview.document())


def _labelled(table: pd.DataFrame, name: str) -> pd.DataFrame:
    """Put a table's labels in one column, whatever their type."""
    labels = table.index
    if labels.nlevels > 1:
        labels = pd.Index([", ".join(map(str, label)) for label in labels])
    return table.set_axis(labels.astype(object).rename(name))


def _write_csv(path: Path, frame: pd.DataFrame, *, with_index: bool = True) -> None:
    table = frame.reset_index(drop=not with_index).rename(columns=_as_text)
    for name in table.select_dtypes(exclude=["number", "bool"]):
        table[name] = pd.Series([_as_text(cell) for cell in table[name]], dtype=object)
    with replacing(path) as temporary:
        # Without the byte-order mark, Excel takes the file for a legacy encoding.
        table.to_csv(temporary, index=False, encoding="utf-8-sig", errors="backslashreplace")


def _as_text(label: Any) -> Any:
    """Stop a spreadsheet from running a name as a formula. A negative number is none."""
    if isinstance(label, str) and label.lstrip().startswith(("=", "+", "-", "@")):
        return label if re.fullmatch(r"-\d+(\.\d+)?", label) else f"'{label}"
    return label

"""Run each notebook from a clean kernel. BAYESCV_WRITE_NOTEBOOKS=1 saves the fresh output."""

import json
import os
import re
import sys
import time
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

ROOT = Path(__file__).parents[2]
NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))
LIMIT_SECONDS = 300
MACHINE_PATH = re.compile(
    rf"(?<![\w.])({re.escape(str(ROOT))}|{re.escape(sys.prefix)}|/(home|Users|root|tmp|usr|var))/"
    r"|site-packages"
)
each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def check_output(notebook):
    outputs = [output for cell in code_cells(notebook) for output in cell.outputs]
    assert any("image/png" in output.get("data", {}) for output in outputs), "no figure"
    for output in outputs:
        data = {kind: value for kind, value in output.get("data", {}).items() if "png" not in kind}
        text = output.get("text", "") + json.dumps(data)
        assert output.output_type != "error", output
        assert output.get("name") != "stderr", text
        assert not re.search(r"\w+Warning:|\r|\x1b|jupyter\.widget", text), text
        assert not MACHINE_PATH.search(text), text
    assert not MACHINE_PATH.search(json.dumps(notebook.metadata))


@each_notebook
def test_committed_output_is_complete_and_clean(path):
    notebook = nbformat.read(path, as_version=4)
    counts = [cell.execution_count for cell in code_cells(notebook)]
    assert counts == list(range(1, len(counts) + 1))
    check_output(notebook)


@each_notebook
def test_runs_from_a_clean_kernel(path, monkeypatch):
    monkeypatch.delenv("MPLBACKEND", raising=False)
    notebook = nbformat.read(path, as_version=4)
    started = time.monotonic()
    NotebookClient(
        notebook,
        timeout=LIMIT_SECONDS,
        record_timing=False,
        coalesce_streams=True,
        resources={"metadata": {"path": path.parent}},
    ).execute()
    assert time.monotonic() - started < LIMIT_SECONDS
    check_output(notebook)
    if os.environ.get("BAYESCV_WRITE_NOTEBOOKS") == "1":
        nbformat.write(notebook, path)

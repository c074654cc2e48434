"""--evidence, and the same key in a study."""

import json
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

from bayescv import CVResult
from bayescv.cli import fitting
from bayescv.records import Evidence


@pytest.fixture
def evidences(fits, monkeypatch):
    """Give each closed-form result the evidence that a test chooses, if that is asked for."""
    cross_validate = fitting._cross_validate
    chosen = {"flat": Evidence(-10, 0.01, "bridge"), "line": Evidence(-12, 0.01, "bridge")}

    def with_evidence(task, name, options):
        record = cross_validate(task, name, options).record
        evidence = chosen[name] if task.checked[name].question else None
        return CVResult(replace(record, evidence=evidence))

    monkeypatch.setattr(fitting, "_cross_validate", with_evidence)
    return chosen


def test_the_flag_reaches_the_display_and_the_files(project, bayescv, evidences):
    assert "log_evidence" not in bayescv("compare models.py --data data.csv").out
    run = bayescv("compare models.py --data data.csv --evidence --out out")
    assert run.code == 0
    assert "0.881" in run.out
    assert pd.read_csv("out/table.csv", index_col=0).log_evidence["line"] == -12


def test_an_unreliable_evidence_in_a_study_sets_the_exit_code(project, bayescv, evidences):
    evidences["line"] = Evidence(-12, 1, "bridge", ("Why.",))
    study = 'data = "data.csv"\nmodels = "models.py"\nevidence = true\n'
    (project.path / "study.toml").write_text(study)
    run = bayescv("run study.toml --json")
    assert run.code == 3
    assert [row["reliable"] for row in json.loads(run.out)["evidence"]] == [True, False]


def test_a_studys_summary_has_each_evidence(project, bayescv, evidences):
    evidences["line"] = Evidence(-12, 1, "bridge", ("Why.",))
    run = bayescv("compare models.py --data dat?.csv --evidence --out out")
    assert (run.code, "UNRELIABLE line (data): Its evidence" in run.out) == (3, True)
    row = pd.read_csv("out/summary.csv", index_col="model").loc["line"]
    assert row[["log_evidence", "evidence_mcse", "evidence_reliable"]].tolist() == [-12, 1, False]
    assert (row["evidence_log_bayes_factor"], row["reliable"]) == (-2, True)
    header, line = run.out.splitlines()[1:3]
    assert (header.split()[-1], line.split()[-1]) == ("by_evidence", "flat")
    assert "<h1>data: Comparison" in Path("out/data/report.html").read_text()


def test_select_has_no_use_for_it(project, bayescv):
    run = bayescv("select models.py --data data.csv --test 0.3 --evidence")
    assert run.code == 2
    assert "with compare" in run.err

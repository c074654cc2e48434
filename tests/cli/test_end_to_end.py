import json
import socket
import subprocess
import sys

import dask
import numpy as np
import pytest
from distributed import LocalCluster

import bayescv as bcv
from bayescv.teaching import ConjugateRegression


def test_a_run_on_dask_gives_the_closed_form_and_resumes_locally(project, bayescv):
    project.add("del MODELS['flat']\n")
    command = "compare models.py --data data.csv --cv kfold --folds 2 --json --jobs 1 --out out"
    with LocalCluster(
        n_workers=1,
        threads_per_worker=1,
        processes=False,
        protocol="tcp://",
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
    ) as cluster:
        first = bayescv(command, "--scheduler", cluster.scheduler_address)
        assert cluster.scheduler.n_tasks > 0
    (row,) = json.loads(first.out)["table"]
    truth = ConjugateRegression(np.vander(project.data.x, 2), project.data.y)
    assert first.code == 0
    assert row["elpd"] == pytest.approx(
        truth.cross_validate(bcv.KFold(2)).elpd, abs=4 * row["mcse"]
    )
    (project.path / "out/result.nc").unlink()  # Or the whole comparison would be skipped.
    assert json.loads(bayescv(command).out)["table"] == [row]
    assert bcv.load("out/result.nc").results["line"].folds["cached"].all()


def test_a_scheduler_that_does_not_answer(project, bayescv):
    with socket.socket() as unused, dask.config.set({"distributed.comm.timeouts.connect": 0.2}):
        unused.bind(("127.0.0.1", 0))
        ran = bayescv(f"demo --scheduler tcp://127.0.0.1:{unused.getsockname()[1]}")
    assert (ran.code, "Cannot reach a Dask scheduler" in ran.err) == (2, True)


def test_the_demo_needs_no_files(project, bayescv):
    document = json.loads(bayescv("demo --dry-run --json").out)
    assert (document["models"], document["method"]) == (["normal", "student"], "exact")


@pytest.mark.parametrize("arguments", [["--help"], ["show", "saved.nc", "--loss", "squared"]])
def test_help_and_show_do_not_load_pymc(project, arguments):
    ConjugateRegression(project.data[["x"]], project.data.y).cross_validate().save("saved.nc")
    command = [sys.executable, "-X", "importtime", "-m", "bayescv.cli", *arguments]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    modules = {line.split()[-1] for line in imports.splitlines()}
    assert "bayescv.cli.commands" in modules
    assert modules.isdisjoint({"pymc", "pytensor", "nutpie"})

"""Parts of a study in real processes. Everything here stays on the loopback interface."""

import operator
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from distributed import LocalCluster

from bayescv.engine.execution.processes import side_by_side

MODELS = """
import pymc as pm
from priors import SCALE

def mean(data):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", 0, SCALE), 1, observed=data["y"])
    return model

MODELS = {"mean": mean}
"""


def test_a_process_that_dies_costs_only_its_own_job():
    # Each job is a function, which is called with its number of cores.
    jobs = [lambda: os._exit, lambda: os._exit, lambda: str]
    found = dict(side_by_side(operator.call, jobs, cores=2))
    assert found == {0: None, 1: None, 2: "1"}


def test_a_killed_study_resumes_on_a_cluster_with_the_same_numbers(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("models.py").write_text(MODELS)
    Path("priors.py").write_text("SCALE = 3")
    site = np.repeat(list("abcde"), [14, 13, 12, 11, 10])
    y = np.random.default_rng(0).normal(size=len(site))
    pd.DataFrame({"site": site, "y": y}).to_csv("data.csv", index=False)
    command = [sys.executable, "-m", "bayescv.cli", "compare", "models.py", "--data", "data.csv"]
    command += ["--by", "site", "--cv", "kfold", "--folds", "2", "--seed", "1", "--out"]
    subprocess.run([*command, "whole", "--jobs", "1"], check=True)

    with psutil.Popen([*command, "killed", "--jobs", "2"]) as process:
        while not (stamps := list(Path("killed").glob("*/.*.json"))) and process.poll() is None:
            time.sleep(0.01)
        children = process.children()
        process.kill()
    written = stamps[0].stat().st_mtime_ns
    assert len(children) >= 2
    _, lingering = psutil.wait_procs(children, timeout=20)
    assert [each for each in lingering if each.status() != psutil.STATUS_ZOMBIE] == []
    assert not Path("killed/summary.csv").exists()

    address = {"protocol": "tcp://", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=1, processes=False, **address) as cluster:
        on_cluster = ["--jobs", "2", "--scheduler", cluster.scheduler_address]
        subprocess.run([*command, "killed", *on_cluster], check=True)
        assert cluster.scheduler.n_tasks > 0
    assert Path("killed/summary.csv").read_bytes() == Path("whole/summary.csv").read_bytes()
    assert stamps[0].stat().st_mtime_ns == written

import dataclasses
import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from bayescv.cli import fitting, main, running
from bayescv.teaching import ConjugateRegression

MODEL_FILE = """\
import pymc as pm

def line(data, slope=1, family=pm.Normal, **dims):
    with pm.Model(coords={"row": data.index}) as model:
        mu = pm.Normal("a", 0, 1) + slope * pm.Normal("b", 0, 1) * data.x.to_numpy()
        family("y", mu, 1, observed=data["y"], **dims)
    return model

MODELS = {"flat": lambda data: line(data, 0), "line": line}
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A working directory with data.csv and models.py; `add` appends to the latter."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    rng = np.random.default_rng(0)
    x = rng.normal(size=12).round(2)
    data = pd.DataFrame({"x": x, "y": rng.normal(2 * x).round(2), "site": list("abc") * 4})
    data = data.assign(day=rng.permutation(12), late=np.arange(12) > 8)
    data.to_csv("data.csv", index=False)

    def add(code):
        (tmp_path / "models.py").write_text(MODEL_FILE + code)

    add("")
    return SimpleNamespace(data=data, add=add, path=tmp_path)


@pytest.fixture
def bayescv(capfd):
    def run(*arguments):
        words = arguments[0].split() + list(arguments[1:])
        code = main(words)
        out, err = capfd.readouterr()
        return SimpleNamespace(code=code, out=out, err=err)

    return run


@pytest.fixture
def fits(monkeypatch):
    """Replace sampling by a closed form, and record the calls. Some names misbehave."""
    calls = []

    def cross_validate(task, name, options):
        cv = task.cv
        calls.append(SimpleNamespace(name=name, cv=cv, method=task.method, **options))
        if name == "crash":
            raise RuntimeError("the sampler fell over")
        if name == "interrupt":
            raise KeyboardInterrupt
        y = calls[-1].y = task.checked[name].reading.observed.values[:, 0]
        result = ConjugateRegression(np.ones((len(y), 1)), y, noise=len(name)).cross_validate(cv)
        problems = ("A fit did not converge.",) * (name == "shaky")
        run = dataclasses.replace(result.record.run, seed=options["seed"], problems=problems)
        return type(result)(dataclasses.replace(result.record, run=run))

    monkeypatch.setattr(fitting, "_cross_validate", cross_validate)
    monkeypatch.setattr(running, "cpu_count", lambda: 1)  # Another process would really sample.
    return calls

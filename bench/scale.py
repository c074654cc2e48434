"""How time and memory grow. Run ``python -m bench.scale TASK N``, with one of ``TASKS``."""

import resource
import sys
import time
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
import pandas as pd
import psutil
import pymc as pm
from sklearn.datasets import load_diabetes

import bayescv as bcv
import bayescv.backend  # Imports are not timed.
from bayescv.api.candidates import check, plan_for, read
from bench.cases import simulated


class _Watching(ThreadPoolExecutor):
    """Notes the resident memory as each fit ends."""

    def __init__(self) -> None:
        super().__init__(2)
        self.megabytes: list[float] = []

    def submit(self, *arguments: Any) -> Future:
        future = super().submit(*arguments)
        future.add_done_callback(
            lambda _: self.megabytes.append(psutil.Process().memory_info().rss / 1e6)
        )
        return future


def rows(count: int) -> None:
    """Run default leave-one-out on a simulated regression."""
    case, began = simulated(count), time.perf_counter()
    result = bcv.cross_validate(case.model(), seed=1)
    seconds, peak = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    error = result.elpd - case.truth()
    print(f"{count:,} rows: {seconds:.1f} s, {peak / 1e3:,.0f} MB, error {error:+.2f}")


def groups(count: int) -> None:
    """Run default leave-one-out on a formula with an intercept for each group of five rows."""
    rng, group = np.random.default_rng(0), np.repeat(np.arange(count), 5)
    x = rng.normal(size=len(group))
    y = 1 + 0.5 * x + rng.normal(0, 0.7, count)[group] + rng.normal(size=len(group))
    data, began = pd.DataFrame({"g": group, "x": x, "y": y}), time.process_time()
    result = bcv.cross_validate("y ~ x + (1|g)", data=data, seed=1, jobs=1)
    seconds, peak = time.process_time() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(f"{count:,} groups: {seconds:.1f} CPU s, {peak / 1e3:,.0f} MB, mcse {result.mcse:.2f}")


def encoding(count: int) -> None:
    """Run default leave-one-out on a function that encodes groups of 20 by their training means."""
    rng, group = np.random.default_rng(0), np.arange(count) // 20
    data = pd.DataFrame({"g": group, "y": rng.normal(size=count)[group] + rng.normal(size=count)})

    def encoded(d: pd.DataFrame, train: pd.DataFrame) -> pm.Model:
        usual = d["g"].map(train.groupby("g")["y"].mean()).fillna(train["y"].mean()).to_numpy()
        with pm.Model() as model:
            mean = pm.Normal("a", 0, 1) + pm.Normal("b", 0, 1) * usual
            pm.Normal("y", mean, pm.HalfNormal("sigma", 2), observed=d["y"])
        return model

    began = time.process_time()
    result = bcv.cross_validate(encoded, data=data, response="y", seed=1, jobs=1)
    print(f"{count:,} rows: {time.process_time() - began:.1f} CPU s, mcse {result.mcse:.2f}")


def search(count: int) -> None:
    """Search forward among the first predictors of the diabetes data, in five outer folds."""
    data, began = load_diabetes(as_frame=True, scaled=False).frame, time.process_time()
    forward = bcv.Forward("target ~ " + " + ".join(data.columns[:count]))
    bcv.select(forward, test=bcv.KFold(5), data=data, seed=1, jobs=1)
    print(f"{count} predictors: {time.process_time() - began:.1f} CPU s")


def checks(count: int) -> None:
    """Make the checks that precede sampling, on a simulated regression."""
    model, began = simulated(count).model(), time.process_time()
    reading = read(model)
    check(None, reading, plan_for(reading, None), "auto")
    print(f"{count:,} rows: {time.process_time() - began:.1f} CPU s")


def refits(count: int) -> None:
    """Refit every row, and print the memory at each tenth of the way."""
    with _Watching() as executor:
        bcv.cross_validate(simulated(count).model(), method="exact", seed=1, executor=executor)
    print("MB:", *(f"{each:.0f}" for each in executor.megabytes[count // 10 :: count // 10]))


TASKS = {each.__name__: each for each in (rows, groups, encoding, search, checks, refits)}

if __name__ == "__main__":
    TASKS[sys.argv[1]](int(sys.argv[2]))

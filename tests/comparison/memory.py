"""Peak memory for comparing 50 stored results of 100,000 units. Run as a module."""

import multiprocessing
import resource
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

import bayescv as bcv
from bayescv.teaching import ConjugateRegression

N_MODELS, N_ROWS = 50, 100_000


def store(folder):
    """Save closed-form results, filled out to the size of sampled ones that needed no refit."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=N_ROWS)
    y = x + rng.normal(size=N_ROWS)
    for j in range(N_MODELS):
        predictors = np.column_stack([np.ones(N_ROWS), x, rng.normal(size=N_ROWS)])
        record = ConjugateRegression(predictors, y).cross_validate().record
        deviations = rng.normal(0, 1e-4, (N_ROWS, 8, 1)).astype(np.float32)
        diagnostics = dict(zip(["elpd_psis", "pareto_k"], rng.random((2, N_ROWS)), strict=True))
        record = replace(
            record,
            held_out=(replace(record.held_out[0], deviations=deviations),),
            folds=record.folds.head(1),
            pointwise=record.pointwise.assign(**diagnostics),
        )
        bcv.CVResult(record).save(Path(folder, f"{j}.nc"))


def main():
    with tempfile.TemporaryDirectory() as folder:
        writer = multiprocessing.Process(target=store, args=(folder,))
        writer.start()
        writer.join()
        results = {path.stem: bcv.load(path) for path in Path(folder).iterdir()}
    comparison = bcv.compare(results)
    print(
        comparison.verdict, comparison.weights.head(), comparison.rank("squared").head(), sep="\n"
    )
    print(f"Peak: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9:.2f} GB")


if __name__ == "__main__":
    main()

"""bayescv as a contender."""

import time
from functools import partial
from pathlib import Path
from typing import Any

import xarray as xr

import bayescv as bcv
from bench.cases import Case, Measured


def ours(case: Case, folder: Path, *, traced: bool = False, **options: Any) -> Measured:
    """Run bayescv at its default tolerance."""
    trace = xr.load_datatree(folder / "trace.nc") if traced else None
    candidate = bcv.Candidate(case.model(), trace=trace)
    result = bcv.cross_validate(candidate, case.design(), seed=1, **options)
    return {"elpd": result.elpd, "mcse": result.mcse, "fits": len(result.folds)}


def refits(case: Case, folder: Path, *, jobs: int) -> Measured:
    """Time ``exact`` with the model already compiled in this process."""
    model = case.model()
    bcv.cross_validate(model, bcv.LeaveOneOut(subsample=2), method="exact", seed=1)
    began = time.perf_counter()
    result = bcv.cross_validate(model, method="exact", seed=1, jobs=jobs)
    return {"elpd": result.elpd, "mcse": result.mcse, "seconds": time.perf_counter() - began}


CONTENDERS = {
    "auto": ours,
    "exact": partial(ours, method="exact"),
    "auto, given a trace": partial(ours, traced=True),
    "refits, one core": partial(refits, jobs=1),
    "refits, two cores": partial(refits, jobs=2),
}

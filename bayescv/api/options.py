"""Check the options that every call shares, and set up the resources that they name."""

import os
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from math import inf
from numbers import Integral, Real
from typing import Any

from joblib import cpu_count
from threadpoolctl import threadpool_limits

from bayescv.engine.checkpoint import Checkpoint, new_seed
from bayescv.engine.control import Control
from bayescv.engine.problem import METHODS, Settings
from bayescv.engine.progress import Progress
from bayescv.engine.sampler import Sampler
from bayescv.engine.workers import Resources
from bayescv.errors import BayesCVError

_PACKAGES = ("bayescv", "pymc", "pytensor", "nutpie", "arviz", "numba", "numpy")


@dataclass(frozen=True)
class Options:
    """The options of ``cross_validate``, checked."""

    method: str
    tolerance: float
    sampler: Sampler | None
    seed: int | None
    jobs: int | None
    executor: Any
    checkpoint: str | os.PathLike | None
    progress: bool

    def __post_init__(self) -> None:
        tolerance, seed, jobs, executor = self.tolerance, self.seed, self.jobs, self.executor
        checks = {
            "method": (self.method in METHODS, "'auto', 'exact' or 'psis'"),
            "tolerance": (
                isinstance(tolerance, Real) and 0 < tolerance < inf,
                "a positive number of nats",
            ),
            "sampler": (isinstance(self.sampler, Sampler | None), "a bayescv.Sampler(...)"),
            "seed": (
                seed is None or (isinstance(seed, Integral) and 0 <= seed < 2**63),
                "a whole number, 0 or more",
            ),
            "jobs": (
                jobs is None or (isinstance(jobs, Integral) and jobs >= 1),
                "1 or more, or None for all cores",
            ),
            "executor": (
                isinstance(executor, Executor | None) or hasattr(executor, "get_executor"),
                "a concurrent.futures.Executor or a Dask Client",
            ),
            "checkpoint": (isinstance(self.checkpoint, str | os.PathLike | None), "a folder"),
        }
        for name, (is_valid, expected) in checks.items():
            if not is_valid:
                raise BayesCVError(f"{name}= must be {expected}; got {getattr(self, name)!r}.")

    @contextmanager
    def started(self) -> Iterator[tuple[Settings, Resources]]:
        """Fix the seed, and hold the progress bar and the core budget while the work runs."""
        checkpoint = None if self.checkpoint is None else Checkpoint(self.checkpoint)
        seed = checkpoint.seed(self.seed) if checkpoint else self.seed
        seed = new_seed() if seed is None else int(seed)
        settings = Settings(seed, self.method, float(self.tolerance), self.sampler or Sampler())
        executor = self.executor
        if hasattr(executor, "get_executor"):
            executor = executor.get_executor(pure=False)
        control = Control(int(self.jobs or cpu_count()))
        # One BLAS thread keeps to the core budget, and keeps sums in the same order for any budget.
        with closing(Progress(self.progress)) as progress, threadpool_limits(1):
            yield settings, Resources(control, progress, executor, checkpoint, str(versions()))


@cache
def versions() -> dict[str, str]:
    """Return the versions of the packages that decide the numbers."""
    return {package: version(package) for package in _PACKAGES}

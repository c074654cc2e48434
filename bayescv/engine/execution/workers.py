"""Run tasks on threads or on the user's executor, skipping those that a checkpoint has."""

import os
import secrets
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import (
    FIRST_COMPLETED,
    CancelledError,
    Future,
    ThreadPoolExecutor,
    wait,
)
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, lru_cache
from importlib.metadata import version
from typing import Any, Protocol

import cloudpickle
from joblib import cpu_count
from threadpoolctl import threadpool_limits

from bayescv.engine.execution.checkpoint import Checkpoint
from bayescv.engine.execution.progress import Progress
from bayescv.engine.options import Options
from bayescv.engine.protocol import Model

# Tasks handed to an executor at once: enough to fill a cluster, and few enough to hold in memory.
_REMOTE_WINDOW = 512
_LOADING = threading.Lock()

ONE_AT_A_TIME = threading.Lock()
"""Held during work that is mostly small calls to NumPy.

Threads that do such work together lose more in passing Python's global lock than they gain.
"""


@dataclass(frozen=True)
class Cores:
    """The cores that a piece of work may use, and the signal that tells it to stop."""

    count: int = 1
    stopped: threading.Event = field(default_factory=threading.Event)

    def check(self) -> None:
        """Raise if the run has been stopped."""
        if self.stopped.is_set():
            raise CancelledError

    def map[T, R](self, function: Callable[[T], R], items: Sequence[T]) -> list[R]:
        """Apply a function on the available cores, keeping the order."""
        if min(self.count, len(items)) <= 1:
            return [function(item) for item in items]
        with ThreadPoolExecutor(self.count) as pool:
            try:
                return list(pool.map(function, items))
            except BaseException:
                self.stopped.set()
                raise


class Task(Protocol):
    """Work whose outcome depends on nothing but its own fields and the model.

    A task is a dataclass of plain data, with its own seed. So it gives the same outcome in a thread
    or on a cluster, and its digest can name a checkpoint file.
    """

    def run(self, model: Model, cores: Cores) -> Any:
        """Do the work, and return a dataclass. A checkpoint reads that by this annotation."""


@dataclass(frozen=True, eq=False)
class Session:
    """What the models of one call share: its options, with the seed fixed, and its progress bar."""

    options: Options
    progress: Progress
    checkpoint: Checkpoint | None


def choose_seed(options: Options) -> int:
    """Return the seed that was given, or else the checkpoint's, or else a new one."""
    seed = options.seed
    if seed is None and options.checkpoint is not None and os.path.isdir(options.checkpoint):
        seed = Checkpoint(options.checkpoint).read_seed()
    return secrets.randbelow(2**31) if seed is None else int(seed)


@contextmanager
def open_session(options: Options) -> Iterator[Session]:
    """Fix the seed, and hold the progress bar and the limit on threads while the work runs."""
    checkpoint = None if options.checkpoint is None else Checkpoint(options.checkpoint)
    seed = choose_seed(options)
    if checkpoint:
        checkpoint.write_seed(seed)
    # One BLAS thread keeps to the core budget, and keeps sums in the same order for any budget.
    # Threads that silence warnings at the same time can leave them silenced, ours included, so the
    # user's filters are put back at the end.
    with (
        closing(Progress(options.progress)) as progress,
        threadpool_limits(1),
        warnings.catch_warnings(),
    ):
        yield Session(replace(options, seed=seed), progress, checkpoint)


@cache
def versions() -> dict[str, str]:
    """Return the versions of the packages that decide the numbers."""
    packages = (
        "bayescv",
        "pymc",
        "pytensor",
        "nutpie",
        "arviz",
        "arviz-stats",
        "numba",
        "numpy",
        "scipy",
    )
    return {package: version(package) for package in packages}


class Workers:
    """Runs one model's tasks."""

    def __init__(self, model: Model, session: Session) -> None:
        self._model, self._checkpoint = model, session.checkpoint
        self._executor = session.options.executor
        self.progress = session.progress
        self.cores = Cores(int(session.options.jobs or cpu_count()))

    def run(self, makers: Sequence[Callable[[], Task]]) -> list[tuple[Any, bool]]:
        """Run tasks, making each only when there is room for it.

        Return each one's outcome, in order, and whether it came from the checkpoint.
        """
        self.progress.expect(len(makers))
        done: dict[int, tuple[Any, bool]] = {}
        running: dict[Future, tuple[int, str]] = {}
        window = _REMOTE_WINDOW if self._executor else self.cores.count + 1

        def finish(position: int, key: str, outcome: Any, is_cached: bool = False) -> None:
            if self._checkpoint and not is_cached:
                self._checkpoint.write(key, outcome)
            done[position] = outcome, is_cached
            self.progress.advance()

        def wait_until_at_most(count: int) -> None:
            while len(running) > count:
                # The timeout lets Ctrl-C through.
                for future in wait(running, timeout=0.2, return_when=FIRST_COMPLETED).done:
                    finish(*running.pop(future), future.result())

        with ThreadPoolExecutor(self.cores.count) as pool:
            try:
                for position, make in enumerate(makers):
                    task = make()
                    key = self._checkpoint.key(self._fingerprint, task) if self._checkpoint else ""
                    stored = self._checkpoint.read(key, task) if self._checkpoint else None
                    if stored is not None:
                        finish(position, key, stored, is_cached=True)
                    elif not self._executor and (len(makers) == 1 or self.cores.count == 1):
                        finish(position, key, task.run(self._model, self.cores))
                    else:
                        running[self._submit(task, pool)] = position, key
                        wait_until_at_most(window - 1)
                wait_until_at_most(0)
            except BaseException:
                self.cores.stopped.set()
                for future in running:
                    future.cancel()
                raise
        return [done[position] for position in range(len(makers))]

    def run_one(self, task: Task) -> tuple[Any, bool]:
        """Run a single task, on all the cores."""
        return self.run([lambda: task])[0]

    def _submit(self, task: Task, pool: ThreadPoolExecutor) -> Future:
        if not self._executor:
            return pool.submit(task.run, self._model, replace(self.cores, count=1))
        executor, packed_model = self._remote
        return executor.submit(_run_remotely, packed_model, task)

    @cached_property
    def _fingerprint(self) -> str:
        return f"{versions()}{self._model.fingerprint()}"

    @cached_property
    def _remote(self) -> tuple[Any, Any]:
        """The executor, and the model in the form that goes with each task."""
        packed = cloudpickle.dumps(self._model)
        if not hasattr(self._executor, "get_executor"):
            return self._executor, packed
        # Each Dask worker fetches a future once. Unlike scattered data, it outlives a lost worker.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            future = self._executor.submit(bytes, packed, pure=False)
        return self._executor.get_executor(pure=False), future


def _run_remotely(packed_model: bytes, task: Task) -> Any:
    with _LOADING:
        model = _unpack(packed_model)
    return task.run(model, Cores())


@lru_cache(maxsize=2)
def _unpack(packed_model: bytes) -> Model:
    """Unpack a model once in each worker, so that it compiles once, and keep BLAS to one core."""
    model = cloudpickle.loads(packed_model)
    threadpool_limits(1)
    return model

"""Run tasks on threads or on the user's executor, skipping those that a checkpoint has."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

import cloudpickle
from threadpoolctl import threadpool_limits

from bayescv.engine.checkpoint import Checkpoint, task_key
from bayescv.engine.control import Control
from bayescv.engine.progress import Progress
from bayescv.engine.protocol import Refitter
from bayescv.engine.tasks import Task

_REMOTE_WINDOW = 512  # Tasks handed to an executor at once.
_LOADING = threading.Lock()


@dataclass(frozen=True)
class Resources:
    """Where and how the work of one call is done. None of it affects the numbers."""

    control: Control
    progress: Progress
    executor: Executor | None = None
    checkpoint: Checkpoint | None = None
    software: str = ""


@dataclass(frozen=True)
class Done:
    """A task's outcome, and whether it was read from a checkpoint."""

    outcome: Any
    cached: bool


@dataclass(frozen=True)
class Workers:
    """Runs one model's tasks."""

    refitter: Refitter
    resources: Resources

    def run(self, makers: Sequence[Callable[[], Task]]) -> list[Done]:
        """Run tasks, making each only when there is room for it. The order is kept."""
        resources, control = self.resources, self.resources.control
        resources.progress.expect(len(makers))
        done: dict[int, Done] = {}
        flying: dict[Future, tuple[int, str]] = {}
        window = _REMOTE_WINDOW if resources.executor else control.cores + 1

        def land(room: int) -> None:
            while len(flying) > room:
                for future in wait(flying, timeout=0.2, return_when=FIRST_COMPLETED).done:
                    position, key = flying.pop(future)
                    done[position] = self._keep(key, future.result())

        with self._submitter(flying) as submit:
            for position, make in enumerate(makers):
                task = make()
                key = task_key(self._fingerprint, task) if resources.checkpoint else ""
                if resources.checkpoint and (stored := resources.checkpoint.read(key)) is not None:
                    done[position] = Done(stored, True)
                    resources.progress.advance()
                elif not resources.executor and (len(makers) == 1 or control.cores == 1):
                    done[position] = self._keep(key, task.run(self.refitter, control))
                else:
                    flying[submit(task)] = position, key
                    land(window - 1)
            land(0)
        return [done[position] for position in range(len(makers))]

    def _keep(self, key: str, outcome: Any) -> Done:
        if self.resources.checkpoint:
            self.resources.checkpoint.write(key, outcome)
        self.resources.progress.advance()
        return Done(outcome, False)

    @contextmanager
    def _submitter(self, flying: dict[Future, Any]) -> Iterator[Callable[[Task], Future]]:
        """Yield a way to start a task, and stop everything that is in flight on an error."""
        executor, control = self.resources.executor, self.resources.control
        with ThreadPoolExecutor(control.cores) as pool:
            try:
                if executor:
                    yield lambda task: executor.submit(_run_remotely, self._payload, task)
                else:
                    yield lambda task: pool.submit(
                        task.run, self.refitter, replace(control, cores=1)
                    )
            except BaseException:
                control.stopped.set()
                for future in flying:
                    future.cancel()
                raise

    @cached_property
    def _fingerprint(self) -> str:
        return self.resources.software + self.refitter.fingerprint()

    @cached_property
    def _payload(self) -> bytes:
        return cloudpickle.dumps(self.refitter)


def _run_remotely(payload: bytes, task: Task) -> Any:
    with _LOADING:
        refitter = _load(payload)
    return task.run(refitter, Control())


@lru_cache(maxsize=2)
def _load(payload: bytes) -> Refitter:
    """Unpack a model once in each worker, so that it compiles once, and keep BLAS to one core."""
    refitter = cloudpickle.loads(payload)
    threadpool_limits(1)
    return refitter

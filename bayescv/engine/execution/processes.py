"""Run whole jobs side by side, in processes that can each die alone.

Threads serve for fits, which run in compiled code. Reading a model and drawing its report are
Python, of which a process runs only one thread at a time.
"""

import gc
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from functools import cache
from multiprocessing.connection import Connection
from typing import Any

from tqdm import tqdm

# New objects between two searches for garbage. A worker's first job imports PyMC, which makes
# many objects that all stay, so until that job ends the searches are made rarer.
_USUAL_THRESHOLD, _FIRST_THRESHOLD = gc.get_threshold()[0], 10_000
# In a worker process, the function that does its jobs.
_work: Callable[[Any, int], Any]


def side_by_side[J, R](
    work: Callable[[J, int], R], jobs: Sequence[Callable[[], J]], cores: int
) -> Generator[tuple[int, R | None], None, None]:
    """Call ``work(job, its_cores)`` on each job, which is made only when a process is free.

    Yield each job's position and its outcome as it ends; the outcome is None if its process died.
    ``work`` is sent to each process once, so what it caches there serves all of that one's jobs.
    """
    n_processes = min(cores, len(jobs))
    if n_processes <= 1:
        yield from ((position, work(make(), cores)) for position, make in enumerate(jobs))
        return
    context = multiprocessing.get_context("spawn")
    lifeline, held_end = context.Pipe(duplex=False)
    waiting = iter(enumerate(jobs))
    pools: dict[int, ProcessPoolExecutor] = {}
    running: dict[Future, tuple[int, int]] = {}

    def start_next(slot: int) -> None:
        if (job := next(waiting, None)) is None:
            if slot in pools:  # Its process ends in the usual way, and so closes its files.
                pools[slot].shutdown()
            return
        # A pool fails all its jobs when one process dies, so each process has a pool of its own.
        if slot not in pools:
            pools[slot] = ProcessPoolExecutor(1, context, _start, (work, lifeline))
        position, make = job
        share = cores // n_processes + (slot < cores % n_processes)
        running[pools[slot].submit(_run, make(), share)] = position, slot

    try:
        for slot in range(n_processes):
            start_next(slot)
        while running:
            # The timeout lets Ctrl-C through.
            for future in wait(running, timeout=0.2, return_when=FIRST_COMPLETED).done:
                position, slot = running.pop(future)
                if has_died := isinstance(future.exception(), BrokenProcessPool):
                    pools.pop(slot).shutdown()
                start_next(slot)
                yield position, None if has_died else future.result()
    finally:
        held_end.close()
        for pool in pools.values():
            pool.shutdown()
        lifeline.close()


def _start(work: Callable[[Any, int], Any], lifeline: Connection) -> None:
    """Make a new process end as soon as its parent closes the lifeline, or is killed."""
    global _work
    _work = work
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to answer.
    tqdm.set_lock(threading.RLock())  # Its own lock is a semaphore, which a sudden end would leak.
    gc.set_threshold(_FIRST_THRESHOLD)

    def end_with_parent() -> None:
        lifeline.poll(None)
        os._exit(0)

    threading.Thread(target=end_with_parent, daemon=True).start()


def _run(job: Any, cores: int) -> Any:
    outcome = _work(job, cores)
    _freeze_once()
    return outcome


@cache
def _freeze_once() -> None:
    """Spare the garbage collector from searching, again and again, what the first job imported."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(_USUAL_THRESHOLD)

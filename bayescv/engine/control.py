"""The cores that one piece of work may use, and the signal to stop."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Control:
    """Shared by everything that one call starts."""

    cores: int = 1
    stopped: threading.Event = field(default_factory=threading.Event)

    def check(self) -> None:
        """Raise if the run has been stopped."""
        if self.stopped.is_set():
            raise CancelledError

    def map[T, R](self, function: Callable[[T], R], items: Sequence[T]) -> list[R]:
        """Apply a function on the available cores, keeping the order."""
        if min(self.cores, len(items)) <= 1:
            return [function(item) for item in items]
        with ThreadPoolExecutor(self.cores) as pool:
            try:
                return list(pool.map(function, items))
            except BaseException:
                self.stopped.set()
                raise

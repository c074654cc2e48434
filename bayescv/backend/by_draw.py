"""Remember dear results draw by draw.

The engine asks about the full fit's draws several times, in different selections: to check them, to
score the units, and to predict.
"""

from collections.abc import Callable, Sequence
from hashlib import blake2b

import numpy as np

from bayescv.engine.protocol import MAX_CELLS, Data

# A row's key and its place in the dictionary take as much memory as this many numbers.
_OVERHEAD = 32


class ByDraw:
    """A memory of one row of numbers for each draw.

    It starts afresh when it is full, and stays behind when a model is pickled.
    """

    def __init__(self) -> None:
        self._rows: dict[bytes, np.ndarray] = {}
        self._size = 0

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return type(self), ()

    def recall(
        self,
        compute: Callable[[np.ndarray], np.ndarray],
        draws: np.ndarray,
        given: Sequence[np.ndarray],
        data: Data,
    ) -> np.ndarray:
        """Return a row for each draw, and call ``compute`` with the positions of the new ones.

        ``given`` and ``data`` must hold all else that the rows depend on.
        """
        question = blake2b()
        for array in (*given, *(data[name] for name in sorted(data))):
            question.update(array.tobytes())
        keys = [blake2b(question.digest() + draw.tobytes()).digest() for draw in draws]
        known = self._rows  # Another thread may replace it.
        new = np.flatnonzero([key not in known for key in keys])
        found = dict(zip((keys[i] for i in new), compute(new), strict=True)) if new.size else {}
        rows = np.array([found[key] if key in found else known[key] for key in keys])
        if self._size > MAX_CELLS:
            self._rows, self._size = {}, 0
        self._rows.update(found)
        self._size += len(found) * (rows.shape[1] + _OVERHEAD)
        return rows

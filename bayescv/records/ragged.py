"""Lists of row positions, stored flat so that a million of them cost two arrays."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike


@dataclass(frozen=True, eq=False)
class Ragged:
    """A sequence of integer arrays: item ``i`` is ``values[offsets[i]:offsets[i + 1]]``."""

    values: np.ndarray
    offsets: np.ndarray

    @classmethod
    def of(cls, items: Iterable[ArrayLike]) -> Self:
        """Pack a sequence of arrays."""
        arrays = [np.asarray(item, dtype=np.int32) for item in items]
        offsets = np.cumsum([0, *map(len, arrays)])
        return cls(np.concatenate([np.empty(0, np.int32), *arrays]), offsets)

    @classmethod
    def singles(cls, values: ArrayLike) -> Self:
        """Make one item of each value."""
        flat = np.asarray(values, dtype=np.int32)
        return cls(flat, np.arange(len(flat) + 1, dtype=np.int32))

    @classmethod
    def empty(cls, n_items: int) -> Self:
        """Make items that hold nothing."""
        return cls(np.empty(0, np.int32), np.zeros(n_items + 1, np.int32))

    @classmethod
    def grouping(cls, keys: np.ndarray, n_items: int) -> Self:
        """Make item ``i`` hold the positions at which ``keys`` equals ``i``."""
        offsets = np.append(0, np.cumsum(np.bincount(keys, minlength=n_items)))
        return cls(np.argsort(keys, kind="stable").astype(np.int32), offsets)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, item: int) -> np.ndarray:
        return self.values[self.offsets[item] : self.offsets[item + 1]]

    @property
    def sizes(self) -> np.ndarray:
        """The length of each item."""
        return np.diff(self.offsets)

    @property
    def owners(self) -> np.ndarray:
        """The item that each of ``values`` belongs to."""
        return np.repeat(np.arange(len(self)), self.sizes)

    def take(self, items: ArrayLike) -> Self:
        """Keep the given items, in the given order."""
        chosen = np.asarray(items, dtype=np.intp)
        starts = self.offsets[chosen]
        sizes = self.offsets[chosen + 1] - starts
        offsets = np.append(0, np.cumsum(sizes))
        positions = np.repeat(starts - offsets[:-1], sizes) + np.arange(offsets[-1])
        return type(self)(self.values[positions], offsets)

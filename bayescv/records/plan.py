"""A validation design laid out on one data set."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayescv.records.sites import Sites
from bayescv.records.stretches import Stretches


@dataclass(frozen=True, eq=False)
class Ragged:
    """A sequence of integer arrays: item ``i`` is ``values[offsets[i]:offsets[i + 1]]``.

    They are stored flat, so that a million lists of rows cost two arrays.
    """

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

    def among(self, rows: np.ndarray) -> Self:
        """Keep in each item only the rows of a mask."""
        is_kept = rows[self.values]
        return type(self)(self.values[is_kept], np.append(0, is_kept.cumsum())[self.offsets])

    def sums(self, by_row: np.ndarray) -> np.ndarray:
        """Add up a whole number for each row, over each item."""
        return np.diff(np.insert(np.cumsum(by_row[self.values]), 0, 0)[self.offsets])

    def counts(self, n_rows: int) -> np.ndarray:
        """Count the items that hold each row."""
        return np.bincount(self.values, minlength=n_rows)


@dataclass(frozen=True, eq=False)
class Plan:
    """The folds of a design, and the units scored against each.

    A *scoring* is one unit scored against one fold. It is the unit itself, except in a repeated
    design, where a unit's score is the average over its scorings. Positions refer to the whole
    data, rows with a missing response included.

    Attributes
    ----------
    design : str
        The design in words, such as ``"10-fold"``.
    predicts : {"row", "group", "future"}
        The question asked. A grouped K-fold predicts a group although it scores rows.
    usable : ndarray of bool, shape (rows,)
        Rows that take part: their response is observed and they are not set aside for a test.
    scored : Ragged
        The rows of each scoring, all usable and never empty. A forecast's are in time order.
    fold : ndarray of int, shape (scorings,)
        The fold of each scoring: non-decreasing, from 0, with no number skipped. Forecast
        origins are in time order.
    unit : ndarray of int, shape (scorings,)
        The unit of each scoring. Units are numbered in data order.
    omitted : Ragged or Stretches
        For each fold, the usable rows that it neither trains on nor scores.
    labels : pandas.Index
        The label of each unit.
    cluster : ndarray of int, shape (units,), optional
        Units with the same number are one observation to a standard error.
    overlap : int
        How many later forecast windows share rows with a given one.
    lead : ndarray of int, optional
        Steps ahead of the last training time, for each of ``scored.values``.
    time : ndarray of int, shape (rows,), optional
        The rank in time of each row, for a forecast. Ties share a rank.
    sites : Sites, optional
        Where each row lies, for a design with coordinates.
    time_source : str, optional
        What gave a forecast's order in time, in words, such as ``"the column 'year'"``.
    """

    design: str
    predicts: Literal["row", "group", "future"]
    usable: np.ndarray
    scored: Ragged
    fold: np.ndarray
    unit: np.ndarray
    omitted: Ragged | Stretches
    labels: pd.Index
    cluster: np.ndarray | None = None
    overlap: int = 0
    lead: np.ndarray | None = None
    time: np.ndarray | None = None
    sites: Sites | None = None
    time_source: str | None = None

    @property
    def n_folds(self) -> int:
        """The number of training sets."""
        return len(self.omitted)

    @property
    def n_units(self) -> int:
        """The number of units, K."""
        return len(self.labels)

    @property
    def leaves_one_out(self) -> bool:
        """Whether each fold scores one unit and trains on every other usable row."""
        return len(self.fold) == self.n_folds and not self.omitted.sizes.any()

    @property
    def train_sizes(self) -> np.ndarray:
        """The number of training rows of each fold."""
        held = np.bincount(self.fold, self.scored.sizes).astype(int)
        return int(self.usable.sum()) - held - self.omitted.sizes

    @property
    def is_ever_trained(self) -> np.ndarray:
        """The mask of the rows that some fold trains on."""
        n_rows = len(self.usable)
        return self.usable & (
            self.scored.counts(n_rows) + self.omitted.counts(n_rows) < self.n_folds
        )

    @property
    def first_scorings(self) -> np.ndarray:
        """The first scoring of each unit."""
        return np.unique(self.unit, return_index=True)[1]

    @property
    def n_scored_rows(self) -> float:
        """The rows of all the units together. A row counts once for each unit that holds it."""
        return self.by_unit(self.scored.sizes).sum()

    @property
    def scores_single_rows(self) -> bool:
        """Whether every unit is one row."""
        return bool(self.scored.sizes.max() == 1)

    @property
    def unit_noun(self) -> str:
        """The word for one unit, in sentences and labels."""
        if self.predicts == "future":
            return "forecast"
        if self.predicts == "group" and self.cluster is None:
            return "group"
        return "row" if self.scores_single_rows else "unit"

    def scorings(self, fold: int) -> np.ndarray:
        """Return the scorings of one fold."""
        return np.arange(*np.searchsorted(self.fold, [fold, fold + 1]))

    def test_rows(self, fold: int) -> np.ndarray:
        """Return the positions of the rows that one fold scores."""
        return self.scored.take(self.scorings(fold)).values

    def train(self, fold: int) -> np.ndarray:
        """Return the mask of one fold's training rows."""
        mask = self.usable.copy()
        mask[self.test_rows(fold)] = False
        mask[self.omitted[fold]] = False
        return mask

    def restricted(self, rows: np.ndarray) -> Self:
        """Leave out of every fold the rows outside a mask, none of which may be scored."""
        if rows[self.usable].all():
            return self
        return replace(self, usable=self.usable & rows, omitted=self.omitted.among(rows))

    @property
    def is_scored(self) -> np.ndarray:
        """The mask of the rows that some fold scores."""
        return self.scored.counts(len(self.usable)) > 0

    def by_unit(self, values: np.ndarray) -> np.ndarray:
        """Average a value for each scoring into a value for each unit."""
        return np.bincount(self.unit, values) / np.bincount(self.unit)

    @cached_property
    def fingerprint(self) -> str:
        """A digest that two plans share only if they ask for the same scores."""
        digest = hashlib.sha256()
        # Two sets of rows have the same sum of random 64-bit codes only if they are the same set.
        codes = np.random.default_rng(0).integers(2**64, size=len(self.usable), dtype=np.uint64)
        for array in (
            self.usable,
            self.scored.values,
            self.scored.offsets,
            self.fold,
            self.unit,
            self.omitted.sums(codes).view(np.int64),
        ):
            digest.update(np.append(len(array), array).astype("<i8").tobytes())
        return digest.hexdigest()


def is_positional(labels: pd.Index) -> bool:
    """Tell whether labels are 0, 1, 2, ..., which only count the rows and do not name them."""
    return labels.equals(pd.RangeIndex(len(labels)))

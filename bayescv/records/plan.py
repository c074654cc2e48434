"""A validation design laid out on one data set."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd

from bayescv.records.ragged import Ragged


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
    omitted : Ragged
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
    """

    design: str
    predicts: Literal["row", "group", "future"]
    usable: np.ndarray
    scored: Ragged
    fold: np.ndarray
    unit: np.ndarray
    omitted: Ragged
    labels: pd.Index
    cluster: np.ndarray | None = None
    overlap: int = 0
    lead: np.ndarray | None = None
    time: np.ndarray | None = None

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
        return len(self.fold) == self.n_folds and not self.omitted.values.size

    @property
    def train_sizes(self) -> np.ndarray:
        """The number of training rows of each fold."""
        held = np.bincount(self.fold, self.scored.sizes).astype(int)
        return int(self.usable.sum()) - held - self.omitted.sizes

    def scorings(self, fold: int) -> np.ndarray:
        """Return the scorings of one fold."""
        return np.arange(*np.searchsorted(self.fold, [fold, fold + 1]))

    def train(self, fold: int) -> np.ndarray:
        """Return the mask of one fold's training rows."""
        mask = self.usable.copy()
        mask[self.scored.take(self.scorings(fold)).values] = False
        mask[self.omitted[fold]] = False
        return mask

    def by_unit(self, values: np.ndarray) -> np.ndarray:
        """Average a value for each scoring into a value for each unit."""
        return np.bincount(self.unit, values) / np.bincount(self.unit)

    @cached_property
    def fingerprint(self) -> str:
        """A digest that two plans share only if they ask for the same scores."""
        digest = hashlib.sha256()
        for array in (
            self.usable,
            self.scored.values,
            self.scored.offsets,
            self.fold,
            self.unit,
            self.omitted.values,
            self.omitted.offsets,
        ):
            digest.update(np.append(len(array), array).astype("<i8").tobytes())
        return digest.hexdigest()

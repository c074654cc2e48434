"""Forecasts from a moving origin."""

from contextlib import suppress
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayescv.errors import BayesCVError, listing
from bayescv.records import Plan, Ragged
from bayescv.records.stretches import Stretches
from bayescv.splits.design import Design
from bayescv.splits.layout import ROW_ORDER, check_listed
from bayescv.splits.order import check_row_order
from bayescv.splits.rows import Rows


@dataclass(frozen=True, eq=False)
class Timeline:
    """The rows in time order.

    Attributes
    ----------
    rows : Rows
    rank : ndarray of int
        Each row's time, counted from 0.
    labels : pandas.Index
        The distinct times.
    source : str
        What gave the order, in words.
    """

    rows: Rows
    rank: np.ndarray
    labels: pd.Index
    source: str

    @classmethod
    def in_row_order(cls, rows: Rows) -> Self:
        """Take each row to be later than the one before."""
        return cls(rows, np.arange(len(rows)), rows.labels, ROW_ORDER)

    @cached_property
    def _ordered(self) -> np.ndarray:
        return self.rows.kept[np.argsort(self.rank[self.rows.usable], kind="stable")]

    @cached_property
    def _before(self) -> np.ndarray:
        return np.searchsorted(self.rank[self._ordered], np.arange(len(self.labels) + 1))

    @property
    def end(self) -> int:
        """One past the last time that has a usable row."""
        return int(self.rank[self._ordered[-1]]) + 1

    def count(self, start: np.ndarray, stop: np.ndarray) -> np.ndarray:
        """Count the usable rows in each span of times."""
        return self._before[stop] - self._before[start]

    def between(self, start: int, stop: int) -> np.ndarray:
        """Return the usable rows of a span of times, in time order."""
        return self._ordered[self._before[start] : self._before[stop]]

    def stretches(self, starts: list[np.ndarray], stops: list[np.ndarray]) -> Stretches:
        """Return the usable rows of some spans of times. Each array has a time for each fold."""
        ends = (self._before[np.column_stack(times)] for times in (starts, stops))
        return Stretches(self._ordered, *ends)

    def forecasts(
        self,
        design: str,
        starts: np.ndarray,
        horizon: int,
        origins: np.ndarray,
        omitted: Ragged | Stretches,
    ) -> Plan:
        """Score a window from each of `starts`, given the times before each of `origins`."""
        scored = Ragged.of(self.between(start, min(start + horizon, self.end)) for start in starts)
        later_overlapping = np.searchsorted(starts, starts + horizon) - np.arange(len(starts)) - 1
        return Plan(
            design=design,
            predicts="future",
            usable=self.rows.usable,
            scored=scored,
            fold=np.unique(origins, return_inverse=True)[1],
            unit=np.arange(len(starts)),
            omitted=omitted,
            labels=self.labels[starts],
            overlap=int(later_overlapping.max()),
            lead=self.rank[scored.values] - origins[scored.owners] + 1,
            time=self.rank,
            time_source=self.source,
        )


@dataclass(frozen=True, eq=False, repr=False)
class LeaveFutureOut(Design):
    """Predict each window of the future, as one joint score, from what came before it.

    Every count is in distinct times, so rows with the same time stay together. Only complete
    windows are scored, each under the label of its first time.

    Parameters
    ----------
    min_train : int
        The number of times before the first forecast origin.
    horizon : int
        The number of times in a window.
    step : int
        How far the origin moves between folds.
    gap : int
        The number of times skipped between the training data and the window.
    window : int, optional
        Train on only this many of the latest times. By default the training set grows.
    time : array_like, optional
        The time of each row, in any order: numbers, dates, ISO 8601 text or an ordered
        categorical; or the name of a column, or of one of the response's dimensions. By default,
        the last axis of a panel of series, the index or coordinate if it holds dates, or else the
        row order. That is refused if dates in the data contradict it, or if each row is a whole
        series. A result's heading says which was used.
    """

    min_train: int
    _: KW_ONLY
    horizon: int = 1
    step: int = 1
    gap: int = 0
    window: int | None = None
    time: ArrayLike | None = None

    def __post_init__(self) -> None:
        self._check_counts(min_train=1, horizon=1, step=1, gap=0)
        if self.window is not None:
            self._check_counts(window=1)
        self._copy_columns("time")

    def plan(self, rows: Rows) -> Plan:
        """Lay the design out on a data set."""
        line = self.timeline(rows)
        origins = self._origins(line)
        starts = origins + self.gap
        firsts = np.maximum(origins - min(self.window or line.end, line.end), 0)
        train_sizes = line.count(firsts, origins)
        if not train_sizes.all():
            raise BayesCVError(
                "The training set is empty for the forecasts of "
                f"{listing(line.labels[starts[train_sizes == 0]])}: its responses are all missing. "
                "Raise min_train or window."
            )
        check_listed(
            int((len(rows.kept) - train_sizes).sum()), "Raise step or min_train for fewer origins."
        )
        # A fold omits the times before its rolling window, in its gap, and after its forecast.
        omitted = line.stretches(
            starts=[np.zeros_like(firsts), origins, starts + self.horizon],
            stops=[firsts, starts, np.full_like(starts, line.end)],
        )
        return line.forecasts(self._words(), starts, self.horizon, origins, omitted)

    def timeline(self, rows: Rows) -> Timeline:
        """Put the rows in time order."""
        if self.time is not None:
            times = rows.column(self.time, "time")
            source = _source_of(self.time, times, rows)
        elif rows.times is not None:
            times, source = rows.times, "the last axis of the response"
        elif rows.shape is not None and len(rows.shape) > 1:
            raise BayesCVError(
                f"The response has shape {rows.shape}, so row order does not say what comes first. "
                "Pass time= in that shape, or as the name of one of its dimensions."
            )
        elif rows.labels.inferred_type in ("datetime64", "datetime", "date", "period"):
            times = rows.column(rows.labels, "The model's time coordinate")
            is_dimension = rows.labels.name in rows.dimensions and rows.data is None
            source = f"the dimension {rows.labels.name!r}" if is_dimension else "the index"
        else:
            check_row_order(rows)
            return Timeline.in_row_order(rows)
        rank, labels = pd.factorize(_sortable(times), sort=True)
        return Timeline(rows, rank, labels.rename(times.name), source)

    def _origins(self, line: Timeline) -> np.ndarray:
        reach = self.gap + self.horizon
        if self.min_train + reach > line.end:
            raise BayesCVError(
                f"min_train ({self.min_train}) + gap ({self.gap}) + horizon ({self.horizon}) needs "
                f"{self.min_train + reach:,} distinct times, but there are {line.end:,}, so no "
                "window can be scored. Lower one of them."
            )
        origins = np.arange(self.min_train, line.end - reach + 1, min(self.step, line.end))
        origins = origins[line.count(origins + self.gap, origins + reach) > 0]
        if not origins.size:
            raise BayesCVError("No forecast window has an observed response. Lower step.")
        return origins

    def _words(self) -> str:
        parts = [f"leave-future-out, {self.horizon} step{'s' if self.horizon > 1 else ''} ahead"]
        if self.gap:
            parts.append(f"after a gap of {self.gap}")
        if self.step > 1:
            parts.append(f"every {self.step} steps")
        if self.window:
            parts.append(f"from the last {self.window} times")
        return ", ".join(parts)


def _source_of(given: Any, times: pd.Series, rows: Rows) -> str:
    """Say in words where some times came from. ``given`` is their name, or their values."""
    if isinstance(given, str):
        return f"the {rows.named(given, 'time')[1]} {given!r}"
    if isinstance(given, pd.Index) and given.equals(rows.labels):
        return "the index"
    data = pd.DataFrame() if rows.data is None else rows.data
    if times.name in data and times.equals(data[times.name].reset_index(drop=True)):
        return f"the column {times.name!r}"
    return "the values given as the time argument"


def _sortable(times: pd.Series) -> pd.Series:
    if isinstance(times.dtype, pd.CategoricalDtype):
        if times.dtype.ordered:
            return times
        times = times.astype(object).infer_objects()
    kind = pd.api.types.infer_dtype(times)
    if kind not in ("string", "bytes", "mixed", "mixed-integer"):
        return times
    for utc in (False, True):  # Offsets that change, as for summer time, need a common zone.
        with suppress(TypeError, ValueError):
            return pd.to_datetime(times, format="ISO8601", utc=utc)
    raise BayesCVError(
        f"time holds text such as {listing(map(repr, times.dropna().unique()[:3]))}, whose "
        "alphabetical order may not be its order in time. Write dates as 2024-12-31, or "
        "convert them with pandas.to_datetime(..., format=...)."
    )

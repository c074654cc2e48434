"""Coordinates: reading them, and finding the rows that lie in a buffer round the test rows."""

from dataclasses import replace
from datetime import timedelta
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.spatial import KDTree

from bayescv.errors import BayesCVError, listing
from bayescv.records import Plan, Ragged
from bayescv.records.sites import Sites
from bayescv.splits.design import Design
from bayescv.splits.layout import check_listed
from bayescv.splits.rows import Rows

_DAY = pd.Timedelta(days=1)
# On a grid, rounding must not decide whether a row that is exactly a buffer away trains.
_ROUNDING = 1e-9
_FEWER_ROWS = "Use a smaller buffer, LeaveOneOut(subsample=200, ...) or KFold(10, ...)."


class Spatial(Design):
    """A design that may have ``coordinates``, and a ``buffer`` round each fold's test rows."""

    coordinates: ArrayLike | None
    buffer: float | timedelta | None = None
    degrees: bool

    def sites(self, rows: Rows) -> Sites:
        """Read the place of each row."""
        axes = _axes(self.coordinates, rows)
        columns = [rows.column(values, f"coordinates ({name})") for name, values in axes]
        names = tuple(name for name, _ in axes)
        if len(columns) == 1 and columns[0].dtype.kind == "M":
            columns = [(columns[0] - columns[0].min()) / _DAY]
            names = (f"{names[0]}, in days from the first",)
        elif isinstance(self.buffer, timedelta):
            raise BayesCVError(
                f"buffer is {self.buffer}, a span of time, but coordinates is not one column of "
                "dates. Give buffer as a number, in the units of the coordinates."
            )
        numbers = [_numbers(*each, rows) for each in zip(columns, names, strict=True)]
        sites = Sites(np.column_stack(numbers), names, self.degrees)
        if self.degrees:
            _check_degrees(sites, rows)
        if not np.ptp(sites.coordinates[rows.usable], axis=0).any():
            raise BayesCVError(
                "coordinates puts every row at the same place. Give each row's own, or drop them."
            )
        return sites

    def located(self, plan: Plan, rows: Rows) -> Plan:
        """Add the sites to a plan, and leave the rows in each fold's buffer out of its training."""
        if self.coordinates is None:
            return plan
        sites = self.sites(rows)
        if self.buffer is None:
            return replace(plan, sites=sites)
        is_span = isinstance(self.buffer, timedelta)
        distance = float(self.buffer / _DAY if is_span else self.buffer)  # type: ignore[operator, arg-type]
        omitted = _near_the_tests(plan, sites.points, sites.straight(distance) * (1 + _ROUNDING))
        size = f"{distance:g}{' km' if self.degrees else ' days' if is_span else ''}"
        design = f"{plan.design} with a buffer of {size}" if distance else plan.design
        plan = replace(plan, design=design, omitted=omitted, sites=sites)
        if (is_empty := plan.train_sizes == 0).any():
            tested = plan.scored.values[is_empty[plan.fold[plan.scored.owners]]]
            units = "km" if self.degrees else "the coordinates' units, or in km with degrees=True"
            raise BayesCVError(
                f"A buffer of {size} leaves nothing to train on when rows "
                f"{listing(rows.labels[tested])} are held out. Use a smaller buffer; it is in "
                f"{units}."
            )
        return plan

    def _check_space(self) -> None:
        """Check the arguments that need no data, and copy the coordinates."""
        design, buffer = type(self).__name__, self.buffer
        if isinstance(buffer, timedelta | np.timedelta64):
            object.__setattr__(self, "buffer", pd.Timedelta(buffer))
            buffer = pd.Timedelta(buffer) / _DAY
        is_number = isinstance(buffer, Real) and not isinstance(buffer, bool)
        if buffer is not None and not (is_number and 0 <= float(buffer) < np.inf):
            raise BayesCVError(f"{design}: buffer must be a distance of 0 or more, not {buffer!r}.")
        if not isinstance(self.degrees, bool | np.bool):
            raise BayesCVError(f"{design}: degrees must be True or False, not {self.degrees!r}.")
        if self.coordinates is None and (buffer or self.degrees):
            raise BayesCVError(
                f"{design}: {'buffer' if buffer else 'degrees'} needs to know where the rows lie. "
                "Give coordinates too, such as coordinates=['x', 'y']."
            )
        if isinstance(self.coordinates, pd.DataFrame):
            object.__setattr__(self, "coordinates", self.coordinates.copy())
        else:
            self._copy_columns("coordinates")


def _axes(given: Any, rows: Rows) -> list[tuple[str, Any]]:
    """Return the name of each axis, with its values or the column that holds them."""
    if isinstance(given, str):
        return [(given, given)]
    if isinstance(given, pd.Series):
        given = given.to_frame(given.name or "coordinate 1")
    if isinstance(given, pd.DataFrame) and given.shape[1]:
        return [(str(name), column) for name, column in given.items()]
    array = np.asarray(given)
    if array.ndim == 1 and 0 < len(array) != len(rows) and all(isinstance(v, str) for v in array):
        return [(str(name), str(name)) for name in array]
    if array.shape == rows.shape or array.shape[:-1] == rows.shape:
        array = array.reshape(len(rows), -1)  # The cells of the response are the rows.
    if array.ndim not in (1, 2) or len(array) != len(rows) or not array.size:
        raise BayesCVError(
            f"coordinates has shape {array.shape}, but the model has {len(rows):,} rows. Give "
            "column names, or an array with a row for each row and a column for each axis."
        )
    columns = array.reshape(len(rows), -1).T
    return [(f"coordinate {number}", column) for number, column in enumerate(columns, 1)]


def _numbers(column: pd.Series, name: str, rows: Rows) -> np.ndarray:
    values = np.full(len(rows), np.nan)
    if column.dtype.kind not in "mMc":
        values = pd.to_numeric(column.astype(object), errors="coerce").to_numpy(float)
    if (is_bad := ~np.isfinite(values) & rows.usable).any():
        raise BayesCVError(
            f"coordinates ({name}) must be finite numbers, but rows {listing(rows.labels[is_bad])} "
            f"have {listing(column[is_bad])}. Convert them; dates serve only as the one coordinate."
        )
    return np.where(np.isfinite(values), values, np.nan)


def _check_degrees(sites: Sites, rows: Rows) -> None:
    if len(sites.names) != 2:
        raise BayesCVError(
            "With degrees=True, coordinates must be two columns, longitude and then latitude, not "
            f"{len(sites.names)}."
        )
    first, second = (name.lower() for name in sites.names)
    if first.startswith("lat") and second.startswith(("lon", "lng")):
        raise BayesCVError(
            f"With degrees=True longitude comes first, but coordinates is {list(sites.names)}. "
            "Swap them."
        )
    limits = [("longitude", -180, 360), ("latitude", -90, 90)]
    for values, name, (axis, low, high) in zip(
        sites.coordinates.T, sites.names, limits, strict=True
    ):
        if (is_bad := ((values < low) | (values > high)) & rows.usable).any():
            raise BayesCVError(
                f"With degrees=True, coordinates ({name}) is the {axis}, from {low} to {high}, but "
                f"rows {listing(rows.labels[is_bad])} have {listing(values[is_bad])}. Correct "
                "those values, put longitude first, or drop degrees=True if the coordinates are "
                "projected."
            )


def _near_the_tests(plan: Plan, points: np.ndarray, reach: float) -> Ragged:
    """List, for each fold, the other usable rows that are within reach of a row that it tests."""
    kept, near, n_listed = np.flatnonzero(plan.usable), [], 0
    tree = KDTree(points[kept])
    if len(plan.scored.values) == plan.n_folds:
        # Counting is far quicker than listing, so a design that is too large is refused at once.
        tested = points[plan.scored.values]
        check_listed(int(tree.count_neighbors(KDTree(tested), reach)), _FEWER_ROWS)
        for row, point in zip(plan.scored.values, tested, strict=True):
            found = kept[tree.query_ball_point(point, reach, return_sorted=True)]
            near.append(found[found != row].astype(np.int32))
        return Ragged.of(near)
    for fold in range(plan.n_folds):
        test = plan.test_rows(fold)
        low, high = points[test].min(axis=0) - reach, points[test].max(axis=0) + reach
        in_box = kept[((low <= tree.data) & (tree.data <= high)).all(axis=1)]
        others = np.setdiff1d(in_box, test, assume_unique=True)
        distances, _ = KDTree(points[test]).query(points[others])
        near.append(others[distances <= reach].astype(np.int32))
        check_listed(n_listed := n_listed + len(near[-1]), "Use fewer folds or a smaller buffer.")
    return Ragged.of(near)

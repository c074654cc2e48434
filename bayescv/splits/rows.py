"""The rows of a data set, and the reading of arguments that refer to them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from bayescv.errors import BayesCVError, listing, named_rows
from bayescv.records import is_positional

ROW_FOR_EACH_VALUE = (
    "Write the model with a density for each value, and any earlier values of its series as "
    "predictors."
)


@dataclass(frozen=True, eq=False)
class Rows:
    """What a design may know about the data.

    Attributes
    ----------
    labels : pandas.Index
        The label of each row of the whole data.
    usable : ndarray of bool
        Rows that may train or be scored.
    observed : ndarray of bool
        Rows that a fraction is a fraction of: the usable ones and those set aside for a test.
    shape : tuple of int, optional
        The response's shape, when its cells are the rows.
    y : ndarray, optional
        The response, when it is one number a row.
    data : pandas.DataFrame, optional
        The frame whose columns an argument may name. Its rows are these rows.
    owners : ndarray, optional
        Where the model joins several rows into one vector, the row that stands for each.
    holds_series : bool
        Whether each row is a whole series, so that the order of the rows is not that of time.
    times : pandas.Series, optional
        Each row's time, if the rows are the cells of a panel of series.
    dimensions : mapping
        Each row's label along each named dimension of the response.
    """

    labels: pd.Index
    usable: np.ndarray
    observed: np.ndarray
    shape: tuple[int, ...] | None = None
    y: np.ndarray | None = None
    data: pd.DataFrame | None = None
    owners: np.ndarray | None = None
    holds_series: bool = False
    times: pd.Series | None = None
    dimensions: Mapping[str, pd.Series] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.usable.sum() < 2:
            raise BayesCVError(
                "Cross-validation needs at least two observations, one to train on and one to "
                f"score, but there {'is one' if self.usable.any() else 'are none'} to use."
            )

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def kept(self) -> np.ndarray:
        """The positions of the usable rows."""
        return np.flatnonzero(self.usable)

    def column(self, values: Any, name: str) -> pd.Series:
        """Read an argument that has a value for each row, in the rows' order."""
        if isinstance(values, str):
            values, _ = self.named(values, name)
        elif isinstance(values, pd.Series):
            values = self._aligned(values, name)
        elif isinstance(values, pd.MultiIndex):
            values = values.to_flat_index()
        elif values.shape == self.shape:
            values = values.ravel()
        if values.shape != (len(self),):
            found = f"{len(values):,} values" if values.ndim == 1 else f"shape {values.shape}"
            cells = f" (the cells of a response of shape {self.shape})" if self.shape else ""
            raise BayesCVError(
                f"{name} has {found}, but the model has {len(self):,} rows{cells}. Give one value "
                "for each row, rows with a missing response included."
            )
        column = pd.Series(values).reset_index(drop=True).infer_objects()
        missing = column.isna().to_numpy() & self.usable
        if missing.any():
            raise BayesCVError(
                f"{name} is missing for {named_rows(self.labels[missing])}. Fill those values "
                "in, or drop the rows before building the model."
            )
        if self.owners is not None and not column.equals(
            column.iloc[self.owners].set_axis(column.index)
        ):
            raise BayesCVError(
                f"The model joins several rows of the data into one vector, which is held out "
                f"whole, but {name} differs among them. {ROW_FOR_EACH_VALUE}"
            )
        return column

    def named(self, column: str, name: str) -> tuple[pd.Series, str]:
        """Look a name up, and say whether it is a ``"column"``, ``"index"`` or ``"dimension"``."""
        data, dimensions = self.data, self.dimensions
        # A frame of another length than the model's rows says less about them than a dimension.
        if data is not None and (len(data) == len(self) or column not in dimensions):
            if column in data.columns:
                return data[column], "column"
            if column in data.index.names:
                return data.index.get_level_values(column).to_series(), "index"
        if column in self.labels.names:
            kind = "dimension" if column in dimensions else "index"
            return self.labels.get_level_values(column).to_series(), kind
        if column in dimensions:
            return dimensions[column], "dimension"
        others = f" The response's dimensions are {listing(map(repr, dimensions))}."
        others = others if dimensions.keys() - {"__obs__"} else ""  # Bambi's name for its rows.
        if data is None:
            raise BayesCVError(
                f"{name} names the column {column!r}, but there is no data= to look in. Pass "
                f"data=, or the column itself, such as data[{column!r}].{others}"
            )
        raise BayesCVError(
            f"{name} names the column {column!r}, which data= lacks. Its columns are "
            f"{listing(map(repr, data.columns), 10)}.{others}"
        )

    def codes(self, values: Any, name: str) -> tuple[np.ndarray, pd.Index]:
        """Code a column's values in order of appearance, those of usable rows first."""
        column = self.column(values, name)
        order = np.argsort(~self.usable, kind="stable")
        codes = np.empty(len(self), np.intp)
        codes[order], distinct = pd.factorize(column.iloc[order])
        return codes, distinct.rename(column.name)

    def groups(self, values: Any) -> tuple[np.ndarray, pd.Index]:
        """Return each row's group number, and the labels of the groups that have usable rows."""
        codes, distinct = self.codes(values, "groups")
        labels = distinct[: codes[self.usable].max() + 1]
        if len(labels) < 2:
            raise BayesCVError(
                f"groups has only one group, {labels.tolist()[0]!r}, so holding it out leaves an "
                "empty training set. Give at least two groups, or split by row."
            )
        return codes, labels

    def mask(self, chosen: Any, name: str) -> np.ndarray:
        """Read positions or a mask as a mask."""
        if isinstance(chosen, str):
            chosen, name = self.named(chosen, name)[0], f"{name} (the column {chosen!r})"
        flat = pd.Series(np.ravel(chosen)).infer_objects()
        if pd.api.types.infer_dtype(flat) == "boolean":
            return self.column(chosen, f"The mask {name}").to_numpy(dtype=bool, na_value=False)
        if np.ndim(chosen) != 1 or (len(flat) and flat.dtype.kind not in "iu"):
            raise BayesCVError(
                f"{name} must be a flat list of whole-number positions or a boolean mask, but it "
                f"holds {listing(flat)}."
            )
        return self._marked(flat.to_numpy(dtype=np.intp), name)

    def _marked(self, positions: np.ndarray, name: str) -> np.ndarray:
        outside = positions[(positions < 0) | (positions >= len(self))]
        if outside.size:
            raise BayesCVError(
                f"{name} has positions outside the data: {listing(outside)}. Positions count rows "
                f"from 0 to {len(self) - 1:,}; they are not labels."
            )
        counts = np.bincount(positions, minlength=len(self))
        if counts.max() > 1:
            raise BayesCVError(
                f"{name} repeats positions {listing(np.flatnonzero(counts > 1))}. List each row "
                "once; if this is a mask of 0s and 1s, convert it with .astype(bool)."
            )
        return counts.astype(bool)

    def _aligned(self, values: pd.Series, name: str) -> pd.Series:
        """Match a Series by label where its index holds the model's labels, else by position."""
        index, labels = values.index, self.labels
        # Labels 0, 1, 2, ... only count the rows, whatever index the user's sorted frame has.
        if index.equals(labels) or is_positional(labels) or index.nlevels != labels.nlevels:
            return values
        if not labels.isin(index).all():
            return values
        if index.is_unique:
            positions = index.get_indexer(labels)
            if not is_positional(index) or (np.diff(positions) > 0).all():
                return values.iloc[positions]
        raise BayesCVError(
            f"{name} is a Series whose index has the model's row labels in another order, and it "
            "is unclear whether to match them by label or by position. Put it in the model's "
            f"order ({listing(labels[:3])}, ...) and pass its .to_numpy()."
        )

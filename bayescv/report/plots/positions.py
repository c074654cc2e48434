"""Where rows and units stand on a horizontal axis."""

from math import ceil

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, date2num
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike
from pandas.api.types import is_datetime64_any_dtype, is_integer_dtype, is_numeric_dtype

from bayescv.comparison.evaluation import as_column
from bayescv.errors import BayesCVError
from bayescv.records import Record
from bayescv.report.plots.canvas import plain

_MOST_TICKS = 20  # As many labels as fit along the axis.


def of_rows(record: Record, against: ArrayLike) -> pd.Series:
    """Return a covariate with one value for each row of the data."""
    values, n_rows = as_column(record, against, "against"), len(record.plan.usable)
    if len(values) != n_rows:
        raise BayesCVError(
            f"against has {len(values):,} values. Give one for each of the {n_rows:,} rows."
        )
    return values


def of_units(record: Record, against: ArrayLike | None) -> pd.Series:
    """Return a covariate, given by row or by unit, with one value for each unit."""
    plan = record.plan
    if against is not None:
        values = as_column(record, against, "against")
    elif plan.sites is not None:
        values = pd.Series(plan.sites.coordinates[:, 0], name=plan.sites.names[0])
    else:
        return of_labels(plan.labels, plan.unit_noun)
    if len(values) != len(plan.usable):
        return values
    by_unit = values.iloc[plan.scored.values].groupby(plan.unit[plan.scored.owners])
    if is_measured(values):
        return by_unit.mean()
    if (by_unit.nunique() > 1).any():
        raise BayesCVError(
            f"against changes within a {plan.unit_noun}, and only numbers can be averaged. Give "
            f"one value for each of the {plan.n_units:,} {plan.unit_noun}s."
        )
    return by_unit.first()


def of_labels(labels: pd.Index, noun: str) -> pd.Series:
    """Use labels as positions if they are numbers, dates or few, and otherwise count them."""
    if isinstance(labels, pd.PeriodIndex):
        labels = labels.to_timestamp()
    values = pd.Series(labels.to_flat_index(), name=labels.name or noun)
    if is_measured(values) and noun != "group":
        return values
    if len(values) <= _MOST_TICKS:
        return values.astype(object)
    return pd.Series(range(len(values)), name=f"{noun}, in data order")


def lay_out(ax: Axes, values: pd.Series) -> np.ndarray:
    """Label the horizontal axis for numbers, dates or categories, and return the coordinates."""
    ax.set_xlabel(plain(values.name or "covariate", 60))
    if is_datetime64_any_dtype(values):
        ax.xaxis.set_major_locator(locator := AutoDateLocator())
        ax.xaxis.set_major_formatter(ConciseDateFormatter(locator))
        return date2num(values.dt.tz_localize(None).to_numpy())
    if is_measured(values):
        ax.xaxis.set_major_locator(
            MaxNLocator("auto", steps=[1, 2, 5, 10], integer=is_integer_dtype(values))
        )
        return values.to_numpy(float, na_value=np.nan)
    ordered = isinstance(values.dtype, pd.CategoricalDtype)
    codes, categories = pd.factorize(values, sort=ordered, use_na_sentinel=False)
    ticks = range(0, len(categories), ceil(len(categories) / _MOST_TICKS))
    names = [plain(categories[tick], 14) for tick in ticks]
    crowded = max(map(len, names)) * len(names) > 60
    ax.set_xticks(ticks, names, rotation=90 if crowded else 0, fontsize="small")
    return codes.astype(float)


def side_by_side(x: np.ndarray) -> np.ndarray:
    """Spread the points that share a position, such as a panel's, over most of a step."""
    sharing = pd.Series(x).groupby(x)
    offsets = (sharing.cumcount() + 0.5) / sharing.transform("size") - 0.5
    step = min(np.diff(np.unique(x)), default=1)
    return x + 0.7 * step * offsets.to_numpy()


def is_measured(values: pd.Series) -> bool:
    """Tell numbers and dates from categories."""
    return (is_numeric_dtype(values) and values.dtype != bool) or is_datetime64_any_dtype(values)

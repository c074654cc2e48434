"""Held-out predictions as a table."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayescv.comparison.distributions import distributions
from bayescv.comparison.evaluation import leads
from bayescv.comparison.losses import as_levels
from bayescv.comparison.uncertainty import clusters
from bayescv.records import Predictive, Record

LEVELS = (0.05, 0.25, 0.5, 0.75, 0.95)


def predictions(record: Record, levels: ArrayLike = LEVELS) -> pd.DataFrame:
    """Tabulate every held-out observation, with its predictive mean and quantiles or classes."""
    rising = sorted(as_levels("a quantile", levels))
    tables = [_table(record, predictive, rising) for predictive in record.held_out]
    if len(tables) > 1:
        for table, predictive in zip(tables, record.held_out, strict=True):
            table.insert(0, "response", predictive.response.name)
    if not tables:
        return pd.DataFrame({"y": [], "mean": []}, record.observed.labels[:0])
    return pd.concat(tables)


def by_observation(
    record: Record, predictive: Predictive, columns: dict[str, np.ndarray]
) -> pd.DataFrame:
    """Average values for each entry over repeats, and label them by row, component and origin."""
    plan = record.plan
    unit, component = plan.unit[predictive.scoring], _components(predictive)
    lead = leads(plan, predictive)
    keys = (predictive.row, unit) if lead is None else (clusters(plan)[unit], lead, predictive.row)
    order = np.lexsort([component, *keys[::-1]])
    changes = np.diff(np.array([*keys, component])[:, order], axis=1, prepend=-1).any(axis=0)
    first, group = order[changes], changes.cumsum() - 1
    table = {}
    if lead is not None:
        table["origin"] = _origins(record, predictive.row[first], lead[first])
        table["lead"] = lead[first]
    if component.any():
        table["component"] = component[first]
    table["y"] = predictive.y[first]
    for name, values in columns.items():
        table[name] = np.bincount(group, values[order]) / np.bincount(group)
    return pd.DataFrame(table, record.observed.labels[predictive.row[first]])


def _origins(record: Record, rows: np.ndarray, lead: np.ndarray) -> pd.Index:
    """Label each forecast by a row at the last time that it was trained on."""
    labels = record.observed.labels.to_flat_index()
    time = np.arange(len(labels)) if record.plan.time is None else record.plan.time
    first_row = np.unique(time, return_index=True)[1]
    return labels[first_row[time[rows] - lead]]


def _components(predictive: Predictive) -> np.ndarray:
    """Count off the entries that one row has in one scoring."""
    position = np.arange(len(predictive.row))
    starts = np.diff([predictive.scoring, predictive.row], axis=1, prepend=-1).any(axis=0)
    return position - np.maximum.accumulate(np.where(starts, position, 0))


def _table(record: Record, predictive: Predictive, levels: list[float]) -> pd.DataFrame:
    forecast, response = distributions(predictive), predictive.response
    columns = {} if response.kind == "nominal" else {"mean": forecast.mean}
    if response.classes:
        names, values = [f"p_{label}" for label in response.classes], predictive.expectation
    else:
        names, values = [f"q{100 * p:02g}" for p in levels], forecast.quantiles(np.array(levels))
    table = by_observation(record, predictive, columns | dict(zip(names, values.T, strict=True)))
    if response.kind == "count":
        table[names] = table[names].round()
    if response.classes != tuple(map(str, range(len(response.classes)))):
        codes = table["y"].fillna(-1).to_numpy(int)
        labels = np.array([*response.classes, None], dtype=object)[codes]
        table.insert(list(table).index("y") + 1, "class", labels)
    return table

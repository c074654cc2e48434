"""A design from settings, with the columns of the data that it names."""

from typing import Any

import pandas as pd

from bayescv.cli.columns import find_column
from bayescv.cli.options import DESIGN, GIVE_DATA, Settings, among, flag
from bayescv.errors import BayesCVError, listing
from bayescv.splits import Design, Holdout, KFold, LeaveFutureOut, LeaveGroupOut, LeaveOneOut

_SPACE = ("coordinates", "buffer", "degrees")
# For each design: its class, the setting that it needs, and the others that it takes.
_KINDS: dict[str, tuple[type[Design], tuple[str, ...], tuple[str, ...]]] = {
    "loo": (LeaveOneOut, (), ("subsample", *_SPACE, "split_seed")),
    "kfold": (KFold, (), ("folds", "repeats", "groups", "stratify", *_SPACE, "split_seed")),
    "group": (LeaveGroupOut, ("groups",), ("folds", "split_seed")),
    "holdout": (Holdout, ("test",), ("groups", "stratify", "split_seed")),
    "future": (LeaveFutureOut, ("min_train",), ("horizon", "step", "gap", "window", "time")),
}


def check_design(settings: Settings) -> None:
    """Refuse settings that the chosen design lacks or would ignore."""
    kind = settings.get("cv", "loo")
    _, needed, optional = _KINDS[kind]
    for name in among(settings, DESIGN):
        if name not in ("cv", *needed, *optional):
            takers = [cv for cv, (_, needs, takes) in _KINDS.items() if name in needs + takes]
            raise BayesCVError(
                f"{flag(name)} does not apply to --cv {kind}. Drop it, or choose --cv "
                f"{' or '.join(takers)}."
            )
    for name in needed:
        if name not in settings:
            raise BayesCVError(f"--cv {kind} needs {flag(name)} {DESIGN[name].metavar}.")
    for name in ("buffer", "degrees"):
        if settings.get(name) and "coordinates" not in settings:
            raise BayesCVError(f"{flag(name)} needs --coordinates, as in --coordinates x,y.")


def make_design(settings: Settings, frame: pd.DataFrame) -> Design:
    """Make the design, for models of the rows of `frame`."""
    kind, needed, optional = _KINDS[settings.get("cv", "loo")]
    given = among(settings, needed + optional)
    arguments = {name: value_or_column(name, value, frame) for name, value in given.items()}
    if "coordinates" in given:
        arguments["coordinates"] = _coordinates(given["coordinates"], frame)
    renamed = {"split_seed": "seed", "folds": "k" if kind is KFold else "folds"}
    return kind(**{renamed.get(name, name): value for name, value in arguments.items()})


def _coordinates(given: tuple[str, ...], frame: pd.DataFrame) -> pd.DataFrame:
    """Return the columns that are named one by one, or with commas between them."""
    names = [name for text in given for name in ([text] if text in frame else text.split(","))]
    columns = [value_or_column("coordinates", name.strip(), frame) for name in names]
    return pd.DataFrame({column.name: column for column in columns})


def value_or_column(name: str, value: Any, frame: pd.DataFrame) -> Any:
    """Return a setting's value or, if it is text, the column that it names."""
    if not isinstance(value, str):
        return value
    if name == "time" and frame.columns.empty:
        return value  # With no data, it names a dimension of the response.
    if frame.empty:
        raise BayesCVError(f"{flag(name)} names a column, which needs data. {GIVE_DATA}")
    column = frame[find_column(frame, value)]
    if name == "test" and not column.isin([0, 1]).all():
        raise BayesCVError(
            f"The column {column.name!r} must mark test rows with true or 1, and the others with "
            f"false or 0, but it holds {listing(column.unique())}."
        )
    if name == "time" and pd.api.types.infer_dtype(column) == "string":
        raise BayesCVError(
            f"The column {column.name!r} holds text such as {column.dropna().iloc[0]!r}, whose "
            "order in time is unclear. Say how it is written, as in --date-format %d/%m/%Y."
        )
    return pd.Index(column.astype(bool) if name == "test" else column)

"""An external candidate, and the rows, columns and response that it is given."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayescv.errors import BayesCVError, listing
from bayescv.external.estimators import refuse_fitted
from bayescv.records import Candidate, Observed, Plan, Response

_IF_INNOCENT = (
    "Leave it out with External(..., columns=[...]), or make it inside a function "
    "fit_predict(train, test). If it was not made from the response, say so with "
    "Candidate(External(...), exogenous=True)."
)


@dataclass(frozen=True, eq=False)
class External:
    """A candidate that does its own fitting, once for each fold. It needs ``data=``.

    Parameters
    ----------
    estimator : scikit-learn estimator or callable
        An estimator is cloned for each fold, and gets the call's seed if it has none. It gives
        class probabilities if it has ``predict_proba``, and otherwise point predictions. A function
        ``fit_predict(train, test)`` takes two DataFrames; in the second, the response is missing.
        It returns a point prediction for each test row, draws with the test rows on the last
        axis, a frozen SciPy distribution or, for classes, a row of probabilities for each.
    columns : list of str, optional
        The predictors. By default, every column but the response.

    Notes
    -----
    The log score needs a distribution or class probabilities. Draws support every other loss.
    Point predictions support those that judge one action, such as ``"squared"``. A loss that the
    output cannot support is refused after the first fold, before any other candidate is sampled.

    A Series or a DataFrame with the index of ``test`` is matched by label, and so are the columns
    of a DataFrame of probabilities. Such a DataFrame is required when the response is a pandas
    categorical whose categories are not in sorted order.

    When a group or a forecast window is scored as a whole, the log score treats its rows as
    independent. Return ``stats.multivariate_normal(mean, cov)`` to give their dependence.

    A predictor that is seen to be made from the response is refused. So is an estimator that keeps
    an earlier fit when it is cloned, such as a ``FrozenEstimator``. A splitter inside the estimator
    also gets the call's seed if it has none.
    """

    estimator: Any
    columns: Sequence[str] | None = None

    def __post_init__(self) -> None:
        if isinstance(self.estimator, type):
            name = self.estimator.__name__
            raise BayesCVError(f"External got the class {name}. Call it: External({name}()).")
        if not (self.is_estimator or callable(self.estimator)):
            raise BayesCVError(
                "External needs a scikit-learn estimator, with fit and predict, or a function "
                f"fit_predict(train, test); got {type(self.estimator).__name__}."
            )
        if self.columns is not None:
            names = self.columns if pd.api.types.is_list_like(self.columns) else [self.columns]
            object.__setattr__(self, "columns", tuple(dict.fromkeys(names)))

    @property
    def is_estimator(self) -> bool:
        """Whether it follows scikit-learn's interface, and is not a function."""
        return hasattr(self.estimator, "fit") and hasattr(self.estimator, "predict")


class ExternalReading:
    """An external candidate on a data frame.

    Parameters
    ----------
    candidate, data, response
    peer : Observed, optional
        What another candidate scores. It can name the response, and gives classes their codes.

    Attributes
    ----------
    frame : pandas.DataFrame
        The predictors, and then the response.
    response : Response
    levels : pandas.Index
        The response's value for each class code; empty if it is numeric.
    y : ndarray
        The response, or its class code, by row.
    observed, usable, shape, data
        As in the reading of a model.
    """

    def __init__(
        self,
        candidate: Candidate,
        data: pd.DataFrame | None,
        response: tuple[str, ...],
        peer: Observed | None = None,
    ) -> None:
        if data is None:
            raise BayesCVError("External needs its data. Pass data=, a DataFrame, and response=.")
        unused = ("trace", "score", "given", "rows", "potentials", "back_transform", "prepare")
        if given := [name for name in unused if getattr(candidate, name) is not None]:
            raise BayesCVError(f"{given[0]}= describes a PyMC model, and has no use with External.")
        self.candidate, self.external, self.data = candidate, candidate.model, data
        if self.external.is_estimator:
            refuse_fitted(self.external.estimator)
        name = _response_column(data, response, peer)
        self.columns = _predictors(self.external, data, name)
        self.frame, column = data[[*self.columns, name]], data[name]
        self.usable, self.shape = column.notna().to_numpy(), (len(data),)
        self.levels = _levels(self.external, column, peer)
        if len(self.levels):
            self.y = np.where(self.usable, self.levels.get_indexer(column), np.nan)
            is_ordered = isinstance(column.dtype, pd.CategoricalDtype) and column.cat.ordered
            kind: Any = "ordinal" if is_ordered else "nominal"
            if len(self.levels) == 2:
                kind = "binary"
            self.response = Response(str(name), kind, tuple(map(_class_label, self.levels)))
        else:
            self.y = column.to_numpy(float, na_value=np.nan)
            self.response = Response(str(name), "continuous")
            if np.isinf(self.y).any():
                raise BayesCVError(f"{name!r} has infinite values. Mend them, or mark as missing.")
        # Whether it gives probabilities or densities is not known until it has predicted.
        masses = np.where(self.usable, -1, 0).astype(np.int8)
        self.observed = Observed(
            (str(name),), data.index, self.y[:, None], masses, self.response.classes
        )

    def check_columns(self, plan: Plan, *, is_test: bool) -> tuple[str, ...]:
        """Refuse a predictor that shows it a held-out response, and return notes on any doubt."""
        from bayescv.backend.leaks.columns import ColumnTest
        from bayescv.backend.leaks.designs import check_leaks, held_together

        if self.candidate.exogenous:
            return ()
        rows, groups, notes = np.flatnonzero(self.usable), held_together(plan), []
        predictors = self.frame.iloc[rows, :-1]
        labels = [pd.factorize(c)[0] for _, c in predictors.items() if c.dtype.kind in "iuO"]
        time = None if plan.time is None else plan.time[rows]
        test = ColumnTest(self.y[rows], time, None if groups is None else groups[rows], labels)
        for name, column in predictors.select_dtypes(["number", "bool"]).items():
            if not (match := test(column.to_numpy(float, na_value=np.nan))):
                continue
            subject = f"The column {name!r} {'is' if match.is_sure else 'may be'} {match.form} of "
            subject += repr(self.response.name)
            if not match.is_sure:
                notes.append(f"{subject}. If it is, the scores are too good. {_IF_INNOCENT}")
            elif match.is_own_copy:
                raise BayesCVError(f"{subject}, so it gives the answer away. {_IF_INNOCENT}")
            elif check_leaks(
                plan, rows[match.reads], subject, may_skip=is_test, advice=_IF_INNOCENT
            ):
                if not is_test:
                    raise BayesCVError(
                        f"{subject}, so predictions would read held-out values. {_IF_INNOCENT}"
                    )
                notes.append("Rows read earlier responses, so each is given those before it.")
        return tuple(notes)


def _response_column(data: pd.DataFrame, response: tuple[str, ...], peer: Observed | None) -> str:
    names = response or [name for name in (peer.names if peer else ()) if name in data]
    if len(names) != 1:
        raise BayesCVError("External predicts one column of data=. Name it with response=.")
    return names[0]


def _predictors(external: External, data: pd.DataFrame, response: str) -> list[str]:
    if external.columns is None:
        return [name for name in data if name != response]
    if unknown := [name for name in external.columns if name not in data]:
        raise BayesCVError(
            f"columns= names {listing(map(repr, unknown))}, which data= lacks. Its columns are "
            f"{listing(map(repr, data.columns), 10)}."
        )
    if response in external.columns:
        raise BayesCVError(f"columns= includes the response, {response!r}. Leave it out.")
    return list(external.columns)


def _levels(external: External, column: pd.Series, peer: Observed | None) -> pd.Index:
    """List the response's classes in the order of their codes, if it has classes."""
    from sklearn.base import is_classifier

    is_labelled = hasattr(external.estimator, "__sklearn_tags__") and is_classifier(
        external.estimator
    )
    is_numeric = pd.api.types.is_numeric_dtype(column)
    if is_numeric and not is_labelled and set(column.dropna().unique()) != {0, 1}:
        return pd.Index([])
    if isinstance(column.dtype, pd.CategoricalDtype):
        levels = column.cat.categories
    else:
        levels = pd.factorize(column, sort=True)[1]
    # Follow the peer's codes, if they pair off with the classes.
    if peer is not None and peer.values.shape == (len(column), 1):
        pairs = pd.DataFrame({"code": peer.values[:, 0], "level": column.to_numpy()})
        pairs = pairs.dropna().drop_duplicates().sort_values("code")
        if pairs["level"].is_unique and pairs["code"].tolist() == list(range(column.nunique())):
            return pd.Index(pairs["level"].tolist())
    return levels


def _class_label(level: Any) -> str:
    """Write 1.0 and True as "1", as the classes of a PyMC model are."""
    is_whole = isinstance(level, float | bool | np.floating | np.bool_) and level == int(level)
    return str(int(level) if is_whole else level)

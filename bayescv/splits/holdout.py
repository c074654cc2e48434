"""One split into training and test rows."""

import math
from dataclasses import KW_ONLY, dataclass
from numbers import Real

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayescv.errors import BayesCVError
from bayescv.records import Plan, Ragged
from bayescv.splits.design import Design
from bayescv.splits.folds import random_state, stratifying
from bayescv.splits.layout import check_groups_whole, score_rows
from bayescv.splits.rows import Rows


@dataclass(frozen=True, eq=False, repr=False)
class Holdout(Design):
    """Fit once, and predict each of the test rows.

    Parameters
    ----------
    test : float or array-like
        The fraction of the whole data to test on, rounded up (of the groups, when there are
        `groups`); or the test rows, as positions or a boolean mask.
    stratify : array-like, optional
        A class for each row. A random test set gets about the same share of each class. A group
        counts as its commonest class.
    groups : array-like, optional
        A label for each row. A group stays on one side, and standard errors are over groups.
    seed : int
        Chooses a random test set.
    """

    test: float | ArrayLike
    _: KW_ONLY
    stratify: ArrayLike | None = None
    groups: ArrayLike | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        if isinstance(self.test, Real) and 0 < float(self.test) < 1:
            object.__setattr__(self, "test", float(self.test))
        elif self.test is None or np.isscalar(self.test):
            raise BayesCVError(
                "test must be a fraction between 0 and 1, a list of positions or a boolean mask, "
                f"not {self.test!r}."
            )
        elif self.stratify is not None:
            raise BayesCVError(
                "Holdout: stratify shapes a random test set, but the test rows are given. Drop "
                "stratify, or give a fraction."
            )
        else:
            self._copy_columns("test")
        self._copy_columns("stratify", "groups")
        self._check_counts(seed=0)

    def plan(self, rows: Rows) -> Plan:
        """Lay the design out on a data set."""
        stratified = "" if self.stratify is None else "stratified "
        grouped = "" if self.groups is None else "grouped "
        tests = Ragged.of([np.flatnonzero(self.held_out(rows))])
        return score_rows(f"{stratified}{grouped}holdout", rows, tests, groups=self.groups)

    def held_out(self, rows: Rows) -> np.ndarray:
        """Return the mask of the test rows."""
        if isinstance(self.test, float):
            return self._draw(self.test, rows)
        test = rows.mask(self.test, "test") & rows.usable
        train = rows.usable & ~test
        if not test.any():
            raise BayesCVError(
                "The test set is empty: test has no row with an observed response that is not "
                "already set aside. Choose at least one."
            )
        if not train.any():
            raise BayesCVError("The training set is empty: test covers every row. Leave some out.")
        if self.groups is not None:
            check_groups_whole(rows, self.groups, train, test)
        return test

    def _draw(self, fraction: float, rows: Rows) -> np.ndarray:
        from sklearn.model_selection import ShuffleSplit, StratifiedShuffleSplit

        things = "rows" if self.groups is None else "groups"
        codes = np.arange(len(rows)) if self.groups is None else rows.groups(self.groups)[0]
        available = np.unique(codes[rows.usable])
        whole = np.count_nonzero(np.unique(codes[rows.observed]) >= 0)
        size = share(fraction, int(whole), len(available), things)
        kind = ShuffleSplit if self.stratify is None else StratifiedShuffleSplit
        splitter = kind(1, test_size=size, random_state=random_state(self.seed))
        strata = None if self.stratify is None else self._commonest_class(rows, codes)
        with stratifying(f"a test set of {size:,} {things}"):
            _, chosen = next(splitter.split(available, strata))
        return np.isin(codes, available[chosen]) & rows.usable

    def _commonest_class(self, rows: Rows, codes: np.ndarray) -> np.ndarray:
        classes = pd.DataFrame({"code": codes, "stratum": rows.codes(self.stratify, "stratify")[0]})
        ranked = classes[rows.usable].value_counts().index.to_frame(index=False)
        return ranked.drop_duplicates("code").sort_values("code")["stratum"].to_numpy()


def share(fraction: float, whole: int, available: int, things: str) -> int:
    """Count a fraction of the whole, rounded up, and see that it leaves something to train on."""
    size = max(1, math.ceil(round(fraction * whole, 6)))
    if size >= available:
        raise BayesCVError(
            f"The training set is empty: a fraction of {fraction:g} of the whole data is {size:,} "
            f"{things}, and {available:,} are available. Use a smaller fraction."
        )
    return size

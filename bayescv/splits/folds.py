"""Designs that give every row, or every group, a turn at being held out."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bayescv.errors import BayesCVError
from bayescv.records import Plan, Ragged
from bayescv.splits.design import Design
from bayescv.splits.layout import check_listed, score_groups, score_rows
from bayescv.splits.rows import Rows


@dataclass(frozen=True, eq=False, repr=False)
class LeaveOneOut(Design):
    """Predict each row from all the others.

    Parameters
    ----------
    subsample : int, optional
        Score only this many rows, chosen at random. Each still trains on all the others, and
        totals are over the rows scored.
    seed : int
        Chooses the subsample.
    """

    subsample: int | None = None
    _: KW_ONLY
    seed: int = 0

    def __post_init__(self) -> None:
        self._check_counts(seed=0)
        if self.subsample is not None:
            self._check_counts(subsample=1)

    def plan(self, rows: Rows) -> Plan:
        """Lay the design out on a data set."""
        design, chosen = "leave-one-out", rows.kept
        if self.subsample is not None:
            _check_enough("subsample", self.subsample, len(chosen), "rows")
            design += f" on a random {self.subsample:,} of {len(chosen):,} rows"
            chosen = np.random.default_rng(self.seed).choice(chosen, self.subsample, replace=False)
        return score_rows(design, rows, Ragged.singles(np.sort(chosen)))


@dataclass(frozen=True, eq=False, repr=False)
class KFold(Design):
    """Shuffle the rows into `k` folds, and predict each row from the other folds.

    Parameters
    ----------
    k : int
        The number of folds.
    stratify : array-like, optional
        A class for each row. Each fold gets about the same share of each class.
    groups : array-like, optional
        A label for each row. A group stays in one fold, and standard errors are over groups.
    repeats : int
        Shuffle this many times, and average each row's scores.
    seed : int
        Chooses the folds.
    """

    k: int = 10
    _: KW_ONLY
    stratify: ArrayLike | None = None
    groups: ArrayLike | None = None
    repeats: int = 1
    seed: int = 0

    def __post_init__(self) -> None:
        self._check_counts(k=2, repeats=1, seed=0)
        self._copy_columns("stratify", "groups")

    def plan(self, rows: Rows) -> Plan:
        """Lay the design out on a data set."""
        kept = rows.kept
        strata = groups = None
        if self.groups is not None:
            codes, labels = rows.groups(self.groups)
            groups = codes[kept]
            _check_enough("k", self.k, len(labels), "groups")
        _check_enough("k", self.k, len(kept), "rows")
        check_listed(self.repeats * len(kept), "Use fewer repeats.")
        if self.stratify is not None:
            strata = rows.codes(self.stratify, "stratify")[0][kept]
        splitter = self._splitter()
        with stratifying(f"{self.k} folds"):
            tests = [
                kept[test]
                for _ in range(self.repeats)
                for _, test in splitter.split(kept, strata, groups)
                if test.size
            ]
        return score_rows(self._words(), rows, Ragged.of(tests), groups=self.groups)

    def _splitter(self) -> Any:
        from sklearn import model_selection

        kind = {
            (False, False): model_selection.KFold,
            (True, False): model_selection.StratifiedKFold,
            (False, True): model_selection.GroupKFold,
            (True, True): model_selection.StratifiedGroupKFold,
        }[self.stratify is not None, self.groups is not None]
        return kind(self.k, shuffle=True, random_state=random_state(self.seed))

    def _words(self) -> str:
        stratified = "" if self.stratify is None else "stratified "
        grouped = "" if self.groups is None else "grouped "
        repeated = "" if self.repeats == 1 else f", repeated {self.repeats} times"
        return f"{stratified}{grouped}{self.k}-fold{repeated}"


@dataclass(frozen=True, eq=False, repr=False)
class LeaveGroupOut(Design):
    """Predict each group, as one joint score, from the other groups.

    Parameters
    ----------
    groups : array-like
        A label for each row: strings, categoricals or integers.
    folds : int, optional
        Hold several groups out at once, in this many fits. Each keeps its own score.
    seed : int
        Chooses which groups share a fold.
    """

    groups: ArrayLike
    _: KW_ONLY
    folds: int | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        if self.groups is None:
            raise BayesCVError("LeaveGroupOut needs groups: a label for each row, not None.")
        self._copy_columns("groups")
        self._check_counts(seed=0)
        if self.folds is not None:
            self._check_counts(folds=2)

    def plan(self, rows: Rows) -> Plan:
        """Lay the design out on a data set."""
        numbers = np.arange(len(rows.groups(self.groups)[1]))
        if self.folds is None or self.folds == len(numbers):
            return score_groups("leave-one-group-out", rows, Ragged.singles(numbers), self.groups)
        _check_enough("folds", self.folds, len(numbers), "groups")
        splitter = KFold(self.folds, seed=self.seed)._splitter()
        tests = Ragged.of(test for _, test in splitter.split(numbers))
        return score_groups(f"leave-group-out in {self.folds} folds", rows, tests, self.groups)


def random_state(seed: int) -> np.random.RandomState:
    """Make the generator that scikit-learn would make from a seed, which it limits to 32 bits."""
    return np.random.RandomState(seed % 2**32)


@contextmanager
def stratifying(target: str) -> Iterator[None]:
    """Word scikit-learn's refusal to stratify, and let a rare class be absent from some folds."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class|The number of unique classes")
        try:
            yield
        except ValueError as error:
            raise BayesCVError(
                f"stratify has classes too small for {target}. Merge rare classes, or bin a "
                f"continuous column with pandas.qcut. scikit-learn says: {str(error)[:200]}"
            ) from None


def _check_enough(name: str, wanted: int, available: int, things: str) -> None:
    if wanted > available:
        raise BayesCVError(
            f"{name} is {wanted:,}, but there are only {available:,} {things} to hold out. "
            f"Use at most {available:,}."
        )

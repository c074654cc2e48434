"""Sources of models: given a training set, a source returns the density to fit.

Where that density's data change with the training set, the source also measures which units change
them enough to matter.
"""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from bayescv.engine.fold_data import under_fold_data
from bayescv.engine.monte_carlo import FIRST_DRAWS, NEGLIGIBLE, weighted_log_mean
from bayescv.engine.options import MINOR_ERROR
from bayescv.engine.protocol import Data, Model, Target
from bayescv.errors import BayesCVError
from bayescv.records import Plan, Ragged

# With up to this many folds, each one's data are made and tried, which takes a few seconds.
_ALL_TRIED = 100
# With more folds, this many units are tried from among the highest, the lowest and the most
# influential, and three times as many at random.
_SOME_TRIED = 8
# Enough for a whole column of 10,000 rows in each of their 10,000 folds.
_CACHE_BYTES = 1_000_000_000


class ModelSource(Protocol):
    """One compiled model, and the data that it takes from each training set."""

    @property
    def model(self) -> Model:
        """The model that every training set shares."""

    @property
    def can_reweight(self) -> bool:
        """Whether a fit to one training set may be reweighted to stand in for a fit to another.

        If so, ``changed_without`` flags the units whose own data must be used in doing that.
        """

    def target(self, train: np.ndarray) -> Target:
        """Return the posterior given the rows in a mask."""

    def changed_without(self, full: Target, units: Ragged, draws: np.ndarray) -> np.ndarray:
        """Flag the units whose removal from the full fit changes the data enough to matter."""


@dataclass(frozen=True, eq=False)
class FinishedModel:
    """A model that is the same for every training set."""

    model: Model
    can_reweight = True

    def target(self, train: np.ndarray) -> Target:
        """Return the posterior given the rows in a mask."""
        return Target(train)

    def changed_without(self, full: Target, units: Ragged, draws: np.ndarray) -> np.ndarray:
        """Flag no unit."""
        return np.zeros(len(units), bool)


@dataclass(frozen=True, eq=False)
class PreparedModel:
    """A model whose inputs the user's ``prepare`` makes anew from each training set."""

    model: Model
    prepare: Callable[[np.ndarray], Data]
    _digests: dict[bytes, bytes] = field(default_factory=dict)
    can_reweight = False

    def target(self, train: np.ndarray) -> Target:
        """Return the posterior given the rows in a mask, and check that it is repeatable."""
        data = self.prepare(train.copy())
        digest = hashlib.sha256(b"".join(data[name].tobytes() for name in sorted(data))).digest()
        if self._digests.setdefault(hashlib.sha256(train.tobytes()).digest(), digest) != digest:
            raise BayesCVError(
                "prepare gave different values when called again for the same training rows. Seed "
                "any randomness inside it."
            )
        return Target(train, data=data)

    def changed_without(self, full: Target, units: Ragged, draws: np.ndarray) -> np.ndarray:
        """Flag every unit."""
        return np.ones(len(units), bool)


class _DataCache:
    """Remembers each training set's data, as the numbers in which they differ from the first's."""

    def __init__(self) -> None:
        self._first: Data = {}
        self._changes: dict[bytes, dict[str, tuple[np.ndarray | None, np.ndarray]]] = {}
        self._n_bytes = 0

    def get(self, key: bytes) -> Data | None:
        """Return the data that were put under a key, if there was room for them."""
        if key not in self._changes:
            return None
        data = {}
        for name, (places, values) in self._changes[key].items():
            data[name] = values if places is None else self._first[name].copy()
            if places is not None:
                data[name].flat[places] = values
        return data

    def put(self, key: bytes, data: Data) -> None:
        """Remember some data, unless the cache is full."""
        if self._n_bytes < _CACHE_BYTES:
            self._first = self._first or data
            self._changes[key] = {name: self._change(name, each) for name, each in data.items()}

    def _change(self, name: str, values: np.ndarray) -> tuple[np.ndarray | None, np.ndarray]:
        """Return the places and values that differ, or all the values if that is shorter."""
        first, places = self._first.get(name), None
        if first is not None and (first.shape, first.dtype) == (values.shape, values.dtype):
            differing = np.flatnonzero(first != values)
            if 2 * len(differing) < values.size:
                places, values = differing, values.flat[differing]
        self._n_bytes += values.nbytes + (0 if places is None else places.nbytes)
        return places, values


@dataclass(frozen=True, eq=False)
class RebuiltModel:
    """A model whose priors, scales or features a function learns from each training set.

    Attributes
    ----------
    learn
        Returns the data for a mask of training rows.
    y : ndarray, shape (rows,)
        A response, whose extremes are the rows most likely to change the data.
    """

    model: Model
    learn: Callable[[np.ndarray], Data]
    y: np.ndarray
    _cache: _DataCache = field(default_factory=_DataCache)
    can_reweight = True

    def target(self, train: np.ndarray) -> Target:
        """Return the posterior given the rows in a mask."""
        key = hashlib.sha256(train.tobytes()).digest()
        if (data := self._cache.get(key)) is None:
            self._cache.put(key, data := self.learn(train))
        return Target(train, data=data)

    def check(self, plan: Plan) -> None:
        """Make the data of the folds, or of some of many, so that a refusal precedes sampling."""
        is_many = plan.n_folds > _ALL_TRIED
        for fold in range(0, plan.n_folds, plan.n_folds // _SOME_TRIED if is_many else 1):
            self.target(plan.train(fold))

    def changed_without(self, full: Target, units: Ragged, draws: np.ndarray) -> np.ndarray:
        """Flag the units whose own data would move their scores, until the rest are negligible."""
        # A change of prior needs no more than a first look, since its weights barely vary.
        n, few = len(units), draws[:: max(1, len(draws) // FIRST_DRAWS)]
        tried = np.arange(n)
        if n > _ALL_TRIED:
            extreme = self._extreme(full, units, few)
            others = np.random.default_rng(0).permutation(np.setdiff1d(tried, extreme))
            if self._add_up_to_little(full, units.take(others), few, draws):
                tried = extreme
        sizes = np.zeros(n)
        sizes[tried] = self._effects(full, units.take(tried), few)[1]
        order = np.argsort(sizes, kind="stable")
        is_ignored = (np.cumsum(sizes[order]) <= NEGLIGIBLE) & (sizes[order] <= NEGLIGIBLE / 10)
        return ~is_ignored[np.argsort(order)]

    def _add_up_to_little(
        self, full: Target, units: Ragged, few: np.ndarray, draws: np.ndarray
    ) -> bool:
        """Say whether the changes of some shuffled units add up to a minor error at most.

        Ever more of them are tried, until their total is seen to be small or to be large.
        """
        count = 3 * _SOME_TRIED
        while count <= len(units) / 2:
            for some in (few, draws):
                shifts = self._effects(full, units.take(np.arange(count)), some)[0] * len(units)
                total, margin = abs(shifts.mean()), 2 * shifts.std(ddof=1) / np.sqrt(count)
                if total + margin < MINOR_ERROR:
                    return True
            if not total - margin < MINOR_ERROR:
                break
            count *= 4
        return False

    def _extreme(self, full: Target, units: Ragged, draws: np.ndarray) -> np.ndarray:
        """Return the units that a sample would miss, and that may matter alone.

        They have the highest or lowest responses or the most influence, or their own density moves
        unusually when they are held out in a batch, as that of a group's only row would.
        """
        before, moves = self.model.evaluate(draws, full, units), np.zeros(len(units))
        for batch in np.array_split(np.random.default_rng(0).permutation(len(units)), _SOME_TRIED):
            try:
                target = self._without(full, held := units.take(batch))
            except BayesCVError:  # No real fold lacks so many rows.
                return np.arange(len(units))
            after = self.model.evaluate(draws, target, held)
            moves[batch] = np.abs(after.scores - before.scores[:, batch]).mean(axis=0)
        y = self.y[units.values]
        by_y = units.owners[np.argsort(y)[: np.isfinite(y).sum()]]
        influential = np.argsort(before.removed.var(axis=0))[-_SOME_TRIED:]
        moved = np.flatnonzero(~(moves <= max(10 * np.median(moves), NEGLIGIBLE)))
        return np.unique([*by_y[:_SOME_TRIED], *by_y[-_SOME_TRIED:], *influential, *moved])

    def _without(self, full: Target, units: Ragged) -> Target:
        return self.target(full.without(units).train)

    def _effects(self, full: Target, units: Ragged, draws: np.ndarray) -> np.ndarray:
        """Return how far each unit's own data move its score, and a cautious size for that.

        The shift at these draws may be small by cancellation. So the size adds how much the change
        in the unit's log-likelihood varies over them, and how much the change in the log weights
        does. The second acts through its covariance with the log-likelihood, which is at most the
        product of their standard deviations.
        """
        before = self.model.evaluate(draws, full, units)
        old_scores, old_weights = before.scores, -before.removed
        scores, log_weights = np.empty((2, *old_scores.shape))
        for k in range(len(units)):
            unit = units.take([k])
            fold = self._without(full, unit)
            scores[:, [k]], log_weights[:, [k]] = under_fold_data(
                self.model, draws, full, fold, unit, before
            )
        with np.errstate(all="ignore"):
            old = weighted_log_mean(old_scores, old_weights)
            shifts = weighted_log_mean(scores, log_weights) - old
            # The posterior without an influential unit is far from these draws, and there a
            # change matters more than they show.
            reach = np.maximum(old_weights.std(axis=0), old_weights.var(axis=0))
            of_scores = (scores - old_scores).std(axis=0)
            of_weights = (log_weights - old_weights).std(axis=0)
            return np.stack([shifts, np.abs(shifts) + of_scores + reach * of_weights])

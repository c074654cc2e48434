"""Sources of models: given a training set, a source returns the density to fit.

Where that density's data change with the training set, the source also measures which units change
them enough to matter.
"""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from bayescv.engine.monte_carlo import weighted_log_mean
from bayescv.engine.protocol import NO_UNITS, Data, Densities, Model, Target
from bayescv.errors import BayesCVError
from bayescv.records import Plan, Ragged

# With up to this many folds, each one's data are made and tried, which takes a few seconds.
_ALL_TRIED = 100
# With more folds, this many units are tried from among the highest, the lowest and the most
# influential, and three times as many at random.
_SOME_TRIED = 8
# Changes of data are ignored while they total under this many nats, and each is under a tenth of
# that. It is about the Monte Carlo error of the most precise totals.
_IGNORED = 0.02
# Nats. What the untried units may add up to. It is larger since it includes Monte Carlo error.
_IGNORED_IN_SAMPLE = 0.15
# Draws for a first look at a change. A change of prior needs no more, as its weights barely vary.
_FEW_DRAWS = 100
_CACHE_BYTES = 200_000_000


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
    _cache: dict[bytes, Data] = field(default_factory=dict)
    can_reweight = True

    def target(self, train: np.ndarray) -> Target:
        """Return the posterior given the rows in a mask."""
        key = hashlib.sha256(train.tobytes()).digest()
        if (data := self._cache.get(key)) is None:
            data = self.learn(train)
            if sum(each.nbytes for each in data.values()) * len(self._cache) < _CACHE_BYTES:
                self._cache[key] = data
        return Target(train, data=data)

    def check(self, plan: Plan) -> None:
        """Make the data of the folds, or of some of many, so that a refusal precedes sampling."""
        is_many = plan.n_folds > _ALL_TRIED
        for fold in range(0, plan.n_folds, plan.n_folds // _SOME_TRIED if is_many else 1):
            self.target(plan.train(fold))

    def changed_without(self, full: Target, units: Ragged, draws: np.ndarray) -> np.ndarray:
        """Flag the units whose own data would move their scores, until the rest are negligible."""
        n, few = len(units), draws[:: max(1, len(draws) // _FEW_DRAWS)]
        tried = np.arange(n)
        if n > _ALL_TRIED:
            extreme = self._extreme(full, units, few)
            sample = np.random.default_rng(0).permutation(np.setdiff1d(tried, extreme))
            sample = sample[: 3 * _SOME_TRIED]
            for some in (few, draws) if len(sample) > 1 else ():
                shifts, _ = self._effects(full, units.take(sample), some)
                error = shifts.std(ddof=1) / np.sqrt(len(sample))
                if n * (abs(shifts.mean()) + 2 * error) < _IGNORED_IN_SAMPLE:
                    tried = extreme
                    break
        sizes = np.zeros(n)
        sizes[tried] = self._effects(full, units.take(tried), few)[1]
        order = np.argsort(sizes, kind="stable")
        is_ignored = (np.cumsum(sizes[order]) <= _IGNORED) & (sizes[order] <= _IGNORED / 10)
        return ~is_ignored[np.argsort(order)]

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
        moved = np.flatnonzero(~(moves <= max(10 * np.median(moves), _IGNORED)))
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


def under_fold_data(
    model: Model,
    draws: np.ndarray,
    full: Target,
    fold: Target,
    unit: Ragged,
    before: Densities | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return a unit's scores under its fold's own data, and log weights for the full fit's draws.

    Each is one column. The weights are the whole difference between the two log posteriors, so
    they carry the change of data too. ``before`` are the full fit's densities.
    """
    before = before or model.evaluate(draws, full, NO_UNITS)
    after = model.evaluate(draws, fold, unit)
    log_weights = (after.prior - before.prior) + (after.known - before.known)
    return after.scores, log_weights[:, None]

"""Average the ratios A / B and C / B over draws, and decide which units they can serve.

The package's docstring defines them. A unit gets as many draws as the variance of its log ratios
calls for, and is handed on if that variance, or their tail, is too large.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from bayescv.engine.estimators.importance import normal_leverage, smooth
from bayescv.engine.estimators.integration.layout import Ratios
from bayescv.engine.execution.workers import Task
from bayescv.engine.fits.pooled import Fit
from bayescv.engine.monte_carlo import (
    FIRST_DRAWS,
    N_BATCHES,
    Average,
    Simulation,
    log_sums,
    variance,
)
from bayescv.engine.options import MINOR_ERROR

# Evaluations of the density that an integral along one line typically takes.
EVALUATIONS_PER_LINE = 16
# A unit gets this many draws for each unit of variance in its log ratios. Its error is then about
# 0.02, and the more its ratios vary, the more of their tail is seen.
_DRAWS_PER_VARIANCE = 2_000
# A unit whose first draws miss its tail scores too high, and also asks for too few more. In normal
# models the bias is this share of its variance.
_BIAS_PER_VARIANCE = 1 / 50
# With more variance than this, the directions have missed much of what the unit moves, and a refit
# is both safer and cheaper.
_MAX_VARIANCE = 1.0
# Where this share of the units fail, as under a horseshoe prior, the model's ratios have heavy
# tails. A unit then passes by not having met its tail yet, and scores too high. Only those whose
# ratios are steady, with no more than this variance over so many rounds, are kept.
_MAX_FAILED_SHARE = 0.2
_STEADY_VARIANCE, _STEADY_ROUNDS = 0.02, 3


@dataclass(frozen=True, eq=False)
class Piece:
    """The part of the work that one task does: some draws, by position, and some scorings."""

    draws: np.ndarray
    scorings: np.ndarray
    make_task: Callable[[], Task]


Divider = Callable[[np.ndarray, np.ndarray, bool], list[Piece]]
"""Divides some draws and scorings into pieces, given whether they are the first round."""


class RatioAverages(Simulation):
    """The ratios of some scorings, at draws from one fit.

    Draws are taken in rounds, and each round doubles a unit's draws. Units that come later use the
    same draws as the others, so they belong to the same simulation, in which their errors add up.

    Attributes
    ----------
    fit : Fit
    scorings : ndarray of int
        All that the fit could serve, in rising order. Work on each waits for ``begin``.
    average : Average
        The averages so far.
    has_failed : ndarray of bool
        Those that have failed a check.
    bias : ndarray
        The likely size of each one's systematic error, from stopping early.
    first_round : list
        The pieces of the first round, each with its outcome.
    """

    def __init__(
        self,
        fit: Fit,
        scorings: np.ndarray,
        rounds: list[np.ndarray],
        divide: Divider,
        max_leverage: float,
    ) -> None:
        """Begin with no draws. ``rounds`` has the positions of each round's draws in the fit.

        A unit fails if its log ratios are as skewed as those of a normal observation with more than
        ``max_leverage``.
        """
        self._max_leverage = max_leverage
        n_draws = len(fit.kept_draws)
        self.fit, self.scorings, self._divide = fit, scorings, divide
        self._evaluations = 0
        self.has_failed = np.zeros(len(scorings), bool)
        self.bias = np.zeros(len(scorings))
        self.first_round: list[tuple[Piece, Ratios]] = []
        self._rounds = rounds
        self._batch_of_draw = np.arange(n_draws) * N_BATCHES // n_draws
        self._done, self._wanted = np.zeros((2, len(scorings)), int)
        self._pending: deque[tuple[Piece, bool]] = deque()
        self.average = Average(*np.full((2, len(scorings), N_BATCHES), -np.inf))
        self._log_ratios: list[tuple[np.ndarray, np.ndarray]] = []

    def begin(self, scorings: np.ndarray) -> None:
        """Ask for the first round of some more scorings."""
        self._wanted[np.searchsorted(self.scorings, scorings)] = 1

    @property
    def can_serve(self) -> np.ndarray:
        """The mask of the scorings that have draws, and have passed every check."""
        return (self._done > 0) & ~self.has_failed

    @property
    def is_behind(self) -> bool:
        """Whether some unit needs more draws than it has."""
        return bool((self._done < self._wanted)[~self.has_failed].any())

    @property
    def spent(self) -> float:
        """The evaluations that its integrals took."""
        return self._evaluations

    def cost(self, doublings: int) -> float:
        """Return the evaluations that it would take to double the units that are worth it."""
        return (
            doublings * self.spent * self._n_draws[self._worth_doubling].sum() / self._n_draws.sum()
        )

    @property
    def room(self) -> int:
        """It is doubled once at a time, since each doubling chooses its units anew."""
        return int(self._worth_doubling.any())

    def tasks(self, doublings: int) -> Sequence[Callable[[], Task]]:
        """Apply any doubling, and queue and return the tasks that units then still need."""
        self._wanted[self._worth_doubling] += doublings
        self._wanted[self.has_failed] = 0
        for number, draws in enumerate(self._rounds):
            if (takes_part := (self._done <= number) & (number < self._wanted)).any():
                pieces = self._divide(draws, self.scorings[takes_part], number == 0)
                self._pending.extend((piece, number == 0) for piece in pieces)
        self._done = np.maximum(self._done, self._wanted)
        return [piece.make_task for piece, _ in self._pending]

    def add(self, outcome: Ratios, is_cached: bool) -> None:
        """Take a task's ratios, and after the last task, judge each unit."""
        piece, is_first = self._pending.popleft()
        self._evaluations += outcome.evaluations
        if is_first:
            self.first_round.append((piece, outcome))
        units = np.searchsorted(self.scorings, piece.scorings)
        self.has_failed[units] |= ~np.isfinite(outcome.without + outcome.with_score).all(axis=0)
        with_score, without = (
            np.nan_to_num(r, posinf=0, neginf=0) for r in (outcome.with_score, outcome.without)
        )
        batches = self._batch_of_draw[piece.draws]
        order = np.argsort(batches, kind="stable")
        present, edges = np.unique(batches[order], return_index=True)
        for sums, ratios in ((self.average.top, with_score), (self.average.bottom, without)):
            cells = np.ix_(units, present)
            sums[cells] = np.logaddexp(
                sums[cells], log_sums(ratios[order], np.append(edges, len(order)))
            )
        self._log_ratios.append((units, np.stack([with_score, without])))
        if not self._pending:
            self._judge()

    def _judge(self) -> None:
        """Fail the units whose ratios vary too much, and ask for more draws for the others."""
        sums, squares = np.zeros((2, 2, len(self.scorings)))
        for units, ratios in self._log_ratios:
            sums[:, units] += ratios.sum(axis=1)
            squares[:, units] += (ratios**2).sum(axis=1)
        n_draws, sizes = np.maximum(self._n_draws, 1), np.cumsum(list(map(len, self._rounds)))
        variances = squares / n_draws - (sums / n_draws) ** 2
        largest = variances.max(axis=0)
        needed = _DRAWS_PER_VARIANCE * largest
        # A unit may make do with half of the draws that it asks for, if the fit has no more.
        self.has_failed |= (largest > _MAX_VARIANCE) | (needed > 2 * sizes[-1])
        # Where the biases add up to more than a minor error, every unit gets more draws in
        # proportion. The budget cannot do that, since it doubles only the noisiest units.
        bias = _BIAS_PER_VARIANCE * largest
        excess = max(1, bias[~self.has_failed].sum() / MINOR_ERROR)
        needed, self.bias = needed * excess, bias / excess
        rounds = np.minimum(np.searchsorted(sizes, needed) + 1, len(sizes))
        is_begun = self._done > 0
        self._wanted = np.maximum(self._wanted, rounds * is_begun)

        # Ratios so steady that two rounds would do have no tail that matters, nor draws to fit one.
        has_tail = _DRAWS_PER_VARIANCE * largest > 2 * FIRST_DRAWS
        is_due = ~self.has_failed & (self._done >= self._wanted) & has_tail
        by_unit: dict[int, list[np.ndarray]] = defaultdict(list)
        for units, ratios in self._log_ratios:
            for place in np.flatnonzero(is_due[units]):
                by_unit[units[place]].append(ratios[variances[:, units[place]].argmax(), :, place])
        for unit, pieces in by_unit.items():
            self.has_failed[unit] = self._has_heavy_tail(np.concatenate(pieces))
        if self.has_failed[is_begun].mean() >= _MAX_FAILED_SHARE:
            self.has_failed |= largest > _STEADY_VARIANCE
            self._wanted = np.maximum(self._wanted, min(_STEADY_ROUNDS, len(sizes)) * is_begun)

    def _has_heavy_tail(self, log_ratios: np.ndarray) -> bool:
        centred = log_ratios - log_ratios.mean()
        leverage = normal_leverage(np.mean(centred**2), np.mean(centred**3), 1)
        return bool(leverage > self._max_leverage) or smooth(log_ratios).has_failed

    @property
    def _n_draws(self) -> np.ndarray:
        return np.cumsum([0, *map(len, self._rounds)])[self._done]

    @property
    def _worth_doubling(self) -> np.ndarray:
        """The mask of the units that can have more draws, and have a fair share of the error."""
        has_room = self.can_serve & (self._done < len(self._rounds))
        if not has_room.any():
            return has_room
        errors = self.average.errors[self.can_serve]
        # What the units' errors have in common falls only if all of them get more draws.
        common = max(variance(errors.sum(axis=0)) - variance(errors).sum(), 0) / len(errors)
        gain = (variance(self.average.errors) + common) / np.maximum(self._n_draws, 1)
        return has_room & (gain >= gain[has_room].mean() / 2)

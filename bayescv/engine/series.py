"""A target's runs so far, and the task that would add another."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce

import numpy as np

from bayescv.engine.batches import Batched
from bayescv.engine.convergence import Diagnostics
from bayescv.engine.fitting import Fit, Recipe
from bayescv.engine.problem import FULL, Settings, Targets
from bayescv.engine.protocol import Effort, Geometry, Refitter, Target
from bayescv.engine.sampler import HARDEST
from bayescv.engine.scouts import Scouted
from bayescv.engine.starts import Start
from bayescv.engine.tasks import FullTask, RungTask, SweepTask, Tally, Task
from bayescv.engine.workers import Done, Workers

_LONGEST_RUN = 4  # An extension is split into runs of at most this many times the first.


@dataclass(frozen=True, eq=False)
class WarmStart:
    """What every later fit inherits from the first run of the full fit."""

    refitter: Refitter
    targets: Targets
    settings: Settings
    first: Fit
    geometry: Geometry
    scouted: Scouted | None

    def recipe(self, series: "Series", target: Target, run: int, multiple: int) -> Recipe:
        """Start a run from the full fit's draws, as carefully as earlier runs needed."""
        seed = self.settings.seed_for(*series.key, run)
        chains, effort = series.base
        count, length = self.first.diverging.shape
        which = np.linspace(0, count - 1, chains).round().astype(int)
        points = self.first.chains[which, np.random.default_rng(seed).integers(length, size=chains)]
        if self.scouted and series.fold != FULL:
            # One more chain starts in any rival mode. If it stays there, R-hat fails.
            rival = self.scouted.rival(self.refitter, target)
            points = points if rival is None else np.vstack([points, rival])
        level = max(d.level for d in [self.first.diagnostics, *series.diagnostics])
        levels = tuple(range(level, HARDEST + 1))
        if self.first.diagnostics.fault and self.targets.by_importance:
            levels = (0,)  # The result is unreliable already, so hard refits would be wasted.
        effort = replace(effort, draws=effort.draws * multiple)
        start = Start(points, self.geometry)
        return Recipe(self.targets.name(series.fold), target, effort, start, seed, levels)


class Series(ABC):
    """Independent runs of one target, whose draws are pooled."""

    most_doublings = 6

    def __init__(
        self,
        warm: WarmStart,
        key: tuple[int, ...],
        fold: int,
        beta: float,
        base: tuple[int, Effort],
    ) -> None:
        self.warm, self.key, self.fold, self.beta, self.base = warm, key, fold, beta, base
        self.runs: list[Done] = []

    @abstractmethod
    def task(self, run: int, multiple: int) -> Task:
        """Make a run that is ``multiple`` times as long as the first."""

    @property
    def diagnostics(self) -> list[Diagnostics]:
        """Those of each run."""
        return [done.outcome.diagnostics for done in self.runs]

    @property
    def size(self) -> int:
        """The number of draws so far."""
        return sum(each.draws for each in self.diagnostics)

    @property
    def fault(self) -> str | None:
        """Why the draws cannot be trusted, or None."""
        return next((each.fault for each in self.diagnostics if each.fault), None)

    @property
    def room(self) -> int:
        """How many more times the draws may be doubled."""
        used = round(np.log2(self.size / self.diagnostics[0].draws))
        return 0 if self.fault else self.most_doublings - used

    def multiples(self, doublings: int) -> list[int]:
        """Split an extension into runs; a series with no run yet gets its first."""
        if not self.runs:
            return [1]
        level = max(each.level for each in self.diagnostics)
        each_run = self.base[0] * self.base[1].draws * 2**level
        whole, rest = divmod(max(1, round(self.size * (2**doublings - 1) / each_run)), _LONGEST_RUN)
        return [_LONGEST_RUN] * whole + [rest] * (rest > 0)


class FullSeries(Series):
    """The full fit, whose draws are kept."""

    def __init__(self, warm: WarmStart, first: Done) -> None:
        super().__init__(warm, (0,), FULL, 1.0, warm.settings.sampler.full_fit())
        self.runs.append(first)
        self.most_doublings = int(np.clip(np.log2(4e7 / max(warm.first.chains.size, 1)), 0, 5))

    def task(self, run: int, multiple: int) -> Task:
        """Make a further run."""
        return FullTask(self.warm.recipe(self, self.warm.targets.full, run, multiple))

    def draws(self, n_runs: int | None = None) -> Batched:
        """Pool the runs, or the first few of them."""
        return Batched.of_runs([done.outcome.draws for done in self.runs[:n_runs]])


class RungSeries(Series):
    """One temperature of one unit. If ``predicted`` rows are given, its first run predicts them."""

    def __init__(
        self,
        warm: WarmStart,
        fold: int,
        scoring: int,
        beta: float,
        base: tuple[int, Effort],
        predicted: np.ndarray | None = None,
    ) -> None:
        super().__init__(warm, (1, scoring, int(np.float64(beta).view(np.int64))), fold, beta, base)
        self.scoring, self.predicted = scoring, predicted

    def task(self, run: int, multiple: int) -> Task:
        """Make a run."""
        target = self.warm.targets.of_unit(self.scoring, self.beta)
        recipe = self.warm.recipe(self, target, run, multiple)
        return RungTask(recipe, self.scoring, None if run else self.predicted)

    def values(self) -> Batched:
        """Pool the unit's log-likelihood over the runs."""
        return Batched.of_runs([done.outcome.values for done in self.runs])


class SweepSeries(Series):
    """The fit of one fold, whose first run may reach as many as ``reach`` consecutive folds."""

    def __init__(self, warm: WarmStart, fold: int, reach: int, base: tuple[int, Effort]) -> None:
        super().__init__(warm, (2, fold), fold, 0.0, base)
        self._reach = reach

    @property
    def folds(self) -> range:
        """The folds that it scores; before its first run, those that it might."""
        reached = len(self.runs[0].outcome.tallies) if self.runs else self._reach
        return range(self.fold, self.fold + reached)

    def task(self, run: int, multiple: int) -> Task:
        """Make a run."""
        folds = tuple(map(self.warm.targets.of_fold, self.folds))
        return SweepTask(self.warm.recipe(self, folds[0].target, run, multiple), folds, run == 0)

    def tallies(self) -> list[Tally]:
        """Pool each fold's tally over the runs."""
        by_fold = zip(*(done.outcome.tallies for done in self.runs), strict=True)
        return [reduce(Tally.pooled, tallies) for tallies in by_fold]


def advance(workers: Workers, requests: Sequence[tuple[Series, int]]) -> None:
    """Give each series its first run, or the stated number of doublings."""
    jobs = [
        (series, partial(series.task, len(series.runs) + i, multiple))
        for series, doublings in requests
        for i, multiple in enumerate(series.multiples(doublings))
    ]
    for (series, _), done in zip(jobs, workers.run([make for _, make in jobs]), strict=True):
        series.runs.append(done)

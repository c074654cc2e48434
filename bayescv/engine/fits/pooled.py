"""A *fit*: the pooled runs of the sampler on one posterior."""

from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from bayescv.engine.checks.convergence import Diagnostics
from bayescv.engine.execution.workers import Task
from bayescv.engine.fits.sampling import remedied
from bayescv.engine.monte_carlo import Simulation
from bayescv.engine.options import Shortcut
from bayescv.engine.protocol import ChainSettings

# An eightfold extension is as far as one noisy estimate of a variance should be trusted.
_MOST_DOUBLINGS_AT_ONCE = 3


class Fit(Simulation):
    """Independent runs on one posterior. The outcome of each has its ``diagnostics``.

    Attributes
    ----------
    fold : int
    beta : float
        The power of the held-out unit's likelihood.
    settings : ChainSettings
        Those asked of the first run.
    shortcut : Shortcut, optional
        The chains that its runs try first. It is given up once it has failed.
    outcomes : list
        What each run returned.
    is_cached : bool
        Whether all of them came from a checkpoint.
    most_doublings : int
        Seven leave under a tenth of the error. A fit that needs more has some other trouble.
    """

    most_doublings = 7
    # Its number of training rows, if it is shared between folds and has fewer than its own fold.
    n_train: int | None = None

    def __init__(
        self, fold: int, beta: float, settings: ChainSettings, shortcut: Shortcut | None
    ) -> None:
        self.fold, self.beta, self.settings, self.shortcut = fold, beta, settings, shortcut
        self.outcomes: list[Any] = []
        self.is_cached = True

    @abstractmethod
    def task(self, run: int, length: int) -> Task:
        """Make the run with this number, ``length`` times as long as the first."""

    def tasks(self, doublings: int) -> list[Callable[[], Task]]:
        """Return a maker for the first run, or for each of the runs of an extension."""
        if not doublings:
            return [partial(self.task, 0, 1)]
        wanted = max(1, round(self.size * (2**doublings - 1) / self.draws_per_run))
        # The largest extension of a first run is split in two, and later ones into runs of the
        # same length, so that workers can share them.
        longest = 2**_MOST_DOUBLINGS_AT_ONCE // 2
        lengths = [min(longest, wanted - done) for done in range(0, wanted, longest)]
        numbered = enumerate(lengths, start=len(self.outcomes))
        return [partial(self.task, number, length) for number, length in numbered]

    def add(self, outcome: Any, is_cached: bool) -> None:
        """Take the outcome of a run."""
        self.outcomes.append(outcome)
        self.is_cached &= is_cached
        if not outcome.diagnostics.is_short:
            self.shortcut = None

    @property
    def draws_per_run(self) -> int:
        """The draws that a run of length 1 is expected to take."""
        return (
            self.settings.chains * (self.shortcut or remedied(self.settings, self.remedies)).draws
        )

    @property
    def kept_draws(self) -> np.ndarray:
        """The draws of its first run that it kept for other estimators: by default, none."""
        return np.empty((0, 0))

    @property
    def diagnostics(self) -> list[Diagnostics]:
        """Those of each run."""
        return [outcome.diagnostics for outcome in self.outcomes]

    @property
    def remedies(self) -> tuple[str, ...]:
        """The changes to the settings that its hardest run needed."""
        return max((run.remedies for run in self.diagnostics), key=len, default=())

    @property
    def size(self) -> int:
        """The number of draws so far."""
        return sum(run.draws for run in self.diagnostics)

    @property
    def spent(self) -> float:
        """The evaluations that its runs took."""
        return sum(run.evaluations for run in self.diagnostics)

    @property
    def fault(self) -> str | None:
        """Why the draws cannot be trusted, or None."""
        return next((run.fault for run in self.diagnostics if run.fault), None)

    @property
    def room(self) -> int:
        """How many times the draws may now be doubled. More cannot mend a failed fit."""
        used = round(np.log2(self.size / self.diagnostics[0].draws))
        return (
            0
            if self.fault
            else int(np.clip(self.most_doublings - used, 0, _MOST_DOUBLINGS_AT_ONCE))
        )

"""The user's options, checked once and then passed along whole."""

import os
import zlib
from concurrent.futures import Executor
from dataclasses import dataclass, fields, replace
from math import inf
from numbers import Integral, Real
from typing import Any

import numpy as np

from bayescv.engine.monte_carlo import N_BATCHES
from bayescv.engine.protocol import ChainSettings, Preconditioner
from bayescv.errors import BayesCVError, require

# Nats. An error of half a nat seldom changes a verdict, and one of twice that is still small.
DEFAULT_TOLERANCE = 0.5
# Errors add as squares, so a further one of a third of that size raises the total by only 5%.
MINOR_ERROR = DEFAULT_TOLERANCE / 3
# The error to aim for in any single score, as a share of the tolerance for the total. At the
# default it is 0.07 nats, which keeps the worst of a few hundred scores within 0.3.
_UNIT_SHARE = 1 / 7


@dataclass(frozen=True, eq=False)
class Shortcut:
    """Shorter chains to try first, on a posterior whose shape is roughly known already."""

    draws: int
    tune: int
    preconditioner: Preconditioner | None = None


@dataclass(frozen=True, init=False)
class Sampler:
    """Settings for every fit. Whatever is left unset is chosen for each fit.

    They say how a fit starts. One that fails its checks is run again, longer or with smaller
    steps, and one that holds the error above ``tolerance`` is extended. If ``draws``, ``tune`` and
    ``chains`` are all unset, shorter chains are tried first: 640 draws each for the full fit under
    ``method="auto"``, and a quarter of the usual length for a refit.

    Parameters
    ----------
    draws : int, optional
        Draws in each chain. Usually 1,000 for the full fit, and 800 to 2,000 for a refit.
    tune : int, optional
        Warm-up steps in each chain. Usually 400 for the full fit, and 100 for a refit, which
        starts from the full fit's draws and scale.
    chains : int, optional
        By default 4 for the full fit, and 2 for a refit.
    target_accept : float, optional
        The acceptance rate that NUTS aims for. By default 0.8.
    backend : "nutpie" or "pymc", optional
        By default nutpie, or PyMC's step methods for a model with discrete parameters.
    """

    draws: int | None = None
    tune: int | None = None
    chains: int | None = None
    target_accept: float | None = None
    backend: str | None = None

    def __init__(
        self,
        draws: int | None = None,
        tune: int | None = None,
        chains: int | None = None,
        target_accept: float | None = None,
        backend: str | None = None,
        **unknown: Any,
    ) -> None:
        names = [field.name for field in fields(self)]
        if unknown:
            raise BayesCVError(
                f"Sampler has no option {next(iter(unknown))!r}. Its options are "
                f"{', '.join(names)}; seed and jobs belong to the call that takes the sampler."
            )
        _require_count("draws", draws, N_BATCHES)  # Each batch needs a draw.
        _require_count("tune", tune, 1)
        _require_count("chains", chains, 1)
        is_rate = isinstance(target_accept, Real) and 0 < target_accept < 1
        require("target_accept", target_accept, target_accept is None or is_rate, "between 0 and 1")
        require("backend", backend, backend in (None, "nutpie", "pymc"), "'nutpie' or 'pymc'")
        for name, chosen in zip(names, (draws, tune, chains, target_accept, backend), strict=True):
            object.__setattr__(self, name, chosen)

    def full_fit(self) -> ChainSettings:
        """Return the settings of the full fit."""
        return self._settings(chains=4, draws=1000, tune=400)

    def short_full_fit(self, *, has_dear_scores: bool = False) -> Shortcut | None:
        """Return the chains to try first for the full fit, which the scouts have warmed up."""
        # Four such chains are five doublings of the draws at which a unit is first integrated.
        # Where scoring a draw costs far more than sampling it, a quarter of that is a better start.
        return self._shortcut(draws=160 if has_dear_scores else 640, tune=150)

    def screening_fit(self) -> ChainSettings:
        """Return the settings by which a search screens a model: a quarter of a short full fit.

        A regression's total then has an error of about 0.25 nats.
        """
        usual, short = Sampler().full_fit(), Sampler().short_full_fit()
        assert short is not None
        chains, draws = usual.chains // 2, short.draws // 2
        return replace(self.full_fit(), chains=chains, draws=draws, tune=short.tune)

    def refit(self, n_folds: int | None) -> tuple[ChainSettings, Shortcut | None]:
        """Return a refit's settings, and the chains to try first.

        It predicts one of so many folds, or none. Few folds can afford more draws, for sharper
        predictions.
        """
        draws = int(np.clip(25_000 // (n_folds or inf), 200, 500))
        return self._settings(chains=2, draws=4 * draws, tune=100), self._shortcut(draws, tune=60)

    def _shortcut(self, draws: int, tune: int) -> Shortcut | None:
        return None if self.draws or self.tune or self.chains else Shortcut(draws, tune)

    def _settings(self, chains: int, draws: int, tune: int) -> ChainSettings:
        return ChainSettings(
            chains=int(self.chains or chains),
            draws=int(self.draws or draws),
            tune=int(self.tune or tune),
            target_accept=float(self.target_accept or ChainSettings.target_accept),
            backend=self.backend,
        )


@dataclass(frozen=True)
class Options:
    """The options of ``cross_validate``. Of those, only the first four affect the numbers."""

    method: str = "auto"
    tolerance: float | None = None
    sampler: Sampler | None = None
    seed: int | None = None
    jobs: int | None = None
    executor: Any = None
    checkpoint: str | os.PathLike | None = None
    progress: bool = True
    # Not the user's: a search under the log loss needs no predictions of the models that it passes
    # over, and no Pareto k for their flat weights.
    predicts: bool = True

    def __post_init__(self) -> None:
        is_positive = isinstance(self.tolerance, Real) and 0 < self.tolerance < inf
        is_valid = is_positive or self.tolerance is None
        require("tolerance", self.tolerance, is_valid, "a positive number of nats")
        is_sampler = isinstance(self.sampler, Sampler | None)
        require("sampler", self.sampler, is_sampler, "a bayescv.Sampler(...)")
        _require_count("seed", self.seed, 0)
        require("seed", self.seed, (self.seed or 0) < 2**63, "under 2**63")
        _require_count("jobs", self.jobs, 1)
        require(
            "executor",
            self.executor,
            isinstance(self.executor, Executor | None) or hasattr(self.executor, "get_executor"),
            "a concurrent.futures.Executor or a Dask Client",
        )
        is_path = isinstance(self.checkpoint, str | os.PathLike | None)
        require("checkpoint", self.checkpoint, is_path, "a folder")

    @property
    def aim(self) -> float:
        """The ``mcse`` to aim for."""
        return float(self.tolerance or DEFAULT_TOLERANCE)

    @property
    def unit_aim(self) -> float:
        """The error to aim for in any single score."""
        return _UNIT_SHARE * self.aim

    @property
    def evidence_aim(self) -> float:
        """The error to aim for in a log evidence. By default, four such errors make 0.1 nats."""
        return self.unit_aim / 3

    @property
    def enough(self) -> float:
        """The ``mcse`` that will do if the aim is dear. An explicit tolerance is insisted on."""
        return float(self.tolerance or 2 * DEFAULT_TOLERANCE)

    def seed_for(self, *work: object) -> int:
        """Derive the seed of some work from what it is, as in ``seed_for("fold", 3)``.

        So a seed never depends on when, or where, the work is done.
        """
        assert self.seed is not None
        entropy = [self.seed, *(zlib.crc32(str(part).encode()) for part in work)]
        return int(np.random.default_rng(entropy).integers(2**62))


def _require_count(option: str, value: Any, least: int) -> None:
    is_valid = value is None or (isinstance(value, Integral) and int(value) >= least)
    require(option, value, is_valid, f"a whole number, {least} or more")

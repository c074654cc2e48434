"""The user's options, checked once and then passed along whole."""

import os
import zlib
from concurrent.futures import Executor
from dataclasses import dataclass, fields
from math import inf
from numbers import Integral, Real
from typing import Any

import numpy as np

from bayescv.engine.protocol import ChainSettings
from bayescv.errors import BayesCVError, require

# Batch means need a draw in each of their 20 batches.
_LEAST_DRAWS = 20


@dataclass(frozen=True, init=False)
class Sampler:
    """Settings for every fit. Whatever is left unset is chosen for each fit.

    They say how a fit starts. One that fails its checks is run again, longer or with smaller
    steps, and one that holds the error above ``tolerance`` is extended.

    Parameters
    ----------
    draws : int, optional
        Draws in each chain. By default 1,000 for the full fit, and 500 to 2,000 for a refit.
    tune : int, optional
        Warm-up steps in each chain. By default 400 for the full fit, and 100 for a refit, which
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
        _require_count("draws", draws, _LEAST_DRAWS)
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

    def refit(self, n_folds: int | None) -> ChainSettings:
        """Return the settings of a refit that predicts one of so many folds, or that predicts none.

        Few folds can afford more draws, for sharper predictions.
        """
        draws = 500 if n_folds is None or n_folds > 100 else 1000 if n_folds > 25 else 2000
        return self._settings(chains=2, draws=draws, tune=100)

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
    tolerance: float = 0.5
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
        require("tolerance", self.tolerance, is_positive, "a positive number of nats")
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

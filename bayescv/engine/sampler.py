"""The user's say in how models are sampled."""

from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import Any

from bayescv.engine.protocol import Effort
from bayescv.errors import BayesCVError

HARDEST = 2


@dataclass(frozen=True, init=False)
class Sampler:
    """Settings for every fit. Whatever is left unset is chosen for each fit.

    They say how a fit starts. One that fails its checks is run again, longer and with smaller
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
    backend : {"nutpie", "pymc"}, optional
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
        for name, value, least in (("draws", draws, 20), ("tune", tune, 1), ("chains", chains, 1)):
            if value is not None and not (isinstance(value, Integral) and value >= least):
                raise BayesCVError(
                    f"{name}= must be a whole number, {least} or more; got {value!r}."
                )
        if target_accept is not None and not (
            isinstance(target_accept, Real) and 0 < target_accept < 1
        ):
            raise BayesCVError(f"target_accept= must be between 0 and 1; got {target_accept!r}.")
        if backend not in (None, "nutpie", "pymc"):
            raise BayesCVError(f"backend= must be 'nutpie' or 'pymc'; got {backend!r}.")
        for name, chosen in zip(names, (draws, tune, chains, target_accept, backend), strict=True):
            object.__setattr__(self, name, chosen)

    def full_fit(self) -> tuple[int, Effort]:
        """Return the number of chains, and the effort of each, for the full fit."""
        return self.chains or 4, self._effort(1000, 400)

    def refit(self, n_folds: int) -> tuple[int, Effort]:
        """Return the same for a refit. Few folds can afford more draws, for sharper predictions."""
        return self.chains or 2, self._effort(
            2000 if n_folds <= 25 else 1000 if n_folds <= 100 else 500, 100
        )

    def _effort(self, draws: int, tune: int) -> Effort:
        accept = self.target_accept or 0.8
        return Effort(
            int(self.draws or draws), int(self.tune or tune), accept, backend=self.backend
        )


def harder(effort: Effort, level: int) -> Effort:
    """Return the effort for a fit that has failed its checks ``level`` times."""
    tune, accept = ((0, 0.0), (500, 0.95), (1000, 0.99))[level]
    return Effort(
        effort.draws * 2**level,
        max(effort.tune, tune),
        max(effort.target_accept, accept),
        backend=effort.backend,
    )

"""The engine's view of a model with a joint density, whose draws may carry held-out values."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from bayescv.backend.graphs import GRAPH_LOCK, interpreting
from bayescv.backend.joint.imputation import Imputer
from bayescv.backend.joint.likelihood import Joint
from bayescv.backend.model import PyMCModel
from bayescv.engine.checks.supplied import SuppliedFit
from bayescv.engine.protocol import Chain, ChainSettings, Preconditioner, Target
from bayescv.errors import BayesCVError
from bayescv.records import Plan


@dataclass(frozen=True, eq=False)
class JointModel(PyMCModel):
    """As ``PyMCModel``, with a further column of each draw for each of the carried cells."""

    likelihood: Joint

    def for_plan(self, plan: Plan) -> Self:
        """Return the model that serves a plan."""
        likelihood = self.likelihood.for_plan(plan)
        flat = np.pad(self.flat, (0, len(likelihood.carried)))
        return replace(self, likelihood=likelihood, flat=flat)

    def as_forecaster(self, plan: Plan) -> Self | None:
        """Return the model, if it can predict a plan's units by drawing their series' steps."""
        likelihood = self.likelihood
        is_in_order = plan.time is None or likelihood.roles.is_forecast
        if likelihood.joint.series is None or not is_in_order or likelihood.fills_gaps:
            return None
        if likelihood.carried.size:
            return None
        return None if self.leaks.refusal else replace(self, likelihood=likelihood.for_forecasts())

    @property
    def has_dear_predictions(self) -> bool:
        """True, since every prediction takes an integral."""
        return True

    @property
    def discrete(self) -> np.ndarray:
        """The mask of the integer parameters. Carried counts are spread over their interval."""
        return np.pad(self.likelihood.inputs.discrete, (0, len(self.likelihood.carried)))

    def dispersed(self, n_points: int, rng: np.random.Generator) -> np.ndarray:
        """Return dispersed parameters, with the responses as they were observed."""
        return np.pad(super().dispersed(n_points, rng), ((0, 0), (0, len(self.likelihood.carried))))

    def taking(self, supplied: SuppliedFit) -> SuppliedFit:
        """Return the user's trace, of a response with no gaps, as draws of this model."""
        return replace(supplied, chains=self._with_carried(supplied.chains, 0))

    def _with_carried(self, draws: np.ndarray, seed: int) -> np.ndarray:
        """Add the columns of the carried cells to draws of a fit that imputes none of them."""
        shape = *draws.shape[:-1], len(self.likelihood.carried)
        return np.concatenate([draws, np.random.default_rng(seed).standard_normal(shape)], axis=-1)

    def sample(
        self,
        target: Target,
        settings: ChainSettings,
        start: np.ndarray,
        preconditioner: Preconditioner | None,
        seed: int,
        check: Callable[[], None],
    ) -> Chain:
        """Run one chain."""
        likelihood, size = self.likelihood, len(self.likelihood.inputs.initial)
        if preconditioner and likelihood.carried.size:
            scales = preconditioner.centre[:size], preconditioner.scale[:size]
            preconditioner = Preconditioner(*scales, np.empty((0, size)), np.empty(0))
        arguments = settings, start[:size], preconditioner, seed, check
        cells = np.flatnonzero(likelihood.roles.imputed(likelihood.known_cells(target)))
        if not cells.size:
            chain = super().sample(target, *arguments)
            return replace(chain, draws=self._with_carried(chain.draws, seed))
        if settings.backend == "nutpie":
            raise BayesCVError("nutpie cannot sample held-out values. Leave backend= unset.")
        chain = self._imputer(len(cells)).sample(target, cells, *arguments)
        draws, support = self._with_carried(chain.draws[:, :size], seed), likelihood.joint.support
        offsets = chain.draws[:, size:] - support.to_line(likelihood.observed(target.data)[cells])
        if support.is_discrete:
            offsets += np.random.default_rng([seed, 2]).uniform(-0.5, 0.5, offsets.shape)
        _, columns, own = np.intersect1d(likelihood.carried, cells, return_indices=True)
        draws[:, size + columns] = offsets[:, own] / likelihood.spread
        return replace(chain, draws=draws)

    @cached_property
    def _imputers(self) -> dict[int, Imputer]:
        return {}

    def _imputer(self, n_cells: int) -> Imputer:
        """Return a sampler with room for a power of two, so that folds of like size share one."""
        room = max(2, 2 ** (n_cells - 1).bit_length())
        with GRAPH_LOCK:
            if room not in self._imputers:
                with interpreting():
                    self._imputers[room] = Imputer(self.likelihood, self.steps.categories, room)
            return self._imputers[room]

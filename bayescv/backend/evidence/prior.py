"""Some terms of a prior, as a model that the engine can sample and integrate."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable, graph_inputs

from bayescv.backend.compiled.at_draws import AtDraws
from bayescv.backend.compiled.nuts import Nuts
from bayescv.backend.compiled.steps import Steps
from bayescv.backend.digests import digest
from bayescv.backend.likelihoods.base import without_nan
from bayescv.backend.model import PyMCModel
from bayescv.backend.reading.assembly import total_prior
from bayescv.engine.protocol import (
    Chain,
    ChainSettings,
    Densities,
    Forecast,
    Preconditioner,
    Target,
)
from bayescv.records import Ragged


class PriorModel:
    """Implements ``engine.evidence.UnnormalisedPrior``, over the parameters that the terms read.

    Their sum is the log-likelihood of its one row, so that the sampler's checks watch it.
    """

    responses, n_values, withholds, terms = (), 1, False, None
    has_dear_scores = has_dear_predictions = False

    def __init__(
        self, whole: PyMCModel, terms: Collection[Variable], names: Collection[str]
    ) -> None:
        inputs, read = whole.likelihood.inputs, set(graph_inputs(terms))
        kept = [p for p in inputs.parameters if p.symbol in read or p.name in names]
        self._whole, self._kept = whole, np.flatnonzero(inputs.mask([p.name for p in kept]))
        ends = np.cumsum([0, *(p.span.stop - p.span.start for p in kept)]).tolist()
        parameters = tuple(replace(p, span=slice(*ends[i : i + 2])) for i, p in enumerate(kept))
        self.inputs = replace(inputs, parameters=parameters, initial=inputs.initial[self._kept])
        self.density, self.discrete = total_prior(terms), self.inputs.discrete
        self.flat = whole.flat[self._kept]
        graph = self.inputs, self.density, pt.tensor(shape=(1,), dtype="float64")
        categories: Mapping[str, int] = whole.steps.categories
        self._nuts, self._steps = Nuts(*graph), Steps(*graph, categories)
        self._at_draws = AtDraws(self.inputs, [self.density])

    def dispersed(self, n_points: int, rng: np.random.Generator) -> np.ndarray:
        """Return its part of the whole model's dispersed points."""
        return self._whole.dispersed(n_points, rng)[:, self._kept]

    def can_temper(self, target: Target) -> bool:
        """Say no, since it has no likelihood."""
        return False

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
        needs_steps = self.discrete.any() or self._nuts.lacking_gradient
        sampler = self._steps if needs_steps or settings.backend == "pymc" else self._nuts
        return sampler.sample(np.ones(1), {}, settings, start, preconditioner, seed, check)

    def evaluate(self, draws: np.ndarray, target: Target, units: Ragged) -> Densities:
        """Evaluate the terms."""
        values = without_nan(self._at_draws(draws, np.arange(1), {}))
        return Densities(np.zeros(len(draws)), values[:, 0], np.tile(values, len(units)))

    def gradient(self, points: np.ndarray, target: Target) -> np.ndarray:
        """Return the gradient of the terms at each point."""
        return self._nuts.gradient(points, np.ones(1), {})

    def forecast(
        self, draws: np.ndarray, target: Target, units: Ragged, repeats: int, seed: int
    ) -> list[Forecast]:
        """Return nothing, since it has no response."""
        return []

    def fingerprint(self) -> str:
        """Digest the terms, and the model that they come from."""
        return digest([[self.density], self._whole.fingerprint()])

"""The engine's view of a PyMC model: graphs alone, which any process can compile."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from pytensor.graph import Variable, graph_inputs

from bayescv.backend.compiled.nuts import Nuts
from bayescv.backend.compiled.steps import Steps
from bayescv.backend.digests import digest
from bayescv.backend.elementwise import ElementwiseTerms
from bayescv.backend.graphs import GRAPH_LOCK
from bayescv.backend.leaks import Leaks
from bayescv.backend.likelihoods import Independent, Likelihood
from bayescv.backend.likelihoods.base import sum_by_unit
from bayescv.backend.reading.back_transform import changed_response_error
from bayescv.engine.protocol import (
    Chain,
    ChainSettings,
    Data,
    Densities,
    Forecast,
    Preconditioner,
    Target,
)
from bayescv.errors import BayesCVError, listing
from bayescv.records import Ragged, Response


@dataclass(frozen=True, eq=False)
class PyMCModel:
    """Implements ``engine.protocol.Model``.

    Attributes
    ----------
    likelihood
    nuts, steps
        The two samplers. Each compiles when first used.
    from_prior
        A few draws from the prior.
    responses, flat
        As in the protocol.
    leaks
        The rows that read other rows' responses.
    forecaster
        The same model as one joint density, if only that can predict the held-out rows.
    """

    likelihood: Likelihood
    nuts: Nuts
    steps: Steps
    from_prior: np.ndarray
    responses: tuple[Response, ...]
    flat: np.ndarray
    leaks: Leaks = field(default_factory=Leaks)
    forecaster: "PyMCModel | None" = None

    @property
    def has_dear_scores(self) -> bool:
        """Whether scoring the training rows costs far more than the density itself does."""
        return self.likelihood.has_dear_scores

    @property
    def has_dear_predictions(self) -> bool:
        """Whether each prediction takes an integral."""
        return self.forecaster is not None

    @property
    def n_values(self) -> int:
        """The number of scalar observations."""
        return sum(max(part.y.size, len(part.rows)) for part in self.likelihood.parts)

    @property
    def discrete(self) -> np.ndarray:
        """The mask of the integer parameters."""
        return self.likelihood.inputs.discrete

    @property
    def withholds(self) -> bool:
        """Whether some responses are held out but not scored."""
        return self.likelihood.withholds

    @cached_property
    def terms(self) -> ElementwiseTerms | None:
        """The terms of the log density, if the rows are independent given the parameters."""
        if not isinstance(self.likelihood, Independent):
            return None
        is_transformed = any(part.scale for part in self.likelihood.parts)
        return ElementwiseTerms(
            self.likelihood, self.nuts, self._jacobians if is_transformed else None
        )

    def dispersed(self, n_points: int, rng: np.random.Generator) -> np.ndarray:
        """Return the initial point, then points that are near it or from the prior, by turns."""
        initial, discrete = self.likelihood.inputs.initial, self.likelihood.inputs.discrete
        points = initial + rng.uniform(-1, 1, (n_points, len(initial))) * ~discrete
        if len(self.from_prior):
            points[1::2] = np.resize(rng.permutation(self.from_prior), points[1::2].shape)
        points[0] = initial
        return points

    def can_temper(self, target: Target) -> bool:
        """Say whether the target can be sampled with beta above 0."""
        return self.likelihood.can_temper(target)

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
        if not start.size:
            return Chain(np.empty((settings.draws, 0)), np.zeros(settings.draws, bool))
        if self.discrete.any() and settings.backend == "nutpie":
            raise BayesCVError("nutpie cannot sample discrete parameters. Leave backend= unset.")
        nuts, steps = self._samplers_of(self.likelihood.density_of(target))
        if nuts.lacking_gradient and settings.backend == "nutpie":
            raise BayesCVError(
                "nutpie needs a gradient, and the model has none for "
                f"{listing(map(repr, nuts.lacking_gradient))}. Leave backend= unset."
            )
        needs_steps = self.discrete.any() or nuts.lacking_gradient
        sampler = steps if needs_steps or settings.backend == "pymc" else nuts
        weights = self.likelihood.weights_of(target)
        return sampler.sample(weights, target.data, settings, start, preconditioner, seed, check)

    @cached_property
    def _samplers(self) -> dict[Variable, tuple[Nuts, Steps]]:
        return {self.likelihood.density: (self.nuts, self.steps)}

    def _samplers_of(self, density: Variable) -> tuple[Nuts, Steps]:
        with GRAPH_LOCK:
            if density not in self._samplers:
                graph = self.likelihood.inputs, density, self.likelihood.weights
                self._samplers[density] = Nuts(*graph), Steps(*graph, self.steps.categories)
            return self._samplers[density]

    def evaluate(self, draws: np.ndarray, target: Target, units: Ragged) -> Densities:
        """Evaluate the densities, with scores on the original scale."""
        densities = self.likelihood.evaluate(draws, target, units)
        if not any(part.scale for part in self.likelihood.parts):
            return densities
        jacobians = self._jacobians(target.data)
        chosen = self.likelihood.elements(units)
        gains = sum_by_unit(jacobians[None, chosen.values], chosen.offsets)
        return replace(densities, scores=densities.scores + gains)

    def _jacobians(self, data: Data) -> np.ndarray:
        return self._jacobians_from(data) if data else self._default_jacobians

    def _jacobians_from(self, data: Data) -> np.ndarray:
        parts = self.likelihood.parts
        return np.concatenate(
            [p.scale.log_jacobian(data) if p.scale else 0 * p.rows for p in parts]
        )

    @cached_property
    def _default_jacobians(self) -> np.ndarray:
        return self._jacobians_from({})

    def forecast(
        self, draws: np.ndarray, target: Target, units: Ragged, repeats: int, seed: int
    ) -> list[Forecast]:
        """Predict each response, leaving NaN where an input is a held-out response."""
        if self.forecaster:
            return self.forecaster.forecast(draws, target, units, repeats, seed)
        forecasts = self.likelihood.forecast(draws, target, units, repeats, seed)
        if not (tainted := self.leaks.unpredictable(target.train)).size:
            return forecasts
        return [_blanked(forecast, np.isin(forecast.row, tainted)) for forecast in forecasts]

    def checked_data(self, prepared: Mapping) -> Data:
        """Validate what the user's ``prepare`` returned."""
        inputs = self.likelihood.inputs
        if not isinstance(prepared, Mapping):
            raise BayesCVError(
                f"prepare must return a dict of name -> array; got {type(prepared).__name__}."
            )
        data = dict(
            _checked_value(inputs.defaults, name, value) for name, value in prepared.items()
        )
        for part in self.likelihood.parts:
            if part.scale:
                part.scale.log_jacobian(data)
            elif part.term.value is not None:
                sources = set(graph_inputs([part.term.value]))
                touched = [name for name in data if inputs.data[name] in sources]
                if any(not np.array_equal(data[name], inputs.defaults[name]) for name in touched):
                    raise changed_response_error(part.term.name)
        return data

    def fingerprint(self) -> str:
        """Digest how the model is written, and also what it computes at a few points.

        Each sees what the other can miss: a change that matters only far from those points, and a
        change to something that Python code reads from elsewhere, such as a file.
        """
        inputs, likelihood = self.likelihood.inputs, self.likelihood
        graphs = [likelihood.density]
        for part in likelihood.parts:
            if part.family:
                rv = part.term.distribution
                graphs.append(part.scale.expression(rv) if part.scale else rv)
        observed = [array for part in likelihood.parts for array in (part.y, part.rows)]
        unpredictable = self.leaks.unpredictable(np.arange(likelihood.n_rows) % 2 == 0)
        layout = [repr(self.responses), observed, likelihood.is_scored, unpredictable]
        return digest([graphs, inputs.defaults, layout, self._measurements()])

    def _measurements(self) -> list[np.ndarray | None]:
        """Evaluate the densities and the predictions at a few fixed points."""
        n_rows = self.likelihood.n_rows
        everything, rows = Target(np.ones(n_rows, bool)), Ragged.singles(np.arange(n_rows))
        points = self.dispersed(4, np.random.default_rng(0))
        densities = self.evaluate(points, everything, rows)
        measured: list[np.ndarray | None] = [points, densities.prior, densities.scores]
        first, again = (self.forecast(points, everything, rows, 1, seed=0) for _ in range(2))
        for one, other in zip(first, again, strict=True):
            # A function that ignores the generator it is given never draws the same values twice.
            if digest([one.expectation, one.samples]) == digest([other.expectation, other.samples]):
                measured += [one.expectation, one.samples]
        return measured


def _blanked(forecast: Forecast, blank: np.ndarray) -> Forecast:
    expectation = np.where(blank[:, None], np.nan, forecast.expectation)
    samples = None if forecast.samples is None else np.where(blank, np.nan, forecast.samples)
    return replace(forecast, expectation=expectation, samples=samples)


def _checked_value(
    defaults: Mapping[str, np.ndarray], name: str, value: object
) -> tuple[str, np.ndarray]:
    matches = [known for known in defaults if name in (known, known.rpartition("::")[2])]
    if len(matches) != 1:
        raise BayesCVError(
            f"prepare returned {name!r}, which is not a pm.Data of the model (it has "
            f"{listing(map(repr, defaults), 10) or 'none'}). Wrap that array in pm.Data."
        )
    old, new = defaults[matches[0]], np.asarray(value)
    if new.shape != old.shape:
        raise BayesCVError(
            f"prepare returned {name!r} with shape {new.shape}, but the model's has {old.shape}. "
            "Learn from the training rows, then transform every row."
        )
    if new.dtype.kind not in "biuf" or (np.isnan(new) & ~np.isnan(old)).any():
        raise BayesCVError(f"prepare returned {name!r} with NaN or text in it. Return numbers.")
    if old.dtype.kind != "f" and (new.astype(old.dtype) != new).any():
        raise BayesCVError(
            f"prepare returned values of {name!r} that do not fit its type, {old.dtype}. Create "
            "that pm.Data from a float array."
        )
    return matches[0], new.astype(old.dtype)

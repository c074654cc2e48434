"""What every kind of likelihood shares: its elements, their rows and their weights."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable

from bayescv.backend.graphs import Inputs, Interpreted
from bayescv.backend.reading.parts import Part
from bayescv.engine.protocol import Data, Densities, Forecast, Target
from bayescv.records import Ragged, Response


class Likelihood(ABC):
    """A model's log density, with a weight on each element of the terms that can be held out.

    Attributes
    ----------
    weights : Variable
        The symbol for the weights, with the parts laid end to end.
    density : Variable
        The weighted log posterior.
    tempered_density : Variable, optional
        The same for a target with a held-out unit, if that needs terms which no other fit does.
    complete_density : Variable, optional
        A quicker form for a target that holds nothing out.
    responses : tuple of Response
    fills_gaps : bool
        Whether it is a series whose held-out values are predicted from later ones too.
    has_dear_scores : bool
        Whether scoring the training rows costs far more than the density itself does.
    is_loose : ndarray of bool
        Unscored elements on rows with nothing to score, which no fold holds out.
    """

    density: Variable
    tempered_density: Variable | None = None
    complete_density: Variable | None = None
    responses: tuple[Response, ...]
    fills_gaps = False
    has_dear_scores = False

    def __init__(self, inputs: Inputs, parts: Sequence[Part], n_rows: int) -> None:
        self.inputs, self.parts, self.n_rows = inputs, tuple(parts), n_rows
        self.rows = np.concatenate([part.rows for part in parts])
        self.is_scored = np.concatenate([np.full(len(p.rows), p.is_scored) for p in parts])
        self.weights = pt.tensor(name="weights", shape=self.rows.shape, dtype="float64")
        self._scored = by_row(self.rows, self.is_scored, n_rows)
        self.is_loose = self._scored.sizes[self.rows] == 0
        self._is_weighted = any(part.term.weights is not None for part in parts)
        own = [pt.ones(len(p.rows)) if p.term.weights is None else p.term.weights for p in parts]
        self._own_weights = Interpreted(list(inputs.data.values()), own)
        self._default_weights = self._weights_from({}) if self._is_weighted else np.ones(1)

    @property
    def withholds(self) -> bool:
        """Whether holding a row out takes something other than its score from the likelihood."""
        return self._is_weighted or not self.is_scored.all()

    def training_weights(self, data: Data) -> np.ndarray:
        """Return the weight that the model gives each element that it trains on."""
        weights = self._weights_from(data) if data and self._is_weighted else self._default_weights
        return np.broadcast_to(weights, self.rows.shape)

    def _weights_from(self, data: Data) -> np.ndarray:
        return np.concatenate(self._own_weights(*self.inputs.values(data))).astype(float)

    def known(self, target: Target) -> np.ndarray:
        """Return the mask of the elements that a target trains on."""
        return target.train[self.rows] | self.is_loose

    def density_of(self, target: Target) -> Variable:
        """Return the form of the density by which to sample a target."""
        if target.beta and self.tempered_density is not None:
            return self.tempered_density
        if self.complete_density is not None and self.known(target).all():
            return self.complete_density
        return self.density

    def weights_of(self, target: Target) -> np.ndarray:
        """Return the weight of each element under a target."""
        weights = self.known(target) * self.training_weights(target.data)
        weights[self._scored.take(target.unit).values] = target.beta
        return weights

    def elements(self, units: Ragged) -> Ragged:
        """Return the scored elements of each unit."""
        return regroup(self._scored, units)

    def can_temper(self, target: Target) -> bool:
        """Say whether weights can express the density of the target's unit."""
        return True

    @abstractmethod
    def evaluate(self, draws: np.ndarray, target: Target, units: Ragged) -> Densities:
        """Evaluate the densities, on the modelled scale."""

    @abstractmethod
    def forecast(
        self, draws: np.ndarray, target: Target, units: Ragged, repeats: int, seed: int
    ) -> list[Forecast]:
        """Predict each response in each unit, on the original scale."""

    def _symmetric_forecast(
        self, units: Ragged, mean: np.ndarray, samples: np.ndarray, data: Data
    ) -> list[Forecast]:
        """Build the forecast of a single part from its conditional centres, and draws."""
        (part,), chosen = self.parts, self.elements(units)
        if part.scale:
            samples = part.scale.transform(samples, chosen.values, data)
            linear = part.scale.is_linear
            mean = part.scale.transform(mean, chosen.values, data) if linear else samples.mean(0)
        row, y = part.rows[chosen.values], part.y[chosen.values, 0]
        return [Forecast(chosen.owners, row, y, mean[..., None], samples)]


def by_row(rows: np.ndarray, chosen: np.ndarray, n_rows: int) -> Ragged:
    """List the chosen elements of each row."""
    grouped = Ragged.grouping(rows[chosen], n_rows)
    return Ragged(np.flatnonzero(chosen)[grouped.values], grouped.offsets)


def regroup(of_row: Ragged, units: Ragged) -> Ragged:
    """Pool what belongs to each row into what belongs to each unit."""
    pooled = of_row.take(units.values)
    return Ragged(pooled.values, pooled.offsets[units.offsets])


def sum_by_unit(values: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Sum runs of columns. An empty run gives zero."""
    sizes = np.diff(offsets)
    if (sizes == 1).all():
        return values
    sums = np.zeros((len(values), len(sizes)))
    if sizes.any():
        sums[:, sizes > 0] = np.add.reduceat(values, offsets[:-1][sizes > 0], axis=1)
    return sums


def without_nan(values: np.ndarray) -> np.ndarray:
    """Turn NaN into -inf, in place. A sampler treats such points as having zero density too."""
    return np.fmax(values, -np.inf, out=values)

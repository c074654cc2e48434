"""What the engine needs from a model. A conjugate model with exact draws can supply it too."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol, Self

import numpy as np

from bayescv.records import Ragged, Response

Data = Mapping[str, np.ndarray]
"""Values that replace a model's data for one training set."""

MAX_CELLS = 10_000_000
"""The most log densities to hold at once. They take 80 MB."""

NO_UNITS = Ragged.empty(0)


class SamplingError(Exception):
    """The sampler could not start."""


@dataclass(frozen=True, eq=False)
class Target:
    """The density prior x p(y_train | theta) x p(y_unit | y_train, theta) ** beta.

    Attributes
    ----------
    train : ndarray of bool, shape (rows,)
    unit : ndarray of int
        The rows of a held-out unit, which counts only if ``beta`` is above 0.
    beta : float
    data
        What the source of models made from this training set. The engine only passes it on.
    """

    train: np.ndarray
    unit: np.ndarray = field(default_factory=lambda: np.empty(0, np.int32))
    beta: float = 0.0
    data: Data = field(default_factory=dict)

    def without(self, units: Ragged) -> Self:
        """Take the rows of some units out of the training set, and keep the data."""
        train = self.train.copy()
        train[units.values] = False
        return replace(self, train=train)


@dataclass(frozen=True)
class ChainSettings:
    """How many chains to run, how long, and how carefully."""

    chains: int
    draws: int
    tune: int
    target_accept: float = 0.8
    max_depth: int = 10
    backend: str | None = None


@dataclass(frozen=True, eq=False)
class Preconditioner:
    """A linear map under which a posterior is roughly a standard normal.

    A standard point z stands for ``centre + scale * (z + basis.T @ (stretch * (basis @ z)))``.
    """

    centre: np.ndarray
    scale: np.ndarray
    basis: np.ndarray
    stretch: np.ndarray

    def forward(self, standard: np.ndarray) -> np.ndarray:
        """Map standard points to parameters."""
        bent = standard + (standard @ self.basis.T * self.stretch) @ self.basis
        return self.centre + self.scale * bent

    def backward(self, point: np.ndarray) -> np.ndarray:
        """Map parameters to standard points."""
        bent = (point - self.centre) / self.scale
        return bent - (bent @ self.basis.T * (self.stretch / (1 + self.stretch))) @ self.basis


@dataclass(frozen=True, eq=False)
class Chain:
    """One chain's draws, of shape (draws, parameters), on the unconstrained scale.

    ``n_cut_short`` counts the draws whose trajectory was stopped by the limit on tree depth, and
    ``n_at_wall`` those that diverged at a point with no finite density. ``n_gradients`` counts the
    evaluations of the gradient, warm-up included; it is 0 if the sampler does not say.
    """

    draws: np.ndarray
    diverging: np.ndarray
    n_cut_short: int = 0
    n_at_wall: int = 0
    n_gradients: int = 0


@dataclass(frozen=True, eq=False)
class Densities:
    """Log densities at each of S draws. None is NaN.

    Attributes
    ----------
    prior : ndarray, shape (S,)
        Everything that stays in every fit.
    known : ndarray, shape (S,)
        The log-likelihood of the known rows, which are the target's training rows.
    scores : ndarray, shape (S, units)
        The scored responses of each unit, given the known rows outside it.
    withheld : ndarray, shape (S, units), optional
        What else leaves the likelihood with the unit: responses that are not scored, or the
        effect of training weights.
    """

    prior: np.ndarray
    known: np.ndarray
    scores: np.ndarray
    withheld: np.ndarray | None = None

    @property
    def removed(self) -> np.ndarray:
        """All that leaves the likelihood when a unit is held out."""
        return self.scores if self.withheld is None else self.scores + self.withheld

    def log_weights_from(self, before: Self) -> np.ndarray:
        """Return the log weights that carry draws to this target from the one of ``before``."""
        return (self.known - before.known) + (self.prior - before.prior)


@dataclass(frozen=True, eq=False)
class Forecast:
    """One response's predictions for the n scalar observations in some units, at T draws.

    Attributes
    ----------
    unit, row, y : ndarray, shape (n,)
        For each observation: its position among the units asked for, its data row, its value.
    expectation : ndarray, shape (T, n, 1 or classes)
        The conditional mean or class probabilities; NaN where there is none.
    samples : ndarray, shape (repeats, T, n), optional
        Draws of the response. Classes need none.
    family, parameters
        The response's distribution, if `exact` knows it, and each parameter, of shape (T, n).
    """

    unit: np.ndarray
    row: np.ndarray
    y: np.ndarray
    expectation: np.ndarray
    samples: np.ndarray | None
    family: str | None = None
    parameters: tuple[np.ndarray, ...] = ()

    @classmethod
    def of_all_units(cls, parts: Sequence[Self]) -> Self:
        """Join forecasts for different units, at the same number of draws."""
        samples = [part.samples for part in parts if part.samples is not None]
        return cls(
            np.concatenate([part.unit for part in parts]),
            np.concatenate([part.row for part in parts]),
            np.concatenate([part.y for part in parts]),
            np.concatenate([part.expectation for part in parts], axis=1),
            np.concatenate(samples, axis=2) if samples else None,
            parts[0].family,
            tuple(map(np.hstack, zip(*(part.parameters for part in parts), strict=True))),
        )

    @classmethod
    def at_all_draws(cls, parts: Sequence[Self]) -> Self:
        """Join forecasts for the same units, at different draws."""
        samples = [part.samples for part in parts if part.samples is not None]
        # Sums round by the layout in memory, which a checkpoint does not keep.
        expectation = np.ascontiguousarray(np.concatenate([part.expectation for part in parts]))
        return replace(
            parts[0],
            expectation=expectation,
            samples=np.concatenate(samples, axis=1) if samples else None,
            parameters=tuple(map(np.vstack, zip(*(p.parameters for p in parts), strict=True))),
        )


class Terms(Protocol):
    """A model's log density as a weighted sum of terms, each of the prior or of one row."""

    @property
    def rows(self) -> np.ndarray:
        """The row of each term, or -1 for one that stays in every fit."""

    @property
    def is_scored(self) -> np.ndarray:
        """The mask of the terms that make up the scores."""

    @property
    def variables(self) -> Sequence[slice]:
        """The place of each named variable among the parameters."""

    def weights(self, target: Target) -> np.ndarray:
        """Return the weight of each term in a target."""

    def values(self, points: np.ndarray, terms: np.ndarray, data: Data) -> np.ndarray:
        """Return some terms at each point, on the original scale of the response. None is NaN."""

    def gradient(self, points: np.ndarray, target: Target) -> np.ndarray:
        """Return the gradient of a target's log density at each point."""


class Model(Protocol):
    """A model whose rows can be held out. Every method is pure, and safe to call from threads."""

    @property
    def responses(self) -> tuple[Response, ...]:
        """The scored responses."""

    @property
    def n_values(self) -> int:
        """The number of scalar observations, which sets what an evaluation costs."""

    @property
    def has_dear_scores(self) -> bool:
        """Whether scoring the training rows costs far more than the density, as integrals do."""

    @property
    def has_dear_predictions(self) -> bool:
        """Whether each row's prediction takes an integral."""

    @property
    def flat(self) -> np.ndarray:
        """The mask of the parameters with an improper prior."""

    @property
    def discrete(self) -> np.ndarray:
        """The mask of the integer parameters."""

    @property
    def withholds(self) -> bool:
        """Whether holding a row out removes anything from the likelihood but its score."""

    @property
    def terms(self) -> Terms | None:
        """The terms of the log density, if the rows are independent given the parameters."""

    def dispersed(self, n_points: int, rng: np.random.Generator) -> np.ndarray:
        """Return the model's own initial point, then others far from it and from each other."""

    def can_temper(self, target: Target) -> bool:
        """Say whether the target can be sampled with beta above 0; across a gap it may not."""

    def sample(
        self,
        target: Target,
        settings: ChainSettings,
        start: np.ndarray,
        preconditioner: Preconditioner | None,
        seed: int,
        check: Callable[[], None],
    ) -> Chain:
        """Run one chain, calling ``check`` often: it raises when the run must stop."""

    def evaluate(self, draws: np.ndarray, target: Target, units: Ragged) -> Densities:
        """Evaluate the densities, with the target's training rows as the known ones."""

    def forecast(
        self, draws: np.ndarray, target: Target, units: Ragged, repeats: int, seed: int
    ) -> list[Forecast]:
        """Predict each response in each unit, given the target's training rows outside it."""

    def fingerprint(self) -> str:
        """Return a digest that changes with the prior, the likelihood or the data."""


def log_posterior(model: Model, target: Target, draws: np.ndarray) -> np.ndarray:
    """Evaluate a target's unnormalised log density."""
    if not target.beta:
        densities = model.evaluate(draws, target, NO_UNITS)
        return densities.prior + densities.known
    densities = model.evaluate(draws, target, Ragged.of([target.unit]))
    return densities.prior + densities.known + target.beta * densities.scores[:, 0]


def evaluate_in_chunks(
    model: Model, draws: np.ndarray, target: Target, units: Ragged
) -> Iterator[tuple[np.ndarray, Densities]]:
    """Evaluate as many units at a time as memory allows. Yield their positions and densities."""
    width = max(1, MAX_CELLS // len(draws))
    for first in range(0, len(units), width):
        positions = np.arange(first, min(first + width, len(units)))
        yield positions, model.evaluate(draws, target, units.take(positions))

"""Short chains from dispersed points, which look for modes that one fit would miss."""

from dataclasses import dataclass, replace

import numpy as np

from bayescv.engine.control import Control
from bayescv.engine.protocol import Effort, Refitter, SamplingError, Target
from bayescv.engine.starts import NO_UNITS, Start, cold_points, log_posterior
from bayescv.records import Ragged

_KEPT = 10  # Draws kept from each scout.
_GAIN = 3  # Nats that a mode must gain on the best one before it counts as a different mode.
_SHIFT = 0.2  # The share of its deficit that a mode may make up by moving when rows are removed.


@dataclass(frozen=True, eq=False)
class Scouted:
    """Each scout's draws, and their mean log-likelihood and rough log mass given all the data."""

    draws: np.ndarray
    likelihood: np.ndarray
    mass: np.ndarray

    def start(self, chains: int) -> Start:
        """Spread chains over the modes that matter, so that R-hat sees any rivalry among them."""
        kept = np.flatnonzero(self.mass >= self.mass.max() - mass_margin(self.draws.shape[-1]))
        kept = kept[np.argsort(self.likelihood[kept])]
        return Start(
            self.draws[kept[np.linspace(0, len(kept) - 1, chains).round().astype(int)], -1]
        )

    def rival(self, refitter: Refitter, target: Target) -> np.ndarray | None:
        """Return a point in a mode that the full data rule out but the target does not."""
        known, scores, _ = self._means(
            refitter, target, Ragged.of([target.unit] * (target.beta > 0))
        )
        with np.errstate(invalid="ignore"):
            removed = self.likelihood - known - target.beta * scores.sum(axis=1)
        rivals = np.flatnonzero(self._rivals(removed[:, None], target))
        if not rivals.size:
            return None
        return self.draws[rivals[np.argmax((self.mass - removed)[rivals])], -1]

    def contested_without(self, refitter: Refitter, full: Target, units: Ragged) -> np.ndarray:
        """Flag the units without which the full fit's mode would have a rival."""
        return self._rivals(self._means(refitter, full, units)[2], full).any(axis=0)

    def contested_with(self, refitter: Refitter, fold: Target, units: Ragged) -> np.ndarray:
        """Flag the units that would give that mode a rival if they joined a training set."""
        known, scores, _ = self._means(refitter, fold, units)
        with np.errstate(invalid="ignore"):
            return self._rivals((self.likelihood - known)[:, None] - scores, fold).any(axis=0)

    def _means(self, refitter: Refitter, target: Target, units: Ragged) -> list[np.ndarray]:
        """Average ``known``, ``scores`` and ``removed`` over each scout's draws."""
        found = refitter.evaluate(np.concatenate(self.draws), target, units)
        by_draw = found.known, found.scores, found.removed
        return [
            each.reshape(len(self.draws), _KEPT, *each.shape[1:]).mean(axis=1) for each in by_draw
        ]

    def _rivals(self, removed: np.ndarray, target: Target) -> np.ndarray:
        """Flag (scouts, cases), given the log-likelihood that each case takes from each scout."""
        best = self.mass.argmax()
        with np.errstate(invalid="ignore"):
            gain, deficit = removed[best] - removed, (self.mass[best] - self.mass)[:, None]
            slack = mass_margin(self.draws.shape[-1]) + _SHIFT * target.train.mean() * deficit
            return (gain > _GAIN) & (deficit - gain < slack)


def scout(
    refitter: Refitter, target: Target, effort: Effort, count: int, seed: int, control: Control
) -> Scouted:
    """Run short chains from dispersed points, and weigh the mode that each settles in."""
    rng = np.random.default_rng(seed)
    starts, seeds = cold_points(refitter, target, count, rng), rng.integers(2**62, size=count)
    short = replace(effort, draws=4 * _KEPT, tune=100, max_depth=7)

    def explore(i: int) -> tuple[np.ndarray, float, float]:
        try:
            chain = refitter.sample(target, short, starts[i], None, int(seeds[i]), control.check)
        except SamplingError:
            return np.tile(starts[i], (_KEPT, 1)), -np.inf, -np.inf
        likelihood = refitter.evaluate(chain.draws[3::4], target, NO_UNITS).known.mean()
        return chain.draws[3::4], likelihood, log_mass(refitter, target, chain.draws)

    # The first chain compiles. It runs in this thread, where Ctrl-C can reach it.
    found = [explore(0), *control.map(explore, range(1, count))]
    return Scouted(*map(np.array, zip(*found, strict=True)))


def log_mass(refitter: Refitter, target: Target, draws: np.ndarray) -> float:
    """Weigh the mode that one chain is in, as its height times its width."""
    with np.errstate(divide="ignore"):
        width = np.log(draws[:, ~refitter.discrete].std(axis=0)).sum()
    return float(log_posterior(refitter, target, draws).mean() + width)


def mass_margin(n_parameters: int) -> float:
    """Return how far below the best a mode's rough log mass may be, and still count."""
    return 4 + np.sqrt(n_parameters)

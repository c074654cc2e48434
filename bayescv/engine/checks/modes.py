"""Look for modes that one fit would miss, with short *scout* chains from dispersed points."""

from dataclasses import dataclass, replace

import numpy as np

from bayescv.engine.execution.workers import Cores
from bayescv.engine.fits.preconditioning import sampler_preconditioner
from bayescv.engine.fits.starts import dispersed_points
from bayescv.engine.protocol import (
    NO_UNITS,
    ChainSettings,
    Model,
    Preconditioner,
    SamplingError,
    Target,
    log_posterior,
)
from bayescv.records import Ragged

# A scout only has to settle in a mode and weigh it roughly, so it is short and its trees shallow.
_DRAWS, _TUNE, _MAX_DEPTH = 40, 100, 7
# Rival modes are looked for at one draw in so many, since every unit is evaluated at each.
_THINNING = 4
# Two scouts are in different modes, as far as some rows can tell, if their mean log-likelihoods
# for those rows differ by this many nats (odds of 20), plus this many standard deviations of the
# difference between single draws, or an outlier's noisy log-likelihood would look like a mode.
_DISTINCT_NATS = 3
_DISTINCT_SDS = 2
# A mode moves when rows are removed, and so may make up this share of its deficit in log mass, or
# less in proportion as fewer rows are left to refit.
_RECOVERY = 0.2


@dataclass(frozen=True, eq=False)
class Scouts:
    """Where the scouts settled, given all the data.

    Attributes
    ----------
    chains : ndarray, shape (scouts, all draws, parameters)
    likelihood : ndarray, shape (scouts, draws)
        The log-likelihood at each of ``draws``.
    mass : ndarray, shape (scouts,)
        The rough log mass of each scout's mode.
    n_gradients : ndarray, shape (scouts,)
        As in ``Chain``.
    """

    chains: np.ndarray
    likelihood: np.ndarray
    mass: np.ndarray
    n_gradients: np.ndarray

    @property
    def draws(self) -> np.ndarray:
        """The chains, thinned."""
        return self.chains[:, _THINNING - 1 :: _THINNING]

    def preconditioner(self, model: Model, full: Target) -> Preconditioner:
        """Return the rough shape of the posterior, within the modes that matter."""
        chains = self.chains[self.mass >= self.mass.max() - self._margin]
        return sampler_preconditioner(model, full, chains)

    def starts(self, chains: int) -> np.ndarray:
        """Spread chains over the modes that matter, so that R-hat sees any rivalry among them."""
        if chains == 1:
            return self.draws[[self.mass.argmax()], -1]
        kept = np.flatnonzero(self.mass >= self.mass.max() - self._margin)
        kept = kept[np.argsort(self.likelihood[kept].mean(axis=1))]
        spread = np.linspace(0, len(kept) - 1, chains).round().astype(int)
        return self.draws[kept[spread], -1]

    def found_more_than(self, model: Model, full: Target, chains: np.ndarray) -> bool:
        """Say whether some scout's mode clearly outweighs those of a fit's chains."""
        mass = max(_log_mass(model, full, chain[-500:]) for chain in chains)
        return bool(self.mass.max() > mass + self._margin)

    def matter_beside(self, model: Model, full: Target, chains: np.ndarray) -> np.ndarray:
        """Flag the scouts whose modes are not negligible beside those of a fit's chains.

        A slow scout underrates the width of its mode, so a typical height is enough.
        """
        heights = log_posterior(model, full, np.concatenate(self.draws))
        ends = chains[:, -_DRAWS:]
        lowest = log_posterior(model, full, np.concatenate(ends)).min()
        mass = min(_log_mass(model, full, end) for end in ends)
        is_high = heights.reshape(len(self.mass), -1).mean(axis=1) >= lowest
        return is_high | (self.mass >= mass - self._margin)

    def rival(self, model: Model, target: Target) -> np.ndarray | None:
        """Return a point in a mode that the full data rule out but the target does not."""
        unit = Ragged.of([target.unit]) if target.beta else NO_UNITS
        known, scores, _ = self._evaluate(model, target, unit)
        with np.errstate(invalid="ignore"):
            removed = self.likelihood - known - target.beta * scores.sum(axis=-1)
        rivals = np.flatnonzero(self._are_rivals(removed[..., None], target))
        if not rivals.size:
            return None
        return self.draws[rivals[np.argmax((self.mass - removed.mean(axis=1))[rivals])], -1]

    def contested_without(self, model: Model, full: Target, units: Ragged) -> np.ndarray:
        """Flag the units without which the full fit's mode would have a rival."""
        *_, removed = self._evaluate(model, full, units)
        return self._are_rivals(removed, full).any(axis=0)

    def contested_with(self, model: Model, fold: Target, units: Ragged) -> np.ndarray:
        """Flag the units that would give that mode a rival if they joined a training set.

        The unit itself must favour the rival. One that does not leaves the modes as they were, and
        the fold's own fit has a chain in any rival among those.
        """
        known, scores, _ = self._evaluate(model, fold, units)
        with np.errstate(invalid="ignore"):
            removed = (self.likelihood - known)[..., None] - scores
            favours = self._are_distinct(-scores)
        return (self._are_rivals(removed, fold) & favours).any(axis=0)

    @property
    def _margin(self) -> float:
        """How far below the best a mode's log mass may be and still count.

        That is 4 nats, or 2% of the mass, plus the noise of a rough log mass, which grows as the
        square root of the number of parameters.
        """
        return 4 + np.sqrt(self.draws.shape[-1])

    def _evaluate(self, model: Model, target: Target, units: Ragged) -> list[np.ndarray]:
        """Return ``known``, ``scores`` and ``removed``, with the axes (scouts, draws) first."""
        found = model.evaluate(np.concatenate(self.draws), target, units)
        return [
            values.reshape(*self.likelihood.shape, *values.shape[1:])
            for values in (found.known, found.scores, found.removed)
        ]

    def _are_rivals(self, removed: np.ndarray, target: Target) -> np.ndarray:
        """Flag each scout, in each case, whose mode would rival the best one.

        ``removed`` has the shape (scouts, draws, cases). It is the log-likelihood that the full
        data have and a case's training set lacks.
        """
        best = self.mass.argmax()
        with np.errstate(invalid="ignore", over="ignore"):
            mean = removed.mean(axis=1)
            gain, deficit = mean[best] - mean, (self.mass[best] - self.mass)[:, None]
            slack = self._margin + _RECOVERY * target.train.mean() * deficit
            return self._are_distinct(removed) & (deficit - gain < slack)

    def _are_distinct(self, values: np.ndarray) -> np.ndarray:
        """Flag each scout, in each case, whose values are clearly lower than the best scout's."""
        best = self.mass.argmax()
        with np.errstate(invalid="ignore", over="ignore"):
            mean, spread = values.mean(axis=1), np.nan_to_num(values.var(axis=1))
            difference_sd = np.sqrt(spread[best] + spread)
            return mean[best] - mean > _DISTINCT_NATS + _DISTINCT_SDS * difference_sd


@dataclass(frozen=True, eq=False)
class ScoutTask:
    """Run short chains, and weigh the mode that each settles in.

    They start from dispersed points, unless ``starts`` has a point for each.
    """

    target: Target
    settings: ChainSettings
    seed: int
    starts: np.ndarray | None = None

    def run(self, model: Model, cores: Cores) -> Scouts:
        """Run the scouts."""
        rng, count = np.random.default_rng(self.seed), self.settings.chains
        given = self.starts
        starts = dispersed_points(model, self.target, count, rng) if given is None else given
        seeds = rng.integers(2**62, size=count).tolist()
        short = replace(self.settings, draws=_DRAWS, tune=_TUNE, max_depth=_MAX_DEPTH)

        def explore(i: int) -> tuple[np.ndarray, np.ndarray, float, int]:
            try:
                chain = model.sample(self.target, short, starts[i], None, seeds[i], cores.check)
                draws, mass = chain.draws, _log_mass(model, self.target, chain.draws)
                n_gradients = chain.n_gradients
            except SamplingError:
                draws, mass, n_gradients = np.tile(starts[i], (short.draws, 1)), -np.inf, 0
            kept = draws[_THINNING - 1 :: _THINNING]
            return draws, model.evaluate(kept, self.target, NO_UNITS).known, mass, n_gradients

        # The first chain compiles. It runs in this thread, where Ctrl-C can reach it.
        found = [explore(0), *cores.map(explore, range(1, count))]
        return Scouts(*map(np.array, zip(*found, strict=True)))


def _log_mass(model: Model, target: Target, draws: np.ndarray) -> float:
    """Weigh the mode that one chain is in, as its height times its width."""
    with np.errstate(divide="ignore"):
        width = np.log(draws[:, ~model.discrete].std(axis=0)).sum()
    return float(log_posterior(model, target, draws).mean() + width)

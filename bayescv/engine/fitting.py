"""One fit: run the chains, check them, and try harder when they fail."""

import time
from dataclasses import dataclass, replace

import numpy as np

from bayescv.engine.control import Control
from bayescv.engine.convergence import Diagnostics, diagnose
from bayescv.engine.protocol import Chain, Effort, Refitter, SamplingError, Target
from bayescv.engine.sampler import HARDEST, harder
from bayescv.engine.starts import Start, cold_points, log_posterior
from bayescv.errors import BayesCVError
from bayescv.records import Ragged


@dataclass(frozen=True, eq=False)
class Recipe:
    """Everything that decides a fit's draws.

    Attributes
    ----------
    name : str
        What the fit is, for messages.
    levels : tuple of int
        The levels of effort to try, in turn.
    """

    name: str
    target: Target
    effort: Effort
    start: Start
    seed: int
    levels: tuple[int, ...] = tuple(range(HARDEST + 1))


@dataclass(frozen=True, eq=False)
class Fit:
    """Draws of shape (chains, draws, parameters), and the watched unit's log-likelihood at each."""

    chains: np.ndarray
    diverging: np.ndarray
    watched: np.ndarray
    diagnostics: Diagnostics

    @property
    def draws(self) -> np.ndarray:
        """The chains, end to end."""
        return np.concatenate(self.chains)


def fit(refitter: Refitter, recipe: Recipe, control: Control) -> Fit:
    """Sample a target. The last attempt is returned even if it failed its checks."""
    began, start, result = time.perf_counter(), recipe.start, None
    _refuse_improper(refitter, recipe)
    for level in recipe.levels:
        rng = np.random.default_rng([recipe.seed, level])
        try:
            chains = _sample(
                refitter, recipe.target, harder(recipe.effort, level), start, rng, control
            )
        except SamplingError as error:
            if level == recipe.levels[-1] and result is None:
                raise BayesCVError(
                    f"The sampler could not start {recipe.name} ({error}). Check that the model "
                    "can be fitted to those rows, with proper priors and a valid initval=."
                ) from error
            start = Start(cold_points(refitter, recipe.target, len(start.points), rng))
            continue
        result = checked(refitter, recipe.target, *chains, start)
        seconds = time.perf_counter() - began
        result = replace(
            result, diagnostics=replace(result.diagnostics, level=level, seconds=seconds)
        )
        if not result.diagnostics.fault or (result.diagnostics.drifts and level > 0):
            break
    assert result is not None
    return result


def _sample(
    refitter: Refitter,
    target: Target,
    effort: Effort,
    start: Start,
    rng: np.random.Generator,
    control: Control,
) -> tuple[np.ndarray, np.ndarray]:
    seeds = rng.integers(2**62, size=len(start.points)).tolist()

    def run(i: int) -> Chain | SamplingError:
        try:
            point = start.points[i]
            return refitter.sample(target, effort, point, start.geometry, seeds[i], control.check)
        except SamplingError as error:
            return error  # Raised from a pool, it would stop the whole run.

    chains = []
    for outcome in control.map(run, range(len(seeds))):
        if isinstance(outcome, SamplingError):
            raise outcome
        chains.append(outcome)
    return np.stack([c.draws for c in chains]), np.stack([c.diverging for c in chains])


def checked(
    refitter: Refitter,
    target: Target,
    chains: np.ndarray,
    diverging: np.ndarray,
    start: Start | None,
) -> Fit:
    """Diagnose draws by the training log-likelihood, and by that of the target's unit.

    With no unit, a random half of the rows stands in: modes that fit the data equally well in
    total, but predict differently, disagree on it.
    """
    rows = np.flatnonzero(target.train)
    half = np.sort(np.random.default_rng(0).permutation(rows)[: len(rows) // 2 + 1])
    watched = Ragged.of([target.unit if target.unit.size else half])
    densities = refitter.evaluate(np.concatenate(chains), target, watched)
    summaries = np.stack([densities.known, densities.scores[:, 0]]).reshape(2, *diverging.shape)
    scale = start.geometry.scale[refitter.flat] if start and start.geometry else None
    diagnostics = diagnose(summaries, diverging, chains[..., refitter.flat], scale)
    return Fit(chains, diverging, densities.scores[:, 0].copy(), diagnostics)


def _refuse_improper(refitter: Refitter, recipe: Recipe) -> None:
    """Refuse a fit in which no training row informs a parameter that has a flat prior."""
    if not refitter.flat.any():
        return
    point = recipe.start.points[0]
    moved = np.tile(point, (1 + refitter.flat.sum(), 1))
    moved[np.arange(1, len(moved)), np.flatnonzero(refitter.flat)] += 1
    change = log_posterior(refitter, recipe.target, moved)
    # On the log scale, the density of a half-flat parameter rises by exactly the step.
    rounding = 1e-13 * (1 + abs(change[0]))
    if np.isfinite(rounding) and (np.abs(change[1:, None] - change[0] - (0, 1)) < rounding).any():
        raise BayesCVError(
            f"The posterior of {recipe.name} is improper: a parameter with a flat prior appears in "
            "none of its training rows. Give that parameter a proper prior, such as a "
            "hierarchical one."
        )

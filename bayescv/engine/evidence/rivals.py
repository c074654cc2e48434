"""Look for modes in the parameters themselves.

A held-out score cannot tell two modes apart if they give the same predictions, as a mixture's do
when its labels swap. The evidence adds up their masses, so it must know of them all.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from bayescv.engine.checks.modes import Scouts, ScoutTask
from bayescv.engine.evidence.careful import Continued
from bayescv.engine.execution.workers import Workers
from bayescv.engine.protocol import Model, log_posterior

Groups = Sequence[np.ndarray]


def rhat_of_parameters(chains: np.ndarray) -> float:
    """Return the largest R-hat of any parameter, from the halves of the chains."""
    length = chains.shape[1] // 2
    halves = np.concatenate([chains[:, :length], chains[:, -length:]])
    within, between = halves.var(axis=1).mean(axis=0), halves.mean(axis=1).var(axis=0, ddof=1)
    with np.errstate(divide="ignore", invalid="ignore"):
        return float(np.sqrt(1 + np.fmax.reduce(between / within, initial=0)))


def other_modes(
    model: Model,
    fit: Continued,
    earlier: Scouts | None,
    alike: Sequence[Groups],
    workers: Workers,
    seed: int,
) -> np.ndarray:
    """Return a point from each chain that settles in a mode which a fit lacks, and which matters.

    Besides any earlier scouts, new ones start from the fit's own draws with their parts swapped.
    Starts from the prior would not do: an ``initval`` can lead them all to the same labels.
    """
    chains, target = fit.outcomes[0].chains, fit.target
    lowest, highest = chains.min(axis=(0, 1)), chains.max(axis=(0, 1))

    def are_outside(others: np.ndarray) -> np.ndarray:
        centres = np.median(others, axis=1)
        return ((centres < lowest) | (centres > highest)).any(axis=1)

    found = [earlier] if earlier else []
    swapped = np.array(list(_swapped(chains, alike, model.discrete, np.random.default_rng(seed))))
    if len(starts := swapped[np.isfinite(log_posterior(model, target, swapped))]):
        settings = replace(fit.settings, chains=len(starts))
        found.append(workers.run_one(ScoutTask(target, settings, seed, starts))[0])
    suspects = [
        point
        for scouts in found
        for point in scouts.chains[
            are_outside(scouts.chains) & scouts.matter_beside(model, target, chains), -1
        ]
    ]
    if not suspects:
        return np.empty((0, chains.shape[-1]))
    # A scout may only have been slow. So each goes on as a chain with a whole warm-up.
    task = fit.from_points(np.array(suspects), fit.settings.draws // 4 + 1, "rivals")
    longer = workers.run_one(replace(task, may_retry=False))[0].chains
    return longer[are_outside(longer), -1]


def _swapped(
    chains: np.ndarray, alike: Sequence[Groups], discrete: np.ndarray, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """Yield draws with each group reversed or shuffled, and with all or some signs changed."""

    def draw() -> np.ndarray:
        return rng.choice(chains[0]).copy()

    for groups in alike:
        reverse, shuffle = draw(), draw()
        for group in groups:
            reverse[group], shuffle[group] = reverse[group[::-1]], rng.permutation(shuffle[group])
        yield from (reverse, shuffle)
    yield draw() * np.where(discrete, 1, -1)
    yield draw() * np.where(discrete, 1, rng.choice([-1, 1], len(discrete)))

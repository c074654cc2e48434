"""Choose the draws of a fit at which to integrate, in rounds that double in size.

With a unit's own directions integrated out, its ratios still vary with the held parameters, such as
a scale. Many units vary together, so a few draws whose scales happen to be high would move the
total a long way. So draws are taken in antithetic pairs: one at which the units are expected to
score well, with one at which they are expected to score as badly.
"""

import numpy as np

from bayescv.engine.monte_carlo import DRAWS_PER_REGRESSOR, FIRST_DRAWS, N_BATCHES


def expected_scores(log_likelihood: np.ndarray, held: np.ndarray) -> np.ndarray:
    """Predict the units' total log-likelihood at each draw from the held parameters alone."""
    centred = np.nan_to_num(log_likelihood - np.median(log_likelihood), posinf=0, neginf=0)
    if not 0 < held.shape[1] <= len(held) / DRAWS_PER_REGRESSOR:
        return centred
    held = held - held.mean(axis=0)
    return held @ np.linalg.lstsq(held, centred)[0]


def antithetic_rounds(expected: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
    """Return the positions of each round's draws, given the expected score at every draw.

    Every draw is as likely as any other to be in a round, so there is no bias. Each batch is
    paired by itself, so the batches stay independent, and their spread shows the error.
    """
    n_doublings = int(np.log2(len(expected) / FIRST_DRAWS))
    n_used = FIRST_DRAWS << n_doublings
    by_batch = ((2 * np.arange(n_used) + 1) * len(expected) // (2 * n_used)).reshape(N_BATCHES, -1)
    ranked = np.take_along_axis(by_batch, np.argsort(expected[by_batch], kind="stable"), axis=1)
    # The lowest goes with the highest, and so on inwards. Each batch starts at a random pair.
    n_pairs = ranked.shape[1] // 2
    pairs = np.stack([ranked[:, :n_pairs], ranked[:, ::-1][:, :n_pairs]], axis=-1)
    pairs = np.stack([np.roll(own, rng.integers(n_pairs), axis=0) for own in pairs])
    strides = [2**k for k in range(n_doublings, 0, -1)]
    rounds = [pairs[:, :: 2**n_doublings], *(pairs[:, step // 2 :: step] for step in strides)]
    return [np.sort(each, axis=None) for each in rounds]

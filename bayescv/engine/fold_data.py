"""Score a held-out unit at the full fit's draws, when its fold has learnt data of its own.

Each such unit needs the density of all the rows again, so the cost of all units grows as the square
of the rows. But with many rows the posterior is narrow, and what one unit changes is very nearly
quadratic in the parameters. Then a few evaluations give it at every draw, and others confirm that.
"""

import numpy as np

from bayescv.engine.monte_carlo import NEGLIGIBLE
from bayescv.engine.protocol import NO_UNITS, Densities, Model, Target
from bayescv.records import Ragged

# Evaluating this many terms takes about as long as fitting the quadratic.
_CHEAP = 1_000_000
# Draws at which the quadratic is confirmed: so many at random, and as many of the outermost.
_CONFIRMING = 16


def under_fold_data(
    model: Model,
    draws: np.ndarray,
    full: Target,
    fold: Target,
    unit: Ragged,
    before: Densities | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return a unit's scores under its fold's own data, and log weights for the full fit's draws.

    Each is one column. The weights are the whole difference between the two log posteriors, so
    they carry the change of data too. ``before`` are the full fit's densities.
    """
    values = _by_quadratic(model, draws, full, fold, unit)
    if values is None:
        values = _evaluated(model, draws, full, fold, unit, before)
    return values[:, :1], values[:, 1:]


def _evaluated(
    model: Model,
    draws: np.ndarray,
    full: Target,
    fold: Target,
    unit: Ragged,
    before: Densities | None = None,
) -> np.ndarray:
    before = before or model.evaluate(draws, full, NO_UNITS)
    after = model.evaluate(draws, fold, unit)
    return np.column_stack([after.scores, after.log_weights_from(before)])


def _by_quadratic(
    model: Model, draws: np.ndarray, full: Target, fold: Target, unit: Ragged
) -> np.ndarray | None:
    """Extend some draws' scores and log weights to all, if that is both quicker and accurate."""
    n_draws, size = draws.shape
    n_fitted = (size + 1) * (size + 2)  # Twice the number of coefficients.
    n_evaluated = n_fitted + 2 * _CONFIRMING
    if n_draws * model.n_values < _CHEAP or 2 * n_evaluated > n_draws or model.discrete.any():
        return None
    z = np.array(draws.T, order="C")
    z -= z.mean(axis=1, keepdims=True)
    z /= np.maximum(z.std(axis=1, keepdims=True), np.finfo(float).tiny)
    outermost = np.argpartition((z**2).sum(axis=0), -_CONFIRMING)[-_CONFIRMING:]
    # Each unit takes other draws, so that the units' errors do not add up.
    rng = np.random.default_rng(unit.values[0])
    chosen = np.append(rng.choice(n_draws, n_fitted + _CONFIRMING, replace=False), outermost)
    values = _evaluated(model, draws[chosen], full, fold, unit)
    if not np.isfinite(values).all():
        return None
    z, (first, second) = np.vstack([np.ones(n_draws), z]), np.triu_indices(size + 1)
    products = (z[first] * z[second]).T
    extended = products @ np.linalg.lstsq(products[chosen[:n_fitted]], values[:n_fitted])[0]
    errors = extended[chosen[n_fitted:]] - values[n_fitted:]
    # The errors are independent between units, so their squares add up in the total.
    return extended if np.mean(errors**2) * model.n_values <= NEGLIGIBLE**2 else None

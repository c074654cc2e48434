"""Choose the linear map under which the sampler works, from earlier draws and their gradients.

Draws show the directions in which a posterior is wide, and gradients those in which it is narrow.
The geometric mean of the draws' covariance and the inverse of the gradients' is exact for a normal
posterior, however few or correlated the draws. nutpie's low-rank adaptation finds the same matrix,
but does so again and again, which is too slow for more than a few dozen parameters.
"""

import numpy as np

from bayescv.engine.fits.starts import fit_preconditioner
from bayescv.engine.monte_carlo import FIRST_DRAWS, evenly_spread
from bayescv.engine.protocol import Model, Preconditioner, Target

# A step of the sampler spends about as long on each parameter, and on each observation, as it takes
# to rescale one parameter along this many directions.
_STEP_COST = 8


def sampler_preconditioner(model: Model, target: Target, chains: np.ndarray) -> Preconditioner:
    """Fit one to chains of shape (chains, draws, parameters), which may be in different modes."""
    if model.terms is None:
        return fit_preconditioner(chains)
    # With many parameters, the work grows as the cube of the number of draws.
    draws = np.stack([evenly_spread(chain, FIRST_DRAWS) for chain in chains])
    slopes = model.terms.gradient(np.concatenate(draws), target).reshape(draws.shape)
    scale = _widths(draws, slopes)
    if not (np.isfinite(scale) & (scale > 0)).all():  # A slope is missing, or the density is level.
        return fit_preconditioner(chains)
    # Where the posterior is far from normal, a few draws suggest distortions that are not there.
    # So the last quarter of each chain is held back, and a width counts as far as that confirms it.
    x, g, cut = draws / scale, slopes * scale, 3 * draws.shape[1] // 4
    found, directions = _principal_widths(_centred(x[:, :cut]), _centred(g[:, :cut]))
    confirmed = _widths(x[:, cut:] @ directions.T, g[:, cut:] @ directions.T)
    widths = np.median([found, np.nan_to_num(confirmed, nan=1), np.ones_like(found)], axis=0)
    chosen = _worth_rescaling(widths, len(scale), model.n_values)
    return Preconditioner(chains.mean(axis=(0, 1)), scale, directions[chosen], widths[chosen] - 1)


def matching_covariance(of_draws: np.ndarray, of_slopes: np.ndarray) -> np.ndarray:
    """Return the covariance S that solves S Cov(slopes) S = Cov(draws), given those two.

    Raise ``LinAlgError`` unless the slopes' covariance is positive definite.
    """
    root = np.linalg.cholesky(of_slopes)
    values, vectors = np.linalg.eigh(root.T @ of_draws @ root)
    half = np.linalg.solve(root.T, vectors * np.abs(values) ** 0.25)
    return half @ half.T


def _centred(chains: np.ndarray) -> np.ndarray:
    return np.concatenate(chains - chains.mean(axis=1, keepdims=True))


def _widths(draws: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    """Return the posterior's width along each axis, from chains of draws and their slopes."""
    with np.errstate(all="ignore"):
        return np.sqrt(_centred(draws).std(axis=0) / _centred(slopes).std(axis=0))


def _principal_widths(draws: np.ndarray, slopes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the posterior's width along some directions, and those directions as rows.

    Along all others it is taken to be 1.
    """
    span = np.linalg.qr(np.vstack([draws, slopes]).T)[0]
    # One more draw, from a standard normal, settles what the others say nothing about.
    wide, narrow = (each.T @ each + np.eye(span.shape[1]) for each in (draws @ span, slopes @ span))
    variances, directions = np.linalg.eigh(matching_covariance(wide, narrow))
    return np.sqrt(np.abs(variances)), (span @ directions).T


def _worth_rescaling(widths: np.ndarray, size: int, n_values: int) -> np.ndarray:
    """Choose the most distorted directions, as many as make a trajectory cheapest.

    Its number of steps goes as the ratio of the greatest width that is left to the least.
    """
    order = np.argsort(-np.abs(np.log(widths)))
    left = np.append(widths[order], 1)[::-1]
    n_steps = (np.maximum.accumulate(left) / np.minimum.accumulate(left))[::-1]
    step_cost = _STEP_COST * (size + n_values) + size * np.arange(len(left))
    return order[: np.argmin(n_steps * step_cost)]

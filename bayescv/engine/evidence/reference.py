"""A distribution that resembles a posterior, and whose density is known with its constant."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from bayescv.engine.fits.preconditioning import matching_covariance
from bayescv.engine.fits.starts import fit_preconditioner
from bayescv.engine.protocol import Preconditioner

Gradient = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True, eq=False)
class Reference:
    """A normal distribution for the continuous parameters, and frequencies for each integer.

    Attributes
    ----------
    discrete : ndarray of bool
    normal : Preconditioner
        The map from a standard normal to the continuous parameters.
    integers : ndarray, shape (draws, integer parameters)
        Values that were seen, sorted within each column.
    """

    discrete: np.ndarray
    normal: Preconditioner
    integers: np.ndarray

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Return independent draws."""
        points = np.empty((count, len(self.discrete)))
        standard = rng.standard_normal((count, len(self.normal.centre)))
        points[:, ~self.discrete] = self.normal.forward(standard)
        chosen = rng.integers(len(self.integers), size=(count, self.integers.shape[1]))
        points[:, self.discrete] = np.take_along_axis(self.integers, chosen, axis=0)
        return points

    def log_density(self, points: np.ndarray) -> np.ndarray:
        """Return the normalised log density; -inf at an integer that was never seen."""
        total = _normal_density(self.normal, points[:, ~self.discrete])
        for seen, values in zip(self.integers.T, points[:, self.discrete].T, strict=True):
            counts = np.searchsorted(seen, values, "right") - np.searchsorted(seen, values)
            with np.errstate(divide="ignore"):
                total += np.log(counts / len(seen))
        return total

    def reflected(self, points: np.ndarray) -> np.ndarray:
        """Return the points opposite these, at which its density is the same."""
        opposite = points.copy()
        opposite[:, ~self.discrete] = 2 * self.normal.centre - points[:, ~self.discrete]
        return opposite


def fit_reference(
    draws: np.ndarray, others: np.ndarray, discrete: np.ndarray, gradient: Gradient | None
) -> Reference:
    """Fit normals to some draws in a few ways, and keep the one that suits other draws best."""
    normals = _normals(draws, discrete, gradient)
    best = max(normals, key=lambda normal: _normal_density(normal, others[:, ~discrete]).mean())
    return Reference(discrete, best, np.sort(draws[:, discrete], axis=0))


def _normals(
    draws: np.ndarray, discrete: np.ndarray, gradient: Gradient | None
) -> Iterator[Preconditioner]:
    continuous = draws[:, ~discrete]
    yield fit_preconditioner(continuous[None])
    # A whole covariance matrix needs more draws than there are parameters, with some to spare.
    if gradient and 0 < continuous.shape[1] <= len(draws) / 2:
        slopes = gradient(draws)[:, ~discrete]
        if np.isfinite(slopes).all() and (normal := _from_slopes(continuous, slopes)):
            yield normal


def _from_slopes(draws: np.ndarray, slopes: np.ndarray) -> Preconditioner | None:
    """Fit the normal whose slopes best match the posterior's, as nutpie's adaptation does.

    That is exact for a normal posterior, however few the draws, whereas the noise in the draws'
    own covariance costs many nats when there are hundreds of parameters. Return None if the
    density is level along some direction.
    """
    if not (slopes.std(axis=0) > 0).all() or not (draws.std(axis=0) > 0).all():
        return None
    scale = np.sqrt(draws.std(axis=0) / slopes.std(axis=0))
    of_draws, of_slopes = (
        np.atleast_2d(np.cov(each.T)) for each in (draws / scale, slopes * scale)
    )
    try:
        covariance = matching_covariance(of_draws, of_slopes)
    except np.linalg.LinAlgError:
        return None
    variances, directions = np.linalg.eigh(covariance)
    if not variances.min() > 0:
        return None
    centre = draws.mean(axis=0) + scale * (covariance @ (scale * slopes.mean(axis=0)))
    return Preconditioner(centre, scale, directions.T, np.sqrt(variances) - 1)


def _normal_density(normal: Preconditioner, points: np.ndarray) -> np.ndarray:
    log_volume = np.log(np.sqrt(2 * np.pi) * normal.scale).sum() + np.log1p(normal.stretch).sum()
    return -0.5 * (normal.backward(points) ** 2).sum(axis=1) - log_volume

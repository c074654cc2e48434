"""Some elements of a normal or Student-t vector given the known ones, at many draws at once."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property

import numpy as np
from scipy.linalg import lapack
from scipy.special import gammaln

from bayescv.records import Ragged

LOG_ROOT_TWO_PI = 0.5 * np.log(2 * np.pi)


class Cholesky:
    """The factors of a stack of matrices. One that has none counts as the identity.

    Attributes
    ----------
    log_det : ndarray
        NaN for those.
    """

    def __init__(self, matrices: np.ndarray) -> None:
        self._shape, self._factors = matrices.shape, []
        self.log_det = np.zeros(len(matrices))
        for i, matrix in enumerate(matrices if matrices.size else ()):
            factor, has_failed = lapack.dpotrf(matrix, lower=True)
            if has_failed or not np.isfinite(factor.diagonal()).all():
                factor, self.log_det[i] = np.eye(len(matrix)), np.nan
            self.log_det[i] += 2 * np.log(factor.diagonal()).sum()
            self._factors.append(factor)

    def solve(self, vectors: np.ndarray) -> np.ndarray:
        """Multiply each matrix's inverse by a vector."""
        solved = np.zeros(vectors.shape)
        for i, factor in enumerate(self._factors):
            solved[i] = lapack.dpotrs(factor, vectors[i], lower=True)[0]
        return solved

    @cached_property
    def inverse(self) -> np.ndarray:
        """The inverse of each matrix."""
        inverses = np.zeros(self._shape)
        for inverse, factor in zip(inverses, self._factors, strict=False):
            lower = lapack.dpotri(factor, lower=True)[0]
            np.add(lower, lower.T, out=inverse)
            np.fill_diagonal(inverse, lower.diagonal())
        return inverses


class Given(ABC):
    """A vector whose known elements are given. Draws are on the first axis of each array.

    Attributes
    ----------
    y : ndarray
        All the elements, as observed.
    known : ndarray of int
    nu : ndarray, optional
        A column of degrees of freedom. A normal vector has none.
    distance, log_det : ndarray
        The squared Mahalanobis distance of the known elements, and the log determinant of their
        scale matrix. One of them is NaN at a draw that has no density.
    pull : ndarray
        Their residuals, times their ``precision``.
    """

    y: np.ndarray
    known: np.ndarray
    nu: np.ndarray | None = None
    distance: np.ndarray
    log_det: np.ndarray
    pull: np.ndarray

    @property
    @abstractmethod
    def precision(self) -> np.ndarray:
        """The inverse of the scale matrix of the known elements."""

    @abstractmethod
    def unknown(self, members: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the errors of predicting some rows of unknown elements, and each row's scale."""

    def conditionals(self, units: Ragged) -> tuple[np.ndarray, ...]:
        """Return the known density, each unit's, and each element's centre, scale and freedom."""
        nu, n_known, distance = self.nu, len(self.known), self.distance[:, None]
        total = log_density(distance, self.log_det[:, None], n_known, nu)[:, 0]
        scores = np.empty((len(total), len(units)))
        mean, scale, freedom = np.full((3, len(total), len(units.values)), np.inf)
        for same, slots in _by_size(units):
            members, size = units.values[slots], slots.shape[1]
            if is_known := np.isin(members, self.known).all():
                at = np.searchsorted(self.known, members)
                spread = np.linalg.inv(blocks(self.precision, at))
                error = np.einsum("suij,suj->sui", spread, self.pull[:, at])
            else:
                error, spread = self.unknown(members)
            error[np.isnan(total)], df = np.nan, None
            if nu is not None:
                # The values that a unit is given add to its freedom, and inform its scale.
                df = nu + n_known - size * is_known
                given = distance - _distance(error, spread) * is_known
                spread = spread * ((nu + given) / df)[..., None, None]
                freedom[:, slots] = df[..., None]
            log_dets = np.linalg.slogdet(spread)[1]
            scores[:, same] = log_density(_distance(error, spread), log_dets, size, df)
            mean[:, slots] = self.y[:, members] - error
            scale[:, slots] = np.sqrt(np.abs(np.diagonal(spread, axis1=-2, axis2=-1)))
        return total, scores, mean, scale, freedom


def blocks(matrices: np.ndarray, members: np.ndarray) -> np.ndarray:
    """Take from each matrix a square block for each row of positions."""
    return matrices[:, members[:, :, None], members[:, None, :]]


def _by_size(units: Ragged) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the units of each size, with the positions of their members as a matrix."""
    for size in np.unique(units.sizes):
        same = np.flatnonzero(units.sizes == size)
        yield same, units.offsets[same, None] + np.arange(size)


def _distance(error: np.ndarray, cov: np.ndarray) -> np.ndarray:
    """Return the squared Mahalanobis distance of vectors, which are on the last axis."""
    return (error * np.linalg.solve(cov, error[..., None])[..., 0]).sum(axis=-1)


def log_density(
    distance: np.ndarray, log_det: np.ndarray, size: int, nu: np.ndarray | None
) -> np.ndarray:
    """Return a normal or Student-t log density, given the squared Mahalanobis distance."""
    if nu is None:
        return -0.5 * (distance + log_det) - size * LOG_ROOT_TWO_PI
    constant = gammaln((nu + size) / 2) - gammaln(nu / 2) - size / 2 * np.log(nu * np.pi)
    return constant - 0.5 * log_det - (nu + size) / 2 * np.log1p(distance / nu)


def normal_density(error: np.ndarray, cov: np.ndarray) -> np.ndarray:
    """Return the log density of zero-mean normal vectors, which are on the last axis."""
    return log_density(_distance(error, cov), np.linalg.slogdet(cov)[1], error.shape[-1], None)

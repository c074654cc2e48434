"""Joint distributions whose margins have a closed form: normal and Student-t vectors."""

from dataclasses import dataclass
from functools import reduce

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.multivariate import KroneckerNormalRV, MatrixNormalRV, MvStudentTRV
from pymc.distributions.timeseries import AutoRegressiveRV
from pytensor.graph import Variable
from pytensor.tensor.random.basic import MvNormalRV, NormalRV

from bayescv.backend.graphs import Inputs
from bayescv.backend.reading.series import SERIES, Recurrence

VECTORS = MvNormalRV | MvStudentTRV | KroneckerNormalRV
# A series, or a matrix normal, is cheap to fit whole. Beyond this length, holding values out of
# it as a dense vector would take minutes where that fit takes seconds.
MAX_STRUCTURED_LENGTH = 500
# Beyond this length, it is quicker to integrate single values out of a series than to treat it as
# a dense vector, whose cost grows with the cube of its length.
SHORT_SERIES = 50


def is_normal_vector(series: Variable, n: int) -> bool:
    """Say whether gaps in an autoregression or a random walk of n values have a closed form."""
    initial = series.owner.inputs[2 if isinstance(series.owner.op, AutoRegressiveRV) else 0]
    return isinstance(initial.owner.op, NormalRV) and n <= MAX_STRUCTURED_LENGTH


@dataclass(frozen=True, eq=False)
class Moments:
    """The location and the scale matrix of all of a variable's cells, in C order.

    ``nu`` is the degrees of freedom of a Student-t vector. A normal one has none.
    """

    mean: Variable
    cov: Variable
    nu: Variable | None = None


@dataclass(frozen=True, eq=False)
class Equations:
    """A vector y for which ``weights @ y`` is independently normal round ``constant``.

    ``log_det`` is the log determinant of the weights. It is 0 if rows read only earlier ones.
    """

    weights: Variable
    constant: Variable
    sigma: Variable
    log_det: Variable | float = 0.0

    @property
    def moments(self) -> Moments:
        """The moments of y."""
        inverse = pt.linalg.inv(self.weights)
        loadings = inverse * self.sigma
        return Moments(inverse @ self.constant, loadings @ loadings.T)


def moments_of(rv: Variable, n: int, inputs: Inputs) -> Moments:
    """Write a joint distribution of n cells as one vector."""
    op, arguments = rv.owner.op, rv.owner.inputs[2:]  # After the generator and the size.
    if isinstance(op, SERIES):
        return equations_of_series(rv, n, inputs).moments
    nu = None
    if isinstance(op, MvStudentTRV):
        nu, mean, cov = arguments
    elif isinstance(op, KroneckerNormalRV):
        mean, sigma, *factors = arguments
        cov = reduce(pt.linalg.kron, factors) + sigma**2 * np.eye(n)
    elif isinstance(op, MatrixNormalRV):
        mean, of_rows, of_columns = arguments
        mean = pt.broadcast_to(mean, inputs.shape_of(rv)).ravel()
        cov = pt.linalg.kron(of_rows @ of_rows.T, of_columns @ of_columns.T)
    else:
        mean, cov = arguments
    return Moments(pt.broadcast_to(mean, (n,)), pt.specify_shape(cov, (n, n)), nu)


def equations_of_series(rv: Variable, n: int, inputs: Inputs) -> Equations:
    """Write an autoregression or a random walk of n cells as equations, one for each cell."""
    series = Recurrence.of(rv, inputs)
    (count, length), order = series.shape, series.order
    is_step = np.tile(np.arange(length) >= order, count)[:, None]
    rho = pt.repeat(series.rho, length, axis=0)
    lags = (rho[:, j, None] * (np.eye(n, k=-1 - j) * is_step) for j in range(order))
    shape = inputs.shape_of(series.initial)
    first = (pt.broadcast_to(each, shape) for each in series.initial.owner.inputs[2:])
    constant, scale = (
        pt.concatenate([start.reshape((count, order)), rest], axis=1).ravel()
        for start, rest in zip(first, (series.drift, series.sigma), strict=True)
    )
    return Equations(np.eye(n) - sum(lags), constant, scale)


def densities_of_rows_with_gaps(rv: Variable, filled: Variable, is_seen: np.ndarray) -> Variable:
    """Split the density of normal rows among their observed cells, each given those before it.

    A missing cell is made independent of the rest, which leaves their marginal distribution.
    """
    mean, cov = rv.owner.op.dist_params(rv.owner)
    are_both_seen = is_seen[..., :, None] & is_seen[..., None, :]
    factor = pt.linalg.cholesky(pt.switch(are_both_seen, cov, np.eye(is_seen.shape[-1])))
    z = pt.linalg.solve_triangular(factor, (filled - mean) * is_seen, lower=True, b_ndim=1)
    logs = -0.5 * z**2 - pt.log(pt.diagonal(factor, axis1=-2, axis2=-1)) - 0.5 * np.log(2 * np.pi)
    return logs.ravel()[np.flatnonzero(is_seen)]

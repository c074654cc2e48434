"""Normal rows that read each other, as those of an autoregression or a spatial lag do."""

from functools import cached_property

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable

from bayescv.backend.compiled.at_draws import AtDraws
from bayescv.backend.graphs import Inputs
from bayescv.backend.likelihoods.conditionals import LOG_ROOT_TWO_PI, Cholesky, Given, blocks
from bayescv.backend.likelihoods.vector import Vector
from bayescv.backend.reading.parts import Part
from bayescv.backend.reading.vectors import Equations
from bayescv.engine.protocol import Data, Target


class Simultaneous(Vector):
    """Their equations give the precision matrix, so only its held-out block need be factorised.

    Where most rows are held out, the covariance of the known ones is the smaller matrix, and the
    better conditioned. It is then used, as for any vector.
    """

    def __init__(self, inputs: Inputs, part: Part, n_rows: int, prior: Variable) -> None:
        super().__init__(inputs, part, n_rows, prior)
        equations, n = part.term.equations, len(self.rows)
        assert equations is not None
        assert part.term.value is not None
        y, sigma = part.term.value.ravel(), equations.sigma
        # Each form has room for a power of two of held-out rows, so folds of like size share one.
        rooms = {min(2**power, n // 2) for power in range(n.bit_length())}
        self._with_room = {
            room: prior + _integrated(equations, y, self.weights, room) for room in sorted(rooms)
        }
        log_det = 2 * (pt.log(sigma).sum() - equations.log_det)
        standard = [equations.constant / sigma, equations.weights / sigma[:, None]]
        self._equations = AtDraws(inputs, [prior, log_det, y, *standard])

    def density_of(self, target: Target) -> Variable:
        """Return the smallest form that has room for the rows that a target does not train on."""
        n_held_out = (~self.known(target)).sum()
        forms = (form for room, form in self._with_room.items() if 0 < n_held_out <= room)
        return next(forms, super().density_of(target))

    def _given(self, draws: np.ndarray, known: np.ndarray, data: Data) -> tuple[np.ndarray, Given]:
        if len(known) < len(self.rows) / 2:
            return super()._given(draws, known, data)
        prior, log_det, y, constant, weights = self._pieces(self._equations, draws, data)
        return prior, _ByPrecision(y, known, constant, weights, log_det)


def _integrated(equations: Equations, y: Variable, kept: Variable, room: int) -> Variable:
    """Return the log density of the rows at which ``kept`` is 1, and of a unit at a lower power.

    Integrating a row out divides by its conditional density. The rows are taken by rising weight,
    so a Cholesky factor gives what is gained by each in turn: the held-out rows, and then the unit.
    """
    # What is integrated out may have any value. One like the others' loses least to rounding.
    y = pt.switch(kept > 0, y, pt.switch(kept > 0, y, 0).sum() / (kept > 0).sum())
    z = (equations.weights @ y - equations.constant) / equations.sigma
    whole = equations.log_det - (z**2 / 2 + pt.log(equations.sigma) + LOG_ROOT_TWO_PI).sum()
    order = pt.specify_shape(pt.argsort(kept, kind="stable")[:room], (room,))
    is_out = kept[order] < 1
    columns = equations.weights[:, order] / equations.sigma[:, None] * is_out
    factor = pt.linalg.cholesky(columns.T @ columns + np.eye(room) * ~is_out)
    errors = pt.linalg.solve_triangular(factor, z @ columns, lower=True, b_ndim=1)
    gains = errors**2 / 2 - pt.log(pt.diagonal(factor)) + LOG_ROOT_TWO_PI
    return whole + ((1 - kept[order]) * gains).sum()


class _ByPrecision(Given):
    """A vector for which ``weights @ y - constant`` is standard normal.

    ``log_det`` is that of the covariance of all its elements.
    """

    def __init__(
        self,
        y: np.ndarray,
        known: np.ndarray,
        constant: np.ndarray,
        weights: np.ndarray,
        log_det: np.ndarray,
    ) -> None:
        self.y, self.known, self._weights = y, known, weights
        self._hidden = hidden = np.setdiff1d(np.arange(y.shape[1]), known)
        diagonal = np.einsum("sij,sij->sj", weights, weights)
        has_failed = ~(np.isfinite(diagonal) & (diagonal > 0)).all(axis=1)
        weights[has_failed] = np.eye(y.shape[1])
        self._columns = columns = weights[:, :, hidden]
        self._factor = Cholesky(columns.mT @ columns)
        # The known elements are as far out as the whole is, with the others at their best values.
        self._best = np.tile(y[:, known].mean(axis=1, keepdims=True), y.shape[1])
        self._best[:, known] = y[:, known]
        z = np.einsum("sij,sj->si", weights, self._best) - constant
        shift = self._factor.solve(np.einsum("sij,si->sj", columns, z))
        self._best[:, hidden] -= shift
        z -= np.einsum("sij,sj->si", columns, shift)
        self.distance, self.pull = (z**2).sum(axis=1), np.einsum("sij,si->sj", weights, z)[:, known]
        self.log_det = np.where(has_failed, np.nan, log_det + self._factor.log_det)

    @cached_property
    def precision(self) -> np.ndarray:
        if not self._hidden.size:
            return self._weights.mT @ self._weights
        own = self._weights[:, :, self.known]
        cross = self._columns.mT @ own
        precision = own.mT @ own - cross.mT @ self._factor.inverse @ cross
        precision[np.isnan(self.log_det)] = np.eye(len(self.known))
        return precision

    def unknown(self, members: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        spread = blocks(self._factor.inverse, np.searchsorted(self._hidden, members))
        return (self.y - self._best)[:, members], spread

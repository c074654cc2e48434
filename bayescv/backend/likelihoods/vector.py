"""One normal or Student-t vector, such as a marginal Gaussian process or a series with gaps."""

from math import prod

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.multivariate import KroneckerNormalRV, MvStudentTRV
from pytensor.gradient import disconnected_grad
from pytensor.graph import Variable
from pytensor.tensor.random.basic import MvNormalRV

from bayescv.backend.by_draw import ByDraw
from bayescv.backend.compiled.at_draws import AtDraws
from bayescv.backend.graphs import Inputs
from bayescv.backend.likelihoods.base import Likelihood, without_nan
from bayescv.backend.likelihoods.conditionals import LOG_ROOT_TWO_PI, Cholesky, Given, blocks
from bayescv.backend.masking import checked_by_element
from bayescv.backend.reading.parts import Part
from bayescv.backend.reading.series import SERIES
from bayescv.backend.reading.vectors import MAX_STRUCTURED_LENGTH, moments_of
from bayescv.engine.protocol import Data, Densities, Forecast, Target
from bayescv.errors import BayesCVError
from bayescv.records import Ragged

# Each gradient factorises the covariance, whose cost grows with the cube of its length.
_MAX_LENGTH = 2_000
_CHUNK = 2_000_000  # Entries of covariance matrices that are held at once: 16 MB.


class Vector(Likelihood):
    """The training rows have a marginal of the same family, and so has a unit given them.

    To temper a unit, the elements are sorted by falling weight. The Cholesky factor then splits the
    density into terms that each condition on the ones before: training rows, the unit, the rest.
    """

    def __init__(self, inputs: Inputs, part: Part, n_rows: int, prior: Variable) -> None:
        super().__init__(inputs, [part], n_rows)
        term, n = part.term, prod(part.term.shape)
        assert term.distribution is not None
        assert term.value is not None
        assert part.family is not None
        op = term.distribution.owner.op
        is_structured = term.equations is not None or not isinstance(op, MvNormalRV | MvStudentTRV)
        # Leaving one value out of a Kronecker product needs no large matrix.
        if is_structured and not isinstance(op, KroneckerNormalRV):
            _refuse_if_longer(MAX_STRUCTURED_LENGTH, term.name, n)
        _refuse_if_longer(_MAX_LENGTH, term.name, len(term.cells))
        self.fills_gaps = term.is_chain or isinstance(op, SERIES)
        self.has_dear_scores = len(self.rows) > MAX_STRUCTURED_LENGTH
        moments = moments_of(term.distribution, n, inputs)
        y, mean, cov, nu = term.value.ravel(), moments.mean, moments.cov, moments.nu
        if len(term.cells) < n:
            mean, cov = mean[term.cells], cov[term.cells][:, term.cells]
        elif is_structured:
            self.complete_density = prior + checked_by_element([term.density], inputs)[0].sum()
        order = pt.argsort(-self.weights)
        terms = _chain_of_terms((y - mean)[order], cov[order][:, order], nu, len(term.cells))
        self.tempered_density = prior + (self.weights[order] * terms).sum()
        self.density = prior + _marginal(y - mean, cov, nu, self.weights)
        self._moments = AtDraws(inputs, [prior, np.inf if nu is None else nu, y, mean, cov])
        self._is_student, self.responses = nu is not None, (part.family.response,)
        self._by_draw = ByDraw()

    def evaluate(self, draws: np.ndarray, target: Target, units: Ragged) -> Densities:
        """Evaluate the densities, on the modelled scale."""
        prior, known, scores, *_ = self._condition(draws, target, units)
        return Densities(*map(without_nan, (prior, known, scores)))

    def forecast(
        self, draws: np.ndarray, target: Target, units: Ragged, repeats: int, seed: int
    ) -> list[Forecast]:
        """Predict each unit from the known values outside it."""
        *_, mean, scale, nu = self._condition(draws, target, units)
        rng, shape = np.random.default_rng(seed), (repeats, *mean.shape)
        noise = rng.standard_t(nu, shape) if self._is_student else rng.standard_normal(shape)
        return self._symmetric_forecast(units, mean, mean + scale * noise, target.data)

    def _condition(self, draws: np.ndarray, target: Target, units: Ragged) -> list[np.ndarray]:
        """Return the log prior, and then what ``Given.conditionals`` does."""
        chosen, is_known = self.elements(units), target.train[self.rows]
        known = np.flatnonzero(is_known)
        if not (len(chosen) and (chosen.sizes == 1).all() and is_known[chosen.values].all()):
            return self._compute(draws, known, chosen, target.data)

        # One inverse leaves every known value out in turn, so all of them are kept.
        each = Ragged.singles(known)

        def compute(new: np.ndarray) -> np.ndarray:
            return np.column_stack(self._compute(draws[new], known, each, target.data))

        rows = self._by_draw.recall(compute, draws, [is_known], target.data)
        at = np.searchsorted(known, chosen.values)
        return [*rows[:, :2].T, *(part[:, at] for part in np.hsplit(rows[:, 2:], 4))]

    def _compute(
        self, draws: np.ndarray, known: np.ndarray, chosen: Ragged, data: Data
    ) -> list[np.ndarray]:
        chunks, step = [], max(1, _CHUNK // len(self.rows) ** 2)
        for i in range(0, len(draws), step):
            with np.errstate(all="ignore"):
                prior, given = self._given(draws[i : i + step], known, data)
                chunks.append((prior, *given.conditionals(chosen)))
        return [np.concatenate(pieces) for pieces in zip(*chunks, strict=True)]

    def _given(self, draws: np.ndarray, known: np.ndarray, data: Data) -> tuple[np.ndarray, Given]:
        """Return the log prior, and the vector given its known elements."""
        prior, nu, y, mean, cov = self._pieces(self._moments, draws, data)
        return prior, _ByCovariance(y, known, mean, cov, nu[:, None] if self._is_student else None)

    def _pieces(self, function: AtDraws, draws: np.ndarray, data: Data) -> list[np.ndarray]:
        """Evaluate a function of two numbers, two vectors and a matrix."""
        n = len(self.rows)
        values = function(draws, np.arange(2 + n * (n + 2)), data)
        numbers, *vectors, matrix = np.split(values, [2, 2 + n, 2 + 2 * n], axis=1)
        # A view of the numbers would keep every matrix in memory.
        return [*numbers.T.copy(), *vectors, matrix.reshape(-1, n, n)]


class _ByCovariance(Given):
    def __init__(
        self,
        y: np.ndarray,
        known: np.ndarray,
        mean: np.ndarray,
        cov: np.ndarray,
        nu: np.ndarray | None,
    ) -> None:
        self.y, self.known, self.nu, self._cov, self._residual = y, known, nu, cov, y - mean
        identity, is_finite = np.eye(y.shape[1]), np.isfinite(cov).all(axis=(1, 2))
        cov[~is_finite] = identity
        self._factor = Cholesky(cov if len(known) == y.shape[1] else cov[:, known[:, None], known])
        self.log_det = np.where(is_finite, self._factor.log_det, np.nan)
        cov[np.isnan(self.log_det)] = identity
        self.pull = self._factor.solve(self._residual[:, known])
        self.distance = (self.pull * self._residual[:, known]).sum(axis=1)

    @property
    def precision(self) -> np.ndarray:
        return self._factor.inverse

    def unknown(self, members: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        cross = self._cov[:, members[:, :, None], self.known]
        spread = blocks(self._cov, members) - cross @ self.precision[:, None] @ cross.mT
        return self._residual[:, members] - np.einsum("suij,sj->sui", cross, self.pull), spread


def _refuse_if_longer(limit: int, name: str, n: int) -> None:
    if n > limit:
        raise BayesCVError(
            f"{name!r} is one joint density of {n:,} values, and the limit for holding some of "
            f"them out is {limit:,}. Use a basis-function form, such as pm.gp.HSGP."
        )


def _marginal(residual: Variable, cov: Variable, nu: Variable | None, kept: Variable) -> Variable:
    """Return the log density of the elements at which ``kept`` is 1 and not 0.

    Differentiating a Cholesky factor costs twice what one inverse does. So the factor is held
    fixed, and the log determinant and the distance are written so as to keep their slopes.
    """
    identity, size = np.eye(*kept.type.shape), kept.sum()
    residual, cov = residual * kept, pt.switch(kept[:, None] * kept, cov, identity)
    fixed = disconnected_grad(cov)
    factor = pt.linalg.cholesky(fixed)
    inverse = pt.linalg.cho_solve((factor, True), identity)
    log_det = 2 * pt.log(pt.diagonal(factor)).sum() + (inverse * (cov - fixed)).sum()
    solved = pt.linalg.cho_solve((factor, True), disconnected_grad(residual), b_ndim=1)
    distance = 2 * (solved * residual).sum() - (solved[:, None] * cov * solved).sum()
    if nu is None:
        return -0.5 * (distance + log_det) - size * LOG_ROOT_TWO_PI
    constant = pt.gammaln((nu + size) / 2) - pt.gammaln(nu / 2) - size / 2 * pt.log(nu * np.pi)
    return constant - 0.5 * log_det - (nu + size) / 2 * pt.log1p(distance / nu)


def _chain_of_terms(residual: Variable, cov: Variable, nu: Variable | None, n: int) -> Variable:
    """Return the log density of each element, given those before it."""
    factor = pt.linalg.cholesky(cov)
    squares = pt.linalg.solve_triangular(factor, residual, lower=True, b_ndim=1) ** 2
    if nu is None:
        return -0.5 * squares - pt.log(pt.diagonal(factor)) - LOG_ROOT_TWO_PI
    # Given k elements, the next has k more degrees of freedom, and a scale that they inform.
    df, spread = nu + np.arange(n), nu + pt.cumsum(squares) - squares
    constant = pt.gammaln((df + 1) / 2) - pt.gammaln(df / 2) - 0.5 * pt.log(np.pi * spread)
    return constant - (df + 1) / 2 * pt.log1p(squares / spread) - pt.log(pt.diagonal(factor))

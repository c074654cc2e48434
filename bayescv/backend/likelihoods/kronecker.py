"""A ``KroneckerNormal``, whose rows can be left out one by one without forming its covariance."""

from functools import reduce
from math import prod

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import disconnected_grad
from pytensor.graph import Variable

from bayescv.backend.compiled.at_draws import AtDraws
from bayescv.backend.graphs import Inputs
from bayescv.backend.likelihoods.conditionals import log_density
from bayescv.backend.likelihoods.vector import Vector
from bayescv.backend.reading.parts import Part
from bayescv.engine.protocol import Data
from bayescv.records import Ragged


class Kronecker(Vector):
    """The eigenvectors of a Kronecker product are products of its factors' own.

    So are those of its inverse, from whose diagonal each value's conditional distribution follows.
    Anything else that is asked of it takes the whole matrix, as for any vector.
    """

    def __init__(self, inputs: Inputs, part: Part, n_rows: int, prior: Variable) -> None:
        super().__init__(inputs, part, n_rows, prior)
        assert part.term.distribution is not None
        assert part.term.value is not None
        mean, sigma, *factors = part.term.distribution.owner.inputs[2:]
        self._lengths = [inputs.shape_of(each)[0] for each in factors]
        y = part.term.value.ravel()
        self._factors = AtDraws(inputs, [prior, sigma, y, pt.broadcast_to(mean, y.shape), *factors])
        if len(self.rows) == prod(self._lengths):
            self.complete_density = prior + _whole_density(y - mean, sigma, factors, self._lengths)

    def _compute(
        self, draws: np.ndarray, known: np.ndarray, chosen: Ragged, data: Data
    ) -> list[np.ndarray]:
        n, lengths = len(known), self._lengths
        if n < prod(lengths) or (chosen.sizes != 1).any():
            return super()._compute(draws, known, chosen, data)
        ends = np.cumsum([1, 1, n, n, *np.square(lengths)])
        values = self._factors(draws, np.arange(ends[-1]), data)
        prior, sigma, y, mean, *factors = np.split(values, ends[:-1], axis=1)
        usable = np.isfinite(values).all(axis=1)
        spectra, bases = zip(
            *(
                np.linalg.eigh(np.where(usable[:, None], each, 0).reshape(-1, k, k))
                for each, k in zip(factors, lengths, strict=True)
            ),
            strict=True,
        )
        products = reduce(lambda a, b: (a[:, :, None] * b[:, None]).reshape(len(a), -1), spectra)
        variances = np.where(usable[:, None], products + sigma**2, np.nan)
        with np.errstate(all="ignore"):
            rotated = _times([basis.swapaxes(1, 2) for basis in bases], y - mean)
            distance, log_det = (rotated**2 / variances).sum(axis=1), np.log(variances).sum(axis=1)
            precision = _times([basis**2 for basis in bases], 1 / variances)[:, chosen.values]
            error = _times(list(bases), rotated / variances)[:, chosen.values] / precision
            scores = log_density(error**2 * precision, -np.log(precision), 1, None)
            total, scale = log_density(distance, log_det, n, None), precision**-0.5
        return [prior[:, 0], total, scores, y[:, chosen.values] - error, scale, np.inf * scale]


def _whole_density(
    residual: Variable, sigma: Variable, factors: list[Variable], lengths: list[int]
) -> Variable:
    """Return the log density, in a form whose gradient does not pass through the eigenvectors.

    PyMC's does, and is then mostly rounding error if a factor has eigenvalues that nearly tie, as
    a smooth kernel has. Both terms here are stationary in what is held fixed, so nothing is lost.
    """

    def times(matrices: list[Variable], vector: Variable) -> Variable:
        for matrix, length in zip(matrices, lengths, strict=True):
            vector = (matrix @ vector.reshape((length, prod(lengths) // length))).T.ravel()
        return vector

    bases = [disconnected_grad(pt.linalg.eigh(each)[1]) for each in factors]
    spectra = [(q * (each @ q)).sum(axis=0) for q, each in zip(bases, factors, strict=True)]
    variances = reduce(lambda a, b: pt.outer(a, b).ravel(), spectra) + sigma**2
    solved = disconnected_grad(times(bases, times([q.T for q in bases], residual) / variances))
    distance = (solved * (2 * residual - times(factors, solved) - sigma**2 * solved)).sum()
    return -0.5 * (distance + pt.log(2 * np.pi * variances).sum())


def _times(factors: list[np.ndarray], vectors: np.ndarray) -> np.ndarray:
    """Multiply each draw's vector by the Kronecker product of that draw's factors."""
    for factor in factors:
        # Each factor acts on the first axis, which then goes to the back.
        product = factor @ vectors.reshape(*factor.shape[:2], -1)
        vectors = product.swapaxes(1, 2).reshape(vectors.shape)
    return vectors

"""Split expected squared error into squared bias, variance and noise."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bayescv.teaching.checks import check_positive
from bayescv.teaching.processes import Process


@dataclass(frozen=True, eq=False)
class Decomposition:
    """A learner's squared error on a new row, averaged over simulated training sets.

    ``bias_squared + variance + noise`` equals ``risk`` exactly. The price of that is that
    ``bias_squared`` is too high by ``variance / repeats`` on average, and ``variance`` too low.

    Attributes
    ----------
    bias_squared : float
        The mean squared distance from the average prediction to the truth.
    variance : float
        The mean squared distance from one prediction to the average one.
    noise : float
        The variance of y given x.
    risks : ndarray, shape (repeats,)
        The expected squared error of the fit to each training set.
    fits : ndarray, shape (repeats, points)
        Its predictions on the process's ``grid``.
    """

    bias_squared: float
    variance: float
    noise: float
    risks: np.ndarray
    fits: np.ndarray

    @property
    def risk(self) -> float:
        """The expected squared error, averaged over training sets."""
        return float(self.risks.mean())


def bias_variance(
    process: Process,
    learner: Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray],
    n: int,
    *,
    repeats: int = 200,
    seed: int = 0,
) -> Decomposition:
    """Fit a learner to many training sets, and decompose its expected squared error.

    Parameters
    ----------
    process : Process
    learner : callable
        ``learner(x, y, x_new)`` fits ``x`` and ``y``, and returns its predictions at ``x_new``.
    n : int
        The number of rows of each training set.
    repeats : int
        The number of training sets.
    seed : int
        One seed gives every learner the same training sets.
    """
    check_positive(repeats=repeats)
    rng = np.random.default_rng(seed)
    fits = np.array([learner(*process.sample(n, rng), process.grid) for _ in range(repeats)])
    risks = np.array([process.squared_risk(fit) for fit in fits])
    return Decomposition(
        bias_squared=float(process.weights @ (fits.mean(axis=0) - process.truth) ** 2),
        variance=float(process.weights @ fits.var(axis=0)),
        noise=process.noise_sd**2,
        risks=risks,
        fits=fits,
    )

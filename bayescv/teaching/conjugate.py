"""A Bayesian linear regression whose cross-validation needs no sampler."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import stats

from bayescv.errors import BayesCVError, named_rows
from bayescv.results import CVResult
from bayescv.splits import make_plan
from bayescv.teaching.posterior import Posterior
from bayescv.teaching.scoring import score_plan
from bayescv.teaching.simulation import check_positive


@dataclass(frozen=True)
class InverseGamma:
    """A prior for the noise *variance*, with the parameters of ``pm.InverseGamma``."""

    alpha: float
    beta: float

    def __post_init__(self) -> None:
        check_positive(alpha=self.alpha, beta=self.beta)


class ConjugateRegression:
    """The model y ~ Normal(X b, sigma), with independent normal priors of mean 0 on b.

    Parameters
    ----------
    X : array_like, shape (rows, columns)
        The predictors. No intercept is added. There may be more columns than rows.
    y : array_like, shape (rows,)
        The response; NaN marks a missing one. The index of a Series labels the rows.
    prior_sd : float or array_like, shape (columns,)
        The prior standard deviation of each coefficient. When the noise is unknown it is in units
        of sigma, as conjugacy requires: b ~ Normal(0, prior_sd * sigma).
    noise : float or InverseGamma
        The known sigma, or the prior of sigma².
    complexity : float, optional
        A number for plots. Default: the trace of the hat matrix, plus 1 for unknown noise.

    Examples
    --------
    >>> line = ConjugateRegression([[1, 0], [1, 1], [1, 2]], [0.1, 0.9, 2.2], noise=0.5)
    >>> len(line.cross_validate().pointwise)
    3
    """

    def __init__(
        self,
        X: ArrayLike,
        y: ArrayLike,
        *,
        prior_sd: ArrayLike = 1.0,
        noise: float | InverseGamma = 1.0,
        complexity: float | None = None,
    ) -> None:
        predictors = _predictors(X)
        self._y = _response(y, len(predictors))
        self._complexity = complexity
        n_columns = predictors.shape[1]
        check_positive(prior_sd=prior_sd)
        if np.shape(prior_sd) not in [(), (n_columns,)]:
            raise BayesCVError(
                f"prior_sd has shape {np.shape(prior_sd)}. Give one number, or one for each of "
                f"the {n_columns} columns of X."
            )
        self._scale = np.full(n_columns, prior_sd, dtype=float)
        if isinstance(noise, InverseGamma):
            self._prior = Posterior.prior(n_columns, 2 * noise.alpha, noise.beta / noise.alpha)
        else:
            check_positive(noise=noise)
            self._scale /= noise
            self._prior = Posterior.prior(n_columns, np.inf, noise**2)
        self._z = predictors * self._scale

    @cached_property
    def _posterior(self) -> Posterior:
        y = self._y.to_numpy()
        seen = ~np.isnan(y)
        return self._prior.update(self._z[seen], y[seen])

    @property
    def coefficients(self) -> np.ndarray:
        """The posterior mean of b."""
        return self._posterior.mean * self._scale

    @property
    def log_evidence(self) -> float:
        """The log marginal likelihood, log p(y | X)."""
        return self._posterior.log_evidence

    def predict(self, X: ArrayLike) -> Any:
        """Return the posterior predictive distribution of a new response at each row of ``X``.

        Returns
        -------
        frozen SciPy distribution
            Normal for known noise, else Student-t. It has ``mean()``, ``logpdf(y)``,
            ``interval(0.9)`` and so on.
        """
        predictors = _predictors(X)
        if predictors.shape[1] != len(self._scale):
            raise BayesCVError(
                f"X has {predictors.shape[1]} columns, but the model was fitted to "
                f"{len(self._scale)}. Build the same columns for the new rows."
            )
        _, location, scale = self._posterior.predict(predictors * self._scale)
        df = self._posterior.df
        return stats.norm(location, scale) if np.isinf(df) else stats.t(df, location, scale)

    def draws(
        self, n_draws: int, seed: int | np.random.Generator | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Draw independently from the posterior.

        Returns
        -------
        b : ndarray, shape (n_draws, columns)
            The coefficients.
        sigma : ndarray, shape (n_draws,)
            The standard deviation of the noise.
        """
        check_positive(n_draws=n_draws)
        standardised, sigma = self._posterior.draw(n_draws, np.random.default_rng(seed))
        return standardised * self._scale, sigma

    def cross_validate(self, cv: Any = None) -> CVResult:
        """Cross-validate in closed form, so with no Monte Carlo error.

        Parameters
        ----------
        cv : design, optional
            Anything that ``bayescv.cross_validate`` takes. Default: leave-one-out.
        """
        y = self._y.to_numpy()
        plan = make_plan(cv, self._y.index, ~np.isnan(y), y=y)
        return CVResult(score_plan(self._prior, self._z, self._y, plan, self._complexity))


def _predictors(X: ArrayLike) -> np.ndarray:
    matrix = np.asarray(X, dtype=float)
    if matrix.ndim != 2 or not matrix.size:
        raise BayesCVError(
            f"X has shape {matrix.shape}. Give a matrix with a row for each observation and at "
            "least one column; for one predictor, use x[:, None] or polynomial(x, 1)."
        )
    broken = np.flatnonzero(~np.isfinite(matrix).all(axis=1))
    if broken.size:
        raise BayesCVError(f"X is not finite in {named_rows(broken)}. Drop or fill those rows.")
    return matrix


def _response(y: ArrayLike, n_rows: int) -> pd.Series:
    values = np.array(y, dtype=float)
    if values.shape != (n_rows,):
        raise BayesCVError(
            f"y has shape {values.shape}. Give one number for each of the {n_rows} rows of X."
        )
    broken = np.flatnonzero(np.isinf(values))
    if broken.size:
        raise BayesCVError(f"y is infinite in {named_rows(broken)}. Mark a missing one with NaN.")
    return pd.Series(values, index=y.index if isinstance(y, pd.Series) else None)

"""The algebra of a conjugate regression whose coefficients have a standard normal prior."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import gammaln, polygamma

# Removing a row subtracts nearly equal numbers. Where less than this share is left, six of the
# sixteen digits are lost, and the row is refitted instead.
_LEAST_REMAINDER = 1e-6


@dataclass(frozen=True, eq=False)
class Posterior:
    """The posterior of w and s in y ~ N(Z w, s²), w ~ N(0, s² I), after ``n`` rows.

    Attributes
    ----------
    root : ndarray, shape (p + 1, p + 1)
        The triangular factor of ``[[I, 0], [Z, y]]``. It holds the precision, the mean and the
        residual sum of squares without ever squaring the condition number.
    n : int
    prior_df, prior_variance : float
        The scaled inverse chi-squared prior of s². Infinite ``prior_df`` makes s known.
    """

    root: np.ndarray
    n: int
    prior_df: float
    prior_variance: float

    @classmethod
    def prior(cls, n_columns: int, df: float, variance: float) -> Self:
        """Return the prior, which is the posterior after no rows."""
        return cls(np.diag(np.append(np.ones(n_columns), 0.0)), 0, df, variance)

    def update(self, z: np.ndarray, y: np.ndarray) -> Self:
        """Return the posterior after further rows."""
        stacked = np.vstack([np.column_stack([z, y]), self.root])
        return replace(self, root=np.linalg.qr(stacked, mode="r"), n=self.n + len(y))

    @property
    def df(self) -> float:
        """The degrees of freedom of a prediction."""
        return self.prior_df + self.n

    @property
    def squares(self) -> float:
        """The sum of squared residuals and squared coefficients, at the posterior mean."""
        return float(self.root[-1, -1] ** 2)

    @property
    def mean(self) -> np.ndarray:
        """The posterior mean of w."""
        return solve_triangular(self.root[:-1, :-1], self.root[:-1, -1])

    @property
    def variance(self) -> float:
        """The scale of the posterior of s²."""
        return self.prior_variance + (self.squares - self.n * self.prior_variance) / self.df

    @property
    def log_evidence(self) -> float:
        """The log density of the rows seen so far, with w and s integrated out."""
        volume = np.log(np.abs(np.diag(self.root)[:-1])).sum()
        n, df, variance = self.n, self.prior_df, self.prior_variance
        if np.isinf(df):
            return float(-volume - (n * np.log(2 * np.pi * variance) + self.squares / variance) / 2)
        return float(
            gammaln(self.df / 2)
            - gammaln(df / 2)
            - volume
            - n / 2 * np.log(np.pi * df * variance)
            - self.df / 2 * np.log1p(self.squares / (df * variance))
        )

    def leverage(self, z: np.ndarray) -> np.ndarray:
        """Return the posterior variance of each row's mean, in units of s²."""
        return (self._whitened(z) ** 2).sum(axis=1)

    def _whitened(self, z: np.ndarray) -> np.ndarray:
        """Return the rows in coordinates in which the posterior covariance of w is s² I."""
        return solve_triangular(self.root[:-1, :-1], z.T, trans="T").T

    def predict(self, z: np.ndarray) -> np.ndarray:
        """Return the degrees of freedom, location and scale of each row's Student-t prediction."""
        scale = np.sqrt(self.variance * (1 + self.leverage(z)))
        return np.array([np.full(len(z), self.df), z @ self.mean, scale])

    def predict_without(self, z: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Predict each row already seen from all the others; NaN where rounding would spoil it."""
        slack = 1 - self.leverage(z)
        slack[slack < _LEAST_REMAINDER] = np.nan
        error = (y - z @ self.mean) / slack
        squares = self.squares - error**2 * slack
        excess = squares - (self.n - 1) * self.prior_variance
        variance = self.prior_variance + excess / (self.df - 1)
        variance[squares < _LEAST_REMAINDER * self.squares] = np.nan
        return np.array([np.full(len(z), self.df - 1), y - error, np.sqrt(variance / slack)])

    def pulls(self, z: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Return a vector for each row already seen, such that products give rows' dependence.

        Such a product is the posterior covariance of two log-likelihoods, to first order in the
        leverages, with each row's residual taken from the fit without it.
        """
        slack = np.maximum(1 - self.leverage(z), _LEAST_REMAINDER)
        residual = (y - z @ self.mean) / np.sqrt(self.variance)
        through_mean = self._whitened(z) * (residual / slack)[:, None]
        if np.isinf(self.df):
            return through_mean
        # The log-likelihood holds the noise's precision, a gamma variable, and its logarithm.
        shape = self.df / 2
        through_precision = (1 - residual**2) / (2 * np.sqrt(shape))
        through_logarithm = np.full(len(y), np.sqrt(max(polygamma(1, shape) - 1 / shape, 0)) / 2)
        return np.column_stack([through_mean, through_precision, through_logarithm])

    def draw(self, n_draws: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Return independent draws of w and of s."""
        shrink = 1.0 if np.isinf(self.df) else rng.chisquare(self.df, n_draws) / self.df
        noise = np.sqrt(self.variance / shrink) * np.ones(n_draws)
        normal = rng.standard_normal((len(self.root) - 1, n_draws))
        return self.mean + (solve_triangular(self.root[:-1, :-1], normal) * noise).T, noise

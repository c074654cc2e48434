"""Average a response's distribution function over draws, in place of counting simulated values."""

from collections.abc import Callable

import numpy as np
from scipy import special

from bayescv.engine.monte_carlo import FIRST_DRAWS
from bayescv.engine.protocol import Forecast
from bayescv.records import quantile_levels

# Each takes the parameters of the PyTensor or PyMC random variable of that name, in its order.
_CDFS: dict[str, Callable[..., np.ndarray]] = {
    "normal": lambda y, mean, sd: special.ndtr((y - mean) / sd),
    "t": lambda y, df, centre, scale: special.stdtr(df, (y - centre) / scale),
    "logistic": lambda y, centre, scale: special.expit((y - centre) / scale),
    "gumbel": lambda y, centre, scale: np.exp(-np.exp((centre - y) / scale)),
    "lognormal": lambda y, mean, sd: special.ndtr((np.log(np.maximum(y, 0)) - mean) / sd),
    "exponential": lambda y, scale: -np.expm1(-np.maximum(y, 0) / scale),
    "weibull": lambda y, shape, scale: -np.expm1(-((np.maximum(y, 0) / scale) ** shape)),
    "gamma": lambda y, shape, scale: special.gammainc(shape, np.maximum(y, 0) / scale),
    "beta": lambda y, a, b: special.betainc(a, b, np.clip(y, 0, 1)),
    "poisson": lambda y, mean: np.where(y < 0, 0, special.pdtr(np.floor(y), mean)),
    "binomial": lambda y, n, p: np.where(
        y < 0, 0, np.where(y >= n, 1, special.betainc(n - np.floor(y), np.floor(y) + 1, 1 - p))
    ),
    "negative_binomial": lambda y, n, p: np.where(y < 0, 0, special.betainc(n, np.floor(y) + 1, p)),
}
FAMILIES = frozenset(_CDFS)
LIFETIMES = frozenset({"lognormal", "exponential", "weibull", "gamma"})
"""The families whose quantiles are made exact too, as are those of any censored response."""

# The most values of a distribution function to average, over all the rows, for PIT values or for a
# knot of a survival curve. More rows leave less doubt about the parameters, so fewer draws do.
_CELLS = 400_000
# Interpolating between these is good to 0.003 in probability for the families above.
_KNOTS = 17
# Single precision would round a PIT value nearer to 1 than this to 1.
_LAST_BELOW_ONE = float(np.nextafter(np.float32(1), np.float32(0)))


def cdf(forecast: Forecast, values: np.ndarray | float, draws: np.ndarray, at: slice) -> np.ndarray:
    """Return P(Y <= value) for some entries, at some draws. It is NaN at invalid parameters."""
    assert forecast.family is not None
    with np.errstate(all="ignore"):
        return _CDFS[forecast.family](values, *(each[draws, at] for each in forecast.parameters))


class Mixture:
    """The predictive distributions of some entries, as weighted averages over draws.

    Parameters
    ----------
    forecast, at
        The entries.
    weights : ndarray, shape (draws, entries or 1)
    n_values
        The size of the whole data, which decides how many of the draws are used.
    """

    def __init__(self, forecast: Forecast, at: slice, weights: np.ndarray, n_values: int) -> None:
        self._forecast, self._at, self._weights, self._n_values = forecast, at, weights, n_values

    def _cdf(self, values: np.ndarray) -> np.ndarray:
        # The choice is random, since the draws of an integral come in a repeating pattern.
        order = np.random.default_rng(0).permutation(len(self._weights))
        draws = np.sort(order[: max(_CELLS // self._n_values, FIRST_DRAWS)])
        weights = self._weights[draws]
        with np.errstate(all="ignore"):
            return (weights * cdf(self._forecast, values, draws, self._at)).sum(0) / weights.sum(0)

    def pit(self, simulated: np.ndarray, *, is_count: bool) -> np.ndarray:
        """Return P(Y < y) and P(Y <= y). The simulated ones stay where either is unknown."""
        y = self._forecast.y[self._at]
        high = self._cdf(y)
        low = self._cdf(y - 1) if is_count else high
        exact = np.column_stack([np.minimum(low, _LAST_BELOW_ONE), np.maximum(high, 1e-30)])
        if not is_count:
            exact = np.clip(exact, 1e-30, _LAST_BELOW_ONE)
        return np.where(np.isnan(exact + simulated).any(axis=1)[:, None], simulated, exact)

    def quantiles(self, simulated: np.ndarray) -> np.ndarray:
        """Correct simulated quantiles, by finding the true level of some and interpolating.

        The first of each row is the median, and the rest are at the stored levels.
        """
        n_levels = simulated.shape[1] - 1
        wanted = special.ndtri(np.append(0.5, quantile_levels(n_levels)))
        knots = simulated[:, np.unique(np.linspace(1, n_levels, _KNOTS).round().astype(int))]
        scores = special.ndtri([self._cdf(each) for each in knots.T]).T
        is_lifetime, exact = self._forecast.family in LIFETIMES, simulated.copy()
        with np.errstate(all="ignore"):
            knots = np.log(knots) if is_lifetime else knots
            is_usable = np.isfinite(knots + scores).all(axis=1) & (np.diff(scores) > 0).all(axis=1)
        for i in np.flatnonzero(is_usable):
            right = np.clip(np.searchsorted(scores[i], wanted), 1, knots.shape[1] - 1)
            slopes = (np.diff(knots[i]) / np.diff(scores[i]))[right - 1]
            line = knots[i, right] + slopes * (wanted - scores[i, right])
            exact[i] = np.exp(line) if is_lifetime else line
        return exact

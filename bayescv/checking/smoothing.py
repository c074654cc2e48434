"""The local mean of some values against a covariate, with its error."""

from dataclasses import dataclass

import numpy as np
import scipy  # It loads scipy.stats, which is slow, only on use.
from scipy.interpolate import BSpline
from scipy.special import ndtr

from bayescv.checking.contrasts import Departures
from bayescv.checking.residuals import FEW_VALUES

# Whole numbers that repeat may be codes for groups, so more of them get a mean at each.
_FEW_CODES = 40
# The quantiles at which a curve is drawn, closer together in the tails.
_LEVELS = ndtr(np.linspace(-2.6, 2.6, 41))


@dataclass(frozen=True, eq=False)
class Smoother:
    """Weighted means that follow a covariate.

    Attributes
    ----------
    x : ndarray, shape (points,)
        Where the means are taken.
    weights : ndarray, shape (points, observations)
    is_curve : bool
        Whether the points lie on a curve, rather than at the covariate's few values.
    """

    x: np.ndarray
    weights: np.ndarray
    is_curve: bool

    def with_margins(self, departures: Departures) -> tuple[np.ndarray, np.ndarray]:
        """Return the means, and the half-widths of their pointwise 95% intervals."""
        margins = np.array([departures.margin(row) for row in self.weights])
        return self.weights @ departures.values, margins

    def spreads(self, x: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Return the standard deviation of values about their local mean, in a covariate ``x``."""
        squares = np.nan_to_num(values - np.interp(x, self.x, self.weights @ values)) ** 2
        # A spline gives some rows a negative weight, which could make a variance negative.
        near = np.maximum(self.weights, 0)
        return np.sqrt(near @ squares / near.sum(axis=1))


def smoother(x: np.ndarray, *, at_each_value: bool = False, worth: float = np.inf) -> Smoother:
    """Fit a quadratic spline on a scale halfway between the covariate and its ranks.

    Ranks alone would press a sparse tail into a point, and values alone would do that to the bulk
    of a skewed covariate. The spline has one piece at 50 observations and seven at 100,000. Missing
    values get no weight, nor do the few beyond the ends of the curve, which would bend it.
    ``worth`` caps the number of observations that count in choosing the pieces.
    """
    known = ~np.isnan(x)
    distinct = np.unique(x[known])
    are_codes = len(distinct) <= min(_FEW_CODES, len(x) / 5) and not (distinct % 1).any()
    if at_each_value or are_codes or len(distinct) <= FEW_VALUES:
        members = x == distinct[:, None]
        return Smoother(distinct, members / members.sum(axis=1, keepdims=True), is_curve=False)
    # The curve is drawn at values that occur, since it says nothing of the gaps between them.
    points = np.unique(np.quantile(x[known], _LEVELS, method="nearest"))
    used = (points[0] <= x) & (x <= points[-1])
    n = used.sum()
    ranks = (scipy.stats.rankdata(x[used]) - 0.5) / n
    places = (ranks + np.interp(x[used], points[[0, -1]], [0, 1])) / 2
    pieces = round(np.clip(np.log(np.clip(worth, 1, n) / 15), 1, 7))
    knots = np.r_[0, 0, np.linspace(0, 1, pieces + 1), 1, 1]
    at = places[np.argmax(x[used] == points[:, None], axis=1)]
    basis, wanted = (BSpline.design_matrix(each, knots, 2).toarray() for each in (places, at))
    weights = np.zeros((len(points), len(x)))
    weights[:, used] = wanted @ np.linalg.pinv(basis.T @ basis, hermitian=True) @ basis.T
    return Smoother(points, weights, is_curve=True)

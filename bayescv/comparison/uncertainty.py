"""Sampling error: what would change with another data set of this size.

The standard errors and probabilities of a table follow from one `Covariance` of the models'
totals, so none of them can contradict another.

References
----------
Lazarus, Lewis, Stock and Watson (2018), HAR inference: recommendations for practice, on the
equal-weighted cosine estimator that forecasts use. `space` has its twin for sites.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from math import ceil

import numpy as np
from scipy.fft import dct
from scipy.special import stdtrit

from bayescv.comparison.space import Waves, is_spatial, slowest_waves, unit_points
from bayescv.records import Plan
from bayescv.records.sites import centres, compact_blocks

# Draws behind p_best, which put its own error near 0.003, below the two decimals shown.
_DRAWS = 20_000
# Fewer cosines make intervals very wide. More make them too narrow for short, correlated series:
# for 20 scores with correlation 0.5, a 95% interval covers about 90% with six, and 84% with ten.
_FEWEST_COSINES = 6
# More sites in one region do not shorten the range of their correlation, so this does not grow.
# Nine give about 7 degrees of freedom. More let through false alarms where the sites are crowded.
_SPATIAL_WAVES = 9


@dataclass(frozen=True, eq=False)
class Covariance:
    """The sampling covariance of several totals, kept as a square root.

    That makes it positive semi-definite by construction. It also keeps the error of a small
    difference between large totals accurate, and a hopeless model's error from overflowing.

    Attributes
    ----------
    root : ndarray, shape (any, totals)
        The covariance is ``root.T @ root``. A total with no standard error has a column of NaN.
    df : int
        The degrees of freedom of the estimate.
    """

    root: np.ndarray
    df: int

    def se(self, j: int = 0) -> float:
        """Return the standard error of total ``j``."""
        return _norm(self.root[:, j])

    def diff_se(self, j: int, l: int) -> float:
        """Return the standard error of the difference between totals ``j`` and ``l``."""
        return _norm(self.root[:, j] - self.root[:, l])

    def critical_value(self, level: float) -> float:
        """Return how many standard errors a central Student-t interval reaches on each side."""
        return float(stdtrit(self.df, (1 + level) / 2))

    def plus(self, matrix: np.ndarray) -> "Covariance":
        """Add an estimate of further covariance, whose diagonal is not negative.

        If the sum is not positive semi-definite, the correlations of later totals give way. Each
        total keeps its standard error, and its difference from the first has the error that it
        would have if there were only those two.
        """
        errors = np.hypot([self.se(j) for j in range(len(matrix))], np.sqrt(np.diag(matrix)))
        varies = errors > 0
        scales = errors[varies]
        standard = self.root[:, varies] / scales
        extra = matrix[np.ix_(varies, varies)] / scales / scales[:, None]
        factor = _clipped_cholesky(standard.T @ standard + extra)
        root = np.zeros(matrix.shape)
        root[:, ~np.isfinite(errors)] = np.nan
        root[: len(factor), varies] = factor * (scales / np.linalg.norm(factor, axis=0))
        return Covariance(root, self.df)

    def draw_errors(self, columns: np.ndarray) -> np.ndarray:
        """Draw the errors of some totals from a multivariate t, in pairs of opposite sign."""
        scales = np.array([self.se(j) or 1.0 for j in columns])
        # Reducing the root 10,000 rows at a time keeps its covariance, and makes no copy of it.
        parts = np.array_split(self.root, ceil(len(self.root) / 10_000))
        reduced = np.vstack([np.linalg.qr(part[:, columns] / scales, mode="r") for part in parts])
        # The symmetric root of the correlations is unique, so the order of units changes no draw.
        _, lengths, directions = np.linalg.svd(reduced, full_matrices=False)
        symmetric_root = (directions.T * lengths) @ directions
        rng = np.random.default_rng(0)
        stretch = np.sqrt(self.df / rng.chisquare(self.df, (_DRAWS // 2, 1)))
        errors = stretch * rng.standard_normal((_DRAWS // 2, len(columns))) @ symmetric_root
        return np.vstack([errors, -errors]) * scales


def _clipped_cholesky(correlations: np.ndarray) -> np.ndarray:
    """Return the upper Cholesky factor, with every partial correlation clipped to [-1, 1]."""
    factor = np.zeros(correlations.shape)
    for j in range(len(factor)):
        unexplained = 1 - np.sum(factor[:j, j:] ** 2, axis=0)
        # What is smaller than this is rounding error, which would part two identical models.
        spread = np.sqrt(np.where(unexplained > 1e-13, unexplained, 0))
        if spread[0]:
            shared = correlations[j, j:] - factor[:j, j] @ factor[:j, j:]
            factor[j, j:] = np.clip(shared / spread[0], -spread, spread)
    return factor


def sampling_covariance(plan: Plan, totals: Sequence[np.ndarray], counts: np.ndarray) -> Covariance:
    """Estimate the covariance of sums over units, from their scatter between clusters.

    Each of ``totals`` has a value for every unit, and unit k holds ``counts[k]`` observations. The
    error of a sum is ``counts.sum()`` times that of the mean, so groups' sizes alone add nothing.
    """
    cluster = clusters(plan)
    present = np.bincount(cluster, counts) > 0
    n = int(present.sum())
    unknown = Covariance(np.full((1, len(totals)), np.nan), 0)
    if n < 2:
        return unknown
    residuals = np.full((n, len(totals)), np.nan, order="F")
    for j, values in enumerate(totals):
        if np.isfinite(values).all():
            centred = values - counts * (values.sum() / counts.sum())
            residuals[:, j] = np.bincount(cluster, centred)[present]
    # The slowest waves vary as the sum does, whatever the correlation between neighbours.
    if is_spatial(plan):
        waves = _spatial_waves(plan, present.tobytes())
        amplitudes, df = waves.patterns.T @ residuals, waves.df
        weights = n * (1 + _hidden_share(plan)) * waves.weights
    elif plan.predicts == "future":
        ratios = _variance_ratios(n, plan.overlap)
        df, weights = len(ratios), ratios / len(ratios)
        amplitudes = dct(residuals, axis=0, norm="ortho")[1 : df + 1]
    else:
        residuals *= np.sqrt(n / (n - 1))
        return Covariance(residuals, n - 1)
    return Covariance(amplitudes * np.sqrt(weights)[:, None], df) if df else unknown


@lru_cache(maxsize=4)
def _spatial_waves(plan: Plan, present: bytes) -> Waves:
    """Return the slowest waves over some clusters, whose mask is given as bytes to be cached."""
    points = centres(unit_points(plan), clusters(plan))[np.frombuffer(present, bool)]
    return slowest_waves(points, min(_SPATIAL_WAVES, max(len(points) // 3, 1)))


def _hidden_share(plan: Plan) -> float:
    """Return the average share of the rows that a unit's fit lacks.

    A unit's score covaries with those of the rows hidden with it, whose fits err as its own does.
    So about this share of the variance is common to all the units, and no wave can show it. The
    variance is raised by that share, which corrects this to first order. In simulations, dividing
    by one minus the share cost more power than it saved false alarms.
    """
    return float(1 - plan.train_sizes[plan.fold].mean() / plan.usable.sum())


def regions(plan: Plan) -> np.ndarray:
    """Deal a spatial plan's units into as many regions as its errors treat as independent."""
    cluster = clusters(plan)
    points = centres(unit_points(plan), cluster)
    df = _spatial_waves(plan, np.ones(len(points), bool).tobytes()).df
    return compact_blocks(points, df + 1, np.random.RandomState(0))[cluster]


def with_dependence(
    scatter: Covariance, sketches: Sequence[np.ndarray | None], totals: np.ndarray, mcse: np.ndarray
) -> Covariance:
    """Add the dependence between units to the covariance that their scatter gives.

    Unit k moves unit i's held-out score, and i moves k's by as much, so the two scores covary. Over
    all pairs, that adds the sum of the squared dependences to the variance of a model's total. For
    a difference between models it adds the same sum for the difference of their dependences. That
    is about 1 for each parameter that they do not share, so it matters most when they predict
    alike.

    Parameters
    ----------
    scatter
    sketches
        Of each model's dependence, on the scale of its loss. None counts as no dependence.
    totals, mcse
        Each model's total loss, and the Monte Carlo error of that.
    """
    known = [sketch for sketch in sketches if sketch is not None]
    if not known or scatter.df == 0:
        return scatter
    halves = np.array([np.zeros_like(known[0]) if each is None else each for each in sketches])
    first, second = np.nan_to_num(halves, posinf=0, neginf=0, copy=False).swapaxes(0, 1)
    products = first @ second.T
    products += products.T  # A sketch holds each pair of units once, and the sum needs both orders.
    own, margin = np.diag(products), 2 * _noise(first - second)
    between = own[:, None] + own - 2 * products - margin[:, None] - margin
    with np.errstate(over="ignore", invalid="ignore"):
        variances = scatter.root.T @ scatter.root
        limits = _limits(variances, totals, mcse)
    own = np.fmin(np.maximum(own - margin, 0), np.diag(variances))
    between = np.fmin(np.maximum(between, 0), limits)
    return scatter.plus((own[:, None] + own - between) / 2)


def _noise(differences: np.ndarray) -> np.ndarray:
    """Return the Monte Carlo error of each sum of squares, from the differences of the halves.

    It matters for a model with hundreds of parameters, where it could pass for dependence.
    """
    squares = differences**2
    # A normal difference has twice the variance of a half, and a fourth moment of 3 variances².
    return 2 * np.sqrt(np.einsum("jp,jp->j", squares, squares) / 12)


def _limits(variances: np.ndarray, totals: np.ndarray, mcse: np.ndarray) -> np.ndarray:
    """Return the most that dependence can add to the variance of each difference.

    Dependence that two models do not share shows in their scores. With p useless parameters more,
    the scatter gives a variance of x, a chi-squared variable, and the totals differ by p - x / 2.
    So the variance plus the squared difference is never below p, which is the term to add. Two
    spellings of one model differ by Monte Carlo error alone, so this leaves them nothing to add,
    however their sketches differ.
    """
    own = np.diag(variances)
    seen = own[:, None] + own - 2 * variances + (totals[:, None] - totals) ** 2
    # Monte Carlo error is in both the variance and the squared difference.
    return np.maximum(seen - 2 * (mcse[:, None] ** 2 + mcse**2), 0)


def standard_error(plan: Plan, values: np.ndarray) -> float:
    """Return the standard error of the sum of one value for each unit."""
    return sampling_covariance(plan, [np.asarray(values, float)], np.ones(plan.n_units)).se()


def clusters(plan: Plan) -> np.ndarray:
    """Return each unit's cluster, from 0: its group, its own row, or its turn in time."""
    if plan.cluster is not None:
        return np.unique(plan.cluster, return_inverse=True)[1]
    if plan.predicts == "future":
        first_scoring = np.unique(plan.unit, return_index=True)[1]
        return first_scoring.argsort().argsort()
    return np.arange(plan.n_units)


def independent_units(plan: Plan, included: np.ndarray | None = None) -> int:
    """Count the groups, rows or forecast windows that share no data, among the included units."""
    cluster = clusters(plan) if included is None else clusters(plan)[included]
    return ceil(len(np.unique(cluster)) / (plan.overlap + 1))


def n_cosines(n_windows: int, overlap: int) -> int:
    """Choose how many cosines estimate the error of a series: its degrees of freedom.

    The rule is that of Lazarus et al., kept to the slowest third of the cosines and to what the
    windows that share no rows can support. It reads no scores, so a model's error does not depend
    on which others it is compared with.
    """
    wanted = max(round(0.4 * n_windows ** (2 / 3)), _FEWEST_COSINES)
    separate = ceil(n_windows / (overlap + 1))
    return max(min(wanted, n_windows // 3, separate - 1), 1)


@lru_cache(maxsize=256)
def _variance_ratios(n: int, overlap: int) -> np.ndarray:
    """Return the variance of a series' sum over that of each cosine's coefficient.

    It is ``n`` for separate windows. Overlap smooths the series and so damps the cosines, by an
    amount that is exact when each window adds up independent steps.
    """

    def variance(weights: np.ndarray) -> float:
        return np.sum(np.convolve(weights, np.ones(overlap + 1)) ** 2)

    phases = np.pi * (np.arange(n) + 0.5) / n
    cosines = (np.sqrt(2 / n) * np.cos(j * phases) for j in range(1, n_cosines(n, overlap) + 1))
    return variance(np.ones(n)) / np.array([variance(cosine) for cosine in cosines])


def _norm(values: np.ndarray) -> float:
    scale = np.abs(values).max() or 1.0  # A hopeless model's scores can overflow when squared.
    return float(scale * np.linalg.norm(values / scale))

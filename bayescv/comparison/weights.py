"""Weights for mixing the models' predictions. They are not probabilities that a model is true.

References
----------
Yao, Vehtari, Simpson and Gelman (2018), Using stacking to average Bayesian predictive
distributions.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import logsumexp, softmax

from bayescv.comparison.bootstrap import blocks
from bayescv.comparison.ranking import Ranking
from bayescv.comparison.uncertainty import clusters, standard_error

_PARTS = 10


@dataclass(frozen=True)
class StackedScore:
    """The log score of the stacked mixture, with each unit's weights fitted on other units.

    Attributes
    ----------
    elpd, se : float
    elpd_diff, diff_se : float
        The gain over the single model with the highest elpd, and its paired error.
    """

    elpd: float
    se: float
    elpd_diff: float
    diff_se: float


def mixing_weights(ranking: Ranking) -> pd.DataFrame:
    """Return the stacking and pseudo-BMA+ weights, both of which are about the log score."""
    log = ranking.log
    totals = -log.plan.n_units * log.bootstrap.plain
    pseudo = softmax(totals, axis=1).mean(axis=0) if np.isfinite(totals).any() else np.nan
    weights = {"stacking": stack(-log.totals), "pseudo_bma_plus": pseudo}
    table = pd.DataFrame(weights, log.table.index).iloc[[*map(log.position, ranking.names)]]
    return table.rename_axis(columns="mixing weight")


def stack(elpd: np.ndarray) -> np.ndarray:
    """Find the mixture with the highest log score, given scores of shape (units, models)."""
    from scipy.optimize import minimize

    top = elpd.max(axis=1, keepdims=True)
    # A unit that is impossible under every model is so under every mixture, and favours none.
    telling = np.isfinite(top[:, 0])
    densities = np.exp(elpd[telling] - top[telling])
    roots = np.full(elpd.shape[1], elpd.shape[1] ** -0.5)

    def objective(roots: np.ndarray) -> tuple[float, np.ndarray]:
        # Squares keep the weights positive, and at the optimum the penalty makes them sum to 1.
        mixed = np.maximum(densities @ roots**2, 1e-300)
        slope = 1 - (1 / mixed) @ densities / len(mixed)
        return roots @ roots - np.log(mixed).mean(), 2 * roots * slope

    if len(densities):
        options = {"ftol": 1e-15, "gtol": 1e-10, "maxcor": 50}
        roots = minimize(objective, roots, jac=True, method="L-BFGS-B", options=options).x
    weights = np.where(roots**2 > 1e-12, roots**2, 0)
    return weights / weights.sum()


def stacked_score(ranking: Ranking) -> StackedScore:
    """Score the stacked mixture on units that had no say in its weights."""
    log = ranking.log
    plan, elpd = log.plan, -log.totals
    order = clusters(plan)
    if plan.predicts == "future":
        part = order * _PARTS // (order.max() + 1)
    else:
        part = blocks(plan, log.totals) % _PARTS
    mixed = np.empty(plan.n_units)
    for number in np.unique(part):
        held = part == number
        # A forecast may learn only from windows that had ended when it was made.
        past = order < order[held].min() - plan.overlap
        weights = stack(elpd[past if plan.predicts == "future" else ~held])
        mixed[held] = logsumexp(elpd[held], b=weights, axis=1)
    with np.errstate(invalid="ignore"):
        gain = mixed - elpd[:, 0]
        totals = float(mixed.sum()), float(gain.sum())
    return StackedScore(
        totals[0], standard_error(plan, mixed), totals[1], standard_error(plan, gain)
    )

"""The Brier score of survival to a horizon, for event times that may be censored.

References
----------
Graf, Schmoor, Sauerbrei and Schumacher (1999), Assessment and comparison of prognostic
classification schemes for survival data.
"""

from dataclasses import dataclass
from math import isfinite
from numbers import Real

import numpy as np

from bayescv.comparison.distributions import Distributions, Numbers
from bayescv.comparison.losses import Loss
from bayescv.errors import BayesCVError, require
from bayescv.records import Predictive


@dataclass(frozen=True)
class SurvivalBrier(Loss):
    """Squared error of the predicted chance of surviving beyond a time.

    A row that was censored before that time has an unknown outcome, and counts for nothing. The
    others are weighted by the inverse of the Kaplan-Meier chance of being uncensored for as long
    as they were, which assumes that censoring does not depend on the predictors or the event time.

    That chance is estimated from all the scored rows together, and the standard error takes it as
    known. An event that ties with a censoring time counts as coming first. Left-censored rows are
    refused, unless their limits come before the horizon and before any right-censored time.

    Parameters
    ----------
    time : float
        The horizon, on the scale of the response.
    response : str, optional
        The response to judge, when several are scored.
    """

    time: float

    name = "survival_brier"
    kinds = ("continuous", "count")
    needs_spread = True
    allows_censoring = True

    def __post_init__(self) -> None:
        is_number = isinstance(self.time, Real) and isfinite(self.time)
        require("time", self.time, is_number, "one finite number, on the scale of the response")

    @property
    def title(self) -> str:
        """The loss in words."""
        return f"survival Brier score at time {self.time:g}"

    @property
    def _argument(self) -> str:
        return str(float(self.time))

    def outcomes(self, predictive: Predictive) -> tuple[np.ndarray, np.ndarray]:
        """Return whether each entry survived the horizon, and its weight."""
        times, is_censored = follow_up(predictive)
        # A back-transform's rounding must not move a time from the horizon to one side of it.
        times[np.isclose(times, self.time, rtol=1e-12, atol=0)] = self.time
        if (predictive.censored[0] & (times > times[is_censored].min(initial=self.time))).any():
            raise BayesCVError(
                f"The {self.title} needs to know when each event was seen, and some are only known "
                "to lie before a later time (left-censored). Use the log loss."
            )
        # A row that is predicted several times is still one observation of the censoring.
        once = np.unique(np.column_stack([predictive.row, times, is_censored]), axis=0)
        steps, uncensored = kaplan_meier(once[:, 1], once[:, 2] == 1, leave_first=True)
        survived = times > self.time
        if not survived.any():
            # Rows that were censored at the horizon itself, as when a study ends, did survive it.
            survived = is_censored & (times == self.time)
            if not survived.any() and uncensored[-1] == 0:
                raise BayesCVError(
                    f"The {self.title} has no value, since no row was followed for so long. Choose "
                    f"a time of at most {times.max():g}."
                )
        passed = np.minimum(
            np.searchsorted(steps, times), np.searchsorted(steps, self.time, "right")
        )
        return 1.0 * survived, (survived | ~is_censored) / uncensored[passed]

    def _losses(self, y: np.ndarray, forecast: Distributions) -> np.ndarray:
        assert isinstance(forecast, Numbers)
        return (y - forecast.survival(self.time)) ** 2


def follow_up(predictive: Predictive) -> tuple[np.ndarray, np.ndarray]:
    """Return each entry's time, and whether its event is only known to come later than that."""
    is_censored = predictive.censored[1]
    # A count that is censored at c may equal c, so it is only known to exceed c - 1.
    step = 1.0 if predictive.response.kind == "count" else 0.0
    return predictive.y - step * is_censored, is_censored


def kaplan_meier(
    times: np.ndarray, happened: np.ndarray, *, leave_first: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct times, and the chance of lasting through the first 0, 1, ... of them.

    With ``leave_first``, rows to which nothing happened are not at risk at their own time. That
    suits the chance of being uncensored, since at a tied time the event comes first.
    """
    steps, step = np.unique(times, return_inverse=True)
    leaving, lost = np.bincount(step), np.bincount(step, happened)
    at_risk = leaving[::-1].cumsum(dtype=float)[::-1]
    if leave_first:
        at_risk -= leaving - lost
    return steps, np.append(1, np.cumprod(1 - lost / np.maximum(at_risk, 1)))

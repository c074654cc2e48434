"""Read ``pm.AR`` and ``pm.GaussianRandomWalk``, of one series or a panel, as one recurrence."""

from dataclasses import dataclass
from math import prod
from typing import Self

import pytensor.tensor as pt
from pymc.distributions.timeseries import GARCH11RV, AutoRegressiveRV, EulerMaruyamaRV, RandomWalkRV
from pytensor.graph import Variable
from pytensor.tensor.random.basic import NormalRV

from bayescv.backend.graphs import Inputs

SERIES = AutoRegressiveRV | RandomWalkRV
ANY_SERIES = SERIES | GARCH11RV | EulerMaruyamaRV


def is_recurrence(rv: Variable) -> bool:
    """Say whether a variable is an autoregression, or a random walk with normal steps."""
    if isinstance(rv.owner.op, RandomWalkRV):
        return isinstance(rv.owner.inputs[1].owner.op, NormalRV)
    return isinstance(rv.owner.op, AutoRegressiveRV)


@dataclass(frozen=True, eq=False)
class Recurrence:
    """Series in which ``y[t] = drift[t] + sum(rho[j] * y[t - 1 - j]) + sigma[t] * noise``.

    Attributes
    ----------
    shape : tuple of int
        The number of series, and their length.
    order : int
        The number of lags, which is also the number of values under the initial distribution.
    initial : Variable
        The distribution of those values.
    drift, sigma : Variable, shape (series, length - order)
    rho : Variable, shape (series, order)
    """

    shape: tuple[int, int]
    order: int
    initial: Variable
    drift: Variable
    sigma: Variable
    rho: Variable

    @classmethod
    def of(cls, rv: Variable, inputs: Inputs) -> Self:
        """Read a variable whose last axis is time."""
        node, (*batch, length) = rv.owner, inputs.shape_of(rv)
        if isinstance(node.op, AutoRegressiveRV):
            (rho, sigma, initial), order = node.inputs[:3], node.op.ar_order
            constant = int(node.op.constant_term)
            drift = rho[..., :1] if constant else pt.zeros(())
            sigma, rho = sigma[..., None], rho[..., constant : constant + order]
        else:
            (initial, step), order, rho = node.inputs[:2], 1, pt.ones(1)
            # PyMC puts time first in the steps.
            drift, sigma = (pt.moveaxis(each, 0, -1) for each in step.owner.inputs[2:])

        def by_series(values: Variable, width: int) -> Variable:
            return pt.broadcast_to(values, (*batch, width)).reshape((prod(batch), width))

        drift, sigma = (by_series(each, length - order) for each in (drift, sigma))
        return cls((prod(batch), length), order, initial, drift, sigma, by_series(rho, order))

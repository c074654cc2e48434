"""The mean of a response given the parameters: whether it exists, and PyMC's formula for it."""

from collections.abc import Iterator

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.continuous import SkewStudentTRV
from pymc.distributions.moments.means import mean
from pymc.distributions.multivariate import MvStudentTRV
from pytensor.graph import Variable
from pytensor.tensor.random.basic import StudentTRV, VonMisesRV

from bayescv.backend.graphs import Inputs
from bayescv.backend.masking import unchecked
from bayescv.backend.reading.back_transform import BackTransform
from bayescv.backend.reading.curves import Curve, trial_points
from bayescv.backend.reading.distributions import parts_of
from bayescv.backend.reading.terms import Term

# Responses far out in a tail, evenly spaced in the log of the original scale. The first row suits
# a scale that is linear or a power, and the others one that is exponential.
_FAR = np.array([[1e20, 1e40, 1e60], [200, 400, 600], [60, 120, 180], [20, 40, 60], [6, 12, 18]])
# For counts, as multiples of the largest. Further out, differences of gammaln are mere rounding.
_FAR_COUNTS = np.array([[1e2, 1e4, 1e6]])


def conditional_mean(term: Term, inputs: Inputs) -> Variable | None:
    """Return PyMC's formula for the mean, unless it has none or it is wrong."""
    rv = term.distribution
    assert rv is not None
    # These go wrong only at some parameters, which a trial may miss: the first gives the direction,
    # which is not the mean once draws wrap round, and the second overflows as its tails get light.
    if any(isinstance(part.owner.op, VonMisesRV | SkewStudentTRV) for part in parts_of(rv)):
        return None
    point = trial_points(inputs)[0]
    try:
        formula = pt.broadcast_to(mean(rv), inputs.shape_of(rv))
        (values,) = inputs.evaluate(unchecked([formula]), point)
    except Exception:  # Some of PyMC's formulas fail, each in its own way.
        return None
    curve, cell = term.curve, term.positions[:1]
    if curve is None or term.y.shape[1] > 1 or not np.isfinite(curve.as_observed[0, cell]):
        return formula
    tables = curve.tabulated(cell, "float" not in rv.dtype, n_points=1)
    with np.errstate(all="ignore"):
        return None if tables and tables[0][0].rules_out(values.flat[cell[0]]) else formula


def has_mean(term: Term, inputs: Inputs, scale: BackTransform | None) -> Variable:
    """Return a flag for each value of the response: whether its tails allow a mean.

    A Student-t response whose degrees of freedom can exceed 1 always counts as having one, its
    centre of symmetry. Leaving out the other draws would bias the average of the rest.
    """
    rv, flag = term.distribution, pt.as_tensor(np.True_)
    assert rv is not None
    is_stretched = scale is not None and not scale.is_linear
    if isinstance(rv.owner.op, StudentTRV | MvStudentTRV):
        if not is_stretched:
            nu = rv.owner.op.dist_params(rv.owner)[0]
            return pt.shape_padright(_can_exceed_one(nu, inputs), rv.owner.op.ndim_supp)
        if term.y.shape[1] > 1:
            return ~flag
    if isinstance(rv.owner.op, SkewStudentTRV):  # Its log density is lost to rounding far out.
        a, b = rv.owner.op.dist_params(rv.owner)[:2]
        return (a > 0.5) & (b > 0.5) & np.bool_(not is_stretched)
    if term.curve is not None and term.y.shape[1] == 1:
        for far, sizes in _power_tails(term, term.curve, scale if is_stretched else None):
            near, further = (
                term.curve.expression(pt.full(term.curve.observed.shape, y)) for y in far
            )
            # The probability beyond y is about y times the density, so it shrinks by this much.
            shrinks = pt.sub(*unchecked([near, further])) - np.log(far[1] / far[0])
            # A density that does not shrink at all is being read outside its support.
            flag &= ~((shrinks > 0) & (shrinks < (sizes[1] - sizes[0]) * (1 + 1e-4)))
    return flag


def _can_exceed_one(nu: Variable, inputs: Inputs) -> np.ndarray:
    points = (inputs.shifted(shift) for shift in (0, 5, -5))
    return np.asarray(np.max([inputs.evaluate(unchecked([nu]), p)[0] for p in points], axis=0) > 1)


def _power_tails(
    term: Term, curve: Curve, scale: BackTransform | None
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield each tail that falls no faster than a power of the response on its original scale.

    It is given as two far responses, and the log of their size on that scale. In any other tail
    the mean exists whatever the parameters.
    """
    ladder = _FAR if "float" in curve.symbol.dtype else _FAR_COUNTS * (1 + np.abs(term.y).max())
    for side in (1, -1):
        for far in side * ladder:
            with np.errstate(all="ignore"):
                sizes = np.log([scale.largest(y) if scale else abs(y) for y in far])
            if np.isfinite(sizes).all():
                break
        else:
            continue
        try:
            logs = np.array([[curve.at(y, p) for y in far] for p in trial_points(curve.inputs)])
        except Exception:  # A user's code may fail in any way at values that it was not meant for.
            continue
        with np.errstate(all="ignore"):
            first, second = np.moveaxis(-np.diff(logs, axis=1) / np.diff(sizes)[:, None], 1, 0)
            # A power gives equal slopes. The next heaviest tail, the lognormal's, gives 5 to 3.
            if ((second > 0) & (second < 1.3 * first)).any():
                yield far[1:], sizes[1:]

"""Split a prior into the variables that are known to integrate to 1, and the rest.

The rest is integrated numerically, so a variable that is not recognised here costs time but never
accuracy. The tests measure the integral of every distribution that is recognised.
"""

import numpy as np
import pymc as pm
from pymc.distributions import continuous, mixture, multivariate, timeseries, truncated
from pymc.distributions.transforms import _default_transform
from pymc.logprob.transforms import LogTransform
from pymc.logprob.utils import CheckParameterValue
from pytensor.graph import Op, Variable, ancestors, graph_inputs
from pytensor.graph.basic import equal_computations
from pytensor.graph.traversal import toposort
from pytensor.tensor.random import basic

from bayescv.backend.graphs import Inputs
from bayescv.backend.masking import unchecked
from bayescv.backend.reading.distributions import is_distribution

_FAMILIES = (
    "pytensor.tensor.random.basic",
    "pymc.distributions.continuous",
    "pymc.distributions.discrete",
)
# PyMC samples an angle on the whole line, where its density repeats for ever.
_EXCEPTIONS = continuous.FlatRV, continuous.HalfFlatRV, basic.VonMisesRV
# Not among these are CAR and ICAR, which lack their constants, and Censored, which has atoms.
_OTHERS = (
    multivariate.MvStudentTRV,
    multivariate._LKJCholeskyCovRV,
    multivariate.LKJCorrRV,
    multivariate.MatrixNormalRV,
    multivariate.KroneckerNormalRV,
    multivariate.StickBreakingWeightsRV,
    multivariate.ZeroSumNormalRV,
    timeseries.RandomWalkRV,
    timeseries.AutoRegressiveRV,
    mixture.MixtureRV,
    truncated.TruncatedRV,
)


def unnormalised_terms(
    model: pm.Model, terms: dict[Variable, Variable], inputs: Inputs
) -> dict[Variable, Variable]:
    """Integrate out of the prior every variable that can be, and return the terms that are left.

    ``terms`` has the log density of each variable and Potential. A variable can be integrated out
    if its own density is normalised, and no term that is left reads it.
    """
    symbols = {parameter.name: parameter.symbol for parameter in inputs.parameters}
    reads = {variable: set(graph_inputs([term])) for variable, term in terms.items()}
    free = [v for v in model.free_RVs if v in terms]
    normalised = [v for v in free if is_normalised(model, v)]
    hierarchical = {v: terms[v] for v in normalised if len(reads[v] & {*symbols.values()}) > 1}
    invalid = _can_be_invalid(hierarchical, inputs)
    left = dict(terms)
    for variable in reversed(normalised):  # A variable is made after those that it reads.
        is_read = any(symbols[variable.name] in reads[v] for v in left if v is not variable)
        if not is_read and variable not in invalid:
            del left[variable]
    return left


def is_normalised(model: pm.Model, rv: Variable) -> bool:
    """Say whether a variable's density, as it is sampled, is known to integrate to 1."""
    others = [each for each in model.basic_RVs if each is not rv]
    parts = [v for v in ancestors([rv], others) if v not in others and is_distribution(v)]
    if isinstance(rv.owner.op, multivariate._LKJCholeskyCovRV):
        scales = rv.owner.inputs[-1]  # Its density drops any mass that they have below zero.
        if not isinstance(_default_transform(scales.owner.op, scales), LogTransform):
            return False
    return rv in parts and all(_is_known(v.owner.op) for v in parts) and not is_bounded(model, rv)


def _is_known(op: Op) -> bool:
    if base := getattr(op, "core_op", None):
        return _is_known(base)
    if (base := getattr(op, "base_rv_op", None)) and not _is_known(base):
        return False
    is_listed = type(op).__module__ in _FAMILIES or isinstance(op, _OTHERS)
    return is_listed and not isinstance(op, _EXCEPTIONS)


def is_bounded(model: pm.Model, rv: Variable) -> bool:
    """Say whether a variable has a transform other than its own, which may cut off some mass."""
    if (transform := model.rvs_to_transforms[rv]) is None:
        return False
    if (own := _default_transform(rv.owner.op, rv)) is None:
        return not type(transform).__module__.startswith("pymc.dims")
    value = model.rvs_to_values[rv]
    given, usual = ([each.backward(value, *rv.owner.inputs)] for each in (transform, own))
    return not equal_computations(given, usual)


def _can_be_invalid(terms: dict[Variable, Variable], inputs: Inputs) -> set[Variable]:
    """Find the variables whose parents can give them no distribution, as a normal scale can.

    The prior then lacks the mass of those values of the parents.
    """
    conditions = [
        (variable, condition)
        for variable, term in terms.items()
        for node in toposort([term])
        if isinstance(node.op, CheckParameterValue)
        for condition in node.inputs[1:]
    ]
    if not conditions:
        return set()
    function = inputs.function(unchecked([condition for _, condition in conditions]))
    signs, invalid = np.random.default_rng(0).choice([-1, 1], len(inputs.initial)), set()
    opposite = np.where(inputs.discrete, 0, -2 * inputs.initial)
    for shift in (3, -3, 3 * signs, -3 * signs, opposite):
        holds = function(inputs.shifted(shift))
        invalid |= {v for (v, _), held in zip(conditions, holds, strict=True) if not held.all()}
    return invalid

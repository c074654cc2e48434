"""Refuse a model that cannot be fitted with rows held out, whatever the design."""

from collections.abc import Mapping

import numpy as np
import pymc as pm
from pymc.distributions.custom import CustomDistRV, CustomSymbolicDistRV
from pytensor.compile import SharedVariable
from pytensor.graph import Constant, Variable, graph_inputs

from bayescv.backend.graphs import Detacher, running_the_model
from bayescv.backend.masking import unchecked
from bayescv.backend.reading.distributions import is_from_library
from bayescv.backend.reading.layout import Layout
from bayescv.backend.reading.terms import Structure, Term
from bayescv.errors import BayesCVError, named_rows

# Each parameter is kept at thousands of draws, and each value is evaluated at them. Beyond these
# sizes a run would take more memory or time than an ordinary machine has.
_MAX_VALUES = 3_000_000
_MAX_PARAMETERS = 50_000


def refuse_many_values(model: pm.Model) -> None:
    """Refuse too much observed data, before anything is evaluated."""
    size = sum(_size(model.rvs_to_values[rv]) for rv in model.observed_RVs)
    if size > _MAX_VALUES:
        raise BayesCVError(
            f"The model has {size:,} observed values, and the limit is {_MAX_VALUES:,}. Compare "
            "the models on a sample of the rows."
        )


def _size(observed: Variable) -> int:
    """Count the data behind an observed variable, without evaluating anything."""
    leaves = list(graph_inputs([observed]))
    shared = [v.get_value(borrow=True) for v in leaves if isinstance(v, SharedVariable)]
    return max(map(np.size, [*shared, *(v.data for v in leaves if isinstance(v, Constant))]))


def refuse_many_parameters(size: int) -> None:
    """Refuse too long a vector of parameters."""
    if size > _MAX_PARAMETERS:
        raise BayesCVError(
            f"The model has {size:,} parameters, and the limit is {_MAX_PARAMETERS:,}. Integrate "
            "some out, or use fewer groups."
        )


def refuse_mixed_structures(terms: list[Term]) -> None:
    """Refuse a joint likelihood that would be held out beside another response."""
    for term in terms:
        if len(terms) > 1 and term.structure is not Structure.INDEPENDENT:
            raise BayesCVError(
                f"{term.name!r} is one joint likelihood, which cannot be held out together with "
                "other responses. Score one of them, and pass the others as given=; or make each "
                'whole vector a row, with rows="separate".'
            )


def refuse_nan(
    priors: Mapping[Variable, Variable], terms: list[Term], layout: Layout, detach: Detacher
) -> None:
    """Refuse a log density that is NaN wherever it is tried, as NaN in the data makes it."""
    inputs = detach.inputs
    graphs = unchecked([*priors.values(), *(term.density for term in terms)])
    with running_the_model("evaluate its log density"):
        flags = [np.isnan(value) for value in inputs.evaluate(graphs)]
    for shift in (1, -1, 5, -5, 20, -20):
        if any(flag.any() for flag in flags):
            values = inputs.evaluate(graphs, inputs.shifted(shift))
            flags = [flag & np.isnan(value) for flag, value in zip(flags, values, strict=True)]
    names = [*(v.name for v in priors), *(term.name for term in terms)]
    for name, flag in zip(names, flags, strict=True):
        if flag.any():
            rows = layout.rows.get(name, np.empty(0))
            where = ""
            if flag.size == rows.size:
                where = f" at {named_rows(layout.labels[np.unique(rows[flag.ravel()])])}"
            raise BayesCVError(
                f"The log density of {name!r} is NaN{where}. Look for missing or invalid values "
                "in its inputs, and drop or impute them before building the model. If they are "
                "sound, give starting values that suit the data with initval=."
            )


def refuse_own_samplers(
    model: pm.Model, priors: Mapping[Variable, Variable], detach: Detacher
) -> None:
    """Refuse a variable, such as BART's, whose prior is in its step method and not in its density.

    Such a variable can be drawn from, yet its log density is the same everywhere. A flat prior
    cannot be drawn from, and one that the user wrote as a CustomDist is meant to be flat.
    """
    for rv in model.free_RVs:
        op = rv.owner.op
        is_known = is_from_library(op) or isinstance(op, CustomDistRV | CustomSymbolicDistRV)
        if is_known or rv not in priors or model.rvs_to_transforms[rv] is not None:
            continue
        if _is_constant(rv, priors[rv], detach) and _can_be_drawn(rv, detach):
            raise BayesCVError(
                f"{rv.name!r} is a {getattr(op, 'name', None) or type(op).__name__} variable, "
                "which needs its own sampler: its log density is constant, so NUTS would fit it "
                "with no prior. Use a spline or a Gaussian process (pm.gp.HSGP) in its place."
            )


def _is_constant(rv: Variable, density: Variable, detach: Detacher) -> bool:
    inputs = detach.inputs
    direction = np.random.default_rng(0).normal(size=len(inputs.initial)) * inputs.mask([rv.name])
    first, *others = (
        inputs.evaluate(unchecked([density]), inputs.initial + reach * direction)[0]
        for reach in (0, 1, 1e9)
    )
    return all(np.array_equal(first, other) for other in others)


def _can_be_drawn(rv: Variable, detach: Detacher) -> bool:
    try:
        detach.inputs.evaluate(detach([rv]))
    except NotImplementedError:
        return False
    except (TypeError, ValueError):
        pass  # It has a way to draw, which does not work before it is fitted.
    return True

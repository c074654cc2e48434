"""What a response's distribution says about it: its kind, its classes, its censoring."""

from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.censored import CensoredRV
from pymc.distributions.custom import CustomDistRV, CustomSymbolicDistRV
from pytensor.graph import Variable
from pytensor.graph.traversal import toposort
from pytensor.scalar import Clip, Maximum, Minimum
from pytensor.tensor.random import basic as random
from pytensor.tensor.subtensor import Subtensor

from bayescv.backend.graphs import Inputs, is_random
from bayescv.backend.reading.distributions import is_standard, unwrapped
from bayescv.backend.reading.normalisation import tail_probabilities
from bayescv.backend.reading.terms import Structure, Term
from bayescv.records import Response


@dataclass(frozen=True, eq=False)
class Censored:
    """How a variable is censored, on the scale on which it is modelled.

    Attributes
    ----------
    uncensored : Term
        The same term, with the distribution that the response would have without the limits.
    limits : ndarray, shape (elements, 2)
        The lower and upper limit of each element, which may be infinite.
    is_from_outcome : bool
        Whether only the censored rows have a real limit, as in ``where(event, inf, t)``.
    """

    uncensored: Term
    limits: np.ndarray
    is_from_outcome: bool


@dataclass(frozen=True, eq=False)
class Family:
    """Facts about one observed variable.

    Attributes
    ----------
    response : Response
    masses : ndarray of int, shape (elements,)
        1 where the likelihood is a probability, 0 where it is a density, -1 where unknown.
    probabilities : Variable, optional
        For classes: one for each, on the last axis.
    censored : Censored, optional
    """

    response: Response
    masses: np.ndarray
    probabilities: Variable | None = None
    censored: Censored | None = None


def read_family(term: Term, inputs: Inputs) -> Family:
    """Describe an observed variable."""
    rv = term.distribution
    assert rv is not None
    if (probabilities := _class_probabilities(rv, inputs)) is not None:
        count = inputs.shape_of(probabilities)[-1]
        kind = "ordinal" if _is_ordered(probabilities, inputs) else "nominal"
        classes = tuple(map(str, range(count)))
        response = Response(term.name, "binary" if count == 2 else kind, classes)  # type: ignore[arg-type]
        return Family(response, np.ones(len(term.y), int), probabilities)
    is_count = not rv.dtype.startswith("float")
    masses = np.full(len(term.y), int(is_count))
    if term.masses is not None and not is_count:
        masses = term.masses.copy()
        is_count = bool((masses == 1).all() and (term.y == np.round(term.y)).all())
        is_count &= isinstance(rv.owner.op, CustomDistRV)
    if censored := _read_censoring(term, inputs):
        inner = censored.uncensored.distribution
        assert inner is not None
        # An infinite limit turns a count into a float.
        is_count |= "float" not in inner.dtype and bool((term.y == np.round(term.y)).all())
        masses[(censored.limits == term.y).any(axis=1) | is_count] = 1
    elif term.masses is None and not is_count and not term.is_checked:
        masses[(term.y == np.round(term.y)).all(axis=1)] = -1
    response = Response(term.name, "count" if is_count else "continuous", refusal=_joint(term))
    return Family(response, masses, censored=censored)


def _joint(term: Term) -> str | None:
    """Word why a variable whose own density links its rows cannot be predicted by drawing it."""
    assert term.distribution is not None
    if term.structure is not Structure.INDEPENDENT:
        return None
    if term.curve is None or (is_standard(term.distribution) and not term.is_wrapped):
        return None
    try:
        if not term.curve.joins_cells():
            return None
    except Exception:  # A user's code may refuse a value at another row, such as too high a count.
        return None
    return (
        f"The density of {term.name!r} gives each row given others, but a draw from it is a whole "
        "new series, which ignores the values that are known. To predict, give the earlier values "
        "to an ordinary distribution as predictors, or use pm.AR."
    )


def _class_probabilities(rv: Variable, inputs: Inputs) -> Variable | None:
    op = rv.owner.op
    if isinstance(op, random.CategoricalRV):
        (p,) = op.dist_params(rv.owner)
        return pt.broadcast_to(p, (*rv.shape, p.shape[-1]))
    if isinstance(op, random.BinomialRV):
        trials = op.dist_params(rv.owner)[0]
        if trials in inputs.varying(trials) or (inputs.evaluate([trials])[0] != 1).any():
            return None
    if isinstance(op, random.BernoulliRV | random.BinomialRV):
        p = pt.broadcast_to(op.dist_params(rv.owner)[-1], rv.shape)
        return pt.stack([1 - p, p], axis=-1)
    return None


def _is_ordered(probabilities: Variable, inputs: Inputs) -> bool:
    """Recognise ordered classes: each lies between ``edges[..., :-1]`` and ``edges[..., 1:]``."""
    varying, slices = inputs.varying(probabilities), defaultdict(list)
    for node in toposort([probabilities]):
        whole, piece = node.inputs[0], node.outputs[0]
        if isinstance(node.op, Subtensor) and whole in varying and whole.ndim == piece.ndim > 0:
            slices[whole].append(piece)
    return any(
        sum(inputs.shape_of(piece)[-1] == inputs.shape_of(whole)[-1] - 1 for piece in pieces) >= 2
        for whole, pieces in slices.items()
    )


def _read_censoring(term: Term, inputs: Inputs) -> Censored | None:
    """Describe a variable's censoring, unless it has none, or limits that are estimated."""
    rv, y = term.distribution, term.y[:, 0]
    assert rv is not None
    inner, bounds = _without_limits(rv)
    if not bounds:
        return _written_by_hand(term)
    if term.y.shape[1] > 1 or any(bound in inputs.varying(bound) for _, bound in bounds):
        return None
    shape, limits = inputs.shape_of(rv), np.tile([-np.inf, np.inf], (len(y), 1))
    for side, bound in bounds:
        values = np.broadcast_to(inputs.evaluate([bound])[0], shape).ravel()[term.drawn[:, 0]]
        limits[:, side] = (np.maximum, np.minimum)[side](limits[:, side], values)
    try:
        curve = term.curve and term.curve.with_graph(pm.logp(inner, term.curve.symbol))
    except Exception:  # PyMC cannot derive the density of every expression.
        curve = None
    inner = inner if inputs.shape_of(inner) == shape else pt.broadcast_to(inner, shape)
    uncensored = replace(term, distribution=inner, curve=curve)
    return Censored(uncensored, limits, any(_encodes_outcome(each, y) for each in limits.T))


def _without_limits(rv: Variable) -> tuple[Variable, list[tuple[int, Variable]]]:
    """Undo the cutting off of a variable, however it was written. Side 0 is below, and 1 above."""
    op = rv.owner.op
    if isinstance(op, CustomSymbolicDistRV):
        inner, bounds = _without_limits(op.fgraph.bind(rv.owner.inputs)[rv.index])
        return (inner, bounds) if bounds else (rv, [])
    drawn = [v for v in rv.owner.inputs if is_random(v)]
    scalar_op = getattr(op, "scalar_op", None)
    if isinstance(op, CensoredRV) or isinstance(scalar_op, Clip):
        sides = list(enumerate(rv.owner.inputs[1:3]))
    elif isinstance(scalar_op, Maximum | Minimum):
        sides = [(int(isinstance(scalar_op, Minimum)), v) for v in rv.owner.inputs]
    else:
        return unwrapped(rv), []
    if len(set(drawn)) != 1:
        return rv, []
    inner, bounds = _without_limits(drawn[0])
    return inner, bounds + [(side, v) for side, v in sides if v not in drawn]


def _written_by_hand(term: Term) -> Censored | None:
    """Find the rows to which a ``logp`` gives a tail probability, as in ``(1 - event) * log_S``."""
    rv, curve, y = term.distribution, term.curve, term.y[:, 0]
    assert rv is not None
    is_by_hand = isinstance(rv.owner.op, CustomDistRV) or term.is_wrapped
    has_masses = term.masses is not None and (term.masses == 1).any() and term.y.shape[1] == 1
    if curve is None or not is_by_hand or not has_masses:
        return None
    try:
        above, below = (flags[term.positions] for flags in tail_probabilities(curve))
    except Exception:  # A user's code may fail in any way at values that it was not meant for.
        return None
    # Some discrete probabilities are 1 at an end too, but then every row's is.
    if not (above | below).any() or np.all(term.masses == 1):
        return None
    limits = np.column_stack([np.where(below, y, -np.inf), np.where(above, y, np.inf)])
    return Censored(replace(term, curve=None), limits, True)


def _encodes_outcome(limits: np.ndarray, y: np.ndarray) -> bool:
    """Say whether uncensored rows were given a made-up bound, as in ``where(event, inf, t)``."""
    censored = limits == y
    if np.isin(limits[censored], limits[~censored]).all():
        return False
    free, seen = limits[~censored], y[~censored]
    with np.errstate(all="ignore"):
        patterns = (free, free - seen, free / seen)
        return any(np.isclose(each, each[:1], equal_nan=True).all() for each in patterns)

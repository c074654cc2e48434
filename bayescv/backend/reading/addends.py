"""Take the sum off the end of a log density, to find the terms that it was added up from."""

import numpy as np
import pytensor.tensor as pt
from pymc.logprob.utils import CheckParameterValue
from pytensor.graph import Apply, Constant, Variable, vectorize_graph
from pytensor.graph.traversal import toposort
from pytensor.scalar import Add, Cast, Identity, Neg, Sub
from pytensor.scan.op import Scan
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.math import Sum
from pytensor.tensor.shape import SpecifyShape
from pytensor.tensor.subtensor import Subtensor, unflatten_index_variables

from bayescv.backend.graphs import Inputs


def addends(density: Variable, inputs: Inputs) -> list[Variable]:
    """Return arrays whose elements, all taken together, add up to what a density's do."""
    return _behind_a_sum(density, inputs) or [density]


def _behind_a_sum(variable: Variable, inputs: Inputs) -> list[Variable] | None:
    """Return the addends, if only signs, checks and additions lie between a sum and a variable."""
    if (node := variable.owner) is None:
        return None
    op = getattr(node.op, "scalar_op", node.op)
    if isinstance(node.op, Sum):
        return addends(node.inputs[0], inputs)
    if isinstance(op, Identity | Cast | SpecifyShape | DimShuffle):
        return _behind_a_sum(node.inputs[0], inputs)
    if isinstance(op, CheckParameterValue):
        found = _behind_a_sum(node.inputs[0], inputs)
        return found and [node.op(each, *node.inputs[1:]) for each in found]
    if not isinstance(op, Add | Sub | Neg):
        return None
    split = [_behind_a_sum(each, inputs) for each in node.inputs]
    if not any(split) or any(inputs.shape_of(v) != inputs.shape_of(variable) for v in node.inputs):
        return None  # An operand that is broadcast counts more than once.
    is_negated = [isinstance(op, Neg), *[isinstance(op, Sub)] * (len(node.inputs) - 1)]
    operands = zip(node.inputs, split, is_negated, strict=True)
    return [-each if flips else each for v, own, flips in operands for each in own or [v]]


def increments(density: Variable) -> Variable | None:
    """If a density is read from the last state of a loop, return what each state adds to it.

    That is how a forward algorithm ends: in the log of the sum of its last message.
    """
    for node in reversed(list(toposort([density]))):
        if isinstance(node.op, Subtensor) and _takes_last(node):
            states = node.inputs[0]
            # A loop returns its states without the one that it started from.
            if states.owner and isinstance(states.owner.op, Subtensor):
                whole = states.owner.inputs[0]
                is_of_loop = whole.owner and isinstance(whole.owner.op, Scan)
                states = whole if is_of_loop and whole.ndim == states.ndim else states
            totals = vectorize_graph(density, {node.outputs[0]: states})
            return pt.concatenate([totals[:1], totals[1:] - totals[:-1]])
    return None


def _takes_last(node: Apply) -> bool:
    indices = node.inputs[1:]
    if not all(isinstance(each, Constant) for each in indices):
        return False
    key = unflatten_index_variables([each.data for each in indices], node.op.idx_list)
    return len(key) == 1 and np.array_equal(key[0], -1)

"""Weight log densities so that an element of weight zero has no effect at all.

Multiplying by zero is not enough. PyMC checks parameters once for a whole array, so a held-out row
could still veto a point; and zero times an infinite value, or its gradient, is NaN.
"""

from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np
import pytensor.tensor as pt
from pymc.logprob.utils import CheckParameterValue
from pytensor.gradient import zero_grad
from pytensor.graph import Variable
from pytensor.tensor.basic import MakeVector, ScalarFromTensor
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.math import All

from bayescv.backend.graphs import Inputs, editable, rewritten


def unchecked(expressions: Sequence[Variable]) -> list[Variable]:
    """Remove the parameter checks, which turn NaN into -inf and so hide it."""
    graph = editable(expressions)
    for node in graph.toposort():
        if isinstance(node.op, CheckParameterValue):
            graph.replace(node.outputs[0], node.inputs[0])
    return graph.outputs


def checked_by_element(expressions: Sequence[Variable], inputs: Inputs) -> list[Variable]:
    """Make an invalid parameter give -inf for its own elements alone."""
    graph = editable(expressions)
    checks = [node for node in graph.toposort() if isinstance(node.op, CheckParameterValue)]
    parts = [part for node in checks for part in (node.inputs[0], *_conditions(node.inputs[1:]))]
    shapes = iter(inputs.evaluate(unchecked([part.shape for part in parts])))
    for node in checks:
        value, shape = node.inputs[0], tuple(next(shapes))
        for condition in _conditions(node.inputs[1:]):
            valid = _aligned(condition, tuple(next(shapes)), shape)
            value = pt.switch(valid, value, np.array(-np.inf, dtype=value.dtype))
        graph.replace(node.outputs[0], value, import_missing=True)
    return graph.outputs


def _conditions(reduced: Sequence[Variable]) -> Iterator[Variable]:
    """Undo the reductions that collapse arrays of conditions into one flag."""
    for condition in reduced:
        op = condition.owner.op if condition.owner else None
        if isinstance(op, MakeVector | ScalarFromTensor) or (
            isinstance(op, All) and condition.ndim == 0
        ):
            yield from _conditions(condition.owner.inputs)
        else:
            yield pt.as_tensor(condition)


def _aligned(condition: Variable, shape: tuple[int, ...], target: tuple[int, ...]) -> Variable:
    """Reduce a condition until it broadcasts against a density. The rows' axes come first."""
    leading = shape[: len(target)]
    if any(n not in (1, m) for n, m in zip(leading[::-1], target[::-1], strict=False)):
        return condition.all()
    by_element = condition.all(axis=tuple(range(len(target), len(shape))))
    return pt.specify_shape(by_element, leading) if leading else by_element


def weighted_sum(density: Variable, weights: Variable, inputs: Inputs) -> Variable:
    """Sum a density under weights of its own shape, ignoring elements of weight zero."""
    (density,) = rewritten([density], "canonicalize", "stabilize")
    used = weights > 0
    varying = inputs.varying(density)

    @cache
    def guarded(variable: Variable) -> Variable:
        """Copy the element-by-element part of the graph, and cut gradients where they leave it."""
        if variable not in varying or not variable.dtype.startswith("float"):
            return variable
        node = variable.owner
        by_element = variable.broadcastable == density.broadcastable
        if node and by_element and isinstance(node.op, Elemwise) and len(node.outputs) == 1:
            return node.op(*map(guarded, node.inputs))
        return pt.switch(used, variable, zero_grad(variable))

    return pt.switch(used, weights * guarded(density), 0.0).sum()

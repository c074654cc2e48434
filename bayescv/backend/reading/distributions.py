"""Look inside a random variable, to see which distributions it is built from."""

from collections.abc import Iterator

from pymc.distributions.continuous import FlatRV, HalfFlatRV
from pymc.distributions.custom import CustomDistRV, CustomSymbolicDistRV
from pymc.distributions.distribution import DiracDeltaRV, SymbolicRandomVariable
from pymc.distributions.mixture import MixtureRV
from pymc.variational.minibatch_rv import MinibatchRandomVariable
from pytensor.graph import Op, Variable, ancestors
from pytensor.tensor.random.op import RandomVariable


def unwrapped(rv: Variable) -> Variable:
    """Return what is drawn by a variable with ``total_size=``, or a CustomDist with ``dist=``."""
    op = rv.owner.op
    if isinstance(op, MinibatchRandomVariable):
        return unwrapped(rv.owner.inputs[0])
    if isinstance(op, CustomSymbolicDistRV):
        inner = op.fgraph.bind(rv.owner.inputs)[rv.index]
        if is_distribution(inner) and inner.type.ndim == rv.type.ndim:
            return unwrapped(inner)
    return rv


def parts_of(rv: Variable) -> Iterator[Variable]:
    """Yield a variable's distributions: its own, and those that it mixes or censors."""
    return filter(is_distribution, ancestors([rv]))


def is_from_library(op: Op) -> bool:
    """Say whether PyMC or PyTensor wrote a distribution's log density."""
    if base := getattr(op, "base_rv_op", None) or getattr(op, "core_op", None):
        return is_from_library(base)
    is_custom = isinstance(op, CustomDistRV | CustomSymbolicDistRV)
    return not is_custom and type(op).__module__.partition(".")[0] in ("pymc", "pytensor")


def is_derived(rv: Variable) -> bool:
    """Say whether PyMC derives a variable's logp itself, as it does from ``dist=`` alone."""
    return getattr(rv.owner.op, "inline_logprob", False)


def is_by_hand(rv: Variable) -> bool:
    """Say whether the user wrote a variable's logp."""
    return isinstance(rv.owner.op, CustomDistRV | CustomSymbolicDistRV) and not is_derived(rv)


def is_standard(rv: Variable) -> bool:
    """Say whether a variable is made of PyMC's distributions, in a way that keeps its total 1."""
    ops = [part.owner.op for part in parts_of(rv)]
    # At the point, Mixture adds the other components' densities to the point's probability.
    adds_unlike = "float" in rv.dtype and all(
        any(isinstance(op, kind) for op in ops) for kind in (MixtureRV, DiracDeltaRV)
    )
    is_flat = any(isinstance(op, FlatRV | HalfFlatRV) for op in ops)
    return bool(ops) and all(map(is_from_library, ops)) and not adds_unlike and not is_flat


def is_distribution(variable: Variable) -> bool:
    """Say whether a variable is the draw of a random operation."""
    node = variable.owner
    is_random = node and isinstance(node.op, RandomVariable | SymbolicRandomVariable)
    return bool(is_random) and hasattr(variable, "dtype")

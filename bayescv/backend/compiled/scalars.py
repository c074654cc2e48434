"""Write PyTensor's operations on single numbers in LLVM's language.

Whatever its type in memory, a number is worked on as a double or as a 64-bit integer.
"""

from collections.abc import Callable, Sequence
from functools import cache, reduce
from typing import Any

import numpy as np
import pytensor.scalar as ps
from llvmlite import binding, ir
from numba.core.cgutils import get_or_insert_function
from numba.extending import get_cython_function_address
from pytensor.graph import Constant, Variable
from pytensor.graph.traversal import toposort
from pytensor.tensor.math import MulWithoutZeros
from scipy.special import cython_special

DOUBLE, INTEGER, POINTER = ir.DoubleType(), ir.IntType(64), ir.PointerType()
IN_MEMORY = {
    "float64": DOUBLE,
    "float32": ir.FloatType(),
    "bool": ir.IntType(8),
    **{f"{kind}{bits}": ir.IntType(bits) for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
}

# The instruction for doubles, and the one for integers, if there is one.
_INSTRUCTIONS = {
    ps.Add: ("fadd", "add"),
    ps.Sub: ("fsub", "sub"),
    ps.Mul: ("fmul", "mul"),
    ps.TrueDiv: ("fdiv", ""),
    ps.AND: ("", "and_"),
    ps.OR: ("", "or_"),
    ps.XOR: ("", "xor"),
}
_COMPARISONS = {ps.LT: "<", ps.LE: "<=", ps.GT: ">", ps.GE: ">=", ps.EQ: "==", ps.NEQ: "!="}
# Functions of doubles that LLVM, or the C library, has.
_FUNCTIONS = {
    ps.Abs: "llvm.fabs.f64",
    ps.Ceil: "llvm.ceil.f64",
    ps.Cos: "llvm.cos.f64",
    ps.Exp: "llvm.exp.f64",
    ps.Floor: "llvm.floor.f64",
    ps.Log: "llvm.log.f64",
    ps.Pow: "llvm.pow.f64",
    ps.Sin: "llvm.sin.f64",
    ps.Sqrt: "llvm.sqrt.f64",
    ps.Erf: "erf",
    ps.Erfc: "erfc",
    ps.Expm1: "expm1",
    ps.Tanh: "tanh",
}
# SciPy's functions of one double, by the names under which it offers them to compiled code.
_SPECIAL = {
    ps.Erfcx: "__pyx_fuse_1erfcx",
    ps.Gamma: "__pyx_fuse_1gamma",
    ps.GammaLn: "gammaln",
    ps.Psi: "__pyx_fuse_1psi",
}


def _log1p(x: Variable) -> Variable:
    """Take the log of 1 + x, and add back what that sum rounded off.

    This is as accurate as the C library's function, and a logistic regression takes half as long.
    """
    rounded = 1 + x
    lost = (x - (rounded - 1)) / rounded
    return ps.log(rounded) + ps.switch(ps.isnan(lost), 0, lost)


# Operations that are written in terms of the others. The sigmoid and the softplus share an
# exponential, which LLVM then computes once for a logistic regression and its gradient.
_FORMULAS: dict[type, Callable[..., Variable]] = {
    ps.Clip: lambda x, low, high: ps.switch(x < low, low, ps.switch(x > high, high, x)),
    ps.IsInf: lambda x: ps.eq(x, np.inf) | ps.eq(x, -np.inf),
    ps.IsNan: lambda x: ps.neq(x, x),
    ps.Log1mexp: lambda x: ps.switch(x < np.log(0.5), ps.log1p(-ps.exp(x)), ps.log(-ps.expm1(x))),
    ps.Log1p: _log1p,
    ps.Maximum: lambda x, y: ps.switch((x > y) | ps.isnan(x), x, y),
    ps.Minimum: lambda x, y: ps.switch((x < y) | ps.isnan(x), x, y),
    MulWithoutZeros: lambda x, y: ps.switch(ps.eq(x, 0), y, ps.switch(ps.eq(y, 0), x, x * y)),
    ps.Neg: lambda x: -1 * x,
    ps.Reciprocal: lambda x: np.float64(1) / x,
    ps.Second: lambda _, y: y,
    ps.Sigmoid: lambda x: ps.switch(x >= 0, 1, ps.exp(-abs(x))) / (1 + ps.exp(-abs(x))),
    ps.Sign: lambda x: ps.switch(x > 0, 1, ps.switch(x < 0, -1, x)),
    ps.Softplus: lambda x: ps.maximum(x, 0) + ps.log1p(ps.exp(-abs(x))),
    ps.Sqr: lambda x: x * x,
}
_OTHERS = (ps.Cast, ps.Identity, ps.Invert, ps.Switch)


def can_write(op: ps.ScalarOp, dtype: str) -> bool:
    """Say whether ``write`` knows an operation with a result of some type."""
    kind, is_float = type(op), dtype.startswith("float")
    if dtype not in IN_MEMORY:
        return False
    if kind is ps.Composite:
        inner = (can_write(node.op, node.outputs[0].dtype) for node in toposort(op.outputs))
        return len(op.outputs) == 1 and all(inner)
    if kind in _FUNCTIONS or kind in _SPECIAL:
        return is_float
    if kind in _INSTRUCTIONS:
        return bool(_INSTRUCTIONS[kind][not is_float])
    return kind in _COMPARISONS or kind in _FORMULAS or kind in _OTHERS


def write(
    builder: ir.IRBuilder, op: ps.ScalarOp, values: Sequence[ir.Value], dtype: str
) -> ir.Value:
    """Apply an operation, and round its result to a type."""
    result = _apply(builder, op, values, dtype)
    return from_memory(builder, to_memory(builder, result, dtype), dtype)


def _apply(
    builder: ir.IRBuilder, op: ps.ScalarOp, values: Sequence[ir.Value], dtype: str
) -> ir.Value:
    kind: Any = type(op)
    if kind in (ps.Cast, ps.Identity):
        return values[0]
    if kind is ps.Composite:
        return _write_graph(builder, op.inputs, op.outputs[0], values)
    if kind is ps.Invert:
        return builder.xor(values[0], INTEGER(1 if dtype == "bool" else -1))
    if kind is ps.Switch:
        return builder.select(_is_true(builder, values[0]), *_alike(builder, values[1:], dtype))
    values = _alike(builder, values, dtype)
    is_float = values[0].type == DOUBLE
    if kind in _FORMULAS:
        return _write_graph(builder, *_formula(kind, len(values), is_float=is_float), values)
    if kind in _INSTRUCTIONS:
        return reduce(getattr(builder, _INSTRUCTIONS[kind][not is_float]), values)
    if kind in _COMPARISONS:
        # NaN is unequal to everything, and fails every other comparison.
        of_floats = builder.fcmp_unordered if kind is ps.NEQ else builder.fcmp_ordered
        compare = of_floats if is_float else builder.icmp_signed
        return builder.zext(compare(_COMPARISONS[kind], *values), INTEGER)
    if kind in _FUNCTIONS:
        return _call(builder, _FUNCTIONS[kind], values, DOUBLE)
    # Cython adds a flag to the arguments.
    return _call(builder, _symbol_for(_SPECIAL[kind]), [*values, ir.IntType(32)(1)], DOUBLE)


@cache
def _formula(kind: type, count: int, *, is_float: bool) -> tuple[list[Variable], Variable]:
    inputs = [(ps.float64 if is_float else ps.int64)() for _ in range(count)]
    return inputs, _FORMULAS[kind](*inputs)


def _write_graph(
    builder: ir.IRBuilder, inputs: Sequence[Variable], output: Variable, values: Sequence[ir.Value]
) -> ir.Value:
    known = dict(zip(inputs, values, strict=True))

    def value_of(variable: Variable) -> ir.Value:
        if not isinstance(variable, Constant):
            return known[variable]
        is_float = variable.dtype.startswith("float")
        return DOUBLE(float(variable.data)) if is_float else INTEGER(int(variable.data))

    for node in toposort([output]):
        (result,) = node.outputs
        known[result] = write(builder, node.op, list(map(value_of, node.inputs)), result.dtype)
    return value_of(output)


@cache
def _symbol_for(special: str) -> str:
    """Make one of SciPy's functions known to LLVM, and return its name there."""
    name = f"scipy.special.{special}"
    binding.add_symbol(name, get_cython_function_address(cython_special.__name__, special))
    return name


def _call(builder: ir.IRBuilder, name: str, values: Sequence[ir.Value], to: ir.Type) -> ir.Value:
    signature = ir.FunctionType(to, [value.type for value in values])
    function = get_or_insert_function(builder.module, signature, name)
    function.attributes.add("readnone")
    function.attributes.add("nounwind")
    return builder.call(function, values)


def _alike(builder: ir.IRBuilder, values: Sequence[ir.Value], dtype: str) -> list[ir.Value]:
    """Make doubles of all the values, if any of them is one or the result will be."""
    if dtype.startswith("float") or any(value.type == DOUBLE for value in values):
        return [v if v.type == DOUBLE else builder.sitofp(v, DOUBLE) for v in values]
    return list(values)


def _is_true(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
    compare = builder.fcmp_unordered if value.type == DOUBLE else builder.icmp_signed
    return compare("!=", value, value.type(0))


def to_memory(builder: ir.IRBuilder, value: ir.Value, dtype: str) -> ir.Value:
    """Convert a number to the form in which an array of some type holds it."""
    if dtype == "bool":
        return builder.zext(_is_true(builder, value), IN_MEMORY[dtype])
    if dtype.startswith("float"):
        return builder.fptrunc(*_alike(builder, [value], dtype), IN_MEMORY[dtype])
    if value.type == DOUBLE:
        value = _call(builder, "llvm.fptosi.sat.i64.f64", [value], INTEGER)
    return builder.trunc(value, IN_MEMORY[dtype])


def from_memory(builder: ir.IRBuilder, value: ir.Value, dtype: str) -> ir.Value:
    """Convert an element of an array to a double or a 64-bit integer."""
    if dtype.startswith("float"):
        return builder.fpext(value, DOUBLE)
    return (builder.sext if dtype.startswith("int") else builder.zext)(value, INTEGER)

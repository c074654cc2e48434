"""Digest graphs together with the Python code that they call, alike in every process.

Pickling will not do. It stores an importable function by its name alone, so an edit goes unseen,
and a notebook's function with the name of its cell, which changes at each restart.
"""

import hashlib
import site
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from numbers import Number
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import pandas as pd
from pytensor.compile.ops import FromFunctionOp
from pytensor.graph import Constant, Op, Variable
from pytensor.graph.op import HasInnerGraph
from pytensor.graph.type import Type
from scipy import sparse

_LIBRARIES = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
# What Python notes on a class: where it was written, and whether it has been pickled yet.
_BOOKKEEPING = ("__module__", "__firstlineno__", "__slotnames__")


def digest(value: Any) -> str:
    """Digest a value and all that it holds. Installed libraries count by name, not by content."""
    checksum = hashlib.sha256()
    # Each object is kept, so that its id cannot pass to another.
    seen: dict[int, tuple[int, Any]] = {}
    waiting = [value]
    while waiting:
        item = waiting.pop()
        if isinstance(item, bytes):
            checksum.update(b"%d:%b" % (len(item), item))
        elif isinstance(item, Number | str | slice | np.generic | None):
            waiting.append(repr(item).encode())
        elif id(item) in seen:
            waiting.append(f"same as {seen[id(item)][0]}")
        else:
            # Whether two equal tuples, operations or types are one object is an accident.
            if not isinstance(item, tuple | Op | Type):
                seen[id(item)] = len(seen), item
            parts = list(_parts(item))
            waiting += [*parts, len(parts), type(item).__qualname__]
    return checksum.hexdigest()


def _parts(item: Any) -> Iterator[Any]:
    """Yield what an object is made of."""
    if isinstance(item, np.ndarray):
        content = item.ravel().tolist() if item.dtype.hasobject else item.tobytes()
        yield from (item.dtype.str, item.shape, content)
    elif isinstance(item, pd.DataFrame | pd.Series):
        yield from (item.to_numpy(), *(axis.to_numpy() for axis in item.axes))
    elif sparse.issparse(item):
        yield from (item.shape, *sparse.find(item))
    elif isinstance(item, list | tuple):
        yield from item
    elif isinstance(item, set | frozenset):
        yield from sorted(map(digest, item))
    elif isinstance(item, Mapping):
        yield from item.items()
    elif isinstance(item, Variable):
        yield from (item.type, item.data if isinstance(item, Constant) else item.name)
        if item.owner:
            yield from (item.owner.op, item.index, *item.owner.inputs)
    elif isinstance(item, Type):
        yield from (getattr(item, name, None) for name in ("dtype", "shape"))
    elif isinstance(item, Op):
        yield from _parts_of_op(item)
    else:
        yield from _parts_of_code(item)


def _parts_of_op(op: Op) -> Iterator[Any]:
    yield type(op)
    # PyTensor's own operations keep caches among their attributes, so only their settings count.
    yield [getattr(op, name) for name in getattr(op, "__props__", None) or ()]
    if isinstance(op, HasInnerGraph):
        yield from (list(op.inner_inputs), list(op.inner_outputs))
    elif isinstance(op, FromFunctionOp) or not is_installed(type(op)):
        yield vars(op)


def _parts_of_code(item: Any) -> Iterator[Any]:
    if isinstance(item, CodeType):
        yield from (item.co_code, item.co_consts, item.co_names)
    elif isinstance(item, FunctionType):
        yield from _parts_of_function(item)
    elif isinstance(item, MethodType):
        yield from (item.__func__, item.__self__)
    elif isinstance(item, partial):
        yield from (item.func, item.args, item.keywords)
    elif isinstance(item, type):
        yield item.__qualname__
        if not is_installed(item):
            yield item.__bases__
            yield {name: each for name, each in vars(item).items() if name not in _BOOKKEEPING}
    elif isinstance(item, ModuleType):
        yield item.__name__
    elif isinstance(item, property):
        yield item.fget
    elif not is_installed(type(item)):
        yield from (type(item), getattr(item, "__dict__", None))
    else:
        # A decorator, such as Numba's or ``staticmethod``, leaves the user's function here.
        yield from (getattr(item, name, None) for name in ("__name__", "__wrapped__"))


def _parts_of_function(function: FunctionType) -> Iterator[Any]:
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # The variable has not been assigned.
            yield cell.cell_contents
    if function.__code__.co_filename.startswith(_LIBRARIES):
        yield function.__qualname__
        return
    yield from (function.__code__, function.__defaults__, function.__kwdefaults__)
    names = sorted(_names(function.__code__))
    used = [function.__globals__[name] for name in names if name in function.__globals__]
    yield used
    for module in used:
        if isinstance(module, ModuleType) and not _is_library(module):
            yield [vars(module)[name] for name in names if name in vars(module)]


def _names(code: CodeType) -> set[str]:
    """Return the globals and attributes that some code mentions, in nested functions too."""
    nested = (_names(each) for each in code.co_consts if isinstance(each, CodeType))
    return set(code.co_names).union(*nested)


def is_installed(kind: type) -> bool:
    """Say whether a class comes from a library. Each ``CustomDist`` makes one that does not."""
    module = sys.modules.get(kind.__module__)
    if module is None or not _is_library(module):
        return False
    return not issubclass(kind, Op) or getattr(module, kind.__name__, None) is kind


def _is_library(module: ModuleType) -> bool:
    is_built_in = module.__name__ in sys.builtin_module_names
    return is_built_in or (getattr(module, "__file__", None) or "").startswith(_LIBRARIES)

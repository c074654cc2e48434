"""List the numbers that a function put into a model, so that two builds can be compared."""

import copy
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.distributions.custom import CustomDistRV
from pytensor.compile import SharedVariable
from pytensor.graph import Constant, Variable, ancestors, graph_inputs
from pytensor.graph.op import HasInnerGraph
from pytensor.graph.traversal import toposort
from pytensor.scalar import Cast

from bayescv.backend.graphs import Interpreted, is_generator, like

Place = tuple[str, int]
"""The name of a model's variable, and a position among the arrays that define it."""


@dataclass(frozen=True, eq=False)
class Arrays:
    """The arrays of one model, each under a place that is the same in every build.

    Attributes
    ----------
    variables, values : dict
        By place.
    structure : dict
        For each of the model's variables, its shape and the operations that define it.
    enclosed : dict
        For each, the numbers inside its own code, such as a ``logp`` function's.
    """

    variables: dict[Place, Variable]
    values: dict[Place, np.ndarray]
    structure: dict[str, tuple]
    enclosed: dict[str, list[bytes]]

    def restructured(self, other: "Arrays") -> list[str]:
        """Name the variables that differ from another build's in more than their numbers."""
        names = dict.fromkeys([*self.structure, *other.structure])
        return [name for name in names if self.structure.get(name) != other.structure.get(name)]

    def differing(self, *others: "Arrays") -> dict[Place, np.ndarray]:
        """Flag, by place, the numbers that differ in any of some builds of the same structure."""
        found: dict[Place, np.ndarray] = {}
        for other in others:
            for at, value in self.values.items():
                if (flags := moved(value, other.values[at])).any():
                    found[at] = found.get(at, False) | flags
        return found


def moved(old: np.ndarray, new: np.ndarray) -> np.ndarray:
    """Flag the numbers that differ by more than the rounding of a sum taken in another order."""
    if old.dtype.kind != "f" and new.dtype.kind != "f":
        return np.asarray(old != new)
    size = np.abs(old[np.isfinite(old)], dtype=float)
    return ~np.isclose(old, new, 1e-11, 1e-11 * np.median(size) if size.size else 0, True)


def arrays_of(model: pm.Model, ignored: Collection[Variable] = ()) -> Arrays:
    """Walk the definition of each variable, as far as the other variables that it uses."""
    arrays, named = Arrays({}, {}, {}, {}), {*model.basic_RVs, *model.deterministics}
    for root in [*model.basic_RVs, *model.potentials, *model.deterministics]:
        roots = [root, model.rvs_to_values[root]] if root in model.observed_RVs else [root]
        summaries = _summaries(roots, named - {root})
        ends = {*named, *summaries} - {root}
        steps: list[object] = []
        found = []
        for variable in ancestors(roots, blockers=ends):
            value = None if variable in ignored else _value(variable, summaries)
            if value is not None:
                steps.append(value.shape)
                found.append((variable, value))
            # A number is cast or not according to its own type, which its value decides.
            elif variable.owner and not _is_cast(variable):
                steps.append(variable.name if variable in ends else str(variable.owner.op))
        for position, (variable, value) in enumerate(found):
            arrays.variables[root.name, position] = variable
            arrays.values[root.name, position] = value
        dims = model.named_vars_to_dims.get(root.name, ())
        lengths = [len(model.coords.get(dim) or ()) for dim in dims]
        arrays.structure[root.name] = (root.type.shape, lengths, steps)
        arrays.enclosed[root.name] = list(_enclosed(model, root, ends))
    return arrays


def _is_cast(variable: Variable) -> bool:
    return isinstance(getattr(variable.owner.op, "scalar_op", None), Cast)


def _value(variable: Variable, summaries: Collection[Variable] = ()) -> np.ndarray | None:
    if variable in summaries:
        return Interpreted([], [variable])()[0]
    value = variable.data if isinstance(variable, Constant) else None
    if isinstance(variable, SharedVariable):
        value = variable.get_value(borrow=True)
    return value if isinstance(value, np.ndarray) else None


def _summaries(roots: list[Variable], others: set[Variable]) -> set[Variable]:
    """Find single numbers that the graph computes from arrays alone, such as ``y.std()``."""
    found = set()
    for variable in ancestors(roots, blockers=others):
        is_number = isinstance(variable.type, pt.TensorType) and not variable.ndim
        if is_number and variable.owner and "float" in variable.dtype:
            leaves = list(graph_inputs([variable]))
            sizes = [value.size for value in map(_value, leaves) if value is not None]
            if not any(map(is_generator, leaves)) and max(sizes, default=0) > 1:
                found.add(variable)
    return found


def _enclosed(model: pm.Model, root: Variable, ends: set[Variable]) -> Iterator[bytes]:
    """Yield the numbers that reach a variable's density without being among its arguments."""
    own = [v for v in ancestors([root], blockers=ends) if v.owner and v not in ends]
    ops = dict.fromkeys(v.owner.op for v in own)
    graphs = [g for op in ops if isinstance(op, HasInnerGraph) for g in op.inner_outputs]
    if isinstance(root.type, pt.TensorType) and root in model.rvs_to_values:
        if transform := model.rvs_to_transforms[root]:
            graphs.append(transform.backward(model.rvs_to_values[root], *root.owner.inputs))
        if isinstance(root.owner.op, CustomDistRV):
            graphs.append(pm.logp(root, root.type(), warn_rvs=False))
    outside = {*own, *ends, *(v for each in own for v in each.owner.inputs)}
    for variable in ancestors(graphs, blockers=outside):
        value = None if variable in outside else _value(variable)
        if value is not None and value.dtype.kind == "f":
            yield value.tobytes()


def as_input(name: str, value: np.ndarray, dtype: type = float) -> SharedVariable:
    """Make a variable whose value each fold can replace."""
    array: np.ndarray = np.array(value, dtype)
    return pytensor.shared(array, name, shape=array.shape)


def with_inputs(model: pm.Model, inputs: Mapping[Variable, Variable]) -> pm.Model:
    """Copy a model, with some of its arrays replaced.

    PyMC's own ``clone_model`` refuses a model that has initial values.
    """
    new = {old: like(old, each) for old, each in inputs.items()}
    starts = [v for v in model.rvs_to_initial_values.values() if isinstance(v, Variable)]
    roots = [*model.named_vars.values(), *model.rvs_to_values.values(), *starts]
    for node in toposort(roots, blockers=inputs):
        if node.outputs[0] not in inputs and any(each in new for each in node.inputs):
            remade = node.clone_with_new_inputs([new.get(v, v) for v in node.inputs], strict=False)
            for old, output in zip(node.outputs, remade.outputs, strict=True):
                output.name, output.tag, new[old] = old.name, copy.copy(old.tag), output

    def swapped(item: object) -> object:
        return new.get(item, item) if isinstance(item, Variable) else item

    copied = object.__new__(type(model))
    for name, held in vars(model).items():
        if isinstance(held, dict):
            held = {swapped(key): swapped(value) for key, value in held.items()}
        elif isinstance(held, list):
            held = list(map(swapped, held))
        if name != "_cache":
            vars(copied)[name] = held
    return copied

"""A graph as simple steps on arrays whose places in memory are fixed beforehand."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from math import prod
from typing import Protocol, Self, runtime_checkable

import numpy as np
from numpy.lib.stride_tricks import as_strided
from pytensor.scalar import ScalarOp

Shape = tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Buffer:
    """A block of memory. A constant has its ``content`` already; any other is working space."""

    dtype: str
    size: int
    content: np.ndarray | None = None


@dataclass(frozen=True)
class View:
    """An array in a buffer, as in NumPy, but with its offset and strides counted in elements.

    If it has an ``index``, that array gives a further offset for each element.
    """

    buffer: Buffer
    offset: int
    shape: Shape
    strides: Shape
    index: "View | None" = None

    @classmethod
    def empty(cls, shape: Shape, dtype: str, *, in_c_order: bool = False) -> Self:
        """Make a new array, by default laid out in the order in which loops will run over it."""
        order = range(len(shape)) if in_c_order else _loop_order(shape)
        strides, step = [0] * len(shape), 1
        for axis in reversed(order):
            strides[axis], step = (step if shape[axis] > 1 else 0), step * shape[axis]
        return cls(Buffer(dtype, prod(shape)), 0, tuple(shape), tuple(strides))

    @classmethod
    def constant(cls, values: np.ndarray, *, in_c_order: bool = False) -> Self:
        """Make an array of some values, which are copied only if they are laid out otherwise."""
        view = cls.empty(values.shape, values.dtype.name, in_c_order=in_c_order)
        ordered = values if in_c_order else values.transpose(_loop_order(values.shape))
        content = np.require(ordered, view.dtype, ["C", "ALIGNED"]).ravel()
        return replace(view, buffer=replace(view.buffer, content=content))

    @property
    def dtype(self) -> str:
        """The type of the elements."""
        return self.buffer.dtype

    @property
    def value(self) -> np.ndarray | None:
        """The values, if it is a constant."""
        if self.buffer.content is None or self.index:
            return None
        return self.within(self.buffer.content)

    @property
    def positions(self) -> np.ndarray:
        """The position of each element in the buffer."""
        return self.within(np.arange(self.buffer.size))

    def within(self, memory: np.ndarray) -> np.ndarray:
        """Return this view of a flat array, which stands for the buffer."""
        strides = [stride * memory.itemsize for stride in self.strides]
        return as_strided(memory[self.offset :], self.shape, strides)

    def rearranged(self, function: Callable[[np.ndarray], np.ndarray]) -> Self:
        """Apply a NumPy function that returns a view, such as a transpose, and reads no element."""
        before = as_strided(np.empty(1, np.int8), self.shape, self.strides)
        after = function(before)
        strides = tuple(s if n > 1 else 0 for s, n in zip(after.strides, after.shape, strict=True))
        offset = self.offset + after.ctypes.data - before.ctypes.data
        return replace(self, offset=offset, shape=after.shape, strides=strides)

    def in_loops(self, shape: Shape) -> "View":
        """Broadcast to a shape, and keep one axis for each loop over that, outermost first."""
        whole = self.rearranged(lambda array: np.broadcast_to(array, shape))
        axes = [axis for axis in _loop_order(shape) if shape[axis] != 1]
        return View(
            self.buffer,
            self.offset,
            tuple(shape[axis] for axis in axes),
            tuple(whole.strides[axis] for axis in axes),
            self.index and self.index.in_loops(shape),
        )


def _loop_order(shape: Shape) -> list[int]:
    """Put the longest axis innermost, where the processor does several elements at once."""
    return sorted(range(len(shape)), key=shape.__getitem__)


@dataclass(eq=False)
class Step:
    """For each element, ``target = op(*reads)``. The views are in the order of their loops.

    Attributes
    ----------
    fold
        If given, the result is combined with what the target holds, as in a sum.
    trail
        Where to keep each value that the target then takes, as in a cumulative sum.
    """

    target: View
    op: ScalarOp
    reads: Sequence[View]
    fold: ScalarOp | None = None
    trail: View | None = None
    stage: int = 0

    @property
    def is_indexed(self) -> bool:
        """Whether it reads or writes through an index, and so takes one element at a time."""
        return any(view.index for view in (self.target, *self.reads))


class CompiledRoutine(Protocol):
    """A C function of a table, which has the address and then the shape of each array."""

    address: int


@runtime_checkable
class PythonRoutine(Protocol):
    """A routine that is called from Python, as one must be that draws random numbers."""

    def bind(
        self, arrays: Sequence[np.ndarray], table: np.ndarray, rng: np.random.Generator
    ) -> Callable[[], None]:
        """Return a function that fills the last arrays from the first, and raises if it cannot."""


Routine = CompiledRoutine | PythonRoutine


@dataclass(eq=False)
class Call:
    """A call to a routine. Its arrays are in C order."""

    routine: Routine
    reads: Sequence[View]
    targets: Sequence[View]
    stage: int = 0


@dataclass
class Program:
    """Steps and calls, in stages, each of which needs only the stages before it.

    Steps of one stage and shape share their loops. So a step can be in the same stage as one whose
    result it reads element by element, and that result need never be stored. Indexed steps have
    loops of their own, or they would hold all the others to one element at a time.

    Attributes
    ----------
    failed : View, optional
        A flag that steps may raise, after which the program's results mean nothing.
    """

    failed: View | None = None
    _work: list[Step | Call] = field(default_factory=list)
    _writers: dict[Buffer, list[Step | Call]] = field(default_factory=dict)
    _readers: dict[Buffer, list[tuple[Step | Call, View]]] = field(default_factory=dict)

    def add(self, work: Step | Call, *, is_update: bool = False) -> None:
        """Add work at the first stage that it can have. An update waits for earlier writes."""
        if isinstance(work, Call):
            targets = list(work.targets)
        elif 0 in work.target.shape:
            return
        else:
            targets = [work.target, *([work.trail] if work.trail else [])]
        needs = [(view.buffer, view) for view in work.reads]
        needs += [(view.index.buffer, view) for view in (*work.reads, *targets) if view.index]
        for buffer, read in needs:
            self._readers.setdefault(buffer, []).append((work, read))
            for writer in self._writers.get(buffer, ()):
                work.stage = max(work.stage, writer.stage + self._gap(writer, work, read))
        for target in targets:
            earlier = self._writers.setdefault(target.buffer, [])
            if is_update:
                work.stage = max([work.stage, *(writer.stage + 1 for writer in earlier)])
            earlier.append(work)
        self._work.append(work)

    def _gap(self, writer: Step | Call, reader: Step | Call, read: View) -> int:
        """Return 0 if a reader can take each element as soon as it is computed, and otherwise 1."""
        if isinstance(writer, Call) or isinstance(reader, Call):
            return 1
        if writer.is_indexed != reader.is_indexed:
            return 1
        return int(writer.target != read or len(self._writers[read.buffer]) > 1)

    def is_stored(self, step: Step) -> bool:
        """Say whether a step's result is needed outside its own loops."""
        readers = self._readers.get(step.target.buffer)
        return not readers or any(reader.stage != step.stage for reader, _ in readers)

    def schedule(self) -> list[list[Step] | Call]:
        """Return the work in order, with the steps that share their loops in one list."""
        # A step that could wait joins its first reader's loops, to save storing its result.
        for step in reversed(self._work):
            if isinstance(step, Step) and not step.fold:
                readers = self._readers.get(step.target.buffer, ())
                gaps = [(each.stage, self._gap(step, each, read)) for each, read in readers]
                latest = min((stage - gap for stage, gap in gaps), default=step.stage)
                if (latest, 0) in gaps:
                    step.stage = latest
        groups: dict[object, list[Step] | Call] = {}
        for work in sorted(self._work, key=lambda each: each.stage):
            if isinstance(work, Call):
                groups[work] = work
            else:
                steps = groups.setdefault((work.stage, work.target.shape, work.is_indexed), [])
                assert isinstance(steps, list)
                steps.append(work)
        return list(groups.values())

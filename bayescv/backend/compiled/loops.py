"""Write a program in LLVM's language, as a function of one table of integers.

Every address, length and stride is read from the table. So the code depends on the form of a model,
and not on its data, its priors' numbers or how many rows it has.
"""

from collections.abc import Sequence
from contextlib import ExitStack

import pytensor.scalar as ps
from llvmlite import ir
from numba.core.cgutils import alloca_once_value, for_range

from bayescv.backend.compiled.program import Call, Program, Step, View
from bayescv.backend.compiled.scalars import (
    DOUBLE,
    IN_MEMORY,
    INTEGER,
    POINTER,
    from_memory,
    to_memory,
    write,
)

RUN = ir.FunctionType(INTEGER, [POINTER])
"""The type of a program, and of a routine. It takes a table, and returns 0 unless it fails."""

Entry = int | View | Call
"""What a table holds: a number, the address of an array, or that of the routine of a call."""


def write_program(program: Program) -> tuple[ir.Module, list[Entry]]:
    """Return a module with the function ``run``, and the entries of the table that it takes."""
    function = ir.Function(ir.Module(), RUN, "run")
    builder, (table,) = ir.IRBuilder(function.append_basic_block()), function.args
    entries: list[Entry] = []

    def place_of(*more: Entry) -> ir.Value:
        entries.extend(more)
        return builder.gep(table, [INTEGER(len(entries) - len(more))], source_etype=INTEGER)

    for work in program.schedule():
        if isinstance(work, Call):
            arrays: list[Entry] = []
            for view in (*work.reads, *work.targets):
                arrays += [view, *view.shape]
            routine = builder.load(place_of(work), typ=RUN.as_pointer())
            status = builder.call(routine, [place_of(*arrays)])
            with builder.if_then(builder.icmp_signed("!=", status, INTEGER(0)), likely=False):
                builder.ret(status)
        else:
            loops = _Loops(function.module, work, [s for s in work if program.is_stored(s)])
            arguments = [
                builder.load(place_of(entry), typ=argument.type)
                for entry, argument in zip(loops.entries, loops.function.args, strict=True)
            ]
            builder.call(loops.function, arguments)
    if program.failed:
        flag = builder.load(
            builder.load(place_of(program.failed), typ=POINTER), typ=IN_MEMORY["bool"]
        )
        builder.ret(from_memory(builder, flag, "bool"))
    else:
        builder.ret(INTEGER(0))
    return function.module, entries


class _Loops:
    """A function that does some steps in one nest of loops. ``entries`` are its arguments.

    It is a function of its own so that it can promise that its arrays do not overlap, which lets
    LLVM work on several elements at once.
    """

    def __init__(self, module: ir.Module, steps: Sequence[Step], stored: Sequence[Step]) -> None:
        self._steps, self._stored, shape = steps, stored, steps[0].target.shape
        made = {step.target for step in steps}
        reads = [view for step in steps for view in step.reads if view not in made]
        targets = [view for step in stored for view in (step.target, step.trail) if view]
        indices = [view.index for view in (*reads, *targets) if view.index]
        self._reads = list(dict.fromkeys(reads))
        views = list(dict.fromkeys([*reads, *targets, *indices]))
        # Strides of 0 and 1 are written into the code, since they make for much quicker loops.
        strides = [stride for view in views for stride in view.strides if stride not in (0, 1)]
        self.entries: list[Entry] = [*views, *shape, *strides]
        types = [POINTER if isinstance(entry, View) else INTEGER for entry in self.entries]
        name = module.get_unique_name("loops")
        self.function = ir.Function(module, ir.FunctionType(ir.VoidType(), types), name)
        self.function.linkage = "internal"
        self.function.attributes.add("noinline")
        self._builder = ir.IRBuilder(self.function.append_basic_block())
        arguments = iter(self.function.args)
        self._starts = {view: next(arguments) for view in views}
        for start in self._starts.values():
            start.add_attribute("noalias")
        lengths = [next(arguments) for _ in shape]
        self._strides = {
            view: [INTEGER(s) if s in (0, 1) else next(arguments) for s in view.strides]
            for view in views
        }
        self._counters: list[ir.Value] = []
        with ExitStack() as outer:
            for length in lengths[:-1]:
                self._counters.append(outer.enter_context(for_range(self._builder, length)).index)
            self._write_innermost(lengths[-1] if lengths else None)
        self._builder.ret_void()

    def _write_innermost(self, length: ir.Value | None) -> None:
        """Whatever stays in one place throughout the loop is read before it, and stored after."""
        builder = self._builder
        values = {view: self._load(view) for view in self._reads if _stays(view)}
        totals = {
            step: alloca_once_value(builder, self._load(step.target))
            for step in self._steps
            if step.fold and _stays(step.target)
        }
        with ExitStack() as inner:
            if length is not None:
                self._counters.append(inner.enter_context(for_range(builder, length)).index)
            values |= {view: self._load(view) for view in self._reads if view not in values}
            for step in self._steps:
                self._write_step(step, values, totals.get(step))
        for step, total in totals.items():
            self._store(builder.load(total), step.target)

    def _write_step(self, step: Step, values: dict[View, ir.Value], total: ir.Value | None) -> None:
        builder, target = self._builder, step.target
        value = write(builder, step.op, [values[view] for view in step.reads], target.dtype)
        if step.fold:
            if target.index:
                total = self._total_at_index(target, value.type)
            so_far = self._load(target) if total is None else builder.load(total)
            if step.fold == ps.add and value.type == DOUBLE:
                # The order of a sum is left to LLVM, whose choice is the same every time.
                value = builder.fadd(so_far, value, flags=["reassoc"])
            else:
                value = write(builder, step.fold, [so_far, value], target.dtype)
        values[target] = value
        if total is not None:
            builder.store(value, total)
        if step in self._stored and (total is None or target.index):
            self._store(value, target)
        if step.trail:
            self._store(value, step.trail)

    def _total_at_index(self, target: View, kind: ir.Type) -> ir.Value:
        """Return a variable with the target's element, which is read only if the index has moved.

        Rows are often sorted by group, and reading back what was just stored would then be slow.
        """
        builder, address = self._builder, self._address(target)
        with builder.goto_entry_block():
            latest, total = builder.alloca(POINTER), builder.alloca(kind)
            builder.store(POINTER(None), latest)
        with builder.if_then(builder.icmp_unsigned("!=", builder.load(latest), address)):
            builder.store(self._load(target), total)
        builder.store(address, latest)
        return total

    def _address(self, view: View) -> ir.Value:
        builder = self._builder
        offset = self._load(view.index) if view.index else INTEGER(0)
        # Before the innermost loop begins, it has no counter.
        for counter, stride, known in zip(
            self._counters, self._strides[view], view.strides, strict=False
        ):
            if known:
                offset = builder.add(offset, builder.mul(counter, stride))
        kind = IN_MEMORY[view.dtype]
        return builder.gep(self._starts[view], [offset], inbounds=True, source_etype=kind)

    def _load(self, view: View) -> ir.Value:
        held = self._builder.load(self._address(view), typ=IN_MEMORY[view.dtype])
        return from_memory(self._builder, held, view.dtype)

    def _store(self, value: ir.Value, view: View) -> None:
        self._builder.store(to_memory(self._builder, value, view.dtype), self._address(view))


def _stays(view: View) -> bool:
    return view.index is None and not any(view.strides[-1:])

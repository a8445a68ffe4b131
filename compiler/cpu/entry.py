"""A plan's commands as one C function. `symgrad.runtime.program` describes its interface."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import NamedTuple

from symgrad.compiler.cpu.bases import Bases
from symgrad.compiler.cpu.binding import SizeTable
from symgrad.compiler.cpu.inline_kernels import emit_inline
from symgrad.compiler.cpu.kernels import KernelCode
from symgrad.compiler.cpu.lookahead import prefetch_lookups, prefetch_rows
from symgrad.compiler.cpu.outlining import named_by_content
from symgrad.compiler.cpu.registers import Cell, Registers
from symgrad.compiler.cpu.tapes import Tapes, row_count
from symgrad.compiler.cpu.timers import Timers
from symgrad.compiler.kernel.loops import Kernel
from symgrad.compiler.llvm.builder import UNOPTIMISED, Builder, Module
from symgrad.compiler.llvm.values import SCALAR, Pointer, Reg
from symgrad.compiler.plan import actions
from symgrad.compiler.plan.actions import ControlOp, Plan, operations_of
from symgrad.compiler.plan.lowering import lower_plan, lower_prepacking
from symgrad.compiler.schedule.statements import Buffer
from symgrad.ir import snapshots
from symgrad.ir.dtypes import DType
from symgrad.ir.sizes import most, typical
from symgrad.runtime import pool
from symgrad.runtime.commands import (
    Assign,
    Branch,
    Callback,
    Commands,
    Copy,
    Launch,
    Loop,
    Place,
    Procedure,
    nested_commands,
)
from symgrad.runtime.native import Machine
from symgrad.runtime.program import ENTRY_POINT, PREPACK_POINT

Word = Pointer | Reg
_Cells = Mapping[int, Cell]

# Work is counted in arithmetic operations.
_TASK_WORK = 64  # the overhead of starting a task
_MADVISE_WORD = pool.Handle.madvise.offset // 8
_CALL_PYTHON_WORD = pool.Handle.call_python.offset // 8
_POLLING_WORK = 1 << 22  # between polls, each of which reads the clock
_CHUNK_WORK = 1 << 30  # of a tiled loop, between the points where its threads join to poll


class EntryCode(NamedTuple):
    module: Module
    kernels: list[KernelCode]
    """Those that it launches."""
    callees: dict[str, Module]
    """Its other functions, by their symbols: loops, and the nests that inlined kernels call."""


@dataclass(frozen=True)
class _Program:
    """What the functions of an entry point share."""

    plan: Plan
    kernels: Mapping[int, KernelCode]
    table: SizeTable
    machine: Machine
    callees: dict[str, Module] = field(default_factory=dict)
    tape_numbers: Iterator[int] = field(default_factory=itertools.count)


def entry_code(
    plan: Plan,
    code_of: Callable[[Kernel], KernelCode],
    table: SizeTable,
    machine: Machine,
    timed: bool = False,
) -> EntryCode:
    """It adds the sizes that it reads to `table`.

    A `timed` one takes a last slot, which is the table that `timers` describes.
    """
    launches = enumerate(plan.all_launches)
    kernels = {at: code_of(launch.kernel) for at, launch in launches if not launch.unrolled}
    program, module = _Program(plan, kernels, table, machine), Module(machine.converts_float16)
    _define(module, ENTRY_POINT, program, lower_plan(plan), timed)
    if plan.prepacking:
        _define_prepacking(module, program, lower_prepacking(plan))
    return EntryCode(module, [*kernels.values()], program.callees)


def _define(
    module: Module, name: str, program: _Program, procedure: Procedure, timed: bool
) -> None:
    """Each outermost loop or branch is a module of its own, so that LLVM compiles them at once."""
    # A straight run of calls gains nothing from LLVM's slow instruction selector.
    builder = module.define(name, DType.int32, "", UNOPTIMISED)
    entry = _Function(builder, program, procedure, timed)
    for commands in _split_at_control_flow(procedure.commands):
        if isinstance(commands[0], Launch | Copy | Callback):
            entry.run(commands)
            continue
        part = Module(module.converts_float16)
        function = _Function(part.function("control", DType.int32), program, procedure, timed)
        function.run(commands)
        function.finish()
        program.callees[symbol := named_by_content(part, "control")] = part
        entry.call(symbol)
    entry.finish()


def _define_prepacking(module: Module, program: _Program, procedure: Procedure) -> None:
    """Pages out each large parameter that calls do not read, as soon as it has been packed."""
    plan = program.plan
    read = {buffer.storage for action in plan.actions for buffer in action.buffers}
    cold = {
        base: buffer.nbytes
        for base, buffer in enumerate(plan.parameters, len(plan.arguments))
        if buffer not in read and buffer.nbytes >= snapshots.SMALLEST_BYTES
    }
    launches = [command for command in procedure.commands if isinstance(command, Launch)]
    last_readers = {base: launch for launch in launches for base, _ in launch.buffers}
    builder = module.define(PREPACK_POINT, DType.int32, "", UNOPTIMISED)
    entry = _Function(builder, program, procedure, timed=False)
    for launch in launches:
        entry.run((launch,))
        for base in dict.fromkeys(base for base, _ in launch.buffers):
            if base in cold and last_readers[base] is launch:
                entry.page_out(base, cold[base])
    entry.finish()


def _split_at_control_flow(commands: Commands) -> list[Commands]:
    """A loop stays with the `Assign` before it and the copies after it, which share its bases."""
    starts = [
        at
        for at, (before, command) in enumerate(itertools.pairwise((None, *commands)))
        if at == 0
        or isinstance(command, Assign | Branch)
        or (isinstance(command, Launch) and not isinstance(before, Launch))
    ]
    return [commands[start:stop] for start, stop in itertools.pairwise([*starts, len(commands)])]


class _Function:
    """One with the signature of an entry point."""

    def __init__(
        self, builder: Builder, program: _Program, procedure: Procedure, timed: bool
    ) -> None:
        plan, table = program.plan, program.table
        self._builder, self._procedure, self._kernels = builder, procedure, program.kernels
        self._launches, self._table, self._machine = plan.all_launches, table, program.machine
        self._control_ops, self._callees = plan.control_ops, program.callees
        self._slots = builder.pointer_parameter("slots", DType.int64)
        self._arena = builder.pointer_parameter("arena")
        self._pool = builder.pointer_parameter("pool")
        self._sizes = Pointer(builder, DType.int64, "null")
        if table.is_used:
            with builder.prologue():
                self._sizes = (self._slots + len(plan.slots)).load_pointer(DType.int64)
        self._bases = Bases(builder, self._given_base, table, lambda: self._sizes)
        self._tapes = Tapes(self._bases, self._pool, program.tape_numbers)
        self._arguments = _words(builder, self._most_words())
        self._status = Pointer(builder, DType.int32, builder.allocate("{i32, ptr, i64}"))
        self._unpolled_work = builder.variable(builder.constant(0))
        self._arena_bytes, self._scratch_bytes = plan.arena.nbytes, plan.scratch_bytes
        self._timers = None
        if timed:
            last_slot = self._slots + len(plan.slots) + table.is_used
            self._timers = Timers(last_slot.load_pointer(DType.int64))
        self._status.store(builder.constant(0, DType.int32))
        # Routines that run parallel loops of their own find the pool after the status.
        step = self._bases.size(self._scratch_bytes)
        _store_words([self._pool, step], self._status.to(DType.int64) + 1)

    def run(self, commands: Commands) -> None:
        results = {buffer.storage for op in self._control_ops for buffer in op.results}
        self._run(commands, Registers(self._builder, self._machine, results))

    def call(self, symbol: str) -> None:
        arguments = self._slots, self._arena, self._pool
        self._builder.return_unless_zero(
            self._builder.call_value(DType.int32, SCALAR, symbol, *arguments)
        )

    def page_out(self, base: int, nbytes: int) -> None:
        builder, field = self._builder, self._pool.to(DType.int64) + _MADVISE_WORD
        with builder.when(field.load().ne(0)):
            advice = builder.constant(snapshots.PAGE_OUT, DType.int32)
            arguments = self._given_base(base), builder.constant(nbytes), advice
            builder.call_value(DType.int32, SCALAR, field.load_pointer(DType.uint8), *arguments)

    def finish(self) -> None:
        self._builder.return_(self._builder.constant(0, DType.int32))

    def _given_base(self, base: int) -> Pointer:
        is_arena = base == self._procedure.arena
        return self._arena if is_arena else (self._slots + base).load_pointer(DType.uint8)

    def _word_count(self, command: Launch) -> int:
        sizes = self._launches[command.kernel].sizes
        return len(command.buffers) + len(sizes) + len(self._kernels[command.kernel].reads)

    def _most_words(self) -> int:
        """That any kernel takes, after the status and the first fault."""
        counts = [0]
        for command in nested_commands(self._procedure.commands):
            if isinstance(command, Launch) and command.kernel in self._kernels:
                counts.append(self._word_count(command))
            elif isinstance(command, Loop) and command.is_tiled:
                counts.append(2 + len(_bases_used(command)))
        return max(counts)

    def _run(self, commands: Commands, registers: Registers) -> None:
        bases = self._bases
        for command in commands:
            match command:
                case Launch(kernel, places):
                    self._locate(self._launches[kernel].buffers, places, registers)
                    self._launch(command, registers)
                case Copy(target, source, nbytes):  # of what no register holds
                    _copy(bases.address(target), bases.address(source), bases.size(nbytes))
                case Assign():
                    bases.assign(command)
                case Callback():
                    self._call_python(command, registers)
                case _:
                    assert isinstance(command, Branch | Loop)
                    self._control(command, registers)
            registers.settle()

    def _locate(
        self, buffers: Sequence[Buffer], places: Sequence[Place], registers: Registers
    ) -> None:
        for buffer, place in zip(buffers, places, strict=True):
            registers.addresses[buffer.storage] = functools.partial(self._bases.address, place)

    def _scratch(self) -> Pointer:
        return self._arena + self._bases.size(self._arena_bytes)

    def _launch(self, command: Launch, registers: Registers) -> None:
        launch = self._launches[command.kernel]
        if code := self._kernels.get(command.kernel):
            registers.release(buffer.storage for buffer in launch.buffers)
            self._run_tasks(code.symbol, _launch_words(self._bases, command, launch, code), command)
        else:
            sizes, first_fault = self._bases.size, 1 + command.first_fault
            with self._timing(command):
                nests = emit_inline(
                    launch, registers, self._scratch, sizes, self._status, first_fault
                )
            self._callees.update(nests)

    def _timing(self, command: Launch, runs: Reg | int = 1) -> AbstractContextManager[None]:
        return self._timers.timing(command.kernel, runs) if self._timers else nullcontext()

    def _run_tasks(
        self, symbol: str, words: Sequence[Word], command: Launch, runs: Reg | int = 1
    ) -> None:
        """Calls a function for each task of a launch. One call stands for `runs` of its kernel."""
        builder, arguments, launch = self._builder, self._arguments, self._launches[command.kernel]
        _store_words([self._status, builder.constant(1 + command.first_fault), *words], arguments)
        size, scratch = self._bases.size, self._scratch()
        with self._timing(command, runs):
            if launch.tasks == 1:
                builder.call(symbol, arguments, 0, scratch)
            else:
                builder.module.declare("void", symbol, ["ptr", "i64", "ptr"])
                kernel = Pointer(builder, DType.uint8, f"@{symbol}")
                job = kernel, arguments, size(launch.tasks), scratch, size(self._scratch_bytes)
                builder.call(self._pool.load_pointer(DType.uint8), self._pool, *job)
        if launch.faults:
            builder.return_unless_zero(self._status.load())

    def _call_python(self, command: Callback, registers: Registers) -> None:
        builder, bases, op = self._builder, self._bases, self._control_ops[command.site.op]
        self._locate(op.buffers, command.site.buffers, registers)
        registers.release(buffer.storage for buffer in (*op.operands, *op.results))
        words: list[Word] = [bases.size(command.function), builder.constant(len(command.operands))]
        for place, shape, dtype in command.operands + command.results:
            words += bases.address(place), *map(builder.constant, (dtype.value, len(shape)))
            words += map(bases.size, shape)
        _store_words(words, description := _words(builder, len(words)))
        function = (self._pool.to(DType.int64) + _CALL_PYTHON_WORD).load_pointer(DType.uint8)
        builder.return_unless_zero(
            builder.call_value(DType.int32, SCALAR, function, self._pool, description, len(words))
        )

    def _control(self, command: Branch | Loop, registers: Registers) -> None:
        """The `held` results come back in cells. All the others are written in memory."""
        op = self._control_ops[command.site.op]
        self._locate(op.buffers, command.site.buffers, registers)
        registers.release(buffer.storage for buffer in op.results)
        cells = {at: Cell(op.results[at], self._builder, self._machine) for at in sorted(op.held)}
        if isinstance(command, Branch):
            self._branch(command, op, cells, registers)
        else:
            self._loop(command, op, cells, registers)
        for at, cell in cells.items():
            cell.give(registers, op.results[at].storage)

    def _body(self, commands: Commands, body: Plan, cells: _Cells, registers: Registers) -> None:
        self._run(commands, registers)
        for at, cell in cells.items():
            cell.take(registers, body.outputs[at])

    def _branch(self, branch: Branch, op: ControlOp, cells: _Cells, outer: Registers) -> None:
        predicate, *operands = (buffer.storage for buffer in op.operands)

        def run(commands: Commands, body: Plan) -> None:
            inner = Registers(self._builder, self._machine, _stored(body, cells))
            for operand, argument in zip(operands, body.arguments, strict=True):
                outer.lend(operand, inner, argument)
            self._body(commands, body, cells, inner)

        pairs = zip((branch.if_true, branch.if_false), op.bodies, strict=True)
        blocks = (functools.partial(run, *pair) for pair in pairs)
        self._builder.branch(outer.value(predicate, (0,)), *blocks)

    def _loop(self, loop: Loop, op: ControlOp, cells: _Cells, outer: Registers) -> None:
        builder, (body,), attrs = self._builder, op.bodies, op.node.attrs
        for at, cell in cells.items():
            cell.take(outer, op.operands[at].storage)
        outer.release(buffer.storage for at, buffer in enumerate(op.operands) if at not in cells)
        if loop.is_tiled:
            self._tiled_loop(loop)
            return
        invariants = {*body.arguments[attrs["carries"] + attrs["scanned"] :]}
        with (
            builder.preheader() as preheader,
            self._tapes.recording(loop.recorded) as make_room,
            self._repetition(loop, cells) as counter,
        ):
            make_room()
            if isinstance(counter, Reg) and not isinstance(loop.limit, Place | None):
                remaining = self._bases.size(loop.limit) - counter
                prefetch_lookups(loop, self._launches, self._bases, remaining)
            inner = Registers(builder, self._machine, _stored(body, cells), invariants, preheader)
            for at, cell in cells.items():
                cell.give(inner, body.arguments[at])
            self._body(loop.body, body, cells, inner)
            self._count_work(self._work(loop))
            self._bases.assign(loop.advance)

    def _repetition(self, loop: Loop, cells: _Cells) -> AbstractContextManager[object]:
        builder, bases, limit = self._builder, self._bases, loop.limit
        if limit is None:
            for tape in loop.replayed:
                bases.point(tape.base, bases.address(tape.handle).load_pointer(DType.uint8))
            return builder.loop(0, row_count(bases.address(loop.replayed[0].handle)))
        if isinstance(limit, Place):
            return builder.while_(cells[0].scalar if 0 in cells else lambda: bases.truth(limit))
        return builder.loop(0, bases.size(limit))

    def _tiled_loop(self, loop: Loop) -> None:
        """Each task runs a chunk of iterations by itself, from a copy of the bases."""
        builder, (command,), length = self._builder, loop.body, loop.limit
        assert isinstance(command, Launch) and length is not None and not isinstance(length, Place)
        name = f"iterations{command.kernel}"
        self._define_iterations(builder.module.function(name, internal=True), loop, command)
        work = self._work(loop)
        chunk, stop = min(-(-_CHUNK_WORK // work), most(length)), self._bases.size(length)
        with builder.loop(0, stop, chunk) as first:
            count = (stop - first).min(chunk)
            addresses = (self._bases.address(Place(base)) for base in _bases_used(loop))
            self._run_tasks(name, [count, self._sizes, *addresses], command, count)
            self._count_work(chunk * work)
            with builder.loop(0, count):
                self._bases.assign(loop.advance)

    def _define_iterations(self, builder: Builder, loop: Loop, command: Launch) -> None:
        """A kernel that runs one task of each iteration, given a trip count, sizes and bases."""
        given = builder.pointer_parameter("arguments", DType.int64)
        task, scratch = builder.parameter("task"), builder.pointer_parameter("scratch")
        *status, count = ((given + at).load() for at in range(3))
        positions = dict(zip(_bases_used(loop), itertools.count(4)))
        bases = Bases(
            builder,
            lambda base: (given + positions[base]).load_pointer(DType.uint8),
            self._table,
            lambda: (given + 3).load_pointer(DType.int64),
        )
        bases.assign(Assign({base: Place(base) for base in positions}))
        launch, code = self._launches[command.kernel], self._kernels[command.kernel]
        arguments = _words(builder, self._word_count(command))
        with builder.loop(0, count):
            _store_words([*status, *_launch_words(bases, command, launch, code)], arguments)
            prefetch_rows(loop, launch, bases, task)
            builder.call(code.symbol, arguments, task, scratch)
            bases.assign(loop.advance)

    def _work(self, loop: Loop) -> int:
        inside = (command for command in nested_commands(loop.body) if isinstance(command, Launch))
        return _work_of([self._launches[command.kernel] for command in inside])

    def _count_work(self, work: int) -> None:
        """Polls when enough has been done. All loops share the count, as they may be nested."""
        builder, unpolled = self._builder, self._unpolled_work
        unpolled.set(unpolled.get() + min(work, _POLLING_WORK))
        with builder.when(unpolled.get() >= _POLLING_WORK, is_rare=True):
            unpolled.set(0)
            builder.return_unless_zero(poll(self._pool))


def poll(pool: Pointer) -> Reg:
    """The status with which the caller wants the run to end, or 0 if it is to go on."""
    function = (pool.to(DType.int64) + 1).load_pointer(DType.uint8)
    return pool.builder.call_value(DType.int32, SCALAR, function, pool)


def _stored(body: Plan, cells: _Cells) -> set[Buffer]:
    return {buffer for at, buffer in enumerate(body.outputs) if at not in cells}


def _work_of(launches: Sequence[actions.Launch]) -> int:
    """An estimate for one iteration that makes these launches."""
    statements = (statement for launch in launches for statement in launch.statements)
    operations = sum(operations_of(s) or s.iterations for s in statements)
    return int(operations) + _TASK_WORK * (1 + sum(typical(launch.tasks) for launch in launches))


def _launch_words(
    bases: Bases, command: Launch, launch: actions.Launch, code: KernelCode
) -> list[Word]:
    sizes = *map(bases.size, launch.sizes), *map(bases.size, code.reads)
    return [*map(bases.address, command.buffers), *sizes]


def _bases_used(tiled: Loop) -> list[int]:
    (command,), advance = tiled.body, tiled.advance.bases
    assert isinstance(command, Launch)
    return sorted({*advance, *(place.base for place in (*command.buffers, *advance.values()))})


def _copy(target: Pointer, source: Pointer, nbytes: Reg | int) -> None:
    is_volatile = target.builder.constant(False, DType.bool)
    target.builder.call("llvm.memmove.p0.p0.i64", target, source, nbytes, is_volatile)


def _words(builder: Builder, count: int) -> Pointer:
    return Pointer(builder, DType.int64, builder.allocate(f"[{2 + count} x i64]"))


def _store_words(words: Iterable[Word], target: Pointer) -> None:
    for position, word in enumerate(words):
        target.builder.line(f"store {word.typed}, {(target + position).typed}")

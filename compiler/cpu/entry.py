"""A plan's commands as one C function. `symgrad.runtime.program` describes its interface."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext

from symgrad.compiler.cpu.bases import Bases
from symgrad.compiler.cpu.binding import SizeTable
from symgrad.compiler.cpu.kernels import KernelCode
from symgrad.compiler.cpu.scalars import emit_scalars, is_scalar
from symgrad.compiler.cpu.scope import Variables
from symgrad.compiler.cpu.tapes import Tapes, row_count
from symgrad.compiler.cpu.timers import Timers
from symgrad.compiler.llvm.builder import UNOPTIMISED, Builder, Module
from symgrad.compiler.llvm.values import SCALAR, Pointer, Reg
from symgrad.compiler.plan import actions
from symgrad.compiler.plan.actions import Plan, operations_of
from symgrad.compiler.plan.lowering import lower_plan, lower_prepacking
from symgrad.ir.dtypes import DType
from symgrad.ir.sizes import is_symbolic, most, typical
from symgrad.runtime.commands import (
    Assign,
    Branch,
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
_WORD_BYTES = 8

# Work is counted in arithmetic operations.
_TASK_WORK = 64  # the overhead of starting a task
_POLLING_WORK = 1 << 22  # between polls, each of which reads the clock
_CHUNK_WORK = 1 << 30  # of a tiled loop, between the points where its threads join to poll


def entry_module(
    plan: Plan,
    kernels: Sequence[KernelCode],
    table: SizeTable,
    machine: Machine,
    timed: bool = False,
) -> Module:
    """`kernels` are those of `plan.all_launches`. It adds the sizes that it reads to `table`.

    A `timed` one takes a last slot, which is the table that `timers` describes.
    """
    module = Module(machine.converts_float16)

    def define(name: str, procedure: Procedure, timed: bool = False) -> None:
        # A straight run of calls gains nothing from LLVM's slow instruction selector.
        is_straight = all(isinstance(command, Launch | Copy) for command in procedure.commands)
        attributes = UNOPTIMISED if is_straight else "nounwind"
        builder = module.define(name, DType.int32, "", attributes)
        _Entry(builder, plan, procedure, kernels, table, machine, timed).emit()

    define(ENTRY_POINT, lower_plan(plan), timed)
    if plan.prepacking:
        define(PREPACK_POINT, lower_prepacking(plan))
    return module


class _Entry:
    def __init__(
        self,
        builder: Builder,
        plan: Plan,
        procedure: Procedure,
        kernels: Sequence[KernelCode],
        table: SizeTable,
        machine: Machine,
        timed: bool,
    ) -> None:
        self._builder, self._procedure, self._kernels = builder, procedure, kernels
        self._launches, self._table, self._machine = plan.all_launches, table, machine
        self._slots = builder.pointer_parameter("slots", DType.int64)
        self._arena = builder.pointer_parameter("arena")
        self._pool = builder.pointer_parameter("pool")
        self._sizes = Pointer(builder, DType.int64, "null")
        if table.is_used:
            self._sizes = (self._slots + len(plan.slots)).load_pointer(DType.int64)
        self._bases = Bases(builder, self._given_base, table, lambda: self._sizes)
        self._tapes = Tapes(self._bases, self._pool)
        self._arguments = _words(builder, self._most_words())
        self._status = Pointer(builder, DType.int32, builder.allocate("{i32, ptr, i64}"))
        self._unpolled_work = builder.variable(builder.constant(0))
        self._arena_bytes, self._scratch_bytes = plan.arena.nbytes, plan.scratch_bytes
        self._timers = None
        if timed:
            last_slot = self._slots + len(plan.slots) + table.is_used
            self._timers = Timers(last_slot.load_pointer(DType.int64))

    def emit(self) -> None:
        success = self._builder.constant(0, DType.int32)
        self._status.store(success)
        # Routines that run parallel loops of their own find the pool after the status.
        step = self._builder.index(self._bases.size(self._scratch_bytes))
        _store_words([self._pool, step], self._status.to(DType.int64) + 1)
        self._run(self._procedure.commands)
        self._builder.return_(success)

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
            if isinstance(command, Launch):
                counts.append(self._word_count(command))
            elif isinstance(command, Loop) and command.is_tiled:
                counts.append(2 + len(_bases_used(command)))
        return max(counts)

    def _run(self, commands: Commands) -> None:
        builder, bases = self._builder, self._bases
        for command in commands:
            match command:
                case Launch(kernel):
                    words = _launch_words(
                        bases, command, self._launches[kernel], self._kernels[kernel]
                    )
                    self._run_tasks(self._kernels[kernel].symbol, words, command)
                case Copy(target, source, nbytes):
                    _copy(bases.address(target), bases.address(source), bases.size(nbytes))
                case Assign():
                    bases.assign(command)
                case Branch(predicate, if_true, if_false):
                    truth = bases.truth(predicate)
                    for body, is_taken in (if_true, truth), (if_false, ~truth):
                        with builder.when(is_taken):
                            self._run(body)
                case _:
                    assert isinstance(command, Loop)
                    self._loop(command)

    def _timing(self, command: Launch, runs: Reg | int = 1) -> AbstractContextManager[None]:
        return self._timers.timing(command.kernel, runs) if self._timers else nullcontext()

    def _run_tasks(
        self, symbol: str, words: Sequence[Word], command: Launch, runs: Reg | int = 1
    ) -> None:
        """Calls a function for each task of a launch. One call stands for `runs` of its kernel."""
        builder, arguments, launch = self._builder, self._arguments, self._launches[command.kernel]
        _store_words([self._status, builder.constant(1 + command.first_fault), *words], arguments)
        size = self._bases.size
        scratch = self._arena + size(self._arena_bytes)
        with self._timing(command, runs):
            if launch.tasks == 1:
                builder.call(symbol, arguments, 0, scratch)
            else:
                builder.module.declare("void", symbol, ["ptr", "i64", "ptr"])
                kernel = Pointer(builder, DType.uint8, f"@{symbol}")
                job = kernel, arguments, size(launch.tasks), scratch, size(self._scratch_bytes)
                builder.call(self._pool.load_pointer(DType.uint8), self._pool, *job)
        self._stop_if_failed(launch)

    def _stop_if_failed(self, launch: actions.Launch) -> None:
        if launch.faults:
            with self._builder.when(self._status.load().ne(0)):
                self._builder.return_(self._status.load())

    def _loop(self, loop: Loop) -> None:
        match loop.body:
            case _ if loop.is_tiled:
                self._tiled_loop(loop)
            case [Launch() as command] if is_scalar(self._launches[command.kernel]):
                self._scalar_loop(loop, command)
            case _:
                with self._iterations(loop, self._bases.address):
                    self._run(loop.body)

    @contextmanager
    def _iterations(self, loop: Loop, address: Callable[[Place], Pointer]) -> Iterator[None]:
        builder, bases, limit = self._builder, self._bases, loop.limit
        for tape in loop.replayed:
            bases.point(tape.base, bases.address(tape.handle).load_pointer(DType.uint8))
        repeating: AbstractContextManager[object]
        if limit is None:
            repeating = builder.loop(0, row_count(bases.address(loop.replayed[0].handle)))
        elif isinstance(limit, Place):
            repeating = builder.while_(lambda: address(limit).to(DType.bool).load())
        else:
            repeating = builder.loop(0, bases.size(limit))
        with self._tapes.recording(loop.recorded) as make_room, repeating:
            make_room()
            yield
            self._count_work(self._work(loop))
            bases.assign(loop.advance)

    def _scalar_loop(self, loop: Loop, command: Launch) -> None:
        """Inlines the body, and keeps scalar carries in locals, which LLVM makes registers."""
        builder, bases, launch = self._builder, self._bases, self._launches[command.kernel]
        fixed = (carry for carry in loop.carries if not is_symbolic(carry.nbytes))
        carries = [carry for carry in fixed if 0 < carry.nbytes <= _WORD_BYTES]
        cells = {
            base: Pointer(builder, DType.uint8, builder.allocate("i64"))
            for carry in carries
            for base in (carry.read, carry.written)
        }

        def address(place: Place) -> Pointer:
            return cells[place.base] + place.offset if place.base in cells else bases.address(place)

        for read, _, _, nbytes in carries:
            _copy(cells[read], bases.address(Place(read)), nbytes)
        with self._iterations(loop, address):
            pointers, first_fault = [*map(address, command.buffers)], 1 + command.first_fault
            with self._timing(command):
                emit_scalars(
                    launch,
                    pointers,
                    self._status,
                    first_fault,
                    self._machine,
                    Variables(builder, bases.size),
                )
            self._stop_if_failed(launch)
            for read, written, _, nbytes in carries:
                _copy(cells[read], cells[written], nbytes)
        for read, _, result, nbytes in carries:
            _copy(bases.address(result), cells[read], nbytes)
            bases.assign(Assign({read: result}))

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
            builder.call(code.symbol, arguments, task, scratch)
            bases.assign(loop.advance)

    def _work(self, loop: Loop) -> int:
        inside = (command for command in nested_commands(loop.body) if isinstance(command, Launch))
        return _work_of([self._launches[command.kernel] for command in inside])

    def _count_work(self, work: int) -> None:
        """Polls when enough has been done. All loops share the count, as they may be nested."""
        builder, unpolled = self._builder, self._unpolled_work
        unpolled.set(unpolled.get() + min(work, _POLLING_WORK))
        with builder.when(unpolled.get() >= _POLLING_WORK):
            unpolled.set(0)
            answer = poll(self._pool)
            with builder.when(answer.ne(0)):
                builder.return_(answer)


def poll(pool: Pointer) -> Reg:
    """The status with which the caller wants the run to end, or 0 if it is to go on."""
    function = (pool.to(DType.int64) + 1).load_pointer(DType.uint8)
    return pool.builder.call_value(DType.int32, SCALAR, function, pool)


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

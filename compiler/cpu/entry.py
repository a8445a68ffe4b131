"""A plan as one C function. `symgrad.runtime.program` describes its interface."""

from __future__ import annotations

import itertools
import math
import time
from collections.abc import Callable, Iterator, Sequence

from symgrad.compiler.llvm.builder import Builder, Module
from symgrad.compiler.llvm.values import SCALAR, Pointer, Reg
from symgrad.compiler.plan.actions import ControlOp, Launch, Plan, operations_of
from symgrad.compiler.schedule.statements import Buffer
from symgrad.ir.dtypes import DType
from symgrad.ir.ops.control import loop
from symgrad.runtime.program import ENTRY_POINT, PREPACK_POINT

Addresses = Callable[[Buffer], Pointer]
Word = Pointer | Reg

# Work is counted in arithmetic operations.
_TASK_WORK = 64  # what it takes to start one
_POLLING_WORK = 1 << 22  # between polls, each of which reads the clock
_STINT_WORK = 1 << 30  # of a tiled loop, between the meetings of its threads at which it polls


def entry_module(plan: Plan, symbols: Sequence[str], timed: bool = False) -> Module:
    """`symbols` names the function of each of the plan's `all_launches`.

    A `timed` one takes a last slot, in which it adds up each launch's nanoseconds and runs.
    """
    module = Module()
    remaining = iter(symbols)

    def define(name: str, part: Plan, kind: type[_Entry]) -> None:
        # A straight run of calls gains nothing from LLVM's slow instruction selector.
        is_straight = all(isinstance(action, Launch) for action in part.actions)
        attributes = "nounwind" + " noinline optnone" * is_straight
        kind(module.define(name, DType.int32, "", attributes), plan, remaining).emit(part)

    define(ENTRY_POINT, plan, _TimedEntry if timed else _Entry)
    if plan.prepacking:
        define(PREPACK_POINT, plan.prepacking, _Entry)
    return module


class _Entry:
    def __init__(self, builder: Builder, plan: Plan, symbols: Iterator[str]) -> None:
        self._builder, self._plan, self._symbols = builder, plan, symbols
        self._slots = builder.pointer_parameter("slots", DType.int64)
        self._arena, self._pool = (
            builder.pointer_parameter("arena"),
            builder.pointer_parameter("pool"),
        )
        self._positions = {buffer: position for position, buffer in enumerate(plan.slots)}
        self._arguments = _words(builder, max(map(_most_words, [plan, plan.prepacking or plan])))
        self._status = Pointer(builder, DType.int32, builder.allocate("i32"))
        self._unpolled_work = builder.variable(builder.constant(0))
        self._scratch_bytes = plan.scratch_bytes
        self._next_fault = 1
        self._loop_numbers = itertools.count()

    def emit(self, part: Plan) -> None:
        """Emits the plan itself or its prepacking."""
        success = self._builder.constant(0, DType.int32)
        self._status.store(success)
        self._run(part, self._slot, self._arena)
        self._builder.return_(success)

    def _slot(self, buffer: Buffer) -> Pointer:
        return (self._slots + self._positions[buffer]).load_pointer(DType.uint8)

    def _run(self, plan: Plan, supplied: Addresses, arena: Pointer) -> None:
        def address(buffer: Buffer) -> Pointer:
            if buffer in plan.arena.offsets:
                return arena + plan.arena.offsets[buffer]
            return supplied(plan.in_place.get(buffer, buffer))

        for action in plan.actions:
            if isinstance(action, Launch):
                self._launch(action, address)
            else:
                assert isinstance(action, ControlOp)
                (self._loop if action.node.op is loop else self._branch)(action, address)
        for new, old in plan.commits.items():
            self._copy(address(new), address(old), new)

    def _copy(self, source: Pointer, target: Pointer, like: Buffer) -> None:
        is_volatile = self._builder.constant(False, DType.bool)
        self._builder.call("llvm.memmove.p0.p0.i64", target, source, like.nbytes, is_volatile)

    def _launch(self, launch: Launch, address: Addresses) -> None:
        sizes = map(self._builder.constant, launch.sizes)
        words: list[Word] = [*map(address, launch.buffers), *sizes]
        self._run_tasks(next(self._symbols), words, launch)

    def _run_tasks(
        self, symbol: str, words: Sequence[Word], launch: Launch, runs: Reg | int = 1
    ) -> None:
        """Calls a function for each task of a launch, which it `runs` some number of times."""
        builder, arguments = self._builder, self._arguments
        _store_words([self._status, builder.constant(self._next_fault), *words], arguments)
        scratch = self._arena + self._plan.arena.nbytes
        if launch.tasks == 1:
            builder.call(symbol, arguments, 0, scratch)
        else:
            builder.module.declare("void", symbol, ["ptr", "i64", "ptr"])
            kernel = Pointer(builder, DType.uint8, f"@{symbol}")
            job = kernel, arguments, launch.tasks, scratch, self._scratch_bytes
            builder.call(self._pool.load_pointer(DType.uint8), self._pool, *job)
        if launch.faults:
            self._next_fault += len(launch.faults)
            with builder.when(self._status.load().ne(0)):
                builder.return_(self._status.load())

    def _run_body(self, body: Plan, pointers: Sequence[Pointer], workspace: Pointer) -> None:
        bound = dict(zip([*body.arguments, *body.outputs], pointers, strict=True))
        self._run(body, lambda buffer: bound.get(buffer) or self._slot(buffer), workspace)

    def _branch(self, flow: ControlOp, address: Addresses) -> None:
        predicate, *pointers = map(address, [*flow.operands, *flow.results])
        truth = predicate.to(DType.bool).load()
        for body, is_taken in zip(flow.bodies, (truth, ~truth), strict=True):
            with self._builder.when(is_taken):
                self._run_body(body, pointers, address(flow.workspace))

    def _loop(self, flow: ControlOp, address: Addresses) -> None:
        finals = (self._tiled_trips if flow.is_tiled else self._plain_trips)(flow, address)
        for final, result in zip(finals[: len(flow.spares)], flow.results, strict=False):
            self._copy(final, address(result), result)

    def _plain_trips(self, flow: ControlOp, address: Addresses) -> list[Pointer]:
        (body,), workspace = flow.bodies, address(flow.workspace)

        def run_body(pointers: list[Pointer]) -> None:
            self._run_body(body, pointers, workspace)
            self._count_work(_work_of(body))

        return _trips(self._builder, flow, address, run_body, 0, flow.node.attrs["length"])

    def _tiled_trips(self, flow: ControlOp, address: Addresses) -> list[Pointer]:
        builder, (body,), length = self._builder, flow.bodies, flow.node.attrs["length"]
        name = f"trips{next(self._loop_numbers)}"
        _define_trips(builder.module.function(name, internal=True), flow, next(self._symbols))
        work = _work_of(body)
        stint = min(-(-_STINT_WORK // work), length)
        with builder.loop(0, length, stint) as first:
            count = (length - first).min(stint)
            words: list[Word] = [first, first + count, *map(address, flow.buffers)]
            self._run_tasks(name, words, body.launches[0], count)
            self._count_work(stint * work)
        return [*map(address, flow.results if length % 2 else flow.spares)]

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


def _work_of(body: Plan) -> int:
    """Roughly that of a trip, with the loops inside it taken once."""
    statements = (each for launch in body.launches for each in launch.statements)
    operations = sum(operations_of(each) or math.prod(each.shape) for each in statements)
    return int(operations) + _TASK_WORK * (1 + sum(launch.tasks for launch in body.launches))


def _most_words(plan: Plan) -> int:
    """That any call of a kernel takes, after the status and the first fault."""
    return max(
        (
            len(action.buffers) + len(action.sizes)
            if isinstance(action, Launch)
            else max(2 + len(action.buffers), *map(_most_words, action.bodies))
            for action in plan.actions
            if isinstance(action, Launch | ControlOp)
        ),
        default=0,
    )


def _words(builder: Builder, count: int) -> Pointer:
    return Pointer(builder, DType.int64, builder.allocate(f"[{2 + count} x i64]"))


def _store_words(words: Sequence[Word], target: Pointer) -> None:
    for position, word in enumerate(words):
        target.builder.line(f"store {word.typed}, {(target + position).typed}")


def _trips(
    builder: Builder,
    flow: ControlOp,
    address: Addresses,
    run_body: Callable[[list[Pointer]], None],
    first: Reg | int,
    stop: Reg | int | None,
) -> list[Pointer]:
    """Emits a loop round a body, and returns where that leaves the carried values.

    With no `stop` it goes on while the first of them is true. Nothing is copied between trips:
    carried values alternate between two buffers.
    """
    attrs, (body,) = flow.node.attrs, flow.bodies
    carries, scanned, length = attrs["carries"], attrs["scanned"], attrs["length"]
    operands, results = [*map(address, flow.operands)], [*map(address, flow.results)]
    spares = [*map(address, flow.spares)]
    trips = builder.variable(builder.index(first))

    def written_by(trip: Reg) -> list[Pointer]:
        is_odd = (trip & 1).ne(0)
        return [spare.where(is_odd, result) for spare, result in zip(spares, results, strict=False)]

    def current() -> list[Pointer]:
        trip = trips.get()
        pairs = zip(operands, written_by(trip - 1), strict=False)
        return [initial.where(trip.eq(0), latest) for initial, latest in pairs]

    def goes_on() -> Reg:
        return current()[0].to(DType.bool).load() if stop is None else trips.get() < stop

    with builder.while_(goes_on):
        trip = trips.get()
        row = length - 1 - trip if attrs["reverse"] else trip
        rows_in = zip(operands[carries : carries + scanned], body.arguments[carries:], strict=False)
        rows_out = zip(results[carries:], body.outputs[carries:], strict=True)
        xs, ys = ([start + row * one.nbytes for start, one in rows] for rows in (rows_in, rows_out))
        run_body([*current(), *xs, *operands[carries + scanned :], *written_by(trip), *ys])
        trips.set(trip + 1)
    return current()


def _define_trips(builder: Builder, flow: ControlOp, symbol: str) -> None:
    """A kernel that takes a range of trips and a loop's buffers, and runs one task of each trip."""
    given = builder.pointer_parameter("arguments", DType.int64)
    task, scratch = builder.parameter("task"), builder.pointer_parameter("scratch")
    (body,), (launch,) = flow.bodies, flow.bodies[0].launches
    *status, first, stop = ((given + at).load() for at in range(4))
    outer = {b: (given + at).load_pointer(DType.uint8) for at, b in enumerate(flow.buffers, 4)}
    arguments = _words(builder, _most_words(body))

    def run_body(pointers: list[Pointer]) -> None:
        bound = outer | dict(zip([*body.arguments, *body.outputs], pointers, strict=True))
        bound |= {buffer: outer[flow.workspace] + at for buffer, at in body.arena.offsets.items()}
        buffers = map(bound.__getitem__, launch.buffers)
        _store_words([*status, *buffers, *map(builder.constant, launch.sizes)], arguments)
        builder.call(symbol, arguments, task, scratch)

    _trips(builder, flow, outer.__getitem__, run_body, first, stop)


class _TimedEntry(_Entry):
    def __init__(self, builder: Builder, plan: Plan, symbols: Iterator[str]) -> None:
        super().__init__(builder, plan, symbols)
        self._timers = (self._slots + len(plan.slots)).load_pointer(DType.int64)
        self._clock = Pointer(builder, DType.int64, builder.allocate("[2 x i64]"))
        self._numbers = itertools.count()

    def _now(self) -> Reg:
        which = self._builder.constant(time.CLOCK_MONOTONIC, DType.int32)
        self._builder.call("clock_gettime", which, self._clock)
        return self._clock.load() * 10**9 + (self._clock + 1).load()

    def _run_tasks(
        self, symbol: str, words: Sequence[Word], launch: Launch, runs: Reg | int = 1
    ) -> None:
        began, nanoseconds = self._now(), self._timers + 2 * next(self._numbers)
        super()._run_tasks(symbol, words, launch, runs)
        nanoseconds.store(nanoseconds.load() + (self._now() - began))
        (nanoseconds + 1).store((nanoseconds + 1).load() + runs)

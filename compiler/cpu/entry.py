"""A plan as one C function. `symgrad.runtime.program` describes its interface."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable, Iterator, Sequence

from symgrad.compiler.llvm.builder import Builder, Module
from symgrad.compiler.llvm.values import Pointer, Reg
from symgrad.compiler.plan import Flow, Launch, Plan
from symgrad.ir.dtypes import DType
from symgrad.ir.ops.control import loop
from symgrad.passes.fusion.statements import Buffer
from symgrad.runtime.program import ENTRY_POINT

Addresses = Callable[[Buffer], Pointer]


def entry_module(plan: Plan, symbols: Sequence[str], timed: bool = False) -> Module:
    """`symbols` names the function of each of the plan's launches.

    A `timed` one takes a further slot, in which it adds up each launch's nanoseconds and runs.
    """
    module = Module()
    kind = _TimedEntry if timed else _Entry
    kind(module.function(ENTRY_POINT, DType.int32), plan, iter(symbols)).emit()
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
        most = max((len(each.buffers) + len(each.sizes) for each in plan.launches), default=0)
        self._arguments = Pointer(builder, DType.int64, builder.allocate(f"[{2 + most} x i64]"))
        self._status = Pointer(builder, DType.int32, builder.allocate("i32"))
        self._scratch_bytes = plan.scratch_bytes
        self._next_fault = 1

    def emit(self) -> None:
        success = self._builder.constant(0, DType.int32)
        self._status.store(success)
        self._run(self._plan, self._slot, self._arena)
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
                assert isinstance(action, Flow)
                (self._loop if action.node.op is loop else self._branch)(action, address)
        for new, old in plan.commits.items():
            self._copy(address(new), address(old), new)

    def _copy(self, source: Pointer, target: Pointer, like: Buffer) -> None:
        is_volatile = self._builder.constant(False, DType.bool)
        self._builder.call("llvm.memmove.p0.p0.i64", target, source, like.nbytes, is_volatile)

    def _launch(self, launch: Launch, address: Addresses) -> None:
        builder, symbol = self._builder, next(self._symbols)
        words: list[Pointer | Reg] = [self._status, builder.constant(self._next_fault)]
        words += [*map(address, launch.buffers), *map(builder.constant, launch.sizes)]
        for position, word in enumerate(words):
            builder.line(f"store {word.typed}, {(self._arguments + position).typed}")
        scratch = self._arena + self._plan.arena.nbytes
        if launch.tasks == 1:
            builder.call(symbol, self._arguments, 0, scratch)
        else:
            builder.module.declare("void", symbol, ["ptr", "i64", "ptr"])
            kernel = Pointer(builder, DType.uint8, f"@{symbol}")
            job = kernel, self._arguments, launch.tasks, scratch, self._scratch_bytes
            builder.call(self._pool.load_pointer(DType.uint8), self._pool, *job)
        if launch.faults:
            self._next_fault += len(launch.faults)
            with builder.when(self._status.load().ne(0)):
                builder.return_(self._status.load())

    def _run_body(self, body: Plan, pointers: Sequence[Pointer], workspace: Pointer) -> None:
        bound = dict(zip([*body.arguments, *body.outputs], pointers, strict=True))
        self._run(body, lambda buffer: bound.get(buffer) or self._slot(buffer), workspace)

    def _branch(self, flow: Flow, address: Addresses) -> None:
        predicate, *pointers = map(address, [*flow.operands, *flow.results])
        truth = predicate.to(DType.bool).load()
        for body, is_taken in zip(flow.bodies, (truth, ~truth), strict=True):
            with self._builder.when(is_taken):
                self._run_body(body, pointers, address(flow.workspace))

    def _loop(self, flow: Flow, address: Addresses) -> None:
        """Nothing is copied between trips: carried values alternate between two buffers."""
        builder, attrs, (body,) = self._builder, flow.node.attrs, flow.bodies
        carries, scanned, length = attrs["carries"], attrs["scanned"], attrs["length"]
        operands, results = [*map(address, flow.operands)], [*map(address, flow.results)]
        spares = [*map(address, flow.spares)]
        trips = builder.variable(builder.constant(0))

        def written_by(trip: Reg) -> list[Pointer]:
            is_odd = (trip & 1).ne(0)
            return [
                spare.where(is_odd, result) for spare, result in zip(spares, results, strict=False)
            ]

        def current() -> list[Pointer]:
            trip = trips.get()
            pairs = zip(operands, written_by(trip - 1), strict=False)
            return [initial.where(trip.eq(0), latest) for initial, latest in pairs]

        def goes_on() -> Reg:
            return current()[0].to(DType.bool).load() if length is None else trips.get() < length

        with builder.while_(goes_on):
            trip = trips.get()
            row = length - 1 - trip if attrs["reverse"] else trip
            rows_in = zip(
                operands[carries : carries + scanned], body.arguments[carries:], strict=False
            )
            rows_out = zip(results[carries:], body.outputs[carries:], strict=True)
            xs, ys = (
                [start + row * one.nbytes for start, one in rows] for rows in (rows_in, rows_out)
            )
            inputs = [*current(), *xs, *operands[carries + scanned :]]
            self._run_body(body, [*inputs, *written_by(trip), *ys], address(flow.workspace))
            trips.set(trip + 1)
        for last, result, buffer in zip(current(), results, flow.results, strict=False):
            self._copy(last, result, buffer)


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

    def _launch(self, launch: Launch, address: Addresses) -> None:
        began, nanoseconds = self._now(), self._timers + 2 * next(self._numbers)
        super()._launch(launch, address)
        nanoseconds.store(nanoseconds.load() + (self._now() - began))
        (nanoseconds + 1).store((nanoseconds + 1).load() + 1)

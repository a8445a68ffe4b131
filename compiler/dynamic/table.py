"""A plan as a table of numbers. walker.py describes the format, and runs it."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from symgrad.compiler.dynamic.general import Word
from symgrad.compiler.dynamic.stages import STATUS, Call, Calls, calls_for
from symgrad.compiler.dynamic.walker import OUT_OF_MEMORY, SCRATCH, VARIABLES, Opcode, walker
from symgrad.compiler.kernel.loops import COUNT, START, Schedule
from symgrad.compiler.plan.actions import ControlOp, Launch, Plan
from symgrad.compiler.schedule.memory import plan_arena
from symgrad.compiler.schedule.statements import Buffer
from symgrad.ir.dims import Index
from symgrad.ir.dtypes import Array, DType
from symgrad.ir.ops.control import loop
from symgrad.runtime.buffers import address_of, checked_size
from symgrad.runtime.native import Machine
from symgrad.runtime.processors import thread_count
from symgrad.runtime.program import ALIGNMENT

_COPYING = Schedule(256 << 10)  # bytes


class Table(NamedTuple):
    """Its status is 0, `OUT_OF_MEMORY`, or from there on one of the plan's faults, in order."""

    words: Array
    registers: list[int]
    """Their first values. A call fills in the first ones: arguments, parameters and outputs."""
    threads: int
    referents: list[object]
    """All the code and data whose addresses it holds."""


def tabulate(plan: Plan, machine: Machine) -> Table:
    return _Writer(plan, machine).table()


class _Address(NamedTuple):
    register: int
    offset: int = 0

    def plus(self, nbytes: int) -> _Address:
        return _Address(self.register, self.offset + nbytes)


_Addresses = Callable[[Buffer], _Address]


class _Writer:
    def __init__(self, plan: Plan, machine: Machine) -> None:
        self._plan, self._machine = plan, machine
        self._words: list[int] = []
        self._referents: list[object] = []
        supplied = [*plan.arguments, *plan.parameters, *plan.outputs]
        self._registers = [0] * len(supplied)
        self._slots = {buffer: _Address(register) for register, buffer in enumerate(supplied)}
        self._zero, self._workspace = self._register(), self._register()
        self._slots[STATUS] = self._workspace
        for buffer in plan.constants:
            assert buffer.source is not None
            self._slots[buffer] = self._constant(buffer.source.attrs["array"])
        self._scratch_bytes = 0
        self._next_fault = OUT_OF_MEMORY + 1

    def table(self) -> Table:
        self._run(self._plan, self._slots.__getitem__, self._workspace.plus(ALIGNMENT))
        self._instruction(Opcode.STOP)
        threads = thread_count()  # last, as joining an MPI job shares out the threads
        # A line's gap keeps one thread's words out of the cache line that the next one prefetches.
        step = (self._scratch_bytes // ALIGNMENT + 2) * ALIGNMENT
        scratch = ALIGNMENT + self._plan.arena.nbytes
        nbytes = checked_size((scratch + threads * step,), DType.uint8)
        words = np.array([self._workspace.register, nbytes, scratch, step, *self._words], np.int64)
        return Table(words, self._registers, threads, self._referents)

    def _register(self, first_value: int = 0) -> _Address:
        self._registers.append(first_value)
        return _Address(len(self._registers) - 1)

    def _constant(self, array: Array) -> _Address:
        dense = np.require(array, requirements=["C", "A"])
        self._referents.append(dense)
        return self._register(address_of(dense))

    def _instruction(self, opcode: Opcode, first: int = 0, second: int = 0, third: int = 0) -> None:
        self._words += opcode, first, second, third

    def _set(self, variable: _Address, value: _Address) -> None:
        self._instruction(Opcode.ADD, variable.register, *value)

    def _variable(self, value: _Address) -> _Address:
        variable = self._register()
        self._set(variable, value)
        return variable

    def _truth_at(self, address: _Address) -> _Address:
        truth = self._variable(address)
        self._instruction(Opcode.PEEK, truth.register, truth.register)
        return truth

    @contextmanager
    def _unless_zero(self, variable: _Address) -> Iterator[None]:
        destination = len(self._words) + 2
        self._instruction(Opcode.JUMP_IF_ZERO, variable.register)
        yield
        self._words[destination] = len(self._words)

    def _run(self, plan: Plan, supplied: _Addresses, arena: _Address) -> None:
        def address(buffer: Buffer) -> _Address:
            if buffer in plan.arena.offsets:
                return arena.plus(plan.arena.offsets[buffer])
            return supplied(plan.in_place.get(buffer, buffer))

        for action in plan.actions:
            if isinstance(action, Launch):
                self._launch(action, address)
            else:
                assert isinstance(action, ControlOp)
                (self._loop if action.node.op is loop else self._branch)(action, address)
        for new, old in plan.commits.items():
            self._copy(address(new), address(old), new.nbytes)

    def _launch(self, launch: Launch, address: _Addresses) -> None:
        kernel = launch.kernel
        stages = [calls_for(each, self._next_fault, self._machine) for each in kernel.stages]
        self._next_fault += len(launch.faults)
        local, nbytes = plan_arena(kernel.local_uses) if kernel.local else ({}, 0)
        rows = [self._stage(each, address, local, nbytes) for each in stages]
        self._job(launch.extent, kernel.schedule, nbytes, rows)

    def _copy(self, source: _Address, target: _Address, nbytes: int) -> None:
        ends = {Buffer((), DType.uint8): end for end in (target, source)}
        words = [*(Word(Index.of(START), end) for end in ends), Word(Index.of(COUNT))]
        calls = Calls([Call(walker(self._machine).copy, words)])
        self._job(nbytes, _COPYING, 0, [self._stage(calls, ends.__getitem__, {}, 0)])

    def _job(
        self, extent: int, schedule: Schedule, local_bytes: int, stages: Sequence[list[int]]
    ) -> None:
        job = [extent, *schedule, local_bytes, len(stages), *itertools.chain(*stages)]
        self._instruction(Opcode.LAUNCH, schedule.tasks(extent), len(job))
        self._words += job

    def _stage(
        self, stage: Calls, address: _Addresses, local: Mapping[Buffer, int], local_bytes: int
    ) -> list[int]:
        axes = [axis for axis in reversed(stage.axes) if axis.extent.constant != 1]
        names = [*VARIABLES, *(axis.name for axis in axes)]
        idle = {axis.name for axis in stage.axes}.difference(names)
        loops = [_split(axis.extent, COUNT) for axis in axes]
        sums: list[Sequence[int]] = []
        terms: list[Sequence[int]] = []
        calls = []
        for kernel, words in stage.calls:
            self._referents.append(kernel.library)
            calls.append((kernel.address, len(sums)))
            for value, base in words:
                start, scale = self._zero, 1 if base is None else base.dtype.itemsize
                if isinstance(base, np.ndarray):
                    start = self._constant(base)
                elif base is not None and base in local:
                    start = start.plus(local[base])
                    terms.append((len(sums), names.index(SCRATCH), 1))
                elif base is not None:
                    start = address(base)
                for variables, factor in value.terms:
                    if not variables:
                        start = start.plus(factor * scale)
                    elif idle.isdisjoint(variables):
                        (name,) = variables
                        terms.append((len(sums), names.index(name), factor * scale))
                sums.append(start)
        self._scratch_bytes = max(self._scratch_bytes, local_bytes + 8 * len(sums))
        lists = loops, sums, terms, calls
        return [word for rows in lists for word in (len(rows), *itertools.chain(*rows))]

    def _run_body(self, body: Plan, addresses: Sequence[_Address], workspace: _Address) -> None:
        bound = dict(zip([*body.arguments, *body.outputs], addresses, strict=True))
        self._run(body, lambda buffer: bound.get(buffer) or self._slots[buffer], workspace)

    def _branch(self, flow: ControlOp, address: _Addresses) -> None:
        predicate, *addresses = map(address, [*flow.operands, *flow.results])
        is_pending = self._variable(self._zero.plus(1))
        with self._unless_zero(self._truth_at(predicate)):
            self._run_body(flow.bodies[0], addresses, address(flow.workspace))
            self._set(is_pending, self._zero)
        with self._unless_zero(is_pending):
            self._run_body(flow.bodies[1], addresses, address(flow.workspace))

    def _loop(self, flow: ControlOp, address: _Addresses) -> None:
        """As in a compiled entry point, carried values alternate between two buffers."""
        attrs, (body,) = flow.node.attrs, flow.bodies
        carries, scanned, length = attrs["carries"], attrs["scanned"], attrs["length"]
        operands, results = [*map(address, flow.operands)], [*map(address, flow.results)]
        current, written, waiting = (
            [*map(self._variable, each)]
            for each in (operands[:carries], results[:carries], map(address, flow.spares))
        )
        stacks = [*operands[carries : carries + scanned], *results[carries:]]
        one_row = [*body.arguments[carries : carries + scanned], *body.outputs[carries:]]
        first, way = (length - 1, -1) if attrs["reverse"] else (0, 1)
        rows = {
            self._variable(stack.plus(first * row.nbytes)): way * row.nbytes
            for stack, row in zip(stacks, one_row, strict=True)
        }
        xs, ys = [*rows][:scanned], [*rows][scanned:]
        trips_left = self._variable(self._zero.plus(length or 0))
        top = len(self._words)
        with self._unless_zero(self._truth_at(current[0]) if length is None else trips_left):
            inputs = [*current, *xs, *operands[carries + scanned :]]
            self._run_body(body, [*inputs, *written, *ys], address(flow.workspace))
            for turn in (current, written), (written, waiting), (waiting, current):
                for variable, value in zip(*turn, strict=True):
                    self._set(variable, value)
            for variable, stride in (*rows.items(), (trips_left, -1)):
                self._set(variable, variable.plus(stride))
            self._instruction(Opcode.POLL)
            self._instruction(Opcode.JUMP_IF_ZERO, self._zero.register, top)
        for last, result, buffer in zip(current, results, flow.results, strict=False):
            self._copy(last, result, buffer.nbytes)


def _split(index: Index, variable: str) -> tuple[int, int]:
    """The index's value where the variable is 0, and how it grows with it."""
    fixed, growth = index.at_zero(variable).constant, index.stride(variable).constant
    assert fixed is not None and growth is not None
    return fixed, growth

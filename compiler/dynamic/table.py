"""A plan's commands as a table of numbers. walker.py describes the format, and runs it."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from symgrad.compiler.dynamic.general import Word
from symgrad.compiler.dynamic.stages import STATUS, Calls, KernelCall, calls_for
from symgrad.compiler.dynamic.walker import OUT_OF_MEMORY, SCRATCH, VARIABLES, Opcode, walker
from symgrad.compiler.kernel.loops import COUNT, START, Schedule
from symgrad.compiler.plan.actions import Plan
from symgrad.compiler.plan.lowering import lower_plan
from symgrad.compiler.schedule.memory import plan_arena
from symgrad.compiler.schedule.statements import Buffer
from symgrad.ir.dims import Index
from symgrad.ir.dtypes import Array, DType
from symgrad.runtime.buffers import address_of, checked_size
from symgrad.runtime.commands import Assign, Branch, Commands, Copy, Launch, Loop, Place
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


_Addresses = Callable[[Buffer], Place]


class _Writer:
    def __init__(self, plan: Plan, machine: Machine) -> None:
        self._plan, self._machine = plan, machine
        self._words: list[int] = []
        self._referents: list[object] = []
        self._procedure = lower_plan(plan)
        self._registers = [0] * (len(plan.slots) - len(plan.constants))
        """The procedure's bases, and then our own."""
        for buffer in plan.constants:
            assert buffer.source is not None
            self._constant(buffer.source.attrs["array"])
        self._registers += [0] * (self._procedure.bases - len(plan.slots))
        self._zero, self._workspace = self._register(), self._register()
        self._scratch_bytes = 0

    def table(self) -> Table:
        self._set(Place(self._procedure.arena), self._workspace.plus(ALIGNMENT))
        self._run(self._procedure.commands)
        self._instruction(Opcode.STOP)
        threads = thread_count()  # last, as joining an MPI job shares out the threads
        # A line's gap keeps one thread's words out of the cache line that the next one prefetches.
        step = (self._scratch_bytes // ALIGNMENT + 2) * ALIGNMENT
        scratch = ALIGNMENT + self._plan.arena.nbytes
        nbytes = checked_size((scratch + threads * step,), DType.uint8)
        words = np.array([self._workspace.base, nbytes, scratch, step, *self._words], np.int64)
        return Table(words, self._registers, threads, self._referents)

    def _register(self, first_value: int = 0) -> Place:
        self._registers.append(first_value)
        return Place(len(self._registers) - 1)

    def _constant(self, array: Array) -> Place:
        dense = np.require(array, requirements=["C", "A"])
        self._referents.append(dense)
        return self._register(address_of(dense))

    def _instruction(self, opcode: Opcode, first: int = 0, second: int = 0, third: int = 0) -> None:
        self._words += opcode, first, second, third

    def _set(self, variable: Place, value: Place) -> None:
        self._instruction(Opcode.ADD, variable.base, *value)

    def _variable(self, value: Place) -> Place:
        variable = self._register()
        self._set(variable, value)
        return variable

    def _truth_at(self, address: Place) -> Place:
        truth = self._variable(address)
        self._instruction(Opcode.PEEK, truth.base, truth.base)
        return truth

    @contextmanager
    def _unless_zero(self, variable: Place) -> Iterator[None]:
        destination = len(self._words) + 2
        self._instruction(Opcode.JUMP_IF_ZERO, variable.base)
        yield
        self._words[destination] = len(self._words)

    def _run(self, commands: Commands) -> None:
        for command in commands:
            match command:
                case Launch():
                    self._launch(command)
                case Copy():
                    self._copy(command)
                case Assign():
                    self._assign(command)
                case Branch():
                    self._branch(command)
                case _:
                    assert isinstance(command, Loop)
                    self._loop(command)

    def _launch(self, command: Launch) -> None:
        launch = self._plan.launches[command.kernel]
        kernel, first_fault = launch.kernel, OUT_OF_MEMORY + 1 + command.first_fault
        stages = [calls_for(stage, first_fault, self._machine) for stage in kernel.stages]
        places = dict(zip(launch.buffers, command.buffers, strict=True)) | {STATUS: self._workspace}
        local, nbytes = plan_arena(kernel.local_uses) if kernel.local else ({}, 0)
        rows = [self._stage(stage, places.__getitem__, local, nbytes) for stage in stages]
        self._job(launch.extent, kernel.schedule, nbytes, rows)

    def _copy(self, command: Copy) -> None:
        target, source, nbytes = command
        ends = {Buffer((), DType.uint8): end for end in (target, source)}
        words = [*(Word(Index.of(START), end) for end in ends), Word(Index.of(COUNT))]
        calls = Calls([KernelCall(walker(self._machine).copy, words)])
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

    def _assign(self, command: Assign) -> None:
        values = {base: self._variable(place) for base, place in command.bases.items()}
        for base, value in values.items():
            self._set(Place(base), value)

    def _branch(self, branch: Branch) -> None:
        is_pending = self._variable(self._zero.plus(1))
        with self._unless_zero(self._truth_at(branch.predicate)):
            self._run(branch.if_true)
            self._set(is_pending, self._zero)
        with self._unless_zero(is_pending):
            self._run(branch.if_false)

    def _loop(self, loop: Loop) -> None:
        limit = loop.limit
        remaining = self._variable(self._zero.plus(limit if isinstance(limit, int) else 0))
        top = len(self._words)
        with self._unless_zero(remaining if isinstance(limit, int) else self._truth_at(limit)):
            self._run(loop.body)
            self._assign(loop.advance)
            self._set(remaining, remaining.plus(-1))
            self._instruction(Opcode.POLL)
            self._instruction(Opcode.JUMP_IF_ZERO, self._zero.base, top)


def _split(index: Index, variable: str) -> tuple[int, int]:
    """The index's value where the variable is 0, and how it grows with it."""
    fixed, growth = index.at_zero(variable).constant, index.stride(variable).constant
    assert fixed is not None and growth is not None
    return fixed, growth

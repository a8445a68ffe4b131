"""A plan and its kernels as a program for a device (`symgrad.runtime.cuda.program`)."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from symgrad.compiler.cpu.binding import SizeTable
from symgrad.compiler.llvm.builder import Module
from symgrad.compiler.plan.actions import Launch, Plan
from symgrad.compiler.plan.lowering import lower_plan
from symgrad.compiler.programs import faults_of, specs_of
from symgrad.ir.dims import Index
from symgrad.ir.origin import Origin
from symgrad.ir.sizes import optimising
from symgrad.ir.step import Step
from symgrad.runtime import commands
from symgrad.runtime.commands import (
    AllReduce,
    Assign,
    Branch,
    Command,
    Commands,
    Copy,
    Loop,
    Place,
    Site,
    Tape,
)
from symgrad.runtime.cuda.driver import Extent, Kernel, Setup
from symgrad.runtime.cuda.program import Binding, DeviceProgram
from symgrad.runtime.program import ArraySpec

_Position = Callable[[Index | int | str], int]


def device_program(
    step: Step, plan: Plan, kernels: Sequence[Kernel], origins: Sequence[Origin]
) -> DeviceProgram:
    """`kernels` has that of each of the plan's launches, and faults refer to `origins`."""
    with optimising(plan.env):
        table = _Table(plan)
        position, procedure = table.position, lower_plan(plan)
        distinct: dict[Setup, Setup] = {}  # so that the cache stores each once
        setups = {}
        for at, (launch, kernel) in enumerate(zip(plan.launches, kernels, strict=True)):
            if launch.tasks:
                setup = _setup(launch, kernel, position)
                setups[at] = distinct.setdefault(setup, setup)
        return DeviceProgram(
            arguments=specs_of(step.arguments),
            parameters=specs_of(step.parameters),
            updated=frozenset(step.updated),
            outputs=tuple(ArraySpec((*map(position, y.shape),), y.dtype) for y in step.outputs),
            constants=tuple(b.source.attrs["array"] for b in plan.constants if b.source),
            arena_bytes=position(plan.arena.nbytes),
            setups=setups,
            procedure=procedure._replace(
                computing=table.commands(procedure.computing),
                overwriting=table.commands(procedure.overwriting),
                commits=(*map(table.copy, procedure.commits),),
            ),
            faults=faults_of(plan, origins, position),
            table=table.finished(),
        )


def _setup(launch: Launch, kernel: Kernel, position: _Position) -> Setup:
    written = launch.kernel.written
    extents = tuple(Extent(position(b.nbytes), b in written) for b in launch.buffers)
    blocks = position(launch.tasks * launch.blocks_per_task)
    sizes = (*map(position, launch.sizes), *map(position, kernel.atoms))
    return Setup(kernel, blocks, extents, sizes)


class _Table:
    """Replaces a program's numbers and symbolic sizes by their positions in its table."""

    def __init__(self, plan: Plan) -> None:
        self._env = plan.env
        self._symbolic = SizeTable(plan) if plan.env else None
        self._numbers: dict[int, int] = {}

    def position(self, size: Index | int | str) -> int:
        if self._symbolic is not None:
            return self._symbolic.position(size)
        return self._numbers.setdefault(int(size), len(self._numbers))

    def finished(self) -> tuple[int, ...] | Binding:
        if self._symbolic is None or self._env is None:
            return (*self._numbers,)
        module = Module()
        self._symbolic.define_binding(module, self._env)
        return Binding(str(module), len(self._symbolic))

    def commands(self, listed: Commands) -> Commands:
        return (*map(self._command, listed),)

    def copy(self, copy: Copy) -> Copy:
        return Copy(self._place(copy.target), self._place(copy.source), self.position(copy.nbytes))

    def _place(self, place: Place) -> Place:
        return Place(place.base, self.position(place.offset))

    def _assign(self, assign: Assign) -> Assign:
        return Assign({base: self._place(place) for base, place in assign.bases.items()})

    def _command(self, command: Command) -> Command:
        match command:
            case commands.Launch():
                return command._replace(buffers=(*map(self._place, command.buffers),))
            case Copy():
                return self.copy(command)
            case Assign():
                return self._assign(command)
            case AllReduce(target, source, message):
                message = message._replace(elements=self.position(message.elements))
                return AllReduce(self._place(target), self._place(source), message)
            case Branch(predicate, if_true, if_false, site):
                bodies = self.commands(if_true), self.commands(if_false)
                return Branch(self._place(predicate), *bodies, Site(site.op, ()))
            case Loop():
                return self._loop(command)

    def _loop(self, loop: Loop) -> Loop:
        limit = loop.limit
        if limit is not None:
            limit = self._place(limit) if isinstance(limit, Place) else self.position(limit)
        replayed, recorded = (
            tuple(
                Tape(base, self.position(row), self._place(handle)) for base, row, handle in tapes
            )
            for tapes in (loop.replayed, loop.recorded)
        )
        body, advance = self.commands(loop.body), self._assign(loop.advance)
        return Loop(
            limit, body, advance, Site(loop.site.op, ()), replayed=replayed, recorded=recorded
        )

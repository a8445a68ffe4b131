"""A plan and its kernels as a program for a device (`symgrad.runtime.cuda.program`)."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from symgrad.compiler.cpu.binding import SizeTable
from symgrad.compiler.cuda.copies import copy_launch
from symgrad.compiler.cuda.gpu import Gpu
from symgrad.compiler.cuda.kernels import gpu_kernel
from symgrad.compiler.llvm.builder import Module
from symgrad.compiler.plan.actions import Launch, Plan, concurrent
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
    Callback,
    Command,
    Commands,
    Copy,
    Dense,
    Loop,
    Place,
    Site,
    Tape,
)
from symgrad.runtime.cuda.driver import Extent, Kernel, Setup
from symgrad.runtime.cuda.program import Binding, DeviceProgram
from symgrad.runtime.program import ArraySpec

_MOST_COPIES = 32  # in one grid


def device_program(
    step: Step, plan: Plan, kernels: Sequence[Kernel], origins: Sequence[Origin]
) -> DeviceProgram:
    """`kernels` has that of each group of the plan's launches, and faults refer to `origins`."""
    with optimising(plan.env):
        table, procedure = _Table(plan, kernels), lower_plan(plan)
        position = table.position
        computing = table.lowered(procedure.computing)
        overwriting = table.lowered(procedure.overwriting) + table.commits(procedure.commits)
        return DeviceProgram(
            arguments=specs_of(step.arguments),
            parameters=specs_of(step.parameters),
            updated=frozenset(step.updated),
            outputs=tuple(ArraySpec((*map(position, y.shape),), y.dtype) for y in step.outputs),
            constants=tuple(b.source.attrs["array"] for b in plan.constants if b.source),
            arena_bytes=position(plan.arena.nbytes),
            setups=(*table.setups,),
            computing=computing,
            overwriting=overwriting,
            bases=procedure.bases,
            faults=faults_of(plan, origins, position),
            table=table.finished(),
        )


class _Table:
    """Gives each grid one launch, and replaces numbers and sizes by their positions in a table."""

    def __init__(self, plan: Plan, kernels: Sequence[Kernel]) -> None:
        self._env, self._can_fail = plan.env, any(launch.faults for launch in plan.launches)
        grids = concurrent(plan.launches)
        firsts = itertools.accumulate(map(len, grids), initial=0)
        self._grids = dict(zip(firsts, zip(grids, kernels, strict=True), strict=False))
        """By the position of its first launch, each grid's launches and kernel."""
        self.setups: dict[Setup, int] = {}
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

    def lowered(self, listed: Commands) -> Commands:
        merged: list[Command] = []
        for command in listed:
            if isinstance(command, commands.Launch) and command.kernel not in self._grids:
                first = merged[-1]
                assert isinstance(first, commands.Launch)
                merged[-1] = first._replace(buffers=first.buffers + command.buffers)
            else:
                merged.append(command)
        return (*map(self._command, merged),)

    def commits(self, copies: Sequence[Copy]) -> Commands:
        starts = range(0, len(copies), _MOST_COPIES)
        return tuple(self._copies(copies[at : at + _MOST_COPIES], self._can_fail) for at in starts)

    def _copies(self, copies: Sequence[Copy], is_guarded: bool) -> commands.Launch:
        launches = [copy_launch(copy.nbytes) for copy in copies]
        setup = self._setup(launches, gpu_kernel(launches, Gpu(), is_guarded))
        places = (place for target, source, _ in copies for place in (source, target))
        return commands.Launch(setup, (*map(self._place, places),), 0)

    def _setup(self, launches: Sequence[Launch], kernel: Kernel) -> int:
        """The position of a grid's setup among the program's."""
        position, extents = self.position, list[Extent]()
        for launch in launches:
            written = launch.kernel.written
            extents += (Extent(position(b.nbytes), b in written) for b in launch.buffers)
        *starts, blocks = itertools.accumulate(x.tasks * x.blocks_per_task for x in launches)
        sizes: list[int | str] = [size for launch in launches for size in launch.sizes]
        sizes += *starts, *kernel.atoms
        setup = Setup(kernel, position(blocks), (*extents,), (*map(position, sizes),))
        return self.setups.setdefault(setup, len(self.setups))

    def _place(self, place: Place) -> Place:
        return Place(place.base, self.position(place.offset))

    def _dense(self, array: Dense) -> Dense:
        return Dense(self._place(array.place), (*map(self.position, array.shape),), array.dtype)

    def _assign(self, assign: Assign) -> Assign:
        return Assign({base: self._place(place) for base, place in assign.bases.items()})

    def _command(self, command: Command) -> Command:
        match command:
            case commands.Launch(first, buffers, first_fault):
                setup = self._setup(*self._grids[first])
                return commands.Launch(setup, (*map(self._place, buffers),), first_fault)
            case Copy():
                return self._copies([command], is_guarded=False)
            case Assign():
                return self._assign(command)
            case AllReduce(target, source, message):
                message = message._replace(elements=self.position(message.elements))
                return AllReduce(self._place(target), self._place(source), message)
            case Callback(function, operands, results, site):
                arrays = (*map(self._dense, operands),), (*map(self._dense, results),)
                return Callback(function, *arrays, Site(site.op, ()))
            case Branch(predicate, if_true, if_false, site):
                bodies = self.lowered(if_true), self.lowered(if_false)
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
        body, advance = self.lowered(loop.body), self._assign(loop.advance)
        return Loop(
            limit, body, advance, Site(loop.site.op, ()), replayed=replayed, recorded=recorded
        )

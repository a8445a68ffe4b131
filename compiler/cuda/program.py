"""A plan as a program for a device. `symgrad.runtime.cuda.program` describes that."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence

from symgrad.compiler.cuda.backend import Emitted
from symgrad.compiler.plan.actions import ControlOp, Exchange, Launch, Plan
from symgrad.compiler.programs import specs_of
from symgrad.compiler.schedule.statements import Buffer
from symgrad.ir.ops.control import loop
from symgrad.ir.step import Step
from symgrad.runtime.cuda import program
from symgrad.runtime.cuda.driver import Extent
from symgrad.runtime.cuda.program import Action, Actions, DeviceProgram, Place, Setup
from symgrad.runtime.mpi import Message
from symgrad.runtime.program import Fault

Places = Callable[[Buffer], Place]


def device_program(
    step: Step, plan: Plan, emitted: Sequence[Emitted], faults: Sequence[Fault]
) -> DeviceProgram:
    """`emitted` has the kernel of each of the plan's launches, and `faults` all of theirs."""
    writer = _Writer(plan, iter(emitted))
    actions, committing = writer.top_level(can_fault=bool(faults))
    overwritten = {*plan.in_place.values(), *plan.commits.values()}
    return DeviceProgram(
        arguments=specs_of(step.arguments),
        parameters=specs_of(step.parameters),
        updated=frozenset(i for i, each in enumerate(plan.parameters) if each in overwritten),
        outputs=specs_of(step.outputs),
        constants=tuple(each.source.attrs["array"] for each in plan.constants if each.source),
        arena_bytes=plan.arena.nbytes,
        loop_bases=writer.loop_bases,
        setups=tuple(writer.setups),
        actions=actions,
        committing=committing,
        faults=tuple(faults),
    )


def _places(plan: Plan, supplied: Places, arena: Place) -> Places:
    def place(buffer: Buffer) -> Place:
        if buffer in plan.arena.offsets:
            return Place(arena.base, arena.offset + plan.arena.offsets[buffer])
        return supplied(plan.in_place.get(buffer, buffer))

    return place


class _Writer:
    def __init__(self, plan: Plan, emitted: Iterator[Emitted]) -> None:
        self._plan, self._emitted = plan, emitted
        self._slots = {buffer: Place(base) for base, buffer in enumerate(plan.slots)}
        self._arena = Place(len(plan.slots))
        self._next_fault = 0
        self.setups: dict[Setup, int] = {}
        self.loop_bases = 0

    def top_level(self, can_fault: bool) -> tuple[Actions, Actions]:
        """The actions before any parameter is written, and those from there on."""
        plan = self._plan
        place = _places(plan, self._slots.__getitem__, self._arena)
        actions: list[Action] = []
        committing: list[Action] = []
        for action in plan.actions:
            overwrites = not plan.in_place.keys().isdisjoint(action.buffers)
            (committing if overwrites or committing else actions).extend(self._walk(action, place))
        if can_fault:  # kernels that overwrite look at the status themselves, but copies cannot
            (committing or actions).append(program.Check())
        copies = ((place(old), place(new), new.nbytes) for new, old in plan.commits.items())
        committing += [program.Copy(*each) for each in copies if each[-1]]
        return (*actions,), (*committing,)

    def _walk(self, action: Launch | ControlOp | Exchange, place: Places) -> Actions:
        if isinstance(action, Launch):
            return self._launch(action, place)
        if isinstance(action, Exchange):
            node, source, target = action
            message = Message(target.size, target.dtype, **node.attrs)
            return (program.AllReduce(place(target), place(source), message),)
        return ((self._loop if action.node.op is loop else self._branch)(action, place),)

    def _launch(self, launch: Launch, place: Places) -> Actions:
        kernel, written = next(self._emitted)
        first_fault = self._next_fault
        self._next_fault += len(launch.faults)
        if launch.tasks == 0:  # the driver refuses an empty grid
            return ()
        extents = tuple(Extent(buffer.nbytes, buffer in written) for buffer in launch.buffers)
        blocks = int(launch.tasks * launch.blocks_per_task)
        setup = Setup(kernel, blocks, extents, tuple(map(int, launch.sizes)))
        number = self.setups.setdefault(setup, len(self.setups))
        return (program.Launch(number, tuple(map(place, launch.buffers)), first_fault),)

    def _body(self, body: Plan, places: Sequence[Place], workspace: Place) -> Actions:
        bound = dict(zip([*body.arguments, *body.outputs], places, strict=True))
        place = _places(body, lambda buffer: bound.get(buffer) or self._slots[buffer], workspace)
        return (*itertools.chain.from_iterable(self._walk(a, place) for a in body.actions),)

    def _branch(self, flow: ControlOp, place: Places) -> program.Branch:
        predicate, *places = map(place, [*flow.operands, *flow.results])
        bodies = [self._body(body, places, place(flow.workspace)) for body in flow.bodies]
        return program.Branch(predicate, *bodies)

    def _new_base(self) -> int:
        self.loop_bases += 1
        return self._arena.base + self.loop_bases

    def _loop(self, flow: ControlOp, place: Places) -> program.Loop:
        attrs, (body,) = flow.node.attrs, flow.bodies
        count, first_fixed = attrs["carries"], attrs["carries"] + attrs["scanned"]

        def carry(initial: Buffer, result: Buffer, spare: Buffer) -> program.Carry:
            bases = self._new_base(), self._new_base()
            return program.Carry(*bases, place(initial), place(result), place(spare), spare.nbytes)

        def rows(stacks: Sequence[Buffer], ones: Sequence[Buffer]) -> list[program.Rows]:
            pairs = zip(stacks, ones, strict=True)
            return [program.Rows(self._new_base(), place(s), one.nbytes) for s, one in pairs]

        carries = [*map(carry, flow.operands, flow.results, flow.spares)]
        xs = rows(flow.operands[count:first_fixed], body.arguments[count:first_fixed])
        ys = rows(flow.results[count:], body.outputs[count:])
        places = [
            *(Place(each.read) for each in carries),
            *(Place(each.base) for each in xs),
            *map(place, flow.operands[first_fixed:]),
            *(Place(each.written) for each in carries),
            *(Place(each.base) for each in ys),
        ]
        actions = self._body(body, places, place(flow.workspace))
        return program.Loop(attrs["length"], attrs["reverse"], (*carries,), (*xs, *ys), actions)

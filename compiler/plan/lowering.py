"""Lowers a plan to commands: buffers become addresses, and loops become pointer arithmetic."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence

from symgrad.compiler.plan.actions import Action, ControlOp, Exchange, Launch, Plan
from symgrad.compiler.schedule.statements import Buffer
from symgrad.ir.ops.callbacks import as_python_sees, python_call
from symgrad.ir.ops.control import branch, loop
from symgrad.ir.sizes import is_symbolic
from symgrad.runtime import commands
from symgrad.runtime.commands import Assign, Command, Commands, Copy, Place, Procedure, Site, Tape
from symgrad.runtime.mpi import Message

_Places = Mapping[Buffer, Place]


def lower_plan(plan: Plan) -> Procedure:
    return _Lowering(plan, first_kernel=0).procedure(plan)


def lower_prepacking(plan: Plan) -> Procedure:
    """It has the slots and the arena of the plan that it serves."""
    assert plan.prepacking is not None
    return _Lowering(plan, first_kernel=len(plan.launches)).procedure(plan.prepacking)


def _placed(plan: Plan, supplied: _Places, arena: Place) -> _Places:
    temporaries = {buffer: arena.plus(offset) for buffer, offset in plan.arena.offsets.items()}
    return {**supplied, **temporaries} | {new: supplied[old] for new, old in plan.in_place.items()}


def _interface(op: ControlOp, site: Site) -> tuple[Sequence[Place], Sequence[Place]]:
    count = len(op.operands)
    return site.buffers[:count], site.buffers[count : count + len(op.results)]


class _Lowering:
    def __init__(self, plan: Plan, first_kernel: int) -> None:
        self._slots = {buffer: Place(base) for base, buffer in enumerate(plan.slots)}
        self._arena = len(plan.slots)
        self._new_base = itertools.count(self._arena + 1).__next__
        self._next_kernel = itertools.count(first_kernel).__next__
        self._next_control_op = itertools.count().__next__
        self._next_fault = 0

    def procedure(self, plan: Plan) -> Procedure:
        places = _placed(plan, self._slots, Place(self._arena))
        computing = [*itertools.takewhile(lambda a: not plan.writes_parameter(a), plan.actions)]
        commits = (Copy(places[old], places[new], new.nbytes) for new, old in plan.commits.items())
        return Procedure(
            self._sequence(computing, places),
            self._sequence(plan.actions[len(computing) :], places),
            tuple(copy for copy in commits if copy.nbytes),
            self._arena,
            bases=self._new_base(),
        )

    def _sequence(self, actions: Sequence[Action], places: _Places) -> Commands:
        return tuple(command for action in actions for command in self._action(action, places))

    def _action(self, action: Action, places: _Places) -> Iterator[Command]:
        buffers = [places[buffer.storage] for buffer in action.buffers]
        match action:
            case Launch():
                kernel = self._next_kernel()
                if action.tasks:  # a GPU refuses an empty grid
                    yield commands.Launch(kernel, (*buffers,), self._next_fault)
                self._next_fault += len(action.faults)
            case Exchange(node, _, target):
                message = Message(target.size, target.dtype, **node.attrs)
                yield commands.AllReduce(buffers[1], buffers[0], message)
            case ControlOp():
                lowerings = {loop: self._loop, branch: self._branch, python_call: self._callback}
                lower = lowerings[action.node.op]  # type: ignore[index]
                yield from lower(action, Site(self._next_control_op(), (*buffers,)), places)

    def _body(self, body: Plan, interface: Sequence[Place], workspace: Place) -> Commands:
        bound = dict(zip([*body.arguments, *body.outputs], interface, strict=True))
        constants = {buffer: self._slots[buffer] for buffer in body.constants}
        return self._sequence(body.actions, _placed(body, constants | bound, workspace))

    def _callback(self, op: ControlOp, site: Site, places: _Places) -> Iterator[Command]:
        node, (operands, results) = op.node, _interface(op, site)
        types = as_python_sees([x.type for x in node.inputs + node.outputs], node.attrs["pairs"])
        pairs = zip((*operands, *results), types, strict=True)
        arrays = tuple(commands.Dense._make((place, *known)) for place, known in pairs)
        count = len(operands)
        yield commands.Callback(node.attrs["function"].number, arrays[:count], arrays[count:], site)

    def _branch(self, op: ControlOp, site: Site, places: _Places) -> Iterator[Command]:
        operands, results = _interface(op, site)
        interface, workspace = [*operands[1:], *results], places[op.workspace]
        if_true, if_false = (self._body(body, interface, workspace) for body in op.bodies)
        yield commands.Branch(operands[0], if_true, if_false, site)

    def _loop(self, op: ControlOp, site: Site, places: _Places) -> Iterator[Command]:
        """Carries are written in place or double-buffered, so no iteration copies one.

        The back end itself moves the `held` ones, whose places serve only to spill them.
        """
        attrs, (body,), (operands, results) = op.node.attrs, op.bodies, _interface(op, site)
        carries, scanned, length = attrs["carries"], attrs["scanned"], attrs["length"]
        is_counted = bool(length) and not is_symbolic(length)
        reads, writes = [*operands], [*results]
        start: dict[int, Place] = {}
        advance: dict[int, Place] = {}
        last_copies: list[Copy] = []
        for at, spare in op.spares.items():
            if at in op.held:
                reads[at], writes[at] = results[at], places[spare]
                continue
            read, written, waiting = (self._new_base() for _ in range(3))
            turns = results[at], places[spare]
            # Where the length is known, the last iteration is made to end in the result.
            first, second = turns[::-1] if is_counted and length % 2 == 0 else turns
            start |= {read: operands[at], written: first, waiting: second}
            advance |= {read: Place(written), written: Place(waiting), waiting: Place(written)}
            reads[at], writes[at] = Place(read), Place(written)
            if not is_counted and spare.nbytes:
                last_copies.append(Copy(results[at], Place(read), spare.nbytes))

        def rows(stack: Place, row: Buffer) -> Place:
            base = self._new_base()
            first, step = (length - 1, -1) if attrs["reverse"] else (0, 1)
            start[base] = stack.plus(first * row.nbytes)
            advance[base] = Place(base, step * row.nbytes)
            return Place(base)

        def tape(handle: Place, row: Buffer, step: int) -> Tape:
            base = self._new_base()
            advance[base] = Place(base, step * row.nbytes)
            return Tape(base, row.nbytes, handle)

        xs, ys = slice(carries, carries + scanned), slice(carries, None)
        replayed: tuple[Tape, ...] = ()
        recorded: tuple[Tape, ...] = ()
        if length is None:
            replayed = (*map(tape, operands[xs], body.arguments[xs], itertools.repeat(-1)),)
            recorded = (*map(tape, results[ys], body.outputs[ys], itertools.repeat(1)),)
            reads[xs] = (Place(base, -row_bytes) for base, row_bytes, _ in replayed)
            writes[ys] = (Place(base) for base, _, _ in recorded)
        else:
            reads[xs] = map(rows, operands[xs], body.arguments[xs])
            writes[ys] = map(rows, results[ys], body.outputs[ys])
        inside = self._body(body, [*reads, *writes], places[op.workspace])
        yield Assign(start)
        limit = reads[0] if length is None and not scanned else length
        yield commands.Loop(limit, inside, Assign(advance), site, op.is_tiled, replayed, recorded)
        yield from last_copies

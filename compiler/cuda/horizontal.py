"""Horizontal fusion: small launches that do not depend on one another share one grid.

A small kernel takes some microseconds however little it does, and leaves most of the GPU idle. So
each moves up to the first grid that follows all that it depends on, and has room.

    launch a; launch b(a); launch c; launch d(c)   ->   launch a and c; launch b and d
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from symgrad.compiler.kernel.loops import RoutinePhase
from symgrad.compiler.plan.actions import Action, Launch, Plan
from symgrad.compiler.schedule.statements import Buffer
from symgrad.ir.ops.views import concatenate
from symgrad.ir.sizes import typical

_SMALL = 768  # blocks; a larger launch fills the GPU, and should keep its own count of registers
_MOST_BLOCKS = 2048
_MOST_LAUNCHES = 16
_MOST_ARGUMENTS = 400  # of 8 bytes; a kernel takes 4 KB of them
_FARTHEST = 64  # grids that a launch may move up, since its results then live longer


def join_launches(plan: Plan) -> list[Action]:
    """The plan's actions in a new order. Nothing moves past control flow or an exchange."""
    actions, pending = list[Action](), list[Launch]()
    for action in plan.actions:
        if isinstance(action, Launch):
            pending.append(action)
        else:
            actions += *_joined(pending, plan), action
            pending = []
    return [*actions, *_joined(pending, plan)]


def _joined(launches: Iterable[Launch], plan: Plan) -> Iterator[Launch]:
    for grid in _grids(launches, plan):
        # A call's overwriting part starts at a launch that writes a parameter.
        first, *others = sorted(grid, key=plan.writes_parameter, reverse=True)
        yield from (first, *(launch._replace(is_joined=True) for launch in others))


def _grids(launches: Iterable[Launch], plan: Plan) -> list[list[Launch]]:
    """List scheduling, as soon as possible. Faults keep their order, and precede all updates."""
    grids: list[list[Launch]] = []
    last_write, last_use, last_fault = dict[Buffer, int](), dict[Buffer, int](), -1
    last_piece = dict[Buffer, int]()  # pieces of one concatenation do not wait for each other
    for launch in launches:
        used, written = (
            {plan.in_place.get(buffer.storage, buffer.storage) for buffer in buffers}
            for buffers in (launch.buffers, launch.kernel.written)
        )
        pieces = _pieces(launch) & written
        after = max(
            *(last_write.get(buffer, -1) for buffer in used),
            *(last_piece.get(buffer, -1) for buffer in used - pieces),
            *(last_use.get(buffer, -1) for buffer in written),
            last_fault if plan.writes_parameter(launch) else -1,
            last_fault - 1 if launch.faults else -1,
            len(grids) - _FARTHEST,
        )
        open_ = (at for at in range(after + 1, len(grids)) if _fit([*grids[at], launch]))
        if (place := next(open_, len(grids))) == len(grids):
            grids.append([])
        grids[place].append(launch)
        last_write |= dict.fromkeys(written - pieces, place)
        last_use |= {buffer: max(place, last_use.get(buffer, -1)) for buffer in used - pieces}
        last_piece |= {buffer: max(place, last_piece.get(buffer, -1)) for buffer in pieces}
        last_fault = place if launch.faults else last_fault
    return grids


def _pieces(launch: Launch) -> set[Buffer]:
    """The concatenations that a launch touches only to write some of their pieces."""
    joins = [s for s in launch.statements if s.node.op is concatenate and not s.op]
    others = [
        access for s in launch.statements for access in (s.reads if s in joins else s.accesses)
    ]
    return {s.write.buffer.storage for s in joins} - {buffer.storage for buffer, _ in others}


def _fit(launches: Sequence[Launch]) -> bool:
    blocks = [typical(launch.tasks) * launch.blocks_per_task for launch in launches]
    return (
        len(launches) <= _MOST_LAUNCHES
        and all(0 < count <= _SMALL for count in blocks)
        and sum(blocks) <= _MOST_BLOCKS
        and sum(len(x.buffers) + len(x.sizes) + 1 for x in launches) <= _MOST_ARGUMENTS
        and not any(isinstance(launch.kernel.stages[0], RoutinePhase) for launch in launches)
    )

"""Prefetches what a loop's later iterations will touch, where the processor cannot foresee it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from symgrad.compiler.cpu.bases import Bases
from symgrad.compiler.cpu.microkernel import CACHE_LINE_BYTES
from symgrad.compiler.kernel.loops import START, Apply, Load, Matmul, Nest
from symgrad.compiler.llvm.values import Reg
from symgrad.compiler.plan import actions
from symgrad.compiler.schedule.statements import Buffer
from symgrad.ir.dtypes import DType
from symgrad.ir.ops.conversion import cast
from symgrad.ir.sizes import typical
from symgrad.runtime.commands import Launch, Loop, Place

_ITERATIONS_AHEAD = 8
_LARGE_TABLE = 256 << 10  # bytes
_MOST_PREFETCHED = 32 << 10  # bytes; the processor follows longer runs by itself


def prefetch_lookups(
    loop: Loop, launches: Sequence[actions.Launch], bases: Bases, remaining: Reg
) -> None:
    """For a loop of scalars: the elements that it will look up, if a stack lists their positions.

        for t: x = table[ps[t]]   ->   for t: prefetch(table[ps[t + 8]]); x = table[ps[t]]

    The processor overlaps only a few long iterations, too few to hide a miss. `remaining` counts
    this iteration and the later ones.
    """
    steps = _steps(loop)
    for command in (command for command in loop.body if isinstance(command, Launch)):
        launch = launches[command.kernel]
        places = dict(zip(launch.buffers, command.buffers, strict=True))
        for lookup, position in _lookups(launch):
            table, row = (places.get(load.source.buffer) for load in (lookup, position))
            if table and row and row.base in steps and lookup.shift:
                ahead = (remaining > _ITERATIONS_AHEAD).select(
                    bases.size(_ITERATIONS_AHEAD * steps[row.base]), 0
                )
                listed = (bases.address(row) + ahead).to(position.dtype) + int(position.source.at)
                offset = listed.load().to(DType.int64) * bases.size(lookup.shift.stride)
                first = bases.address(table).to(lookup.dtype) + int(lookup.source.at)
                (first + offset).prefetch(level=1)


def prefetch_rows(loop: Loop, launch: actions.Launch, bases: Bases, task: Reg) -> None:
    """For a tiled loop: the task's part of each stack's next row, which lies far from this one.

    That pays only beside a matmul, during which the rows can arrive.
    """
    if not any(isinstance(stage, Matmul) for stage in launch.kernel.stages):
        return
    (command,), kernel, steps = loop.body, launch.kernel, _steps(loop)
    assert isinstance(command, Launch) and loop.limit is not None
    assert not isinstance(loop.limit, Place)
    places = dict(zip(launch.buffers, command.buffers, strict=True))
    positions = kernel.schedule.tile * kernel.schedule.tiles_per_task
    parts: dict[Buffer, int] = {}
    for buffer, at in (element for stage in kernel.stages for element in stage.elements):
        stride, place = at.stride(START).constant, places.get(buffer)
        is_outermost = stride and stride * typical(launch.extent) == typical(buffer.size)
        if stride and is_outermost and place and place.base in steps:
            parts[buffer] = positions * (stride * buffer.dtype.itemsize)
    nbytes = sum(map(typical, parts.values()))
    if nbytes > _MOST_PREFETCHED or nbytes * typical(loop.limit) < _LARGE_TABLE:
        return
    for buffer, part in parts.items():
        place = places[buffer]
        first = bases.address(place) + bases.size(steps[place.base]) + task * bases.size(part)
        with task.builder.loop(0, bases.size(part), CACHE_LINE_BYTES) as offset:
            (first + offset).prefetch(level=2)


def _steps(loop: Loop) -> dict[int, int]:
    """For each base that walks through a stack, the bytes from one row to the next."""
    return {base: at.offset for base, at in loop.advance.bases.items() if at.base == base}


def _lookups(launch: actions.Launch) -> Iterator[tuple[Load, Load]]:
    """The scalar gathers from large tables, each with the load of its position."""
    stages = (launch.kernel.stages[at] for at in sorted(launch.unrolled))
    for nest in (stage for stage in stages if isinstance(stage, Nest) and not stage.axes):
        for load in (value for value in nest.body if isinstance(value, Load)):
            if load.shift is None or load.source.buffer.typical_bytes < _LARGE_TABLE:
                continue
            position = load.shift.position
            if isinstance(position, Apply) and position.op is cast:
                position = position.operands[0]
            if not isinstance(position, Load) or position.shift or not position.dtype.is_integer:
                continue
            if None not in (load.source.at.constant, position.source.at.constant):
                yield load, position

"""Prefetches the elements that a loop of scalars will look up, where a stack lists their positions.

    for t: x = table[ps[t]]   ->   for t: prefetch(table[ps[t + 8]]); x = table[ps[t]]

The processor overlaps only a few long iterations, too few to hide a miss.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from symgrad.compiler.cpu.bases import Bases
from symgrad.compiler.kernel.loops import Apply, Load, Nest
from symgrad.compiler.llvm.values import Reg
from symgrad.compiler.plan import actions
from symgrad.ir.dtypes import DType
from symgrad.ir.ops.conversion import cast
from symgrad.runtime.commands import Launch, Loop

_ITERATIONS_AHEAD = 8
_LARGE_TABLE = 256 << 10  # bytes


def prefetch_lookups(
    loop: Loop, launches: Sequence[actions.Launch], bases: Bases, remaining: Reg
) -> None:
    """Emits the prefetches of one iteration. `remaining` counts it and the later ones."""
    steps = {base: at.offset for base, at in loop.advance.bases.items() if at.base == base}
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

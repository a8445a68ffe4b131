"""Keeps a large temporary in the memory of the output that is made from it, element by element.

    t = exp(x); s = sum(t)          y = exp(x); s = sum(y)
    y = t / s                  ->   y /= s

That halves what the caches must hold. It follows fusion, which leaves most temporaries no memory.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from symgrad.compiler.schedule.in_place import renamed
from symgrad.compiler.schedule.regions import Region
from symgrad.compiler.schedule.statements import Access, Buffer, Statement

_LARGE = 1 << 20  # bytes

_Parts = Sequence[Region | Statement]


def reuse_outputs(
    parts: _Parts, outputs: Collection[Buffer], updates: Collection[Buffer]
) -> _Parts:
    large = {y for y in outputs if y.typical_bytes >= _LARGE and not y.source}
    aliases = dict(_aliases(parts, large, {*outputs, *updates})) if large else {}
    return [_with_aliases(part, aliases) for part in parts] if aliases else parts


def _aliases(
    parts: _Parts, outputs: Collection[Buffer], results: Collection[Buffer]
) -> Iterator[tuple[Buffer, Buffer]]:
    uses: defaultdict[Buffer, list[tuple[Statement, Access]]] = defaultdict(list)
    writers: defaultdict[Buffer, list[Statement]] = defaultdict(list)
    for part in parts:
        for statement in part.statements if isinstance(part, Region) else [part]:
            for access in statement.accesses:
                uses[access.buffer.storage].append((statement, access))
            for buffer, _ in statement.writes:
                writers[buffer.storage].append(statement)

    def is_plain(buffer: Buffer) -> bool:
        return len(writers[buffer]) == 1 and writers[buffer][0].stores_once and not buffer.source

    def dies_in(buffer: Buffer, region: Region, last: Sequence[Statement]) -> bool:
        """Whether the region only reads it in these statements, where the final one writes."""
        here = [(s, access) for s, access in uses[buffer] if s in region.tiling.tiled_axes]
        in_step = Access(buffer, last[-1].write.layout)
        ends = uses[buffer][-1][0] in last and writers[buffer][0] not in last
        return ends and all(s in last and access == in_step for s, access in here)

    for region in (part for part in parts if isinstance(part, Region)):
        for stage in region.stages:
            for at, statement in enumerate(stage):
                if (y := statement.write.buffer) not in outputs or not is_plain(y):
                    continue
                last = stage[: at + 1]
                for x in dict.fromkeys(buffer for s in last for buffer, _ in s.reads):
                    fits = x.dtype is y.dtype and x.size == y.size and x not in results
                    if fits and is_plain(x) and dies_in(x, region, last):
                        writers[x].clear()  # it is taken
                        yield x, Buffer(x.shape, x.dtype, alias_of=y)
                        break


def _with_aliases(part: Region | Statement, aliases: dict[Buffer, Buffer]) -> Region | Statement:
    if isinstance(part, Statement):
        return renamed(part, aliases)
    new = {statement: renamed(statement, aliases) for statement in part.statements}
    tiled_axes = {new[statement]: tiled for statement, tiled in part.tiling.tiled_axes.items()}
    stages = [[new[statement] for statement in stage] for stage in part.stages]
    return Region(stages, part.tiling._replace(tiled_axes=tiled_axes))

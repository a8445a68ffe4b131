"""The memory plan: which buffers share space, and which updates overwrite their parameter."""

from __future__ import annotations

import bisect
import heapq
import itertools
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from symgrad.compiler.schedule.fuse import Fused
from symgrad.compiler.schedule.regions import Region
from symgrad.compiler.schedule.statements import Access, Buffer, Dependence, Statement
from symgrad.compiler.schedule.tiling import stays_in_tile
from symgrad.ir.dtypes import DType
from symgrad.ir.sizes import ceil_div, greatest_of, is_symbolic
from symgrad.runtime.program import ALIGNMENT

_Times = Mapping[Buffer, int]
_PAGE_BYTES, _STAGGER = 4096, 3 * ALIGNMENT


class Arena(NamedTuple):
    offsets: dict[Buffer, int]
    nbytes: int


def _padded(nbytes: int) -> int:
    return ceil_div(nbytes, ALIGNMENT) * ALIGNMENT


def plan_arena(moments: Sequence[Collection[Buffer]]) -> Arena:
    """Assigns offsets so that buffers overlap only if their live ranges do not.

    `moments` lists the buffers used at each time.
    """
    last = {buffer: time for time, buffers in enumerate(moments) for buffer in buffers}
    first = {buffer: time for time in reversed(range(len(moments))) for buffer in moments[time]}
    arena = _typical_arena(moments, first, last)
    is_fixed = not any(is_symbolic(buffer.shape) for buffer in last)
    return arena if is_fixed else _stacked(arena.offsets, first, last)


def plan_scratch(moments: Sequence[Collection[Buffer]]) -> Arena:
    """As `plan_arena`, for a tile's buffers on a CPU.

    Those that fill whole pages get a gap, or a loop over many of them would use one set of L1.
    """
    spaced = {
        buffer: Buffer((buffer.nbytes + _STAGGER,), DType.uint8)
        for buffer in itertools.chain(*moments)
        if buffer.typical_bytes and buffer.typical_bytes % _PAGE_BYTES == 0
    }
    offsets, nbytes = plan_arena([[spaced.get(b, b) for b in buffers] for buffers in moments])
    return Arena({b: offsets[spaced.get(b, b)] for b in itertools.chain(*moments)}, nbytes)


def _stacked(planned: dict[Buffer, int], first: _Times, last: _Times) -> Arena:
    """Keeps the order of the `planned` offsets, and rests each buffer on those below it."""
    below: defaultdict[Buffer, list[Buffer]] = defaultdict(list)
    live: list[Buffer] = []
    for buffer in sorted((b for b in planned if b.nbytes), key=first.__getitem__):
        live = [other for other in live if last[other] >= first[buffer]]
        at = bisect.bisect(live, planned[buffer], key=planned.__getitem__)
        live.insert(at, buffer)
        for lower, upper in itertools.pairwise(live[max(at - 1, 0) : at + 2]):
            below[upper].append(lower)
    offsets, ends = dict.fromkeys(planned, 0), dict[Buffer, int]()
    for buffer in sorted(planned, key=planned.__getitem__):
        offsets[buffer] = greatest_of(ends[lower] for lower in below[buffer])
        ends[buffer] = offsets[buffer] + _padded(buffer.nbytes)
    covered = {lower for lowers in below.values() for lower in lowers}
    return Arena(offsets, greatest_of(end for b, end in ends.items() if b not in covered))


def _typical_arena(moments: Sequence[Collection[Buffer]], first: _Times, last: _Times) -> Arena:
    """One moment is packed with no gaps, and a linear scan in each direction places the rest.

    It is the first or the fullest, whichever takes less.
    """

    def laid_out_from(time: int) -> Arena:
        live = [buffer for buffer in last if first[buffer] <= time <= last[buffer]]
        # With the last to die at the bottom, space comes free in one piece from the top.
        live.sort(key=lambda buffer: (-last[buffer], first[buffer]))
        later = _sweep([live, *moments[time + 1 :]])
        earlier = _sweep([live, *moments[:time][::-1]])
        return Arena(earlier.offsets | later.offsets, max(earlier.nbytes, later.nbytes))

    changes = [0] * (len(moments) + 1)
    for buffer in last:
        changes[first[buffer]] += _padded(buffer.typical_bytes)
        changes[last[buffer] + 1] -= _padded(buffer.typical_bytes)
    levels = list(itertools.accumulate(changes))
    arena = laid_out_from(levels.index(max(levels)))
    if arena.nbytes == max(levels):
        return arena
    return min(arena, laid_out_from(0), key=lambda candidate: candidate.nbytes)


def _sweep(moments: Sequence[Collection[Buffer]]) -> Arena:
    """Linear-scan allocation: the first moment's buffers in order, later ones largest first."""
    last = {buffer: time for time, buffers in enumerate(moments) for buffer in buffers}
    space = _Space()
    offsets: dict[Buffer, int] = {}
    live: list[tuple[int, int, int]] = []
    for time, buffers in enumerate(moments):
        while live and live[0][0] < time:
            space.release(*heapq.heappop(live)[1:])
        for buffer in sorted(buffers, key=lambda b: -b.typical_bytes) if time else buffers:
            if buffer not in offsets:
                size = _padded(buffer.typical_bytes)
                offsets[buffer] = space.claim(size)
                heapq.heappush(live, (last[buffer], offsets[buffer], size))
    return Arena(offsets, space.end)


class _Space:
    """A best-fit allocator over a range that grows at its end."""

    def __init__(self) -> None:
        self.end = 0
        self._gaps: list[tuple[int, int]] = []  # (start, stop), in order and never adjacent

    def claim(self, size: int) -> int:
        fitting = [gap for gap in self._gaps if gap[1] - gap[0] >= size]
        if fitting:
            start, stop = gap = min(fitting, key=lambda gap: gap[1] - gap[0])
            self._gaps.remove(gap)
            self.release(start + size, stop - start - size)
            return start
        start = self._gaps.pop()[0] if self._gaps and self._gaps[-1][1] == self.end else self.end
        self.end = start + size
        return start

    def release(self, start: int, size: int) -> None:
        if size == 0:
            return
        stop = start + size
        at = bisect.bisect(self._gaps, (start, stop))
        if at < len(self._gaps) and self._gaps[at][0] == stop:
            stop = self._gaps.pop(at)[1]
        if at > 0 and self._gaps[at - 1][1] == start:
            at -= 1
            start = self._gaps.pop(at)[0]
        self._gaps.insert(at, (start, stop))


def updates_in_place(fused: Fused) -> dict[Buffer, Buffer]:
    """The updates that may be written straight over their parameter.

    That needs every read of the old value to be over, and every chance of failure to have passed.
    Bufferisation has seen to both for an update that has its parameter's storage already.
    """
    moments: dict[Statement, tuple[int, int]] = {}
    writers: defaultdict[Buffer, list[tuple[Statement, Access]]] = defaultdict(list)
    readers: defaultdict[Buffer, list[tuple[Statement, Access]]] = defaultdict(list)
    for number, part in enumerate(fused.parts):
        for position, stage in enumerate(part.stages):
            for statement in stage:
                moments[statement] = number, position
                for access in statement.writes:
                    writers[access.buffer.storage].append((statement, access))
                for access in statement.reads:
                    readers[access.buffer].append((statement, access))
    last_failure = max(
        (moments[statement][0] for statement in moments if statement.can_fail), default=-1
    )

    def is_over(reader: Statement, access: Access, writer: Statement, write: Access) -> bool:
        if moments[reader][0] != moments[writer][0]:
            return moments[reader] < moments[writer]
        if moments[reader] == moments[writer]:  # a loop body loads before it stores
            return access.layout == write.layout and writer.stores_once
        region = fused.parts[moments[writer][0]]
        assert isinstance(region, Region)
        tiled_axes = region.tiling.tiled_axes
        same_tile = stays_in_tile(
            Dependence(writer, reader, access, write), tiled_axes[writer], tiled_axes[reader]
        )
        return moments[reader] < moments[writer] and same_tile

    def is_safe(overwriters: Iterable[tuple[Statement, Access]], old: Buffer) -> bool:
        return all(
            moments[writer][0] > last_failure
            and all(is_over(*read, writer, write) for read in readers[old])
            for writer, write in overwriters
        )

    pairs = fused.updates.items()
    return {new: old for new, old in pairs if new is old or is_safe(writers[new], old)}

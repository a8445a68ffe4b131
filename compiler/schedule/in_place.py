"""Copy elision, which turns functional updates into writes in place.

A scatter or a slice update is listed as a copy of its whole operand, and then a partial write. The
copy goes if all other reads of the operand can run first. The result then aliases the operand:

    b = copy(a)             t = gather(a, j)
    b[i] = v         ->     b[i] = v, in a's storage
    t = gather(a, j)

A list scheduler holds each such copy back until those reads have run. If one of them needs the
write's result, a small read is redirected to a snapshot, and a large one keeps the copy.
"""

from __future__ import annotations

import enum
import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from symgrad.compiler.schedule.statements import Access, Buffer, Phases, Statement, dependences
from symgrad.ir.layout import Layout


def elidable_copies(phases: Phases, results: Container[Buffer]) -> dict[Buffer, Buffer]:
    """Maps each buffer that starts as a copy, and then stays mostly the same, to its original."""
    writers: defaultdict[Buffer, list[Statement]] = defaultdict(list)
    for statement in (statement for phase in phases for statement in phase):
        for buffer, _ in statement.writes:
            writers[buffer].append(statement)
    copies = {}
    for buffer, (first, *rest) in writers.items():
        if first.op is None:
            original, layout = first.reads[0]
            is_whole = layout == first.write.layout and math.prod(first.shape) == buffer.size
            replaced = sum(math.prod(statement.shape) for statement in rest if statement.op is None)
            if (
                is_whole
                and 2 * replaced <= buffer.size == original.size
                and original not in results
            ):
                copies[buffer] = original
    return copies


def ancestry(buffer: Buffer, copies: Mapping[Buffer, Buffer]) -> list[Buffer]:
    """The buffer, its original, that one's original, and so on."""
    chain = [buffer]
    while chain[-1] in copies:
        chain.append(copies[chain[-1]])
    return chain


class Elided(NamedTuple):
    phases: Phases
    aliases: dict[Buffer, Buffer]
    """What stands for each buffer whose copy is gone."""


def elide_copies(
    phases: Phases,
    copies: Mapping[Buffer, Buffer],
    preferred: Container[Buffer],
    parameters: Container[Buffer],
) -> Elided:
    """Elides as many of `copies` as it can. Of two from one original, a `preferred` one goes.

    One of the `parameters` is overwritten only in a phase after everything that can fail.
    """
    if not copies:
        return Elided(phases, {})
    scheduler = _Scheduler(phases, copies, preferred, parameters)
    for phase in phases:
        scheduler.schedule(phase)
    aliases = scheduler.aliases
    return Elided([[_renamed(s, aliases) for s in phase] for phase in scheduler.phases], aliases)


def _renamed(statement: Statement, aliases: Mapping[Buffer, Buffer]) -> Statement:
    if not any(buffer in aliases for buffer, _ in statement.accesses):
        return statement
    reads, writes = (
        tuple(Access(aliases.get(buffer, buffer), layout) for buffer, layout in accesses)
        for accesses in (statement.reads, statement.writes)
    )
    return replace(statement, reads=reads, writes=writes)


class _Release(enum.IntEnum):
    """How a held copy can go on, the best way first."""

    ELIDE = enum.auto()
    ELIDE_PARAMETER = enum.auto()
    SNAPSHOT = enum.auto()
    KEEP = enum.auto()


class _Scheduler:
    def __init__(
        self,
        phases: Phases,
        copies: Mapping[Buffer, Buffer],
        preferred: Container[Buffer],
        parameters: Container[Buffer],
    ) -> None:
        self.phases: list[list[Statement]] = []
        self.aliases: dict[Buffer, Buffer] = {}
        self._undecided, self._preferred, self._parameters = dict(copies), preferred, parameters
        statements = [statement for phase in phases for statement in phase]
        self._pending_readers: defaultdict[Buffer, dict[Statement, None]] = defaultdict(dict)
        for statement in statements:
            for buffer, _ in statement.reads:
                self._pending_readers[buffer][statement] = None
        self._writes = Counter(buffer for statement in statements for buffer, _ in statement.writes)
        self._pending_failures = {statement for statement in statements if statement.can_fail}
        self._needs_barrier = bool(self._pending_failures)
        self._snapshots: dict[Access, Access] = {}

    def schedule(self, phase: Sequence[Statement]) -> None:
        """Keeps the given order, except where a copy is held back."""
        self.phases.append([])
        positions = {statement: position for position, statement in enumerate(phase)}
        unmet, successors = [0] * len(phase), defaultdict(list)
        for edge in dependences(phase):
            unmet[positions[edge.later]] += 1
            successors[edge.earlier].append(positions[edge.later])
        ready = [position for position, count in enumerate(unmet) if not count]
        held: list[Statement] = []
        while ready or held:
            if not ready:
                held.remove(statement := min(held, key=self._reluctance))
                self._release(statement)
            elif (statement := phase[heapq.heappop(ready)]).write.buffer not in self._undecided:
                self._emit(statement)
            elif self._best_release(statement) is _Release.ELIDE:
                self._release(statement)
            else:
                held.append(statement)
                continue
            for successor in successors[statement]:
                unmet[successor] -= 1
                if not unmet[successor]:
                    heapq.heappush(ready, successor)

    def _reluctance(self, copy: Statement) -> tuple[_Release, bool]:
        return self._best_release(copy), copy.write.buffer in self._preferred

    def _best_release(self, copy: Statement) -> _Release:
        original = copy.reads[0].buffer
        is_parameter = original in self._parameters
        if is_parameter and self._pending_failures:
            return _Release.KEEP
        budget = original.size // 2
        for read in self._conflicts(copy):
            if (budget := budget - math.prod(_compact(read.layout).shape)) < 0:
                return _Release.KEEP
        if budget < original.size // 2:
            return _Release.SNAPSHOT
        return _Release.ELIDE_PARAMETER if is_parameter else _Release.ELIDE

    def _conflicts(self, copy: Statement) -> Iterator[Access]:
        """The reads of the original that are still to come."""
        original = copy.reads[0].buffer
        for reader in self._pending_readers[original]:
            if reader is not copy:
                yield from (read for read in reader.reads if read.buffer is original)

    def _release(self, copy: Statement) -> None:
        buffer, is_kept = copy.write.buffer, self._best_release(copy) is _Release.KEEP
        original = self._undecided.pop(buffer)
        if is_kept:
            self._emit(copy)
            return
        for read in dict.fromkeys(self._conflicts(copy)):
            self._snapshot(read, copy)
        if original in self._parameters and self._needs_barrier:
            self._needs_barrier = False
            self.phases.append([])  # a kernel reports its fault only when it ends
        self.aliases[buffer] = original = self.aliases.get(original, original)
        if self._writes[buffer] > 1:
            self.aliases[buffer] = Buffer(buffer.shape, buffer.dtype, alias_of=original.storage)

    def _snapshot(self, read: Access, copy: Statement) -> None:
        source = _compact(read.layout)
        saved = Access(Buffer(source.shape, read.buffer.dtype), Layout.dense(source.shape))
        reads = (Access(read.buffer, source),)
        self.phases[-1].append(Statement(copy.node, None, source.shape, reads, (saved,)))
        dense = iter(saved.layout.strides)
        strides = tuple(stride and next(dense) for stride in read.layout.strides)
        self._snapshots[read] = Access(saved.buffer, Layout(read.layout.shape, strides))

    def _emit(self, statement: Statement) -> None:
        self._pending_failures.discard(statement)
        for buffer, _ in statement.reads:
            self._pending_readers[buffer].pop(statement, None)
        if not self._snapshots.keys().isdisjoint(statement.reads):
            reads = tuple(self._snapshots.get(read, read) for read in statement.reads)
            statement = replace(statement, reads=reads)
        self.phases[-1].append(statement)


def _compact(layout: Layout) -> Layout:
    """Without the axes along which it repeats."""
    return layout.transposed(tuple(axis for axis, stride in enumerate(layout.strides) if stride))

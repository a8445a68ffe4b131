"""Copy elision, which turns functional updates into writes in place.

A scatter or a slice update is listed as a copy of its whole operand, and then a partial write. The
copy goes if all other reads of the operand can run first. The result then aliases the operand:

    b = copy(a)             t = gather(a, j)
    b[i] = v         ->     b[i] = v, in a's storage
    t = gather(a, j)

A list scheduler moves those reads, and what they need, ahead of the copy. If one of them needs the
write's result, a small read is redirected to a snapshot, and a large one keeps the copy.
"""

from __future__ import annotations

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from symgrad.compiler.schedule.statements import Access, Buffer, Phases, Statement, dependences
from symgrad.ir.layout import Layout
from symgrad.ir.sizes import typical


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
            is_whole &= buffer.size == original.size
            if (
                is_whole
                and typical(2 * replaced) <= typical(buffer.size)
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
    return Elided([[renamed(s, aliases) for s in phase] for phase in scheduler.phases], aliases)


def renamed(statement: Statement, aliases: Mapping[Buffer, Buffer]) -> Statement:
    if not any(buffer in aliases for buffer, _ in statement.accesses):
        return statement
    reads, writes = (
        tuple(Access(aliases.get(buffer, buffer), layout) for buffer, layout in accesses)
        for accesses in (statement.reads, statement.writes)
    )
    return replace(statement, reads=reads, writes=writes)


class _Agenda:
    """The statements of a phase that have yet to run, in their given order as far as possible."""

    def __init__(self, phase: Sequence[Statement]) -> None:
        self._phase = phase
        self._priorities = {statement: (at, at) for at, statement in enumerate(phase)}
        self.waits_for: dict[Statement, set[Statement]] = {statement: set() for statement in phase}
        self._followers: defaultdict[Statement, set[Statement]] = defaultdict(set)
        for edge in dependences(phase):
            self.order(edge.earlier, edge.later)
        self._queue = [*self._priorities.values()]

    def __iter__(self) -> Iterator[Statement]:
        """Those that are ready. One that is not then marked `done` comes again."""
        while self._queue:
            priority = heapq.heappop(self._queue)
            statement = self._phase[priority[1]]
            if self.waits_for.get(statement) == set() and self._priorities[statement] == priority:
                yield statement

    def order(self, earlier: Statement, later: Statement) -> None:
        self.waits_for[later].add(earlier)
        self._followers[earlier].add(later)

    def done(self, statement: Statement) -> None:
        del self.waits_for[statement]
        for follower in self._followers.pop(statement, ()):
            self.waits_for[follower].remove(statement)
            if not self.waits_for[follower]:
                heapq.heappush(self._queue, self._priorities[follower])

    def postpone(self, statements: Collection[Statement]) -> None:
        """Runs them as late as can be. What is made from sources for their sake comes later still.

        So a weight that is converted for a later product stays with it, and the two can fuse.
        """
        from_sources: dict[Statement, None] = {}
        for statement in self._phase:
            is_movable = statement.has_loop_body and not statement.can_fail
            if is_movable and self.waits_for[statement] <= from_sources.keys():
                from_sources[statement] = None
        late = _reached(statements, self._followers.__getitem__)
        for statement in reversed(from_sources):
            if (followers := self._followers[statement]) and followers <= late:
                late.add(statement)
                self._set_turn(statement, len(self._phase) + 1)
        for statement in statements:
            self._set_turn(statement, len(self._phase))

    def hasten(self, needed: Collection[Statement], before: Statement) -> None:
        """Runs some statements, and all that they wait for, in the turn of a later one."""
        turn = self._priorities[before][0]
        for statement in _reached(needed, self.waits_for.__getitem__):
            self._set_turn(statement, min(turn, self._priorities[statement][0]))
        for statement in needed:
            self.order(statement, before)

    def blocked_by(self, cause: Statement, among: Collection[Statement]) -> set[Statement]:
        """Those `among` some statements that must follow `cause`, or are in a later phase."""
        later = {statement for statement in among if statement not in self.waits_for}
        behind = _reached(set(among) - later, self.waits_for.__getitem__)
        after = _reached([cause], lambda statement: self._followers[statement] & behind)
        return later | after.intersection(among)

    def _set_turn(self, statement: Statement, turn: int) -> None:
        self._priorities[statement] = turn, self._priorities[statement][1]
        heapq.heappush(self._queue, self._priorities[statement])


def _reached(
    starts: Collection[Statement], links: Callable[[Statement], Iterable[Statement]]
) -> set[Statement]:
    reached, pending = set(starts), list(starts)
    while pending:
        new = set(links(pending.pop())) - reached
        reached |= new
        pending += new
    return reached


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
        self._promised = {old for new, old in copies.items() if new in preferred}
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
        self.phases.append([])
        agenda, elided = _Agenda(phase), set[Statement]()
        writes = [s for s in phase if self._undecided.get(s.write.buffer) in self._parameters]
        if writes and self._needs_barrier:
            agenda.postpone(writes)  # so that little is cut off by the barrier
        for statement in agenda:
            if self._undecided.pop(statement.write.buffer, None) and self._clear(statement, agenda):
                elided.add(statement)
            if not agenda.waits_for[statement]:
                (self._elide if statement in elided else self._emit)(statement)
                agenda.done(statement)

    def _clear(self, copy: Statement, agenda: _Agenda) -> bool:
        """Whether a copy can be elided. If so, it orders what must precede the write before it."""
        original = copy.reads[0].buffer
        if original in self._promised and copy.write.buffer not in self._preferred:
            return False
        readers = [reader for reader in self._pending_readers[original] if reader is not copy]
        failures = self._pending_failures if original in self._parameters else set()
        blocked = agenda.blocked_by(copy, {*readers, *failures})
        reads = _reads_of(original, blocked.intersection(readers))
        snapshots = sum(math.prod(_compact(read.layout).shape) for read in reads)
        if not blocked.isdisjoint(failures) or typical(2 * snapshots) > typical(original.size):
            return False
        agenda.hasten({*readers, *failures} - blocked, before=copy)
        return True

    def _elide(self, copy: Statement) -> None:
        buffer, original = copy.write.buffer, copy.reads[0].buffer
        self._pending_readers[original].pop(copy, None)
        for read in _reads_of(original, self._pending_readers[original]):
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
        strides = tuple(next(dense) if varies else 0 for varies in _variation(read.layout))
        self._snapshots[read] = Access(saved.buffer, Layout(read.layout.shape, strides))

    def _emit(self, statement: Statement) -> None:
        self._pending_failures.discard(statement)
        for buffer, _ in statement.reads:
            self._pending_readers[buffer].pop(statement, None)
        if not self._snapshots.keys().isdisjoint(statement.reads):
            reads = tuple(self._snapshots.get(read, read) for read in statement.reads)
            statement = replace(statement, reads=reads)
        self.phases[-1].append(statement)


def _reads_of(buffer: Buffer, readers: Iterable[Statement]) -> Collection[Access]:
    return dict.fromkeys(
        read for reader in readers for read in reader.reads if read.buffer is buffer
    )


def _compact(layout: Layout) -> Layout:
    """Without the axes along which it repeats."""
    return layout.transposed(tuple(at for at, varies in enumerate(_variation(layout)) if varies))


def _variation(layout: Layout) -> list[bool]:
    """Whether its elements may differ along each axis."""
    padded = {bound.axis for bound in layout.bounds}
    return [bool(stride) or axis in padded for axis, stride in enumerate(layout.strides)]

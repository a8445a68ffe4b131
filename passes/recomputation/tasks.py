"""A step as a list of tasks, in which a node may come more than once."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from symgrad.ir.graph import Node
from symgrad.ir.primitives import Assembly, Contraction, Elementwise, Gather, Primitive, View
from symgrad.passes.recomputation.footprint import Footprint

_FUSED_REACH = 12  # a map whose readers are all within so many tasks will stay in registers


class Task(NamedTuple):
    node: Node
    reads: tuple[int, ...]
    """The positions of the tasks whose results it reads."""
    nbytes: int
    is_result: bool
    opens_phase: bool = False
    is_repeat: bool = False

    @property
    def is_cheap(self) -> bool:
        """Whether it is repeatable, in about the time that reading its result back would take."""
        return self.is_repeatable and not isinstance(self.node.op, Contraction)

    @property
    def is_repeatable(self) -> bool:
        """Whether it would give the same bits again, with no other effect.

        A sum would not, as its order depends on what it is fused with. A recomputed value that
        differed from its stored maximum by one bit would lose its gradient.
        """
        op = self.node.op
        kinds = Elementwise | View | Assembly | Gather | Contraction
        return (
            isinstance(op, Primitive)
            and isinstance(op, kinds)
            and not (op.failure or self.is_result)
        )


def list_tasks(phases: Sequence[Sequence[Node]], footprint: Footprint) -> list[Task]:
    tasks: list[Task] = []
    positions: dict[Node, int] = {}
    for phase in phases:
        start = len(tasks)
        for node in filter(footprint.reads.__contains__, phase):
            reads = (positions[x.node] for x in footprint.reads[node] if x.node in positions)
            nbytes = sum(map(footprint.nbytes, node.outputs))
            is_result = not footprint.results.isdisjoint(node.outputs)
            positions[node] = len(tasks)
            tasks.append(Task(node, (*reads,), nbytes, is_result, len(tasks) == start))
    return tasks


def last_reads(tasks: Sequence[Task]) -> list[int]:
    """For each task, the position of its last reader, or else its own."""
    last = list(range(len(tasks)))
    for position, task in enumerate(tasks):
        for read in task.reads:
            last[read] = position
    return last


def totals(spans: Sequence[tuple[int, int, int]], length: int) -> list[int]:
    """At each position, the sum of the amounts whose `(first, last, amount)` covers it."""
    changes = [0] * (length + 1)
    for first, last, amount in spans:
        changes[first] += amount
        changes[last + 1] -= amount
    return list(itertools.accumulate(changes[:length]))


def lives(tasks: Sequence[Task]) -> list[tuple[int, int, int]]:
    """The first and last position and the size of each result that is likely to be stored."""
    return [
        (first, last, task.nbytes)
        for first, (task, last) in enumerate(zip(tasks, last_reads(tasks), strict=True))
        if last - first > _FUSED_REACH or not isinstance(task.node.op, Elementwise)
    ]


def profile(tasks: Sequence[Task]) -> list[int]:
    """An estimate of the bytes that are held at each position."""
    return totals(lives(tasks), len(tasks))


def replay(tasks: Sequence[Task], dropped: Mapping[int, Collection[int]]) -> list[Task]:
    """Drops some results at some positions, and computes each again when it is next needed."""
    absent: set[int] = set()

    def take(wanted: Iterable[int]) -> list[int]:
        """Those of the wanted that are absent, and all the absent ones that they need."""
        taken, pending = [], list(wanted)
        while pending:
            if (position := pending.pop()) in absent:
                absent.remove(position)
                taken.append(position)
                pending += tasks[position].reads
        return taken

    replayed: list[Task] = []
    latest: dict[int, int] = {}
    for position, task in enumerate(tasks):
        absent.update(dropped.get(position, ()))
        if repeats := take(task.reads):
            # What lay between them comes too, or its operands would be held in its place.
            repeats += take(range(min(repeats), max(repeats)))
        opens_phase = task.opens_phase or bool(dropped.get(position))
        for each in [*sorted(repeats), position]:
            reads = tuple(map(latest.__getitem__, tasks[each].reads))
            is_repeat = each < position or task.is_repeat
            latest[each] = len(replayed)
            replayed.append(
                tasks[each]._replace(reads=reads, opens_phase=opens_phase, is_repeat=is_repeat)
            )
            opens_phase = False
    return _without_unread(replayed)


def _without_unread(tasks: Sequence[Task]) -> list[Task]:
    """A task that had only late readers has been moved, not repeated."""
    needed = {position for position, task in enumerate(tasks) if task.is_result}
    for position in reversed(range(len(tasks))):
        if position in needed:
            needed.update(tasks[position].reads)
    kept: list[Task] = []
    moved: dict[int, int] = {}
    opens = False
    for position, task in enumerate(tasks):
        opens |= task.opens_phase
        if position in needed:
            moved[position] = len(kept)
            reads = tuple(map(moved.__getitem__, task.reads))
            kept.append(task._replace(reads=reads, opens_phase=opens))
            opens = False
    return kept

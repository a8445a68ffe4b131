"""A step as a list of tasks, in which a node may come more than once."""

from __future__ import annotations

import itertools
from collections.abc import Container, Sequence
from typing import NamedTuple

from symgrad.ir.graph import Node
from symgrad.ir.primitives import Assembly, Contraction, Elementwise, Gather, Primitive, View
from symgrad.passes.footprint import Footprint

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


def peak(tasks: Sequence[Task]) -> tuple[int, int]:
    """An estimate of the most bytes that are held at once, and the first position where."""
    held = totals(lives(tasks), len(tasks))
    most = max(held)
    return most, held.index(most)


def replay(tasks: Sequence[Task], turn: int, dropped: Container[int]) -> list[Task]:
    """From `turn` on, the results of the `dropped` tasks are computed again when first needed."""
    replayed = list(tasks[:turn])
    moved: dict[int, int] = {}
    for position in range(turn, len(tasks)):
        missing, pending = set(), [position]
        while pending:
            missing.add(each := pending.pop())
            pending += (
                read
                for read in tasks[each].reads
                if read in dropped and read not in moved and read not in missing
            )
        for each in sorted(missing):
            task, is_repeat = tasks[each], each < turn
            moved[each] = len(replayed)
            replayed.append(
                task._replace(
                    reads=tuple(moved.get(read, read) for read in task.reads),
                    opens_phase=len(replayed) == turn or (task.opens_phase and not is_repeat),
                    is_repeat=is_repeat or task.is_repeat,
                )
            )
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

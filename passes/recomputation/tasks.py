"""A step as a linear schedule of tasks. A recomputed node appears in more than one task."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from symgrad.ir.graph import Node
from symgrad.ir.primitives import (
    Assembly,
    Contraction,
    Elementwise,
    Gather,
    Primitive,
    Scatter,
    View,
)
from symgrad.passes.recomputation.footprint import Footprint

_FUSED_REACH = 12  # an elementwise result last read within this many tasks stays in registers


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
        """Whether it can be recomputed in about the time that loading its result would take."""
        return self.is_repeatable and not isinstance(self.node.op, Contraction)

    @property
    def is_repeatable(self) -> bool:
        """Whether recomputing it gives the same bits and has no side effect.

        A reduction does not qualify, as its order depends on what it is fused with. A recomputed
        value that differed from its saved maximum by one bit would lose its gradient.
        """
        op = self.node.op
        kinds = Elementwise | View | Assembly | Gather | Scatter | Contraction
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
    """For each position, the total amount of the `(first, last, amount)` spans that cover it."""
    changes = [0] * (length + 1)
    for first, last, amount in spans:
        changes[first] += amount
        changes[last + 1] -= amount
    return list(itertools.accumulate(changes[:length]))


def lives(tasks: Sequence[Task]) -> list[tuple[int, int, int]]:
    """The live range, as `(first, last, nbytes)`, of each result that is likely to be stored."""
    return [
        (first, last, task.nbytes)
        for first, (task, last) in enumerate(zip(tasks, last_reads(tasks), strict=True))
        if last - first > _FUSED_REACH or not isinstance(task.node.op, Elementwise)
    ]


def profile(tasks: Sequence[Task]) -> list[int]:
    """An estimate of the live bytes at each position."""
    return totals(lives(tasks), len(tasks))


def replay(tasks: Sequence[Task], dropped: Mapping[int, Collection[int]]) -> list[Task]:
    """Frees the results `dropped[p]` at position `p`, and recomputes each at its next use."""
    absent: set[int] = set()

    def take(wanted: Iterable[int]) -> list[int]:
        """Removes from `absent`, and returns, the `wanted` tasks and their absent dependencies."""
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
            # Recompute the dropped tasks between them too, or their operands would stay live.
            repeats += take(range(min(repeats), max(repeats)))
        opens_phase = task.opens_phase or bool(dropped.get(position))
        for source in [*sorted(repeats), position]:
            reads = tuple(map(latest.__getitem__, tasks[source].reads))
            is_repeat = source < position or task.is_repeat
            latest[source] = len(replayed)
            replayed.append(
                tasks[source]._replace(reads=reads, opens_phase=opens_phase, is_repeat=is_repeat)
            )
            opens_phase = False
    return _without_unread(replayed)


def _without_unread(tasks: Sequence[Task]) -> list[Task]:
    """Removes dead tasks. One whose readers all use a later copy is thus moved, not repeated."""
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

"""Turns a task list back into a graph, with barriers that pin each task to its phase."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from symgrad.ir.graph import Node, Value
from symgrad.ir.ops.barriers import barrier, milestone
from symgrad.ir.ops.sources import constant
from symgrad.ir.origin import inheriting
from symgrad.ir.primitives import Contraction, Control, Routine
from symgrad.ir.step import Step
from symgrad.passes.recomputation.footprint import Footprint
from symgrad.passes.recomputation.tasks import Task, lives, profile, totals

_SLACK = 1 / 8  # of the peak


def rebuild(step: Step, tasks: Sequence[Task], footprint: Footprint) -> Step:
    views = _Views(footprint)
    built: list[Node] = []
    current: set[Value] = set()
    due = None
    for task, opens_phase in zip(tasks, _phase_starts(tasks), strict=True):
        node = task.node
        copies = {tasks[read].node: built[read] for read in task.reads}
        inputs = [views.of(value, copies) for value in node.inputs]
        with inheriting(node.name, node.origin):
            if opens_phase and built:
                due = milestone(constant(True) if due is None else due)
                current.clear()
            if due is not None and current.isdisjoint(x.out for x in copies.values()):
                inputs[0] = barrier(inputs[0], due)
        built.append(node.clone(inputs))
        current.add(built[-1].out)
    finals = {task.node: node for task, node in zip(tasks, built, strict=True) if task.is_result}
    return replace(step, results=[views.of(value, finals) for value in step.results])


def _phase_starts(tasks: Sequence[Task]) -> Iterator[bool]:
    """Yields, for each task, whether it starts a phase.

    Fusion may keep all of a phase's values live at once, so a phase ends once enough bytes have
    died. It ends where little fusion is lost: before a matmul, routine or control-flow op, or
    before a run of recomputed tasks.
    """
    deaths = totals([(last, last, nbytes) for _, last, nbytes in lives(tasks)], len(tasks))
    slack, freed = max(profile(tasks), default=0) * _SLACK, 0
    for position, task in enumerate(tasks):
        is_boundary = isinstance(task.node.op, Contraction | Routine | Control) or (
            task.is_repeat and not tasks[position - 1].is_repeat
        )
        starts = task.opens_phase or (is_boundary and freed > slack)
        freed = deaths[position] + (0 if starts else freed)
        yield starts


class _Views:
    """Rebuilds chains of views over a recomputed copy of their owner, without the old barriers."""

    def __init__(self, footprint: Footprint) -> None:
        self._owners = footprint.owners
        self._made: dict[tuple[Value, Value], Value] = {}

    def of(self, value: Value, copies: Mapping[Node, Node]) -> Value:
        owner = self._owners[value]
        base = copies.get(owner.node, owner.node).outputs[owner.index]
        path = []
        while value is not owner and (value, base) not in self._made:
            path.append(value)
            value = value.node.inputs[0]
        made = self._made.get((value, base), base)
        for view in reversed(path):
            made = made if view.node.op is barrier else view.node.clone([made]).out
            self._made[view, base] = made
        return made

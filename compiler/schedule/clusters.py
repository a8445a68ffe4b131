"""Greedy clustering of a dependence graph, by edge contractions that keep it acyclic."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from symgrad.compiler.schedule.statements import Dependence, Statement, dependences, siblings
from symgrad.ir.dtypes import DType
from symgrad.ir.sizes import typical

_SEARCH_LIMIT = 1024  # a longer search counts as a cycle, which keeps fusion near linear
_LARGE_MASK = 1 << 20  # elements; as many floats overflow a core's caches

State = TypeVar("State")
_position, _before, _after = map(operator.attrgetter, ("position", "before", "after"))


class Cluster(Generic[State]):
    def __init__(self, statement: Statement, position: int, state: State) -> None:
        self.members = [statement]
        self.position = position
        self.state = state
        self.after: dict[Cluster[State], list[Dependence]] = {}
        self.before: dict[Cluster[State], list[Dependence]] = {}


Combine = Callable[[State, State, list[Dependence], Dependence], State | None]
"""From two groups' states, the dependences between them and the pair that suggested the merge, the
state of the merged group; or `None` to keep them apart."""


def cluster(
    statements: Sequence[Statement],
    initial: Callable[[Statement], State],
    combine: Combine[State],
    limit: int,
) -> list[Cluster[State]]:
    """Tries merges greedily, those that save most memory traffic first.

    The groups, of at most `limit` statements, come in an order in which they can run.
    """
    positions = {statement: position for position, statement in enumerate(statements)}
    owners = {
        statement: Cluster(statement, position, initial(statement))
        for statement, position in positions.items()
    }
    if len(owners) == 1:
        return [*owners.values()]
    edges = list(dependences(statements))
    for edge in edges:
        first, second = owners[edge.earlier], owners[edge.later]
        second.before[first] = first.after.setdefault(second, [])
        first.after[second].append(edge)

    def urgency(edge: Dependence) -> tuple[bool, float, bool, int]:
        """A large mask comes last, as it is cheaper to keep than the floats that it is made of."""
        buffer, distance = edge.access.buffer, positions[edge.later] - positions[edge.earlier]
        size = math.inf if edge.earlier.is_rematerialised else typical(buffer.size)
        return edge.is_slight, -size, buffer.dtype is DType.bool and size >= _LARGE_MASK, distance

    for edge in [*sorted(edges, key=urgency), *sorted(siblings(statements), key=urgency)]:
        first, second = owners[edge.earlier], owners[edge.later]
        if first is second or len(first.members) + len(second.members) > limit:
            continue
        if first.position > second.position:
            first, second = second, first
        between = _nodes_between(first, second)
        if between is None:
            continue
        state = combine(first.state, second.state, first.after.get(second, []), edge)
        if state is not None:
            _reorder(first, second, *between)
            small, large = sorted((first, second), key=lambda group: len(group.members))
            _absorb(large, small, state)
            owners.update(dict.fromkeys(small.members, large))

    groups = sorted(dict.fromkeys(owners.values()), key=_position)
    for group in groups:
        group.members.sort(key=positions.__getitem__)
    return groups


def _nodes_between(
    first: Cluster[State], second: Cluster[State]
) -> tuple[list[Cluster[State]], list[Cluster[State]]] | None:
    """The groups between the two that must precede, and that must follow, their union.

    `None` if one must do both.
    """
    if second.position - first.position == 1:
        return [], []
    found: list[list[Cluster[State]]] = []
    for start, goal, links in (second, first, _before), (first, second, _after):
        reached: dict[Cluster[State], None] = {}
        pending = [other for other in links(start) if other is not goal]
        while pending:
            group = pending.pop()
            if group is goal or len(reached) > _SEARCH_LIMIT:
                return None
            if first.position < group.position < second.position and group not in reached:
                reached[group] = None
                pending += links(group)
        found.append(sorted(reached, key=_position))
    return found[0], found[1]


def _reorder(
    first: Cluster[State],
    second: Cluster[State],
    earlier: list[Cluster[State]],
    later: list[Cluster[State]],
) -> None:
    """Repairs the topological order so that the two are adjacent."""
    affected = [*earlier, first, second, *later]
    for group, position in zip(affected, sorted(map(_position, affected)), strict=True):
        group.position = position


def _absorb(large: Cluster[State], small: Cluster[State], state: State) -> None:
    large.members += small.members
    large.state = state
    for other, edges in small.after.items():
        del other.before[small]
        if other is not large:
            other.before[large] = large.after[other] = large.after.get(other, []) + edges
    for other, edges in small.before.items():
        del other.after[small]
        if other is not large:
            other.after[large] = large.before[other] = large.before.get(other, []) + edges

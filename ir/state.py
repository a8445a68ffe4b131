"""State that operators mutate, such as running statistics and random counters."""

from collections.abc import Iterable

from symgrad.ir.graph import Node, Value
from symgrad.ir.op import graph_error
from symgrad.ir.registry import OPERATORS


def state_changes(nodes: Iterable[Node]) -> dict[Value, Value]:
    """The next value of each variable that one of `nodes` mutates."""
    changes: dict[Value, Value] = {}
    for node in nodes:
        for old, new in node.state_changes:
            if old.node.op is not OPERATORS["variable"]:
                problem = f"{node.op.name} mutates {old.node.name!r}, so that must be a variable"
                raise graph_error(problem, node.origin)
            if changes.setdefault(old, new) is not new:
                problem = f"{old.node.name!r} is mutated twice, first by {changes[old].node.origin}"
                raise graph_error(problem, node.origin)
    return changes

"""State that operators mutate, such as running statistics and random counters."""

from collections.abc import Iterable

from symgrad.ir.graph import Node, Value, toposort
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


def trained_state(nodes: Iterable[Node]) -> set[Value]:
    """The weights that an operator adjusts, but leaves to an optimiser too. An update beats it."""
    trained = set()
    for node in nodes:
        for role, _ in node.op.state(node.attrs):
            learned = isinstance(role, str) and node.op.signature.parameters[role].learned
            if learned and learned.trainable:
                trained.add(node.inputs[node.roles.index(role)])
        for body in node.attrs.get("bodies", ()):
            inside = trained_state(toposort(body.results))
            bound = zip(reversed(body.parameters), reversed(node.inputs), strict=False)
            trained.update(outer for inner, outer in bound if inner in inside)
    return trained

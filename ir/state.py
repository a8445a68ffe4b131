"""State that operators mutate, such as running statistics and random counters."""

from collections.abc import Iterable

from symgrad.ir.graph import Node, Value, toposort
from symgrad.ir.op import graph_error
from symgrad.ir.registry import OPERATORS


def state_changes(nodes: Iterable[Node]) -> dict[Value, Value]:
    """Maps each variable that one of `nodes` mutates to its next value.

    Several nodes may mutate one variable if they only track statistics in it. Their updates are
    chained in creation order, as if each had run eagerly.
    """
    changes: dict[Value, Value] = {}
    for node in sorted((node for node in nodes if node.state_changes), key=lambda x: x.serial):
        earlier = {old: changes.pop(old) for old, _ in node.state_changes if old in changes}
        in_turn = node.with_inputs([earlier.get(value, value) for value in node.inputs])
        for old, new in node.state_changes:
            if old.node.op is not OPERATORS["variable"]:
                problem = f"{node.op.name} mutates {old.node.name!r}, so that must be a variable"
                raise graph_error(problem, node.origin)
            if old in changes or (old in earlier and not _only_tracks(node, old)):
                first = (earlier | changes)[old].node.origin
                problem = f"{old.node.name!r} is mutated twice, first by {first}"
                raise graph_error(problem, node.origin)
            changes[old] = in_turn.outputs[new.index]
    return changes


def _only_tracks(node: Node, state: Value) -> bool:
    """Whether `state` affects only its own next value, in the node and in its bodies."""
    if not node.attrs.get("bodies"):
        return node.op.tracks_state and any(old is state for old, _ in node.state_changes)
    for body in node.attrs["bodies"]:
        bound = zip(reversed(body.parameters), reversed(node.inputs), strict=False)
        inner = {parameter for parameter, outer in bound if outer is state}
        for reader in toposort(body.results):
            if not all(_only_tracks(reader, value) for value in inner.intersection(reader.inputs)):
                return False
    return True


def trained_state(nodes: Iterable[Node]) -> set[Value]:
    """The trainable weights that an operator also mutates. An explicit update takes priority."""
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


def state_besides_streams(nodes: Iterable[Node]) -> set[Value]:
    """What `nodes` mutate in any other way than by drawing random numbers from it."""
    found: set[Value] = set()
    for node in nodes:
        if not node.state_changes:
            continue
        if "bodies" not in node.attrs:
            roles = node.attrs["of"].roles if "of" in node.attrs else node.roles
            streams = {x for x, role in zip(node.inputs, roles, strict=False) if role == "stream"}
            found.update(old for old, _ in node.state_changes if old not in streams)
        for body in node.attrs.get("bodies", ()):
            inside = state_besides_streams(toposort(body.results))
            bound = zip(reversed(body.parameters), reversed(node.inputs), strict=False)
            found.update(outer for inner, outer in bound if inner in inside)
    return found

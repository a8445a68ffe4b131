"""Dead-code elimination through loops and branches.

Removes the outputs of a control-flow op that nothing reads, together with the carries, operands and
body nodes that only those outputs need.
"""

from collections.abc import Sequence
from itertools import compress

from symgrad.ir.body import Body
from symgrad.ir.graph import Node, Value, toposort
from symgrad.ir.ops.control import loop, scans_tapes
from symgrad.ir.primitives import Control

_Memo = dict[tuple[Body, tuple[bool, ...]], list[Value]]
"""Pruned results, by body and live outputs.

Loops iterate to a fixed point, so without this nested loops would take 2^depth time.
"""


def prune_control_flow(results: Sequence[Value]) -> list[Value]:
    return _pruned(results, {})


def _pruned(results: Sequence[Value], memo: _Memo) -> list[Value]:
    nodes = toposort(results)
    if not any(isinstance(node.op, Control) for node in nodes):
        return list(results)
    live = set(results)
    pruned: dict[Node, tuple[Node, list[bool]]] = {}
    for node in reversed(nodes):
        if not live.isdisjoint(node.outputs):
            if isinstance(node.op, Control):
                pruned[node] = _narrowed(node, [value in live for value in node.outputs], memo)
            else:
                pruned[node] = node, [True] * len(node.outputs)
            live.update(pruned[node][0].inputs)
    replaced: dict[Value, Value] = {}
    for node, (narrow, kept) in reversed(pruned.items()):
        rebuilt = narrow.with_inputs([replaced[value] for value in narrow.inputs])
        replaced.update(zip(compress(node.outputs, kept), rebuilt.outputs, strict=True))
    return [replaced[value] for value in results]


def _restricted(body: Body, wanted: list[bool], memo: _Memo) -> tuple[Body, list[bool]]:
    """The body with only the wanted results, and which of its parameters those need."""
    if (key := (body, (*wanted,))) not in memo:
        memo[key] = _pruned(list(compress(body.results, wanted)), memo)
    results = memo[key]
    reached = {node.out for node in toposort(results)}
    return Body(body.parameters, (*results,)), [
        parameter in reached for parameter in body.parameters
    ]


def _narrowed(node: Node, wanted: list[bool], memo: _Memo) -> tuple[Node, list[bool]]:
    """Prunes a control-flow node. Returns the new node, and a mask of the outputs that it kept."""
    attrs = dict(node.attrs)
    if not attrs["bodies"]:  # a callback gives all of its results
        return node, [True] * len(wanted)
    if node.op is loop:
        carries, scanned = attrs["carries"], attrs["scanned"]
        is_while = attrs["length"] is None and not scanned
        wanted = [wanted[0] or is_while, *wanted[1:]]
        while True:  # fixed point: a carry is live if a live result of a later iteration reads it
            body, needed = _restricted(attrs["bodies"][0], wanted, memo)
            carried = [a or b for a, b in zip(wanted[:carries], needed, strict=False)]
            if carried == wanted[:carries]:
                break
            wanted[:carries] = carried
        bodies, passed = [body], carried + needed[carries:]
        if scans_tapes(node) and not any(passed[carries : carries + scanned]):
            passed[carries] = True  # it still counts the iterations
        attrs |= {"carries": sum(carried), "scanned": sum(passed[carries : carries + scanned])}
        if not any(passed):
            return node, [True] * len(wanted)
        inputs = list(compress(node.inputs, passed))
    else:
        (first, needed), (second, also) = (
            _restricted(body, wanted, memo) for body in attrs["bodies"]
        )
        bodies, passed = [first, second], [a or b for a, b in zip(needed, also, strict=True)]
        inputs = list(compress(node.inputs, [True, *passed]))
    attrs["bodies"] = tuple(Body((*compress(b.parameters, passed),), b.results) for b in bodies)
    return node.op.node(
        (*inputs,), node.roles[: len(inputs)], attrs, node.name, node.origin
    ), wanted

"""Sinks out of a loop the carries that it never reads, since only their last values are seen.

for t: q = f(q); energy = g(q)   ->   for t: q = f(q), and then energy = g(q)
"""

from __future__ import annotations

from collections.abc import Sequence

from symgrad.ir.graph import Node, Value, toposort, transform
from symgrad.ir.ops.barriers import barrier
from symgrad.ir.ops.control import loop
from symgrad.ir.ops.sources import variable
from symgrad.ir.primitives import Contraction, Elementwise, Reduction, Source, View
from symgrad.ir.sizes import surely_at_most, typical


def sink_last_values(results: Sequence[Value]) -> list[Value]:
    """Pruning then removes the carries, and the work that only they needed."""

    def visit(node: Node, inputs: list[Value]) -> Sequence[Value]:
        node = node.with_inputs(inputs)
        length = node.attrs["length"] if node.op is loop else None
        return _sunk(node) if length is not None and surely_at_most(1, length) else node.outputs

    return transform(results, visit)


def _sunk(node: Node) -> Sequence[Value]:
    (body,), carries = node.attrs["bodies"], node.attrs["carries"]
    read = {inner.out for inner in toposort(body.results)}
    unread = [at for at in range(carries) if body.parameters[at] not in read]
    first_invariant = carries + node.attrs["scanned"]
    after = dict(zip(body.parameters[first_invariant:], node.inputs[first_invariant:], strict=True))
    after |= {body.results[at]: node.outputs[at] for at in range(carries) if at not in unread}
    sources = {at: toposort([body.results[at]], after) for at in unread}
    movable = [at for at, nodes in sources.items() if all(map(_can_move, nodes))]
    repeated = {inner for at in movable for inner in sources[at]}
    staying = toposort([value for at, value in enumerate(body.results) if at not in movable])
    saved = sum(map(_work, repeated.difference(staying))) * typical(node.attrs["length"])
    if saved <= 2 * sum(map(_work, repeated)):
        return node.outputs

    def rebuild(inner: Node, inputs: list[Value]) -> Sequence[Value]:
        return inner.clone([after.get(value, value) for value in inputs]).outputs

    lasts = transform([body.results[at] for at in movable], rebuild, after)
    sunk = {at: after.get(last, last) for at, last in zip(movable, lasts, strict=True)}
    return [sunk.get(at, output) for at, output in enumerate(node.outputs)]


def _can_move(node: Node) -> bool:
    """A check must see every iteration, and the other parameters are gone after the loop."""
    op = node.op
    if not isinstance(op, Elementwise | View | Reduction | Contraction | Source):
        return False
    return op not in (variable, barrier) and not op.failure


def _work(node: Node) -> int:
    match node.op:
        case Elementwise(cost=cost):
            return cost * typical(node.out.size)
        case Reduction():
            return typical(node.inputs[0].size)
        case Contraction():
            return typical(node.inputs[0].size * node.out.shape[-1])
    return 0

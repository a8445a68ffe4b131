"""Has a loop store a product that would otherwise be made again from the rows that it stored.

Hoisting leaves such a product between a recurrent layer's loop and that of its gradient.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from symgrad.ir.body import Body
from symgrad.ir.graph import Node, Value, toposort, transform
from symgrad.ir.ops.control import loop
from symgrad.ir.ops.products import contract
from symgrad.ir.ops.views import reshape_to
from symgrad.ir.origin import inheriting


def keep_products(results: Sequence[Value]) -> list[Value]:
    repeats: defaultdict[Node, dict[Node, Value]] = defaultdict(dict)
    for node in toposort(results):
        if found := _first_made(node):
            repeats[found[0]][node] = found[1]
    stacks: dict[Node, Value] = {}

    def visit(node: Node, inputs: list[Value]) -> Sequence[Value]:
        with inheriting(node.name, node.origin):
            if node in stacks:
                return [reshape_to(stacks[node], node.out.shape)]
            if node not in repeats:
                return node.with_inputs(inputs).outputs
            (body,), count = node.attrs["bodies"], len(node.outputs)
            longer = Body(body.parameters, (*body.results, *repeats[node].values()))
            outputs = loop.outputs(*inputs, **{**node.attrs, "bodies": (longer,)})
        stacks.update(zip(repeats[node], outputs[count:], strict=True))
        return outputs[:count]

    return transform(results, visit) if repeats else [*results]


def _first_made(product: Node) -> tuple[Node, Value] | None:
    """For `stack @ weight`, the loop that gave the stack, and its own `row @ weight`."""
    if product.op is not contract or product.inputs[0].node.op is not reshape_to:
        return None
    stack, weight = product.inputs[0].node.inputs[0], product.inputs[1]
    source, attrs = stack.node, stack.node.attrs
    if source.op is not loop or stack.index < attrs["carries"] or weight.ndim != 2:
        return None
    (body,), first_fixed = attrs["bodies"], attrs["carries"] + attrs["scanned"]
    fixed = dict(zip(body.parameters[first_fixed:], source.inputs[first_fixed:], strict=True))
    for node in toposort(body.results):
        is_of_row = node.op is contract and node.inputs[0] is body.results[stack.index]
        if is_of_row and fixed.get(node.inputs[1]) is weight:
            return source, node.out
    return None

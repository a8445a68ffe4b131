"""Lets the pieces of a concatenation go straight to where a copy would then have moved them.

    reshape(transpose(concatenate(a, b)))  ->  reshape(concatenate(transpose(a), transpose(b)))

Both make a copy of each piece, but the first reshape is a second copy, and the other is a view.
"""

from symgrad.ir.graph import Node, Value
from symgrad.ir.layout import Layout
from symgrad.ir.ops.views import concatenate, permutation, reshape_to, transpose
from symgrad.passes.rewrite import RuleSet

RULES = RuleSet()


@RULES.on(reshape_to, is_late=True)
def join_in_the_final_order(node: Node) -> Value | None:
    moved = node.inputs[0].node
    if moved.op is not transpose or (joined := moved.inputs[0].node).op is not concatenate:
        return None
    order = permutation(moved.attrs["axes"], moved.out.ndim)
    if Layout.dense(joined.out.shape).transposed(order).reshaped(node.out.shape) is not None:
        return None
    pieces = [transpose(piece, order) for piece in joined.inputs]
    axis = order.index(joined.attrs["axis"] % len(order))
    return reshape_to(concatenate(pieces, axis=axis), node.out.shape)

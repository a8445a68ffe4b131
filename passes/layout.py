"""Chooses how values lie in memory, where the graph leaves a choice."""

from collections import Counter
from collections.abc import Sequence

from symgrad.ir.graph import Node, Value, toposort, transform
from symgrad.ir.ops.products import contract
from symgrad.ir.ops.views import permutation, transpose
from symgrad.ir.origin import inheriting


def orient_products(outputs: Sequence[Value]) -> list[Value]:
    """Computes `(a @ b).T` as `b.T @ a.T`: a product reads either orientation at full speed.

    The gradient of a transposed weight has this form, and the optimiser then reads it in order.
    """
    uses = Counter([*outputs, *(value for node in toposort(outputs) for value in node.inputs)])

    def orient(node: Node, inputs: list[Value]) -> Sequence[Value]:
        if node.op is transpose and inputs[0].node.op is contract and uses[node.inputs[0]] == 1:
            rank = node.out.ndim
            swap = (*range(rank - 2), rank - 1, rank - 2)
            if permutation(node.attrs["axes"], rank) == swap:
                product = inputs[0].node
                with inheriting(product.name, product.origin):
                    return [contract(*(transpose(each, swap) for each in product.inputs[::-1]))]
        return node.with_inputs(inputs).outputs

    return transform(outputs, orient)

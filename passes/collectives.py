"""Puts the collectives of a graph in one order, so that every rank meets them in the same turn.

Rewrites and fusion arrange work by its shapes, and the ranks' batches need not be of one size.
"""

from collections.abc import Sequence

from symgrad.ir.body import nested_nodes
from symgrad.ir.graph import Node, Value, toposort
from symgrad.ir.op import graph_error
from symgrad.ir.ops.collectives import Collective
from symgrad.ir.primitives import Control

_MAX_ELEMENTS = 2**31 - 1  # MPI counts with an int


def order_collectives(results: Sequence[Value]) -> Sequence[Value]:
    """Makes each read the one before. The graph must have come straight from `decompose`."""
    nodes = toposort(results)
    _check(nodes)
    if not any(isinstance(node.op, Collective) for node in nodes):
        return results
    replaced: dict[Value, Value] = {}
    earlier: list[Value] = []
    # Nodes were made in the order of the user's graph, whatever shapes did to each expansion.
    for node in sorted(nodes, key=lambda each: each.serial):
        inputs = [replaced[value] for value in node.inputs]
        if isinstance(node.op, Collective):
            operands, attrs = (inputs[0], *earlier[-1:]), {**node.attrs, "turn": len(earlier)}
            roles = ("data", "after")[: len(operands)]
            rebuilt = node.op.node(operands, roles, attrs, node.name, node.origin)
            earlier.append(rebuilt.out)
        else:
            rebuilt = node.with_inputs(inputs)
        replaced.update(zip(node.outputs, rebuilt.outputs, strict=True))
    return [replaced[value] for value in results]


def _check(nodes: Sequence[Node]) -> None:
    for node in nodes:
        if isinstance(node.op, Collective) and node.out.size > _MAX_ELEMENTS:
            problem = f"all_reduce: a tensor may have at most {_MAX_ELEMENTS} elements"
            raise graph_error(problem, node.origin)
        for inner in nested_nodes(node) if isinstance(node.op, Control) else ():
            if isinstance(inner.op, Collective):
                problem = "all_reduce cannot be in a loop or a branch, where ranks may part ways"
                raise graph_error(problem, inner.origin)

"""Serialises collectives, so that every rank executes them in the same order.

Each all-reduce gets a dependency on the previous one. Otherwise rewrites and fusion, which order
work by shape, could order them differently on ranks whose batch sizes differ.
"""

from collections.abc import Sequence

from symgrad.ir.body import nested_nodes
from symgrad.ir.graph import Node, Value, toposort
from symgrad.ir.op import graph_error
from symgrad.ir.ops.collectives import Collective
from symgrad.ir.primitives import Control

_MAX_ELEMENTS = 2**31 - 1  # MPI counts with an int


def order_collectives(results: Sequence[Value]) -> Sequence[Value]:
    """Chains the collectives in creation order. The graph must come straight from `decompose`."""
    nodes = toposort(results)
    _check(nodes)
    if not any(isinstance(node.op, Collective) for node in nodes):
        return results
    replaced: dict[Value, Value] = {}
    earlier: list[Value] = []
    # Serial numbers follow the user's graph, however shapes changed each expansion.
    for node in sorted(nodes, key=lambda node: node.serial):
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

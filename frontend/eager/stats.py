"""A census of the recorded graphs that are still alive."""

from __future__ import annotations

import gc
from collections import Counter
from typing import NamedTuple

from symgrad.eager.nodes import TensorNode, nodes_behind


class GraphStats(NamedTuple):
    nodes: int
    operators: dict[str, int]
    """How many nodes each operator has."""
    path_lengths: dict[int, int]
    """How many nodes end a longest path from a leaf of each length."""


def graph_stats() -> GraphStats:
    """Counts the live nodes of all tensors' graphs. If that grows, a loop is keeping its history.

    It asks the garbage collector, so it takes tens of milliseconds, and operators pay nothing.

    Returns:
        A named tuple with the number of `nodes`, and their counts by `operators` and by
        `path_lengths`, the length of the longest path from a leaf.
    """
    gc.collect()
    live = [obj for obj in gc.get_objects() if issubclass(type(obj), TensorNode)]
    depths: dict[TensorNode | None, int] = {None: 0}
    producers = nodes_behind(operand for node in live for operand in node._operands)
    for node in [*producers, *live]:
        depths[node] = 1 + max((depths[operand._parent] for operand in node._operands), default=0)
    lengths = Counter(depths[node] for node in live)
    operators = Counter(node.name for node in live)
    return GraphStats(len(live), dict(operators.most_common()), dict(sorted(lengths.items())))

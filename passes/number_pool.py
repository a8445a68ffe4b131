"""Moves a graph's numbers into arrays, so that code loads them and serves any other values too.

where(x > 0, x, 0.2 * x + 0.5)   ->   where(x > 0, x, pool[1] * x + pool[2])
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Node, Value, toposort, transform
from symgrad.ir.ops.sources import constant
from symgrad.ir.ops.views import reshape_to, slice_axis
from symgrad.ir.rounding import safe_to_round

_SMALL = 64  # an integer up to this is most often a shift or a step, which code is faster to know


def pool_numbers(results: Sequence[Value]) -> Sequence[Value]:
    """Run it after the rewrites, which look for particular numbers."""
    by_dtype: defaultdict[DType, list[Node]] = defaultdict(list)
    for node in filter(_is_pooled, toposort(results)):
        by_dtype[node.out.dtype].append(node)
    if not by_dtype:
        return results
    loads: dict[Node, Value] = {}
    for dtype, nodes in by_dtype.items():
        numbers = np.zeros(1 + len(nodes), dtype.numpy)  # an array of one would be a number again
        with np.errstate(over="ignore"):
            for at, node in enumerate(nodes, 1):
                numbers[at] = safe_to_round(node.attrs["array"].reshape(()), dtype)
        pool = constant(numbers, dtype)
        for at, node in enumerate(nodes, 1):
            loads[node] = reshape_to(slice_axis(pool, 0, at, 1), node.out.shape)

    def rebuild(node: Node, inputs: list[Value]) -> Sequence[Value]:
        return [loads[node]] if node in loads else node.with_inputs(inputs).outputs

    return transform(results, rebuild)


def _is_pooled(node: Node) -> bool:
    if node.op is not constant or node.attrs["array"].size != 1:
        return False
    return bool(abs(node.attrs["array"].item()) > (0 if node.out.dtype.is_float else _SMALL))

"""Repeats cheap arithmetic on a large array for each later reader, instead of storing its result.

A sum down the columns of an array, such as batch norm's mean, ends a kernel, so the array is in
memory when it is next read. What follows from it by cheap operators need not be stored as well:

    y = relu((x - mean(x, 0)) * s)        y = relu((x - mean(x, 0)) * s)
    ...                               ->  ...
    dx = where(y > 0, g, 0)               dx = where(relu((x - mean(x, 0)) * s) > 0, g, 0)

A value's *level* counts the column sums on the longest path to it. Readers on one level share a
copy, as they may share a kernel.
"""

from collections.abc import Sequence
from typing import NamedTuple

from symgrad.ir.graph import Node, Value, toposort
from symgrad.ir.primitives import Elementwise, Reduction
from symgrad.ir.sizes import typical

_LARGE_BYTES = 512 << 10  # a smaller array stays in a core's cache
_MOST_OPERATORS = 16  # which take less time than storing a value and loading it again


class _Derivation(NamedTuple):
    """How a value follows from one stored array, and from arrays that are much smaller."""

    stored: Value
    operators: frozenset[Node]


def duplicate_cheap_maps(outputs: Sequence[Value]) -> list[Value]:
    nodes = toposort(outputs)
    if not (summed := {node.inputs[0] for node in nodes if _sums_large_columns(node)}):
        return list(outputs)
    levels: dict[Value, int] = {}
    derived: dict[Value, _Derivation] = {}
    rebuilt: dict[Value, Value] = {}
    copies: dict[tuple[Value, int], Value] = {}

    def at_level(value: Value, level: int) -> Value:
        if value not in derived or levels[value] == level:
            return rebuilt[value]
        if (value, level) not in copies:
            operands = [at_level(x, level) for x in value.node.inputs]
            copies[value, level] = value.node.clone(operands).out
        return copies[value, level]

    for node in nodes:
        level = max((levels[x] for x in node.inputs), default=0)
        can_fuse = isinstance(node.op, Elementwise)
        inputs = [at_level(x, level) if can_fuse else rebuilt[x] for x in node.inputs]
        rebuilt.update(zip(node.outputs, node.with_inputs(inputs).outputs, strict=True))
        levels.update(dict.fromkeys(node.outputs, level + _sums_large_columns(node)))
        if derivation := _derivation(node, derived):
            stored = derivation.stored
            if stored in summed and levels[stored] < level:
                derived[node.out] = derivation
    return [rebuilt[value] for value in outputs]


def _sums_large_columns(node: Node) -> bool:
    if not isinstance(node.op, Reduction):
        return False
    (data,) = node.inputs
    if typical(data.size) * data.dtype.itemsize < _LARGE_BYTES:
        return False
    return next(axis for axis, n in enumerate(data.shape) if n != 1) in node.attrs["axes"]


def _derivation(node: Node, derived: dict[Value, _Derivation]) -> _Derivation | None:
    if not isinstance(node.op, Elementwise) or node.op.cost > 1 or node.op.failure:
        return None
    large = [x for x in node.inputs if 2 * typical(x.size) > typical(node.out.size)]
    parts = [derived.get(x) or _Derivation(x, frozenset()) for x in large]
    if len({part.stored for part in parts}) != 1:
        return None
    operators = frozenset([node]).union(*(part.operators for part in parts))
    return _Derivation(parts[0].stored, operators) if len(operators) <= _MOST_OPERATORS else None

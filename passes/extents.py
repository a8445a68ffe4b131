"""Proves that an operand was neither broadcast nor made complex, for every typing of the graph."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from symgrad.ir.dtype_rules import any_values, floats, numbers, same_dtype
from symgrad.ir.graph import Node, Value
from symgrad.ir.ops.logic import where
from symgrad.ir.shape_rules import same_shape

_MOST_SOURCES = 8
_NONE = frozenset[Value]()


class _Extent(NamedTuple):
    shape: frozenset[Value]
    """The values whose shapes broadcast to this one's."""
    kind: frozenset[Value]
    """The values of which one is complex if, and only if, this one is."""


class Extents:
    """Describes a value's type by those of a few sources."""

    def __init__(self, nodes: Iterable[Node]) -> None:
        """`nodes` are in topological order."""
        self._extents: dict[Value, _Extent] = {}
        for node in nodes:
            if node.op.broadcasts or node.op.shape is same_shape:
                operands = [*map(self._of, node.inputs)]
                shape = _NONE.union(*[x.shape for x in operands])
                if len(shape) <= _MOST_SOURCES:
                    self._extents[node.out] = _Extent(shape, _kind_of(node, operands))

    def are_alike(self, first: Value, second: Value) -> bool:
        return self._of(first) == self._of(second)

    def _of(self, value: Value) -> _Extent:
        if value in self._extents:
            return self._extents[value]
        array, itself = value.constant_value, frozenset([value])
        if array is None or array.ndim:
            return _Extent(itself, itself)
        return _Extent(_NONE, itself if value.dtype.is_complex else _NONE)


def _kind_of(node: Node, operands: Sequence[_Extent]) -> frozenset[Value]:
    if node.op.dtype is same_dtype:
        return operands[0].kind
    if node.op is where or node.op.dtype in (any_values, numbers, floats):
        return _NONE.union(*[x.kind for x in operands[node.op is where :]])
    return frozenset([node.out])

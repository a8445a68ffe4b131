"""Proves that two values have one shape without reading it, so for every typing of the graph."""

from collections.abc import Iterable

from symgrad.ir.graph import Node, Value
from symgrad.ir.shape_rules import same_shape

_MOST_SOURCES = 8


class Extents:
    """Describes a value's shape as the broadcast of the shapes of a few sources."""

    def __init__(self, nodes: Iterable[Node]) -> None:
        """`nodes` are in topological order."""
        self._sources: dict[Value, frozenset[Value]] = {}
        for node in nodes:
            if node.op.broadcasts or node.op.shape is same_shape:
                sources = frozenset[Value]().union(*map(self._of, node.inputs))
                if len(sources) <= _MOST_SOURCES:
                    self._sources[node.out] = sources

    def are_equal(self, first: Value, second: Value) -> bool:
        return self._of(first) == self._of(second)

    def _of(self, value: Value) -> frozenset[Value]:
        if value in self._sources:
            return self._sources[value]
        is_number = value.constant_value is not None and value.constant_value.ndim == 0
        return frozenset(() if is_number else [value])

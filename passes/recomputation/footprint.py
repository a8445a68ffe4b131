"""Alias analysis before fusion: which values of a lowered graph need buffers of their own."""

from collections.abc import Sequence

from symgrad.ir.graph import Node, Value
from symgrad.ir.layout import Layout
from symgrad.ir.ops.barriers import milestone
from symgrad.ir.primitives import Source, View


class Footprint:
    def __init__(self, nodes: Sequence[Node], results: Sequence[Value]) -> None:
        self.owners: dict[Value, Value] = {}
        """Maps each value to the one that owns its buffer: itself, unless it is a view."""
        self.reads: dict[Node, list[Value]] = {}
        """The owners that each node reads, for the nodes that do any work."""
        layouts: dict[Value, Layout] = {}
        for node in nodes:
            operands = node.inputs
            if isinstance(node.op, View):
                viewed, *_ = operands = operands[:1]
                if layout := node.op.restride(layouts[viewed], node):
                    self.owners[node.out], layouts[node.out] = self.owners[viewed], layout
                    continue
            for value in node.outputs:
                self.owners[value], layouts[value] = value, Layout.dense(value.shape)
            if not isinstance(node.op, Source) and node.op is not milestone:
                self.reads[node] = list(dict.fromkeys(self.owners[x] for x in operands))
        self.results = {self.owners[value] for value in results}

    def nbytes(self, owner: Value) -> int:
        """The cost of keeping `owner` live. Zero for inputs and results, which always are."""
        return owner.nbytes if owner.node in self.reads and owner not in self.results else 0

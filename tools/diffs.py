"""What a pass changed in a graph.

Printed afresh, one new node would renumber all that follow. So each node of the later graph takes
the number of its counterpart in the earlier one, and only those without one get new numbers.
"""

from __future__ import annotations

import difflib
import itertools
from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from symgrad.ir.body import nested_nodes
from symgrad.ir.graph import Node, Value, toposort
from symgrad.ir.op import Op
from symgrad.ir.origin import Origin
from symgrad.ir.printer import attribute_texts, graph_text

_CONTEXT_LINES = 1


def graph_diff(before: Sequence[Value], after: Sequence[Value]) -> list[str]:
    """Lines that start with `-`, `+` or a space, with `...` between distant ones."""
    numbering = _Numbering({inner for node in toposort(after) for inner in nested_nodes(node)})
    old = graph_text(before, numbering.afresh).split("\n")
    new = graph_text(after, numbering.as_before).split("\n")
    lines = []
    for group in difflib.SequenceMatcher(None, old, new).get_grouped_opcodes(_CONTEXT_LINES):
        lines.append("...")
        for kind, old_start, old_stop, new_start, new_stop in group:
            is_kept = kind == "equal"
            lines += [f"{' ' if is_kept else '-'}{line}" for line in old[old_start:old_stop]]
            lines += [f"+{line}" for line in new[new_start:new_stop] if not is_kept]
    return lines[1:]


class _NumberedNode(NamedTuple):
    node: Node
    number: int
    operands: list[Hashable]
    attributes: list[str]


class _Numbering:
    """Matches nodes across a pass, by the operator and origin that copies of a node keep."""

    def __init__(self, later_nodes: set[Node]) -> None:
        self._later_nodes = later_nodes
        self._unused_numbers = itertools.count()
        self._numbers: dict[Node, int] = {}
        self._bound: dict[Node, Sequence[Value]] = {}
        """The operands that each body parameter stands for, which is all that tells them apart."""
        self._unclaimed: defaultdict[tuple[Op, Origin], list[_NumberedNode]] = defaultdict(list)

    def afresh(self, node: Node) -> int:
        line = _NumberedNode(
            node, next(self._unused_numbers), self._operands(node), attribute_texts(node)
        )
        self._unclaimed[node.op, node.origin].append(line)
        return self._give(node, line.number)

    def as_before(self, node: Node) -> int:
        operands, attributes = self._operands(node), attribute_texts(node)

        def may_be_it(line: _NumberedNode) -> bool:
            if line.node in self._later_nodes:
                return line.node is node
            if "bodies" in node.attrs or (operands and line.operands == operands):
                return True
            return node not in self._bound and line.attributes == attributes

        def likeness(line: _NumberedNode) -> tuple[bool, int, bool]:
            shared = sum(a == b for a, b in zip(line.operands, operands, strict=False))
            return line.node is node, shared, _types(line.node) == _types(node)

        unclaimed = self._unclaimed[node.op, node.origin]
        if best := max(filter(may_be_it, unclaimed), key=likeness, default=None):
            unclaimed.remove(best)
        return self._give(node, best.number if best else next(self._unused_numbers))

    def _give(self, node: Node, number: int) -> int:
        self._numbers[node] = number
        for body in node.attrs.get("bodies", ()):
            pairs = zip(body.parameters[::-1], node.inputs[::-1], strict=False)
            self._bound |= {parameter.node: [operand] for parameter, operand in pairs}
        return number

    def _operands(self, node: Node) -> list[Hashable]:
        """A key for each operand: a graph input's name or a node's number, and the output index."""
        operands = self._bound.get(node, node.inputs)
        return [(self._numbers.get(x.node, x.node.name), x.index) for x in operands]


def _types(node: Node) -> list[Hashable]:
    return [value.type for value in node.outputs]

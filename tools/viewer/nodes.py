"""The user's graphs as diagrams: what each node is, and which kernels it went into."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from symgrad.drawing.diagram import Box, Diagram, Line
from symgrad.drawing.graphs import graph_diagram, is_fixed, mention
from symgrad.ir.graph import Node, Value
from symgrad.ir.origin import Origin
from symgrad.ir.printer import attribute_texts
from symgrad.tools.viewer.page import Details, Row

_KERNELS_NAMED = 3


class Nodes:
    def __init__(self) -> None:
        self._boxes: dict[Node, Box[Node]] = {}
        self._users: defaultdict[Node, dict[Box[Node], None]] = defaultdict(dict)
        self._by_identity: defaultdict[tuple[str, Origin], list[Box[Node]]] = defaultdict(list)
        self._kernels: defaultdict[Box[Node], list[Box[Any]]] = defaultdict(list)

    def draw(self, outputs: Sequence[Value], names: Sequence[str] = ()) -> Diagram[Node]:
        """Draws a graph, folding nodes from earlier diagrams, so a gradient shows only its own."""
        diagram = graph_diagram(outputs, names, lambda node: is_fixed(node) or node in self._boxes)
        for box in diagram.numbered():
            node = box.subject
            self._boxes.setdefault(node, box)
            if node.inputs:
                self._by_identity[node.name, node.origin].append(box)
            for value in node.inputs:
                self._users[value.node][box] = None
        return diagram

    def behind(self, primitive: Node) -> Sequence[Box[Node]]:
        """The boxes that a primitive was lowered from, by origin and by name less any suffixes."""
        name: str = primitive.name
        while (name, primitive.origin) not in self._by_identity and "_" in name:
            name = name.rpartition("_")[0]
        return self._by_identity.get((name, primitive.origin), ())

    def mark_kernels(self, members: Mapping[Box[Any], Sequence[Box[Node]]]) -> None:
        for kernel, boxes in members.items():
            for box in boxes:
                self._kernels[box].append(kernel)

    def sign_boxes(self) -> None:
        """Gives each operator a last line, with its place in the source and its kernels."""
        for box in (box for boxes in self._by_identity.values() for box in boxes):
            kernels = [kernel.lines[0].text for kernel in self._kernels[box]]
            more = [f"+{len(kernels) - _KERNELS_NAMED}"] if kernels[_KERNELS_NAMED:] else []
            named = " ".join([*kernels[:_KERNELS_NAMED], *more])
            box.lines.append(Line(box.subject.origin.place, named, "faint"))

    def describe(self, box: Box[Node]) -> Details:
        node, kernels = box.subject, self._kernels[box]
        origin = node.origin
        sections = {
            "Source": [Row(text) for text in (origin.place, origin.source) if text],
            "Kernels": [Row(*kernel.lines[0][:2], kernel) for kernel in kernels],
            "Inputs": list(map(self._input_row, node.inputs)),
            "Outputs": [Row(str(value.type)) for value in node.results],
            "Attributes": list(map(Row, attribute_texts(node))),
            "Used by": [Row(*user.lines[0][:2], user) for user in self._users[node]],
        }
        return Details(sections, groups=[kernel.lines[0].text for kernel in kernels])

    def _input_row(self, value: Value) -> Row:
        if (source := self._boxes.get(value.node)) is None:
            return Row(mention(value), str(value.type))
        return Row(source.heading, str(value.type), source)

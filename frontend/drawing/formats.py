"""A graph for notebooks, Graphviz and networkx."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import TYPE_CHECKING

from symgrad.drawing.diagram import FILLS, Box, Diagram, printable
from symgrad.drawing.graphs import graph_diagram
from symgrad.drawing.svg import svg
from symgrad.ir.errors import GraphError
from symgrad.ir.graph import Node, Value
from symgrad.ir.printer import attribute_texts
from symgrad.passes.inference import infer

if TYPE_CHECKING:
    import networkx

_NOTEBOOK_BOXES = 100


def notebook_svg(outputs: Sequence[Value]) -> str:
    """SVG for a notebook. A graph drawn in part skips inference, which would read all of it."""
    diagram = graph_diagram(outputs, limit=_NOTEBOOK_BOXES)
    if not diagram.caption:
        with contextlib.suppress(GraphError):  # a picture of a wrong graph helps to mend it
            diagram = graph_diagram(infer(outputs).typed_outputs(), limit=_NOTEBOOK_BOXES)
    return svg(diagram)


def _every_node(typed: Sequence[Value]) -> Diagram[Node]:
    return graph_diagram(typed, folds=lambda node: False)


def dot(outputs: Sequence[Value]) -> str:
    """A node with bodies is a cluster, which holds that node and a cluster for each body."""
    whole = _every_node(infer(outputs).typed_outputs())
    numbers = whole.numbered()
    lines = ["digraph {", 'node [shape=box, style="filled,rounded", fontname=monospace]']
    pending: list[Box[Node] | str] = ["}", *reversed(whole.boxes)]
    while pending:
        if isinstance(box := pending.pop(), str):
            lines.append(box)
            continue
        name = f"n{numbers[box]}"
        label = _dot_string(*map(str, box.lines))
        parts: list[Box[Node] | str] = [f'{name} [label={label}, fillcolor="{FILLS[box.kind]}"]']
        for index, body in enumerate(box.bodies):
            caption = f"label={_dot_string(body.caption)}; style=dashed"
            parts += [f"subgraph cluster_{name}_{index} {{ {caption}", *body.boxes, "}"]
        if box.bodies:
            parts = [f'subgraph cluster_{name} {{ label=""; style=rounded', *parts, "}"]
        parts += [f"n{numbers[source]} -> {name}" for source in box.sources]
        pending += reversed(parts)
    return "\n".join(lines) + "\n"


def _dot_string(*lines: str) -> str:
    """Graphviz expands both backslashes and HTML's entities in a label."""
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
    return '"' + "\\n".join(printable(line).translate(escapes) for line in lines) + '"'


def networkx_graph(outputs: Sequence[Value]) -> networkx.MultiDiGraph:
    import networkx  # late, as it is slow to import

    typed = infer(outputs).typed_outputs()
    whole = _every_node(typed)
    numbers = whole.numbered()

    def addresses(values: Sequence[Value], diagram: Diagram[Node]) -> list[tuple[int, int] | None]:
        own = {box.subject: numbers[box] for box in diagram.boxes}
        return [(own[x.node], x.index) if x.node in own else None for x in values]

    graph = networkx.MultiDiGraph(outputs=addresses(typed, whole))
    holders = {body: numbers[box] for box in numbers for body in box.bodies}
    for diagram in whole.with_bodies():
        for box in diagram.boxes:
            node, number = box.subject, numbers[box]
            graph.add_node(
                number,
                op=node.op.name,
                name=str(node.name),
                attributes=attribute_texts(node),
                shapes=[value.type.shape for value in node.outputs],
                dtypes=[value.type.dtype and value.type.dtype.name for value in node.outputs],
                file=node.origin.file,
                line=node.origin.line,
                inside=holders.get(diagram),
                bodies=[
                    (addresses(body.parameters, inner), addresses(body.results, inner))
                    for body, inner in zip(node.attrs.get("bodies", ()), box.bodies, strict=True)
                ],
            )
            operands = zip(box.sources, node.inputs, node.roles, strict=True)
            for position, (source, value, role) in enumerate(operands):
                graph.add_edge(numbers[source], number, position, output=value.index, role=role)
    return graph

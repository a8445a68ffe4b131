"""A graph as a diagram, with a box for each node that deserves one."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from symgrad.drawing.diagram import Box, Diagram, Kind, Line, first_few
from symgrad.ir.attributes import attribute_text
from symgrad.ir.graph import Node, Value, toposort
from symgrad.ir.ops.deferred import Derivative
from symgrad.ir.ops.lengths import with_lengths
from symgrad.ir.ops.sources import constant, variable
from symgrad.ir.origin import AutoName


def is_fixed(node: Node) -> bool:
    """Whether it is a constant or a parameter. Boxes for those would be most of a network's."""
    return node.op is constant or (node.op is variable and node.attrs["init"] is not None)


def title(node: Node) -> str:
    if node.op is variable:
        return "parameter" if is_fixed(node) else "input"
    op, attrs, order = node.op, node.attrs, 0
    while op is with_lengths or isinstance(op, Derivative):
        (op, _, attrs), order = attrs["of"], order + (op is not with_lengths)
    name: str = attrs["kind"] if op.name == "onnx_node" else op.name
    return f"{'∂' * order} {name}".lstrip()


def _is_named(node: Node) -> bool:
    """Whether a node's name is worth showing. A variable's always is, since arguments go by it."""
    return node.op is variable or not isinstance(node.name, AutoName)


def _is_number(value: Value) -> bool:
    return value.constant_value is not None and value.constant_value.size == 1


def label(node: Node) -> str:
    """The name that the user chose, or else the operator that they called, if it is another."""
    if _is_number(node.out):
        return mention(node.out)
    if _is_named(node):
        return node.name
    is_own = title(node).endswith(node.origin.operator)
    return "" if is_own else f"of {node.origin.operator}"


def mention(value: Value) -> str:
    """What to call a value where its node is not drawn."""
    if _is_number(value):
        return attribute_text(value.constant_value)
    return value.node.name if _is_named(value.node) else title(value.node)


def body_captions(node: Node) -> list[str]:
    if len(bodies := node.attrs.get("bodies", ())) != 2:
        return ["body"] * len(bodies)
    return ["test", "body"] if "carries" in node.attrs else ["if true", "if false"]


class _GraphToDraw(NamedTuple):
    results: Sequence[Value]
    names: Sequence[str]
    parameters: Sequence[Value] = ()


def graph_diagram(
    outputs: Sequence[Value],
    names: Sequence[str] = (),
    folds: Callable[[Node], bool] = is_fixed,
    limit: int | None = None,
) -> Diagram[Node]:
    """A node that `folds` picks is a line in its users' boxes, unless it is an output.

    So is one beyond the `limit` nodes that are nearest to the outputs. The caption then says so.
    """
    whole = Diagram[Node]()
    pending = [(whole, _GraphToDraw(outputs, names or _numbered("output", outputs)))]
    for diagram, graph in pending:
        drawn, is_partial = _drawn_nodes(graph, folds, limit)
        if is_partial:
            whole.caption = "only the nodes nearest to the outputs are drawn"
        limit = limit and limit - len(drawn)
        diagram.boxes = _boxes(drawn, graph)
        for box in diagram.boxes:
            box.bodies = [Diagram(caption) for caption in body_captions(box.subject)]
            for inner, body in zip(box.bodies, box.subject.attrs.get("bodies", ()), strict=True):
                results = _numbered("result", body.results)
                pending.append((inner, _GraphToDraw(body.results, results, body.parameters)))
    return whole


def _numbered(noun: str, values: Sequence[Value]) -> list[str]:
    return [noun] if len(values) == 1 else [f"{noun} {index}" for index in range(len(values))]


def _drawn_nodes(
    graph: _GraphToDraw, folds: Callable[[Node], bool], limit: int | None
) -> tuple[list[Node], bool]:
    """In topological order, and whether the limit left any out. It also bounds the walk."""
    nearest = list(dict.fromkeys(value.node for value in graph.results))
    seen = set(nearest)
    for node in nearest:
        if limit is not None and len(nearest) > limit:
            break
        for source in (value.node for value in node.inputs):
            if source not in seen and not folds(source):
                seen.add(source)
                nearest.append(source)
    drawn = set(nearest[:limit])
    beyond = {value for node in drawn for value in node.inputs if value.node not in drawn}
    roots = (value for value in graph.results if value.node in drawn)
    return toposort(roots, beyond), len(drawn) < len(nearest)


def _boxes(nodes: Sequence[Node], graph: _GraphToDraw) -> list[Box[Node]]:
    arguments = {value.node: index for index, value in enumerate(graph.parameters)}
    exits: defaultdict[Node, list[Line]] = defaultdict(list)
    for value, name in zip(graph.results, graph.names, strict=True):
        exits[value.node].append(Line(f"→ {name}", style="result"))
    boxes: dict[Node, Box[Node]] = {}
    for node in nodes:
        folded = [value for value in dict.fromkeys(node.inputs) if value.node not in boxes]
        if node in arguments:
            heading = Line(f"argument {arguments[node]}", style="title")
        else:
            heading = Line(title(node), label(node), "title")
        lines = [
            heading,
            *first_few([Line(f"← {mention(x)}", _extents(x), "faint") for x in folded]),
            *first_few([Line(str(y.type)) for y in node.results if y.type != (None, None)]),
            *first_few(exits[node]),
        ]
        sources = [boxes[value.node] for value in node.inputs if value.node in boxes]
        boxes[node] = Box(node, _kind(node, folded), lines, sources)
    return list(boxes.values())


def _extents(value: Value) -> str:
    return str(value.type._replace(dtype=None)).removeprefix("?") if value.type.shape else ""


def _kind(node: Node, folded: Sequence[Value]) -> Kind:
    if node.op is variable or node.op is constant:
        return "fixed" if is_fixed(node) else "input"
    if node.attrs.get("bodies"):
        return "control"
    if isinstance(node.op, Derivative):
        return "gradient"
    has_weights = any(x.node.op is variable and is_fixed(x.node) for x in folded)
    return "weighted" if has_weights else "plain"

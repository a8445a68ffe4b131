"""Repairs what PyTorch's exporter writes for `atan2(y, x)`, for which ONNX has no operator.

    angle = Atan(y / x);  Where(x < 0, Where(y > 0, angle + pi, angle - pi), angle)

That is NaN at the origin, where `atan2` is 0. A spectrum's phase gets there whenever a bin is
exactly 0, so the origin gets its own case. Every other result keeps its bits.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import onnx
from onnx import helper

from symgrad.onnx.files import graphs_in

# A tuple is an operator with its operands. A string names a value, and `None` matches any.
_ANGLE = ("Atan", ("Div", "y", "x"))
_BEYOND = ("Where", ("Greater", "y", None), ("Add", _ANGLE, None), ("Sub", _ANGLE, None))
_ATAN2 = ("Where", ("Less", "x", None), _BEYOND, _ANGLE)


def _matches(
    pattern: Any, name: str, producers: Mapping[str, onnx.NodeProto], bound: dict[str, str]
) -> bool:
    if not isinstance(pattern, tuple):
        return pattern is None or bound.setdefault(pattern, name) == name
    node, (kind, *operands) = producers.get(name), pattern
    if node is None or (node.op_type, len(node.input)) != (kind, len(operands)):
        return False
    return all(_matches(*pair, producers, bound) for pair in zip(operands, node.input, strict=True))


def repair_atan2(model: onnx.GraphProto) -> None:
    for graph in [*graphs_in(model)]:
        if not any(node.op_type == "Atan" for node in graph.node):
            continue
        producers = {name: node for node in graph.node for name in node.output}
        for at, node in reversed([*enumerate(graph.node)]):
            bound: dict[str, str] = {}
            if not node.output or not _matches(_ATAN2, node.output[0], producers, bound):
                continue
            x, y, either, angle = (f"{node.output[0]}:{part}" for part in ("x", "y", "or", "angle"))
            added = [
                helper.make_node("Cast", [bound["x"]], [x], to=onnx.TensorProto.BOOL),
                helper.make_node("Cast", [bound["y"]], [y], to=onnx.TensorProto.BOOL),
                helper.make_node("Or", [x, y], [either]),
                helper.make_node("Where", [either, node.input[2], bound["y"]], [angle]),
            ]
            node.input[2] = angle
            for new in reversed(added):
                graph.node.insert(at, new)

"""Finds the variables that a graph uses as the weights of products, convolutions and lookups."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from symgrad.ir.graph import Node, Value, toposort
from symgrad.ir.types import Ints

_Views = dict[Value, tuple[Node, Sequence[int]]]
"""For a view of a variable: that variable, and which of its axes each of the view's is."""


def depth_axes(results: Sequence[Value], ranks: Mapping[Node, int]) -> dict[Node, Ints]:
    """For those variables in `ranks` that serve as weights, the axes along which a channel lies.

    Those are the axes that a product sums over, or the axes of one row of a table. Of several uses
    the last decides, so that a table that is tied to an output layer suits that layer.
    """
    return dict(_uses(results, {node.out: (node, range(rank)) for node, rank in ranks.items()}))


def _uses(results: Sequence[Value], views: _Views) -> Iterator[tuple[Node, Ints]]:
    for node in toposort(results):
        for body in node.attrs.get("bodies", ()):
            yield from _uses(body.results, _passed_in(node, body.parameters, views))
        for at, value in enumerate(node.inputs):
            if value not in views:
                continue
            source, axes = views[value]
            if (order := _permutation(node, len(axes))) is not None:
                views[node.out] = source, [axes[axis] for axis in order]
            elif len(axes) > 1 and (depth := sorted(axes[x] for x in _depth(node, at, len(axes)))):
                yield source, (*depth,)


def _passed_in(node: Node, parameters: Sequence[Value], views: _Views) -> _Views:
    """The views inside a body, which takes a node's last operands, and of some only a row."""
    carries = node.attrs.get("carries", 0)
    rows = range(carries, carries + node.attrs.get("scanned", node.attrs.get("mapped", 0)))
    operands = node.inputs[len(node.inputs) - len(parameters) :]
    return {
        parameter: (views[operand][0], views[operand][1][at in rows :])
        for at, (parameter, operand) in enumerate(zip(parameters, operands, strict=False))
        if operand in views
    }


def _kind(node: Node) -> tuple[str, Mapping[str, Any]]:
    """The operator's name and attributes, or for a node of an ONNX file, those in the file."""
    if node.op.name == "onnx_node":
        return node.attrs["kind"], node.attrs["attributes"]
    return node.op.name, node.attrs


def _permutation(node: Node, rank: int) -> Iterable[int] | None:
    """The order of the axes, if the node changes nothing else but the dtype."""
    match _kind(node):
        case ("cast" | "block_grad" | "Cast" | "Identity", _):
            return range(rank)
        case ("transpose", {"axes": given}) | ("Transpose", {"perm": given}) if given:
            return [*given]
        case ("transpose" | "Transpose", _):
            return reversed(range(rank))
        case ("swapaxes", {"axis1": int(first), "axis2": int(second)}):
            order = [*range(rank)]
            order[first], order[second] = order[second], order[first]
            return order
    return None


def _depth(node: Node, at: int, rank: int) -> list[int]:
    """The depth axes of the operand at a position, or none if that is not a place for a weight."""

    def all_but(channels: int) -> list[int]:
        return [axis for axis in range(rank) if axis != channels % rank]

    match (*_kind(node), at):
        case ("matmul" | "dot" | "MatMul" | "Gemm", attrs, 0):
            return [-2 if attrs.get("transpose_a") or attrs.get("transA") else -1]
        case ("matmul" | "dot" | "MatMul" | "Gemm", attrs, 1):
            return [-1 if attrs.get("transpose_b") or attrs.get("transB") else -2]
        case ("dense", {"weight_layout": layout}, 1):
            return [0 if layout == "IO" else -1]
        case ("einsum", {"spec": str(spec)}, _) | ("Einsum", {"equation": str(spec)}, _):
            return _summed(spec, at)
        case ("lstm_cell" | "gru_cell", _, _) if node.roles[at] in ("w", "wr"):
            return [0]
        case ("conv2d", {"kernel_layout": str(layout)}, 1):
            return all_but(layout.index("O"))
        case ("conv_nd" | "Conv" | "embedding", _, 1) | ("getitem_at", _, 0):
            return all_but(0)
        case ("conv_transpose_nd" | "conv2d_transpose" | "ConvTranspose", _, 1):
            return all_but(1)
        case ("take" | "Gather", attrs, 0) if isinstance(axis := attrs.get("axis", 0), int):
            return all_but(axis)
    return []


def _summed(spec: str, at: int) -> list[int]:
    """The axes of an operand of `einsum` whose subscripts the result lacks."""
    inputs, arrow, output = spec.replace(" ", "").partition("->")
    before, _, after = inputs.split(",")[at].partition("...")
    labels = [*enumerate(before), *enumerate(after, -len(after))]
    return [axis for axis, x in labels if (x not in output if arrow else inputs.count(x) > 1)]

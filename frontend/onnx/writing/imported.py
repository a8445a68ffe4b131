"""The nodes of a model that was loaded, which are written back as they were."""

from collections.abc import Mapping, Sequence
from typing import Any

import onnx

from symgrad.ir.body import Body
from symgrad.ir.errors import GraphError
from symgrad.ir.types import Ints, TensorType
from symgrad.onnx.importer import SUBGRAPHS
from symgrad.onnx.ops.catalogue import converters
from symgrad.onnx.ops.geometry import stated_specs
from symgrad.onnx.writing.builder import OnnxBuilder, OnnxValue, Subgraph, Unwritable
from symgrad.onnx.writing.control import ITERATION, KEEP_GOING, dtypes_of, subgraph
from symgrad.onnx.writing.rules import Inline, translates
from symgrad.onnx.writing.shapes import reshaped


def _require_current_form(
    kind: str, opset: int, operands: Sequence[OnnxValue], attributes: Mapping[str, Any]
) -> None:
    """Leaves to its expansion a node with a per-group GroupNorm scale or a removed attribute."""
    if not onnx.defs.has(kind):
        raise Unwritable(f"{kind} is not an operator of the standard")
    scales_groups = kind == "GroupNormalization" and (
        operands[1].known_shape == (attributes["num_groups"],)
    )
    if scales_groups or attributes.keys() - onnx.defs.get_schema(kind, opset).attributes.keys():
        raise Unwritable(f"{kind} no longer has this form")


def _may_drop_a_window(kernel_shape: Ints, strides: Ints = (), pads: Ints = (), **_: Any) -> bool:
    """Whether `ceil_mode` can add a window that starts beyond the data."""
    specs = stated_specs(len(kernel_shape), kernel_shape, strides, (), pads)
    return any(spec.after + spec.stride > spec.size for spec in specs)


@translates("onnx_node")
def _(
    g: OnnxBuilder,
    *operands: OnnxValue,
    kind: str,
    attributes: Mapping[str, Any],
    positions: Ints,
    opset: int,
    bodies: Sequence[Body],
    captures: int,
    results: Sequence[TensorType],
    inline: Inline,
    **_: Any,
) -> Sequence[OnnxValue]:
    _require_current_form(kind, opset, operands, attributes)
    if attributes.get("ceil_mode") and _may_drop_a_window(**attributes):
        opset = max(opset, 22)  # older shape inference counts that window, and loading fails
    g.opset, own = max(g.opset, opset), len(operands) - captures
    given, captured = dict(zip(positions[:own], operands, strict=False)), operands[own:]
    given.pop(converters()[kind].stream_position, None)  # type: ignore[arg-type]
    if kind == "Range":  # it needs scalars, but the standard's functions pass vectors
        given = {at: x if x.known_shape == () else reshaped(g, x, []) for at, x in given.items()}
    count = max(max(given, default=-1) + 1, 2 if kind == "Loop" else 0)
    inputs = [*map(given.get, range(count))]
    if kind == "MeanVarianceNormalization":  # ONNX's checker fails on the default axes
        attributes = {"axes": (0, 2, 3), **attributes}

    def written(body: Body) -> Subgraph:
        """Shapes are left undeclared, since they may change between iterations."""
        types = [TensorType(dtype=x.dtype) for at, x in given.items() if kind != "Loop" or at > 1]
        formal = {"If": [], "Loop": [ITERATION, KEEP_GOING, *types], "Scan": types}[kind]
        inputs, nodes, ys = subgraph(g, formal, lambda *xs: inline(body, [*xs, *captured], []))
        return Subgraph(inputs, nodes, [y.shaped(None) for y in ys])

    try:
        graphs = dict(zip(SUBGRAPHS.get(kind, ()), map(written, bodies), strict=True))
    except GraphError:  # onnxruntime would not load it, but the expansion drops that branch
        raise Unwritable("a subgraph does not fit these shapes") from None
    return g.node(kind, inputs, dtypes_of(results), **attributes, **graphs)

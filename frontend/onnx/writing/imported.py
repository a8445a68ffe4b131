"""The nodes of a model that was loaded, which are written back as they were."""

from collections.abc import Mapping, Sequence
from typing import Any

import onnx

from symgrad.ir.body import Body
from symgrad.ir.errors import GraphError
from symgrad.ir.types import Ints, TensorType
from symgrad.onnx.importer import SUBGRAPHS
from symgrad.onnx.ops.geometry import stated_sweeps
from symgrad.onnx.writing.builder import Builder, Subgraph, Tensor, Unwritable
from symgrad.onnx.writing.control import COUNT, VERDICT, dtypes_of, subgraph
from symgrad.onnx.writing.rules import Inline, translates
from symgrad.onnx.writing.shapes import reshaped


def _require_current_form(
    kind: str, opset: int, operands: Sequence[Tensor], attributes: Mapping[str, Any]
) -> None:
    """Two old forms have no counterpart today, and so are left to their expansions."""
    scales_groups = kind == "GroupNormalization" and (
        operands[1].known_shape == (attributes["num_groups"],)
    )
    if scales_groups or attributes.keys() - onnx.defs.get_schema(kind, opset).attributes.keys():
        raise Unwritable(f"{kind} no longer has this form")


def _may_drop_a_window(kernel_shape: Ints, strides: Ints = (), pads: Ints = (), **_: Any) -> bool:
    """Whether rounding up can add a window that starts beyond the data."""
    sweeps = stated_sweeps(len(kernel_shape), kernel_shape, strides, (), pads)
    return any(sweep.after + sweep.stride > sweep.size for sweep in sweeps)


@translates("onnx_node")
def _(
    g: Builder,
    *operands: Tensor,
    kind: str,
    attributes: Mapping[str, Any],
    positions: Ints,
    opset: int,
    bodies: Sequence[Body],
    captures: int,
    results: Sequence[TensorType],
    inline: Inline,
    **_: Any,
) -> Sequence[Tensor]:
    _require_current_form(kind, opset, operands, attributes)
    if attributes.get("ceil_mode") and _may_drop_a_window(**attributes):
        opset = max(opset, 22)  # before it, shape inference counts that window, and loading fails
    g.opset, own = max(g.opset, opset), len(operands) - captures
    given, captured = dict(zip(positions[:own], operands, strict=False)), operands[own:]
    if kind == "Range":  # the standard's own functions give it vectors, which it forbids
        given = {at: x if x.known_shape == () else reshaped(g, x, []) for at, x in given.items()}
    count = max(max(given, default=-1) + 1, 2 if kind == "Loop" else 0)
    inputs = [*map(given.get, range(count))]
    if kind == "MeanVarianceNormalization":  # whose default ONNX's checker fails on
        attributes = {"axes": (0, 2, 3), **attributes}

    def written(body: Body) -> Subgraph:
        """Shapes are left open, since they may change from trip to trip."""
        types = [TensorType(dtype=x.dtype) for at, x in given.items() if kind != "Loop" or at > 1]
        formal = {"If": [], "Loop": [COUNT, VERDICT, *types], "Scan": types}[kind]
        inputs, steps, ys = subgraph(g, formal, lambda *xs: inline(body, [*xs, *captured], []))
        return Subgraph(inputs, steps, [y.shaped(None) for y in ys])

    try:
        graphs = dict(zip(SUBGRAPHS.get(kind, ()), map(written, bodies), strict=True))
    except GraphError:  # onnxruntime would not load it, but the expansion does without it
        raise Unwritable("a subgraph does not fit these shapes") from None
    return g.step(kind, inputs, dtypes_of(results), **attributes, **graphs)

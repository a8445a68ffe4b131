"""A model in float64, where finite differences are fine enough to judge a gradient by."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from symgrad.ir.dtypes import DType
from symgrad.ir.errors import GraphError
from symgrad.ir.graph import Attrs, Node, Value, toposort, transform
from symgrad.ir.ops.conversion import cast
from symgrad.ir.ops.sources import variable
from symgrad.ir.origin import inheriting
from symgrad.ir.types import TensorType
from symgrad.onnx.ops.node import onnx_node
from symgrad.passes.inference import Inference
from symgrad.tools.model import Model

_ONNX_FLOAT, _ONNX_DOUBLE = 1, 11


def widened(model: Model, names: Collection[str], purpose: str) -> Model:
    """The model with these inputs in 64 bits, unless the graph insists on float32 somewhere."""
    narrow = model.complete_inference(purpose)
    dtypes = {}
    for name in names:
        dtype = narrow.type_of(model.variables[name].out).dtype
        dtypes[name] = DType.complex128 if dtype and dtype.is_complex else DType.float64
    outputs = _with_wide_onnx(model.outputs, dtypes, narrow)
    wide = replace(model, outputs=outputs, dtypes={**model.dtypes, **dtypes})
    with contextlib.suppress(GraphError):
        wide.complete_inference(purpose)
        return wide
    return model


def computes_in_float32(typed: Sequence[Value]) -> bool:
    """Whether a float32 value depends on a float input. Constants and masks do not count."""
    probed: set[Value] = set()
    for node in toposort(typed):
        if node.op is variable or not probed.isdisjoint(node.inputs):
            probed.update(value for value in node.outputs if value.dtype.is_float)
    return any(value.dtype.real.widened is DType.float32 for value in probed)


def _with_wide_onnx(
    outputs: Sequence[Value], dtypes: Mapping[str, DType], narrow: Inference
) -> Sequence[Value]:
    """Widens ONNX constants and nodes too, whose fixed dtypes would not follow the inputs."""
    if not any(node.op is onnx_node for node in narrow.nodes):
        return outputs
    reached: set[Value] = set()

    def operand(node: Node, index: int, new: Value) -> Value:
        old = node.inputs[index]
        is_narrow = old not in reached and narrow.type_of(old).dtype is DType.float32
        if not is_narrow or index in node.attrs["known"]:
            return new
        with inheriting(node.name, node.origin):
            return cast(new, DType.float64)

    def rebuild(node: Node, inputs: list[Value]) -> Sequence[Value]:
        attrs = node.attrs
        if node.op is variable and node.name in dtypes:
            attrs = {**attrs, "dtype": dtypes[str(node.name)]}
        elif inputs == [*node.inputs]:
            return node.outputs
        elif node.op is onnx_node and not reached.isdisjoint(node.inputs):
            attrs, inputs = _wide_attrs(attrs), [operand(node, *x) for x in enumerate(inputs)]
        if node.op is variable or not reached.isdisjoint(node.inputs):
            reached.update(y for y in node.outputs if narrow.type_of(y).dtype is DType.float32)
        return node.clone(inputs, [TensorType()] * len(node.outputs), attrs=attrs).outputs

    return transform(outputs, rebuild)


def _wide_attrs(attrs: Attrs) -> Attrs:
    declared = tuple(
        TensorType(shape, DType.float64 if dtype is DType.float32 else dtype)
        for shape, dtype in attrs["declared"]
    )
    own = attrs["attributes"]
    is_narrowing = attrs["kind"] == "Cast" and own["to"] == _ONNX_FLOAT
    attributes = {**own, "to": _ONNX_DOUBLE} if is_narrowing else own
    return {**attrs, "declared": declared, "attributes": attributes}

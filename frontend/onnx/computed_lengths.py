"""Gives a `data_length` node to each length that a model computes from data.

Without one, the input behind such a length would be a static argument: it would have to be small,
and each new value of it would compile again.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Mapping, Sequence

from symgrad.ir.attributes import exact_key
from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Node, Value, toposort, transform
from symgrad.ir.ops.arithmetic import maximum
from symgrad.ir.ops.conversion import cast
from symgrad.ir.ops.data_lengths import data_length, sorted_runs
from symgrad.ir.ops.reshaping import reshape
from symgrad.ir.ops.slicing import getitem
from symgrad.ir.ops.sources import variable
from symgrad.ir.ops.window_specs import static_shape
from symgrad.ir.origin import inheriting
from symgrad.ir.streams import is_stream
from symgrad.ir.types import TensorType, is_static
from symgrad.onnx.ops.catalogue import converters
from symgrad.onnx.ops.node import onnx_node
from symgrad.onnx.ops.selection import COUNTED
from symgrad.onnx.ops.suppression import PADDED
from symgrad.onnx.upgrades import CURRENT_FORMS
from symgrad.passes.static_values import read_inputs

_FEW = 16  # elements: a shape or a list of pads has no more


def _non_zero(data: Value) -> list[Value]:
    return [mask := cast(data, DType.bool), data_length(mask)]


def _compress(data: Value, condition: Value, **_: int) -> list[Value]:
    return [data_length(condition)]


def _unique(data: Value, axis: int | None = None, **_: int) -> list[Value]:
    order, starts = sorted_runs.outputs(data, axis)
    return [order, starts, data_length(starts)]


def _suppression(*operands: Value | None, **attributes: int) -> list[Value]:
    given = {at: x for at, x in enumerate(operands) if x is not None}
    picks = onnx_node(
        [*given.values()],
        kind=PADDED,
        attributes=attributes,
        positions=[*given],
        declared=[TensorType((None,) * 3, DType.int64)],
        opset=CURRENT_FORMS,
    )
    return [picks, data_length(picks >= 0)]


# For each selection: how many operands it may have, and what builds the others of its counted form.
_SELECTIONS: dict[str, tuple[int, Callable[..., list[Value]]]] = {
    "NonZero": (1, _non_zero),
    "Compress": (2, _compress),
    "Unique": (1, _unique),
    "NonMaxSuppression": (5, _suppression),
}


def with_data_lengths(
    values: Sequence[Value], forecasts: Mapping[Value, TensorType]
) -> list[Value]:
    """Rebuilds an imported graph with counted selections, and with sizes from data as lengths."""
    selections, sizes = _computed(toposort(values), forecasts)
    counted: dict[Hashable, Node] = {}  # exporters repeat a selection for each use of a mask

    def rebuild(node: Node, inputs: list[Value]) -> Sequence[Value]:
        with inheriting(node.name, node.origin):
            if node in selections:
                key = *inputs, exact_key({**node.attrs, "declared": len(node.outputs)})
                made = counted[key] = counted.get(key) or _counted(node, inputs)
            elif node.op is onnx_node and node.attrs["kind"] == "Shape":
                made = node.with_inputs([*map(_before_scatters, inputs)])
            else:
                made = node.with_inputs(inputs)
            pairs = zip(node.outputs, made.outputs, strict=True)
            return [_as_lengths(new, forecasts[old]) if old in sizes else new for old, new in pairs]

    return transform(values, rebuild) if selections or sizes else [*values]


def without_data_lengths(values: Sequence[Value]) -> list[Value]:
    """Undoes `with_data_lengths`, so that the nodes can be written as they were."""

    def rebuild(node: Node, inputs: list[Value]) -> Sequence[Value]:
        if node.op is not onnx_node or not node.attrs["kind"].endswith(COUNTED):
            return node.with_inputs(inputs).outputs
        if (kind := node.attrs["kind"].removesuffix(COUNTED)) not in _SELECTIONS:
            return inputs[:1]
        given = zip(node.attrs["positions"], inputs, strict=True)
        return _as_kind(node, kind, {at: x for at, x in given if at < _SELECTIONS[kind][0]}).outputs

    return transform(values, rebuild)


def _computed(
    nodes: Sequence[Node], forecasts: Mapping[Value, TensorType]
) -> tuple[set[Node], set[Value]]:
    """The selections to count, and the values where a shape's arithmetic starts from data."""

    def is_small(value: Value) -> bool:
        known = forecasts.get(value, value.type)
        is_fixed = known.shape is not None and is_static(known.shape)
        return is_fixed and math.prod(static_shape(known)) <= _FEW

    def is_size(value: Value) -> bool:
        dtype = forecasts.get(value, value.type).dtype
        return dtype is not None and not dtype.is_float and is_small(value)

    read = {node: [node.inputs[index] for index in read_inputs(node)] for node in nodes}
    varying, from_data = set[Value](), set[Value]()
    for node in nodes:
        if node.op is variable or not varying.isdisjoint(read[node]):
            varying.update(node.outputs)
            is_data = node.op is variable and (is_stream(node) or not is_small(node.out))
            from_data.update(
                node.outputs if is_data or not from_data.isdisjoint(read[node]) else ()
            )

    static, selections, sizes = set[Value](), set[Node](), set[Value]()
    for node in (node for node in reversed(nodes) if node.op is onnx_node):
        needed, known = static.intersection(node.outputs), node.attrs["known"]
        if all(map(is_size, needed)) and any(x in from_data and not is_size(x) for x in read[node]):
            sizes |= needed
        elif needed:
            static.update(read[node], (node.inputs[index] for index in known))
            continue
        if node.attrs["kind"] in _SELECTIONS and any(node.inputs[at] in varying for at in known):
            selections.add(node)
        else:
            static.update(node.inputs[index] for index in known)
    return selections, sizes


def _before_scatters(value: Value) -> Value:
    """A value of the same shape that need not wait for the stage in which indices are counted."""
    while value.node.op is onnx_node and value.node.attrs["kind"].startswith("Scatter"):
        value = value.node.inputs[0]
    return value


def _counted(node: Node, inputs: Sequence[Value]) -> Node:
    count, more = _SELECTIONS[kind := node.attrs["kind"]]
    given = dict(zip(node.attrs["positions"], inputs, strict=True))
    given |= enumerate(more(*map(given.get, range(count)), **node.attrs["attributes"]), count)
    return _as_kind(node, kind + COUNTED, given)


def _as_kind(node: Node, kind: str, given: Mapping[int, Value]) -> Node:
    """`given` has the operands by their positions."""
    positions, operands = (*given,), given.values()
    known = (*(i for i, at in enumerate(positions) if converters()[kind].needs_elements(at)),)
    attrs = {**node.attrs, "kind": kind, "positions": positions, "known": known}
    types = [value.type for value in node.outputs]
    roles = node.roles[:1] * len(operands)
    return Node(onnx_node, (*operands,), roles, attrs, node.name, node.origin, types)


def _as_lengths(value: Value, forecast: TensorType) -> Value:
    flat = reshape(cast(value, DType.int64), (-1,))
    elements = (getitem(flat, at) for at in range(math.prod(static_shape(forecast))))
    operands = [value, *(data_length(maximum(x * sign, 0)) for x in elements for sign in (1, -1))]
    return onnx_node(
        operands,
        kind="Identity" + COUNTED,
        attributes={},
        positions=range(len(operands)),
        declared=[TensorType((None,) * len(static_shape(forecast)), forecast.dtype)],
        opset=CURRENT_FORMS,
    )

"""Shape inference at a sample size, with every symbolic input length set to one number."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence

from symgrad.ir.constraints import Slot, TypeMismatch, Typing
from symgrad.ir.errors import GraphError
from symgrad.ir.graph import Node, Value
from symgrad.ir.ops.window_specs import static_shape
from symgrad.ir.types import Ints, Shape, TensorType
from symgrad.onnx.ops.node import onnx_node
from symgrad.passes.decompose import decompose
from symgrad.passes.static_values import constant_fold, static_values
from symgrad.passes.type_memo import TypeMemo

LENGTHS = (96, 352)  # multiples of 32, for strided models, and rare as static lengths


def contradicts(claim: Shape | None, found: Ints | None) -> bool:
    if claim is None or found is None:
        return False
    pairs = zip(claim, found, strict=False)
    return len(claim) != len(found) or any(isinstance(a, int) and a != b for a, b in pairs)


def shapes_of(types: Mapping[Value, TensorType]) -> dict[Value, Ints]:
    return {value: tuple(map(int, static_shape(known))) for value, known in types.items()}


def sampled_types(
    nodes: Sequence[Node], forecasts: Mapping[Value, TensorType], length: int
) -> dict[Value, TensorType]:
    """The type of each value when every symbolic input length is `length`.

    A value is left out if its node rejects that length, or if its shape depends on data. Inference
    then continues from ONNX's forecast for it, unless an earlier forecast proved wrong.
    """
    static, slots, found = static_values(nodes), dict[Value, Slot](), dict[Value, TensorType]()
    is_trusted, memo = True, TypeMemo()

    def rules(node: Node, typing: Typing) -> None:
        if node.op is onnx_node:
            node.op.shape(typing)
        if not static.isdisjoint(node.outputs):
            constant_fold(node, typing, decompose)

    for node in nodes:
        outputs = [Slot(y.type) for y in node.outputs]
        typing = Typing([slots[x] for x in node.inputs], node.roles, outputs, node.attrs)
        with contextlib.suppress(TypeMismatch, GraphError, MemoryError):
            memo.run(rules, node, typing, not static.isdisjoint(node.outputs))
        for value, slot in zip(node.outputs, outputs, strict=True):
            shape, dtype = forecasts.get(value, value.type)
            if slot.type.is_complete:
                found[value] = slot.type
                is_trusted &= not contradicts(shape, static_shape(slot.type))
            elif shape is not None and is_trusted:
                slot.shape = tuple(n if isinstance(n, int) else length for n in shape)
                slot.dtype = dtype
            slots[value] = slot
    return found

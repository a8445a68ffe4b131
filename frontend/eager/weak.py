"""Weakly typed tensors: floats whose width nothing has fixed, such as `int64_tensor / 3`.

In a graph such a value takes the dtype of whatever uses it. A tensor cannot wait for that, so it is
computed in float32, and again from its sources when it meets float64.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from symgrad.eager.nodes import TensorNode, ViewNode, nodes_behind, record
from symgrad.eager.operations import Operation, RecentlyUsed, argument, conformed, remembered
from symgrad.eager.templates import is_weak
from symgrad.eager.tensor_base import is_tensor, reshaped
from symgrad.ir.body import body_of
from symgrad.ir.dtypes import DType
from symgrad.ir.ops.conversion import cast
from symgrad.ir.origin import identify
from symgrad.ir.types import TensorType
from symgrad.passes.control.custom_gradient import custom_gradient

if TYPE_CHECKING:
    from symgrad.eager.tensor import Tensor

_CASTS: RecentlyUsed[Operation] = RecentlyUsed(256)


@dataclass
class WeakCall:
    """What a node with weak outputs keeps, so that it can be called again."""

    run: Callable[[dict[str, Any], str, DType], list[Tensor]]
    """Calls the node's operator, given arguments, a name, and the dtype for its weak floats."""
    arguments: dict[str, Any]
    outputs: dict[DType, list[Tensor]] = field(default_factory=dict)


def mark(
    outputs: Sequence[Tensor], run: Callable[..., list[Tensor]], arguments: dict[str, Any]
) -> None:
    node = outputs[0]._parent
    assert node is not None
    node._weak_call = WeakCall(run, mapped(_copied, arguments))
    for output in outputs:
        output._cell.is_weak = True


def retyped(tensor: Tensor, dtype: DType) -> Tensor:
    """Converts a weak tensor to `dtype`. Widening recomputes it from its sources."""
    if dtype.bits < tensor._cell.dtype.bits:
        return reshaped(_cast(tensor, dtype, tensor), tensor._shape)

    def is_pending(operand: Tensor) -> bool:
        node = operand._parent
        return is_weak(operand) and (type(node) is ViewNode or not _known(node, dtype))

    def precise(operand: Any) -> Any:
        if not is_tensor(operand) or not is_weak(operand):
            return operand
        node = operand._parent
        if type(node) is ViewNode:
            return reshaped(precise(node._operands[0]), operand._shape)
        return _known(node, dtype)[operand._index]

    for node in nodes_behind([tensor], is_pending):
        if call := node._weak_call:
            if node._operation.mutated or node._first_changed(x._cell for x in node._operands):
                call.outputs[dtype] = [_cast(y, dtype, y) for y in node.outputs]  # it cannot repeat
            else:
                arguments = mapped(precise, call.arguments)
                call.outputs[dtype] = call.run(arguments, node.name, dtype)
    result = _cast(tensor, dtype, precise(tensor))
    return reshaped(result, tensor._shape)


def _known(node: TensorNode | None, dtype: DType) -> list[Tensor]:
    """A node's outputs in `dtype`, if it has not run again since those were computed."""
    assert node is not None and node._weak_call is not None
    outputs = node._weak_call.outputs.get(dtype, [])
    return outputs if all(y._parent and y._parent._ran >= node._ran for y in outputs) else []


def _cast(source: Tensor, dtype: DType, values: Tensor) -> Tensor:
    """`values` in `dtype` and the shape of the cell of `source`, which gets the gradient."""
    types = tuple(TensorType(tensor._cell.shape, tensor._cell.dtype) for tensor in (source, values))

    def build() -> Operation:
        old, new = map(argument, types)
        result = conformed(new, TensorType(old.shape, dtype))
        backward = body_of([result.type], lambda g: [cast(g, old.dtype)])
        output = custom_gradient(result, old, bodies=(backward,), count=1)
        return Operation("cast", identify("cast", "cast")[1], [old, new], [output])

    return record(remembered(_CASTS, (types, dtype), build), [source, values], 1)[0]


def _copied(given: Any) -> Any:
    return given.copy() if isinstance(given, np.ndarray) else given


def mapped(function: Callable[[Any], Any], arguments: dict[str, Any]) -> dict[str, Any]:
    def one(given: Any) -> Any:
        return (
            type(given)(map(function, given)) if type(given) in (list, tuple) else function(given)
        )

    return {role: one(given) for role, given in arguments.items()}

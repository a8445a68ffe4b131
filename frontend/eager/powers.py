"""Differentiates `norm(x) ** p` across its two tape nodes, so that it is smooth at 0."""

from __future__ import annotations

import functools
from collections.abc import Container
from typing import TYPE_CHECKING

from symgrad.eager import modes
from symgrad.eager.nodes import TensorNode, record
from symgrad.eager.operations import Operation
from symgrad.ir.ops.kinks import exponent_of

if TYPE_CHECKING:
    from symgrad.eager.tensor import Tensor


def past_kink(
    node: TensorNode, seed: Tensor, wanted: Container[Tensor]
) -> tuple[Tensor, Tensor] | None:
    """If `node` is a power of a norm, returns the norm's operand and its recorded gradient."""
    norm = node._operands[0]._parent
    if norm is None or norm._operation.outputs[0].node.op.squared is None:
        return None
    for operand in node._operands:
        twin = operand._parent
        if twin is None or twin._operation is not norm._operation:
            return None
        if (
            twin._operands[0] is not norm._operands[0]
            or operand in wanted
            or operand._flag is False
        ):
            return None
    if (joined := _joined(norm._operation, node._operation)) is None:
        return None
    data, pullback = norm._operands[0], joined.pullback((0,), (0,), is_final=False)
    if modes.current().auto_forward is not False:
        norm._check_unchanged([data._cell])
    operands = [seed, *((data, node._output(0))[at] for at in pullback.reads)]
    with modes.changed(has_device=True, device=node._place):
        return data, record(pullback.operation, operands, len(operands))[0]


@functools.lru_cache(256)
def _joined(norm: Operation, power: Operation) -> Operation | None:
    if not len(norm.arguments) == len(norm.outputs) == len(power.outputs) == 1:
        return None
    (result,) = power.inline(norm.inline(norm.arguments) * len(power.arguments))
    if exponent_of(result.node) is None:
        return None
    return Operation(power.name, power.origin, norm.arguments, [result])

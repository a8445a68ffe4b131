"""What a tensor stands for in a symbolic graph."""

from __future__ import annotations

from symgrad.eager.nodes import TensorNode, ViewNode, nodes_behind
from symgrad.eager.operations import conformed
from symgrad.eager.tensor import Tensor
from symgrad.ir.graph import Value
from symgrad.ir.op import as_value
from symgrad.ir.ops.sources import constant, variable


def lifted(tensor: Tensor) -> Value:
    """A weight's variable, the same computation of those variables, or else a constant.

    So `x @ w.T` follows and trains `w` when `x` is a symbol, though `w.T` was computed at once.
    """
    outputs: dict[TensorNode, list[Value]] = {}

    def live(each: Tensor) -> Value | None:
        if each._parent in outputs and each._flag is not False:
            return outputs[each._parent][each._index]
        return each._variable()

    for node in nodes_behind([tensor], lambda each: each._flag is not False):
        known = list(map(live, node._operands))
        if any(value is not None for value in known):
            operands = [_fixed(node, at) if x is None else x for at, x in enumerate(known)]
            outputs[node] = operands if type(node) is ViewNode else node._operation.inline(operands)
    value = live(tensor)
    return as_value(tensor._read()) if value is None else conformed(value, tensor._type)


def _fixed(node: TensorNode, position: int) -> Value:
    operand = node._operands[position]
    array = operand._read().reshape(operand._cell.shape)
    if position in node._operation.mutated:
        return variable(dtype=operand._cell.dtype, init=array, trainable=False)
    return constant(array, operand._cell.dtype)

"""Converts tensors to graph values, for expressions that mix them with symbols."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any

import numpy as np

from symgrad.eager import modes
from symgrad.eager.constants import stored_compactly
from symgrad.eager.nodes import TensorNode, ViewNode, nodes_behind
from symgrad.eager.operations import conformed
from symgrad.eager.tensor_base import holds_tensors
from symgrad.ir.errors import GraphError
from symgrad.ir.graph import Value
from symgrad.ir.op import as_value
from symgrad.ir.ops.sources import constant, variable

if TYPE_CHECKING:
    from symgrad.eager.tensor import Tensor


class GradientBesideSymbol(GraphError):
    """A tensor that needs a gradient has met a symbol."""


def lifted(tensor: Tensor) -> Value:
    """The graph value for a tensor.

    A weight gives its variable, a result computed from weights replays that computation on their
    variables, and anything else is a constant. So `x @ w.T` follows and trains `w` when `x` is a
    symbol, though `w.T` was computed eagerly.
    """
    outputs: dict[TensorNode, list[Value]] = {}

    def live(source: Tensor) -> Value | None:
        if source._parent in outputs and source._flag is not False:
            return outputs[source._parent][source._index]
        if (own := source._variable()) is None and source._flag and source._cell.dtype.is_float:
            raise GradientBesideSymbol(
                f"a tensor of type {source._type} needs a gradient, but beside a symbol it would be"
                " a constant: make it an nn.Weight to train it, or else pass its data"
            )
        return own

    for node in nodes_behind([tensor], lambda source: source._flag is not False):
        known = list(map(live, node._operands))
        if any(value is not None for value in known):
            operands = [_fixed(node, at) if x is None else x for at, x in enumerate(known)]
            outputs[node] = operands if type(node) is ViewNode else node._operation.inline(operands)
    if (value := live(tensor)) is not None:
        return conformed(value, tensor._type)
    if tensor._follows_numpy:  # whose dtype must not adapt
        return stored_compactly(tensor._read(), tensor._cell.dtype)
    return as_value(tensor._read())


def block_for(arguments: Sequence[Any]) -> AbstractContextManager[None]:
    """The mode for a module's call, in which all operators give its arguments' kind.

    That is symbols or tensors. Otherwise random noise would be a symbol among tensors, and what is
    computed from weights alone under `no_grad` would be a constant among symbols.
    """
    mode = modes.current()
    if mode.capture is None:
        if not holds_tensors(arguments, default=True):
            return modes.changed(capture=lifted)
        has_arrays = any(isinstance(argument, np.ndarray) for argument in arguments)
        if mode.auto_forward is None and holds_tensors(arguments, default=has_arrays):
            return modes.auto_forward()
    return nullcontext()


def _fixed(node: TensorNode, position: int) -> Value:
    operand = node._operands[position]
    array = operand._read().reshape(operand._cell.shape)
    if position in node._operation.mutated:
        return variable(dtype=operand._cell.dtype, init=array, trainable=False)
    return constant(array, operand._cell.dtype)

"""The inputs of layers, which may be symbols, tensors or arrays."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from symgrad import sym
from symgrad.eager.tensor import Tensor
from symgrad.ir.errors import GraphError
from symgrad.ir.graph import Attrs
from symgrad.ir.ops.conversion import block_grad
from symgrad.ir.types import Shape
from symgrad.symbol import Symbol, is_group, value_of

Operand: TypeAlias = Any
"""A symbol or a tensor. A layer gives back the kind that it was given."""


def shape_of(data: Any) -> Shape:
    """The shape of an input, or of the first one in a list of them."""
    if isinstance(data, list | tuple) and data and isinstance(data[0], Symbol | Tensor):
        data = data[0]
    if not isinstance(data, Symbol):
        return tuple(data.shape if isinstance(data, Tensor) else np.shape(data))
    shape = (data[0] if is_group(data) else data).shape
    if shape is None:
        raise GraphError(
            "the input's shape is unknown: declare it, or give the layer an input_size"
        )
    return shape


def alike(data: Any, model: Operand) -> Operand:
    """An array or a list as the kind of thing that `model` is. Anything else stays as it is."""
    if isinstance(data, Symbol | Tensor):
        return data
    return sym.constant(data) if isinstance(model, Symbol) else Tensor(data).to(model.device)


def producer_of(result: Any) -> tuple[str, Sequence[Operand], Attrs]:
    """The operator that gave a symbol or a tensor, with its inputs and attributes."""
    if isinstance(result, Symbol):
        node = value_of(result).node
        node = node.inputs[0].node if node.op is block_grad else node  # as under `no_grad`
        return node.op.name, [Symbol([value]) for value in node.inputs], node.attrs
    if isinstance(result, Tensor) and (parent := result.parent) is not None:
        return parent.name, parent.inputs, parent.attrs
    return "constant", [], {}

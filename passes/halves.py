"""Promotes float16 and bfloat16 arithmetic to float32.

They are storage types: an operator computes in float32 and rounds its result once.

    exp(x)  ->  cast(exp(cast(x, float32)), float16)
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from symgrad.ir.body import Body
from symgrad.ir.dtypes import DType, widened_array
from symgrad.ir.graph import Attrs, Node, Value, transform
from symgrad.ir.ops import conversion
from symgrad.ir.ops.addressing import PartialWrite
from symgrad.ir.ops.arithmetic import copy
from symgrad.ir.ops.barriers import milestone
from symgrad.ir.ops.deferred import Application, Derivative
from symgrad.ir.ops.overwriting import scatter_set
from symgrad.ir.ops.reinterpretation import bitcast
from symgrad.ir.ops.sources import constant, converted, variable
from symgrad.ir.primitives import Assembly, Gather, View
from symgrad.ir.types import TensorType

_CASTS = (conversion.cast, conversion.cast_like)
_HALVES = {dtype for dtype in DType if dtype.is_half}
_NON_ARITHMETIC = {
    *_CASTS,
    *(
        bitcast,
        variable,
        constant,
        copy,
        milestone,
        scatter_set,
        conversion.block_grad,
        conversion.ensure_like,
    ),
    *(conversion.full, conversion.zeros, conversion.ones),
    *(conversion.full_like, conversion.zeros_like, conversion.ones_like),
}


def must_widen(node: Node) -> bool:
    """Whether a typed node does arithmetic on 16-bit floats. Bodies are lowered separately."""
    if _HALVES.isdisjoint([value.type.dtype for value in node.inputs + node.outputs]):
        return False
    op, attrs = node.op, node.attrs
    if op in _NON_ARITHMETIC or isinstance(op, View | Assembly | Gather | PartialWrite):
        return False
    while isinstance(op, Derivative):  # it accumulates, even if its operator only moves data
        op, _, attrs = attrs["of"]
    return op not in _CASTS and "bodies" not in attrs


def is_beyond(number: float, dtype: DType) -> bool:
    """Whether a finite, nonzero Python number underflows or overflows in a 16-bit `dtype`."""
    if not dtype.is_half or not 0 < abs(number) < math.inf:
        return False
    return not 0 < float(converted(np.array(min(abs(number), 1e300), float), dtype)) < math.inf


def operand_dtype(value: Value, dtype: DType) -> DType:
    """The dtype that an operand of a promoted node is first converted to.

    A literal is rounded to `dtype`, so that it can compare equal to a stored value, unless it would
    underflow or overflow. Any other operand goes straight to the widened dtype.
    """
    literal = value.literal
    is_kept = literal is None or (literal.ndim == 0 and is_beyond(literal.item(), dtype))
    return dtype.widened if is_kept else dtype


def widened(node: Node, inputs: Sequence[Value]) -> Node:
    """Clones `node` over `inputs`, with float32 in place of every 16-bit float type."""
    types = [TensorType(y.type.shape, y.type.dtype and y.dtype.widened) for y in node.outputs]
    return node.clone(inputs, types, attrs=_widened_attributes(node.attrs))


def without_halves(outputs: Sequence[Value]) -> list[Value]:
    """Rebuilds a graph with float32 in place of every 16-bit float type, variables included."""
    return transform(outputs, lambda node, inputs: widened(node, inputs).outputs)


def _widened_attributes(attrs: Attrs) -> Attrs:
    return {name: _widened_attribute(value) for name, value in attrs.items()}


def _widened_attribute(attribute: Any) -> Any:
    match attribute:
        case DType():
            return attribute.widened
        case np.ndarray():
            return widened_array(attribute)
        case Application():
            return attribute._replace(attrs=_widened_attributes(attribute.attrs))
        case [Body(), *_]:
            return tuple(map(_widened_body, attribute))
    return attribute


def _widened_body(body: Body) -> Body:
    values, count = without_halves([*body.parameters, *body.results]), len(body.parameters)
    return Body((*values[:count],), (*values[count:],))

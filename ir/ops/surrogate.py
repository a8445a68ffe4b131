"""Gradients that are conventions, not derivatives."""

from symgrad.ir.dtype_rules import floats
from symgrad.ir.graph import Value
from symgrad.ir.op import composition
from symgrad.ir.ops.conversion import block_grad
from symgrad.ir.shape_rules import same_shape


@composition(same_shape, floats, gradient=[lambda g, *_: g] * 2, public=False, takes_complex=True)
def share_gradient(data: Value, other: Value) -> Value:
    """`data`, with the gradient of `data + other`."""
    return data


def straight_through(value: Value, source: Value) -> Value:
    """`value`, with the gradient that it would have if it were `source`."""
    return share_gradient(block_grad(value), source) if value.dtype.is_float else value

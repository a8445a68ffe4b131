"""Operators that apply a smaller tensor along some axes of a larger one."""

from typing import Annotated

from symgrad.ir.constraints import TypeMismatch, Typing
from symgrad.ir.dtype_rules import floats, numbers
from symgrad.ir.graph import Value
from symgrad.ir.op import composition
from symgrad.ir.ops.logic import where
from symgrad.ir.ops.views import reshape_to
from symgrad.ir.shape_rules import axis_index, check_broadcasts, tie_shapes
from symgrad.ir.signature import Learned


def _aligned(small: Value, data: Value, axis: int) -> Value:
    """`small`, ready to broadcast with its first axis at `axis` of `data`."""
    return reshape_to(small, small.shape + (1,) * (data.ndim - axis % data.ndim - small.ndim))


def _lined_up(t: Typing) -> None:
    tie_shapes(t["data"], t.out)
    if t.out.shape is not None:
        axis = axis_index(t.attrs["axis"], len(t.out.shape))
        if (small := t.inputs[1].shape) is not None:
            if axis + len(small) > len(t.out.shape):
                raise TypeMismatch(
                    f"shape {small} does not fit into {t.out.shape} from axis {axis} on"
                )
            check_broadcasts(small, t.out.shape[axis : axis + len(small)])


@composition(_lined_up, numbers)
def scale(data: Value, factor: Value, axis: int = 1) -> Value:
    """The product `data * factor`, with the first axis of `factor` lined up at `axis`."""
    return data * _aligned(factor, data, axis)


@composition(_lined_up, numbers)
def bias_add(data: Value, bias: Value, axis: int = 1) -> Value:
    """The sum `data + bias`, with the first axis of `bias` lined up at `axis`."""
    return data + _aligned(bias, data, axis)


def _one_per_channel(t: Typing) -> None:
    tie_shapes(t["data"], t.out)
    if t.out.shape is not None:
        t["alpha"].unify_shape((t.out.shape[axis_index(t.attrs["axis"], len(t.out.shape))],))


@composition(_one_per_channel, floats)
def prelu(data: Value, alpha: Annotated[Value, Learned(0.25)], axis: int = 1) -> Value:
    """The parametric ReLU: `leaky_relu` with a learned slope for each channel.

    Args:
        data: The input.
        alpha: The slopes, one for each position along `axis`.
        axis: The axis of channels.

    Returns:
        `data` above 0, and `alpha * data` elsewhere.
    """
    return where(data > 0, data, scale(data, alpha, axis))

"""Convolutions."""

from symgrad.ir.constraints import Clash
from symgrad.ir.graph import Value
from symgrad.ir.ops.convolution import conv_nd
from symgrad.ir.types import Ints
from symgrad.passes.onnx.geometry import AutoPad, laid_out
from symgrad.passes.onnx.registry import converts


def _taps(weight: Value, kernel_shape: Ints) -> Ints:
    if kernel_shape and kernel_shape != weight.shape[2:]:
        raise Clash(f"kernel_shape is {kernel_shape}, but the weight has the shape {weight.shape}")
    return weight.shape[2:]


@converts("Conv")
def conv(
    data: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    taps = _taps(weight, kernel_shape)
    sweeps, _ = laid_out(data.shape, taps, strides, dilations, pads, auto_pad)
    _, strides, dilations, before, after = zip(*sweeps, strict=True)
    window = {"strides": strides, "dilation": dilations, "padding": before + after}
    return conv_nd(data, weight, bias, groups=group, use_bias=bias is not None, **window)

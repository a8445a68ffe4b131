"""Window specs from the attributes that convolution and pooling share."""

from collections.abc import Sequence
from typing import Literal, TypeAlias, cast

from symgrad.ir.constraints import TypeMismatch
from symgrad.ir.ops.window_specs import CeilMode, WindowSpec, window_counts
from symgrad.ir.types import Ints

AutoPad: TypeAlias = Literal["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]


def listed(name: str, given: Ints, count: int, lowest: int) -> Ints:
    """Checks an attribute of `count` numbers. `lowest` is both their minimum and their default."""
    if given and (len(given) != count or min(given) < lowest):
        raise TypeMismatch(f"{name} must be {count} numbers of at least {lowest}, not {given}")
    return given or (lowest,) * count


def spatial_lengths(shape: Ints) -> Ints:
    if len(shape) < 3:
        raise TypeMismatch("it needs a batch axis, one of channels and at least one spatial axis")
    return shape[2:]


def kernel_of(weight: Ints, kernel_shape: Ints) -> Ints:
    if kernel_shape and kernel_shape != weight[2:]:
        raise TypeMismatch(f"kernel_shape is {kernel_shape}, but the weight has the shape {weight}")
    return weight[2:]


def stated_specs(
    rank: int, sizes: Ints, strides: Ints, dilations: Ints, pads: Ints
) -> list[WindowSpec]:
    if len(sizes) != rank or min(sizes) < 1:
        raise TypeMismatch(f"a window of shape {sizes} does not suit {rank} spatial axes")
    steps = listed("strides", strides, rank, 1), listed("dilations", dilations, rank, 1)
    pads = listed("pads", pads, 2 * rank, 0)
    return list(map(WindowSpec, sizes, *steps, pads[:rank], pads[rank:]))


def window_arguments(specs: Sequence[WindowSpec]) -> dict[str, Ints]:
    """The `strides`, `padding` and `dilation` arguments of symgrad's window operators."""
    _, strides, dilation, before, after = zip(*specs, strict=True)
    return {"strides": strides, "padding": before + after, "dilation": dilation}


def with_padding(spec: WindowSpec, total: int, auto_pad: AutoPad) -> WindowSpec:
    """Splits `total` padding between the ends. An odd element goes last only for `SAME_UPPER`."""
    before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
    return spec._replace(before=before, after=total - before)


def laid_out(
    shape: Ints,
    sizes: Ints,
    strides: Ints,
    dilations: Ints,
    pads: Ints,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: CeilMode = False,
) -> tuple[list[WindowSpec], Ints]:
    """The window spec and the number of windows for each spatial axis of (N, C, ...) data."""
    lengths = spatial_lengths(shape)
    stated = pads if auto_pad == "NOTSET" else ()
    specs = stated_specs(len(lengths), sizes, strides, dilations, stated)
    if auto_pad.startswith("SAME"):
        specs = [
            with_padding(spec, spec.same_padding(length), auto_pad)
            for spec, length in zip(specs, lengths, strict=True)
        ]
    return specs, cast(Ints, window_counts(lengths, specs, ceil_mode))

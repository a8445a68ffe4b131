"""Where the windows of a convolution or a pooling lie, from the attributes that they share."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

from symgrad.ir.constraints import TypeMismatch
from symgrad.ir.ops.window_specs import WindowSpec, window_counts
from symgrad.ir.types import Ints

AutoPad: TypeAlias = Literal["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]


def listed(name: str, given: Ints, count: int, least: int) -> Ints:
    """An attribute of `count` numbers, each of which is `least` unless it is given."""
    if given and (len(given) != count or min(given) < least):
        raise TypeMismatch(f"{name} must be {count} numbers of at least {least}, not {given}")
    return given or (least,) * count


def spatial_lengths(shape: Ints) -> Ints:
    if len(shape) < 3:
        raise TypeMismatch("it needs a batch axis, one of channels and at least one spatial axis")
    return shape[2:]


def kernel_of(weight: Ints, kernel_shape: Ints) -> Ints:
    if kernel_shape and kernel_shape != weight[2:]:
        raise TypeMismatch(f"kernel_shape is {kernel_shape}, but the weight has the shape {weight}")
    return weight[2:]


def stated_sweeps(
    rank: int, sizes: Ints, strides: Ints, dilations: Ints, pads: Ints
) -> list[WindowSpec]:
    if len(sizes) != rank or min(sizes) < 1:
        raise TypeMismatch(f"a window of shape {sizes} does not suit {rank} spatial axes")
    steps = listed("strides", strides, rank, 1), listed("dilations", dilations, rank, 1)
    pads = listed("pads", pads, 2 * rank, 0)
    return list(map(WindowSpec, sizes, *steps, pads[:rank], pads[rank:]))


def window_arguments(sweeps: Sequence[WindowSpec]) -> dict[str, Ints]:
    """The `strides`, `padding` and `dilation` arguments of symgrad's window operators."""
    _, strides, dilation, before, after = zip(*sweeps, strict=True)
    return {"strides": strides, "padding": before + after, "dilation": dilation}


def with_padding(sweep: WindowSpec, total: int, auto_pad: AutoPad) -> WindowSpec:
    """Shares out `total` cells of padding. An odd one goes last only for `SAME_UPPER`."""
    before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
    return sweep._replace(before=before, after=total - before)


def laid_out(
    shape: Ints,
    sizes: Ints,
    strides: Ints,
    dilations: Ints,
    pads: Ints,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
) -> tuple[list[WindowSpec], Ints]:
    """The sweep along each spatial axis of (N, C, ...) data, and the number of windows on it."""
    lengths = spatial_lengths(shape)
    stated = pads if auto_pad == "NOTSET" else ()
    sweeps = stated_sweeps(len(lengths), sizes, strides, dilations, stated)
    if auto_pad.startswith("SAME"):
        sweeps = [
            with_padding(sweep, max(sweep.reach(-(-length // sweep.stride)) - length, 0), auto_pad)
            for sweep, length in zip(sweeps, lengths, strict=True)
        ]
    round_up = bool(ceil_mode) and auto_pad == "NOTSET"
    window_counts(lengths, sweeps, round_up)  # complains if none fits

    def count(sweep: WindowSpec, length: int) -> int:
        found = sweep.window_count(length, round_up)
        starts_beyond_the_data = (found - 1) * sweep.stride >= sweep.before + length
        return found - (round_up and starts_beyond_the_data)

    return sweeps, tuple(map(count, sweeps, lengths))

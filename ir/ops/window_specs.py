"""Where windows lie: the geometry that convolution and pooling share.

Both work channels-last, on (batch, *spatial, channels), whatever layout their user chose.
"""

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Annotated, Any, Literal, NamedTuple, TypeAlias, cast

from symgrad.ir.constraints import TypeMismatch
from symgrad.ir.graph import Value
from symgrad.ir.ops.conversion import full
from symgrad.ir.ops.views import place, slice_, transpose
from symgrad.ir.ops.windows import windows
from symgrad.ir.types import Dim, Ints, Shape, TensorType


def _at_least(least: int) -> Callable[[Any], Ints]:
    def convert(given: Any) -> Ints:
        numbers = tuple(map(operator.index, given if isinstance(given, Iterable) else [given]))
        if min(numbers, default=least) < least:
            raise ValueError(f"{given} must be at least {least}")
        return numbers

    return convert


Lengths: TypeAlias = Annotated[int | Ints, _at_least(1)]
Margins: TypeAlias = Annotated[int | Ints, _at_least(0)]
ImageLayout: TypeAlias = Literal["NCHW", "NHWC"]


def per_axis(name: str, given: int | Ints, rank: int) -> Ints:
    """An attribute's number for each spatial axis. A single one serves them all."""
    numbers = (given,) if isinstance(given, int) else given
    if len(numbers) not in (1, rank):
        raise TypeMismatch(f"{name} {numbers} does not suit {rank} spatial axes")
    return numbers * (rank // len(numbers))


class WindowSpec(NamedTuple):
    """How a window moves along one axis."""

    size: int
    stride: int
    dilation: int
    before: int
    """The padding ahead of the data. A negative one skips data."""
    after: int = 0

    @property
    def span(self) -> int:
        return self.dilation * (self.size - 1) + 1

    def reach(self, count: int) -> int:
        """The cells from the start of the first of `count` windows to the end of the last."""
        return self.stride * (count - 1) + self.span

    def window_count(self, length: int, round_up: bool) -> int:
        """The number of windows on an axis, which is less than 1 if none fits."""
        slack = self.before + length + self.after - self.span
        return (slack + round_up * (self.stride - 1)) // self.stride + 1


def sweeps_of(
    sizes: Ints, strides: int | Ints, padding: int | Ints, dilation: int | Ints = 1
) -> list[WindowSpec]:
    """`padding` may also list what goes before every axis, and then what goes after."""
    rank = len(sizes)
    if isinstance(padding, int) or len(padding) != 2 * rank:
        padding = per_axis("padding", padding, rank) * 2
    steps = per_axis("strides", strides, rank), per_axis("dilation", dilation, rank)
    return list(map(WindowSpec, sizes, *steps, padding[:rank], padding[rank:]))


def window_counts(lengths: Shape, sweeps: Sequence[WindowSpec], round_up: bool) -> Shape:
    def count(length: Dim, sweep: WindowSpec) -> Dim:
        if not isinstance(length, int):
            return None
        if (found := sweep.window_count(length, round_up)) < 1:
            padded = sweep.before + length + sweep.after
            raise TypeMismatch(
                f"a window that spans {sweep.span} does not fit a padded length of {padded}"
            )
        return found

    return tuple(map(count, lengths, sweeps))


def source_lengths(
    counts: Shape,
    sweeps: Sequence[WindowSpec],
    extra: Ints,
    stated: Ints | None,
    roundings: set[bool],
) -> Shape:
    """The lengths with `counts` windows: the `stated` ones, or what they cover plus `extra`."""
    if stated is None:
        lengths = tuple(
            sweep.reach(count) - sweep.before - sweep.after + more
            if isinstance(count, int)
            else None
            for count, sweep, more in zip(counts, sweeps, extra, strict=True)
        )
        if 0 in counts or any(length is not None and length < 1 for length in lengths):
            raise TypeMismatch(f"lengths {counts} leave no output")
        return lengths
    stated = per_axis("output_size", stated, len(sweeps))
    for length, count, sweep in zip(stated, counts, sweeps, strict=True):
        found = {sweep.window_count(length, round_up) for round_up in roundings}
        if isinstance(count, int) and count not in found - {0}:
            raise TypeMismatch(f"output_size {stated} does not map back to {counts}")
    return stated


def static_shape(result: TensorType) -> Ints:
    """The shape of a composition's result, which is all known by the time that it expands."""
    return cast(Ints, result.shape)


def reordered(data: Value, source: str, target: str) -> Value:
    """From one layout to another, each with a letter for an axis."""
    return transpose(data, list(map(source.index, target)))


def channels_last(data: Value) -> Value:
    return transpose(data, [0, *range(2, data.ndim), 1])


def channels_first(data: Value) -> Value:
    return transpose(data, [0, data.ndim - 1, *range(1, data.ndim - 1)])


def framed(data: Value, before: Sequence[int], lengths: Sequence[int], fill: float = 0) -> Value:
    """Pads and crops the spatial axes to `lengths`, so that the data starts at `before`."""
    shape, shifts = (data.shape[0], *lengths, data.shape[-1]), (0, *before, 0)
    skipped, starts = ([max(sign * shift, 0) for shift in shifts] for sign in (-1, 1))
    kept = tuple(
        min(have - skip, want - start)
        for have, skip, want, start in zip(data.shape, skipped, shape, starts, strict=True)
    )
    border, steps = full(shape, fill, data.dtype), [1] * data.ndim
    if min(kept[1:-1]) <= 0:
        return border
    inside = data if kept == data.shape else slice_(data, skipped, steps, kept)
    return inside if kept == shape else place(border, inside, starts, steps)


def covered(data: Value, sweeps: Sequence[WindowSpec], counts: Ints, fill: float = 0) -> Value:
    """Just the cells that `counts` windows reach, padding included."""
    lengths = list(map(WindowSpec.reach, sweeps, counts))
    return framed(data, [sweep.before for sweep in sweeps], lengths, fill)


def slid(data: Value, sweeps: Sequence[WindowSpec], first: int = 1) -> Value:
    """The `windows` of data that is padded already."""
    sizes, strides, dilations, *_ = zip(*sweeps, strict=True)
    return windows(data, first, sizes, strides, dilations)

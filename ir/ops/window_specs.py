"""Window geometry (size, stride, dilation and padding), shared by convolution and pooling.

Both work channels-last, on (batch, *spatial, channels), whatever layout their user chose.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Annotated, Any, Literal, NamedTuple, TypeAlias, cast

from symgrad.ir.constraints import TypeMismatch
from symgrad.ir.graph import Value
from symgrad.ir.ops.conversion import full
from symgrad.ir.ops.length_arithmetic import surely_equal
from symgrad.ir.ops.views import place, slice_, transpose
from symgrad.ir.ops.windows import windows
from symgrad.ir.sizes import as_int, ceil_div, greatest, least
from symgrad.ir.types import Dim, Ints, Shape, TensorType, is_known


def _at_least(lowest: int) -> Callable[[Any], Ints]:
    def convert(given: Any) -> Ints:
        numbers = tuple(map(as_int, given if isinstance(given, Iterable) else [given]))
        if any(number < lowest for number in numbers):
            raise ValueError(f"{given} must be at least {lowest}")
        return numbers

    return convert


Lengths: TypeAlias = Annotated[int | Ints, _at_least(1)]
Margins: TypeAlias = Annotated[int | Ints, _at_least(0)]
Padding: TypeAlias = Margins | Literal["same", "valid"]
CeilMode: TypeAlias = bool | Literal["clip"]
ImageLayout: TypeAlias = Literal["NCHW", "NHWC"]


def per_axis(name: str, given: int | Ints, rank: int) -> Ints:
    """An attribute's number for each spatial axis. A single one serves them all."""
    numbers = given if isinstance(given, tuple) else (given,)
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

    def window_count(self, length: int, ceil_mode: CeilMode) -> int:
        """The number of windows on an axis, which is less than 1 if none fits."""
        slack = self.before + length + self.after - self.span
        count = (slack + bool(ceil_mode) * (self.stride - 1)) // self.stride + 1
        if ceil_mode == "clip":  # the last window is dropped if it starts beyond the data
            return greatest(count - 1, least(count, ceil_div(self.before + length, self.stride)))
        return count

    def same_padding(self, length: int) -> int:
        """The padding that `ceil(length / stride)` windows need, at both ends together."""
        return greatest(self.reach(ceil_div(length, self.stride)) - length, 0)


def sweeps_of(
    sizes: Ints,
    strides: int | Ints,
    padding: Padding,
    dilation: int | Ints = 1,
    lengths: Shape = (),
) -> list[WindowSpec]:
    """A spec for each axis. `padding` may also list all the leading pads, then the trailing.

    `'same'` depends on the input's `lengths`. One that is not known counts as whole strides.
    """
    rank = len(sizes)
    widths = 0 if isinstance(padding, str) else padding
    if not isinstance(widths, tuple) or len(widths) != 2 * rank:
        widths = per_axis("padding", widths, rank) * 2
    steps = per_axis("strides", strides, rank), per_axis("dilation", dilation, rank)
    specs = list(map(WindowSpec, sizes, *steps, widths[:rank], widths[rank:]))
    return list(map(_same, specs, lengths or [None] * rank)) if padding == "same" else specs


def _same(spec: WindowSpec, length: Dim) -> WindowSpec:
    """`after` is the most that adds no window, which keeps a symbolic count simple."""
    before = spec.same_padding(length if is_known(length) else spec.stride) // 2
    return spec._replace(before=before, after=spec.span - 1 - before)


def check_rounding(padding: Padding, ceil_mode: CeilMode) -> None:
    if padding == "same" and ceil_mode:
        raise TypeMismatch("padding='same' sets the number of windows, so it takes no ceil_mode")


def window_counts(lengths: Shape, specs: Sequence[WindowSpec], ceil_mode: CeilMode) -> Shape:
    def count(length: Dim, spec: WindowSpec) -> Dim:
        if not is_known(length):
            return None
        if (found := spec.window_count(length, ceil_mode)) < 1:
            padded = spec.before + length + spec.after
            raise TypeMismatch(
                f"a window that spans {spec.span} does not fit a padded length of {padded}"
            )
        return found

    return tuple(map(count, lengths, specs))


def _is_among(count: int, counts: Sequence[int]) -> bool:
    """The counts are consecutive, so unlike `in` this need not ask which of them it is."""
    return counts[0] <= count <= counts[-1]


def source_lengths(
    counts: Shape,
    specs: Sequence[WindowSpec],
    extra: Ints,
    stated: Ints | None,
    roundings: set[bool],
) -> Shape:
    """Inverts `window_counts`: the `stated` lengths, checked, or the covered ones plus `extra`."""
    if stated is None:
        lengths = tuple(
            spec.reach(count) - spec.before - spec.after + more if is_known(count) else None
            for count, spec, more in zip(counts, specs, extra, strict=True)
        )
        if 0 in counts or any(length is not None and length < 1 for length in lengths):
            raise TypeMismatch(f"lengths {counts} leave no output")
        return lengths
    stated = per_axis("output_size", stated, len(specs))
    for length, count, spec in zip(stated, counts, specs, strict=True):
        found = [spec.window_count(length, round_up) for round_up in sorted(roundings)]
        if is_known(count) and not (count and _is_among(count, found)):
            raise TypeMismatch(f"output_size {stated} does not map back to {counts}")
    return stated


def static_shape(result: TensorType) -> Ints:
    """The shape of a composition's result, which is all known by the time that it expands."""
    return cast(Ints, result.shape)


def reordered(data: Value, source: str, target: str) -> Value:
    """Transposes between two layouts that have a letter per axis, such as NCHW and NHWC."""
    return transpose(data, list(map(source.index, target)))


def channels_last(data: Value) -> Value:
    return transpose(data, [0, *range(2, data.ndim), 1])


def channels_first(data: Value) -> Value:
    return transpose(data, [0, data.ndim - 1, *range(1, data.ndim - 1)])


def framed(data: Value, before: Sequence[int], lengths: Sequence[int], fill: float = 0) -> Value:
    """Pads and crops the spatial axes to `lengths`, so that the data starts at `before`."""
    shape, shifts = (data.shape[0], *lengths, data.shape[-1]), (0, *before, 0)
    skipped, starts = ([greatest(sign * shift, 0) for shift in shifts] for sign in (-1, 1))
    kept = tuple(
        least(have - skip, want - start)
        for have, skip, want, start in zip(data.shape, skipped, shape, starts, strict=True)
    )
    border, steps = full(shape, fill, data.dtype), [1] * data.ndim
    if any(length <= 0 for length in kept[1:-1]):
        return border
    inside = data if surely_equal(kept, data.shape) else slice_(data, skipped, steps, kept)
    return inside if surely_equal(kept, shape) else place(border, inside, starts, steps)


def covered(data: Value, specs: Sequence[WindowSpec], counts: Ints, fill: float = 0) -> Value:
    """Pads and crops `data` to exactly the cells that `counts` windows read."""
    lengths = list(map(WindowSpec.reach, specs, counts))
    return framed(data, [spec.before for spec in specs], lengths, fill)


def slid(data: Value, specs: Sequence[WindowSpec], first: int = 1) -> Value:
    """The `windows` of data that is padded already."""
    sizes, strides, dilations, *_ = zip(*specs, strict=True)
    return windows(data, first, sizes, strides, dilations)

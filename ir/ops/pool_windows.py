"""The windows that pooling reduces over, and their maxima and means."""

import math
from collections.abc import Callable, Sequence

from symgrad.ir.dtype_rules import same_dtype
from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Value
from symgrad.ir.op import composition
from symgrad.ir.ops.arithmetic import maximum
from symgrad.ir.ops.conversion import cast, full
from symgrad.ir.ops.length_arithmetic import counting_dtype
from symgrad.ir.ops.logic import equal, isnan, where
from symgrad.ir.ops.reductions import reduce_max, reduce_min, reduce_sum
from symgrad.ir.ops.sources import iota
from symgrad.ir.ops.views import reshape_to
from symgrad.ir.ops.window_specs import CeilMode, WindowSpec, covered, slid
from symgrad.ir.shape_rules import forwards
from symgrad.ir.types import Ints, Shape


def first_rank(data: Value, peak: Value, ranks: Value, axes: Ints) -> Value:
    """The least of the `ranks` at which `data` attains its `peak` over `axes`."""
    attains = equal(data, peak) | isnan(data)
    return reduce_min(where(attains, ranks, ranks.dtype.limits[1]), axes)


def _without_axes(data: Shape, ranks: Shape, axes: Ints) -> Shape:
    return tuple(1 if axis in axes else length for axis, length in enumerate(data))


@composition(forwards(_without_axes), same_dtype, public=False)
def ranked_max(data: Value, ranks: Value, axes: Ints) -> Value:
    """`reduce_max`, whose gradient goes to the maximum with the least of the integer `ranks`."""
    return reduce_max(data, axes)


@ranked_max.gradient_of("data", typed=True)
def _(g: Value, out: Value, data: Value, ranks: Value, axes: Ints) -> Value:
    return where(equal(ranks, first_rank(data, out, ranks, axes)), g, 0)


def window_maxima(
    images: Value, patches_of: Callable[[Value, float], Value], axes: Ints, with_indices: bool
) -> list[Value]:
    """The maxima over `axes` of the patches of channels-last images, and their flat positions.

    `patches_of` is given the number to fill with where a window has no element.
    """
    lengths = images.shape[1:-1]
    dtype = counting_dtype(cells := math.prod(lengths))
    nowhere = dtype.limits[1]  # the filling ranks last, so that it loses every tie
    ranks = patches_of(reshape_to(iota(cells, dtype), (1, *lengths, 1)), nowhere)
    patches = patches_of(images, images.dtype.limits[0])
    found = [ranked_max(patches, ranks, axes)]
    if with_indices:
        first = first_rank(patches, found[0], ranks, axes)
        found.append(cast(where(equal(first, nowhere), -1, first), DType.int64))
    return found


class PoolWindows:
    """The windows on channels-last images: (batch, *positions, *cells of a window, channels)."""

    def __init__(self, images: Value, specs: Sequence[WindowSpec], ceil_mode: CeilMode) -> None:
        self.images, self.specs, self.ceil_mode = images, specs, ceil_mode
        self.lengths = images.shape[1:-1]
        pairs = zip(specs, self.lengths, strict=True)
        self.counts = tuple(spec.window_count(length, ceil_mode) for spec, length in pairs)
        self.axes = tuple(range(len(specs) + 1, 2 * len(specs) + 1))
        """The axes of `patches` that run within a window."""

    def patches(self, images: Value, fill: float = 0) -> Value:
        return slid(covered(images, self.specs, self.counts, fill), self.specs)

    def as_images(self, reduced: Value) -> Value:
        return reshape_to(reduced, (reduced.shape[0], *self.counts, reduced.shape[-1]))

    def maxima(self, with_indices: bool) -> list[Value]:
        found = window_maxima(self.images, self.patches, self.axes, with_indices)
        return list(map(self.as_images, found))

    def means(self, count_include_pad: bool, divisor: int | None = None) -> Value:
        sums = reduce_sum(self.patches(self.images), self.axes)
        return self.as_images(sums / (divisor or self._counted_cells(count_include_pad)))

    def _counted_cells(self, count_include_pad: bool) -> Value | int:
        specs, lengths = self.specs, self.lengths
        if count_include_pad:
            if self.ceil_mode != "clip":
                return math.prod(spec.size for spec in specs)
            lengths = tuple(s.before + n + s.after for s, n in zip(specs, lengths, strict=True))
            specs = [spec._replace(before=0) for spec in specs]
        counted = covered(full((1, *lengths, 1), 1, self.images.dtype), specs, self.counts)
        return maximum(reduce_sum(slid(counted, specs), self.axes), 1)

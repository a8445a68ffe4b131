"""A strided selection at run-time offsets, as one gather or scatter on a reshaped array.

The array is never sliced or transposed, so the cost is that of the selection alone.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Value
from symgrad.ir.layout import Layout
from symgrad.ir.op import Composition
from symgrad.ir.ops.arithmetic import add
from symgrad.ir.ops.conversion import cast, full
from symgrad.ir.ops.indirect import gather
from symgrad.ir.ops.length_arithmetic import surely_equal
from symgrad.ir.ops.sources import iota
from symgrad.ir.ops.views import broadcast, reshape_to
from symgrad.ir.types import Ints


@dataclass(eq=False, repr=False, kw_only=True)
class PartialWrite(Composition):
    """Gives its first input with some elements changed, at a cost that follows their number."""

    takes_complex: bool = True


class Selection(NamedTuple):
    """Elements of a row-major array. Each lies at its address in `layout`, plus the offsets."""

    layout: Layout
    offsets: Sequence[tuple[Value, int]] = ()
    """In-range integer indices that broadcast to the layout's shape, each with its stride."""

    def varies_along(self, axis: int) -> bool:
        behind = axis - len(self.layout.shape)
        return any(x.ndim >= -behind and x.shape[behind] != 1 for x, _ in self.offsets)

    def row_width(self, shape: Ints) -> int:
        """The size of the trailing axes of an array of `shape` that it selects whole."""
        lengths, strides, offset, _ = self.layout
        whole_rows = {math.prod(shape[axis:]) for axis in range(len(shape))}
        width = run = 1
        for axis in reversed(range(len(lengths))):
            if self.varies_along(axis) or (
                lengths[axis] > 1 and not surely_equal(strides[axis], run)
            ):
                break
            run *= lengths[axis]
            steps = (offset, *strides[:axis], *(stride for _, stride in self.offsets))
            if run in whole_rows and all(surely_equal(step % run, 0) for step in steps):
                width = run
        return width

    def rows(self, width: int, first: int = 0) -> Value:
        """The flat list of the rows of `width` elements that its axes from `first` on select."""
        lengths, strides, offset, _ = self.layout
        stop = len(lengths)
        while math.prod(lengths[stop:]) < width:
            stop -= 1
        trailing = len(lengths) - stop
        terms = [
            _scaled(reshape_to(index, index.shape[: max(index.ndim - trailing, 0)]), step // width)
            for index, step in self.offsets
        ]
        for axis in filter(strides.__getitem__, range(first, stop)):
            counter = reshape_to(iota(lengths[axis]), (lengths[axis], *[1] * (stop - axis - 1)))
            terms.append(_scaled(counter, strides[axis] // width))
        if not surely_equal(offset, 0) or not terms:
            terms.append(full((), offset // width, DType.int64))
        spread = broadcast(functools.reduce(add, terms), (*[1] * first, *lengths[first:stop]))
        if (parts := math.prod(lengths[stop:]) // width) > 1:  # narrower than its own rows
            spread = reshape_to(spread, (spread.size, 1)) + iota(parts)
        return reshape_to(spread, [spread.size])

    def in_array(self, shape: Ints) -> tuple[Ints, Value]:
        """The array's shape as (batch, rows, width), and positions along its middle axis."""
        lengths, strides, *_ = self.layout
        width, span, first = self.row_width(shape), math.prod(shape), 0
        while (
            math.prod(lengths[first:]) > width
            and not self.varies_along(first)
            and (lengths[first] == 1 or surely_equal(lengths[first] * strides[first], span))
        ):
            span, first = span // lengths[first], first + 1
        rows = self.rows(width, first)
        return (math.prod(lengths[:first]), span // width, width), reshape_to(
            rows, (1, rows.size, 1)
        )

    def read(self, data: Value) -> Value:
        merged, positions = self.in_array(data.shape)
        return reshape_to(gather(reshape_to(data, merged), positions, 1), self.layout.shape)


def _scaled(index: Value, stride: int) -> Value:
    index = index if index.dtype is DType.int64 else cast(index, DType.int64)
    return index if surely_equal(stride, 1) else index * stride

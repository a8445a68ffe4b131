"""Reductions over the rows that share an id, as graph networks and grouped statistics need.

Args:
    data: The rows to reduce, along its leading axes.
    segment_ids: An integer for each row, in any order.
    num_segments: The length of the result. By default it is the greatest id plus 1, for which the
        ids must be an array or a tensor.
    indices_are_sorted: A promise that JAX takes. It changes no result, and need not be true.
    unique_indices: Likewise.
    mode: What becomes of a row whose id is negative or too large: `"raise"` an `IndexError`, or
        `"drop"` the row, as JAX does.
"""

from collections.abc import Callable
from typing import Literal

from symgrad.ir.constraints import Rule, TypeMismatch, Typing, same_dim
from symgrad.ir.dtype_rules import Domain, promote, same_dtype
from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Value
from symgrad.ir.op import Op, composition
from symgrad.ir.ops.conversion import cast, checked_index, full
from symgrad.ir.ops.indirect import (
    check_reachable,
    scatter_product,
    scatter_sum,
)
from symgrad.ir.ops.logic import where
from symgrad.ir.ops.scatter_reductions import reversed_order, scatter_greatest, scatter_mean
from symgrad.ir.ops.views import reshape_to, slice_axis
from symgrad.ir.shape_rules import forwards
from symgrad.ir.types import Shape

Mode = Literal["raise", "drop"]
_Reduce = Callable[[Value, Value, int], Value]
"""From rows, their checked positions and the number of segments, to a row for each segment."""


def _segmented(data: Shape, segment_ids: Shape, num_segments: int, mode: Mode) -> Shape:
    if num_segments < 0:
        raise TypeMismatch("num_segments cannot be negative")
    if not 0 < len(segment_ids) <= len(data):
        raise TypeMismatch("segment_ids needs the shape of the leading axes of the data")
    for pair in zip(data, segment_ids, strict=False):
        same_dim(*pair)
    if mode == "raise":
        check_reachable(num_segments, segment_ids)
    return (num_segments, *data[len(segment_ids) :])


def _numbers(t: Typing) -> None:
    same_dtype(t)
    if t.out.dtype is not None:
        Domain.NUMBERS.check(t.out.dtype)


def _floats(t: Typing) -> None:
    promote([t["data"]], t.out, Domain.FLOATS)


def _segment_reduction(dtype: Rule, takes_complex: bool = False) -> Callable[[_Reduce], Op]:
    def dtypes(t: Typing) -> None:
        if (ids := t["segment_ids"].dtype) is not None:
            Domain.INTEGERS.check(ids)
        t["segment_ids"].fallback = DType.int64
        dtype(t)

    def define(reduce: _Reduce) -> Op:
        def expand(
            data: Value, segment_ids: Value, num_segments: int, mode: Mode = "raise"
        ) -> Value:
            rows = reshape_to(data, (segment_ids.size, *data.shape[segment_ids.ndim :]))
            ids = cast(reshape_to(segment_ids, _column(rows, rows.shape[0])), DType.int64)
            if mode == "raise":  # -1 usually marks padding, so it must not mean the last segment
                positions = checked_index(where(ids < 0, num_segments, ids), num_segments)
                return reduce(rows, positions, num_segments)
            positions = where((ids >= 0) & (ids < num_segments), ids, num_segments)
            return slice_axis(reduce(rows, positions, num_segments + 1), 0, 0, num_segments)

        expand.__name__, expand.__doc__ = reduce.__name__, reduce.__doc__
        return composition(forwards(_segmented), dtypes, takes_complex=takes_complex)(expand)

    return define


def _column(like: Value, length: int) -> tuple[int, ...]:
    return (length, *[1] * (like.ndim - 1))


def _start(rows: Value, count: int, number: float) -> Value:
    return full((count, *rows.shape[1:]), number, rows.dtype)


def _greatest(rows: Value, positions: Value, count: int) -> Value:
    lowest = _start(rows, count, rows.dtype.limits[0])
    return scatter_greatest(lowest, positions, rows, 0, counts_base=False)


@_segment_reduction(_numbers, takes_complex=True)
def segment_sum(rows: Value, positions: Value, count: int) -> Value:
    """Sums the rows that share an id, in order.

    Returns:
        A row for each segment, which is 0 for an empty one.

    Example:
        >>> sym.segment_sum(sg.Tensor([1.0, 2.0, 4.0]), [0, 1, 0])
        Tensor([5., 2.], float64)
    """
    return scatter_sum(_start(rows, count, 0), positions, rows, 0)


@_segment_reduction(_numbers)
def segment_prod(rows: Value, positions: Value, count: int) -> Value:
    """Multiplies the rows that share an id.

    Returns:
        A row for each segment, which is 1 for an empty one.
    """
    return scatter_product(_start(rows, count, 1), positions, rows, 0)


@_segment_reduction(_floats, takes_complex=True)
def segment_mean(rows: Value, positions: Value, count: int) -> Value:
    """Averages the rows that share an id.

    Returns:
        A row for each segment, which is 0 for an empty one.
    """
    counted = full((), 0, DType.int64), full(positions.shape, 1, DType.int64)
    return scatter_mean(_start(rows, count, 0), positions, rows, 0, *counted)


@_segment_reduction(same_dtype)
def segment_max(rows: Value, positions: Value, count: int) -> Value:
    """The greatest elements among the rows that share an id.

    Ties share the gradient, and NaN wins.

    Returns:
        A row for each segment. An empty one gives `-inf`, or the least integer.
    """
    return _greatest(rows, positions, count)


@_segment_reduction(same_dtype)
def segment_min(rows: Value, positions: Value, count: int) -> Value:
    """The least elements among the rows that share an id.

    Ties share the gradient, and NaN wins.

    Returns:
        A row for each segment. An empty one gives `inf`, or the greatest integer.
    """
    return reversed_order(_greatest(reversed_order(rows), positions, count))

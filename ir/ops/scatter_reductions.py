"""Scatters with an index for each update, as PyTorch's `scatter` and `scatter_reduce` have.

Args:
    data: The tensor to write into.
    indices: For each update, its position along `axis`. On the other axes it goes to its own
        position, so there the indices may be shorter than `data`, and never broadcast. A negative
        one counts from the end, and one out of range raises `IndexError`.
    updates: The values, in the shape of `indices`, or one number for all.
    axis: The axis that `indices` count along.
"""

from collections.abc import Callable
from typing import Literal

from symgrad.ir.constraints import TypeMismatch, Typing
from symgrad.ir.dtype_rules import Domain
from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Value
from symgrad.ir.op import composition
from symgrad.ir.ops.addressing import PartialWrite
from symgrad.ir.ops.arithmetic import maximum
from symgrad.ir.ops.conversion import block_grad, cast, checked_index, full
from symgrad.ir.ops.indirect import (
    check_reachable,
    gather,
    scatter_max,
    scatter_product,
    scatter_sum,
)
from symgrad.ir.ops.length_arithmetic import surely_equal
from symgrad.ir.ops.logic import equal, isnan, where
from symgrad.ir.ops.overwriting import scatter_set
from symgrad.ir.ops.surrogate import straight_through
from symgrad.ir.ops.taking import scatter_add, scattered_dtypes, with_indices
from symgrad.ir.ops.views import broadcast, place, slice_
from symgrad.ir.shape_rules import axis_index, replaced, tie_shapes
from symgrad.ir.types import is_known


def scatter_mean(
    base: Value, positions: Value, updates: Value, axis: int, in_base: Value, in_updates: Value
) -> Value:
    """The mean at each position, of the terms that two masks count. The others must be 0.

    Terms are counted in integers, since a float32 stops counting at 2**24.
    """
    start = broadcast(
        cast(in_base, DType.int64), replaced(in_updates.shape, axis, base.shape[axis])
    )
    counts = maximum(scatter_sum(start, positions, cast(in_updates, DType.int64), axis), 1)
    totals = scatter_sum(base, positions, updates, axis)
    if totals.dtype.is_float:
        return totals / cast(counts, totals.dtype)
    wide = DType.uint64 if totals.dtype is DType.uint64 else DType.int64
    return cast(cast(totals, wide) // cast(counts, wide), totals.dtype)


def scatter_greatest(
    base: Value, positions: Value, updates: Value, axis: int, counts_base: bool
) -> Value:
    """`scatter_max`, whose ties share the gradient. Those in `base` do only if it `counts_base`."""
    if base.dtype is DType.bool:  # which onnxruntime cannot scatter
        base, updates = cast(base, DType.uint8), cast(updates, DType.uint8)
        return cast(scatter_max(base, positions, updates, axis), DType.bool)
    peak = scatter_max(block_grad(base), positions, block_grad(updates), axis)
    if not base.dtype.is_float:
        return peak
    in_updates = equal(updates, gather(peak, positions, axis)) | isnan(updates)
    in_base = equal(base, peak) | isnan(base) if counts_base else full((), 0, DType.bool)
    start = where(in_base, base, 0) if counts_base else full(base.shape, 0, base.dtype)
    ties = where(in_updates, updates, 0)
    return straight_through(peak, scatter_mean(start, positions, ties, axis, in_base, in_updates))


def reversed_order(data: Value) -> Value:
    """Negation would misplace the least integer, and every unsigned one."""
    return -data if data.dtype.is_float else ~data


def _shapes(t: Typing) -> None:
    tie_shapes(t["data"], t.out)
    if t["updates"].shape:
        tie_shapes(t["updates"], t["indices"])
    data, indices = t["data"].shape, t["indices"].shape
    if data is None or indices is None:
        return
    axis = axis_index(t.attrs["axis"], len(data))
    if len(indices) != len(data):
        raise TypeMismatch(f"the indices need {len(data)} axes, not {len(indices)}")
    check_reachable(data[axis], indices)
    for at, (have, used) in enumerate(zip(data, indices, strict=True)):
        if at != axis and is_known(have) and is_known(used) and used > have:
            raise TypeMismatch(f"the indices are longer than the data on axis {at}")


def _scattered(
    scatter: Callable[[Value, Value, Value, int], Value],
    data: Value,
    indices: Value,
    updates: Value,
    axis: int,
) -> Value:
    """Applies `scatter` to the corner of `data` that the indices reach."""
    if indices.size == 0:
        return data
    axis %= data.ndim
    operands = checked_index(indices, data.shape[axis]), broadcast(updates, indices.shape), axis
    corner = replaced(indices.shape, axis, data.shape[axis])
    if surely_equal(corner, data.shape):
        return scatter(data, *operands)
    starts, steps = [0] * data.ndim, [1] * data.ndim
    return place(data, scatter(slice_(data, starts, steps, corner), *operands), starts, steps)


@PartialWrite(_shapes, with_indices(scattered_dtypes)).define
def put_along_axis(data: Value, indices: Value, updates: Value, axis: int) -> Value:
    """Stores values at indices, as PyTorch's `scatter` does. Of repeated indices the last wins.

    `snp.put_along_axis` is NumPy's, which broadcasts the indices and writes in place.

    Returns:
        A copy of `data` with the updates.

    Example:
        >>> sym.put_along_axis(sg.Tensor([[0, 0], [0, 0]]), [[1], [0]], [[5], [6]], axis=1)
        Tensor([[0, 5],
                [6, 0]], int64)
    """
    return _scattered(scatter_set, data, indices, updates, axis)


def _reduced_dtypes(t: Typing) -> None:
    if t.attrs["reduce"] in ("prod", "mean") and (dtype := t["data"].dtype) is not None:
        Domain.NUMBERS.check(dtype)
    scattered_dtypes(t)


@composition(_shapes, with_indices(_reduced_dtypes))
def scatter_reduce(
    data: Value,
    indices: Value,
    updates: Value,
    reduce: Literal["sum", "prod", "mean", "max", "min"],
    axis: int = 0,
    include_self: bool = True,
) -> Value:
    """Combines the values that go to each index, as PyTorch's `scatter_reduce` does.

    Args:
        reduce: `'sum'`, `'prod'`, `'mean'`, `'max'` or `'min'`. The mean of integers is rounded
            down. For an extreme, ties share the gradient and NaN wins.
        include_self: Whether an element of `data` is combined with its updates, or replaced by
            them. One that gets no update stays either way.

    Returns:
        A copy of `data` with the results.

    Example:
        >>> sym.scatter_reduce(sg.Tensor([3, 3, 3]), [0, 2, 0], [1, 2, 4], "max")
        Tensor([4, 3, 3], int64)
    """

    def combined(base: Value, positions: Value, terms: Value, axis: int) -> Value:
        if reduce == "sum":
            return scatter_add(base, positions, terms, axis)
        if reduce == "prod":
            return scatter_product(base, positions, terms, axis)
        if reduce == "mean":
            counted = full((), include_self, DType.bool), full(terms.shape, True, DType.bool)
            return scatter_mean(base, positions, terms, axis, *counted)
        if reduce == "max":
            return scatter_greatest(base, positions, terms, axis, include_self)
        base, terms = reversed_order(base), reversed_order(terms)
        return reversed_order(scatter_greatest(base, positions, terms, axis, include_self))

    def replacing(base: Value, positions: Value, terms: Value, axis: int) -> Value:
        lowest, highest = base.dtype.limits
        identity = {"prod": 1, "max": lowest, "min": highest}.get(reduce, 0)
        unmarked, marks = full(base.shape, 0, DType.int32), full(terms.shape, 1, DType.int32)
        is_updated = scatter_set(unmarked, positions, marks, axis, "equal")
        fresh = combined(full(base.shape, identity, base.dtype), positions, terms, axis)
        return where(is_updated, fresh, base)

    return _scattered(combined if include_self else replacing, data, indices, updates, axis)

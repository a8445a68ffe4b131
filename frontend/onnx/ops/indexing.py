"""Reading and writing at indices."""

import math
from typing import Literal, TypeAlias

from symgrad.ir.constraints import TypeMismatch
from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Value
from symgrad.ir.op import Op
from symgrad.ir.ops.arithmetic import divide, floor_divide, maximum, mod, negative
from symgrad.ir.ops.conversion import cast, checked_index, full, zeros_like
from symgrad.ir.ops.grids import positions_along
from symgrad.ir.ops.indirect import gather, scatter_max, scatter_product, scatter_sum
from symgrad.ir.ops.logic import equal, invert, where
from symgrad.ir.ops.slicing import getitem
from symgrad.ir.ops.taking import flat_position, take, take_along_axis, take_at
from symgrad.ir.ops.views import broadcast, reshape_to, slice_
from symgrad.ir.shape_rules import axis_index, replaced
from symgrad.onnx.ops.registry import Known, converts, integer

_Reduction: TypeAlias = Literal["none", "add", "mul", "mean", "max", "min"]


@converts("Gather")
def _gather(data: Value, indices: Value, *, axis: int = 0) -> Value:
    return take(data, indices, axis)


@converts("GatherElements")
def _gather_elements(data: Value, indices: Value, *, axis: int = 0) -> Value:
    along = axis_index(axis, data.ndim)
    reached = replaced(indices.shape, along, data.shape[along])
    return take_along_axis(slice_(data, [0] * data.ndim, [1] * data.ndim, reached), indices, along)


def _rows(data: Value, indices: Value, batch_dims: int) -> tuple[Value, Value]:
    """`data` with its indexed axes flattened into one, and `indices` as positions on that axis."""
    outer, count = indices.shape[:-1], indices.shape[-1]
    depth = batch_dims + count
    if depth > data.ndim or data.shape[:batch_dims] != outer[:batch_dims]:
        raise TypeMismatch(
            f"indices of shape {indices.shape} do not fit data of shape {data.shape}"
        )
    coordinates = [positions_along(outer, axis) for axis in range(batch_dims)]
    coordinates += [getitem(indices, (..., at)) for at in range(count)]
    if not coordinates:
        return reshape_to(data, (1, *data.shape)), full(outer, 0, DType.int64)
    positions = broadcast(flat_position(coordinates, data.shape[:depth]), outer)
    return reshape_to(data, (math.prod(data.shape[:depth]), *data.shape[depth:])), positions


@converts("GatherND")
def _gather_nd(data: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    return take_at(*_rows(data, indices, batch_dims), 0)


def _averaged(rows: Value, column: Value, updates: Value) -> Value:
    """A scatter that averages each row with its updates.

    Terms are divided before they are added, so that no sum overflows. For integers, the remainders
    are summed separately.
    """
    dtype = rows.dtype.widened if rows.dtype.is_float else DType.int64
    dtype = DType.uint64 if rows.dtype is DType.uint64 else dtype
    ones = full((rows.shape[0], *column.shape[1:]), 1, dtype)
    counts = scatter_sum(ones, column, full(column.shape, 1, dtype), 0)

    def total(share: Op) -> Value:
        terms = share(cast(updates, dtype), gather(counts, column, 0))
        return scatter_sum(share(cast(rows, dtype), counts), column, terms, 0)

    mean = total(divide) if dtype.is_float else total(floor_divide) + total(mod) // counts
    return cast(mean, rows.dtype)


def _scattered(rows: Value, positions: Value, updates: Value, reduction: _Reduction) -> Value:
    """Combines each update into the row at its position. The positions must be in range."""
    if positions.size == 0:
        return rows
    column = reshape_to(positions, (positions.size,) + (1,) * (rows.ndim - 1))
    updates = reshape_to(updates, (positions.size, *rows.shape[1:]))
    if reduction == "add":
        return scatter_sum(rows, column, updates, 0)
    if reduction == "mul":
        return scatter_product(rows, column, updates, 0)
    if reduction == "mean":
        return _averaged(rows, column, updates)
    if reduction == "max":
        return scatter_max(rows, column, updates, 0)
    if reduction == "min":
        mirrored = negative if rows.dtype.is_float else invert
        return mirrored(scatter_max(mirrored(rows), column, mirrored(updates), 0))
    nobody = full((rows.shape[0], *column.shape[1:]), -1, DType.int64)
    last = scatter_max(nobody, column, positions_along(column.shape, 0), 0)
    return where(last >= 0, gather(updates, maximum(last, 0), 0), rows)


@converts("ScatterND")
def _scatter_nd(
    data: Value, indices: Value, updates: Value, *, reduction: _Reduction = "none"
) -> Value:
    return reshape_to(_scattered(*_rows(data, indices, 0), updates, reduction), data.shape)


@converts("ScatterElements")
def scatter_elements(
    data: Value, indices: Value, updates: Value, *, axis: int = 0, reduction: _Reduction = "none"
) -> Value:
    coordinates = [positions_along(indices.shape, other) for other in range(data.ndim)]
    coordinates[axis_index(axis, data.ndim)] = indices
    positions = broadcast(flat_position(coordinates, data.shape), indices.shape)
    flat = _scattered(reshape_to(data, [data.size]), positions, updates, reduction)
    return reshape_to(flat, data.shape)


@converts("TensorScatter")
def _tensor_scatter(
    cache: Value,
    update: Value,
    write_indices: Value | None = None,
    *,
    axis: int = -2,
    mode: Literal["linear", "circular"] = "linear",
) -> Value:
    along = axis_index(axis, cache.ndim)
    length, count = cache.shape[along], update.shape[along]
    starts = full([1], 0, DType.int64) if write_indices is None else write_indices
    starts = reshape_to(starts, (starts.size,) + (1,) * (cache.ndim - 1))
    if mode == "linear":
        starts = checked_index(starts, length - count + 1)
    offsets = (positions_along(cache.shape, along) - starts) % length
    return where(offsets < count, gather(update, where(offsets < count, offsets, 0), along), cache)


@converts("OneHot")
def _one_hot(indices: Value, depth: Known, values: Value, *, axis: int = -1) -> Value:
    count, along = integer(depth), axis_index(axis, indices.ndim + 1)
    shape = (*indices.shape[:along], count, *indices.shape[along:])
    marks = reshape_to(cast(indices, DType.int64), replaced(shape, along, 1))
    is_marked = equal(where(marks < 0, marks + count, marks), positions_along(shape, along))
    return where(is_marked, getitem(values, 1), getitem(values, 0))


@converts("Trilu")
def _trilu(data: Value, k: Value | None = None, *, upper: int = 1) -> Value:
    matrix = data.shape[-2:]
    diagonals = positions_along(matrix, 1) - positions_along(matrix, 0)
    edge = 0 if k is None else reshape_to(k, ())
    return where(diagonals >= edge if upper else diagonals <= edge, data, zeros_like(data))


@converts("ReverseSequence")
def _reverse_sequence(
    data: Value, lengths: Value, *, batch_axis: int = 1, time_axis: int = 0
) -> Value:
    ends = reshape_to(lengths, replaced((1,) * data.ndim, batch_axis, lengths.size))
    times = positions_along(data.shape, time_axis)
    return take_along_axis(data, where(times < ends, ends - 1 - times, times), time_axis)

"""Reading and writing at indices that are tensors.

An index may be a float that holds a whole number. A negative one counts from the end, and one out
of range raises `IndexError` when the function runs.
"""

import math
from collections.abc import Sequence
from typing import Annotated, Literal

import numpy as np

from symgrad.ir.constraints import Rule, Slot, TypeMismatch, Typing
from symgrad.ir.dtype_rules import (
    Domain,
    check_fits,
    check_holds_complex,
    promote,
    same_dtype,
    tie_dtypes,
)
from symgrad.ir.dtypes import Array, DType
from symgrad.ir.graph import Value
from symgrad.ir.op import composition
from symgrad.ir.ops.addressing import PartialWrite
from symgrad.ir.ops.arithmetic import maximum, minimum
from symgrad.ir.ops.conversion import cast, checked_index, full
from symgrad.ir.ops.cumulative import cumsum
from symgrad.ir.ops.indirect import check_reachable, gather, scatter_product, scatter_sum
from symgrad.ir.ops.length_arithmetic import counting_dtype
from symgrad.ir.ops.logic import equal, not_equal, where
from symgrad.ir.ops.overwriting import scatter_sum_in_float32
from symgrad.ir.ops.slicing import getitem
from symgrad.ir.ops.sources import iota
from symgrad.ir.ops.views import broadcast, reshape_to
from symgrad.ir.shape_rules import (
    axis_index,
    broadcast_shapes,
    check_broadcasts,
    forwards,
    replaced,
    tie_shapes,
)
from symgrad.ir.signature import Learned
from symgrad.ir.types import Ints, Shape, TensorType, is_known, product


def take_at(data: Value, positions: Value, axis: int) -> Value:
    """The slices of a typed value at positions that are in range, whose axes replace `axis`."""
    in_line = reshape_to(positions, replaced((1,) * data.ndim, axis, positions.size))
    return reshape_to(gather(data, in_line, axis), replaced(data.shape, axis, *positions.shape))


def flat_position(coordinates: Sequence[Value], lengths: Ints) -> Value:
    """The row-major position in a block of `lengths`, with each coordinate checked."""
    position = checked_index(coordinates[0], lengths[0])
    for coordinate, length in zip(coordinates[1:], lengths[1:], strict=True):
        position = position * length + checked_index(coordinate, length)
    return position


def store_into(data: Slot, value: Slot, out: Slot) -> None:
    """The dtype rule for writing `value` into `data`, which keeps its dtype."""
    if data.dtype is None or data.dtype.is_float:
        promote([data, value], out)
        if out.dtype and out.dtype.is_complex:
            check_holds_complex(data.dtype or out.dtype)
            data.unify_dtype(data.dtype or out.dtype)
        return
    if value.dtype and value.dtype.is_float:
        raise TypeMismatch(f"{data.dtype} cannot hold floats: cast one of them")
    if value.literal is not None:
        check_fits(int(value.literal), data.dtype)
    out.unify_dtype(data.dtype)
    value.wanted = data.dtype


def with_indices(rule: Rule) -> Rule:
    """The dtype `rule`, for an operator that has an input called `indices`."""

    def checked(t: Typing) -> None:
        if t["indices"].dtype is DType.bool:
            raise TypeMismatch("an index is a whole number, not a bool")
        rule(t)

    return checked


def _taken(data: Shape, indices: Shape, axis: int | None, mode: str) -> Shape:
    if axis is None:
        data, axis = (product(data),), 0
    axis = axis_index(axis, len(data))
    check_reachable(data[axis], indices)
    return replaced(data, axis, *indices)


def wide_index(indices: Value) -> Value:
    """In a dtype that holds any length."""
    if indices.dtype is DType.uint64:
        return indices
    return cast(indices, DType.float64 if indices.dtype.is_float else DType.int64)


@composition(forwards(_taken), with_indices(same_dtype), gathers="data")
def take(
    data: Value,
    indices: Value,
    axis: int | None = None,
    mode: Literal["raise", "clip", "wrap"] = "raise",
) -> Value:
    """Picks slices along an axis, as NumPy's `take` does.

    Args:
        data: The input.
        indices: Positions along `axis`, in any shape. A negative one counts from the end, except
            that `'clip'` makes it 0.
        axis: The axis to pick along. `None` flattens `data` first.
        mode: What an index out of range does: `'raise'` an `IndexError`, `'clip'`, or `'wrap'`
            round.

    Returns:
        The slices, with the axes of `indices` in place of `axis`.

    Example:
        >>> sym.take(sg.Tensor([10, 11, 12]), [2, 0, -1])
        Tensor([12, 10, 12], int64)
    """
    if axis is None:
        data, axis = reshape_to(data, [data.size]), 0
    length = data.shape[axis]
    if mode == "clip":
        indices = minimum(maximum(wide_index(indices), 0), max(length - 1, 0))
    elif mode == "wrap":
        indices = wide_index(indices) % length
    return take_at(data, checked_index(indices, length), axis % data.ndim)


def _taken_along(data: Shape, indices: Shape, axis: int | None) -> Shape:
    if axis is None:
        data, axis = (product(data),), 0
    axis = axis_index(axis, len(data))
    if len(indices) != len(data):
        raise TypeMismatch(f"the indices need {len(data)} axes, not {len(indices)}")
    check_reachable(data[axis], indices)
    return broadcast_shapes(replaced(data, axis, 1), indices)


@composition(forwards(_taken_along), with_indices(same_dtype), gathers="data")
def take_along_axis(data: Value, indices: Value, axis: int | None = -1) -> Value:
    """Looks each index up in its own line along an axis, as NumPy's `take_along_axis` does.

    Args:
        data: The input.
        indices: Positions along `axis`, with as many axes as `data`. The other axes broadcast. A
            negative one counts from the end, and one out of range raises `IndexError`.
        axis: The axis to pick along. `None` flattens `data` first.

    Returns:
        An element for each index.

    Example:
        >>> sym.take_along_axis(sg.Tensor([[1, 2], [3, 4]]), [[1], [0]])
        Tensor([[2],
                [3]], int64)
    """
    if axis is None:
        data, axis = reshape_to(data, [data.size]), 0
    return gather(data, checked_index(indices, data.shape[axis]), axis % data.ndim)


def standard_normal(shape: Ints) -> Array:
    return np.random.standard_normal(shape)


def _embedded_shapes(t: Typing) -> None:
    sizes = t.attrs["num_embeddings"], t.attrs["dim"]
    if any(size is not None and size < 0 for size in sizes):
        raise TypeMismatch("num_embeddings and dim cannot be negative")
    weight = t["weight"]
    weight.unify_shape(sizes)
    assert weight.shape is not None
    if (indices := t["indices"].shape) is not None:
        check_reachable(weight.shape[0], indices)
        t.out.unify_shape((*indices, weight.shape[1]))
    if t.out.shape:
        t["indices"].unify_shape(t.out.shape[:-1])
        weight.unify_shape((None, t.out.shape[-1]))


def _embedded_dtypes(t: Typing) -> None:
    check_fits(t.attrs["ignore_index"] or 0, DType.int64)
    tie_dtypes(t["weight"], t.out)


@composition(_embedded_shapes, with_indices(_embedded_dtypes), gathers="weight")
def embedding(
    indices: Value,
    weight: Annotated[Value, Learned(standard_normal)],
    num_embeddings: int | None = None,
    dim: int | None = None,
    ignore_index: int | None = None,
) -> Value:
    """Looks up rows of a table.

    Args:
        indices: Row numbers, in any shape. A negative one counts from the end, and one out of range
            raises `IndexError`.
        weight: The table, (num_embeddings, dim). A new one starts standard normal.
        num_embeddings: The number of rows. It may be left out if the weight's shape gives it.
        dim: The length of a row, likewise.
        ignore_index: An index that gives a row of zeros, and no gradient.

    Returns:
        A tensor of shape `(*indices.shape, dim)`.

    Example:
        >>> tokens = sym.Variable("tokens", shape=(8, 20), dtype="int64")
        >>> sym.embedding(tokens, num_embeddings=1000, dim=64).shape
        (8, 20, 64)
    """
    if ignore_index is None:
        return take(weight, indices, 0)
    counted = not_equal(indices, ignore_index)
    rows = take(weight, where(counted, indices, 0), 0)
    return where(reshape_to(counted, (*indices.shape, 1)), rows, full((), 0, weight.dtype))


def _gathered_nd(t: Typing) -> None:
    data, indices = t["data"].shape, t["indices"].shape
    if indices == () or (indices and indices[0] == 0):
        raise TypeMismatch("the first axis of the indices must hold at least one coordinate")
    if data is not None and indices and is_known(count := indices[0]):
        if count > len(data):
            raise TypeMismatch(f"{count} coordinates are too many for {len(data)} axes")
        check_reachable(product(data[:count]), indices)
        t.out.unify_shape(indices[1:] + data[count:])


@composition(_gathered_nd, with_indices(same_dtype), gathers="data")
def gather_nd(data: Value, indices: Value) -> Value:
    """The elements `data[indices[0], indices[1], ...]`, for coordinates along the first axis."""
    count = indices.shape[0]
    block, rest = data.shape[:count], data.shape[count:]
    position = flat_position([getitem(indices, axis) for axis in range(count)], block)
    return take_at(reshape_to(data, (math.prod(block), *rest)), position, 0)


def _one_hot_shape(indices: Shape, shape: Ints) -> Shape:
    if not shape or any(length < 1 for length in shape):
        raise TypeMismatch(f"needs one or more positive lengths, not {shape}")
    if not indices or (is_known(indices[-1]) and indices[-1] != len(shape)):
        raise TypeMismatch(
            f"the last axis of the indices must have length {len(shape)}, as shape has"
        )
    return indices[:-1] + shape


@composition(forwards(_one_hot_shape), with_indices(lambda t: t.out.unify_dtype(DType.float32)))
def one_hot(indices: Value, shape: Ints, *, result: TensorType) -> Value:
    """Encodes coordinates as blocks that are 1 there and 0 elsewhere.

    Args:
        indices: Rows of `len(shape)` coordinates. That last axis is needed even for just one.
        shape: The shape of a block, such as `(classes,)`.

    Returns:
        A float32 tensor, with `shape` in place of the last axis of `indices`.

    Example:
        >>> sym.one_hot(sg.Tensor([[2], [0]]), (3,))
        Tensor([[0., 0., 1.],
                [1., 0., 0.]], float32)
    """
    position = flat_position([getitem(indices, (..., a, None)) for a in range(len(shape))], shape)
    size = math.prod(shape)
    narrow = counting_dtype(size)
    hot = equal(cast(position, narrow), iota(size, narrow))
    return reshape_to(cast(hot, DType.float32), result.shape)


def _along(indices: Shape, rank: int, axis: int) -> Shape:
    """The shape of `indices`, with a lone axis turned to lie along `axis`."""
    return replaced((1,) * rank, axis, *indices) if len(indices) == 1 else indices


def _scattered_shapes(t: Typing) -> None:
    tie_shapes(t["data"], t.out)
    data, indices, updates = (slot.shape for slot in t.inputs)
    if data is not None and indices is not None:
        axis = axis_index(t.attrs["axis"], len(data))
        reached = _taken_along(data, _along(indices, len(data), axis), axis)
        check_broadcasts(replaced(reached, axis), replaced(data, axis))
        check_broadcasts(updates or (), reached)


def scattered_dtypes(t: Typing) -> None:
    store_into(t["data"], t["updates"], t.out)


def _multiplied_dtypes(t: Typing) -> None:
    if (dtype := t["data"].dtype) is not None:
        Domain.NUMBERS.check(dtype)
    scattered_dtypes(t)


def _scatter_operands(data: Value, indices: Value, updates: Value, axis: int) -> list[Value]:
    """The checked positions and the broadcast updates that a scatter primitive takes."""
    indices = reshape_to(indices, _along(indices.shape, data.ndim, axis))
    updates = broadcast(updates, replaced(data.shape, axis, indices.shape[axis]))
    return [checked_index(indices, data.shape[axis]), updates]


@PartialWrite(_scattered_shapes, with_indices(scattered_dtypes)).define
def scatter_add(data: Value, indices: Value, updates: Value, axis: int = 0) -> Value:
    """Adds values at indices. Repeated indices add up.

    Args:
        data: The tensor to add to.
        indices: The positions along `axis` that `take_along_axis` would read. Indices with just one
            axis pick whole slices, as in `np.add.at`.
        updates: The values to add, which broadcast.
        axis: The axis that `indices` count along.

    Returns:
        A copy of `data` with the sums.

    Example:
        >>> sym.scatter_add(sg.Tensor([0, 0, 0]), [0, 2, 0], [1, 2, 4])
        Tensor([5, 0, 2], int64)
    """
    axis %= data.ndim
    positions, updates = _scatter_operands(data, indices, updates, axis)
    if data.dtype is DType.bool:
        counts = [cast(operand, DType.int64) for operand in (data, updates)]
        return not_equal(scatter_sum(counts[0], positions, counts[1], axis), 0)
    return (scatter_sum_in_float32 if data.dtype.is_half else scatter_sum)(
        data, positions, updates, axis
    )


@composition(_scattered_shapes, with_indices(_multiplied_dtypes))
def scatter_multiply(data: Value, indices: Value, updates: Value, axis: int = 0) -> Value:
    """A copy of `data`, multiplied by `updates` at `indices` along `axis`.

    It is to `np.multiply.at` what `scatter_add`, whose arguments it takes, is to `np.add.at`.
    """
    axis %= data.ndim
    return scatter_product(data, *_scatter_operands(data, indices, updates, axis), axis)


def _bool_scattered_shapes(t: Typing) -> None:
    src, mask = t["src"].shape, t["mask"].shape
    if src == ():
        raise TypeMismatch("src needs an axis that lists the values")
    if src is not None and mask is not None:
        t.out.unify_shape(mask + src[1:])
    tie_shapes(t["dst"], t.out)


def _boolscattered_dtypes(t: Typing) -> None:
    t["mask"].wanted = DType.bool
    if "dst" in t.roles:
        store_into(t["dst"], t["src"], t.out)
    else:
        same_dtype(t)


@composition(_bool_scattered_shapes, _boolscattered_dtypes, takes_complex=True)
def bool_scatter(src: Value, mask: Value, dst: Value | None = None) -> Value:
    """Puts `src[k]` at the k-th non-zero position of a mask.

    Args:
        src: The values, listed along axis 0. Marking more positions raises `IndexError`.
        mask: The marks, which span the leading axes of the result.
        dst: What the other positions hold, by default 0.

    Returns:
        A tensor with the axes of `mask`, and then those of `src` after its first.
    """
    entries, *entry = src.shape
    marks_so_far = reshape_to(cumsum(mask), mask.shape)
    if entries:
        positions = checked_index(where(mask, marks_so_far - 1, 0), entries)
    else:  # unmarked positions still need something to read
        src, positions = full((1, *entry), 0, src.dtype), checked_index(marks_so_far, 1)
    marked = reshape_to(mask, mask.shape + (1,) * len(entry))
    return where(marked, take_at(src, positions, 0), full((), 0, src.dtype) if dst is None else dst)

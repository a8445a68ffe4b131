"""Operators that change a tensor's shape: most are one view, once inference has found the shape."""

import math
from collections.abc import Iterator
from itertools import islice
from typing import Any

from symgrad.ir.constraints import TypeMismatch, Typing, same_dim
from symgrad.ir.dtype_rules import any_values, same_dtype
from symgrad.ir.graph import Value
from symgrad.ir.op import composition
from symgrad.ir.ops.views import broadcast, check_same_size, concatenate, reshape_to, transpose
from symgrad.ir.shape_rules import (
    axis_index,
    axis_indices,
    check_broadcasts,
    forwards,
    tie_shapes,
)
from symgrad.ir.types import MAX_RANK, Dim, Ints, Shape, TensorType, is_known, product


def _undo_reshape(g: Value, out: Value, data: Value, *_: Value, **__: Any) -> Value:
    return reshape_like(g, data)


def _solve(lengths: Ints, source: Shape) -> Dim:
    """What the -1 among `lengths` stands for, if they span as many elements as `source`."""
    if lengths.count(-1) > 1:
        raise TypeMismatch("only one length can be -1")
    rest = -math.prod(lengths)
    known = math.prod(dim for dim in source if is_known(dim))
    unknown = [dim for dim in source if not is_known(dim)]
    if rest and known % rest == 0:
        return product([known // rest, *unknown])
    if rest and unknown:
        return None
    raise TypeMismatch(f"no length in place of -1 makes {lengths} span the elements of {source}")


def _next(items: Iterator[Any], code: int) -> Any:
    for item in items:
        return item
    raise TypeMismatch(f"code {code} runs past the end of the input's axes or of the new shape")


def _reshaped(data: Shape, shape: Ints) -> Shape:
    axes, codes = iter(data), iter(shape)
    dims: list[Dim] = []
    # Axes that codes carry over play no part in solving for -1, so they may be unknown or empty.
    lengths: list[int] = []
    rearranged: list[Dim] = []
    for code in codes:
        if code > 0 or code == -1:
            dims.append(code)
            lengths.append(code)
            rearranged += islice(axes, 1)
        elif code == 0:
            dims.append(_next(axes, code))
        elif code == -2:
            dims += axes
        elif code == -3:
            dims.append(product([_next(axes, code), _next(axes, code)]))
        elif code == -4:
            whole, parts = (_next(axes, code),), (_next(codes, code), _next(codes, code))
            if any(part < -1 for part in parts):
                raise TypeMismatch("code -4 takes two lengths, of which one may be -1")
            dims += [_solve(parts, whole) if part == -1 else part for part in parts]
            check_same_size(whole, tuple(dims[-2:]))
        else:
            raise TypeMismatch(f"{code} is neither a length nor one of the codes 0 to -4")
    if -1 in lengths:
        dims[dims.index(-1)] = _solve(tuple(lengths), (*rearranged, *axes))
    check_same_size(data, tuple(dims))
    return tuple(dims)


@composition(forwards(_reshaped), same_dtype, gradient=[_undo_reshape], takes_complex=True)
def reshape(data: Value, shape: Ints, *, result: TensorType) -> Value:
    """Arranges the same elements in another shape.

    Args:
        data: The input.
        shape: Lengths and codes, read left to right against the axes of `data`. One -1 is solved
            for, as in NumPy. Also, 0 keeps one axis, -2 keeps all that remain, -3 merges the next
            two, and -4 splits one into the next two entries, of which one may be -1.

    Returns:
        A tensor with the elements of `data`, in row-major order.

    Example:
        >>> sym.reshape(sg.Tensor([1, 2, 3, 4]), (2, -1))
        Tensor([[1, 2],
                [3, 4]], int64)
    """
    return reshape_to(data, result.shape)


def _reshaped_like(t: Typing) -> None:
    tie_shapes(t["shape_like"], t.out)
    if (data := t["data"].shape) is not None and t.out.shape is not None:
        check_same_size(data, t.out.shape)


@composition(_reshaped_like, same_dtype, gradient=[_undo_reshape, None], takes_complex=True)
def reshape_like(data: Value, shape_like: Value) -> Value:
    """The elements of `data`, in the shape of `shape_like`."""
    return reshape_to(data, shape_like.shape)


def _flattened(data: Shape) -> Shape:
    return data[axis_index(0, len(data))], product(data[1:])


@composition(forwards(_flattened), same_dtype, gradient=[_undo_reshape], takes_complex=True)
def flatten(data: Value, *, result: TensorType) -> Value:
    """A matrix that keeps axis 0 of `data` and merges the others, unlike NumPy's `flatten`.

    Example:
        >>> sym.flatten(sym.Variable("x", shape=(8, 3, 4))).shape
        (8, 12)
    """
    return reshape_to(data, result.shape)


def _expanded(data: Shape, axis: int, num_newaxis: int) -> Shape:
    if not 0 <= num_newaxis <= MAX_RANK:
        raise TypeMismatch(f"cannot insert {num_newaxis} axes")
    axis = axis_index(axis, len(data) + 1)
    return data[:axis] + (1,) * num_newaxis + data[axis:]


@composition(forwards(_expanded), same_dtype, gradient=[_undo_reshape], takes_complex=True)
def expand_dims(data: Value, axis: int, num_newaxis: int = 1, *, result: TensorType) -> Value:
    """The tensor `data` with `num_newaxis` axes of length 1 before `axis`. -1 appends them.

    Example:
        >>> sym.expand_dims(sg.Tensor([1, 2]), 0)
        Tensor([[1, 2]], int64)
    """
    return reshape_to(data, result.shape)


def _squeezed(t: Typing) -> None:
    data, axis = t["data"].shape, t.attrs["axis"]
    if data is None or (axis is None and not all(is_known(dim) for dim in data)):
        return
    units = [position for position, dim in enumerate(data) if dim == 1]
    dropped = axis_indices(units if axis is None else axis, len(data))
    for position in dropped:
        if is_known(data[position]) and data[position] != 1:
            raise TypeMismatch(f"axis {position} has length {data[position]}, not 1")
    t.out.unify_shape(tuple(dim for position, dim in enumerate(data) if position not in dropped))


@composition(_squeezed, same_dtype, gradient=[_undo_reshape], takes_complex=True)
def squeeze(data: Value, axis: Ints | None = None, *, result: TensorType) -> Value:
    """The tensor `data` without the axes of length 1 that `axis` lists, by default all.

    Example:
        >>> sym.squeeze(sg.Tensor([[1], [2]]))
        Tensor([1, 2], int64)
    """
    return reshape_to(data, result.shape)


def _swap(rank: int, axis1: int, axis2: int) -> list[int]:
    order = list(range(rank))
    first, second = axis_index(axis1, rank), axis_index(axis2, rank)
    order[first], order[second] = second, first
    return order


def _swapped(data: Shape, axis1: int, axis2: int) -> Shape:
    return tuple(data[axis] for axis in _swap(len(data), axis1, axis2))


@composition(forwards(_swapped), same_dtype, takes_complex=True)
def swapaxes(data: Value, axis1: int, axis2: int) -> Value:
    """The tensor `data` with `axis1` and `axis2` exchanged.

    Example:
        >>> sym.swapaxes(sym.Variable("x", shape=(2, 3, 4)), 1, 2).shape
        (2, 4, 3)
    """
    return transpose(data, _swap(data.ndim, axis1, axis2))


swapaxes.gradient_of("data")(lambda g, out, data, **axes: swapaxes(g, **axes))


def _broadcast_to(data: Shape, shape: Ints) -> Shape:
    if len(shape) < len(data) or any(length < 0 for length in shape):
        raise TypeMismatch(f"shape {data} does not broadcast to {shape}")
    aligned = (0,) * (len(shape) - len(data)) + data
    result = tuple(new or old for old, new in zip(aligned, shape, strict=True))
    check_broadcasts(data, result)
    return result


@composition(forwards(_broadcast_to), same_dtype, takes_complex=True)
def broadcast_to(data: Value, shape: Ints, *, result: TensorType) -> Value:
    """The tensor `data`, repeated along new leading axes and unit axes to fill `shape`.

    A 0 in `shape` keeps the length that `data` has there.

    Example:
        >>> sym.broadcast_to(sg.Tensor([1, 2]), (2, 2))
        Tensor([[1, 2],
                [1, 2]], int64)
    """
    return broadcast(data, result.shape)


def with_reduced_axes(data: Shape, rank: int, axis: Ints, exclude: bool) -> Shape:
    listed = axis_indices(axis, rank)
    if len(data) == rank:
        return data
    if not data:
        return (1,) * rank
    kept = [position for position in range(rank) if (position in listed) == exclude]
    if len(kept) != len(data):
        raise TypeMismatch(
            f"inserting {rank - len(kept)} axes into {data} does not give {rank} axes"
        )
    return tuple(data[kept.index(position)] if position in kept else 1 for position in range(rank))


def _expanded_like(t: Typing) -> None:
    tie_shapes(t["shape_like"], t.out)
    if (data := t["input"].shape) is not None and t.out.shape is not None:
        check_broadcasts(with_reduced_axes(data, len(t.out.shape), **t.attrs), t.out.shape)


@composition(_expanded_like, same_dtype, takes_complex=True)
def expand_like(input: Value, shape_like: Value, axis: Ints = (), exclude: bool = False) -> Value:
    """Undoes a reduction: inserts the reduced axes, and repeats along them.

    Args:
        input: The reduced tensor.
        shape_like: A tensor whose shape the result takes.
        axis: The axes of the result that `input` lacks.
        exclude: Whether `axis` lists the axes that it has instead.

    Returns:
        The elements of `input`, in the shape of `shape_like`.
    """
    aligned = with_reduced_axes(input.shape, shape_like.ndim, axis, exclude)
    return broadcast(reshape_to(input, aligned), shape_like.shape)


def _tile_pairs(data: Shape, reps: Ints) -> list[tuple[int, Dim]]:
    if any(count < 0 for count in reps):
        raise TypeMismatch(f"reps {reps} must not be negative")
    extra = len(reps) - len(data)
    return list(zip((1,) * -extra + reps, (1,) * extra + data, strict=True))


@composition(
    forwards(lambda data, reps: tuple(map(product, _tile_pairs(data, reps)))),
    same_dtype,
    takes_complex=True,
)
def tile(data: Value, reps: Ints, *, result: TensorType) -> Value:
    """The whole of `data`, repeated `reps` times along each axis, as in NumPy.

    Example:
        >>> sym.tile(sg.Tensor([1, 2]), 2)
        Tensor([1, 2, 1, 2], int64)
    """
    before: list[Dim] = []
    after: list[Dim] = []
    for count, length in _tile_pairs(data.shape, reps):
        before += [length] if count == 1 else [1, length]
        after += [length] if count == 1 else [count, length]
    return reshape_to(broadcast(reshape_to(data, before), after), result.shape)


def _stacked(*shapes: Shape, axis: int) -> Shape:
    if len(set(map(len, shapes))) > 1:
        raise TypeMismatch("all inputs must have the same shape")
    common = shapes[0]
    for shape in shapes[1:]:
        common = tuple(map(same_dim, common, shape))
    axis = axis_index(axis, len(common) + 1)
    return (*common[:axis], len(shapes), *common[axis:])


@composition(forwards(_stacked), any_values, takes_complex=True)
def stack(*data: Value, axis: int = 0) -> Value:
    """Joins tensors of one shape along a new axis.

    Args:
        *data: The tensors, one by one or as a list.
        axis: The position of the new axis in the result.

    Returns:
        A tensor with one more axis.

    Example:
        >>> sym.stack([sg.Tensor([1, 2]), sg.Tensor([3, 4])])
        Tensor([[1, 2],
                [3, 4]], int64)
    """
    return concatenate([expand_dims(tensor, axis) for tensor in data], axis=axis)

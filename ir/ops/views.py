"""Operators that move elements about.

All are primitives. The private ones have exact attributes: no codes, and no negative axes.
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from symgrad.ir.constraints import TypeMismatch, Typing, same_dim
from symgrad.ir.dtype_rules import any_values, same_dtype
from symgrad.ir.dtypes import Array
from symgrad.ir.graph import Node, Value
from symgrad.ir.layout import Layout
from symgrad.ir.primitives import Assembly, View
from symgrad.ir.registry import OPERATORS
from symgrad.ir.shape_rules import (
    axis_index,
    axis_indices,
    check_broadcasts,
    forwards,
    replaced,
    tie_shapes,
)
from symgrad.ir.types import Ints, Shape, is_known, product, total


def check_same_size(old: Shape, new: Shape) -> None:
    sizes = product(old), product(new)
    if all(is_known(size) for size in sizes) and sizes[0] != sizes[1]:
        raise TypeMismatch(f"cannot arrange the {sizes[0]} elements of {old} as {new}")


def _reshaped(data: Shape, shape: Ints) -> Shape:
    check_same_size(data, shape)
    return shape


@View(
    forwards(_reshaped),
    same_dtype,
    restride=lambda layout, node: layout.reshaped(node.out.shape),
    public=False,
    takes_complex=True,
).define
def reshape_to(data: Array, shape: Ints) -> Array:
    """The same elements, in row-major order, under another shape."""
    return data.reshape(shape)


reshape_to.gradient_of("data", typed=True)(lambda g, out, data, shape: reshape_to(g, data.shape))


def _broadcast(data: Shape, shape: Ints) -> Shape:
    check_broadcasts(data, shape)
    return shape


@View(
    forwards(_broadcast),
    same_dtype,
    restride=lambda layout, node: layout.broadcast(node.out.shape),
    gradient=[lambda g, out, data, shape: OPERATORS["collapse_sum"](g, data)],
    public=False,
    takes_complex=True,
).define
def broadcast(data: Array, shape: Ints) -> Array:
    """Repeats along new leading axes and along unit axes."""
    return np.broadcast_to(data, shape)


def permutation(axes: Ints, rank: int) -> Ints:
    """The order that `transpose` puts the axes in."""
    if axes and len(axes) != rank:
        raise TypeMismatch(f"axes {axes} do not list all {rank} axes")
    return axis_indices(axes or reversed(range(rank)), rank)


def inverse_permutation(order: Sequence[int]) -> Ints:
    return tuple(sorted(range(len(order)), key=order.__getitem__))


def _transposed(t: Typing) -> None:
    data, axes = t["data"], t.attrs["axes"]
    if data.shape is not None:
        t.out.unify_shape(tuple(data.shape[a] for a in permutation(axes, len(data.shape))))
    if t.out.shape is not None:
        undo = inverse_permutation(permutation(axes, len(t.out.shape)))
        data.unify_shape(tuple(t.out.shape[axis] for axis in undo))


@View(
    _transposed,
    same_dtype,
    restride=lambda layout, node: layout.transposed(permutation(node.attrs["axes"], node.out.ndim)),
    takes_complex=True,
).define
def transpose(data: Array, axes: Ints = ()) -> Array:
    """The tensor `data` with its axes in the order `axes`, or reversed if that is empty.

    Example:
        >>> sym.transpose(sym.Variable("x", shape=(2, 3, 4)), (0, 2, 1)).shape
        (2, 4, 3)
    """
    return data.transpose(axes or None)


@transpose.gradient_of("data")
def _(g: Value, out: Value, data: Value, axes: Ints) -> Value:
    return transpose(g, inverse_permutation(permutation(axes, len(axes))))


def _slices(starts: Ints, steps: Ints, shape: Ints) -> tuple[slice, ...]:
    return tuple(
        slice(start, None if start + step * n < 0 else start + step * n, step) if n else slice(0)
        for start, step, n in zip(starts, steps, shape, strict=True)
    )


def _check_window(whole: Shape, starts: Ints, steps: Ints, part: Shape) -> None:
    for length, start, step, count in zip(whole, starts, steps, part, strict=True):
        if is_known(length) and is_known(count) and count:
            ends = start, start + step * (count - 1)
            if not all(0 <= end < length for end in ends):
                raise TypeMismatch(
                    f"positions {ends[0]} to {ends[1]} leave an axis of length {length}"
                )


def _sliced(data: Shape, starts: Ints, steps: Ints, shape: Ints) -> Shape:
    _check_window(data, starts, steps, shape)
    return shape


@View(
    forwards(_sliced),
    same_dtype,
    restride=lambda layout, node: layout.sliced(**node.attrs),
    public=False,
    takes_complex=True,
).define
def slice_(data: Array, starts: Ints, steps: Ints, shape: Ints) -> Array:
    """On each axis, `shape` elements that lie `steps` apart from `starts` on."""
    return data[_slices(starts, steps, shape)]


@slice_.gradient_of("data")
def _(g: Value, out: Value, data: Value, starts: Ints, steps: Ints, shape: Ints) -> Value:
    return place(OPERATORS["zeros_like"](data), g, starts, steps)


def _overhanging(data: Shape, starts: Ints, shape: Ints) -> Shape:
    for length, start, count in zip(data, starts, shape, strict=True):
        if count == 1:  # loops leave out a unit axis, and so could not test it
            _check_window((length,), (start,), (1,), (count,))
    return shape


@View(
    forwards(_overhanging),
    same_dtype,
    restride=lambda layout, node: layout.padded(**node.attrs),
    public=False,
    takes_complex=True,
).define
def padded_slice(data: Array, starts: Ints, shape: Ints) -> Array:
    """`shape` elements from `starts` on, which may overhang the edges. It is 0 beyond them."""
    widths = [
        (max(-start, 0), max(start + count - length, 0))
        for start, count, length in zip(starts, shape, data.shape, strict=True)
    ]
    inside = tuple(max(start, 0) for start in starts)
    return np.pad(data, widths)[_slices(inside, (1,) * data.ndim, shape)]


@padded_slice.gradient_of("data", typed=True)
def _(g: Value, out: Value, data: Value, starts: Ints, shape: Ints) -> Value:
    return padded_slice(g, [-start for start in starts], data.shape)


def slice_axis(data: Value, axis: int, start: int, length: int, step: int = 1) -> Value:
    """Slices one axis of a typed value, and leaves the others whole."""
    starts, steps, shape = [0] * data.ndim, [1] * data.ndim, list(data.shape)
    starts[axis], steps[axis], shape[axis] = start, step, length
    return slice_(data, starts, steps, shape)


def _placed(t: Typing) -> None:
    tie_shapes(t["base"], t.out)
    if t.out.shape is not None and (piece := t["piece"].shape) is not None:
        _check_window(t.out.shape, t.attrs["starts"], t.attrs["steps"], piece)


def _place_parts(whole: Layout, node: Node) -> list[Layout]:
    return [whole, whole.sliced(shape=node.inputs[1].shape, **node.attrs)]


@Assembly(_placed, any_values, parts=_place_parts, public=False, takes_complex=True).define
def place(base: Array, piece: Array, starts: Ints, steps: Ints) -> Array:
    """`base`, with `piece` in place of a slice."""
    result = np.array(base)
    result[_slices(starts, steps, piece.shape)] = piece
    return result


@place.gradient_of("base")
def _(g: Value, out: Value, base: Value, piece: Value, starts: Ints, steps: Ints) -> Value:
    return place(g, OPERATORS["zeros_like"](piece), starts, steps)


@place.gradient_of("piece", typed=True)
def _(g: Value, out: Value, base: Value, piece: Value, starts: Ints, steps: Ints) -> Value:
    return slice_(g, starts, steps, piece.shape)


def _concatenated(*shapes: Shape, axis: int) -> Shape:
    if len(set(map(len, shapes))) > 1:
        raise TypeMismatch("all inputs must have the same number of axes")
    axis = axis_index(axis, len(shapes[0]))
    common = replaced(shapes[0], axis, None)
    for shape in shapes[1:]:
        common = tuple(map(same_dim, common, replaced(shape, axis, None)))
    return replaced(common, axis, total(shape[axis] for shape in shapes))


def offsets_of(pieces: Sequence[Value], axis: int) -> list[int]:
    """Where each piece starts when they are concatenated."""
    return list(accumulate((piece.shape[axis] for piece in pieces[:-1]), initial=0))


def _concatenate_parts(whole: Layout, node: Node) -> list[Layout]:
    axis = node.attrs["axis"]
    return [
        Layout.of(piece.shape, whole.strides, start * whole.strides[axis])
        for piece, start in zip(node.inputs, offsets_of(node.inputs, axis), strict=True)
    ]


@Assembly(forwards(_concatenated), any_values, parts=_concatenate_parts, takes_complex=True).define
def concatenate(*data: Array, axis: int = 1) -> Any:
    """Joins tensors along an axis that they have.

    Args:
        *data: The tensors, one by one or as a list. They differ in length only along `axis`.
        axis: The axis to join along. It is 1 by default, unlike NumPy's.

    Returns:
        The joined tensor.

    Example:
        >>> sym.concatenate([sg.Tensor([1, 2]), sg.Tensor([3])], axis=0)
        Tensor([1, 2, 3], int64)
    """
    return np.concatenate(data, axis)


@concatenate.gradient_of("data", typed=True)
def _(g: Value, out: Value, *data: Value, axis: int, index: int) -> Value:
    return slice_axis(g, axis, offsets_of(data[: index + 1], axis)[-1], data[index].shape[axis])

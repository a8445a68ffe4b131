"""Operators that read a shape, make a tensor of one, or rearrange a tensor."""

import math
from itertools import accumulate
from typing import Literal

from symgrad.ir.constraints import TypeMismatch
from symgrad.ir.dtypes import Array, DType, as_dtype, widened_array
from symgrad.ir.graph import Value
from symgrad.ir.ops import grids, reshaping
from symgrad.ir.ops.conversion import cast, full
from symgrad.ir.ops.padding import folded_back
from symgrad.ir.ops.resampling import depth_to_space, pixel_shuffle, pixel_unshuffle, space_to_depth
from symgrad.ir.ops.slicing import getitem
from symgrad.ir.ops.sources import constant, dim_value, iota
from symgrad.ir.ops.taking import take_at
from symgrad.ir.ops.views import (
    broadcast,
    concatenate,
    place,
    reshape_to,
    slice_axis,
    transpose,
)
from symgrad.ir.ops.window_specs import static_shape
from symgrad.ir.shape_rules import axis_index, axis_indices, broadcast_shapes
from symgrad.ir.sizes import is_symbolic, surely_at_most
from symgrad.ir.types import Ints, TensorType
from symgrad.onnx.ops.registry import Known, converts, dtype_of, integer, ints
from symgrad.passes.size_arrays import array_of, is_size_array
from symgrad.passes.static_values import exact_constant, static_constant


def _checked(lengths: Ints) -> Ints:
    if any(length < 0 for length in lengths):
        raise TypeMismatch(f"{lengths} has a negative length")
    return lengths


def _lengths(shape: Array) -> Ints:
    return _checked(ints(shape))


def _axes(axes: Array | None, count: int, rank: int) -> Ints:
    return axis_indices(range(count) if axes is None else ints(axes), rank)


def _tensor_of(lengths: Ints, shape: Ints) -> Value:
    return static_constant(array_of(lengths, shape, DType.int64), DType.int64)


@converts("Shape")
def _shape(data: TensorType, *, start: int = 0, end: int | None = None) -> Value:
    lengths = static_shape(data)[start:end]
    return _tensor_of(lengths, (len(lengths),))


@converts("Size")
def _size(data: TensorType) -> Value:
    return _tensor_of((math.prod(static_shape(data)),), ())


@converts("ConstantOfShape")
def _constant_of_shape(shape: Known, *, value: Array | None = None) -> Value:
    if value is None:
        return full(_lengths(shape), 0, DType.float32)
    return broadcast(exact_constant(value.reshape(())), _lengths(shape))


@converts("Range")
def _range(start: Known, limit: Known, delta: Known, *, stash_type: int = 1) -> Value:
    if is_size_array(delta):
        int(delta.item())  # only the ends may be symbolic
    dtype = as_dtype(delta.dtype)
    first, stop, step = (widened_array(array).item() for array in (start, limit, delta))
    if step == 0:
        raise TypeMismatch("the step cannot be 0")
    ends = first, stop, step
    if not dtype.is_float or (is_symbolic(ends) and all(map(_is_whole, ends))):
        count = -((integer(start) - integer(limit)) // integer(delta))
    else:
        count = math.ceil((stop - first) / step)
    wide = dtype.widened
    offset = cast(dim_value(first), wide) if is_symbolic(first) else constant(first, wide)
    return cast(cast(iota(max(count, 0)), wide) * constant(step, wide) + offset, dtype)


def _is_whole(number: float) -> bool:
    return not isinstance(number, float) or number.is_integer()


@converts("EyeLike")
def _eye_like(data: TensorType, *, dtype: int | None = None, k: int = 0) -> Value:
    rows, columns = data.shape or ()
    return grids.eye(rows, columns, k, data.dtype if dtype is None else dtype_of(dtype))


@converts("Reshape")
def _reshape(data: Value, shape: Known, *, allowzero: int = 0) -> Value:
    wanted = ints(shape)
    lengths = [data.shape[at] if n == 0 and not allowzero else n for at, n in enumerate(wanted)]
    rest = math.prod(length for length in lengths if length != -1)
    if any(n < -1 for n in lengths) or lengths.count(-1) > 1 or (-1 in lengths and not rest):
        raise TypeMismatch(f"cannot arrange the elements of {data.shape} as {wanted}")
    return reshape_to(data, [data.size // rest if length == -1 else length for length in lengths])


@converts("Flatten")
def _flatten(data: Value, *, axis: int = 1) -> Value:
    if abs(axis) > data.ndim:
        raise TypeMismatch(f"axis {axis} is out of range for {data.ndim} axes")
    return reshape_to(data, [math.prod(data.shape[:axis]), math.prod(data.shape[axis:])])


@converts("Squeeze")
def _squeeze(data: Value, axes: Known | None = None) -> Value:
    if axes is None:
        return reshaping.squeeze(data)
    return reshaping.squeeze(data, ints(axes)) if axes.size else data


@converts("Unsqueeze")
def _unsqueeze(data: Value, axes: Known) -> Value:
    rank, lengths = data.ndim + axes.size, iter(data.shape)
    new = axis_indices(ints(axes), rank)
    return reshape_to(data, [1 if axis in new else next(lengths) for axis in range(rank)])


@converts("Transpose")
def _transpose(data: Value, *, perm: Ints = ()) -> Value:
    return transpose(data, perm)


@converts("Expand")
def _expand(data: Value, shape: Known) -> Value:
    return broadcast(data, broadcast_shapes(data.shape, _lengths(shape)))


@converts("Tile")
def _tile(data: Value, repeats: Known) -> Value:
    return reshaping.tile(data, _lengths(repeats))


@converts("Concat")
def _concat(first: Value, *rest: Value, axis: int) -> Value:
    return concatenate(first, *rest, axis=axis)


@converts("Split")
def _split(
    data: Value,
    split: Known | None = None,
    *,
    axis: int = 0,
    num_outputs: int | None = None,
    outputs: int,
) -> list[Value]:
    along = axis_index(axis, data.ndim)
    length = data.shape[along]
    if split is None:
        share = -(-length // outputs)
        sizes = tuple(max(min(share, length - piece * share), 0) for piece in range(outputs))
    elif sum(sizes := _lengths(split)) != length:
        raise TypeMismatch(f"pieces of {sizes} do not make up a length of {length}")
    starts = accumulate(sizes, initial=0)
    return [slice_axis(data, along, at, size) for size, at in zip(sizes, starts, strict=False)]


def _clamped(start: int, end: int, step: int, length: int) -> slice:
    """Unlike Python, ONNX starts a backward slice at 0 if its start lies before that."""
    return slice(max(start, -length) if step < 0 else start, end, step)


@converts("Slice")
def _slice(
    data: Value, starts: Known, ends: Known, axes: Known | None = None, steps: Known | None = None
) -> Value:
    strides = (1,) * starts.size if steps is None else ints(steps)
    key = [slice(None)] * data.ndim
    cuts = zip(ints(starts), ints(ends), strides, strict=True)
    for axis, cut in zip(_axes(axes, starts.size, data.ndim), cuts, strict=True):
        key[axis] = _clamped(*cut, data.shape[axis])
    return getitem(data, tuple(key))


@converts("Pad")
def _pad(
    data: Value,
    pads: Known,
    constant_value: Value | None = None,
    axes: Known | None = None,
    *,
    mode: Literal["constant", "reflect", "edge", "wrap"] = "constant",
) -> Value:
    listed, widths = _axes(axes, data.ndim, data.ndim), ints(pads)
    if len(widths) != 2 * len(listed):
        raise TypeMismatch(f"it needs two widths for each of {len(listed)} axes, not {widths}")
    before, after = (
        [side[listed.index(axis)] if axis in listed else 0 for axis in range(data.ndim)]
        for side in (widths[: len(listed)], widths[len(listed) :])
    )
    shape = _checked((*map(sum, zip(before, data.shape, after, strict=True)),))
    # A negative width removes elements, and goes on into the padding if there are too few.
    cuts = zip(before, after, strict=True)
    core = getitem(data, tuple(slice(-b if b < 0 else 0, a if a < 0 else None) for b, a in cuts))
    starts = [max(width, 0) for width in before]
    if mode == "constant":
        value = full((), 0, data.dtype) if constant_value is None else constant_value
        filler = broadcast(reshape_to(value, ()), shape)
        return place(filler, core, starts, [1] * data.ndim) if core.size else filler
    for axis, (start, kept, length) in enumerate(zip(starts, core.shape, shape, strict=True)):
        if not (surely_at_most(before[axis], 0) and surely_at_most(after[axis], 0)):
            if kept == 0 and length:
                raise TypeMismatch(f"an empty axis cannot be padded in the mode {mode!r}")
            core = take_at(core, folded_back(iota(length) - start, kept, mode), axis)
    return core


@converts("DepthToSpace")
def _depth_to_space(data: Value, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Value:
    return (depth_to_space if mode == "DCR" else pixel_shuffle)(data, blocksize)


@converts("SpaceToDepth")
def _space_to_depth(data: Value, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Value:
    return (space_to_depth if mode == "DCR" else pixel_unshuffle)(data, blocksize)

"""Operators that make tensors or move their elements, with lengths read when the file runs."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from symgrad.ir.dtypes import Array, DType
from symgrad.ir.ops.reshaping import with_reduced_axes
from symgrad.ir.ops.sources import converted
from symgrad.ir.ops.views import permutation
from symgrad.ir.types import Dim, Ints, Shape, TensorType, is_static
from symgrad.onnx.writing.builder import Builder, Length, Tensor, Unwritable
from symgrad.onnx.writing.rules import translates


def shape_of(result: TensorType) -> Shape:
    if result.shape is None:
        raise Unwritable("nothing says how many axes its result has")
    return result.shape


def size_of(lengths: Iterable[Length]) -> Length:
    fixed, computed = 1, []
    for length in lengths:
        if isinstance(length, int):
            fixed *= length
        else:
            computed.append(length)
    if not computed:
        return fixed
    size = functools.reduce(Tensor.__mul__, computed)
    return size if fixed == 1 else size * fixed


def reshaped(g: Builder, data: Tensor, lengths: Sequence[Length | Dim]) -> Tensor:
    return g.op("Reshape", data, lengths, allowzero=1)


def unsqueezed(g: Builder, data: Tensor, axes: Sequence[int]) -> Tensor:
    return g.op("Unsqueeze", data, axes) if axes else data


def repeated(g: Builder, data: Tensor, like: Tensor) -> Tensor:
    if like.known_shape is not None and data.known_shape == like.known_shape:
        return data
    shape = like.lengths if is_static(like.known_shape) else g.op("Shape", like)
    return g.op("Expand", data, shape).shaped(like.known_shape)


def filled(
    g: Builder, number: float, dtype: DType | None, lengths: Sequence[Length | Dim]
) -> Tensor:
    assert dtype is not None
    element = g.constant(converted(np.asarray(number), dtype))
    return g.op("Expand", element, lengths) if lengths else element


@translates("constant", varying=["array"])
def _(g: Builder, array: Array | str, dtype: DType, weak: bool) -> Tensor:
    return g.cast(g.scalar(array), dtype) if isinstance(array, str) else g.constant(array, dtype)


@translates("iota", varying=["length"])
def iota(g: Builder, length: Length | Dim, dtype: DType = DType.int64) -> Tensor:
    return g.cast(g.op("Range", 0, g.scalar(length), 1), dtype)


@translates("full", "zeros", varying=["shape"])
def _(g: Builder, result: TensorType, fill_value: float = 0, **_: Any) -> Tensor:
    return filled(g, fill_value, result.dtype, shape_of(result))


@translates("ones", varying=["shape"])
def _(g: Builder, result: TensorType, **_: Any) -> Tensor:
    return filled(g, 1, result.dtype, shape_of(result))


@translates("full_like", "zeros_like")
def full_like(g: Builder, data: Tensor, fill_value: float = 0) -> Tensor:
    return repeated(g, filled(g, fill_value, data.dtype, ()), data)


translates("ones_like")(lambda g, data: full_like(g, data, 1))
translates("ensure_like")(repeated)


@translates("reshape", "reshape_to", "flatten", "expand_dims", "squeeze", varying=["shape"])
def reshape(g: Builder, data: Tensor, result: TensorType, **_: Any) -> Tensor:
    """A constant says it all if each length is fixed, stays in its place, or is the one left."""
    old, new = data.shape, shape_of(result)
    if old == new:
        return data
    stays = [old[axis : axis + 1] == (dim,) for axis, dim in enumerate(new)]
    codes = [n if isinstance(n, int) else 0 if s else -1 for n, s in zip(new, stays, strict=True)]
    if codes.count(-1) <= 1 and 0 not in new:
        return g.op("Reshape", data, codes).shaped(new)
    lengths = [data.length(old.index(dim)) if dim in old else dim for dim in new]
    unknown = [axis for axis, dim in enumerate(lengths) if isinstance(dim, str)]
    if len(unknown) == 1 and 0 not in new:
        lengths[unknown[0]] = -1
    return reshaped(g, data, lengths).shaped(new)


@translates("reshape_like")
def _(g: Builder, data: Tensor, like: Tensor) -> Tensor:
    return g.op("Reshape", data, g.op("Shape", like), allowzero=1)


@translates("broadcast", varying=["shape"])
def _(g: Builder, data: Tensor, shape: Shape) -> Tensor:
    aligned = (1,) * (len(shape) - data.ndim) + data.shape
    counts = [1 if old == new else new for old, new in zip(aligned, shape, strict=True)]
    return data if data.shape == shape else g.op("Expand", data, counts)


@translates("expand_like")
def _(g: Builder, data: Tensor, like: Tensor, axis: Ints, exclude: bool) -> Tensor:
    aligned = with_reduced_axes(data.shape, like.ndim, axis, exclude)
    return repeated(g, reshape(g, data, TensorType(aligned)), like)


@translates("transpose")
def transposed(g: Builder, data: Tensor, axes: Sequence[int]) -> Tensor:
    order = permutation(tuple(axes), len(axes) or data.ndim)
    if order == tuple(range(len(order))):
        return data
    shape = data.known_shape and [data.shape[axis] for axis in order]
    return g.op("Transpose", data, perm=order).shaped(shape)


@translates("swapaxes")
def swapped(g: Builder, data: Tensor, axis1: int = -1, axis2: int = -2) -> Tensor:
    order = [*range(data.ndim)]
    order[axis1], order[axis2] = order[axis2], order[axis1]
    return transposed(g, data, order)


def reordered(g: Builder, data: Tensor, source: str, target: str) -> Tensor:
    """From one layout to another, each with a letter for an axis."""
    return transposed(g, data, [*map(source.index, target)])


@translates("concatenate")
def _(g: Builder, *pieces: Tensor, axis: int) -> Tensor:
    return g.op("Concat", *pieces, axis=axis) if pieces[1:] else pieces[0]


@translates("pad")
def _(g: Builder, data: Tensor, pad_width: Sequence[Ints], pad_value: float) -> Tensor:
    widths = [pair[side] for side in (0, 1) for pair in pad_width]
    return g.op("Pad", data, widths, filled(g, pad_value, data.dtype, ())) if any(widths) else data


translates("tril")(lambda g, data, k: g.op("Trilu", data, np.int64(k), upper=0))
translates("triu")(lambda g, data, k: g.op("Trilu", data, np.int64(k), upper=1))

"""Operators that make tensors or move their elements, with lengths read when the file runs."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from symgrad.ir.dtypes import Array, DType
from symgrad.ir.ops.padding import numpy_mode
from symgrad.ir.ops.reshaping import with_reduced_axes
from symgrad.ir.ops.sources import converted
from symgrad.ir.ops.views import permutation
from symgrad.ir.types import Dim, Ints, Shape, TensorType, is_static
from symgrad.onnx.writing.arithmetic import Computed
from symgrad.onnx.writing.builder import Length, OnnxBuilder, OnnxValue, Unwritable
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
    size = functools.reduce(OnnxValue.__mul__, computed)
    return size if fixed == 1 else size * fixed


def reshaped(g: OnnxBuilder, data: OnnxValue, lengths: Sequence[Length | Dim]) -> OnnxValue:
    return g.op("Reshape", data, lengths, allowzero=1)


def unsqueezed(g: OnnxBuilder, data: OnnxValue, axes: Sequence[int]) -> OnnxValue:
    return g.op("Unsqueeze", data, axes) if axes else data


def repeated(g: OnnxBuilder, data: OnnxValue, like: OnnxValue) -> OnnxValue:
    if like.known_shape is not None and data.known_shape == like.known_shape:
        return data
    shape = like.lengths if is_static(like.known_shape) else g.op("Shape", like)
    return g.op("Expand", data, shape).shaped(like.known_shape)


def filled(
    g: OnnxBuilder, number: float, dtype: DType | None, lengths: Sequence[Length | Dim]
) -> OnnxValue:
    assert dtype is not None
    element = g.constant(converted(np.asarray(number), dtype))
    return g.op("Expand", element, lengths) if lengths else element


@translates("constant")
def _(g: OnnxBuilder, array: Array, dtype: DType, weak: bool) -> OnnxValue:
    return g.constant(array, dtype)


@translates("iota", varying=["length"])
def iota(g: OnnxBuilder, length: Length | Dim, dtype: DType = DType.int64) -> OnnxValue:
    return g.cast(g.op("Range", 0, g.scalar(length), 1), dtype)


@translates("full", "zeros", varying=["shape"])
def _(g: OnnxBuilder, result: TensorType, fill_value: float = 0, **_: Any) -> OnnxValue:
    return filled(g, fill_value, result.dtype, shape_of(result))


@translates("ones", varying=["shape"])
def _(g: OnnxBuilder, result: TensorType, **_: Any) -> OnnxValue:
    return filled(g, 1, result.dtype, shape_of(result))


@translates("full_like", "zeros_like")
def full_like(g: OnnxBuilder, data: OnnxValue, fill_value: float = 0) -> OnnxValue:
    return repeated(g, filled(g, fill_value, data.dtype, ()), data)


translates("ones_like")(lambda g, data: full_like(g, data, 1))
translates("ensure_like")(repeated)


@translates("reshape", "reshape_to", "flatten", "expand_dims", "squeeze", varying=["shape"])
def reshape(g: OnnxBuilder, data: OnnxValue, result: TensorType, **_: Any) -> OnnxValue:
    """Uses a constant shape if Reshape's code 0 (copy), or else -1 (infer), covers open lengths.

    The two together would fail on an empty tensor.
    """
    old, new = data.shape, shape_of(result)
    if old == new:
        return data
    stays = [old[axis : axis + 1] == (dim,) for axis, dim in enumerate(new)]
    codes = [n if isinstance(n, int) else 0 if s else -1 for n, s in zip(new, stays, strict=True)]
    if 0 not in new and (-1 not in codes or sum(code < 1 for code in codes) == 1):
        return g.op("Reshape", data, codes).shaped(new)
    spare, lengths = dict(enumerate(old)), list[Length | Dim]()
    for dim in new:
        axis = next((at for at in spare if isinstance(dim, str) and spare[at] == dim), None)
        spare.pop(-1 if axis is None else axis, None)
        lengths.append(dim if axis is None else data.length(axis))
    unknown = [axis for axis, dim in enumerate(lengths) if isinstance(dim, str)]
    if len(unknown) == 1 and 0 not in new and not isinstance(new[unknown[0]], Computed):
        total, fixed = (
            size_of(map(data.length, spare)),
            size_of(n for n in new if isinstance(n, int)),
        )
        lengths[unknown[0]] = total if fixed == 1 else total // fixed
    return reshaped(g, data, lengths).shaped(new)


@translates("reshape_like")
def _(g: OnnxBuilder, data: OnnxValue, like: OnnxValue) -> OnnxValue:
    return g.op("Reshape", data, g.op("Shape", like), allowzero=1)


@translates("broadcast", varying=["shape"])
def _(g: OnnxBuilder, data: OnnxValue, shape: Shape) -> OnnxValue:
    aligned = (1,) * (len(shape) - data.ndim) + data.shape
    counts = [1 if old == new else new for old, new in zip(aligned, shape, strict=True)]
    return data if data.shape == shape else g.op("Expand", data, counts)


@translates("expand_like")
def _(g: OnnxBuilder, data: OnnxValue, like: OnnxValue, axis: Ints, exclude: bool) -> OnnxValue:
    aligned = with_reduced_axes(data.shape, like.ndim, axis, exclude)
    return repeated(g, reshape(g, data, TensorType(aligned)), like)


@translates("transpose")
def transposed(g: OnnxBuilder, data: OnnxValue, axes: Sequence[int]) -> OnnxValue:
    order = permutation(tuple(axes), len(axes) or data.ndim)
    if order == tuple(range(len(order))):
        return data
    shape = data.known_shape and [data.shape[axis] for axis in order]
    return g.op("Transpose", data, perm=order).shaped(shape)


@translates("swapaxes")
def swapped(g: OnnxBuilder, data: OnnxValue, axis1: int = -1, axis2: int = -2) -> OnnxValue:
    order = [*range(data.ndim)]
    order[axis1], order[axis2] = order[axis2], order[axis1]
    return transposed(g, data, order)


def reordered(g: OnnxBuilder, data: OnnxValue, source: str, target: str) -> OnnxValue:
    """From one layout to another, each with a letter for an axis."""
    return transposed(g, data, [*map(source.index, target)])


@translates("concatenate")
def _(g: OnnxBuilder, *pieces: OnnxValue, axis: int) -> OnnxValue:
    return g.op("Concat", *pieces, axis=axis) if pieces[1:] else pieces[0]


@translates("pad")
def _(
    g: OnnxBuilder, data: OnnxValue, pad_width: Sequence[Ints], pad_value: float, mode: str
) -> OnnxValue:
    widths, mode = [pair[side] for side in (0, 1) for pair in pad_width], numpy_mode(mode)
    if not any(widths):
        return data
    if mode == "constant":
        return g.op("Pad", data, widths, filled(g, pad_value, data.dtype, ()))
    reaches = [(max(pair), n) for pair, n in zip(pad_width, data.shape, strict=True) if any(pair)]
    reflects_once = all(isinstance(n, int) and width < n for width, n in reaches)
    if mode == "edge" or (mode == "reflect" and reflects_once):
        return g.op("Pad", data, widths, mode=mode)
    raise Unwritable("Pad does otherwise")


translates("tril")(lambda g, data, k: g.op("Trilu", data, np.int64(k), upper=0))
translates("triu")(lambda g, data, k: g.op("Trilu", data, np.int64(k), upper=1))

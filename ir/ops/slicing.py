"""Basic indexing, and the other ways to cut a tensor up."""

import operator
from collections.abc import Iterable, Mapping, Sequence
from itertools import zip_longest
from types import EllipsisType
from typing import Annotated, Any, NamedTuple, TypeAlias

import numpy as np

from symgrad.ir.constraints import TypeMismatch, Typing, same_dim
from symgrad.ir.dtype_rules import same_dtype
from symgrad.ir.graph import Attrs, Node, Value
from symgrad.ir.op import composition
from symgrad.ir.ops.conversion import zeros_like
from symgrad.ir.ops.reshaping import stack
from symgrad.ir.ops.views import concatenate, place, reshape_to, slice_, slice_axis
from symgrad.ir.shape_rules import (
    axis_index,
    axis_indices,
    forwards,
    replaced,
    same_shape_with_axis,
)
from symgrad.ir.sizes import as_int, ceil_div
from symgrad.ir.types import Dim, Ints, Shape, TensorType, is_known

Key: TypeAlias = tuple[int | slice | EllipsisType | None, ...]
_WHOLE = slice(None)


def _key_entry(entry: Any) -> int | slice | EllipsisType | None:
    if entry is None or entry is Ellipsis:
        return None if entry is None else Ellipsis
    if isinstance(entry, slice):
        if entry.step == 0:
            raise ValueError("a slice's step cannot be 0")
        return slice(*_bounds([entry.start, entry.stop, entry.step]))
    if is_known(entry):
        return entry
    if isinstance(entry, bool) or not hasattr(entry, "__index__") or np.ndim(entry) > 0:
        raise TypeError(f"an index is an int, a slice, ... or None, not {type(entry).__name__}")
    return as_int(entry)


def as_key(key: Any) -> Key:
    return tuple(map(_key_entry, key if isinstance(key, tuple) else (key,)))


def _bounds(bounds: Any) -> tuple[int | None, ...]:
    listed = bounds if isinstance(bounds, Iterable) else [bounds]
    return tuple(None if bound is None else as_int(bound) for bound in listed)


def spelt_out(key: Key, rank: int) -> list[int | slice | None]:
    """`key` with a slice for each axis that `...` or its end leaves whole."""
    used = sum(entry is not None and entry is not ... for entry in key)
    if used > rank or key.count(...) > 1:
        raise TypeMismatch(f"too many indices for {rank} axes")
    entries: list[int | slice | None] = []
    for entry in key if ... in key else (*key, ...):
        entries += [_WHOLE] * (rank - used) if isinstance(entry, EllipsisType) else [entry]
    return entries


class Span(NamedTuple):
    """What a slice selects along one axis. With fewer than two elements its step is 1."""

    start: int
    step: int
    length: int


def span_of(length: int, cut: slice) -> Span:
    """As `range(length)[cut]`, for a length and bounds that may be symbolic."""
    step = 1 if cut.step is None else cut.step
    low, high = (0, length) if step > 0 else (-1, length - 1)

    def position(bound: int | None, default: int) -> int:
        if bound is None:
            return default
        return max(bound + length, low) if bound < 0 else min(bound, high)

    first, last = (low, high) if step > 0 else (high, low)
    start, stop = position(cut.start, first), position(cut.stop, last)
    count = max(ceil_div(stop - start, step) if step > 0 else ceil_div(start - stop, -step), 0)
    return Span(start if count else 0, step if count > 1 else 1, count)


def _sliced_length(length: Dim, cut: slice) -> Dim:
    if is_known(length):
        return span_of(length, cut).length
    return length if cut == _WHOLE else None


def indexed_shape(data: Shape, key: Key) -> Shape:
    dims = iter(data)
    shape: list[Dim] = []
    for entry in spelt_out(key, len(data)):
        length = 1 if entry is None else next(dims)
        if not is_known(entry):
            shape.append(_sliced_length(length, entry or _WHOLE))
        elif is_known(length) and not -length <= entry < length:
            raise TypeMismatch(f"index {entry} is out of range for length {length}")
    return tuple(shape)


def selected_box(data: Ints, key: Key) -> tuple[list[int], list[int], list[int]]:
    """The starts, steps and lengths of what `key` selects along each axis of a shape."""
    cuts = [entry for entry in spelt_out(key, len(data)) if entry is not None]
    spans = [
        span_of(length, cut if isinstance(cut, slice) else slice(cut, cut + 1 or None))
        for length, cut in zip(data, cuts, strict=True)
    ]
    return [x.start for x in spans], [x.step for x in spans], [x.length for x in spans]


@composition(forwards(indexed_shape), same_dtype, gathers="data")
def getitem(data: Value, key: Annotated[Key, as_key], *, result: TensorType) -> Value:
    """The elements `data[key]`, as in NumPy.

    `key` may hold ints, slices, `...`, `None`, index arrays or symbols, and masks.

    A mask that is a symbol gives a length that depends on data. A slice whose bounds are symbols
    needs a known length, as in `x[i : i + 2]`. Such a slice, or an index in an array or a symbol,
    that is out of range raises `IndexError` when the function runs.

    Example:
        >>> sym.getitem(sg.Tensor([10, 11, 12]), [2, 0])
        Tensor([12, 10], int64)
    """
    return reshape_to(slice_(data, *selected_box(data.shape, key)), result.shape)


_Bounds: TypeAlias = Annotated[tuple[int | None, ...], _bounds]


def _strided_key(begin: _Bounds, end: _Bounds, stride: _Bounds) -> Key:
    if 0 in stride:
        raise TypeMismatch("a stride cannot be 0")
    return tuple(slice(*cut) for cut in zip_longest(begin, end, stride))


@composition(
    forwards(lambda data, **cuts: indexed_shape(data, _strided_key(**cuts))),
    same_dtype,
    gathers="data",
)
def strided_slice(data: Value, begin: _Bounds, end: _Bounds, stride: _Bounds = ()) -> Value:
    """The slices `data[begin[0] : end[0] : stride[0], ...]`, one for each leading axis.

    An entry may be `None`, as in Python. Short lists leave the later axes whole.
    """
    return getitem(data, _strided_key(begin, end, stride))


def _sliced_like(data: Shape, like: Shape, axis: Ints) -> Shape:
    shape = list(data)
    for position in axis_indices(axis or range(min(len(data), len(like))), len(data)):
        have, want = data[position], like[axis_index(position, len(like))]
        if is_known(have) and is_known(want) and want > have:
            raise TypeMismatch(f"axis {position} has length {have}, which is less than {want}")
        shape[position] = want
    return tuple(shape)


@composition(forwards(_sliced_like), same_dtype, takes_complex=True)
def slice_like(data: Value, slice_like: Value, axis: Ints = (), *, result: TensorType) -> Value:
    """The start of `data`, cut to the lengths of `slice_like` along `axis`.

    By default that lists all the axes that the two share.
    """
    return slice_(data, [0] * data.ndim, [1] * data.ndim, result.shape)


@composition(same_shape_with_axis, same_dtype, takes_complex=True)
def flip(data: Value, axis: int = 0) -> Value:
    """The tensor `data`, reversed along one `axis`.

    Example:
        >>> sym.flip(sg.Tensor([1, 2, 3]))
        Tensor([3, 2, 1], int64)
    """
    return slice_axis(data, axis, max(data.shape[axis] - 1, 0), data.shape[axis], -1)


flip.gradient_of("data")(lambda g, out, data, axis: flip(g, axis))


def _sections(spec: Any) -> int | Ints:
    if isinstance(spec, Iterable):
        return tuple(map(as_int, spec))
    if not 0 < operator.index(spec) <= 1 << 20:
        raise ValueError(f"cannot split into {spec} sections")
    return operator.index(spec)


def _split_count(attrs: Attrs) -> int:
    spec = attrs["indices_or_sections"]
    return spec if isinstance(spec, int) else len(spec) + 1


def _split_cuts(length: int, spec: int | Ints) -> list[Span]:
    if isinstance(spec, int):
        if length % spec:
            raise TypeMismatch(f"length {length} does not split into {spec} equal sections")
        spec = tuple(length // spec * section for section in range(1, spec))
    return [span_of(length, slice(*ends)) for ends in zip((0, *spec), (*spec, None), strict=True)]


def _split_shapes(t: Typing) -> None:
    if (data := t["data"].shape) is not None:
        axis = axis_index(t.attrs["axis"], len(data))
        lengths: list[Dim] = [None] * len(t.outputs)
        if is_known(length := data[axis]):
            lengths = [cut.length for cut in _split_cuts(length, t.attrs["indices_or_sections"])]
        for output, part in zip(t.outputs, lengths, strict=True):
            output.unify_shape(replaced(data, axis, part))


def _piece_gradients(node: Node, heads: Mapping[int, Value]) -> list[Value]:
    return [heads[y.index] if y.index in heads else zeros_like(y) for y in node.outputs]


def _rejoin(node: Node, heads: Mapping[int, Value], wrt: Sequence[int]) -> dict[int, Value]:
    """One copy of each piece, where slicing's own rule would fill a whole tensor for each."""
    (data,), axis = node.inputs, node.attrs["axis"]
    pieces = _piece_gradients(node, heads)
    if sum(piece.shape[axis] for piece in pieces) == data.shape[axis]:
        return {0: concatenate(pieces, axis=axis)}
    # Positions that go backwards make pieces that overlap.
    total, steps = zeros_like(data), [1] * data.ndim
    cuts = _split_cuts(data.shape[axis], node.attrs["indices_or_sections"])
    for piece, cut in zip(pieces, cuts, strict=True):
        starts = replaced((0,) * data.ndim, axis % data.ndim, cut.start)
        total += place(zeros_like(data), piece, starts, steps)
    return {0: total}


@composition(
    _split_shapes,
    same_dtype,
    output_count=_split_count,
    gives_pieces=True,
    pullback=_rejoin,
    takes_complex=True,
)
def split(
    data: Value, indices_or_sections: Annotated[int | Ints, _sections], axis: int = 1
) -> list[Value]:
    """Cuts a tensor into pieces along an axis.

    Args:
        data: The input.
        indices_or_sections: The number of equal pieces, or a list of the positions to cut at.
        axis: The axis to cut. It is 1 by default, unlike NumPy's.

    Returns:
        The pieces, as a group of symbols or a tuple of tensors.

    Example:
        >>> sym.split(sg.Tensor([1, 2, 3, 4]), 2, axis=0)
        (Tensor([1, 2], int64), Tensor([3, 4], int64))
    """
    cuts = _split_cuts(data.shape[axis], indices_or_sections)
    return [slice_axis(data, axis, cut.start, cut.length) for cut in cuts]


def _count_pieces(inputs: Sequence[Value], attrs: Attrs) -> Attrs:
    shape = inputs[0].type.shape
    if "count" in attrs:
        return attrs
    length = None if shape is None else shape[axis_index(attrs["axis"], len(shape))]
    if not is_known(length) or length == 0:
        raise TypeMismatch("the axis needs a known, non-zero length: that is the number of outputs")
    return {**attrs, "count": int(length)}


def _unstacked(data: Shape, axis: int, count: int) -> Shape:
    axis = axis_index(axis, len(data))
    same_dim(data[axis], count)
    return replaced(data, axis)


@composition(
    forwards(_unstacked),
    same_dtype,
    complete=_count_pieces,
    output_count=lambda a: a["count"],
    gives_pieces=True,
    pullback=lambda node, heads, _: {
        0: stack(_piece_gradients(node, heads), axis=node.attrs["axis"])
    },
    takes_complex=True,
)
def unstack(data: Value, axis: int = 0, *, result: TensorType, **_: int) -> list[Value]:
    """The slices of `data` along `axis`, each without that axis, as a group or a tuple.

    The axis needs a known length that is not 0.
    """
    pieces = (slice_axis(data, axis, position, 1) for position in range(data.shape[axis]))
    return [reshape_to(piece, result.shape) for piece in pieces]

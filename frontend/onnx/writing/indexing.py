"""Slices, and reading and writing at indices.

To write into part of a tensor, we select that part from a tensor of positions, and scatter there.
"""

import itertools
from collections.abc import Sequence
from typing import Any

from symgrad.ir.dtypes import DType
from symgrad.ir.ops.slicing import Key, spelt_out
from symgrad.ir.types import Dim, Ints, Shape
from symgrad.onnx.writing.builder import Builder, Length, Tensor, Unwritable
from symgrad.onnx.writing.elementwise import cast, equal, where
from symgrad.onnx.writing.rules import translates
from symgrad.onnx.writing.shapes import iota, reshaped, size_of, unsqueezed

_END = 2**63 - 1
_WHOLE = slice(None)


def _sliced(g: Builder, data: Tensor, cuts: dict[int, tuple[Length, Length, int]]) -> Tensor:
    if not cuts:
        return data
    starts, stops, steps = zip(*cuts.values(), strict=True)
    return g.op("Slice", data, starts, stops, [*cuts], steps)


def _bounds(g: Builder, cut: slice, length: Length) -> tuple[Length, Length, int]:
    """ONNX cuts a slice down to its axis as Python does, but for one that starts before it."""
    start, stop, step = (x and max(min(x, _END), -_END) for x in (cut.start, cut.stop, cut.step))
    if (step or 1) > 0:
        return start or 0, _END if stop is None else stop, step or 1
    stop = -_END if stop is None else min(stop, _END - 1)  # onnxruntime takes _END for "no end"
    if start is not None and start < -1:
        stop = where(g.scalar(length) < -start, 0, g.scalar(stop))
    return -1 if start is None else start, stop, step


@translates("getitem")
def getitem(g: Builder, data: Tensor, key: Key) -> Tensor:
    entries = spelt_out(key, data.ndim)
    by_axis = dict(enumerate(entry for entry in entries if entry is not None))
    cuts = {a: cut for a, cut in by_axis.items() if isinstance(cut, slice) and cut != _WHOLE}
    data = _sliced(g, data, {a: _bounds(g, cut, data.length(a)) for a, cut in cuts.items()})
    for axis, entry in reversed(by_axis.items()):
        if isinstance(entry, int):
            data = g.op("Gather", data, g.scalar(entry), axis=axis)
    kept = [entry for entry in entries if not isinstance(entry, int)]
    return unsqueezed(g, data, [axis for axis, entry in enumerate(kept) if entry is None])


@translates("strided_slice")
def _(g: Builder, data: Tensor, begin: Ints, end: Ints, stride: Ints) -> Tensor:
    return getitem(g, data, tuple(slice(*cut) for cut in itertools.zip_longest(begin, end, stride)))


def _along(data: Tensor, axis: int, entry: slice | int) -> Key:
    return (*[_WHOLE] * (axis % data.ndim), entry)


@translates("flip")
def _(g: Builder, data: Tensor, axis: int) -> Tensor:
    return getitem(g, data, _along(data, axis, slice(None, None, -1)))


@translates("unstack")
def _(g: Builder, data: Tensor, axis: int, count: int) -> list[Tensor]:
    return [getitem(g, data, _along(data, axis, index)) for index in range(count)]


@translates("split")
def _(g: Builder, data: Tensor, indices_or_sections: int | Ints, axis: int) -> list[Tensor]:
    if isinstance(count := indices_or_sections, int):
        # Stated lengths make an axis that does not divide an error, as it is for us.
        return g.outputs("Split", count, data, [data.length(axis) // count] * count, axis=axis)
    cuts = itertools.pairwise([None, *count, None])
    return [getitem(g, data, _along(data, axis, slice(*cut))) for cut in cuts]


@translates("slice", varying=["starts", "shape"])
def box(g: Builder, data: Tensor, starts: Shape, steps: Ints, shape: Shape) -> Tensor:
    cuts: dict[int, tuple[Length, Length, int]] = {}
    for axis, (first, step, count) in enumerate(zip(starts, steps, shape, strict=True)):
        if (first, step, count) != (0, 1, data.shape[axis]):
            start = g.length(first)
            stop = start + g.length(count) * step
            if step < 0 and isinstance(stop, Tensor):  # a negative stop would count from the end
                stop = where(stop < 0, -_END, stop)
            elif step < 0 and stop < 0:
                stop = -_END
            cuts[axis] = start, stop, step
    return _sliced(g, data, cuts)


@translates("slice_like")
def _(g: Builder, data: Tensor, like: Tensor, axis: Ints) -> Tensor:
    axes = [each % data.ndim for each in axis or range(min(data.ndim, like.ndim))]
    return _sliced(g, data, {each: (0, like.length(each), 1) for each in axes})


@translates("roll")
def _(g: Builder, data: Tensor, shift: Ints, axis: Ints | None) -> Tensor:
    if axis is None:
        raise Unwritable("it is flattened first")
    count, lengths = max(len(shift), len(axis)), data.lengths
    for places, along in zip(
        shift * (count // len(shift)), axis * (count // len(axis)), strict=True
    ):
        if lengths[along] != 0:
            sources = (iota(g, lengths[along]) - places) % lengths[along]
            data = g.op("Gather", data, sources, axis=along)
    return data


def positions_in(g: Builder, data: Tensor) -> Tensor:
    """Each element's row-major position."""
    return reshaped(g, iota(g, size_of(data.lengths)), data.lengths).shaped(data.shape)


def scattered(g: Builder, base: Tensor, positions: Tensor, updates: Tensor, **how: str) -> Tensor:
    """`base`, with `updates` at some of its `positions_in`."""
    flat = [g.op("Reshape", each, [-1]) for each in (base, positions, updates)]
    return reshaped(g, g.op("ScatterElements", *flat, **how), base.lengths)


@translates("place", varying=["starts"])
def _(g: Builder, base: Tensor, piece: Tensor, starts: Shape, steps: Ints) -> Tensor:
    return scattered(g, base, box(g, positions_in(g, base), starts, steps, piece.shape), piece)


@translates("set_item")
def _(g: Builder, data: Tensor, key: Key, value: Tensor) -> Tensor:
    positions = getitem(g, positions_in(g, data), key)
    return scattered(g, data, positions, g.op("Expand", value, g.op("Shape", positions)))


def _whole(g: Builder, index: Tensor) -> Tensor:
    """As an index that `Gather` takes. One that int64 cannot hold is out of every range."""
    if index.dtype in (DType.int32, DType.int64):
        return index
    if index.dtype is DType.uint64:
        return g.cast(g.op("Min", index, _END), DType.int64)
    whole = cast(g, index, DType.int64)
    return where(equal(g.op("Floor", index), index), whole, _END) if index.dtype.is_float else whole


@translates("checked_index", varying=["length"])
def _(g: Builder, index: Tensor, length: Dim) -> Tensor:
    """`Gather` counts negative indices from the end, and fails on those that are out of range."""
    return g.op("Gather", iota(g, length), _whole(g, index))


@translates("checked_label", varying=["length"])
def _(g: Builder, index: Tensor, length: Dim) -> Tensor:
    whole = cast(g, _whole(g, index), DType.int64)
    return g.op("Gather", iota(g, length), where(g.op("Less", whole, 0), _END, whole))


@translates("take")
def _(g: Builder, data: Tensor, indices: Tensor, axis: int | None, mode: str) -> Tensor:
    if mode != "raise":
        raise Unwritable("its indices are brought into range first")
    data = g.op("Reshape", data, [-1]) if axis is None else data
    return g.op("Gather", data, _whole(g, indices), axis=axis or 0)


def _spread(g: Builder, data: Tensor, like: Tensor, axis: int) -> Tensor:
    """Broadcasts against `like` on every axis but one."""
    pairs = enumerate(zip(data.shape, like.shape, strict=True))
    counts = [1 if a == axis or old == new else like.length(a) for a, (old, new) in pairs]
    return g.op("Expand", data, counts) if set(counts) != {1} else data


@translates("gather")
def _(g: Builder, data: Tensor, positions: Tensor, axis: int) -> Tensor:
    if all(dim == 1 for each, dim in enumerate(positions.shape) if each != axis):
        return g.op("Gather", data, g.op("Reshape", _whole(g, positions), [-1]), axis=axis)
    spread = _spread(g, data, positions, axis), _spread(g, positions, data, axis)
    return g.op("GatherElements", spread[0], g.cast(spread[1], DType.int64), axis=axis)


def _scatter(g: Builder, operands: Sequence[Tensor], **how: Any) -> Tensor:
    base, positions, updates = operands
    positions = g.op("Expand", g.cast(positions, DType.int64), updates.lengths)
    return g.op("ScatterElements", base, positions, updates, **how)


translates("scatter_sum")(
    lambda g, *operands, axis: _scatter(g, operands, axis=axis, reduction="add")
)
translates("scatter_max")(
    lambda g, *operands, axis: _scatter(g, operands, axis=axis, reduction="max")
)

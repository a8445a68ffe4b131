"""Slices, and reading and writing at indices.

To write into part of a tensor, we select that part from a tensor of positions, and scatter there.
"""

import itertools
from collections.abc import Sequence
from typing import Any

from symgrad.ir.dtypes import DType
from symgrad.ir.ops.slicing import Key, spelt_out
from symgrad.ir.types import Dim, Ints, Shape
from symgrad.onnx.writing.builder import Length, OnnxBuilder, OnnxValue, Unwritable
from symgrad.onnx.writing.elementwise import cast, equal, where
from symgrad.onnx.writing.rules import translates
from symgrad.onnx.writing.shapes import filled, iota, reshaped, size_of, unsqueezed

_END = 2**63 - 1
_WHOLE = slice(None)


def _sliced(
    g: OnnxBuilder, data: OnnxValue, cuts: dict[int, tuple[Length, Length, int]]
) -> OnnxValue:
    if not cuts:
        return data
    starts, stops, steps = zip(*cuts.values(), strict=True)
    return g.op("Slice", data, starts, stops, [*cuts], steps)


def _bounds(g: OnnxBuilder, cut: slice, length: Length) -> tuple[Length, Length, int]:
    """Slice's start, stop and step. It clamps as Python does, except a backward slice's start."""
    start, stop, step = (x and max(min(x, _END), -_END) for x in (cut.start, cut.stop, cut.step))
    if (step or 1) > 0:
        return start or 0, _END if stop is None else stop, step or 1
    stop = -_END if stop is None else min(stop, _END - 1)  # onnxruntime takes _END for "no end"
    if start is not None and start < -1:
        stop = where(g.scalar(length) < -start, 0, g.scalar(stop))
    return -1 if start is None else start, stop, step


@translates("getitem")
def getitem(g: OnnxBuilder, data: OnnxValue, key: Key) -> OnnxValue:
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
def _(g: OnnxBuilder, data: OnnxValue, begin: Ints, end: Ints, stride: Ints) -> OnnxValue:
    return getitem(g, data, tuple(slice(*cut) for cut in itertools.zip_longest(begin, end, stride)))


def _along(data: OnnxValue, axis: int, entry: slice | int) -> Key:
    return (*[_WHOLE] * (axis % data.ndim), entry)


@translates("flip")
def _(g: OnnxBuilder, data: OnnxValue, axis: int) -> OnnxValue:
    return getitem(g, data, _along(data, axis, slice(None, None, -1)))


@translates("unstack")
def _(g: OnnxBuilder, data: OnnxValue, axis: int, count: int) -> list[OnnxValue]:
    return [getitem(g, data, _along(data, axis, index)) for index in range(count)]


@translates("split")
def _(
    g: OnnxBuilder, data: OnnxValue, indices_or_sections: int | Ints, axis: int
) -> list[OnnxValue]:
    if isinstance(count := indices_or_sections, int):
        # Stated lengths make an axis that does not divide an error, as it is for us.
        return g.outputs("Split", count, data, [data.length(axis) // count] * count, axis=axis)
    cuts = itertools.pairwise([None, *count, None])
    return [getitem(g, data, _along(data, axis, slice(*cut))) for cut in cuts]


@translates("slice", varying=["starts", "steps", "shape"])
def box(g: OnnxBuilder, data: OnnxValue, starts: Shape, steps: Shape, shape: Shape) -> OnnxValue:
    cuts: dict[int, tuple[Length, Length, int]] = {}
    axes = zip(starts, steps, shape, data.shape, strict=True)
    for axis, (first, step, count, length) in enumerate(axes):
        if not isinstance(step, int):  # so its sign is not known either
            positions = iota(g, count) * g.scalar(step) + g.scalar(first)
            data = g.op("Gather", data, positions, axis=axis)
        elif (first, step, count) != (0, 1, length):
            start = g.length(first)
            stop = start + g.length(count) * step
            if step < 0 and isinstance(stop, OnnxValue):  # a negative stop would count from the end
                stop = where(stop < 0, -_END, stop)
            elif step < 0 and stop < 0:
                stop = -_END
            cuts[axis] = start, stop, step
    return _sliced(g, data, cuts)


@translates("slice_like")
def _(g: OnnxBuilder, data: OnnxValue, like: OnnxValue, axis: Ints) -> OnnxValue:
    axes = [index % data.ndim for index in axis or range(min(data.ndim, like.ndim))]
    return _sliced(g, data, {index: (0, like.length(index), 1) for index in axes})


@translates("roll")
def _(g: OnnxBuilder, data: OnnxValue, shift: Ints, axis: Ints | None) -> OnnxValue:
    if axis is None:
        raise Unwritable("it is flattened first")
    count, lengths = max(len(shift), len(axis)), data.lengths
    for places, along in zip(
        shift * (count // len(shift)), axis * (count // len(axis)), strict=True
    ):
        if lengths[along] != 0:
            sources = (iota(g, lengths[along]) - places) % g.op("Max", g.scalar(lengths[along]), 1)
            data = g.op("Gather", data, sources, axis=along)
    return data


def positions_in(g: OnnxBuilder, data: OnnxValue) -> OnnxValue:
    """Each element's row-major position."""
    return reshaped(g, iota(g, size_of(data.lengths)), data.lengths).shaped(data.shape)


def scattered(
    g: OnnxBuilder, base: OnnxValue, positions: OnnxValue, updates: OnnxValue, **how: str
) -> OnnxValue:
    """`base`, with `updates` scattered to the row-major `positions`."""
    flat = [g.op("Reshape", operand, [-1]) for operand in (base, positions, updates)]
    return reshaped(g, g.op("ScatterElements", *flat, **how), base.lengths)


@translates("place", varying=["starts", "steps"])
def _(g: OnnxBuilder, base: OnnxValue, piece: OnnxValue, starts: Shape, steps: Shape) -> OnnxValue:
    return scattered(g, base, box(g, positions_in(g, base), starts, steps, piece.shape), piece)


@translates("set_item")
def _(g: OnnxBuilder, data: OnnxValue, key: Key, value: OnnxValue) -> OnnxValue:
    positions = getitem(g, positions_in(g, data), key)
    return scattered(g, data, positions, g.op("Expand", value, g.op("Shape", positions)))


def _whole(g: OnnxBuilder, index: OnnxValue) -> OnnxValue:
    """Casts an index for `Gather`. A fractional or too large one becomes out of range."""
    if index.dtype in (DType.int32, DType.int64):
        return index
    if index.dtype is DType.uint64:
        return g.cast(g.op("Min", index, _END), DType.int64)
    whole = cast(g, index, DType.int64)
    return where(equal(g.op("Floor", index), index), whole, _END) if index.dtype.is_float else whole


@translates("checked_index", varying=["length"])
def _(g: OnnxBuilder, index: OnnxValue, length: Dim) -> OnnxValue:
    """`Gather` counts negative indices from the end, and fails on those that are out of range."""
    return g.op("Gather", iota(g, length), _whole(g, index))


@translates("checked_label", varying=["length"])
def _(g: OnnxBuilder, index: OnnxValue, length: Dim) -> OnnxValue:
    whole = cast(g, _whole(g, index), DType.int64)
    return g.op("Gather", iota(g, length), where(g.op("Less", whole, 0), _END, whole))


@translates("take")
def _(
    g: OnnxBuilder, data: OnnxValue, indices: OnnxValue, axis: int | None, mode: str
) -> OnnxValue:
    if mode != "raise":
        raise Unwritable("its indices are brought into range first")
    data = g.op("Reshape", data, [-1]) if axis is None else data
    return g.op("Gather", data, _whole(g, indices), axis=axis or 0)


def _spread(g: OnnxBuilder, data: OnnxValue, like: OnnxValue, axis: int) -> OnnxValue:
    """Broadcasts against `like` on every axis but one."""
    pairs = enumerate(zip(data.shape, like.shape, strict=True))
    counts = [1 if a == axis or old == new else like.length(a) for a, (old, new) in pairs]
    return g.op("Expand", data, counts) if set(counts) != {1} else data


@translates("gather")
def _(g: OnnxBuilder, data: OnnxValue, positions: OnnxValue, axis: int) -> OnnxValue:
    if all(dim == 1 for other, dim in enumerate(positions.shape) if other != axis):
        return g.op("Gather", data, g.op("Reshape", _whole(g, positions), [-1]), axis=axis)
    spread = _spread(g, data, positions, axis), _spread(g, positions, data, axis)
    return g.op("GatherElements", spread[0], g.cast(spread[1], DType.int64), axis=axis)


def _scatter(g: OnnxBuilder, operands: Sequence[OnnxValue], **how: Any) -> OnnxValue:
    base, positions, updates = operands
    positions = g.op("Expand", g.cast(positions, DType.int64), updates.lengths)
    return g.op("ScatterElements", base, positions, updates, **how)


translates("scatter_sum")(
    lambda g, *operands, axis: _scatter(g, operands, axis=axis, reduction="add")
)
translates("scatter_product")(
    lambda g, *operands, axis: _scatter(g, operands, axis=axis, reduction="mul")
)
translates("scatter_max")(
    lambda g, *operands, axis: _scatter(g, operands, axis=axis, reduction="max")
)


@translates("scatter_set")
def _(
    g: OnnxBuilder,
    base: OnnxValue,
    positions: OnnxValue,
    updates: OnnxValue,
    axis: int,
    repeats: str,
    keeps_base: bool,
) -> OnnxValue:
    """ONNX leaves the order of writes undefined, so all at one position store the last's value."""
    if 0 in updates.shape:
        return base
    if repeats == "any":
        spread = g.op("Expand", g.cast(positions, DType.int64), updates.lengths)
        others = [other for other in range(updates.ndim) if other != axis]
        order = g.op(
            "Expand", unsqueezed(g, iota(g, updates.length(axis)), others), updates.lengths
        )
        table = filled(g, 0, DType.int64, base.lengths)
        last = g.op("ScatterElements", table, spread, order, axis=axis, reduction="max")
        winners = g.op("GatherElements", last, spread, axis=axis)
        updates = g.op("GatherElements", updates, winners, axis=axis).shaped(updates.shape)
    return _scatter(g, [base, positions, updates], axis=axis)


@translates("data_length")
def _(g: OnnxBuilder, counts: OnnxValue) -> OnnxValue:
    total = g.op("ReduceSum", g.cast(counts, DType.int64), keepdims=0)
    return filled(g, 0, DType.bool, [total, 0])


@translates("marked_coordinates")
def _(g: OnnxBuilder, mask: OnnxValue, extent: OnnxValue) -> OnnxValue:
    if not mask.ndim:
        raise Unwritable("runtimes do not agree on NonZero of a scalar")
    return g.op("NonZero", mask)


@translates("getitem_masked")
def _(g: OnnxBuilder, data: OnnxValue, mask: OnnxValue, extent: OnnxValue) -> OnnxValue:
    if mask.ndim != 1:
        count = size_of(mask.lengths)
        data = reshaped(g, data, [count, *data.lengths[mask.ndim :]])
        mask = reshaped(g, mask, [count])
    return g.op("Compress", data, mask, axis=0)

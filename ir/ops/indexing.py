"""Assignment to part of a tensor, and keys that hold index tensors or slices that move.

Such a key is taken apart, and its tensors become inputs. At their `places` in the key stands `:`
for an index, or `0:n:step` for the start of a *window*, a slice such as `i:i + n:step`.
"""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypeAlias, cast

import numpy as np

from symgrad.ir.constraints import TypeMismatch, Typing
from symgrad.ir.dtype_rules import same_dtype
from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Attrs, Value
from symgrad.ir.infix import Operators
from symgrad.ir.layout import Layout
from symgrad.ir.op import composition
from symgrad.ir.ops.addressing import PartialWrite, Selection
from symgrad.ir.ops.conversion import block_grad, checked_index, full
from symgrad.ir.ops.conversion import cast as cast_to
from symgrad.ir.ops.indirect import (
    check_reachable,
    gather,
    scatter_max,
    scatter_product,
    scatter_sum,
)
from symgrad.ir.ops.logic import equal, isnan, not_equal, where
from symgrad.ir.ops.overwriting import Repeats, scatter_set
from symgrad.ir.ops.slicing import Key, as_key, getitem, indexed_shape, selected_box
from symgrad.ir.ops.sources import constant
from symgrad.ir.ops.surrogate import straight_through
from symgrad.ir.ops.taking import flat_position, store_into, take_at, wide_index
from symgrad.ir.ops.views import broadcast, place, reshape_to, transpose
from symgrad.ir.shape_rules import (
    broadcast_shapes,
    check_broadcasts,
    forwards,
    replaced,
    tie_shapes,
)
from symgrad.ir.sizes import ceil_div
from symgrad.ir.types import Ints, Shape, TensorType, is_known, product

_Key = Annotated[Key, as_key]
_Lengths = Annotated[tuple[int | None, ...], tuple]
Update: TypeAlias = Literal["add", "multiply", "minimum", "maximum"]


@dataclass(frozen=True)
class Marks:
    """In a key, a mask that is computed: the coordinates that it marks, and its shape."""

    coordinates: Sequence[Any]
    shape: Sequence[Any]


def take_apart(
    key: Sequence[Any], extent_of: Callable[[Value, Value], Any]
) -> tuple[list[Any], Attrs]:
    """A key's index tensors, and the attributes of `getitem_at` and `set_item_at` for the rest.

    A mask becomes the coordinates that it marks, and the lengths that their axes need.
    `extent_of` gives the distance between a window's start and stop, or `None`.
    """
    rest: list[Any] = []
    indices: list[Any] = []
    lengths: dict[int, int | None] = {}
    for entry in key:
        if isinstance(entry, Value) and entry.node.op is constant and entry.dtype is DType.bool:
            entry = entry.node.attrs["array"]
        elif isinstance(entry, list | tuple | range):
            entry = np.asarray(entry)
        if isinstance(entry, slice) and any(
            isinstance(x, Value) for x in (entry.start, entry.stop)
        ):
            lengths[len(rest)] = None
            indices.append(entry.start)
            rest.append(_window(entry, extent_of))
            continue
        picks: list[tuple[Any, int | None]]
        if not isinstance(entry, Operators | Marks) and np.ndim(entry) == 0:
            rest.append(entry)
            continue
        if isinstance(entry, Marks):
            picks = list(zip(entry.coordinates, entry.shape, strict=True))
        elif isinstance(entry, np.ndarray) and entry.dtype == bool:
            picks = list(zip(entry.nonzero(), entry.shape, strict=True))
        else:
            picks = [(entry, None)]
        for index, length in picks:
            lengths[len(rest)] = length
            indices.append(index)
            rest.append(slice(None))
    return indices, {"key": (*rest,), "places": (*lengths,), "lengths": (*lengths.values(),)}


def _window(moving: slice, extent_of: Callable[[Value, Value], Any]) -> slice:
    """The slice of the same length that starts at 0."""
    start, stop = moving.start, moving.stop
    both = isinstance(start, Value) and isinstance(stop, Value)
    if not both or (extent := extent_of(start, stop)) is None:
        raise TypeError(
            "a slice with a symbolic bound needs a length that is known now, as in x[i : i + 2],"
            " or one from a shape, as in x[i : i + y.shape[0]]"
        )
    if (step := 1 if moving.step is None else operator.index(moving.step)) < 1:
        raise TypeError("a slice with symbolic bounds needs a positive step: flip its result")
    return slice(0, max(extent, 0) if is_known(extent) else extent, step)


def is_window(entry: Any) -> bool:
    """For an entry at one of the `places`."""
    if not isinstance(entry, slice) or entry.stop is None or entry.step is None:
        return False
    return bool(entry.start == 0 <= entry.stop and entry.step > 0)


def window_size(window: slice) -> int:
    return ceil_div(window.stop, window.step)


def _view_axes(rank: int, key: Key) -> list[int]:
    """For each entry of a key, and for its end, how many axes of the view come before it."""
    elided = rank - sum(entry is not None and entry is not ... for entry in key)
    widths = [elided if entry is ... else int(not is_known(entry)) for entry in key]
    return [sum(widths[:at]) for at in range(len(key))] + [sum(widths) + elided * (... not in key)]


def _arrangement(rank: int, key: Key, places: Ints) -> tuple[list[int], list[int], list[int]]:
    """The view's axes: those that end up before the indices' own, those picked from, and the rest.

    NumPy's rule: indices that stand together, ints included, stay in place. Others go first.
    """
    axes, places = _view_axes(rank, key), tuple(at for at in places if not is_window(key[at]))
    picked = [axes[at] for at in places]
    others = [axis for axis in range(axes[-1]) if axis not in picked]
    advanced = [at for at, entry in enumerate(key) if at in places or is_known(entry)]
    first = picked[0] if picked and advanced[-1] - advanced[0] < len(advanced) else 0
    return others[:first], picked, others[first:]


def _picked_shape(data: Shape, *indices: Shape, key: Key, places: Ints, lengths: _Lengths) -> Shape:
    view, axes = list(indexed_shape(data, key)), _view_axes(len(data), key)
    picks = []
    for at, index, wanted in zip(places, indices, lengths, strict=True):
        have, entry = view[axes[at]], key[at]
        if isinstance(entry, slice) and is_window(entry):
            view[axes[at]] = size = window_size(entry)
            if index != ():
                raise TypeMismatch(f"a slice starts at a scalar, not at a tensor of shape {index}")
            if is_known(have) and have < size:
                raise TypeMismatch(f"a slice of {size} elements does not fit its axis")
        elif entry != slice(None):
            raise TypeMismatch("a slice with symbolic bounds ends before it starts")
        elif is_known(have) and wanted not in (None, have):
            raise TypeMismatch(f"a mask has length {wanted} where the data has {have}")
        else:
            picks.append(index)
    before, block, after = (
        tuple(view[axis] for axis in part) for part in _arrangement(len(data), key, places)
    )
    picked = broadcast_shapes((), *picks)
    check_reachable(product(block), picked)
    return before + picked + after


def _places_follow(leading: int) -> Callable[[Sequence[Value], Attrs], Attrs]:
    """Checks that the attributes are as `take_apart` gives them: a file's may not be."""

    def check(inputs: Sequence[Value], attrs: Attrs) -> Attrs:
        whole = {
            at for at, entry in enumerate(attrs["key"]) if entry == slice(None) or is_window(entry)
        }
        places, count = attrs["places"], len(inputs) - leading
        if list(places) != sorted(whole.intersection(places)):
            raise TypeMismatch(f"places must be whole axes of the key, in order, not {places}")
        if not 0 < count == len(places) == len(attrs["lengths"]):
            raise TypeMismatch("needs an index, and a place and a length for each")
        return attrs

    return check


def _refuse_masks(t: Typing, first: int) -> None:
    if any(slot.dtype is DType.bool for slot in t.inputs[first:]):
        raise TypeMismatch(
            "a mask in a key must be a constant, or a symbol that is known to be bool when it is"
            " used: declare its dtype"
        )


def checked_start(start: Value, length: int, span: int, extent: int) -> Value:
    """The start of a window that covers `span` elements, from 0 up, or else an `IndexError`.

    A negative one counts from the end, and `extent` further on must still be negative.
    """
    start = wide_index(start)
    fits = where(start < 0, start < -extent, start <= length - span)
    return checked_index(where(fits, start, length), length)


def _view_layout(shape: Ints, key: Key) -> Layout:
    layout = Layout.dense(shape).sliced(*map(tuple, selected_box(shape, key)))
    view = layout.reshaped(cast(Ints, indexed_shape(shape, key)))
    assert view is not None  # only unit axes come and go
    return view


def _selection(shape: Ints, indices: Sequence[Value], key: Key, places: Ints) -> Selection:
    """What a key selects, in NumPy's arrangement."""
    whole = tuple(slice(None) if at in places else entry for at, entry in enumerate(key))
    view, unpicked = _view_layout(shape, key), _view_layout(shape, whole)
    axes, (before, _, after) = _view_axes(len(shape), key), _arrangement(len(shape), key, places)
    offsets = []
    for at, index in zip(places, indices, strict=True):
        entry, length = key[at], unpicked.shape[axes[at]]
        if isinstance(entry, slice) and is_window(entry):
            span = (window_size(entry) - 1) * entry.step + 1
            index = checked_start(index, length, span, entry.stop)
        else:
            index = reshape_to(checked_index(index, length), index.shape + (1,) * len(after))
        offsets.append((index, unpicked.strides[axes[at]]))
    spread = cast(Ints, broadcast_shapes((), *(index.shape for index, _ in offsets)))
    picks = spread[: max(len(spread) - len(after), 0)]
    leading, trailing = view.transposed((*before,)), view.transposed((*after,))
    strides = (*leading.strides, *[0] * len(picks), *trailing.strides)
    return Selection(
        Layout((*leading.shape, *picks, *trailing.shape), strides, view.offset), offsets
    )


def picked_from_view(data: Value, indices: Sequence[Value], key: Key, places: Ints) -> Value:
    """For a key without windows: one gather from a view, whose picked axes are merged."""
    before, picked, after = _arrangement(data.ndim, key, places)
    view = transpose(getitem(data, key), before + picked + after)
    start, stop = len(before), len(before) + len(picked)
    block = view.shape[start:stop]
    merged = reshape_to(view, (*view.shape[:start], math.prod(block), *view.shape[stop:]))
    return take_at(merged, flat_position(indices, block), start)


def overwritten(data: Value, selection: Selection, value: Value, repeats: Repeats) -> Value:
    """`data`, with `value`, which has the selection's shape, stored in it."""
    merged, positions = selection.in_array(data.shape)
    updates = reshape_to(value, replaced(merged, 1, positions.size))
    return reshape_to(
        scatter_set(reshape_to(data, merged), positions, updates, 1, repeats), data.shape
    )


def _picked_dtypes(t: Typing) -> None:
    _refuse_masks(t, first=1)
    same_dtype(t)


@composition(
    forwards(_picked_shape),
    _picked_dtypes,
    complete=_places_follow(1),
    public=False,
    gathers="operands",
)
def getitem_at(
    *operands: Value, key: _Key, places: Ints, lengths: _Lengths, result: TensorType
) -> Value:
    """`getitem` with index tensors, which follow the data among the operands."""
    data, *indices = operands
    before, picked, after = _arrangement(data.ndim, key, places)
    moved = _view_layout(data.shape, key).transposed((*before, *picked, *after))
    start, stop = len(before), len(before) + len(picked)
    is_empty = 0 in cast(Ints, result.shape)
    if len(picked) == len(places) and (is_empty or moved.merged_stride(start, stop) is not None):
        return picked_from_view(data, indices, key, places)  # which keeps partial rows contiguous
    if is_empty:
        return full(result.shape, 0, data.dtype)
    return _selection(data.shape, indices, key, places).read(data)


def _check_assignable(value: Shape, selected: Shape) -> None:
    """As in NumPy, a value may have unit axes to spare in front."""
    check_broadcasts(value, (1,) * (len(value) - len(selected)) + selected)


def spread_value(value: Value, shape: Shape) -> Value:
    return broadcast(reshape_to(value, value.shape[max(value.ndim - len(shape), 0) :]), shape)


def _assigned_shapes(t: Typing) -> None:
    tie_shapes(t["data"], t.out)
    if t.out.shape is not None:
        _check_assignable(t["value"].shape or (), indexed_shape(t.out.shape, t.attrs["key"]))


@PartialWrite(_assigned_shapes, lambda t: store_into(t["data"], t["value"], t.out)).define
def set_item(data: Value, key: _Key, value: Value) -> Value:
    """A copy of `data` after `data[key] = value`, for any key that `getitem` takes.

    Of repeated indices the last wins, and it alone gets a gradient. A compiled function skips the
    copy where nothing else needs the old `data`.

    Example:
        >>> sym.set_item(sg.Tensor([1, 2, 3]), slice(1, None), 0)
        Tensor([1, 0, 0], int64)
    """
    starts, steps, lengths = selected_box(data.shape, key)
    piece = spread_value(value, indexed_shape(data.shape, key))
    return place(data, reshape_to(piece, lengths), starts, steps)


def _assigned_at_shapes(t: Typing) -> None:
    data, value, *indices = t.inputs
    tie_shapes(data, t.out)
    known = [slot.shape for slot in (data, *indices) if slot.shape is not None]
    if len(known) > len(indices):
        key = {name: t.attrs[name] for name in ("key", "places", "lengths")}
        _check_assignable(value.shape or (), _picked_shape(*known, **key))


def _assigned_at_dtypes(t: Typing) -> None:
    _refuse_masks(t, first=2)
    store_into(t.inputs[0], t.inputs[1], t.out)


@PartialWrite(
    _assigned_at_shapes, _assigned_at_dtypes, complete=_places_follow(2), public=False
).define
def set_item_at(*operands: Value, key: _Key, places: Ints, lengths: _Lengths) -> Value:
    """`set_item` with index tensors, which follow the data and the value among the operands."""
    data, value, *indices = operands
    shape = _picked_shape(
        *(x.shape for x in (data, *indices)), key=key, places=places, lengths=lengths
    )
    if 0 in shape:
        return data
    repeats: Repeats = "none" if all(index.size == 1 for index in indices) else "any"
    return overwritten(
        data, _selection(data.shape, indices, key, places), spread_value(value, shape), repeats
    )


def _scatter_greatest(base: Value, positions: Value, updates: Value, axis: int) -> Value:
    """`scatter_max`, with a gradient that ties share, as in `max`."""
    if not base.dtype.is_float:
        return scatter_max(base, positions, updates, axis)
    peak = block_grad(scatter_max(block_grad(base), positions, block_grad(updates), axis))
    stays = equal(base, peak) | isnan(base)
    wins = equal(updates, gather(peak, positions, axis)) | isnan(updates)
    ties = scatter_sum(cast_to(stays, base.dtype), positions, cast_to(wins, base.dtype), axis)
    total = scatter_sum(where(stays, base, 0), positions, where(wins, updates, 0), axis)
    return straight_through(peak, total / ties)


def _scatter_least(base: Value, positions: Value, updates: Value, axis: int) -> Value:
    mirrored = operator.neg if base.dtype.is_float else operator.invert  # which cannot overflow
    least: Value = mirrored(_scatter_greatest(mirrored(base), positions, mirrored(updates), axis))
    return least


_SCATTERS: dict[Update, Callable[..., Value]] = {
    "add": scatter_sum,
    "multiply": scatter_product,
    "minimum": _scatter_least,
    "maximum": _scatter_greatest,
}


@composition(
    _assigned_at_shapes,
    _assigned_at_dtypes,
    complete=_places_follow(2),
    public=False,
    takes_complex=True,
)
def update_item_at(
    *operands: Value, key: _Key, places: Ints, lengths: _Lengths, update: Update
) -> Value:
    """As `set_item_at`, but combines each value with what is there, as NumPy's `ufunc.at` does."""
    data, value, *indices = operands
    shape = _picked_shape(
        *(x.shape for x in (data, *indices)), key=key, places=places, lengths=lengths
    )
    if 0 in shape:
        return data
    merged, positions = _selection(data.shape, indices, key, places).in_array(data.shape)
    base = reshape_to(data, merged)
    updates = reshape_to(spread_value(value, shape), replaced(merged, 1, positions.size))
    if data.dtype is DType.bool:  # whose sum is its maximum, and whose product its minimum
        scatter = _scatter_greatest if update in ("add", "maximum") else _scatter_least
        counts = scatter(cast_to(base, DType.int32), positions, cast_to(updates, DType.int32), 1)
        return reshape_to(not_equal(counts, 0), data.shape)
    return reshape_to(_SCATTERS[update](base, positions, updates, 1), data.shape)

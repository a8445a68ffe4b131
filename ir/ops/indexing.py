"""Assignment to part of a tensor, and keys that hold index tensors.

Such a key is taken apart. Its tensors become inputs, and `:` stands at their `places` in it. What
is left selects a view, and the tensors pick from some of that view's axes, merged into one.
"""

import math
from collections.abc import Callable, Sequence
from typing import Annotated, Any, NamedTuple

import numpy as np

from symgrad.ir.constraints import TypeMismatch, Typing
from symgrad.ir.dtype_rules import same_dtype
from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Attrs, Value
from symgrad.ir.infix import Operators
from symgrad.ir.op import composition
from symgrad.ir.ops.arithmetic import maximum
from symgrad.ir.ops.conversion import full
from symgrad.ir.ops.indirect import check_reachable, gather, scatter_max
from symgrad.ir.ops.logic import where
from symgrad.ir.ops.slicing import Key, as_key, getitem, indexed_shape, selected_box
from symgrad.ir.ops.sources import constant, iota
from symgrad.ir.ops.taking import flat_position, store_into, take_at
from symgrad.ir.ops.views import broadcast, place, reshape_to, transpose
from symgrad.ir.shape_rules import (
    broadcast_shapes,
    check_broadcasts,
    forwards,
    replaced,
    tie_shapes,
)
from symgrad.ir.types import Ints, Shape, product

_Key = Annotated[Key, as_key]
_Lengths = Annotated[tuple[int | None, ...], tuple]


def take_apart(key: Sequence[Any]) -> tuple[list[Any], Attrs]:
    """A key's index tensors, and the attributes of `getitem_at` and `set_item_at` for the rest.

    A constant mask becomes the coordinates that it marks, and the lengths that their axes need.
    """
    rest: list[Any] = []
    indices: list[Any] = []
    lengths: dict[int, int | None] = {}
    for entry in key:
        if isinstance(entry, Value) and entry.node.op is constant and entry.dtype is DType.bool:
            entry = entry.node.attrs["array"]
        elif isinstance(entry, list | tuple | range):
            entry = np.asarray(entry)
        picks: list[tuple[Any, int | None]]
        if not isinstance(entry, Operators) and np.ndim(entry) == 0:
            rest.append(entry)
            continue
        if isinstance(entry, np.ndarray) and entry.dtype == bool:
            picks = list(zip(entry.nonzero(), entry.shape, strict=True))
        else:
            picks = [(entry, None)]
        for index, length in picks:
            lengths[len(rest)] = length
            indices.append(index)
            rest.append(slice(None))
    return indices, {"key": (*rest,), "places": (*lengths,), "lengths": (*lengths.values(),)}


def _arrangement(rank: int, key: Key, places: Ints) -> tuple[list[int], list[int], list[int]]:
    """The view's axes: those that end up before the indices' own, those picked from, and the rest.

    NumPy's rule: indices that stand together, ints included, stay in place. Others go first.
    """
    elided = rank - sum(isinstance(entry, int | slice) for entry in key)
    widths = [elided if entry is ... else int(not isinstance(entry, int)) for entry in key]
    picked = [sum(widths[:at]) for at in places]
    others = [a for a in range(sum(widths) + elided * (... not in key)) if a not in picked]
    advanced = [at for at, entry in enumerate(key) if at in places or isinstance(entry, int)]
    first = picked[0] if advanced[-1] - advanced[0] < len(advanced) else 0
    return others[:first], picked, others[first:]


def _picked_shape(data: Shape, *indices: Shape, key: Key, places: Ints, lengths: _Lengths) -> Shape:
    view = indexed_shape(data, key)
    before, block, after = (
        tuple(view[axis] for axis in axes) for axes in _arrangement(len(data), key, places)
    )
    for have, want in zip(block, lengths, strict=True):
        if isinstance(have, int) and want not in (None, have):
            raise TypeMismatch(f"a mask has length {want} where the data has {have}")
    picks = broadcast_shapes(*indices)
    check_reachable(product(block), picks)
    return before + picks + after


def _places_follow(leading: int) -> Callable[[Sequence[Value], Attrs], Attrs]:
    """Checks that the attributes are as `take_apart` gives them: a file's may not be."""

    def check(inputs: Sequence[Value], attrs: Attrs) -> Attrs:
        whole = {at for at, entry in enumerate(attrs["key"]) if entry == slice(None)}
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
            "a mask in a key must be a constant, since what it marks decides a shape:"
            " use where, or pass the positions"
        )


class _Picking(NamedTuple):
    """A typed view with its axes in `order`, and positions along the picked ones, merged."""

    moved: Value
    order: list[int]
    merged: Value
    axis: int
    positions: Value


def _picking(data: Value, indices: Sequence[Value], key: Key, places: Ints) -> _Picking:
    before, picked, after = _arrangement(data.ndim, key, places)
    order = [*before, *picked, *after]
    moved = transpose(getitem(data, key), order)
    start, stop = len(before), len(before) + len(picked)
    block = moved.shape[start:stop]
    merged = reshape_to(moved, (*moved.shape[:start], math.prod(block), *moved.shape[stop:]))
    return _Picking(moved, order, merged, start, flat_position(indices, block))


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
def getitem_at(*operands: Value, key: _Key, places: Ints, lengths: _Lengths) -> Value:
    """`getitem` with index tensors, which follow the data among the operands."""
    picking = _picking(operands[0], operands[1:], key, places)
    return take_at(picking.merged, picking.positions, picking.axis)


def _check_assignable(value: Shape, selected: Shape) -> None:
    """As in NumPy, a value may have unit axes to spare in front."""
    check_broadcasts(value, (1,) * (len(value) - len(selected)) + selected)


def _spread(value: Value, shape: Shape) -> Value:
    return broadcast(reshape_to(value, value.shape[max(value.ndim - len(shape), 0) :]), shape)


def _assigned_shapes(t: Typing) -> None:
    tie_shapes(t["data"], t.out)
    if t.out.shape is not None:
        _check_assignable(t["value"].shape or (), indexed_shape(t.out.shape, t.attrs["key"]))


@composition(_assigned_shapes, lambda t: store_into(t["data"], t["value"], t.out))
def set_item(data: Value, key: _Key, value: Value) -> Value:
    """A copy of `data` after `data[key] = value`, for any key that `getitem` takes.

    Of repeated indices the last wins, and it alone gets a gradient.
    """
    starts, steps, lengths = selected_box(data.shape, key)
    piece = _spread(value, indexed_shape(data.shape, key))
    return place(data, reshape_to(piece, lengths), starts, steps)


def _assigned_at_shapes(t: Typing) -> None:
    data, value, *indices = t.inputs
    tie_shapes(data, t.out)
    known = [slot.shape for slot in (data, *indices) if slot.shape is not None]
    if len(known) > len(indices):
        _check_assignable(value.shape or (), _picked_shape(*known, **t.attrs))


def _assigned_at_dtypes(t: Typing) -> None:
    _refuse_masks(t, first=2)
    store_into(t.inputs[0], t.inputs[1], t.out)


@composition(_assigned_at_shapes, _assigned_at_dtypes, complete=_places_follow(2), public=False)
def set_item_at(*operands: Value, key: _Key, places: Ints, lengths: _Lengths) -> Value:
    """`set_item` with index tensors, which follow the data and the value among the operands."""
    data, value, *indices = operands
    moved, order, merged, axis, positions = _picking(data, indices, key, places)
    if positions.size == 0:
        return data
    spread = _spread(value, replaced(merged.shape, axis, *positions.shape))
    offers = reshape_to(spread, replaced(merged.shape, axis, positions.size))
    # Each position looks up its last writer, which leaves the gradient nothing to get wrong.
    nobody = full((merged.shape[axis],), -1, DType.int64)
    last = scatter_max(nobody, reshape_to(positions, [positions.size]), iota(positions.size), 0)
    last = reshape_to(last, replaced((1,) * merged.ndim, axis, last.size))
    written = where(last >= 0, gather(offers, maximum(last, 0), axis), merged)
    return set_item(data, key, transpose(reshape_to(written, moved.shape), np.argsort(order)))

"""The scatter that overwrites, and the search for repeated positions."""

from typing import Literal

import numpy as np

from symgrad.ir.dtypes import Array, DType
from symgrad.ir.graph import Value
from symgrad.ir.ops.arithmetic import maximum
from symgrad.ir.ops.conversion import cast, full, zeros_like
from symgrad.ir.ops.cumulative import running_sum
from symgrad.ir.ops.indirect import gather, scatter_key, scatter_max, scatter_sum, scattering
from symgrad.ir.ops.logic import equal, not_equal, where
from symgrad.ir.ops.reshaping import expand_like
from symgrad.ir.ops.sorting import argsort
from symgrad.ir.ops.sources import iota
from symgrad.ir.ops.views import broadcast, reshape_to
from symgrad.ir.shape_rules import replaced

Repeats = Literal["any", "equal", "none"]

_SORTING_COST = 32  # of a position, in elements of a table that is filled instead


@scattering(None)
def scatter_set(
    base: Array,
    positions: Array,
    updates: Array,
    axis: int,
    repeats: Repeats = "any",
) -> Array:
    """`base`, with each update stored in order at its position.

    `repeats` may promise that no position does, or that the updates at one position are equal.
    """
    result = np.array(base)
    if result.size:
        spread = np.ascontiguousarray(np.broadcast_to(positions, updates.shape))
        result[scatter_key(base, spread, axis)] = np.ascontiguousarray(updates)
    return result


@scatter_set.gradient_of("base")
def _(
    g: Value, out: Value, base: Value, positions: Value, updates: Value, axis: int, repeats: Repeats
) -> Value:
    return scatter_set(g, positions, zeros_like(updates), axis, repeats)


@scatter_set.gradient_of("updates", typed=True)
def _(
    g: Value, out: Value, base: Value, positions: Value, updates: Value, axis: int, repeats: Repeats
) -> Value:
    """Of the updates at one position, only the last reaches the result."""
    read = expand_like(gather(g, positions, axis), updates)
    if repeats == "none" or updates.shape[axis] < 2:
        return read
    positions = broadcast(positions, replaced(positions.shape, axis, updates.shape[axis]))
    last = last_occurrence(positions, axis, base.shape[axis])
    return where(equal(last, counting(positions, axis)), read, full((), 0, g.dtype))


def counting(like: Value, axis: int) -> Value:
    """0, 1, 2 and so on along one axis, ready to broadcast against `like`."""
    return reshape_to(iota(like.shape[axis]), replaced((1,) * like.ndim, axis, like.shape[axis]))


def last_occurrence(positions: Value, axis: int, length: int) -> Value:
    """For each position below `length`, where along `axis` the last one equal to it stands.

    The time is linear in the number of positions, however great `length` is.
    """
    count, turns = positions.shape[axis], counting(positions, axis)
    if count < 2:
        return broadcast(turns, positions.shape)

    def table(entries: int) -> Value:
        return full(replaced(positions.shape, axis, entries), 0, DType.int64)

    if length <= _SORTING_COST * count:
        last = scatter_max(table(length), positions, broadcast(turns, positions.shape), axis)
        return gather(last, positions, axis)
    order = argsort(cast(positions, DType.uint32 if length <= 2**32 else DType.uint64), axis)
    ascending = gather(positions, order, axis)
    starts_a_run = not_equal(ascending, gather(ascending, maximum(turns - 1, 0), axis))
    runs = running_sum(cast(starts_a_run, DType.int64), axis)
    last = gather(scatter_max(table(count), runs, order, axis), runs, axis)
    return scatter_set(table(count), order, last, axis, "none")


def scatter_sum_in_float32(base: Value, positions: Value, updates: Value, axis: int) -> Value:
    """`scatter_sum` into a 16-bit `base` that rounds once, and widens only what it changes."""
    last = last_occurrence(positions, axis, base.shape[axis])
    before = cast(broadcast(gather(base, positions, axis), updates.shape), DType.float32)
    totals = gather(scatter_sum(before, last, cast(updates, DType.float32), axis), last, axis)
    return scatter_set(base, positions, cast(totals, base.dtype), axis, "equal")

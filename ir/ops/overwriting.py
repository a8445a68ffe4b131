"""The scatter that overwrites, and the search for repeated positions."""

from typing import Annotated, Literal

import numpy as np

from symgrad.ir.dtypes import Array, DType
from symgrad.ir.graph import Value
from symgrad.ir.ops.conversion import cast, full, zeros_like
from symgrad.ir.ops.indirect import gather, scatter_key, scatter_sum, scattering
from symgrad.ir.ops.length_arithmetic import counting_dtype
from symgrad.ir.ops.logic import equal, where
from symgrad.ir.ops.reshaping import expand_like
from symgrad.ir.ops.sources import iota
from symgrad.ir.ops.views import broadcast, reshape_to
from symgrad.ir.shape_rules import replaced

Repeats = Literal["any", "equal", "none"]


@scattering(None, takes_complex=True)
def scatter_set(
    base: Array,
    positions: Array,
    updates: Array,
    axis: int,
    repeats: Repeats = "any",
    keeps_base: Annotated[bool, bool] = True,
) -> Array:
    """`base`, with each update stored in order at its position.

    `repeats` may promise that no position does, or that the updates at one position are equal.
    Unless it `keeps_base`, compiled code leaves the other elements uninitialised.
    """
    result = np.array(base)
    if result.size:
        spread = np.ascontiguousarray(np.broadcast_to(positions, updates.shape))
        result[scatter_key(base, spread, axis)] = np.ascontiguousarray(updates)
    return result


@scatter_set.gradient_of("base")
def _(
    g: Value,
    out: Value,
    base: Value,
    positions: Value,
    updates: Value,
    axis: int,
    repeats: Repeats,
    keeps_base: bool,
) -> Value:
    return scatter_set(g, positions, zeros_like(updates), axis, repeats)


@scatter_set.gradient_of("updates", typed=True)
def _(
    g: Value,
    out: Value,
    base: Value,
    positions: Value,
    updates: Value,
    axis: int,
    repeats: Repeats,
    keeps_base: bool,
) -> Value:
    """Of the updates at one position, only the last reaches the result."""
    read = expand_like(gather(g, positions, axis), updates)
    if repeats == "none":
        return read
    positions = broadcast(positions, replaced(positions.shape, axis, updates.shape[axis]))
    last = last_occurrence(positions, axis, base.shape[axis])
    return where(
        equal(cast(last, DType.int64), counting(positions, axis)), read, full((), 0, g.dtype)
    )


def counting(like: Value, axis: int) -> Value:
    """0, 1, 2 and so on along one axis, ready to broadcast against `like`."""
    return reshape_to(iota(like.shape[axis]), replaced((1,) * like.ndim, axis, like.shape[axis]))


def last_occurrence(positions: Value, axis: int, length: int) -> Value:
    """For each position below `length`, where along `axis` the last one equal to it stands.

    The table that it goes through is never filled, so the time does not depend on `length`.
    """
    count, turns = positions.shape[axis], counting(positions, axis)
    dtype = counting_dtype(count)
    unread = full(replaced(positions.shape, axis, length), 0, dtype)
    turns = broadcast(cast(turns, dtype), positions.shape)
    return gather(scatter_set(unread, positions, turns, axis, keeps_base=False), positions, axis)


def scatter_sum_in_float32(base: Value, positions: Value, updates: Value, axis: int) -> Value:
    """`scatter_sum` into a 16-bit `base` that rounds once, and widens only what it changes."""
    last = last_occurrence(positions, axis, base.shape[axis])
    before = cast(broadcast(gather(base, positions, axis), updates.shape), DType.float32)
    totals = gather(scatter_sum(before, last, cast(updates, DType.float32), axis), last, axis)
    return scatter_set(base, positions, cast(totals, base.dtype), axis, "equal")

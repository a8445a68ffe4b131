"""The primitives that read and write at positions found at run time.

Positions are integers that `checked_index` or a clamp has put in range. They have the rank of the
data, and broadcast against it on every axis but `axis`.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from symgrad.ir.constraints import TypeMismatch, Typing, same_dim
from symgrad.ir.dtype_rules import same_dtype, tie_dtypes
from symgrad.ir.dtypes import Array, DType
from symgrad.ir.graph import Value
from symgrad.ir.ops.arithmetic import add, chain, maximum, multiply
from symgrad.ir.ops.conversion import cast, full
from symgrad.ir.ops.logic import equal, where
from symgrad.ir.ops.reductions import collapse_sum
from symgrad.ir.ops.reshaping import expand_like
from symgrad.ir.primitives import Elementwise, Gather, Scatter
from symgrad.ir.shape_rules import broadcast_shapes, check_broadcasts, forwards, replaced
from symgrad.ir.types import Dim, Shape, is_static


def check_reachable(length: Dim, accesses: Shape) -> None:
    if length == 0 and is_static(accesses) and 0 not in accesses:
        raise TypeMismatch("no index is in range for an axis of length 0")


def _gathered(data: Shape, positions: Shape, axis: int) -> Shape:
    if len(data) != len(positions):
        raise TypeMismatch("the positions must have as many axes as the data")
    shape = broadcast_shapes(replaced(data, axis, 1), positions)
    check_reachable(data[axis], shape)
    return shape


def scatter_key(target: Array, positions: Array, axis: int) -> tuple[Array, ...]:
    """The NumPy key that selects the same elements."""
    grids = np.indices(target.shape, sparse=True)
    return (*grids[:axis], positions, *grids[axis + 1 :])


@Gather(forwards(_gathered), same_dtype, public=False, takes_complex=True).define
def gather(data: Array, positions: Array, axis: int) -> Any:
    """`out[..., j, ...] = data[..., positions[..., j, ...], ...]`."""
    return data[scatter_key(data, positions, axis)]


@gather.gradient_of("data", typed=True)
def _(g: Value, out: Value, data: Value, positions: Value, axis: int) -> Value:
    zeros = full(replaced(g.shape, axis, data.shape[axis]), 0, g.dtype)
    return collapse_sum(scatter_sum(zeros, positions, g, axis), data)


def _scattered(base: Shape, positions: Shape, updates: Shape, axis: int, **_: Any) -> Shape:
    check_broadcasts(positions, updates)
    if not len(base) == len(positions) == len(updates):
        raise TypeMismatch("the positions and the updates must have as many axes as the base")
    check_reachable(base[axis], updates)
    return tuple(map(same_dim, base, replaced(updates, axis, None)))


def _scattered_dtype(t: Typing) -> None:
    tie_dtypes(t["base"], t["updates"], t.out)


def scattering(step: Elementwise | None, **facts: Any) -> Callable[[Callable[..., Any]], Scatter]:
    return Scatter(forwards(_scattered), _scattered_dtype, step=step, public=False, **facts).define


def _combined(ufunc: np.ufunc, base: Array, positions: Array, updates: Array, axis: int) -> Array:
    result = np.array(base)
    if result.size:
        ufunc.at(
            result, scatter_key(base, np.broadcast_to(positions, updates.shape), axis), updates
        )
    return result


@scattering(
    add,
    gradient=[
        lambda g, out, base, positions, updates, axis: g,
        None,
        lambda g, out, base, positions, updates, axis: expand_like(
            gather(g, positions, axis), updates
        ),
    ],
    takes_complex=True,
)
def scatter_sum(base: Array, positions: Array, updates: Array, axis: int) -> Array:
    """`base`, with each update added in order at its position."""
    return _combined(np.add, base, positions, updates, axis)


@scattering(maximum, differentiable=False)
def scatter_max(base: Array, positions: Array, updates: Array, axis: int) -> Array:
    """`base`, raised to each update at its position."""
    return _combined(np.maximum, base, positions, updates, axis)


@scattering(multiply)
def scatter_product(base: Array, positions: Array, updates: Array, axis: int) -> Array:
    """`base`, multiplied in order by each update at its position."""
    return _combined(np.multiply, base, positions, updates, axis)


@scatter_product.gradient_of("base", typed=True)
def _(g: Value, out: Value, base: Value, positions: Value, updates: Value, axis: int) -> Value:
    return chain(g, scatter_product(full(base.shape, 1, g.dtype), positions, updates, axis))


@scatter_product.gradient_of("updates", typed=True)
def _(g: Value, out: Value, base: Value, positions: Value, updates: Value, axis: int) -> Value:
    """The product of the other factors at each position. Zeros cannot be divided out of it."""

    def at_each_update(scatter: Scatter, start: Value, terms: Value) -> Value:
        return gather(scatter(start, positions, terms, axis), positions, axis)

    def sum_of_others(terms: Value) -> Value:
        return at_each_update(scatter_sum, full(base.shape, 0, terms.dtype), terms) - terms

    is_zero = equal(updates, 0)
    factors, zeros = where(is_zero, 1, updates), sum_of_others(cast(is_zero, DType.int64))
    others = at_each_update(scatter_product, base, factors) / factors
    # A lone zero among the others stays a factor, so that it has a derivative in turn.
    lone = where(equal(zeros, 1), others * sum_of_others(where(is_zero, updates, 0)), 0)
    return chain(gather(g, positions, axis), where(zeros > 0, lone, others))

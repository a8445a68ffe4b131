"""Chooses which axis of a loop nest goes into the vector lanes."""

from __future__ import annotations

import math
from typing import NamedTuple

from symgrad.compiler.kernel.loops import (
    COUNT,
    Apply,
    Axis,
    Carry,
    Load,
    Nest,
    Scalar,
    Store,
    varying_along,
)
from symgrad.compiler.llvm.values import SCALAR
from symgrad.ir.dims import Index
from symgrad.runtime.native import Machine

_LONG_CHAIN = 20  # additions' worth of work, beyond which iterations no longer overlap unaided
_MATHS = 8  # additions' worth of work in one operator
_MANY_ITERATIONS = 4096  # which repay the time that a wider body takes to compile
_LONG_COLUMN, _VECTORS_OF_TOTALS = 64, 4


class Vectorisation(NamedTuple):
    axis: Axis | None
    lanes: int


def vectorise(nest: Nest, machine: Machine) -> Vectorisation:
    """The axis whose vectors cost least, given which accesses would have to gather or scatter."""
    dtypes = {value.dtype for value in nest.body}
    widths = [dtype.bits for dtype in dtypes if dtype.is_float] or [dtype.bits for dtype in dtypes]
    most = machine.vector_bits // max(32, *widths)
    arithmetic = sum(value.op.cost if isinstance(value, Apply) else 1 for value in nest.body)
    iterations = math.prod(axis.typical for axis in nest.axes)
    # A stencil's terms overlap already, and wider vectors would leave less of a row as interior.
    has_maths = any(map(is_maths, nest.body))
    if arithmetic >= _LONG_CHAIN and (has_maths or not nest.interior):
        # LLVM makes interleaved streams of these, which hide each other's latency.
        most *= 4 if machine.vector_bits == 512 and iterations >= _MANY_ITERATIONS else 2
    results = math.prod(axis.typical for axis in nest.axes if not axis.is_reduction)
    in_order = any(isinstance(value, Carry) for value in nest.body)
    accesses: list[Load | Store] = [
        *(value for value in nest.body if isinstance(value, Load)),
        *nest.stores,
    ]
    shifts = [access.shift for access in accesses if access.shift]

    def cost(option: Vectorisation) -> float:
        axis, lanes = option
        if axis is None:
            return iterations * arithmetic
        gathers = sum(strays(at, axis) for _, at in nest.elements)
        varying = varying_along(nest, axis)
        gathers += sum(shift.position in varying for shift in shifts)
        vectors = iterations / axis.typical * -(-axis.typical // lanes)
        across = results * len(nest.reductions) * 2 * math.log2(lanes) if axis.is_reduction else 0
        return vectors * (arithmetic + 3 * lanes * gathers) + across

    options = [
        Vectorisation(axis, _lanes(axis, most))
        for axis in reversed(nest.axes)
        if axis.typical > 1 and not (axis.is_reduction and in_order) and not _collides(nest, axis)
    ]
    best = min([*options, Vectorisation(None, SCALAR)], key=cost)
    if best.axis and arithmetic < _LONG_CHAIN and _folds_long_columns(nest, best.axis):
        return best._replace(lanes=_lanes(best.axis, most * _VECTORS_OF_TOTALS))
    return best


def is_maths(value: Scalar) -> bool:
    """Whether it is a function such as `exp`, which takes many instructions."""
    return isinstance(value, Apply) and value.op.cost >= _MATHS


def _folds_long_columns(nest: Nest, axis: Axis) -> bool:
    """Whether several vectors of totals pay: their steps overlap, and use whole cache lines."""
    if axis.is_reduction or any(strays(at, axis) for _, at in nest.elements):
        return False
    steps = math.prod(x.typical for x in nest.axes if x.is_reduction)
    return 0 < len(nest.reductions) <= 2 and steps >= _LONG_COLUMN


def strays(at: Index, axis: Axis) -> bool:
    """Whether lanes along an axis must be gathered or scattered."""
    return at.stride(axis.name).constant not in (0, 1)


def _lanes(axis: Axis, most: int) -> int:
    """The vector width, which is narrower for a short axis whose extent is known."""
    if axis.extent.at_zero(COUNT).constant is None:
        return most
    return min(most, 1 << (axis.typical - 1).bit_length())


def _collides(nest: Nest, axis: Axis) -> bool:
    """Whether two lanes along an axis might combine into the same element."""
    return any(store.is_scatter and axis.name not in store.target.at for store in nest.stores)

"""A loop nest's *form*: the nest with parameters for its addresses, extents and strides."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np

from symgrad.compiler.kernel.loops import (
    Apply,
    Axis,
    Carry,
    Element,
    Inside,
    Load,
    Nest,
    Number,
    Position,
    Range,
    Scalar,
    Shift,
)
from symgrad.compiler.schedule.statements import Buffer
from symgrad.ir.dims import Index
from symgrad.ir.dtypes import DType
from symgrad.ir.primitives import Elementwise
from symgrad.ir.sizes import Size
from symgrad.passes.open_lengths import SHORT

_LONG = 1 << 15  # sums over other axes than short ones are trees with room for this many terms
_ZERO = Index()


class Form(NamedTuple):
    """Forms that compute alike are equal."""

    nest: Nest
    parameters: tuple[Buffer | str, ...]
    """Each is a buffer whose address it takes, or the name of a size."""


def form_of(nest: Nest) -> tuple[Form, list[Element | Index]]:
    """The form keeps only strides of 0 and 1, and short inner axes. It comes with its arguments."""
    generaliser = _Generaliser(nest)
    return generaliser.form(), generaliser.arguments


@functools.lru_cache(maxsize=1 << 16)
def _interned(kind: Callable[..., Scalar], *fields: Hashable) -> Scalar:
    """Scalars are compared by identity, so equal ones must be the same one."""
    return kind(*fields)


def _apply(dtype: DType, op: Elementwise, operands: Any, items: Any, fault: int | None) -> Apply:
    return Apply(dtype, op, operands, dict(items), fault)


def _number(dtype: DType, stored: np.dtype[Any], data: bytes) -> Number:
    return Number(dtype, np.frombuffer(data, stored).reshape(()))


@functools.cache
def _pointer(position: int, dtype: DType) -> Buffer:
    return Buffer((), dtype)


class _Generaliser:
    def __init__(self, nest: Nest) -> None:
        self._nest = nest
        self._counters = {axis.name: f"i{position}" for position, axis in enumerate(nest.axes)}
        self._values: dict[Scalar, Scalar] = {}
        self._parameters: list[Buffer | str] = []
        self.arguments: list[Element | Index] = []

    def form(self) -> Form:
        nest, values = self._nest, self._values
        axes = tuple(map(self._axis, nest.axes))
        for value in nest.body:
            values[value] = self._scalar(value)
        stores = tuple(
            store._replace(
                target=self._element(store.target),
                value=values[store.value],
                shift=self._shift(store.shift),
            )
            for store in nest.stores
        )
        # Whether one tile ever follows another is left to the caller.
        reductions = tuple(
            reduction._replace(
                target=self._element(reduction.target),
                value=values[reduction.value],
                across_tiles=True,
            )
            for reduction in nest.reductions
        )
        body = tuple(dict.fromkeys(values.values()))
        interior = tuple(map(self._range, nest.interior))
        return Form(Nest(axes, body, stores, reductions, interior), (*self._parameters,))

    def _size(self, value: Any) -> Index:
        name = f"n{len(self.arguments)}"
        self._parameters.append(name)
        self.arguments.append(Index.of(value))
        return Index.of(name)

    def _stride(self, stride: Index | int) -> Index:
        return Index.of(stride) if Index.of(stride).constant in (0, 1) else self._size(stride)

    def _axis(self, axis: Axis) -> Axis:
        """The outermost one counts as long, since it is most often the batch."""
        name, length, axes = self._counters[axis.name], axis.extent.constant, self._nest.axes
        is_short = length is not None and length <= SHORT and axis is not axes[0]
        if is_short and len(axes) > 2:  # such as a pooling window, which takes twice as long if not
            return axis._replace(name=name)
        return Axis(name, self._size(axis.extent), SHORT if is_short else _LONG, axis.is_reduction)

    def _steps(self, at: Index) -> Index:
        """The part of an index that the nest's own loops move."""
        moving = ((old, new) for old, new in self._counters.items() if old in at)
        return sum((self._stride(at.stride(old)) * Index.of(new) for old, new in moving), _ZERO)

    def _element(self, element: Element) -> Element:
        buffer, at = element
        pointer = _pointer(len(self.arguments), buffer.dtype)
        self._parameters.append(pointer)
        self.arguments.append(Element(buffer, at.at_zero(*self._counters)))
        return Element(pointer, self._steps(at))

    def _shift(self, shift: Shift | None) -> Shift | None:
        if shift is None:
            return None
        position, stride, length = shift
        sizes: Any = self._stride(stride), self._size(length)  # an `Index` passes for a `Size` here
        return Shift(self._values[position], *sizes)

    def _range(self, span: Range) -> Range:
        low, high = (limit and self._size(limit) for limit in (span.low, span.high))
        return Range(self._counters[span.counter], low, high)

    def _scalar(self, value: Scalar) -> Scalar:
        dtype, values = value.dtype, self._values
        match value:
            case Load():
                source, shift = self._element(value.source), self._shift(value.shift)
                return _interned(Load, dtype, source, shift, value.guard and values[value.guard])
            case Inside():
                ranges = tuple(map(self._range, value.ranges))
                return _interned(Inside, dtype, ranges, value.in_interior)
            case Number():
                return _interned(_number, dtype, value.value.dtype, value.value.tobytes())
            case Position():
                first = self._size(value.at.at_zero(*self._counters))
                return _interned(Position, dtype, first + self._steps(value.at))
            case Carry():
                steps = tuple((step, values[operand]) for step, operand in value.steps)
                return _interned(Carry, dtype, value.initial, steps)
            case Apply():
                operands = tuple(values[operand] for operand in value.operands)
                attrs = tuple(
                    (
                        name,
                        self._size(attribute) if isinstance(attribute, int | Size) else attribute,
                    )
                    for name, attribute in value.attrs.items()
                )
                return _interned(_apply, dtype, value.op, operands, attrs, value.fault)

"""Makes a loop nest's extents, strides and constants arguments, so one kernel serves any shape."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from symgrad.compiler.kernel.loops import (
    Apply,
    Axis,
    Carry,
    Element,
    Load,
    Nest,
    Number,
    Position,
    Scalar,
    Shift,
)
from symgrad.compiler.schedule.statements import Buffer
from symgrad.ir.dims import Index
from symgrad.ir.dtypes import Array, DType
from symgrad.ir.primitives import Elementwise
from symgrad.ir.rounding import safe_to_round

SHORT = 4
"""Code knows if an inner axis is no longer than this, and then seldom puts it in vector lanes."""
_LONG = 1 << 15  # sums over the other axes are trees with room for this many terms, or more

_ZERO = Index()


class Word(NamedTuple):
    """An argument of a kernel: an integer, or the address of that element of `base`."""

    value: Index
    base: Buffer | Array | None = None


class Form(NamedTuple):
    """A nest in terms of its arguments. Forms that compute alike are equal."""

    nest: Nest
    parameters: tuple[Buffer | str, ...]
    """For each word, the buffer whose address it is, or the size that it gives."""


def generalise(nest: Nest) -> tuple[Form, list[Word]]:
    """The form keeps only the strides of 0 and 1. The words may use the tile's variables."""
    generaliser = _Generaliser(nest)
    return generaliser.form(), generaliser.words


@functools.lru_cache(maxsize=1 << 16)
def _shared(kind: Callable[..., Scalar], *fields: Hashable) -> Scalar:
    """Scalars are compared by identity, so equal ones must be the same one."""
    return kind(*fields)


def _apply(dtype: DType, op: Elementwise, operands: Any, items: Any, fault: int | None) -> Apply:
    return Apply(dtype, op, operands, dict(items), fault)


@functools.cache
def _pointer(position: int, dtype: DType) -> Buffer:
    return Buffer((), dtype)


class _Generaliser:
    def __init__(self, nest: Nest) -> None:
        self._nest = nest
        self._counters = {axis.name: f"i{position}" for position, axis in enumerate(nest.axes)}
        self._values: dict[Scalar, Scalar] = {}
        self._parameters: list[Buffer | str] = []
        self.words: list[Word] = []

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
        # Whether one tile ever follows another is left to the launch.
        reductions = tuple(
            reduction._replace(
                target=self._element(reduction.target),
                value=values[reduction.value],
                across_tiles=True,
            )
            for reduction in nest.reductions
        )
        body = tuple(dict.fromkeys(values.values()))
        return Form(Nest(axes, body, stores, reductions), (*self._parameters,))

    def _size(self, value: Index | int) -> Index:
        name = f"n{len(self.words)}"
        self._parameters.append(name)
        self.words.append(Word(Index.of(value)))
        return Index.of(name)

    def _address(self, word: Word, dtype: DType) -> Buffer:
        pointer = _pointer(len(self.words), dtype)
        self._parameters.append(pointer)
        self.words.append(word)
        return pointer

    def _stride(self, stride: Index) -> Index:
        return stride if stride.constant in (0, 1) else self._size(stride)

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
        first = Word(at.at_zero(*self._counters), buffer)
        return Element(self._address(first, buffer.dtype), self._steps(at))

    def _shift(self, shift: Shift | None) -> Shift | None:
        if shift is None:
            return None
        stride, length = shift.sizes
        return Shift(self._values[shift.position], 0, 0, (self._stride(stride), self._size(length)))

    def _scalar(self, value: Scalar) -> Scalar:
        dtype, values = value.dtype, self._values
        match value:
            case Load():
                return _shared(Load, dtype, self._element(value.source), self._shift(value.shift))
            case Number() if dtype.is_integer:  # LLVM can then take what uses it out of the loops
                return _shared(Position, dtype, self._size(value.value.astype("int64").item()))
            case Number():
                number = safe_to_round(value.value, dtype).astype(dtype.numpy)
                pointer = self._address(Word(_ZERO, number), dtype)
                return _shared(Load, dtype, Element(pointer, _ZERO))
            case Position():
                first = self._size(value.at.at_zero(*self._counters))
                return _shared(Position, dtype, first + self._steps(value.at))
            case Carry():
                steps = tuple((step, values[operand]) for step, operand in value.steps)
                return _shared(Carry, dtype, value.initial, steps)
            case Apply():
                operands = tuple(values[operand] for operand in value.operands)
                attrs = tuple(
                    (name, self._size(attribute) if isinstance(attribute, int) else attribute)
                    for name, attribute in value.attrs.items()
                )
                return _shared(_apply, dtype, value.op, operands, attrs, value.fault)

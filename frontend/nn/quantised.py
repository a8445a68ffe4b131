"""Weights that are stored as int8 with float scales, and read as the floats that they stand for."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, NoReturn, Self

import numpy as np

from symgrad.eager.cells import Cell
from symgrad.eager.weights import Weight
from symgrad.ir.dtypes import Array, as_dtype, widened_array
from symgrad.ir.errors import InputError
from symgrad.ir.graph import Value
from symgrad.ir.ops.linear_quantisation import dequantize
from symgrad.ir.types import Ints
from symgrad.runtime.storage import Storage
from symgrad.symbol import Symbol

SUFFIXES = "_int8", "_scale"

_LIMIT = 127
_FEWEST_TO_A_SCALE = 16  # below this, the scales take back much of what was saved
_CHUNK = 1 << 18  # elements; no temporary is as large as the weight


def is_worth_quantising(shape: Ints, depth: Ints) -> bool:
    """Whether a weight of this shape is, if each scale serves a slice along the axes `depth`."""
    kept = len(shape) - len(depth)
    has_layout = kept == 1 or (kept > 1 and len(depth) == 1)  # per axis, or per block
    return (
        has_layout and 0 not in shape and math.prod(shape[x] for x in depth) >= _FEWEST_TO_A_SCALE
    )


class Quantised(NamedTuple):
    """Symmetric int8 quantisation, as the operands and attributes of `dequantize`."""

    integers: Weight
    scale: Weight
    axis: int
    block_size: int

    @staticmethod
    def of(name: str, array: Array, depth: Ints) -> Quantised:
        """Rounds to nearest. The elements along `depth`, which a product sums, share a scale."""
        kept = [axis for axis in range(array.ndim) if axis not in depth]
        integers = np.empty(array.shape, np.int8)
        scale = np.empty([n if at in kept else 1 for at, n in enumerate(array.shape)], array.dtype)
        step = max(1, _CHUNK * array.shape[kept[0]] // array.size)
        for start in range(0, array.shape[kept[0]], step):
            chunk = (slice(None),) * kept[0] + (slice(start, start + step),)
            part = widened_array(array[chunk])
            largest = np.abs(part).max(axis=depth, keepdims=True)
            if not np.isfinite(largest).all():
                raise InputError(f"{name!r} holds a NaN or an infinity: exclude it")
            scale[chunk] = largest / _LIMIT
            unit = widened_array(scale[chunk])
            steps = part / np.where(unit == 0, 1, unit)
            integers[chunk] = np.rint(steps, out=steps).clip(-_LIMIT, _LIMIT, out=steps)
        if len(kept) == 1:
            scale, axis, block_size = scale.reshape(-1), kept[0], 0
        else:  # a stack of matrices
            (axis,) = depth
            block_size = array.shape[axis]
        return Quantised(*_frozen(name, (integers, scale)), axis, block_size)

    @property
    def parts(self) -> tuple[Weight, Weight]:
        return self.integers, self.scale

    def as_value(self) -> Value:
        integers, scale = (part._variable() for part in self.parts)
        return dequantize(integers, scale, axis=self.axis, block_size=self.block_size)

    def as_array(self) -> Array:
        """What `as_value` computes."""
        integers, scale = self.integers._read(), widened_array(self.scale._read())
        if not self.block_size:
            scale = scale.reshape(-1, *[1] * (integers.ndim - self.axis - 1))
        return np.asarray(integers * scale, as_dtype(self.scale.dtype).numpy)


def _frozen(name: str, arrays: Iterable[Array]) -> tuple[Weight, Weight]:
    integers, scale = (
        Weight(name + suffix, array, trainable=False)
        for suffix, array in zip(SUFFIXES, arrays, strict=True)
    )
    return integers, scale


class _DequantisingCell(Cell):
    """Computes its value on every read, so that eager calls leave no floats behind."""

    __slots__ = ("name", "quantised")

    def __init__(self, name: str, quantised: Quantised) -> None:
        self.name, self.quantised = name, quantised
        integers, scale = (part._cell for part in quantised.parts)
        super().__init__(integers.shape, scale.dtype, integers.place)

    @property
    def value(self) -> Storage | None:
        return Storage(self.quantised.as_array())

    @value.setter
    def value(self, _: Storage | None) -> None:
        """There is nothing to free, and `QuantisedWeight` refuses writes."""

    @property
    def written(self) -> int:
        return max(part._cell.written for part in self.quantised.parts)

    @written.setter
    def written(self, _: int) -> None:
        """Only its parts are written."""


class QuantisedWeight(Weight):
    """What a weight becomes in `quantize_weights`: a frozen, read-only view of its two parts."""

    __slots__ = ()
    _cell: _DequantisingCell

    def __init__(self, name: str, quantised: Quantised) -> None:
        self._parameter = quantised.integers._parameter
        cell = _DequantisingCell(name, quantised)
        self._start(cell, cell.shape, False, None, 0)

    @staticmethod
    def replace(weight: Weight, quantised: Quantised) -> None:
        """Changes the very object, since attributes, closures and other layers may all hold it.

        Graphs that were built from it keep the floats.
        """
        name, old = weight.name, weight._parameter
        for part in quantised.parts:
            part.to(weight.device)._parameter.birthmark = old.birthmark
        old.observer = None
        del weight._symbol
        weight.__class__ = QuantisedWeight
        QuantisedWeight.__init__(weight, name, quantised)  # type: ignore[arg-type]

    def copy_called(self, name: str) -> QuantisedWeight:
        integers, scale = _frozen(name, (part._read() for part in self.parts))
        return QuantisedWeight(name, self._cell.quantised._replace(integers=integers, scale=scale))

    @property
    def parts(self) -> tuple[Weight, Weight]:
        return self._cell.quantised.parts

    @property
    def name(self) -> str:
        return self._cell.name

    @property
    def variable(self) -> Symbol:
        return Symbol([self._variable()])

    def _variable(self) -> Value:
        return self._cell.quantised.as_value()

    @property
    def trainable(self) -> bool:
        return False

    @trainable.setter
    def trainable(self, flag: bool) -> None:
        if flag:
            self._destination()

    _flag = trainable

    @property
    def data(self) -> Array:
        """A read-only copy of the floats."""
        array = self._read()
        array.flags.writeable = False
        return array

    @data.setter
    def data(self, values: Any) -> None:
        self._destination()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.data, dtype, copy=copy)

    def _destination(self) -> NoReturn:
        raise InputError(f"{self.name!r} is quantised, so it cannot be written or trained")

    def to(self, device: str) -> Self:
        for part in self.parts:
            self._cell.place = part.to(device)._cell.place
        return self

    def __repr__(self) -> str:
        return f"<Weight {self.name}: {self._type}, stored as int8>"

    def __reduce__(self) -> tuple[Any, ...]:
        return QuantisedWeight, (self.name, self._cell.quantised)


def as_stored(weights: Iterable[tuple[str, Weight]]) -> Iterator[tuple[str, Weight]]:
    """Pairs of a key and a weight, with each quantised one replaced by its two parts."""
    for key, weight in weights:
        if isinstance(weight, QuantisedWeight):
            yield from zip((key + suffix for suffix in SUFFIXES), weight.parts, strict=True)
        else:
            yield key, weight

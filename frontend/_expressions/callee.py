"""What a callback does while its graph runs: it calls the user's functions, and checks them."""

from __future__ import annotations

import functools
import itertools
import types
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from symgrad._expressions.lengths import Length
from symgrad.ir.dtypes import Array, as_dtype
from symgrad.ir.python_functions import PythonFunction
from symgrad.ir.types import TensorType

_Function = Callable[..., Any]
_NUMBERS = (bool, int, float, complex)

_CALLEES: WeakValueDictionary[Hashable, Callee] = WeakValueDictionary()
"""Each lives as long as a graph calls it, and keeps alive all whose identity is in its key."""


def is_passed_as_it_is(argument: Any) -> bool:
    is_text = isinstance(argument, str) and not isinstance(argument, Length)
    return argument is None or is_text or type(argument) in _NUMBERS


def callee_for(
    function: _Function,
    gradient: _Function | None,
    args: Sequence[Any],
    count: int | None,
    is_vectorized: bool,
) -> Callee:
    """The same object for the same call, so that equal nodes merge and eager calls are cached."""
    fixed = {at: x for at, x in enumerate(args) if is_passed_as_it_is(x)}
    key = _identity(function), _identity(gradient), repr(fixed), len(args), count, is_vectorized
    return _CALLEES.get(key) or _CALLEES.setdefault(
        key, Callee(function, gradient, fixed, count, bool(is_vectorized))
    )


def _identity(function: _Function | None) -> Hashable:
    """Each look-up of a method makes a new object."""
    if isinstance(function, types.MethodType):
        return id(function.__self__), id(function.__func__)
    return id(function)


class Callee:
    """`fixed` has the arguments that are no tensors, by position. One result has no `count`."""

    def __init__(
        self,
        function: _Function,
        gradient: _Function | None,
        fixed: dict[int, Any],
        count: int | None,
        is_vectorized: bool,
    ) -> None:
        self._function, self._gradient, self._fixed, self._count = function, gradient, fixed, count
        named = function.func if isinstance(function, functools.partial) else function
        self.name = str(getattr(named, "__name__", type(named).__name__))
        self.value, self.pullback, pushforward = (
            PythonFunction(self.name, run, is_vectorized)
            for run in (self._value, self._pullback, self._pushforward)
        )
        self.pullback.transpose, pushforward.transpose = pushforward, self.pullback

    def packed(self, results: Sequence[Any]) -> Any:
        """The results as the user sees them."""
        return results[0] if self._count is None else tuple(results)

    def _arguments(self, tensors: Iterable[Any]) -> list[Any]:
        arguments = [*tensors]
        for position, argument in self._fixed.items():
            arguments.insert(position, argument)
        return arguments

    def gradients(
        self, rule: _Function, g: Sequence[Any], out: Sequence[Any], tensors: Sequence[Any]
    ) -> list[Any]:
        """Calls a gradient rule of either kind, and gives its answers for the `tensors`."""
        arguments = self._arguments(tensors)
        found = rule(self.packed(g), self.packed(out), *arguments)
        found = found if isinstance(found, tuple | list) else [found]
        if len(found) != len(arguments):
            raise ValueError(
                f"the gradient of the callback {self.name!r} returned {len(found)} values for"
                f" {len(arguments)} arguments: give None for one that has no gradient"
            )
        return [x for position, x in enumerate(found) if position not in self._fixed]

    def _value(self, operands: list[Array], wanted: Sequence[TensorType]) -> list[Array]:
        found, what = self._function(*self._arguments(operands)), f"the callback {self.name!r}"
        if self._count is None:
            return [_checked(found, wanted[0], what)]
        if not isinstance(found, tuple | list) or len(found) != self._count:
            given = f"{len(found)} results" if isinstance(found, tuple | list) else "no tuple"
            raise ValueError(f"{what} returned {given}, but {self._count} results were declared")
        pairs = enumerate(zip(found, wanted, strict=True))
        return [_checked(*pair, f"{what}, as result {at},") for at, pair in pairs]

    def _pullback(self, operands: list[Array], wanted: Sequence[TensorType]) -> list[Array]:
        """The operands are the cotangents, the results and the arguments."""
        assert self._gradient is not None
        count, gradients = self._count or 1, []
        seeds, results, tensors = (
            operands[:count],
            operands[count : 2 * count],
            operands[2 * count :],
        )
        found = self.gradients(self._gradient, seeds, results, tensors)
        for at, (g, (shape, dtype)) in enumerate(zip(found, wanted, strict=True)):
            assert dtype is not None
            if g is None or not dtype.is_float:
                g = np.zeros(shape, dtype.numpy)
            what = f"the gradient of the callback {self.name!r}, for tensor argument {at},"
            gradients.append(_checked(g, wanted[at], what))
        return gradients

    def _pushforward(self, operands: list[Array], wanted: Sequence[TensorType]) -> list[Array]:
        """The gradient, transposed: one call of it gives each element of the results' tangents."""
        count = (len(operands) - len(wanted)) // 2
        tangents, primals = operands[:count], operands[count:]
        like = [TensorType(x.shape, as_dtype(x.dtype)) for x in tangents]
        found = [np.zeros_like(y) for y in primals[: len(wanted)]]
        for at, result in enumerate(found):
            dtype = as_dtype(result.dtype)
            units = (1, 1j) if dtype.is_complex else (1,) if dtype.is_float else ()
            for unit, position in itertools.product(units, np.ndindex(result.shape)):
                seeds = [*map(np.zeros_like, found)]
                seeds[at][position] = unit
                rows = self._pullback([*seeds, *map(np.array, primals)], like)
                pairs = zip(rows, tangents, strict=True)
                slope = sum(np.vdot(row[t != 0], t[t != 0]).real for row, t in pairs)
                result[position] += unit * slope
        return found


def _checked(result: Any, wanted: TensorType, what: str) -> Array:
    """Nothing is converted or broadcast, but a Python number, which has no dtype of its own."""
    shape, dtype = wanted
    assert dtype is not None
    is_number = type(result) in _NUMBERS
    array = np.asarray(result, np.result_type(result, dtype.numpy) if is_number else None)
    if array.dtype != dtype.numpy:
        given = type(result).__name__ if is_number or array.dtype.kind in "OSU" else array.dtype
        raise TypeError(f"{what} returned {given}, but {dtype} was expected")
    if array.shape != shape:
        raise ValueError(f"{what} returned shape {array.shape}, but {shape} was expected")
    return array

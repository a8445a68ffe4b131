"""Symbols that stand for NumPy's arrays, which code may write in place."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Self

from symgrad.eager import modes
from symgrad.ir.graph import Value
from symgrad.symbol import Symbol


def _in_place(operator: str) -> Callable[[Any, Any], Any]:
    return lambda array, other: array._updated(array._apply(operator, array, other))


class TracedArray(Symbol):
    """An argument. `x += 1` only binds the name, so the trace checks that the result is used."""

    __slots__ = ()

    def _updated(self, result: Symbol) -> Symbol:
        if trace := modes.recorder():
            trace.note_rebinding(self, result)
        return result

    __iadd__, __isub__ = _in_place("add"), _in_place("subtract")
    __imul__, __itruediv__ = _in_place("multiply"), _in_place("divide")
    __ifloordiv__, __imod__ = _in_place("floor_divide"), _in_place("mod")
    __ipow__ = _in_place("power")


class TracedView(TracedArray):
    """A tensor's `data` or `grad`. It shows later writes to the tensor, and passes on its own."""

    __slots__ = ("_read", "_write")

    def __init__(self, read: Callable[[], Value], write: Callable[[Symbol], None]) -> None:
        self._read, self._write, self._is_group, self._follows_numpy = read, write, False, True

    @property
    def _values(self) -> tuple[Value, ...]:
        return (self._read(),)

    @_values.setter
    def _values(self, values: tuple[Value, ...]) -> None:
        self._write(Symbol(values))

    def __hash__(self) -> int:
        return id(self)

    def fill(self, value: Any) -> None:
        self._write(value)

    def __copy__(self) -> Self:
        return self.copy()

    def _updated(self, result: Symbol) -> Self:
        self._write(result)
        return self

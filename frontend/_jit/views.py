"""What `data` and `grad` give while a function is traced."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Self

from symgrad.ir.graph import Value
from symgrad.symbol import Symbol


def _in_place(operator: str) -> Callable[[TracedView, Any], TracedView]:
    def update(view: TracedView, other: Any) -> TracedView:
        view._write(view._apply(operator, view, other))
        return view

    return update


class TracedView(Symbol):
    """As a NumPy view does, it shows later writes to its tensor, and passes on its own."""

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

    __iadd__, __isub__ = _in_place("add"), _in_place("subtract")
    __imul__, __itruediv__ = _in_place("multiply"), _in_place("divide")
    __ifloordiv__, __imod__ = _in_place("floor_divide"), _in_place("mod")
    __ipow__ = _in_place("power")

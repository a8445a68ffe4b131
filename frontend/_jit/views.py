"""The symbol that stands for a tensor's `data` or `grad`, which code may write in place."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Self

from symgrad.ir.graph import Value
from symgrad.symbol import Symbol


class TracedView(Symbol):
    """It shows later writes to the tensor, and passes on its own."""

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
        """It changes in place even if it has no axes."""
        self._write(result)
        return self

"""Python's operators, for everything that stands for a tensor."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Self, TypeVar

_Tensor = TypeVar("_Tensor", bound="Operators")


def _unary(operator: str) -> Callable[[_Tensor], _Tensor]:
    return lambda self: self._apply(operator, self)


def _binary(operator: str) -> Callable[[_Tensor, Any], _Tensor]:
    return lambda self, other: self._apply(operator, self, other)


def _reflected(operator: str) -> Callable[[_Tensor, Any], _Tensor]:
    return lambda self, other: self._apply(operator, other, self)


class Operators:
    __slots__ = ()

    def _apply(self, operator: str, *operands: Any) -> Self:
        raise NotImplementedError

    __neg__, __pos__ = _unary("negative"), _unary("copy")
    __abs__, __invert__ = _unary("abs"), _unary("invert")
    __add__, __radd__ = _binary("add"), _reflected("add")
    __sub__, __rsub__ = _binary("subtract"), _reflected("subtract")
    __mul__, __rmul__ = _binary("multiply"), _reflected("multiply")
    __truediv__, __rtruediv__ = _binary("divide"), _reflected("divide")
    __floordiv__, __rfloordiv__ = _binary("floor_divide"), _reflected("floor_divide")
    __mod__, __rmod__ = _binary("mod"), _reflected("mod")
    __pow__, __rpow__ = _binary("power"), _reflected("power")
    __matmul__, __rmatmul__ = _binary("matmul"), _reflected("matmul")
    __and__, __rand__ = _binary("bitwise_and"), _reflected("bitwise_and")
    __or__, __ror__ = _binary("bitwise_or"), _reflected("bitwise_or")
    __xor__, __rxor__ = _binary("bitwise_xor"), _reflected("bitwise_xor")
    __lshift__, __rlshift__ = _binary("left_shift"), _reflected("left_shift")
    __rshift__, __rrshift__ = _binary("right_shift"), _reflected("right_shift")
    __lt__, __le__ = _binary("less"), _binary("less_equal")
    __gt__, __ge__ = _binary("greater"), _binary("greater_equal")


class Infix(Operators):
    """For the compiler's own values. `==` stays identity, since passes key their tables by them."""

    __slots__ = ()
    __array_ufunc__ = None  # makes `array + symbol` defer to us

    def __bool__(self) -> bool:
        raise TypeError("a value in a graph has no truth until it is computed: use where")

"""What `Symbol.shape` holds for a length that only a call will give: a stand-in for an `int`."""

from __future__ import annotations

import numbers
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from symgrad._expressions.expression import BUILDERS, Expression
from symgrad.eager import modes
from symgrad.ir.formulas import Axis, Formula, Term, with_parts
from symgrad.ir.graph import Value, toposort
from symgrad.ir.origin import user_frame
from symgrad.ir.types import Dim

_OPERATORS = {
    "+": "add",
    "-": "subtract",
    "*": "multiply",
    "/": "divide",
    "//": "floor_divide",
    "%": "mod",
    "**": "power",
}
_SIGNS = {getattr(np, name): sign for sign, name in _OPERATORS.items()}


def _terms(operand: Any) -> tuple[Term, ...] | None:
    if isinstance(operand, Length):
        return operand.formula.terms
    if isinstance(operand, numbers.Real):
        return (int(operand) if isinstance(operand, numbers.Integral) else float(operand),)
    return None


def _combined(sign: str, left: Any, right: Any) -> Any:
    """A length if both are lengths or numbers, and a symbol if one is a tensor."""
    first, second = _terms(left), _terms(right)
    if first and second:
        if sign == "**" and isinstance(second[-1], int) and second[-1] < 0:
            second = (float(second[-1]),)  # as Python gives a float
        return Length(Formula((*first, *second, sign)))
    if getattr(other := right if first else left, "_follows_numpy", False):
        return other._apply(_OPERATORS[sign], left, right)
    if isinstance(other, Expression | np.ndarray):
        return BUILDERS[_OPERATORS[sign]](left, right)
    return NotImplemented


def _arithmetic(sign: str) -> tuple[Callable[[Any, Any], Any], Callable[[Any, Any], Any]]:
    return lambda a, b: _combined(sign, a, b), lambda a, b: _combined(sign, b, a)


def _comparison(operator: str) -> Callable[[Any, Any], Any]:
    def compare(length: Length, other: Any) -> Any:
        is_operand = _terms(other) or isinstance(other, Expression | np.ndarray)
        return BUILDERS[operator](length, other) if is_operand else NotImplemented

    return compare


class Length:
    """A number that follows from the shapes of a call's arguments.

    It goes wherever an operator takes a Python number, and means the same. Arithmetic gives another
    `Length`, and a comparison gives a symbol. Python itself cannot count or branch by one.
    """

    def __init__(self, formula: Formula) -> None:
        self.formula = formula

    __add__, __radd__ = _arithmetic("+")
    __sub__, __rsub__ = _arithmetic("-")
    __mul__, __rmul__ = _arithmetic("*")
    __truediv__, __rtruediv__ = _arithmetic("/")
    __floordiv__, __rfloordiv__ = _arithmetic("//")
    __mod__, __rmod__ = _arithmetic("%")
    __pow__, __rpow__ = _arithmetic("**")
    __lt__, __le__ = _comparison("less"), _comparison("less_equal")
    __gt__, __ge__ = _comparison("greater"), _comparison("greater_equal")
    __eq__, __ne__ = _comparison("equal"), _comparison("not_equal")

    def __hash__(self) -> int:
        return hash(self.formula)

    def __neg__(self) -> Any:
        return self * -1

    def __pos__(self) -> Length:
        return self

    def __abs__(self) -> Any:
        return BUILDERS["abs"](self)

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __floor__(self) -> Any:
        *operands, last = self.formula.terms
        if last == "/" and not (quotient := Formula((*operands, "//"))).is_float:
            return Length(quotient)
        return self.__index__() if self.formula.is_float else self

    def __ceil__(self) -> Any:
        *operands, last = self.formula.terms
        if last == "/":
            return -Length(Formula((*operands, -1, "*", "/"))).__floor__()
        return self.__floor__()

    def __index__(self) -> NoReturn:
        raise TypeError(
            f"the length {self._text()} is not known until the function is called, so Python cannot"
            " use it as a number. Give it to the operators of sym instead: sym.arange or sym.scan"
            " for range, sym.cond or sym.where for if, // for int, ** 0.5 for math.sqrt, and"
            " sym.constant(array) to slice an array by it"
        )

    __int__ = __float__ = __round__ = __index__

    def __bool__(self) -> bool:
        self.__index__()

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        if (
            method != "__call__"
            or options
            or (ufunc.__name__ not in BUILDERS and ufunc not in _SIGNS)
        ):
            return NotImplemented
        operands = tuple(x[()] if isinstance(x, np.ndarray) and not x.ndim else x for x in operands)
        if ufunc in _SIGNS:
            return _combined(_SIGNS[ufunc], *operands)
        return self**0.5 if ufunc is np.sqrt else BUILDERS[ufunc.__name__](*operands)

    def _text(self) -> str:
        return self.formula.text(lambda leaf: f"{leaf.source.node.name}.shape[{leaf.axis}]")

    def __repr__(self) -> str:
        return f"<Length {self._text()}>"

    def __reduce__(self) -> tuple[Any, ...]:
        # With producers saved first, pickle never recurses deeply.
        nodes = toposort(leaf.source for leaf in self.formula.axes)
        return _restore, (sorted(nodes, key=lambda node: node.serial), self.formula)


def _is_asked_under_jit(depth: int) -> bool:
    """Whether a jitted function's own code is running, `depth` frames above the caller."""
    return modes.recorder() is not None and user_frame()[1] == depth + 2


class _AxisLength(Length):
    """An entry of a shape. So that shapes compare, `==` goes by its name, or `None`.

    A jitted function is written for arrays, so there it goes by the value unless the names agree.
    """

    dim: str | None = None

    def _is_compared_by_value(self, other: Any) -> bool:
        if isinstance(other, Expression) or type(other) is Length:
            return True
        if not _is_asked_under_jit(depth=2):
            return False
        if isinstance(other, _AxisLength):
            return self.formula != other.formula and (self.dim is None or self.dim != other.dim)
        return isinstance(other, numbers.Real)

    def __eq__(self, other: Any) -> Any:
        if self._is_compared_by_value(other):
            return super().__eq__(other)
        return self.dim == (other.dim if isinstance(other, _AxisLength) else other)

    def __ne__(self, other: Any) -> Any:
        if self._is_compared_by_value(other):
            return super().__ne__(other)
        return self.dim != (other.dim if isinstance(other, _AxisLength) else other)

    def __hash__(self) -> int:
        return hash(self.dim)

    def __bool__(self) -> bool:
        return super().__bool__() if _is_asked_under_jit(depth=1) else bool(self.dim)

    def __repr__(self) -> str:
        return repr(self.dim)

    def __reduce__(self) -> tuple[Any, ...]:
        restore, arguments = super().__reduce__()
        return restore, (*arguments, True, self.dim)


class _NamedLength(_AxisLength, str):
    dim: str

    def __new__(cls, formula: Formula, name: str) -> _NamedLength:
        return str.__new__(cls, name)

    def __init__(self, formula: Formula, name: str) -> None:
        self.formula, self.dim = formula, name

    def __add__(self, other: Any) -> Any:
        is_text = isinstance(other, str) and not isinstance(other, Length)
        return self.dim + other if is_text else _combined("+", self, other)

    def _text(self) -> str:
        return repr(self.dim)


def _restore(nodes: Any, formula: Formula, is_axis: bool = False, dim: Dim = None) -> Any:
    return length_of(*formula.axes[0], dim) if is_axis else Length(formula)


def length_of(value: Value, axis: int, dim: Dim = None) -> Any:
    """The length of an axis, of which `dim` is known."""
    if isinstance(dim, int):
        return dim
    formula = Formula((Axis(value, axis),))
    return _AxisLength(formula) if dim is None else _NamedLength(formula, dim)


def as_formulas(attribute: Any) -> Any:
    return with_parts(attribute, Length, lambda length: length.formula)


def as_dims(shape: Any) -> Any:
    """A shape as a declaration takes it: a length leaves only its name, if it has one."""
    return with_parts(shape, Length, lambda length: getattr(length, "dim", None))

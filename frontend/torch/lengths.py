"""torch's symbolic numbers, which are SymPy expressions, as formulas over open lengths."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import sympy

from symgrad import sym

_FUNCTIONS: dict[str, Callable[[Any, Any], Any] | Callable[[Any], Any]] = {
    "Add": operator.add,
    "Mul": operator.mul,
    "Pow": operator.pow,
    "PowByNatural": operator.pow,
    "FloatPow": operator.pow,
    "FloorDiv": operator.floordiv,
    "CleanDiv": operator.floordiv,
    "Mod": operator.mod,
    "PythonMod": operator.mod,
    "IntTrueDiv": operator.truediv,
    "FloatTrueDiv": operator.truediv,
    "ToFloat": lambda n: n * 1.0,
    "OpaqueUnaryFn_sqrt": lambda n: n**0.5,
    "Equality": sym.equal,
    "Unequality": sym.not_equal,
    "LessThan": sym.less_equal,
    "StrictLessThan": sym.less,
    "GreaterThan": sym.greater_equal,
    "StrictGreaterThan": sym.greater,
    "And": sym.logical_and,
    "Or": sym.logical_or,
    "Not": sym.logical_not,
    "Max": sym.maximum,
    "Min": sym.minimum,
    "Identity": lambda n: n,
}
_EXACT_DENOMINATOR = 2**16  # up to which a float times a length is not rounded


def evaluated(expression: Any, lookup: Callable[[Any], Any]) -> Any:
    """A number, a `Length` or a scalar symbol.

    `lookup` gives the same for each SymPy symbol, and is asked for what no formula can express.
    """
    if expression.is_Symbol:
        return lookup(expression)
    if not expression.free_symbols:
        kind = int if expression.is_integer else float if expression.is_number else bool
        return kind(expression)
    name, value = type(expression).__name__, functools.partial(evaluated, lookup=lookup)
    if name in ("FloorToInt", "CeilToInt", "TruncToInt") and (ratio := _ratio(*expression.args)):
        above, below = map(value, ratio)
        if name == "CeilToInt":
            return -(-above // below)
        if name == "FloorToInt" or all(part.is_nonnegative for part in ratio):
            return above // below
    if name in ("Min", "Max") and (offset := _offset(expression.args)) is not None:
        lengths = [value(operand + offset) for operand in expression.args]
        return functools.reduce(_least if name == "Min" else _greatest, lengths) - value(offset)
    if name not in _FUNCTIONS:
        return lookup(expression)
    function: Any = _FUNCTIONS[name]
    operands = [*map(value, expression.args)]
    return functools.reduce(function, operands) if operands[1:] else function(*operands)


def _ratio(expression: Any) -> tuple[Any, Any] | None:
    """A float expression as two whole ones, if rounding cannot take it past a whole number."""
    name = type(expression).__name__
    if name == "IntTrueDiv":
        return (*expression.args,)
    if name == "FloatTrueDiv":
        above, below = map(_product, expression.args)
        return above and below and (above[0] * below[1], above[1] * below[0])
    return _product(expression)


def _product(expression: Any) -> tuple[Any, Any] | None:
    """A product of lengths and short binary fractions, as a numerator and a denominator."""
    above = below = sympy.S.One
    for factor in sympy.Mul.make_args(expression):
        if factor.is_Number and (fraction := sympy.Rational(factor)).q <= _EXACT_DENOMINATOR:
            above, below = above * fraction.p, below * fraction.q
        elif factor.is_integer or type(factor).__name__ == "ToFloat":
            above *= factor if factor.is_integer else factor.args[0]
        else:
            return None
    return above, below


def _offset(operands: Sequence[Any]) -> Any:
    """What to add to whole numbers so that none is negative, if their terms' signs tell."""
    terms = [term for operand in operands for term in sympy.Add.make_args(operand)]
    if not all(term.is_integer and (term.is_nonnegative or term.is_nonpositive) for term in terms):
        return None
    return -sympy.Add(*(term for term in terms if not term.is_nonnegative))


def _least(a: Any, b: Any) -> Any:
    """Formulas have no minimum, but the length of a slice is one."""
    return sym.zeros((a,), "bool")[:b].shape[0]


def _greatest(a: Any, b: Any) -> Any:
    return a + b - _least(a, b)

"""torch's symbolic numbers, which are SymPy expressions, as formulas over open lengths."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

from symgrad import sym
from symgrad.torch.aten import Unsupported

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
    "FloorToInt": math.floor,
    "CeilToInt": math.ceil,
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
}


def evaluated(expression: Any, lookup: Callable[[Any], Any]) -> Any:
    """A number, a `Length` or a scalar symbol. `lookup` gives the same for each SymPy symbol."""
    if expression.is_Symbol:
        return lookup(expression)
    if not expression.free_symbols:
        kind = int if expression.is_integer else float if expression.is_number else bool
        return kind(expression)
    if (function := _FUNCTIONS.get(type(expression).__name__)) is None:
        raise Unsupported(f"with the length {expression}")
    operands = [evaluated(operand, lookup) for operand in expression.args]
    apply: Any = function
    return functools.reduce(apply, operands) if operands[1:] else apply(*operands)

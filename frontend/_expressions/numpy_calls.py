"""NumPy's functions as operators, for the forms of call in which the two mean the same."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from symgrad._expressions.expression import BUILDERS, Expression
from symgrad.ir.registry import OPERATORS

_UFUNC_NAMES = {"absolute": "abs", "fabs": "abs", "positive": "copy", "rint": "round"}

Apply = Callable[..., Any]


def _reduction(name: str) -> Apply:
    return lambda op, a, axis=None, *, keepdims=False: op(name, a, axis, keepdims)


def _spread(name: str) -> Apply:
    return lambda op, a, axis=None, *, ddof=0, keepdims=False: op(name, a, axis, keepdims, ddof)


def _concatenate(op: Apply, arrays: Sequence[Any], axis: int | None = 0) -> Any:
    if axis is None:
        arrays, axis = [np.reshape(array, -1) for array in arrays], 0
    return op("concatenate", *arrays, axis=axis)


# Each takes an `_apply` method, and then those of NumPy's arguments that it supports.
_FUNCTIONS: dict[Any, Apply] = {
    **{getattr(np, name): _reduction(name) for name in ("sum", "mean", "prod", "max", "min")},
    np.var: _spread("var"),
    np.std: _spread("std"),
    np.concatenate: _concatenate,
    np.stack: lambda op, arrays, axis=0: op("stack", *arrays, axis=axis),
    np.dot: lambda op, a, b: op("dot", a, b),
    np.where: lambda op, condition, x, y: op("where", condition, x, y),
    np.clip: lambda op, a, a_min=None, a_max=None: op("clip", a, a_min, a_max),
    np.reshape: lambda op, a, shape: op("reshape", a, shape),
    np.ravel: lambda op, a: op("reshape", a, -1),
    np.transpose: lambda op, a, axes=None: op("transpose", a, axes or ()),
    np.squeeze: lambda op, a, axis=None: op("squeeze", a, axis),
    np.cumsum: lambda op, a, axis=None: op("cumsum", a, axis),
    np.linalg.norm: lambda op, x, ord=None, axis=None, keepdims=False: op(
        "norm", x, ord, axis, keepdims
    ),
}


def as_operator(
    operand: Expression, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Expression | None:
    """Applies the operator that is equivalent to a NumPy call, or returns `None` if none is.

    `operand` is a symbol or a tensor among the arguments.
    """
    if isinstance(function, np.ufunc):
        name = _UFUNC_NAMES.get(function.__name__, function.__name__)
        is_known = name in OPERATORS and getattr(np, function.__name__, None) is function
        return operand._apply(name, *args) if is_known and not kwargs else None
    try:
        bound = inspect.signature(_FUNCTIONS[function]).bind(operand._apply, *args, **kwargs)
    except (KeyError, TypeError):
        return None
    result: Expression = _FUNCTIONS[function](*bound.args, **bound.kwargs)
    return result


def refusal(function: str, reason: str) -> TypeError:
    instead = f"sym.{function}" if function in BUILDERS else "the operators of sym"
    return TypeError(f"NumPy's {function} {reason}: use {instead}")

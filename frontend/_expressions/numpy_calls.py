"""Sends NumPy's own functions and ufuncs to those of their names in `symgrad.numpy`."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from symgrad._expressions.methods import namespace, with_rules_of

by_sym_rules = ContextVar("by_sym_rules", default=False)
"""Set while a function that is one operator is to convert its operands as that operator does.

NumPy reports `array * x` as a call of `np.multiply`, and that must agree with `x * array`. So
unless an operand follows NumPy, its ufuncs keep a float32 model in float32, and so do these:
"""
_ONE_OPERATOR = {
    *(np.sum, np.prod, np.max, np.min, np.mean, np.var, np.std, np.cumsum, np.dot, np.linalg.norm),
    *(np.where, np.clip, np.concatenate, np.stack, np.reshape, np.ravel, np.squeeze, np.transpose),
}
_UPDATES = {name: name for name in ("add", "subtract", "multiply")}
_UPDATES |= {"minimum": "min", "maximum": "max"}
_REDUCTIONS: dict[tuple[str, str], Any] = {
    ("add", "reduce"): np.sum,
    ("add", "accumulate"): np.cumsum,
    ("multiply", "reduce"): np.prod,
    ("multiply", "accumulate"): np.cumprod,
    ("minimum", "reduce"): np.min,
    ("maximum", "reduce"): np.max,
}


def dispatch(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], otherwise: str) -> Any:
    """Calls our counterpart of a NumPy function. `otherwise` says what is wrong if none fits."""
    if (found := _counterpart(function)) is None:
        raise refusal(function.__name__, otherwise)
    counterpart, signature = found
    kwargs = {name: x for name, x in kwargs.items() if not (name == "out" and x is None)}
    try:
        signature.bind(*args, **kwargs)
    except TypeError as problem:
        raise refusal(function.__name__, f"{otherwise} in this call ({problem})") from None
    if _follow_numpy([*args, *kwargs.values()]):
        return counterpart(*args, **kwargs)
    token = by_sym_rules.set(isinstance(function, np.ufunc) or function in _ONE_OPERATOR)
    try:
        return with_rules_of(None, counterpart(*args, **kwargs))
    finally:
        by_sym_rules.reset(token)


def dispatch_ufunc(
    ufunc: np.ufunc,
    method: str,
    operands: Sequence[Any],
    options: Mapping[str, Any],
    otherwise: str,
) -> Any:
    """As `dispatch`, for a ufunc or one of its methods, such as `np.add.at`."""
    options, name = dict(options), ufunc.__name__
    if len(out := options.get("out", ())) == 1 and _follow_numpy(out) and "where" not in options:
        del options["out"]
        result = dispatch_ufunc(ufunc, method, operands, options, otherwise)
        out[0][...] = result
        return out[0]
    if method == "__call__":
        return dispatch(ufunc, operands, options, otherwise)
    if method == "outer":
        first, second = operands
        first = np.expand_dims(first, tuple(range(-np.ndim(second), 0)))
        return dispatch(ufunc, (first, second), options, otherwise)
    if method == "at" and name in _UPDATES and _follow_numpy(operands[0]):
        x, key, values = operands
        x[...] = getattr(x.at[key], _UPDATES[name])(values)
        return None
    if (function := _REDUCTIONS.get((name, method))) is None:
        raise refusal(f"{name}.{method}", otherwise)
    return dispatch(function, operands, {"axis": 0, **options}, otherwise)


def _follow_numpy(given: Any) -> bool:
    if isinstance(given, list | tuple):
        return any(map(_follow_numpy, given))
    return bool(getattr(given, "_follows_numpy", False))


@functools.cache
def _counterpart(function: Any) -> tuple[Callable[..., Any], inspect.Signature] | None:
    name, ours = function.__name__, namespace()
    homes = [(np, ours), *((getattr(np, x), getattr(ours, x, None)) for x in ("linalg", "fft"))]
    special = sys.modules.get("scipy.special")  # whose ufuncs come here as NumPy's do
    if special and vars(special).get(name) is function:
        homes.append((special, ours.special))
    for theirs, home in homes:
        if vars(theirs).get(name) is function and (found := getattr(home, name, None)):
            return found, inspect.signature(found)
    return None


def refusal(function: str, reason: str) -> TypeError:
    return TypeError(f"NumPy's {function} {reason}: use the functions of symgrad.numpy")

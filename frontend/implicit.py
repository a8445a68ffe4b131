"""Roots and fixed points, whose derivatives come from their equations and not from a solver."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable
from typing import Any

import numpy as np

from symgrad._expressions.control import matching, misuse, stand_in
from symgrad._expressions.pytrees import PyTree
from symgrad.eager.tracing import also_on_tensors
from symgrad.ir.body import Body, Trace
from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Value
from symgrad.ir.ops.conversion import cast
from symgrad.ir.ops.linalg import OnError
from symgrad.ir.ops.sources import constant, weakly_typed
from symgrad.passes.control import root as _root

Function = Callable[[Any], Any]
Solver = Callable[[Function, Any], Any]


@also_on_tensors("root", is_control_flow=True)
def root(
    fn: Function,
    init: Any,
    solver: Solver | None = None,
    *,
    tolerance: float | None = None,
    max_iterations: int | None = None,
    on_error: OnError = "raise",
) -> Any:
    """Solves `fn(x) == 0`, by default by Newton's method.

    The outer symbols that `fn` uses get derivatives of every order from the equation. `init` and
    `solver` get none.

    Args:
        fn: A function from `x` to a pytree of the same shapes.
        init: The first guess, a pytree of floats.
        solver: If given, `solver(fn, init)` finds `x` instead.
        tolerance: The search ends at a step of this times the largest element of `x`.
        max_iterations: The most steps that it may take, by default 100.
        on_error: What a search that needs more does: `"raise"` a `ValueError`, or give `"nan"`.

    Returns:
        `x`, in the form of `init`.

    Example:
        >>> a = sg.Tensor(4.0)
        >>> x = sg.root(lambda x: x * x - a, sg.Tensor(1.0))
        >>> round(float(x), 6), round(float(sg.grad(x, a)), 6)
        (2.0, 0.25)
    """
    options = {"tolerance": tolerance, "max_iterations": max_iterations, "on_error": on_error}
    return _solution("root", fn, init, solver, "newton", **options)


@also_on_tensors("fixed_point", is_control_flow=True)
def fixed_point(
    fn: Function,
    init: Any,
    solver: Solver | None = None,
    *,
    tolerance: float | None = None,
    max_iterations: int | None = None,
    on_error: OnError = "raise",
) -> Any:
    """Solves `fn(x) == x`, by default by applying `fn` repeatedly.

    Derivatives come from the equation, as for `root`.

    Args:
        fn: A function from `x` to a pytree of the same shapes.
        init: The first guess, a pytree of floats.
        solver: If given, `solver(fn, init)` finds `x` instead.
        tolerance: The search ends at a step of this times the largest element of `x`.
        max_iterations: The most steps that it may take, by default 10,000.
        on_error: What a search that needs more does: `"raise"` a `ValueError`, or give `"nan"`.

    Returns:
        `x`, in the form of `init`.

    Example:
        >>> round(float(sg.fixed_point(sym.cos, sg.Tensor(1.0))), 3)
        0.739
    """
    options = {"tolerance": tolerance, "max_iterations": max_iterations, "on_error": on_error}
    return _solution("fixed_point", fn, init, solver, "iteration", **options)


def _solution(
    name: str, fn: Function, init: Any, solver: Solver | None, method: _root.Method, **options: Any
) -> Any:
    for option, kind in ("tolerance", numbers.Real), ("max_iterations", numbers.Integral):
        if (given := options[option]) is not None:
            if solver is not None:
                raise misuse(name, f"{option} is for the built-in solver, and `solver` replaces it")
            if not isinstance(given, kind) or not 0 < float(given) < math.inf:
                raise misuse(name, f"{option} must be a positive number, not {given!r}")
    form, guesses = PyTree.of(init)
    if not guesses:
        raise misuse(name, "needs at least one unknown")

    def like_init(function: str, returned: Any) -> list[Value]:
        found, values = PyTree.of(returned)
        if str(found) != str(form):
            raise misuse(name, f"init is {form}, but {function} gives {found}")
        return values

    if solver is not None:
        guesses = like_init("solver", solver(fn, init))
    guesses = [*map(_as_float, guesses)]
    trace, unknowns = Trace(), tuple(map(stand_in, guesses))
    results = matching(name, "result", like_init("fn", fn(form.build(unknowns))), unknowns)
    if method == "iteration":
        results = [y - x for x, y in zip(unknowns, results, strict=True)]
    (body,), outer, stateful = trace.close(Body(unknowns, (*results,)))
    if stateful:
        raise misuse(name, "fn cannot draw random numbers or change state")
    attrs = {"bodies": (body,), "count": len(guesses), "method": "given" if solver else method}
    return form.build(_root.root.outputs(*guesses, *outer, **attrs, **options))


def _as_float(guess: Value) -> Value:
    """A start of 1 means 1.0."""
    if guess.literal is None or guess.dtype.is_float:
        return guess
    if guess.constant_value is None:  # a number that a call gives
        return weakly_typed(cast(guess, DType.float64))
    return constant(np.asarray(guess.constant_value, float))

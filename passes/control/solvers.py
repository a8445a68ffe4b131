"""Solvers for `f(x) = 0`, written as graphs over one vector. None is ever differentiated."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from symgrad.ir.body import Body, Trace, placeholder
from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Value
from symgrad.ir.ops.arithmetic import maximum, minimum
from symgrad.ir.ops.axes import basis
from symgrad.ir.ops.conversion import ensure_like, zeros, zeros_like
from symgrad.ir.ops.linalg import solve
from symgrad.ir.ops.logic import equal, isfinite, where
from symgrad.ir.ops.overwriting import scatter_set
from symgrad.ir.ops.products import matmul
from symgrad.ir.ops.reductions import reduce_max, reduce_sum
from symgrad.ir.ops.sources import constant
from symgrad.ir.ops.special import sqrt
from symgrad.ir.ops.views import reshape_to, transpose
from symgrad.ir.sizes import typical
from symgrad.passes.control.vmap import vmap
from symgrad.passes.control.while_loop import while_loop
from symgrad.passes.forward import tangents

Function = Callable[[Value], Value]

LARGEST_DENSE = 512
"""With more unknowns than this, no Jacobian is formed."""
_DIRECTIONS = 24  # that the matrix-free solver remembers
_MOST_PRODUCTS = 20_000
_SHORTEST_STEP = 2.0**-30


class Outcome(NamedTuple):
    solution: Value
    converged: Value


def iterate(f: Function, start: Value, tolerance: float | None, most: int | None) -> Outcome:
    """Repeats `x += f(x)`."""

    def step(x: Value, is_small: Callable[[Value], Value]) -> Outcome:
        change = f(x)
        return Outcome(x + change, is_small(change))

    return _until_converged(step, start, tolerance or _epsilon(start) ** 0.75, most or 10_000)


def newton(f: Function, start: Value, tolerance: float | None, most: int | None) -> Outcome:
    """Newton's method, which halves each step until the residual falls."""

    def step(x: Value, is_small: Callable[[Value], Value]) -> Outcome:
        change, is_solved = newton_step(f, x)
        converged, before = is_solved & is_small(change), _largest(f(x))

        def overshoots(share: Value) -> Value:
            return ~(converged | (_largest(f(x + share * change)) < before)) & (
                share > _SHORTEST_STEP
            )

        (share,) = _while(overshoots, lambda share: [share / 2], [constant(1, x.dtype)])
        return Outcome(x + share * change, converged)

    # The error after a step is about the square of its length.
    return _until_converged(step, start, tolerance or _epsilon(start) ** 0.5, most or 100)


def newton_step(f: Function, x: Value) -> Outcome:
    """The change that would bring `f` to zero if it were linear."""

    def product(direction: Value) -> Value:
        at = ensure_like(x, x)  # a node of its own, in case `f` also captures `x`
        return tangents([f(at)], [at], [direction], boundary={at})[0]

    target = -f(x)
    if typical(x.size) > LARGEST_DENSE:
        change, is_solved = _minimal_residual(product, target)
    else:
        trace, unit = Trace(), placeholder(x.type)
        (body,), outer, _ = trace.close(Body((unit,), (product(unit),)))
        jacobian = transpose(vmap(basis(x), *outer, bodies=(body,), mapped=1))
        change = solve(jacobian, target, on_error="nan")
        is_solved = isfinite(_largest(change))
    is_root = equal(_largest(target), 0)  # whatever the Jacobian is
    return Outcome(where(is_root, 0, change), is_root | is_solved)


def _minimal_residual(product: Function, target: Value) -> Outcome:
    """Solves `product(x) = target` by truncated GMRES, in its adaptive simpler form.

    It keeps a few search directions whose products are orthonormal. The next one is the residual,
    or else the last product if the residual hardly fell, which avoids a breakdown.
    """
    scale, epsilon = _largest(target), _epsilon(target)
    unit = target / scale  # so that no square overflows

    def is_open(count: Value, x: Value, residual: Value, *_: Value) -> Value:
        return (_norm(residual) > 8 * epsilon * _norm(unit)) & (count < _MOST_PRODUCTS)

    def step(
        count: Value, x: Value, residual: Value, p: Value, ps: Value, qs: Value
    ) -> list[Value]:
        q = product(p)
        for _ in range(2):  # once would lose orthogonality
            overlaps = matmul(qs, q)
            p, q = p - matmul(overlaps, ps), q - matmul(overlaps, qs)
        p, q = p / _norm(q), q / _norm(q)
        length = _dot(q, residual)
        rest, slot = residual - length * q, reshape_to(count % _DIRECTIONS, (1, 1))
        following = where(_norm(rest) < 0.9 * _norm(residual), rest, q)
        kept = (
            scatter_set(rows, slot, reshape_to(v, (1, v.size)), 0) for rows, v in ((ps, p), (qs, q))
        )
        return [count + 1, x + length * p, rest, following, *kept]

    none = zeros((_DIRECTIONS, target.size), target.dtype)
    x = _while(is_open, step, [_no_steps(), zeros_like(unit), unit, unit, none, none])[1]
    return Outcome(x * scale, _norm(product(x) - unit) <= epsilon**0.5 * _norm(unit))


def _until_converged(
    step: Callable[[Value, Callable[[Value], Value]], Outcome],
    start: Value,
    tolerance: float,
    most: int,
) -> Outcome:
    def is_open(count: Value, x: Value, converged: Value, peak: Value) -> Value:
        return ~converged & (count < most) & isfinite(_largest(x))

    def advance(count: Value, x: Value, converged: Value, peak: Value) -> list[Value]:
        # A solution of 0 has no scale, so the largest iterate, up to 1, stands in for it.
        scale = maximum(_largest(x), minimum(peak, 1))
        outcome = step(x, lambda change: _largest(change) <= tolerance * scale)
        return [count + 1, *outcome, maximum(peak, _largest(x))]

    state = [_no_steps(), start, constant(False, DType.bool), _largest(start)]
    return Outcome(*_while(is_open, advance, state)[1:3])


def _while(
    test: Callable[..., Value], step: Callable[..., Sequence[Value]], state: Sequence[Value]
) -> Sequence[Value]:
    """`while_loop`, for functions that use outer values."""
    trace, carried = Trace(), tuple(placeholder(value.type) for value in state)
    functions = Body(carried, (test(*carried),)), Body(carried, (*step(*carried),))
    bodies, outer, _ = trace.close(*functions)
    return while_loop.outputs(*state, *outer, bodies=(*bodies,), carries=len(state))


def _no_steps() -> Value:
    return constant(0, DType.int64)


def _epsilon(like: Value) -> float:
    return float(np.finfo(like.dtype.numpy).eps)


def _largest(vector: Value) -> Value:
    return reshape_to(reduce_max(abs(vector), [0]), ())


def _dot(first: Value, second: Value) -> Value:
    return reshape_to(reduce_sum(first * second, [0]), ())


def _norm(vector: Value) -> Value:
    return sqrt(_dot(vector, vector))

"""`root`: a solution of `f(x, p) = 0`, differentiated by the implicit function theorem.

Its gradient is `-(df/dp)' u`, where `(df/dx)' u = g`. That linear system is a `root` in its turn,
so every order follows, and no solver is ever differentiated.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from symgrad.ir.body import body_of
from symgrad.ir.constraints import TypeMismatch, Typing
from symgrad.ir.graph import Node, Value
from symgrad.ir.op import composition
from symgrad.ir.ops.checks import checked
from symgrad.ir.ops.conversion import cast, zeros_like
from symgrad.ir.ops.linalg import OnError
from symgrad.ir.ops.logic import where
from symgrad.ir.ops.parts import complex_, parts
from symgrad.ir.ops.views import concatenate, reshape_to, slice_axis
from symgrad.passes.control import solvers
from symgrad.passes.control.bodies import backward, floats, no_rule, relate, typed

Method = Literal["given", "newton", "iteration", "linear"]

_FAILURES = {
    "newton": "Newton's method found no root from this starting point",
    "iteration": "the iteration reached no fixed point",
    "linear": "the solution has no derivative: its equation's Jacobian is singular, or nearly",
}


def _root_types(t: Typing) -> None:
    relate((t.attrs["bodies"][0], [*t.inputs, *t.outputs]))
    if any(x.dtype and not x.dtype.is_float for x in t.outputs):
        raise TypeMismatch("the unknowns must be floats")


def _planes(values: Sequence[Value]) -> list[Value]:
    """The solvers are real, so a complex unknown is two."""
    return [plane for x in values for plane in (parts(x) if x.dtype.is_complex else [x])]


def _pullback(node: Node, cotangents: Mapping[int, Value], wrt: Sequence[int]) -> dict[int, Value]:
    unknowns, wanted = range(node.attrs["count"]), floats(node.inputs, wrt)
    at = [*node.outputs, *node.inputs[len(unknowns) :]]
    equation = typed(node.attrs["bodies"][0], [value.type for value in (*at, *node.outputs)])
    transposed = backward(equation, unknowns, unknowns)

    def residual(*operands: Value) -> list[Value]:
        u, g, rest = (operands[span] for span in (slice(n), slice(n, 2 * n), slice(2 * n, None)))
        return [product - seed for product, seed in zip(transposed(*u, *rest), g, strict=True)]

    n, zeros = len(unknowns), [*map(zeros_like, node.outputs)]
    operands = [*zeros, *(cotangents.get(index, zeros[index]) for index in unknowns), *at]
    bodies = (body_of([value.type for value in operands], residual),)
    options = {"method": "linear", "on_error": node.attrs["on_error"]}
    adjoints = root.outputs(*operands, bodies=bodies, count=n, **options)
    found = backward(equation, unknowns, wanted)(*(-u for u in adjoints), *at)
    return dict(zip(wanted, found, strict=True))


@composition(
    no_rule,
    _root_types,
    output_count=lambda attrs: attrs["count"],
    pullback=_pullback,
    takes_gradient=lambda attrs, index: index >= attrs["count"],
    public=False,
    takes_complex=True,
)
def root(
    *operands: Value,
    bodies: Any,
    count: int,
    method: Method,
    tolerance: float | None = None,
    max_iterations: int | None = None,
    on_error: OnError = "raise",
) -> Sequence[Value]:
    """Values for the first `count` operands at which the body gives zeros. It starts from them."""
    guesses, others = operands[:count], operands[count:]
    if method == "given" or not any(x.size for x in guesses):
        return guesses
    equation = typed(bodies[0], [value.type for value in (*operands, *guesses)])
    dtype = max((x.dtype.real.widened for x in guesses), key=lambda dtype: dtype.bits)
    planes = _planes(guesses)

    def joined(values: Sequence[Value]) -> Value:
        return concatenate([cast(reshape_to(x, (x.size,)), dtype) for x in _planes(values)], axis=0)

    def split(vector: Value) -> list[Value]:
        starts = itertools.accumulate((x.size for x in planes), initial=0)
        found = (
            cast(reshape_to(slice_axis(vector, 0, start, x.size), x.shape), x.dtype)
            for x, start in zip(planes, starts, strict=False)
        )
        return [
            complex_(next(found), next(found)) if x.dtype.is_complex else next(found)
            for x in guesses
        ]

    def f(vector: Value) -> Value:
        return joined(equation(*split(vector), *others))

    if method == "linear":  # its guesses are zeros
        solution, converged = solvers.newton_step(f, joined(guesses))
    else:
        solver = solvers.newton if method == "newton" else solvers.iterate
        solution, converged = solver(f, joined(guesses), tolerance, max_iterations)
    if on_error == "nan":
        return split(where(converged, solution, math.nan))
    return split(checked(solution, converged, _FAILURES[method]))

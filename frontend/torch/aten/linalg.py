"""Solvers and factorisations.

Most rules serve `convert` alone. The back end meets these operators in forms that also give
LAPACK's pivots and status codes, and leaves those to torch.
"""

from collections.abc import Callable
from typing import Any

from symgrad import sym
from symgrad.symbol import Symbol
from symgrad.torch.aten.rules import Result, rule, with_gradient_of

rule("linalg_inv")(lambda a: sym.inv(a))
rule("linalg_det")(lambda a: sym.det(a, on_error="nan"))
rule("linalg_slogdet")(lambda a: sym.slogdet(a, on_error="nan"))
rule("linalg_svdvals")(lambda a: sym.svdvals(a))
rule("linalg_matrix_exp")(lambda a: sym.expm(sym.cast(a, "float64")))  # squaring loses digits


def _transposed(a: Symbol) -> Symbol:
    return sym.swapaxes(a, -1, -2)


def _symmetric(a: Symbol) -> Symbol:
    """torch reads one triangle, but shares the gradient between the two."""
    return with_gradient_of(lambda: (a + _transposed(a)) / 2, a)


@rule("linalg_cholesky")
def _(a: Symbol, *, upper: bool) -> Symbol:
    a = _symmetric(a)
    return _transposed(sym.cholesky(_transposed(a))) if upper else sym.cholesky(a)


@rule("linalg_eigvalsh")
def _(a: Symbol, triangle: Any) -> Symbol:
    return sym.eigvalsh(_symmetric(a), triangle.upper())


def _on_either_side(solve: Callable[..., Symbol], a: Symbol, b: Symbol, left: bool) -> Symbol:
    return solve(a, b) if left else _transposed(solve(_transposed(a), _transposed(b)))


@rule("linalg_solve")
def _(a: Symbol, b: Symbol, *, left: bool, result: Result) -> Symbol:
    if len(result.sizes) < a.ndim:  # `b` is a batch of vectors
        return _on_either_side(sym.solve, a, b[..., None], left)[..., 0]
    return _on_either_side(sym.solve, a, b, left)


@rule("linalg_solve_triangular")
def _(a: Symbol, b: Symbol, *, upper: bool, left: bool, unitriangular: bool) -> Symbol:
    def solve(a: Symbol, b: Symbol) -> Symbol:
        return sym.solve_triangular(a, b, False, upper != left, unitriangular, on_error="nan")

    return _on_either_side(solve, a, b, left)

"""The pseudo-inverse, and least squares.

Args:
    rtol: Singular values that are at most this times the largest count as zero. By default it is
        the dtype's epsilon times the longer side.
    on_error: What a matrix that is not finite does: `'raise'` a `ValueError`, or give `'nan'`.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from symgrad.ir.constraints import TypeMismatch, Typing, same_dim
from symgrad.ir.dtype_rules import floats
from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Value
from symgrad.ir.op import composition
from symgrad.ir.ops.conversion import cast, full
from symgrad.ir.ops.eigen import as_row, repeated_singular_values, svd
from symgrad.ir.ops.factorisations import adjoint, corner, float_results, transposed, zero_or_nan
from symgrad.ir.ops.kinks import squared_magnitude
from symgrad.ir.ops.linalg import OnError
from symgrad.ir.ops.logic import equal, where
from symgrad.ir.ops.orthogonal_routines import per_matrix, shorter
from symgrad.ir.ops.parts import real
from symgrad.ir.ops.products import contract, matmul
from symgrad.ir.ops.reductions import reduce_sum
from symgrad.ir.ops.repeated_values import guarded
from symgrad.ir.ops.surrogate import straight_through
from symgrad.ir.ops.views import reshape_to, slice_axis
from symgrad.ir.shape_rules import broadcast_shapes, check_broadcasts
from symgrad.ir.sizes import greatest
from symgrad.ir.types import TensorType, is_known


class _Truncation(NamedTuple):
    """A thin SVD, with its values as a row, and which of them count."""

    u: Value
    values: Value
    vh: Value
    is_kept: Value

    @staticmethod
    def of(data: Value, rtol: Value | None, on_error: OnError) -> "_Truncation":
        u, values, vh = svd.outputs(data, False, on_error=on_error)
        values = as_row(values)
        largest = corner(values, 1, 1) if data.size else values
        if rtol is None:
            cutoff = largest * float(np.finfo(data.dtype.numpy).eps) * greatest(*data.shape[-2:])
        else:
            cutoff = largest * reshape_to(real(rtol), (*rtol.shape, 1, 1))
        return _Truncation(u, values, vh, (values > cutoff) & (values > 0))

    @property
    def reciprocals(self) -> Value:
        return where(self.is_kept, 1 / where(self.is_kept, self.values, 1), 0)

    def leakage(self, g: Value) -> Value:
        """The part of the gradient that is due to dropped values that are not zero."""
        # Where none is dropped, the NaN tangents of tied vectors must not reach the result.
        drops_any = ~slice_axis(self.is_kept, -1, self.values.shape[-1] - 1, 1)
        u, vh, inverse = where(drops_any, self.u, 0), where(drops_any, self.vh, 0), self.reciprocals
        is_tied = repeated_singular_values(u, self.values, vh) & ~self.is_kept
        values = guarded(self.values, self.values, is_tied, is_tangent=True)
        is_across = self.is_kept & ~transposed(self.is_kept)
        ratio = where(is_across, transposed(values) * inverse, 0)
        x = contract(contract(vh, g), u)
        even, odd = (x + adjoint(x)) / (1 - ratio), (x - adjoint(x)) / (1 + ratio)
        even, odd = (y * ratio * inverse * inverse / 2 for y in (even, odd))
        return contract(u, contract(even + adjoint(even) + odd - adjoint(odd), vh))


def _check_tolerance(t: Typing) -> None:
    if (data := t.inputs[0].shape) is not None and (rtol := t["rtol"].shape) is not None:
        check_broadcasts(rtol, data[:-2])


def _pinv_shape(t: Typing) -> None:
    per_matrix(lambda rows, columns, **_: [(columns, rows)])(t)
    _check_tolerance(t)


@composition(_pinv_shape, floats, takes_complex=True)
def pinv(data: Value, rtol: Value | None = None, *, on_error: OnError = "raise") -> Value:
    """The Moore-Penrose pseudo-inverse.

    Derivatives are those at constant rank, and are right where singular values repeat.

    Args:
        data: Matrices, (..., m, n).

    Returns:
        Their pseudo-inverses, (..., n, m).
    """
    factors = _Truncation.of(data, rtol, on_error)
    return contract(adjoint(factors.vh) * factors.reciprocals, adjoint(factors.u))


def _tall_gradient(g: Value, p: Value, a: Value) -> Value:
    """Golub and Pereyra's formula, arranged so that no product is a square of the long side."""
    turned = contract(p, adjoint(g))
    left = contract(adjoint(g), contract(p, adjoint(p)))
    inner = turned - contract(turned, contract(p, a)) - adjoint(turned)
    return left - contract(a, contract(p, left)) + contract(adjoint(p), inner)


@pinv.gradient_of("data", typed=True)
def _(g: Value, out: Value, data: Value, rtol: Value | None, on_error: OnError) -> Value | None:
    if data.size == 0:
        return None
    factors, is_bad = _Truncation.of(data, rtol, on_error), None
    if on_error == "nan":
        is_bad = ~equal(corner(out, 1, 1), corner(out, 1, 1))
        out, data, *finite = (where(is_bad, 0, x) for x in (out, data, *factors[:3]))
        factors = _Truncation(*finite, factors.is_kept)  # type: ignore[call-arg]
    if data.shape[-2] >= data.shape[-1]:
        gradient = _tall_gradient(g, out, data)
    else:
        gradient = adjoint(_tall_gradient(*map(adjoint, (g, out, data))))
    if rtol is not None:
        gradient += factors.leakage(g)
    return gradient if is_bad is None else where(is_bad, zero_or_nan(g, (-2, -1)), gradient)


def _lstsq_shapes(t: Typing) -> None:
    a, b, (solution, residuals, rank, values) = t["a"].shape, t["b"].shape, t.outputs
    if a is not None and len(a) < 2:
        raise TypeMismatch("a matrix needs two axes")
    if b == ():
        raise TypeMismatch("the right-hand side must be a vector or a matrix")
    if a is None or b is None:
        return
    _check_tolerance(t)
    (rows, *columns), batch = b[-2:], broadcast_shapes(a[:-2], b[:-2])
    rows, unknowns = same_dim(a[-2], rows), a[-1]
    count: Any = None
    if is_known(rows) and is_known(unknowns):
        count = [*columns, 1][0] if rows > unknowns else 0
    solution.unify_shape((*batch, unknowns, *columns))
    residuals.unify_shape((*batch, count))
    rank.unify_shape(a[:-2])
    values.unify_shape((*a[:-2], shorter(rows, unknowns)))


@composition(
    _lstsq_shapes,
    float_results("same", "real", "count", "real"),
    output_count=lambda attrs: 4,
    takes_complex=True,
)
def lstsq(
    a: Value,
    b: Value,
    rtol: Value | None = None,
    *,
    on_error: OnError = "raise",
    results: Sequence[TensorType],
) -> list[Value]:
    """Finds the `x` of least norm that minimises `norm(a @ x - b)`.

    Derivatives are as in `pinv`.

    Args:
        a: Matrices, (..., m, n).
        b: A vector (m,), or matrices (..., m, k). Leading axes broadcast.

    Returns:
        `(x, residuals, rank, s)`, with the squared residuals and the singular values of `a`. As in
        NumPy the residuals are empty unless `a` is tall, but a deficient rank keeps them.
    """
    columns = reshape_to(b, (*b.shape, 1)) if b.ndim == 1 else b
    u, values, vh, is_kept = _Truncation.of(a, rtol, on_error)
    # Applying the factors in turn is backward stable, which a product with `pinv` is not.
    scaled = where(transposed(is_kept), matmul(adjoint(u), columns) / transposed(values), 0)
    smooth = matmul(pinv(a, rtol, on_error=on_error), columns)
    x = straight_through(matmul(adjoint(vh), scaled), smooth)
    if a.shape[-2] > a.shape[-1]:
        residuals = reduce_sum(squared_magnitude(matmul(a, x) - columns), [x.ndim - 2])
    else:
        residuals = full(results[1].shape, 0, values.dtype)
    rank = reduce_sum(cast(is_kept, DType.int64), [a.ndim - 1])
    found = x, residuals, rank, values
    return [reshape_to(y, known.shape) for y, known in zip(found, results, strict=True)]

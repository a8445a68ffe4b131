"""The QR factorisation, and the completion of a basis."""

from collections.abc import Mapping, Sequence
from typing import Literal

from symgrad.ir.graph import Node, Value
from symgrad.ir.op import composition
from symgrad.ir.ops.complex_matrices import complex_qr, with_real_diagonal
from symgrad.ir.ops.conversion import full
from symgrad.ir.ops.factorisations import (
    adjoint,
    corner,
    diagonal_distance,
    diagonal_row,
    float_results,
    has_bad_pivot,
    identity,
    padded,
    zero_or_nan,
)
from symgrad.ir.ops.linalg import inv, solve_triangular
from symgrad.ir.ops.logic import equal, where
from symgrad.ir.ops.orthogonal_routines import householder_qr, per_matrix, qr_extents
from symgrad.ir.ops.parts import real
from symgrad.ir.ops.products import contract
from symgrad.ir.ops.sources import iota
from symgrad.ir.sizes import least
from symgrad.ir.types import Dim, Shape


def _extents(rows: Dim, columns: Dim, mode: str) -> list[Shape]:
    return [(rows, rows), (rows, columns)] if mode == "complete" else qr_extents(rows, columns)


def _through_completion(g: Value, thin: Value) -> Value:
    """What the cotangent of a complete `Q`'s later columns gives to its first ones, `thin`.

    With `W = I - thin` and `M` its top square, the reflections make `Q = I - W inv(M)ᴴ Wᴴ`. Where
    `M` is singular a reflection is left out, and the later columns are not continuous.
    """
    height, width = thin.shape[-2:]
    g, w = where(iota(height) >= width, g, 0), identity(thin.shape, thin.dtype) - thin
    top = corner(w, width, width)
    first = corner(inv(top, on_error="nan"), 1, 1)
    is_bad = ~equal(first, first)
    inverse = inv(where(is_bad, identity(top.shape, top.dtype), top), on_error="nan")
    left, right = contract(w, adjoint(inverse)), contract(w, inverse)
    across = contract(adjoint(g), left)
    gradient = contract(g, right) + across - padded(contract(adjoint(right), across), height, width)
    return where(is_bad, zero_or_nan(g, (-2, -1)), gradient)


def completed(thin: Value) -> Value:
    """Orthonormal columns, followed by as many more as make a square."""
    height, width = thin.shape[-2:]
    return where(iota(height) < width, padded(thin, height, height), qr(thin, "complete"))


def uncompleted(g: Value, thin: Value) -> Value:
    """The cotangent of `thin`, from that of `completed(thin)`."""
    signs = real(diagonal_row(qr.outputs(thin, "complete")[1]))
    return corner(g, *thin.shape[-2:]) + _through_completion(g, thin * signs) * signs


def _pullback(node: Node, cotangents: Mapping[int, Value], _: Sequence[int]) -> dict[int, Value]:
    """For a wide matrix, `Q` depends only on the leading square."""
    (data,), (height, width) = node.inputs, node.inputs[0].shape[-2:]
    if data.size == 0:
        return {}
    depth = least(height, width)
    q, r = corner(node.outputs[0], height, depth), corner(node.outputs[1], depth, depth)
    gq = corner(cotangents[0], height, depth) if 0 in cotangents else full(q.shape, 0, q.dtype)
    if 0 in cotangents and node.attrs["mode"] == "complete" and height > width:
        gq += _through_completion(cotangents[0], q)
    gr, beyond = full(r.shape, 0, r.dtype), None
    if 1 in cotangents:
        upper = where(diagonal_distance(depth, width) >= 0, corner(cotangents[1], depth, width), 0)
        gr = corner(upper, depth, depth)
        if width > height:
            beyond = where(iota(width) >= depth, upper, 0)
            gq += contract(data, adjoint(beyond))
    is_bad = has_bad_pivot(r)
    lost = zero_or_nan(gq, (-2, -1)) + zero_or_nan(gr, (-2, -1))
    q, r = (where(is_bad, identity(x.shape, x.dtype), x) for x in (q, r))
    inner = contract(gr, adjoint(r)) - contract(adjoint(q), gq)
    mirrored = where(diagonal_distance(depth) >= 0, inner, adjoint(inner))
    if data.dtype.is_complex:
        mirrored = with_real_diagonal(mirrored)
    solved = solve_triangular(r, adjoint(gq + contract(q, mirrored)), on_error="nan")
    gradient = padded(where(is_bad, lost, adjoint(solved)), height, width)
    return {0: gradient if beyond is None else gradient + contract(q, beyond)}


@composition(
    per_matrix(_extents),
    float_results("same", "same"),
    output_count=lambda attrs: 2,
    pullback=_pullback,
    takes_complex=True,
)
def qr(data: Value, mode: Literal["reduced", "complete"] = "reduced") -> tuple[Value, Value]:
    """The QR factorisation, with NumPy's signs.

    The gradient is NaN if the diagonal of `R` holds a zero.

    Args:
        data: Matrices, (..., m, n).
        mode: With `'reduced'`, `Q` has `min(m, n)` columns. With `'complete'` it is square.

    Returns:
        `(Q, R)`, where `Q @ R = data`. `Q` has orthonormal columns, and `R` is upper triangular.
    """
    *batch, height, width = data.shape
    depth = height if mode == "complete" else least(height, width)
    if data.size == 0:
        return identity((*batch, height, depth), data.dtype), full(
            (*batch, depth, width), 0, data.dtype
        )
    factorise = complex_qr if data.dtype.is_complex else householder_qr.outputs
    q, r = factorise(data, mode == "complete")
    return q, padded(r, depth, width)

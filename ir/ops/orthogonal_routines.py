"""The primitives of the orthogonal factorisations. Their users keep empty matrices from them.

None of them fails. One that iterates gives NaN throughout for a matrix that is not finite, or on
which it does not converge.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from symgrad.ir.constraints import Rule, TypeMismatch, Typing
from symgrad.ir.dtype_rules import same_dtype
from symgrad.ir.dtypes import Array
from symgrad.ir.graph import Attrs, Node
from symgrad.ir.ops.factorisations import is_tiny, learn_square
from symgrad.ir.primitives import Routine
from symgrad.ir.sizes import least, typicals
from symgrad.ir.types import Dim, Shape, is_known

PREFERENCE = 1 / 64
"""A vector's *leading* element is its largest, with a handicap that grows to this at its end.

So rounding does not decide between the equal elements of a symmetric problem's vector.
"""


def leading_weights(positions: Any, size: Any) -> Any:
    return 1 - positions * PREFERENCE / size


def shorter(rows: Dim, columns: Dim) -> Dim:
    if is_known(rows) and is_known(columns):
        return least(rows, columns)
    return rows if rows == columns else None


def per_matrix(derive: Callable[..., Sequence[Shape]], is_square: bool = False) -> Rule:
    """The outputs keep the leading axes, and end as `derive(rows, columns, **attrs)` lists."""

    def rule(t: Typing) -> None:
        if is_square:
            learn_square(t.inputs[0])
        if (shape := t.inputs[0].shape) is None:
            return
        if len(shape) < 2:
            raise TypeMismatch("a matrix needs two axes")
        for output, core in zip(t.outputs, derive(*shape[-2:], **t.attrs), strict=False):
            output.unify_shape((*shape[:-2], *core))

    return rule


spectrum_shapes = per_matrix(lambda n, _, **attrs: [(n,), (n, n), (n, n)], is_square=True)


def qr_extents(rows: Dim, columns: Dim, complete: bool = False) -> list[Shape]:
    depth = shorter(rows, columns)
    return [(rows, rows if complete else depth), (depth, columns)]


def _routine(
    shape: Rule, cost: float, output_count: Callable[[Attrs], int]
) -> Callable[[Callable[..., Any]], Routine]:
    def work(node: Node) -> float:
        short, long = sorted(typicals(node.inputs[0].shape[-2:]))
        return cost * short * long * (short + (20 if is_tiny(node.inputs[0]) else 100))

    facts: dict[str, Any] = {"differentiable": False, "public": False}
    return Routine(
        shape, same_dtype, core_rank=2, work=work, output_count=output_count, **facts
    ).define


def _or_nan(factorise: Callable[[Array], Sequence[Array]], data: Array) -> list[Array]:
    is_bad = np.asarray(~np.isfinite(data).all((-2, -1)))
    results = factorise(np.where(is_bad[..., None, None], 0, data))
    for result in results:
        result[is_bad] = np.nan
    return [*results]


def _orientations(columns: Array) -> Array:
    size = columns.shape[-2]
    weighted = columns * leading_weights(np.arange(size), size)[:, None]
    return np.where(weighted.max(-2) + weighted.min(-2) < 0, -1, 1)


@_routine(per_matrix(qr_extents), 3, lambda attrs: 2)
def householder_qr(data: Array, complete: bool = False) -> tuple[Array, Array]:
    """`Q`, which is square if `complete`, and the rows of `R` that need not be zero."""
    q, r = np.linalg.qr(data, "complete" if complete else "reduced")
    return q, r[..., : min(data.shape[-2:]), :]


@_routine(spectrum_shapes, 10, lambda attrs: 1 + attrs["vectors"])
def symmetric_eigen(data: Array, vectors: bool = True) -> list[Array]:
    """The ascending eigenvalues, from the lower triangle, and the vectors as columns.

    Each vector's leading element is positive.
    """
    if not vectors:
        return _or_nan(lambda x: [np.linalg.eigvalsh(x)], np.tril(data))
    values, basis = _or_nan(np.linalg.eigh, np.tril(data))
    return [values, basis * _orientations(basis)[..., None, :]]


@_routine(spectrum_shapes, 20, lambda attrs: 1 + 2 * attrs["vectors"])
def square_svd(data: Array, vectors: bool = True) -> list[Array]:
    """The descending singular values, `U` and `Vh`. The leading elements of `U` are positive."""
    if not vectors:
        return _or_nan(lambda x: [np.linalg.svdvals(x)], data)
    u, values, vh = _or_nan(np.linalg.svd, data)
    signs = _orientations(u)
    return [values, u * signs[..., None, :], vh * signs[..., None]]


@_routine(
    per_matrix(lambda n, _, **attrs: [(n,), (n,), (n, n), (n, n)], is_square=True),
    100,
    lambda attrs: 2 + 2 * attrs["vectors"],
)
def general_eigen(*parts: Array, vectors: bool = True) -> list[Array]:
    """Both parts of the sorted eigenvalues of a matrix of one part or two, and of vectors for them.

    The vectors are columns, of any length.
    """

    def factorise(data: Array) -> list[Array]:
        values, basis = np.linalg.eig(data)
        order = np.lexsort((values.imag, values.real))
        found = (
            np.take_along_axis(values, order, -1),
            np.take_along_axis(basis, order[..., None, :], -1),
        )
        return [np.array(part) for x in found[: 1 + vectors] for part in (x.real, x.imag)]

    return _or_nan(factorise, parts[0] + 1j * parts[1] if parts[1:] else parts[0])

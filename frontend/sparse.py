"""SciPy's sparse matrices as operands of `@`. Whoever has one has imported SciPy already."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import numpy as np

from symgrad._expressions.scipy_operands import is_sparse
from symgrad.eager import calls
from symgrad.eager.templates import is_weak
from symgrad.eager.tensor_base import is_tensor, leaf_over
from symgrad.ir.dtypes import Array, as_dtype
from symgrad.ir.graph import Value
from symgrad.ir.ops import products
from symgrad.ir.ops.length_arithmetic import counting_dtype
from symgrad.ir.ops.sources import constant
from symgrad.ir.ops.sparse_products import csr_matmul, sparse_matmul
from symgrad.runtime.storage import Storage

_Form = TypeVar("_Form")


def matmul(
    lhs: Any,
    rhs: Any,
    transpose_a: bool = False,
    transpose_b: bool = False,
    *,
    name: str | None = None,
) -> Any:
    if is_sparse(lhs) == is_sparse(rhs):
        return calls.apply(products.matmul, (lhs, rhs, transpose_a, transpose_b), {"name": name})
    if transpose_a or transpose_b:
        raise TypeError("matmul: with a sparse matrix, transpose the operands themselves, by .T")
    is_reflected = is_sparse(rhs)
    matrix, dense = (rhs, lhs) if is_reflected else (lhs, rhs)
    if matrix.ndim > 2:
        raise TypeError(f"matmul: a sparse operand has one or two axes, not {matrix.ndim}")
    shape = matrix.shape[::-1] if is_reflected else matrix.shape
    # `A.T` is a CSC view of a CSR matrix's arrays, and so shares its snapshot.
    is_flipped = matrix.format == "csc"
    stored = matrix.T if is_flipped else matrix
    stored = stored.tocsr() if stored.format in ("lil", "dok") else stored
    order = -1 if is_flipped != (is_reflected and matrix.ndim == 2) else 1
    if not calls.is_eager([dense]):
        *coordinates, values = _remembered(_constants, stored)
    elif _suits_compressed_rows(stored, dense, shape, is_reflected):
        forms = _remembered(_compressed, stored, dense.dtype)[::order]
        lists = [leaf_over(x, as_dtype(x.host().dtype)) for form in forms for x in form]
        columns = dense.T if is_reflected else dense
        product = calls.apply(csr_matmul, (columns, *lists), {"name": name}, "matmul")
        return product.T if is_reflected else product
    else:
        *coordinates, values = _entries(stored)
    operands = dense, *coordinates[::order], values, shape, is_reflected
    return calls.apply(sparse_matmul, operands, {"name": name}, "matmul")


def _suits_compressed_rows(matrix: Any, dense: Any, shape: Any, is_reflected: bool) -> bool:
    if not is_tensor(dense) or dense.dtype not in ("float32", "float64") or is_weak(dense):
        return False
    fits = dense.ndim in (1, 2) and dense.shape[-1 if is_reflected else 0] == shape[-1]
    return fits and matrix.ndim == 2 and matrix.nnz > 0 and matrix.dtype.kind in "biuf"


def _entries(matrix: Any) -> tuple[Array, Array, Array]:
    """The rows, columns and values. A vector is one row."""
    listed = matrix.tocoo()
    rows = listed.row if matrix.ndim == 2 else np.zeros_like(listed.col)
    return rows, listed.col, listed.data


def _constants(matrix: Any) -> tuple[Value | Array, ...]:
    return tuple(map(constant, _entries(matrix)))


def _compressed(matrix: Any, dtype: str) -> list[list[Storage]]:
    """The operands of `csr_matmul`: those of the matrix, and those of its transpose."""
    listed = matrix.tocoo(copy=True)
    listed.data = listed.data.astype(dtype, copy=False)  # before repeated integers are added up
    positions = counting_dtype(listed.nnz, *listed.shape).numpy
    return [
        [*(Storage(x.astype(positions)) for x in (csr.indptr[1:], csr.indices)), Storage(csr.data)]
        for csr in (listed.tocsr(), listed.T.tocsr())
    ]


class _Snapshot:
    """A matrix's bytes at some time, and the forms that were made of it then."""

    def __init__(self, parts: list[Any]) -> None:
        self.parts = [*map(bytearray, parts)]
        self.forms: dict[Hashable, Any] = {}


_SNAPSHOTS: dict[int, dict[Hashable, _Snapshot]] = {}
"""By the `id` of the array that owns a matrix's values, for as long as that lives."""


def _remembered(make: Callable[..., _Form], matrix: Any, *arguments: Hashable) -> _Form:
    """`make(matrix, *arguments)`, which is made again only if a byte of the matrix has changed.

    A loop of products then holds one copy of its matrix, and converts it once.
    """
    found = (getattr(matrix, name, None) for name in ("data", "indices", "indptr", "offsets"))
    arrays = [x for x in found if x is not None]
    if matrix.format == "coo":
        arrays += [matrix.row, matrix.col] if matrix.ndim == 2 else [matrix.col]
    owner = matrix.data.base if isinstance(matrix.data.base, np.ndarray) else matrix.data
    if (snapshots := _SNAPSHOTS.get(id(owner))) is None:
        snapshots = _SNAPSHOTS[id(owner)] = {}
        weakref.finalize(owner, _SNAPSHOTS.pop, id(owner), None)
    layout = matrix.format, matrix.shape, *((x.dtype, x.shape) for x in arrays)
    parts = [np.ascontiguousarray(x).reshape(-1).view(np.uint8).data for x in arrays]
    if (snapshot := snapshots.get(layout)) is None or snapshot.parts != parts:
        snapshot = _Snapshot(parts)
        snapshots.clear()
        snapshots[layout] = snapshot
    if (key := (make, *arguments)) not in snapshot.forms:
        snapshot.forms[key] = make(matrix, *arguments)
    form: _Form = snapshot.forms[key]
    return form


matmul.__doc__ = products.matmul.doc_for(
    matmul, "Either operand may be a SciPy sparse matrix or array, whose entries are read now."
)

BUILDERS: dict[str, Callable[..., Any]] = {"matmul": matmul}
"""What `sym` offers under this name."""

"""How `A @ x` reaches symgrad when `A` is one of SciPy's sparse matrices.

SciPy has no protocol for that. It calls `np.asanyarray(x)`, and defers to `x.__rmatmul__` only if
that gives a scalar of dtype `object`. So `__array__` has to know who is asking.
"""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from symgrad.ir.dtypes import Array

_PRODUCTS = "_matmul_dispatch", "_mul_dispatch"


def is_sparse(operand: Any) -> bool:
    return hasattr(operand, "tocoo") and sys.modules["scipy.sparse"].issparse(operand)


def multiplies_as_a_matrix(operand: Any) -> bool:
    """Whether `*` means `@` to it, as it does to SciPy's older classes."""
    return is_sparse(operand) and isinstance(operand, sys.modules["scipy.sparse"].spmatrix)


def stand_in_for_scipy(needs_gradient: Callable[[], bool]) -> Array | None:
    """What the calling `__array__` must return, if a sparse matrix's method has called that."""
    caller = sys._getframe(1).f_back
    if caller is None or not str(caller.f_globals.get("__name__")).startswith("scipy.sparse._"):
        return None
    method = caller.f_code.co_name
    if method in _PRODUCTS:
        return np.empty((), object)
    if method == "dot":  # which only asks whether this is an array, and then applies `@`
        return np.empty(0)
    if "multiply" in method and needs_gradient():
        raise TypeError(
            "a sparse matrix's entries are constants: write t * (A @ x) for (t * A) @ x, or for"
            " entries that are learned, sym.segment_sum(values * x[columns], rows, n)"
        )
    return None

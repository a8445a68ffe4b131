"""What `__array__` does when it is SciPy that asks for the elements.

SciPy's sparse matrices have no protocol for `A @ x`. They call `np.asanyarray(x)`, and defer to
`x.__rmatmul__` only if that gives a scalar of dtype `object`. Elsewhere SciPy converts what it
cannot compute in our namespace, which drops a gradient.
"""

import sys
import warnings
from collections.abc import Callable
from types import FrameType
from typing import Any

import numpy as np

from symgrad.ir.dtypes import Array

_PRODUCTS = "_matmul_dispatch", "_mul_dispatch"
_LIBRARIES = "symgrad.", "numpy.", "scipy."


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


def warn_if_scipy_asks(needs_gradient: Callable[[], bool]) -> None:
    """Warns at the line that called SciPy. Its optimisers are exempt, as they only want numbers."""
    frame: FrameType | None = sys._getframe(1)
    level, package = 2, None
    while frame and (module := str(frame.f_globals.get("__name__"))).startswith(_LIBRARIES):
        if module.startswith("scipy.optimize"):
            return
        if module.startswith("scipy.") and not (package and module.startswith("scipy._")):
            package = ".".join(module.split(".")[:2])
        frame, level = frame.f_back, level + 1
    if package and needs_gradient():
        problem = (
            f"{package} computes this in NumPy, which drops a tensor's gradient: use"
            " symgrad.numpy, symgrad.special or sg.callback, or pass tensor.data if that is meant"
        )
        warnings.warn(problem, RuntimeWarning, stacklevel=level)

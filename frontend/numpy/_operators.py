"""The function behind each of Python's operators, on arrays that follow NumPy."""

from collections.abc import Callable

from symgrad.numpy import _elementwise as elementwise
from symgrad.numpy._core import Array
from symgrad.numpy._manipulation import transpose
from symgrad.numpy._products import matmul

FUNCTIONS: dict[str, Callable[..., Array]] = {
    **{name: getattr(elementwise, name) for name in elementwise.__all__},
    "copy": elementwise.positive,
    "matmul": matmul,
    "transpose": transpose,
}
"""By the name of the operator that serves other symbols and tensors."""

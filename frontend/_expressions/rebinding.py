"""`array += symbol` binds the array's name to a symbol, which is right only if it has no other."""

import functools
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np


def check_has_one_name(operands: Sequence[Any]) -> None:
    """For `__array_ufunc__`, whose first operand is being updated in place."""
    if operands[0].base is not None or _references(operands) > _references_with_one_name():
        raise TypeError(
            "a symbol cannot be written into a NumPy array that is a view or has other names, such"
            " as an argument or a captured array: make it with symgrad.numpy, as in snp.zeros(n),"
            " or write a = a + x"
        )


def _references(operands: Sequence[Any]) -> int:
    return sys.getrefcount(operands[0])


@functools.cache
def _references_with_one_name() -> Any:
    """Measured, since the interpreter and NumPy hold some themselves."""

    class Counter:
        def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> int:
            return _references(operands)

    holder: list[Any] = [np.zeros(1)]
    holder[0] += Counter()
    return holder[0]

"""Write tracking for parameters, by which a call learns that its prepacked copies are stale."""

from __future__ import annotations

import ctypes

import numpy as np

from symgrad.ir.dtypes import Array


class Changes(ctypes.Structure):
    """`%Changes` in call.ll, which reads and writes it while it holds the GIL."""

    _fields_ = (("writes", ctypes.c_int64), ("loans", ctypes.c_int64))
    writes: int
    loans: int
    """The writable views that are alive. While there is one, the array may change at any time."""


def lend(array: Array, changes: Changes) -> Array:
    """A writable view, which counts as a loan until it and all the views made from it are gone."""
    return np.asarray(_Loan(array, changes)).view(array.dtype)  # the protocol has no bfloat16


class _Loan:
    """The base object of a lent view. It is not an array, since NumPy would collapse that base."""

    __slots__ = ("__array_struct__", "_changes")

    def __init__(self, array: Array, changes: Changes) -> None:
        changes.loans += 1
        self._changes, self.__array_struct__ = changes, array.__array_struct__

    def __del__(self) -> None:
        self._changes.writes += 1
        self._changes.loans -= 1

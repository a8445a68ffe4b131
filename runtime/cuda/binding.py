"""Checks the shapes of a call's arguments, and gives the table of sizes that follows from them."""

from __future__ import annotations

import ctypes
import itertools
from collections.abc import Callable
from typing import TypeAlias

from symgrad.ir.types import Ints
from symgrad.runtime import cache, native
from symgrad.runtime.cuda.program import Binding, DeviceProgram
from symgrad.runtime.program import BIND_POINT

Binder: TypeAlias = Callable[[list[Ints]], tuple[int, ...] | None]
"""From the arguments' shapes to the table, or to None if the program does not serve them."""

_Bind = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p)


def binder(program: DeviceProgram) -> Binder:
    table, declared = program.table, [spec.shape for spec in program.arguments]
    if isinstance(table, Binding):
        return _SymbolicBinder(table, [*map(len, declared)])
    return lambda shapes: table if shapes == declared else None


class _SymbolicBinder:
    def __init__(self, binding: Binding, ranks: list[int]) -> None:
        code = cache.compiled_object(binding.source, native.host(), persist=True)
        self._library = native.Library([code], [BIND_POINT])
        self._bind, self._ranks = _Bind(self._library.address(BIND_POINT)), ranks
        self._Lengths = ctypes.c_int64 * sum(ranks)
        self._Table = ctypes.c_int64 * binding.table_length

    def __call__(self, shapes: list[Ints]) -> tuple[int, ...] | None:
        if [*map(len, shapes)] != self._ranks:
            return None
        table = self._Table(-1)  # no length matches that, so it is filled afresh
        is_served = self._bind(self._Lengths(*itertools.chain(*shapes)), table)
        return tuple(table[:]) if is_served else None

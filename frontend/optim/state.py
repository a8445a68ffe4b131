"""What an optimiser remembers between steps, as parameters of the step."""

from __future__ import annotations

import enum
from collections.abc import Mapping
from typing import Any, TypeAlias

from symgrad import sym
from symgrad.arguments import as_exact_array, cast_array, check_shape
from symgrad.ir.dtypes import DType, as_dtype
from symgrad.ir.errors import InputError
from symgrad.ir.types import Ints
from symgrad.params import LiveParameter
from symgrad.runtime.buffers import aligned_empty
from symgrad.runtime.storage import Storage
from symgrad.symbol import Symbol

State: TypeAlias = dict[str, Symbol]
"""One weight's state, by role. A rule replaces each entry with its next value."""

Updates: TypeAlias = dict[Symbol, Symbol]


class Kind(enum.Enum):
    """Either starts at zero."""

    MOMENT = enum.auto()
    """Like the weight, but float32 for a 16-bit one, in which small squares would vanish."""
    COUNT = enum.auto()

    def variable(self, name: str) -> Symbol:
        """A parameter of which each function that is compiled gets its own."""
        if self is Kind.COUNT:
            return sym.Variable(name, (), "int64", init=0, trainable=False)
        return sym.Variable(name, init=0.0, trainable=False)

    def live(self, name: str, weight: Storage) -> LiveParameter:
        """A value that the optimiser holds, and that all its steps share."""
        if self is Kind.COUNT:
            return LiveParameter(name, zeros((), DType.int64))
        return LiveParameter(name, zeros(weight.shape, as_dtype(weight.dtype).widened))


def zeros(shape: Ints, dtype: DType) -> Storage:
    array = aligned_empty(shape, dtype)
    array[...] = 0
    return Storage(array)


def live_variable(name: str, value: LiveParameter) -> Symbol:
    return sym.Variable(name, *value.type, init=value, trainable=False)


def restore(state: Mapping[str, LiveParameter], needed: set[str], saved: Mapping[str, Any]) -> None:
    """Writes all of `saved`, or else lists everything that is wrong with it."""
    problems = [f"{name!r} is missing" for name in state if name in needed and name not in saved]
    problems += [f"{name!r} is not this optimiser's" for name in saved if name not in state]
    arrays = {}
    for name in filter(saved.__contains__, state):
        try:
            array = as_exact_array(name, saved[name])
            check_shape(name, array.shape, state[name].type.shape, {})
            arrays[name] = cast_array(name, array, state[name].dtype)
        except InputError as problem:
            problems.append(str(problem))
    if problems:
        raise InputError("\n  ".join(["the state does not fit, so none was loaded:", *problems]))
    for name, array in arrays.items():
        state[name].assign(array)

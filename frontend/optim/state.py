"""What an optimiser remembers between steps, as parameters of the step."""

from __future__ import annotations

import enum
from collections.abc import Mapping
from typing import Any, TypeAlias
from weakref import WeakKeyDictionary

from symgrad import sym
from symgrad._functions.arguments import as_exact_array, cast_array, check_shape
from symgrad.ir.dtypes import DType
from symgrad.ir.errors import InputError
from symgrad.ir.types import Ints
from symgrad.params import Parameter, StateSlot
from symgrad.runtime.buffers import aligned_empty
from symgrad.runtime.storage import Storage
from symgrad.symbol import Symbol

State: TypeAlias = dict[str, Symbol]
"""One weight's state, by role. A rule replaces each entry with its next value."""

Updates: TypeAlias = dict[Symbol, Symbol]

Held: TypeAlias = WeakKeyDictionary[Parameter, dict[str, Parameter]]
"""What one optimiser remembers of each weight, by role, for as long as the weight lives."""


class Kind(enum.Enum):
    """The type of one piece of state. Both kinds start at zero."""

    MOMENT = enum.auto()
    """Like the weight, but float32 for a 16-bit one, in which small squares would vanish."""
    COUNT = enum.auto()

    def variable(self, name: str, slot: StateSlot) -> Symbol:
        """For a weight that gets its parameter from `compile`."""
        if self is Kind.COUNT:
            return sym.Variable(name, (), "int64", init=slot, trainable=False)
        return sym.Variable(name, init=slot, trainable=False)

    def parameter(self, name: str, weight: Parameter | None = None) -> Parameter:
        """For a weight that has a value. A count needs none."""
        if self is Kind.COUNT:
            state = Parameter.over(name, zeros((), DType.int64))
        else:
            assert weight is not None and weight.storage is not None
            state = Parameter.over(name, zeros(weight.storage.shape, weight.dtype.widened))
        state.is_optimizer_state = True
        return state


class Counter:
    """A count that belongs to an optimiser as a whole, such as that of its steps."""

    def __init__(self, role: str) -> None:
        self.role, self.parameter = role, Kind.COUNT.parameter(role)
        self._bound: Symbol | None = None

    def for_tensors(self) -> Symbol:
        return bound_variable(self.role, self.parameter)

    def for_variables(self, first_weight: str, held: Held | None) -> Symbol:
        """Its variable in a compiled step. `held` is given if some weight is not bound."""
        name = f"{first_weight}.{self.role}"  # two optimisers in one step have different weights
        if held is not None:
            return Kind.COUNT.variable(name, StateSlot(held, first_weight, self.role))
        if self._bound is None:
            self._bound = bound_variable(name, self.parameter)
        return self._bound


def zeros(shape: Ints, dtype: DType) -> Storage:
    array = aligned_empty(shape, dtype)
    array[...] = 0
    return Storage(array)


def bound_variable(name: str, value: Parameter) -> Symbol:
    return sym.Variable(name, *value.type, init=value, trainable=False)


def restore(state: Mapping[str, Parameter], needed: set[str], saved: Mapping[str, Any]) -> None:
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

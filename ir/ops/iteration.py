"""Loops for compositions. Their operators run passes, so they are found by name."""

from collections.abc import Callable, Sequence

from symgrad.ir import body as bodies  # which imports this package, so may not be complete yet
from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Value
from symgrad.ir.ops.sources import constant, iota
from symgrad.ir.registry import OPERATORS
from symgrad.ir.types import TensorType

_COUNTER = TensorType((), DType.int64)


def scanned(count: int, step: Callable[..., Sequence[Value]], *state: Value) -> Sequence[Value]:
    """Repeats `step(*state, index)`, which gives the next state and then rows to be stacked.

    It may use no other value.
    """
    body = bodies.body_of([*(x.type for x in state), _COUNTER], step)
    counts = {"carries": len(state), "scanned": 1}
    return OPERATORS["scan"].outputs(*state, iota(count), bodies=(body,), **counts)


def repeated(count: Value, step: Callable[..., Value], state: Value, *fixed: Value) -> Value:
    """Repeats `state = step(index, state, *fixed)`, as often as an int64 scalar says."""
    types = [_COUNTER, state.type, _COUNTER, *(x.type for x in fixed)]
    test = bodies.body_of(types, lambda index, _, count, *fixed: [index < count])
    body = bodies.body_of(types, lambda index, x, _, *fixed: [index + 1, step(index, x, *fixed)])
    operands = constant(0, DType.int64), state, count, *fixed
    return OPERATORS["while_loop"].outputs(*operands, bodies=(test, body), carries=2)[1]

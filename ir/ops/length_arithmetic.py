"""Numbers that follow from lengths alone, such as `n / (n - 1)` or the positions that resize reads.

NumPy computes them while the lengths are numbers, and the graph does where one is symbolic. One
formula serves both, in int64 and float64, so both give the same bits.
"""

from typing import Any, TypeAlias

import numpy as np

from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Value
from symgrad.ir.op import as_value
from symgrad.ir.ops.conversion import cast
from symgrad.ir.ops.sources import constant, iota, weakly_typed
from symgrad.ir.ops.views import reshape_to
from symgrad.ir.primitives import Elementwise
from symgrad.ir.sizes import is_symbolic
from symgrad.ir.types import Ints

Numbers: TypeAlias = Any
"""A Python number or an array, or else a `Value` if it depends on a symbolic length."""


def surely_equal(first: Any, second: Any) -> bool:
    """`==` for lengths or tuples of them, with no guard. It misses equality by coincidence."""
    if isinstance(first, tuple) and isinstance(second, tuple):
        return len(first) == len(second) and all(map(surely_equal, first, second))
    return first is second or (not is_symbolic((first, second)) and bool(first == second))


def counting_dtype(*counts: int) -> DType:
    """int32 if it holds these counts: then indices take no more vector lanes than float32 data."""
    return DType.int32 if all(count < 2**31 for count in counts) else DType.int64


def as_float(length: int) -> Numbers:
    return cast(length, DType.float64) if is_symbolic(length) else float(length)


def counter(count: int, *lengths: int) -> Numbers:
    """The integers below `count`, for a formula that also reads `lengths`."""
    return iota(count) if is_symbolic((count, *lengths)) else np.arange(count)


def applied(op: Elementwise, *operands: Numbers, **attrs: Any) -> Numbers:
    """A node if any operand is in the graph, and else the primitive's NumPy reference."""
    in_graph = any(isinstance(operand, Value) for operand in operands)
    return (op if in_graph else op.function)(*operands, **attrs)


def arranged(numbers: Numbers, shape: Ints) -> Numbers:
    return reshape_to(numbers, shape) if isinstance(numbers, Value) else numbers.reshape(shape)


def typed(numbers: Numbers, dtype: DType) -> Value:
    return cast(numbers, dtype) if isinstance(numbers, Value) else constant(numbers, dtype)


def weak(number: Numbers) -> Value:
    """A float scalar that takes the dtype of what it meets."""
    return weakly_typed(number) if isinstance(number, Value) else as_value(float(number))

"""Parts of the optimisers' rules. A model has them once for each weight, so as single nodes they
halve the graph that must be built and typed even when its code is cached.

As in PyTorch, the two parts of a complex weight count as two weights.
"""

import math
from typing import Annotated, Any

from symgrad.ir.dtype_rules import dtype_attribute, floats
from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Value
from symgrad.ir.op import Op, composition
from symgrad.ir.ops.conversion import cast
from symgrad.ir.ops.parts import on_each_part, parts, real
from symgrad.ir.ops.reductions import sum_
from symgrad.ir.ops.special import expm1, sqrt
from symgrad.ir.ops.strict import elemwise_sum
from symgrad.ir.shape_rules import broadcasting, forwards
from symgrad.ir.signature import as_number


def _as_decay(number: Any) -> float:
    if not 0 <= as_number(number) < 1:
        raise ValueError(f"it must be at least 0 and less than 1, not {number}")
    return float(number)


_Decay = Annotated[float, _as_decay]


@composition(broadcasting, floats, public=False, takes_complex=True)
def moving_average(mean: Value, sample: Value, decay: float) -> Value:
    """`decay * mean + (1 - decay) * sample`."""
    return decay * mean + (1 - decay) * sample


@composition(broadcasting, floats, public=False)
def squared_parts(gradient: Value) -> Value:
    """The square of a real number, or that of each part of a complex one."""
    return gradient * gradient


@composition(forwards(lambda data, dtype: ()), dtype_attribute, public=False, takes_complex=True)
def sum_of_squares(data: Value, dtype: DType) -> Value:
    """The squared Euclidean norm, computed in the real `dtype`."""
    pieces = parts(data) if data.dtype.is_complex else [data]
    return elemwise_sum([sum_(x * x) for x in (cast(piece, dtype) for piece in pieces)])


@composition(broadcasting, floats, public=False)
def over_root(change: Value, square: Value, eps: float) -> Value:
    """`change / (sqrt(square) + eps)`."""
    return change / (sqrt(square) + eps)


@composition(broadcasting, floats, public=False)
def adam_change(
    mean: Value, square: Value, count: Value, rate: Value, beta1: _Decay, beta2: _Decay, eps: float
) -> Value:
    """What Adam takes from a weight, given its two moments after `count` steps."""
    # The corrections go into two scalars, which leaves one root and one division an element.
    root = sqrt(_filled_share(beta2, count))
    corrected = rate * root / _filled_share(beta1, count)
    return corrected * mean / (sqrt(square) + eps * root)


@composition(broadcasting, floats, public=False)
def sparse_adam_change(
    mean: Value, square: Value, count: Value, rate: Value, beta1: _Decay, beta2: _Decay, eps: float
) -> Value:
    """As `adam_change`, but `eps` is added before the second moment's bias is corrected."""
    corrected = rate * sqrt(_filled_share(beta2, count)) / _filled_share(beta1, count)
    return corrected * mean / (sqrt(square) + eps)


def _filled_share(beta: float, count: Value) -> Value:
    """`1 - beta ** count`, which in float32 would lose half its digits if written so."""
    return -expm1(count * (math.log(beta) if beta else -math.inf))


def _part_by_part(op: Op, moments: int) -> None:
    """Has `op` treat the parts of its first operands alike. The others are real, but promoted."""

    @op.on_complex()
    def _(*operands: Value, **attrs: Any) -> Value:
        shared = [*map(real, operands[moments:])]
        return on_each_part(lambda *parts: op(*parts, *shared, **attrs), *operands[:moments])


_part_by_part(squared_parts, moments=1)
_part_by_part(over_root, moments=2)
_part_by_part(adam_change, moments=2)
_part_by_part(sparse_adam_change, moments=2)

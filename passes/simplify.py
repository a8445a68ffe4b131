"""Algebraic simplification and constant folding: local rewrite rules such as `x * 1` to `x`.

Each rule holds for all operand values, and preserves NaN, infinities and the sign of zero, so `x *
0` and `x + 0` stay. Only constant folding and the rules for powers may change rounding. A rule
returns the replacement for a node's output, or None if it does not apply.
"""

import math

import numpy as np

from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Node, Value
from symgrad.ir.ops.arithmetic import (
    abs_,
    add,
    chain,
    chain_both,
    divide,
    mod,
    multiply,
    negative,
    power,
    subtract,
)
from symgrad.ir.ops.barriers import barrier
from symgrad.ir.ops.conversion import cast, checked_index, full_like
from symgrad.ir.ops.indirect import gather
from symgrad.ir.ops.logic import bitwise_and, bitwise_or, equal, where
from symgrad.ir.ops.products import contract
from symgrad.ir.ops.sources import constant
from symgrad.ir.ops.special import sqrt
from symgrad.ir.ops.views import (
    broadcast,
    concatenate,
    permutation,
    place,
    reshape_to,
    slice_,
    transpose,
)
from symgrad.ir.primitives import (
    Assembly,
    Contraction,
    Elementwise,
    Fold,
    Primitive,
    Reduction,
    View,
)
from symgrad.ir.sizes import is_symbolic, surely_at_most
from symgrad.ir.types import TensorType
from symgrad.passes.rewrite import RuleSet
from symgrad.passes.strips import join_strips
from symgrad.passes.widening import gather_before_widening

RULES = RuleSet()
_FOLDED_ELEMENTS = 4096  # larger constants are left to the kernels, and out of the cache


def _scalar_value(value: Value) -> float | None:
    """The value of a scalar constant, or None for anything else."""
    is_number = value.node.op is constant and value.ndim == 0
    return value.node.attrs["array"].item() if is_number else None


def _filled(node: Node, number: float) -> Value:
    return broadcast(constant(number, node.out.dtype), node.out.shape)


def _is_broadcast_scalar(value: Value) -> bool:
    return value.node.op is broadcast and _scalar_value(value.node.inputs[0]) is not None


@RULES.on(Elementwise, Fold, View, Assembly, Contraction)
def empty_result(node: Node) -> Value | None:
    return _filled(node, 0) if node.out.size == 0 and not _is_broadcast_scalar(node.out) else None


@RULES.on(Reduction, contract)
def empty_reduction(node: Node) -> Value | None:
    if node.inputs[0].size != 0:
        return None
    return _filled(node, node.op.initial(node.out.dtype) if isinstance(node.op, Fold) else 0)


@RULES.on(Reduction)
def reduce_over_no_axis(node: Node) -> Value | None:
    adds = isinstance(node.op, Fold) and add in node.op.steps
    if node.inputs[0].shape != node.out.shape:
        return None
    return node.inputs[0] + 0 if adds else node.inputs[0]  # a sum starts from +0


@RULES.on(reshape_to, broadcast, concatenate)
def same_arrangement(node: Node) -> Value | None:
    first = node.inputs[0]
    return first if first.shape == node.out.shape else None


@RULES.on(slice_)
def whole_slice(node: Node) -> Value | None:
    whole = node.inputs[0].shape == node.out.shape and not any(node.attrs["starts"])
    return node.inputs[0] if whole else None


@RULES.on(place)
def whole_overwrite(node: Node) -> Value | None:
    piece = node.inputs[1]
    return piece if piece.shape == node.out.shape and not any(node.attrs["starts"]) else None


@RULES.on(reshape_to, broadcast)
def repeated_view(node: Node) -> Value | None:
    inner = node.inputs[0].node
    return node.op(inner.inputs[0], node.out.shape) if inner.op is node.op else None


@RULES.on(transpose)
def repeated_transpose(node: Node) -> Value | None:
    (data,) = node.inputs
    order = permutation(node.attrs["axes"], data.ndim)
    if data.node.op is transpose:
        first = permutation(data.node.attrs["axes"], data.ndim)
        return transpose(data.node.inputs[0], [first[axis] for axis in order])
    return data if order == tuple(range(data.ndim)) else None


@RULES.on(reshape_to, transpose, slice_)
def view_of_a_number(node: Node) -> Value | None:
    (data,) = node.inputs
    if _is_broadcast_scalar(data):
        data = data.node.inputs[0]
    return None if _scalar_value(data) is None else broadcast(data, node.out.shape)


RULES.on(add)(join_strips)


@RULES.on(barrier)
def view_after_barrier(node: Node) -> Value | None:
    """Moves a barrier above a view, and drops one on a constant.

    Neither is ever computed, so this is safe, and it lets other rules match through the barrier.
    """
    data, after = node.inputs
    inner = data.node
    if isinstance(inner.op, View) and inner.op is not barrier:
        return inner.clone([barrier(inner.inputs[0], after)]).out
    return data if inner.op is constant else None


@RULES.on(Elementwise)
def compute_before_repeating(node: Node) -> Value | None:
    operands = [x.node.inputs[0] if x.node.op is broadcast else x for x in node.inputs]
    if tuple(operands) == node.inputs:
        return None
    return broadcast(node.op(*operands, **node.attrs), node.out.shape)


@RULES.on(Elementwise, Fold, reshape_to, transpose, slice_)
def fold_constants(node: Node) -> Value | None:
    assert isinstance(node.op, Primitive)
    if node.op.failure or any(value.node.op is not constant for value in node.inputs):
        return None
    if is_symbolic(node.attrs) or node.out.size > _FOLDED_ELEMENTS:
        return None
    arrays = [value.node.attrs["array"] for value in node.inputs]
    return constant(node.op.evaluate(node, arrays), node.out.dtype)


@RULES.on(checked_index)
def constant_indices_in_range(node: Node) -> Value | None:
    """Drops the check, and with it a way for the call to fail."""
    (index,), length = node.inputs, node.attrs["length"]
    array = index.constant_value
    if array is None or not array.size or not index.dtype.is_integer:
        return None
    is_in_range = array.min() >= 0 and surely_at_most(int(array.max()) + 1, length)
    return cast(index, DType.int64) if is_in_range else None


@RULES.on(cast)
def cast_to_own_dtype(node: Node) -> Value | None:
    return node.inputs[0] if node.inputs[0].dtype is node.out.dtype else None


def _before_widening(value: Value) -> Value | None:
    """If `value` is views of a 16-bit to float32 cast, the same views without the cast."""
    views = []
    while isinstance(value.node.op, View):
        views.append(value.node)
        value = value.node.inputs[0]
    if value.node.op is not cast or value.dtype is not DType.float32:
        return None
    if not (half := value.node.inputs[0]).dtype.is_half:
        return None
    for view in reversed(views):
        half = view.clone([half, *view.inputs[1:]], [TensorType(view.out.shape, half.dtype)]).out
    return half


@RULES.on(cast)
def narrow_what_was_widened(node: Node) -> Value | None:
    half = _before_widening(node.inputs[0]) if node.out.dtype.is_half else None
    return half if half is not None and half.dtype is node.out.dtype else None


RULES.on(gather)(gather_before_widening)


@RULES.on(negative, abs_)
def sign_twice(node: Node) -> Value | None:
    inner = node.inputs[0].node
    if inner.op is not negative or not node.out.dtype.is_float:
        return None
    return inner.inputs[0] if node.op is negative else abs(inner.inputs[0])


@RULES.on(multiply)
def times_one(node: Node) -> Value | None:
    lhs, rhs = node.inputs
    return lhs if _scalar_value(rhs) == 1 else rhs if _scalar_value(lhs) == 1 else None


@RULES.on(add, subtract)
def neutral_zero(node: Node) -> Value | None:
    """Drops an added or subtracted zero.

    For floats only `x + -0` and `x - +0` qualify: the other zero would turn -0 into +0.
    """
    lhs, rhs = node.inputs
    for kept, other in [(lhs, rhs), (rhs, lhs)] if node.op is add else [(lhs, rhs)]:
        zero = _scalar_value(other)
        if zero == 0 and (not kept.dtype.is_float or np.signbit(zero) == (node.op is add)):
            return kept
    return None


@RULES.on(divide)
def divide_by_power_of_two(node: Node) -> Value | None:
    divisor = _scalar_value(node.inputs[1])
    if divisor is None or abs(math.frexp(divisor)[0]) != 0.5 or not 2**-100 < abs(divisor) < 2**100:
        return None
    return node.inputs[0] * (1 / divisor)


@RULES.on(mod)
def mod_by_power_of_two(node: Node) -> Value | None:
    divisor = _scalar_value(node.inputs[1])
    if not node.out.dtype.is_integer or divisor is None or divisor < 1:
        return None
    return node.inputs[0] & (int(divisor) - 1) if int(divisor).bit_count() == 1 else None


@RULES.on(chain)
def chain_to_multiply(node: Node) -> Value | None:
    """Lowers `chain` to a multiplication where it need not guard against 0 * inf or 0 * NaN."""
    g, derivative = node.inputs
    known_g, known_derivative = _scalar_value(g), _scalar_value(derivative)
    if known_g == 0:
        return broadcast(g, node.out.shape)
    harmless = known_derivative is not None and 0 < known_derivative < math.inf
    return g * derivative if harmless or known_g is not None or not g.dtype.is_float else None


@RULES.on(bitwise_and, bitwise_or)
def known_truth(node: Node) -> Value | None:
    """`False & x` and its kin, which second derivatives' guards against 0 * inf often become."""
    for known, other in (node.inputs, node.inputs[::-1]) if node.out.dtype is DType.bool else ():
        if (truth := _scalar_value(known)) is not None:
            decides = truth == (node.op is bitwise_or)
            return broadcast(known if decides else other, node.out.shape)
    return None


@RULES.on(chain)
def chain_by_a_mask(node: Node) -> Value | None:
    """The seeds of a Jacobian are such zeros and ones."""
    g, derivative = node.inputs
    if g.node.op is not cast or g.node.inputs[0].dtype is not DType.bool:
        return None
    return where(g.node.inputs[0], derivative, 0)


@RULES.on(chain_both)
def chain_by_a_number(node: Node) -> Value | None:
    g, h = node.inputs
    if _scalar_value(h) == 0 or _scalar_value(g):
        return chain(h, g)
    return None if _scalar_value(h) is None else chain(g, h)


@RULES.on(where)
def known_condition(node: Node) -> Value | None:
    condition, x, y = node.inputs
    truth = _scalar_value(condition)
    return None if truth is None else broadcast(x if truth else y, node.out.shape)


@RULES.on(power)
def simple_exponent(node: Node) -> Value | None:
    x, exponent = node.inputs[0], _scalar_value(node.inputs[1])
    match exponent:
        case 0:
            return full_like(x, 1)
        case 1:
            return x
        case 2:
            return x * x
        case 3:
            return x * x * x
        case -1 if x.dtype.is_float:
            return 1 / x
        case 0.5:
            return where(equal(x, -math.inf), math.inf, abs(sqrt(x)))
    return None

"""The lowering of each elementwise primitive. No integer operation here traps or is undefined."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import NamedTuple

from symgrad.compiler.llvm import halves, maths
from symgrad.compiler.llvm.maths.floats import polynomial
from symgrad.compiler.llvm.values import Reg
from symgrad.ir.dtypes import DType
from symgrad.ir.op import Op
from symgrad.ir.ops import arithmetic, checks, conversion, logic, special, trigonometry, windows
from symgrad.ir.ops.approximation import horner
from symgrad.ir.ops.reinterpretation import bitcast


class Checked(NamedTuple):
    """The result of an operator that can fail. `value` is harmless even in lanes that did."""

    value: Reg
    failed: Reg


def _add(a: Reg, b: Reg) -> Reg:
    return a | b if a.dtype is DType.bool else a + b


def _maximum(a: Reg, b: Reg) -> Reg:
    return a.ne(a).select(a, a.max(b)) if a.dtype.is_float else a.max(b)


def _minimum(a: Reg, b: Reg) -> Reg:
    return a.ne(a).select(a, a.min(b)) if a.dtype.is_float else a.min(b)


def _rounding(intrinsic: str) -> Callable[[Reg], Reg]:
    return lambda x: x.intrinsic(intrinsic) if x.dtype.is_float else x


def _signs_differ(remainder: Reg, divisor: Reg) -> Reg:
    return remainder.ne(0) & ((remainder < 0) ^ (divisor < 0))


def _safe_divisor(b: Reg) -> Reg:
    """Replaces 0 and -1 by 1, since `x / 0` and `INT_MIN / -1` trap."""
    if b.text.isdigit() and b.text != "0":  # LLVM divides by a visible constant with a multiply
        return b
    return (b.eq(0) | b.eq(-1) if b.dtype.is_signed else b.eq(0)).select(1, b)


def _mod(a: Reg, b: Reg) -> Reg:
    rest = maths.fmod(a, b) if a.dtype.is_float else a % _safe_divisor(b)
    floored = _signs_differ(rest, b).select(rest + b, rest)
    return floored.intrinsic("copysign", b) if a.dtype.is_float else floored


def _floor_divide(a: Reg, b: Reg) -> Reg:
    if a.dtype.is_float:
        # Through the exact remainder, since `a / b` can round up to a whole number.
        rest, ratio = maths.fmod(a, b), a / b
        nearly = (a - rest) / b
        nearly = _signs_differ(rest, b).select(nearly - 1, nearly)
        below = nearly.intrinsic("floor")
        whole = (nearly - below > 0.5).select(below + 1, below)
        return b.eq(0).select(ratio, nearly.eq(0).select(whole.intrinsic("copysign", ratio), whole))
    divisor = _safe_divisor(b)
    quotient = a // divisor
    if a.dtype.is_signed:
        quotient -= _signs_differ(a - quotient * divisor, b).to(a.dtype)
        quotient = b.eq(-1).select(-a, quotient)
    return b.eq(0).select(0, quotient)


def _power(base: Reg, exponent: Reg) -> Reg:
    if base.dtype.is_float:
        return maths.power(base, exponent)
    builder, negative = base.builder, exponent < 0
    result, square = builder.variable(base.like(1)), builder.variable(base)
    bits = builder.variable(negative.select(exponent & 1, exponent))
    with builder.while_(lambda: bits.get().ne(0).any()):
        result.set(result.get() * (bits.get() & 1).ne(0).select(square.get(), 1))
        square.set(square.get() * square.get())
        bits.set(bits.get() >> 1)
    return (negative & abs(base).ne(1)).select(0, result.get())


def _shift(shift: Callable[[Reg, Reg], Reg], a: Reg, count: Reg) -> Reg:
    """Shifts in two halves, so that a count out of range shifts every bit out.

    A single shift guarded by a select will not do: NVPTX folds it to use the count's low 32 bits.
    """
    count = count.to(DType[f"uint{a.dtype.bits}"]).min(a.dtype.bits).to(a.dtype)
    half = count >> 1
    return shift(shift(a, half), count - half)


def _cast(x: Reg, dtype: DType) -> Reg:
    if x.dtype.is_half:
        x = halves.widen(x)
    if dtype.is_half:
        return halves.narrow(x, dtype)
    if x.dtype is DType.bool and x.lanes and dtype.is_float:  # a mask needs no conversion
        return x.select(x.builder.constant(1, dtype, x.lanes), 0)
    result = x.to(dtype)
    if x.dtype.is_float and dtype.is_integer:
        low, high = dtype.limits
        result = (x >= float(high + 1)).select(high, (x > float(low)).select(result, low))
        return x.ne(x).select(0, result)
    return result


def _where(condition: Reg, x: Reg, y: Reg) -> Reg:
    """x86 would branch on a choice of scalar floats, and data makes that hard to predict."""
    if x.lanes or not x.dtype.is_float or x.dtype.is_half:
        return condition.select(x, y)
    bits = DType[f"int{x.dtype.bits}"]
    return condition.select(x.bitcast(bits), y.bitcast(bits)).bitcast(x.dtype)


def _checked_index(index: Reg, length: Reg | int) -> Checked:
    whole = _cast(index, DType.int64)
    valid = (whole < length) & (whole >= (0 if index.dtype is DType.uint64 else -length))
    if index.dtype.is_float:
        valid &= index.eq(index.intrinsic("trunc"))
    return Checked(valid.select((whole < 0).select(whole + length, whole), 0), ~valid)


def _checked_label(index: Reg, length: Reg | int) -> Checked:
    position, failed = _checked_index(index, length)
    return Checked(position, failed | (index < 0))


# An attribute that is a symbolic length arrives as a scalar register.
LOWERINGS: dict[Op, Callable[..., Reg | Checked]] = {
    arithmetic.negative: operator.neg,
    arithmetic.abs_: abs,
    arithmetic.add: _add,
    arithmetic.subtract: operator.sub,
    arithmetic.multiply: operator.mul,
    windows.product_term: operator.mul,
    arithmetic.divide: operator.truediv,
    arithmetic.floor_divide: _floor_divide,
    arithmetic.mod: _mod,
    arithmetic.power: _power,
    arithmetic.maximum: _maximum,
    arithmetic.minimum: _minimum,
    arithmetic.chain_both: lambda g, h: h.ne(0).select(g.ne(0).select(g * h, g), h),
    arithmetic.chain: lambda g, derivative: g.ne(0).select(g * derivative, g),
    arithmetic.floor: _rounding("floor"),
    arithmetic.ceil: _rounding("ceil"),
    arithmetic.trunc: _rounding("trunc"),
    arithmetic.round_: _rounding("roundeven"),
    special.sqrt: lambda x: x.intrinsic("sqrt"),
    special.exp: maths.exp,
    special.expm1: maths.expm1,
    special.log: maths.log,
    special.log1p: maths.log1p,
    special.log2: maths.log2,
    special.tanh: maths.tanh,
    special.erf: maths.erf,
    special.erfc: maths.erfc,
    horner: lambda x, coefficients: polynomial(x, {x.dtype: coefficients}),
    trigonometry.sin: maths.sin,
    trigonometry.cos: maths.cos,
    trigonometry.arctan2: maths.arctan2,
    logic.less: operator.lt,
    logic.less_equal: operator.le,
    logic.equal: Reg.eq,
    logic.bitwise_and: operator.and_,
    logic.bitwise_or: operator.or_,
    logic.bitwise_xor: operator.xor,
    logic.invert: operator.invert,
    logic.left_shift: lambda a, count: _shift(operator.lshift, a, count),
    logic.right_shift: lambda a, count: _shift(operator.rshift, a, count),
    logic.where: _where,
    checks.checked: lambda data, holds, reason: Checked(data, ~holds),
    conversion.cast: _cast,
    bitcast: Reg.bitcast,
    conversion.checked_index: _checked_index,
    conversion.checked_label: _checked_label,
}


def step(op: Op, first: Reg, second: Reg) -> Reg:
    """Applies the combining operator of a reduction or a scan, which cannot fail."""
    result = LOWERINGS[op](first, second)
    assert isinstance(result, Reg)
    return result

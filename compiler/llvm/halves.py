"""Conversions from and to float16 and bfloat16, which registers hold as 16-bit integers.

LLVM would call compiler-rt for most of them, and a process that loads our code has none.
"""

from symgrad.compiler.llvm.values import Reg
from symgrad.ir.dtypes import DType

_MAGNITUDE = 0x7FFF_FFFF
_INFINITY = 0x7F80_0000

_DROPPED = 13  # how many more bits of fraction float32 has than float16
_REBIAS = (127 - 15) << 23
_HALF_INFINITY = 0x7C00
_HALF_LEAST_NORMAL = 0x0400


def widen(x: Reg) -> Reg:
    """The float32 that equals a 16-bit float."""
    if x.dtype is DType.float16 and x.builder.module.converts_float16:
        half = x.builder.assign(f"bitcast {x.typed} to {_half_type(x)}")
        result = x.builder.constant(0, DType.float32, x.lanes).type
        return x.builder.emit(DType.float32, x.lanes, f"fpext {_half_type(x)} {half} to {result}")
    bits = x.bitcast(DType.uint16).to(DType.int32)
    wide = bits << 16 if x.dtype is DType.bfloat16 else _from_float16(bits)
    return wide.bitcast(DType.float32)


def narrow(x: Reg, dtype: DType) -> Reg:
    """The 16-bit float nearest to a value of any wider dtype. A tie goes to the even one."""
    x = _float32_rounded_to_odd(x)
    if dtype is DType.float16 and x.builder.module.converts_float16:
        half = x.builder.assign(f"fptrunc {x.typed} to {_half_type(x)}")
        result = x.builder.constant(0, dtype, x.lanes).type
        return x.builder.emit(dtype, x.lanes, f"bitcast {_half_type(x)} {half} to {result}")
    bits = _to_bfloat16(x) if dtype is DType.bfloat16 else _to_float16(x)
    return bits.to(DType.uint16).bitcast(dtype)


def _half_type(x: Reg) -> str:
    return f"<{x.lanes} x half>" if x.lanes else "half"


def _from_float16(bits: Reg) -> Reg:
    magnitude = bits & 0x7FFF
    aligned = magnitude << _DROPPED
    subnormal = (magnitude.to(DType.float32) * 2.0**-24).bitcast(DType.int32)
    finite = (magnitude < _HALF_LEAST_NORMAL).select(subnormal, aligned + _REBIAS)
    sign = (bits ^ magnitude) << 16
    return sign | (magnitude < _HALF_INFINITY).select(finite, aligned | _INFINITY)


def _to_float16(x: Reg) -> Reg:
    bits = x.bitcast(DType.int32)
    magnitude = bits & _MAGNITUDE
    normal = _rounded_shift(magnitude - _REBIAS, _DROPPED).min(_HALF_INFINITY)
    # One ULP of 0.5 equals float16's least subnormal, so this addition does the rounding.
    subnormal = (abs(x) + 0.5).bitcast(DType.int32) & 0xFFFF
    number = (abs(x) < 2.0**-14).select(subnormal, normal)
    quiet_nan = (magnitude >> _DROPPED) & 0x7FFF | 0x7E00
    return (bits >> 16) & 0x8000 | x.ne(x).select(quiet_nan, number)


def _to_bfloat16(x: Reg) -> Reg:
    bits = x.bitcast(DType.int32)
    return x.ne(x).select(bits >> 16 | 0x0040, _rounded_shift(bits, 16))


def _rounded_shift(bits: Reg, count: int) -> Reg:
    """Rounds to even. A carry out of the fraction goes into the exponent, as it should."""
    return (bits + ((1 << (count - 1)) - 1) + ((bits >> count) & 1)) >> count


def _float32_rounded_to_odd(x: Reg) -> Reg:
    """Converts to float32 with round-to-odd, so that a second rounding sees no false tie."""
    if x.dtype is DType.float32 or x.dtype.bits <= 16:
        return x.to(DType.float32)
    if x.dtype.is_integer and x.dtype.bits == 64:
        spare = 0x7FF  # the bits that float64 may have no room for
        large = abs(x.to(DType.float64)) >= 2.0**53
        x = large.select((x | ((x & spare) + spare)) & ~spare, x)
    exact = x.to(DType.float64)
    nearest = exact.to(DType.float32)
    back = nearest.to(DType.float64)
    truncated = nearest.bitcast(DType.int32) - (abs(back) > abs(exact)).to(DType.int32)
    return (truncated | back.ne(exact).to(DType.int32)).bitcast(DType.float32)

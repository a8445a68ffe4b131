"""NumPy's convolution and correlation of two vectors, whose lengths decide how they are padded."""

from typing import Literal

from symgrad.ir.constraints import TypeMismatch
from symgrad.ir.dtype_rules import numbers
from symgrad.ir.graph import Value
from symgrad.ir.op import composition
from symgrad.ir.ops.convolution import conv_nd
from symgrad.ir.ops.parts import complex_, parts
from symgrad.ir.ops.slicing import flip
from symgrad.ir.ops.views import reshape_to
from symgrad.ir.shape_rules import forwards
from symgrad.ir.types import Shape, is_known

Mode = Literal["full", "same", "valid"]


def _overlaps(a: Shape, v: Shape, mode: Mode) -> Shape:
    if len(a) != 1 or len(v) != 1 or 0 in (*a, *v):
        raise TypeMismatch("needs two vectors that are not empty")
    if not (is_known(n := a[0]) and is_known(m := v[0])):
        return (None,)
    long, short = (n, m) if n >= m else (m, n)
    return (long + sum(_margins(short, mode)) - short + 1,)


def _margins(short: int, mode: Mode) -> tuple[int, int]:
    if mode == "same":
        return short // 2, short - 1 - short // 2
    return (short - 1, short - 1) if mode == "full" else (0, 0)


def _slid(long: Value, short: Value, mode: Mode) -> Value:
    if long.dtype.is_complex:
        (a, b), (c, d) = parts(long), parts(short)
        return complex_(
            _slid(a, c, mode) - _slid(b, d, mode), _slid(a, d, mode) + _slid(b, c, mode)
        )
    signal, kernel = (reshape_to(x, (1, 1, x.size)) for x in (long, short))
    sums = conv_nd(signal, kernel, padding=_margins(short.size, mode), use_bias=False)
    return reshape_to(sums, (sums.size,))


@composition(forwards(_overlaps), numbers, takes_complex=True, public=False)
def correlate1d(a: Value, v: Value, mode: Mode) -> Value:
    """NumPy's `correlate`, but that it conjugates nothing."""
    return _slid(a, v, mode) if a.size >= v.size else flip(_slid(v, a, mode))


@composition(forwards(_overlaps), numbers, takes_complex=True, public=False)
def convolve1d(a: Value, v: Value, mode: Mode) -> Value:
    """NumPy's `convolve`."""
    return _slid(a, flip(v), mode) if a.size >= v.size else _slid(v, flip(a), mode)

"""NumPy's convolution and correlation of two vectors, whose lengths decide which sums are kept."""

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
from symgrad.ir.sizes import least, typical
from symgrad.ir.types import Shape, is_known

Mode = Literal["full", "same", "valid"]


def _dropped(n: int, m: int, mode: Mode) -> int:
    """How many of the `n + m - 1` overlaps a mode leaves out, at both ends together."""
    return ("full", "same", "valid").index(mode) * (least(n, m) - 1)


def _overlaps(a: Shape, v: Shape, mode: Mode) -> Shape:
    if len(a) != 1 or len(v) != 1 or 0 in (*a, *v):
        raise TypeMismatch("needs two vectors that are not empty")
    return (
        n + m - 1 - _dropped(n, m, mode) if is_known(n := a[0]) and is_known(m := v[0]) else None,
    )


def _convolved(a: Value, v: Value, mode: Mode, start: int) -> Value:
    """The mode's share of the full convolution, from `start` on."""
    if a.dtype.is_complex:
        products = [_convolved(x, y, mode, start) for x in parts(a) for y in parts(v)]
        return complex_(products[0] - products[3], products[1] + products[2])
    if typical(a.size) < typical(v.size):  # the shorter is the cheaper kernel
        a, v = v, a
    margins = [v.size - 1 - cut for cut in (start, _dropped(a.size, v.size, mode) - start)]
    signal, kernel = (reshape_to(x, (1, 1, x.size)) for x in (a, flip(v)))
    sums = conv_nd(signal, kernel, padding=margins, use_bias=False)
    return reshape_to(sums, (sums.size,))


@composition(forwards(_overlaps), numbers, takes_complex=True, public=False)
def convolve1d(a: Value, v: Value, mode: Mode) -> Value:
    """NumPy's `convolve`."""
    return _convolved(a, v, mode, _dropped(a.size, v.size, mode) // 2)


@composition(forwards(_overlaps), numbers, takes_complex=True, public=False)
def correlate1d(a: Value, v: Value, mode: Mode) -> Value:
    """NumPy's `correlate`, but that it conjugates nothing."""
    # NumPy rounds the middle the other way if `v` is the longer.
    start = least(a.size, v.size - 1) if mode == "same" else _dropped(a.size, v.size, mode)
    return _convolved(a, flip(v), mode, start // 2)

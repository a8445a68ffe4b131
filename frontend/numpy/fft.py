"""Discrete Fourier transforms, as in `numpy.fft`.

Any length takes n log n time. Integers give float64's precision, and 16-bit floats float32's.

Example:
    >>> snp.fft.rfft([1.0, 2.0, 3.0, 4.0])
    Tensor([10.+0.j, -2.+2.j, -2.+0.j], complex128)
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

from symgrad._expressions.lengths import Length
from symgrad._suggestions import explain_module as _explain_module
from symgrad.ir.dtypes import DType, as_dtype
from symgrad.numpy._core import (
    Array,
    ArrayLike,
    Axes,
    DTypeLike,
    apply,
    array_of,
    axes_of,
    axis_of,
    cast,
    dtype_of,
    entries_of,
    floating,
    is_complex,
)
from symgrad.numpy._creation import arange
from symgrad.numpy._elementwise import conj
from symgrad.numpy._manipulation import roll

__all__ = [
    "fft",
    "fft2",
    "fftfreq",
    "fftn",
    "fftshift",
    "hfft",
    "ifft",
    "ifft2",
    "ifftn",
    "ifftshift",
    "ihfft",
    "irfft",
    "irfft2",
    "irfftn",
    "rfft",
    "rfft2",
    "rfftfreq",
    "rfftn",
]

_Norm: TypeAlias = Literal["backward", "ortho", "forward"] | None
_Count: TypeAlias = int | Length
_Lengths: TypeAlias = Sequence[_Count | None] | None
_Axes: TypeAlias = Sequence[int] | None

_OPPOSITE: dict[_Norm, _Norm] = {
    None: "forward",
    "backward": "forward",
    "ortho": "ortho",
    "forward": "backward",
}


def _opposite(norm: _Norm) -> _Norm:
    """The norm that scales a transform as `norm` does its inverse."""
    if norm not in _OPPOSITE:
        raise ValueError(f"norm is 'backward', 'ortho' or 'forward', not {norm!r}")
    return _OPPOSITE[norm]


def _count(n: _Count) -> Any:
    (count,) = entries_of([n])
    if not isinstance(count, Length) and count < 1:
        raise ValueError(f"a transform needs at least one point, not {count}")
    return count


def _transform(op: str, a: ArrayLike, s: _Lengths, axes: _Axes, norm: _Norm, **attrs: Any) -> Array:
    (x,) = floating(a)
    if op == "rfftn" and is_complex(x):
        raise TypeError("a real transform needs a real signal: use fft, or take the real part")
    if (dtype := dtype_of(x)) and dtype.is_half:
        x = cast(x, DType.float32)
    if axes is None:
        axes = range(x.ndim) if s is None else range(-len(s), 0)
    axes = entries_of(axes)
    if x.shape is not None:
        axes = [axis_of(axis, x.ndim) for axis in axes]
    given = [None] * len(axes) if s is None else s
    if len(given) != len(axes):
        raise ValueError(f"s has {len(given)} lengths for {len(axes)} axes")
    lengths = tuple(n if n is None else _count(n) for n in given)
    return apply(op, x, axes=axes, s=lengths, norm=_opposite(_opposite(norm)), **attrs)


def _over_axes(op: str, a: ArrayLike, s: _Lengths, axes: _Axes, norm: _Norm, **attrs: Any) -> Array:
    """As `_transform`, where a length of -1 is that of the input."""
    if s is not None and any(is_whole := [not isinstance(n, Length) and n == -1 for n in s]):
        a, listed = array_of(a), range(-len(s), 0) if axes is None else axes
        s = [a.shape[x] if whole else n for n, x, whole in zip(s, listed, is_whole, strict=True)]
    return _transform(op, a, s, axes, norm, **attrs)


def fft(a: ArrayLike, n: _Count | None = None, axis: int = -1, norm: _Norm = None) -> Array:
    """The discrete Fourier transform along one axis.

    Args:
        a: The signal, real or complex.
        n: The length to which `a` is first truncated, or padded with zeros.
        axis: The axis to transform.
        norm: Which of a transform and its inverse is divided by `n`: the `"backward"` one, which is
            the default, or the `"forward"` one. With `"ortho"` both are divided by its root.

    Returns:
        The `n` complex bins, in the order of `fftfreq`.

    Example:
        >>> abs(snp.fft.fft([1, 0, -1, 0]))
        Tensor([0., 2., 0., 2.], float64)
    """
    return _transform("fftn", a, [n], [axis], norm, inverse=False)


def ifft(a: ArrayLike, n: _Count | None = None, axis: int = -1, norm: _Norm = None) -> Array:
    """The complex signal whose `fft` is `a`. `n`, `axis` and `norm` are as there."""
    return _transform("fftn", a, [n], [axis], norm, inverse=True)


def rfft(a: ArrayLike, n: _Count | None = None, axis: int = -1, norm: _Norm = None) -> Array:
    """The first `n // 2 + 1` bins of `fft(a, n, axis, norm)`, for a real `a`."""
    return _transform("rfftn", a, [n], [axis], norm)


def irfft(a: ArrayLike, n: _Count | None = None, axis: int = -1, norm: _Norm = None) -> Array:
    """The real signal of length `n` whose `rfft` is `a`. `axis` and `norm` are as for `fft`.

    By default `n` is `2 * (bins - 1)`, so an odd length must be given.
    """
    return _transform("irfftn", a, [n], [axis], norm)


def hfft(a: ArrayLike, n: _Count | None = None, axis: int = -1, norm: _Norm = None) -> Array:
    """The real `fft` of a Hermitian signal, of which `a` is the first half.

    `n`, `axis` and `norm` are as for `irfft`.
    """
    return irfft(conj(*floating(a)), n, axis, _opposite(norm))


def ihfft(a: ArrayLike, n: _Count | None = None, axis: int = -1, norm: _Norm = None) -> Array:
    """The half signal whose `hfft` is the real `a`. `n`, `axis` and `norm` are as for `rfft`."""
    return conj(rfft(a, n, axis, _opposite(norm)))


def fftn(a: ArrayLike, s: _Lengths = None, axes: _Axes = None, norm: _Norm = None) -> Array:
    """`fft` along several axes.

    Args:
        a: The signal, real or complex.
        s: For each axis, the length to which `a` is truncated or padded. -1 keeps its own.
        axes: By default all of them, or the last `len(s)`.
        norm: As for `fft`, with the product of the lengths for `n`.

    Returns:
        The complex spectrum.
    """
    return _over_axes("fftn", a, s, axes, norm, inverse=False)


def ifftn(a: ArrayLike, s: _Lengths = None, axes: _Axes = None, norm: _Norm = None) -> Array:
    """The complex signal whose `fftn` is `a`. `s`, `axes` and `norm` are as there."""
    return _over_axes("fftn", a, s, axes, norm, inverse=True)


def rfftn(a: ArrayLike, s: _Lengths = None, axes: _Axes = None, norm: _Norm = None) -> Array:
    """`fftn(a, s, axes, norm)` of a real `a`, up to the middle bin of the last of the axes."""
    return _over_axes("rfftn", a, s, axes, norm)


def irfftn(a: ArrayLike, s: _Lengths = None, axes: _Axes = None, norm: _Norm = None) -> Array:
    """The real signal with the lengths `s` whose `rfftn` is `a`. `axes` and `norm` are as there.

    By default the last length is `2 * (bins - 1)`, so an odd one must be given.
    """
    return _over_axes("irfftn", a, s, axes, norm)


def fft2(a: ArrayLike, s: _Lengths = None, axes: _Axes = (-2, -1), norm: _Norm = None) -> Array:
    """`fftn(a, s, axes, norm)`, by default over the last two axes."""
    return fftn(a, s, axes, norm)


def ifft2(a: ArrayLike, s: _Lengths = None, axes: _Axes = (-2, -1), norm: _Norm = None) -> Array:
    """`ifftn(a, s, axes, norm)`, by default over the last two axes."""
    return ifftn(a, s, axes, norm)


def rfft2(a: ArrayLike, s: _Lengths = None, axes: _Axes = (-2, -1), norm: _Norm = None) -> Array:
    """`rfftn(a, s, axes, norm)`, by default over the last two axes.

    Example:
        >>> snp.fft.rfft2(snp.ones((4, 6))).shape
        (4, 4)
    """
    return rfftn(a, s, axes, norm)


def irfft2(a: ArrayLike, s: _Lengths = None, axes: _Axes = (-2, -1), norm: _Norm = None) -> Array:
    """`irfftn(a, s, axes, norm)`, by default over the last two axes."""
    return irfftn(a, s, axes, norm)


def _frequencies(cycles: Array, n: Any, d: ArrayLike, dtype: DTypeLike) -> Array:
    if dtype is not None and (not as_dtype(dtype).is_float or as_dtype(dtype).is_complex):
        raise TypeError(f"frequencies are real floats, not {as_dtype(dtype)}")
    return cast(cast(cycles, DType.float64) * (1.0 / (n * d)), dtype)


def fftfreq(
    n: _Count, d: ArrayLike = 1.0, device: str | None = None, *, dtype: DTypeLike = None
) -> Array:
    """The frequency of each bin of `fft`, in cycles for each unit of `d`.

    Args:
        n: The number of samples.
        d: The distance between samples.
        device: Where a tensor is to be.
        dtype: The result's, by default float64.

    Returns:
        0 and the positive frequencies, and then the negative ones in ascending order.

    Example:
        >>> snp.fft.fftfreq(4, 0.5)
        Tensor([ 0. ,  0.5, -1. , -0.5], float64)
    """
    n = _count(n)
    return _frequencies((arange(n, device=device) + n // 2) % n - n // 2, n, d, dtype)


def rfftfreq(
    n: _Count, d: ArrayLike = 1.0, device: str | None = None, *, dtype: DTypeLike = None
) -> Array:
    """The frequency of each bin of `rfft`. `n`, `d`, `device` and `dtype` are as for `fftfreq`."""
    n = _count(n)
    return _frequencies(arange(n // 2 + 1, device=device), n, d, dtype)


def _shifted(x: ArrayLike, axes: Axes, direction: int) -> Array:
    x = array_of(x)
    listed = axes_of(axes, x.ndim)
    return roll(x, [direction * (x.shape[axis] // 2) for axis in listed], listed) if listed else x


def fftshift(x: ArrayLike, axes: Axes = None) -> Array:
    """`x`, rolled so that frequency 0 is in the middle of `axes`, by default all of them."""
    return _shifted(x, axes, 1)


def ifftshift(x: ArrayLike, axes: Axes = None) -> Array:
    """`x`, with `fftshift` undone along `axes`, by default all of them."""
    return _shifted(x, axes, -1)


_explain_module(globals())

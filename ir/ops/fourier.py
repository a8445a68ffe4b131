"""Discrete Fourier transforms.

Inside, a complex signal is a tensor (..., 2, length): the real parts, and then the imaginary ones.
"""

from typing import Any

import numpy as np

from symgrad.ir.constraints import TypeMismatch, Typing
from symgrad.ir.dtype_rules import dtype_attribute, floats
from symgrad.ir.dtypes import Array, DType
from symgrad.ir.graph import Value
from symgrad.ir.op import composition
from symgrad.ir.ops.conversion import full
from symgrad.ir.ops.linalg import float_pair
from symgrad.ir.ops.reshaping import stack
from symgrad.ir.ops.slicing import flip, unstack
from symgrad.ir.ops.sources import iota
from symgrad.ir.ops.views import concatenate, slice_axis
from symgrad.ir.primitives import Routine
from symgrad.ir.shape_rules import forwards, same_shape, tie_shapes
from symgrad.ir.sizes import typical

_GREATEST_RADIX = 61
"""With a larger prime factor, Bluestein's algorithm is faster than the direct transform."""


def prime_factors(number: int) -> list[int]:
    """In ascending order, with repeats. It pins a symbolic length."""
    factors, candidate, number = [], 2, int(number)
    while candidate * candidate <= number:
        if number % candidate:
            candidate += 1
        else:
            factors.append(candidate)
            number //= candidate
    return [*factors, number] if number > 1 else factors


def _complex_shapes(t: Typing) -> None:
    same_shape(t)
    if (shape := t.out.shape) is not None:
        t["signal"].unify_shape((*shape[:-2], 2, *shape[-1:]))


@Routine(
    _complex_shapes,
    floats,
    core_rank=2,
    work=lambda node: 8 * node.out.shape[-1] * sum(prime_factors(node.out.shape[-1])),
    public=False,
).define
def dft(signal: Array) -> Array:
    """The transform of a signal. Each element costs the sum of the length's prime factors."""
    spectrum = np.fft.fft(signal[..., 0, :] + 1j * signal[..., 1, :])
    return np.stack([spectrum.real, spectrum.imag], -2)


def _adjoint_dft(signal: Value) -> Value:
    """The unscaled inverse: `dft`, with the two parts exchanged before and after."""
    return flip(dft(flip(signal, -2)), -2)


dft.gradient_of("signal")(lambda g, out, signal: _adjoint_dft(g))


@Routine(
    forwards(lambda powers, order, dtype: (*powers[:-1], 2, powers[-1])),
    dtype_attribute,
    core_rank=1,
    work=lambda node: 60 * typical(node.out.shape[-1]),
    differentiable=False,
    public=False,
).define
def unit_roots(powers: Array, order: int, dtype: DType) -> Any:
    """The signal `exp(-2 pi i powers / order)`, for int64 `powers` from 0 up to `order`."""
    angles = -2 * np.pi / order * np.where(2 * powers > order, powers - order, powers)
    return np.stack([np.cos(angles), np.sin(angles)], -2)


def _times(first: Value, second: Value) -> Value:
    (a, b), (c, d) = (unstack.outputs(signal, -2) for signal in (first, second))
    return stack(a * c - b * d, a * d + b * c, axis=-2)


def _quick_length(least: int) -> int:
    """The shortest power of two, or a small multiple of one, that reaches `least`."""
    return min(odd << ((least - 1) // odd).bit_length() for odd in (1, 3, 5))


def _by_convolution(signal: Value) -> Value:
    """Bluestein's algorithm: as `2jk = j² + k² - (k - j)²`, a transform is a convolution."""
    length, dtype = signal.shape[-1], signal.dtype
    padded = _quick_length(2 * length - 1)

    def zeros(like: Value, count: int) -> Value:
        return full((*like.shape[:-1], count), 0, dtype)

    steps = iota(length)
    chirp = unit_roots(steps * steps % (2 * length), 2 * length, dtype)
    cosines, sines = unstack.outputs(chirp)
    ahead = stack(cosines, -sines) / padded
    behind = slice_axis(ahead, -1, length - 1, length - 1, step=-1)
    kernel = concatenate(ahead, zeros(ahead, padded - 2 * length + 1), behind, axis=-1)
    weighted = concatenate(_times(signal, chirp), zeros(signal, padded - length), axis=-1)
    spectrum = _times(dft(weighted), dft(kernel))
    return _times(slice_axis(_adjoint_dft(spectrum), -1, 0, length), chirp)


def _signal_shapes(t: Typing) -> None:
    tie_shapes(*t.inputs, *t.outputs)
    if t.out.shape == ():
        raise TypeMismatch("needs at least one axis")


@composition(_signal_shapes, float_pair, output_count=lambda attrs: 2)
def fft(real: Value, imag: Value) -> tuple[Value, ...]:
    """The discrete Fourier transform of `real + i * imag` along the last axis, as (real, imag).

    The inputs have one shape, and the result is not scaled. Any length takes n log n time; one
    with a prime factor above 61 takes several times as long as its neighbours.
    """
    if real.size == 0:
        return real, imag
    signal = stack(real, imag, axis=-2)
    is_smooth = max(prime_factors(real.shape[-1]), default=1) <= _GREATEST_RADIX
    return unstack.outputs(dft(signal) if is_smooth else _by_convolution(signal), -2)


@composition(_signal_shapes, float_pair, output_count=lambda attrs: 2)
def ifft(real: Value, imag: Value) -> tuple[Value, ...]:
    """The inverse of `fft`, as (real, imag). It divides by the length."""
    imag, real = fft.outputs(imag, real)
    return real / real.shape[-1], imag / real.shape[-1]

"""Discrete Fourier transforms.

Inside, a complex signal is two *planes*: its real parts, and its imaginary ones. The routines
transform the columns of a stack of matrices, which serves any axis of an array without moving it.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from symgrad.ir.constraints import Rule, TypeMismatch, Typing
from symgrad.ir.dtype_rules import dtype_attribute, floats
from symgrad.ir.dtypes import Array, DType
from symgrad.ir.graph import Node, Value
from symgrad.ir.op import composition
from symgrad.ir.ops.axes import moveaxis
from symgrad.ir.ops.complex_arithmetic import Pair, times
from symgrad.ir.ops.conversion import full, zeros_like
from symgrad.ir.ops.linalg import float_pair
from symgrad.ir.ops.padding import pad
from symgrad.ir.ops.slicing import unstack
from symgrad.ir.ops.sources import iota
from symgrad.ir.ops.views import concatenate, reshape_to, slice_axis
from symgrad.ir.primitives import Routine
from symgrad.ir.shape_rules import forwards, replaced, tie_shapes
from symgrad.ir.sizes import least, surely_at_most, typical
from symgrad.ir.types import Dim, Shape, is_known

LONGEST_COLUMN = 4096
"""A longer signal is transformed on its own, and not side by side with others."""
_FEWEST_COLUMNS = 4  # that are worth the lanes of a vector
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


def _columns(height: Callable[[int], int]) -> Rule:
    """The shape rule of a routine whose results' columns have `height(their operands')`."""

    def derive(shape: Shape, *_: Shape, **__: Any) -> Shape:
        if len(shape) < 2:
            raise TypeMismatch("needs a matrix, or a stack of them")
        length: Dim = height(shape[-2]) if is_known(shape[-2]) else None
        return (*shape[:-2], length, shape[-1])

    def rule(t: Typing) -> None:
        tie_shapes(*t.inputs)
        forwards(derive)(t)

    return rule


def _work(node: Node) -> float:
    length, width = min(node.out.shape[-2], node.inputs[0].shape[-2]), node.out.shape[-1]
    return 6 * length * math.log2(2 * length) * width


def _seeds(node: Node, cotangents: Mapping[int, Value]) -> list[Value]:
    return [cotangents[y.index] if y.index in cotangents else zeros_like(y) for y in node.outputs]


def _dft_pullback(node: Node, g: Mapping[int, Value], wrt: Sequence[int]) -> dict[int, Value]:
    """Exchanging the planes before and after a transform makes it its adjoint."""
    return dict(enumerate(dft.outputs(*_seeds(node, g)[::-1], **node.attrs)[::-1]))


def _routine(height: Callable[[int], int], outputs: int, pullback: Any) -> Callable[..., Routine]:
    return Routine(
        _columns(height),
        floats if outputs == 1 else float_pair,
        core_rank=2,
        work=_work,
        output_count=lambda attrs: outputs,
        pullback=pullback,
        public=False,
    ).define


@_routine(lambda length: length, 2, _dft_pullback)
def dft(real: Array, imag: Array, scale: float = 1.0) -> tuple[Array, Array]:
    """`scale` times the transform of each column."""
    signal = np.empty(real.shape, np.complex128)
    signal.real, signal.imag = real, imag
    spectrum = np.fft.fft(signal, axis=-2)
    return spectrum.real * scale, spectrum.imag * scale


def _with_ends(bins: Array, ends: float) -> Array:
    bins = np.array(bins, np.float64)
    bins[..., [0, -1], :] *= ends
    return bins


def _real_pullback(node: Node, g: Mapping[int, Value], wrt: Sequence[int]) -> dict[int, Value]:
    """The inverse counts each bin twice, for its mirror image, except for the two ends."""
    return {0: inverse_real_dft(*_seeds(node, g), node.attrs["scale"] / 2, node.attrs["ends"] * 2)}


@_routine(lambda length: length // 2 + 1, 2, _real_pullback)
def real_dft(data: Array, scale: float = 1.0, ends: float = 1.0) -> tuple[Array, Array]:
    """`dft` of real columns of even length, up to its middle bin.

    The first and the last bin are also multiplied by `ends`.
    """
    spectrum = np.fft.rfft(data.astype(np.float64), axis=-2)
    return _with_ends(spectrum.real * scale, ends), spectrum.imag * scale


def _inverse_pullback(node: Node, g: Mapping[int, Value], wrt: Sequence[int]) -> dict[int, Value]:
    return dict(enumerate(real_dft.outputs(g[0], node.attrs["scale"] * 2, node.attrs["ends"] / 2)))


@_routine(lambda bins: 2 * (bins - 1), 1, _inverse_pullback)
def inverse_real_dft(real: Array, imag: Array, scale: float = 1.0, ends: float = 1.0) -> Any:
    """The real columns whose `real_dft` is given, times their length. `ends` applies first."""
    spectrum = _with_ends(real, ends).astype(np.complex128)
    spectrum.imag[..., 1:-1, :] = imag[..., 1:-1, :]
    return np.fft.irfft(spectrum, axis=-2, norm="forward") * scale


@Routine(
    forwards(lambda powers, order, dtype: (*powers[:-1], 2, powers[-1])),
    dtype_attribute,
    core_rank=1,
    work=lambda node: 60 * typical(node.out.shape[-1]),
    differentiable=False,
    public=False,
).define
def unit_roots(powers: Array, order: int, dtype: DType) -> Any:
    """The planes of `exp(-2 pi i powers / order)`, for int64 `powers` from 0 up to `order`."""
    angles = -2 * np.pi / order * np.where(2 * powers > order, powers - order, powers)
    return np.stack([np.cos(angles), np.sin(angles)], -2)


def resized(data: Value, axis: int, length: int) -> Value:
    """Truncates an axis to `length`, or pads its end with zeros."""
    kept = slice_axis(data, axis, 0, least(length, data.shape[axis]))
    if surely_at_most(length, data.shape[axis]):
        return kept
    widths = [(0, 0)] * data.ndim
    widths[axis] = 0, length - kept.shape[axis]
    return pad(kept, widths)


def _along(routine: Routine, planes: Sequence[Value], axis: int, scale: float) -> list[Value]:
    """Runs a routine along any axis, which is moved last only if its columns would not suit."""
    shape = planes[0].shape
    width = math.prod(shape[axis + 1 :])
    if typical(width) > 1 and (typical(width) < _FEWEST_COLUMNS or shape[axis] > LONGEST_COLUMN):
        moved = _along(routine, [moveaxis(x, axis, -1) for x in planes], len(shape) - 1, scale)
        return [moveaxis(y, -1, axis) for y in moved]
    matrices = (reshape_to(x, (*shape[: axis + 1], width)) for x in planes)
    results = routine.outputs(*matrices, scale)
    return [reshape_to(y, replaced(shape, axis, y.shape[-2])) for y in results]


def _is_smooth(length: int) -> bool:
    return max(prime_factors(length), default=1) <= _GREATEST_RADIX


def transformed(signal: Pair, axis: int, scale: float = 1, inverse: bool = False) -> Pair:
    """`scale` times the transform along an axis. The `inverse` divides by nothing else."""
    if inverse:
        return transformed(signal[::-1], axis, scale)[::-1]
    axis %= signal[0].ndim
    if signal[0].size == 0:
        return signal
    if _is_smooth(signal[0].shape[axis]):
        real, imag = _along(dft, signal, axis, scale)
        return real, imag
    real, imag = _by_convolution(
        (moveaxis(signal[0], axis, -1), moveaxis(signal[1], axis, -1)), scale
    )
    return moveaxis(real, -1, axis), moveaxis(imag, -1, axis)


def half_spectrum(data: Value, axis: int, scale: float = 1) -> Pair:
    """The bins up to the middle of `transformed`, for a real signal."""
    axis %= data.ndim
    length = int(data.shape[axis])
    if length % 2 == 0 and _is_smooth(length) and data.size != 0:
        real, imag = _along(real_dft, [data], axis, scale)
        return real, imag
    real, imag = transformed((data, zeros_like(data)), axis, scale)
    return resized(real, axis, length // 2 + 1), resized(imag, axis, length // 2 + 1)


def real_signal(spectrum: Pair, axis: int, length: int, scale: float) -> Value:
    """The real signal of `length` whose `half_spectrum` is given, times `length * scale`."""
    axis, length = axis % spectrum[0].ndim, int(length)
    real, imag = (resized(plane, axis, length // 2 + 1) for plane in spectrum)
    if length % 2 == 0 and _is_smooth(length) and real.size != 0:
        return _along(inverse_real_dft, [real, imag], axis, scale)[0]
    return transformed(whole_spectrum((real, imag), axis, length), axis, scale, inverse=True)[0]


def whole_spectrum(half: Pair, axis: int, length: int) -> Pair:
    """Appends the bins of a real signal that mirror those of its `half_spectrum`."""
    count = (length - 1) // 2
    real, imag = (slice_axis(plane, axis, count, count, step=-1) for plane in half)
    return concatenate(half[0], real, axis=axis), concatenate(half[1], -imag, axis=axis)


def _quick_length(shortest: int) -> int:
    """The shortest power of two, or a small multiple of one, that reaches `shortest`."""
    return min(odd << ((shortest - 1) // odd).bit_length() for odd in (1, 3, 5))


def _by_convolution(signal: Pair, scale: float) -> Pair:
    """Bluestein's algorithm: as `2jk = j² + k² - (k - j)²`, a transform is a convolution."""
    length, dtype = int(signal[0].shape[-1]), signal[0].dtype
    padded, steps = _quick_length(2 * length - 1), iota(length)
    cosines, sines = unstack.outputs(unit_roots(steps * steps % (2 * length), 2 * length, dtype))

    def wrapped(ahead: Value) -> Value:
        behind = slice_axis(ahead, -1, length - 1, length - 1, step=-1)
        return concatenate(ahead, full([padded - 2 * length + 1], 0, dtype), behind, axis=-1)

    kernel = transformed((wrapped(cosines), wrapped(-sines)), -1, scale / padded)
    real, imag = times(signal, (cosines, sines))
    spectrum = transformed((resized(real, -1, padded), resized(imag, -1, padded)), -1)
    real, imag = transformed(times(spectrum, kernel), -1, inverse=True)
    return times((resized(real, -1, length), resized(imag, -1, length)), (cosines, sines))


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
    return transformed((real, imag), -1)


@composition(_signal_shapes, float_pair, output_count=lambda attrs: 2)
def ifft(real: Value, imag: Value) -> tuple[Value, ...]:
    """The inverse `fft` of `real + i * imag`, as (real, imag). It divides by the length."""
    return transformed((real, imag), -1, 1 / max(int(real.shape[-1]), 1), inverse=True)

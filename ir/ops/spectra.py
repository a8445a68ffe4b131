"""Fourier transforms of real signals, and the short-time transform."""

from collections.abc import Sequence
from typing import Any

from symgrad.ir.constraints import TypeMismatch, Typing
from symgrad.ir.dtype_rules import floats
from symgrad.ir.graph import Value
from symgrad.ir.op import composition
from symgrad.ir.ops.conversion import zeros_like
from symgrad.ir.ops.fourier import fft, half_spectrum, real_signal, resized
from symgrad.ir.ops.linalg import float_pair
from symgrad.ir.ops.reshaping import swapaxes
from symgrad.ir.ops.slicing import getitem
from symgrad.ir.ops.views import concatenate
from symgrad.ir.ops.windows import windows
from symgrad.ir.shape_rules import forwards, tie_shapes
from symgrad.ir.types import Dim, Shape, is_known


def _last_length(shape: Shape) -> Dim:
    if not shape:
        raise TypeMismatch("needs at least one axis")
    return shape[-1]


def _checked_length(length: Dim) -> int | None:
    if not is_known(length):
        return None
    if length < 1:
        raise TypeMismatch(f"a transform cannot have the length {length}")
    return length


def _half_spectrum(data: Shape, n: int | None) -> Shape:
    samples = _last_length(data)
    length = _checked_length(samples if n is None else n)
    return (*data[:-1], length and length // 2 + 1)


@composition(forwards(_half_spectrum), float_pair, output_count=lambda attrs: 2)
def rfft(data: Value, n: int | None = None) -> Sequence[Value]:
    """The first `n // 2 + 1` bins of the `fft` of the real signal `data`, as (real, imag).

    The last axis is first truncated, or padded with zeros, to the length `n`.
    """
    return half_spectrum(data if n is None else resized(data, -1, n), -1)


def _real_signal_shapes(t: Typing) -> None:
    tie_shapes(*t.inputs)
    if (shape := t["real"].shape) is not None:
        bins, length = _last_length(shape), t.attrs["n"]
        if length is None and is_known(bins):
            length = 2 * (bins - 1)
        t.out.unify_shape((*shape[:-1], _checked_length(length)))


@composition(_real_signal_shapes, floats)
def irfft(real: Value, imag: Value, n: int | None = None) -> Value:
    """The real signal of length `n` whose `rfft` is `(real, imag)`.

    By default `n` is `2 * (bins - 1)`.
    """
    length = 2 * (real.shape[-1] - 1) if n is None else n
    return real_signal((real, imag), -1, length, 1 / int(length))


def _hop(n_fft: int, hop_length: int | None, **_: Any) -> int:
    return max(n_fft // 4, 1) if hop_length is None else hop_length


def _spectrogram_shapes(t: Typing) -> None:
    n_fft, hop = t.attrs["n_fft"], _hop(**t.attrs)
    if min(n_fft, hop) < 1:
        raise TypeMismatch(f"frames cannot have the length {n_fft} and the step {hop}")
    t["window"].unify_shape((n_fft,))
    tie_shapes(t["data"], t["imag"])
    if (shape := t["data"].shape) is None:
        return
    samples, frames = _last_length(shape), None
    if is_known(samples):
        margin = n_fft // 2 * t.attrs["center"]
        if samples <= margin or samples + 2 * margin < n_fft:
            raise TypeMismatch(f"{samples} samples are too few for frames of {n_fft}")
        frames = (samples + 2 * margin - n_fft) // hop + 1
    for part in t.outputs:
        part.unify_shape((*shape[:-1], n_fft // 2 + 1 if t.attrs["onesided"] else n_fft, frames))


@composition(_spectrogram_shapes, float_pair, output_count=lambda attrs: 2)
def stft(
    data: Value,
    n_fft: int,
    hop_length: int | None = None,
    window: Value | None = None,
    center: bool = True,
    onesided: bool = True,
    imag: Value | None = None,
) -> list[Value]:
    """The short-time Fourier transform along the last axis.

    Args:
        data: The signal, (..., samples).
        n_fft: The number of samples in a frame.
        hop_length: The step between frames, by default `n_fft // 4`.
        window: Optional factors on each frame, (n_fft,).
        center: Whether each end is first padded by reflecting `n_fft // 2` samples.
        onesided: Whether only the first `n_fft // 2 + 1` bins are kept.
        imag: The imaginary part of a complex signal, in the shape of `data`.

    Returns:
        The real and the imaginary part, each (..., bins, frames).
    """

    def frames_of(signal: Value) -> Value:
        if margin := n_fft // 2 * center:
            head = getitem(signal, (..., slice(margin, 0, -1)))
            tail = getitem(signal, (..., slice(-2, -2 - margin, -1)))
            signal = concatenate(head, signal, tail, axis=-1)
        frames = windows(signal, signal.ndim - 1, [n_fft], [_hop(n_fft, hop_length)], [1])
        return frames if window is None else frames * window

    real = frames_of(data)
    if onesided and imag is None:
        spectra = rfft.outputs(real)
    else:
        spectra = fft.outputs(real, zeros_like(real) if imag is None else frames_of(imag))
    bins = n_fft // 2 + 1 if onesided else n_fft
    return [swapaxes(resized(part, -1, bins), -1, -2) for part in spectra]

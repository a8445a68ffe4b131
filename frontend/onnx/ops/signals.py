"""Fourier transforms. ONNX gives a signal a last axis of length 1 if it is real, and 2 if not."""

from collections.abc import Sequence

import numpy as np

from symgrad.ir.constraints import TypeMismatch
from symgrad.ir.dtypes import widened_array
from symgrad.ir.graph import Value
from symgrad.ir.ops.axes import moveaxis
from symgrad.ir.ops.conversion import zeros_like
from symgrad.ir.ops.fourier import fft, ifft, resized
from symgrad.ir.ops.reshaping import stack, swapaxes
from symgrad.ir.ops.slicing import getitem
from symgrad.ir.ops.spectra import irfft, rfft, stft
from symgrad.ir.shape_rules import axis_index
from symgrad.onnx.ops.elementwise import in_dtype
from symgrad.onnx.ops.registry import Known, converts, dtype_of
from symgrad.passes.static_values import exact_constant


def _parts(signal: Value) -> list[Value]:
    """The real part of a signal, and its imaginary part if it has one."""
    if signal.shape[-1] not in (1, 2):
        raise TypeMismatch(f"the last axis must have the length 1 or 2, not {signal.shape[-1]}")
    return [getitem(signal, (..., index)) for index in range(signal.shape[-1])]


def _transformed(parts: list[Value], length: int, inverse: int, onesided: int) -> Sequence[Value]:
    """The parts of the transform along the last axis."""
    if length < 1:
        raise TypeMismatch(f"a transform cannot have the length {length}")
    if onesided and len(parts) != (2 if inverse else 1):
        raise TypeMismatch(
            "a one-sided transform goes from real to complex, and its inverse goes back"
        )
    if onesided:
        return (irfft if inverse else rfft).outputs(*parts, length)
    real, *imag = (resized(part, -1, length) for part in parts)
    return (ifft if inverse else fft).outputs(real, *imag or [zeros_like(real)])


@converts("DFT")
def _dft(
    signal: Value,
    dft_length: Known | None = None,
    axis: Known | None = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
) -> Value:
    along = axis_index(-2 if axis is None else int(axis.item()), signal.ndim)
    if along == signal.ndim - 1:
        raise TypeMismatch(
            "the last axis holds the parts of each number, and cannot be transformed"
        )
    length = 2 * (signal.shape[along] - 1) if inverse and onesided else signal.shape[along]
    length = length if dft_length is None else int(dft_length.item())
    parts = _transformed(_parts(moveaxis(signal, along, -2)), length, inverse, onesided)
    return in_dtype(moveaxis(stack(*parts, axis=-1), -2, along), signal.dtype)


@converts("STFT")
def _stft(
    signal: Value,
    frame_step: Known,
    window: Value | None = None,
    frame_length: Known | None = None,
    *,
    onesided: int = 1,
) -> Value:
    """As in onnxruntime, a real signal may omit its last axis, and a complex one use `onesided`."""
    if signal.ndim not in (2, 3):
        raise TypeMismatch(f"the signal must have 2 or 3 axes, not {signal.ndim}")
    real, *imag = [signal] if signal.ndim == 2 else _parts(signal)
    step, length = int(frame_step.item()), signal.shape[1] if window is None else window.size
    length = length if frame_length is None else int(frame_length.item())
    parts = stft.outputs(real, length, step, window, False, onesided, *imag)
    return in_dtype(swapaxes(stack(*parts, axis=-1), 1, 2), signal.dtype)


@converts("MelWeightMatrix")
def _mel_weight_matrix(
    num_mel_bins: Known,
    dft_length: Known,
    sample_rate: Known,
    lower_edge_hertz: Known,
    upper_edge_hertz: Known,
    *,
    output_datatype: int = 1,
) -> Value:
    """Triangles whose corners are evenly spaced in mels, and then rounded down to whole bins."""
    bands, length, rate = (int(array.item()) for array in (num_mel_bins, dft_length, sample_rate))
    low, high = (widened_array(edge).item() for edge in (lower_edge_hertz, upper_edge_hertz))
    if bands < 0 or min(length, rate) < 1 or not 0 <= low <= high < np.inf:
        raise TypeMismatch(f"there are no {bands} bands from {low} to {high} Hz in {length} bins")
    # The standard leaves the last step unused, so no band reaches the upper edge.
    hertz = np.geomspace(700 + low, 700 + high, bands + 2, endpoint=False) - 700
    corners = (length + 1) * hertz // rate
    if corners[-1] > length // 2 + 1:
        raise TypeMismatch(f"{high} Hz is beyond what a sample rate of {rate} can hold")
    bins, left, peak, right = (
        np.arange(length // 2 + 1)[:, None],
        corners[:-2],
        corners[1:-1],
        corners[2:],
    )
    widths = np.where(bins < peak, peak - left, right - peak)
    weights = np.maximum(1 - np.abs(bins - peak) / np.maximum(widths, 1), 0)
    return in_dtype(exact_constant(weights), dtype_of(output_datatype))

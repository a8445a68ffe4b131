"""Fourier transforms. ONNX gives a signal a last axis of length 1 if it is real, and 2 if not."""

import numpy as np

from symgrad.ir.constraints import TypeMismatch
from symgrad.ir.dtypes import widened_array
from symgrad.ir.graph import Value
from symgrad.ir.ops.axes import moveaxis
from symgrad.ir.ops.conversion import zeros_like
from symgrad.ir.ops.fourier import fft, ifft
from symgrad.ir.ops.reshaping import stack
from symgrad.ir.ops.slicing import getitem, pad
from symgrad.ir.ops.views import concatenate, reshape_to
from symgrad.ir.ops.windows import windows
from symgrad.ir.shape_rules import axis_index
from symgrad.onnx.ops.elementwise import in_dtype
from symgrad.onnx.ops.registry import Known, converts, dtype_of
from symgrad.passes.static_values import exact_constant


def _fitted(data: Value, length: int) -> Value:
    """Cuts the last axis to `length`, or fills it up with zeros."""
    if length <= data.shape[-1]:
        return getitem(data, (..., slice(length)))
    return pad(data, [(0, 0)] * (data.ndim - 1) + [(0, length - data.shape[-1])])


def _transformed(signal: Value, length: int, inverse: int, onesided: int) -> Value:
    """Along the last axis but one."""
    if signal.shape[-1] not in (1, 2):
        raise TypeMismatch(f"the last axis must have the length 1 or 2, not {signal.shape[-1]}")
    if length < 1:
        raise TypeMismatch(f"a transform cannot have the length {length}")
    if onesided and signal.shape[-1] != (2 if inverse else 1):
        raise TypeMismatch(
            "a one-sided transform goes from real to complex, and its inverse goes back"
        )
    half, wide = length // 2 + 1, in_dtype(signal, signal.dtype.widened)
    parts = [getitem(wide, (..., at)) for at in range(signal.shape[-1])]
    parts = [_fitted(part, half if onesided and inverse else length) for part in parts]
    real, imag = parts if len(parts) == 2 else (parts[0], zeros_like(parts[0]))
    if onesided and inverse:
        mirrored = (..., slice(length - half, 0, -1))
        real = concatenate(real, getitem(real, mirrored), axis=-1)
        imag = concatenate(imag, -getitem(imag, mirrored), axis=-1)
    parts = list((ifft if inverse else fft).outputs(real, imag))
    if onesided:
        parts = parts[:1] if inverse else [_fitted(part, half) for part in parts]
    return in_dtype(stack(*parts, axis=-1), signal.dtype)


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
    return moveaxis(_transformed(moveaxis(signal, along, -2), length, inverse, onesided), -2, along)


@converts("STFT")
def _stft(
    signal: Value,
    frame_step: Known,
    window: Value | None = None,
    frame_length: Known | None = None,
    *,
    onesided: int = 1,
) -> Value:
    """As in onnxruntime, a real signal may lack the last axis, and a complex one be one-sided."""
    if signal.ndim not in (2, 3):
        raise TypeMismatch(f"the signal must have 2 or 3 axes, not {signal.ndim}")
    signal = reshape_to(signal, (*signal.shape, 1)) if signal.ndim == 2 else signal
    step, length = int(frame_step.item()), signal.shape[1] if window is None else window.size
    length = length if frame_length is None else int(frame_length.item())
    if min(step, length) < 1:
        raise TypeMismatch(f"frames cannot have the length {length} and the step {step}")
    frames = windows(signal, 1, [length], [step], [1])
    if window is not None:
        if window.shape != (length,):
            raise TypeMismatch(f"a window of shape {window.shape} does not suit frames of {length}")
        frames = frames * reshape_to(window, (length, 1))
    if onesided and signal.shape[-1] == 2:
        spectra = _transformed(frames, length, inverse=0, onesided=0)
        return getitem(spectra, (..., slice(length // 2 + 1), slice(None)))
    return _transformed(frames, length, inverse=0, onesided=onesided)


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
    bands, length, rate = (int(each.item()) for each in (num_mel_bins, dft_length, sample_rate))
    low, high = (widened_array(each).item() for each in (lower_edge_hertz, upper_edge_hertz))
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

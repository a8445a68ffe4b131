"""Fourier transforms."""

from symgrad.ir.dtypes import DType
from symgrad.onnx.writing.builder import OnnxBuilder, OnnxValue
from symgrad.onnx.writing.rules import translates
from symgrad.onnx.writing.shapes import reshaped, transposed


def _spectrum(g: OnnxBuilder, rows: OnnxValue) -> OnnxValue:
    """In float32, onnxruntime loses digits at lengths that are not powers of two."""
    return g.cast(g.op("DFT", g.cast(rows, DType.float64)), rows.dtype)


@translates("fft")
def _fft(g: OnnxBuilder, real: OnnxValue, imag: OnnxValue) -> list[OnnxValue]:
    rows = [g.op("Unsqueeze", g.op("Flatten", x, axis=-1), [-1]) for x in (real, imag)]
    parts = g.outputs("Split", 2, _spectrum(g, g.op("Concat", *rows, axis=-1)), [1, 1], axis=2)
    return [reshaped(g, part, real.lengths) for part in parts]


@translates("ifft")
def _(g: OnnxBuilder, real: OnnxValue, imag: OnnxValue) -> list[OnnxValue]:
    """onnxruntime's own inverse scales by a float32, even in float64."""
    length = g.cast(g.scalar(real.length(-1)), real.dtype)
    return [part / length for part in reversed(_fft(g, imag, real))]


@translates("dft")
def _(g: OnnxBuilder, real: OnnxValue, imag: OnnxValue, scale: float) -> list[OnnxValue]:
    order = [*range(len(real.lengths) - 2), len(real.lengths) - 1, len(real.lengths) - 2]
    spectra = _fft(g, transposed(g, real, order), transposed(g, imag, order))
    return [transposed(g, part, order) * scale for part in spectra]

"""A complex Fourier transform in float32, by default of length 2^20."""

import numpy as np

from benchmarks.data import normal


def problem(rng, rows=1, length=2**20):
    """Noise, and an impulse that keeps the whole spectrum away from zero."""
    parts = normal(rng, 2, rows, length)
    parts[..., 0] = 20 * length**0.5
    return list(parts)


def with_symgrad(real, imag):
    import symgrad as sg

    parts = [sg.sym.Variable(name, real.shape, real.dtype) for name in ("real", "imag")]
    function = sg.compile(sg.sym.fft(*parts), parts)
    return lambda: function(real, imag)[0]


def with_numpy(real, imag):
    signal = real + 1j * imag
    return lambda: np.fft.fft(signal).real


VERSIONS = {("symgrad", ""): with_symgrad, ("numpy", ""): with_numpy}

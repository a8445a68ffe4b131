import numpy as np

from tests.operators.cases import Case, Error, Input, indices


def on_parts(transform):
    def reference(real, imag):
        result = transform(real + 1j * imag) if real.size else real + 0j
        return result.real, result.imag

    return reference


fft, ifft = on_parts(np.fft.fft), on_parts(np.fft.ifft)


def dft(signal):
    """By the definition."""
    steps = np.arange(length := signal.shape[-1])
    matrix = np.exp(-2j * np.pi * (np.outer(steps, steps) % length) / length)
    spectrum = (signal[..., 0, :] + 1j * signal[..., 1, :]) @ matrix
    return np.stack([spectrum.real, spectrum.imag], -2)


def unit_roots(powers, order, dtype):
    roots = np.exp(-2j * np.pi * powers / order)
    return np.stack([roots.real, roots.imag], -2)


_SHAPES = [(2, 67), (2, 3, 5), (16,), (3, 1), (0, 4), (3, 0)]

CASES = [
    Case("dft", dft, (2, 2, 24)),
    *(
        Case(
            "unit_roots", unit_roots, indices((2, 37), 0, 99), 100, each, dtypes=[each], gives=each
        )
        for each in ("float32", "float64")
    ),
    *(Case("fft", fft, shape, shape) for shape in _SHAPES),
    *(Case("ifft", ifft, shape, shape) for shape in _SHAPES),
    Case("fft", fft, (6,), (6,), dtypes=("int32",)),
    Case("ifft", ifft, (6,), Input((6,), dtype="int32")),
]
ERRORS = [
    Error("fft", "must be equal", (2, 4), (4,)),
    Error("fft", "do not mix", (4,), Input((4,), dtype="float64")),
    Error("ifft", "at least one axis", (), ()),
]

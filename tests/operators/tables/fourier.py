import numpy as np

from tests.operators.cases import COMPLEX, Case, Error, Input, indices


def on_parts(transform):
    def reference(real, imag):
        result = transform(real + 1j * imag) if real.size else real + 0j
        return result.real, result.imag

    return reference


fft, ifft = on_parts(np.fft.fft), on_parts(np.fft.ifft)


def by_definition(signal, bins):
    length = signal.shape[-2]
    return np.exp(-2j * np.pi * (np.outer(range(bins), range(length)) % length) / length) @ signal


def dft(real, imag, scale):
    spectrum = scale * by_definition(real + 1j * imag, real.shape[-2])
    return spectrum.real, spectrum.imag


def weights(bins, ends, others):
    return np.array([ends, *[others] * (bins - 2), ends])[:, None]


def real_dft(data, scale, ends):
    bins = data.shape[-2] // 2 + 1
    spectrum = scale * weights(bins, ends, 1) * by_definition(data, bins)
    return spectrum.real, spectrum.imag


def inverse_real_dft(real, imag, scale, ends):
    bins = real.shape[-2]
    rows = by_definition(np.eye(2 * bins - 2), bins).conj().T
    return scale * (rows @ (weights(bins, ends, 2) * (real + 1j * imag))).real


def fftn(data, axes, s, norm, inverse):
    return (np.fft.ifftn if inverse else np.fft.fftn)(data, sized(data, axes, s), axes, norm)


def rfftn(data, axes, s, norm):
    return np.fft.rfftn(data, sized(data, axes, s), axes, norm)


def irfftn(data, axes, s, norm):
    last = s[-1] or 2 * (data.shape[axes[-1]] - 1)
    return np.fft.irfftn(data, sized(data, axes, [*s[:-1], last]), axes, norm)


def sized(data, axes, s):
    return [n or data.shape[axis] for axis, n in zip(axes, s, strict=True)]


def unit_roots(powers, order, dtype):
    roots = np.exp(-2j * np.pi * powers / order)
    return np.stack([roots.real, roots.imag], -2)


_SHAPES = [(2, 67), (2, 3, 5), (16,), (3, 1), (0, 4), (3, 0)]

CASES = [
    Case("dft", dft, (2, 6, 3), (2, 6, 3), 0.5),
    Case("real_dft", real_dft, (3, 12, 1), 0.5, 3.0),
    Case("inverse_real_dft", inverse_real_dft, (2, 4, 2), (2, 4, 2), 0.5, 3.0),
    Case("fftn", fftn, (3, 2, 4), [0], [None], "backward", False, dtypes=COMPLEX),
    Case("fftn", fftn, (3, 2), [1], [5], "ortho", True, dtypes=["float64"]),
    Case("rfftn", rfftn, Input((2, 4), dtype="real"), [0, 1], [3, None], "forward", dtypes=COMPLEX),
    Case("rfftn", rfftn, Input((5, 2), dtype="real"), [0], [None], "backward", dtypes=COMPLEX),
    Case("irfftn", irfftn, (2, 3), [0, 1], [3, None], "backward", dtypes=COMPLEX),
    Case("irfftn", irfftn, (2, 3), [1], [7], "ortho", dtypes=["complex128"]),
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
    Error("rfftn", "needs a real signal", Input((4,), dtype="complex64"), [0], [None], "ortho"),
    Error("irfftn", "cannot have the length 0", (1,), [0], [None], "ortho"),
    Error("fftn", "out of range", (4,), [1], [None], "ortho", False),
    Error("ifft", "at least one axis", (), ()),
]

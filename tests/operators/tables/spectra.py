import numpy as np

from tests.operators.cases import Case, Error, Input


def rfft(x, n=None):
    spectrum = np.fft.rfft(x, n)
    return spectrum.real, spectrum.imag


def irfft(real, imag, n=None):
    return np.fft.irfft(real + 1j * imag, n)


def stft(x, n_fft, hop_length=None, window=1, center=True, onesided=True, imag=0):
    x = np.pad(x + 1j * imag, [(0, 0)] * (x.ndim - 1) + [(n_fft // 2 * center,) * 2], "reflect")
    starts = range(0, x.shape[-1] - n_fft + 1, hop_length or n_fft // 4)
    spectra = np.stack([np.fft.fft(x[..., at : at + n_fft] * window) for at in starts], -1)
    spectra = spectra[..., : n_fft // 2 + 1 if onesided else n_fft, :]
    return spectra.real, spectra.imag


CASES = [
    *(Case("rfft", rfft, shape) for shape in [(2, 8), (1, 7), (3, 1), (0, 4)]),
    *(Case("rfft", rfft, (2, 6), n=n) for n in (3, 9)),
    Case("irfft", irfft, (2, 5), (2, 5)),
    *(Case("irfft", irfft, (2, 4), (2, 4), n=n) for n in (1, 4, 7, 10)),
    Case("stft", stft, (2, 9), n_fft=4, hop_length=3, window=Input((4,))),
    Case("stft", stft, (5,), n_fft=8),
    Case("stft", stft, (2, 9), n_fft=5, hop_length=2, center=False),
    Case("stft", stft, (2, 6), n_fft=3, hop_length=2, onesided=False, imag=Input((2, 6))),
]

ERRORS = [
    Error("rfft", "at least one axis", ()),
    Error("rfft", "cannot have the length 0", (4,), n=0),
    Error("irfft", "must be equal", (4,), (3,)),
    Error("irfft", "cannot have the length 0", (1,), (1,)),
    Error("stft", "the length 4 and the step 0", (9,), n_fft=4, hop_length=0),
    Error("stft", "4 samples are too few", (4,), n_fft=8),
    Error("stft", "7 samples are too few", (7,), n_fft=8, center=False),
    Error("stft", "must be equal", (9,), n_fft=4, window=Input((3,))),
]

import math

import numpy as np

from tests.operators.cases import NUMBERS, Case, Error


def windows(x, output_size):
    """The result's shape, and each window's position with the slices that it covers."""
    sizes = (output_size,) * (x.ndim - 2) if isinstance(output_size, int) else output_size
    lengths = x.shape[-len(sizes) :]
    sizes = tuple(m or n for m, n in zip(sizes, lengths, strict=True))

    def span(i, n, m):
        return slice(math.floor(i * n / m), math.ceil((i + 1) * n / m))

    spans = [(at, tuple(map(span, at, lengths, sizes))) for at in np.ndindex(*sizes)]
    return x.shape[: -len(sizes)] + sizes, spans


def average(x, output_size):
    shape, spans = windows(x, output_size)
    out = np.zeros(shape)
    for at, cells in spans:
        out[..., *at] = x[..., *cells].mean(tuple(range(-len(at), 0)))
    return out


def greatest(x, output_size, return_indices=False):
    shape, spans = windows(x, output_size)
    values, winners = np.zeros(shape, x.dtype), np.zeros(shape, np.int64)
    for at, cells in spans:
        lengths = x.shape[-len(at) :]
        flat = np.arange(math.prod(lengths)).reshape(lengths)[cells].ravel()
        window = x[..., *cells].reshape(*x.shape[: -len(at)], flat.size)
        values[..., *at], winners[..., *at] = window.max(-1), flat[window.argmax(-1)]
    return [values, winners] if return_indices else [values]


CASES = [
    Case("adaptive_avg_pool_nd", average, (2, 2, 5, 4), output_size=(3, 2)),
    Case("adaptive_avg_pool_nd", average, (2, 3, 3, 2), output_size=1),
    Case("adaptive_avg_pool_nd", average, (2, 3, 2), output_size=(None, 5), dtypes=NUMBERS),
    Case("adaptive_avg_pool_nd", average, (0, 2, 3), output_size=2),
    Case("adaptive_avg_pool_nd", average, (10,), output_size=(4,)),
    Case("adaptive_max_pool_nd", greatest, (1, 2, 5, 4), output_size=3, return_indices=True),
    Case(
        "adaptive_max_pool_nd",
        greatest,
        (2, 1, 2, 5, 1),
        output_size=2,
        return_indices=True,
        dtypes=NUMBERS,
    ),
    Case("adaptive_max_pool_nd", greatest, (2, 2, 2, 6), output_size=(2,)),
]

ERRORS = [
    Error("adaptive_avg_pool_nd", "at least one spatial axis", (2, 3), output_size=1),
    Error("adaptive_avg_pool_nd", "does not suit 2 axes", (2, 3), output_size=(1, 1, 1)),
    Error("adaptive_avg_pool_nd", "must be at least 1", (1, 2, 3), output_size=0),
    Error("adaptive_max_pool_nd", "nothing to pool", (1, 2, 0), output_size=1),
]

"""One row times a 49152 x 576 weight in float32, bfloat16 or int8, as a language model ends.

The weights are the same in each dtype: whole numbers below 128, times a power of two for each unit.
"""

import functools

import numpy as np

from benchmarks.data import labels, uniform

REQUIRED_BANDWIDTH = 0.85
ITEM_BYTES = {"float32": 4, "bfloat16": 2, "int8": 1}


def problem(rng, rows=1, units=49152, inputs=576):
    scale = 2.0 ** -labels(rng, units, classes=4).astype(np.float32)
    return uniform(rng, rows, inputs), rng.integers(128, size=(units, inputs), dtype=np.int8), scale


def bytes_read(entry, x, steps, scale):
    return steps.size * ITEM_BYTES[entry.variant]


def with_symgrad(dtype, rows, steps, scale):
    import ml_dtypes

    import symgrad as sg
    from symgrad import sym

    if dtype == "int8":
        stored = sym.Variable("steps", steps.shape, dtype, init=lambda shape: steps)
        weight = sym.dequantize(stored, sym.Variable("scale", init=scale), axis=0)
    else:
        kind = getattr(ml_dtypes, dtype, dtype)

        def values(shape):
            return np.multiply(steps, scale[:, None], out=np.empty(shape, kind), casting="unsafe")

        weight = sym.cast(sym.Variable("weight", steps.shape, dtype, init=values), "float32")
    x = sym.Variable("x", rows.shape, rows.dtype)
    product = sg.compile(x @ weight.T, [x])
    return lambda: product(rows)


def with_numpy(rows, steps, scale):
    weight = steps * scale[:, None]
    return lambda: rows @ weight.T


VERSIONS = {("symgrad", dtype): functools.partial(with_symgrad, dtype) for dtype in ITEM_BYTES}
VERSIONS["numpy", "float32"] = with_numpy

import numpy as np

from tests.operators.cases import Case, Error, Input, indices, positive


def aligned(parameter, shape, axis=1, block_size=0):
    if np.size(parameter) == 1:
        return np.reshape(parameter, ())
    if block_size:
        return parameter.take(np.arange(shape[axis]) // block_size, axis)
    return np.moveaxis(parameter.reshape(-1, *[1] * (len(shape) - 1)), 0, axis)


def quantize(x, scale, zero_point=0, dtype="uint8", **layout):
    scale, zero_point = (aligned(given, x.shape, **layout) for given in (scale, zero_point))
    limits = np.iinfo(dtype)
    return np.clip(np.round(x / scale) + zero_point, limits.min, limits.max).astype(dtype)


def dequantize(x, scale, zero_point=0, **layout):
    scale, zero_point = (aligned(given, x.shape, **layout) for given in (scale, zero_point))
    return (x.astype(np.int64) - zero_point) * scale


_DATA, _BYTES = Input((2, 3, 5), (-200, 200)), indices((2, 3, 5), 0, 255, "uint8")
_BLOCKS = (2, 3, 3)

CASES = [
    Case("quantize", quantize, _DATA, positive(3), indices((3,), 100, 150, "uint8")),
    Case("quantize", quantize, _DATA, 0.5, -3, dtype="int8"),
    Case("quantize", quantize, _DATA, positive(*_BLOCKS), dtype="int16", axis=-1, block_size=2),
    Case("quantize", quantize, indices((9,), -5, 5, None), 2.0, dtype="int8"),
    Case("quantize", quantize, (0, 3), positive(3)),
    Case("dequantize", dequantize, _BYTES, positive(3), indices((3,), 100, 150, "uint8")),
    Case(
        "dequantize",
        dequantize,
        indices((4,), 2**31, 2**32 - 1, "uint32"),
        2.0**-20,
        dtypes=["float32"],
    ),
    Case(
        "dequantize",
        dequantize,
        _BYTES,
        positive(*_BLOCKS),
        indices(_BLOCKS, 0, 9, "uint8"),
        axis=2,
        block_size=2,
    ),
]

ERRORS = [
    Error("quantize", "has the shape (2,), not (3,)", _DATA, (2,)),
    Error("quantize", "not (2, 2, 5)", _DATA, _BLOCKS, block_size=2),
    Error("quantize", "must not be negative", _DATA, (), block_size=-1),
    Error("quantize", "cannot quantise to float32", _DATA, (), dtype="float32"),
    Error("quantize", "needs integers", _DATA, (), ()),
    Error("dequantize", "needs integers", _DATA, ()),
]

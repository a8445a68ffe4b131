import numpy as np

from tests.operators.cases import FLOATS, Case, Error

CASES = [
    Case("convolve1d", np.convolve, (19,), (4,), "same", dtypes=(*FLOATS, "int32")),
    Case("convolve1d", np.convolve, (3,), (7,), "full"),
    Case("correlate1d", np.correlate, (19,), np.array([1, -2, 0, 3], "int8"), "valid"),
    Case("correlate1d", np.correlate, (4,), (7,), "same"),
]
ERRORS = [Error("convolve1d", "two vectors", (3, 2), (2,), "full")]

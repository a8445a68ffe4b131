import numpy as np

from tests.operators.cases import NUMBERS, Case, Error, Input, binary, unary


def common_dtype(*operands):
    return np.zeros((), np.result_type(*operands))


CASES = [
    *unary("log10", np.log10, (0.01, 30)),
    *unary("signbit", np.signbit, dtypes=NUMBERS),
    *binary("copysign", np.copysign),
    *binary("hypot", np.hypot),
    Case(
        "common_dtype",
        common_dtype,
        (2,),
        Input((3,), dtype="int8"),
        dtypes=("float32", "float64", "uint8"),
    ),
]
ERRORS = [Error("common_dtype", "bad least", (2,), least="words")]

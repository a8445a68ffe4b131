import numpy as np

from tests.operators.cases import (
    ALL,
    FLOATS,
    INTEGERS,
    NUMBERS,
    ODD,
    SIGNED,
    Case,
    Error,
    Input,
    binary,
    mask,
    positive,
    unary,
)


def rounding(function):
    return lambda x: function(x) if x.dtype.kind == "f" else x


def truncated_power(base, exponent):
    return np.trunc(base.astype(float) ** exponent).astype(base.dtype)


_BINARY = ["divide", "mod", "maximum", "minimum"]

CASES = [
    *unary("copy", np.copy, dtypes=ALL),
    *unary("negative", np.negative, dtypes=NUMBERS),
    *unary("abs", np.abs, dtypes=ALL),
    *unary("square", np.square, dtypes=NUMBERS),
    *unary("sign", np.sign, dtypes=NUMBERS),
    *unary("floor", rounding(np.floor), dtypes=ALL),
    *unary("ceil", rounding(np.ceil), dtypes=ALL),
    *unary("trunc", rounding(np.trunc), dtypes=ALL),
    *unary("round", rounding(np.rint), dtypes=ALL),
    *binary("add", np.add, dtypes=ALL),
    *binary("subtract", np.subtract, dtypes=NUMBERS),
    *binary("multiply", np.multiply, dtypes=ALL),
    *binary("chain", np.multiply, dtypes=NUMBERS),
    *binary("chain_both", np.multiply, dtypes=NUMBERS),
    *binary("product_term", np.multiply),
    *binary("divide", np.divide, right=(0.3, 3), dtypes=ALL),
    *binary("floor_divide", np.floor_divide, dtypes=NUMBERS),
    *binary("fmod", np.fmod, right=(0.3, 4), dtypes=NUMBERS),
    Case("fmod", np.fmod, ODD, Input(ODD, (-4, -0.3)), dtypes=FLOATS + SIGNED),
    *binary("mod", np.mod, right=(0.3, 4), dtypes=NUMBERS),
    Case("mod", np.mod, ODD, Input(ODD, (-4, -0.3)), dtypes=FLOATS + SIGNED),
    *binary("power", np.power, left=(0.3, 3)),
    *binary("power", np.power, right=(0, 6), dtypes=INTEGERS),
    Case("power", truncated_power, Input(ODD, (-3, -1)), Input(ODD, (-3, 3)), dtypes=SIGNED),
    *(Case("power", np.power, (19,), exponent, dtypes=NUMBERS) for exponent in (0, 1, 2, 3, 4)),
    *(Case("power", np.power, positive(19), exponent) for exponent in (-1, -2, 0.5, -0.5, 1.7)),
    Case("power", np.power, 2.5, (19,)),
    *binary("maximum", np.maximum, dtypes=ALL),
    *binary("minimum", np.minimum, dtypes=ALL),
    # Numbers, arrays, integers and bools take a float symbol's dtype.
    Case("add", np.add, (7,), 3, dtypes=ALL),
    Case("subtract", np.subtract, 0.1, (7,), dtypes=NUMBERS),
    Case("multiply", np.multiply, (3, 1), np.array([0.1, -0.7])),
    Case("multiply", np.multiply, (7,), mask(3, 7), dtypes=ALL),
    Case("multiply", np.multiply, Input((3, 7), dtype="int64"), (7,)),
    Case("divide", np.divide, (7,), Input((3, 7), (1, 9), "uint8")),
    *(Case(name, getattr(np, name), (7,), number) for name in _BINARY for number in (0.3, 3)),
    *(
        Case(name, getattr(np, name), number, positive(7))
        for name in _BINARY
        for number in (0.3, 3)
    ),
    *(
        Case(name, getattr(np, name), Input((7,), (1, 3), "uint8"), positive(3, 7))
        for name in _BINARY
    ),
    # Integers promote as NumPy's do.
    Case("add", np.add, (7,), Input((7,), dtype="int16"), dtypes=("int8", "uint16", "int64")),
    Case("elemwise_add", np.add, ODD, ODD, dtypes=ALL),
    Case("elemwise_sub", np.subtract, ODD, ODD, dtypes=NUMBERS),
    Case("elemwise_mul", np.multiply, ODD, ODD, dtypes=ALL),
    Case("elemwise_div", np.divide, ODD, positive(*ODD), dtypes=NUMBERS),
    Case("elemwise_mod", np.mod, ODD, positive(*ODD), dtypes=NUMBERS),
    Case("elemwise_pow", np.power, positive(*ODD), positive(*ODD), dtypes=NUMBERS),
    Case("elemwise_sum", lambda a, b, c: a + b + c, ODD, ODD, ODD, dtypes=ALL),
    Case("elemwise_sum", lambda a, num_args: a, (), num_args=1),
    Case("elemwise_sum", np.add, (0,), (0,)),
]

ERRORS = [
    Error("add", "do not broadcast", (2, 3), (4,)),
    Error("add", "float32 and float64 do not mix", (3,), Input((3,), dtype="float64")),
    Error("add", "300 does not fit uint8", Input((3,), dtype="uint8"), 300),
    Error("add", "uint64 and a signed", Input((), dtype="uint64"), Input((), dtype="int8")),
    Error("subtract", "needs numbers, not bool", mask(3), mask(3)),
    Error("negative", "needs numbers, not bool", mask(3)),
    Error("elemwise_add", "must be equal", (2, 3), (3,)),
    Error("elemwise_sum", "num_args is 3", (2,), (2,), num_args=3),
    Error("elemwise_sum", "at least one input"),
]

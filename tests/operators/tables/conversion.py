import numpy as np

from tests.operators.cases import (
    ALL,
    FLOATS,
    NUMBERS,
    ODD,
    Case,
    Error,
    Input,
    indices,
    mask,
    unary,
)


def cast(x, dtype):
    """Floats stay in float64, from which the comparison rounds them."""
    return x.astype(float if dtype in FLOATS else dtype)


def full(shape, fill_value, dtype="float32"):
    return np.full(shape, fill_value, dtype)


def filled(function, shape, dtype):
    gives = dtype if dtype in FLOATS else None
    return Case(function.__name__, function, shape=shape, dtype=dtype, gives=gives, dtypes=[dtype])


_ONCE = ["float32"]

CASES = [
    *(Case("cast", cast, Input(ODD, (0, 3)), dtype=to, gives=to, dtypes=ALL) for to in ALL),
    *unary("cast", cast, dtype="int16", dtypes=ALL),
    Case("full", full, shape=ODD, fill_value=0.1, dtypes=_ONCE),
    Case("full", full, shape=(), fill_value=3, dtypes=_ONCE),
    Case("full", full, shape=5, fill_value=0.1, dtype="float64", dtypes=["float64"]),
    Case("full", full, shape=(5,), fill_value=2**64 - 1, dtype="uint64", dtypes=_ONCE),
    *(filled(np.zeros, ODD, dtype) for dtype in ALL),
    *(filled(np.ones, shape, dtype) for shape in [(3, 5), (0, 2)] for dtype in ("float32", "bool")),
    *unary("full_like", np.full_like, fill_value=7, dtypes=ALL),
    *unary("zeros_like", np.zeros_like, dtypes=ALL),
    *unary("ones_like", np.ones_like, dtypes=ALL),
    *unary("block_grad", np.copy, slope_of=np.zeros_like, dtypes=ALL),
    Case("ensure_like", lambda x, like: x, ODD, ODD, dtypes=ALL),
    Case("with_effect", lambda x, effect: x, ODD, (2,)),
    Case("as_tangent", lambda x, like: x, ODD, ODD, dtypes=["float32", "float64"]),
    Case("ensure_like", lambda x, like: np.full_like(like, x), 2, (5,), dtypes=NUMBERS),
    *(Case("cast_like", lambda x, like: x, Input(ODD, dtype=own), (2,)) for own in FLOATS),
    Case("cast_like", lambda x, like: np.asarray(x, like.dtype), 2, (5,), dtypes=NUMBERS),
    Case("widen", np.copy, ODD, dtypes=["float64", "int16"]),
    Case("widen", np.copy, ODD, gives="float32", dtypes=_ONCE),
    Case("checked_index", lambda i, length: i.astype(int) % length, indices(ODD, -7, 6, None), 7,
         dtypes=NUMBERS),
    Case("checked_label", lambda i, length: i.astype(int), indices(ODD, 0, 6, None), 7,
         dtypes=NUMBERS),
    Case("constant", np.array, np.linspace(0, 1, 7), dtypes=["float64"]),
    Case("constant", np.array, np.arange(6, dtype="int8").reshape(2, 3), dtypes=["int32"]),
    Case("constant", np.array, [True, False], dtypes=["bool"]),
    Case("constant", np.array, [0.1, 2], dtype="float32", dtypes=_ONCE),
    Case("constant", np.array, 0.1, dtypes=_ONCE),
    Case("constant", np.array, np.zeros((0, 2), "float32"), dtypes=_ONCE),
    Case("iota", np.arange, 37, dtypes=["int32"]),
    Case("iota", np.arange, 37, dtype="float32", dtypes=_ONCE),
    Case("iota", np.arange, 0, dtypes=["int32"]),
]  # fmt: skip

ERRORS = [
    Error("cast", "not a supported dtype", (3,), dtype="datetime64"),
    Error("full", "bad fill_value", shape=(3,)),
    Error("full", "negative length", shape=(-1,), fill_value=0),
    Error("full", "more elements than any memory", shape=(2**40, 2**40), fill_value=0),
    Error("full", "300 does not fit uint8", shape=(3,), fill_value=300, dtype="uint8"),
    Error("full_like", "nan does not fit int32", Input((3,), dtype="int32"), np.nan),
    Error("constant", "expected real numbers", "text"),
    Error("ensure_like", "must be equal", (2,), (3,)),
    Error("ensure_like", "1.5 does not fit int32", 1.5, Input((3,), dtype="int32")),
    Error("checked_index", "not a bool", mask(3), 2),
]

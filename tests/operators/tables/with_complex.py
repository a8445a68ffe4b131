"""Each operator that takes complex numbers, on them.

The name sorts last, so an operator's first case, which most tests take, is its real one.
"""

import numpy as np

import symgrad as sg
from symgrad import sym
from tests.operators import cases
from tests.operators.cases import COMPLEX, FLOATS, Error, Input, indices, mask, positive


def Case(*args, dtypes=("complex128",), **options):
    return cases.Case(*args, dtypes=dtypes, **options)


def Traced(*args, **options):
    return cases.Traced(*args, dtypes=("complex128",), **options)


def real(*shape):
    return Input(shape, dtype="real")


def joined(x, y):
    return x + 1j * y


def changed(data, key, value):
    data = data.copy()
    data[key] = value
    return data


def added_at(data, positions, updates):
    np.add.at(data := data.copy(), positions, updates)
    return data


def recurrence(factor, addend, axis):
    states = [0]
    for a, b in zip(factor, addend, strict=True):
        states.append(states[-1] * a.conj() + b)
    return np.array(states[1:])


def horner(start, rows, z):
    for row in rows:
        start = start * z + row
    return start


def sign_gradient(g, z):
    return 1j * np.sign(z) * (g * np.sign(z).conj()).imag / abs(z)


_FUNCTIONS = (
    "angle arccos arccosh arcsin arcsinh arctan arctanh conj copy cos cosh expm1 imag isfinite"
    " isinf isnan log log1p log2 log10 negative real round sign sin sinh sqrt square tan tanh"
)
_Z = Input((3,), dtype="complex64")

CASES = [
    *(Case(name, getattr(np, name), (5,)) for name in _FUNCTIONS.split()),
    *(Case(name, getattr(np, name), (5,), dtypes=COMPLEX) for name in ("abs", "exp")),
    *(Case(name, getattr(np, name), real(5), dtypes=FLOATS) for name in ("angle", "real", "imag")),
    Case("conj", np.conj, (5,), dtypes=FLOATS),
    Case("complex", joined, real(2, 3), real(3), dtypes=COMPLEX),
    Case("paired", joined, real(5), real(5)),
    Case("part", lambda z, is_imaginary: z.imag, (5,), True),
    Case("rsqrt", lambda z: z**-0.5, (5,)),
    Case("squared_magnitude", lambda z: abs(z) ** 2, (5,), dtypes=("complex128", *FLOATS)),
    Case("squared_root", lambda z: z, Input((5,), (0.3, 3)), dtypes=("complex128", *FLOATS)),
    Case(
        "abs_gradient", lambda g, z: g * np.sign(z), real(5), (5,), dtypes=("complex128", *FLOATS)
    ),
    Case("sign_gradient", sign_gradient, (5,), (5,)),
    Case("squared_parts", lambda z: z.real**2 + 1j * z.imag**2, (5,)),
    Case("squared_parts", np.square, (5,), dtypes=FLOATS),
    Case(
        "sum_of_squares",
        lambda z, dtype: np.sum(abs(z) ** 2),
        (2, 3),
        dtype="float64",
        dtypes=("complex128", "float64"),
    ),
    Case("over_root", lambda g, s, eps: g / (s**0.5 + eps), (5,), positive(5), 0.1, dtypes=FLOATS),
    Case("chain", lambda g, slope: g * slope.conj(), (5,), (5,)),
    Case("chain_both", lambda g, h: g.conj() * h, (5,), (5,)),
    *(Case(name, getattr(np, name), (2, 1), (3,)) for name in ("power", "equal", "not_equal")),
    *(Case(name, getattr(np, name), (3,), real(3)) for name in ("add", "subtract", "power")),
    Case("multiply", np.multiply, real(2, 1), (3,), dtypes=COMPLEX),
    Case("divide", np.divide, (2, 3), (3,), dtypes=COMPLEX),
    *(Case("power", np.power, (5,), exponent) for exponent in (5, -2, 0.5, 2 - 1j)),
    Case("multiply", np.multiply, real(5), 2 - 1j),
    Case("elemwise_mul", np.multiply, (5,), (5,)),
    Case("where", np.where, mask(2, 3), (3,), real(2, 1)),
    Case("cast", lambda x, to: x + 0j, real(5), "complex128"),
    Case("cast", lambda z, to: z, (5,), "complex128", dtypes=["complex64"], gives="complex128"),
    Case("cast", lambda z, to: z != 0, (5,), "bool"),
    Case("full_like", np.full_like, (5,), 1 - 2j),
    Case("logical_not", np.logical_not, (5,)),
    *(
        Case(name, getattr(np, name), (2, 3), 1)
        for name in ("sum", "mean", "prod", "cumsum", "flip")
    ),
    Case("cumprod", np.cumprod, (2, 3), 1, dtypes=COMPLEX),
    Case("prod", np.prod, (0, 3), 0),
    Case("recurrence", recurrence, (4, 2), (4, 2), 0),
    Case("matmul", np.matmul, (2, 2, 3), (3, 4), dtypes=COMPLEX),
    Case("matmul", np.matmul, real(2, 3), (3,)),
    Case("matmul", np.matmul, (2, 3), real(3, 2)),
    Case("dot", np.dot, (3,), (3,)),
    Case("einsum", np.einsum, "ij,jk,ki->i", (2, 3), real(3, 2), (2, 2)),
    Case("tensordot", np.tensordot, (2, 3), (3, 2), 1),
    Case("trace", np.trace, (3, 3)),
    Case("tril", np.tril, (3, 3)),
    Case("transpose", np.transpose, (2, 3)),
    Case("reshape", np.reshape, (2, 3), [3, 2]),
    Case("roll", np.roll, (2, 3), 1),
    Case("repeat", np.repeat, (2, 3), 2),
    Case("tile", np.tile, (2,), [2, 2]),
    Case("concatenate", lambda *x, axis: np.concatenate(x, axis), (2,), real(3), axis=0),
    Case("stack", lambda *x: np.stack(x), real(2), (2,)),
    Case("split", lambda z, count: np.split(z, count, 1), (2, 4), 2),
    Case("pad", np.pad, (3,), [(1, 2)]),
    Case("getitem", lambda z, key: z[key], (4, 3), slice(3, 0, -2)),
    Case("take", np.take, (4,), indices((5,), 0, 3)),
    Case("set_item", changed, (4,), slice(1, 3), real(2)),
    Case("scatter_add", added_at, (4,), indices((5,), 0, 3), (5,)),
    Traced(
        "scan",
        lambda start, rows, z: sym.scan(lambda c, row: (c * z + row, None), start, rows)[0],
        horner,
        (2,),
        real(3, 2),
        (2,),
    ),
    Traced(
        "while_loop",
        lambda c, z: sym.while_loop(lambda s: s[0] < 2, lambda s: (s[0] + 1, s[1] * z), (0, c))[1],
        lambda c, z: c * z * z,
        (2,),
        (2,),
    ),
    Traced(
        "cond",
        lambda z: sym.cond(sym.real(z[0]) > 0, lambda: z * z, lambda: sym.conj(z)),
        lambda z: z * z if z[0].real > 0 else z.conj(),
        (2,),
    ),
    Traced(
        "vmap",
        lambda a, b: sg.vmap(lambda row: sym.exp(row) @ b)(a),
        lambda a, b: np.exp(a) @ b,
        (2, 3),
        (3,),
    ),
]
ERRORS = [
    *(
        Error(name, "does not take complex numbers", _Z)
        for name in ("relu", "floor", "max", "argmax", "sort", "softmax", "erf", "sigmoid")
    ),
    *(Error(name, "does not take complex numbers", _Z, _Z) for name in ("less", "maximum", "mod")),
    Error("maximum", "does not take complex numbers", (3,), 1j),
    Error("bitwise_and", "needs integers", _Z, _Z),
    Error("add", "do not mix", _Z, Input((3,), dtype="float64")),
    Error("elemwise_add", "must be equal", _Z, (3,)),
    Error("cast", "cannot hold complex numbers", _Z, "float32"),
    Error("full_like", "cannot hold complex numbers", (3,), 1j),
    Error("set_item", "cannot hold complex numbers", (3,), 0, 1j),
    Error("complex", "are real", _Z, (3,)),
]

import numpy as np

import symgrad as sg
from symgrad import sym
from tests.operators.cases import ALL, ODD, Traced, indices


def polar(x, y):
    return x * np.cos(y), x * np.sin(y)


def symbolic_polar(x, y):
    def gradient(g, out, x, y):
        return g[0] * sym.cos(y) + g[1] * sym.sin(y), g[1] * out[0] - g[0] * out[1]

    return sg.callback(polar, [x, y], x, y, symbolic_gradient=gradient)


def doubled(x):
    return sg.callback(np.add, x, x, x, symbolic_gradient=lambda g, *_: (g, g))


def scaled_gradient(g, k):
    """The gradient of `exp(x)`, which is linear in `g`."""
    x = sym.cast(k, "float64")
    y = sg.callback(np.exp, x, x, gradient=lambda g, out, x: g * out)
    return sg.grad(y, x, g)


CASES = [
    Traced("callback", symbolic_polar, polar, (3, 5), (3, 5), dtypes=["float64"]),
    *(Traced("python_call", doubled, lambda x: x + x, shape, dtypes=ALL) for shape in (ODD, (0,))),
    Traced(
        "callback_derivative",
        scaled_gradient,
        lambda g, k: g * np.exp(k),
        (5,),
        indices((5,), -2, 1),
        dtypes=["float64"],
    ),
]
ERRORS = []

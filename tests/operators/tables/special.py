import numpy as np
from scipy import special

from symgrad import sym
from symgrad.ir.ops.special import sigmoid_slope, tanh_slope
from symgrad.symbol import apply
from tests.operators.cases import ALL, NUMBERS, ODD, Traced, unary

CASES = [
    *unary("sqrt", np.sqrt, within=(0.3, 9), dtypes=ALL),
    *unary("rsqrt", lambda x: 1 / np.sqrt(x), within=(0.3, 9), dtypes=ALL),
    *unary("exp", np.exp, dtypes=ALL),
    *unary("expm1", np.expm1, dtypes=NUMBERS),
    *unary("log", np.log, within=(0.3, 9), dtypes=NUMBERS),
    *unary("log1p", np.log1p, within=(-0.7, 9), dtypes=NUMBERS),
    *unary("log2", np.log2, within=(0.3, 9), dtypes=NUMBERS),
    *unary("sigmoid", special.expit, within=(-6, 6), dtypes=ALL),
    Traced(
        "sigmoid_slope",
        lambda x: apply(sigmoid_slope, (x,), {}),
        lambda x: (2 * np.cosh(x / 2)) ** -2,
        ODD,
    ),
    *unary("tanh", np.tanh, dtypes=NUMBERS),
    Traced(
        "tanh_slope",
        lambda x: apply(tanh_slope, (x, sym.tanh(x)), {}),
        lambda x: np.cosh(x) ** -2,
        ODD,
    ),
    *unary("erf", special.erf, dtypes=NUMBERS),
    *unary("erfc", special.erfc, dtypes=NUMBERS),
]

ERRORS = []

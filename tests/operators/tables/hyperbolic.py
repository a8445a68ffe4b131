import numpy as np

from tests.operators.cases import NUMBERS, binary, unary

CASES = [
    *unary("sinh", np.sinh, within=(-4, 4), dtypes=NUMBERS),
    *unary("cosh", np.cosh, within=(-4, 4), dtypes=NUMBERS),
    *unary("arcsinh", np.arcsinh, within=(-9, 9), dtypes=NUMBERS),
    *unary("arccosh", np.arccosh, within=(1.2, 9), dtypes=NUMBERS),
    *unary("arctanh", np.arctanh, within=(-0.9, 0.9), dtypes=NUMBERS),
    *binary("logaddexp", np.logaddexp, dtypes=NUMBERS),
]

ERRORS = []

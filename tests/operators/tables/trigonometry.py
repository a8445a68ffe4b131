import numpy as np

from tests.operators.cases import NUMBERS, ODD, Case, Input, binary, unary

_AWAY_FROM_ZERO = (0.3, 3)

CASES = [
    *unary("sin", np.sin, within=(-9, 9), dtypes=NUMBERS),
    *unary("cos", np.cos, within=(-9, 9), dtypes=NUMBERS),
    *unary("tan", np.tan, within=(-1.3, 1.3), dtypes=NUMBERS),
    *unary("arcsin", np.arcsin, within=(-0.9, 0.9), dtypes=NUMBERS),
    *unary("arccos", np.arccos, within=(-0.9, 0.9), dtypes=NUMBERS),
    *unary("arctan", np.arctan, within=(-5, 5), dtypes=NUMBERS),
    *binary("arctan2", np.arctan2, left=_AWAY_FROM_ZERO, dtypes=NUMBERS),
    Case("arctan2", np.arctan2, Input(ODD, (-3, -0.3)), ODD),
    *binary("over_squared_norm", lambda x, y: x / (x * x + y * y), right=_AWAY_FROM_ZERO),
]

ERRORS = []

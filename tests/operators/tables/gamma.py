import numpy as np
from scipy import special

from tests.operators.cases import NUMBERS, ODD, Case, Error, Input, unary

_BETWEEN_POLES = [(-0.8, -0.2), (-3.8, -3.2), (-12.8, -12.2)]


def lgamma(x):
    """SciPy's overflows for subnormal numbers, and departs from C's at -inf."""
    finite = np.where(abs(x) < 1e-300, -np.log(abs(x)), special.gammaln(x))
    return np.where(np.isinf(x), np.inf, finite)


def polygamma(x, order):
    return special.polygamma(order, x)


CASES = [
    *unary("lgamma", lgamma, within=(0.3, 15), dtypes=NUMBERS),
    *(Case("lgamma", lgamma, Input((7,), within)) for within in _BETWEEN_POLES),
    *unary("digamma", special.digamma, within=(0.3, 15), dtypes=NUMBERS),
    *(Case("digamma", special.digamma, Input((7,), within)) for within in _BETWEEN_POLES),
    *unary("polygamma", polygamma, within=(0.3, 15), order=1),
    *(Case("polygamma", polygamma, Input(ODD, (0.5, 15)), order=order) for order in (2, 5)),
    *(Case("polygamma", polygamma, Input((7,), (-3.8, -3.2)), order=order) for order in (1, 2)),
]

ERRORS = [Error("polygamma", "order must be from 1 to", (3,), order=0)]

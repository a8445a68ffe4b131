import numpy as np
from scipy import special

from symgrad import sym
from symgrad.ir.ops.normal import erfinv_slope
from symgrad.symbol import apply
from tests.operators.cases import ODD, Case, Error, Input, Traced, binary, positive, unary

_UNIT, _SHAPES = (0.05, 0.95), (0.3, 9)


def bessel_i(x, order, is_scaled=False, derivative=0):
    assert not (is_scaled and derivative)
    if derivative:
        return special.ivp(order, x, derivative)
    found = getattr(special, f"i{order}{'e' * is_scaled}")(x)
    return found if is_scaled else np.where(np.isinf(x), x ** (2 - order), found)


def erfcx_remainder(x, depth):
    return 1 / (np.sqrt(np.pi) * special.erfcx(x)) - x


def normal_density(x):
    return np.exp(-x * x / 2) / np.sqrt(2 * np.pi)


def polygamma_step(x, step, order=0):
    return special.polygamma(order, x + step) - special.polygamma(order, x)


def incomplete_gamma(a, x, upper=False):
    return (special.gammaincc if upper else special.gammainc)(a, x)


def incomplete_beta(a, b, x, upper=False):
    return (special.betaincc if upper else special.betainc)(a, b, x)


CASES = [
    *unary("horner", lambda x, coefficients: 1 + x * (-2 + x * 0.5), coefficients=(1, -2, 0.5)),
    Case("gamma_function", special.gamma, Input(ODD, (0.3, 3))),
    Case("gamma_function", special.gamma, Input((7,), (-3.8, -3.2))),
    Case("log_beta", special.betaln, Input((5,), (0.3, 15)), Input((3, 1), (0.3, 15))),
    Case("beta_function", special.beta, positive(5), positive(3, 1)),
    Case("polygamma_step", polygamma_step, positive(5), positive(3, 1)),
    Case("polygamma_step", polygamma_step, positive(5), positive(), order=2),
    Case("incomplete_gamma", incomplete_gamma, Input((5,), _SHAPES), Input((3, 1), _SHAPES)),
    Case("incomplete_gamma", incomplete_gamma, positive(), positive(0, 3), upper=True),
    Case("incomplete_beta", incomplete_beta, 2.5, 6.0, Input((3, 5), _UNIT), upper=True),
    Case(
        "incomplete_beta",
        incomplete_beta,
        Input((5,), _SHAPES),
        Input((), (5, 9)),
        Input((3, 5), _UNIT),
    ),
    Case("erfcx", special.erfcx, Input(ODD, (-1, 9))),
    Case("erfcx_remainder", erfcx_remainder, Input((7,), (-1, 1)), depth=1),
    Case("normal_density", normal_density, ODD),
    Case("ndtr", special.ndtr, ODD),
    Case("log_ndtr", special.log_ndtr, Input(ODD, (-6, 6))),
    Case("log_ndtr_slope", lambda x: normal_density(x) / special.ndtr(x), ODD),
    Case("erfinv", special.erfinv, Input(ODD, (-0.9, 0.9))),
    Case("erfcinv", special.erfcinv, Input(ODD, (0.1, 1.9))),
    Case("ndtri", special.ndtri, Input(ODD, _UNIT)),
    Traced(
        "erfinv_slope",
        lambda x: apply(erfinv_slope, (x, sym.erfc(abs(x))), {}),
        lambda x: np.sqrt(np.pi) / 2 * np.exp(x * x),
        Input(ODD, (-1, 1)),
    ),
    *unary("bessel_i", bessel_i, within=(-30, 30), order=0, is_scaled=True),
    Case("bessel_i", bessel_i, ODD, order=1),
    Case("bessel_i", bessel_i, ODD, order=0, derivative=3),
    Case("logit", special.logit, Input(ODD, _UNIT)),
    Case("entr", special.entr, Input(ODD, (0.1, 3))),
    *binary("xlogy", special.xlogy, None, (0.3, 3)),
    Case("xlog1py", special.xlog1py, (5,), Input((3, 1), (-0.7, 3))),
    Case("log_quotient", lambda x, y: np.log(x) - np.log(y), positive(5), positive(3, 1)),
    Case("rel_entr", special.rel_entr, positive(5), positive(3, 1)),
    Case("kl_div", special.kl_div, positive(5), positive(3, 1)),
]

ERRORS = [
    Error("horner", "needs at least two", (3,), coefficients=(1,)),
    Error("erfcx_remainder", "depth must be from 1", (3,), depth=0),
    Error("bessel_i", "order must be 0 or 1", (3,), order=2),
    Error("incomplete_gamma", "each by one of its operands", (3,), (3,), by=(2,)),
]

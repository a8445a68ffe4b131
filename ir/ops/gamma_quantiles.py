"""How a quantile of the gamma distribution moves with its shape `k`.

With the CDF held fixed, `dx/dk` is minus the CDF's derivative in `k`, over the density. Neither way
of computing it has a loop, so both vectorise, and can be differentiated again.
"""

import numpy as np

from symgrad.ir.dtype_rules import floats
from symgrad.ir.graph import Value
from symgrad.ir.op import composition
from symgrad.ir.ops.approximation import along_new_axis, in_float64
from symgrad.ir.ops.arithmetic import chain
from symgrad.ir.ops.conversion import block_grad
from symgrad.ir.ops.cumulative import running_product, running_sum
from symgrad.ir.ops.gamma import digamma
from symgrad.ir.ops.logic import where
from symgrad.ir.ops.reductions import sum_
from symgrad.ir.ops.special import exp, expm1, log, log1p, sqrt
from symgrad.ir.shape_rules import broadcasting

_SERIES_END = 2
_SERIES_TERMS = 24
_NODES = 32
_DECAY = 40  # the integral is cut off where its integrand has fallen by exp(-40)


def _by_series(x: Value, k: Value) -> Value:
    """The sum over n of `x ** (n + 1) / (k ... (k + n)) * (digamma(k + n + 1) - log(x))`."""
    n = along_new_axis(np.arange(_SERIES_TERMS), x, k)
    inverses = 1 / (k + n)
    digammas = digamma(k + 1) + running_sum(where(n > 0, inverses, 0), 0)
    return sum_(chain(running_product(x * inverses, 0), digammas - log(x)), 0)


def _by_quadrature(x: Value, k: Value) -> Value:
    """Integrates over `t = x * exp(s)`, along the tail in which `log(t) - digamma(k)` has one sign.

    The integrand is `x * abs(log(t) - digamma(k)) * exp(k * s - x * expm1(s))`.
    """
    offset, excess = log(x) - digamma(k), x - k
    # Each end solves a quadratic bound on the exponent. One fixed-point step tightens the upper.
    upper = 2 * _DECAY / (excess + sqrt(excess * excess + 2 * _DECAY * x))
    upper = log1p((_DECAY + k * upper) / x)
    half = excess + _DECAY / 2
    lower = 2 * _DECAY / (half - sqrt(half * half + 2 * _DECAY * k))
    end = block_grad(where(offset > 0, upper, lower))
    nodes, weights = (along_new_axis(a / 2, x, k) for a in np.polynomial.legendre.leggauss(_NODES))
    s = end * (nodes + 0.5)
    return x * end * sum_(weights * (offset + s) * exp(k * s - x * expm1(s)), 0)


@composition(broadcasting, floats, public=False)
@in_float64
def gamma_quantile_slope(x: Value, k: Value) -> Value:
    """`dx/dk`, for the quantile `x` of the gamma distribution with shape `k` and scale 1."""
    is_small = x < _SERIES_END
    near = _by_series(where(is_small, x, _SERIES_END), k)
    far = _by_quadrature(where(is_small, _SERIES_END, x), k)
    return where(is_small, near, far)

"""The composed maths functions, and the slopes of those and of `sin`, `cos` and `log2`, compiled.

tests/compiler/test_maths.py does the same for the primitives that they are composed of.
"""

import functools
import re
from pathlib import Path

import mpmath
import numpy as np
import pytest
from scipy import special

import symgrad as sg
from symgrad import sym
from symgrad.ir.ops.gamma import polygamma
from symgrad.symbol import apply
from tests.compiler import test_maths as primitives
from tests.compiler.test_maths import each_dtype, random_bits, special_values, ulp_errors

ULP_BOUNDS = {
    "tan": 2.5,
    "arcsin": 3,
    "arccos": 3,
    "arctan": 2,
    "sinh": 4,
    "cosh": 4,
    "arcsinh": 3,
    "arccosh": 3,
    "arctanh": 2.5,
    "logaddexp": 2,
    "lgamma": 10,
    "digamma": 12,
}
SLOPE_BOUND = 5

SLOPES = {
    "sin": np.cos,
    "cos": lambda x: -np.sin(x),
    "tan": lambda x: np.cos(x) ** -2,
    "arcsin": lambda x: ((1 - x) * (1 + x)) ** -0.5,
    "arccos": lambda x: -(((1 - x) * (1 + x)) ** -0.5),
    "arctan": lambda x: 1 / (1 + x * x),
    "sinh": np.cosh,
    "cosh": np.sinh,
    "arcsinh": lambda x: (1 + x * x) ** -0.5,
    "arccosh": lambda x: np.where(x < 1, np.nan, ((x - 1) * (x + 1)) ** -0.5),
    "arctanh": lambda x: 1 / ((1 - x) * (1 + x)),
    "log2": lambda x: 1 / (x * np.log(x.dtype.type(2))),
}

each_seed = pytest.mark.parametrize(
    "seed", [0, *(pytest.param(seed, marks=pytest.mark.exhaustive) for seed in range(1, 6))]
)


@pytest.fixture(autouse=True)
def _ignore_floating_point_errors():
    with np.errstate(all="ignore"):
        yield


def run(build, *arrays):
    inputs = [sym.Variable(f"x{i}", x.shape, x.dtype) for i, x in enumerate(arrays)]
    return sg.compile(build(*inputs), inputs, target="llvm")(*arrays)


def widened(x):
    if x.dtype == np.float64 and not primitives.WIDE_LONG_DOUBLE:
        pytest.skip("long double is no wider than float64 here")
    return x.astype(np.float64 if x.dtype == np.float32 else np.longdouble)


def around(rng, centres, dtype, count):
    """At every scale of distance."""
    distances = rng.choice([-1, 1], count) * 2 ** rng.uniform(-np.finfo(dtype).nmant - 1, 0, count)
    return rng.choice(centres, count) + distances


def sample(dtype, seed, count=20_000):
    rng = np.random.default_rng(seed)
    overflow = np.log(np.finfo(dtype).max) + np.log(2)
    edges = around(rng, [1, -1, 80, overflow], dtype, count)
    parts = [*primitives.unary_sample(rng, dtype, count), edges, special_values(dtype)]
    return np.concatenate(parts, dtype=dtype)


def gamma_sample(dtype, seed):
    """mpmath is slow, and only float64 needs it."""
    rng, count = np.random.default_rng(seed), 20_000 if dtype == "float32" else 100
    parts = [rng.uniform(-reach, reach, count) for reach in (1, 3, 12, 100)]
    parts += [around(rng, [1, 1.4616321449683623, 2, 10], dtype, count)]
    parts += [around(rng, range(-20, 1), dtype, count), random_bits(rng, dtype, count)]
    x = np.concatenate(parts, dtype=dtype)
    return x[np.isfinite(x) & ((x > 0) | (x != np.round(x)))]


def precisely(function, x):
    widened(x)
    with mpmath.workprec(120):
        values = [mpmath.nstr(function(mpmath.mpf(each)), 25) for each in x.tolist()]
    return np.array(values, np.longdouble)


def assert_within(bound, actual, exact, *operands, floor=0):
    """Where a result is smaller than `floor`, its error counts in ULP of that."""
    errors = ulp_errors(actual, exact)
    unit = np.spacing(np.asarray(floor, actual.dtype))
    errors = np.where(abs(exact) < floor, abs(actual - exact) / unit, errors)
    worst = errors.argmax()
    assert errors[worst] <= bound, f"at {[each[worst] for each in operands]}"


def test_the_manual_gives_the_bounds_that_are_tested():
    page = (Path(__file__).parents[1] / "docs" / "numerics.md").read_text()
    rows = re.findall(r"^\| (`.*?) \| ([\d.]+) \|", page, re.MULTILINE)
    stated = {name: float(bound) for names, bound in rows for name in re.findall(r"\w+", names)}
    tested = primitives.ULP_BOUNDS | ULP_BOUNDS
    assert stated == {name: bound for name, bound in tested.items() if bound}


@each_seed
@each_dtype
@pytest.mark.parametrize("name", [name for name in ULP_BOUNDS if name in SLOPES])
def test_values(name, dtype, seed):
    x = sample(dtype, seed)
    assert_within(ULP_BOUNDS[name], run(getattr(sym, name), x), getattr(np, name)(widened(x)), x)


@each_seed
@each_dtype
@pytest.mark.parametrize("name", SLOPES)
def test_slopes(name, dtype, seed):
    x = sample(dtype, seed)
    slope = run(lambda x: sg.grad(getattr(sym, name)(x), x), x)
    defined = ~np.isnan(getattr(np, name)(x))
    assert_within(SLOPE_BOUND, slope[defined], SLOPES[name](widened(x))[defined], x[defined])


@each_seed
@each_dtype
def test_slopes_of_arctan2(dtype, seed):
    y, x = primitives.sample("arctan2", dtype, 20_000, seed)
    finite = np.isfinite(y) & np.isfinite(x)
    y, x = y[finite], x[finite]
    by_y, by_x = run(lambda y, x: sg.grad(sym.arctan2(y, x), [y, x]), y, x)
    squared_norm = widened(x) ** 2 + widened(y) ** 2
    assert_within(SLOPE_BOUND, by_y, x / squared_norm, y, x)
    assert_within(SLOPE_BOUND, by_x, -y / squared_norm, y, x)


@each_seed
@each_dtype
def test_logaddexp(dtype, seed):
    a, b = primitives.sample("arctan2", dtype, 20_000, seed)
    exact = np.logaddexp(widened(a), widened(b))
    assert_within(ULP_BOUNDS["logaddexp"], run(sym.logaddexp, a, b), exact, a, b, floor=1)


@each_dtype
def test_slopes_of_logaddexp_at_extremes(dtype):
    inf = np.inf
    a, b = np.array([[-inf, inf, -inf, inf, 1e30, -60], [-inf, inf, 3, 3, 1e30, 0]], dtype)
    by_a, by_b = run(lambda a, b: sg.grad(sym.logaddexp(a, b), [a, b]), a, b)
    assert_within(SLOPE_BOUND, by_a, np.array([0.5, 0.5, 0, 1, 0.5, np.exp(-60)]), a, b)
    np.testing.assert_array_equal(by_b, [0.5, 0.5, 1, 0, 0.5, 1])


def exact_lgamma(x):
    if x.dtype == np.float32:
        return special.gammaln(widened(x))
    return precisely(lambda x: mpmath.loggamma(x).real, x)


def exact_polygamma(order, x):
    """By reflection, which SciPy and mpmath either do without or round too early in."""
    offset, mirrored = x - np.round(x), np.where(x < 0, 1 - widened(x), x)
    if x.dtype == np.float32:
        direct = special.polygamma(order, mirrored)
    else:
        direct = precisely(lambda x: mpmath.psi(order, 1 - x if x < 0 else x), x)
    pi = 4 * np.arctan(direct.dtype.type(1))
    cotangent = np.polynomial.Polynomial([0, 1])
    for _ in range(order):
        cotangent = cotangent.deriv() * np.polynomial.Polynomial([-1, 0, -1])
    at = np.sin(pi * (0.5 - abs(widened(offset)))) / np.sin(pi * offset)
    poles = pi ** (order + 1) * functools.reduce(lambda s, c: s * at + c, cotangent.coef[::-1])
    return np.where(x < 0, (-1) ** order * direct - poles, direct), abs(direct)


@each_seed
@each_dtype
def test_lgamma(dtype, seed):
    x = gamma_sample(dtype, seed)
    floor = np.where(x < 0, np.maximum(special.gammaln(1 - x), 1), 0)
    assert_within(ULP_BOUNDS["lgamma"], run(sym.lgamma, x), exact_lgamma(x), x, floor=floor)


@each_seed
@each_dtype
@pytest.mark.parametrize("order", [0, 1, 2, 3, 6])
def test_derivatives_of_lgamma(order, dtype, seed):
    def derivative(x):
        return apply(polygamma, [x, order], {}) if order else sym.digamma(x)

    x = gamma_sample(dtype, seed)
    exact, mirrored = exact_polygamma(order, x)
    floor = np.where(x < 0, np.maximum(mirrored, order == 0), 0)
    bound = 5 * (order + 1) if order else ULP_BOUNDS["digamma"]
    assert_within(bound, run(derivative, x), exact, x, floor=floor)


@each_dtype
def test_poles_of_trigamma_and_tetragamma(dtype):
    inf, nan = np.inf, np.nan
    x = np.array([0, -0.0, -1, -1e30, inf, -inf, nan], dtype)
    first, second = run(lambda x: [y := sg.grad(sym.digamma(x), x), sg.grad(y, x)], x)
    np.testing.assert_array_equal(first, [inf, inf, inf, inf, 0, nan, nan])
    np.testing.assert_array_equal(second, [-inf, inf, nan, nan, 0, nan, nan])

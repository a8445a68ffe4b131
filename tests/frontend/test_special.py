"""`symgrad.special`: its error bounds against mpmath, and its edges against SciPy."""

import inspect
import itertools
import re
from pathlib import Path

import mpmath as mp
import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal

import symgrad as sg
from symgrad import Tensor, special, sym
from tests.frontend.exact_special import EXACT, errors, exact, sample

# In ULP: of the value and of the first derivatives in float32, and then in float64.
_BOUNDS = {
    "gamma": (1, 32, 8, 32),
    "betaln": (1, 1, 256, 8),
    "beta": (1, 4, 128, 128),
    "gammainc gammaincc betainc betaincc": (1, 4, 256, 1024),
    "erfcx ndtr log_ndtr erfinv erfcinv ndtri": (8, 10, 8, 10),
    "i0 i1": (12, 12, 12, 12),
    "i0e i1e": (12, 1, 12, 512),
    "expit log_expit softplus logit xlogy xlog1py entr rel_entr kl_div": (6, 6, 6, 6),
}
BOUNDS = {name: bounds for names, bounds in _BOUNDS.items() for name in names.split()}
IN_LOGARITHMS = {"beta", "gammainc", "gammaincc", "betainc", "betaincc"}


def derivatives(name, arrays, orders, target="numpy"):
    """The function's derivatives by each tuple of its arguments' positions."""
    xs = [sym.Variable(f"x{at}", x.shape, x.dtype) for at, x in enumerate(arrays)]

    def derivative(by):
        if not by:
            return getattr(special, name)(*xs)
        return sg.grad(derivative(by[:-1]), xs[by[-1]], allow_unused=True)

    return sg.compile([*map(derivative, orders)], xs, target=target)(*arrays)


def floor_of(name, by, arrays, value):
    """Near these zeros the error is absolute."""
    if not by:
        return name == "betaln"
    with np.errstate(all="ignore"):
        x, value = abs(arrays[0].astype(float)), abs(value.astype(float))
        floors = {"gamma": value * np.log(2 + x), "i1e": value / x, "entr": 1, "rel_entr": 1}
    return floors.get(name, 0)


def check_bounds(name, dtype, count, seed, target):
    arrays = sample(name, dtype, count, seed)
    orders = [(), *((at,) for at in range(len(arrays)))]
    found = derivatives(name, arrays, orders, target)
    for by, got in zip(orders, found, strict=True):
        some = slice(count // (2 * len(arrays)) if by else None)  # differences are slow
        points = [x[some] for x in arrays]
        wanted = [exact(name, point, by) for point in zip(*points, strict=True)]
        ulps = errors(got[some], wanted, floor_of(name, by, points, found[0][some]))
        if name in IN_LOGARITHMS and dtype == "float64":
            ulps /= [max(1, float(abs(mp.log(abs(y))))) if y else 1 for y in wanted]
        bound = BOUNDS[name][2 * (dtype == "float64") + len(by)]
        assert ulps.max() <= bound, f"{name} by {by} at {[x[ulps.argmax()] for x in points]}"


each_dtype = pytest.mark.parametrize("dtype", ["float32", "float64"])


@each_dtype
@pytest.mark.parametrize("name", ["gammainc", "erfcx", "ndtri", "log_ndtr", "i0e", "betaln"])
def test_some_error_bounds(name, dtype):
    check_bounds(name, dtype, count=24, seed=0, target="numpy")


@pytest.mark.exhaustive
@each_dtype
@pytest.mark.parametrize("name", EXACT)
def test_error_bounds_compiled(name, dtype):
    check_bounds(name, dtype, count=96, seed=1, target="llvm")


def test_the_manual_gives_the_bounds_that_are_tested():
    page = (Path(__file__).parents[2] / "docs" / "special-functions.md").read_text()
    rows = re.findall(r"^\| (`.*?) \| (\d+) \| (\d+) \| (\d+) \| (\d+) \|", page, re.MULTILINE)
    stated = {name: (*map(int, row),) for names, *row in rows for name in re.findall(r"\w+", names)}
    assert stated == BOUNDS
    assert BOUNDS.keys() == EXACT.keys()
    assert all(f"`{name}`" in page for name in special.__all__)


@pytest.mark.parametrize(
    ("name", "point"),
    [
        ("log_ndtr", (-1e6,)),
        ("erfcx", (1e5,)),
        ("i0e", (1e7,)),
        ("ndtri", (1e-100,)),
        ("betaln", (1e9, 0.5)),
        ("gammaincc", (1e-9, 40)),
        pytest.param("betainc", (0.5, 3, 0.2), marks=pytest.mark.exhaustive),
        pytest.param("betainc", (300, 2e4, 0.002), marks=pytest.mark.exhaustive),
        pytest.param("betaincc", (4, 1e-6, 0.7), marks=pytest.mark.exhaustive),
    ],
)
def test_second_derivatives_in_the_tails(name, point):
    orders = [*itertools.combinations_with_replacement(range(len(point)), 2)]
    found = derivatives(name, [np.array(x, float) for x in point], orders)
    assert_allclose(found, [float(exact(name, point, by)) for by in orders], 1e-9)


@pytest.mark.parametrize(
    ("name", "point", "slopes"),
    [
        ("i0", (0,), {(0,): 0, (0, 0): 0.5, (0, 0, 0): 0}),
        ("i1", (0,), {(0,): 0.5, (0, 0): 0, (0, 0, 0): 0.375}),
        ("i0e", (0,), {(0,): 0}),
        ("i1e", (0,), {(0,): 0.5}),
        ("erfinv", (0,), {(0,): np.pi**0.5 / 2, (0, 0): 0, (0, 0, 0): np.pi**1.5 / 4}),
        ("erfcx", (0,), {(0,): -2 / np.pi**0.5, (0, 0): 2}),
        ("log_ndtr", (np.inf,), {(0,): 0, (0, 0): 0}),
        ("ndtri", (0,), {(0,): np.inf}),
        ("xlogy", (0, 0), {(1,): 0}),
        ("xlogy", (0, 2), {(0,): np.log(2), (1,): 0, (1, 0): 0.5}),
        ("xlog1py", (0, -1), {(1,): 0}),
        ("gammainc", (1, 0), {(0,): 0, (1,): 1, (1, 1): -1}),
        ("gammainc", (2, 0), {(1,): 0, (1, 1): 1, (0, 1): 0}),
        ("gammainc", (0.5, 0), {(1,): np.inf}),
        ("gammainc", (0, 3), {(0,): -scipy.special.exp1(3), (1,): 0}),
        ("gammainc", (2, np.inf), {(0,): 0, (1,): 0}),
        ("betainc", (1, 3, 0), {(0,): 0, (2,): 3, (2, 2): -6}),
        ("betainc", (3, 2, 1), {(1,): 0, (2,): 0, (2, 2): -12}),
    ],
)
def test_derivatives_at_removable_points(name, point, slopes):
    found = derivatives(name, [np.array(x, float) for x in point], slopes)
    assert_allclose(found, [*slopes.values()], 1e-12)


_EDGES = [-np.inf, -3, -2.5, -1, -0.5, -0.0, 0.0, 1e-200, 0.5, 1, 2, 3, 800, np.inf, np.nan]
_REDUCTIONS = {"logsumexp", "softmax", "log_softmax"}


@pytest.mark.parametrize("name", sorted({*special.__all__} - _REDUCTIONS - {"polygamma"}))
def test_edges_are_scipys(name):
    count = len(inspect.signature(getattr(special, name)).parameters)
    arrays = [*map(np.array, zip(*itertools.product(_EDGES, repeat=count), strict=True))]
    with np.errstate(all="ignore"):
        (got,), wanted = derivatives(name, arrays, [()]), getattr(scipy.special, name)(*arrays)
    differs = np.zeros(got.shape, bool)  # as the manual says
    if name in ("i0", "i1"):
        differs = np.isinf(arrays[0])
        assert np.isinf(got[differs]).all()
    elif name in ("beta", "betaln"):
        is_pole = [(x <= 0) & (x == np.round(x)) for x in arrays]
        differs = np.isnan(sum(map(abs, arrays))) | (is_pole[0] & is_pole[1])
        differs |= np.isposinf(arrays).all(0)
    assert_allclose(got[~differs], wanted[~differs], 1e-10, 1e-300)


def test_values_that_are_exact():
    assert_array_equal(special.gamma(np.arange(1, 19)).data, np.cumprod([1, *range(1, 18)]))
    for dtype in "float32", "float64":
        zero = Tensor(np.zeros((), dtype))
        found = special.erfcx(zero), special.i0e(zero), 2 * special.ndtr(zero), special.ndtri(0.5)
        assert [*map(float, found)] == [1, 1, 1, 0]


def test_operands_are_promoted_as_in_scipy():
    x = np.array([-2, 0.5, 3])
    for order in 0, 1, 2:
        assert_allclose(special.polygamma(order, x[1:]).data, scipy.special.polygamma(order, x[1:]))
    assert special.polygamma(2, x).data[0] == -np.inf
    assert special.gammaln([1, 2]).dtype == special.ndtr(0.1).dtype == "float64"
    assert special.xlogy(2, sym.Variable("x", (3,), "float32")).dtype == "float32"
    assert special.xlogy(x, sym.Variable("x", (3,), "float32")).dtype == "float64"
    with pytest.raises(TypeError, match="one whole number"):
        special.polygamma([1, 2], x)


def test_scipys_ufuncs_take_symbols():
    x = sym.Variable("x", (), "float64")
    slope = sg.compile(sg.grad(scipy.special.ndtr(x), x), [x], target="numpy")(0.0)
    assert_allclose(slope, (2 * np.pi) ** -0.5)


@pytest.mark.parametrize("axis", [None, 1, (0, 2)])
def test_reductions(axis):
    rng = np.random.default_rng(0)
    a, b = 1000 + rng.normal(size=(2, 3, 4)), (1 - np.eye(3, 4)) * [1, -2, 3, 0.5]
    x = sym.Variable("x", ("n", 3, 4), "float64")

    def results(m, x, masked):
        signed = m.logsumexp(masked, axis, b, return_sign=True)
        sums = m.logsumexp(x, axis), m.logsumexp(x, axis, abs(b), keepdims=True), *signed
        return [*sums, m.softmax(x, axis), m.log_softmax(x, axis)]

    hidden = np.where(b == 0, 1e4, 0)
    got = sg.compile(results(special, x, x + hidden), [x], target="numpy")(a)
    for pair in zip(got, results(scipy.special, a, a + hidden), strict=True):
        assert_allclose(*pair, 1e-11, strict=True)

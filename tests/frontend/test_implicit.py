import numpy as np
import pytest

import symgrad as sg
from symgrad import sym

rng = np.random.default_rng(0)


def scalar(name="a"):
    return sym.Variable(name, (), "float64")


def bisect(fn, bracket):
    def halve(ends):
        middle = (ends[0] + ends[1]) / 2
        return sym.cond(fn(middle) > 0, lambda: (ends[0], middle), lambda: (middle, ends[1]))

    return sym.while_loop(lambda ends: ends[1] - ends[0] > 1e-15, halve, (0.0, bracket))[0]


SQUARE_ROOTS = {
    "newton": lambda a: sg.root(lambda x: x * x - a, 1),
    "iteration": lambda a: sg.fixed_point(lambda x: (x + a / x) / 2, a),
    "bisection": lambda a: sg.root(lambda x: x * x - a, a + 1, bisect),
}


@pytest.mark.parametrize("target", ["llvm", pytest.param("cuda-sim", marks=pytest.mark.exhaustive)])
@pytest.mark.parametrize("method", SQUARE_ROOTS)
def test_every_order_comes_from_the_equation(method, target):
    a = scalar()
    x = SQUARE_ROOTS[method](a)
    first = sg.grad(x, a)
    second = sg.jvp(first, a, 1.0)
    found = sg.compile([x, first, second, sg.grad(second, a)], target=target)(a=4)
    np.testing.assert_allclose(found, [2, 1 / 4, -1 / 32, 3 / 256], rtol=1e-12)


def test_a_system_of_pytrees_under_vmap():
    def polar(point):
        def equations(u):
            return {
                "r": u["r"] * sym.cos(u["t"]) - point[0],
                "t": u["r"] * sym.sin(u["t"]) - point[1],
            }

        return sg.root(equations, {"r": 1.0, "t": 0.5})["r"]

    points = sym.Variable("points", ("n", 2), "float64")
    radii, at = sg.vmap(polar)(points), rng.uniform(0.5, 3, (5, 2))
    found, slopes = sg.compile([radii, sg.grad(radii, points)])(points=at)
    np.testing.assert_allclose(found, np.hypot(*at.T), rtol=1e-13)
    np.testing.assert_allclose(slopes, at / found[:, None], rtol=1e-12)


def test_a_large_fixed_point_needs_no_jacobian():
    n = 600
    matrix, b = rng.normal(size=(n, n)) * 0.7 / np.sqrt(n), rng.normal(size=n)
    x = sym.Variable("x", (n,), "float64")
    z = sg.fixed_point(lambda z: sym.tanh(matrix @ z + x), sym.zeros_like(x))
    f = sg.compile([z, sg.grad(z, x)])
    z, slopes = f(x=b)
    damping = np.diag(1 - z * z)
    np.testing.assert_allclose(z, np.tanh(matrix @ z + b), atol=1e-11)
    expected = np.linalg.solve(np.eye(n) - damping @ matrix, damping).sum(0)
    np.testing.assert_allclose(slopes, expected, atol=1e-11)
    assert f.peak_memory() < matrix.nbytes / 4


def test_a_large_system_whose_jacobian_is_skew():
    b = sym.Variable("b", (2, 400), "float64")
    x = sg.root(lambda x: sym.stack(x[1], -x[0], axis=0) - b, sym.zeros_like(b))
    values = rng.normal(size=(2, 400))
    found, slopes = sg.compile([x, sg.grad(x, b)], target="numpy")(b=values)
    np.testing.assert_allclose(found, [-values[1], values[0]], rtol=1e-12)
    np.testing.assert_allclose(slopes, np.outer([1, -1], np.ones(400)), rtol=1e-12)


def test_newton_backs_off_where_a_whole_step_diverges():
    a = scalar()
    x = sg.root(lambda x: sym.arctan(x - a), 30.0)
    assert sg.compile(x, target="numpy")(a=2) == pytest.approx(2, rel=1e-14)


@pytest.mark.parametrize("scale", [1e-20, 1e20])
def test_the_tolerance_is_relative(scale):
    a = scalar()
    x = sg.fixed_point(lambda x: (x + a) / 2, 0)
    assert sg.compile(x, target="numpy")(a=scale) == pytest.approx(scale, rel=1e-11, abs=0)


def test_no_solution_is_an_error_or_nan(target):
    a = scalar()
    with pytest.raises(ValueError, match="found no root"):
        sg.compile(sg.root(lambda x: x * x - a, 1.5), target=target)(a=-1)
    x = sg.fixed_point(lambda x: a - x, 0.0, max_iterations=50, on_error="nan")
    assert np.isnan(sg.compile(x, target=target)(a=1))


def test_a_double_root_has_no_derivative():
    a = scalar()
    x = sg.root(lambda x: x * x - a, 0.0)
    with pytest.raises(ValueError, match="Jacobian is singular"):
        sg.compile(sg.grad(x, a), target="numpy")(a=0)


def test_on_tensors():
    a = sg.Tensor(np.array(9.0), need_grad=True)
    x = sg.root(lambda x: x * x - a, 1.0)
    x.backward()
    np.testing.assert_allclose([x.data, a.grad], [3, 1 / 6], rtol=1e-13)


def test_a_saved_root_loads(tmp_path):
    a = scalar()
    x = SQUARE_ROOTS["newton"](a)
    sg.save(
        tmp_path / "f.sg", sg.compile([sg.jvp(x, a, 1.0), sg.jacobian(a * a, a)], target="numpy")
    )
    np.testing.assert_allclose(sg.load(tmp_path / "f.sg")(a=4), [1 / 4, 8], rtol=1e-12)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda a: sg.root(lambda x: (x, x), a), "init is tensor, but fn gives"),
        (lambda a: sg.root(lambda x: x + sym.randn(shape=()), a), "cannot draw"),
        (lambda a: sg.root(lambda x: x, a, tolerance=0), "must be a positive number"),
        (lambda a: sg.root(lambda x: x, a, bisect, tolerance=1), "for the built-in solver"),
        (lambda a: sg.root(lambda x: x, sym.cast(a, "int32")), "must be floats"),
        (lambda a: sg.fixed_point(lambda x: x, ()), "at least one unknown"),
    ],
)
def test_misuse(call, message):
    with pytest.raises(sg.GraphError, match=message):
        call(scalar())


def test_a_custom_gradient_may_use_its_own_output(target):
    a = scalar()
    y = sg.custom_gradient(sym.exp(sym.block_grad(a)), a, lambda g, y: g * y)
    second = sg.grad(sg.grad(y, a), a)
    found = sg.compile([second, sg.jvp(second, a, 1.0)], target=target)(a=1)
    np.testing.assert_allclose(found, np.e, rtol=1e-15)

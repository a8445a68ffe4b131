"""Both modes through loops: against finite differences, and by what their plans keep."""

import functools

import numpy as np
import pytest

import symgrad as sg
from symgrad import sym
from symgrad.ir.body import nested_nodes
from symgrad.ir.graph import toposort
from symgrad.ir.ops.control import loop
from symgrad.testing import check_function
from tests.plans import stages_of

slow = functools.partial(pytest.param, marks=pytest.mark.exhaustive)
X, W = np.array([0.5, 0.25, 1.0]), np.array(1.5)


def variables(**shapes):
    return [sym.Variable(name, shape, "float64") for name, shape in shapes.items()]


def grown(x, w, xp=sym):
    """A loop inside a loop, each of a length that depends on the data."""

    def inner(v):
        test, step = (lambda u: xp.sum(u) < 2 * xp.sum(v)), (lambda u: u * w + xp.sin(u) / 8)
        return xp.while_loop(test, step, v)

    return xp.while_loop(lambda v: xp.sum(v) < 20, lambda v: inner(v) - xp.cos(v * w) / 9, x)


class Plain:
    sum, sin, cos = np.sum, np.sin, np.cos

    @staticmethod
    def while_loop(test, step, value):
        while test(value):
            value = step(value)
        return value


def reference(x, w):
    return grown(x, w, Plain)


def difference(function, point, direction, step=1e-6):
    ahead, behind = (
        function(*(x + s * v for x, v in zip(point, direction, strict=True))) for s in (step, -step)
    )
    return (ahead - behind) / (2 * step)


@pytest.mark.parametrize("target", ["llvm", slow("numpy"), slow("cuda-sim")])
def test_while_loops_have_gradients_of_two_orders(target):
    y = grown(*variables(x=(3,), w=()))
    check_function(y, reference, values={"x": X, "w": W}, only_targets=[target], order=2)


@pytest.mark.parametrize("modes", ["f", "ff", "fr", "rf", "rr", *map(slow, ["rrr", "rfr", "frf"])])
def test_the_modes_nest_in_any_order(modes):
    x, w = variables(x=(3,), w=())
    y = sym.sum(sym.sin(grown(x, w) / 9))
    for mode in modes:
        below, y = y, sg.jvp(y, w, 1.0) if mode == "f" else sg.grad(y, w)
    lower, found = (sg.compile(z, [x, w], target="numpy") for z in (below, y))
    np.testing.assert_allclose(found(X, W), difference(lower, (X, W), (0, 1), 1e-7), rtol=1e-5)


def test_a_loop_that_never_runs_passes_derivatives_through(target):
    x, w = variables(x=(3,), w=())
    y = grown(x, w)
    f = sg.compile([*sg.grad(y, [x, w]), sg.jvp(y, x, X)], [x, w], target=target)
    by_x, by_w, tangent = f(X + 30, W)
    assert (by_x.tolist(), by_w, tangent.tolist()) == ([1, 1, 1], 0, X.tolist())


@pytest.mark.parametrize("order", [1, slow(2)])
def test_gradients_of_examples_that_end_at_different_times(order, target):
    def derivative(x, w):
        y = sym.sum(grown(x, w) ** 2)
        for _ in range(order):
            y = sg.grad(y, w)
        return y

    xs, x, w = variables(xs=(4, 3), x=(3,), w=())
    starts = np.outer([1, 30, 0.4, 4], X)
    one = sg.compile(derivative(x, w), [x, w], target="numpy")
    together = sg.compile(sg.vmap(lambda row: derivative(row, w))(xs), [xs, w], target=target)
    np.testing.assert_allclose(together(starts, W), [one(row, W) for row in starts], rtol=1e-10)


def test_a_generous_bound_costs_nothing():
    (x,) = variables(x=(1000,))
    y = sym.while_loop(lambda v: sym.max(v) < 100, lambda v: v * v + 2, x, max_iterations=10**9)
    f = sg.compile(sg.grad(y, x))
    assert f.peak_memory() < 100_000
    np.testing.assert_array_equal(f(x=np.ones(1000)), np.full(1000, 2 * 6 * 22))


def test_a_bound_that_is_reached_ends_the_gradient_too(target):
    (x,) = variables(x=())
    y = sym.while_loop(lambda v: v < 1e9, lambda v: v * x, x, max_iterations=3)
    assert sg.compile([y, sg.grad(y, x), sg.jvp(y, x, 1.0)], target=target)(x=2) == [16, 32, 32]


def test_a_tape_with_named_lengths():
    x, w = sym.Variable("x", ("n",), "float64"), sym.Variable("w", (), "float64")
    f = sg.compile(sg.grad(grown(x, w), w), [x, w])
    for start in (X, np.linspace(0.1, 1, 7)):
        expected = difference(reference, (start, W), (0, 1)).sum()
        np.testing.assert_allclose(f(start, W), expected, rtol=1e-6)


def test_debug_finds_a_nan_through_a_tape():
    (x,) = variables(x=())
    y = sym.while_loop(lambda v: v > 0, lambda v: sym.sqrt(v - 1), x)
    with pytest.raises(FloatingPointError, match="sqrt"):
        sg.compile(sg.grad(y, x), debug=True)(x=2)


def heat(side, steps):
    u, rate = variables(u=(side, side), rate=())

    def step(u, _):
        around = sum(sym.roll(u, shift, axis) for shift in (1, -1) for axis in (0, 1))
        return u + rate * (around - 4 * u), None

    return sym.sum(sym.scan(step, u, length=steps)[0] ** 2), u, rate


def test_a_jvp_through_a_long_loop_keeps_no_tape():
    loss, _, rate = heat(256, 5000)
    assert sg.compile(sg.jvp(loss, rate, 1.0)).peak_memory() < 5e6


def test_a_gradient_through_a_long_loop_fits_in_the_root_of_its_length():
    loss, *inputs = heat(256, 5000)
    assert sg.compile(sg.grad(loss, inputs), memory_limit=10**8).peak_memory() <= 10**8


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(("steps", "share"), [(64, 0.5), (211, 0.25), slow(1009, 0.06)])
def test_checkpointed_loops_give_the_same_bits(steps, share, reverse, target):
    xs, h, w = variables(xs=(steps,), h=(300,), w=(300,))

    def step(state, x):
        h, count = state
        return (sym.tanh(h * w + x), count + 1), sym.sum(h) / count

    (last, _), ys = sym.scan(step, (h, 1), xs, reverse=reverse)
    loss = sym.sum(last) + sym.sum(ys**2)
    outputs, rng = [loss, *sg.grad(loss, [xs, h, w])], np.random.default_rng(0)
    arrays = {"xs": rng.normal(size=steps), "h": rng.normal(size=300), "w": rng.normal(size=300)}
    whole = sg.compile(outputs, target=target)
    limit = int(share * sg.compile(outputs).peak_memory())
    lean = sg.compile(outputs, target=target, memory_limit=limit)
    for found, expected in zip(lean(**arrays), whole(**arrays), strict=True):
        np.testing.assert_array_equal(found, expected)


def loops_in(outputs):
    nodes = toposort(stages_of(outputs).graph().results)
    return [inner for node in nodes for inner in nested_nodes(node) if inner.op is loop]


def test_a_value_shares_its_loops_with_its_derivatives():
    x, w = variables(x=(3,), w=())
    y = grown(x, w)
    assert len(loops_in([y, sg.jvp(y, w, 1.0), sg.jacobian(y, w)])) == 2
    # The backward loop holds the inner one's recording and its replay.
    assert len(loops_in([y, sg.grad(y, w)])) == 5


def test_loops_that_only_start_alike_stay_apart(target):
    (x,) = variables(x=())
    doubled, squared = (
        sym.scan(lambda s, _, step=step: ((s[1], step(s[0])), None), (x, x), length=4)[0]
        for step in (lambda v: 2 * v, lambda v: v * v)
    )
    halved = [sym.while_loop(lambda v, end=end: v > end, lambda v: v / 2, x) for end in (1, 2)]
    found = sg.compile([*doubled, *squared, *halved], target=target)(x=3)
    assert found == [12, 12, 81, 81, 0.75, 1.5]


@pytest.mark.parametrize(("columns", "is_forward"), [(2, True), (5, True), (9, False)])
def test_a_jacobian_takes_the_mode_with_fewer_passes(columns, is_forward):
    (w,) = variables(w=(columns,))
    y, _ = sym.scan(lambda h, _: (sym.sin(h * sym.sum(w)), None), np.arange(5.0), length=9)
    assert len(loops_in(sg.jacobian(y, w))) == (1 if is_forward else 2)


def test_a_tall_jacobian_keeps_a_custom_gradient_that_clips(target):
    (x,) = variables(x=())
    y = sg.custom_gradient(x, x, lambda g: sym.clip(g, -1, 1)) * np.array([0.5, 3.0])
    assert sg.compile(sg.jacobian(y, x), target=target)(x=1).tolist() == [0.5, 1]


def test_the_eighth_derivative_stays_small():
    (x,) = variables(x=())
    y = sym.tanh(x)
    for _ in range(8):
        y = sg.grad(y, x)
    assert len(toposort(stages_of(y).graph("decomposed").results)) < 2000
    t = np.tanh(0.3)
    expected = 128 * t * (1 - t**2) * (62 - 378 * t**2 + 630 * t**4 - 315 * t**6)
    np.testing.assert_allclose(sg.compile(y, target="numpy")(x=0.3), expected, rtol=1e-13)


def test_a_tall_jacobian_skips_the_zeros_of_each_column(target):
    b, c, t = variables(b=(3,), c=(), t=(300,))
    outputs = sg.jacobian([b[0] * sym.exp(b[1] * t) + b[2] * c, c * t], [b, c])
    nodes = toposort(stages_of([*outputs[0]]).graph().results)
    assert (
        sum(node.op.name in ("chain", "multiply") and node.out.size == 300 for node in nodes) == 3
    )
    times = np.linspace(0, 1, 300)
    found = sg.compile([*outputs[0], *outputs[1]], target=target)(b=[2, -1, 3], c=5, t=times)
    decay, ones = np.exp(-times), np.ones(300)
    by_b = np.stack([decay, 2 * times * decay, 5 * ones], 1)
    for block, expected in zip(found, [by_b, 3 * ones, 0 * by_b, times], strict=True):
        np.testing.assert_allclose(block, expected, rtol=1e-14)

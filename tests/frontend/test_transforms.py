import numpy as np
import pytest

import symgrad as sg
from symgrad import sym
from symgrad.compiler.kernel.loops import Matmul
from symgrad.testing import check_function
from tests.plans import plan_of

normal = np.random.default_rng(0).standard_normal


def variables(**shapes):
    return [sym.Variable(name, shape, "float64") for name, shape in shapes.items()]


def run(outputs, target, **arrays):
    return sg.compile(outputs, list(arrays), target=target)(**arrays)


def test_jvp_is_the_directional_derivative(target):
    x, w = sym.Variable("x"), sym.Variable("w")
    a, b, da, db = normal((4, 3)), normal((3, 5)), normal((4, 3)), normal((3, 5))
    ys = [sym.tanh(x @ w), sym.sum(x * x)]
    first, second = run(sg.jvp(ys, [x, w], [da, db]), target, x=a, w=b)
    np.testing.assert_allclose(first, (da @ b + a @ db) / np.cosh(a @ b) ** 2, rtol=1e-12)
    np.testing.assert_allclose(second, 2 * np.sum(a * da), rtol=1e-12)


def test_jvp_of_a_gradient_is_a_hessian_vector_product(target):
    x, v = sym.Variable("x"), sym.Variable("v")
    a, direction = normal(5), normal(5)
    found = run(sg.jvp(sg.grad(sym.sum(x**4), x), x, v), target, x=a, v=direction)
    np.testing.assert_allclose(found, 12 * a**2 * direction, rtol=1e-12)


def test_jvp_passes_through_loops_and_stops_at_block_grad(target):
    (x,) = variables(x=())
    cube, _ = sym.scan(lambda product, _: (product * x, None), 1.0, length=3)
    assert run(sg.jvp(cube + sym.block_grad(x), x, 1), target, x=2) == 12


def test_jacobian_and_hessian_before_shapes_are_known(target):
    x, w = sym.Variable("x"), sym.Variable("w")
    a, b = normal(3), normal((2, 3))
    by_x, by_w = run(sg.jacobian(sym.exp(w @ x), [x, w]), target, x=a, w=b)
    np.testing.assert_allclose(by_x, np.exp(b @ a)[:, None] * b, rtol=1e-12)
    np.testing.assert_allclose(by_w, np.diag(np.exp(b @ a))[..., None] * a, rtol=1e-12)
    p = np.exp(a) / np.exp(a).sum()
    found = run(sg.hessian(sym.logsumexp(x), x), target, x=a)
    np.testing.assert_allclose(found, np.diag(p) - np.outer(p, p), rtol=1e-12)


def test_hessian_has_a_block_for_each_pair(target):
    x, y = variables(x=(2,), y=())
    (xx, xy), (yx, yy) = sg.hessian(sym.sum(x * x) * y, [x, y])
    found = run([xx, xy, yx, yy], target, x=[1, 2], y=3)
    for block, expected in zip(found, [6 * np.eye(2), [2, 4], [2, 4], 0], strict=True):
        np.testing.assert_array_equal(block, np.asarray(expected, float), strict=True)


def test_vmap_axes_shared_arguments_and_tuples(target):
    x, y, z = map(sym.Variable, "xyz")
    f = sg.vmap(lambda pair, c: (pair[0] @ pair[1] * c, c), in_axes=(1, None), out_axes=-1)
    a, b, c = normal((3, 7)), normal((3, 7)), normal(2)
    products, copies = run(list(f((x, y), z)), target, x=a, y=b, z=c)
    np.testing.assert_allclose(products, np.outer(c, (a * b).sum(0)), rtol=1e-12)
    np.testing.assert_array_equal(copies, np.outer(c, np.ones(7)))


def test_vmap_of_dense_is_one_product():
    x, w, b = variables(x=(64, 48), w=(40, 48), b=(40,))
    plan = plan_of(sg.vmap(lambda row: sym.dense(row, w, b))(x))
    stages = [stage for launch in plan.launches for stage in launch.kernel.stages]
    (product,) = [stage for stage in stages if isinstance(stage, Matmul)]
    assert product.batch == () and product.depth.typical == 48


def test_gradients_for_each_example(target):
    xs, w = variables(xs=(6, 3), w=(3,))
    a, b = normal((6, 3)), normal(3)
    found = run(sg.vmap(lambda x: sg.grad((x @ w) ** 2, w))(xs), target, xs=a, w=b)
    np.testing.assert_allclose(found, 2 * (a @ b)[:, None] * a, rtol=1e-12)


def test_vmap_nests_and_is_differentiable(target):
    xs, ys, w = variables(xs=(3, 2), ys=(4, 2), w=(2, 2))
    pairs = sg.vmap(lambda x: sg.vmap(lambda y: sym.tanh(x @ w @ y))(ys))(xs)
    check_function(pairs, lambda xs, ys, w: np.tanh(xs @ w @ ys.T), only_targets=[target], order=2)


def test_vmap_of_scan_and_cond(target):
    xs, w = variables(xs=(3, 4), w=())

    def step(carry, x):
        total, count = carry
        total = sym.cond(x > 0, lambda: total * w + x, lambda: total - 1)
        return (sym.cond(count < 2, lambda: total, lambda: -total), count + 1), total

    def reference(xs, w):
        ys, total = np.empty_like(xs), np.zeros(3)
        for count, x in enumerate(xs.T):
            ys[:, count] = total = np.where(x > 0, total * w + x, total - 1)
            total = total if count < 2 else -total
        return ys

    rows = sg.vmap(lambda row: sym.scan(step, (0.0, 0), row)[1])(xs)
    check_function(rows, reference, only_targets=[target])


def test_vmap_of_loops_that_end_at_different_times(target):
    (x,) = variables(x=(4,))

    def doublings(start):
        return sym.while_loop(lambda s: s[0] < 100, lambda s: (2 * s[0], s[1] + 1), (start, 0))

    last, count = run(list(sg.vmap(doublings)(x)), target, x=[1, 30, 100, 99])
    assert (last.tolist(), count.tolist()) == ([128, 120, 100, 198], [7, 2, 0, 1])


def test_examples_that_do_not_take_a_way_cannot_fail_or_hang_on_it(target):
    x, table = variables(x=(3,), table=(3,))

    def grown(v):
        return sym.cond(
            v > 0, lambda: sym.while_loop(lambda c: c < 9, lambda c: c * 2, v), lambda: v
        )

    def tail_sum(start):
        return sym.while_loop(
            lambda s: s[0] < 3, lambda s: (s[0] + 1, s[1] + table[s[0]]), (start, 0.0)
        )[1]

    f = sg.compile([sg.vmap(grown)(x), sg.vmap(tail_sum)(x)], target=target)
    assert np.array(f(x=[1, 0, 2], table=[1, 10, 100])).tolist() == [[16, 0, 16], [110, 111, 100]]
    assert np.array(f(x=[0, 0, 0], table=[1, 10, 100])).tolist() == [[0] * 3, [111] * 3]


def test_what_does_not_move_has_a_derivative_of_zero(target):
    x, unused = variables(x=(2,), unused=(3,))
    outputs = [*sg.jvp([x * 2, sym.argmax(x)], [x, unused], [1, 1]), sg.jacobian(x * 2, unused)]
    found = run(outputs, target, x=[1, 2], unused=[1, 2, 3])
    assert [each.tolist() for each in found] == [[2, 2], 0, [[0] * 3] * 2]


def straight_through(x):
    return sym.custom_gradient(sym.round(x), x, lambda g: g * x)


def test_a_custom_gradient_replaces_the_true_one_under_every_transform(target):
    (x,) = variables(x=(3,))
    y = straight_through(x)
    slope = sg.grad(y, x)
    mapped = sg.grad(sg.vmap(straight_through)(x), x)
    outputs = [y, slope, mapped, sg.jvp(y, x, 2), sg.jacobian(y, x), sg.grad(slope, x)]
    a = np.array([0.25, 1.75, -3.0])
    expected = [np.round(a), a, a, 2 * a, np.diag(a), np.ones(3)]
    for found, wanted in zip(run(outputs, target, x=a), expected, strict=True):
        np.testing.assert_array_equal(found, wanted)


@pytest.mark.parametrize(
    "clipped",
    [lambda g: sym.clip(g, -0.1, 0.1), lambda g: g * sym.minimum(1, 0.1 / sym.norm(g))],
    ids=["values", "norm"],
)
def test_jvp_passes_through_a_gradient_that_is_clipped(target, clipped):
    def tripled(x):
        return 3 * sym.custom_gradient(x * 1, x, clipped)

    (x,), a = variables(x=(3,)), normal(3)
    np.testing.assert_allclose(run(sg.jvp(tripled(x), x, a), target, x=a), 3 * a)
    tensor = sg.Tensor(a, need_grad=True)
    np.testing.assert_allclose(sg.jvp(tripled(tensor), tensor, a), 3 * a)


def test_a_custom_gradient_bridges_an_operator_that_has_none(target):
    x, y = variables(x=(), y=())
    grown = sym.while_loop(lambda v: v < 10, lambda v: v * y, x)
    bridged = sym.custom_gradient(grown, [x, y], lambda g: [g * grown / x, 0])
    assert run(sg.grad(bridged, [x, y]), target, x=1, y=2) == [16, 0]


@pytest.mark.parametrize(
    ("build", "complaint"),
    [
        (lambda x: sg.vmap(sym.add)(x, x.T), "lengths 3 and 4"),
        (lambda x: sg.vmap(sym.exp)(x[0, 0]), "no rows"),
        (lambda x: sg.vmap(sym.exp, in_axes=2)(x), "axis 2 is out of range"),
        (lambda x: sg.vmap(sym.exp, in_axes=None)(x), "at least one argument"),
        (lambda x: sg.vmap(sym.exp, in_axes=(0, 0))(x), "2 entries for 1 arguments"),
        (lambda x: sg.jvp(x * x, x, [x, x]), "2 tangents"),
        (lambda x: sg.jvp(x * x, x, x.T), "must be equal"),
        (lambda x: sym.custom_gradient(x * x, x, lambda g: g.T), "must be equal"),
        (lambda x: sym.custom_gradient(x * x, x, lambda g: [g, g]), "2 gradients for 1"),
    ],
)
def test_mistakes_are_reported_at_the_users_line(build, complaint):
    with pytest.raises(sg.GraphError, match=complaint) as raised:
        build(*variables(x=(3, 4)))
    assert "test_transforms.py" in str(raised.value)


def test_an_integer_input_has_a_jacobian_as_it_has_a_gradient_but_no_tangent(target):
    x = sym.Variable("x")
    found = run(sg.jacobian(0.5 * (x * x), x), target, x=np.array([1, 3]))
    np.testing.assert_array_equal(found, np.diag(np.float32([1, 3])), strict=True)
    with pytest.raises((sg.GraphError, sg.InputError), match="only floats have tangents"):
        run(sg.jvp(0.5 * (x * x), x, sym.ones_like(x)), target, x=np.array([1, 3]))

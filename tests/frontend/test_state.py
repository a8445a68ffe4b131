"""State changes once a call, wherever it sits, and gradients see the draws that were made."""

import pickle

import numpy as np
import pytest

import symgrad as sg
from symgrad import optim, sym
from symgrad.testing import check_function


def moved(mean, variance, batch, momentum=0.9):
    share = 1 - momentum
    return momentum * mean + share * batch.mean(0), momentum * variance + share * batch.var(
        0, ddof=1
    )


def statistics(f):
    return f.params["bn_moving_mean"], f.params["bn_moving_var"]


def dropped(x):
    return sym.dropout(x, 0.5, training=True, seed=1, name="drop")


def masks(count, length):
    """The first masks of `dropped`, with their scale."""
    return sg.compile(dropped(sym.ones((count, length))), target="numpy")()


@pytest.mark.parametrize("operator", [sym.batch_norm, sym.fused_batch_norm])
def test_training_moves_the_statistics_once_a_call_and_inference_reads_them(compile_, operator):
    x = sym.Variable("x", (6, 3), "float64")
    y = operator(x, training=True, momentum=0.7, name="bn")
    assert y.list_input_names("aux_state") == ["bn_moving_mean", "bn_moving_var"]
    loss = sym.sum(y * y * y)
    second_order = sg.grad(sg.grad(loss, x) ** 2, x)
    step = compile_([loss, second_order], updates=optim.SGD(0).updates(loss))
    expected = np.zeros(3), np.ones(3)
    for batch in np.random.normal(1, 2, (5, 6, 3)):
        step(x=batch)
        expected = moved(*expected, batch, 0.7)
    predict = compile_(sym.batch_norm(x, epsilon=0, name="bn"), params=step.params)
    np.testing.assert_allclose(predict(x=batch), (batch - expected[0]) / np.sqrt(expected[1]))
    np.testing.assert_allclose(statistics(step), expected)


def test_a_batch_of_one_has_no_variance_and_an_empty_one_changes_nothing(compile_):
    f = compile_(sym.batch_norm(sym.Variable("x", ("n", 1)), training=True, name="bn"))
    for batch in np.full((1, 1), 5), np.zeros((0, 1)):
        f(x=batch)
        np.testing.assert_allclose(statistics(f), [[0.5], [0.9]], rtol=1e-6)


def test_mean_subtraction(compile_):
    x, g = sym.Variable("x", (4, 3), "float64"), np.random.normal(size=(4, 3))
    count = sym.Variable("count", init=np.zeros(1, "int32"))
    y = sym.mean_subtraction(x, count=count, training=True)
    f, batches = compile_([y, sg.grad(y, x, g)]), np.random.normal(size=(5, 4, 3))
    for seen, batch in enumerate(batches, 1):
        out, gradient = f(x=batch)
        np.testing.assert_allclose(out, batch - batches[:seen].mean((0, 1)))
        np.testing.assert_allclose(gradient, g - g.mean(0) / seen)
    np.testing.assert_array_equal(f.params["count"], np.array([5], "int32"), strict=True)


def test_assignments_happen_together_when_the_call_ends(compile_):
    a, b, c = (sym.Variable(name, 2, init=first) for first, name in enumerate("abc"))
    f = compile_([sym.assign(a, b), sym.assign(b, a), sym.assign(c, 7), c + 0])
    np.testing.assert_array_equal(f(), [[1, 1], [0, 0], [7, 7], [2, 2]])
    np.testing.assert_array_equal(f(), [[0, 0], [1, 1], [7, 7], [7, 7]])
    np.testing.assert_array_equal(
        compile_(sg.grad(sym.assign(a, 3 * b), [a, b]))(), [[0, 0], [3, 3]]
    )


def test_a_call_that_fails_changes_no_state(compile_):
    x, label = sym.Variable("x", (4, 3), "float32"), sym.Variable("label", 4, "int64")
    loss = sym.softmax_cross_entropy(dropped(sym.batch_norm(x, training=True)), label)
    f, data = compile_(loss, [x, label]), np.random.normal(size=(4, 3))
    before = dict(f.params)
    with pytest.raises(IndexError):
        f(data, [0, 1, 2, 3])
    np.testing.assert_equal(dict(f.params), before)


def test_misused_state_is_reported():
    w, x = sym.Variable("w", 2, init=0), sym.Variable("x", 2)
    for outputs, updates, message in [
        (sym.assign(x, w), {}, "give 'x' an init"),
        (sym.assign(w + 1, x), {}, "must be a variable"),
        ([sym.assign(w, x), sym.assign(w, -x)], {}, "'w' is mutated twice"),
        (sym.assign(w, x), {w: x}, "also mutated"),
    ]:
        with pytest.raises(sg.GraphError, match=message):
            sg.compile(outputs, updates=updates)
    with pytest.raises(sg.GraphError, match="cannot draw random numbers"):
        sym.while_loop(lambda v: sym.rand_uniform() < 0.5, lambda v: v + 1, 0)


def test_an_optimiser_leaves_state_alone():
    mean = sym.Variable("mean", init=0.0)
    y = sym.batch_norm(sym.Variable("x", (4, 3)), moving_mean=mean, training=True, name="bn")
    assert [w.name for w in optim.SGD().updates(sym.sum(y))] == ["bn_gamma", "bn_beta"]


def test_the_backward_pass_replays_the_draw(compile_):
    x = sym.Variable("x", 20, "float32")
    f = compile_(sg.grad(dropped(x), x))
    np.testing.assert_array_equal([f(x=np.ones(20)) for _ in range(3)], masks(3, 20))


@pytest.mark.parametrize("reverse", [False, True])
def test_state_in_a_scan(compile_, reverse):
    def trip(total, row):
        normal = sym.batch_norm(row, training=True, name="bn")
        return total + sym.sum(normal), dropped(sym.sum(row, 1))

    xs, data = sym.Variable("xs", (3, 8, 2), "float64"), np.random.normal(size=(3, 8, 2))
    total, ys = sym.scan(trip, 0.0, xs, reverse=reverse)
    f, order = compile_([total, ys, sg.grad(ys, xs)]), slice(None, None, -1 if reverse else 1)
    expected = np.zeros(2), np.ones(2)
    for mask in masks(6, 8).reshape(2, 3, 8):
        _, out, gradient = f(xs=data)
        np.testing.assert_allclose(out, data.sum(2) * mask[order])
        np.testing.assert_array_equal(gradient[..., 0], mask[order])
        for batch in data[order]:
            expected = moved(*expected, batch)
        np.testing.assert_allclose(statistics(f), expected)


def test_a_gradient_passes_through_state_from_trip_to_trip(compile_):
    xs, last = sym.Variable("xs", 3, "float32"), sym.Variable("last", init=1.0)
    _, products = sym.scan(lambda _, x: (None, sym.assign(last, last * x)), None, xs)
    f = compile_(sg.grad(products[-1], [xs, last]))
    np.testing.assert_equal(f(xs=[2, 3, 5]), [np.array([15, 10, 6]), 30])
    assert f.params["last"] == 30


def test_only_the_branch_taken_draws(compile_):
    x, taken = sym.Variable("x", 20, "float32"), sym.Variable("taken", (), "bool")
    y = sym.cond(taken, lambda: dropped(x), lambda: x + 0)
    f, (first, second) = compile_([y, sg.grad(y, x)], [x, taken]), masks(2, 20)
    for choice, mask in (True, first), (False, np.ones(20)), (True, second):
        np.testing.assert_array_equal(f(np.ones(20), choice), [mask, mask])


@pytest.mark.parametrize("limit", [None, 5])
def test_a_while_loop_draws_once_a_trip(compile_, limit):
    x = sym.Variable("x", 40, "float32")
    _, y = sym.while_loop(lambda v: v[0] < 2, lambda v: (v[0] + 1, dropped(v[1])), (0, x), limit)
    f = compile_([y, sg.grad(y, x) if limit else y])
    for mask in masks(4, 40).reshape(2, 2, 40).prod(1):
        np.testing.assert_array_equal(f(x=np.ones(40)), [mask, mask])


def test_state_passes_out_of_nested_loops_and_branches(compile_):
    def inner(_, row):
        return None, sym.cond(row[0] > 0, lambda: dropped(row), lambda: row)

    xs, data = sym.Variable("xs", (2, 2, 20), "float32"), np.ones((2, 2, 20))
    data[0, 1] = -1
    _, ys = sym.scan(lambda _, rows: sym.scan(inner, None, rows), None, xs)
    f = compile_(sg.grad(ys, xs))
    for drawn in masks(6, 20).reshape(2, 3, 20):
        np.testing.assert_array_equal(f(xs=data).reshape(4, 20), np.insert(drawn, 1, 1, axis=0))


def test_a_pickled_symbol_keeps_its_seed():
    y = pickle.loads(pickle.dumps(dropped(sym.ones((1, 20)))))
    np.testing.assert_array_equal(sg.compile(y, target="numpy")(), masks(1, 20))


def test_check_function_holds_state_and_draws_still():
    x = sym.Variable("x", (5, 3), "float64")
    centred = sym.mean_subtraction(sym.batch_norm(x, training=True), training=True)
    _, ys = sym.scan(lambda _, row: (None, sym.tanh(sym.dropout(row, 0.3, True))), None, centred)
    check_function(ys * sym.randn(shape=3, dtype="float64"), numerical_grads=True, order=2)


def test_check_function_hides_streams_from_options_and_references():
    (mask,) = masks(1, 20)
    check_function(
        dropped(sym.Variable("x")),
        forward=lambda x: x * mask,
        backward=lambda x, head_grads: head_grads * mask,
        shape=(20,),
        dtype="float64",
    )


def test_check_function_blames_the_right_operator_among_stateful_ones():
    x = sym.Variable("x", (4, 3), "float64")
    y = sym.block_grad(dropped(sym.batch_norm(x, training=True)), name="culprit")
    with pytest.raises(AssertionError, match="fails on its own is block_grad 'culprit'"):
        check_function(y, numerical_grads=True, quiet=True)

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import symgrad as sg
from symgrad import Tensor, sym
from symgrad.eager.weights import Weight

ROWS = np.array([[0.1, -0.2], [0.4, 0.5], [0.3, -0.6]])


def test_scan_gives_what_a_python_loop_does(mode, steps_built):
    def gradients(loop):
        xs, w = Tensor(ROWS, need_grad=True), Tensor(ROWS[0], need_grad=True)
        last, stacked = loop(lambda h, x: (sym.tanh(h * w + x), h * 2), Tensor(ROWS[1]), xs)
        loss = sym.sum(last) + sym.sum(stacked)
        loss.forward()
        loss.backward()
        return np.concatenate([loss.data, xs.grad, w.grad], axis=None)

    def unrolled(fn, h, xs):
        ys = []
        for x in xs:
            h, y = fn(h, x)
            ys.append(y)
        return h, sym.stack(ys)

    expected = gradients(unrolled)
    assert_allclose(gradients(sym.scan), expected)
    steps_built.clear()
    assert_allclose(gradients(sym.scan), expected)
    assert not steps_built


def test_a_loop_casts_floats_of_two_widths_as_operators_do():
    w = Tensor(np.array([2, 3], np.float32), need_grad=True)
    total, _ = sym.scan(lambda h, row: (h + row * w, None), Tensor.zeros(2), Tensor(ROWS))
    total.backward()
    assert_allclose(total, ROWS.sum(0) * [2, 3], 1e-14)
    assert_allclose(w.grad, ROWS.sum(0).astype(np.float32), 1e-6, strict=True)


def test_cond_runs_one_branch_and_chooses_again_at_each_forward():
    x, index = Tensor(ROWS[0], need_grad=True), Tensor(5)
    y = sym.cond(index < 2, lambda: sym.take(x, index), lambda: sym.sum(x) * 3)
    y.backward()
    assert_array_equal(x.grad, [3, 3])
    index.data = 1
    y.forward()
    assert float(y) == ROWS[0, 1]
    assert isinstance(sym.cond(True, lambda: x, lambda: x * 2), Tensor)


@pytest.mark.parametrize("bound", [9, None])
def test_while_loop(bound):
    x = Tensor(1.5, need_grad=True)
    y = sym.while_loop(lambda v: v < 5, lambda v: v * x, x, max_iterations=bound)
    y.backward()
    assert (float(y), x.grad) == (1.5**4, 4 * 1.5**3)


def test_a_loop_draws_at_each_trip_and_changes_state_in_place():
    x, total = Tensor(np.ones((4, 30), "f"), need_grad=True), Tensor.zeros(())

    def trip(carry, row):
        return carry, (sym.dropout(row, training=True), sym.assign(total, total + 1))

    _, (dropped, counts) = sym.scan(trip, None, x)
    dropped.backward()
    assert len(np.unique(dropped.data, axis=0)) == 4 and float(total) == 4
    assert_array_equal(counts, [1, 2, 3, 4])
    assert_array_equal(x.grad, dropped)


def test_custom_gradient_and_vmap():
    x = Tensor(ROWS, need_grad=True)
    y = sg.custom_gradient(sym.round(x), x, lambda g: g * x)
    y.backward(2)
    assert_array_equal(y, np.round(ROWS))
    assert_allclose(x.grad, 2 * ROWS)
    assert_allclose(sg.vmap(lambda row: sym.dot(row, row))(x), (ROWS**2).sum(1))


def test_a_loop_over_tensors_that_meets_a_symbol_gives_symbols():
    w, x = Weight("w", ROWS[0]), sym.Variable("x", (2,), "float64")
    total, _ = sym.scan(lambda h, row: (h + row * w * x, None), np.zeros(2), Tensor(ROWS))
    assert_allclose(sg.compile(sg.grad(total, w), target="numpy")(x=[1, 2]), ROWS.sum(0) * [1, 2])


def test_a_loop_finds_the_weight_behind_a_variable():
    w = Weight("w", ROWS[0])
    total, _ = sym.scan(lambda h, row: (h + row * w.variable, None), np.zeros(2), Tensor(ROWS))
    total.backward()
    assert_allclose(w.grad, ROWS.sum(0))

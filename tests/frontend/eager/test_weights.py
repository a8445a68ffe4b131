import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import symgrad as sg
from symgrad import Tensor, sym
from symgrad.eager.weights import Weight

W = np.array([[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]], np.float32)


def test_a_weight_and_compiled_functions_share_one_value(compile_):
    w, x = Weight("w", W), sym.Variable("x", (3,))
    y = sym.dense(x, w, use_bias=False)
    step = compile_(y, updates={w: w - sg.grad(y, w)})
    step(x=[1, 1, 1])
    assert_array_equal(w * 1, W - 1)
    w.data = 2
    assert_array_equal(step.params[w], np.full((2, 3), 2))
    assert_array_equal(step(x=[1, 1, 1]), [6, 6])


def test_what_was_computed_from_weights_follows_them_into_a_graph(compile_):
    w, x = Weight("w", W), sym.Variable("x", (3,))
    y = x @ (w * Tensor(np.float32(2))).T.reshape(3, 2) + sym.sum(w**2)
    f = compile_([y, sg.grad(y, w)])
    w.data += 1
    value, gradient = f(x=[1, 0, 0])
    assert_allclose(value, 2 * (W + 1)[:, 0] + ((W + 1) ** 2).sum())
    assert_allclose(gradient, np.array([2, 0, 0]) + 4 * (W + 1))


def test_any_other_tensor_is_a_constant():
    t, x = Tensor(W), sym.Variable("x", (2, 3), "float64")
    with sg.no_grad():
        cut = Weight("w", W) * 1
    f = sg.compile(t * x + x * cut, target="numpy")
    t.data = 0
    assert not f.params
    assert_array_equal(f(x=np.ones((2, 3))), 2 * W.astype(float), strict=True)


def test_dropout_of_a_weight_draws_anew_in_a_graph():
    y = sym.dropout(Weight("w", np.ones(64)), training=True) + sym.Variable("x")
    f = sg.compile(y, target="numpy")
    assert not np.array_equal(f(x=0), f(x=0))


def test_trainable_is_need_grad():
    w = Weight("w", W, weight_decay=0.5)
    y = w * 2
    w.need_grad, w.weight_decay = False, 0.25
    y.backward()
    assert not (w.trainable or w.grad.any())
    with pytest.raises(sg.InputError, match="weight_decay of 'w'"):
        w.weight_decay = -1
    twin = copy.deepcopy(w)
    twin.data = 0
    assert (twin.name, twin.trainable, twin.weight_decay) == ("w", False, 0.25)
    assert_array_equal(w, W)

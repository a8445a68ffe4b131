import numpy as np
import pytest
from numpy.testing import assert_array_equal

import symgrad as sg
from symgrad import Tensor, nn, sym
from symgrad.testing import check_backward

X = np.array([[0.1, -0.2, 0.3], [0.4, 0.5, -0.6]])
G = np.array([[1.0, -0.5, 0.7], [0.9, 0.6, -0.8]])


def too_steep(x, where=1.0):
    """`x * x`, with a gradient that is a tenth too large at `where`."""
    return x * x + (x * x - sym.block_grad(x * x)) * (0.1 * where)


def test_b79_forms_of_inputs_and_outputs():
    check_backward(sym.tanh, X, G)
    check_backward(lambda a, b: (a * b, sym.tanh(a)), (X, G), [G, None])
    check_backward(lambda a: (too_steep(a), a * a), X, [None, G])
    check_backward(lambda a: sym.sum(a * a), X, None)
    for y_grad in None, [G, G], G[0]:
        with pytest.raises(ValueError, match="y_grad"):
            check_backward(sym.tanh, X, y_grad)
    with pytest.raises(TypeError, match="must return a tensor"):
        check_backward(lambda a: np.tanh(a.data), X, G)


def test_b79_b80_parameters_are_checked_and_left_as_they_were():
    w = Tensor(G, need_grad=True)
    w.grad = 3
    x = X.copy()
    check_backward(lambda a: a * w, x, G, params=[w])
    check_backward(lambda a: a * too_steep(w), x, G)
    with pytest.raises(AssertionError, match="parameter 0"):
        check_backward(lambda a: a * too_steep(w), x, G, params=[w])
    assert_array_equal(w, G)
    assert_array_equal(x, X)
    assert (w.grad == 3).all()


@pytest.mark.parametrize("element", range(6))
def test_b80_one_wrong_element_never_hides(element):
    where = np.eye(6)[element].reshape(2, 3)
    for _ in range(5):
        with pytest.raises(AssertionError, match="central difference"):
            check_backward(lambda a: too_steep(a, where), X, G)


def test_b80_errors_pass_through_and_nan_fails():
    with pytest.raises(ValueError, match="singular"):
        check_backward(sym.det, np.ones((2, 2)), None)
    with pytest.raises(AssertionError, match="nan"):
        check_backward(sym.log, X, G)


def test_b81_no_grads():
    check_backward(lambda a, b: a * too_steep(b), (X, G), G, no_grads=[False, True])
    check_backward(lambda a, b: a * b, (X, np.arange(3)), G)
    with pytest.raises(ValueError, match="1 flags for 2 inputs"):
        check_backward(sym.add, (X, G), G, no_grads=[False])
    with pytest.raises(ValueError, match="nothing was checked"):
        check_backward(sym.tanh, X, G, no_grads=[True])


@pytest.mark.parametrize("dtype", ["d", np.float64])
def test_b81_b82_halves_are_judged_against_doubles(dtype):
    x, w = np.asfortranarray(X, np.float16), Tensor(G.astype(np.float16), need_grad=True)
    y_grad = np.repeat(G, 2, axis=1).astype(np.float16)[:, ::2]
    seen = set()

    def func(a):
        seen.add((a.dtype, w.dtype))
        return a * w

    check_backward(func, x, y_grad, [w], dtype=dtype, atol=1e-3, rtol=1e-3)
    assert seen == {("float16", "float16"), ("float64", "float64")} and w.dtype == "float16"
    with pytest.raises(ValueError, match="must be a float"):
        check_backward(func, x, y_grad, dtype="int32")
    with pytest.raises(ValueError, match="lost in rounding"):
        check_backward(func, x + 99, y_grad)


def test_b82_gradient_nodes_are_checked_like_any_other():
    check_backward(lambda a, g: sg.grad(sym.tanh(a), a, g), (X, G), G)


def test_b74_references():
    def forward(a, absent, scale):
        assert absent is None
        a *= scale  # on a copy
        return a

    def func(a, absent, scale):
        return a * scale

    def backward(a, absent, scale, g):
        return g * scale, None, np.sum(g * a)

    inputs = X, None, np.array(2.0)
    check_backward(func, inputs, G, forward=forward, backward=backward)
    with pytest.raises(AssertionError, match="output 0"):
        check_backward(func, inputs, G, forward=lambda a, *_: a)
    with pytest.raises(AssertionError, match="the gradient of input 0"):
        check_backward(func, inputs, G, backward=lambda *_: [G, None, None])
    with pytest.raises(ValueError, match="1 gradients for 3 inputs"):
        check_backward(func, inputs, G, backward=lambda *_: G)


def test_b74_a_reference_stands_for_the_differences():
    check_backward(too_steep, X, G, backward=lambda a, g: 2.2 * a * g)
    with pytest.raises(AssertionError, match="central difference"):
        check_backward(too_steep, X, G, backward=lambda a, g: None)


def test_b76_a_recorded_graph():
    x, w, b = (Tensor(a.astype("f"), need_grad=True) for a in (X, G, G[0, :2]))
    with sg.auto_forward(False):
        losses = sym.softmax_cross_entropy(sym.dense(x, w, b), np.array([1, 0]), reduction="none")
        loss = sym.mean(losses)
        wrong = sym.sum(too_steep(w))
    loss.forward()
    value = float(loss)
    x.grad = w.grad = b.grad = 9
    check_backward(lambda: loss, (), None, [x, w, b], eps=1e-3, atol=1e-2)
    assert float(loss) == value and (w.grad == 9).all()
    with pytest.raises(AssertionError):
        check_backward(lambda: wrong, (), None, [w], eps=1e-3, atol=1e-2)
    with pytest.raises(ValueError, match="leave out dtype"):
        check_backward(lambda: loss, (), None, [w], dtype="d")


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.Sequential(nn.Dense(3, base_axis=1), nn.BatchNorm()),
        pytest.param(lambda: nn.LSTM(2), marks=pytest.mark.exhaustive),
    ],
)
def test_b79_b81_a_float32_layer_against_doubles(make):
    layer, x = make(), np.random.randn(4, 2, 3).astype("f")
    outputs = layer(Tensor(x))
    heads = [np.random.randn(*y.shape) for y in (outputs if type(outputs) is tuple else [outputs])]
    check_backward(layer, x, heads, layer.parameters(), dtype="d")


def test_draws_and_state_are_the_same_in_every_evaluation():
    mean, count = Tensor(np.zeros(3)), Tensor([0])

    def func(a):
        return sym.dropout(sym.mean_subtraction(a, mean, count, training=True), training=True)

    check_backward(func, X, G)
    assert int(count) == 0 and not mean.data.any()


@pytest.mark.parametrize("func", [sym.relu, sym.floor, lambda a: sym.maximum(a, a[::-1])])
def test_b87_a_kink_needs_no_retry(func):
    for offset in 0.0, 1e-4, -3e-4:
        for _ in range(5):
            check_backward(func, np.full((2, 3), offset), G)
    with pytest.raises(AssertionError):
        check_backward(lambda a: too_steep(func(a) + a + 1), np.zeros((2, 3)), G)

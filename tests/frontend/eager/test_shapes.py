"""What tensors compiled for one shape must be right for all the others that it goes on to serve."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import symgrad as sg
from symgrad import sym

CALLS = {
    "slices": lambda x: x[x.shape[0] // 2 :, 1:, : x.shape[2] - 1],
    "reshape": lambda x: sym.sum(sym.tanh(x.reshape((x.shape[1], -1))), 0),
    "moments": lambda x: sym.var(x, (0, 2)) + sym.mean(x, (0, 2)),
    "pad": lambda x: sym.pad(x, ((0, x.shape[1]), (x.shape[0], 0), (1, 5))),
    "concatenate": lambda x: sym.concatenate(x, x[:, ::2], axis=1),
    "roll": lambda x: sym.roll(x, x.shape[0], 2),
    "matmul": lambda x: x @ sym.swapaxes(x, 1, 2),
    "softmax": lambda x: sym.softmax(x, 1),
    "layer_norm": lambda x: sym.layer_norm(x),
    "attention": lambda x: sym.attention(x, x * 2, x + 1),
    "convolution": lambda x: sym.conv2d(x[:, None], x[:2, None, :2, :2], strides=2),
    "pooling": lambda x: sym.max_pool2d(x[None], 2, 2),
    "sort": lambda x: sym.cumsum(sym.sort(x, axis=1), 2),
    "triangle": lambda x: sym.tril(x),
    "scan": lambda x: sym.scan(lambda s, row: (sym.tanh(s + row),) * 2, x[0], x)[1],
}
SHAPES = [
    (6, 6, 6),
    (5, 7, 9),
    (9, 5, 12),
    (2, 33, 17),
    (40, 8, 8),
    (3, 70, 5),
    (12, 6, 3),
    (7, 7, 20),
]
_QUICK = ("slices", "moments")


@pytest.mark.parametrize(
    "name", [n if n in _QUICK else pytest.param(n, marks=pytest.mark.exhaustive) for n in CALLS]
)
def test_values_and_gradients_at_shape_after_shape(name):
    for shape in SHAPES:
        array, symbol = np.random.randn(*shape), sym.Variable("x", shape, "float64")
        y = CALLS[name](symbol)
        outputs = [y, sg.grad(sym.sum(sym.sin(y)), symbol)]
        value, gradient = sg.compile(outputs, [symbol], target="numpy")(array)
        x = sg.Tensor(array, need_grad=True)
        sym.sin(result := CALLS[name](x)).backward()
        assert_allclose(result.data, value, rtol=1e-9, atol=1e-11)
        assert_allclose(x.grad, gradient, rtol=1e-9, atol=1e-10)

"""Ways in which an eager gradient could be wrong without an error."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import symgrad as sg
from symgrad import Tensor, nn, sym
from symgrad.eager import accumulation, gradients

X = np.array([[0.0, 1], [2, 0], [3, 4]])
W = np.array([1.0, 2])


def by_scan(fn):
    return lambda rows: sym.scan(lambda _, row: (None, fn(row)), None, rows)[1]


@pytest.mark.parametrize("mapped", [sg.vmap, by_scan])
def test_captured_tensors_depend_on_each_other(mapped):
    w = Tensor(W, need_grad=True)
    u = sym.exp(w)
    rows = mapped(lambda row: sg.grad(sym.sum(row * u) + sym.sum(w * w), w))(Tensor(X))
    assert_allclose(rows, X * np.exp(W) + 2 * W)
    assert_allclose(sg.grad(sym.sum(rows), w), X.sum(axis=0) * np.exp(W) + 6)


def test_every_transform_sees_through_captured_tensors():
    w = Tensor(W, need_grad=True)
    u = sym.exp(w).reshape(2, 1)
    v = u * u

    def derivatives(row):
        y = sym.sum(row * (u + v)[:, 0])
        return *sg.grad(y, [w, u]), sg.jvp(y, w, W), sg.hessian(y, w)

    for_w, for_u, along, curvature = sg.vmap(derivatives)(Tensor(X))
    slope = X * (np.exp(W) + 2 * np.exp(2 * W))
    assert_allclose(for_w, slope)
    assert_allclose(for_u.data[..., 0], X * (1 + 2 * np.exp(W)))
    assert_allclose(along, slope @ W)
    assert_allclose(curvature, [np.diag(row) for row in X * (np.exp(W) + 4 * np.exp(2 * W))])


@pytest.mark.parametrize(
    ("model", "slope"),
    [
        (lambda t: t * np.exp(t), np.exp(W) * (1 + W)),
        (lambda t: t * np.maximum(W[::-1], t), [2, 4]),
        (lambda t: t * np.abs(-t), 2 * W),
        (lambda t: t * np.mean(t), [3, 3]),
        (lambda t: t[0] * np.dot(W, t), [6, 2]),
        (lambda t: np.linalg.norm(t) ** 2, 2 * W),
        (lambda t: np.concatenate([t, W, t], axis=None), [2, 2]),
    ],
)
def test_numpys_functions_differentiate(model, slope):
    t = Tensor(W, need_grad=True)
    sym.sum(model(t)).backward()
    assert_allclose(t.grad, slope)


@pytest.mark.parametrize("call", [np.spacing, np.add.reduce, lambda t: np.sum(t, where=W > 1)])
def test_or_else_they_refuse_a_tensor_that_needs_a_gradient(call):
    with pytest.raises(TypeError, match="would drop this tensor's gradient"):
        call(Tensor(W, need_grad=True) * 1)
    assert_array_equal(call(Tensor(W)), call(W), strict=True)


def test_numpys_tests_and_conversions_take_any_tensor():
    t = Tensor(W, need_grad=True)
    assert np.allclose(t, W) and np.array_equal(t, W) and np.isfinite(t).all()
    assert (np.argmax(t), np.shape(t), np.zeros_like(t).tolist()) == (1, (2,), [0, 0])
    assert np.asarray(t).tolist() == [1, 2]


@pytest.mark.parametrize(
    "view", [lambda t: t.data, np.asarray, np.from_dlpack, lambda t: t.reshape(2, 1).data]
)
@pytest.mark.parametrize("is_taken_first", [False, True])
def test_a_write_through_a_view_is_noticed(view, is_taken_first):
    w, batch = Tensor(W, need_grad=True), Tensor([3.0, 4.0])
    held = view(batch) if is_taken_first else None
    loss = sym.sum(w * batch)
    assert view(batch).sum() == 7  # reading is no write
    assert_array_equal(sg.grad(loss, w), [3, 4])
    (held if is_taken_first else view(batch))[:] = 9
    with pytest.raises(sg.GraphError, match="written to since it ran"):
        loss.backward()
    loss.forward()
    loss.backward()
    assert_array_equal(w.grad, [9, 9])


def test_a_write_to_a_result_or_a_borrowed_array_is_noticed():
    w, array = Tensor(W, need_grad=True), W.copy()
    y, z = sym.exp(w), w * Tensor.from_dlpack(array)
    y.data[0] = array[0] = 0
    for each in y, z:
        with pytest.raises(sg.GraphError, match="written to since it ran"):
            each.backward()


def test_integers_have_no_gradient():
    whole = Tensor([1, 2])
    for ask in (
        lambda: Tensor([1, 2], need_grad=True),
        lambda: Tensor.zeros(2, "bool", need_grad=True),
        lambda: whole.apply(need_grad=True),
        lambda: whole.unlinked(True),
        lambda: nn.Weight("w", [1, 2]),
        lambda: sg.grad(sym.sum(whole * 0.5), whole),
    ):
        with pytest.raises(sg.InputError, match="only floats have gradients"):
            ask()


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_gradients_are_summed_in_float32(dtype):
    w = Tensor.zeros(1, dtype, need_grad=True)
    y = w
    for _ in range(2559):
        y = y + w
    y.backward()
    assert float(w.grad[0]) == float(sg.grad(y, w)) == 2560


@pytest.mark.parametrize(
    "pick",
    [
        lambda w, i: w[i],
        lambda w, i: w[i : i + 2],
        lambda w, i: w[i, 1:],
        lambda w, i: w[[i, 0, i]],
        lambda w, i: sym.embedding(np.array([i, -1]), w, ignore_index=-1),
    ],
)
def test_many_gathers_make_one_dense_gradient(pick, monkeypatch):
    sums, add = [], accumulation.add_into
    for module in accumulation, gradients:
        monkeypatch.setattr(module, "add_into", lambda *a: sums.append(add(*a)))
    array = np.random.normal(size=(40, 3))

    def loss(w):
        h = w * 2
        return sum(sym.sum(pick(h, i) ** 2) * i for i in range(20)) + sym.sum(h)

    w, x = Tensor(array, need_grad=True), sym.Variable("x", array.shape, "float64")
    slope, y = sg.grad(loss(x), x), loss(w)
    expected, curvature = sg.compile([slope, sg.grad(slope, x)], target="numpy")(x=array)
    y.backward()
    assert len(sums) == 1
    assert_allclose(w.grad, expected)
    assert_allclose(sg.grad(y, w), expected)
    assert_allclose(sg.grad(sg.grad(y, w), w), curvature)


@pytest.mark.parametrize("clear_buffer", [False, True])
def test_a_mask_that_has_changed_is_not_used_again(clear_buffer):
    x = Tensor([1.0, -2, 3])
    y = sym.sum((x * 2)[x * 3 > 0])
    x.data = [2, -1, 5]
    y.forward(clear_buffer)
    assert float(y) == 14
    x.data = [-1, 2, 3]
    with pytest.raises(sg.GraphError, match=r"bool\[3\] that decided this shape has changed"):
        y.forward(clear_buffer)

import gc
import tracemalloc
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import symgrad as sg
from symgrad import Tensor, sym
from symgrad.runtime import native

A = np.array([[0.1, -0.2, 0.3], [0.4, 0.5, -0.6]], np.float32)


def leaf(array=A):
    return Tensor(array, need_grad=True)


def test_b59_seeds_broadcast_and_the_graph_stays_usable(mode):
    x = leaf()
    y = x * x
    y.forward()
    for seed in 1, 2.5, np.arange(6).reshape(2, 3), Tensor(A):
        x.zero_grad()
        y.backward(seed)
        assert_allclose(x.grad, 2 * A * np.asarray(seed), 1e-6)
    with pytest.raises(sg.InputError, match="'grad' has shape"):
        y.backward(np.ones(2))
    with pytest.raises(sg.GraphError, match="bool has no gradient"):
        (x > 0).backward()


def test_b60_leaves_add_up_and_intermediates_start_afresh():
    x = leaf()
    x.grad = 10
    view = x.grad
    h = x * 2
    y = h * 3 + h
    for calls in 1, 2:
        y.backward()
        assert_array_equal(view, np.full((2, 3), 10 + 8 * calls))
        assert_array_equal(h.grad, np.full((2, 3), 4))
        assert_array_equal(y.grad, np.ones((2, 3)))


def test_b61_a_node_runs_on_its_own(mode):
    a, b = leaf(), leaf(2 * A)
    y = a * b
    node = y.parent
    node.forward([a, b], [y])
    assert_allclose(y, 2 * A * A)
    y.grad, a.grad, b.grad = 3, np.nan, 1
    node.backward([a, b], [y], accum=[False, True])
    assert_allclose(a.grad, 6 * A, 1e-6)
    assert_allclose(b.grad, 1 + 3 * A, 1e-6)

    other = Tensor.zeros((2, 3))
    node.forward([a, a], [other])
    assert_allclose(other, A * A)
    with pytest.raises(sg.InputError, match="the inputs must be"):
        node.forward([a, Tensor.zeros(3)], [y])
    with pytest.raises(sg.InputError, match="1 flags for 2 inputs"):
        node.backward(accum=[True])


def test_b62_need_grad_is_read_by_backward():
    a, b = Tensor(A), leaf()
    h = a * 2
    y = h + b
    assert y.need_grad and not h.need_grad
    a.need_grad, b.need_grad, b.grad = True, False, 5
    assert h.need_grad
    y.backward()
    assert (a.grad == 2).all() and (b.grad == 5).all()
    h.need_grad, b.need_grad = False, True
    y.backward()
    assert (a.grad == 2).all() and (b.grad == 6).all()
    b.need_grad = False
    assert not y.need_grad
    y.backward()
    assert (b.grad == 6).all()


def test_b63_no_grad_records_a_graph_that_needs_no_gradient(mode):
    x, w = Tensor(A), leaf()
    outside = sym.tanh(sym.dense(x, w * 2) + 1)
    with sg.no_grad():
        inside = sym.tanh(sym.dense(x, w * 2) + 1)
    nodes = []
    inside.visit(nodes.append)
    assert len(nodes) == 4 and w.need_grad
    assert not any(t.need_grad for node in nodes for t in (*node.inputs, *node.outputs))
    for _ in range(2):
        outside.forward()
        inside.forward(clear_buffer=True)
        assert_array_equal(inside, outside)
        w.data += 1


def test_no_grad_frees_what_the_user_lets_go_of():
    with sg.no_grad():
        kept = leaf() * 2
        dropped = kept + 1
        memory = weakref.ref(dropped.data.base)
        y = dropped * 2
        del dropped
    assert memory() is None and not kept.clear_called
    assert_array_equal(y.parent.inputs[0], A * 2 + 1)


def test_b64_b83_grad_gives_tensors_and_changes_no_gradient(mode):
    x = leaf()
    x.grad = 7
    h = x * 3
    y = h * h
    for _ in range(2):
        of_x, of_h = sg.grad([y], [x, h], [np.full((2, 3), 2.0)])
        if not mode:
            of_x.forward()
        assert_allclose(of_x, 36 * A, 1e-6)
        assert_allclose(of_h, 12 * A, 1e-6)
    assert (x.grad == 7).all() and not h.grad.any()


def test_grad_of_what_is_unused():
    x, other = leaf(), leaf()
    with pytest.raises(sg.GraphError, match="do not depend on tensor 1"):
        sg.grad(x * 2, [x, other])
    assert not sg.grad(x * 2, other, allow_unused=True).data.any()
    with sg.no_grad():
        cut = x * 2
    with pytest.raises(sg.GraphError, match="need_grad is off"):
        sg.grad(cut, x)


def test_b82_gradients_have_gradients():
    x = leaf(A.astype(float))
    slope = sg.grad(sym.tanh(x).reshape(6), x)
    bend = sg.grad(slope, x)
    t = np.tanh(x)
    assert_allclose(bend, -2 * t * (1 - t**2))
    bend.backward()
    assert_allclose(x.grad, (1 - t**2) * (6 * t**2 - 2))


def test_b65_reshape_is_a_view_of_data_and_gradient():
    x = leaf()
    h = sym.copy(x)
    view = h.reshape((3, 2))
    sym.copy(view).backward()
    assert (view.grad == 1).all() and (h.grad == 1).all() and (x.grad == 1).all()
    h.data, h.grad = 2, 1.5
    assert_array_equal(view.data, np.full((3, 2), 2))
    assert_array_equal(view.grad, np.full((3, 2), 1.5))

    flat = x.reshape(-1)
    (flat * np.arange(6) + sym.sum(x)).backward()
    assert_array_equal(flat.grad, 1 + np.arange(6) + 6)
    assert_array_equal(sg.grad(flat * np.arange(6), flat), np.arange(6))


@pytest.mark.parametrize("need_grad", [True, False])
def test_b66_an_unlinked_reshape(need_grad):
    h = Tensor(A, need_grad) * 2
    view = h.reshape((6,), unlink=True)
    assert view.parent is None and view.need_grad is need_grad
    view.need_grad = not need_grad
    assert h.need_grad is need_grad and np.shares_memory(view.data, h.data)


def test_b67_an_unlinked_tensor_shares_data_and_gradient():
    x = leaf()
    h = x * 2
    u = h.unlinked()
    assert u.parent is None and type(u) is Tensor and np.shares_memory(u.data, h.data)
    h.grad = 1
    u.backward(2)
    (u * 4).backward()
    assert (h.grad == 7).all() and not x.grad.any()
    h.backward(None)
    assert (x.grad == 14).all()


def test_a_blocked_path_is_a_structural_zero():
    x = leaf()
    (sym.block_grad(sym.sqrt(x)) + x).backward()
    assert (x.grad == 1).all()


def test_a_mask_passes_no_gradient_and_an_operator_without_one_says_so():
    x = leaf()
    ((x > 0) * x).backward()
    assert_array_equal(x.grad, A > 0)
    with pytest.raises(sg.GraphError, match="image_augmentation has no gradient"):
        sym.image_augmentation(x.reshape(1, 2, 3)).backward()


def test_a_value_that_was_overwritten_is_not_differentiated():
    x, w = leaf(), leaf()
    product, total = x * w, x + w
    w.data = 0
    total.backward()  # which reads neither
    with pytest.raises(sg.GraphError, match=r"(?s)written to since it ran.*x \* w"):
        product.backward()
    assert (x.grad == 1).all()
    product.forward()
    product.backward()
    assert_allclose(w.grad, 1 + A)


def test_a_backward_that_fails_leaves_the_leaves_alone():
    singular, other = leaf(np.ones((2, 2))), leaf(1.0)
    with pytest.raises(ValueError, match="singular"):
        (sym.det(singular) + other).backward()
    assert not other.grad.any()


def test_jvp_jacobian_and_hessian():
    x = leaf(np.array([1.0, 2.0]))
    y = x * x * x
    total = sym.sum(y)
    with sg.no_grad():
        assert_allclose(sg.jvp(y, x, np.array([1.0, -1.0])), [3, -12])
        assert_allclose(sg.jacobian(y, x), np.diag([3, 12]))
        assert_allclose(sg.hessian(total, x), np.diag([6, 12]))
        with pytest.raises(sg.GraphError, match="need_grad is off"):
            sg.jacobian(x * x, x)


def training_step(weights, batch, rate):
    x, labels = np.ones((batch, 3), np.float32), np.zeros(batch, np.int64)
    loss = sym.softmax_cross_entropy(sym.relu(sym.dense(x, weights)) * rate, labels)
    weights.zero_grad()
    loss.backward()
    weights.data -= rate * weights.grad
    return float(loss)


def test_b92_a_loop_compiles_once_and_does_not_grow(steps_built):
    w = leaf()
    first = training_step(w, 5, 0.5)
    assert steps_built
    steps_built.clear()
    nodes = sg.graph_stats()
    tracemalloc.start()
    try:
        sizes = []
        for step in range(200):
            last = training_step(w, 5, 0.5 + step / 1000)
            if step in (50, 199):
                gc.collect()  # which also empties Python's own free lists
                sizes.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    assert last < first and not steps_built and sg.graph_stats() == nodes
    assert sizes[1] - sizes[0] < 2000


def test_new_batch_sizes_and_rates_soon_need_no_new_code(monkeypatch):
    w = leaf()
    for batch in range(1, 8):
        training_step(w, batch, 1 / batch)
    linked, link = [], native.Library.__init__
    monkeypatch.setattr(native.Library, "__init__", lambda *a: linked.append(a) or link(*a))
    for batch in 9, 16, 23, 40, 57:
        training_step(w, batch, 1 / batch)
    assert not linked


def test_graphs_of_any_length_share_their_compiled_steps(steps_built):
    def unrolled(length):
        h = w = leaf()
        for _ in range(length):
            h = sym.tanh(h * w)
        h.backward()

    unrolled(2)
    steps_built.clear()
    for length in range(3, 9):
        unrolled(length)
    assert not steps_built

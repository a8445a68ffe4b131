"""State, random draws, freed buffers and recomputation."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import symgrad as sg
from symgrad import Tensor, sym

DATA = np.random.default_rng(0).normal(size=(4, 3)).astype(np.float32)


def test_b51_forward_clears_intermediates(mode):
    x = Tensor(DATA, need_grad=True)
    shifted = x + 1
    read = shifted + 2
    kept = (read * x).apply(persistent=True)
    y = kept + 1
    y.forward(clear_no_need_grad=True)
    assert [t.clear_called for t in (x, shifted, read, kept, y)] == [0, 1, 0, 0, 0]
    y.forward(clear_buffer=True)
    assert [t.clear_called for t in (x, shifted, read, kept, y)] == [0, 1, 1, 0, 0]
    y.backward()  # which computes again what it needs
    assert_allclose(x.grad, 2 * DATA + 3, 1e-5)


def test_b51_backward_clears_data_and_gradients():
    x = Tensor(DATA, need_grad=True)
    freed = x + 1
    kept = (freed * x).apply(persistent=True)
    y = kept + 1
    for calls in 1, 2:
        y.backward(clear_buffer=True)
        assert freed.clear_called and freed.grad_clear_called
        assert not any(t.clear_called or t.grad_clear_called for t in (x, kept, y))
        assert (kept.grad == 1).all()
        assert_allclose(x.grad, calls * (2 * DATA + 1), 1e-5)


def test_a_freed_value_is_not_recomputed_from_other_inputs():
    x = Tensor(DATA)
    y = x + 1
    y.clear()
    x.data = 0
    with pytest.raises(sg.GraphError, match="written to since it ran"):
        np.asarray(y)


def test_b68_moving_statistics_change_once_a_forward(mode):
    x = Tensor(DATA, need_grad=True)
    mean, variance = Tensor(np.zeros(3, "f"), True), Tensor(np.ones(3, "f"), True)
    view = mean.data
    y = sym.batch_norm(x, None, None, mean, variance, training=True)
    for _ in range(5 - mode):
        y.forward()
        y.backward(DATA)
    assert_allclose(view, (1 - 0.9**5) * DATA.mean(0), 1e-5)
    assert_allclose(variance, 0.9**5 + (1 - 0.9**5) * DATA.var(0, ddof=1), 1e-5)
    assert not mean.grad.any() and not variance.grad.any()
    before = view.copy()
    sym.batch_norm(x, None, None, mean, variance).forward()
    assert_array_equal(mean, before)


def test_b68_the_gradient_sees_the_count_that_its_forward_began_with():
    x = Tensor(DATA, need_grad=True)
    mean, count = Tensor.zeros(3), Tensor(np.array([1]))
    first = sym.mean_subtraction(x, mean, count, training=True)
    sym.mean_subtraction(x, mean, count, training=True)
    first.backward()
    assert int(count) == 3
    assert_allclose(x.grad, 1 - 1 / 2)


@pytest.mark.parametrize("seed", [-1, 313])
def test_b69_each_forward_draws_anew(seed):
    with sg.auto_forward(False):
        y = sym.randn(2, 0.5, shape=(10,), seed=seed)
    assert y.shape == (10,)
    draws = []
    for _ in range(1000):
        y.forward()
        draws.append(y.data.copy())
    assert len(np.unique(draws, axis=0)) == 1000
    assert abs(np.mean(draws) - 2) < 0.05 and abs(np.std(draws) - 0.5) < 0.05


def test_draws_follow_the_global_seed_and_backward_reuses_them():
    x = Tensor(np.ones((4, 30), "f"), need_grad=True)
    sg.seed(1)
    first, second = (sym.dropout(x, training=True) for _ in range(2))
    sg.seed(1)
    assert_array_equal(sym.dropout(x, training=True), first)
    assert not np.array_equal(first, second)
    first.backward()
    assert_array_equal(x.grad, first)
    assert len(first.parent.inputs) == 1


def inq(operator, data, weight):
    fixed = Tensor.zeros(weight.shape, "int32")
    options = {"inq_iterations": (0, 1, 9), "selection_algorithm": "random"}
    return lambda x, seed: operator(data(x), Tensor(weight), fixed, seed=seed, **options)


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.exhaustive)


REPLAYED = [
    ("dropout", lambda x, seed: sym.dropout(x, training=True, seed=seed)),
    ("assign", lambda x, seed: sym.assign(x, x + 1)),
    ("rand_uniform", lambda x, seed: sym.rand_uniform(shape=(9,), seed=seed)),
    ("inq_dense", inq(sym.inq_dense, lambda x: x, DATA)),
    slow("inq_conv", inq(sym.inq_conv, lambda x: x.reshape(1, 4, 3), DATA.reshape(1, 4, 3))),
    slow("randn", lambda x, seed: sym.randn(shape=(9,), seed=seed)),
    slow("randint", lambda x, seed: sym.randint(0, 99, (9,), seed)),
    slow("rand_gamma", lambda x, seed: sym.rand_gamma(shape=(9,), seed=seed)),
    slow("rand_binomial", lambda x, seed: sym.rand_binomial(50, shape=(9,), seed=seed)),
    slow("random_choice", lambda x, seed: sym.random_choice(x, abs(x), (9,), seed=seed)),
    slow("random_crop", lambda x, seed: sym.random_crop(x, (1,), seed=seed)),
    slow("random_flip", lambda x, seed: sym.random_flip(x, seed=seed)),
    slow("random_shift", lambda x, seed: sym.random_shift(x, (2,), seed=seed)),
    slow("random_erase", lambda x, seed: sym.random_erase(x.reshape(1, 1, 4, 3), 1, seed=seed)),
    slow("augmentation", lambda x, s: sym.image_augmentation(x.reshape(1, 4, 3), noise=1, seed=s)),
]


@pytest.mark.parametrize("seed", [-1, 313])
@pytest.mark.parametrize(("name", "build"), REPLAYED)
def test_b70_recomputation_draws_and_counts_nothing(name, build, seed):
    with sg.auto_forward(False):
        y = build(Tensor(DATA), seed).apply(recompute=True)
    for _ in range(2):
        y.forward()
        expected, operands = y.data.copy(), y.parent._operands
        left = [each.data.copy() for each in operands]
        y.clear()
        assert y.clear_called
        y.parent.recompute()
        assert not y.clear_called
        assert_array_equal(y, expected)
        for each, value in zip(operands, left, strict=True):
            assert_array_equal(each, value)


def test_a_flagged_intermediate_is_freed_by_forward_and_again_by_backward():
    x = Tensor(DATA, need_grad=True)
    h = (x + 1).apply(recompute=True)
    y = h * x
    y.forward()
    assert h.clear_called
    y.backward()
    assert h.clear_called
    assert_allclose(x.grad, 2 * DATA + 1, 1e-5)


def test_a_checkpoint_keeps_only_its_results_and_gives_the_same_gradients():
    def gradient(wrap):
        sg.seed(0)
        x, mean, inside = Tensor(DATA, need_grad=True), Tensor.zeros(3), []

        def block(h):
            inside.append(sym.batch_norm(h, moving_mean=mean, training=True))
            inside.append(sym.dropout(inside[-1], training=True))
            return inside[-1] * h

        between = wrap(block)(x)
        y = wrap(block)(between)
        freed = [each.clear_called for each in (*inside, between, y)]
        y.backward()
        assert freed == [each.clear_called for each in (*inside, between, y)]
        return freed, x.grad, mean.data

    plain, saving = gradient(lambda fn: fn), gradient(sg.checkpoint)
    assert saving[0] == [True] * 4 + [False] * 2
    assert_array_equal(saving[1], plain[1])
    assert_array_equal(saving[2], plain[2])

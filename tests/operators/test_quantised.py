"""Quantised layers from call to call. Applied to the identity, `inq_dense` shows its weight."""

import numpy as np
import pytest

import symgrad as sg
from symgrad import optim, sym
from tests.operators.tables.quantised import powers_of_two

TARGETS = pytest.mark.parametrize("target", ["llvm", "numpy"])


def inq(weight, **options):
    identity, w = np.eye(len(weight)), sym.Variable("w", init=weight)
    return sym.inq_dense(identity, w, use_bias=False, weight_layout="IO", name="q", **options)


@TARGETS
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_quantiser_is_exact_at_every_boundary(dtype, target):
    steps = np.outer(2.0 ** np.arange(-70, 3), [1, 1.5, -1, -1.5, 0]).astype(dtype)
    near = np.hstack([np.nextafter(steps, 0 * steps), steps, np.nextafter(steps, 2 * steps)])
    y = inq(near, inq_iterations=(0,), num_bits=8)
    np.testing.assert_array_equal(sg.compile(y, target=target)(), powers_of_two(near, 8))


def test_weights_that_are_all_zero_stay_so():
    assert not sg.compile(inq(np.zeros((2, 2)), inq_iterations=(0,)))().any()


@TARGETS
def test_training_fixes_the_largest_weights_in_stages_and_restores_them(target):
    weight, g = np.random.normal(size=(2, 3, 7))
    y = inq(weight, inq_iterations=(1, 3, 5))
    step = sg.compile(y, updates=optim.SGD(0.1).updates(sym.sum(y * g)), target=target)
    fixed = np.zeros(weight.shape, bool)
    for call in range(7):
        if call in (1, 3):
            by_size = np.argsort(np.where(fixed, 1, -abs(weight)), None)
            fixed.flat[by_size[: (~fixed).sum() // 2]] = True
        fixed |= call == 5
        used = np.where(fixed, powers_of_two(weight, 4), weight)
        np.testing.assert_allclose(step(), used)
        np.testing.assert_array_equal(step.params["q_fixed"], fixed)
        weight = np.where(fixed, used, used - 0.1 * g)
    assert not np.allclose(step.params["w"], used)


def test_a_call_writes_the_weight_and_tosses_coins_for_the_mask():
    weight = np.random.normal(size=(50, 80))
    f = sg.compile(inq(weight, inq_iterations=(0, 1, 9), selection_algorithm="random"))
    for share in 0.5, 0.75, 0.75:
        used, fixed = f(), f.params["q_fixed"] > 0
        assert fixed.mean() == pytest.approx(share, abs=0.03)
        np.testing.assert_array_equal(f.params["w"], used)
        np.testing.assert_array_equal(used != weight, fixed)


def test_an_optimiser_finds_a_quantised_weight_inside_a_branch():
    y = sym.cond(sym.Variable("taken"), lambda: sym.sum(inq(np.ones((2, 2)))), lambda: 0.0)
    step = sg.compile(y, updates=optim.SGD(1).updates(y), target="numpy")
    assert [step(taken=True), step(taken=True)] == [4, 0]


@TARGETS
def test_binary_connect_stores_the_signs_and_passes_their_gradient_on(target):
    x = sym.constant(np.random.normal(size=(2, 2, 5)), "float64")
    first = np.random.normal(0, 3, (3, 2, 2))
    w, signs = sym.Variable("w", init=first), sym.Variable("signs", init=np.sign(first))
    y = sym.binary_connect_conv(x, w, use_bias=False, name="b")
    plain = sym.conv_nd(x, signs, use_bias=False)
    f = sg.compile([sg.grad(y**2, w), sg.grad(plain**2, signs)], target=target)
    np.testing.assert_allclose(*f())
    np.testing.assert_array_equal(f.params["b_binary_weight"], np.sign(first))

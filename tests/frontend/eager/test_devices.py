import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import symgrad as sg
from symgrad import Tensor, sym

A = np.random.default_rng(0).normal(size=(4, 3)).astype(np.float32)
GPU, OTHER = "cuda-sim:0", "cuda-sim:1"


def test_b57_blocks_operands_and_the_default_choose_the_device():
    x = Tensor(A)
    with sg.device(GPU):
        made, computed = Tensor(A), x + 1
        with sg.device("cpu"):
            assert (made + 1).device == "cpu"
    assert (x.device, made.device, computed.device) == ("cpu", GPU, GPU)
    assert ((x + 1).device, (computed + 1).device) == ("cpu", GPU)
    sg.set_default_device(GPU)
    try:
        assert (Tensor(A).device, (x + 1).device) == (GPU, GPU)
    finally:
        sg.set_default_device("cpu")
    assert_array_equal(computed, A + 1)


@pytest.mark.parametrize("name", ["gpu", "llvm", "cuda:x", 0, None])
def test_an_unknown_device_is_an_error(name):
    for choose in sg.device, sg.set_default_device, Tensor(A).to:
        with pytest.raises(sg.InputError):
            choose(name)


def test_b84_the_same_leaves_serve_both_devices():
    x, row = Tensor(A, need_grad=True), Tensor(A[0], need_grad=True)
    results = []
    for name in GPU, "cpu":
        x.zero_grad()
        row.zero_grad()
        with sg.device(name):
            h = x * row
            y = sym.sum(sym.tanh(h) + x)
        y.backward()
        assert y.device == name
        results.append(np.concatenate([y, h.grad, x.grad, row.grad, sg.grad(y, h)], axis=None))
    assert_allclose(*results, rtol=1e-3, atol=1e-4)


def test_b82_b84_moving():
    x = Tensor(np.asfortranarray(A)[::-1], need_grad=True)
    x.grad = 1
    assert x.to("cpu") is x and x.to(GPU).to(GPU) is x and x.device == GPU
    (x + 1).backward(A.T.copy().T)
    x.data += 1
    assert_array_equal(x + 1, A[::-1] + 1 + 1)
    assert_array_equal(x.to("cpu").grad, 1 + A)


@pytest.mark.parametrize("target", ["llvm", GPU])
def test_a_compiled_function_takes_tensors_from_any_device(target):
    f = sg.compile(sym.Variable("x", (4, 3)) + 1, target=target)
    for x in Tensor(A), Tensor(A - 1).to(GPU) + 1:
        assert_allclose(np.asarray(f(x=x)), A + 1, 1e-6)
    assert_array_equal(Tensor(f(x=A)), A + 1)


def test_state_changes_on_a_device():
    with sg.device(GPU):
        total = Tensor(A)
        sym.assign(total, total + 1)
    assert_array_equal(total, A + 1)
    with pytest.raises(ValueError, match="read-only"):
        np.asarray(total)[...] = 0


@pytest.mark.parametrize(
    ("first", "second"), [("cpu", "cpu"), (GPU, GPU), (GPU, OTHER), ("cpu", GPU)]
)
def test_b85_copy_from(first, second):
    source, destination = Tensor(A).to(first) + 1, Tensor.zeros((4, 3)).to(second)
    destination.copy_from(source)
    source.data = 0
    assert destination.device == second
    assert_array_equal(destination + 1, A + 1 + 1)
    assert_array_equal(destination.data, A + 1)
    for wrong in Tensor(A.T), Tensor(A.astype(float)):
        with pytest.raises(sg.InputError, match="cannot copy"):
            destination.copy_from(wrong)

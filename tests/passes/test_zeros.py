"""Zeros that appear only as a gradient is expanded are as structural as the others."""

import numpy as np

import symgrad as sg
from symgrad import sym
from tests.plans import plan_of


def test_no_product_of_a_third_derivative_has_a_zero_factor():
    x, w, v = (sym.Variable(name, (32, 32), "float32") for name in "xwv")
    slope = sg.grad(sym.sum(sym.tanh(sym.tanh(x @ w) @ v) @ w), x)
    loss = sym.sum(sym.square(sg.grad(sym.sum(slope), x)))
    statements = [
        s for launch in plan_of(sg.grad(loss, [w, v])).launches for s in launch.statements
    ]
    factors = [buffer for s in statements if s.is_matmul for buffer, _ in s.reads]
    constants = [b.source.attrs["array"] for b in factors if b.source and "array" in b.source.attrs]
    assert factors and all(each.any() for each in constants)


def test_a_linear_maps_curvature_is_zero_whatever_its_weights(target):
    x, w = (sym.Variable(name, (3, 3), "float32") for name in "xw")
    curvature = sg.grad(sym.sum(sg.grad(sym.sum(x @ w @ w), x)), x)
    got = sg.compile(curvature, [x, w], target=target)(np.ones((3, 3)), np.full((3, 3), np.inf))
    np.testing.assert_array_equal(got, np.zeros((3, 3)))


def test_the_gradient_for_a_seed_of_zeros_is_still_there(target):
    x, w = sym.Variable("x", (2, 3), "float64"), sym.Variable("w", (3, 4), "float64")
    seed = sym.zeros((2, 4), "float64") + 0
    pushed = sg.grad(sg.grad(x @ w, x, seed), seed, x)
    arrays = np.random.rand(2, 3), np.random.rand(3, 4)
    np.testing.assert_allclose(sg.compile(pushed, [x, w], target=target)(*arrays), np.dot(*arrays))

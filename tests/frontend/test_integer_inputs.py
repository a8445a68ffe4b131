"""A derivative for an integer input is right or refused."""

import numpy as np
import pytest

import symgrad as sg
from symgrad import sym


def second(y, x):
    return sg.grad(sym.sum(sg.grad(y, x)), x)


def looped(x):
    return sym.scan(lambda total, row: (total * 0.5 + row * row * 0.25, None), 0.0, x)[0]


@pytest.mark.parametrize(
    ("function", "derivative"),
    [
        (lambda x: x**2 / 4, sg.grad),
        (lambda x: sym.exp(x[0]) * x, sg.grad),
        (lambda x: sym.cast(x, "float64") ** 2, sg.grad),
        (looped, sg.grad),
        (looped, sg.jacobian),
        (sym.sin, sg.hessian),
        (lambda x: x * x, sg.hessian),
        (looped, sg.hessian),
        (sym.var, sg.hessian),
    ],
)
def test_a_gradient_that_would_be_lost_is_refused(function, derivative, target):
    x = sym.Variable("x")
    f = sg.compile(derivative(sym.sum(function(x)), x), [x], target=target)
    assert f(np.array([1.0, 2, 3])).any()
    with pytest.raises(ValueError, match=r"integer input.*pass floats"):
        f(np.array([1, 2, 3]))


@pytest.mark.parametrize(
    ("function", "derivative"),
    [
        (sym.sin, sg.grad),
        (sym.sin, second),
        (lambda x: x * x, sg.grad),
        (lambda x: x * x * 0.25, sg.grad),
        (lambda x: sym.mean(x * x), sg.grad),
    ],
)
def test_one_that_is_not_lost_is_given(function, derivative):
    x = sym.Variable("x")
    f = sg.compile(derivative(sym.sum(function(x)), x), [x])
    np.testing.assert_allclose(f(np.array([1, 2, 3])), f(np.array([1.0, 2, 3])), rtol=1e-6)


def test_integers_that_are_made_from_floats_still_count_as_constants(target):
    x = sym.Variable("x", (3,), "float64")
    whole = sym.cast(x, "int64")
    y = sym.sum(x * (whole**2 / 4)) + looped(whole) + sym.exp(whole[0])
    assert sg.compile(sg.grad(y, x), [x], target=target)([1.5, 2.5, 3.5]).tolist() == [
        0.25,
        1,
        2.25,
    ]

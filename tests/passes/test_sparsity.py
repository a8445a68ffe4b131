"""A sparse Jacobian takes a pass for each colour, and has the bits that unit vectors give."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import symgrad as sg
from symgrad import sym
from symgrad.passes.control import jacobian

RNG = np.random.default_rng(0)
ENDS = np.arange(64), RNG.permutation(64)
WEIGHTS = RNG.standard_normal((2, 3))


def rosenbrock(x):
    return sym.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def springs(x):
    return sym.sum(sym.sum((x[ENDS[0]] - x[ENDS[1]]) ** 2, axis=1) ** 2)


def residuals(x):
    return sym.concatenate([x[1:] * x[:-1], -x], axis=0)


def blocks(x):
    a, b = sym.copy(x[:40]), sym.copy(x[40:])
    (aa, ab), (ba, bb), (none, zero) = sg.jacobian(
        [a * b[:40], b * b, sym.ones((3,), x.dtype)], [a, b]
    )
    return [aa, ab, ba, bb, none, zero]


CASES = {  # the shape of x, the derivative, and how many colours it takes
    "banded": ((70,), lambda x: sg.hessian(rosenbrock(x), x), 3),
    "periodic": ((66,), lambda x: sg.hessian(sym.sum((x * sym.roll(x, 1)) ** 2), x), 3),
    "grid": ((10, 9), lambda x: sg.jacobian(x[1:, 1:] * x[:-1, 1:] * x[1:, :-1], x), range(3, 6)),
    "indexed": ((64, 2), lambda x: sg.hessian(springs(x), x), range(6, 11)),
    "tall": ((64,), lambda x: sg.jacobian(residuals(x), x), 2),
    "rows of a matmul": ((32, 2), lambda x: sg.jacobian((x @ WEIGHTS) ** 2, x), 2),
    "blocks": ((90,), blocks, 2),
    "dense by a sum": ((64,), lambda x: sg.hessian(sym.sum(x * x) ** 2, x), None),
    "dense by a scan": ((64,), lambda x: sg.jacobian(sym.cumsum(x * x, axis=0), x), None),
    "indices from data": ((64,), lambda x: sg.jacobian(x * x[sym.argsort(x)], x), None),
}


@pytest.fixture
def counts(monkeypatch):
    """The number of colours of each Jacobian that is expanded."""
    found, colour = [], jacobian.colour

    def counting(*arguments):
        colouring = colour(*arguments)
        found.append(colouring and int(colouring.colours.max()))
        return colouring

    monkeypatch.setattr(jacobian, "colour", counting)
    return found


def value_of(derivative, array, target="numpy", shape=None):
    x = sym.Variable("x", shape or array.shape, array.dtype)
    results = derivative(x)
    return sg.compile(results if isinstance(results, list) else [results], [x], target=target)(
        array
    )


@pytest.mark.parametrize("name", CASES)
def test_colours_give_the_bits_of_unit_vectors(name, counts, monkeypatch):
    shape, derivative, colours = CASES[name]
    array = np.random.default_rng(1).standard_normal(shape)
    array.flat[[5, 20, 30]] = np.inf, np.nan, -0.0
    actual = value_of(derivative, array)
    assert counts[-1] in (colours if isinstance(colours, range) else [colours])
    monkeypatch.setattr(jacobian, "colour", lambda *_: None)
    for ours, dense in zip(actual, value_of(derivative, array), strict=True):
        assert_array_equal(ours, dense, strict=True)
        assert_array_equal(np.signbit(ours[ours == 0]), np.signbit(dense[dense == 0]))


@pytest.mark.parametrize(
    ("name", "target"),
    [
        pytest.param(x, t, marks=() if (x, t) == ("banded", "llvm") else pytest.mark.exhaustive)
        for x in CASES
        for t in ("llvm", "cuda-sim")
    ],
)
def test_targets_agree(name, target):
    shape, derivative, _ = CASES[name]
    array = np.random.default_rng(2).standard_normal(shape)
    pairs = zip(value_of(derivative, array, target), value_of(derivative, array), strict=True)
    for actual, expected in pairs:
        assert_allclose(actual, expected, rtol=1e-12, atol=1e-12)


def hessian_of(x):
    return sg.hessian(rosenbrock(x), x)


NESTED = {
    "grad": lambda x: sg.grad(sym.sum(sym.sin(hessian_of(x) / 1000)), x),
    "jvp": lambda x: sg.jvp(hessian_of(x), x, x * x),
    "vmap": lambda x: sg.vmap(hessian_of)(sym.stack([x, 2 * x], axis=0)),
    "scan": lambda x: sym.scan(lambda c, _: (hessian_of(c) @ x / 1e4, None), x, x[:2])[0],
    "complex": lambda x: sg.jacobian(sym.exp(1j * x[1:]) * x[:-1], x),
    "float16": lambda x: (lambda h: sg.jacobian(h[1:] * h[:-1], h))(sym.cast(x, "float16")),
}


@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=() if x == "vmap" else pytest.mark.exhaustive) for x in NESTED]
)
def test_under_other_transforms(name, counts, monkeypatch):
    array = np.random.default_rng(3).standard_normal(65)
    (actual,) = value_of(NESTED[name], array)
    assert any(counts) or name == "complex"
    monkeypatch.setattr(jacobian, "colour", lambda *_: None)
    assert_allclose(actual, *value_of(NESTED[name], array), rtol=1e-12, atol=1e-12)


@pytest.mark.exhaustive
def test_a_named_length_stays_open(counts):
    array = np.random.default_rng(4).standard_normal(70)
    (actual,) = value_of(hessian_of, array, "llvm", shape=("n",))
    assert not counts
    assert_allclose(actual, *value_of(hessian_of, array), rtol=1e-12)

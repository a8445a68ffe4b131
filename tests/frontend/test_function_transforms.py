"""`grad` and its kin on functions, composed with each other, with `jit`, `vmap` and loops."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

import symgrad as sg
import symgrad.numpy as snp
from symgrad import nn, sym
from tests.frontend.jitting import jit

X = np.array([0.5, 1.0, 2.0])


def cubes(x):
    return snp.sum(x**3)


def on_symbols(function):
    def call(x):
        variable = sym.Variable("x", x.shape, x.dtype)
        return sg.compile(function(variable), [variable], target="numpy")(x)

    return call


WAYS = {
    "arrays": lambda function: function,
    "tensors": pytest.param(
        lambda function: lambda x: function(sg.Tensor(x)).data, marks=pytest.mark.exhaustive
    ),
    "symbols": on_symbols,
    "jit": jit,
}
COMPOSITIONS = {
    "grad": (sg.grad(cubes), 3 * X**2),
    "grad of jit": (sg.grad(jit(cubes)), 3 * X**2),
    "grad of checkpoint": (sg.grad(sg.checkpoint(cubes)), 3 * X**2),
    "hessian": (sg.hessian(cubes), np.diag(6 * X)),
    "jacobian of grad of jit": (sg.jacobian(sg.grad(jit(cubes))), np.diag(6 * X)),
    "vmap of grad of grad": (sg.vmap(sg.grad(sg.grad(cubes))), 6 * X),
    "grad of vmap": (sg.grad(lambda x: sg.vmap(cubes)(x).sum()), 3 * X**2),
    "jvp of grad": (lambda x: sg.jvp(sg.grad(cubes), (x,), (x,))[1], 6 * X**2),
    "grad of fori_loop": (
        sg.grad(lambda x: sg.fori_loop(0, 3, lambda i, total: total + i * x[i] ** 2, 0.0)),
        2 * X * np.arange(3),
    ),
    "closure": (sg.grad(lambda x: sg.grad(lambda y: snp.sum(x * x) * y)(1.0)), 2 * X),
    "same value twice": (lambda x: sg.grad(lambda y: np.sum(x * y))(x), X),
}


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
@pytest.mark.parametrize(("function", "expected"), COMPOSITIONS.values(), ids=COMPOSITIONS)
def test_transforms_compose(function, expected, way):
    found = way(function)(X)
    assert type(found) is np.ndarray
    assert_allclose(found, expected, rtol=1e-12)


@pytest.mark.parametrize("wrap", [lambda f: f, jit])
def test_argnums_aux_and_pytrees(wrap):
    def f(params, n, x, *, shift):
        return snp.sum(params["w"] * x) * n + params["b"][0] + shift, {"x": x, "tag": "a"}

    params = {"w": X, "b": [2.0, 3.0]}
    (y, aux), (by_params, by_x) = wrap(sg.value_and_grad(f, (0, -1), has_aux=True))(
        params, 2, X, shift=1
    )
    assert y == 13.5 and aux["tag"] == "a" and type(aux["x"]) is np.ndarray
    assert by_params["b"] == [1, 0] and by_params["w"].tolist() == by_x.tolist() == [1, 2, 4]
    blocks, aux = wrap(sg.jacobian(lambda p: ({"y": p["w"] ** 2}, 7), has_aux=True))(params)
    assert aux == 7 and not blocks["y"]["b"][0].any()
    assert_allclose(blocks["y"]["w"], np.diag(2 * X))
    assert wrap(sg.hessian(lambda a, b: a * a * b, (0, 1)))(2.0, 3.0) == ((6, 4), (4, 0))


def test_outside_jit_python_may_branch_on_values():
    slope = sg.grad(lambda x: x * x if x > 0 else 0.0)
    assert (slope(3.0), slope(-3.0)) == (6, 0)
    with sg.no_grad():
        assert slope(3.0) == 6 and not slope(sg.Tensor(3.0)).need_grad


def test_a_model_gives_a_dict_and_a_closure_over_a_symbol_gives_a_symbol():
    model, x = nn.Dense(1, dtype="float64"), sym.Variable("x", (), "float64")
    grads = sg.grad(lambda m: sym.sum(m(X[None])))(model)
    assert grads["weight"].tolist() == [X.tolist()] and not model.params["weight"].grad.any()
    assert sg.compile(sg.grad(lambda y: x * y * y)(3.0), [x], target="numpy")(2.0) == 12


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sg.grad(cubes)(2), "write 1.0 for 1"),
        (lambda: sg.grad(snp.exp)(X), r"scalar result, not one of shape \(3,\)"),
        (lambda: sg.grad(lambda x: (x, x))(1.0), "has_aux=True"),
        (lambda: sg.grad(cubes, has_aux=True)(1.0), "must return a pair"),
        (lambda: sg.grad(cubes, 1)(X), "by argument 1, but 1 were passed"),
        (lambda: sg.grad(cubes, X), "argnums is a position"),
        (lambda: sg.grad(sg.Tensor(X)), "takes a function"),
        (lambda: sg.grad(lambda x: x * math.sin(x))(1.0), "drops its gradient"),
        (lambda: sg.grad(lambda x: np.asarray(2 * x).sum())(X), "drops its gradient"),
        (lambda: sg.jvp(cubes, X, X), "a tuple of its arguments"),
    ],
)
def test_misuse(call, message):
    with pytest.raises(TypeError, match=message):
        call()


def test_grad_of_tensors_takes_dicts():
    params = {"a": sg.Tensor(2.0, need_grad=True), "b": [sg.Tensor(3.0, need_grad=True)]}
    grads = sg.grad({"y": params["a"] * params["b"][0]}, params, {"y": 2.0})
    assert (float(grads["a"]), float(grads["b"][0])) == (6, 4)


def test_vmap_takes_pytrees_of_axes_and_keywords():
    def f(p, *, shift):
        return {"u": p["w"] * p["x"] + shift, "v": p["w"]}

    found = sg.vmap(f, ({"w": None, "x": 0},), {"u": 1, "v": 0})({"w": X, "x": X[:2]}, shift=X[:2])
    assert_allclose(found["u"], np.outer(X + 1, X[:2]))
    assert found["v"].shape == (2, 3)


def test_fori_loop():
    def power(x, start, stop):
        return sg.fori_loop(start, stop, lambda i, c: {"y": c["y"] * x * i}, {"y": x})["y"]

    x = X.astype("float32")
    for function in power, jit(power):
        assert function(x, 2, 4).dtype == "float32"
        assert function(x, 2, 4).tolist() == (6 * X**3).tolist()
        assert function(x, 4, 2).tolist() == X.tolist()
    total = jit(
        lambda v: sg.fori_loop(0, v.shape[0], lambda i, t: t + v[i], 0.0), named_axes={0: "n"}
    )
    assert (total(X), total(X[:2])) == (3.5, 1.5)
    with pytest.raises(sg.GraphError, match="bounds must be whole numbers"):
        power(x, 0, 2.5)

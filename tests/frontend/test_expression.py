"""Python's operators and protocols mean the same on symbols as on tensors, or are refused."""

import operator

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import symgrad as sg
from symgrad import nn, sym
from symgrad.passes.type_solver import TypeSolver

X = np.float32([[0, 1], [2, 0], [3, 4]])


def x_like(array, name="x"):
    return sym.Variable(name, array.shape, array.dtype)


def accumulated(x):
    total = np.ones(2, np.float32)
    for row in x:
        total += row
    return total


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (lambda x: sym.where(x == 0, -1.0, x), np.where(X == 0, -1, X)),
        (lambda x: x * (x != 2), X * (X != 2)),
        (lambda x: X[::-1] == x, X[::-1] == X),
        (lambda x: x != [0, 1], X != [0, 1]),
        (lambda x: x[0] == x[1] * 0, [True, False]),
        (lambda x: x == x, np.ones((3, 2), bool)),
        (lambda x: sym.sum(x) / len(x), X.sum() / 3),
        (lambda x: sym.sum(x) / x.size + x.ndim, X.mean() + 2),
        (lambda x: sym.stack([row * at for at, row in enumerate(x)]), X * [[0], [1], [2]]),
        (lambda x: sym.stack(list(reversed(x))), X[::-1]),
        (sum, X.sum(axis=0)),
        (accumulated, X.sum(axis=0) + 1),
        (lambda x: np.exp(x) * np.sum(x, axis=0), np.exp(X) * X.sum(axis=0)),
        (lambda x: np.concatenate([x, X]), np.concatenate([X, X])),
    ],
)
def test_a_model_means_one_thing(model, expected):
    eager = model(sg.Tensor(X, need_grad=True))
    assert isinstance(eager, sg.Tensor)
    assert_allclose(eager, expected, 1e-6)
    assert_allclose(sg.compile(model(x_like(X)))(x=X), expected, 1e-6)


def test_a_loop_can_stop_on_equality():
    last = sym.while_loop(lambda i: i != 5, lambda i: i + 1, 0, max_iterations=100)
    assert sg.compile(last)() == 5


def test_containers_find_symbols():
    a, b, other = x_like(X, "a"), x_like(X, "b"), sym.Variable("other", (7,), "int8")
    listed = [other, a, b]
    assert b in listed and a not in [other, b] and listed.index(b) == 2 and listed.count(a) == 1
    assert {a: 1, b: 2}[(a + b).list_input_variables()[1]] == 2
    assert (a + b).list_input_variables() == [a, b] and a not in ["a", None]
    assert b in sym.Group([a, b]) and other not in sym.Group([a, b])
    weight = nn.Weight("w", X)
    assert weight in (a * weight).list_input_variables()
    assert [sg.Tensor(X), a].index(a) == 1


def test_a_comparison_has_no_truth():
    a, b = x_like(X, "a")[0, 0], x_like(X, "b")[0, 0]
    for ask in (
        lambda: 1 if a == b else 0,
        lambda: not a != b,  # noqa: SIM202
        lambda: bool(operator.eq(a, b)),
        lambda: bool(a == 0),
        lambda: a in (0, 1),
        lambda: 0 in x_like(X),
    ):
        with pytest.raises(TypeError, match="no truth value"):
            ask()
    assert 4 in sg.Tensor(X) and 5 not in sg.Tensor(X)


def test_a_comparison_that_does_not_broadcast_cannot_be_used():
    with pytest.raises(sg.GraphError, match="equal"):
        sg.compile(x_like(X) == sym.Variable("y", (7,)))


@pytest.mark.parametrize("shape", [("batch", 2), (None, 2), None])
@pytest.mark.parametrize("ask", [len, list, sum])
def test_an_unknown_length_is_refused(shape, ask):
    with pytest.raises(TypeError, match=r"no fixed length.*declare"):
        ask(sym.Variable("x", shape))


def test_a_scalar_has_no_rows():
    for scalar in sym.Variable("x", ()), sg.Tensor(1.0):
        with pytest.raises(TypeError, match="scalar has no length"):
            list(scalar)


def test_groups_go_over_their_outputs():
    x = x_like(X)
    pieces = sym.split(x, 2, axis=1)
    assert len(pieces) == 2 and [each.shape for each in pieces] == [(3, 1), (3, 1)]
    assert_array_equal(sg.compile(sym.concatenate(x, axis=0), x)(X), X)
    assert_array_equal(sg.compile(sg.grad(x * x, x, x), x)(X), 2 * X * X)


def clock(state):
    def tick(carry):
        time, count, value = carry
        return time + 1e-3, count + 1, value * 1.0

    return sym.while_loop(lambda carry: carry[0] < 1000, tick, (0.0, 0, state))


def test_an_open_float_takes_the_widest_dtype():
    time, count, _ = sg.compile(clock(sym.Variable("s", (), "float64")))(s=1)
    assert (count, time.dtype) == (1_000_001, np.float64)
    assert int(clock(sg.Tensor(1.0))[1]) == 1_000_001
    assert sg.compile(clock(sym.Variable("s")))(s=np.float64(1))[1] == 1_000_001
    for narrow in "float32", "float16":
        assert sg.compile(clock(sym.Variable("s", (), narrow)))(s=1)[0].dtype == np.float32


def test_a_parameter_that_starts_as_a_number_is_an_open_float():
    time, x = sym.Variable("time", init=0.0), sym.Variable("x", (), "float64")
    assert sg.compile(x, updates={time: time + 1e-3}).params["time"].dtype == np.float64


def test_a_learning_rate_does_not_widen_a_model():
    w, hits = sym.Variable("w", init=X), sym.Variable("hits", (4,), "bool")
    step = sg.compile(sym.mean(hits), updates=sg.optim.SGD(0.1).updates(sym.sum(w)))
    assert step(hits=[1, 0, 0, 0]).dtype == np.float32


@pytest.mark.parametrize(
    "model",
    [
        lambda i, f: i / 3 * f,
        lambda i, f: f * (sym.sqrt(i / 3) ** 2).reshape(1),
        lambda i, f: sym.mean(i) + f,
        lambda i, f: sym.cast(i / 3, "float64"),
        lambda i, f: sym.where(i > 0, 0.1, 0.2) * f,
        lambda i, f: sym.stack([i * 0.1, f]),
        lambda i, f: (i / 3 > f * 566666667.5) * f,
        lambda i, f: sym.scan(lambda c, x: (c * x, None), f[0], i / 3)[0],
    ],
)
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_a_quotient_of_integers_is_as_precise_as_what_it_meets(model, dtype):
    i, f = np.array([1_700_000_001]), np.ones(1, dtype)
    variables = x_like(i, "i"), x_like(f, "f")
    compiled = sg.compile(model(*variables), variables)(i, f)
    assert_array_equal(model(sg.Tensor(i), sg.Tensor(f)).data, compiled, strict=True)


def test_a_quotient_is_not_computed_again_in_a_narrower_dtype():
    product = sg.Tensor([90000]) / 45000 * sg.Tensor(np.float16([1]))
    assert (product.dtype, float(product)) == ("float16", 2)


def test_a_widened_quotient_stays_in_the_recorded_graph():
    i, w = sg.Tensor([1_700_000_001]), sg.Tensor([2.0], need_grad=True)
    third = i / 3
    y = sym.sum(third * w)
    assert float(y) == 2 * 566666667 and float(sg.grad(y, third)) == 2
    i.data = 1_700_000_004
    y.forward()
    assert float(y) == 2 * 566666668


def test_a_quotient_keeps_its_value_when_its_source_or_it_is_written():
    i, one = sg.Tensor([6]), sg.Tensor([1.0])
    first, second = i / 3, i / 3
    second.data[0] = 7
    assert float(second * one) == 7
    i.data[0] = 9
    assert float(first * one) == 2


@pytest.mark.parametrize("given", [[70000], np.array([70000.0]), np.float32([-70000])])
def test_a_float_that_would_overflow_is_refused(given):
    x = sym.Variable("x", (1,), "float16")
    function = sg.compile(x + sym.Variable("w", (1,), init=0.0), [x])
    assert function(np.array([np.inf])) == np.inf and function([65504]) == 65504
    for write in (
        function,
        lambda data: function.params.__setitem__("w", data),
        lambda data: setattr(sg.Tensor.zeros(1, "float16"), "data", data),
    ):
        with pytest.raises(sg.InputError, match=r"float16, in which -?70000 would be infinite"):
            write(given)


@pytest.mark.parametrize("shape", [("batch", 4), (None, 4), (None, None, 4)])
def test_reading_each_layers_shape_takes_linear_work(shape, monkeypatch):
    rules = []
    run = TypeSolver._run_rules
    monkeypatch.setattr(TypeSolver, "_run_rules", lambda *a: rules.append(run(*a)))
    h = sym.Variable("x", shape)
    for _ in range(100):
        h = sym.relu(sym.dense(h, units=4, base_axis=-1))
        assert h.shape == shape
    assert len(rules) < 20 * 100


def test_a_numpy_array_with_other_names_takes_no_symbol_in_place():
    x = sym.Variable("x", (3,), "float64")

    def add_to(total):
        total += x

    forces = np.zeros(3)
    with pytest.raises(TypeError, match="has other names"):
        add_to(forces)
    part = forces[:]
    with pytest.raises(TypeError, match="is a view"):
        part += x
    with pytest.raises(TypeError, match="has other names"):
        forces += x
    del part
    forces += x
    assert sg.compile(forces, target="numpy")(x=[1, 2, 3]).tolist() == [1, 2, 3]

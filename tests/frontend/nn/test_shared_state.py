"""A batch norm that one graph uses several times takes in each batch in turn."""

import numpy as np
import pytest

import symgrad as sg
from symgrad import nn, optim, sym

XS = sym.Variable("xs", (3, 6, 2), "float64")


def check_statistics(norm, batches):
    mean, variance = 0, 1
    for batch in batches:
        mean, variance = (mean + batch.mean(0)) / 2, (variance + batch.var(0, ddof=1)) / 2
    np.testing.assert_allclose(norm.params["moving_mean"].data, mean)
    np.testing.assert_allclose(norm.params["moving_var"].data, variance)


def test_uses_count_in_the_order_of_their_making(compile_):
    norm, data = nn.BatchNorm(momentum=0.5, dtype="float64"), np.random.normal(1, 2, XS.shape)
    a, b, c = (norm(XS[index]) for index in range(3))
    loss = sym.sum(c * b * a)
    step = compile_(loss, updates=optim.SGD().updates(loss))
    normal = (data - data.mean(1, keepdims=True)) / np.sqrt(data.var(1, keepdims=True) + 1e-5)
    np.testing.assert_allclose(step(xs=data), normal.prod(0).sum())
    step(xs=data)
    check_statistics(norm, [*data, *data])


def test_uses_in_loops_and_branches_take_their_turns(compile_):
    norm, data = nn.BatchNorm(momentum=0.5, dtype="float64"), np.random.normal(1, 2, XS.shape)
    taken = sym.Variable("taken", (), "bool")
    first = norm(XS[0])
    _, looped = sym.scan(lambda _, x: (None, norm(x) * norm(2 * x)), None, XS)
    chosen = sym.cond(taken, lambda: norm(-XS[1]), lambda: XS[1])
    loss = sym.sum(chosen * looped * first)
    step = compile_(loss, updates=optim.SGD().updates(loss))
    step(xs=data, taken=True)
    step(xs=data, taken=False)
    always = [data[0], *(factor * x for x in data for factor in (1, 2))]
    check_statistics(norm, [*always, -data[1], *always])


def test_a_saved_step_keeps_the_order(tmp_path):
    norm, data = nn.BatchNorm(momentum=0.5, dtype="float64"), np.random.normal(1, 2, XS.shape)
    first, second = norm(XS[0]), norm(XS[1])
    step = sg.compile(second * first, target="numpy")
    sg.save(tmp_path / "step.sg", step)
    loaded = sg.load(tmp_path / "step.sg")
    for function in step, loaded:
        function(xs=data)
    check_statistics(norm, data[:2])
    np.testing.assert_equal(dict(loaded.params), dict(step.params))


def test_state_that_a_result_depends_on_cannot_be_shared():
    norm = nn.BatchNorm(dtype="float64")
    first = norm(XS[0])
    _, looped = sym.scan(lambda _, x: (None, norm.train()(x) + norm.eval()(x)), None, XS)
    with pytest.raises(sg.GraphError, match="moving_mean' is mutated twice"):
        sg.compile([first, looped])

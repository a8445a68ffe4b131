"""Work that loops need not repeat: inner loops in a gradient, and carries that nothing reads."""

import numpy as np
import pytest

import symgrad as sg
from symgrad import sym
from symgrad.passes import inner_loops
from tests.passes.test_hoisting import assert_same_as_interpreted
from tests.plans import plan_of


def variable(name, *shape):
    return sym.Variable(name, shape, "float64")


def nested(wrap=lambda step: step, reverse=False, rows=6):
    inputs = xs, w = variable("xs", rows, 5), variable("w")

    def sweep(above, x):
        there = sym.scan(lambda h, x: (sym.sin(h * w + x),) * 2, above[0], above + x)[1]
        back = sym.scan(lambda h, x: (sym.cos(h * x),) * 2, w, there, reverse=True)[1]
        return back, sym.sum(there)

    last, sums = sym.scan(wrap(sweep), xs[0], xs, reverse=reverse)
    loss = sym.sum(last) + sym.sum(sums**2)
    return [loss, *sg.grad(loss, inputs)], inputs


def loop_count(outputs):
    return len(plan_of(outputs).control_ops)


@pytest.mark.parametrize("reverse", [False, True])
def test_a_gradient_runs_each_inner_loop_once_each_way(reverse):
    outputs, inputs = nested(reverse=reverse)
    assert loop_count(outputs) == 6
    assert_same_as_interpreted(outputs, inputs)


def test_inner_loops_are_run_again_where_memory_matters(monkeypatch):
    assert loop_count(nested(sg.checkpoint)[0]) == 8
    monkeypatch.setattr(inner_loops, "_MOST_BYTES", 100)
    assert loop_count(nested()[0]) == 8


def test_saved_inner_loops_serve_named_lengths():
    outputs, inputs = nested(rows="n")
    compiled, reference = (sg.compile(outputs, inputs, target=x) for x in ("llvm", "numpy"))
    for rows in 3, 7:
        arrays = np.random.normal(size=(rows, 5)), 0.5
        for pair in zip(compiled(*arrays), reference(*arrays), strict=True):
            np.testing.assert_allclose(*pair, rtol=1e-11)


def test_only_a_loop_of_the_same_length_saves_for_another():
    inputs = x, w = variable("x", 4), variable("w")

    def step(h, _):
        return h * sym.scan(lambda s, _: (sym.sin(s), None), w, length=3)[0], None

    first, _ = sym.scan(step, x, length=2)
    second, _ = sym.scan(lambda h, row: step(h + row, None), w, first)
    assert_same_as_interpreted([second], inputs)


def last_value(observe, length=9):
    inputs = xs, q = variable("xs", length, 3), variable("q", 3)

    def step(state, x):
        following = sym.sin(state[0]) + x
        return (following, observe(state[0], following, x, q)), None

    return [*sym.scan(step, (q, sym.sum(q)), xs)[0]], inputs


@pytest.mark.parametrize(
    ("observe", "length", "carries"),
    [
        (lambda old, new, x, q: sym.sum(sym.exp(new * q)), 9, 1),
        (lambda old, new, x, q: sym.sum(sym.exp(new * q)), 0, 2),
        (lambda old, new, x, q: sym.sum(sym.exp(new * old)), 9, 2),
        (lambda old, new, x, q: sym.sum(sym.exp(new * x)), 9, 2),
        (lambda old, new, x, q: sym.exp(q[sym.cast(new[0], "int64")]), 9, 2),
    ],
    ids=["sunk", "no iterations", "reads a carry", "reads a row", "can fail"],
)
def test_a_carry_that_is_never_read_is_computed_after_the_loop(observe, length, carries):
    outputs, inputs = last_value(observe, length)
    assert all(op.node.attrs["carries"] == carries for op in plan_of(outputs).control_ops)
    assert_same_as_interpreted(outputs, inputs)

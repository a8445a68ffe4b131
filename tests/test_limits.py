"""Long chains and deep nesting."""

import gc
import weakref

import numpy as np
import pytest

import symgrad as sg
from symgrad import sym
from symgrad.ir.body import MAX_DEPTH

LENGTHS = [1200, pytest.param(100_000, marks=pytest.mark.exhaustive)]


@pytest.mark.parametrize("length", LENGTHS)
def test_a_chain_of_symbols(length, tmp_path):
    y = x = sym.Variable("x", init=np.float64([3, 4]))
    for _ in range(length):
        y = -y
    both = sym.Group([y, sg.grad(y, x)])
    assert sg.graph_util.Graph(both).ir().count("negative(") == 2 * length
    sg.save(tmp_path / "chain.sg", both)
    value, slope = sg.compile(sg.load(tmp_path / "chain.sg"), target="numpy")()
    assert (value.tolist(), slope.tolist()) == ([3, 4], [1, 1])

    start = weakref.ref(sg.symbol.value_of(x).node.attrs["init"])
    del x, y, both
    gc.collect()
    assert start() is None


@pytest.mark.parametrize("length", LENGTHS)
def test_a_chain_of_tensors(length):
    y = x = sg.Tensor(np.float32(0), need_grad=True)
    for _ in range(length):
        y = y + 1
    y.backward()
    assert (float(y), x.grad) == (length, 1)

    start = weakref.ref(x)
    del x, y
    gc.collect()
    assert start() is None


NESTS = {
    "cond": lambda inner, x: sym.cond(sym.sum(x) > 0, lambda: inner(x), lambda: x),
    "scan": lambda inner, x: sym.scan(lambda h, _: (inner(h), None), x, length=1)[0],
    "while_loop": lambda inner, x: sym.while_loop(lambda h: sym.sum(h) > 0, inner, x, 1),
    "vmap": lambda inner, x: sg.vmap(inner)(x[None])[0],
    "checkpoint": lambda inner, x: sg.checkpoint(inner)(x),
}


def nested(kind, depth, x):
    return NESTS[kind](lambda h: nested(kind, depth - 1, h), x) if depth else x * x


@pytest.mark.parametrize("kind", NESTS)
def test_nesting_that_is_too_deep_is_refused_at_the_users_line(kind):
    x = sym.Variable("x", (), "float32")
    for start in x, sg.Tensor(np.float32(3)):
        with pytest.raises(sg.GraphError, match=rf"(?s){kind}: at most 32 .*test_limits\.py"):
            nested(kind, MAX_DEPTH + 1, start)
    assert nested(kind, MAX_DEPTH, x).shape == ()


def test_the_deepest_while_loop_compiles():
    x = sym.Variable("x", (), "float32")
    assert sg.compile(nested("while_loop", MAX_DEPTH, x), target="numpy")(x=3) == 9


@pytest.mark.parametrize("kind", ["cond", "scan", "checkpoint"])
@pytest.mark.exhaustive
def test_the_deepest_nesting_has_a_gradient(kind):
    x = sym.Variable("x", (), "float32")
    assert sg.compile(sg.grad(nested(kind, MAX_DEPTH, x), x), target="numpy")(x=3) == 6

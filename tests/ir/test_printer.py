import numpy as np
import pytest

from symgrad import sym
from symgrad.graph_util import Graph


def model():
    x = sym.Variable("x", ("batch", 4), "float32")
    left, right = sym.split(sym.dense(x, units=6, use_bias=False, name="fc"), 2)
    return sym.Group([sym.sum(left * 0.5, axis=1), right, -sym.Variable("free")])


def test_inputs_then_one_operator_a_line_then_outputs():
    assert Graph(model()).ir().splitlines() == [
        "graph(",
        "  %x: float32[batch, 4],",
        "  %fc_weight: float32[6, 4],",
        "  %free,",
        ") {",
        "  %0: float32[batch, 6] = dense(%x, %fc_weight, units=(6,), use_bias=False)  # fc",
        "  %1.0: float32[batch, 3], %1.1: float32[batch, 3] = split(%0, indices_or_sections=2)",
        "  %2: float32[] = constant(0.5)",
        "  %3: float32[batch, 3] = multiply(%1.0, %2)",
        "  %4: float32[batch] = sum(%3, axis=(1,))",
        "  %5 = negative(%free)",
        "  return %4, %1.1, %5",
        "}",
    ]


def test_the_text_does_not_depend_on_what_was_built_before():
    assert Graph(model()).ir() == Graph(model()).ir()


@pytest.mark.parametrize("name", ["0", "", "a b", "x,\n  %y", "\x1b[2J", "\u2028", "\ud800", '"'])
def test_users_names_stay_text(name):
    text = Graph(sym.exp(sym.zeros((name,)) + sym.Variable(name, (name,)), name=name)).ir()
    assert len(text.splitlines()) == 8
    assert text.replace("\n", "").isprintable()
    assert text.splitlines()[1].startswith('  %"')


def test_variables_with_one_name_are_told_apart():
    first, second = sym.Variable("x"), sym.Variable("x")
    assert "subtract(%x, %x#2)" in Graph(first - second).ir()


def test_large_constants_are_not_spelt_out():
    assert "constant(<1000 elements>)" in Graph(sym.constant(np.zeros(1000))).ir()

"""The engine, and the shape of what the rules leave. test_numerics.py has their values."""

import numpy as np
import pytest

import symgrad as sg
from symgrad import sym
from symgrad.compiler.schedule import fuse as fusion
from symgrad.ir.graph import toposort
from symgrad.ir.ops.arithmetic import add
from symgrad.passes import simplify
from symgrad.passes.decompose import decompose
from symgrad.passes.layout import orient_matmuls
from symgrad.passes.rewrite import RuleSet, rewrite
from symgrad.symbol import values_of

x, y = (sym.Variable(name, (4, 4), "float32") for name in "xy")


def simplified(symbol, rules=simplify.RULES):
    return rewrite(decompose(values_of(symbol)), rules)


def operators(values):
    return [node.op.name for node in toposort(values) if node.inputs]


@pytest.mark.parametrize(
    ("symbol", "expected"),
    [
        (sym.exp(x) + sym.exp(x), ["exp", "add"]),
        (x * 1 / 1 - 0, []),
        (x.T.T.reshape(16).reshape(4, 4), []),
        (x * (sym.ones_like(y) + 2), ["multiply"]),
        (x**2 / 4, ["multiply", "multiply"]),
        (sym.exp(sym.broadcast_to(x, (9, 4, 4))), ["exp", "broadcast"]),
        (x * 0, ["multiply"]),
        (x + 0, ["add"]),
        (sym.where((x < y) & False, y, x), []),
        (sym.where(True | (x < y), x, y), []),
        ((x < y) & True | False, ["less"]),
    ],
)
def test_what_is_left(symbol, expected):
    assert operators(simplified(symbol)) == expected


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (3, 2, 1, 0), (1, 0, 2, 3)])
def test_the_gradients_of_neighbouring_slices_are_joined(order):
    heads = [y[:, at : at + 1] for at in order]
    gradient = sg.grad([x[:, at : at + 1] for at in order], x, heads)
    assert operators(simplified(gradient)) == [*["slice", "add"] * 4, "concatenate"]


@pytest.mark.parametrize("truth", [False, True])
def test_logic_with_a_known_operand_keeps_its_truth_table(truth):
    p = sym.Variable("p", (2,), "bool")
    results = sg.compile([p & truth, truth | p], [p])([False, True])
    assert [result.tolist() for result in results] == [[False, truth], [truth, True]]


def test_a_seed_that_is_a_mask_selects_its_derivative(target):
    v, seed = sym.Variable("v", (19,), "float64"), sym.Variable("seed", (19,), "bool")
    slope = sg.grad(sym.log(v * v), v, sym.cast(seed, "float64"))
    picked = sg.grad(sym.exp(v), v, sym.cast(seed, "float64"))
    assert "chain" not in {node.op.name for node in toposort(simplified(picked))}
    values, mask = np.resize([np.inf, 0.0, np.nan, 2.0], 19), np.arange(19) % 4 == 3
    found = sg.compile([picked, slope], [v, seed], target=target)(values, mask)
    np.testing.assert_allclose(found, [np.where(mask, np.exp(2), 0), np.where(mask, 1, 0)])


def test_a_rewritten_node_keeps_the_users_line():
    square = x**2
    (result,) = simplified(square)
    assert result.node.origin == values_of(square)[0].node.origin


def test_a_transposed_product_is_computed_the_other_way_round():
    assert operators(orient_matmuls(simplified((x @ y).T)))[-1] == "contract"


def test_rules_that_undo_each_other_are_named():
    rules = RuleSet()

    @rules.on(add)
    def commute(node):
        return node.inputs[1] + node.inputs[0]

    with pytest.raises(sg.CompilerError, match="commute never finish"):
        simplified(x + y, rules)


def test_a_pass_that_fails_is_named(monkeypatch):
    monkeypatch.setattr(fusion, "fuse", lambda *_: 1 // 0)
    with pytest.raises(sg.CompilerError, match=r"'fused'.*division"):
        sg.compile(x * 0.8125)

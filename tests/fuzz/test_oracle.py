"""The fuzzer catches faults that are planted in the compiler, and lets mere rounding pass."""

import itertools
from collections import Counter

import numpy as np
import pytest

from symgrad import sym
from symgrad.compiler.cpu import backend as cpu
from symgrad.ir.op import Gradient
from symgrad.ir.primitives import Primitive
from symgrad.ir.registry import OPERATORS
from symgrad.passes.rewrite import Rewrite
from symgrad.runtime import cache
from tests.fuzz import noise
from tests.fuzz.checks import check, check_program, script, shrunk
from tests.fuzz.inputs import Inputs
from tests.fuzz.moves import is_for_writes, write_program
from tests.fuzz.oracle import Mismatch, Oracle

exhaustive = pytest.mark.exhaustive


@pytest.fixture
def plant_rewrite(monkeypatch):
    def plant(operator, replace):
        rules = [Rewrite(replace, (OPERATORS[operator],)), *cpu.RULES]
        monkeypatch.setattr(cpu, "RULES", rules)
        monkeypatch.setattr(cache, "load_program", lambda key: None)
        monkeypatch.setattr(cache, "store_program", lambda key, program: None)

    return plant


def first_mismatch(text, targets):
    """The first seed that fails, among the first few whose programs have `text` in them."""
    programs = ((seed, write_program(seed)) for seed in range(5000) if not is_for_writes(seed))
    for seed, program in itertools.islice((p for p in programs if text in str(p[1])), 40):
        try:
            check_program(program, targets)
        except Mismatch:
            return seed
    pytest.fail("the fault was not caught")


def by_reciprocal(node):
    """Wrong by one ULP, for some elements."""
    lhs, rhs = node.inputs
    return lhs * (1 / rhs) if lhs.constant_value is None else None


def loses_nan(node):
    lhs, rhs = node.inputs
    return OPERATORS["where"](lhs > rhs, lhs, rhs)


def loses_the_sign_of_zero(node):
    return 0 - node.inputs[0]


def drops_a_last_term(node):
    (data,), axes = node.inputs, node.attrs["axes"]
    if not axes or data.shape[axes[0]] != 17:
        return None
    lengths = [16 if axis == axes[0] else n for axis, n in enumerate(data.shape)]
    return node.op(OPERATORS["strided_slice"](data, [0] * data.ndim, lengths), axes)


def is_slightly_off(node):
    """By about 100 ULP of float32."""
    return OPERATORS["expm1"](node.inputs[0] + 1e-5) + 1


@pytest.mark.parametrize(
    ("operator", "replace", "text"),
    [
        pytest.param("divide", by_reciprocal, " / ", marks=exhaustive),
        ("exp", is_slightly_off, "sym.exp("),
        pytest.param("maximum", loses_nan, "sym.maximum(", marks=exhaustive),
        pytest.param("negative", loses_the_sign_of_zero, "sym.negative", marks=exhaustive),
        pytest.param("reduce_sum", drops_a_last_term, "17", marks=exhaustive),
    ],
)
def test_a_wrong_rewrite_is_caught(operator, replace, text, plant_rewrite):
    plant_rewrite(operator, replace)
    first_mismatch(text, ["llvm"])


@pytest.mark.parametrize(
    ("operator", "role", "rule", "text"),
    [
        ("subtract", "rhs", lambda g, out, a, b: -1.001 * g, " - "),
        pytest.param("running_sum", "data", lambda g, *_, **__: g, "sym.cumsum", marks=exhaustive),
    ],
)
def test_a_wrong_gradient_rule_is_caught(operator, role, rule, text, monkeypatch):
    """Every target follows the same rule, so only finite differences can tell."""
    monkeypatch.setitem(OPERATORS[operator].gradients, role, Gradient(rule, False))
    first_mismatch(text, [])


@exhaustive
def test_a_failure_is_shrunk_to_a_script_that_reproduces_it(plant_rewrite):
    plant_rewrite("divide", by_reciprocal)
    seed = first_mismatch(" / ", ["llvm"])
    program, problem = shrunk(seed, ["llvm"])
    assert len(str(program)) < len(str(write_program(seed)))
    with pytest.raises(Mismatch) as raised:
        exec(script(program, ["llvm"], problem), {})
    assert str(raised.value) == str(problem)


@pytest.mark.parametrize(
    "amplified",
    [
        lambda x: sym.floor(sym.exp(sym.log(sym.round(8 * x) + 20))),
        lambda x: sym.equal(sym.sum(sym.softmax(x), 1), 1),
        lambda x: sym.argmax(sym.square(sym.sin(x)) + sym.square(sym.cos(x)), 1),
        lambda x: 1 / (sym.tanh(x) - sym.sinh(x) / sym.cosh(x)),
        lambda x: sym.cast(sym.exp(x + 3), "float16"),
        lambda x: sym.sum(x - sym.mean(x, 1, True), 1) * 1e4,
    ],
)
def test_amplified_rounding_is_no_alarm(amplified):
    given = Inputs()
    output = amplified(given.argument("x", (300, 100), "float32"))
    assert check(given, [output], {}, ["llvm"])["graphs on llvm"] == 1


def test_only_elements_at_a_jump_are_skipped():
    given = Inputs()
    x = given.argument("x", (4,), "float64")
    given.arguments["x"] = np.array([1.5, 3, 2.999999, 7.25])
    oracle = Oracle(given, [sym.floor(sym.exp(sym.log(x)))], {})
    totals = oracle.judge({"output 0 of call 1": np.array([1.0, 2, 2, 7])}, "llvm")
    assert totals == Counter({"elements": 4, "elements skipped": 1})
    with pytest.raises(Mismatch, match=r"has 3\.0 at \[2\], not 2\.0"):
        oracle.judge({"output 0 of call 1": np.array([1.0, 3, 3, 7])}, "llvm")


@exhaustive
def test_little_is_skipped():
    totals = sum((check_program(write_program(seed), ["numpy"]) for seed in range(300)), Counter())
    assert totals["elements skipped"] < 0.01 * totals["elements"]
    assert totals["gradients skipped"] < 0.1 * totals["gradients"]


def test_noise_is_for_primitives():
    assert all(isinstance(OPERATORS[name], Primitive) for name in noise.RULES)


@pytest.mark.parametrize("stairs", [sym.trunc, lambda x: x - x % 1])
def test_a_fine_staircase_is_not_taken_for_a_slope(stairs):
    given = Inputs()
    loss = sym.sum(stairs(1e12 * given.argument("x", (3,), "float64")))
    assert check(given, [loss], {}, [], is_smooth=True)["gradients skipped"] == 1


def test_a_residue_of_rounding_may_cancel_exactly():
    given = Inputs()
    x = given.argument("x", (7,), "float32")
    given.arguments["x"] = np.full(7, 0.3, "float32")
    oracle = Oracle(given, [sym.cast(sym.rfft(x)[0], "bool")], {})
    oracle.judge({"output 0 of call 1": np.array([True, False, False, False])}, "llvm")
    with pytest.raises(Mismatch):
        oracle.judge({"output 0 of call 1": np.zeros(4, bool)}, "llvm")

"""Sequences and optionals inside a model."""

import numpy as np
import onnx
import pytest

import symgrad as sg
from symgrad import sym
from tests.frontend.onnx.models import assert_matches_onnxruntime, in_onnxruntime, normal, parsed
from tests.lengths import watching_compiles

NUMBERS = {"zero": 0, "one": 1, "two": 2, "last": -1, "sizes": [1, 3], "yes": True}
ROWS = "rows = SplitToSequence <keepdims = 0> (x)  count = SequenceLength(rows)"
RAGGED = "parts = SplitToSequence <axis = 1> (x, sizes)"


def loop(count, step, start="empty"):
    return f"""empty = SequenceEmpty()  filled = Loop({count}, yes, {start}) <body = b (
        int64 i, bool going, seq(float[]) before) => (bool still, seq(float[]) after) {{
        still = Identity(going)  {step} }}>"""


def branches(first, second):
    return f"""flat = ReduceSum <keepdims = 0> (x)  nought = Sub(flat, flat)
        is_positive = Greater(flat, nought)  minus = Neg(x)
        chosen = If(is_positive) <then_branch = a () => (u) {{ u = {first} }},
                                  else_branch = b () => (v) {{ v = {second} }}>"""


APPENDING = loop(
    "count", "row = SequenceAt(rows, i)  t = Tanh(row)  after = SequenceInsert(before, t)"
)
GRAPHS = {
    "editing": """minus = Neg(x)  a = SequenceConstruct(x, minus)  t = Tanh(x)
        b = SequenceInsert(a, t, last)  c = SequenceErase(b, zero)  d = SequenceInsert(c, x, zero)
        e = SequenceErase(d)  y = ConcatFromSequence <axis = -1, new_axis = 1> (e)""",
    "a row by data": f"{ROWS}  y = SequenceAt(rows, k)",
    "a ragged part by data": f"{RAGGED}  y = SequenceAt(parts, k)",
    "unbind": "s = SplitToSequence <axis = 1, keepdims = 0> (x, one)  y = SequenceAt(s, k)",
    "columns": "s = SplitToSequence <axis = -1> (x, one)  y = SequenceAt(s, k)",
    "a shorter last chunk": "s = SplitToSequence(x, two)  y = SequenceAt(s, last)",
    "chunks, joined again": """s = SplitToSequence(x, two)  more = SequenceInsert(s, x)
        y = ConcatFromSequence <axis = 0> (more)""",
    "chunks, joined across": """s = SplitToSequence <axis = 1> (x, two)
        y = ConcatFromSequence <axis = 0> (s)""",
    "appending": f"{ROWS}  {APPENDING}  y = ConcatFromSequence <axis = 1, new_axis = 1> (filled)",
    "appending twice": f"""{ROWS}  {loop(
        "count",
        "r = SequenceAt(rows, i)  t = Neg(r)  m = SequenceInsert(before, r)"
        "  after = SequenceInsert(m, t)",
        start="rows",
    )}  y = ConcatFromSequence <axis = 0> (filled)""",
    "a short loop that reads its own": f"""{RAGGED}  {loop(
        "two",
        "end = SequenceAt(before, last)  own = SequenceAt(before, i)"
        "  both = Concat <axis = 1> (end, own)  after = SequenceInsert(before, both)",
        start="parts",
    )}  y = ConcatFromSequence <axis = 1> (filled)""",
    "mapping ragged parts": f"""{RAGGED}  top = ReduceMax(x)
        mapped = SequenceMap(parts, top) <body = f (float[] p, float[] t) => (float[] q) {{
            s = Softmax(p)  q = Mul(s, t) }}>
        y = ConcatFromSequence <axis = 1> (mapped)""",
    "mapping rows": f"""{ROWS}
        mapped = SequenceMap(rows, x) <body = f (float[] p, float[] t) => (float[] q) {{
            q = Mul(p, t) }}>
        y = SequenceAt(mapped, k)""",
    "branches": f"""{branches("SequenceConstruct(x, minus)", "SequenceConstruct(minus, minus)")}
        y = ConcatFromSequence <axis = 0> (chosen)""",
    "branches that split": f"""{branches("SplitToSequence(x)", "SplitToSequence(minus)")}
        y = SequenceAt(chosen, k)""",
    "optionals": """some = Optional(x)  none = Optional <type = float[]> ()
        has = OptionalHasElement(none)
        y = If(has) <then_branch = a () => (u) { u = OptionalGetElement(none) },
                     else_branch = b () => (v) { v = OptionalGetElement(some) }>""",
}  # fmt: skip


def model_of(graph):
    return parsed(f"g (float[n, 4] x, int64 k) => (y) {{ {graph} }}", **NUMBERS)


def call(rows, k=1):
    return {"x": normal(rows, 4, seed=rows) + np.float32(k), "k": np.array(k)}


@pytest.mark.parametrize("name", GRAPHS)
def test_the_results_are_onnxruntimes(name):
    assert_matches_onnxruntime(model_of(GRAPHS[name]), call(3), call(6, -2))


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", GRAPHS)
def test_a_model_can_be_compiled_and_saved(name, tmp_path):
    model = model_of(GRAPHS[name])
    assert_matches_onnxruntime(model, call(3), call(6, -2), target="llvm")
    if name != "a ragged part by data":
        sg.onnx.save(tmp_path / "again.onnx", sg.onnx.load(model))
        found = in_onnxruntime(onnx.load(tmp_path / "again.onnx"), call(5))
        np.testing.assert_allclose(found, in_onnxruntime(model, call(5)), 1e-5, 1e-6)


def test_a_loop_over_rows_compiles_once_and_has_a_gradient():
    model = sg.onnx.load(model_of(GRAPHS["appending"]))
    with watching_compiles() as seen:
        gradient = sg.compile(sg.grad(sym.sum(model["y"]), model["x"]))
        for x in normal(3, 4), normal(7, 4):
            np.testing.assert_allclose(gradient(x=x), 1 - np.tanh(x) ** 2, 1e-4)
    assert len(seen) == 1


@pytest.mark.parametrize(
    ("graph", "reason"),
    [
        ("y = SequenceConstruct(x)", "sequence as an output of the model"),
        (f"{RAGGED}  s = SequenceErase(parts, k)  y = SequenceAt(s, k)", "not a constant"),
        (f"{RAGGED}  y = Relu(parts)", "sequence as an input of Relu"),
        (f"{RAGGED}  s = SequenceErase(parts, two)  y = SequenceAt(s, k)", "out of range"),
        (
            ROWS
            + loop("count", "r = SequenceAt(before, i)  after = SequenceInsert(before, r)", "rows")
            + "y = SequenceAt(filled, k)",
            "a Loop that reads a sequence which it carries",
        ),
    ],
)
def test_other_uses_are_refused_at_load(graph, reason):
    with pytest.raises(sg.InputError, match=reason):
        sg.onnx.load(model_of(graph))


@pytest.mark.parametrize("name", ["a row by data", "a ragged part by data"])
def test_a_position_out_of_range_is_an_error(name):
    with pytest.raises((IndexError, sg.GraphError, sg.InputError), match="out of range"):
        sg.compile(sg.onnx.load(model_of(GRAPHS[name])).outputs, target="numpy")(**call(3, 3))

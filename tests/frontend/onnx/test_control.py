"""`If`, `Loop` and `Scan`."""

import numpy as np
import onnx
import pytest

import symgrad as sg
from symgrad import sym
from symgrad.testing import check_function
from tests.frontend.onnx.models import assert_matches_onnxruntime, normal, parsed

ON_DATA = """g (float[n, 3] x) => (y) {
    total = ReduceSum <keepdims = 0> (x)
    positive = Greater(total, zero)
    shape = Shape(x)
    y = If(positive) <
        then_branch = a () => (u) { flat = Flatten <axis = 0> (x)  u = Reshape(flat, shape) },
        else_branch = b () => (float[n, 3] v) { v = Mul(x, w) }
    >
}"""
ON_SHAPE = """g (float[n, 3] x) => (y) {
    rows = Shape <end = 1> (x)
    is_one = Equal(rows, one)
    y = If(is_one) <
        then_branch = a () => (u) { u = Squeeze(x, first) },
        else_branch = b () => (v) { v = Mul(x, w) }
    >
}"""
STACKING = """g (float[n, 3] x) => (y, rows) {
    shape = Shape(x)
    count = Gather(shape, index)
    y, rows = Loop(count, true, w) <
        body = a (int64 i, bool on, float[3] h) => (bool still, float[3] next, float[3] row) {
            still = Identity(on)
            taken = Gather(x, i)
            mixed = Mul(h, taken)
            next = Tanh(mixed)
            row = Add(next, w)
        }
    >
}"""
BREAKING = """g (float[n, 3] x) => (y) {
    y = Loop(LIMIT, true, x) <
        body = a (int64 i, bool on, float[n, 3] h) => (bool still, float[n, 3] next) {
            squared = Mul(w, w)
            next = Add(h, squared)
            least = ReduceMin <keepdims = 0> (next)
            still = Less(least, zero)
        }
    >
}"""
SCANNING = """g (float[n, 3] x) => (y, rows) {
    y, rows = Scan(w, x) <
        num_scan_inputs = 1, scan_input_directions = [1], scan_output_axes = [1],
        body = a (float[3] h, float[3] row) => (float[3] next, float[3] out) {
            mixed = Mul(h, row)
            next = Sin(mixed)
            out = Mul(next, w)
        }
    >
}"""
DIFFERENTIABLE = {
    "if on data": ON_DATA,
    "if on a shape": ON_SHAPE,
    "counted loop": STACKING,
    "bounded loop": BREAKING.replace("LIMIT", "four"),
    "scan": SCANNING,
}
W = np.float32([0.9, -0.7, 1.1])


def model_of(text):
    integers = {"one": [1], "first": [0], "index": 0, "four": 4}
    return parsed(text, w=W, zero=np.float32(0), true=True, **integers)


@pytest.mark.parametrize(
    "text",
    [*DIFFERENTIABLE.values(), BREAKING.replace("LIMIT", '""')],
    ids=[*DIFFERENTIABLE, "endless loop"],
)
def test_control_flow_matches_onnxruntime(text, target):
    calls = [{"x": sign * normal(rows, 3)} for rows in (1, 4) for sign in (1, -1)]
    assert_matches_onnxruntime(model_of(text), *calls, target=target)


@pytest.mark.parametrize("text", DIFFERENTIABLE.values(), ids=DIFFERENTIABLE)
def test_gradients_pass_through_control_flow(text, monkeypatch):
    monkeypatch.setenv("SYMGRAD_TEST_TARGETS", "numpy")
    model = sg.onnx.load(model_of(text))
    assert model.trainable.keys() == ["w"]
    values = {"x": -abs(normal(4, 3)), "w": W}
    check_function(sym.sin(model["y"]), shape={"x": (4, 3)}, values=values, numerical_grads=True)


def test_a_loop_that_may_break_cannot_stack_its_results():
    text = STACKING.replace("still = Identity(on)", "still = Less(i, four)")
    f = sg.compile(sg.onnx.load(model_of(text)).outputs)
    with pytest.raises(sg.InputError, match="Loop: a loop whose length depends on data"):
        f(x=normal(6, 3))


UNEQUAL = """g (float[3] x, bool c) => (y) {
    y = If(c) <
        then_branch = a () => (u) { u = ReduceSum <keepdims = KEEP> (x) },
        else_branch = b () => (v) { v = Neg(x) }
    >
}"""


def test_an_input_may_choose_between_branches_of_different_ranks(target):
    calls = ({"x": normal(3), "c": np.array(c)} for c in (True, False))
    assert_matches_onnxruntime(parsed(UNEQUAL.replace("KEEP", "0")), *calls, target=target)


@pytest.mark.parametrize("first", ["ReduceSum(x)", "Concat <axis = 0> (x, x)", "Identity(z)"])
@pytest.mark.parametrize("is_nested", [False, True])
def test_a_flag_may_choose_between_branches_of_different_lengths(first, is_nested):
    choice = f"""If(c) <
        then_branch = a () => (u) {{ u = {first} }}, else_branch = b () => (v) {{ v = Neg(x) }}
    >"""
    if is_nested:
        choice = f"""If(true) <
            then_branch = d () => (p) {{ p = {choice} }},
            else_branch = e () => (q) {{ q = Abs(x) }}
        >"""
    text = f"g (float[n] x, float[m] z, int64 mode) => (y) {{ c = Equal(mode, four) y = {choice} }}"
    calls = ({"x": normal(3), "z": normal(5), "mode": np.array(mode)} for mode in (4, 2))
    assert_matches_onnxruntime(model_of(text), *calls)


def test_a_flag_between_like_branches_may_be_computed():
    text = """g (float[n, 3] x, bool c) => (y) { y = If(c) <
        then_branch = a () => (u) { u = Abs(x) }, else_branch = b () => (v) { v = Neg(x) }
    > }"""
    flags, x = sym.Variable("flags", (2,), "bool"), normal(2, 3)
    mapped = sg.vmap(lambda flag: sg.onnx.load(parsed(text))["y"](c=flag))(flags)
    found = sg.compile(mapped, target="numpy")(x=x, flags=[True, False])
    np.testing.assert_array_equal(found, [abs(x), -x])


def test_branches_on_data_must_agree_in_length(target):
    text = ON_DATA.replace("Reshape(flat, shape)", "Identity(flat)")
    f = sg.compile(sg.onnx.load(model_of(text)).outputs, target=target)
    with pytest.raises(sg.GraphError, match=r"Mul gives float32\[4, 3\], but float32\[1, 12\]"):
        f(x=normal(4, 3))


MISFIT = """g (float[ROWS, COLUMNS] x, float[2] levels) => (y) {
    level = ReduceSum <keepdims = 0> (levels)
    test = Greater(level, zero)
    y = If(test) <
        FITTING_branch = a () => (u) { u = Add(x, x) },
        OTHER_branch = b () => (v) { v = Mul(x, w) }
    >
}"""


@pytest.mark.parametrize(("fitting", "other", "sign"), [("then", "else", 1), ("else", "then", -1)])
@pytest.mark.parametrize("shape", ["n, m", "2, 5"])
def test_a_branch_that_does_not_fit_fails_only_if_it_is_taken(fitting, other, sign, shape, target):
    text = MISFIT.replace("FITTING", fitting).replace("OTHER", other)
    model = sg.onnx.load(model_of(text.replace("ROWS, COLUMNS", shape)))
    x, levels = normal(2, 5), np.float32([sign, 0])
    for output, expected in (model["y"], 2 * x), (sg.grad(model["y"], model["x"]), 2):
        f = sg.compile(output, target=target)
        np.testing.assert_array_equal(f(x=x, levels=levels), expected)
        with pytest.raises(ValueError, match=rf"(?s)takes its {other}_branch.*not fit.*Mul 'v'"):
            f(x=x, levels=-levels)


def test_a_sample_rate_chooses_the_branch_that_fits(target, tmp_path):
    """As in Silero's voice detector, where each branch takes frames of its own length."""
    text = """g (float[n, m] x, int64 rate) => (y) {
        is_high = Equal(rate, high)
        y = If(is_high) <
            then_branch = a () => (u) { u = MatMul(x, long) },
            else_branch = b () => (v) { v = MatMul(x, short) }
        >
    }"""
    model = parsed(text, high=16000, long=normal(8, 1), short=normal(4, 1))
    calls = [{"x": normal(2, rate // 2000), "rate": np.array(rate)} for rate in (16000, 8000)]
    assert_matches_onnxruntime(model, *calls, target=target)
    sg.onnx.save(tmp_path / "again.onnx", sg.onnx.load(model))
    assert_matches_onnxruntime(onnx.load(tmp_path / "again.onnx"), *calls)
    with pytest.raises(ValueError, match=r"(?s)else_branch, which does not fit.*MatMul 'v'"):
        sg.compile(sg.onnx.load(model).outputs, target=target)(x=normal(2, 8), rate=8000)


@pytest.mark.parametrize(
    "verdict", ["Identity(true)", "And(on, true)", "Not(false)", "Identity(has_rows)", "Not(true)"]
)
def test_a_loop_stacks_its_results_if_constants_give_its_verdict(verdict, target):
    outer = "false = Not(true)  has_rows = Greater(count, index)  y, rows = Loop"
    text = STACKING.replace("Identity(on)", verdict).replace("y, rows = Loop", outer)
    assert_matches_onnxruntime(model_of(text), {"x": normal(4, 3)}, target=target)


def test_a_loop_sums_bags_of_different_sizes(target):
    """As PyTorch exports `EmbeddingBag`."""
    text = """g (int64[n] ids, int64[bags] offsets) => (y) {
        size = Shape(ids)
        bounds = Concat <axis = 0> (offsets, size)
        count = Size(offsets)
        always = Cast <to = 9> (step)
        y = Loop(count, always) <
            body = a (int64 i, bool on) => (bool still, float[3] row) {
                at = Unsqueeze(i, first)
                after = Add(at, step)
                start = Gather(bounds, at)
                end = Gather(bounds, after)
                bag = Slice(ids, start, end)
                rows = Gather(table, bag)
                row = ReduceSum <keepdims = 0> (rows, first)
                still = Identity(always)
            }
        >
    }"""
    model = parsed(text, table=normal(7, 3), step=1, first=[0])
    call = {"ids": np.array([1, 2, 4, 5, 4, 3]), "offsets": np.array([0, 1, 4])}
    assert_matches_onnxruntime(model, call, target=target)
    assert sg.onnx.load(model).trainable.keys() == ["table"]


def test_branches_of_which_neither_fits_are_both_named():
    text = MISFIT.replace("FITTING", "then").replace("OTHER", "else").replace("x, x", "x, w")
    with pytest.raises(sg.InputError, match=r"(?s)then_branch.*Add 'u'.*else_branch.*Mul 'v'"):
        sg.onnx.load(model_of(text.replace("ROWS, COLUMNS", "2, 5")))

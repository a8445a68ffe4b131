"""`If`, `Loop` and `Scan`."""

import numpy as np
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


def test_branches_on_data_must_agree_in_length(target):
    model = sg.onnx.load(parsed(UNEQUAL.replace("KEEP", "1")))
    with pytest.raises(sg.GraphError, match=r"Neg gives float32\[3\], but float32\[1\]"):
        sg.compile(model.outputs, target=target)(x=normal(3), c=False)

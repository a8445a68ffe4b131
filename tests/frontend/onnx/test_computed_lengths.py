"""Lengths that a model computes from data."""

import numpy as np
import onnx
import pytest

import symgrad as sg
from symgrad import sym
from tests.frontend.onnx.models import assert_matches_onnxruntime, in_onnxruntime, normal, parsed
from tests.lengths import watching_compiles

NUMBERS = {"nought": np.float32(0), "zero": 0, "one": 1, "zeros": [0], "ones": [1], "rest": [-1]}
MARKS = "marks = Greater(x, nought)  flags = Cast <to = 7> (marks)"
COUNT = f"{MARKS}  count = ReduceSum <keepdims = 0> (flags)  counts = Unsqueeze(count, zeros)"
GRAPHS = {
    "nonzero": "(y) { positive = Relu(x)  y = NonZero(positive) }",
    "a mask as torch writes it": f"""(y) {{
        {MARKS}  at = NonZero(marks)  rows = Transpose(at)  y = GatherND(x, rows) }}""",
    "compress": f"(y) {{ {MARKS}  flat = Reshape(marks, rest)  y = Compress(x, flat) }}",
    "unique": "(y, first, inverse, n) { r = Round(x)  y, first, inverse, n = Unique(r) }",
    "unique in order": """(y, first, inverse, n) {
        r = Round(x)  y, first, inverse, n = Unique <sorted = 0> (r) }""",
    "unique rows": """(y, first, inverse, n) {
        s = Sign(x)  y, first, inverse, n = Unique <axis = 0> (s) }""",
    "a range": f"(y) {{ {COUNT}  y = Range(zero, count, one) }}",
    "a negative bound": f"""(y) {{
        {MARKS}  minus = Neg(flags)  flat = Reshape(minus, rest)  start = ReduceSum(flat)
        values = Reshape(x, rest)  y = Slice(values, start, rest) }}""",
    "one after another": f"""(y) {{
        {COUNT}  values = Reshape(x, rest)  head = Slice(values, zeros, counts)
        positive = Relu(head)  y = NonZero(positive) }}""",
}


def model_of(graph, **weights):
    return parsed(f"g (float[n, 2] x) => {graph}", **NUMBERS, **weights)


def data(rows, seed):
    """About half are positive, and the first few are."""
    x = normal(rows, 2, seed=seed)
    x[:2], x[-1] = abs(x[:2]) + np.array([[1, 2], [3, 4]]), -1
    return {"x": x}


@pytest.mark.parametrize("name", GRAPHS)
def test_the_results_are_onnxruntimes(name):
    empty = {"x": np.full((3, 2), -1, np.float32)}
    assert_matches_onnxruntime(model_of(GRAPHS[name]), data(5, 0), data(900, 1), empty)


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=() if name in ("compress", "a range") else pytest.mark.exhaustive)
        for name in GRAPHS
    ],
)
def test_new_data_compile_nothing(name):
    with watching_compiles() as seen:
        calls = (data(rows, seed=rows) for rows in range(5, 10))
        assert_matches_onnxruntime(model_of(GRAPHS[name]), *calls, target="llvm")
    assert len(seen) == (3 if name == "one after another" else 2)  # one for each stage


@pytest.mark.parametrize("name", GRAPHS)
def test_a_model_is_saved_as_it_was(name, tmp_path):
    model, call = model_of(GRAPHS[name]), data(6, 0)
    loaded, expected = sg.onnx.load(model), in_onnxruntime(model, call)
    sg.onnx.save(tmp_path / "again.onnx", loaded)
    sg.save(tmp_path / "again.sg", loaded.outputs)
    for found in (
        in_onnxruntime(onnx.load(tmp_path / "again.onnx"), call),
        sg.compile(sg.load(tmp_path / "again.sg"), target="numpy")(**call),
    ):
        for pair in zip(found, expected, strict=True):
            np.testing.assert_array_equal(*pair, strict=True)


def test_a_weight_that_decides_a_length_still_trains():
    graph = """(y) {
        scaled = Mul(x, w)  marks = Greater(scaled, nought)  flags = Cast <to = 7> (marks)
        flat = Reshape(flags, rest)  count = ReduceSum(flat)
        values = Reshape(scaled, rest)  y = Slice(values, zeros, count) }"""
    model = sg.onnx.load(model_of(graph, w=np.float32([1, 2])))
    assert model.trainable.keys() == ["w"]
    gradient = sg.compile(sg.grad(sym.sum(model["y"]), model["w"]), target="numpy")
    np.testing.assert_array_equal(gradient(x=[[1, 2], [3, -4], [-5, -6]]), [4, 2])


def test_branches_of_different_ranks_may_follow_data():
    graph = """(y) {
        total = ReduceSum <keepdims = 0> (x)  is_positive = Greater(total, nought)
        y = If(is_positive) <
            then_branch = a () => (float[n, 2] u) { u = Neg(x) },
            else_branch = b () => (float[m] v) { v = Reshape(x, rest) }
        > }"""
    x = np.ones((900, 2), np.float32)
    assert_matches_onnxruntime(model_of(graph), {"x": x}, {"x": -x})


@pytest.mark.parametrize("is_sorted", [0, 1])
def test_unique_of_a_constant(is_sorted):
    graph = f"(y, a, b, c) {{ y, a, b, c = Unique <sorted = {is_sorted}> (k) }}"
    assert_matches_onnxruntime(model_of(graph, k=[3, 1, 3, 2, 1]), data(3, 0))


def test_a_repeated_selection_is_counted_once():
    graph = f"""(y) {{
        {MARKS}  at = NonZero(marks)  rows = Transpose(at)  picked = GatherND(x, rows)
        again = NonZero(marks)  same = Transpose(again)  minus = Neg(picked)
        folded = ScatterND(x, same, minus)  shape = Shape(folded)
        spread = Expand(marks, shape)  last = NonZero(spread)  y = Add(last, at) }}"""
    with watching_compiles() as seen:
        assert_matches_onnxruntime(model_of(graph), data(5, 0))
    assert len(seen) == 2


def detections(count, seed):
    corners = normal(2, count, 2, seed=seed)
    boxes = np.concatenate([corners, corners + abs(normal(2, count, 2, seed=seed + 1)) + 1], 2)
    return {"boxes": boxes, "scores": normal(2, 3, count, seed=seed + 2)}


def suppressing(operands="most, overlap, least", centred=0):
    graph = f"""g (float[b, n, 4] boxes, float[b, 3, n] scores) => (y) {{
        y = NonMaxSuppression <center_point_box = {centred}> (boxes, scores, {operands}) }}"""
    return parsed(
        graph, most=[2**63 - 1], few=[2], overlap=np.float32([0.3]), least=np.float32([0])
    )


@pytest.mark.parametrize("operands", ["most, overlap, least", "few", 'most, "", least', '""'])
def test_suppression_is_onnxruntimes(operands, tmp_path):
    model, call = suppressing(operands), detections(12, 0)
    assert_matches_onnxruntime(model, call, detections(0, 0))
    sg.onnx.save(tmp_path / "again.onnx", sg.onnx.load(model))
    again = onnx.load(tmp_path / "again.onnx")
    assert [node.op_type for node in again.graph.node] == ["NonMaxSuppression"]
    np.testing.assert_array_equal(in_onnxruntime(again, call), in_onnxruntime(model, call))


@pytest.mark.exhaustive
def test_new_detections_compile_nothing():
    with watching_compiles() as seen:
        calls = (detections(count, count) for count in (20, 33, 50))
        assert_matches_onnxruntime(suppressing(), *calls, target="llvm")
    assert len(seen) == 2


def test_suppression_of_constants():
    graph = "(y) { y = NonMaxSuppression(boxes, scores, few) }"
    assert_matches_onnxruntime(model_of(graph, few=[2], **detections(6, 0)), data(3, 0))

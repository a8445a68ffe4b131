"""Models that are loaded, changed and written again."""

import numpy as np
import onnx
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

import symgrad as sg
from symgrad import optim, sym
from tests.frontend.onnx import test_control as control
from tests.frontend.onnx import test_layers as layers
from tests.frontend.onnx.models import in_onnxruntime, normal, one_node, parsed
from tests.frontend.onnx.writing.written import assert_computes, assert_survives, saved, shapes

# In this opset axes are attributes, Softmax flattens, and ONNX cannot infer the rank of `rows`.
ENCODER = """g (float[batch, steps, 4] x) => (float[batch, steps, 4] hidden) {
    shape = Shape(x)
    product = MatMul(x, first)
    weights = Softmax <axis = 1> (product)
    extent = ReduceProd <keepdims = 1> (shape)
    target = Concat <axis = 0> (unit, extent)
    rows = Reshape(weights, target)
    back = Reshape(rows, shape)
    mean = ReduceMean <axes = [1]> (back)
    mixed = Add(back, mean)
    hidden = MatMul(mixed, last)
}"""
CALLS = [{"x": normal(1, 2, 4)}, {"x": normal(5, 7, 4)}]


@pytest.fixture
def original():
    return parsed(ENCODER, 11, first=normal(4, 4), last=normal(4, 4, seed=1), unit=[1])


def assert_unchanged(path, original, *calls):
    model = saved(path, sg.onnx.load(original))
    assert_computes(model, lambda **arguments: in_onnxruntime(original, arguments), *calls)
    return model


def test_the_interface_and_the_names_survive(path, original):
    model = assert_unchanged(path, original, *CALLS)
    assert shapes(model.graph.input) == shapes(original.graph.input)
    assert shapes(model.graph.output) == shapes(original.graph.output)
    again = sg.onnx.load(path)
    assert again.trainable.keys() == ["first", "last"] and "mixed" in again


def test_a_model_is_fine_tuned_under_a_new_head(path, original):
    body = sg.onnx.load(original).freeze("first")
    logits = sym.dense(sym.mean(body["hidden"], axis=1), units=3)
    loss = sym.softmax_cross_entropy(logits, sym.Variable("t", ("batch",), "int64"))
    step = sg.compile(loss, updates=optim.Adam(lr=0.1).updates(loss), target="numpy")
    step(**CALLS[1], t=[0, 1, 2, 1, 0])
    model = saved(path, {"logits": logits}, params=step.params)
    assert shapes(model.graph.output) == {"logits": ("batch", 3)}
    assert_computes(model, sg.compile([logits], params=step.params, target="numpy"), *CALLS)
    tuned = sg.compile(sg.onnx.load(path).outputs, target="numpy").params
    np.testing.assert_array_equal(tuned["first"], normal(4, 4))
    assert not np.allclose(tuned["last"], normal(4, 4, seed=1))


def test_a_cut_where_only_a_call_would_give_the_rank(path, original):
    rows = sg.onnx.load(original)["rows"]
    assert rows.shape is None
    model = assert_survives(path, [rows, sym.transpose(rows)], *CALLS)
    assert shapes(model.graph.output)["rows"] == (None, None)


def test_a_rank_that_is_not_proved_is_checked_by_the_file(path, original, monkeypatch):
    monkeypatch.setattr("symgrad.onnx.writing.ranks._MOST_VARIANTS", 1)
    rows = sg.onnx.load(original)["rows"]
    nodes = assert_survives(path, [sym.transpose(rows)], *CALLS).graph.node
    assert [node.op_type for node in nodes[-4:]] == ["Shape", "Reshape", "Reshape", "Transpose"]


def test_a_rank_that_depends_on_the_lengths_is_refused(path):
    model = sg.onnx.load(parsed("g (float[n, 3] x) => (y) { y = Squeeze(x) }"))
    with pytest.raises(sg.GraphError, match=r"(?s)Squeeze.*how many axes"):
        sg.onnx.save(path, model)


def test_the_gradient_of_a_model_with_fixed_lengths(path, original):
    hidden = sg.onnx.load(original).outputs(x=(x := sym.Variable("x", (5, 7, 4), "float32")))
    assert_survives(path, [sg.grad(sym.sum(sym.sin(hidden[0])), x)], CALLS[1])


@pytest.mark.parametrize(
    "text",
    [
        control.ON_DATA,
        control.STACKING,
        control.BREAKING.replace("LIMIT", "four"),
        control.BREAKING.replace("LIMIT", '""'),
        control.SCANNING,
    ],
    ids=["if", "counted loop", "bounded loop", "endless loop", "scan"],
)
def test_control_flow(path, text):
    calls = [{"x": sign * normal(rows, 3)} for rows in (1, 4) for sign in (1, -1)]
    assert_unchanged(path, control.model_of(text), *calls)


def is_of_an_old_opset(case):
    return case.values[2].get("opset", 21) < 21


@layers.cases(
    *filter(is_of_an_old_opset, layers.EVERY_CASE),
    layers.case("GroupNormalization", layers.LINES, normal(2), normal(2), num_groups=2, opset=18),
)
def test_nodes_of_old_opsets_keep_their_meaning(path, kind, arrays, options):
    model, arguments = one_node(kind, *arrays, **options)
    assert_survives(path, sg.onnx.load(model).outputs, arguments)


def test_a_model_keeps_its_metadata(path):
    original = parsed("g (float[n] x) => (y) { y = Mul(x, w) }", w=normal(3))
    onnx.helper.set_model_props(original, {"names": "cat, dog"})
    original.doc_string, original.model_version, original.graph.doc_string = "Pets", 3, "Scales"
    again = saved(path, sg.onnx.load(original).freeze("w").cut("y"))
    assert again.metadata_props == original.metadata_props
    assert (again.doc_string, again.model_version, again.graph.doc_string) == ("Pets", 3, "Scales")
    assert again.producer_name == "symgrad"


def test_a_head_fits_a_pool_whose_windows_old_opsets_miscount(path):
    windows = "<kernel_shape = [2], strides = [2], pads = [1, 1], ceil_mode = 1>"
    text = f"g (float[n, 1, 3] x) => (y) {{ y = MaxPool {windows} (x) }}"
    head = sg.onnx.load(parsed(text, 18))["y"] @ normal(2, 5)
    assert_survives(path, [head], {"x": normal(4, 1, 3)})


def test_metadata_need_not_be_text(path):
    original = parsed("g (float[n] x) => (y) { y = Neg(x) }")
    onnx.helper.set_model_props(original, {"author": "????"})
    original.doc_string = "????"
    data = original.SerializeToString().replace(b"????", b"Ren\xe9")
    sg.onnx.save(path, sg.onnx.load(data))
    again = onnx.load(path)
    assert (again.metadata_props[0].value, again.doc_string) == (b"Ren\xe9", "Ren\ufffd")


def test_a_branch_that_cannot_fit_is_written_as_a_failure(path):
    text = control.MISFIT.replace("FITTING", "then").replace("OTHER", "else")
    y = sg.onnx.load(control.model_of(text.replace("ROWS, COLUMNS", "2, 5")))["y"]
    model = assert_survives(path, [y], {"x": normal(2, 5), "levels": np.float32([1, 0])})
    with pytest.raises(InvalidArgument, match="out of data bounds"):
        in_onnxruntime(model, {"x": normal(2, 5), "levels": np.float32([-1, 0])})

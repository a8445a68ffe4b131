"""Loaded models: their shapes, weights, gradients, and the ways to change them."""

import pickle

import numpy as np
import onnx
import pytest

import symgrad as sg
from symgrad import graph_util, optim, sym
from symgrad.testing import check_function
from tests.frontend.onnx.models import assert_matches_onnxruntime, in_onnxruntime, normal, parsed

ENCODER = """
encoder (int64[batch, length] ids) => (float[batch, length, 11] scores, float[batch, 6] pooled) {
    words = Gather(table, ids)
    shape = Shape(ids)
    length = Gather(shape, one)
    places = Range(zero, length, one)
    offsets = Gather(places_table, places)
    summed = Add(words, offsets)
    parts = Concat <axis = 0> (shape, heads)
    split = Reshape(summed, parts)
    weights = Softmax(split)
    whole = Shape(summed)
    merged = Reshape(weights, whole)
    masked = Add(merged, mask)
    scaled = Mul(masked, scale)
    hidden = MatMul(scaled, dense)
    tied = Transpose(table)
    scores = MatMul(hidden, tied)
    pooled = ReduceMean <keepdims = 0> (hidden, axes)
}"""
WEIGHTS = {"table": normal(11, 6), "places_table": normal(9, 6, seed=1), "dense": normal(6, 6)}
IDS = np.array([[1, 2, 3], [3, 10, 0]])


def encoder(mask=0.0):
    integers = {"zero": 0, "one": 1, "heads": [2, -1], "axes": [1]}
    floats = {"scale": np.float32(0.5), "mask": np.float32([0, 0, 0, 0, 0, mask])}
    return parsed(ENCODER, **WEIGHTS, **integers, **floats)


@pytest.fixture
def model():
    return sg.onnx.load(encoder()).freeze("mask")


def test_a_model_runs_at_any_shape(target):
    calls = [{"ids": IDS}, {"ids": np.arange(7)[None]}, {"ids": IDS}]
    assert_matches_onnxruntime(encoder(), *calls, target=target)


def test_named_dimensions_are_known_before_a_call(model):
    assert (model["words"].shape, model["pooled"].shape) == (("batch", "length", 6), ("batch", 6))
    assert model["scores"].shape == ("batch", "length", 11)  # which only the file says
    assert model.inputs["ids"].dtype == "int64" and model.output_names == ["scores", "pooled"]
    assert graph_util.infer_shape(model.outputs, ids=(4, 2))[1] == [[4, 2, 11], [4, 6]]


def test_a_stale_declaration_binds_nobody():
    model = parsed("g (float[n, m] x) => (float[n, 7] y) { y = Relu(x) }")
    assert_matches_onnxruntime(model, {"x": normal(2, 3)})


def test_scalars_masks_and_integers_are_not_weights():
    model = sg.onnx.load(encoder(mask=-np.inf))
    assert model.trainable.keys() == list(WEIGHTS) == [w.name for w in model.trainable]
    assert "dense" in model.trainable and dict(model.trainable)["dense"] == model["dense"]
    assert set(sg.compile(model.outputs).params) == set(WEIGHTS)


def test_statistics_and_what_decides_shapes_are_not_trained():
    text = """g (float[n, 2, 3] x) => (y) {
        shared = Identity(mean)
        z = BatchNormalization(x, gamma, beta, shared, variance)
        y = Resize(z, "", scales)
    }"""
    vectors = dict.fromkeys(["gamma", "beta", "mean", "variance"], np.float32([1, 2]))
    model = sg.onnx.load(parsed(text, **vectors, scales=np.float32([1, 1, 2])))
    assert model.trainable.keys() == ["gamma", "beta"]
    assert set(sg.compile(model.outputs).params) == set(vectors)


def test_every_weight_has_its_gradient(model):
    """The table is both looked up and multiplied by, and only shapes choose the places."""
    scores = model["scores"](ids=sym.constant(IDS))
    check_function(
        scores, values=WEIGHTS | {"mask": np.zeros(6, "f")}, numerical_grads=True, order=2
    )


def test_a_gradient_needs_no_forward_value(target):
    text = "g (float[n, 6] x) => (y) { s = Shape(x)  t = Gather(s, order)  y = Reshape(x, t) }"
    model = sg.onnx.load(parsed(text, order=[1, 0]))
    head = sym.Variable("head", dtype="float32")
    f = sg.compile(sg.grad(model["y"], model["x"], head), target=target)
    np.testing.assert_array_equal(f(x=normal(2, 6), head=normal(6, 2)), normal(2, 6))


def test_a_gradient_passes_through_an_upgraded_node():
    """Whose parts ONNX's inference has never seen."""
    y = sg.onnx.load(parsed("g (float[2, 3, 4] x) => (y) { y = Softmax(x) }", opset=11))["y"]
    check_function(y, numerical_grads=True)


def test_a_new_head_trains_on_a_partly_frozen_body(model, target):
    model = model.freeze("*table")
    assert model.trainable.keys() == ["dense"]
    labels = sym.Variable("labels", ("batch",), "int64")
    loss = sym.softmax_cross_entropy(sym.dense(model["pooled"], units=2, name="head"), labels)
    step = sg.compile(loss, updates=optim.Adam(lr=0.1).updates(loss), target=target)
    losses = [step(ids=IDS, labels=[0, 1]) for _ in range(60)]
    assert losses[-1] < 0.1 * losses[0] and step.params["head_weight"].shape == (2, 6)
    np.testing.assert_array_equal(step.params["table"], WEIGHTS["table"])
    assert not np.allclose(step.params["dense"], WEIGHTS["dense"])


def test_a_cut_keeps_only_what_it_needs(model):
    cut = model.cut("summed")
    assert cut.trainable.keys() == ["table", "places_table"] and cut.inputs.keys() == ["ids"]
    expected = WEIGHTS["table"][IDS] + WEIGHTS["places_table"][:3]
    np.testing.assert_array_equal(sg.compile(cut.outputs, target="numpy")(ids=IDS)[0], expected)


def test_unknown_names_are_errors(model):
    with pytest.raises(sg.InputError, match="no value called 'poled'; did you mean 'pooled'"):
        model["poled"]
    with pytest.raises(sg.InputError, match=r"no weight's name matches 'layer\*'"):
        model.freeze("layer*")


def test_a_model_survives_saving_and_pickling(model, tmp_path):
    sg.save(tmp_path / "f.sg", sg.compile(model.outputs, target="numpy"))
    unpickled = sg.compile(pickle.loads(pickle.dumps(model.outputs)), target="numpy")
    for function in sg.load(tmp_path / "f.sg"), unpickled:
        expected = in_onnxruntime(encoder(), {"ids": IDS})
        for found, wanted in zip(function(ids=IDS), expected, strict=True):
            np.testing.assert_allclose(found, wanted, 1e-5, 1e-5)


def test_a_model_can_be_mapped_over_a_batch(model):
    ids = sym.Variable("many", (4, 2, 3), "int64")
    mapped = sg.vmap(lambda each: model["pooled"](ids=each))(ids)
    many = np.random.randint(0, 11, (4, 2, 3))
    expected = [in_onnxruntime(encoder(), {"ids": each})[1] for each in many]
    np.testing.assert_allclose(sg.compile(mapped, target="numpy")(many=many), expected, 1e-5, 1e-5)


def test_a_fixed_batch_can_be_replaced():
    model = sg.onnx.load(parsed("g (float[1, 3] x) => (float[1, 3] y) { y = Relu(x) }"))
    y = model["y"](x=sym.Variable("x", ("batch", 3), "float32"))
    assert sg.compile(y, target="numpy")(x=normal(5, 3)).shape == (5, 3)


RESHAPE = "g (float[n] x, int64[2] shape) => (y) { y = Reshape(x, shape) }"


def test_an_input_that_decides_a_shape_specialises_on_its_elements(target):
    f = sg.compile(sg.onnx.load(parsed(RESHAPE))["y"], target=target)
    for shape in (2, 3), (3, 2), (2, 3):
        assert f(x=normal(6), shape=np.array(shape)).shape == shape
    with pytest.raises(sg.InputError, match=r"(?s)Reshape.*6 elements.*Reshape 'y' at <model>:1"):
        f(x=normal(6), shape=[4, 2])
    with pytest.raises(sg.InputError, match="'shape' must be int64"):
        f(x=normal(6), shape=[1.5, 4])


def test_floats_from_data_cannot_decide_a_shape():
    text = "g (float[n] x) => (y) { stop = ReduceMax <keepdims = 0> (x)  y = Range(a, stop, a) }"
    found = sg.onnx.load(parsed(text, a=np.float32(1)))["y"]
    with pytest.raises(sg.GraphError, match="a shape depends on the data in 'x'"):
        sg.compile(found)(x=normal(5000))
    with pytest.raises(sg.GraphError, match="elements of the parameter 'w'"):
        sg.compile(found(x=sym.Variable("w", init=normal(3))))


def test_an_empty_cache_grows():
    text = "g (float[2, past] cache, float[2, 1] x) => (y) { y = Concat <axis = 1> (cache, x) }"
    calls = [{"cache": normal(2, past), "x": normal(2, 1)} for past in (0, 1)]
    assert_matches_onnxruntime(parsed(text), *calls)


def test_functions_are_inlined():
    functions = """<domain: "local", opset_import: ["": 21, "local": 1]>
        twice <slope> (x) => (y) { z = LeakyRelu <alpha: float = @slope> (x)  y = Add(z, z) }"""
    text = """g (float[n] x) => (y) {
        z = local.twice <slope = 0.5> (x)
        y = local.twice <slope = 0.1> (z)
    }"""
    assert_matches_onnxruntime(parsed(text, functions=functions), {"x": normal(5)})


@pytest.mark.parametrize(
    "node", ["CenterCropPad <axes = [2, 3]> (x, size)", "RotaryEmbedding(x, cos, sin, places)"]
)
def test_a_function_operator_may_read_small_initialisers(node):
    arrays = {"size": [2, 6], "cos": normal(5, 2), "sin": normal(5, 2), "places": [[4, 0, 1]]}
    model = parsed(f"g (float[n, 2, 3, 4] x) => (y) {{ y = {node} }}", 23, **arrays)
    assert_matches_onnxruntime(model, {"x": normal(1, 2, 3, 4)})


@pytest.mark.parametrize(
    ("opset", "body"),
    [
        (9, "y = Slice <starts = [1], ends = [9223372036854775807], axes = [2]> (x)"),
        (9, "y = Pad <pads = [0, 1, 0, 0, 0, 2], value = 1.5> (x)"),
        (9, "y = Clip <min = -0.5> (x)"),
        (9, "y, at = TopK <k = 2> (x)"),
        (11, "y = Softmax(x)"),
        (11, "y = LogSoftmax <axis = 0> (x)"),
        (11, "y = Hardmax <axis = -1> (x)"),
        (11, "z = Unsqueeze <axes = [0, -1]> (x)  y = Squeeze <axes = [0]> (z)"),
        (11, "y, z = Split <axis = 2, split = [1, 3]> (x)"),
        (13, "y, z = Split <axis = 2> (x)"),
        (11, "y = ReduceSum <axes = [1], keepdims = 0> (x)"),
        (17, "y = ReduceL2 <axes = [-1, 0]> (x)"),
    ],
)
def test_older_opsets_keep_their_meaning(opset, body):
    model = parsed(f"g (float[n, 3, 4] x) => (y) {{ {body} }}", opset)
    assert_matches_onnxruntime(model, {"x": normal(2, 3, 4)})


@pytest.mark.parametrize("step", [1, 2, -1, -3])
def test_slices_clamp_their_bounds(step):
    text = "g (float[5] x, int64[1] a, int64[1] b) => (y) { y = Slice(x, a, b, axes, step) }"
    bounds = [[each] for each in (-(2**63), -9, -5, -1, 0, 3, 5, 9)]
    calls = [{"x": normal(5), "a": np.array(a), "b": np.array(b)} for a in bounds for b in bounds]
    assert_matches_onnxruntime(parsed(text, axes=[0], step=[step]), *calls)


def test_names_stay_data(target):
    model = parsed("g (float[n] x) => (y) { y = Mul(x, w) }", w=normal(3))
    hostile = 'a"\n}; define void @evil() { ; */ %x'
    model.graph.initializer[0].name = model.graph.node[0].input[1] = hostile
    model.graph.node[0].name = model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = (
        hostile
    )
    loaded = sg.onnx.load(model)
    assert_matches_onnxruntime(model, {"x": normal(3)}, target=target)
    assert loaded.trainable.keys() == [hostile]
    assert "\n}; define" not in graph_util.Graph(loaded.outputs).ir()


def test_a_sparse_initialiser_is_read():
    model = parsed("g (float[2, 2] x) => (y) { y = Add(x, w) }")
    parts = map(onnx.numpy_helper.from_array, (np.float32([5, 7]), np.array([1, 2])), "wi")
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(*parts, (2, 2)))
    f = sg.compile(sg.onnx.load(model)["y"], target="numpy")
    np.testing.assert_array_equal(f(x=np.zeros((2, 2))), [[0, 5], [7, 0]])

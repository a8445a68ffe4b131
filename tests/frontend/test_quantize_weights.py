import copy
import gc
import pickle
import tracemalloc

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest

import symgrad as sg
from symgrad import nn, optim, sym

RNG = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def fresh_names():
    yield
    nn.clear_parameters()


def normal(*shape):
    return RNG.standard_normal(shape, "float32")


def uneven(shape, axis):
    """Its channels differ a thousandfold in size, so scales along another axis would lose some."""
    sizes = np.logspace(-3, 0, shape[axis], dtype="float32")
    return normal(*shape) * sizes.reshape(-1, *[1] * (len(shape) - axis - 1))


def rounded(w, depth):
    scale = np.abs(w).max(axis=depth, keepdims=True) / np.float32(127)
    return np.rint(w / scale) * scale


def run(outputs, **arguments):
    return sg.compile(outputs, target="numpy")(**arguments)


def stored(model):
    return {key: w.dtype for key, w in model.named_parameters(trainable_only=False).items()}


def in_a_loop(x, w):
    return sym.scan(lambda h, row: (h + row @ w, None), sym.zeros((5,), "float32"), x)[0]


USES = {
    "x @ w": ((16, 5), 1, (3, 16), lambda x, w: x @ w),
    "w @ x": ((5, 16), 0, (16, 3), lambda x, w: w @ x),
    "x @ w.T": ((5, 16), 0, (3, 16), lambda x, w: x @ w.T),
    "dense": ((5, 16), 0, (3, 16), lambda x, w: sym.dense(x, w, use_bias=False)),
    "einsum": ((16, 5), 1, (3, 16), lambda x, w: sym.einsum("...i,io->...o", x, w)),
    "conv": ((5, 2, 3, 3), 0, (1, 2, 4, 4), lambda x, w: sym.conv2d(x, w, use_bias=False)),
    "rows": ((5, 16), 0, (16,), lambda x, w: x * w[sym.arange(5)]),
    "scan": ((16, 5), 1, (3, 16), in_a_loop),
    "vmap": ((16, 5), 1, (3, 16), lambda x, w: sg.vmap(lambda row: row @ w)(x)),
}


@pytest.mark.parametrize("use", USES)
def test_a_graph_gets_a_scale_for_each_output_channel(use):
    shape, axis, input_shape, build = USES[use]
    w, data, x = (
        uneven(shape, axis),
        normal(*input_shape),
        sym.Variable("x", input_shape, "float32"),
    )
    y = sg.quantize_weights(build(x, sym.Variable("w", init=w)))
    assert set(y.list_input_names()) == {"x", "w_int8", "w_scale"}
    nearest = rounded(w, tuple(set(range(w.ndim)) - {axis}))
    np.testing.assert_array_equal(run(y, x=data), run(build(x, sym.constant(nearest)), x=data))


def test_each_matrix_of_a_scanned_stack_has_scales_of_its_own():
    def layers(w):
        return sym.scan(lambda h, matrix: (sym.tanh(h @ matrix), None), sym.constant(data), w)[0]

    w, data = uneven((3, 16, 16), 0), normal(2, 16)
    y = sg.quantize_weights(layers(sym.Variable("w", init=w)))
    np.testing.assert_array_equal(run(y), run(layers(sym.constant(rounded(w, 1)))))


def test_other_parameters_and_excluded_ones_stay_floats():
    shapes = {"a": (16, 16), "keep.b": (16, 16), "added": (16, 16), "narrow": (16, 4)}
    a, b, added, narrow = (sym.Variable(k, init=normal(*shape)) for k, shape in shapes.items())
    x = sym.Variable("x", (16, 16), "float32")
    y, z = sg.quantize_weights([x @ a @ b + added, x[:, :4] @ narrow.T], exclude="keep.*")
    assert y.list_input_names() == ["x", "a_int8", "a_scale", "keep.b", "added"]
    assert z.list_input_names() == ["x", "narrow"]


@pytest.mark.parametrize("target", ["llvm", pytest.param("cuda-sim", marks=pytest.mark.exhaustive)])
def test_a_function_is_quantised_as_trained_and_can_be_saved(target, tmp_path):
    x, calls = sym.Variable("x", ("batch", 16), "float32"), sym.Variable("calls", (), "int64", 0)
    y = sym.dense(x, units=5, name="fc")
    function = sg.compile(y, [x], updates={calls: calls + 1}, target=target)
    w = function.params["fc_weight"] = normal(5, 16)
    small, data = sg.quantize_weights(function), normal(3, 16)
    assert set(small.params) == {"fc_weight_int8", "fc_weight_scale", "fc_bias", "calls"}
    np.testing.assert_allclose(small(data), data @ rounded(w, 1).T, atol=1e-5)
    assert function.params["calls"] == 1 and small.target == target
    sg.save(tmp_path / "small.sg", small)
    np.testing.assert_array_equal(sg.load(tmp_path / "small.sg")(data), small(data))


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(7, 16)
        self.mix = nn.Sequential(nn.LayerNorm(), nn.MultiHeadAttention(2))
        self.recur = nn.LSTM(16)
        self.own = nn.Weight("own", normal(16, 16) / 4)

    def forward(self, tokens):
        h, _ = self.recur(self.mix(self.embed(tokens)))
        return h @ self.own @ self.embed.params["weight"].T


TOKENS = RNG.integers(7, size=(2, 3))


def scores(model):
    return run(model(sym.Variable("tokens", TOKENS.shape, "int64")), tokens=TOKENS)


def test_a_module_is_quantised_in_place_for_symbols_and_tensors():
    model = Tagger()
    before = scores(model)
    assert sg.quantize_weights(model) is model
    matrices = {k: w.dtype for k, w in model.named_parameters(False).items() if w.ndim > 1}
    assert len(matrices) == 8 and set(matrices.values()) == {"int8"}
    after = scores(model)
    assert 0 < np.abs(after - before).max() < 0.03 * np.abs(before).max()
    np.testing.assert_allclose(model(sg.Tensor(TOKENS)).data, after, atol=1e-5)
    np.testing.assert_array_equal(scores(copy.deepcopy(model)), after)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model.own)).data, model.own.data)


@pytest.mark.parametrize("passes_model", [True, False])
def test_a_quantised_module_is_saved_as_int8_and_loads_into_another(tmp_path, passes_model):
    def made():
        nn.clear_parameters()
        return nn.Dense(5, input_size=16)

    floats, integers, data = tmp_path / "floats", tmp_path / "integers", normal(2, 16)
    first = made()
    nn.save_parameters(floats, first if passes_model else None)
    sg.quantize_weights(first)
    nn.save_parameters(integers, first if passes_model else None)
    second = made()
    given = second if passes_model else None
    with pytest.raises(sg.InputError, match="weight' is missing"):
        nn.load_parameters(integers, given)
    stale = sg.quantize_weights(second)(data).data
    with pytest.raises(sg.InputError, match="weight_int8' is missing"):
        nn.load_parameters(floats, given)
    nn.load_parameters(integers, given)
    np.testing.assert_array_equal(second(data).data, first(data).data)
    assert not np.array_equal(stale, second(data).data)


def test_the_rest_of_a_quantised_module_trains():
    model = sg.quantize_weights(nn.Dense(5, input_size=16)).freeze().freeze(False)
    x, weight = sym.Variable("x", (2, 16), "float32"), model.params["weight"]
    before, loss = weight.data, sym.sum(model(x))
    sg.compile(loss, updates=optim.SGD(0.5).updates(loss), target="numpy")(x=normal(2, 16))
    np.testing.assert_array_equal(model.params["bias"].data, [-1] * 5)
    np.testing.assert_array_equal(weight.data, before)
    for attribute, value in ("data", 0), ("trainable", True):
        with pytest.raises(sg.InputError, match="is quantised"):
            setattr(weight, attribute, value)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64"])
def test_a_weight_keeps_its_dtype_and_a_row_of_zeros(dtype):
    layer = nn.Dense(3, input_size=32, dtype=dtype)
    weight = layer.params["weight"]
    weight.data[0] = 0
    before = weight.data.astype("float64")
    sg.quantize_weights(layer)
    assert weight.dtype == dtype and not weight.data[0].any()
    np.testing.assert_array_equal(run(weight.variable), weight.data)
    assert np.abs(weight.data.astype("float64") - before).max() < np.abs(before).max() / 127


def test_a_weight_converts_its_array_but_never_wraps_or_overflows():
    array = np.float16([0.1, 3])
    weight = nn.Weight("w", array, dtype="float32")
    assert weight.dtype == "float32" and weight.data.tolist() == array.tolist()
    for given, dtype in ([1e9], "float16"), ([300], "int8"):
        with pytest.raises(sg.InputError):
            nn.Weight("w", given, trainable=False, dtype=dtype)


def test_the_floats_are_freed_at_once():
    gc.collect()
    tracemalloc.start()
    try:
        model = nn.Dense(1024, input_size=1024, name="fc", initializer=1.0)
        before = tracemalloc.get_traced_memory()[0]
        sg.quantize_weights(model)
        assert before - tracemalloc.get_traced_memory()[0] > 2.9 * 1024**2
    finally:
        tracemalloc.stop()


def test_an_onnx_model_is_quantised_and_written_back(tmp_path):
    proto = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 21]>
        net (int64[n] ids) => (float[n, 5] y)
        { rows = Gather(table, ids)  h = MatMul(rows, mix)  y = Gemm<transB = 1>(h, out) }""")
    arrays = {"table": uneven((7, 16), 0), "mix": uneven((16, 16), 1), "out": uneven((5, 16), 0)}
    proto.graph.initializer.extend(map(onnx.numpy_helper.from_array, arrays.values(), arrays))
    model, ids = sg.quantize_weights(sg.onnx.load(proto)), np.arange(7)
    expected = rounded(arrays["table"], 1) @ rounded(arrays["mix"], 0) @ rounded(arrays["out"], 1).T
    np.testing.assert_allclose(run(model["y"], ids=ids), expected, rtol=1e-4, atol=1e-9)

    sg.onnx.save(path := tmp_path / "small.onnx", model)
    matrices = [x for x in onnx.load(path).graph.initializer if len(x.dims) == 2]
    assert [x.data_type for x in matrices] == [onnx.TensorProto.INT8] * 3
    [theirs] = onnxruntime.InferenceSession(path).run(None, {"ids": ids})
    np.testing.assert_allclose(theirs, expected, rtol=1e-4, atol=1e-9)


def test_what_cannot_be_quantised_says_why_and_changes_nothing():
    model = nn.Sequential(nn.Dense(16), nn.Dense(2))
    with pytest.raises(sg.InputError, match="on their first call"):
        sg.quantize_weights(model)
    model(x := sym.Variable("x", (1, 16), "float32"))
    model[1].params["weight"].data[0, 0] = np.nan
    for subject, exclude, message in [
        (model, (), "1/weight' holds a NaN"),
        (model, "head*", r"no weight's name matches 'head\*'; some are: 0/weight"),
        (model, "*", "nothing to quantise"),
        (sym.dense(x, units=2, name="fc"), (), "'fc_weight' has no value yet"),
    ]:
        with pytest.raises(sg.InputError, match=message):
            sg.quantize_weights(subject, exclude=exclude)
    assert set(stored(model).values()) == {"float32"}
    with pytest.raises(TypeError, match="not ndarray"):
        sg.quantize_weights(normal(16, 16))


def test_a_symbol_whose_weights_were_trained_is_refused():
    y = sym.Variable("x", (1, 16), "float32") @ sym.Variable("w", init=normal(16, 2))
    function = sg.compile(y, target="numpy")
    function.params["w"] = normal(16, 2)
    with pytest.raises(sg.InputError, match="quantise the function"):
        sg.quantize_weights(y)

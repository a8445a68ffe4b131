"""Whole graphs that were built in symgrad: layers, gradients, loops, and what is refused."""

import numpy as np
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

import symgrad as sg
from symgrad import nn, optim, sym
from tests.frontend.onnx.models import in_onnxruntime, normal
from tests.frontend.onnx.writing.written import assert_computes, assert_survives, saved, shapes


def variable(*shape, name="x", dtype="float32"):
    return sym.Variable(name, shape, dtype)


def calls(x):
    """Arguments for `x`, in which each named length is 1, short or long."""
    for seed, length in enumerate((1, 6, 13)):
        shape = [n if isinstance(n, int) else length + 2 * at for at, n in enumerate(x.shape)]
        yield {"x": normal(*shape, seed=seed).astype(x.dtype)}


def perceptron():
    return nn.Sequential(nn.Dense(5), nn.BatchNorm(), sym.relu, nn.Dropout(0.5), nn.Dense(3))


def convolutional():
    layers = nn.Conv2d(4, 3, padding=1), nn.BatchNorm(), sym.relu, nn.MaxPool2d(2, strides=1)
    return nn.Sequential(*layers, nn.ConvTranspose2d(2, 2), sym.global_avg_pool2d, sym.flatten)


def transformer():
    attention = nn.MultiHeadAttention(2, causal=True)
    return nn.Sequential(
        nn.LayerNorm(), attention, nn.RMSNorm(), nn.TimeDistributed(nn.Dense(3)), sym.gelu
    )


MODELS = [
    (perceptron, ("batch", 4)),
    (convolutional, ("batch", 3, "height", "width")),
    (transformer, ("batch", "steps", 8)),
    (lambda: nn.LSTM(3, dropout=0.2), ("batch", "steps", 4)),
]


@pytest.mark.parametrize(("make", "shape"), MODELS, ids=["dense", "conv", "attention", "lstm"])
def test_layers_keep_their_lengths_open(path, make, shape):
    x = variable(*shape)
    y = make().eval()(x)
    model = assert_survives(path, y if isinstance(y, tuple) else [y], *calls(x))
    assert shapes(model.graph.input) == {"x": shape}
    assert {each[0] for each in shapes(model.graph.output).values()} == {"batch"}


def test_a_two_way_recurrent_layer_takes_a_mask(path):
    x = variable("batch", "steps", 4)
    layer = nn.RNN(3, "gru", num_layers=2, bidirectional=True).eval()
    assert_survives(path, layer(None, x, mask=x[..., 0] > -0.5), *calls(x))


def test_trained_weights_and_statistics_are_written(path):
    x, layers = variable("batch", 4), perceptron()
    loss = sym.mean(sym.square(layers(x) - 1))
    step = sg.compile(loss, updates=optim.Adam(lr=0.1).updates(loss), target="numpy")
    y = layers.eval()(x)
    before = saved(path, y)
    step(x=normal(8, 4))
    after = saved(path, y, params=step.params)
    assert_computes(after, sg.compile([y], params=step.params, target="numpy"), *calls(x))
    old, new = (model.graph.initializer for model in (before, after))
    assert sum(a != b for a, b in zip(old, new, strict=True)) >= len(old) - 1  # a bias may not move
    assert {each.name for each in after.graph.initializer} < set(step.params)


def test_a_training_step_is_written_without_its_updates(path):
    w = sym.Variable("w", init=np.float32([1, 2]))
    step = sg.compile(sym.sum(variable("n", 2) * w), updates={w: 2 * w}, target="numpy")
    step(x=np.ones((1, 2)))
    ones = {"x": np.ones((3, 2), np.float32)}
    assert in_onnxruntime(saved(path, step), ones) == [18]
    assert in_onnxruntime(saved(path, step, params={"w": [0, 1]}), ones) == [3]
    np.testing.assert_array_equal(step.params["w"], [2, 4])


@pytest.mark.parametrize(
    ("make", "shape"),
    [MODELS[0], *(pytest.param(*each, marks=pytest.mark.exhaustive) for each in MODELS[1:])],
)
def test_gradients_of_layers(path, make, shape):
    x = variable(shape[0], *(n if isinstance(n, int) else 4 for n in shape[1:]))
    y = make().eval()(x)
    loss = sym.mean(sym.sin(y[0] if isinstance(y, tuple) else y))
    assert_survives(path, sg.grad(loss, loss.list_input_variables(), None, True), *calls(x))


def scanned(x, w):
    def cell(h, row):
        h = sym.tanh(h @ w + row)
        return h, 2 * h

    return sym.scan(cell, sym.zeros(3), x, reverse=True)


def halved(x, w, limit=None):
    return [sym.while_loop(lambda h: sym.max(abs(h)) > 0.2, lambda h: h @ w, x, limit)]


def nested(x, w):
    def cell(h, row):
        return sym.cond(row[0] > 0, lambda: halved(h + row, w)[0], lambda: h - row), h

    return sym.scan(cell, sym.ones(3), x)


LOOPS = {
    "scan": scanned,
    "counted": lambda x, w: sym.scan(lambda h, _: (h @ w, h), x, length=3),
    "while": halved,
    "bounded": lambda x, w: halved(x, w, 2),
    "cond": lambda x, w: [sym.cond(x[0, 0] > 0.2, lambda: x @ w, lambda: x)],
    "nested": nested,
    "vmap": lambda x, w: [sg.vmap(lambda row: sg.grad(sym.sum(sym.tanh(row @ w)), w))(x)],
    "gradient of scan": lambda x, w: sg.grad(sym.sum(scanned(x, w)[1]), [x, w]),
    "gradient of while": lambda x, w: sg.grad(halved(x, w), [x, w]),
    "while that never runs": lambda x, w: sg.grad(halved(x, w, 0), [x, w]),
    "two derivatives of while": lambda x, w: [sg.grad(sg.grad(halved(x, w), x)[0] ** 2, w)],
    "gradients of while": lambda x, w: [sg.vmap(lambda v: sg.grad(halved(v, w), v)[0])(x)],
    "jvp": lambda x, w: sg.jvp([*scanned(x, w), *halved(x, w)], w, sym.ones_like(w)),
    "jacobian": lambda x, w: [
        sg.jacobian(sym.tanh(x[0] @ w), w),
        sg.hessian(sym.sum(sym.sin(x @ w)), w),
    ],
    "second derivative": lambda x, w: [sg.grad(sym.sum(sg.grad(sym.tanh(x @ w), x) ** 2), w)],
}


@pytest.mark.parametrize("build", LOOPS.values(), ids=LOOPS)
def test_loops_and_transforms(path, build):
    x, w = variable("n", 3), sym.Variable("w", init=normal(3, 3) / 6)
    assert_survives(path, build(x, w), *calls(x))


def test_slices_and_reshapes_follow_the_lengths(path):
    x = variable("n", "m", 4)
    outputs = [x[::-2, 1:], x[-4::-1], sym.reshape(x, (-1, 2)), sym.concatenate(x, x, axis=1)]
    outputs += [sg.grad(sym.sum(sym.sin(sym.einsum("nmi,nki->nmk", x, x))), x)]
    outputs += [sym.mean(x, axis=1), sg.grad(sym.sum(sym.sin(x[1:, -1])), x)]
    assert_survives(path, outputs, *calls(x))


def test_an_index_out_of_range_stays_an_error(path):
    model = saved(path, sym.take(sym.Variable("w", init=normal(3)), variable("n", dtype="int64")))
    with pytest.raises(InvalidArgument, match="out of data bounds"):
        in_onnxruntime(model, {"x": np.array([3])})


def test_outputs_get_names_and_may_be_anything(path):
    x, w = variable("n"), sym.Variable("w", init=np.float32([1, 2]))
    y = sym.tanh(x, name="squashed")
    outputs = [y, y, x + 1, x, w, sym.ones(2)]
    model = assert_survives(path, outputs, *calls(x))
    assert list(shapes(model.graph.output)) == [
        "squashed",
        "squashed_1",
        "output2",
        "x",
        "w",
        "output5",
    ]
    assert shapes(saved(path, {"copy": x}).graph.output) == {"copy": ("n",)}


def test_odd_names_stay_text(path):
    names = ["_0", "_2", "_3", "_3_", 'a "b"\n../c', "größe:0 %s {}"]
    x = sym.Variable(names[-1], ("n (2*m)", None), "float32")
    total = sum((sym.Variable(name, init=np.float32([2])) for name in names[:-1]), x)
    model = saved(path, {"_7": sym.sin(total, name="_1") + 1, "ü\t": total})
    assert shapes(model.graph.input) == {names[-1]: ("n (2*m)", None)}
    assert list(shapes(model.graph.output)) == ["_7", "ü\t"]
    assert sg.onnx.load(path).trainable.keys() == names[:-1]
    assert in_onnxruntime(model, {names[-1]: np.ones((1, 1), "f")})[1] == 11


def test_one_error_lists_all_that_is_refused(path):
    x = variable(3, 3)
    with pytest.raises(sg.GraphError) as refusal:
        sg.onnx.save(path, sym.cholesky(sym.dropout(x, 0.5, training=True)))
    for part in ("dropout", "training=False", "cholesky", "ONNX has no operator", __file__):
        assert part in str(refusal.value)
    assert not any(path.parent.iterdir())


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: sym.sin(sym.Variable("x")), sg.GraphError, "how many axes 'x' has"),
        (lambda: sym.dense(variable("n", "m"), units=2), sg.GraphError, "has no value yet"),
        (lambda: {"x": sym.sin(variable(2))}, sg.InputError, "has the name of a variable"),
        (lambda: {"": variable(2)}, TypeError, "named by strings"),
        (list, sg.InputError, "no outputs"),
        (lambda: np.ones(2), TypeError, "expected a symbol"),
    ],
)
def test_bad_graphs_are_named(path, build, error, message):
    with pytest.raises(error, match=message):
        sg.onnx.save(path, build())


def test_bad_arguments_are_named(path):
    y = variable(2) * sym.Variable("w", init=normal(2))
    with pytest.raises(TypeError, match="the path first"):
        sg.onnx.save(y, path)
    with pytest.raises(TypeError, match="params maps names"):
        sg.onnx.save(path, y, params=[1])
    with pytest.raises(sg.InputError, match="no variable 'v'"):
        sg.onnx.save(path, y, params={"v": normal(2)})

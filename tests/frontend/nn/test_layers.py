"""Each layer against NumPy: its values, and its gradients against the reference's differences."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pytest

import symgrad as sg
from symgrad import nn, sym
from tests.frontend.nn import references as ref


class Case(NamedTuple):
    make: Callable
    inputs: list
    """Shapes of random floats, or arrays that get no gradient."""
    reference: Callable
    """Takes the weights and then the inputs."""
    shapes: dict | None = None
    call: Callable = lambda layer, *inputs: layer(*inputs)


def steps_of(cell, xs):
    cell.reset()
    return [cell(xs[step]) for step in range(3)]


def flat_rnn(layer, h, *xs):
    last, outputs = layer(h, list(xs))
    return [last, *outputs]


def unpooled(unpool, values, x):
    return unpool(values, nn.MaxPoolNd(2, strides=1)(x))


def grouped(x, count):
    rows = x.reshape(len(x) * count, -1).T
    return ((rows - rows.mean(0)) / np.sqrt(rows.var(0) + 1e-5)).T.reshape(x.shape)


MASK = np.array([[1, 1, 1, 1], [1, 0, 1, 0], [0, 0, 0, 0]], bool)
VISIBLE = np.array([[1, 0, 1, 1, 0]], bool)
INDICES = np.array([[4, -1, 0], [4, 2, 2]])
GEOMETRY = {"strides": 2, "padding": 1, "dilation": 2, "groups": 2}
SEQUENCES = [(2, 3), (4, 3), (1, 3)]

CASES = {
    "Dense": Case(
        lambda: nn.Dense(5, base_axis=1),
        [(4, 2, 3)],
        lambda w, x: ref.dense(x, w),
        {"weight": (5, 6), "bias": (5,)},
    ),
    "Dense on the last axis": Case(
        lambda: nn.Dense(5, base_axis=-1, use_bias=False),
        [(4, 2, 3)],
        lambda w, x: ref.dense(x, w, 2),
        {"weight": (5, 3)},
    ),
    "Dense with no batch": Case(lambda: nn.Dense(2, 0), [(4, 3)], lambda w, x: ref.dense(x, w, 0)),
    "Maxout": Case(
        lambda: nn.Maxout(2, 3),
        [(4, 5)],
        lambda w, x: np.stack([part.max(1) for part in np.split(ref.dense(x, w), 2, 1)], 1),
        {"weight": (6, 5), "bias": (6,)},
    ),
    "Embedding": Case(
        lambda: nn.Embedding(5, 3, ignore_index=-1),
        [INDICES],
        lambda w, indices: w["weight"][indices] * (indices != -1)[..., None],
        {"weight": (5, 3)},
    ),
    "Conv2d": Case(
        lambda: nn.Conv2d(4, (3, 2), **GEOMETRY),
        [(2, 6, 7, 6)],
        lambda w, x: ref.convolution(x, w, **GEOMETRY),
        {"weight": (4, 3, 3, 2), "bias": (4,)},
    ),
    "ConvNd": Case(lambda: nn.ConvNd(2), [(2, 3, 6)], lambda w, x: ref.convolution(x, w)),
    "ConvNd in 3-D": Case(
        lambda: nn.ConvNd(2, 2), [(1, 2, 3, 4, 3)], lambda w, x: ref.convolution(x, w)
    ),
    "ConvTranspose2d": Case(
        lambda: nn.ConvTranspose2d(6, (3, 2), **GEOMETRY),
        [(2, 4, 3, 4)],
        lambda w, x: ref.transposed_convolution(x, w, **GEOMETRY),
        {"weight": (4, 3, 3, 2), "bias": (6,)},
    ),
    "ConvTransposeNd": Case(
        lambda: nn.ConvTransposeNd(2), [(2, 3, 4)], lambda w, x: ref.transposed_convolution(x, w)
    ),
    "Conv2d that reflects": Case(
        lambda: nn.Conv2d(2, (3, 2), padding="same", padding_mode="reflect"),
        [(1, 2, 3, 4)],
        lambda w, x: ref.convolution(np.pad(x, [(0, 0), (0, 0), (1, 1), (0, 1)], "reflect"), w),
    ),
    "AvgPool2d": Case(
        lambda: nn.AvgPool2d(2, padding=1, ceil_mode=True),
        [(1, 2, 3, 2)],
        lambda w, x: (
            np.pad(x, [(0, 0), (0, 0), (1, 0), (1, 1)]).reshape(1, 2, 2, 2, 2, 2).mean((3, 5))
        ),
    ),
    "AvgPoolNd": Case(
        lambda: nn.AvgPoolNd(2, padding="same"),
        [(2, 2, 3)],
        lambda w, x: np.stack([x[..., :2].mean(-1), x[..., 2]], -1),
    ),
    "AdaptiveAvgPool2d": Case(
        lambda: nn.AdaptiveAvgPool2d((1, None)),
        [(2, 2, 3, 2)],
        lambda w, x: x.mean(2, keepdims=True),
    ),
    "AdaptiveMaxPool2d": Case(
        lambda: nn.AdaptiveMaxPool2d(2), [(1, 2, 3, 3)], lambda w, x: ref.max_pool(x, 2)
    ),
    "AdaptiveAvgPoolNd": Case(
        lambda: nn.AdaptiveAvgPoolNd(2), [(2, 2, 3)], lambda w, x: (x[..., :2] + x[..., 1:]) / 2
    ),
    "AdaptiveMaxPoolNd": Case(
        lambda: nn.AdaptiveMaxPoolNd(1), [(2, 2, 3)], lambda w, x: x.max(2, keepdims=True)
    ),
    "GroupNorm": Case(
        lambda: nn.GroupNorm(2),
        [(2, 4, 3)],
        lambda w, x: grouped(x, 2) * w["gamma"][:, None] + w["beta"][:, None],
        {"gamma": (4,), "beta": (4,)},
    ),
    "MaxPool2d": Case(nn.MaxPool2d, [(2, 2, 5, 4)], lambda w, x: ref.max_pool(x, 3), {}),
    "MaxPoolNd": Case(
        lambda: nn.MaxPoolNd(2, 2, 1), [(1, 2, 3, 4, 3)], lambda w, x: ref.max_pool(x, 2, 2, 1)
    ),
    "MaxUnpoolNd": Case(
        nn.MaxUnpoolNd,
        [(2, 2, 3, 2), (2, 2, 4, 3)],
        lambda w, values, x: ref.max_unpool(values, x, 2),
        call=unpooled,
    ),
    "BatchNorm": Case(
        nn.BatchNorm,
        [(4, 3, 2)],
        lambda w, x: ref.standardised(x, (0, 2)) * w["gamma"][:, None] + w["beta"][:, None],
        dict.fromkeys(["gamma", "beta", "moving_mean", "moving_var"], (3,)),
    ),
    "BatchNorm on several axes": Case(
        lambda: nn.BatchNorm(axis=(1, 2), epsilon=0.1, use_bias=False),
        [(4, 3, 2)],
        lambda w, x: ref.standardised(x, 0, 0.1) * w["gamma"],
        dict.fromkeys(["gamma", "moving_mean", "moving_var"], (3, 2)),
    ),
    "BatchNorm in evaluation": Case(
        lambda: nn.BatchNorm(axis=-1).eval(),
        [(4, 3)],
        lambda w, x: (
            (x - w["moving_mean"]) / np.sqrt(w["moving_var"] + 1e-5) * w["gamma"] + w["beta"]
        ),
    ),
    "LayerNorm": Case(
        lambda: nn.LayerNorm(1),
        [(4, 3, 2)],
        lambda w, x: ref.standardised(x, (1, 2)) * w["gain"] + w["bias"],
        {"gain": (3, 2), "bias": (3, 2)},
    ),
    "LayerNorm with no bias": Case(
        lambda: nn.LayerNorm(use_bias=False),
        [(4, 3)],
        lambda w, x: ref.standardised(x, 1) * w["gain"],
        {"gain": (3,)},
    ),
    "RMSNorm": Case(
        nn.RMSNorm,
        [(4, 2, 3)],
        lambda w, x: x / np.sqrt(np.mean(x * x, -1, keepdims=True) + 1e-6) * w["gain"],
        {"gain": (3,)},
    ),
    "MultiHeadAttention": Case(
        lambda: nn.MultiHeadAttention(2, causal=True),
        [(2, 4, 6)],
        lambda w, x: ref.attention(x, w, 2, visible=np.tri(4, dtype=bool)),
    ),
    "MultiHeadAttention on a memory": Case(
        lambda: nn.MultiHeadAttention(3, use_bias=False),
        [(4, 6), (5, 6), VISIBLE],
        lambda w, x, memory, mask: ref.attention(x, w, 3, memory, mask),
    ),
    "LSTMCell": Case(
        lambda: nn.LSTMCell(2, peephole=True),
        [(3, 4, 5)],
        lambda w, xs: ref.cell_steps(xs, w),
        {"weight": (5, 8), "recurrent_weight": (2, 8), "bias": (8,), "peephole": (6,)},
        steps_of,
    ),
    "GRUCell": Case(
        lambda: nn.GRUCell(2),
        [(3, 4, 5)],
        lambda w, xs: ref.cell_steps(xs, w, gru=True),
        {"weight": (5, 6), "recurrent_weight": (2, 6), "bias": (6,)},
        steps_of,
    ),
    "LSTM": Case(
        lambda: nn.LSTM(2),
        [(3, 4, 5), MASK, (3, 2), (3, 2)],
        lambda w, x, *others: ref.lstm(x, w, *others),
        {"weight": (5, 8), "recurrent_weight": (2, 8), "bias": (8,)},
        lambda layer, x, mask, h, c: layer(x, mask, initial_state=(h, c)),
    ),
    "LSTM with dropout in evaluation": Case(
        lambda: nn.LSTM(2, dropout=0.25, use_bias=False).eval(),
        [(3, 4, 5)],
        lambda w, x: ref.lstm(0.75 * x, w),
    ),
    "RNN": Case(
        lambda: nn.RNN(2),
        SEQUENCES,
        lambda w, *xs: ref.rnn("tanh", np.zeros((1, 3, 2)), xs, w),
        {"weight_0": (3, 2), "recurrent_weight_0": (2, 2), "bias_0": (2,)},
        lambda layer, *xs: flat_rnn(layer, None, *xs),
    ),
    "RNN of relus": Case(
        lambda: nn.RNN(2, "relu", num_layers=2, dropout=0.5).eval(),
        [(2, 3, 2), *SEQUENCES],
        lambda w, h, *xs: ref.rnn("relu", h, xs, w),
        call=flat_rnn,
    ),
    "RNN of GRUs both ways": Case(
        lambda: nn.RNN(2, "gru", num_layers=2, bidirectional=True),
        [(4, 3, 2), *SEQUENCES],
        lambda w, h, *xs: ref.rnn("gru", h, xs, w),
        call=flat_rnn,
    ),
    "TimeDistributed": Case(
        lambda: nn.TimeDistributed(nn.Dense(2, base_axis=1)),
        [(3, 4, 2, 3)],
        lambda w, x: np.stack(
            [x[:, t].reshape(3, 6) @ w["layer/weight"].T + w["layer/bias"] for t in range(4)], 1
        ),
    ),
    "Sequential": Case(
        lambda: nn.Sequential(nn.Dense(3, use_bias=False), sym.tanh, nn.Dense(2, use_bias=False)),
        [(4, 5)],
        lambda w, x: np.tanh(x @ w["0/weight"].T) @ w["2/weight"].T,
    ),
    "Dropout": Case(lambda: nn.Dropout(0.5).eval(), [(4, 3)], lambda w, x: x),
    "Readout": Case(nn.Readout, [(2, 4, 3)], lambda w, x: x.sum(1)),
    "Readout of maxima": Case(lambda: nn.Readout("max", 2), [(2, 4, 3)], lambda w, x: x.max(2)),
    "Readout of both": Case(
        lambda: nn.Readout("summax"), [(2, 4, 3)], lambda w, x: np.hstack([x.sum(1), x.max(1)])
    ),
}


class Model(nn.Module):
    def __init__(self, case):
        super().__init__(dtype="float64")
        self.layer, self.call = case.make(), case.call

    def forward(self, *inputs):
        return listed(self.call(self.layer, *inputs))


def listed(outputs):
    return list(outputs) if isinstance(outputs, list | tuple) else [outputs]


def on_symbols(model, symbols, arrays, heads, target):
    outputs = model(*symbols)
    wrt = [x for x in symbols if x.dtype == "float64"] + [w.variable for w in model.parameters()]
    gradients = sg.grad(outputs, wrt, heads)
    results = sg.compile([*outputs, *gradients], symbols, target=target)(*arrays)
    return results[: len(outputs)], results[len(outputs) :]


def on_tensors(model, arrays, heads):
    tensors = [sg.Tensor(x, need_grad=x.dtype == float) for x in arrays]
    outputs = model(*tensors)
    sum(sym.sum(y * head) for y, head in zip(outputs, heads, strict=True)).backward()
    wrt = [x for x in tensors if x.need_grad] + model.parameters()
    return [y.data for y in outputs], [x.grad for x in wrt]


ALWAYS_EAGER = "Dense", "MaxUnpoolNd", "BatchNorm on several axes", "LSTM", "RNN"


def trials():
    for name in CASES:
        yield name, "numpy"
        yield pytest.param(name, "llvm", marks=pytest.mark.exhaustive)
        yield pytest.param(
            name, "eager", marks=[] if name in ALWAYS_EAGER else pytest.mark.exhaustive
        )


@pytest.mark.parametrize(("name", "way"), list(trials()))
def test_values_and_gradients(name, way):
    case, rng = CASES[name], np.random.default_rng(0)
    arrays = [rng.normal(size=x) if isinstance(x, tuple) else x for x in case.inputs]
    symbols = [sym.Variable(f"x{i}", x.shape, x.dtype) for i, x in enumerate(arrays)]
    model = Model(case)
    model(*symbols)
    weights = model.layer.named_parameters(trainable_only=False)
    if case.shapes is not None:
        assert {key: weight.shape for key, weight in weights.items()} == case.shapes
    for weight in weights.values():  # a bias of 0 or a gain of 1 would hide a mistake
        weight.data = rng.uniform(-1 if weight.trainable else 0.5, 1, weight.shape)
    values = {key: weight.data.copy() for key, weight in weights.items()}
    expected = listed(case.reference(values, *arrays))
    heads = [rng.normal(size=y.shape) for y in expected]

    if way == "eager":
        outputs, gradients = on_tensors(model, arrays, heads)
    else:
        outputs, gradients = on_symbols(model, symbols, arrays, heads, way)
    for found, wanted in zip(outputs, expected, strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-12, strict=True)

    def total():
        ys = listed(case.reference(values, *arrays))
        return sum(np.sum(y * head) for y, head in zip(ys, heads, strict=True))

    moved = [x for x in arrays if x.dtype == float]
    moved += [values[key] for key, weight in weights.items() if weight.trainable]
    for array, gradient in zip(moved, gradients, strict=True):
        step = 1e-6 * rng.normal(size=array.shape)
        array += step
        above = total()
        array -= 2 * step
        below = total()
        array += step
        assert np.sum(gradient * step) == pytest.approx((above - below) / 2, rel=1e-6, abs=1e-13)


def test_every_layer_has_a_case():
    classes = {name for name in nn.__all__ if name[0].isupper()} - {"Module", "Weight"}
    assert classes <= CASES.keys()


def evaluate(symbols, **arguments):
    return sg.compile(symbols, target="numpy")(**arguments)


def values_of(layer):
    return {key: weight.data.astype(float) for key, weight in layer.named_parameters().items()}


def test_recurrent_layers_need_no_declared_lengths():
    rnn, sequences = nn.RNN(2, "gru", bidirectional=True), np.random.normal(size=(2, 4, 3))
    last, outputs = rnn(None, [sym.Variable(name, (None, 3)) for name in "ab"])
    found = evaluate([last, *outputs], a=sequences[0, :2], b=sequences[1])
    wanted = ref.rnn("gru", np.zeros((2, 2, 2)), [sequences[0, :2], sequences[1]], values_of(rnn))
    for pair in zip(found, wanted, strict=True):
        np.testing.assert_allclose(*pair, atol=1e-6)

    padded, mask = sym.Variable("padded", ("batch", "steps", 3)), sym.Variable("mask", (None, None))
    found = evaluate(list(rnn(None, padded, mask)), padded=sequences, mask=[[1, 1, 0, 0], [1] * 4])
    np.testing.assert_allclose(found[0], wanted[0], atol=1e-6)
    np.testing.assert_allclose(found[1][0, :2], wanted[1], atol=1e-6)


def test_what_lies_under_a_mask_reaches_no_gradient():
    lstm, data = nn.LSTM(2), np.where(MASK[..., None], 1.0, np.nan)
    h, _ = lstm(sym.Variable("x", data.shape), MASK)
    gradients = evaluate(sg.grad(h, [w.variable for w in lstm.parameters()]), x=data)
    assert all(np.isfinite(each).all() and each.any() for each in gradients)


def test_time_distributed_needs_no_declared_lengths():
    layer, data = nn.TimeDistributed(nn.ConvNd(2)), np.random.normal(size=(2, 3, 1, 5))
    y = layer(sym.Variable("x", ("batch", "steps", 1, None)))
    assert y.shape[:3] == ("batch", "steps", 2)
    wanted = [ref.convolution(sequence, values_of(layer.layer)) for sequence in data]
    np.testing.assert_allclose(evaluate(y, x=data), wanted, atol=1e-6)

    table = nn.Embedding(5, 2)
    rows = nn.TimeDistributed(table)(sym.Variable("x", (None, None), "int64"))
    np.testing.assert_array_equal(evaluate(rows, x=INDICES), table.params["weight"].data[INDICES])


def test_a_transposed_convolution_takes_an_output_size():
    layer, x = nn.ConvTranspose2d(1, strides=2), sym.Variable("x", (1, 1, 3, 3))
    assert (layer(x).shape, layer(x, (8, 7)).shape) == ((1, 1, 7, 7), (1, 1, 8, 7))


def test_cells_keep_their_state_until_reset():
    cell, x = nn.LSTMCell(3), sym.Variable("x", (2, 4))
    first, state, second = cell(x), cell.state, cell(x)
    cell.reset()
    again = cell(x)
    cell.reset(state)
    first, second, again, resumed = evaluate([first, second, again, cell(x)], x=np.ones((2, 4)))
    assert not np.allclose(first, second)
    np.testing.assert_array_equal([again, resumed], [first, second])


def test_first_values():
    x = sym.Variable("x", (2, 3, 2))
    layers = nn.LSTM(2), nn.LSTMCell(2), nn.GRUCell(2), nn.BatchNorm(), nn.LayerNorm(-1, 0.1, 1)
    for layer in layers:
        layer(x)
    lstm, cell, gru, batch, norm = ({k: w.data for k, w in x.params.items()} for x in layers)
    assert lstm["bias"].tolist() == cell["bias"].tolist() == [0, 0, 1, 1, 0, 0, 0, 0]
    assert not gru["bias"].any()
    assert [value.tolist() for value in batch.values()] == [[1] * 3, [0] * 3, [0] * 3, [1] * 3]
    np.testing.assert_allclose(list(norm.values()), [[0.1, 0.1], [1, 1]])


def test_dropout_draws_anew_for_each_use_and_each_call():
    drop, x = nn.Dropout(0.25), sym.ones(4000)
    f = sg.compile([drop(x), drop(x)], target="numpy")
    draws = np.array([*f(), *f()])
    assert len(np.unique(draws, axis=0)) == 4
    np.testing.assert_allclose(np.unique(draws), [0, 4 / 3])
    np.testing.assert_allclose(np.mean(draws == 0, axis=1), 0.25, atol=0.03)


def test_recurrent_dropout_in_training():
    lstm, x = nn.LSTM(1, dropout=0.25), sym.ones((2000, 1, 1))
    h = evaluate(lstm(x)[0]).ravel()
    kept = ref.lstm(np.ones((1, 1, 1)), values_of(lstm))[0].item()
    np.testing.assert_allclose(h[h != 0], kept, rtol=1e-5)  # survivors are not scaled
    assert np.mean(h == 0) == pytest.approx(0.25, abs=0.04)

    last = evaluate(nn.RNN(1, num_layers=2, dropout=0.25)(None, x)[0])
    assert last[0].all()
    assert np.mean(last[1] == 0) == pytest.approx(0.25, abs=0.04)


def x_of(*shape):
    return sym.Variable("x", shape)


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda: nn.Conv2d(2, 5, name="c")(x_of(1, 1, 4, 4)), "Conv2d 'c'.*spans 5 does not fit"),
        (lambda: nn.ConvNd(2)(x_of(1, 3)), "ConvNd 'conv_nd'.*one or more spatial axes"),
        (lambda: nn.ConvNd(2, padding=2)(x_of(1, 3, 0)), "ConvNd.*is empty"),
        (lambda: nn.Conv2d(2)(x_of(1, 3, 5)), "Conv2d.*2 spatial axes"),
        (lambda: nn.ConvTransposeNd(1, 1, padding=2)(x_of(1, 1, 4)), "ConvTransposeNd.*no output"),
        (lambda: nn.Sequential(nn.MaxPool2d())(x_of(1, 1, 2, 2)), "MaxPool2d 'sequential/0'"),
        (lambda: nn.MaxPoolNd(name="p")(np.ones((1, 1, 2))), "MaxPoolNd 'p'.*does not fit"),
        (lambda: nn.Conv2d(2, groups=2)(x_of(1, 3, 5, 5)), "3 channels do not split"),
        (lambda: nn.Dense(2)(x_of("batch", "width")), "Dense.*declare the input's lengths"),
        (lambda: nn.Dense(2)(sym.Variable("x")), "Dense.*shape is unknown"),
        (lambda: nn.Dense(2)(x_of()), "Dense.*scalar"),
        (lambda: nn.Dense(2)(x_of(3)), "Dense.*axis 1"),
        (lambda: nn.Dense(2, input_size=4)(x_of(1, 3)), "Dense.*lengths 3 and 4"),
        (lambda: nn.MultiHeadAttention(4)(x_of(1, 2, 6)), "6 does not split into 4 heads"),
        (lambda: nn.MaxUnpoolNd()(x_of(1, 1, 2), x_of(1, 1, 2)), "result of a .* max pooling"),
        (lambda: nn.LSTM(2)(x_of(3, 4)), r"LSTM.*must be \(batch, steps, features\)"),
        (lambda: nn.LSTM(2)(x_of(4, 3, 1), MASK), "the mask must be"),
        (lambda: nn.RNN(2)(x_of(2, 1, 2), [x_of(3, 4)]), r"state must have the shape \(1, 1, 2\)"),
        (lambda: nn.RNN(2)(None, []), "one or more sequences"),
    ],
)
def test_b89_an_input_that_does_not_fit_is_an_error_that_names_the_layer(use, message):
    with pytest.raises(sg.GraphError, match=message):
        use()


def test_b89_the_layer_is_named_when_lengths_come_with_the_call():
    f = sg.compile(nn.Conv2d(2, name="stem")(x_of(1, 1, None, None)), target="numpy")
    with pytest.raises(sg.InputError, match=r"(?s)does not fit.*'stem'"):
        f(x=np.ones((1, 1, 2, 2)))


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: nn.Dense(0), sg.InputError, "units must be at least 1"),
        (lambda: nn.Dense(2.0), TypeError, "units must be a whole number"),
        (lambda: nn.Dense(2, weight_decay=-1), sg.InputError, "weight_decay"),
        (lambda: nn.Dense(2, bias=False), TypeError, "'bias'"),
        (lambda: nn.Dense(2, name="a//b"), sg.InputError, "empty level"),
        (lambda: nn.Conv2d(3, groups=2), sg.InputError, "do not split"),
        (lambda: nn.Conv2d(3, (3, 0)), sg.InputError, "kernel_size"),
        (lambda: nn.Dropout(1.5), sg.InputError, "rate must lie from 0 to 1"),
        (lambda: nn.RNN(2, "lstm"), sg.InputError, "'tanh', 'relu', 'gru'"),
        (lambda: nn.Readout("mean"), sg.InputError, "mode must be one of"),
        (lambda: nn.Sequential([nn.Dense(2)]), TypeError, "not list"),
        (lambda: nn.Sequential(nn.BatchNorm), TypeError, "BatchNorm is a class"),
    ],
)
def test_bad_settings_are_refused_at_once(make, error, message):
    with pytest.raises(error, match=message):
        make()

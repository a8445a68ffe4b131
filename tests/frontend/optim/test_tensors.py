"""Optimisers on tensors and on layers' weights."""

import copy

import numpy as np
import pytest

import symgrad as sg
from symgrad import nn, optim, sym

X = np.random.default_rng(0).normal(size=(5, 3)).astype(np.float32)


def leaf(*values):
    return sg.Tensor(np.array(values, np.float64), need_grad=True)


def take_step(optimizer, loss):
    optimizer.zero_grad()
    loss().backward()
    optimizer.step()


@pytest.fixture(params=["compiled", "eager"])
def stepper(request):
    """From an optimiser and a loss of an input, a function that takes one step."""

    def make(optimizer, loss_of):
        if request.param == "eager":
            return lambda: take_step(optimizer, lambda: loss_of(sg.Tensor(X)))
        loss = loss_of(sym.Variable("x", X.shape, X.dtype))
        step = sg.compile(loss, updates=optimizer.updates(loss))
        return lambda: step(x=X)

    return make


def test_b90_a_layers_decay_reaches_its_weight_once_and_never_its_bias(stepper):
    layer = nn.Dense(3, input_size=3, weight_decay=0.5)
    weight, bias = layer.params["weight"], layer.params["bias"]
    weight.data, bias.data = 2, 1
    stepper(optim.SGD(0.1, params=layer), lambda x: 0 * sym.sum(layer(layer(x))))()
    np.testing.assert_allclose(weight.data, 2 - 0.1 * 0.5 * 2, rtol=1e-6)
    np.testing.assert_array_equal(bias.data, 1)


def test_b91_only_trainable_weights_change(stepper):
    model = nn.Sequential(nn.Dense(4, input_size=3), nn.Dense(2, input_size=4))
    weights = list(model.parameters())
    before = [each.data.copy() for each in weights]
    weights[0].trainable = False
    stepper(optim.AdamW(0.1, params=weights), lambda x: sym.sum(model(x)))()
    changed = [not np.array_equal(w.data, old) for w, old in zip(weights, before, strict=True)]
    assert changed == [False, True, True, True]


def test_a_model_may_make_its_weights_after_its_optimiser(stepper):
    layer = nn.Dense(2)
    stepper(optim.SGD(1, params=layer), lambda x: sym.sum(layer(x)))()
    np.testing.assert_array_equal(layer.params["bias"].data, -len(X))


def test_training_passes_between_tensors_and_a_compiled_step():
    def trained(ways):
        sg.seed(0)
        layer = nn.Dense(2, input_size=3)
        adam = optim.Adam(optim.LinearDecay(0.1, 6), params=layer)
        loss = sym.sum(layer(sym.Variable("x", X.shape, X.dtype)) ** 2)
        step = sg.compile(loss, updates=adam.updates(loss))
        for way in ways:
            if way == "c":
                step(x=X)
            else:
                take_step(adam, lambda: sym.sum(layer(sg.Tensor(X)) ** 2))
        assert adam.state()["schedule_steps"] == len(ways)
        return layer.params["weight"].data

    np.testing.assert_allclose(trained("ecce"), trained("cccc"), atol=1e-6)


def test_flags_and_missing_gradients_are_read_at_each_step():
    a, b, c = leaf(0), leaf(0), leaf(0)
    adam = optim.Adam(1, eps=0, params=(each for each in [a, b, c, a]))
    adam.step()
    take_step(adam, lambda: sym.sum(a + b))
    a.need_grad = False
    take_step(adam, lambda: sym.sum(a + b + c))
    np.testing.assert_allclose([a.data, b.data, c.data], [[-1], [-2], [-1]])
    assert [adam.state()[f"{i}.adam_steps"] for i in range(3)] == [1, 2, 1]


def test_a_step_records_nothing_and_keeps_the_gradient():
    w = leaf(1, 2)
    view, sgd = w.data, optim.SGD(0.25, params=w, weight_decay=1, clip_value=3)
    sym.sum(w * w).backward()
    nodes = sg.graph_stats()
    sgd.step()
    assert sg.graph_stats() == nodes and w.parent is None
    np.testing.assert_array_equal(view, [0.25, 0.75])
    np.testing.assert_array_equal(w.grad, [2, 4])


def test_a_half_tensor_has_float32_state():
    w = sg.Tensor(np.ones(3, np.float16), need_grad=True)
    adam = optim.Adam(0.125, params=[w])
    w.grad = [2**-14, 0, -(2**13)]
    adam.step()
    assert w.data.tolist() == [0.875, 1, 1.125]
    assert adam.state()["0.adam_square"].dtype == np.float32


def test_state_resumes_bit_for_bit():
    def start(values):
        w = leaf(*values)
        adam = optim.Adam(optim.CosineDecay(0.1, 8), params=[w])
        return w, adam, lambda: [take_step(adam, lambda: sym.sum(w**4)) for _ in range(3)]

    w, adam, run = start([1, 2])
    run()
    resumed_w, resumed, resume = start(w.data)
    saved = adam.state()
    run()
    resumed.load_state(saved)
    resume()
    np.testing.assert_array_equal(resumed_w.data, w.data)


def test_state_that_does_not_fit_is_listed_and_changes_nothing():
    adam = optim.Adam(params=[leaf(1, 2)])
    with pytest.raises(sg.InputError) as raised:
        adam.load_state({"0.adam_steps": 7, "0.adam_mean": np.ones(3), "1.adam_steps": 1})
    for problem in ("square' is missing", "'1.adam_steps' is not", "mean' has shape (3,)"):
        assert problem in str(raised.value)
    assert adam.state()["0.adam_steps"] == 0


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        (lambda w: {}, sg.InputError, "give it params="),
        (lambda w: {"params": nn.Dense(2).parameters()}, sg.InputError, "the model itself"),
        (lambda w: {"params": [sym.Variable("v")]}, TypeError, "must hold tensors"),
        (lambda w: {"params": [np.ones(2)]}, TypeError, "not ndarray"),
        (lambda w: {"params": {w}}, TypeError, "not set"),
        (lambda w: {"params": w, "lr": sym.Variable("rate")}, sg.InputError, "cannot pass 'rate'"),
        (lambda w: {"lr": [w]}, TypeError, "pass weights as params="),
        (lambda w: {"params": w, "transform": lambda gs: gs * 2}, sg.GraphError, "2 gradients"),
    ],
)
def test_a_step_that_cannot_be_taken_says_why(settings, error, message):
    w = leaf(1)
    w.grad = 1
    with pytest.raises(error, match=message):
        optim.SGD(**settings(w)).step()
    assert w.data == 1


def test_a_copy_never_loses_state_unnoticed():
    w = leaf(1)
    adam = optim.Adam(0.5, params=w)
    assert copy.deepcopy(adam).lr == 0.5
    take_step(adam, lambda: sym.sum(w))
    with pytest.raises(TypeError, match=r"keep its state\(\)"):
        copy.deepcopy(adam)


def test_only_floats_are_optimised():
    whole = sg.Tensor([1, 2])
    whole.grad = 1
    optim.SGD(1.0, params=whole).step()
    assert whole.data.tolist() == [1, 2]


def test_only_a_leaf_is_optimised():
    doubled = leaf(1) * 2
    sym.sum(doubled).backward()
    with pytest.raises(sg.InputError, match="not a result of multiply"):
        optim.SGD(params=doubled).step()

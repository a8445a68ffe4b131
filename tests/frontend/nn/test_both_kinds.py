"""One model, on tensors and on symbols."""

import copy
import functools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import symgrad as sg
from symgrad import Tensor, nn, optim, sym

X = np.random.default_rng(0).normal(size=(6, 3)).astype(np.float32)
x = sym.Variable("x", ("batch", 3), "float32")


def step_for(model, optimiser):
    loss = sym.mean(model(x) ** 2)
    return sg.compile(loss, [x], updates=optimiser.updates(loss), target="numpy")


def eager_step(model, optimiser):
    optimiser.zero_grad()
    sym.mean(model(X) ** 2).backward()
    optimiser.step()


class Around(nn.Module):
    """A dense layer, and a function of it and of its input."""

    def __init__(self, function):
        self.dense, self.function = nn.Dense(3), function

    def forward(self, x):
        return self.dense(x) - self.function(self.dense, x)


@sg.no_grad()
def target(dense, x):
    return dense(x * 2)


@sg.no_grad()
def infix(dense, x):
    return x @ dense.params["weight"]


@sg.no_grad()
def of_weights_alone(dense, x):
    return sym.max(dense.params["weight"])


@sg.no_grad()
def gradient_inside_vmap(dense, x):
    return sg.vmap(lambda row: sg.grad(sym.sum(sym.tanh(row @ dense.params["weight"])), row))(x)


def unlinked(dense, x):
    return x @ dense.params["weight"].unlinked(False) * 2


@pytest.mark.parametrize("cut", [target, infix, of_weights_alone, gradient_inside_vmap, unlinked])
def test_what_is_cut_off_trains_alike_on_both_kinds(cut):
    compiled = Around(cut)
    step = step_for(compiled, optim.SGD(0.1))
    eager = copy.deepcopy(compiled)
    optimiser = optim.SGD(0.1, params=eager)
    for _ in range(3):
        step(X)
        eager_step(eager, optimiser)
    for ours, theirs in zip(compiled.parameters(), eager.parameters(), strict=True):
        assert_allclose(ours, theirs, atol=1e-6)


def test_no_grad_keeps_groups_state_and_unpooling_on_symbols():
    norm, images = nn.BatchNorm(), sym.Variable("images", (1, 1, 2, 2), "float32")
    with sg.no_grad():
        (only,) = sym.split(norm(x), 1, axis=1)
        pooled = nn.MaxPool2d(2, strides=1)(images)
        unpooled = nn.MaxUnpoolNd()(pooled, pooled)
    _, back = sg.compile([only, unpooled], target="numpy")(x=X, images=[[[[1, 4], [2, 3]]]])
    assert_array_equal(back, [[[[0, 4], [0, 0]]]])
    assert_allclose(norm.params["moving_mean"], 0.1 * X.mean(axis=0), atol=1e-6)


def test_noise_in_a_model_is_of_the_kind_that_it_was_called_with():
    model = Around(lambda dense, x: sym.randn(shape=(3,)))
    assert isinstance(model(Tensor(X)), Tensor)
    assert isinstance(model(X), Tensor)
    assert isinstance(sym.randn(shape=(3,)), sg.Symbol)
    f = sg.compile(model(x), [x], target="numpy")
    assert not np.array_equal(f(X), f(X))


def test_build_may_compute_with_tensors_inside_a_graph():
    class Doubled(nn.Module):
        def build(self, input_shape):
            self.w = self.param("w", input_shape, 1.0)
            self.w.data = self.w * 2

        def forward(self, x):
            return x * self.w

    assert_array_equal(sg.compile(nn.Sequential(Doubled())(x), [x], target="numpy")(X), 2 * X)


def test_a_tensor_that_needs_a_gradient_does_not_become_a_constant():
    t = Tensor(X[0], need_grad=True)
    for each in t, t * 2:
        with pytest.raises(sg.GraphError, match=r"make it an nn\.Weight"):
            x * each


@pytest.mark.parametrize("write", ["step", "params", "load"])
def test_backward_refuses_weights_that_a_function_has_changed(write, tmp_path):
    model = nn.Sequential(nn.Dense(2), nn.Dense(2))
    loss = sym.sum(model(x))
    step = sg.compile(loss, [x], updates=optim.SGD().updates(loss))
    predict = sg.compile(loss, [x], target="numpy")
    sg.save(tmp_path / "run.sg", step)
    recorded = sym.sum(model(X))
    predict(X)
    with pytest.raises(sg.InputError):
        step(X.T)
    recorded.backward()
    if write == "step":
        step(X)
    elif write == "params":
        step.params[model[1].params["weight"]] = np.ones((2, 2))
    else:
        sg.load(tmp_path / "run.sg", into=step)
    with pytest.raises(sg.GraphError, match="written to since it ran"):
        recorded.backward()


@pytest.mark.parametrize("wrap", [sg.checkpoint, sg.vmap, functools.partial])
def test_a_wrapped_layer_is_a_part(wrap):
    inner = nn.Dense(2, base_axis=-1)
    model = nn.Sequential(wrap(inner)).eval()
    model(X)
    assert list(model.named_parameters()) == ["0/weight", "0/bias"]
    assert not inner.training


def test_a_copy_never_shares_a_wrapped_layer():
    with pytest.raises(TypeError, match="would share '0'"):
        copy.deepcopy(nn.Sequential(sg.checkpoint(nn.Dense(2))))


def test_a_weight_held_as_an_attribute_is_a_parameter(tmp_path):
    class Scaled(nn.Module):
        def __init__(self):
            self.scales = [nn.Weight("scale", np.float32(2))]
            self.shift = nn.Weight("shift", np.float32(1), trainable=False)

        def forward(self, x):
            return x * self.scales[0] + self.shift

    model = Scaled()
    twin = copy.deepcopy(model)
    assert not model.freeze().parameters()
    assert list(model.freeze(False).named_parameters()) == ["scales/0"]
    eager_step(model, optim.SGD(0.1, params=model))
    assert float(model.scales[0]) != float(twin.scales[0]) == 2
    nn.save_parameters(tmp_path / "weights", model)
    nn.load_parameters(tmp_path / "weights", twin)
    assert not sg.compile(model(x) - twin(x), [x], target="numpy")(X).any()


def test_weights_are_replaced_or_else_refused():
    model, weight = nn.Module(), nn.Weight("new", 1.0)
    model.w = nn.Weight("old", 0.0)
    model.w = weight
    assert [each.name for each in model.parameters()] == ["new"]
    with pytest.raises(AttributeError, match="weight cannot be replaced"):
        nn.Dense(3).weight = nn.Dense(3, input_size=3).params["weight"]


@pytest.mark.parametrize("kind", [nn.LSTMCell, nn.GRUCell])
def test_a_cell_does_not_carry_a_debugging_run_into_a_graph(kind):
    cell = kind(2)
    cell(X)
    with pytest.raises(sg.GraphError, match=r"reset\(\) it"):
        cell(x)
    cell.reset()
    assert cell(x).shape == ("batch", 2)


def test_zero_grad_reaches_weights_that_are_frozen_for_now():
    model = nn.Dense(2)
    sym.sum(model(X)).backward()
    optim.SGD(params=[model.freeze()]).zero_grad()
    assert not model.params["bias"].grad.any()


def test_an_empty_list_of_parameters_gets_advice():
    with pytest.raises(sg.GraphError, match="give the model itself"):
        step_for(nn.Dense(2), optim.SGD(params=[]))


def test_state_loaded_before_the_first_call_gets_advice():
    state = optim.Adam(params=nn.Dense(2, input_size=3)).state()
    with pytest.raises(sg.InputError, match="call the model once"):
        optim.Adam(params=nn.Dense(2)).load_state(state)


def test_training_may_alternate_between_the_kinds():
    mixed = nn.Sequential(nn.Dense(4, use_bias=False, weight_decay=0.1), nn.BatchNorm(), sym.tanh)
    mixed(X)
    eager = copy.deepcopy(mixed)
    ours, theirs = (optim.Adam(optim.CosineDecay(0.05, 8), params=m) for m in (mixed, eager))
    step = step_for(mixed, ours)
    for _ in range(2):
        eager_step(mixed, ours)
        step(X)
    for _ in range(4):
        eager_step(eager, theirs)
    for a, b in zip(mixed.parameters(False), eager.parameters(False), strict=True):
        assert_allclose(a, b, atol=1e-5)

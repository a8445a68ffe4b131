"""Building, modes, state, and training one model through symbols and through tensors."""

import inspect
import pickle

import numpy as np
import pytest

import symgrad as sg
from symgrad import nn, optim, sym
from symgrad.nn import initializers
from symgrad.testing import check_backward

X = sym.Variable("x", ("batch", 3), "float32")


class Scaled(nn.Module):
    def __init__(self, **options):
        super().__init__(**options)
        self.shapes, self.norm = [], nn.BatchNorm()

    def build(self, input_shape):
        self.shapes.append(input_shape)
        self.log_scale = self.param("log_scale", input_shape, 0.5)
        self.dense = nn.Dense(2)

    def forward(self, x):
        return self.dense(self.norm(x) * sym.exp(self.log_scale))


def test_b88_weights_are_made_once_on_the_first_call_or_for_an_input_size():
    model = Scaled()
    assert model.parameters() == []
    model(X)
    first = model.parameters()
    model(sym.Variable("other", (7, 3)))
    assert model.shapes == [(3,)]
    assert list(map(id, model.parameters())) == list(map(id, first))
    keys = ["log_scale", "norm/gamma", "norm/beta", "dense/weight", "dense/bias"]
    assert list(model.named_parameters()) == keys

    assert Scaled(input_size=4).params["log_scale"].shape == (4,)
    assert nn.Conv2d(2, input_size=(5, 8, 8)).params["weight"].shape == (2, 5, 3, 3)
    assert list(nn.Dense(2, input_size=3, use_bias=False).params) == ["weight"]
    y = nn.Dense(2, input_size=3)(sym.Variable("undeclared"))
    assert sg.compile(y, target="numpy")(undeclared=np.ones((4, 3))).shape == (4, 2)


def test_b88_an_initialiser_maps_the_shape_to_the_weights_and_leaves_the_bias():
    layer = nn.Dense(2, initializer=lambda shape: np.arange(6).reshape(shape), input_size=3)
    assert [w.data.tolist() for w in layer.parameters()] == [[[0, 1, 2], [3, 4, 5]], [0, 0]]
    with pytest.raises(sg.InputError, match=r"weight' has shape \(3,\), but must have"):
        nn.Dense(2, initializer=lambda shape: np.ones(3), input_size=3)


@pytest.mark.parametrize(
    ("initializer", "variance", "is_bounded"),
    [
        (None, 2 / (9 * 30 + 9 * 70), False),
        (initializers.glorot_uniform, 2 / (9 * 30 + 9 * 70), True),
        (initializers.he_normal, 2 / (9 * 30), False),
        (initializers.he_uniform, 2 / (9 * 30), True),
        (initializers.normal(0.5), 0.25, False),
        (initializers.uniform(-3, 3), 3, True),
    ],
)
def test_b88_initialisers_have_their_variance(initializer, variance, is_bounded):
    drawn = nn.Conv2d(70, initializer=initializer, input_size=(30, 5, 5)).params["weight"].data
    assert np.mean(drawn**2) == pytest.approx(variance, rel=0.04)
    assert (np.abs(drawn).max() <= np.sqrt(3 * variance) * 1.0001) == is_bounded


def test_orthogonal_initialiser():
    wide, tall = initializers.orthogonal((2, 3, 2)).reshape(2, 6), initializers.orthogonal((5, 2))
    np.testing.assert_allclose([wide @ wide.T, tall.T @ tall], [np.eye(2)] * 2, atol=1e-12)


def test_a_seed_repeats_the_weights():
    def draw(seed):
        sg.seed(seed)
        return nn.Dense(2, input_size=3).params["weight"].data.tolist()

    assert draw(1) == draw(1) != draw(2)


def test_b89_weights_are_float32_unless_the_layer_or_its_owner_says_otherwise():
    layer = nn.Dense(2)
    assert layer(np.ones((1, 3))).dtype == layer.params["weight"].dtype == "float32"
    with pytest.raises(sg.GraphError, match=r"Dense .* do not mix"):
        layer(sym.Variable("wide", (1, 3), "float64"))
    model = nn.Sequential(nn.Dense(2), nn.LayerNorm(), dtype="float64")
    assert model(sym.Variable("open", (1, 3))).dtype == "float64"
    assert {weight.dtype for weight in model.parameters()} == {"float64"}


def test_b89_integer_inputs_and_integer_weights():
    whole = np.array([[1, 2, 3]], np.int32)
    assert nn.Dense(1, initializer=0.5)(sg.Tensor(whole)).data.tolist() == [[3.0]]
    counting = nn.Dense(1, initializer=2, dtype="int32")
    y = counting(sg.Tensor(whole)) // 5 + 1
    assert (y.dtype, y.data.tolist(), counting.parameters()) == ("int32", [[3]], [])


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [("float16", 1e-2), ("float32", 1e-5), ("float64", 1e-12)]
)
def test_b82_layers_take_every_float_in_any_layout(dtype, tolerance):
    layer = nn.Dense(2, dtype=dtype)
    x = np.asfortranarray(np.random.uniform(-1, 1, (4, 6)).astype(dtype))[:, ::2]
    seed = np.asfortranarray(np.random.uniform(-1, 1, (4, 2)).astype(dtype))
    y = layer(sg.Tensor(x))
    y.backward(seed)
    weight = layer.params["weight"]
    assert y.dtype == weight.dtype == weight.grad.dtype == dtype
    np.testing.assert_allclose(y.data, x.astype(float) @ weight.data.T, atol=tolerance)
    np.testing.assert_allclose(weight.grad, seed.astype(float).T @ x, atol=tolerance)


def test_b82_gradients_through_a_layer_have_gradients():
    layer = nn.Dense(2, dtype="float64", input_size=3)

    def slope(x):
        return sg.grad(sym.tanh(layer(x)), x)

    check_backward(slope, np.random.normal(size=(4, 3)), np.ones((4, 3)), layer.parameters())


def test_b82_modes_reach_every_part_and_a_graph_keeps_its_own():
    model = nn.Sequential(nn.Dropout(), Scaled())
    training, evaluating = model(X), model.eval()(X)
    assert not any(part.training for part in (model, model[0], model[1].norm, model[1].dense))
    assert len(training.list_input_names("aux_state")) == 3
    assert evaluating.list_input_names("aux_state") == []
    assert model.train() is model and model[1].dense.training


def test_b82_a_whole_model_moves_between_devices():
    built, unbuilt, data = nn.Dense(2), nn.Sequential(nn.Dense(2)), np.ones((1, 3), np.float32)
    on_host = built(data).data
    for model in built, unbuilt:
        assert model.to("cuda-sim") is model
        y = model(sg.Tensor(data).to("cuda-sim"))
        assert {each.device for each in (y, *model.parameters())} == {
            sg.Tensor(0).to("cuda-sim").device
        }
    np.testing.assert_allclose(built(data).data, on_host, rtol=1e-6)
    assert {weight.device for weight in built.to("cpu").parameters()} == {"cpu"}
    with pytest.raises(sg.InputError, match="abacus"):
        unbuilt.to("abacus")


def step_on_symbols(loss_of, model, data, target="numpy"):
    loss = loss_of(sym.Variable("x", data.shape, data.dtype))
    return sg.compile(loss, updates=optim.SGD(0.1).updates(loss), target=target)(x=data)


def step_on_tensors(loss_of, model, data):
    optimiser, loss = optim.SGD(0.1, params=model), loss_of(sg.Tensor(data))
    optimiser.zero_grad()
    loss.backward()
    value = float(loss)
    optimiser.step()
    return value


@pytest.mark.parametrize("step", [step_on_symbols, step_on_tensors])
def test_b90_weight_decay_counts_once_and_spares_the_bias_and_the_loss(step):
    layer = nn.Dense(1, initializer=2.0, weight_decay=0.5, input_size=1)
    weight, bias = layer.parameters()
    bias.data = 3
    assert step(lambda x: sym.sum(layer(x) + layer(x)), layer, np.full((1, 1), 5, "f")) == 26
    assert weight.data.item() == pytest.approx(2 - 0.1 * (10 + 0.5 * 2))
    assert bias.data.item() == pytest.approx(3 - 0.1 * 2)


@pytest.mark.parametrize("step", [step_on_symbols, step_on_tensors])
def test_a_frozen_part_stays_as_it_is_until_it_thaws(step):
    model = nn.Sequential(
        nn.Dense(1, initializer=1.0, weight_decay=1), nn.Dense(1, initializer=1.0)
    )
    model[0].freeze()
    step(lambda x: sym.sum(model(x)), model, np.ones((1, 1), "f"))
    assert [w.data.item() for w in model.parameters(False)] == pytest.approx([1, 0, 0.9, -0.1])
    model.freeze(False)
    step(lambda x: sym.sum(model(x)), model, np.ones((1, 1), "f"))
    assert model[0].params["bias"].data.item() == pytest.approx(-0.09)


def test_thawing_leaves_state_alone():
    assert list(nn.BatchNorm(input_size=2).freeze(False).named_parameters()) == ["gamma", "beta"]


def test_one_model_trains_alike_through_symbols_and_tensors():
    data, results = np.random.normal(size=(6, 3)).astype("f"), []
    for step in step_on_symbols, step_on_tensors:
        sg.seed(0)
        model = Scaled()

        def loss_of(x, model=model):
            first = model(x)
            return sym.mean(sym.square(model(x * x) - 1) + first)

        losses = [step(loss_of, model, data) for _ in range(3)]
        results.append(np.hstack([losses, *(w.data.ravel() for w in model.parameters(False))]))
        assert np.all(model.log_scale.data != 0.5)
    np.testing.assert_allclose(*results, rtol=1e-4, atol=1e-6)


def test_compiled_functions_and_tensors_share_one_value():
    layer = nn.Dense(1, initializer=1.0)
    f = sg.compile(layer(X), [X])
    layer.params["bias"].data = 4
    assert f(np.ones((1, 3))) == 7
    f.params["dense/weight"] = [[1, 2, 3]]
    assert float(layer(np.ones((1, 3)))) == 10


def test_an_array_is_taken_for_a_tensor_of_the_weights_dtype():
    y = nn.Sequential(sym.relu, nn.Dense(1, initializer=1.0))(np.array([[2.0, -1.0]]))
    assert (y.dtype, y.data.tolist()) == ("float32", [[2]])


def test_the_first_parameter_of_forward_decides_the_shapes_however_it_is_passed():
    lstm = nn.LSTM(2)
    lstm(mask=sym.Variable("mask", (4, 5)), x=sym.Variable("x", (4, 5, 3)))
    assert lstm.params["weight"].shape == (3, 8)


def test_only_a_model_without_weights_can_be_pickled():
    model = pickle.loads(pickle.dumps(nn.Sequential(nn.Dense(2))))
    assert model(X).shape == ("batch", 2)
    with pytest.raises(TypeError, match="save_parameters"):
        pickle.dumps(model)


def test_help_shows_a_layers_own_arguments():
    assert list(inspect.signature(nn.Dense).parameters)[:2] == ["units", "base_axis"]


def test_a_part_that_knows_its_owner_is_no_trouble():
    class Owner(nn.Module):
        def __init__(self):
            self.part = nn.Dense(2)
            self.part.owner = self.again = self

    owner = Owner()
    owner.part(X)
    assert [weight.name for weight in owner.parameters()] == [
        "owner/part/weight",
        "owner/part/bias",
    ]

"""How weights get their names."""

import copy
import gc
import threading

import numpy as np
import pytest

import symgrad as sg
from symgrad import nn, sym

X = sym.Variable("x", ("batch", 3), "float32")


def names(model):
    return [weight.name for weight in model.parameters()]


def dense(**options):
    return nn.Dense(3, use_bias=False, **options)


class Pair(nn.Module):
    def __init__(self, **options):
        super().__init__()
        self.first, self.rest = dense(**options), [sym.relu, {"last": dense()}]

    def forward(self, x):
        return self.rest[1]["last"](self.first(x))


def test_b71_scopes_nest_and_a_named_layer_finds_its_weights_again():
    def use(x, units=2):
        with nn.parameter_scope("outer"), nn.parameter_scope("inner"):
            layer = nn.Dense(units, name="fc")
            return layer(x), layer

    (y, first), (again, second) = use(X), use(X)
    assert names(first) == ["outer/inner/fc/weight", "outer/inner/fc/bias"]
    assert first.params["weight"] is second.params["weight"]
    assert (y + again).list_input_names() == ["x", *names(first)]
    with pytest.raises(sg.GraphError, match=r"'outer/inner/fc/weight' is .*\(2, 3\).*\(4, 3\)"):
        use(X, units=4)
    with pytest.raises(sg.GraphError, match="cannot be reused as float64"):
        nn.Dense(2, name="outer/inner/fc", dtype="float64")(X)


def test_b71_a_named_model_finds_the_weights_of_its_parts_again():
    models = [nn.Sequential(dense(), Pair(), name="net") for _ in range(2)]
    for model in models:
        model(X)
    assert names(models[0]) == names(models[1]) == list(nn.get_parameters())
    assert len(names(models[0])) == 3


def test_b71_the_scope_is_left_after_an_error_and_belongs_to_one_thread():
    with pytest.raises(sg.GraphError), nn.parameter_scope("failed"):
        nn.Dense(2)(sym.Variable("unknown"))
    with nn.parameter_scope("here"):
        layer = dense()
        thread = threading.Thread(target=layer, args=[X])
        thread.start()
        thread.join()
    assert list(nn.get_parameters()) == ["dense/weight"]


def test_b72_parameters_come_in_order_and_relative_to_the_scope():
    with nn.parameter_scope("z"):
        nn.BatchNorm()(X)
    with nn.parameter_scope("output"):
        nn.Dense(2)(X)
        assert list(nn.get_parameters()) == ["dense/weight", "dense/bias"]
        assert not nn.get_parameters()["dense/bias"].data.any()
    with nn.parameter_scope("out"):
        assert nn.get_parameters() == {}
    gc.collect()
    trainable = ["z/batch_norm/gamma", "z/batch_norm/beta", "output/dense/weight"]
    assert list(nn.get_parameters()) == [*trainable, "output/dense/bias"]
    assert len(nn.get_parameters(trainable_only=False)) == 6

    with nn.parameter_scope("z"):
        nn.clear_parameters()
        nn.RMSNorm()(X)
    assert list(nn.get_parameters())[1:] == ["output/dense/bias", "z/rms_norm/gain"]
    nn.clear_parameters()
    assert nn.get_parameters() == {}


def test_a_scope_keeps_only_its_last_blocks_unnamed_weights():
    for _ in range(3):
        with nn.parameter_scope("cell"):
            nn.Dense(2, use_bias=False)(X)
    gc.collect()
    assert list(nn.get_parameters()) == ["cell/dense_2/weight"]


def test_names_follow_the_structure_and_repeat_from_run_to_run():
    def program():
        nn.clear_parameters()
        models = Pair(), Pair(), nn.Sequential(sym.relu, Pair(name="fc"))
        for model in models:
            model(X)
        return list(nn.get_parameters())

    assert program() == [
        "pair/first/weight",
        "pair/rest/1/last/weight",
        "pair_1/first/weight",
        "pair_1/rest/1/last/weight",
        "sequential/1/fc/weight",
        "sequential/1/rest/1/last/weight",
    ]
    assert program() == program()


def test_a_part_is_named_for_its_owner_however_it_is_reached():
    model = Pair()
    with nn.parameter_scope("elsewhere"):
        model.first(X)
    assert model.first.params["weight"].name.endswith("pair/first/weight")


@pytest.mark.parametrize(
    "make",
    [
        dense,
        lambda: Pair(name="fc"),
        lambda: Pair(name="fc", input_size=3),
        lambda: nn.Sequential(dense(name="fc", input_size=3)),
    ],
)
def test_two_models_never_collide(make):
    first, second = make(), make()
    a, b = sg.compile([first(X), second(X)], target="numpy")(x=np.eye(3))
    assert not np.allclose(a, b)
    assert list(first.named_parameters()) == list(second.named_parameters())


def test_a_name_that_an_unnamed_layer_has_is_refused():
    dense()(X)
    with pytest.raises(sg.GraphError, match="'dense' went to an earlier layer"):
        dense(name="dense")(X)


def test_a_replaced_part_has_weights_of_its_own():
    model = Pair()
    model(X)
    old, model.first = model.first, dense()
    model(X)
    assert names(old) == ["pair/first/weight"]
    assert model.named_parameters()["first/weight"].name == "pair/first_1/weight"


def test_a_layer_made_in_forward_needs_a_name_to_have_weights():
    class Compact(nn.Module):
        def forward(self, x, name):
            return nn.BatchNorm(name=name)(nn.Dropout()(x))

    model = Compact()
    assert model(X, "norm").list_input_names("aux_state") != []
    assert model.eval()(X, "norm").list_input_names("aux_state") == []
    assert names(model) == list(nn.get_parameters()) == ["compact/norm/gamma", "compact/norm/beta"]
    with pytest.raises(sg.GraphError, match="new weights every call"):
        model(X, None)


def test_a_deep_copy_is_a_second_model():
    class Scaled(Pair):
        def build(self, input_shape):
            self.scale = self.param("scale", input_shape, 2.0)

        def forward(self, x):
            return super().forward(x) * self.scale

    model, blank = Scaled(), Scaled()
    y = model(X)
    twin, blank_twin = copy.deepcopy(model), copy.deepcopy(blank)
    f = sg.compile([y, twin(X), blank(X), blank_twin(X)], target="numpy")
    before = f(x=np.eye(3))
    np.testing.assert_array_equal(before[0], before[1])
    assert not np.allclose(before[2], before[3])
    twin.params["scale"].data = 4
    twin.first.params["weight"].data *= 2
    np.testing.assert_array_equal(f(x=np.eye(3))[:2], [before[0], 4 * before[0]])

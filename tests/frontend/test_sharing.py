"""Parameters and optimiser state are shared when the user shares them, and never by accident."""

import gc
import itertools
import weakref
from collections import defaultdict

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import symgrad as sg
from symgrad import nn, optim, sym
from symgrad.ir import origin

DATA = np.float32([[0, 1], [2, 0], [3, 4]])
x = sym.Variable("x", ("batch", 2), "float32")


@pytest.fixture(autouse=True)
def _fresh_registry():
    nn.clear_parameters()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.sg"


def operators():
    return sym.dense(sym.tanh(sym.dense(x, units=3)), units=1)


def layers():
    return nn.Sequential(nn.Dense(3), sym.tanh, nn.Dense(1))(x)


both_kinds = pytest.mark.parametrize("network", [operators, layers])


def trained(y, optimizer, steps=3, **options):
    loss = sym.mean((y - 1) ** 2)
    step = sg.compile(loss, [x], updates=optimizer.updates(loss), target="numpy", **options)
    for _ in range(steps):
        step(DATA)
    return step


def counts(step):
    return {int(value) for name, value in step.params.items() if name.endswith("_steps")}


def scheduled():
    return optim.Adam(optim.CosineDecay(0.1, 3))


@both_kinds
def test_each_optimiser_has_its_own_state(network):
    y, adam = network(), scheduled()
    first = trained(y, adam)
    before = dict(first.params)
    second = trained(y, scheduled(), 1, params=first.params)
    assert (counts(first), counts(second)) == ({3}, {1})
    weight = y.list_input_names()[1]
    assert_array_equal(first.params[weight], second.params[weight])
    assert not np.allclose(first.params[weight], before[weight])

    predict = sg.compile(y, params=first.params, target="numpy")
    assert counts(trained(y, adam, 1, params=predict.params)) == counts(first) == {4}


@both_kinds
def test_a_snapshot_or_a_file_restores_the_state(network, path):
    y = network()
    first = trained(y, scheduled())
    sg.save(path, first)
    assert counts(trained(y, scheduled(), 0, params=dict(first.params))) == {3}
    assert counts(sg.load(path, into=trained(y, scheduled(), 0))) == {3}


def test_one_new_optimiser_goes_on_from_a_loaded_functions_state(path):
    y = operators()
    sg.save(path, trained(y, scheduled()))
    loaded = sg.load(path)
    assert counts(trained(y, scheduled(), 1, params=loaded.params)) == {4}
    assert counts(trained(y, scheduled(), 1, params=loaded.params)) == {1}


@both_kinds
def test_a_network_that_is_built_again_is_refused(network):
    step = trained(network(), optim.SGD())
    with pytest.raises(sg.InputError, match=r"would start afresh, while .* goes unused"):
        sg.compile(network(), params=step.params)


def test_a_new_head_may_start_afresh():
    h = sym.dense(x, units=3)
    step = trained(sym.dense(h, units=1), optim.SGD())
    for head in sym.dense(h, units=5), sym.dense(h, units=1, name="head"):
        assert len(sg.compile(head, params=step.params, target="numpy").params) == 4


def test_layers_take_a_snapshot_and_train():
    model = nn.Dense(1)
    y = model(x)
    snapshot = dict(trained(y, optim.Adam(0.1)).params)
    model.params["weight"].data = 9

    predict = sg.compile(y, [x], params={k: snapshot[k] for k in y.list_input_names()[1:]})
    assert_array_equal(model.params["weight"], [[9, 9]])
    step = trained(y, optim.Adam(0.1), 0, params=snapshot)
    assert_allclose(model(DATA), predict(DATA), 1e-6)
    step(DATA)
    assert_array_equal(model.params["weight"], step.params["dense/weight"])
    assert not np.allclose(model(DATA), predict(DATA))


def test_a_snapshot_that_does_not_fit_changes_no_layer():
    model = nn.Dense(1)
    y = model(x)
    with pytest.raises(sg.InputError, match="'dense/weight' has shape"):
        trained(y, optim.SGD(), params={"dense/bias": [5], "dense/weight": np.ones(7)})
    assert not model.params["bias"].data.any()


def test_a_step_cannot_train_both_a_layer_and_another_functions_weight(path):
    y = layers()
    sg.save(path, trained(y, optim.SGD()))
    with pytest.raises(sg.InputError, match=r"pass dict\(params\)"):
        trained(y, optim.SGD(), params=sg.load(path).params)


@pytest.mark.parametrize("writer", ["save", "onnx"])
def test_a_trained_symbol_is_not_saved_with_its_first_values(writer, path):
    save = sg.save if writer == "save" else sg.onnx.save
    y = operators()
    step = trained(y, optim.SGD(), 0)
    save(path, y)
    step(DATA)
    del step
    gc.collect()
    with pytest.raises(sg.InputError, match=r"has trained or set .* save that function"):
        save(path, y)


def test_trained_layers_are_saved_with_a_symbol(path):
    y = layers()
    trained(y, optim.SGD())
    sg.save(path, y)
    assert_array_equal(sg.compile(sg.load(path))(x=DATA), sg.compile(y)(x=DATA))


def test_resuming_restores_each_optimisers_rate(path):
    a, b = sym.Variable("a", init=0.0), sym.Variable("b", init=0.0)

    def run(order):
        sgd = {each: optim.SGD(0.1) for each in order}
        updates = {k: v for each in order for k, v in sgd[each].updates(a + b, [each]).items()}
        return sg.compile([], updates=updates, target="numpy"), sgd

    step, sgd = run([a, b])
    sgd[a].lr = 0.001
    sg.save(path, step)
    step, sgd = run([b, a])
    sg.load(path, into=step)()
    assert (sgd[a].lr, sgd[b].lr) == (0.001, 0.1)
    assert_allclose([step.params["a"], step.params["b"]], [-0.001, -0.1])


def test_the_state_of_a_loop_on_tensors_has_a_rate_that_was_set():
    first, second = (optim.SGD(0.1, params=[sg.Tensor(1.0, need_grad=True)]) for _ in range(2))
    first.lr = 0.001
    second.load_state(first.state())
    assert second.lr == 0.001


def test_resuming_refuses_another_operators_weights(path, monkeypatch):
    def encoder():
        return sym.dense(x, units=2)

    def decoder():
        return sym.dense(x * 2, units=2)

    def new_run():
        monkeypatch.setattr(origin, "_counters", defaultdict(itertools.count))

    new_run()
    sg.save(path, sg.compile([encoder(), decoder()], target="numpy"))
    new_run()
    alone = sg.compile(decoder(), target="numpy")
    with pytest.raises(sg.InputError, match="may have been saved as"):
        sg.load(path, into=alone)


def test_only_functions_that_share_weights_take_turns():
    first, second = layers(), layers()
    f, g = (sg.compile(y, [x], target="numpy") for y in (first, second))
    assert f._guard.root is not g._guard.root
    both = sg.compile(first + second, [x], target="numpy")
    assert f._guard.root is g._guard.root is both._guard.root
    assert_allclose(f(DATA) + g(DATA), both(DATA))


def test_an_unnamed_layers_weights_go_with_their_last_user():
    model = nn.Sequential(nn.Dense(3, name="fc"), nn.BatchNorm())
    step = trained(model(x), optim.Adam())
    model(DATA)
    weights = [weakref.ref(each) for each in model.parameters()]
    del model
    gc.collect()
    assert len(nn.get_parameters()) == 4
    del step
    gc.collect()
    assert not nn.get_parameters() and all(each() is None for each in weights)


def test_a_named_layers_weights_wait_for_the_next_of_its_name():
    class Net(nn.Module):
        def forward(self, h):
            return nn.Dense(2, name="fc")(h)

    for model in Net(), lambda h: nn.Dense(2, name="fc")(h):
        first = model(DATA).data.copy()
        gc.collect()
        assert_array_equal(model(DATA), first)


def test_a_saved_symbol_keeps_a_layers_weight_decay(path):
    y = nn.Dense(1, weight_decay=0.5)(x)
    sg.save(path, y)
    loaded = sg.load(path)
    loss = sym.mean((loaded - 1) ** 2)
    step = sg.compile(loss, updates=optim.SGD().updates(loss), target="numpy")
    step(x=DATA)
    assert_allclose(step.params["dense/weight"], trained(y, optim.SGD(), 1).params["dense/weight"])

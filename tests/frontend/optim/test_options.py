"""Gradients that the user gives, accumulation and parameter groups."""

import copy

import numpy as np
import pytest

import symgrad as sg
from symgrad import nn, optim, sym

X = np.random.default_rng(0).normal(size=(4, 6, 3))


def leaf(*values):
    return sg.Tensor(np.array(values, np.float64), need_grad=True)


def network():
    sg.seed(0)
    layers = nn.Dense(2, input_size=3, dtype="float64"), nn.Dense(2, input_size=2, dtype="float64")
    return nn.Sequential(*layers)


def values(model):
    return np.concatenate([weight.data.ravel() for weight in model.parameters()])


def stepper(way, optimizer, loss_of):
    if way == "eager":

        def step(x):
            optimizer.zero_grad()
            loss_of(sg.Tensor(x)).backward()
            optimizer.step()

        return step
    loss = loss_of(sym.Variable("x", (None, 3), "float64"))
    return sg.compile([], ["x"], updates=optimizer.updates(loss), target=way)


FORMS = {
    "by weight": lambda model, grads: dict(zip(model.parameters(), grads, strict=True)),
    "by place": lambda model, grads: dict(zip(model.named_parameters(), grads, strict=True)),
    "by name": lambda model, gs: {w.name: g for w, g in zip(model.parameters(), gs, strict=True)},
    "nested": lambda _, g: [{"bias": g[1], "weight": g[0]}, {"weight": g[2], "bias": g[3]}],
    "listed": lambda _, grads: grads,
    "scaled": lambda _, grads: [1.0 * g for g in grads],
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_gradients_give_the_step_that_their_loss_does(form):
    expected = network()
    stepper("numpy", optim.SGD(0.1, clip_norm=0.5), lambda x: sym.sum(expected(x) ** 2))(X[0])
    for x in sg.Tensor(X[0]), sym.Variable("x", (6, 3), "float64"):
        model = network()
        sgd = optim.SGD(0.1, params=model, clip_norm=0.5)
        grads = form(model, sg.grad(sym.sum(model(x) ** 2), model.parameters()))
        if isinstance(x, sg.Tensor):
            sgd.step(grads)
        else:
            sg.compile([], updates=sgd.updates(grads), target="numpy")(x=X[0])
        np.testing.assert_allclose(values(model), values(expected), rtol=1e-12)


def test_a_gradient_may_be_an_input_or_have_another_dtype():
    a, b = sym.Variable("a", init=np.ones(2, "float32")), sym.Variable("b", init=1.0)
    for grads in [sym.Variable("g"), None], [sym.Variable("g", (2,), "float64"), None]:
        step = sg.compile([], updates=optim.SGD(1).updates(grads, [a, b]), target="numpy")
        step(g=[1, 3])
        assert step.params["a"].tolist() == [0, -2] and list(step.params) == ["a"]
    assert list(optim.SGD().updates({"a": a * b})) == [a]
    assert list(optim.SGD().updates([sym.Variable("g")], [a])) == [a]


def test_a_list_of_losses_is_never_taken_for_gradients():
    a, b = sym.Variable("a", init=np.ones(2)), sym.Variable("b", init=np.ones(2))
    updates = optim.SGD(1).updates([sym.sum(a), 3 * sym.sum(b)], [a, b])
    step = sg.compile([], updates=updates, target="numpy")
    step()
    assert (step.params["a"][0], step.params["b"][0]) == (0, -2)
    with pytest.raises(sg.InputError, match="losses or gradients"):
        optim.SGD().updates([2 * a, 2 * b], [a, b])
    with pytest.raises(sg.InputError, match="needs params="):
        optim.SGD().updates(sg.grad(sym.sum(a * b), [a, b]))


def test_step_leaves_grad_and_frozen_tensors_alone_and_reads_old_values():
    a, b, frozen = leaf(1, 2), leaf(10, 20), leaf(5, 5).apply(need_grad=False)
    a.grad = 7
    optim.SGD(1, params=[a, b, frozen]).step([a, b.data, [1, 1]], params=[b, a, frozen])
    assert [x.data.tolist() for x in (a, b, frozen)] == [[-9, -18], [9, 18], [5, 5]]
    assert a.grad.tolist() == [7, 7]


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (lambda w: [[[1, 1], [1, 1]]], sg.InputError, "2 gradients for 1 weights"),
        (lambda w: [{w: [1, 1, 1]}], sg.InputError, r"\(2,\), but its gradient has shape \(3,\)"),
        (lambda w: [{"v": [1, 1]}], sg.InputError, r"no such weight: params has \['w'\]"),
        (lambda w: [{leaf(1, 1): [1, 1]}], sg.InputError, "not among params"),
        (lambda w: [[[1]], [leaf(1)]], sg.InputError, "not this optimiser's"),
        (lambda w: [{w: [1, 1], "w": [2, 2]}], sg.InputError, "two gradients"),
        (lambda w: [{w: sym.Variable("g")}], TypeError, "give symbols to updates"),
        (lambda w: [lambda: 0], TypeError, "cannot be a function"),
        (lambda w: [None, [w]], TypeError, "only beside grads"),
    ],
)
def test_gradients_that_do_not_fit_are_named(arguments, error, message):
    w = leaf(1, 2)
    with pytest.raises(error, match=message):
        optim.SGD(params={"w": w}).step(*arguments(w))
    assert w.data.tolist() == [1, 2]


@pytest.mark.parametrize(
    "way", ["eager", "llvm", pytest.param("cuda-sim", marks=pytest.mark.exhaustive)]
)
def test_micro_batches_make_the_step_of_their_mean(way):
    def trained(way, accumulate):
        model = network()
        settings = {"clip_norm": 0.1, "weight_decay": 0.1, "accumulate": accumulate}
        settings["transform"] = lambda grads: [g * abs(g) for g in grads]
        adam = optim.Adam(optim.LinearDecay(0.1, 5), params=model, **settings)
        step = stepper(way, adam, lambda x: sym.mean(model(x) ** 2))
        for batch in X:
            before = values(model)
            for part in np.split(batch, accumulate):
                np.testing.assert_array_equal(values(model), before)
                step(part)
        assert adam.state()["schedule_steps"] == adam.state()["0/bias.adam_steps"] == len(X)
        return values(model)

    np.testing.assert_allclose(trained(way, 3), trained("numpy", 1), rtol=1e-10)


def test_an_accumulation_takes_its_shapes_from_the_first_call():
    loss = sym.sum(sym.dense(sym.Variable("x"), units=1, name="fc"))
    step = sg.compile(loss, updates=optim.SGD(1, accumulate=2).updates(loss), target="numpy")
    step(x=[[1.0, 2.0]])
    before = step.params["fc_weight"]
    step(x=[[3.0, 6.0]])
    np.testing.assert_allclose(before - step.params["fc_weight"], [[2, 4]], rtol=1e-6)


@pytest.mark.parametrize("way", ["eager", "numpy"])
def test_a_weight_moves_if_any_micro_batch_reached_it(way):
    a, b, c = (nn.Weight(name, [1.0]) for name in "abc")
    sgd = optim.SGD(1, params=[a, b, c], accumulate=2, weight_decay=0.5)
    for reached in a, b:
        stepper(way, sgd, lambda x, w=reached: sym.sum(x * w))(np.ones((2, 3)))
    assert [float(w) for w in (a, b, c)] == [-2.5, -2.5, 1]


def test_one_count_cannot_serve_weights_that_the_optimiser_does_not_know():
    a, b, sgd = nn.Weight("a", 1.0), nn.Weight("b", 1.0), optim.SGD(accumulate=2)
    sgd.updates(a * sym.Variable("x"))
    with pytest.raises(sg.InputError, match="an optimiser for each"):
        sgd.updates(b * sym.Variable("x"))


def test_lazy_rows_move_if_any_micro_batch_looked_them_up():
    table = sg.Tensor(np.zeros((40, 2)), need_grad=True)
    adam = optim.SparseAdam(1, params=table, accumulate=2)
    for row in 1, 2, 3, 3:
        adam.zero_grad()
        sym.sum(table[np.array([row])]).backward()
        adam.step()
    np.testing.assert_allclose(table.data[:3, 0], [0, -1, -1], atol=1e-5)
    assert np.flatnonzero(table.data[:, 0]).tolist() == [1, 2, 3]


@pytest.mark.parametrize("way", ["eager", "numpy"])
def test_groups_train_as_optimisers_of_their_own_would(way):
    own = [{"lr": optim.LinearDecay(0.1, 5), "momentum": 0.5}, {"weight_decay": 0.1}]
    grouped, apart = network(), network()
    groups = [{"params": layer, **x} for layer, x in zip(grouped, own, strict=True)]
    sgd = optim.SGD(0.02, params=groups)
    step = stepper(way, sgd, lambda x: sym.mean(grouped(x) ** 2))
    first, second = optim.SGD(**own[0]), optim.SGD(0.02, **own[1])
    loss = sym.mean(apart(sym.Variable("x", (6, 3), "float64")) ** 2)
    updates = first.updates(loss, apart[0]) | second.updates(loss, apart[1])
    reference = sg.compile([], updates=updates, target="numpy")
    for batch in X:
        step(batch), reference(x=batch)
        sgd.param_groups[1]["lr"] *= 2
        second.lr *= 2
    np.testing.assert_allclose(values(grouped), values(apart), rtol=1e-12)
    assert sgd.lr == second.lr
    state = {"0/weight.sgd_velocity", "0/bias.sgd_velocity", "schedule_steps", "1.lr"}
    assert set(sgd.state()) == state


def test_the_clipping_norm_is_that_of_all_groups():
    a, b = sym.Variable("a", init=0.0), sym.Variable("b", init=0.0)
    sgd = optim.SGD(5, params=[{"params": [a]}, {"params": b, "lr": 10}], clip_norm=1)
    step = sg.compile([], updates=sgd.updates(3 * a + 4 * b), target="numpy")
    step()
    np.testing.assert_allclose([step.params["a"], step.params["b"]], [-3, -8], rtol=1e-6)


def test_lr_reaches_the_groups_that_have_none():
    groups = [{"params": [], "lr": 1, "name": "own"}, {"params": []}, {"params": []}]
    sgd = copy.deepcopy(optim.SGD(2, params=groups))
    sgd.lr = 4
    for group in sgd.param_groups:
        group["lr"] /= 2
    assert [group["lr"] for group in sgd.param_groups] == [0.5, 2, 2] and sgd.lr == 2
    assert sgd.param_groups[0]["name"] == "own"
    plain = optim.SGD(1)
    plain.param_groups[0]["lr"] = 3
    assert plain.lr == 3


def test_layers_in_groups_may_make_their_weights_later():
    model = nn.Sequential(nn.Dense(2), nn.Dense(2))
    twice = optim.SGD(params=[{"params": model}, {"params": model[1].parameters()}])
    sgd = optim.SGD(1, params=[{"params": model[0], "lr": 0}, {"params": model[1].parameters()}])
    sym.sum(model(np.float32(X[0]))).backward()
    sgd.step()
    assert [layer.params["bias"].data[0] for layer in model] == [0, -6]
    with pytest.raises(sg.InputError, match=r"1/weight' is in two parameter groups, 0 and 1"):
        twice.step()


@pytest.mark.parametrize(
    ("groups", "error", "message"),
    [
        (lambda w: [{"params": w}, {"params": [w]}], sg.InputError, "in two parameter groups"),
        (lambda w: [{"params": w}, leaf(1)], TypeError, "a dict with 'params'"),
        (lambda w: [{"params": w, "betas": (0, 0)}], sg.InputError, "no setting 'betas'.*beta1"),
        (lambda w: [{"params": w, "clip_norm": 1}], sg.InputError, "all groups at once"),
        (lambda w: [{"params": w, "beta1": 2}], sg.InputError, "beta1 must be"),
        (lambda w: [{"params": w, "lr": 1}], sg.InputError, "every group has an lr"),
    ],
)
def test_groups_that_cannot_work_are_named(groups, error, message):
    with pytest.raises(error, match=message):
        optim.Adam(params=groups(leaf(1))).lr = 1


def test_a_derivative_that_is_minimised_is_not_taken_for_a_gradient():
    w, t = sym.Variable("w", init=np.ones(2)), sym.Variable("t", init=3.0)
    slope = sg.grad(sym.sum(w) * t * t, t)
    step = sg.compile([], updates=optim.SGD(1).updates(slope, [w]), target="numpy")
    step()
    assert step.params["w"].tolist() == [-5, -5]
    with pytest.raises(sg.InputError, match="losses or gradients"):
        optim.SGD().updates(slope, [t])

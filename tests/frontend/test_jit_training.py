"""An eager training step under `jit` leaves all as the eager step does."""

import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import symgrad as sg
from symgrad import nn, optim, sym
from tests.frontend.jitting import events, jit

RNG = np.random.default_rng(0)
X, T = RNG.normal(size=(5, 6, 3)), RNG.integers(2, size=(5, 6))


def network():
    sg.seed(0)
    layers = nn.Dense(4, use_bias=False), nn.BatchNorm(), sym.tanh, nn.Dense(2)
    return nn.Sequential(*layers, dtype="float64")


def usual(model, opt, x, t):
    opt.zero_grad()
    loss = sym.softmax_cross_entropy(model(x), t)
    loss.backward()
    opt.step()
    return loss


def zeroing_last(model, opt, x, t):
    loss = sym.softmax_cross_entropy(model(sg.Tensor(x)), t)
    loss.backward(0.5)
    opt.step()
    opt.zero_grad()
    return loss


def never_zeroing(model, opt, x, t):
    loss = sym.softmax_cross_entropy(model(x), t)
    loss.backward()
    opt.step()
    return loss


def twice(model, opt, x, t):
    return usual(model, opt, x, t) + usual(model, opt, -x, t)


def by_hand(model, opt, x, t):
    loss = sym.softmax_cross_entropy(model(x), t)
    loss.backward()
    for weight in model.parameters():
        weight.grad *= 0.5
        weight.data -= 0.1 * weight.grad
        weight.data[0] *= 0.9
        weight.zero_grad()
    return loss


def with_gradients(model, opt, x, t):
    loss, grads = sg.value_and_grad(lambda m: sym.softmax_cross_entropy(m(x), t))(model)
    opt.step(grads)
    return loss


def then_evaluating(model, opt, x, t):
    usual(model, opt, x, t)
    with sg.no_grad():
        loss = sym.softmax_cross_entropy(model.eval()(x), t)
    model.train()
    return loss


def only_statistics(model, opt, x, t):
    model(x)
    return 0.0


def setting_the_rate(model, opt, x, t):
    opt.lr = 0.01 * float(t.sum()) if isinstance(t, np.ndarray) else 0.01 * t.sum()
    return usual(model, opt, x, t) + opt.lr


def with_a_penalty(model, opt, x, t):
    opt.zero_grad()
    x = sg.Tensor(x, need_grad=True)
    loss = sum(sym.sum(w * w) for w in model.parameters()) + sym.sum(model(x) ** 2)
    (loss + sym.sum(sg.grad(loss, x) ** 2)).backward()
    opt.step()
    return sym.sum(sg.Tensor(x.grad)) + loss


OPTIMIZERS = {
    "adam": lambda model: optim.Adam(0.05, params=model, clip_norm=0.5),
    "schedule": lambda model: optim.SGD(lambda n: 0.1 / (1 + n), momentum=0.9, params=model),
    "accumulate": lambda model: optim.Adam(0.05, params=model.parameters(), accumulate=2),
    "groups": lambda model: optim.SGD(
        0.1, params=[{"params": model[0], "lr": 0.3, "momentum": 0.5}, {"params": model[1:]}]
    ),
}
STEPS = [
    *(zeroing_last, never_zeroing, twice, by_hand, with_gradients, then_evaluating),
    *(only_statistics, setting_the_rate),
    pytest.param(with_a_penalty, marks=pytest.mark.exhaustive),
]


def outcome(step, optimizer, change=lambda model, opt: None):
    model = network()
    opt, losses = OPTIMIZERS[optimizer](model), []
    for at, (x, t) in enumerate(zip(X, T, strict=True)):
        losses.append(float(step(model, opt, x, t)))
        if at == 1:
            change(model, opt)
    weights = {key: w.data for key, w in model.named_parameters(False).items()}
    return {"losses": losses, **weights, **opt.state()}


def assert_alike(found, expected):
    assert found.keys() == expected.keys()
    for key in found:
        assert_allclose(found[key], expected[key], rtol=1e-8, atol=1e-11, err_msg=key)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_the_usual_step_is_traced_and_compiled_once(optimizer, caplog):
    with events(caplog) as seen:
        found = outcome(sg.jit(usual, target="llvm" if optimizer == "adam" else "numpy"), optimizer)
    assert seen == {"traced": 1, "compiled": 1}
    assert_alike(found, outcome(usual, optimizer))


@pytest.mark.parametrize("step", STEPS)
def test_other_steps(step):
    assert_alike(outcome(jit(step), "adam"), outcome(step, "adam"))


@pytest.mark.parametrize(
    "change",
    [
        lambda model, opt: setattr(opt, "lr", 0.5),
        lambda model, opt: model[0].freeze(),
        lambda model, opt: model.eval(),
        lambda model, opt: setattr(model[3].params["weight"], "weight_decay", 0.5),
        lambda model, opt: usual(model, opt, X[0], T[0]),
        lambda model, opt: opt.load_state({k: v * 2 for k, v in opt.state().items()}),
    ],
)
def test_changes_between_steps(change):
    assert_alike(outcome(jit(usual), "adam", change), outcome(usual, "adam", change))


def test_a_spent_gradient_is_kept_only_on_request():
    models = network(), network(), network()
    for model, step in zip(models, (usual, jit(usual, keep_grad=True), jit(usual)), strict=True):
        sg.seed(0)
        step(model, optim.SGD(0.1, params=model), X[0], T[0])
    expected, kept, spent = (model[0].params["weight"] for model in models)
    assert_allclose(kept.grad, expected.grad, rtol=1e-10)
    sym.sum(models[2](X[0])).backward()
    with pytest.raises(sg.GraphError, match="keep_grad=True"):
        spent.grad  # noqa: B018
    spent.to("cpu").grad = 0
    assert not spent.grad.any()


def test_gradients_add_up_over_calls_and_reach_arguments():
    w = sg.Tensor(np.ones(3), need_grad=True)
    sgd = optim.SGD(1.0, params=[w])
    accumulate, step = jit(lambda x: sym.sum(x * w).backward()), jit(lambda: sgd.step())
    for n in 1, 2, 3:
        accumulate(x := sg.Tensor(np.full(3, float(n)), need_grad=True))
        assert x.grad.tolist() == [1, 1, 1]
    step()
    assert w.grad.tolist() == [6, 6, 6] and w.data.tolist() == [-5, -5, -5]


def test_weights_that_are_arguments_are_stepped():
    params = {"w": sg.Tensor(np.ones(2), need_grad=True)}
    sgd = optim.SGD(0.25, params=params)

    @jit
    def step(params):
        sgd.zero_grad()
        sym.sum(params["w"] ** 2).backward()
        sgd.step()
        return sym.sum(params["w"])

    assert [float(step(params)) for _ in range(3)] == [1, 0.5, 0.25]
    assert float(step({"w": sg.Tensor(np.ones(2), need_grad=True)})) == 2


def test_two_optimisers_take_turns():
    def run(wrap):
        sg.seed(0)
        generator, critic = nn.Dense(3, dtype="float64"), nn.Dense(1, dtype="float64")
        first, second = optim.Adam(0.1, params=critic), optim.Adam(0.1, params=generator)

        @wrap
        def step(x):
            fake = generator(x)
            first.zero_grad()
            sym.mean(sym.softplus(critic(fake.unlinked(False))) - critic(x)).backward()
            first.step()
            second.zero_grad()
            sym.mean(sym.softplus(-critic(fake))).backward()
            second.step()

        for x in X:
            step(x)
        return dict(enumerate(w.data for w in generator.parameters() + critic.parameters()))

    assert_alike(run(jit), run(lambda step: step))


def test_float64_data_trains_a_float32_model():
    model = nn.Dense(2)
    assert jit(usual)(model, optim.SGD(params=model), X[0] / 2, T[0]).dtype == "float32"


def test_dropout_draws_anew_and_seed_repeats_it():
    drop = jit(nn.Dropout())
    runs = [(sg.seed(1), [drop(X[0]) for _ in range(2)])[1] for _ in range(2)]
    assert_array_equal(*runs)
    assert not np.array_equal(*runs[0])


def test_a_failed_call_changes_nothing():
    model = network()
    opt, step = optim.Adam(params=model), jit(usual)
    step(model, opt, X[0], T[0])
    before = copy.deepcopy(dict(step.params))
    with pytest.raises(IndexError):
        step(model, opt, X[0], T[0] + 5)
    assert_alike(dict(step.params), before)


def test_a_step_makes_earlier_graphs_stale():
    w = sg.Tensor(np.ones(2), need_grad=True)
    y = sym.sum(w * w)
    jit(lambda: setattr(w, "data", 3))()
    with pytest.raises(sg.GraphError, match="written to"):
        y.backward()


def test_a_checkpoint_resumes_a_step(tmp_path):
    def start():
        nn.clear_parameters()
        model = network()
        opt = optim.Adam(0.05, params=model)
        return jit(lambda x, t: usual(model, opt, x, t))

    first = start()
    first(X[0], T[0])
    sg.save(tmp_path / "run.sg", {"step": first})
    expected = first(X[1], T[1])
    (second := start()).compile(X[0], T[0])
    sg.load(tmp_path / "run.sg", into={"step": second})
    assert second(X[1], T[1]) == expected


W = sg.Tensor(np.ones(3), need_grad=True)
DERIVED = W * 2


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda x: sym.sum(x * DERIVED).backward(), "computed outside the function"),
        (lambda x: sym.cond(x[0] > 0, lambda: W.zero_grad(), lambda: None), "inside a loop"),
        (lambda x: optim.SGD(params=[W]), "making an optimiser"),
        (lambda x: sym.dense(x[None], units=2), "nothing would hold the weight"),
        (lambda x: setattr(x, "data", 0), "only a captured tensor"),
    ],
)
def test_what_cannot_be_repeated_is_refused(body, message):
    with pytest.raises(sg.GraphError, match=message):
        jit(body)(X[0, 0])

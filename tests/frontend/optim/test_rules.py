"""Each rule, and what comes before it, against NumPy: compiled, interpreted and on tensors."""

import numpy as np
import pytest

import symgrad as sg
from symgrad import optim, sym
from tests.frontend.optim import references

X, Y = np.random.default_rng(0).normal(size=(16, 3)), np.random.default_rng(1).normal(size=16)
START = {"w": np.array([0.7, -1.3, 2.1]), "b": np.array(0.5)}


def loss_of(w, b):
    return sym.mean((X @ w + b - Y) ** 2)


def gradients_at(w, b):
    error = X @ w + b - Y
    return {"w": 2 * error @ X / len(error), "b": 2 * error.mean()}


class Compiled:
    def __init__(self, kind, dtype, target, **settings):
        loss = loss_of(*(sym.Variable(name, None, dtype, init) for name, init in START.items()))
        self.optimizer = kind(**settings)
        self._step = sg.compile([], updates=self.optimizer.updates(loss), target=target)

    def step(self):
        self._step()
        return {name: self._step.params[name] for name in START}


class Eager:
    def __init__(self, kind, dtype, **settings):
        self._weights = {n: sg.Tensor(x.astype(dtype), need_grad=True) for n, x in START.items()}
        self.optimizer = kind(params=self._weights, **settings)

    def step(self):
        self.optimizer.zero_grad()
        loss_of(**self._weights).backward()
        self.optimizer.step()
        return {name: weight.data.copy() for name, weight in self._weights.items()}


@pytest.fixture(params=["llvm", "numpy", "tensors"])
def train(request):
    if request.param == "tensors":
        return lambda kind, dtype="float64", **settings: Eager(kind, dtype, **settings)
    return lambda kind, dtype="float64", **settings: Compiled(
        kind, dtype, request.param, **settings
    )


def assert_follows(run, move, rates, condition=lambda gradients: gradients, tolerance=1e-13):
    expected = dict(START)
    for rate in rates:
        found, gradients = run.step(), condition(gradients_at(**expected))
        expected = {name: move(name, w, gradients[name], rate) for name, w in expected.items()}
        for name in START:
            np.testing.assert_allclose(found[name], expected[name], atol=tolerance, rtol=0)
    return found


RULES = [
    (optim.SGD, references.sgd, {"momentum": 0.9}),
    (optim.SGD, references.sgd, {"momentum": 0.8, "nesterov": True, "weight_decay": 0.1}),
    (optim.Adam, references.adam, {"weight_decay": 0.5}),
    (optim.AdamW, references.adamw, {}),
    (optim.AdamW, references.adamw, {"weight_decay": 0.3, "beta1": 0.5, "eps": 0.01}),
    (optim.RMSprop, references.rmsprop, {}),
    (optim.RMSprop, references.rmsprop, {"alpha": 0.9, "eps": 0.1, "momentum": 0.5}),
    (optim.Adagrad, references.adagrad, {}),
    (optim.Adagrad, references.adagrad, {"eps": 0.1, "weight_decay": 0.2}),
]


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 2e-6), ("float64", 1e-13)])
@pytest.mark.parametrize(("kind", "reference", "settings"), RULES)
def test_each_rule_follows_its_reference(train, kind, reference, settings, dtype, tolerance):
    run = train(kind, dtype, lr=0.01, **settings)
    found = assert_follows(run, reference(**settings), [0.01] * 30, tolerance=tolerance)
    assert found["w"].dtype == dtype


def by_value(gradients, limit):
    return {name: np.clip(g, -limit, limit) for name, g in gradients.items()}


def by_norm(gradients, limit):
    norm = np.linalg.norm(np.hstack(list(gradients.values())))
    return {name: g * min(1, limit / norm) for name, g in gradients.items()}


@pytest.mark.parametrize(
    ("settings", "condition"),
    [
        ({"clip_value": 0.5}, lambda g: by_value(g, 0.5)),
        ({"clip_norm": 2}, lambda g: by_norm(g, 2)),
        (
            {"transform": lambda gs: [2 * g for g in gs], "clip_value": 1, "clip_norm": 1.5},
            lambda g: by_norm(by_value({name: 2 * g[name] for name in g}, 1), 1.5),
        ),
    ],
)
def test_gradients_are_transformed_then_clipped_then_decayed(train, settings, condition):
    run = train(optim.SGD, lr=0.1, weight_decay=0.05, **settings)
    found = assert_follows(run, references.sgd(weight_decay=0.05), [0.1] * 40, condition)
    assert np.abs(np.hstack(list(gradients_at(**found).values()))).max() < 0.2, "still clipping"


@pytest.mark.parametrize(("slope", "moved"), [([3e30, 4e30], [-0.6, -0.8]), ([0, 0], [0, 0])])
def test_the_norm_of_a_huge_or_zero_gradient_does_no_harm(compile_, slope, moved):
    w = sym.Variable("w", init=np.zeros(2, np.float32))
    step = compile_([], updates=optim.SGD(1, clip_norm=1).updates(sym.sum(w * np.float32(slope))))
    step()
    np.testing.assert_allclose(step.params["w"], moved, rtol=1e-6)


SCHEDULES = [
    (optim.StepDecay(0.1, 3, 0.5), lambda n: 0.1 * 0.5 ** (n // 3)),
    (optim.StepDecay(0.1, 4, 0), lambda n: 0.1 * (n < 4)),
    (optim.ExponentialDecay(0.1, 4), lambda n: 0.1 * 0.1 ** (n / 4)),
    (optim.LinearDecay(0.1, 8, 0.02), lambda n: np.interp(n, [0, 8], [0.1, 0.02])),
    (optim.CosineDecay(0.1, 8, 0.02), lambda n: 0.06 + 0.04 * np.cos(np.pi * min(n, 8) / 8)),
    (optim.Piecewise(0.1, {7: 0.03, 2: 0.2}), lambda n: 0.1 if n < 2 else 0.2 if n < 7 else 0.03),
    (optim.Warmup(0.1, 4), lambda n: min(0.025 * (n + 1), 0.1)),
    (
        optim.Warmup(optim.LinearDecay(0.1, 5), 4),
        lambda n: np.interp(n, [-1, 3, 4, 9], [0, 0.1, 0.1, 0]),
    ),
]


@pytest.mark.parametrize(("schedule", "reference"), SCHEDULES, ids=[repr(s) for s, _ in SCHEDULES])
def test_a_schedule_gives_its_rates(schedule, reference):
    rates = list(map(reference, range(12)))
    np.testing.assert_allclose(schedule.at(np.arange(12)), rates, atol=1e-16)
    assert schedule.at(5) == pytest.approx(rates[5], abs=1e-16)
    assert_follows(Compiled(optim.SGD, "float64", "llvm", lr=schedule), references.sgd(), rates)


def test_any_function_is_a_schedule(train):
    run = train(optim.Adam, lr=lambda n: 0.1 / sym.sqrt(n + 1))
    assert_follows(run, references.adam(), 0.1 / np.sqrt(np.arange(1, 12)))


def test_a_rate_set_by_hand_compiles_nothing(train, monkeypatch):
    run = train(optim.Adam, lr=0.1)

    def rates():
        yield 0.1
        monkeypatch.setattr("symgrad.ir.step.Step.after", None)  # as every compile calls it
        for rate in (0.3, 0, 1e-3):
            run.optimizer.lr = rate
            yield run.optimizer.lr

    assert_follows(run, references.adam(), rates())

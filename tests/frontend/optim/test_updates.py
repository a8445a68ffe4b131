import numpy as np
import pytest

import symgrad as sg
from symgrad import optim, sym


class Regression:
    """Least squares, as a graph and in NumPy."""

    def __init__(self, dtype):
        self.x, self.y = np.random.randn(16, 3), np.random.randn(16)
        self.start = {"w": np.random.randn(3), "b": np.array(0.5)}
        w, b = (sym.Variable(name, dtype=dtype, init=init) for name, init in self.start.items())
        self.loss = sym.mean((sym.Variable("x") @ w + b - sym.Variable("y")) ** 2)

    def gradients(self, w, b):
        error = self.x @ w + b - self.y
        return {"w": 2 * error @ self.x / len(error), "b": 2 * error.mean()}


def numpy_sgd(lr):
    return lambda name, gradient, step: lr * gradient


def numpy_adam(lr=1e-3, beta1=0.9, beta2=0.999, eps=1e-8):
    moments = {}

    def change(name, gradient, step):
        mean, square = moments.get(name, (0, 0))
        mean = beta1 * mean + (1 - beta1) * gradient
        square = beta2 * square + (1 - beta2) * gradient**2
        moments[name] = mean, square
        return lr * mean / (1 - beta1**step) / (np.sqrt(square / (1 - beta2**step)) + eps)

    return change


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 5e-6), ("float64", 1e-13)])
@pytest.mark.parametrize(
    ("optimizer", "reference", "settings"),
    [
        (optim.SGD, numpy_sgd, {"lr": 0.01}),
        (optim.Adam, numpy_adam, {}),
        (optim.Adam, numpy_adam, {"lr": 0.003, "beta1": 0.5, "beta2": 0.9, "eps": 0.1}),
        (optim.Adam, numpy_adam, {"beta1": 0, "beta2": 0, "eps": 0.1}),
    ],
)
def test_steps_follow_the_reference(compile_, optimizer, reference, settings, dtype, tolerance):
    problem = Regression(dtype)
    step = compile_(problem.loss, updates=optimizer(**settings).updates(problem.loss))
    expected, change = dict(problem.start), reference(**settings)
    for count in range(1, 201):
        step(x=problem.x, y=problem.y)
        for name, gradient in problem.gradients(**expected).items():
            expected[name] = expected[name] - change(name, gradient, count)
            np.testing.assert_allclose(step.params[name], expected[name], atol=tolerance, rtol=0)
    assert step.params["w"].dtype == dtype


@pytest.mark.parametrize("optimizer", [optim.SGD, optim.Adam])
def test_the_rate_may_change_from_call_to_call(compile_, optimizer):
    w = sym.Variable("w", init=np.zeros(2))
    step = compile_([], updates=optimizer(lr=sym.Variable("lr", ())).updates(sym.sum(w)))
    for lr in (1, 0, 0.25):
        step(lr=lr)
    np.testing.assert_allclose(step.params["w"], -1.25, rtol=1e-7)


def test_only_trainable_float_parameters_change():
    w, frozen = sym.Variable("w", init=1.0), sym.Variable("frozen", init=1.0, trainable=False)
    whole = sym.Variable("whole", dtype="int32", init=1)
    loss = w * frozen * whole * sym.Variable("x")
    assert list(optim.SGD().updates(loss)) == list(optim.SGD().updates([loss, -w])) == [w]
    assert list(optim.SGD().updates(loss, [frozen])) == [frozen]


def test_an_optimiser_with_nothing_to_train_raises():
    x = sym.Variable("x")
    with pytest.raises(sg.GraphError, match="no trainable parameter"):
        optim.Adam().updates(x * x)
    with pytest.raises(sg.GraphError, match="what is optimised must be a variable"):
        optim.Adam().updates(x * x, [x * x])


def test_adams_state_takes_its_shapes_from_the_first_call_and_can_be_restored(compile_):
    loss = sym.sum(sym.dense(sym.Variable("x"), units=2, name="fc") ** 2)
    step = compile_(loss, updates=optim.Adam(0.1).updates(loss))
    x = np.random.randn(4, 3)
    step(x=x)
    assert step.params["fc_weight.adam_mean"].shape == (2, 3)
    assert step.params["fc_bias.adam_steps"] == 1
    resumed = compile_(loss, updates=optim.Adam(0.1).updates(loss), params=dict(step.params))
    assert [step(x=x) for _ in range(3)] == [resumed(x=x) for _ in range(3)]


def test_adam_trains_a_parameter_that_starts_as_a_number(compile_):
    gain = sym.Variable("gain", init=1.0)
    loss = sym.sum(sym.Variable("x", ("n",)) * gain)
    step = compile_(loss, updates=optim.Adam(0.5).updates(loss))
    step(x=[1, 2])
    assert step.params["gain"] == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("settings", "error"),
    [
        ({"lr": -1}, sg.InputError),
        ({"lr": np.nan}, sg.InputError),
        ({"beta1": 1}, sg.InputError),
        ({"beta2": -0.1}, sg.InputError),
        ({"eps": np.inf}, sg.InputError),
        ({"lr": "0.1"}, TypeError),
        ({"beta1": sym.Variable("beta")}, TypeError),
    ],
)
def test_an_impossible_setting_is_named(settings, error):
    with pytest.raises(error, match=f"{next(iter(settings))} must be"):
        optim.Adam(**settings)


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: optim.SGD(momentum=1), sg.InputError, "momentum must be"),
        (lambda: optim.RMSprop(alpha=-1), sg.InputError, "alpha must be"),
        (lambda: optim.AdamW(weight_decay=-1), sg.InputError, "weight_decay must be"),
        (lambda: optim.Adagrad(clip_norm=0), sg.InputError, "clip_norm must be above 0"),
        (lambda: optim.SGD(clip_value="1"), TypeError, "clip_value must be a number"),
        (lambda: optim.SGD(transform=1), TypeError, "transform must be a function"),
        (lambda: optim.CosineDecay(0.1, 0), sg.InputError, "steps must be at least 1"),
        (lambda: optim.StepDecay(0.1, 0.5), TypeError, "every must be a whole number"),
        (lambda: optim.Piecewise(0.1, [3]), TypeError, "changes must be a dict"),
        (lambda: optim.Warmup(-1, 3), sg.InputError, "lr must be"),
        (lambda: setattr(optim.SGD(), "lr", -1), sg.InputError, "lr must be"),
        (lambda: setattr(optim.SGD(optim.Warmup(1, 2)), "lr", 1), sg.InputError, "given a number"),
        (lambda: setattr(optim.SGD(), "momentum", 0.5), AttributeError, "only lr can be set"),
        (
            lambda: optim.SGD(lambda n: None).updates(sym.Variable("w", init=1.0)),
            TypeError,
            "what the schedule gives must be a number",
        ),
    ],
)
def test_other_mistakes_are_named(make, error, message):
    with pytest.raises(error, match=message):
        make()


def test_a_snapshot_resumes_a_schedule(compile_):
    w = sym.Variable("w", init=0.0)
    step = compile_(w, updates=optim.SGD(optim.StepDecay(8, 1, 0.5)).updates(w))
    step(), step()
    assert dict(step.params) == {"w": -12, "w.schedule_steps": 2}
    updates = optim.SGD(optim.StepDecay(8, 1, 0.5)).updates(w)
    resumed = compile_(w, updates=updates, params=dict(step.params))
    assert [resumed() for _ in range(3)] == [-12, -14, -15]


@pytest.mark.parametrize("take", [dict, lambda params: params])
def test_parameters_never_carry_an_old_rate_into_a_new_step(compile_, take):
    w = sym.Variable("w", init=0.0)
    coarse = compile_([], updates=optim.SGD(8).updates(w))
    fine = compile_([], updates=optim.SGD(1).updates(w), params=take(coarse.params))
    fine()
    assert dict(fine.params) == {"w": -1}


def test_two_optimisers_share_a_step(compile_):
    a, b, c, d = (sym.Variable(name, init=0.0) for name in "abcd")
    loss, plain = a + b + c + d, optim.SGD(1)
    updates = plain.updates(loss, [a]) | plain.updates(loss, [b])
    for weight, peak in (c, 4), (d, 8):
        updates |= optim.SGD(optim.Warmup(peak, 2)).updates(loss, [weight])
    step = compile_([], updates=updates)
    step(), step()
    assert [step.params[name] for name in "abcd"] == [-2, -2, -6, -12]


def test_a_rate_makes_no_two_functions_take_turns():
    w = sym.Variable("w", init=0.0)
    first, second = (sg.compile([], updates=optim.SGD().updates(w)) for _ in range(2))
    assert first._guard.root is not second._guard.root

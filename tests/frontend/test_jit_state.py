"""What a jitted function captures is never stale, and what it changes never misleads."""

import argparse
import cProfile
import dataclasses
import datetime
import functools
import os
import random
import sys
import time
import types

import numpy as np
import pytest
from numpy.testing import assert_allclose

import symgrad as sg
from symgrad import nn, sym
from tests.frontend.jitting import events, jit

X = np.array([1.0, 2.0])


@dataclasses.dataclass
class Config:
    scale: float = 2.0
    steps: int = 0

    @property
    def twice(self):
        return 2 * self.scale

    def apply(self, x):
        return x * self.scale


class Slotted:
    __slots__ = ("scale",)


class Forwarding:
    def __init__(self, **entries):
        self.entries = entries

    def __getattr__(self, name):
        return self.entries[name]


# Each case is some definitions, the body of `f(x)`, and a change.
CASES = {
    "global": ("scale = 2.0", "x * scale", "scale = 3.0"),
    "flag": ("on = True", "x if on else -x", "on = False"),
    "helper's global": ("k = 2\ndef g(x): return x * k", "g(x)", "k = 3"),
    "helper": ("def g(x): return x", "g(x)", "def g(x): return -x"),
    "closure": (
        "def make():\n k = 2\n def get(): return k\n def put():\n  nonlocal k; k = 3"
        "\n return get, put\nget, put = make()",
        "x * get()",
        "put()",
    ),
    "attribute": ("c = Config()", "x * c.scale", "c.scale = 3.0"),
    "property": ("c = Config()", "x * c.twice", "c.scale = 3.0"),
    "method": ("g = Config().apply", "g(x)", "g.__self__.scale = 3.0"),
    "shadowed method": ("c = Config()", "c.apply(x)", "c.apply = abs"),
    "class attribute": ("class C: k = 2\nc = C()", "x * c.k", "C.k = 3"),
    "shadowed class attribute": ("class C: k = 2\nc = C()", "x * c.k", "c.k = 3"),
    "slot": ("c = Slotted(); c.scale = 2", "x * c.scale", "c.scale = 3"),
    "__getattr__": ("c = Forwarding(k=2)", "x * c.k", "c.entries['k'] = 3"),
    "getattr": ("c = Config()", "x * getattr(c, 'sca' + str('le'))", "c.scale = 3.0"),
    "absent attribute": ("c = Config()", "x * getattr(c, 'k', 2)", "c.k = 3"),
    "asdict": ("c = Config()", "x * dataclasses.asdict(c)['scale']", "c.scale = 3.0"),
    "namespace": ("c = argparse.Namespace(a=argparse.Namespace(k=2))", "x * c.a.k", "c.a.k = 3"),
    "module": ("m = types.ModuleType('settings'); m.k = 2", "x * m.k", "m.k = 3"),
    "dict": ("c = {'a': {'k': 2}}", "x * c['a']['k']", "c['a']['k'] = 3"),
    "absent key": ("c = {}", "x * c.get('k', 2)", "c['k'] = 3"),
    "list": ("ks = [2]", "x * sum(ks)", "ks.append(1)"),
    "last item": ("ks = [2]", "x * ks[-1]", "ks.append(3)"),
    "set": ("ks = {2}", "x * len(ks)", "ks.add(3)"),
    "object in a list": ("cs = [Config()]", "x * [c.scale for c in cs][0]", "cs[0].scale = 3"),
    "default": (
        "c = Config()\ndef g(c=c): return c.scale\ndel c",
        "x * g()",
        "g.__defaults__[0].scale = 3",
    ),
    "cached object": ("g = functools.cache(lambda: Config())", "x * g().scale", "g().scale = 3"),
    "cleared cache": (
        "ks = [2]\n@functools.lru_cache\ndef g(): return Config(ks[0])\ng()",
        "x * g().scale",
        "ks[0] = 3; g.cache_clear()",
    ),
    "cached dict": ("g = functools.lru_cache(lambda: {'k': 2})", "x * g()['k']", "g()['k'] = 3"),
    "reloaded code": ("def g(x): return x", "g(x)", "g.__code__ = (lambda x: -x).__code__"),
    "all weights": ("", "x * len(nn.get_parameters())", "m = nn.Dense(1, input_size=2)"),
    "partial": ("g = functools.partial(Config.apply, Config())", "g(x)", "g.args[0].scale = 3"),
    "transformed": ("c = Config(); g = sg.vmap(c.apply)", "g(x)", "c.scale = 3"),
    "jitted helper": ("c = Config(); g = sg.jit(c.apply, target='numpy')", "g(x)", "c.scale = 3"),
    "environment": ("", "x * int(os.environ.get('SCALE', 2))", "os.environ['SCALE'] = '3'"),
    "array": ("a = np.ones(2)", "x * a", "a[0] = 3"),
    "rebound array": ("a = np.ones(2)", "x * a", "a = a + 1"),
    "derived array": ("a = np.ones((2, 2))", "x * a.T.sum(0)", "a[0, 1] = 3"),
    "array's base": ("b = np.ones(4); a = b[::2]; a.flags.writeable = False", "x * a", "b[0] = 3"),
    "array's shape": ("a = np.ones(2)", "x * a.shape[0]", "a = np.ones(3)"),
    "tensor": ("t = sg.Tensor(np.ones(2))", "x * t", "t.data[0] = 3"),
    "rebound tensor": ("t = sg.Tensor(np.ones(2))", "x * t", "t = t + 1"),
    "tensor's view": ("t = sg.Tensor(np.ones((1, 2))); v = t.reshape(2)", "x * v", "t.data = 3"),
    "tensor as a number": ("t = sg.Tensor(2.0)", "x * float(t)", "t.data = 3"),
    "tensor as an array": ("t = sg.Tensor(2.0)", "x * np.asarray(t)", "t.data = 3"),
    "tensor as a mask": (
        "t = sg.Tensor([True, False])",
        "sym.sum(sg.Tensor(x)[t])",
        "t.data = True",
    ),
    "rate": ("o = sg.optim.SGD(0.1)", "x * o.lr * o.param_groups[0]['lr']", "o.lr = 0.2"),
    "weight": ("m = nn.Dense(1, input_size=2)", "m(x[None])", "m.params['bias'].data = 3"),
    "layer's setting": ("m = nn.LayerNorm(dtype='float64')", "m(x[None])", "m.epsilon = 3"),
    "mode": ("m = nn.Sequential(nn.BatchNorm(momentum=1))", "m(np.stack([x, -x]))", "m.eval()"),
    "replaced layer": (
        "m = nn.TimeDistributed(nn.Dense(1))",
        "m(x[None, None])",
        "m.layer = nn.Dense(1)",
    ),
    "named layer": ("", "nn.Dense(1, name='fc')(x[None])", "nn.clear_parameters()"),
    "frozen layer": ("m = nn.Dense(1, input_size=2)", "x * len(m.parameters())", "m.freeze()"),
    "later weights": ("m = nn.Dense(1)", "x * len(m.parameters())", "m(np.ones((1, 2)))"),
    "quantised layer": (
        "m = nn.Dense(2, input_size=32)",
        "m(np.tile(x, (1, 16)))",
        "sg.quantize_weights(m)",
    ),
}


@pytest.mark.parametrize(("setup", "body", "change"), CASES.values(), ids=CASES)
def test_a_change_is_never_missed(setup, body, change, monkeypatch, caplog):
    monkeypatch.setenv("SCALE", "2")
    scope = {**globals(), "__name__": "program", "sym": sym}
    scope |= {"argparse": argparse, "functools": functools, "os": os, "types": types}
    exec(f"{setup}\ndef f(x): return {body}", scope)
    jitted, results = jit(scope["f"]), []
    for statement in "", change:
        exec(statement, scope)
        results.append(jitted(X))
        jitted(X)
        with events(caplog) as seen:
            assert_allclose(jitted(X), results[-1])
        assert not seen
        with sg.no_grad():
            assert_allclose(results[-1], np.asarray(scope["f"](X)), rtol=1e-5, atol=1e-6)
    assert not np.array_equal(*results)


def test_what_it_does_not_read_may_change(caplog):
    config, entries, data = Config(), {"scale": 2, "step": 0}, np.zeros(3)
    f = jit(lambda x: x * config.scale * entries["scale"] * data.shape[0])
    with events(caplog) as seen:
        for step in range(3):
            config.steps = entries["step"] = data[0] = step
            config.scale = float("2")
            assert f(X)[0] == 12
    assert seen["traced"] == 1


def test_a_flag_that_flips_keeps_both_traces_and_equal_graphs_share_their_code(caplog):
    config = Config()
    f = jit(lambda x: x if config.steps % 2 else -x)
    with events(caplog) as seen:
        for config.steps in 0, 1, 0, 1, 2:
            assert f(X)[0] == (1 if config.steps % 2 else -1)
    assert seen == {"traced": 3, "compiled": 2}


def test_counters_and_logs_are_a_warning(caplog):
    count, calls, config = 0, [], Config()

    @jit
    def f(x):
        nonlocal count
        count += 1
        config.steps += 1
        calls.append("called")
        return x

    with events(caplog) as seen, pytest.warns(RuntimeWarning) as caught:
        f(X), f(X)
    assert sorted(str(x.message).split()[2] for x in caught) == ["calls", "config.steps", "count"]
    assert (seen["traced"], count) == (1, 1) and caught[0].filename == __file__


def test_a_counter_that_is_read_counts_as_in_python():
    config = Config()

    @jit
    def f(x):
        config.steps += 1
        return x * config.steps

    assert [f(X)[0] for _ in range(3)] == [1, 2, 3]
    config.steps = 0
    assert f(X)[0] == config.steps == 1


@pytest.mark.parametrize(
    "make",
    [
        lambda: np.random.default_rng(0).random,
        lambda: lambda: np.random.rand(),
        lambda: lambda: random.random(),
        lambda: lambda: np.random.default_rng().random(),
        lambda: lambda: datetime.datetime.now().timestamp(),
        lambda: lambda: time.perf_counter(),
        lambda: functools.partial(next, iter(range(9))),
    ],
)
def test_a_source_of_new_values_is_asked_at_each_call(make):
    draw = make()
    f = jit(lambda x: x * draw())
    with pytest.warns(sg.RecompileWarning, match="traced again at every call"):
        assert len({f(X)[0] for _ in range(3)}) == 3


def test_the_warning_names_the_generator():
    f = jit(lambda x: x + np.random.normal())
    with pytest.warns(sg.RecompileWarning, match=r"the generator of np\.random\. "):
        f(X), f(X)


def test_traced_values_that_are_stored_become_tensors(caplog):
    state, history = types.SimpleNamespace(total=0.0, params={"w": X}), []

    @jit
    def f(x):
        state.total += x.sum()
        state.params = {"w": state.params["w"] * (2 + 0 * x)}
        state.last = x
        history.append({"first": x[0]})

    with events(caplog) as seen:
        for n in range(1, 6):
            f(X * n)
    assert seen["traced"] == 2
    assert float(state.total) == 45 and state.params["w"].tolist() == [32, 64]
    assert state.last.tolist() == [5, 10] and [int(x["first"]) for x in history] == [1, 2, 3, 4, 5]


def test_a_stored_tensor_that_is_also_captured_is_not_confused_with_it():
    first = sg.Tensor(X)
    state = {"h": first}

    @jit
    def f():
        state["h"] = state["h"] + first

    f(), f(), f()
    assert state["h"].tolist() == [4, 8]


def test_a_cell_keeps_its_state_between_calls(caplog):
    cell, x = nn.LSTMCell(2, dtype="float64"), np.ones((1, 3))
    expected = [cell(x).data for _ in range(4)]
    cell.reset()
    step = jit(cell)
    with events(caplog) as seen:
        assert_allclose([step(x) for _ in range(4)], expected, rtol=1e-12)
        cell.reset()
        assert_allclose(step(x), expected[0], rtol=1e-12)
    assert seen["traced"] == 2


def test_a_mode_that_it_sets_is_set_by_every_call(caplog):
    model = nn.Dropout()
    train, predict = jit(lambda x: model.train()(x)), jit(lambda x: model.eval()(x))
    with events(caplog) as seen:
        for _ in range(5):
            assert predict(X).tolist() == [1, 2] and not model.training
            assert train(X).tolist() != [1, 2] and model.training
    assert seen["traced"] == 2


def test_a_failure_leaves_no_traced_value_behind():
    state = {"x": 0}

    def f(x):
        state["x"] = x
        return x[7]

    with pytest.raises((sg.GraphError, IndexError)):
        jit(f)(X)
    assert state == {"x": 0} and sys.getprofile() is None


def test_a_leaked_symbol_is_refused():
    box = []
    with pytest.warns(RuntimeWarning):
        jit(lambda x: box.append(types.SimpleNamespace(x=x)))(X)
    with pytest.raises(sg.GraphError, match="leaked out of an earlier trace"):
        jit(lambda y: y + box[0].x)(X)
    with pytest.raises(AttributeError, match="leaked out of a jitted function"):
        box[0].x.backward()


def test_a_write_into_an_argument_is_a_warning_unless_it_is_returned():
    def f(x, tree):
        x[0] = 5
        tree["w"] = tree["w"] + 1
        return tree

    with pytest.warns(RuntimeWarning, match="its argument x") as caught:
        assert jit(f)(X, {"w": X})["w"].tolist() == [2, 3]
    assert len(caught) == 1 and X[0] == 1


def test_numpys_updates_in_place_are_never_silently_lost():
    weights = [np.ones(2)]

    def descend(arrays, x):
        for w in arrays:
            w -= x

    with pytest.raises(TypeError, match="or a captured array"):
        jit(lambda x: descend(weights, x))(X)
    with pytest.warns(RuntimeWarning, match="its argument arrays"):
        jit(descend)(weights, X)

    def clipped(x):
        grads = [2 * x]
        descend(grads, x)
        return grads[0] + 1

    assert jit(clipped)(X).tolist() == clipped(X).tolist()


@pytest.mark.filterwarnings("error")
def test_a_name_that_is_only_bound_again_is_no_warning():
    def f(x):
        speed = x * 1
        for _ in range(2):
            x = x + speed
            speed *= 2
        return x

    assert jit(f)(X).tolist() == [4, 8]


def test_a_profiler_goes_on_after_a_trace():
    with cProfile.Profile() as profiler:
        jit(lambda x: x)(X)
        Config().apply(1)
    assert any(getattr(x.code, "co_name", "") == "apply" for x in profiler.getstats())

"""`jit`: arguments, results, options, and what takes a jitted function."""

import argparse
import collections
import copy
import dataclasses
import logging
import pickle
import threading
import weakref

import numpy as np
import optree
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import symgrad as sg
import symgrad.numpy as snp
from symgrad import nn, sym
from tests.frontend.jitting import events, jit

X = np.array([1.0, 2.0, 3.0])
Pair = collections.namedtuple("Pair", "first second")


@dataclasses.dataclass
class Point:
    x: object
    unit: str


optree.register_pytree_node(
    Point, lambda p: ((p.x,), p.unit), lambda unit, xs: Point(*xs, unit), namespace="symgrad"
)


@jit
def doubled(x):
    return 2 * x


def test_pytrees_go_in_and_come_out(caplog):
    @sg.jit
    def f(tree, *, scale=1.0):
        pair, point = tree["pair"], tree["point"]
        total = pair.first + pair.second[0] * scale
        return {"total": total, "point": Point(point.x + 1, point.unit), "none": None, "tag": "a"}

    with events(caplog) as seen:
        for scale in 2.0, 3.0:
            tree = {"point": Point(X, "m"), "pair": Pair(X, [X, None])}
            found = f(tree, scale=scale)
            assert_array_equal(found["total"], X + X * scale)
    assert seen == {"traced": 1, "compiled": 1}
    assert type(found["total"]) is np.ndarray and list(found) == ["total", "point", "none", "tag"]
    assert (found["point"].unit, found["none"], found["tag"]) == ("m", None, "a")
    assert f(tree | {"point": Point(X, "s")}, scale=2.0)["point"].unit == "s"


def test_a_dict_keeps_its_order():
    first = jit(lambda d: next(iter(d.values())))
    assert first({"a": X, "b": -X})[0] == 1 and first({"b": -X, "a": X})[0] == -1


@pytest.mark.parametrize(
    "given",
    [X[::-1], X.astype("float32"), np.arange(3), np.float32(2), 2, 2.5, 1j, np.ones((2, 2)).T],
)
def test_any_array_or_number_gives_what_numpy_does(given):
    found, expected = doubled(given), np.asarray(2 * given)
    assert found.dtype == expected.dtype
    assert_array_equal(found, expected)


def test_numbers_are_passed_at_run_time_and_keep_a_dtype(caplog):
    f = jit(lambda x, rate, n: (x * rate * (n + 1) / n, x[n], n / 3))
    with events(caplog) as seen:
        for rate, n in (0.5, 1), (0.1, 2):
            scaled, picked, third = f(X.astype("float32"), rate, n)
            assert scaled.dtype == "float32" and picked == X[n] and third == n / 3
            assert_allclose(scaled, X * rate * (n + 1) / n, rtol=1e-6)
    assert seen["traced"] == 1
    with pytest.raises(sg.InputError, match="'n' is beyond int64"):
        f(X.astype("float32"), 0.5, 2**70)


@pytest.mark.parametrize(
    "f",
    [
        lambda n, t: (n + 1, t + 1e-3, 1 - 0.999**n),
        lambda n, t: (10**-n, n**-1, 2**n, n**2),
        lambda n, t: (0.1 ** ((n > 1) + (n > 2)), -(n > 1), (n > 1) & (t < 0)),
    ],
)
@pytest.mark.parametrize("kind", [np.float32, lambda x: sg.Tensor(x, need_grad=True)])
def test_arithmetic_among_numbers_is_pythons_and_gives_numbers(f, kind):
    _, found = jit(lambda x, n, t: (x, f(n, t)))(kind(X), 3, 1e6)
    assert [*map(type, found)] == [*map(type, f(3, 1e6))]
    assert_allclose(found, f(3, 1e6), rtol=1e-12)


def test_a_count_that_is_passed_back_leaves_float32_alone(caplog):
    f, x, n = jit(lambda x, n: (x / (1 - 0.9 ** (n + 1)), n + 1)), X.astype("float32"), 0
    with events(caplog) as seen:
        for _ in range(3):
            x, n = f(x, n)
    assert (x.dtype, n, seen["traced"]) == ("float32", 3, 1)
    count = jit(lambda x: len(x))
    assert type(count(X)) is int and count.compile()(X) == 3


def test_a_power_whose_type_depends_on_the_call_is_refused():
    with pytest.raises(ValueError, match=r"2\.0 \*\* n"):
        jit(lambda n: 2**n)(-1)


def test_numbers_make_slices_and_lists():
    f = jit(lambda x, n, picks: (x[n : n + 2], sym.take(x, picks)))
    assert [each.tolist() for each in f(X, 1, [2, 0])] == [[2, 3], [3, 1]]


def test_numpy_calls_and_rules_hold_in_the_body():
    def f(x, counts):
        y = np.zeros_like(x)
        y[1:] = np.diff(np.exp(x))
        return np.where(y > 5, y, counts / 2)

    assert_allclose(jit(f)(X, np.arange(3)), f(X, np.arange(3)), rtol=1e-15)


def test_static_arguments_decide_the_code(caplog):
    @jit(static_argnums=1, static_argnames="axes")
    def f(x, n, axes=(), negate=False, how="sum"):
        for _ in range(n):
            x = x * x
        return getattr(snp, how)(-x if negate else x, axis=axes)

    with events(caplog) as seen:
        for _ in range(2):
            assert f(X, 1, (0,)) == 14 and f(X, n=2, axes=(0,)) == 98
            assert f(X, 1, axes=(0,), negate=True, how="max") == -1
    assert seen["traced"] == 3


def test_static_values_that_python_calls_equal_are_told_apart():
    f = jit(lambda x, c: x * c[0], static_argnums=1)
    assert [f(np.arange(2), (c,)).dtype for c in (1, 1.0)] == ["int64", "float64"]
    assert [np.signbit(f(X, (c,))[0]) for c in (0.0, -0.0)] == [False, True]


def test_named_axes_compile_once(caplog):
    axes = {"x": "batch", "more": {"y": {-1: "batch"}}}
    f = sg.jit(
        lambda x, more: snp.sum(x * more["y"][:, None] * more["c"]) / x.shape[0], named_axes=axes
    )
    with events(caplog) as seen:
        for n in 20, 33, 200:
            assert f(np.ones((n, 3)), {"y": np.ones(n), "c": X}) == 6
    assert seen == {"traced": 1, "compiled": 1}
    with pytest.raises(sg.InputError, match="'batch' is"):
        f(np.ones((20, 3)), {"y": np.ones(21), "c": X})


@pytest.mark.parametrize(
    "test", [lambda x, y: x.shape[0] != 1, lambda x, y: x.shape == y.shape, lambda x, y: x.shape[0]]
)
def test_python_cannot_branch_on_a_named_length(test):
    f = jit(lambda x, y: x if test(x, y) else -x, named_axes={"x": "m", "y": "n"})
    with pytest.raises(TypeError, match=r"sym\.cond"):
        f(X, X)


def test_named_lengths_compare_as_symbols_unless_they_are_one():
    def f(x, y):
        assert x.shape == y.shape
        return snp.where(x.shape[0] == 1, x, -y)

    jitted = jit(f, named_axes={"x": "n", "y": "n"})
    assert (jitted(X, X)[0], jitted(X[:1], X[:1])[0]) == (-1, 1)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"static_argnums": 1}, sg.InputError, r"no argument 1; it takes \(x\)"),
        ({"static_argnames": "y"}, sg.InputError, "no argument 'y'"),
        ({"static_argnums": "x"}, TypeError, "static_argnums are positions"),
        ({"named_axes": {"y": "n"}}, sg.InputError, "no argument 'y'"),
        ({"named_axes": "n"}, TypeError, "named_axes maps"),
        ({"named_axes": {"x": ("n", "m")}}, sg.InputError, "names axis 1 of 'x'"),
        ({"named_axes": {"x": (3,)}}, sg.InputError, "gives an array a name"),
        ({"target": "tpu"}, sg.InputError, "tpu"),
        ({"memory_limit": -1}, sg.InputError, "memory_limit"),
    ],
)
def test_bad_options_are_refused(options, error, message):
    with pytest.raises(error, match=message):
        sg.jit(lambda x: x, **options)(X)


def test_the_options_of_compile_are_passed_on():
    with pytest.raises(FloatingPointError, match="log"):
        jit(lambda x: snp.log(x), debug=True)(-X)
    limited = jit(lambda x: x + 1, memory_limit=1 << 20).compile(X)
    assert (limited.target, limited.memory_limit) == ("numpy", 1 << 20)


def branches(x):
    return x if x.sum() > 0 else -x


def loops(x):
    while x[0] < 10:
        x = x * 2
    return x


@pytest.mark.parametrize(
    ("function", "line"),
    [
        (branches, "x.sum() > 0"),
        (loops, "while x[0] < 10"),
        (lambda x: float(x[0]), "float(x[0])"),
        (lambda x: x[0].item(), "item()"),
        (lambda x: f"{x[0]:.3f}", ".3f"),
        (lambda x: [*range(x.argmax())], "range"),
        (lambda x: X[x.argmax()], "X[x.argmax()]"),
        (lambda x: x if x[0] == x[1] else -x, "=="),
    ],
)
@pytest.mark.parametrize("kind", [np.array, lambda x: sg.Tensor(x, need_grad=True)])
def test_python_control_flow_on_a_traced_value_names_the_line(function, line, kind):
    with pytest.raises(TypeError, match=r"(?s)test_jit.py:\d+.*sym.cond.*sym.while_loop") as caught:
        jit(function)(kind(X))
    assert line in str(caught.value)


@pytest.mark.parametrize("convert", [bool, float, np.asarray])
def test_a_leaf_among_the_arguments_has_no_elements(convert):
    with pytest.raises(TypeError, match="no elements"):
        jit(lambda x: x * convert(x))(sg.Tensor(1.0, need_grad=True))


def test_only_pytrees_are_returned():
    with pytest.raises(TypeError, match="cannot return a new Namespace"):
        jit(lambda x: argparse.Namespace(x=x))(X)
    with pytest.raises(TypeError, match=r"cannot look into a Namespace.*optree\.dataclasses"):
        sg.grad(lambda state: state.x.sum())(argparse.Namespace(x=X))


def test_habits_from_numpy_and_jax_get_advice():
    with pytest.raises(TypeError, match=r"symgrad\.numpy\.array"):
        jit(lambda x: np.array([x[0], x[1]]))(X)
    with pytest.raises(ValueError, match=r"(?s)test_jit.py:.*symgrad\.numpy\.zeros"):
        jit(lambda x: np.zeros(2).__setitem__(0, x[0]))(X)
    with pytest.raises(TypeError, match="two functions of no arguments"):
        jit(lambda x: sym.cond(x[0] > 0, snp.sin, snp.cos, x))(X)
    with pytest.raises(TypeError, match=r"sg\.jit"):
        float(sym.scan(lambda total, x: (total + x, None), 0.0, X)[0])


def test_it_nests_and_takes_symbols():
    assert_array_equal(jit(lambda x: doubled(doubled(x)))(X), 4 * X)
    x = sym.Variable("x")
    assert_array_equal(sg.compile(doubled(x), [x], target="numpy")(X), 2 * X)


def test_on_tensors_it_is_one_node_of_the_tape():
    w, layer = sg.Tensor(X, need_grad=True), nn.Dense(2, dtype="float64")

    def f(x, shift):
        return sym.sum(sym.tanh(layer(x * w + shift))) + np.sum(np.exp(w))

    found = []
    for function in f, sg.jit(f):
        for _ in range(2):
            x = sg.Tensor(np.ones((4, 3)), need_grad=True)
            y = function(x * 1, 0.5)
            for leaf in w, *layer.parameters():
                leaf.zero_grad()
            y.backward()
        second = sg.grad(sym.sum(sg.grad(function(x, 0.5), x) ** 2), w)
        found.append([y.data, x.grad, w.grad.copy(), layer.params["weight"].grad, second.data])
    assert y.parent.name == "f"
    for got, expected in zip(*found, strict=True):
        assert_allclose(got, expected, rtol=1e-12)
    with sg.no_grad():
        assert not function(x, 0.5).need_grad


def test_views_and_lengths_from_data_are_differentiated():
    x = sg.Tensor(np.array([[1.0, -2.0], [3.0, 4.0]]), need_grad=True)
    sym.sum(jit(lambda v: v * v)(x.reshape(4))).backward()
    jit(lambda v: sym.sum(v[v > 0]))(x).backward()
    assert x.grad.tolist() == [[3, -4], [7, 9]]


class Scaler:
    def __init__(self, factor):
        self.factor = factor

    @jit
    def scaled(self, x):
        return self.factor * x


class Shifter(Scaler):
    def scaled(self, x):
        return super().scaled(x) + 1


def test_methods_keep_their_traces_apart(caplog):
    first, second = Scaler(2), Shifter(3)
    with events(caplog) as seen:
        for _ in range(2):
            assert (first.scaled(1.0), second.scaled(1.0)) == (2, 4)
    assert seen["traced"] == 2
    for twin in copy.copy(first), copy.deepcopy(first), pickle.loads(pickle.dumps(first)):
        twin.factor = 5
        assert (twin.scaled(1.0), first.scaled(1.0)) == (5, 2)
    assert Scaler.scaled(first, 1.0) == 2 and first.scaled.compile(1.0)(4.0) == 8
    assert pickle.loads(pickle.dumps(doubled)) is doubled


def test_a_model_is_the_function_an_argument_or_has_a_jitted_forward():
    class Net(nn.Module):
        def __init__(self):
            self.inner = nn.Dense(2)

        @jit
        def forward(self, x):
            return sym.tanh(self.inner(x))

    net, x = Net(), np.ones((1, 3), "float32")
    sym.sum(net(sg.Tensor(x))).backward()
    assert net.inner.params["weight"].grad.any()
    expected = np.tanh(x @ net.inner.params["weight"].data.T)
    apply = jit(lambda model, x: model(x))
    for found in jit(net)(x), apply(net, x), apply(copy.deepcopy(net), x):
        assert_allclose(found, expected, rtol=1e-6)
    assert list(nn.Sequential(jit(net)).named_parameters()) == ["0/inner/weight", "0/inner/bias"]


def test_a_jitted_model_has_the_models_members():
    model = nn.Sequential(nn.Dropout(), nn.Dense(1, input_size=3, dtype="float64"))
    jitted = jit(model)
    jitted.training = False
    assert not model.training and jitted.train() is model and jitted.training
    assert [*jitted.named_parameters()] == ["1/weight", "1/bias"]
    assert len(sg.optim.SGD(params=jitted).param_groups[0]["params"]) == 2


def test_threads_share_one_trace(caplog):
    f, found = sg.jit(lambda x, n: x * n), {}

    def work(n):
        found[n] = [f(X, n)[0] for _ in range(200)]

    with events(caplog) as seen:
        threads = [threading.Thread(target=work, args=(n,)) for n in range(4)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    assert found == {n: [n] * 200 for n in range(4)} and seen == {"traced": 1, "compiled": 1}


def test_it_is_saved_exported_and_profiled(tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    layer, x = nn.Dense(2), np.ones((4, 3), "float32")

    @sg.jit(named_axes={"batch": "n"})
    def predict(batch, how):
        return {"y": getattr(sym, how)(layer(batch["x"])), "n": batch["x"].shape[0]}

    with pytest.raises(sg.InputError, match="has had no call yet"):
        sg.save(tmp_path / "f.sg", predict)
    assert "tanh" in predict.graph({"x": x}, "tanh").ir()
    sg.save(tmp_path / "f.sg", predict)
    sg.onnx.save(tmp_path / "f.onnx", predict)
    expected, loaded = predict({"x": x[:3]}, "tanh"), sg.load(tmp_path / "f.sg")({"x": x[:3]})
    assert loaded["n"] == 3
    assert_array_equal(loaded["y"], expected["y"])
    session = onnxruntime.InferenceSession(tmp_path / "f.onnx")
    assert_allclose(session.run(["y"], {"batch/x": x[:3]})[0], expected["y"], rtol=1e-5)
    layer.params["weight"].data = 0
    sg.load(tmp_path / "f.sg", into=predict)
    assert_array_equal(predict({"x": x[:3]}, "tanh")["y"], expected["y"])
    assert predict.peak_memory({"x": x}, "tanh") > 0 and len(predict.params) == 2
    assert predict.peak_memory() == predict.peak_memory({"x": x[:3]}, "tanh")


@pytest.mark.exhaustive
def test_it_is_profiled():
    assert sg.jit(lambda x: x @ x).profile(np.ones((8, 8))).kernels
    lookup, rows = sg.jit(lambda x, rows: x[rows] * 2), np.arange(5000) % 3
    lookup(X, rows)
    watched = weakref.ref(rows)
    del rows
    assert watched() is None and lookup.profile().kernels


def test_it_runs_where_its_tensors_are():
    w = sg.Tensor(X, need_grad=True).to("cuda-sim")
    f = sg.jit(lambda x: x * w)
    with sg.no_grad():
        y = f(sg.Tensor(X))
    assert y.device == w.device and f.compile().target.startswith("cuda-sim")
    assert_array_equal(y.data, X * X)


def test_each_trace_is_logged_and_many_are_a_warning(caplog):
    f = jit(lambda x: x)
    with caplog.at_level(logging.INFO), pytest.warns(sg.RecompileWarning, match="named_axes"):
        for n in range(16):
            f(np.ones(n))
    assert "traced <lambda> again: the shape of 'x' has changed" in caplog.text


def test_compile_takes_and_gives_dicts(tmp_path):
    params, x = {"w": sym.Variable("w"), "b": sym.Variable("b")}, sym.Variable("x")
    loss = sym.sum(params["w"] * x + params["b"])
    f = sg.compile({"loss": loss, "grads": sg.grad(loss, params)}, [params, x], target="numpy")
    sg.save(tmp_path / "f.sg", f)
    for each in f, sg.load(tmp_path / "f.sg"), pickle.loads(pickle.dumps(f)):
        found = each({"b": 1.0, "w": X}, X)
        assert found["loss"] == 17 and found["grads"]["b"] == 3
        assert_array_equal(each(w=X, b=1.0, x=X)["grads"]["w"], X)
    with pytest.raises(sg.InputError, match=r"argument 0 must be \{'b': tensor, 'w': tensor\}"):
        f({"w": X}, X)
    assert sg.compile(params["w"] + params["b"], params, target="numpy")({"w": 1.0, "b": 2.0}) == 3

import os
import pickle
import re
import threading
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import symgrad as sg
from symgrad import graph_util, nn, optim, sym
from symgrad.ir.dtypes import DType
from symgrad.ir.origin import _counters

X, T = np.random.default_rng(0).normal(size=(8, 4)).astype("float32"), np.arange(8) % 3


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.sg"


@pytest.fixture
def again(path):
    def again(model, **options):
        sg.save(path, model)
        return sg.load(path, **options)

    return again


def classifier(target="numpy", shape=("batch", 4), optimiser=None, units=5, dtype="float32"):
    x, t = sym.Variable("x", shape, dtype), sym.Variable("t", ("batch",), "int64")
    hidden = sym.batch_norm(sym.dense(x, units=units, name="fc1"), training=True, name="norm")
    dropped = sym.dropout(hidden, 0.3, training=True)
    loss = sym.softmax_cross_entropy(sym.dense(dropped, units=3, name="fc2"), t)
    updates = (optimiser or optim.Adam(0.05)).updates(loss)
    return sg.compile(loss, [t, x], updates=updates, target=target)


def bits(params):
    return {name: (x.dtype, x.shape, x.tobytes()) for name, x in params.items()}


def losses(step, count=3):
    return [step(T, X).tobytes() for _ in range(count)]


def test_a_loaded_step_goes_on_as_the_saved_one_does(target, again):
    step = classifier(target)
    losses(step)
    loaded = again(step)
    assert (repr(loaded), list(loaded.params)) == (repr(step), list(step.params))
    assert losses(loaded) == losses(step)
    assert bits(loaded.params) == bits(step.params)


def test_named_dimensions_stay_open_and_tied(again):
    loaded = again(classifier())
    assert loaded(T[:5], X[:5]).shape == ()
    with pytest.raises(sg.InputError, match="'batch' is 8, but in 't' it is 5"):
        loaded(T[:5], X)


def test_the_form_of_inputs_and_outputs_is_kept(again):
    a, b, unused = map(sym.Variable, ["a", "b", "unused"])
    assert again(sg.compile(a - b, [b, unused, "a"], target="numpy"))(1, 0, 5) == 4
    assert again(sg.compile([a - b], target="numpy"))(a=5, b=1) == [4]
    with pytest.raises(sg.InputError, match="by name"):
        again(sg.compile(a - b, target="numpy"))(5, 1)
    count = sym.Variable("count", init=np.int8(3))
    tick = again(sg.compile([], updates={count: 7}, target="numpy"))
    assert (tick(), tick.params["count"]) == ([], 7)


@pytest.mark.parametrize("dtype", DType, ids=str)
def test_parameters_keep_their_dtypes(dtype, again):
    given = {"w": np.arange(100).astype(dtype.numpy)}
    loaded = again(sg.compile(sym.copy(sym.Variable("w")), params=given, target="numpy"))
    assert bits(loaded.params) == bits(given) == bits({"w": loaded()})


def test_a_weight_that_is_both_trained_and_mutated(again):
    loss = sym.sum(sym.inq_dense(sym.Variable("x", (8, 4), "float32"), units=3, name="q") ** 2)
    for updates in None, optim.SGD(0.01).updates(loss):
        step = sg.compile(loss, updates=updates, target="numpy")
        loaded = again(step)
        assert [loaded(x=X), loaded(x=X)] == [step(x=X), step(x=X)]
        assert bits(loaded.params) == bits(step.params)


def test_uses_of_one_batch_norm_keep_their_order(again):
    norm, x = nn.BatchNorm(), sym.Variable("x", (8, 4), "float32")
    first, second = norm(x), norm(x * x + 3)
    step = sg.compile([second, first], target="numpy")
    loaded = again(step)
    step(x=X), loaded(x=X)
    assert bits(loaded.params) == bits(step.params)


def test_the_target_may_change(again):
    step = classifier("numpy")
    loaded = again(step, target="llvm")
    assert (again(step).target, loaded.target) == ("numpy", "llvm")
    np.testing.assert_allclose(loaded(T, X), step(T, X), rtol=1e-5)
    with pytest.raises(sg.InputError, match=r"cannot compile .*model.sg.*abacus"):
        again(step, target="abacus")


@pytest.mark.exhaustive
def test_values_come_from_a_device_and_go_back_to_it(path):
    step, rebuilt = classifier("cuda-sim", (8, 4)), classifier("cuda-sim", (8, 4))
    losses(step, 1), losses(rebuilt, 2)
    sg.save(path, step)
    assert losses(sg.load(path, into=rebuilt), 2) == losses(step, 2)


def test_the_memory_limit_is_kept_unless_another_is_given(again):
    f = sg.compile(sym.exp(sym.Variable("x", (3,), "float32")), memory_limit=1 << 20)
    assert again(f).memory_limit == 1 << 20
    assert again(f, memory_limit=1 << 21).memory_limit == 1 << 21
    assert again(f, memory_limit=None).memory_limit is None


def test_a_rate_that_was_changed_is_saved(again):
    optimiser = optim.SGD(0.1)
    step = classifier(optimiser=optimiser)
    optimiser.lr = 0.003
    loaded = again(again(step))
    optimiser.lr = 0.5
    changed = losses(loaded)
    optimiser.lr = 0.003
    assert changed == losses(step)


def test_parameters_that_wait_for_a_first_call_still_do(again):
    step = classifier(shape=("batch", None))
    loaded = again(step)
    results = []
    for each in step, loaded:
        sg.seed(1)
        results.append(losses(each))
    assert results[0] == results[1]


def test_a_waiting_parameter_with_a_python_init_is_refused(path):
    x = sym.Variable("x")
    y = sym.elemwise_mul(x, sym.Variable("w", init=lambda shape: np.full(shape, 2.0)))
    f = sg.compile(y, target="numpy")
    for model in y, f:
        with pytest.raises(sg.InputError, match="cannot save 'w': its init is a Python function"):
            sg.save(path, model)
    assert not path.exists()
    f(x=[1.0, 2.0])
    sg.save(path, f)
    assert sg.load(path)(x=[1.0, 2.0]).tolist() == [2, 4]


def test_saving_and_loading_leave_the_global_generator_alone(again):
    step = classifier()
    drawn = sym.Variable("w", (3,), init=lambda shape: np.random.rand(*shape))
    before = pickle.dumps(np.random.get_state())
    again(step)
    loaded = again(drawn)
    assert pickle.dumps(np.random.get_state()) == before
    assert bits(sg.compile(loaded).params) == bits(sg.compile(drawn).params)


def test_a_save_sees_all_of_a_call_or_none(path):
    counters = [sym.Variable(f"c{i}", init=np.zeros(20_000)) for i in range(8)]
    tick = sg.compile([], updates={c: c + 1 for c in counters})
    stop = threading.Event()

    def run():
        while not stop.wait(1e-4):
            tick()

    thread = threading.Thread(target=run)
    thread.start()
    try:
        for _ in range(5):
            sg.save(path, tick)
            saved = safetensors.numpy.load_file(path)
            assert len(np.unique([saved[c.name] for c in counters])) == 1
    finally:
        stop.set()
        thread.join()


def test_each_value_is_in_the_file_once_and_under_its_name(path):
    w = sym.Variable("block/w", init=np.ones(100_000, "float32"))
    f = sg.compile(sym.sum(w), target="numpy")
    f.params["block/w"] = np.arange(100_000)
    sg.save(path, f)
    assert safetensors.numpy.load_file(path)["block/w"][-1] == 99_999
    assert os.path.getsize(path) < 402_000


def test_symbols_groups_lists_and_graphs(again):
    x = sym.Variable("x", ("n", 4))
    y = sym.dense(x, units=2, name="fc")
    assert graph_util.Graph(again(y)).ir() == graph_util.Graph(y).ir()
    assert again(y).shape == ("n", 2)
    for group in sym.Group([y]), [y], graph_util.Graph([y]):
        assert repr(again(group)) == "<Symbol group [fc_output]>"


def test_a_symbol_of_layers_takes_their_weights_as_they_are(again):
    layer = nn.Dense(2, dtype="float64")
    y = layer(sym.Variable("x", (8, 4)))
    weight, bias = layer.parameters()
    weight.data[...], weight.trainable = 0.25, False
    loaded = again(y)
    weight.data[...] = 0
    assert [each.name for each in optim.SGD().updates(loaded)] == [bias.name]
    result = sg.compile(loaded, target="numpy")(x=X)
    np.testing.assert_allclose(result[:, 0], X.astype(float).sum(axis=1) / 4, rtol=1e-14)


def test_a_loaded_symbol_can_be_built_on_in_another_process(path):
    start = next(_counters["dense"]) + 1
    sg.save(path, sym.dense(sym.Variable("x", (8, 4)), units=5))
    _counters["dense"] = iter(range(start, 1 << 60))
    loss = sym.sum(sym.dense(sg.load(path), units=2) ** 2)
    step = sg.compile(loss, updates=optim.SGD(0.01).updates(loss), target="numpy")
    assert len(step.params) == 4 and step(x=X) > step(x=X)


def test_into_resumes_a_function_that_was_built_again(target, path):
    step = classifier(target)
    losses(step)
    sg.save(path, step)
    rebuilt = classifier(target)  # whose dropout has another automatic name
    assert set(rebuilt.params) != set(step.params)
    assert sg.load(path, into=rebuilt) is rebuilt
    assert losses(rebuilt) == losses(step)


def test_into_reaches_the_layers_and_ignores_what_they_lack(path):
    def build():
        nn.clear_parameters()
        model = nn.Sequential(nn.Dense(5), nn.BatchNorm(), nn.Dropout(0.2), nn.Dense(3))
        return model, sym.Variable("x", (8, 4), "float32")

    model, x = build()
    loss = sym.softmax_cross_entropy(model(x), sym.Variable("t", (8,), "int64"))
    step = sg.compile(loss, ["t", x], updates=optim.Adam(0.1).updates(loss), target="numpy")
    losses(step)
    sg.save(path, step)
    expected = model.eval()(X).data.copy()

    model, x = build()
    sg.load(path, into=sg.compile(model.eval()(x), target="numpy"))
    np.testing.assert_array_equal(model(X).data, expected)
    model, _ = build()
    nn.load_parameters(path, strict=False)
    np.testing.assert_array_equal(model.eval()(X).data, expected)


def test_into_lists_every_misfit_and_changes_nothing(path):
    sg.save(path, classifier(optimiser=optim.SGD(), units=6))
    step = classifier()
    before = bits(step.params)
    with pytest.raises(sg.InputError, match="does not fit the function") as raised:
        sg.load(path, into=step)
    assert "'fc1_weight' has shape (6, 4), but must have shape (5, 4)" in str(raised.value)
    assert "'fc2_weight' has shape (3, 6)" in str(raised.value)
    assert "'fc2_bias.adam_mean' is missing" in str(raised.value)
    sg.save(path, classifier(dtype="float64"))
    with pytest.raises(sg.InputError, match="'fc2_bias' has dtype float64, but must have"):
        sg.load(path, into=step)
    sg.save(path, classifier(shape=("batch", None)))
    with pytest.raises(sg.InputError, match="'fc1_weight' had no value yet"):
        sg.load(path, into=step)
    assert bits(step.params) == before


def test_into_gives_waiting_parameters_their_values(path):
    step, waiting = classifier(), classifier(shape=("batch", None))
    losses(step)
    sg.save(path, step)
    assert losses(sg.load(path, into=waiting)) == losses(step)


def test_the_example_in_the_manual_runs_and_resumes(tmp_path, monkeypatch, capsys):
    page = (Path(__file__).parents[3] / "docs" / "saving.md").read_text(encoding="utf-8")
    example = re.search(r"```python\n(.*?)```", page, re.DOTALL)[1]
    monkeypatch.chdir(tmp_path)
    ends = []
    for _ in range(2):
        nn.clear_parameters()
        exec(example, scope := {})
        ends.append(scope["model"].parameters()[0].data.tobytes())
    assert capsys.readouterr().out == "100\n100\n" and ends[0] == ends[1]


def test_misuse_is_explained(path):
    step = classifier()
    with pytest.raises(TypeError, match="the path first"):
        sg.save(step, path)
    with pytest.raises(TypeError, match=r"not Dense.*nn.save_parameters"):
        sg.save(path, nn.Dense(2))
    with pytest.raises(TypeError, match="into is a compiled function, not Dense"):
        sg.load(path, into=nn.Dense(2))
    with pytest.raises(TypeError, match="cannot be given a target"):
        sg.load(path, into=step, target="llvm")
    sg.save(path, sym.Variable("x"))
    for options in {"into": step}, {"target": "llvm"}:
        with pytest.raises(sg.InputError, match="holds a symbol, not a function"):
            sg.load(path, **options)

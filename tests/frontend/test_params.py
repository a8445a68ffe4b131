"""Parameters: their values, their updates, and the functions and threads that share them."""

import inspect
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import symgrad as sg
from symgrad import optim, sym


def values(params):
    return {name: value.tolist() for name, value in params.items()}


def classifier():
    logits = sym.dense(sym.Variable("x"), units=3, name="fc")
    return logits, sym.softmax_cross_entropy(logits, sym.Variable("t"))


def test_reading_copies_and_assigning_writes(compile_):
    first = np.array([1, 2], "f")
    f = compile_(sym.Variable("w", init=first) * 2)
    first[:] = f.params["w"][:] = 0
    assert f().tolist() == [2, 4]
    f.params["w"] = second = np.array([3, 4], "f")
    second[:] = 0
    f.params["w"] += 0.5
    assert f().tolist() == [7, 9]
    assert (list(f.params), len(f.params), "v" in f.params) == (["w"], 1, False)
    with pytest.raises(KeyError, match="v"):
        f.params["v"]


@pytest.mark.parametrize(
    ("name", "value"), [("v", [1, 2]), ("w", [1, 2, 3]), ("w", 1), ("w", [1, 0.5]), ("w", None)]
)
def test_a_wrong_assignment_changes_nothing(name, value):
    f = sg.compile(sym.Variable("w", init=[7, 8]), target="numpy")
    with pytest.raises(sg.InputError, match=f"'{name}'"):
        f.params[name] = value
    assert values(f.params) == {"w": [7, 8]}


def test_a_variable_stands_for_its_name():
    w = sym.Variable("w")
    f = sg.compile(w, params={w: 1.0}, target="numpy")
    f.params[w] += 1
    assert w in f.params
    assert f() == 2


def test_functions_share_nothing_unless_asked_to(compile_):
    w = sym.Variable("w", init=1.0)
    first, second = (compile_(w, updates={w: w * 2}) for _ in range(2))
    assert (first(), first(), second()) == (1, 2, 1)


def test_given_values_make_parameters_and_replace_inits(compile_):
    a, b = sym.Variable("a"), sym.Variable("b", dtype="float32", init=[0, 0])
    given = {"a": np.array([1.0, 2.0]), "b": [10, 20]}
    f = compile_(a + b, params=given, updates={a: -a})
    assert (f().tolist(), f().tolist()) == ([11, 22], [9, 18])
    assert f.params["a"].dtype == "float32"
    assert given["a"].tolist() == [1, 2]


def test_a_given_array_decides_an_open_dtype_but_a_list_yields_to_the_init():
    w = sym.Variable("w", init=0.0)
    for given, dtype in [(np.ones(2), "float64"), ([1, 1], "float32")]:
        assert sg.compile(w, params={"w": given}, target="numpy")().dtype == dtype


@pytest.mark.parametrize("init", [2, 2.0, np.float32(2), lambda shape: np.full(shape, 2.0)])
def test_numbers_and_initialisers_fill_the_shape(init):
    f = sg.compile(sym.Variable("w", (3,), init=init), target="numpy")
    assert (f().tolist(), f().dtype) == ([2, 2, 2], "float32")


def test_an_initialiser_of_the_wrong_shape_is_refused():
    with pytest.raises(sg.InputError, match=r"'w' has shape \(1,\), but must have shape \(3,\)"):
        sg.compile(sym.Variable("w", (3,), init=lambda shape: [0.0]))


def test_an_initialiser_that_raises_is_named():
    with pytest.raises(TypeError, match=r"in the init of 'w', called with the shape \(3,\)"):
        sg.compile(sym.Variable("w", (3,), init=np.random.randn))


def test_a_number_is_a_scalar_unless_a_call_could_give_it_a_shape(compile_):
    x = sym.Variable("x", ("n", 4), "float32")
    assert compile_(x * sym.Variable("gain", init=2.0)).params["gain"].shape == ()
    f = compile_(sym.layer_norm(sym.squeeze(x), name="norm"))
    f(x=np.ones((2, 4)))
    assert f.params["norm_gamma"].tolist() == [1, 1, 1, 1]


def test_outputs_see_old_values_and_updates_happen_at_once(compile_):
    a, b = sym.Variable("a", init=[[1, 2], [3, 4]]), sym.Variable("b", init=[[5, 6], [7, 8]])
    c = sym.Variable("c", init=[1, 2, 3])
    f = compile_([a, b - a], updates={a: b, b: a.T, c: c[::-1]})
    assert [each.tolist() for each in f()] == [[[1, 2], [3, 4]], [[4, 4], [4, 4]]]
    assert values(f.params) == {"a": [[5, 6], [7, 8]], "b": [[1, 3], [2, 4]], "c": [3, 2, 1]}


def test_an_update_may_be_a_number_an_array_an_argument_or_the_parameter(compile_):
    a, b, c, d = (sym.Variable(name, init=[1.0, 2.0]) for name in "abcd")
    f = compile_([], updates={a: 0, b: np.array([3, 4]), c: sym.Variable("x"), d: d})
    f(x=[5, 6])
    assert {value.dtype.name for value in f.params.values()} == {"float64"}
    assert values(f.params) == {"a": [0, 0], "b": [3, 4], "c": [5, 6], "d": [1, 2]}


def test_an_update_keeps_every_bit_of_an_integer(compile_):
    w = sym.Variable("w", init=[0, 0])
    f = compile_([], updates={w: [2**62 + 1, -(2**63)]})
    f()
    assert values(f.params) == {"w": [2**62 + 1, -(2**63)]}


def test_a_parameter_passed_as_an_argument_stands_in_for_that_call(compile_):
    w, count = sym.Variable("w", init=[1.0, 2.0]), sym.Variable("count", init=0)
    f = compile_(sym.sum(w), updates={w: w * 2, count: count + 1})
    stand_in = np.array([10.0, 20.0])
    assert (f(w=stand_in), f(), f(w=stand_in), f()) == (30, 3, 30, 6)
    assert values(f.params) == {"w": [4, 8], "count": 4}
    assert stand_in.tolist() == [10, 20]
    with pytest.raises(sg.InputError, match=r"'w' has shape \(3,\)"):
        f(w=[1, 2, 3])


def test_shared_parameters_are_live_across_functions_and_targets(compile_):
    w, extra = sym.Variable("w", init=1.0), sym.Variable("extra", init=0.0)
    step = sg.compile(extra, updates={w: w + 1})
    read = compile_(sym.Variable("w") * sym.Variable("own", init=10.0), params=step.params)
    step()
    assert read() == 20
    read.params["w"] = 5
    assert step.params["w"] == 5
    assert list(read.params) == ["w", "own"]


@pytest.mark.parametrize("declaration", [{"shape": (3,)}, {"dtype": "float32"}])
def test_a_shared_parameter_must_fit_the_new_graph(declaration):
    params = sg.compile(sym.Variable("w", init=np.zeros(2)), target="numpy").params
    with pytest.raises(sg.InputError, match=r"parameter 'w' is float64\[2\], but the graph needs"):
        sg.compile(sym.Variable("w", **declaration), params=params)


def test_a_parameters_shape_may_wait_for_the_first_call_of_any_sharer(compile_):
    logits, loss = classifier()
    step = compile_(loss, updates=optim.SGD(1.0).updates(loss))
    predict = compile_(logits, params=step.params)
    with pytest.raises(sg.InputError, match="'fc_weight' has no value yet"):
        step.params["fc_weight"]
    before = predict(x=np.ones((1, 4)))
    assert step.params["fc_weight"].shape == (3, 4)
    with pytest.raises(sg.InputError, match=r"'x': \(2, 5\)"):
        step(x=np.ones((2, 5)), t=[0, 0])
    step(x=np.ones((2, 4)), t=[0, 0])
    assert predict(x=np.ones((1, 4)))[0, 0] > before[0, 0]


def test_a_waiting_parameter_can_be_assigned_if_the_shape_may_fit(compile_):
    predict = compile_(classifier()[0])
    with pytest.raises(sg.InputError, match=r"must have shape \(3, None\)"):
        predict.params["fc_weight"] = np.ones((2, 2))
    predict.params["fc_weight"] = np.ones((3, 2))
    assert predict(x=[1, 2]).tolist() == [3, 3, 3]


def test_a_first_call_that_fails_fixes_no_shape(compile_):
    step = compile_(classifier()[1])
    with pytest.raises(IndexError):
        step(x=np.ones((1, 5)), t=[3])
    step(x=np.ones((1, 4)), t=[2])
    assert step.params["fc_weight"].shape == (3, 4)
    with pytest.raises(sg.InputError):
        step(x=np.ones((1, 5)), t=[2])


@pytest.mark.parametrize("label", [3, -4, 2**40, 0.5, np.nan])
def test_a_failing_call_names_its_line_and_leaves_every_parameter(compile_, label):
    logits = sym.dense(sym.Variable("x", (2, 4), "float32"), units=3)
    line = inspect.currentframe().f_lineno + 1
    loss = sym.softmax_cross_entropy(logits, sym.Variable("t", (2,), "float64"))
    step = compile_([], updates=optim.Adam().updates(loss))
    x = np.ones((2, 4), "f")
    step(x=x, t=[0, 1])
    before = values(step.params)
    for labels in ([0, label], np.array([0, label], "float64")):
        with pytest.raises(IndexError, match=f"(?s)length 3.*test_params.py:{line}: loss ="):
            step(x=x, t=labels)
        assert values(step.params) == before
    step(x=x, t=[0, 1])
    assert values(step.params) != before


def test_threads_lose_no_update_and_see_no_half_made_one(compile_):
    w, x = sym.Variable("w", (4096,), "float32", init=0), sym.Variable("x", ("n",))
    step = compile_(x * 2, updates={w: w + 1})
    read = compile_(w, params=step.params)

    def work(length):
        for turn in range(100):
            assert step(x=np.full(length, turn, "f")).tolist() == [2 * turn] * length
            assert np.ptp(read()) == np.ptp(read.params["w"]) == 0

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, [1, 2, 2, 1]))
    assert set(read()) == {400}


def test_code_that_runs_during_a_call_may_read_the_parameters():
    class Weights:
        def __array__(self, dtype=None, copy=None):
            return f.params["w"]

    f = sg.compile(sym.Variable("w", (), init=3.0) * sym.Variable("x"), target="numpy")
    assert f(x=Weights()) == 9


def is_free(lock):
    def probe():
        return lock.acquire(blocking=False) and not lock.release()

    with ThreadPoolExecutor(1) as pool:
        return pool.submit(probe).result()


@pytest.fixture
def interrupt_soon():
    if not hasattr(signal, "setitimer"):
        pytest.skip("needs interval timers")
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    yield lambda seconds: signal.setitimer(signal.ITIMER_REAL, seconds)
    signal.setitimer(signal.ITIMER_REAL, 0)
    signal.signal(signal.SIGALRM, previous)


def test_an_interrupt_never_leaves_the_lock_held(interrupt_soon):
    f = sg.compile(-sym.Variable("x", (), "float32"))
    x = np.array(1, "f")
    for _ in range(200):
        with pytest.raises(KeyboardInterrupt):
            interrupt_soon(1e-4)
            while True:
                f(x=x)
    assert is_free(f._guard.lock)


def test_an_interrupted_wait_leaves_the_lock_with_its_holder(interrupt_soon):
    f = sg.compile(sym.Variable("w", init=1.0), target="numpy")
    lock = f._guard.lock
    with ThreadPoolExecutor(1) as holder:
        holder.submit(lock.acquire).result()
        with pytest.raises(KeyboardInterrupt):
            interrupt_soon(0.01)
            f()
        assert not is_free(lock)
        holder.submit(lock.release).result()
    assert f() == 1


@pytest.mark.parametrize("value", [1.5, 300, np.nan, [1, 2.5]])
def test_an_update_of_integers_loses_no_fraction_and_never_wraps(compile_, value):
    count = sym.Variable("count", (2,), "int8", init=0)
    with pytest.raises(sg.GraphError, match="does not fit int8"):
        compile_(count, updates={count: value})
    step = compile_(count, updates={count: 2.0})
    step()
    assert step.params["count"].tolist() == [2, 2]

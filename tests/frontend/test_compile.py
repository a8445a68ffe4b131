"""What `compile` takes, and how calls are matched to specialisations."""

import copy
import inspect
import pickle

import numpy as np
import pytest

import symgrad as sg
from symgrad import function, sym
from symgrad._functions import specialiser
from symgrad.compiler import targets


@pytest.fixture
def builds(monkeypatch):
    """For each specialisation that is built, a list of the calls that reach it."""
    built = []

    def counting(name):
        def target(*args):
            runner, calls = targets.find_target(name)(*args), []
            built.append(calls)
            return runner._replace(call=lambda *call: calls.append(call) or runner.call(*call))

        targets.find_target(name)
        return target

    monkeypatch.setattr(specialiser, "find_target", counting)
    return built


def test_a_symbol_gives_an_array_and_a_list_or_group_gives_a_list(compile_):
    x = sym.Variable("x", (), "float32")
    assert type(compile_(-x)(x=1)) is np.ndarray
    for outputs in ([-x], (-x,), sym.Group([-x])):
        result = compile_(outputs)(x=1)
        assert type(result) is list
        assert result == [-1]
    assert compile_([])() == []


def test_results_alias_nothing(compile_):
    x, w = sym.Variable("x", (2,), "float32"), sym.Variable("w", dtype="float32", init=[3, 4])
    y = x + w
    f = compile_([x, w, y, y, sym.constant([5.0, 6.0]), x.reshape(1, 2)])
    given = np.array([1, 2], "f")
    for result in f(x=given):
        assert result.flags.writeable
        assert result.flags.owndata
        result[...] = 0
    assert [r.tolist() for r in f(x=given)] == [[1, 2], [3, 4], [4, 6], [4, 6], [5, 6], [[1, 2]]]


def test_inputs_give_an_order_and_may_be_unused(compile_):
    a, b, c, unused = (sym.Variable(name, (), "int32") for name in ("a", "b", "c", "unused"))
    f = compile_(a * 100 + b * 10 + c, [b, unused, "a"])
    one, two, three = (np.array(n, "int32") for n in (1, 2, 3))
    assert f(2, 0, 1, c=3) == f(two, one, one, c=three) == f(two, c=three, a=one, unused=one) == 123
    with pytest.raises(sg.InputError, match="4 arguments are too many"):
        f(two, one, one, three)


@pytest.mark.parametrize("listed", [lambda x: x, lambda x: "self", lambda x: sym.Group([x])])
def test_a_lone_input_needs_no_list(listed):
    x = sym.Variable("self")
    f = sg.compile(-x, listed(x), target="numpy")
    assert f(1) == f(self=1) == -1


def test_without_inputs_arguments_go_by_name_alone(compile_):
    f = compile_(-sym.Variable("x", (), "float32"))
    assert f(x=np.array(1, "f")) == -1
    with pytest.raises(sg.InputError, match=r"pass \['x'\] by name"):
        f(np.array(1, "f"))


@pytest.mark.parametrize(
    ("args", "kwargs", "message"),
    [
        (1, "", "missing input 'y'"),
        (0, "", "missing input 'x', 'y'"),
        (0, "xyz", "no input 'z'"),
        (1, "z", "no input 'z'"),
        (1, "x", "'x' is given both by position and by name"),
        (3, "", "too many"),
    ],
)
def test_missing_and_surplus_arguments_are_named(compile_, args, kwargs, message):
    x, y = sym.Variable("x", (), "float32"), sym.Variable("y", (), "float32")
    count = sym.Variable("count", init=0)
    f = compile_(x + y, [x, y], updates={count: count + 1})
    one = np.array(1, "f")
    with pytest.raises(sg.InputError, match=message):
        f(*[one] * args, **dict.fromkeys(kwargs, one))
    assert f.params["count"] == 0


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x, w: sg.compile(None), TypeError, "expected a symbol, not NoneType"),
        (lambda x, w: sg.compile(np.ones(2)), TypeError, "expected a symbol, not ndarray"),
        (lambda x, w: sg.compile({"x": 1}), TypeError, "expected a symbol, not int"),
        (lambda x, w: sg.compile(x, 1), TypeError, "inputs lists variables in order"),
        (lambda x, w: sg.compile(x, {x}), TypeError, "inputs lists variables in order"),
        (lambda x, w: sg.compile(x, [1]), TypeError, "an input must be a variable, not int"),
        (lambda x, w: sg.compile(x, [-x]), sg.GraphError, "an input must be a variable"),
        (lambda x, w: sg.compile(x, [x, "x"]), sg.InputError, "list a variable twice"),
        (lambda x, w: sg.compile(x, ["y"]), sg.InputError, "no variable 'y'"),
        (lambda x, w: sg.compile(x, params=[w]), TypeError, "params maps names to arrays"),
        (lambda x, w: sg.compile(x, params={"y": 1}), sg.InputError, "no variable 'y'"),
        (lambda x, w: sg.compile(w, params={"w": None}), sg.InputError, "'w' must hold real"),
        (lambda x, w: sg.compile(w, params={"w": [1]}), sg.InputError, "parameter 'w' is"),
        (lambda x, w: sg.compile(w, updates=w), TypeError, "updates maps parameters"),
        (lambda x, w: sg.compile(w, updates=sg.optim.SGD()), TypeError, "cannot be SGD"),
        (lambda x, w: sg.compile(w, updates={"w": w}), TypeError, "must be a variable, not str"),
        (lambda x, w: sg.compile(w, updates={-w: w}), sg.GraphError, "must be a variable"),
        (lambda x, w: sg.compile(w, updates={w: None}), TypeError, "update of 'w' is None"),
        (lambda x, w: sg.compile(w, updates={w: w[:1]}), sg.GraphError, "update of w"),
        (lambda x, w: sg.compile(w, updates={w: w > 0}), sg.GraphError, "update of w"),
        (lambda x, w: sg.compile(x, updates={x: -x}), sg.GraphError, "give 'x' an init"),
        (lambda x, w: sg.compile(x + sym.Variable("x")), sg.GraphError, "two different variables"),
        (lambda x, w: sg.compile(sym.zeros()), sg.GraphError, "nothing fixes"),
        (lambda x, w: sg.compile(x, target="tpu"), sg.InputError, "no target 'tpu'"),
    ],
)
def test_a_wrong_request_says_what_is_wrong(call, error, message):
    with pytest.raises(error, match=message):
        call(sym.Variable("x"), sym.Variable("w", dtype="float32", init=np.zeros(2)))


def test_declared_dimensions_are_enforced(compile_):
    x, t = sym.Variable("x", ("batch", 2), "float32"), sym.Variable("t", ("batch",), "float32")
    f = compile_(sym.sum(x, axis=1) + t)
    assert f(x=np.ones((3, 2)), t=np.ones(3)).tolist() == [3, 3, 3]
    for shape in [(3, 3), (2,), (3, 2, 1), ()]:
        with pytest.raises(sg.InputError, match=r"'x' has shape .* must have shape \('batch', 2\)"):
            f(x=np.ones(shape), t=np.ones(3))
    with pytest.raises(sg.InputError, match=r"'t' .* 'batch' is 1, but in 'x' it is 3"):
        f(x=np.ones((3, 2)), t=np.ones(1))


def test_a_parameter_fixes_a_named_dimension(compile_):
    f = compile_(sym.Variable("x", ("n",)) + sym.Variable("w", ("n",), init=np.zeros(3)))
    with pytest.raises(sg.InputError, match=r"'x' has shape \(1,\), but must have shape \(3,\)"):
        f(x=[1])


def test_a_filled_tensor_follows_a_named_dimension(compile_):
    x = sym.Variable("x", ("n",))
    assert compile_(sym.ones((2, "n")), [x])([1, 2, 3]).shape == (2, 3)


def test_each_new_shape_is_built_once_and_shares_the_parameters(compile_, builds):
    total = sym.Variable("total", (), "float32", init=0)
    f = compile_([], updates={total: total + sym.sum(sym.Variable("x"))})
    for length in (3, 0, 3, 5, 0, 5):
        f(x=np.ones(length))
    assert f.params["total"] == 16
    assert len(builds) == 3


def test_a_fully_declared_function_is_built_at_once_and_only_once(compile_, builds):
    f = compile_(-sym.Variable("x", (2,), "float32"))
    assert len(builds) == 1
    assert f(x=[1, 2]).tolist() == f(x=np.array([1.0, 2.0])).tolist() == [-1, -2]
    assert len(builds) == 1


def test_a_step_is_one_native_call(builds):
    x, t = sym.Variable("x", (4, 3), "float32"), sym.Variable("t", (4,), "int64")
    loss = sym.softmax_cross_entropy(sym.dense(x, units=2), t)
    step = sg.compile(loss, updates=sg.optim.Adam().updates(loss))
    for _ in range(3):
        step(x=np.ones((4, 3), "f"), t=np.ones(4, "int64"))
    assert list(map(len, builds)) == [3]


def test_calls_that_alternate_between_shapes_convert_nothing(compile_, monkeypatch):
    x, w = sym.Variable("x"), sym.Variable("w", init=np.float32(2))
    f = compile_(x * w, [x, w])
    calls = [(np.ones(2, "f"),), (np.ones(3, "f"),), (np.ones(3, "f"), np.array(5, "f"))]
    expected = [f(*args).tolist() for args in calls]
    monkeypatch.delattr(function, "argument_arrays")
    assert [f(*args).tolist() for args in calls] == expected == [[2, 2], [2, 2, 2], [5, 5, 5]]


def test_only_the_least_recently_used_specialisation_is_dropped(builds):
    f = sg.compile(sym.sum(sym.Variable("x")), target="numpy")
    favourite = np.ones(1000)
    with pytest.warns(sg.RecompileWarning):
        for length in range(100):
            assert (f(x=favourite), f(x=np.ones(length))) == (1000, length)
    assert len(builds) == 101
    f(x=np.ones(0))
    assert len(builds) == 102


def test_undeclared_types_come_from_each_call(compile_):
    f = compile_(sym.Variable("x") + sym.Variable("y"))
    for dtype, shape in [("float32", (2,)), ("float64", (2,)), ("int8", (1, 2))]:
        result = f(x=np.ones(shape, dtype), y=np.ones((), dtype))
        assert (result.dtype, result.shape, result.sum()) == (dtype, shape, 4)


def test_lists_and_numbers_yield_to_an_arrays_dtype():
    f = sg.compile(sym.Variable("x") * sym.Variable("y"), target="numpy")
    assert f(x=[0.5], y=np.ones(1, "float32")).dtype == "float32"
    assert f(x=np.ones(1, "float32"), y=0.5).dtype == "float32"
    assert f(x=[0.5], y=0.5).dtype == "float64"
    assert f(x=[3], y=0.5).tolist() == [1.5]


def test_arguments_that_clash_are_listed_with_the_node(compile_):
    f = compile_(sym.add(sym.Variable("x"), sym.Variable("y"), name="join"))
    with pytest.raises(sg.InputError, match=r"(?s)'x': float64\[2\], 'y': float64\[3\].*'join'"):
        f(x=np.ones(2), y=np.ones(3))
    with pytest.raises(sg.InputError, match="do not mix"):
        f(x=np.ones(2, "f"), y=np.ones(2))


def test_a_function_describes_itself():
    f = sg.compile(sym.dense(sym.Variable("x", ("n", 2)), units=3, name="fc"), target="numpy")
    assert repr(f) == "<Function (x: float32[n, 2]) on numpy>"
    assert repr(f.params) == "Params({'fc_weight': float32[3, 2], 'fc_bias': float32[3]})"
    assert f.target == "numpy"


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, pickle.dumps])
def test_live_parameters_refuse_to_be_copied_and_say_what_to_do(duplicate):
    f = sg.compile(sym.Variable("w", init=1.0), target="numpy")
    with pytest.raises(TypeError, match=r"dict\(params\)"):
        duplicate(f.params)


class TestDiskCache:
    @pytest.fixture(autouse=True)
    def misses(self, monkeypatch, tmp_path):
        monkeypatch.setenv("SYMGRAD_CACHE_DIR", str(tmp_path))
        build, misses = targets.build_program, []
        monkeypatch.setattr(targets, "build_program", lambda *a: misses.append(a) or build(*a))
        return misses

    def test_names_lines_and_parameters_values_are_not_in_the_key(self, misses):
        first = sym.Variable("x", (2,), "float32") - sym.Variable("w", init=[1, 2], dtype=0)
        a, z = sym.Variable("a", init=[5, 7], dtype=0), sym.Variable("z", ("n",), "float32")
        second = sym.subtract(z, a, name="other")
        assert sg.compile(first)(x=[0, 0]).tolist() == [-1, -2]
        assert sg.compile(second)(z=[0, 0]).tolist() == [-5, -7]
        assert len(misses) == 1

    def test_constants_shapes_attributes_and_roles_are_in_the_key(self, misses):
        x = sym.Variable("x", dtype="float32")
        data = [[1, 2], [3, 4]]
        assert sg.compile(sym.sum(x * 2, axis=0))(x=data).tolist() == [8, 12]
        assert sg.compile(sym.sum(x * 3, axis=0))(x=data).tolist() == [12, 18]
        assert sg.compile(sym.sum(x * 2, axis=1))(x=data).tolist() == [6, 14]
        assert sg.compile(sym.sum(x * 2, axis=0))(x=data[:1]).tolist() == [2, 4]
        assert sg.compile(sym.sum(x * 2, axis=0), params={"x": data})().tolist() == [8, 12]
        assert len(misses) == 5

    def test_a_cached_program_fails_at_todays_line(self, misses):
        x, t = sym.Variable("x", (1, 3), "float32"), sym.Variable("t", (1,), "int64")
        line = inspect.currentframe().f_lineno
        yesterday = sym.softmax_cross_entropy(x, t, name="old")
        today = sym.softmax_cross_entropy(x, t, name="new")
        sg.compile(sg.grad(yesterday, x))
        with pytest.raises(IndexError, match=f"'new' at .*test_compile.py:{line + 2}: today ="):
            sg.compile(sg.grad(today, x))(x=[[1, 2, 3]], t=[3])
        assert len(misses) == 1

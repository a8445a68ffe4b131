"""`debug=True` names the source of a NaN or an infinity, and lets the deliberate ones be."""

import functools
import inspect
import re

import numpy as np
import pytest

import symgrad as sg
from symgrad import nn, optim, sym
from symgrad._functions import specialiser
from symgrad.compiler import targets
from tests.frontend.onnx.models import parsed

TARGETS = ["llvm", "numpy", "cuda-sim"]
NAN, INF = np.nan, np.inf
CAUSAL = np.tril(np.ones((3, 3), bool))

debugged = functools.partial(sg.compile, target="numpy", debug=True)


@pytest.fixture
def x():
    return sym.Variable("x", dtype="float32")


def complaint(outputs, **arguments):
    f = outputs if isinstance(outputs, sg.Function) else debugged(outputs)
    with pytest.raises(FloatingPointError) as caught:
        f(**arguments)
    return str(caught.value)


def assert_unchanged_by_debug(outputs, **arguments):
    plain = sg.compile(outputs, target="numpy")
    np.testing.assert_equal(debugged(outputs)(**arguments), plain(**arguments))


@pytest.mark.parametrize("target", TARGETS)
def test_the_message_names_the_operator_the_line_and_the_operands(x, target):
    shifted = sym.subtract(x, 2, name="shifted")
    line = inspect.currentframe().f_lineno + 1
    y = sym.log(shifted, name="l")
    f = debugged(sym.sum(sym.sqrt(y * y)), target=target)
    assert complaint(f, x=[3, 1, 0]).splitlines() == [
        "forward: log gives NaN in 2 of 3 elements, first at [1]",
        f"""  in log 'l' at {__file__}:{line}: y = sym.log(shifted, name="l")""",
        "  operand from subtract 'shifted': float32[3], from -2 to 1",
        "  log(-1.0) is NaN",
        "  output 0 depends on it",
    ]
    assert f(x=[3, 3, 3]) == 0


@pytest.mark.parametrize("target", TARGETS)
def test_a_fault_in_a_gradient_changes_no_parameter(x, target):
    w = sym.Variable("w", init=np.float32([1, 4]))
    loss = sym.sum(sym.dropout(sym.sqrt(w * x), rate=0.01, seed=0))
    f = debugged(loss, updates=optim.Adam().updates(loss), target=target)
    f(x=[1, 1])
    before = dict(f.params)
    message = complaint(f, x=[1, 0])
    assert message.startswith("backward: the gradient of sqrt gives inf in 1 of 2 elements")
    assert re.search("the update of 'w.*' depends on it$", message)
    np.testing.assert_equal(dict(f.params), before)


@pytest.mark.parametrize("target", TARGETS)
def test_results_updates_and_draws_are_those_without_debug(x, target):
    loss = sym.mean(sym.dropout(sym.dense(x, units=4), rate=0.5) ** 2)
    updates, runs = optim.SGD(0.1).updates(loss), []
    for debug in (False, True):
        sg.seed(1)
        f = sg.compile(loss, updates=updates, target=target, debug=debug)
        runs.append([[f(x=np.eye(3)) for _ in range(3)], dict(f.params)])
        assert f.debug is debug
    np.testing.assert_equal(*runs)


def test_device_arrays_are_checked_and_stay_on_their_device(x):
    f = debugged(sym.sqrt(x), target="cuda-sim")
    assert f(x=sg.cuda.array(np.float32([4]), "cuda-sim")).numpy().tolist() == [2]
    assert "sqrt gives NaN" in complaint(f, x=sg.cuda.array(np.float32([-4]), "cuda-sim"))


@pytest.mark.parametrize(
    ("hide", "start"),
    [
        (lambda x: sym.tanh(sym.exp(x)), "forward: exp gives inf"),
        (lambda x: sym.sigmoid(sym.exp(x)), "forward: exp gives inf"),
        (lambda x: sym.log(-x) > 0, "forward: log gives NaN"),
        (lambda x: sym.argmax(sym.sqrt(-x)), "forward: sqrt gives NaN"),
        (lambda x: sym.cast(sym.cast(x * x, "float16"), "int32"), "forward: cast gives inf"),
        (lambda x: sym.where(sym.log(-x) > 0, 1.0, x), "forward: log gives NaN"),
    ],
)
def test_what_a_later_operator_hides_is_still_found(x, hide, start):
    assert complaint(hide(x), x=[1000]).startswith(start)


@pytest.mark.parametrize(
    ("build", "start"),
    [
        (lambda x: sym.softmax(x - INF), "forward: softmax gives NaN"),
        (lambda x: sym.arccosh(x), "forward: arccosh gives NaN"),
        (lambda x: sym.lgamma(x), "forward: lgamma gives inf"),
        (lambda x: sym.log(x), "forward: log gives -inf"),
        (lambda x: x + NAN, "forward: constant holds NaN"),
        (lambda x: sg.grad(sym.arcsin(x + 1), x), "backward: the gradient of arcsin gives inf"),
        (lambda x: sg.grad(sg.grad(x**1.5, x), x), "backward: the gradient of power gives inf"),
        (lambda x: sg.vmap(sym.rsqrt)(x), "forward: rsqrt gives inf"),
        (lambda x: sg.grad(sg.checkpoint(sym.sqrt)(x), x), "backward: the gradient of sqrt"),
        (lambda x: sg.grad(sg.custom_gradient(x, x, lambda g: g / x), x), "backward: divide"),
    ],
)
def test_the_operator_named_is_the_one_that_was_written(x, build, start):
    assert complaint(build(x), x=[0, 0]).startswith(start)


def test_the_first_of_several_is_named(x):
    assert "sqrt gives NaN" in complaint(sym.sqrt(x) + sym.log(x), x=[-1])
    message = complaint(x * sym.log(x), x=[0])
    assert message.startswith("forward: log gives -inf")
    assert "it becomes NaN in multiply" in message


def test_only_what_is_selected_is_blamed(x):
    y = sym.where(x > 0, sym.log(x) + sym.sqrt(2 - x), 0)
    assert complaint(y, x=[-1, 3]).startswith("forward: sqrt gives NaN")


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
@pytest.mark.parametrize("number", [NAN, INF, -INF])
def test_an_input_that_is_not_finite_is_named(dtype, number):
    x, w = sym.Variable("x", (2,), dtype), sym.Variable("w", (2,), dtype, init=1)
    f, spelt = debugged(sym.sum(x * w)), str(number).replace("nan", "NaN")
    expected = f"holds {spelt} in 1 of 2 elements, first at [1]"
    assert complaint(f, x=[1, number]).startswith(f"the argument 'x' {expected}")
    f.params["w"] = [1, number]
    assert complaint(f, x=[1, 1]).startswith(f"the parameter 'w' {expected}")


def test_a_layer_keeps_its_weights_and_statistics():
    model = nn.Sequential(nn.Dense(2), nn.BatchNorm())
    loss = sym.sum(sym.log(model(sym.Variable("x", (3, 2), "float32"))))
    f = debugged(loss, updates=optim.Adam().updates(loss))
    before = dict(f.params)
    assert complaint(f, x=np.random.randn(3, 2)).startswith("forward: log gives NaN")
    np.testing.assert_equal(dict(f.params), before)


def test_an_imported_node_is_named_as_in_its_file():
    model = sg.onnx.load(parsed("g (float[2] x) => (y) { root = Sqrt(x)  y = Tanh(root) }"))
    assert re.match(
        r"forward: Sqrt gives NaN.*\n  in Sqrt 'root'", complaint(model["y"], x=[1, -1])
    )


def test_a_fault_in_an_update_alone_is_found(x):
    w = sym.Variable("w", init=np.float32(1))
    f = debugged([], updates={w: w / x})
    assert complaint(f, x=0).endswith("divide(1.0, 0.0) is inf\n  the update of 'w' depends on it")
    assert f.params["w"] == 1


class TestControlFlow:
    @pytest.mark.parametrize("reverse", [False, True])
    def test_a_scan_names_the_step_both_ways(self, x, reverse):
        def step(total, row):
            return total + sym.sqrt(row), total

        total, totals = sym.scan(step, np.float32(0), x, reverse=reverse)
        assert re.match(r"(?s)forward: sqrt.*at step 1 of scan", complaint(total, x=[1, -1, 4, 9]))
        message = complaint(sg.grad(total, x), x=[1, 0, 4, 9])
        assert re.match(r"(?s)backward: the gradient of sqrt.*at step 1 of scan", message)
        assert_unchanged_by_debug([totals, sg.grad(totals, x)], x=[1, 4, 9])
        assert_unchanged_by_debug([total, totals], x=np.zeros(0))

    def test_stacked_rows_keep_their_own_causes(self, x):
        _, logs = sym.scan(lambda c, row: (c, sym.log(row)), np.float32(0), x)
        assert_unchanged_by_debug(logs[1:], x=[-1, 1, 2])
        assert "at step 0 of scan" in complaint(logs[:1], x=[-1, 1, 2])

    def test_only_the_branch_taken_counts(self, x):
        y = sym.cond(x > -5, lambda: sym.log(x), lambda: x)
        assert_unchanged_by_debug([y, sg.grad(y, x)], x=-9)
        assert re.match(r"(?s)forward: log gives NaN.*inside cond", complaint(y, x=-1))

    @pytest.mark.parametrize("target", TARGETS)
    def test_a_loop_that_nan_would_make_endless_is_stopped(self, x, target):
        y = sym.while_loop(lambda v: ~(v > 100), lambda v: sym.log(v), x)
        message = complaint(debugged(y, target=target), x=2)
        assert re.match(r"(?s)forward: log gives NaN.*at step 2 of.*decides the condition", message)


class TestNoFalseAlarm:
    @pytest.mark.parametrize(
        "mask",
        [
            lambda s: s + np.where(CAUSAL, 0, -INF),
            lambda s: s - np.where(CAUSAL, 0, INF),
            lambda s: sym.where(CAUSAL, s, -INF) * 0.5,
            lambda s: s + sym.log(sym.constant(CAUSAL, "float32")),
            lambda s: s + sym.where(CAUSAL, 0, sym.full_like(s, -INF)),
            lambda s: s + sym.Variable("mask", init=np.where(CAUSAL, 0, -INF), dtype="float32"),
        ],
    )
    def test_masks(self, x, mask):
        scores = mask(x @ x.T)
        loss = sym.sum(sym.softmax(scores) @ x) + sym.sum(sym.logsumexp(scores, axis=1))
        loss += sym.softmax_cross_entropy(scores, np.array([0, 1, 0]))
        assert_unchanged_by_debug([loss, sg.grad(loss, x)], x=np.random.randn(3, 2))

    def test_causal_attention(self, x):
        y = sym.attention(x, x, x, causal=True)
        assert_unchanged_by_debug([y, sg.grad(y**2, x)], x=np.random.randn(1, 2, 3, 4))

    def test_a_result_may_hold_an_infinity_only_as_it_was_written(self, x):
        masked = sym.where(x > 0, x, -INF)
        assert_unchanged_by_debug(masked, x=[1, -1])
        loss = sym.softmax_cross_entropy(masked, np.array([1]))
        assert "constant holds -inf" in complaint(loss, x=[[1, -1]])

    @pytest.mark.parametrize("name", ["sigmoid", "softplus", "gelu", "log_softmax", "elu"])
    def test_the_insides_of_compositions(self, x, name):
        y = getattr(sym, name)(x)
        assert_unchanged_by_debug([y, sg.grad(y, x)], x=[-1e4, 0, 1e4])

    @pytest.mark.parametrize(
        "unsafe",
        [sym.log, sym.rsqrt, lambda x: x * sym.log(x), lambda x: sym.relu(sym.tanh(sym.log(x)))],
    )
    def test_a_branch_that_where_does_not_select(self, x, unsafe):
        y = sym.where(x > 0, unsafe(x), 0)
        assert_unchanged_by_debug([y, sg.grad(y, x)], x=[-1, 0, 2])

    def test_missing_data_that_is_tested_for_or_left_out(self, x):
        data = [[1, 2], [NAN, INF]]
        assert_unchanged_by_debug(sym.sum(sym.where(sym.isfinite(x), x, 0)), x=data)
        assert_unchanged_by_debug(sym.sum(x @ np.eye(2), axis=1)[0], x=data)
        assert_unchanged_by_debug(sym.take(x, np.array([0]), axis=0), x=data)


def test_a_call_still_fails_for_its_other_reasons(x):
    f = debugged(sym.take(x, sym.Variable("i", dtype="int64"), axis=0), target="llvm")
    with pytest.raises(IndexError):
        f(x=[1, 2], i=[2])
    with pytest.raises(TypeError, match="debug is True or False"):
        sg.compile(x, debug="no")


def test_a_nan_that_only_the_target_makes_is_not_stored(x, monkeypatch):
    def rounding_otherwise(*args):
        runner = targets.find_target("numpy")(*args)
        return runner._replace(call=lambda args, _: runner.call((np.array(args[0] - 1e-6),), {}))

    monkeypatch.setattr(specialiser, "find_target", lambda name: rounding_otherwise)
    w = sym.Variable("w", init=np.float32(1))
    f = debugged([], updates={w: w + sym.sqrt(x)})
    assert complaint(f, x=0).startswith("the update of 'w' is not finite, though it is on")
    assert f.params["w"] == 1

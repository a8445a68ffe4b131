"""Signals that come during a call. Each call here goes on until a handler stops it."""

import itertools
import signal
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import symgrad as sg
from symgrad import sym
from symgrad.compiler import targets
from symgrad.compiler.cpu import entry
from symgrad.compiler.plan.actions import ControlOp
from tests.dynamic import dynamic_target
from tests.passes.test_hoisting import assert_same_as_interpreted
from tests.plans import plan_of

pytestmark = pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs interval timers")

ENDLESS, VERY_LONG = 1 << 62, 1 << 34


def press_ctrl_c():
    signal.raise_signal(signal.SIGINT)


@pytest.fixture(params=["llvm", "numpy", "cuda-sim", "dynamic"])
def target(request, monkeypatch):
    monkeypatch.setitem(targets._TARGETS, "dynamic", dynamic_target)
    return request.param


@pytest.fixture
def during(monkeypatch):
    """Runs a call, in which an alarm's handler takes each action in turn, and then sends SIGINT.

    An alarm that comes outside the call, or inside another's handler, is passed over.
    """
    # Python drops what is raised in a finaliser, and the alarm then rings again.
    monkeypatch.setattr(sys, "unraisablehook", id)
    previous = signal.getsignal(signal.SIGALRM)

    def run(call, *actions):
        remaining = [*actions]

        def handler(number, frame):
            codes = [each.f_code for each, _ in traceback.walk_stack(frame)]
            if sg.Function.__call__.__code__ in codes and handler.__code__ not in codes:
                (remaining.pop(0) if remaining else press_ctrl_c)()

        signal.signal(signal.SIGALRM, handler)
        signal.setitimer(signal.ITIMER_REAL, 0.02, 0.02)
        with pytest.raises(KeyboardInterrupt):
            call()
        signal.setitimer(signal.ITIMER_REAL, 0)

    yield run
    signal.setitimer(signal.ITIMER_REAL, 0)
    signal.signal(signal.SIGALRM, previous)


def count_to(limit):
    return sym.while_loop(lambda i: i < limit, lambda i: i + 1, 0)


def counter(target, loop=count_to):
    """The update of `calls` does not need the loop, and the loop needs that of `total`."""
    limit = sym.Variable("limit", (), "int64")
    calls, total = (sym.Variable(name, (), "int64", init=0) for name in ("calls", "total"))
    updates = {calls: calls + 1, total: total + 2}
    return sg.compile(loop(limit + updates[total]), [limit], updates=updates, target=target)


def state(f):
    return [int(value) for value in f.params.values()]


def test_ctrl_c_stops_an_endless_loop_and_the_call_changes_nothing(target, during):
    f = counter(target)
    assert f(3) == 5
    during(lambda: f(ENDLESS))
    assert sorted(state(f)) == [1, 2]
    assert f(3) == 7


def test_a_handler_that_returns_sees_the_old_parameters_and_the_call_goes_on(target, during):
    f, seen = counter(target), []
    f(0)
    during(lambda: f(ENDLESS), *[lambda: seen.append(sorted(state(f)))] * 2)
    assert seen == [[1, 2]] * 2 and sorted(state(f)) == [1, 2]


def test_a_very_long_scan_can_be_stopped(target, during):
    w = sym.Variable("w", (), "float32", init=1)
    last, _ = sym.scan(lambda h, _: (sym.sin(h), None), w, None, length=VERY_LONG)
    f = sg.compile([], updates={w: last}, target=target)
    during(f)
    assert f.params["w"] == 1


@pytest.mark.parametrize("target", ["llvm", "dynamic"], indirect=True)
def test_a_loop_inside_a_branch_inside_a_loop_can_be_stopped(target, during):
    def nested(limit):
        def step(done, _):
            return sym.cond(done > 0, lambda: count_to(limit), lambda: done + 1), None

        return sym.scan(step, 0, None, length=3)[0]

    f = counter(target, nested)
    assert f(5) == 7
    during(lambda: f(ENDLESS))
    assert sorted(state(f)) == [1, 2]


def recurrence(length, reverse=False):
    h, w = sym.Variable("h", (37, 96), "float64"), sym.Variable("w", (96, 96), "float64")
    ys = (lambda h: h) if length < 100 else (lambda h: None)
    last, rows = sym.scan(lambda h, _: (sym.tanh(h @ w / 8), ys(h)), h, None, length, reverse)
    outputs = [last] if rows is None else [last, rows]
    assert [each.is_tiled for each in plan_of(outputs).actions if isinstance(each, ControlOp)] == [
        True
    ]
    return outputs, [h, w]


def test_a_loop_whose_threads_run_their_own_trips_can_be_stopped(during):
    outputs, inputs = recurrence(VERY_LONG)
    f = sg.compile(outputs, inputs)
    during(lambda: f(*(np.ones(each.shape) for each in inputs)))


@pytest.mark.parametrize(("length", "reverse"), [(11, False), (13, True)])
def test_such_a_loop_takes_up_where_it_left_off_to_poll(monkeypatch, length, reverse):
    outputs, inputs = recurrence(length, reverse)
    (flow,) = (each for each in plan_of(outputs).actions if isinstance(each, ControlOp))
    monkeypatch.setattr(entry, "_CHUNK_WORK", 3 * entry._work_of(flow.bodies[0].launches))
    assert_same_as_interpreted(outputs, inputs)


def test_a_handler_may_call_any_function_but_the_one_whose_arena_is_in_use(during):
    f, other = counter("llvm"), counter("llvm")
    refusals = []

    def reenter():
        assert other(1) > 0
        try:
            f(np.array(0))
        except RuntimeError as refusal:
            refusals.append(str(refusal))

    during(lambda: f(np.array(ENDLESS)), *[reenter] * 6)  # the first may precede the native code
    assert refusals[-1] == (
        "a signal handler or a callback cannot call the function that it interrupted"
    )
    assert f(0) > 0


def test_a_loop_that_polls_gives_its_answer_on_any_thread():
    f = counter("llvm")
    with ThreadPoolExecutor(1) as other:
        assert [f(10**6), other.submit(f, 10**6).result()] == [10**6 + 2, 10**6 + 4]


@pytest.mark.parametrize("target", ["llvm", "numpy"])
def test_a_signal_at_any_moment_leaves_all_updates_made_or_none(target, during):
    weights = [sym.Variable(f"w{i}", (1 << 14,), "int32", init=0) for i in range(8)]
    f = sg.compile([], updates={w: w + 1 for w in weights}, target=target)
    for _ in range(15):
        during(lambda: [f() for _ in itertools.count()])
        assert len(np.unique([*f.params.values()])) == 1

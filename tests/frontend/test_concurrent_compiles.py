"""A compile may be interrupted anywhere, and may be asked for by many threads at once."""

import gc
import inspect
import itertools
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import symgrad as sg
from symgrad import sym

THREADS = 8


def counting(target):
    """A function that has yet to compile, and a parameter that waits for its shape."""
    x, scale = sym.Variable("x", dtype="float32"), sym.Variable("scale", init=2.0)
    total = sym.Variable("total", init=0.0, dtype="float32")
    slope = sg.grad(sym.sum(sym.relu(x) * x * scale), x)
    return sg.compile(slope, [x], updates={total: sym.elemwise_add(total, x)}, target=target)


def interrupted(work, chosen):
    """Runs `work`, with a Ctrl-C as the first of our functions that `chosen` picks is entered."""

    def trace(frame, event, _):
        is_ours = frame.f_globals.get("__name__", "").startswith("symgrad")
        # A generator may be resumed only to be closed, and there exceptions are lost.
        if is_ours and not frame.f_code.co_flags & inspect.CO_GENERATOR and chosen(frame.f_code):
            raise KeyboardInterrupt

    previous = sys.gettrace()
    gc.disable()  # or the finalisers of other tests' garbage might be picked
    sys.settrace(trace)
    try:
        work()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(previous)
        gc.enable()
    return False


def assert_whole(f, data, thresholds):
    assert gc.get_threshold() == thresholds
    assert sym.exp(1.0).name.startswith("exp")  # and not that of a node that was being lowered
    with ThreadPoolExecutor(1) as other_thread:
        assert other_thread.submit(f, data).result(60).tolist() == (4 * data).tolist()
    assert f.params["total"].tolist() == data.tolist()


def interrupt_in_each_function(target, stride, monkeypatch, tmp_path):
    """Every `stride`th function of a first call, up to where the compiled code is run."""
    thresholds, entered, data = gc.get_threshold(), {}, np.float32([1, 2, 3])
    counting(target)(data)  # what a process does only once
    monkeypatch.setenv("SYMGRAD_CACHE_DIR", str(tmp_path / "first"))
    f = counting(target)
    interrupted(lambda: f(data), lambda code: entered.setdefault(code))
    compiling = list(itertools.takewhile(lambda code: code.co_name != "_run", entered))
    assert len(compiling) > 100
    interrupts = 0
    for position, code in enumerate(compiling[::stride]):
        monkeypatch.setenv("SYMGRAD_CACHE_DIR", str(tmp_path / str(position)))
        f = counting(target)
        if interrupted(lambda: f(data), code.__eq__):  # noqa: B023
            interrupts += 1
            assert_whole(f, data[:2], thresholds)
    assert interrupts > 0.9 * len(compiling) / stride


@pytest.mark.parametrize(("target", "stride"), [("numpy", 5), ("llvm", 41)])
def test_ctrl_c_in_a_compile_leaves_the_function_whole(target, stride, monkeypatch, tmp_path):
    interrupt_in_each_function(target, stride, monkeypatch, tmp_path)


@pytest.mark.exhaustive
@pytest.mark.parametrize(("target", "stride"), [("llvm", 1), ("cuda-sim", 7)])
def test_ctrl_c_anywhere_in_a_compile(target, stride, monkeypatch, tmp_path):
    interrupt_in_each_function(target, stride, monkeypatch, tmp_path)


def test_ctrl_c_in_compile_itself_leaves_shared_parameters_usable():
    w = sym.Variable("w", init=np.float32([1, 2]))
    first = sg.compile(w, target="numpy")
    assert interrupted(
        lambda: sg.compile(w * 3, params=first.params), lambda code: code.co_name == "rewrite"
    )
    with ThreadPoolExecutor(1) as other_thread:
        again = other_thread.submit(sg.compile, w * 3, params=first.params).result(60)
    assert again().tolist() == [3, 6]


@pytest.mark.parametrize("target", ["llvm", "cuda-sim"])
def test_a_compile_takes_no_lock_that_ctrl_c_could_leave_held(target):
    """`with` on a condition runs Python code, and so may be interrupted, while it holds the lock.

    Starting a thread does too, but only that thread would wait for it.
    """
    holders = []

    def profile(frame, event, _):
        if event == "call" and frame.f_code is threading.Condition.__enter__.__code__:
            holders.append(frame.f_back.f_code.co_qualname)

    f, previous = counting(target), sys.getprofile()
    sys.setprofile(profile)
    try:
        f(np.ones(77))
    finally:
        sys.setprofile(previous)
    assert set(holders) <= {"Event.wait"}


def on_all_threads_at_once(work):
    start = threading.Barrier(THREADS)

    def run(number):
        start.wait(60)
        return work(number)

    with ThreadPoolExecutor(THREADS) as pool:
        return list(pool.map(run, range(THREADS)))


@pytest.mark.parametrize("target", ["llvm", "numpy", "cuda-sim"])
def test_eight_threads_compile_and_call_one_function_and_lose_no_update(target):
    x, calls = sym.Variable("x", dtype="float32"), sym.Variable("calls", init=0.0)
    f = sg.compile([x * 2, calls], [x], updates={calls: calls + 1}, target=target)

    def call_often(number):
        counts = []
        for turn in range(30):
            data = np.full(1 + (number + turn) % 6, number, "float32")
            doubled, count = f(data)
            assert doubled.tolist() == (2 * data).tolist()
            counts.append(int(count))
        return counts

    seen = sorted(itertools.chain(*on_all_threads_at_once(call_often)))
    assert seen == list(range(30 * THREADS))
    assert f.params["calls"] == 30 * THREADS


def test_eight_threads_compile_functions_of_their_own():
    thresholds = gc.get_threshold()
    results = on_all_threads_at_once(lambda n: counting("llvm")(np.ones(1 + n % 3)).sum())
    assert results == [4 * (1 + number % 3) for number in range(THREADS)]
    assert gc.get_threshold() == thresholds

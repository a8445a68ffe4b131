"""Forks of a process that has used symgrad. Each script runs in an interpreter of its own."""

import os
import textwrap

import pytest

from tests.runtime.programs import run_python

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="it forks")

PRELUDE = """
import os, signal, threading, traceback, warnings
import copy
import numpy as np
import symgrad as sg
from symgrad import optim, sym
from symgrad.runtime import locks

locks.PATIENCE_SECONDS = 100

def in_a_child(check):
    if (child := os.fork()) == 0:
        try:
            check()
        except BaseException:
            traceback.print_exc()
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0

def fork_during(work, check):
    has_begun, is_over = threading.Event(), threading.Event()

    def keep_working():
        while not is_over.is_set():
            work()
            has_begun.set()

    thread = threading.Thread(target=keep_working, daemon=True)
    thread.start()
    has_begun.wait()
    for _ in range(5):
        in_a_child(check)
    is_over.set()
    thread.join()
    check()

def fork_during_steps(target, size, copied=lambda step: step):
    a, b = (sym.Variable(name, (size,), "int32", init=0) for name in "ab")
    step = copied(sg.compile([], updates={a: a + 1, b: b + 1}, target=target))

    def check():
        (count,) = np.unique([*step.params.values()])
        step()
        assert np.unique([*step.params.values()]).tolist() == [count + 1]

    fork_during(step, check)
"""


def run(script):
    run_python(PRELUDE + textwrap.dedent(script), SYMGRAD_NUM_THREADS="2")


def test_a_child_forked_during_another_threads_steps_has_whole_parameters():
    run("""
        fork_during_steps("llvm", 1 << 18)
        fork_during_steps("numpy", 1 << 18)
        fork_during_steps("llvm", 1 << 18, copy.deepcopy)
    """)


def test_a_call_that_outlasts_the_wait_is_an_error_in_the_child_alone():
    run("""
        locks.PATIENCE_SECONDS = 0.01
        has_begun, may_end = threading.Event(), threading.Event()

        class Slow:
            def __array__(self, dtype=None, copy=None):
                has_begun.set()
                may_end.wait()
                return np.array(2.0)

        w = sym.Variable("w", (), init=1.0)
        busy = sg.compile([], updates={w: w + sym.Variable("x", ())}, target="numpy")
        idle = sg.compile(w, target="numpy")

        def check():
            assert idle() == 1
            for use in (lambda: busy(x=1), lambda: busy.params["w"]):
                try:
                    use()
                except RuntimeError as refusal:
                    assert "forked during another thread's long call" in str(refusal)
                else:
                    raise AssertionError("it was not refused")

        thread = threading.Thread(target=lambda: busy(x=Slow()))
        thread.start()
        has_begun.wait()
        in_a_child(check)
        may_end.set()
        thread.join()
        assert busy.params["w"] == 3
    """)


@pytest.mark.exhaustive
def test_a_child_forked_during_simulated_or_eager_steps_or_a_compile():
    run("""
        fork_during_steps("cuda-sim", 1 << 10)

        tensors = [sg.Tensor(np.zeros(1 << 16, "f"), need_grad=True) for _ in range(2)]
        optimizer = optim.SGD(lr=1, params=tensors)

        def step():
            for each in tensors:
                each.grad = np.ones(each.shape, "f")
            optimizer.step()

        def check():
            (value,) = np.unique([each.data for each in tensors])
            step()
            assert np.unique([each.data for each in tensors]).tolist() == [value - 1]

        fork_during(step, check)

        warnings.simplefilter("ignore", sg.RecompileWarning)
        double, lengths = sg.compile(sym.Variable("x", ("n",)) * 2), iter(range(1, 10**6))

        def specialise():
            length = next(lengths)
            assert double(x=np.ones(length, "f")).tolist() == [2] * length

        fork_during(specialise, specialise)
    """)


@pytest.mark.exhaustive
def test_a_loop_can_be_stopped_in_the_child_of_any_thread():
    run("""
        limit = sym.Variable("limit", (), "int64")
        count = sg.compile(sym.while_loop(lambda i: i < limit, lambda i: i + 1, 0), [limit])

        def check():
            signal.signal(signal.SIGALRM, signal.default_int_handler)
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.05)
                count(1 << 62)
            except KeyboardInterrupt:
                assert count(3) == 3

        threading.Thread(target=in_a_child, args=[check]).start()
    """)

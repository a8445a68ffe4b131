"""What a profile counts. Nothing here depends on how fast anything is."""

import inspect

import numpy as np
import pytest

import symgrad as sg
from symgrad import optim, sym
from symgrad.compiler import profiling
from symgrad.compiler.cpu import timers


@pytest.fixture(autouse=True)
def _known_peak(monkeypatch):
    monkeypatch.setattr(profiling, "_peak", lambda threads: 1e11)


def test_a_product_has_its_line_its_operations_and_its_bytes():
    a, b = sym.Variable("a", ("n", 30), "float32"), sym.Variable("b", (30, 16), "float32")
    f, line = sg.compile(a @ b), inspect.currentframe().f_lineno
    profile = f.profile(a=np.ones((20, 30)), b=np.ones((30, 16)))
    (kernel,) = profile.kernels
    assert (kernel.name, kernel.runs, kernel.operations) == ("k0", 1, 2 * 20 * 30 * 16)
    assert kernel.nbytes == 4 * (20 * 30 + 30 * 16 + 20 * 16)
    assert kernel.lines == (f"test_profile.py:{line} matmul",)
    assert kernel.seconds > 0 and kernel.lines[0] in str(profile) and "100 GFLOP/s" in str(profile)


def test_runs_are_counted_through_loops_and_branches():
    x = sym.Variable("x", (), "float32")
    last, _ = sym.scan(lambda h, _: (sym.sin(h), None), x, length=9)
    profile = sg.compile(sym.cond(x > 0, lambda: last * 2, lambda: sym.exp(x))).profile(x=1)
    runs = {line.split()[-1]: k.runs for k in profile.kernels for line in k.lines}
    assert (runs["sin"], runs["exp"]) == (9, 0) and str(profile)


def test_no_parameter_changes_or_is_made():
    x = sym.Variable("x", dtype="float32")
    loss = sym.sum(sym.square(sym.dense(x, units=2, name="fc")))
    step = sg.compile(loss, updates=optim.SGD(0.1).updates(loss))
    step.profile(x=np.ones((2, 5)))
    step(x=np.ones((2, 3)))
    before = step.params["fc_weight"]
    step.profile(x=np.ones((2, 3)))
    np.testing.assert_array_equal(step.params["fc_weight"], before)


def test_bad_input():
    x, i = sym.Variable("x", (3,), "float32"), sym.Variable("i", (), "int64")
    with pytest.raises(IndexError, match="take"):
        sg.compile(sym.take(x, i)).profile(x=[1, 2, 3], i=3)
    with pytest.raises(sg.InputError, match="missing input 'i'"):
        sg.compile(sym.take(x, i)).profile(x=[1, 2, 3])
    with pytest.raises(sg.InputError, match="only the target 'llvm'"):
        sg.compile(x, target="numpy").profile(x=[1, 2, 3])


def test_tiny_launches_are_all_counted_but_few_are_timed(monkeypatch):
    tables, estimate = [], profiling._runs_and_seconds
    monkeypatch.setattr(profiling, "_MOST_CALLS", 1)
    monkeypatch.setattr(
        profiling,
        "_runs_and_seconds",
        lambda rows, duration: tables.append(rows.copy()) or estimate(rows, duration),
    )
    x = sym.Variable("x", (), "float64")
    profile = sg.compile(sym.scan(lambda h, _: (sym.sin(h), None), x, length=100_000)[0]).profile(
        x=1
    )
    assert max(kernel.runs for kernel in profile.kernels) == 100_000 and profile.is_complete
    assert 1000 < tables[-1][:, timers.TIMED_RUNS].max() < 3000


def test_estimates_are_scaled_to_fit_in_the_call():
    rows = np.zeros((4, len(timers.FIELDS)), np.int64)
    columns = [timers.RUNS, timers.TIMED_RUNS, timers.NANOSECONDS]
    rows[:, columns] = [[1, 1, 1000], [100, 10, 300], [100, 10, 100], [0, 0, 0]]
    for duration, expected in (1.0, [1000, 3000, 1000, 0]), (3e-6, [1000, 1500, 500, 0]):
        np.testing.assert_allclose(1e9 * profiling._runs_and_seconds(rows, duration)[1], expected)


@pytest.mark.parametrize(
    ("durations", "is_enough"),
    [([], False), ([0.9], False), ([1.1], True), ([0.5, 0.6], False), ([0.5, 0.8], True)],
)
def test_a_call_is_repeated_only_if_it_fits_in_the_budget(durations, is_enough):
    assert profiling._is_enough(durations, None) == is_enough


@pytest.mark.parametrize("shape", [(), (300, 300)])
def test_an_endless_loop_is_stopped_and_the_profile_says_so(monkeypatch, shape):
    monkeypatch.setattr(profiling, "_LONGEST_CALL", 0.01)
    x = sym.Variable("x", shape, "float64")
    profile = sg.compile(sym.while_loop(lambda h: sym.max(h) < 2, sym.cos, x)).profile(
        x=np.ones(shape)
    )
    assert not profile.is_complete and "only part of a call" in str(profile)
    assert any(kernel.runs and "cos" in "".join(kernel.lines) for kernel in profile.kernels)


def test_a_slow_call_without_loops_is_finished(monkeypatch):
    monkeypatch.setattr(profiling, "_LONGEST_CALL", 0.0)
    x = sym.Variable("x", (64, 64), "float32")
    profile = sg.compile(sym.sort(x @ x)).profile(x=np.ones((64, 64)))
    assert profile.is_complete and {kernel.runs for kernel in profile.kernels} == {1}

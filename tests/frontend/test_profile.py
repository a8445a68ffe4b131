"""What a profile counts. Nothing here depends on how fast anything is."""

import inspect

import numpy as np
import pytest

import symgrad as sg
from symgrad import optim, sym
from symgrad.compiler import profiling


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

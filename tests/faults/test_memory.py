"""Requests for more memory than there is, and memory that must not grow."""

import ctypes
import sys

import numpy as np
import pytest

import symgrad as sg
from symgrad import sym
from symgrad.runtime import capacity, native
from tests.runtime.programs import run_python

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

HUGE = (1 << 44,)
MB = 1 << 20


def sorted_sums(x):
    return sym.sort(sym.cumsum(sym.broadcast_to(x, shape=HUGE), axis=0))[5]


TOO_LARGE = {
    "output": lambda x: sym.broadcast_to(x, shape=HUGE) + 1,
    "intermediate": sorted_sums,
    "parameter": lambda x: sym.Variable("huge", HUGE, init=0.0)[0] * x,
    "rows of a scan": lambda x: sym.scan(lambda h, _: (h + 1, h), x, None, length=HUGE[0])[1],
}


@pytest.mark.parametrize(
    "target", ["llvm", "numpy", pytest.param("cuda-sim", marks=pytest.mark.exhaustive)]
)
@pytest.mark.parametrize("build", TOO_LARGE.values(), ids=TOO_LARGE)
def test_more_than_memory_is_refused_and_no_parameter_changes(target, build):
    w = sym.Variable("w", (), "float32", init=1)
    read = sg.compile(w, target="numpy")
    with pytest.raises(MemoryError, match=r"needs [\d,]+ bytes, and this machine has [\d,]+"):
        sg.compile(build(w), params=read.params, updates={w: w + 1}, target=target)()
    assert read() == 1


def test_a_shape_whose_bytes_would_overflow_is_refused(target):
    x = sym.Variable("x", (None,))
    with pytest.raises(sg.GraphError, match="more elements than any memory holds"):
        sym.broadcast_to(x[0], shape=(1 << 32, 1 << 32))
    f = sg.compile(x[:, None, None, None] * x[:, None, None] * x[:, None] * x, target=target)
    with pytest.raises(sg.InputError, match="more elements than any memory holds"):
        f(x=np.ones(1 << 16, "f"))


@pytest.fixture
def room_for_100_mb(monkeypatch):
    monkeypatch.setattr(capacity, "held_bytes", lambda: capacity.total_bytes() - 100 * MB)


def test_arrays_that_would_each_fit_but_not_together(room_for_100_mb):
    x = sym.Variable("x", (), "int8")
    outputs = [sym.broadcast_to(x, shape=(40 * MB,)) + i for i in range(3)]
    sg.compile(outputs[:2])
    with pytest.raises(MemoryError, match=r"outputs and intermediate values, needs 125,8"):
        sg.compile(outputs)


def test_a_parameter_must_fit_beside_what_the_process_holds(room_for_100_mb, target):
    with pytest.raises(MemoryError, match=r"shape \(105906176,\).*already uses"):
        sg.compile(sym.Variable("w", (101 * MB,), "int8", init=0)[0], target=target)


@on_linux
def test_held_bytes_counts_what_has_been_touched():
    before, array = capacity.held_bytes(), np.ones(64 * MB, np.uint8)
    assert capacity.held_bytes() - before > array.nbytes // 2


@on_linux
@pytest.mark.exhaustive
def test_a_call_whose_memory_the_system_refuses_changes_nothing():
    run_python("""
        import resource
        import numpy as np, pytest
        import symgrad as sg
        from symgrad import sym

        w, x = sym.Variable("w", (), "float32", init=1), sym.Variable("x", ("n",), "float32")
        steps = [
            sg.compile(output, [x], updates={w: w + 1}, target=target)
            for output in (x[:, None] * x, sym.sort((x[:, None] * x).reshape(-1))[5])
            for target in ("llvm", "numpy", "cuda-sim")
        ]
        for step in steps:
            step(np.ones(4, "f"))
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + (1 << 30),) * 2)
        for step in steps:
            with pytest.raises(MemoryError):
                step(np.ones(25_000, "f"))  # far more, as threads that end give some back
            step(np.ones(4, "f"))
            assert step.params["w"] == 3
    """)


def test_a_library_outlives_the_linker_that_loaded_it():
    code = native.object_code("define i32 @f() { ret i32 7 }", native.host())
    old = native.Library([code], ["f"])
    for _ in range(2 * native._LIBRARIES_PER_JIT):
        native.Library([code], ["f"])
    assert ctypes.CFUNCTYPE(ctypes.c_int32)(old.address("f"))() == 7


def growth(setting_up, count):
    """The bytes that a fresh process gains in `count` runs of `once`, after half as many."""
    script = f"""
        import gc
        import numpy as np
        import symgrad as sg
        from symgrad import optim, sym
        from symgrad.runtime.capacity import held_bytes

        x, data = sym.Variable("x", (4, 8), "float32"), np.ones((4, 8), "f")

        def trainer():
            loss = sym.mean(sym.tanh(x @ sym.Variable("w", init=np.ones((8, 3), "f"))))
            return sg.compile(loss, [x], updates=optim.Adam().updates(loss))

        def held_after(runs):
            for _ in range(runs):
                once()
            gc.collect()
            return held_bytes()

        {setting_up}
        before = held_after({count // 2})
        print(held_after({count}) - before)
    """
    return int(run_python(script))


@on_linux
@pytest.mark.exhaustive
def test_100_000_calls_leave_memory_flat():
    calls = "f = trainer(); wide = data.astype(float); once = lambda: (f(data), f(x=wide))"
    assert growth(calls, 100_000) < MB


@on_linux
@pytest.mark.exhaustive
def test_1000_functions_that_are_dropped_leave_memory_flat():
    assert growth("once = lambda: trainer()(data)", 1000) < 2 * MB

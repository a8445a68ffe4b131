"""What the runtime asks of pycuda, and what it says when something is missing."""

import contextlib
import gc
import os
import sys
import weakref

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import symgrad as sg
from symgrad import sym
from symgrad.ir.dtypes import DType
from symgrad.runtime.cuda import contexts, installation, libcuda
from symgrad.runtime.cuda.device import find_device
from symgrad.runtime.cuda.nvidia import NvidiaDriver
from tests.runtime.cuda.fake_pycuda import Foreign, Machine
from tests.runtime.cuda.test_calls import FIVE, counter


@pytest.fixture
def machine(monkeypatch):
    installed = Machine(memory=1 << 20).install(monkeypatch)
    yield installed
    assert installed.stack == []


def refusal(target="cuda"):
    with pytest.raises(sg.InputError) as raised:
        counter(target)
    return str(raised.value)


def test_no_driver(machine, monkeypatch):
    monkeypatch.undo()
    monkeypatch.setattr(libcuda, "LIBRARY", "libsymgrad-absent.so")
    with pytest.raises(sg.InputError, match=r"needs NVIDIA's driver.*install it.*'cuda-sim'"):
        installation.find_card(0)
    assert not sg.cuda.is_available()


def test_no_pycuda(machine, monkeypatch):
    monkeypatch.setitem(sys.modules, "pycuda.driver", None)
    assert "pip install 'symgrad[cuda]'" in refusal()
    assert not sg.cuda.is_available()


def test_a_pycuda_that_does_not_load(machine, monkeypatch, tmp_path):
    (tmp_path / "driver.py").write_text("raise ImportError('undefined symbol: cuCtxCreate_v4')")
    monkeypatch.delitem(sys.modules, "pycuda.driver")
    sys.modules["pycuda"].__path__ = [str(tmp_path)]
    assert "did not load (undefined symbol: cuCtxCreate_v4): build it again" in refusal()


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"gpus": 0}, "no usable GPU (cuInit failed: no CUDA-capable device is detected), with"),
        ({"capability": (7, 0)}, "(Fake H100) is too old: it has compute capability 7.0"),
        ({"version": 11040}, "driver is too old: it supports CUDA 11.4"),
    ],
)
def test_an_unusable_machine(monkeypatch, options, complaint):
    Machine(**options).install(monkeypatch)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert complaint in refusal()
    assert not sg.cuda.is_available()


def test_a_wrong_number(machine):
    assert "there is no device 'cuda:2'; the GPUs are 'cuda:0', 'cuda:1'" in refusal("cuda:2")
    assert sg.cuda.is_available()
    assert find_device("cuda") is find_device("cuda:0") is not find_device("cuda:1")


def test_contexts_nest_and_are_popped_even_if_a_block_is_never_left(machine):
    first, second = (find_device(f"cuda:{number}").driver for number in range(2))
    with first.current(), first.current(), second.current(), first.current():
        assert [gpu.number for gpu in machine.stack] == [0, 1, 0]
    assert machine.stack == []
    for driver in (first, first, second):
        driver.current().__enter__()
    contexts._unwind()
    assert machine.stack == []


@pytest.mark.skipif(not hasattr(os, "fork"), reason="it needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_use_after_a_fork(machine):
    f = counter("cuda")
    if (child := os.fork()) == 0:
        status = 1
        try:
            with pytest.raises(sg.InputError, match=r"forked.*'spawn'"):
                f(FIVE)
            assert "forked" in refusal("cuda:1")
            assert not sg.cuda.is_available()
            status = 0
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0
    assert_array_equal(f(FIVE), FIVE)


@pytest.mark.parametrize(
    ("capability", "architecture"),
    [((7, 5), "sm_75"), ((8, 9), "sm_80"), ((9, 0), "sm_90"), ((12, 0), "sm_90")],
)
def test_each_card_gets_ptx_that_it_can_run(monkeypatch, capability, architecture):
    machine = Machine(capability=capability).install(monkeypatch)
    counter("cuda")
    assert machine.kernels and all(f".target {architecture}" in text for text in machine.kernels)


def test_ptx_that_the_driver_rejects_is_our_fault(machine):
    machine.rejection = b"ptxas application ptx input, line 7; error"
    with pytest.raises(sg.CompilerError, match="line 7"):
        counter("cuda")


def test_too_little_memory_commits_nothing(machine):
    x, w = sym.Variable("x"), sym.Variable("w", init=np.float32(0))
    f = sg.compile(x + w, [x], updates={w: w + 1}, target="cuda")
    with pytest.raises(
        MemoryError, match=r"Fake H100.*1,200,[0-9]{3} bytes are needed.*smaller batch"
    ):
        f(np.zeros(150_000, np.float32))
    assert_array_equal(f(FIVE), FIVE)


def test_idle_memory_is_given_back_when_it_is_needed_or_asked_for(machine):
    for count in (100_000, 200_000, 150_000):
        sg.cuda.array(np.zeros(count, np.float32))
    assert machine.counts()["free"] == 2
    sg.cuda.release_memory()
    assert machine.gpus[0].allocations == {}


def test_a_new_length_changes_the_grid_and_loads_nothing(machine):
    x = sym.Variable("x", ("n",), "float32")
    double = sg.compile(x + x, [x], target="cuda")
    for count in (256, 4095, 1025):
        machine.counts()
        assert_array_equal(double(np.ones(count, np.float32)), np.full(count, 2))
        assert machine.counts()["load"] == (count == 256)


def test_changing_lengths_do_not_pile_up_memory(monkeypatch):
    machine = Machine(memory=1 << 30).install(monkeypatch)
    device, sizes = find_device("cuda"), np.random.default_rng(0).integers(1 << 20, 8 << 20, 200)
    for nbytes in [*sorted(sizes), *sizes]:
        device.empty((int(nbytes),), DType.uint8)
    assert sum(block.nbytes for block in machine.gpus[0].allocations.values()) < 2 * max(sizes)
    machine.counts()
    for nbytes in sizes:
        device.empty((int(nbytes),), DType.uint8)
    assert not machine.counts()["free"]


def test_a_warm_call_on_device_arrays_only_launches(machine):
    f, x = counter("cuda"), sg.cuda.array(FIVE)
    f(x)
    machine.counts()
    f(x)
    assert set(machine.counts()) == {"launch"}
    sg.cuda.synchronize()
    assert not machine.gpus[0].queue


def test_a_warm_call_on_host_arrays_moves_no_parameter_and_waits_once(machine):
    f = counter("cuda")
    f(FIVE)
    machine.counts()
    f(FIVE)
    assert [call for call in machine.log if call != "launch"] == ["upload", "download", "wait"]


@pytest.mark.parametrize(
    ("build", "waits"),
    [
        (lambda x: sym.scan(lambda c, row: (c + row, None), 0.0, x)[0], 0),
        (lambda x: sym.cond(x[1] > 0, lambda: x + 1, lambda: x - 1), 1),
        (lambda x: sym.while_loop(lambda n: n < 4, lambda n: n + 1, x[1]), 4),
        (lambda x: sym.take(x, sym.cast(x, "int64")), 1),
    ],
)
def test_the_host_waits_only_for_predicates_and_faults(machine, build, waits):
    x = sym.Variable("x", (5,), "float32")
    sg.compile(build(x), [x], target="cuda")(sg.cuda.array(FIVE))
    assert machine.counts()["wait"] == waits


@pytest.mark.parametrize("is_pinned", [False, True])
def test_the_caller_may_change_an_array_that_it_has_passed(machine, is_pinned):
    source = FIVE.copy()
    if is_pinned:
        machine.pinned.add(source.ctypes.data)
    array = sg.cuda.array(source)
    source[:] = -1
    assert_array_equal(array, FIVE)


@pytest.mark.parametrize("is_pinned", [False, True])
@pytest.mark.parametrize("ending", ["an output", "no output", "an interrupt"])
def test_the_caller_may_change_an_argument_however_a_call_ends(
    machine, monkeypatch, is_pinned, ending
):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    x, w = sym.Variable("x", (5,), "float32"), sym.Variable("w", init=0 * FIVE)
    f = sg.compile([] if ending == "no output" else x + x, [x], updates={w: w + x}, target="cuda")
    source = FIVE.copy()
    if is_pinned:
        machine.pinned.add(source.ctypes.data)
    with monkeypatch.context() as patch, contextlib.suppress(KeyboardInterrupt):
        if ending == "an interrupt":
            patch.setattr(NvidiaDriver, "download", interrupt)
        f(source)
    assert machine.counts()["wait"] == (is_pinned or ending == "an output")
    source[:] = -1
    assert_array_equal(f.params["w"], FIVE)


def test_a_signal_handler_may_read_an_array_during_a_wait(machine):
    gpu, first, second, seen = machine.gpus[0], sg.cuda.array(FIVE), sg.cuda.array(-FIVE), []

    def wait_and_handle():
        del gpu.synchronize
        gpu.synchronize()
        seen.append(second.numpy())

    gpu.synchronize = wait_and_handle
    assert_array_equal([first.numpy(), *seen], [FIVE, -FIVE])


def test_our_arrays_describe_themselves(machine):
    array = sg.cuda.array(np.zeros((2, 3), np.float16), "cuda:1")
    assert array.__cuda_array_interface__ == {
        "version": 3,
        "shape": (2, 3),
        "typestr": "<f2",
        "data": (array.address, False),
        "strides": None,
        "stream": machine.gpus[1].handle,
    }
    assert not hasattr(sg.cuda.array(FIVE, "cuda-sim"), "__cuda_array_interface__")


def test_a_foreign_array_is_read_where_it_lies_and_in_its_streams_order(machine):
    f, ours = counter("cuda"), machine.gpus[0].handle
    f(sg.cuda.array(FIVE))
    machine.counts()
    result = f(Foreign(machine.gpus[0], FIVE, stream=77))
    calls = [*dict.fromkeys(call for call in machine.log if call not in ("event", "locate"))]
    assert calls == [f"stream {ours} follows 77", "launch", f"stream 77 follows {ours}"]
    assert_array_equal(result, (1 + FIVE) * FIVE)


def test_a_foreign_array_that_cannot_name_its_stream_is_waited_for(machine):
    f = counter("cuda")
    f(FIVE)
    machine.counts()
    result = f(Foreign(machine.gpus[0], FIVE, version=2))
    calls = [call for call in machine.log if call in ("wait", "launch")]
    assert calls[:2] == ["wait", "launch"] and calls[-2:] == ["launch", "wait"]
    assert_array_equal(result, (1 + FIVE) * FIVE)


def test_a_foreign_array_is_kept_alive_until_it_has_been_read(machine):
    f, foreign = counter("cuda"), Foreign(machine.gpus[0], FIVE)
    watched = weakref.ref(foreign)
    f(foreign)
    del foreign
    gc.collect()
    assert watched() is not None
    sg.cuda.synchronize()
    assert watched() is None and machine.events == {}


CUBE = np.arange(3 * 20 * 8, dtype=np.float32).reshape(3, 20, 8).copy()
RECORDS = np.array([(1, 0.5), (2, 1.5), (3, 2.5)], "u1,f8")


@pytest.mark.parametrize(
    "view",
    [
        CUBE.T,
        CUBE[::-1, 1::3, ::-2],
        CUBE[1:2, :, 3:4],
        np.broadcast_to(CUBE[0, 0], (3, 8)),
        CUBE.reshape(-1)[1:9],
        CUBE[1, 2, 3, ...],
        CUBE[:0],
        CUBE.astype(ml_dtypes.bfloat16)[:, 0],
        RECORDS["f1"],
    ],
    ids=lambda view: f"{view.dtype}{view.shape}{view.strides}",
)
def test_a_strided_or_unaligned_foreign_array_stays_on_the_device(machine, view):
    x = sym.Variable("x")
    result = sg.compile(x + x, [x], target="cuda")(Foreign(machine.gpus[0], view))
    assert not {"upload", "download", "wait"} & set(machine.log)
    assert_array_equal(result.numpy(), view + view, strict=True)


def test_a_foreign_array_on_another_gpu_is_copied_over(machine):
    result = counter("cuda")(Foreign(machine.gpus[1], FIVE[::-1]))
    assert result.device.name == "cuda:0"
    assert_array_equal(result, FIVE[::-1])


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"data": (FIVE.ctypes.data, False)}, "is in no GPU's memory"),
        ({"context": 99}, "pycuda.autoprimaryctx"),
        ({"typestr": "<M8"}, "not a supported dtype"),
        ({"typestr": ">f4"}, "big-endian"),
        ({"mask": FIVE}, "it has a mask"),
        ({"stream": 0}, "its stream is 0"),
        ({"strides": (4, 4)}, "do not match its shape"),
        ({"shape": (-5,)}, "its shape is"),
        ({"data": None}, "not a usable device array"),
    ],
)
def test_a_bad_foreign_array_is_refused(machine, fields, complaint):
    with pytest.raises(sg.InputError, match=f"'x' .*{complaint}"):
        counter("cuda")(Foreign(machine.gpus[0], FIVE, **fields))

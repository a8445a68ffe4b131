import gc
import pickle
import sys
import threading
import tracemalloc
import weakref

import numpy as np
import pytest

from symgrad.ir.dtypes import DType
from symgrad.runtime import executable, native, workspace
from symgrad.runtime.buffers import aligned_empty, conform
from symgrad.runtime.executable import Executable
from symgrad.runtime.program import ALIGNMENT, ArraySpec
from tests.machines import NEON
from tests.runtime.programs import multiply_add, program, run_python
from tests.systems import needs_rlimit_as

INT32 = ArraySpec((), DType.int32)
INT64 = ArraySpec((), DType.int64)
A, B, C = np.arange(24, dtype=np.float32).reshape(3, 2, 4)


@pytest.fixture(scope="module")
def call():
    return Executable(multiply_add(), ["a", "b", "c"], [], single_output=True).call


def accumulator():
    """total += x * 10, with the old total and the arena's address as outputs."""
    body = """
      %old = load i64, ptr %total
      %step = load i64, ptr %x
      %factor = load i64, ptr %ten
      %scaled = mul i64 %step, %factor
      %new = add i64 %old, %scaled
      store i64 %new, ptr %total
      store i64 %old, ptr %before
      store ptr %arena, ptr %where
      ret i32 0"""
    return program(
        body,
        ["x", "total", "before", "where", "ten"],
        arguments=(INT64,),
        parameters=(INT64,),
        outputs=(INT64, INT64),
        constants=(np.array(10, np.int64),),
        arena_bytes=128,
    )


def returning_its_argument(outputs):
    body = "%status = load i32, ptr %x\n ret i32 %status"
    return program(body, ["x"], arguments=(INT32,), outputs=outputs)


def test_arguments_go_by_position_or_by_name(call):
    results = [
        call((A, B, C), {}),
        call((A,), {"c": C, "b": B}),
        call((), {"c": C, "a": A, "b": B}),
    ]
    for result in results:
        np.testing.assert_array_equal(result, A * B + C, strict=True)
        assert result.flags.owndata and result.flags.writeable
    assert len({result.ctypes.data for result in results}) == 3


def test_names_match_by_value():
    call = Executable(returning_its_argument(()), ["dense/0 ü"], [], single_output=False).call
    assert call((), {" ".join(["dense/0", "ü"]): np.array(0, np.int32)}) == []


@pytest.mark.parametrize(
    ("args", "names"),
    [(0, ""), (2, ""), (4, ""), (2, "a"), (2, "d"), (3, "c"), (0, "ab"), (0, "abcd"), (1, "ac")],
)
def test_wrong_count_or_names_are_declined(call, args, names):
    assert call((A,) * args, dict.fromkeys(names, A)) is NotImplemented


class Subclass(np.ndarray):
    pass


CONFORMABLE = {
    "strided": np.repeat(A, 2, axis=1)[:, ::2],
    "fortran": np.asfortranarray(A),
    "broadcast": np.broadcast_to(np.float32(3), (2, 4)),
    "unaligned": np.frombuffer(b"\0" + A.tobytes(), np.float32, offset=1).reshape(2, 4),
    "swapped": A.astype(A.dtype.newbyteorder()),
    "subclass": A.view(Subclass),
}
WRONG = {
    "float64": A.astype(np.float64),
    "int32": A.astype(np.int32),
    "record": A.view([("field", np.float32)]),
    "object": A.astype(object),
    "text": A.astype(np.dtypes.StringDType()),
    "first extent": A[:1],
    "last extent": np.ones((2, 5), np.float32),
    "higher rank": A[..., None],
    "lower rank": np.ones(2, np.float32),
    "scalar": np.float32(1),
    "list": A.tolist(),
    "none": None,
}


@pytest.mark.parametrize("case", [*CONFORMABLE, *WRONG])
def test_inexact_argument_is_declined(call, case):
    value = (CONFORMABLE | WRONG)[case]
    assert call((A, value, C), {}) is NotImplemented
    assert call((A, B), {"c": value}) is NotImplemented


@pytest.mark.parametrize("case", CONFORMABLE)
def test_conformed_argument_is_accepted(call, case):
    value = CONFORMABLE[case]
    result = call((conform(value, DType.float32), B, C), {})
    np.testing.assert_array_equal(result, value * B + C)


def test_read_only_and_unpickled_arguments_are_accepted(call):
    read_only = np.frombuffer(A.tobytes(), np.float32).reshape(2, 4)
    unpickled = pickle.loads(pickle.dumps(B))
    assert unpickled.dtype is not B.dtype
    np.testing.assert_array_equal(call((read_only, unpickled, C), {}), A * B + C)


@pytest.mark.parametrize("operands", [(), ((A, B, C),), ([A, B, C], {}), ((A, B, C, A), None)])
def test_misuse_raises(call, operands):
    with pytest.raises((TypeError, SystemError)):
        call(*operands)


def test_parameters_constants_and_arena():
    total = aligned_empty((), DType.int64)
    total[...] = 5
    call = Executable(accumulator(), ["x"], [total], single_output=False).call
    gc.collect()
    assert call((np.array(1.0),), {}) is NotImplemented
    assert total == 5
    call((np.array(1, np.int64),), {})
    before, arena = call((np.array(2, "q"),), {})
    assert type(before) is np.ndarray and before.shape == ()
    assert (before, total) == (15, 35)
    assert arena % ALIGNMENT == 0


def test_outputs_of_every_dtype_and_rank():
    shapes = [(), (0,), (3, 0, 2), (1,) * 40]
    specs = tuple(ArraySpec(shape, dtype) for shape in shapes for dtype in DType)
    call = Executable(returning_its_argument(specs), ["x"], [], single_output=False).call
    outputs = call((np.array(0, np.int32),), {})
    assert type(outputs) is list
    assert [(each.shape, each.dtype) for each in outputs] == [(s, d.numpy) for s, d in specs]


@pytest.mark.parametrize("single_output", [True, False])
def test_status_is_returned_and_nothing_leaks(single_output):
    spec = ArraySpec((100,), DType.uint16)
    call = Executable(returning_its_argument((spec,)), ["x"], [], single_output).call
    good, faulty, wrong = np.array(0, np.int32), np.array(1000, np.int32), np.array(0.0)
    status = call((faulty,), {})
    assert type(status) is int and status == 1000

    def exercise():
        for _ in range(1000):
            for argument in (good, faulty, wrong):
                call((argument,), {})
                call((), {"x": argument})

    watched = (good, faulty, wrong, good.dtype, spec.dtype.numpy, NotImplemented, np.ndarray)
    gc.collect()
    counts = [sys.getrefcount(each) for each in watched]
    tracemalloc.start()
    try:
        exercise()
        retained, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert retained < 10_000
    assert [sys.getrefcount(each) for each in watched] == counts


def test_call_owns_everything_and_frees_it_without_the_collector(monkeypatch):
    Executable(multiply_add(), "abc", [], single_output=True)  # loads the resident libraries
    owned = []

    def watched(make):
        def wrapper(*args):
            result = make(*args)
            owned.append(weakref.ref(result))
            return result

        return wrapper

    monkeypatch.setattr(native, "Library", watched(native.Library))
    monkeypatch.setattr(workspace, "aligned_empty", watched(aligned_empty))
    monkeypatch.setattr(executable, "aligned", watched(executable.aligned))
    call = Executable(accumulator(), ["x"], [watched(np.zeros)((), np.int64)], False).call
    gc.collect()
    assert [each() is not None for each in owned] == [True] * 4
    del call
    assert [each() for each in owned] == [None] * 4


def test_other_threads_run_during_a_call():
    body = """
      store atomic i32 1, ptr %flag seq_cst, align 4
      br label %wait
    wait:
      %value = load atomic i32, ptr %flag seq_cst, align 4
      %answered = icmp eq i32 %value, 2
      br i1 %answered, label %done, label %wait
    done:
      ret i32 0"""
    flag = np.zeros((), np.int32)
    call = Executable(program(body, ["flag"], parameters=(INT32,)), [], [flag], False).call
    thread = threading.Thread(target=call, args=((), {}), daemon=True)
    thread.start()
    while flag != 1:
        thread.join(0.001)
    flag[...] = 2
    thread.join()


@pytest.mark.parametrize(
    ("names", "parameters", "single_output"),
    [
        ([], [np.array(0, np.int64)], False),
        (["x"], [], False),
        (["x"], [np.array(0, np.int32)], False),
        (["x"], [np.array([0], np.int64)], False),
        (["x"], [np.array(0, np.int64)], True),
    ],
)
def test_wrong_interface_is_refused(names, parameters, single_output):
    with pytest.raises(ValueError):
        Executable(accumulator(), names, parameters, single_output)


@pytest.mark.parametrize(
    "fields", [{"arena_bytes": 1 << 50}, {"outputs": (ArraySpec((1 << 40,) * 2, DType.int8),)}]
)
def test_program_larger_than_memory(fields):
    with pytest.raises(MemoryError):
        Executable(program("ret i32 0", **fields), [], [], single_output=False)


@needs_rlimit_as
def test_failed_allocation_raises_and_runs_nothing():
    run_python("""
        import resource, sys
        import pytest
        from symgrad.ir.dtypes import DType
        from symgrad.runtime.executable import Executable
        from symgrad.runtime.program import ArraySpec
        from tests.runtime.programs import program

        small, large = ArraySpec((3,), DType.int16), ArraySpec((1 << 28,), DType.int16)
        calls = [
            Executable(program("store volatile i8 0, ptr null ret i32 0", outputs=outputs),
                       [], [], len(outputs) == 1).call
            for outputs in [(large,), (small, large, small)]
        ]
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + (1 << 27),) * 2)
        count = sys.getrefcount(DType.int16.numpy)
        for call in calls:
            with pytest.raises(MemoryError):
                call((), {})
        assert sys.getrefcount(DType.int16.numpy) == count
    """)


def test_shim_compiles_for_aarch64():
    assert native.object_code(executable.shim_source(), NEON)

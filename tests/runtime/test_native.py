import ctypes
import gc
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from symgrad.runtime import native
from tests.machines import NEON
from tests.runtime.programs import run_python
from tests.systems import needs_fork


def compiled(source):
    return native.object_code(source, native.host())


def test_objects_are_linked_with_each_other_and_with_imports():
    seven = ctypes.c_int32(7)
    callee = compiled("""
        @seven = external global i32
        define i32 @inner() { %x = load i32, ptr @seven ret i32 %x }""")
    caller = compiled("""
        declare i32 @inner()
        define i32 @outer() { %x = call i32 @inner() ret i32 %x }""")
    library = native.Library([caller, callee], ["outer"], {"seven": ctypes.addressof(seven)})
    assert ctypes.CFUNCTYPE(ctypes.c_int32)(library.address("outer"))() == 7


def test_unresolved_symbol_is_an_error():
    code = compiled("declare void @absent() define void @f() { call void @absent() ret void }")
    with pytest.raises(RuntimeError):
        native.Library([code], ["f"])


@pytest.mark.parametrize(
    "source", ["nonsense", "define i32 @f() { %x = add i32 %x, 1 ret i32 %x }"]
)
def test_bad_ir_is_an_error_that_can_be_collected(source):
    with pytest.raises(RuntimeError) as caught:
        compiled(source)
    caught.value.cycle = caught.value
    del caught
    gc.collect()


def test_assembly_for_another_architecture():
    assert "w0" in native.assembly("define i32 @f() { ret i32 1 }", NEON)


def test_once_makes_one_result_for_racing_threads():
    @native.once
    def make():
        time.sleep(0.01)
        return object()

    with ThreadPoolExecutor(4) as threads:
        assert len(set(threads.map(lambda _: make(), range(4)))) == 1


@needs_fork
def test_child_forked_during_a_compile_can_compile():
    run_python("""
        import os, signal, threading
        from symgrad.runtime import native

        def compile_one():
            native.object_code("define void @f() { ret void }", native.host())

        def keep_compiling():
            while not finished.wait(0.0005):
                compile_one()

        compile_one()
        finished = threading.Event()
        thread = threading.Thread(target=keep_compiling, daemon=True)
        thread.start()
        for _ in range(10):
            if (child := os.fork()) == 0:
                signal.alarm(30)
                compile_one()
                os._exit(0)
            assert os.waitpid(child, 0)[1] == 0
        finished.set()
        thread.join()
    """)


def test_only_a_module_that_is_all_optnone_goes_unoptimised():
    def assembly(attributes):
        source = f"""
            define i64 @twice(i64 %x) {attributes} {{
              %y = add i64 %x, 0
              %z = mul i64 %y, 2
              ret i64 %z
            }}"""
        return native.assembly(source, native.host())

    assert assembly("").count("\n") < assembly("noinline optnone").count("\n")

"""Code runs wherever the system happens to map it and what it refers to."""

import ctypes
from pathlib import Path

import pytest

from symgrad.runtime import native
from tests.runtime.programs import run_python
from tests.systems import needs_proc

# Leaves only free pages that are 3 GB apart, as large arrays can, so that sections which are mapped
# one by one end up too far from each other. It reserves addresses, and touches no memory.
SCATTER = """
        import ctypes, itertools, mmap

        libc = ctypes.CDLL(None)
        libc.mmap.restype = ctypes.c_size_t
        libc.mmap.argtypes = [ctypes.c_size_t] * 6
        libc.munmap.argtypes = [ctypes.c_size_t] * 2

        def reserve(address, size):
            return libc.mmap(address, size, 0, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, 0, 0)

        def scatter(pages=6, distance=3 << 30):
            start = reserve(0, pages * distance)
            with open("/proc/self/maps") as maps:
                spans = [[int(end, 16) for end in line.split()[0].split("-")] for line in maps]
            for (_, low), (high, _) in itertools.pairwise(spans):
                if low > start and 0 < high - low < 1 << 30:
                    reserve(low, high - low)
            for page in range(pages):
                libc.munmap(start + page * distance + mmap.PAGESIZE, mmap.PAGESIZE)
"""

COUNTER = """
@count = internal global i32 5
@steps = private constant [2 x i32] [i32 10, i32 20]
define i32 @advance(i64 %index) {
  %at = getelementptr i32, ptr @steps, i64 %index
  %step = load i32, ptr %at
  %old = load i32, ptr @count
  %new = add i32 %old, %step
  store i32 %new, ptr @count
  ret i32 %new
}"""

CALLER = """
declare i32 @advance(i64)
define i32 @twice() {
  call i32 @advance(i64 0)
  %count = call i32 @advance(i64 1)
  ret i32 %count
}"""


def compiled(source):
    return native.object_code(source, native.host())


@needs_proc
def test_objects_link_where_free_pages_are_gigabytes_apart():
    run_python(f"""{SCATTER}
        from symgrad.runtime import native
        from tests.runtime.test_linking import CALLER, COUNTER, compiled

        counter, caller = compiled(COUNTER), compiled(CALLER)
        native.Library([counter], ["advance"])  # the JIT's own memory must not take the pages
        scatter()
        library = native.Library([counter, caller], ["twice"])
        assert ctypes.CFUNCTYPE(ctypes.c_int32)(library.address("twice"))() == 35
    """)


@needs_proc
@pytest.mark.parametrize("target", ["llvm", "cuda-sim"])
def test_a_function_compiles_where_free_pages_are_gigabytes_apart(target):
    run_python(f"""{SCATTER}
        import numpy as np
        import symgrad as sg
        from symgrad.runtime import native

        link = native.Library.__init__
        native.Library.__init__ = lambda *arguments: scatter(3) or link(*arguments)
        x = sg.sym.Variable("x", (2,), "float32")
        tanh = sg.compile(sg.sym.tanh(x), [x], target={target!r})
        assert np.allclose(tanh([0.5, -1.0]), np.tanh([0.5, -1.0]))
    """)


@pytest.mark.parametrize("address", [1 << 16, 1 << 46])
def test_an_import_may_be_anywhere(address):
    code = compiled("""
        @datum = external global i8
        declare void @function()
        define ptr @of_datum() { ret ptr @datum }
        define ptr @of_function() { ret ptr @function }
        define void @calls() { call void @function() ret void }""")
    exports = ["of_datum", "of_function"]
    library = native.Library([code], exports, {"datum": address, "function": address + 16})
    found = [ctypes.CFUNCTYPE(ctypes.c_void_p)(library.address(name))() for name in exports]
    assert found == [address, address + 16]


@needs_proc
def test_a_library_that_is_dropped_gives_back_its_mappings():
    def executable_mappings():
        lines = Path("/proc/self/maps").read_text().splitlines()
        return sum("x" in line.split()[1] for line in lines)

    code = compiled(COUNTER)
    before = executable_mappings()
    libraries = [native.Library([code], ["advance"]) for _ in range(100)]
    assert executable_mappings() > before + 50
    libraries.clear()
    assert executable_mappings() <= before

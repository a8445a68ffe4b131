"""Measures the float32 peak: independent vector multiply-adds that never leave the registers."""

import ctypes
import time
from concurrent.futures import ThreadPoolExecutor

from symgrad.runtime import native

_CHAINS = 12  # enough to hide the latency on two units, and they fit in sixteen registers
_ITERATIONS = 5_000_000
_TRIES = 20


def _source(lanes: int) -> str:
    vector = f"<{lanes} x float>"
    fma = f"{vector} @llvm.fmuladd.v{lanes}f32"

    def each_chain(line: str) -> str:
        return "\n".join(line.replace("#", str(chain)) for chain in range(_CHAINS))

    # Volatile accesses keep LLVM from merging the chains or dropping them.
    return f"""
        define void @spin(ptr %memory, i64 %count) {{
        entry:
          %x = load volatile {vector}, ptr %memory, align 4
          {each_chain(f"%first# = load volatile {vector}, ptr %memory, align 4")}
          br label %loop
        loop:
          %left = phi i64 [%count, %entry], [%rest, %loop]
          {each_chain(f"%old# = phi {vector} [%first#, %entry], [%new#, %loop]")}
          {each_chain(f"%new# = call {fma}({vector} %x, {vector} %x, {vector} %old#)")}
          %rest = sub i64 %left, 1
          %done = icmp eq i64 %rest, 0
          br i1 %done, label %exit, label %loop
        exit:
          {each_chain(f"store volatile {vector} %new#, ptr %memory, align 4")}
          ret void
        }}"""


def measure_peak(threads: int) -> float:
    """The best float32 operations per second that `threads` threads reach together."""
    lanes = native.host().vector_bits // 32
    library = native.Library([native.object_code(_source(lanes), native.host())], ["spin"])
    spin = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(library.address("spin"))
    buffers = [(ctypes.c_float * lanes)() for _ in range(threads)]
    times = []
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(_TRIES):
            began = time.perf_counter()
            list(pool.map(spin, buffers, [_ITERATIONS] * threads))
            times.append(time.perf_counter() - began)
    return 2 * lanes * _CHAINS * _ITERATIONS * threads / min(times)

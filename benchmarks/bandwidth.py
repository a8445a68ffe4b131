"""Measures how fast memory can be read: vector loads over an array that no cache holds."""

import ctypes
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from symgrad.runtime import native

BYTES = 1 << 29
STREAMS = 1, 2, 4, 8  # for each thread; some prefetchers need several
TRIES = 9
LINE = 64


def _source(streams):
    loads = "\n".join(
        f"""%offset{n} = mul i64 %length, {n}
            %at{n} = getelementptr i8, ptr %first, i64 %offset{n}
            %line{n} = load volatile <{LINE} x i8>, ptr %at{n}, align 1"""
        for n in range(streams)
    )
    return f"""
        define void @read{streams}(ptr %memory, i64 %length) {{
        entry:
          br label %loop
        loop:
          %done = phi i64 [0, %entry], [%next, %loop]
          %first = getelementptr i8, ptr %memory, i64 %done
          {loads}
          %next = add i64 %done, {LINE}
          %more = icmp ult i64 %next, %length
          br i1 %more, label %loop, label %exit
        exit:
          ret void
        }}"""


def measure_bandwidth(threads):
    """Bytes a second, with the best number of streams. Like the contenders' times, a median."""
    names = {streams: f"read{streams}" for streams in STREAMS}
    code = native.object_code("\n".join(map(_source, STREAMS)), native.host())
    library, memory = native.Library([code], [*names.values()]), np.ones(BYTES, "u1")
    speeds = {streams: [] for streams in STREAMS}
    start, share = memory.ctypes.data + -memory.ctypes.data % LINE, (BYTES - LINE) // threads
    with ThreadPoolExecutor(threads) as pool:
        for streams in STREAMS * TRIES:
            address = library.address(names[streams])
            read = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(address)
            length = share // streams // LINE * LINE
            starts = [start + thread * streams * length for thread in range(threads)]
            began = time.perf_counter()
            list(pool.map(read, starts, [length] * threads))
            speeds[streams].append(threads * streams * length / (time.perf_counter() - began))
    return max(map(np.median, speeds.values()))

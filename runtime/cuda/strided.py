"""Copies a strided array into a dense one, without leaving the device."""

from __future__ import annotations

import functools
import math

from symgrad.ir.types import Ints
from symgrad.runtime.cuda.device import DeviceArray
from symgrad.runtime.cuda.driver import VECTOR_BYTES, Extent, Kernel, KernelCall, tabulated

_THREADS = 256


def copy_strided(target: DeviceArray, source: int, strides: Ints) -> None:
    """`source` is the address of the first element, and `strides` are in bytes, of either sign."""
    axes = [(n, stride) for n, stride in zip(target.shape, strides, strict=True) if n != 1]
    # An element moves in pieces if it is not aligned, as a field of packed records may be.
    word = math.gcd(target.dtype.itemsize, source, *(stride for _, stride in axes))
    if word < target.dtype.itemsize:
        axes.append((target.dtype.itemsize // word, word))
    reaches = [(n - 1) * stride for n, stride in axes]
    start = (source + sum(min(0, reach) for reach in reaches)) // VECTOR_BYTES * VECTOR_BYTES
    stop = source + sum(max(0, reach) for reach in reaches) + word
    words = target.nbytes // word
    sizes = [words, source - start, *(number for axis in reversed(axes) for number in axis)]
    extents = Extent(target.nbytes, is_written=True), Extent(stop - start, is_written=False)
    kernel, driver = _kernel(word, len(axes)), target.device.driver
    with driver.current():
        driver.load([kernel])
        setup, table = tabulated(kernel, -(-words // _THREADS), extents, sizes)
        status = driver.allocate(8)  # which this kernel neither reads nor writes
        driver.launch(KernelCall(setup, status.address, 0, [target.address, start], table))


@functools.cache
def _kernel(word: int, rank: int) -> Kernel:
    """A thread moves one word. The axes come innermost first."""
    name, kind = f"copy_strided_{word}_{rank}", f"i{8 * word}"
    axes = "".join(f", i64 %length{a}, i64 %stride{a}" for a in range(rank))
    steps = "".join(
        f"""
  %position{a} = urem i64 %rest{a}, %length{a}
  %rest{a + 1} = udiv i64 %rest{a}, %length{a}
  %step{a} = mul i64 %position{a}, %stride{a}
  %offset{a + 1} = add i64 %offset{a}, %step{a}"""
        for a in range(rank)
    )
    buffers = "ptr %target, ptr %source"
    source = f"""
declare i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
declare i32 @llvm.nvvm.read.ptx.sreg.tid.x()

define ptx_kernel void @{name}(ptr %status, i64 %ticket, {buffers}, i64 %n, i64 %offset0{axes}) {{
entry:
  %block32 = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
  %thread32 = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %block = zext i32 %block32 to i64
  %thread = zext i32 %thread32 to i64
  %first = mul i64 %block, {_THREADS}
  %rest0 = add i64 %first, %thread
  %is_inside = icmp ult i64 %rest0, %n
  br i1 %is_inside, label %move, label %done
move:{steps}
  %from = getelementptr i8, ptr %source, i64 %offset{rank}
  %to = getelementptr {kind}, ptr %target, i64 %rest0
  %value = load {kind}, ptr %from, align {word}
  store {kind} %value, ptr %to, align {word}
  br label %done
done:
  ret void
}}
"""
    return Kernel(name, source, _THREADS)

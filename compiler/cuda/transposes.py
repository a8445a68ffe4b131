"""Maps that transpose, whose strided operands pass through shared memory.

Threads that lie along the rows of the result would each read another cache line of such an operand.
So a block takes a square patch at a time, reads it along the operand's rows, and turns it round.
"""

from __future__ import annotations

import functools
import math
import operator
from typing import NamedTuple

from symgrad.compiler.cuda.block import Block, counter_dtype
from symgrad.compiler.cuda.iteration import Iteration
from symgrad.compiler.kernel.loops import COUNT, Axis, Carry, Element, Kernel, Load, Nest
from symgrad.compiler.llvm.values import SCALAR, Pointer, Reg
from symgrad.ir.dims import Index
from symgrad.ir.dtypes import DType
from symgrad.ir.sizes import ceil_div
from symgrad.runtime.cuda.driver import WARP

SHORTEST_SIDE = WARP // 2  # or most of a patch's threads would be idle
_MOST_BYTES = 16 << 10  # more would keep other blocks off the multiprocessor


class Transpose(NamedTuple):
    down: Axis
    """The axis along which the staged operands are contiguous."""
    across: Axis
    """That along which the results are."""
    staged: list[Load]

    @property
    def shared_bytes(self) -> int:
        return sum(WARP * WARP * load.dtype.itemsize for load in self.staged)


def find_transpose(nest: Nest, kernel: Kernel, room: int) -> Transpose | None:
    """How a nest transposes, with as many operands as fit in `room` bytes, if it is such a map."""
    is_map = not (nest.reductions or any(store.is_scatter for store in nest.stores))
    if not (is_map and nest.stores) or any(isinstance(value, Carry) for value in nest.body):
        return None
    long = [axis for axis in nest.axes if axis.typical >= SHORTEST_SIDE]

    def contiguous(element: Element) -> Axis | None:
        return next((a for a in long if element.at.stride(a.name).constant in (1, -1)), None)

    across, *others = {contiguous(store.target) for store in nest.stores}
    if across is None or others:
        return None
    found = None
    for load in nest.body:
        if not isinstance(load, Load) or load.shift or load.guard:
            continue
        down, (buffer, at) = contiguous(load.source), load.source
        if down and down != across and across.name in at and buffer not in kernel.local:
            more = Transpose(down, across, [*(found.staged if found else ()), load])
            if down == (found or more).down and more.shared_bytes <= min(room, _MOST_BYTES):
                found = more
    return found


def emit_transpose(nest: Nest, transpose: Transpose, block: Block, shared: Pointer) -> None:
    _Emitter(nest, transpose, block, shared).emit()


class _Emitter:
    def __init__(self, nest: Nest, transpose: Transpose, block: Block, shared: Pointer) -> None:
        self._nest, self._block, self._builder = nest, block, block.builder
        self._down, self._across = self._sides = transpose.down, transpose.across
        self._lane, self._warp = block.thread % WARP, block.thread // WARP
        self._iteration = Iteration(nest, block, None, SCALAR)
        self._patches: dict[Load, Pointer] = {}
        for load in transpose.staged:
            self._patches[load] = shared.to(load.dtype)
            shared += WARP * WARP * load.dtype.itemsize

    def emit(self) -> None:
        block, builder = self._block, self._builder
        axes = [*(axis for axis in self._nest.axes if axis not in self._sides), *self._sides]
        steps = {axis: WARP if axis in self._sides else 1 for axis in axes}
        counts = {axis: ceil_div(axis.length, step) for axis, step in steps.items()}
        dtype = counter_dtype(total := math.prod(counts.values()))
        first = (block.index % block.per_task).to(dtype)
        with builder.loop(first, block.value(total, dtype), block.per_task) as position:
            corner = {}
            for axis in reversed(axes):
                count = block.value(counts[axis], dtype)
                corner[axis] = (position % count).to(DType.int64) * steps[axis]
                position //= count
            block.variables |= {axis.name: start for axis, start in corner.items()}
            is_inside = self._within([axis for axis in axes if COUNT in axis.extent])
            with block.when(is_inside):  # the last tile is short
                self._stage(corner)
            block.barrier()
            with block.when(is_inside):
                self._compute(corner)
            block.barrier()

    def _within(self, axes: list[Axis]) -> Reg | None:
        block = self._block
        tests = [block.variables[axis.name] < block.value(axis.extent) for axis in axes]
        return functools.reduce(operator.and_, tests) if tests else None

    def _stage(self, corner: dict[Axis, Reg]) -> None:
        """All loads precede the stores, to overlap. Those past an edge repeat the last element."""
        block, fetched = self._block, []
        for first in range(0, WARP, block.threads // WARP):
            line = self._warp + first
            for axis, offset in ((self._down, self._lane), (self._across, line)):
                position = corner[axis] + offset.to(DType.int64)
                block.variables[axis.name] = position.min(block.value(axis.extent - Index.of(1)))
            for load, patch in self._patches.items():
                value = self._iteration.load(load.source, SCALAR)
                fetched.append((patch + _swizzled(line, self._lane), value))
        for address, value in fetched:
            address.store(value)

    def _compute(self, corner: dict[Axis, Reg]) -> None:
        block, iteration = self._block, self._iteration
        with self._builder.loop(self._warp, WARP, block.threads // WARP) as line:
            for axis, offset in ((self._down, line), (self._across, self._lane)):
                block.variables[axis.name] = corner[axis] + offset.to(DType.int64)
            with block.when(self._within([*self._sides])):
                at = _swizzled(self._lane, line)
                iteration.values = {x: (patch + at).load() for x, patch in self._patches.items()}
                iteration.compute(value for value in self._nest.body if value not in self._patches)
                iteration.store_results()


def _swizzled(row: Reg, column: Reg) -> Reg:
    """An element's place in a patch. Each row, and each column, lies in all the banks."""
    return row * WARP + (column ^ row)

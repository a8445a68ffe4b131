"""Fast Fourier transforms: a table of roots of unity, and then a launch per Stockham pass.

A pass splits each of `done` interleaved transforms into `radix` shorter ones. The last leaves the
result in order. A real signal is transformed as a complex one of half its length, whose spectrum
one more launch untangles.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from symgrad.compiler.cuda.block import Block
from symgrad.compiler.cuda.routines.base import ROUTINES, thread_each
from symgrad.compiler.llvm.phasors import (
    Complex,
    Planes,
    butterfly,
    radices_of,
    tangled_ends,
    unit_root,
    untangled,
    untangled_ends,
)
from symgrad.compiler.llvm.values import Reg
from symgrad.compiler.plan.actions import Launch
from symgrad.compiler.schedule.statements import Buffer
from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Node
from symgrad.ir.ops.fourier import dft, inverse_real_dft, real_dft, unit_roots

_GREATEST_UNROLLED = 4

_Column = Callable[[Reg | int], Planes]
"""From a position in one signal to its address."""


class _Signals(NamedTuple):
    """The columns of stacked matrices. With one plane, its rows are real and imaginary in turn."""

    planes: Sequence[Buffer]
    length: int

    def column(self, block: Block, run: Reg, column: Reg, length: Reg) -> _Column:
        width, pointers = block.variables["width"], [block.pointers[x] for x in self.planes]
        planes = Planes(*pointers) if len(pointers) == 2 else Planes.stacked(pointers[0], width)
        step = width * (2 // len(pointers))
        return lambda at: planes.at((run * length + at) * step + column)


class _Batch(NamedTuple):
    """All the signals of a node, with the roots of unity of the order of its longest."""

    runs: int
    width: int
    table: Buffer

    @staticmethod
    def of(node: Node, order: int) -> _Batch:
        *batch, _, width = node.out.shape
        return _Batch(math.prod(batch), width, Buffer((2, order), node.out.dtype))

    def spare(self, length: int) -> _Signals:
        return _Signals([Buffer((self.runs, length, 2, self.width), self.table.dtype)], length)

    def launch(
        self,
        name: str,
        emit: Callable[[Block, Reg, _Column, _Column, Planes], None],
        source: _Signals,
        target: _Signals,
        items: int,
        **sizes: int,
    ) -> Launch:
        """Runs `emit(block, item, source, target, roots)` for so many `items` of each signal."""

        def on_one(block: Block, run: Reg, position: Reg) -> None:
            width, read, written, order = map(block.variables.__getitem__, given)
            columns = (
                signals.column(block, run, position % width, length)
                for signals, length in ((source, read), (target, written))
            )
            roots = Planes.stacked(block.pointers[self.table], order)
            emit(block, position // width, next(columns), next(columns), roots)

        lengths = self.width, source.length, target.length, self.table.shape[1]
        given = dict(zip(("width", "read", "written", "order"), lengths, strict=True))
        reads, count = [*dict.fromkeys(source.planes), self.table], items * self.width
        return thread_each(name, on_one, reads, target.planes, self.runs, count, given | sizes)


def _roots(powers: Sequence[Buffer], out: Buffer, count: int, order: int) -> Launch:
    """Raises the root of unity to the powers in `powers[0]`, or by default to 0, 1, 2, ..."""

    def emit(block: Block, run: Reg, item: Reg) -> None:
        count, order = block.variables["count"], block.variables["order"]
        power = (block.pointers[powers[0]] + (run * count + item)).load() if powers else item
        root = unit_root(power.to(DType.float64), order.to(DType.float64), out.dtype)
        Planes.stacked(block.pointers[out] + 2 * run * count, count).at(item).store(root)

    runs = out.size // (2 * count)
    return thread_each("unit_roots", emit, powers, [out], runs, count, {"order": order})


def _unrolled_pass(
    batch: _Batch, source: _Signals, target: _Signals, radix: int, done: int, scale: float
) -> Launch:
    """A thread works one butterfly."""

    def emit(block: Block, item: Reg, inputs: _Column, outputs: _Column, roots: Planes) -> None:
        length, done, order = (block.variables[name] for name in ("read", "done", "order"))
        spacing, offset = length // radix, item % done
        group = item - offset
        results = butterfly([inputs(item + spacing * j).load() for j in range(radix)])
        for k, result in enumerate(results):
            turned = result * roots.at(k * group * (order // length)).load() if k else result
            outputs(group * radix + offset + k * done).store(turned.scaled(scale))

    items = source.length // radix
    return batch.launch(f"butterflies_of_{radix}", emit, source, target, items, done=done)


def _direct_pass(
    batch: _Batch, source: _Signals, target: _Signals, radix: int, done: int, scale: float
) -> Launch:
    """A thread sums one output, which costs `radix` multiplications."""

    def emit(block: Block, item: Reg, inputs: _Column, outputs: _Column, roots: Planes) -> None:
        builder, names = block.builder, ("read", "radix", "done", "order")
        length, radix, done, order = map(block.variables.__getitem__, names)
        spacing, k, group = length // radix, item // done % radix, item // (done * radix) * done
        start = group + item % done
        first = inputs(start).load()
        real, imag = builder.variable(first.real), builder.variable(first.imag)
        power = builder.variable(k)  # j * k, modulo the radix
        with builder.loop(1, radix) as j:
            root = roots.at(power.get() * (order // radix)).load()
            term = inputs(start + j * spacing).load() * root
            real.set(real.get() + term.real)
            imag.set(imag.get() + term.imag)
            following = power.get() + k
            power.set((following < radix).select(following, following - radix))
        result = Complex(real.get(), imag.get()) * roots.at(k * group * (order // length)).load()
        outputs(item).store(result.scaled(scale))

    return batch.launch("transforms", emit, source, target, source.length, radix=radix, done=done)


def _passes(batch: _Batch, source: _Signals, out: _Signals, scale: float) -> list[Launch]:
    launches, done = [], 1
    for radix in radices_of(out.length, _GREATEST_UNROLLED) or [1]:
        is_last = done * radix == out.length
        target = out if is_last else batch.spare(out.length)
        one_pass = _unrolled_pass if radix <= _GREATEST_UNROLLED else _direct_pass
        launches.append(one_pass(batch, source, target, radix, done, scale if is_last else 1))
        source, done = target, done * radix
    return launches


def _untangling(batch: _Batch, source: _Signals, target: _Signals, ends: float) -> Launch:
    """A thread works a bin and its mirror image. The half spectrum is the longer of the signals."""
    inverse = source.length > target.length

    def emit(block: Block, k: Reg, inputs: _Column, outputs: _Column, roots: Planes) -> None:
        half = block.variables["order"] >> 1

        def at_the_ends() -> None:
            if inverse:
                outputs(0).store(tangled_ends(inputs(0).load(), inputs(half).load(), ends))
                return
            first, last = untangled_ends(inputs(0).load(), ends)
            outputs(0).store(first)
            outputs(half).store(last)

        def between() -> None:
            given, twiddle = (inputs(k).load(), inputs(half - k).load()), roots.at(k).load()
            ahead, behind = untangled(*given, twiddle.turned(), inverse)
            outputs(k).store(ahead)
            outputs(half - k).store(behind)

        block.builder.branch(k.eq(0), at_the_ends, between)

    items = min(source.length, target.length) // 2 + 1
    return batch.launch("tangle" if inverse else "untangle", emit, source, target, items)


def _lower_transform(node: Node, operands: Sequence[Buffer], *outputs: Buffer) -> list[Launch]:
    # The length's factors decide the passes, so it cannot stay symbolic.
    order = int((node.out if node.op is inverse_real_dft else node.inputs[0]).shape[-2])
    batch, half, scale = _Batch.of(node, order), order // 2, node.attrs["scale"]
    table = _roots([], batch.table, order, order)
    if node.op is dft:
        return [table, *_passes(batch, _Signals(operands, order), _Signals(outputs, order), scale)]
    between, ends = batch.spare(half), node.attrs["ends"]
    if node.op is real_dft:
        passes = _passes(batch, _Signals(operands, half), between, scale / 2)
        return [table, *passes, _untangling(batch, between, _Signals(outputs, half + 1), ends)]
    tangling = _untangling(batch, _Signals(operands, half + 1), between, ends)
    return [table, tangling, *_passes(batch, between, _Signals(outputs, half), scale)]


def _lower_unit_roots(node: Node, operands: Sequence[Buffer], out: Buffer) -> list[Launch]:
    return [_roots(operands, out, node.out.shape[-1], node.attrs["order"])]


ROUTINES[dft] = ROUTINES[real_dft] = ROUTINES[inverse_real_dft] = _lower_transform
ROUTINES[unit_roots] = _lower_unit_roots

"""Fast Fourier transforms: a table of roots of unity, and then a launch per Stockham pass.

A pass splits each of `done` interleaved transforms into `radix` shorter ones. The last leaves the
result in order.
"""

from __future__ import annotations

from collections.abc import Sequence

from symgrad.compiler.cuda.block import Block
from symgrad.compiler.cuda.routines.base import ROUTINES, thread_each
from symgrad.compiler.llvm.phasors import (
    BUTTERFLY_RADICES,
    Complex,
    Planes,
    butterfly,
    radices_of,
    unit_root,
)
from symgrad.compiler.llvm.values import Reg
from symgrad.compiler.plan.actions import Launch
from symgrad.compiler.schedule.statements import Buffer
from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Node
from symgrad.ir.ops.fourier import dft, unit_roots


def _signal(block: Block, buffer: Buffer, run: Reg | int, length: Reg) -> Planes:
    return Planes.stacked(block.pointers[buffer] + 2 * run * length, length)


def _roots(powers: Sequence[Buffer], out: Buffer, count: int, order: int) -> Launch:
    """Raises the root of unity to the powers in `powers[0]`, or by default to 0, 1, 2, ..."""

    def emit(block: Block, run: Reg, item: Reg) -> None:
        count, order = block.variables["count"], block.variables["order"]
        power = (block.pointers[powers[0]] + (run * count + item)).load() if powers else item
        root = unit_root(power.to(DType.float64), order.to(DType.float64), out.dtype)
        _signal(block, out, run, count).at(item).store(root)

    runs = out.size // (2 * count)
    return thread_each("unit_roots", emit, powers, [out], runs, count, {"order": order})


def _unrolled_pass(source: Buffer, table: Buffer, target: Buffer, radix: int, done: int) -> Launch:
    """A thread works one butterfly."""

    def emit(block: Block, run: Reg, item: Reg) -> None:
        spacing, done = block.variables["count"], block.variables["done"]
        length, offset = spacing * radix, item % done
        group = item - offset
        inputs = _signal(block, source, run, length).at(item)
        outputs = _signal(block, target, run, length).at(group * radix + offset)
        roots = _signal(block, table, 0, length)
        results = butterfly([inputs.at(j * spacing).load() for j in range(radix)])
        for k, result in enumerate(results):
            outputs.at(k * done).store(result * roots.at(k * group).load() if k else result)

    runs, count = target.size // table.size, table.shape[-1] // radix
    name = f"butterflies_of_{radix}"
    return thread_each(name, emit, [source, table], [target], runs, count, {"done": done})


def _direct_pass(source: Buffer, table: Buffer, target: Buffer, radix: int, done: int) -> Launch:
    """A thread sums one output, which costs `radix` multiplications."""

    def emit(block: Block, run: Reg, item: Reg) -> None:
        builder = block.builder
        length, radix, done = (block.variables[name] for name in ("count", "radix", "done"))
        spacing, k, group = length // radix, item // done % radix, item // (done * radix) * done
        inputs = _signal(block, source, run, length).at(group + item % done)
        roots, first = _signal(block, table, 0, length), inputs.load()
        real, imag = builder.variable(first.real), builder.variable(first.imag)
        power = builder.variable(k)  # j * k, modulo the radix
        with builder.loop(1, radix) as j:
            term = inputs.at(j * spacing).load() * roots.at(power.get() * spacing).load()
            real.set(real.get() + term.real)
            imag.set(imag.get() + term.imag)
            following = power.get() + k
            power.set((following < radix).select(following, following - radix))
        result = Complex(real.get(), imag.get()) * roots.at(k * group).load()
        _signal(block, target, run, length).at(item).store(result)

    runs, sizes = target.size // table.size, {"radix": radix, "done": done}
    return thread_each("transforms", emit, [source, table], [target], runs, table.shape[-1], sizes)


def _lower_dft(node: Node, operands: Sequence[Buffer], out: Buffer) -> list[Launch]:
    (source,), done = operands, 1
    length = int(node.out.shape[-1])  # its factors decide the passes, so it cannot stay symbolic
    table = Buffer((2, length), out.dtype)
    launches = [_roots([], table, length, length)]
    for radix in radices_of(length) or [1]:
        target = out if done * radix == length else Buffer(out.shape, out.dtype)
        one_pass = _unrolled_pass if radix in BUTTERFLY_RADICES else _direct_pass
        launches.append(one_pass(source, table, target, radix, done))
        source, done = target, done * radix
    return launches


def _lower_unit_roots(node: Node, operands: Sequence[Buffer], out: Buffer) -> list[Launch]:
    return [_roots(operands, out, node.out.shape[-1], node.attrs["order"])]


ROUTINES[dft] = _lower_dft
ROUTINES[unit_roots] = _lower_unit_roots

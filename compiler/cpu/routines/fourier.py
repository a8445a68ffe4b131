"""Fast Fourier transforms, by the four-step algorithm.

The signal is read as a nearly square matrix. Its columns are transformed, it is *twisted*
(multiplied by twiddle factors, and transposed), and its columns are transformed again. So vectors
always run along a row, and the only tables are two short ones, which each call computes for itself.

Columns use the Stockham algorithm, which leaves the result in order.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from symgrad.compiler.cpu.packing import transposed
from symgrad.compiler.cpu.routines.base import ROUTINES, Lowered
from symgrad.compiler.cpu.routines.runs import vectors
from symgrad.compiler.llvm.builder import Builder, Module
from symgrad.compiler.llvm.phasors import (
    BUTTERFLY_RADICES,
    Complex,
    Planes,
    butterfly,
    radices_of,
    unit_root,
)
from symgrad.compiler.llvm.values import Pointer, Reg
from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Node
from symgrad.ir.ops.fourier import dft, unit_roots
from symgrad.runtime.native import Machine

_CACHE_LINE_BYTES = 64


def _peeled(count: Reg, lanes: int) -> Iterator[tuple[Reg, Reg]]:
    """As `vectors`, but whole vectors get code of their own, since masked stores can be slow."""
    builder, whole = count.builder, count & -lanes
    with builder.loop(0, whole, lanes) as offset:
        yield offset, builder.first_lanes(lanes, lanes)
    with builder.when(whole < count):
        yield whole, builder.first_lanes(count - whole, lanes)


class _Pass(NamedTuple):
    """One Stockham pass over `done` interleaved transforms of length `radix * groups`.

    It splits each into `radix` transforms of length `groups`.
    """

    radix: Reg
    groups: Reg
    done: Reg
    width: Reg
    roots: Planes
    source: Planes
    target: Planes

    @staticmethod
    def parameters(builder: Builder, dtype: DType) -> _Pass:
        radix, groups, done, width = map(builder.parameter, _Pass._fields[:4])
        planes = (Planes.parameters(builder, name, dtype) for name in _Pass._fields[4:])
        return _Pass(radix, groups, done, width, *planes)

    def twiddle(self, group: Reg, output: Reg | int) -> Complex:
        return self.roots.at(group * output * self.done).load()

    @property
    def run(self) -> Reg:
        """How many adjacent elements share their twiddles."""
        return self.done * self.width


@dataclass(frozen=True)
class Fourier:
    dtype: DType
    machine: Machine

    @property
    def _lanes(self) -> int:
        return self.machine.vector_bits // self.dtype.bits

    def symbol(self, routine: str) -> str:
        return f"fourier_{routine}_{self.dtype}"

    def library(self) -> Module:
        module = Module()
        self._define_table(module.function(self.symbol("table")))
        self._define_roots(module.function(self.symbol("roots")))
        self._define_twist(module.function(self.symbol("twist")))
        self._define_any_pass(module.function(self.symbol("pass")))
        for radix in BUTTERFLY_RADICES:
            self._define_unrolled_pass(module.function(self.symbol(f"pass{radix}")), radix)
        return module

    def _counting_from(self, first: Reg) -> Reg:
        return first.builder.vector(range(self._lanes), DType.float64) + first.to(DType.float64)

    def _define_table(self, builder: Builder) -> None:
        """Fills a table with all the roots of unity of one order."""
        order, out = builder.parameter("order"), Planes.parameters(builder, "out", self.dtype)
        for offset, live in _peeled(order, self._lanes):
            root = unit_root(self._counting_from(offset), order.to(DType.float64), self.dtype)
            out.at(offset).store(root, live)

    def _define_roots(self, builder: Builder) -> None:
        count, order = builder.parameter("count"), builder.parameter("order").to(DType.float64)
        powers = builder.pointer_parameter("powers", DType.int64)
        out = Planes.parameters(builder, "out", self.dtype)
        with vectors(builder, count, self._lanes) as (offset, live):
            power = (powers + offset).load(mask=live).to(DType.float64)
            out.at(offset).store(unit_root(power, order, self.dtype), live)

    def _define_twist(self, builder: Builder) -> None:
        rows, columns = builder.parameter("rows"), builder.parameter("columns")
        source, target = (Planes.parameters(builder, n, self.dtype) for n in ("source", "target"))
        lanes, order = self._lanes, (rows * columns).to(DType.float64)
        with vectors(builder, columns, lanes) as (left, live_columns):
            # Roots are dear, so a tile computes one row of them, and turns that for its others.
            powers = self._counting_from(left)
            turns = [unit_root(powers * row, order, self.dtype) for row in range(1, lanes)]
            for top, live_rows in _peeled(rows, lanes):
                root = unit_root(powers * top.to(DType.float64), order, self.dtype)
                tile = [
                    source.at((top + row).min(rows - 1) * columns + left).load(live_columns)
                    * factor
                    for row, factor in enumerate([root, *(root * turn for turn in turns)])
                ]
                parts = transposed([x.real for x in tile]), transposed([x.imag for x in tile])
                # Past the last column, each store is overwritten by the next.
                for line, value in reversed([*enumerate(map(Complex, *parts))]):
                    target.at((left + line).min(columns - 1) * rows + top).store(value, live_rows)

    def _define_unrolled_pass(self, builder: Builder, radix: int) -> None:
        step = _Pass.parameters(builder, self.dtype)
        run = step.run
        with builder.loop(0, step.groups) as group:
            sources = [step.source.at((group + j * step.groups) * run) for j in range(radix)]
            targets = [step.target.at((group * radix + k) * run) for k in range(radix)]
            twiddles = [step.twiddle(group, k) for k in range(1, radix)]
            for offset, live in _peeled(run, self._lanes):
                first, *others = butterfly([source.at(offset).load(live) for source in sources])
                results = [first, *(x * w for x, w in zip(others, twiddles, strict=True))]
                for target, result in zip(targets, results, strict=True):
                    target.at(offset).store(result, live)

    def _define_any_pass(self, builder: Builder) -> None:
        """Sums each output directly, so an element costs `radix` multiplications."""
        step = _Pass.parameters(builder, self.dtype)
        run, spacing = step.run, step.groups * step.done
        with (
            builder.loop(0, step.groups) as group,
            vectors(builder, run, self._lanes) as (offset, live),
            builder.loop(0, step.radix) as k,
        ):
            source = step.source.at(group * run + offset)
            first = source.load(live)
            real, imag = builder.variable(first.real), builder.variable(first.imag)
            power = builder.variable(k)  # j * k, modulo the radix
            with builder.loop(1, step.radix) as j:
                root = step.roots.at(power.get() * spacing).load()
                term = source.at(j * step.groups * run).load(live) * root
                real.set(real.get() + term.real)
                imag.set(imag.get() + term.imag)
                following = power.get() + k
                power.set((following < step.radix).select(following, following - step.radix))
            result = Complex(real.get(), imag.get()) * step.twiddle(group, k)
            step.target.at((group * step.radix + k) * run + offset).store(result, live)


def _halves(length: int) -> tuple[list[int], list[int]]:
    """Splits the radices of `length` between two transforms of nearly equal length."""
    halves: tuple[list[int], list[int]] = [], []
    for radix in radices_of(length):
        min(halves, key=math.prod).append(radix)
    return halves


def _lower_dft(node: Node, machine: Machine) -> Lowered:
    length, dtype = node.out.shape[-1], node.out.dtype
    fourier, (first, second) = Fourier(dtype, machine), _halves(length)
    rows, columns = math.prod(first), math.prod(second)
    steps = len(first) + 1 + len(second)
    # Planes a power of two apart would compete for the same sets of the cache.
    pitch = length + 9 * _CACHE_LINE_BYTES // dtype.itemsize

    def emit(operands: Sequence[Pointer], out: Pointer, workspace: Pointer) -> None:
        call, spare = out.builder.call, workspace.to(dtype)
        roots = Planes.stacked(spare + 4 * pitch, max(rows, columns))
        between = (Planes.stacked(spare + at % 2 * 2 * pitch, pitch) for at in range(steps - 1))
        places = Planes.stacked(operands[0], length), *between, Planes.stacked(out, length)
        moves = itertools.pairwise(places)

        def transform_columns(radices: Sequence[int], height: int) -> None:
            done = 1
            for radix, (source, target) in zip(radices, moves, strict=False):
                symbol = fourier.symbol(f"pass{radix}" if radix in BUTTERFLY_RADICES else "pass")
                sizes = radix, height // (done * radix), done, length // height
                call(symbol, *sizes, *roots, *source, *target)
                done *= radix

        call(fourier.symbol("table"), rows, *roots)
        transform_columns(first, rows)
        source, target = next(moves)
        call(fourier.symbol("twist"), rows, columns, *source, *target)
        if columns != rows:
            call(fourier.symbol("table"), columns, *roots)
        transform_columns(second, columns)

    return Lowered(emit, [fourier], 2 * (2 * pitch + max(rows, columns)) * dtype.itemsize)


def _lower_unit_roots(node: Node, machine: Machine) -> Lowered:
    fourier = Fourier(node.out.dtype, machine)

    def emit(
        operands: Sequence[Pointer], out: Pointer, workspace: Pointer, count: Reg, order: Reg
    ) -> None:
        planes = Planes.stacked(out, count)
        out.builder.call(fourier.symbol("roots"), count, order, *operands, *planes)

    return Lowered(emit, [fourier], sizes=(node.out.shape[-1], node.attrs["order"]))


ROUTINES[dft] = _lower_dft
ROUTINES[unit_roots] = _lower_unit_roots

"""Fast Fourier transforms, as calls of the steps in `fourier_strips.py`.

Vectors always run across signals: across the columns of a matrix, or across a batch of rows, which
are transposed on their way in and out. A long or lone signal takes the four-step algorithm. It is
read as a nearly square matrix, whose columns are transformed, *twisted* (multiplied by twiddle
factors, and transposed), and transformed again.

A real signal is transformed as a complex one of half its length, and then *untangled*. Twiddles are
constants of the code, which is why each length gets a small library of its own.
"""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from symgrad.compiler.cpu.routines.base import ROUTINES, Library, Lowered
from symgrad.compiler.cpu.routines.fourier_strips import Pass, Strips, point
from symgrad.compiler.cpu.routines.runs import vectors
from symgrad.compiler.cpu.routines.threads import parallel_for
from symgrad.compiler.llvm.builder import Builder, Module
from symgrad.compiler.llvm.phasors import (
    Planes,
    radices_of,
    tangled_ends,
    unit_root,
    untangled_ends,
)
from symgrad.compiler.llvm.values import SCALAR, Pointer, Reg
from symgrad.ir.dtypes import Array, DType, as_dtype, as_pairs
from symgrad.ir.graph import Node
from symgrad.ir.op import Op
from symgrad.ir.ops.fourier import LONGEST_COLUMN, dft, inverse_real_dft, real_dft, unit_roots
from symgrad.ir.ops.length_arithmetic import surely_equal
from symgrad.ir.sizes import ceil_div, typical
from symgrad.runtime.cache import digest
from symgrad.runtime.native import Machine

_GREATEST_EVEN_RADIX = 8
_LARGEST_TABLE = 4096  # twiddles; more are each a product of two from shorter tables
_STRIP_OVERHEAD = 32  # its calls, in passes over one point
_WORK_PER_POINT = 24  # in the multiply-adds of a matmul, which decide whether threads are woken
_STAGGER_BYTES = 9 * 64  # arrays a power of two apart would compete for the same sets of the cache

_Layout = Literal["rows", "columns"]


def _roots(powers: Any, order: int) -> Array:
    """`exp(-2 pi i powers / order)`. Quarter turns are taken off exactly."""
    quarters = (8 * np.asarray(powers) + order) // (2 * order)
    angles = (4 * powers - quarters * order) * (math.pi / 2 / order)
    roots: Array = np.exp(-1j * angles) * np.array([1, -1j, -1, 1j])[quarters % 4]
    return roots


def _strip_cost(points: int) -> int:
    return points * (len(radices_of(points, _GREATEST_EVEN_RADIX)) + 2) + _STRIP_OVERHEAD


@functools.lru_cache(256)
def _best_matrix(points: int, lanes: int) -> tuple[int, int]:
    """The cost of the four-step algorithm, and the number of rows that it should take."""

    def cost(rows: int) -> int:
        columns = points // rows
        first = ceil_div(columns, lanes) * (_strip_cost(rows) + rows)
        return first + ceil_div(rows, lanes) * _strip_cost(columns)

    small = [n for n in range(1, math.isqrt(points) + 1) if points % n == 0]
    # A lopsided matrix may save a pass, but its long strips would leave the cache.
    square = [n for n in small if 4 * n >= small[-1]]
    return min((cost(rows), rows) for n in square for rows in (n, points // n))


class _Signals(NamedTuple):
    """The signals of one strip or band, in memory. They have one plane if they are real."""

    planes: Sequence[Pointer]
    layout: _Layout
    stride: Reg | int
    points: int


@dataclass(frozen=True)
class Transform:
    """The library of one routine at one length."""

    op: Op
    points: int
    """The length of the complex transform, which is half that of a real signal."""
    scale: float
    ends: float
    layout: _Layout
    height: int
    """For the four-step algorithm, the number of rows of its matrix. Otherwise 0."""
    strips: Strips

    @property
    def symbol(self) -> str:
        variant = digest(repr((self.scale, self.ends, self.layout, self.height)))[:12]
        return self.strips.symbol(f"{self.op.name}_{self.points}_{variant}")

    @property
    def libraries(self) -> list[Library]:
        radices = {radix for points in self._lengths for radix in self._radices(points)}
        return [self, self.strips, *map(self._pass, sorted(radices))]

    @property
    def workspace_bytes(self) -> int:
        """A band's strips, and for a real signal that is read as a matrix, two planes."""
        planes = 2 * self._staggered(self.points) if self.height and self.op is not dft else 0
        return (self._band_size + planes) * self._dtype.itemsize

    @property
    def _dtype(self) -> DType:
        return self.strips.dtype

    @property
    def _lengths(self) -> tuple[int, ...]:
        return (self.height, self.points // self.height) if self.height else (self.points,)

    @property
    def _strip_size(self) -> int:
        lanes = self.strips.lanes
        return self._staggered((max(self._lengths) + 1 + lanes) * 2 * lanes)

    @property
    def _band_size(self) -> int:
        """Each strip is followed by another, and the passes alternate between the two."""
        return self.strips.band // self.strips.lanes * 2 * self._strip_size

    @property
    def _plane_lengths(self) -> tuple[list[int], list[int]]:
        """Those of each operand, and of each result."""
        if self.op is dft:
            return [self.points] * 2, [self.points] * 2
        samples, bins = [2 * self.points], [self.points + 1] * 2
        return (samples, bins) if self.op is real_dft else (bins, samples)

    @property
    def _factor(self) -> float:
        """What the last store multiplies by. Untangling doubles."""
        return self.scale / 2 if self.op is real_dft else self.scale

    def _staggered(self, count: int) -> int:
        return ceil_div(count, 64) * 64 + _STAGGER_BYTES // self._dtype.itemsize

    def _radices(self, points: int) -> list[int]:
        """The greatest comes last, where there are no twiddles, but even ones follow odd ones.

        Then no twiddle reaches the middle bin, which stays exactly real for a real signal.
        """
        return sorted(radices_of(points, _GREATEST_EVEN_RADIX), key=lambda x: (x % 2 == 0, x))

    def _pass(self, radix: int) -> Pass:
        return Pass(radix, self._dtype, self.strips.machine)

    def library(self) -> Module:
        builder = Module().function(self.symbol)
        status = builder.pointer_parameter("status", DType.int32)
        scratch = builder.pointer_parameter("scratch", self._dtype)
        runs, width = builder.parameter("runs"), builder.parameter("width")
        lengths = [length for side in self._plane_lengths for length in side]
        planes = [
            builder.pointer_parameter(f"plane{at}", self._dtype) for at in range(len(lengths))
        ]
        count = len(self._plane_lengths[0])
        lanes = self.strips.band if self.layout == "columns" else self.strips.lanes

        def side_by_side(scratch: Pointer, live: Reg, firsts: list[Pointer], width: Reg) -> None:
            source, target = (
                _Signals(side, self.layout, width if self.layout == "columns" else length, length)
                for side, length in ((firsts[:count], lengths[0]), (firsts[count:], lengths[-1]))
            )
            self._transform_strips(scratch, live.min(lanes), source, target)

        def of_columns(task: Reg, scratch: Pointer, width: Reg, *planes: Pointer) -> None:
            bands = (width + (lanes - 1)) // lanes
            run, left = task // bands, task % bands * lanes
            firsts = [x + (run * width * n + left) for x, n in zip(planes, lengths, strict=True)]
            side_by_side(scratch, width - left, firsts, width)

        if self.layout == "columns":
            tasks = runs * ((width + (lanes - 1)) // lanes)
            work = runs * width * (self.points * _WORK_PER_POINT)
            name = f"{self.symbol}_band"
            parallel_for(name, status, scratch, tasks, work, [width, *planes], of_columns)
            return builder.module
        with builder.loop(0, runs, 1 if self.height else lanes) as run:
            firsts = [plane + run * n for plane, n in zip(planes, lengths, strict=True)]
            if self.height:
                self._transform_row(status, scratch, firsts[:count], firsts[count:])
            else:
                side_by_side(scratch, runs - run, firsts, width)
        return builder.module

    def _table(self, builder: Builder, values: Array, dtype: DType | None = None) -> Pointer:
        """A constant array. Complex numbers are interleaved."""
        array = np.ascontiguousarray(as_pairs(values), (dtype or self._dtype).numpy)
        data = array.tobytes()
        name, text = f"@{self.symbol}_{digest(data)[:16]}", "\\" + data.hex("\\")
        definition = f'{name} = private constant [{len(data)} x i8] c"{text}", align 64'
        if definition not in builder.module.globals:
            builder.module.globals.append(definition)
        return Pointer(builder, as_dtype(array.dtype), name)

    def _call(self, builder: Builder, step: str, *arguments: Reg | Pointer | int) -> None:
        builder.call(self.strips.symbol(step), *arguments)

    def _move(self, verb: str, strip: Pointer, live: Reg, signals: _Signals, *scale: Reg) -> None:
        lanes = self.strips.lanes
        spacing = [2 * self._strip_size] if signals.layout == "columns" else []
        for at, plane in enumerate(signals.planes):
            sizes = signals.points, live, lanes * len(signals.planes), signals.stride
            step = f"{verb}_{signals.layout}"
            self._call(strip.builder, step, *sizes, strip + at * lanes, plane, *spacing, *scale)

    def _store(self, strip: Pointer, live: Reg, signals: _Signals, scale: float) -> None:
        self._move("store", strip, live, signals, strip.builder.constant(scale, self._dtype))

    @contextlib.contextmanager
    def _each_strip(self, scratch: Pointer, live: Reg) -> Iterator[tuple[Reg, Pointer]]:
        """A loop over a band, which gives each strip's first column and its scratch space."""
        lanes = self.strips.lanes
        with scratch.builder.loop(0, live, lanes) as left:
            yield left, scratch + left // lanes * (2 * self._strip_size)

    def _result(self, scratch: Pointer, points: int) -> Pointer:
        """The strip in which the passes leave their result."""
        return scratch + len(self._radices(points)) % 2 * self._strip_size

    def _run_passes(self, scratch: Pointer, points: int) -> Pointer:
        """Transforms the first strip of the scratch space, and gives the strip with the result."""
        source, target, done = scratch, scratch + self._strip_size, 1
        for radix in self._radices(points):
            groups = points // (done * radix)
            twiddles = _roots(np.outer(range(groups), range(1, radix)), groups * radix)
            table = self._table(scratch.builder, twiddles)
            scratch.builder.call(self._pass(radix).symbol, groups, done, table, source, target)
            source, target, done = target, source, done * radix
        return source

    def _untangling(self, bins: Any) -> Array:
        """The twiddles that `untangled` takes."""
        return -1j * _roots(bins, 2 * self.points)

    def _transform_strips(
        self, scratch: Pointer, live: Reg, source: _Signals, target: _Signals
    ) -> None:
        def untangle(step: str, strip: Pointer) -> None:
            ends = [point(strip, at, lanes) for at in (0, self.points)]
            self._fix_ends(ends, ends, lanes)
            table = self._table(strip.builder, self._untangling(np.arange(self.points // 2 + 1)))
            self._call(strip.builder, step, self.points, strip, table)

        lanes = self.strips.lanes
        self._move("load", scratch, live, source)
        with self._each_strip(scratch, live) as (_, own):
            if self.op is inverse_real_dft:
                untangle("tangle_strip", own)
            strip = self._run_passes(own, self.points)
            if self.op is real_dft:
                untangle("untangle_strip", strip)
        self._store(self._result(scratch, self.points), live, target, self._factor)

    def _fix_ends(self, source: Sequence[Planes], target: Sequence[Planes], lanes: int) -> None:
        """The first and the last bin of a half spectrum, which share one point of a transform."""
        if self.op is inverse_real_dft:
            target[0].store(tangled_ends(source[0].load(lanes), source[1].load(lanes), self.ends))
            return
        for end, value in zip(
            target, untangled_ends(source[0].load(lanes), self.ends), strict=True
        ):
            end.store(value)

    def _transform_row(
        self, status: Pointer, scratch: Pointer, source: list[Pointer], target: list[Pointer]
    ) -> None:
        builder, points = scratch.builder, self.points
        spare = Planes.stacked(scratch + self._band_size, self._staggered(points))
        if self.op is dft:
            self._four_steps(status, scratch, Planes(*source), Planes(*target))
        elif self.op is real_dft:
            self._call(builder, "unzip", points, *source, *spare)
            self._four_steps(status, scratch, spare, Planes(*target))
            self._untangle_row("untangle_row", Planes(*target), Planes(*target))
        else:
            halves = Planes.stacked(target[0], points)
            self._untangle_row("tangle_row", Planes(*source), halves)
            self._four_steps(status, scratch, halves, spare)
            self._call(builder, "zip", points, *target, *spare)

    def _untangle_row(self, step: str, source: Planes, target: Planes) -> None:
        builder, half, count = source.real.builder, self.points, self.points // 2
        self._fix_ends([source, source.at(half)], [target, target.at(half)], SCALAR)
        block = min(count + 1, max(_LARGEST_TABLE, math.isqrt(count)))
        twiddles = self._untangling(np.arange(block) + 1)
        table = Planes.stacked(self._table(builder, as_pairs(twiddles).T), block)
        turns = self._table(builder, _roots(np.arange(0, count + 1, block), 2 * half))
        with builder.loop(0, ceil_div(count, block)) as at:
            sizes = half, at * block + 1, (count - at * block).min(block)
            self._call(builder, step, *sizes, *source, *target, *table, *point(turns, at, 1))

    def _four_steps(
        self, status: Pointer, scratch: Pointer, source: Planes, target: Planes
    ) -> None:
        (rows, columns), band = self._lengths, self.strips.band

        def first(left: Reg, scratch: Pointer, source: Planes, target: Planes) -> None:
            live = (columns - left).min(band)
            self._move("load", scratch, live, _Signals(source.at(left), "columns", columns, rows))
            with self._each_strip(scratch, live) as (offset, own):
                self._twist(strip := self._run_passes(own, rows), left + offset)
                written = _Signals(target.at((left + offset) * rows), "rows", rows, rows)
                self._store(strip, (live - offset).min(self.strips.lanes), written, 1)

        def second(left: Reg, scratch: Pointer, source: Planes, target: Planes) -> None:
            live = (rows - left).min(band)
            signals = _Signals(target.at(left), "columns", rows, columns)
            self._move("load", scratch, live, signals)
            with self._each_strip(scratch, live) as (_, own):
                self._run_passes(own, columns)
            self._store(self._result(scratch, columns), live, signals, self._factor)

        def each_band(step: Callable[[Reg, Pointer, Planes, Planes], None], width: int) -> None:
            def task(number: Reg, scratch: Pointer, *planes: Pointer) -> None:
                step(number * band, scratch, Planes(*planes[:2]), Planes(*planes[2:]))

            name, constant = f"{self.symbol}_{step.__name__}", scratch.builder.constant
            tasks, work = constant(ceil_div(width, band)), constant(self.points * _WORK_PER_POINT)
            parallel_for(name, status, scratch, tasks, work, [*source, *target], task)

        each_band(first, columns)
        each_band(second, rows)

    def _twist(self, strip: Pointer, left: Reg) -> None:
        """Multiplies the matrix's columns from `left` on by `root ** (row * column)`."""
        builder, (rows, columns), lanes = strip.builder, self._lengths, self.strips.lanes
        is_whole = self.points <= _LARGEST_TABLE
        listed = np.arange(ceil_div(columns, lanes) * lanes if is_whole else lanes)
        roots = _roots(listed.reshape(-1, 1, lanes) * np.arange(rows)[:, None], self.points)
        table = self._table(builder, as_pairs(roots).swapaxes(-1, -2))
        self._call(builder, "twist", rows, strip, table + left * (2 * rows) if is_whole else table)
        if not is_whole:
            low = self.points.bit_length() // 2
            powers = np.arange(1 << low), np.arange(0, self.points, 1 << low)
            tables = (self._table(builder, _roots(x, self.points), DType.float64) for x in powers)
            self._call(builder, "turn", rows, left, low, strip, *tables)


def _lower_transform(node: Node, machine: Machine) -> Lowered:
    *batch, length, width = (node.out if node.op is inverse_real_dft else node.inputs[0]).shape
    points, strips = int(length) // (1 if node.op is dft else 2), Strips(node.out.dtype, machine)
    layout: _Layout = "rows" if surely_equal(width, 1) else "columns"
    height, runs = 0, typical(math.prod(batch))
    if layout == "rows":
        cost, rows = _best_matrix(points, strips.lanes)
        side_by_side = ceil_div(runs, strips.lanes) * _strip_cost(points)
        height = rows if points > LONGEST_COLUMN or runs * cost < side_by_side else 0
    scale, ends = node.attrs["scale"], node.attrs.get("ends", 1.0)
    transform = Transform(node.op, points, scale, ends, layout, height, strips)

    def emit(operands: Sequence[Pointer], *rest: Any) -> None:
        *outputs, workspace, status, runs, width = rest
        status.builder.call(transform.symbol, status, workspace, runs, width, *operands, *outputs)

    needs = transform.libraries, transform.workspace_bytes, (width,)
    side_by_side = strips.lanes if layout == "rows" and not height else 1
    return Lowered(emit, *needs, is_parallel=True, takes_batch=True, runs_at_once=side_by_side)


@dataclass(frozen=True)
class UnitRoots:
    strips: Strips

    @property
    def symbol(self) -> str:
        return self.strips.symbol("roots")

    def library(self) -> Module:
        builder, dtype = Module().function(self.symbol), self.strips.dtype
        count, order = builder.parameter("count"), builder.parameter("order").to(DType.float64)
        powers = builder.pointer_parameter("powers", DType.int64)
        out = Planes.parameters(builder, "out", dtype)
        with vectors(builder, count, self.strips.lanes) as (offset, live):
            power = (powers + offset).load(mask=live).to(DType.float64)
            out.at(offset).store(unit_root(power, order, dtype), live)
        return builder.module


def _lower_unit_roots(node: Node, machine: Machine) -> Lowered:
    roots = UnitRoots(Strips(node.out.dtype, machine))

    def emit(
        operands: Sequence[Pointer], out: Pointer, workspace: Pointer, count: Reg, order: Reg
    ) -> None:
        out.builder.call(roots.symbol, count, order, *operands, *Planes.stacked(out, count))

    return Lowered(emit, [roots], sizes=(node.out.shape[-1], node.attrs["order"]))


ROUTINES[dft] = ROUTINES[real_dft] = ROUTINES[inverse_real_dft] = _lower_transform
ROUTINES[unit_roots] = _lower_unit_roots

"""The steps of an FFT on a *strip*: as many signals as a vector has lanes, side by side.

Each point of a strip is a vector of real parts and then one of imaginary parts. So butterflies need
no shuffle and no mask, and their twiddles are scalars. A real signal is a vector for each sample,
which is also the strip of the complex signal that pairs its samples.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from symgrad.compiler.cpu.packing import transposed
from symgrad.compiler.cpu.routines.runs import each_vector
from symgrad.compiler.llvm.builder import Builder, Module
from symgrad.compiler.llvm.phasors import Complex, Planes, butterfly, untangled
from symgrad.compiler.llvm.values import Pointer, Reg
from symgrad.ir.dtypes import DType
from symgrad.runtime.native import Machine

_GREATEST_DOUBLED = 16  # up to this radix, butterflies that need no twiddles get their own code
_LINE_BYTES = 64


def point(strip: Pointer, at: Reg | int, lanes: int) -> Planes:
    return Planes.stacked(strip + at * (2 * lanes), lanes)


@dataclass(frozen=True)
class Pass:
    """A Stockham pass: it splits each of `done` interleaved transforms into `radix` shorter ones.

    Those have the length `groups`. The last pass leaves the result in order.
    """

    radix: int
    dtype: DType
    machine: Machine

    @property
    def symbol(self) -> str:
        return f"fourier_pass{self.radix}_{self.dtype}"

    def library(self) -> Module:
        builder, radix = Module().function(self.symbol), self.radix
        lanes = self.machine.vector_bits // self.dtype.bits
        groups, done = builder.parameter("groups"), builder.parameter("done")
        table, source, target = (
            builder.pointer_parameter(name, self.dtype) for name in ("table", "source", "target")
        )
        step = 2 * lanes
        run, spacing = done * step, groups * done * step

        def butterflies(group: Reg | int, twiddles: Pointer | None) -> None:
            inputs, outputs = source + run * group, target + run * (group * radix)
            with builder.loop(0, run, step) as offset:
                first, written = inputs + offset, outputs + offset
                points = (Planes.stacked(first + spacing * j, lanes) for j in range(radix))
                for k, result in enumerate(butterfly([at.load(lanes) for at in points])):
                    if k and twiddles is not None:
                        result *= point(twiddles, k - 1, 1).load().splat(lanes)
                    Planes.stacked(written + run * k, lanes).store(result)

        if is_doubled := radix <= _GREATEST_DOUBLED:
            butterflies(0, None)
        with builder.loop(int(is_doubled), groups) as group:
            butterflies(group, table + group * (2 * (radix - 1)))
        return builder.module


@dataclass(frozen=True)
class Strips:
    """Everything but the passes.

    A *move* goes between one plane of a strip, whose vectors are `pitch` apart, and as many signals
    in memory as there are `live` lanes. Those are columns or rows of a matrix with rows `stride`
    apart. Columns move a `band` at a time, to or from strips that are `spacing` apart. A store
    multiplies by `scale`.
    """

    dtype: DType
    machine: Machine

    @property
    def lanes(self) -> int:
        return self.machine.vector_bits // self.dtype.bits

    @property
    def band(self) -> int:
        """The columns in a cache line. A tall matrix's lines do not last from strip to strip."""
        return max(self.lanes, _LINE_BYTES // self.dtype.itemsize)

    def symbol(self, routine: str) -> str:
        return f"fourier_{routine}_{self.dtype}"

    def library(self) -> Module:
        module = Module()
        definitions = {
            "load_columns": self._load_columns,
            "store_columns": self._store_columns,
            "load_rows": self._load_rows,
            "store_rows": self._store_rows,
            "twist": self._twist,
            "turn": self._turn,
            "unzip": self._unzip,
            "zip": self._zip,
        }
        for name, inverse in ("untangle", False), ("tangle", True):
            definitions[f"{name}_strip"] = functools.partial(self._untangle_strip, inverse=inverse)
            definitions[f"{name}_row"] = functools.partial(self._untangle_row, inverse=inverse)
        for name, define in definitions.items():
            define(module.function(self.symbol(name)))
        return module

    def _pointers(self, builder: Builder, *names: str) -> Iterator[Pointer]:
        return (builder.pointer_parameter(name, self.dtype) for name in names)

    def _move(self, builder: Builder) -> tuple[Reg, Reg, Reg, Reg, Pointer, Pointer]:
        points, live, pitch, stride = map(builder.parameter, ("points", "live", "pitch", "stride"))
        strip, memory = self._pointers(builder, "strip", "memory")
        return points, live, pitch, stride, strip, memory

    def _load_columns(self, builder: Builder) -> None:
        (points, live, pitch, stride, strip, memory), lanes = self._move(builder), self.lanes
        spacing = builder.parameter("spacing")

        def copy(lefts: Sequence[Reg | int], mask: Reg | None = None) -> None:
            places = [(memory + left, strip + spacing * (left // lanes)) for left in lefts]
            with builder.loop(0, points) as at:
                for source, target in places:
                    (target + at * pitch).store((source + at * stride).load(lanes, mask))

        def ragged() -> None:
            with builder.loop(0, live, lanes) as left:
                copy([left], builder.first_lanes(live - left, lanes))

        builder.branch(live < self.band, ragged, lambda: copy(range(0, self.band, lanes)))

    def _store_columns(self, builder: Builder) -> None:
        (points, live, pitch, stride, strip, memory), lanes = self._move(builder), self.lanes
        spacing, scale = builder.parameter("spacing"), builder.parameter("scale", self.dtype)

        def copy(lefts: Sequence[Reg | int], count: int) -> None:
            places = [(strip + (spacing * (x // lanes) + x % lanes), memory + x) for x in lefts]
            factor = scale.splat(count)
            with builder.loop(0, points) as at:
                for source, target in places:
                    (target + at * stride).store((source + at * pitch).load(count) * factor)

        builder.branch(
            live < self.band,
            lambda: each_vector(live, lanes, lambda left, count: copy([left], count)),
            lambda: copy(range(0, self.band, lanes), lanes),
        )

    def _rows(self, memory: Pointer, live: Reg, stride: Reg) -> list[Pointer]:
        """The last live row stands in for those beyond it."""
        return [memory + (live - 1).min(lane) * stride for lane in range(self.lanes)]

    def _load_rows(self, builder: Builder) -> None:
        """It fills the strip up to a multiple of the lanes."""
        (points, live, pitch, stride, strip, memory), lanes = self._move(builder), self.lanes
        rows, whole = self._rows(memory, live, stride), points & -lanes

        def copy(left: Reg, mask: Reg | None) -> None:
            first = strip + left * pitch
            for at, vector in enumerate(transposed([(x + left).load(lanes, mask) for x in rows])):
                (first + pitch * at).store(vector)

        with builder.loop(0, whole, lanes) as left:
            copy(left, None)
        with builder.when(whole < points):
            copy(whole, builder.first_lanes(points - whole, lanes))

    def _store_rows(self, builder: Builder) -> None:
        (points, live, pitch, stride, strip, memory), lanes = self._move(builder), self.lanes
        scale = builder.parameter("scale", self.dtype)
        rows, whole, factor = self._rows(memory, live, stride), points & -lanes, scale.splat(lanes)
        with builder.loop(0, whole, lanes) as left:
            first = strip + left * pitch
            tile = transposed([(first + pitch * at).load(lanes) * factor for at in range(lanes)])
            # Past the last live row, each store is overwritten by the next.
            for row, vector in reversed([*zip(rows, tile, strict=True)]):
                (row + left).store(vector)
        with builder.loop(whole, points) as at, builder.loop(0, live) as lane:
            (memory + (lane * stride + at)).store((strip + (at * pitch + lane)).load() * scale)

    def _twist(self, builder: Builder) -> None:
        """Multiplies a strip by another."""
        points, lanes = builder.parameter("points"), self.lanes
        strip, factors = self._pointers(builder, "strip", "factors")
        with builder.loop(0, points) as at:
            place = point(strip, at, lanes)
            place.store(place.load(lanes) * point(factors, at, lanes).load(lanes))

    def _turn(self, builder: Builder) -> None:
        """Multiplies each point by a root to the power `point * step`.

        The tables, in float64, hold the powers for an exponent's `low` bits and for its others.
        """
        points, step, low = map(builder.parameter, ("points", "step", "low"))
        (strip,), lanes = self._pointers(builder, "strip"), self.lanes
        fine, coarse = (builder.pointer_parameter(x, DType.float64) for x in ("fine", "coarse"))
        mask = (builder.constant(1) << low) - 1
        with builder.loop(0, points) as at:
            power, place = at * step, point(strip, at, lanes)
            root = point(fine, power & mask, 1).load() * point(coarse, power >> low, 1).load()
            factor = Complex(root.real.to(self.dtype), root.imag.to(self.dtype))
            place.store(place.load(lanes) * factor.splat(lanes))

    def _unzip(self, builder: Builder) -> None:
        count, (pairs,) = builder.parameter("count"), self._pointers(builder, "pairs")
        planes = Planes.parameters(builder, "planes", self.dtype)

        def copy(at: Reg, lanes: int) -> None:
            a, b = (pairs + at * 2).load(lanes), (pairs + (at * 2 + max(lanes, 1))).load(lanes)
            if lanes:
                a, b = (a.shuffle(range(first, 2 * lanes, 2), b) for first in (0, 1))
            planes.at(at).store(Complex(a, b))

        each_vector(count, self.lanes, copy)

    def _zip(self, builder: Builder) -> None:
        count, (pairs,) = builder.parameter("count"), self._pointers(builder, "pairs")
        planes = Planes.parameters(builder, "planes", self.dtype)

        def copy(at: Reg, lanes: int) -> None:
            value = planes.at(at).load(lanes)
            if lanes:
                picks = [lane + side for lane in range(lanes) for side in (0, lanes)]
                (pairs + at * 2).store(value.real.shuffle(picks, value.imag))
            else:
                point(pairs, at, 1).store(value)

        each_vector(count, self.lanes, copy)

    def _untangle_strip(self, builder: Builder, inverse: bool) -> None:
        """`untangled` in place, for all but the ends of a spectrum of `half + 1` bins."""
        half, lanes = builder.parameter("half"), self.lanes
        strip, table = self._pointers(builder, "strip", "table")
        with builder.loop(1, (half >> 1) + 1) as k:
            places = point(strip, k, lanes), point(strip, half - k, lanes)
            twiddle = point(table, k, 1).load().splat(lanes)
            results = untangled(places[0].load(lanes), places[1].load(lanes), twiddle, inverse)
            for place, result in zip(places, results, strict=True):
                place.store(result)

    def _untangle_row(self, builder: Builder, inverse: bool) -> None:
        """Likewise for `count` bins of one signal from the `first` on, and their mirror images.

        The twiddle of each is the table's entry for its offset, times the number at `turn`.
        """
        half, first, count = map(builder.parameter, ("half", "first", "count"))
        names = "source", "target", "table", "turn"
        source, target, table, turn = (Planes.parameters(builder, x, self.dtype) for x in names)

        def flipped(value: Complex, lanes: int) -> Complex:
            picks = range(lanes)[::-1]
            return Complex(value.real.shuffle(picks), value.imag.shuffle(picks)) if lanes else value

        def both(offset: Reg, lanes: int) -> None:
            k, twiddle = first + offset, table.at(offset).load(lanes) * turn.load().splat(lanes)
            mirror = half - k - (max(lanes, 1) - 1)
            given = source.at(k).load(lanes), flipped(source.at(mirror).load(lanes), lanes)
            ahead, behind = untangled(*given, twiddle, inverse)
            target.at(k).store(ahead)
            target.at(mirror).store(flipped(behind, lanes))

        each_vector(count, self.lanes, both)

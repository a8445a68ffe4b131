"""The implicit QR iteration on a symmetric tridiagonal matrix, or on an upper bidiagonal one.

It logs its rotations. When the log is full, threads replay it on strips of the bases' columns,
which stay in the cache. A rotation passes one of its rows to the next in registers.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from symgrad.compiler.cpu.routines.matrices import pieces
from symgrad.compiler.cpu.routines.threads import parallel_for
from symgrad.compiler.llvm.builder import Module
from symgrad.compiler.llvm.linalg.rotations import Rotation, givens
from symgrad.compiler.llvm.linalg.scaling import epsilon
from symgrad.compiler.llvm.linalg.spectra import significance
from symgrad.compiler.llvm.values import Pointer, Reg
from symgrad.ir.dtypes import DType
from symgrad.runtime.native import Machine

STRIP_VECTORS = 4
"""Enough to hide the latency of one rotation."""
_LOGGED_SWEEPS = 32  # of full length
_USUAL_SWEEPS, _MOST_SWEEPS = 10, 40  # for each value
_BIDIAGONAL_ULPS = 6  # a sweep's own rounding leaves a few in an off-diagonal element
_RECORD = 4  # a cosine and a sine for each side


def log_size(size: Any) -> Any:
    """In elements. A sweep's header takes one record, and holds three 32-bit integers."""
    return _LOGGED_SWEEPS * _RECORD * size


@dataclass(frozen=True, eq=False)
class _Line:
    """A diagonal of the active block, as seen from the end at which sweeps start."""

    start: Pointer
    step: Reg

    def __getitem__(self, at: Reg | int) -> Reg:
        return (self.start + self.step * at).load()

    def __setitem__(self, at: Reg | int, value: Reg) -> None:
        (self.start + self.step * at).store(value)


def _log(records: Pointer, at: Reg, side: Reg | int, rotation: Rotation) -> None:
    place = records + (at * _RECORD + side * 2)
    place.store(rotation.cosine)
    (place + 1).store(rotation.sine)


@dataclass(frozen=True)
class QRIteration:
    """`e` has a spare element at each end. The bases lie one after the other.

    The first basis follows the rotations of the columns, and the second those of the rows.
    """

    is_symmetric: bool
    dtype: DType
    machine: Machine

    @property
    def symbol(self) -> str:
        return f"{'tri' if self.is_symmetric else 'bi'}diagonal_qr_{self.dtype}"

    @property
    def _lanes(self) -> int:
        return self.machine.vector_bits // self.dtype.bits

    def library(self) -> Module:
        """Its function gives whether it converged."""
        builder = Module().function(self.symbol, DType.int32)
        size, pitch, sides = map(builder.parameter, ("size", "pitch", "sides"))
        names = "d", "e", "bases", "log", "status"
        d, e, bases, log, status = (builder.pointer_parameter(x, self.dtype) for x in names)
        end, sweeps, used, step, old_first, old_last = (
            builder.variable(builder.index(x)) for x in (size - 1, 0, 0, 1, -1, -1)
        )

        def goes_on() -> Reg:
            return (end.get() > 0) & (sweeps.get() < _MOST_SWEEPS * size)

        with builder.while_(goes_on):
            used.set(0)
            with builder.while_(
                lambda: goes_on() & (used.get() + size * _RECORD <= log_size(size))
            ):
                last = end.get()
                first = self._split(d, e, last, sweeps.get() > _USUAL_SWEEPS * size)
                end.set(first.eq(last).select(last - 1, last))
                with builder.when(first < last):
                    # A graded block converges at its small end.
                    is_new = (first > old_last.get()) | (last < old_first.get())
                    rises = abs((d + first).load()) < abs((d + last).load())
                    step.set(is_new.select(rises.select(size.like(-1), 1), step.get()))
                    old_first.set(first)
                    old_last.set(last)
                    self._sweep(d, e, first, last, step.get(), log + used.get())
                    used.set(used.get() + (last - first + 1) * _RECORD)
                    sweeps.set(sweeps.get() + 1)
            tasks = sides * pieces(size, STRIP_VECTORS * self._lanes)
            work, captured = sides * size * used.get(), (size, pitch, used.get(), bases, log)
            parallel_for(f"{self.symbol}_replay", status, log, tasks, work, captured, self._replay)
        builder.return_((end.get() <= 0).to(DType.int32))
        return builder.module

    def _split(self, d: Pointer, e: Pointer, last: Reg, is_slow: Reg) -> Reg:
        """Finds where the unreduced block that ends at `last` starts, and cuts it off there."""
        first, ulps = last.builder.variable(last), 1 if self.is_symmetric else _BIDIAGONAL_ULPS

        def is_coupled() -> Reg:
            at = (first.get() - 1).max(0)
            elements = (e + at).load(), (d + at).load(), (d + at + 1).load()
            return (first.get() > 0) & significance(*elements, is_slow, ulps)

        with last.builder.while_(is_coupled):
            first.set(first.get() - 1)
        (e + (first.get() - 1)).store(last.builder.constant(0, self.dtype))
        return first.get()

    def _sweep(
        self, d: Pointer, e: Pointer, first: Reg, last: Reg, step: Reg, log: Pointer
    ) -> None:
        is_reversed, count = (step < 0).to(DType.int64), last - first
        origin = first + is_reversed * count
        for at, number in enumerate((origin, count, step)):
            (log.to(DType.int32) + at).store(number.to(DType.int32))
        lines = _Line(d + origin, step), _Line(e + (origin - is_reversed), step)
        if self.is_symmetric:
            _tridiagonal_sweep(*lines, count, log + _RECORD)
        else:  # reversed, it is lower bidiagonal, so its rows and columns change places
            _bidiagonal_sweep(*lines, count, log + _RECORD, is_reversed)

    def _replay(
        self, task: Reg, _: Pointer, size: Reg, pitch: Reg, used: Reg, bases: Pointer, log: Pointer
    ) -> None:
        builder, lanes = task.builder, self._lanes
        width, strips = STRIP_VECTORS * lanes, pieces(size, STRIP_VECTORS * lanes)
        side, offsets = task // strips, range(0, width, lanes)
        strip = bases + (side * size * pitch + task % strips * width)
        position = builder.variable(builder.index(0))
        with builder.while_(lambda: position.get() < used):
            header = log + position.get()
            origin, count, step = (
                (header.to(DType.int32) + at).load().to(DType.int64) for at in range(3)
            )
            first, down, records = strip + origin * pitch, step * pitch, header + side * 2
            carried = [builder.variable((first + at).load(lanes)) for at in offsets]
            with builder.loop(0, count, is_hot=True) as turn:
                row, record = first + turn * down, records + (turn + 1) * _RECORD
                cosine, sine = ((record + at).load().splat(lanes) for at in range(2))
                minus_sine = -sine
                for at, held in zip(offsets, carried, strict=True):
                    x, y = held.get(), (row + down + at).load(lanes)
                    (row + at).store(cosine.intrinsic("fmuladd", x, sine * y))
                    held.set(minus_sine.intrinsic("fmuladd", x, cosine * y))
            for at, held in zip(offsets, carried, strict=True):
                (first + count * down + at).store(held.get())
            position.set(position.get() + (count + 1) * _RECORD)


def _hypotenuse(x: Reg, y: Reg) -> Reg:
    return (x * x + y * y).intrinsic("sqrt")


def _tridiagonal_sweep(d: _Line, e: _Line, count: Reg, records: Pointer) -> None:
    """Chases the bulge of Wilkinson's shift. A rotation passes `moved` along the diagonal."""
    builder, coupling = count.builder, e[count - 1]
    half_gap = (d[count - 1] - d[count]) / 2
    reach = half_gap + _hypotenuse(half_gap, coupling).intrinsic("copysign", half_gap)
    lead = builder.variable(d[0] - d[count] + coupling * (coupling / reach))
    cosine, sine, moved = (builder.variable(coupling.like(x)) for x in (1, 1, 0))
    with builder.loop(0, count) as i:
        beside = cosine.get() * e[i]
        rotation, e[i - 1] = givens(lead.get(), sine.get() * e[i])
        (c, s), diagonal = rotation, d[i] - moved.get()
        change = (d[i + 1] - diagonal) * s + c * (2 * beside)
        moved.set(s * change)
        d[i] = diagonal + moved.get()
        lead.set(c * change - beside)
        cosine.set(c)
        sine.set(s)
        _log(records, i, 0, rotation)
    d[count] -= moved.get()
    e[count - 1], e[-1] = lead.get(), coupling.like(0)


def _bidiagonal_sweep(d: _Line, e: _Line, count: Reg, records: Pointer, side: Reg) -> None:
    """Shifts by the last corner's lesser singular value, unless the block is all but singular."""
    builder, zero = count.builder, d[0].like(0)
    least, greatest = builder.variable(abs(d[count])), builder.variable(abs(d[count]))
    with builder.loop(0, count) as i:
        least.set(least.get().min(abs(d[i])))
        greatest.set(greatest.get().max(abs(d[i]).max(abs(e[i]))))

    def shifted() -> None:
        above, last, coupling = abs(d[count - 1]), abs(d[count]), e[count - 1]
        greater = (_hypotenuse(above + last, coupling) + _hypotenuse(above - last, coupling)) / 2
        shift = above / greater * last
        lead, bulge = builder.variable((d[0] - shift) * (1 + shift / d[0])), builder.variable(e[0])
        with builder.loop(0, count) as i:
            right, e[i - 1] = givens(lead.get(), bulge.get())
            (diagonal, beside), following = right(d[i], e[i]), d[i + 1]
            left, d[i] = givens(diagonal, right.sine * following)
            beside, d[i + 1] = left(beside, right.cosine * following)
            lead.set(beside)
            bulge.set(left.sine * e[i + 1])
            e[i + 1] *= left.cosine
            _log(records, i, side, right)
            _log(records, i, 1 - side, left)
        e[count - 1] = lead.get()

    def unshifted() -> None:
        """Demmel and Kahan's sweep, which subtracts nothing, and takes a zero to the end."""
        right_cosine, cosine, sine = (builder.variable(zero.like(x)) for x in (1, 1, 0))
        with builder.loop(0, count) as i:
            right, length = givens(d[i] * right_cosine.get(), e[i])
            e[i - 1] = sine.get() * length
            left, d[i] = givens(cosine.get() * length, d[i + 1] * right.sine)
            right_cosine.set(right.cosine)
            cosine.set(left.cosine)
            sine.set(left.sine)
            _log(records, i, side, right)
            _log(records, i, 1 - side, left)
        last = d[count] * right_cosine.get()
        d[count], e[count - 1] = last * cosine.get(), last * sine.get()

    builder.branch(least.get() > greatest.get() * epsilon(zero.dtype), shifted, unshifted)
    e[-1] = zero

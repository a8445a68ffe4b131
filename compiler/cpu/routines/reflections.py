"""Householder reflections of the rows of a matrix, and the reductions that are made of them.

A reflection of a row is a dot product and then an update. Each pass here fuses one update with the
next dot product, over four rows at a time, so it is bound by arithmetic and not by memory. Rows are
padded with zeros to whole vectors, and a reflector is stored with its leading zeros and its 1.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from symgrad.compiler.cpu.routines.matrices import pieces
from symgrad.compiler.cpu.routines.threads import parallel_for
from symgrad.compiler.llvm.builder import Builder, Module
from symgrad.compiler.llvm.linalg.householder import Reflection
from symgrad.compiler.llvm.linalg.teams import WorkArray
from symgrad.compiler.llvm.values import SCALAR, Pointer, Reg
from symgrad.ir.dtypes import DType
from symgrad.runtime.native import Machine

PANEL = 16
"""How many reflections a group of rows takes while it is in the cache."""
CHUNK = 64
"""The rows of a task that makes just one pass over them."""
_GROUP = 4
_PANEL_ROWS = 16  # of a task that applies a panel
_PASS_WORK = 8  # multiply-adds that take as long as one pass over an element


@dataclass(frozen=True)
class _Rows:
    dtype: DType
    machine: Machine

    @property
    def lanes(self) -> int:
        return self.machine.vector_bits // self.dtype.bits

    def symbol(self, routine: str) -> str:
        return f"householder_{routine}_{self.dtype}"

    def _parameters(
        self, builder: Builder, sizes: str, arrays: str
    ) -> tuple[list[Reg], list[Pointer]]:
        numbers = [builder.parameter(name) for name in sizes.split()]
        return numbers, [builder.pointer_parameter(name, self.dtype) for name in arrays.split()]

    def _make(self, row: Pointer, at: Reg, length: Reg, head: Pointer, tau: Pointer) -> Reg:
        """Replaces a row by the reflector of its part from `at` on. Gives the tail's factor."""
        arguments = at, length, row, head, tau
        return at.builder.call_value(self.dtype, SCALAR, self.symbol("make"), *arguments)

    def _update_and_dot(
        self,
        rows: Sequence[Pointer],
        terms: Sequence[tuple[Sequence[Reg], Pointer]],
        vector: Pointer,
        start: Reg,
        stop: Reg,
    ) -> list[Reg]:
        """Adds each term's vector, times its weight for each row, and then dots with `vector`.

        A row may be listed twice, since all are loaded before any is stored.
        """
        builder, lanes = start.builder, self.lanes
        sums = [builder.variable(builder.constant(0, self.dtype, lanes)) for _ in rows]
        terms = [([x.splat(lanes) for x in weights], added) for weights, added in terms]
        with builder.loop(start & -lanes, stop, lanes, is_hot=True) as at:
            values = [(row + at).load(lanes) for row in rows]
            for weights, added in terms:
                loaded = (added + at).load(lanes)
                values = [_fused(w, loaded, x) for w, x in zip(weights, values, strict=True)]
            other = (vector + at).load(lanes)
            for row, value, total in zip(rows, values, sums, strict=True):
                if terms:
                    (row + at).store(value)
                total.set(_fused(value, other, total.get()))
        return [_sum_of_lanes(total.get()) for total in sums]


def _fused(x: Reg, y: Reg, addend: Reg) -> Reg:
    return x.intrinsic("fmuladd", y, addend)


def _sum_of_lanes(x: Reg) -> Reg:
    while half := x.lanes // 2:
        x = x.shuffle(range(half)) + x.shuffle(range(half, 2 * half))
    return x.lane(0)


def _group(top: Reg, stop: Reg) -> list[Reg]:
    """Rows past the end are clamped to the last."""
    return [(top + row).min(stop - 1) for row in range(_GROUP)]


@dataclass(frozen=True)
class Reflector(_Rows):
    """Reflector `j` is row `j` of its matrix, and starts in column `j + offset`."""

    def library(self) -> Module:
        module = Module()
        self._define_make(module.function(self.symbol("make"), self.dtype))
        self._define_reflect(module.function(self.symbol("reflect")))
        return module

    def make(self, a: WorkArray, at: Reg, length: Reg, head: Pointer, taus: WorkArray) -> None:
        self._make(a.address(at), at, length, head, taus.address(0, at))

    def reflect(
        self,
        reflectors: tuple[WorkArray, Pointer, int],
        order: tuple[Reg, Reg | int, int],
        target: WorkArray,
        rows: tuple[Reg, Reg],
        length: Reg,
        status: Pointer,
    ) -> None:
        """Takes a span of rows through reflections, in the `order` (first, count, step)."""
        vectors, taus, offset = reflectors
        sizes = *order, offset, *rows, length, target.columns
        length.builder.call(
            self.symbol("reflect"), *sizes, vectors.start, taus, target.start, status
        )

    def accumulate(
        self,
        reflectors: tuple[WorkArray, Pointer, int],
        count: Reg,
        basis: WorkArray,
        length: Reg,
        status: Pointer,
    ) -> None:
        """Turns the identity in `basis` into the transposed product of the reflections."""
        with count.builder.loop(0, count, PANEL) as done:
            left = count - done
            order, first = (left - 1, left.min(PANEL), -1), (left - PANEL).max(0)
            self.reflect(reflectors, order, basis, (first, basis.rows), length, status)

    def _define_make(self, builder: Builder) -> None:
        (at, length), (row, head, tau) = self._parameters(builder, "at length", "row head tau")
        first, lanes = (row + at).load(), self.lanes
        with builder.loop(0, at + 1) as j:
            (row + j).store(first.like(0))
        reflection = Reflection.of(first, *self._update_and_dot([row], [], row, at, length))
        with builder.loop(at & -lanes, length, lanes) as j:
            (row + j).store((row + j).load(lanes) * reflection.factor)
        (row + at).store(first.like(1))
        head.store(reflection.head)
        tau.store(reflection.tau)
        builder.return_(reflection.factor)

    def _define_reflect(self, builder: Builder) -> None:
        names = "first count step offset start stop length pitch", "vectors taus target status"
        sizes, (*arrays, status) = self._parameters(builder, *names)
        _, count, _, _, start, stop, length, _ = sizes
        tasks, work = pieces(stop - start, _PANEL_ROWS), 2 * count * (stop - start) * length
        captured: list[Pointer | Reg] = [*arrays, *sizes]
        name = f"{builder.name}_rows"
        parallel_for(name, status, arrays[-1], tasks, work, captured, self._reflect_rows)

    def _reflect_rows(
        self, task: Reg, _: Pointer, vectors: Pointer, taus: Pointer, target: Pointer, *sizes: Reg
    ) -> None:
        builder, (first, count, step, offset, start, stop, length, pitch) = task.builder, sizes
        start += task * _PANEL_ROWS
        with builder.loop(start, (start + _PANEL_ROWS).min(stop), _GROUP) as top:
            rows = [target + row * pitch for row in _group(top, stop)]
            weights = [builder.variable(builder.constant(0, self.dtype)) for _ in rows]
            with builder.loop(0, count + 1) as turn:
                before, now = (first + x * step for x in ((turn - 1).max(0), turn.min(count - 1)))
                term = [weight.get() for weight in weights], vectors + before * pitch
                span = before.min(now) + offset, length
                dots = self._update_and_dot(rows, [term], vectors + now * pitch, *span)
                for weight, dot in zip(weights, dots, strict=True):
                    weight.set(-dot * (taus + now).load())


@dataclass(frozen=True)
class Tridiagonaliser(_Rows):
    """Reduces a symmetric matrix, of which it keeps both triangles, so that rows are independent.

    A step is `A += outer(v, w) + outer(w, v)`, which waits for the pass that finds the next `w`.
    """

    def library(self) -> Module:
        builder, lanes = Module().function(self.symbol("tridiagonal")), self.lanes
        (size, pitch), arrays = self._parameters(builder, "size pitch", "a d e taus w status")
        a, d, e, taus, w, status = arrays
        products = w + pitch
        with builder.loop(0, size) as j:
            v, pending = a + j * pitch, a + (j - 1).max(0) * pitch
            self._update_and_dot([v], _rank_two(pending, w, [j]), w, j, size)
            (d + j).store((v + j).load())
            self._make(v, j + 1, size, e + j, taus + j)
            rest, captured = size - j - 1, (j, size, pitch, a, pending, w)
            tasks, work = pieces(rest, CHUNK), _PASS_WORK * rest * rest
            parallel_for(f"{builder.name}_pass", status, w, tasks, work, captured, self._pass)
            (along,), tau = self._update_and_dot([products], [], v, j + 1, size), (taus + j).load()
            weight = tau * tau * along / 2
            with builder.loop((j + 1) & -lanes, size, lanes) as at:
                (w + at).store(weight * (v + at).load(lanes) - tau * (products + at).load(lanes))
        return builder.module

    def _pass(
        self,
        task: Reg,
        _: Pointer,
        j: Reg,
        size: Reg,
        pitch: Reg,
        a: Pointer,
        pending: Pointer,
        w: Pointer,
    ) -> None:
        start = j + 1 + task * CHUNK
        with task.builder.loop(start, (start + CHUNK).min(size), _GROUP) as top:
            numbers = _group(top, size)
            rows, terms = [a + i * pitch for i in numbers], _rank_two(pending, w, numbers)
            dots = self._update_and_dot(rows, terms, a + j * pitch, j + 1, size)
            for i, dot in zip(numbers, dots, strict=True):
                (w + pitch + i).store(dot)


def _rank_two(v: Pointer, w: Pointer, rows: Sequence[Reg]) -> list[tuple[list[Reg], Pointer]]:
    return [([(x + row).load() for row in rows], y) for x, y in ((v, w), (w, v))]


@dataclass(frozen=True)
class Bidiagonaliser(_Rows):
    """Reduces a square to lower bidiagonal form, in one pass over it for each step.

    That pass finishes the last reflection of the columns, `A += outer(u, y)`, reflects the rows,
    and sums them for the next `y`. The next `u` is their first column, and is scaled only later.
    Each chunk's sum has a row of its own after `y`.
    """

    def library(self) -> Module:
        builder, lanes = Module().function(self.symbol("bidiagonal")), self.lanes
        names = "size pitch", "a d e taus y lefts status"
        (size, pitch), (a, d, e, taus, y, lefts, status) = self._parameters(builder, *names)
        with builder.loop(0, size) as j:
            v, u, pending = a + j * pitch, lefts + j * pitch, lefts + (j - 1).max(0) * pitch
            self._update_and_dot([v], [([(pending + j).load()], y)], y, j, size)
            self._make(v, j, size, d + j, taus + j)
            rest, captured = size - j - 1, (j, size, pitch, a, u, pending, y, taus + j)
            tasks, work = pieces(rest, CHUNK), _PASS_WORK * rest * rest
            parallel_for(f"{builder.name}_pass", status, y, tasks, work, captured, self._pass)
            factor = self._make(u, j + 1, size, e + j, taus + pitch + j)
            tau, below = (taus + pitch + j).load(), a + (j + 1).min(size - 1) * pitch
            with builder.loop(j & -lanes, size, lanes) as at:
                total = builder.variable(builder.constant(0, self.dtype, lanes))
                with builder.loop(1, tasks + 1) as chunk:
                    total.set(total.get() + (y + chunk * pitch + at).load(lanes))
                (y + at).store(-tau * ((below + at).load(lanes) + factor * total.get()))
        return builder.module

    def _pass(self, task: Reg, _: Pointer, j: Reg, size: Reg, pitch: Reg, *arrays: Pointer) -> None:
        builder, lanes, (a, u, pending, y, tau) = task.builder, self.lanes, arrays
        start, v, sums = j + 1 + task * CHUNK, a + j * pitch, y + (task + 1) * pitch
        with builder.loop(j & -lanes, size, lanes) as at:
            (sums + at).store(builder.constant(0, self.dtype, lanes))
        with builder.loop(start, (start + CHUNK).min(size), _GROUP) as top:
            numbers = _group(top, size)
            rows, term = [a + i * pitch for i in numbers], [(pending + i).load() for i in numbers]
            weights = [-tau.load() * x for x in self._update_and_dot(rows, [(term, y)], v, j, size)]
            shares = []
            for at_row, (i, row, weight) in enumerate(zip(numbers, rows, weights, strict=True)):
                (u + i).store(first := (row + j).load() + weight)
                is_summed = (top + at_row < size) & (i > j + 1)
                shares.append(is_summed.select(first, 0).splat(lanes))
            weights = [weight.splat(lanes) for weight in weights]
            with builder.loop(j & -lanes, size, lanes, is_hot=True) as at:
                along, total = (v + at).load(lanes), (sums + at).load(lanes)
                pairs = zip(weights, rows, strict=True)
                values = [_fused(weight, along, (row + at).load(lanes)) for weight, row in pairs]
                for row, share, value in zip(rows, shares, values, strict=True):
                    (row + at).store(value)
                    total = _fused(share, value, total)
                (sums + at).store(total)

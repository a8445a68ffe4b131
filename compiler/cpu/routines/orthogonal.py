"""The orthogonal factorisations.

Tiny matrices go side by side in the vector lanes. Larger ones are reduced by reflections and then
by the QR iteration, on all threads.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from typing import Any

from symgrad.compiler.cpu.microkernel import CACHE_LINE_BYTES
from symgrad.compiler.cpu.routines.base import ROUTINES, Library, Lowered
from symgrad.compiler.cpu.routines.qr_iteration import STRIP_VECTORS, QRIteration, log_size
from symgrad.compiler.cpu.routines.reflections import (
    CHUNK,
    PANEL,
    Bidiagonaliser,
    Reflector,
    Tridiagonaliser,
)
from symgrad.compiler.llvm.builder import Builder, Module
from symgrad.compiler.llvm.linalg.methods import METHODS
from symgrad.compiler.llvm.linalg.scaling import load_columns, load_square, normalise, set_identity
from symgrad.compiler.llvm.linalg.spectra import store_spectrum
from symgrad.compiler.llvm.linalg.teams import (
    Extent,
    Method,
    Operand,
    Team,
    WorkArray,
    extents_of,
    run_method,
    workspace_size,
)
from symgrad.compiler.llvm.values import SCALAR, Pointer, Reg
from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Node
from symgrad.ir.ops.factorisations import is_tiny
from symgrad.ir.ops.orthogonal_routines import householder_qr, square_svd, symmetric_eigen
from symgrad.runtime.native import Machine

_BATCH_LANES = 8
_BAND = 32  # columns, so that a transposed access uses its cache lines before they are evicted


class _Thread(Team):
    def __init__(self, status: Pointer, is_banded: bool) -> None:
        self.builder, self.status, self._is_banded = status.builder, status, is_banded

    def each(self, start: Reg | int, stop: Reg | int) -> AbstractContextManager[Reg]:
        return self.builder.loop(start, stop)

    @contextmanager
    def grid(self, rows: Reg, columns: Reg) -> Iterator[tuple[Reg, Reg]]:
        loop = self.builder.loop
        if not self._is_banded:
            with loop(0, rows) as i, loop(0, columns) as j:
                yield i, j
            return
        with (
            loop(0, rows, _BAND) as top,
            loop(0, columns, _BAND) as edge,
            loop(top, (top + _BAND).min(rows)) as i,
            loop(edge, (edge + _BAND).min(columns)) as j,
        ):
            yield i, j


def _pitch(length: Any, reflector: Reflector) -> Any:
    """Whole strips, and one cache line more, which keeps a column's lines in different sets."""
    line = CACHE_LINE_BYTES // reflector.dtype.itemsize
    unit = max(STRIP_VECTORS * reflector.lanes, 2 * line)
    return (length + (unit - 1)) // unit * unit + line


@dataclass(frozen=True)
class _PanelQR:
    """Works on the transposes. Each panel of reflections goes over the later rows at once."""

    reflector: Reflector
    name = "panel_qr"

    @property
    def libraries(self) -> list[Library]:
        return [self.reflector]

    def work_arrays(self, operands: Sequence[Extent]) -> list[Extent]:
        (height, width), (_, wanted), _ = operands
        pitch = _pitch(height, self.reflector)
        return [(width, pitch), (wanted, pitch), *[(1, width)] * 3]

    def run(self, team: Team, operands: Sequence[Operand], arrays: Sequence[WorkArray]) -> None:
        assert isinstance(team, _Thread)
        builder, (data, q, r), (a, basis, scales, taus, heads) = team.builder, operands, arrays
        reflector, reflectors, rest = self.reflector, (a, taus.start, 0), (data.rows, team.status)
        load_columns(team, data, a, scales)
        with builder.loop(0, r.columns, PANEL) as first:
            stop = (first + PANEL).min(r.columns)
            with team.grid(r.rows, stop - first) as (i, j):
                r[i, first + j] = (i < first).select(a[first + j, i] * scales[0, first + j], 0)
            with builder.loop(first, stop) as j:
                with builder.loop(first, j.min(r.rows)) as i:
                    r[i, j] = a[j, i] * scales[0, j]
                with builder.when(j < r.rows):
                    reflector.make(a, j, data.rows, heads.address(0, j), taus)
                    r[j, j] = heads[0, j] * scales[0, j]
                    reflector.reflect(reflectors, (j, 1, 1), a, (j + 1, stop), *rest)
            with builder.when(first < r.rows):
                order = first, stop.min(r.rows) - first, 1
                reflector.reflect(reflectors, order, a, (stop, r.columns), *rest)
        set_identity(team, basis)
        reflector.accumulate(reflectors, r.rows, basis, *rest)
        with team.grid(q.rows, q.columns) as (i, j):
            q[i, j] = basis[j, i]


@dataclass(frozen=True)
class _ReducedSpectrum:
    """Reduces a square to two diagonals, and iterates on those."""

    reflector: Reflector
    is_symmetric: bool
    sides: int

    @property
    def name(self) -> str:
        return f"reduced_{'eigh' if self.is_symmetric else 'svd'}{self.sides}"

    @property
    def _iteration(self) -> QRIteration:
        return QRIteration(self.is_symmetric, self.reflector.dtype, self.reflector.machine)

    @property
    def libraries(self) -> list[Library]:
        reduction = Tridiagonaliser if self.is_symmetric else Bidiagonaliser
        reflector = self.reflector
        return [reflector, reduction(reflector.dtype, reflector.machine), self._iteration]

    def work_arrays(self, operands: Sequence[Extent]) -> list[Extent]:
        """The matrix; rows that start as zeros, as `run` names them; the bases; and the log."""
        size = operands[0][0]
        pitch, lefts = _pitch(size, self.reflector), 0 if self.is_symmetric else size
        zeroed = 4 + lefts + 2 + size // CHUNK
        return [(size, pitch), (zeroed, pitch), *[(size, pitch)] * self.sides, (1, log_size(size))]

    def run(self, team: Team, operands: Sequence[Operand], arrays: Sequence[WorkArray]) -> None:
        assert isinstance(team, _Thread)
        builder, (data, *outputs), (a, rows, *bases, log) = team.builder, operands, arrays
        size, pitch, status, reflector = data.rows, a.columns, team.status, self.reflector
        load_square(team, data, a, self.is_symmetric)
        scale = normalise(team, [a], replace(log, columns=size))
        with builder.loop(0, rows.rows * pitch, reflector.lanes) as at:
            (rows.start + at).store(rows.number(0).splat(reflector.lanes))
        d, e, taus, left_taus = rows.start, rows.address(1, 1), rows.address(2), rows.address(3)
        lefts, common = replace(rows, start=rows.address(4)), (size, pitch, a.start, d, e, taus)
        if self.is_symmetric:
            builder.call(reflector.symbol("tridiagonal"), *common, lefts.start, status)
            reflections = [(a, taus, 1)]
        else:
            sums = lefts.address(size)
            builder.call(reflector.symbol("bidiagonal"), *common, sums, lefts.start, status)
            reflections = [(lefts, left_taus, 1), (a, taus, 0)]
        for basis, reflectors in zip(bases, reflections, strict=False):
            set_identity(team, basis)
            reflector.accumulate(reflectors, size - 1, basis, size, status)
        state = size, pitch, self.sides, d, e, [*bases, log][0].start, log.start, status
        converged = builder.call_value(DType.int32, SCALAR, self._iteration.symbol, *state)
        scale = converged.ne(0).select(scale, math.nan)
        store_spectrum(team, rows, scale, bases, outputs, self.is_symmetric)


@dataclass(frozen=True)
class _Batch:
    """Defines the function that runs a method on each matrix of a batch."""

    method: Method
    operands: int
    dtype: DType
    lanes: int

    @property
    def symbol(self) -> str:
        return f"{self.method.name}_x{self.lanes}_{self.dtype}"

    def library(self) -> Module:
        builder: Builder = Module().function(self.symbol)
        batches = [builder.pointer_parameter(f"x{at}", self.dtype) for at in range(self.operands)]
        workspace = builder.pointer_parameter("workspace", self.dtype)
        team = _Thread(builder.pointer_parameter("status"), is_banded=not self.lanes)
        runs = builder.parameter("runs")
        extents = [
            (builder.parameter(f"rows{at}"), builder.parameter(f"columns{at}"))
            for at in range(self.operands)
        ]
        with builder.loop(0, runs, max(self.lanes, 1)) as run:
            if self.lanes:  # those past the end repeat the last matrix
                run = (builder.vector(range(self.lanes), DType.int64) + run).min(runs - 1)
            run_method(self.method, team, batches, extents, run, workspace)
        return builder.module


def _lower(node: Node, machine: Machine) -> Lowered:
    data, extents = node.inputs[0], extents_of(node)
    reflector = Reflector(data.dtype, machine)
    method, lanes, libraries = METHODS[node.op](node), SCALAR, list[Library]()
    if node.op in (householder_qr, symmetric_eigen, square_svd):
        if is_tiny(data):
            lanes = _BATCH_LANES
        else:
            spectrum = _ReducedSpectrum(reflector, node.op is symmetric_eigen, len(extents) - 2)
            method = large = _PanelQR(reflector) if node.op is householder_qr else spectrum
            libraries = large.libraries
    batch = _Batch(method, len(extents), data.dtype, lanes)

    def emit(operands: Sequence[Pointer], *arguments: Pointer | Reg) -> None:
        operands[0].builder.call(batch.symbol, *operands, *arguments)

    nbytes = workspace_size(method, extents) * max(lanes, 1) * data.dtype.itemsize
    facts = {"is_parallel": True, "takes_batch": True, "shares_workspace": True}
    return Lowered(emit, [batch, *libraries], nbytes, sum(extents, ()), **facts)


ROUTINES.update(dict.fromkeys(METHODS, _lower))

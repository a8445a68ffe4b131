"""The code that keeps room on a loop's tapes. `symgrad.runtime.program` says who owns them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from symgrad.compiler.cpu.bases import Bases
from symgrad.compiler.llvm.values import SCALAR, Pointer, Reg
from symgrad.ir.dtypes import DType
from symgrad.runtime.commands import Place, Tape

_RESERVE_TAPE = 3  # its word in `struct pool`


def row_count(handle: Pointer) -> Reg:
    return (handle.to(DType.int64) + 1).load()


class Tapes:
    """Those of one function."""

    def __init__(self, bases: Bases, pool: Pointer, numbers: Iterator[int]) -> None:
        self._bases, self._pool, self._builder = bases, pool, pool.builder
        self._numbers = numbers

    @contextmanager
    def recording(self, tapes: Sequence[Tape]) -> Iterator[Callable[[], None]]:
        """Goes round a loop, each iteration of which starts by calling what this yields.

        The tapes have equally many rows, so one comparison serves them all.
        """
        if not tapes:
            yield lambda: None
            return
        builder, bases = self._builder, self._bases
        with builder.prologue():  # an inner loop finds its tapes where it last left them
            spans = [Pointer(builder, DType.int64, builder.allocate("[2 x i64]")) for _ in tapes]
            capacity = builder.variable(builder.constant(0))
            for span in spans:
                span.store(builder.constant(0))
        rows = builder.variable(builder.constant(0))
        for tape, span in zip(tapes, spans, strict=True):
            bases.point(tape.base, span.load_pointer(DType.uint8))

        def make_room() -> None:
            count = rows.get()
            with builder.when(count.eq(capacity.get()), is_rare=True):
                held = [self._grow(*pair, count) for pair in zip(tapes, spans, strict=True)]
                capacity.set(functools.reduce(Reg.min, held))
            rows.set(count + 1)

        yield make_room
        for tape in tapes:
            handle = bases.address(tape.handle).to(DType.int64)
            handle.store_pointer(bases.address(Place(tape.base)))
            (handle + 1).store(rows.get())

    def _grow(self, tape: Tape, span: Pointer, rows: Reg) -> Reg:
        """Makes room for a row after the first `rows`, and gives how many the tape now holds."""
        builder, row_bytes = self._builder, self._bases.size(tape.row_bytes)
        stride = row_bytes.max(1)
        reserve = (self._pool.to(DType.int64) + _RESERVE_TAPE).load_pointer(DType.uint8)
        request = self._pool, next(self._numbers), (rows + 1) * stride, span
        status = builder.call_value(DType.int32, SCALAR, reserve, *request)
        builder.return_unless_zero(status)
        self._bases.point(tape.base, span.load_pointer(DType.uint8) + rows * row_bytes)
        return (span + 1).load() // stride

"""Splits off the statements that read only constants and frozen parameters, to run them once."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Container, Sequence
from dataclasses import replace
from typing import NamedTuple

from symgrad.compiler.schedule.statements import Access, Buffer, Statement
from symgrad.ir.ops.collectives import Collective
from symgrad.ir.ops.sources import dim_value, variable

_MOST_GROWTH, _SMALL_BYTES = 2, 64 << 10
_LEAST_WORK = 256  # additions; fewer are lost in the cost of a call
_CHEAP = 8  # additions for each element, which hide behind the reading of it


class Split(NamedTuple):
    ahead: list[Statement]
    kept: list[Buffer]
    """What those leave for the calls to read."""
    each_call: set[Statement]
    """A cheap statement may be in both."""


def is_modest(nbytes: int, source_bytes: int) -> bool:
    """Whether a value is small enough, beside what it is made from, to be kept between calls."""
    return nbytes <= max(_MOST_GROWTH * source_bytes, _SMALL_BYTES)


def fixed_sources(statements: Sequence[Statement], parameters: Container[Buffer]) -> set[Buffer]:
    """The constants that are read, and those of the `parameters` that are."""
    read = (buffer for statement in statements for buffer, _ in statement.reads)
    varying = variable, dim_value
    return {b for b in read if b.source and (b.source.op not in varying or b in parameters)}


def split_ahead(
    statements: Sequence[Statement], sources: Collection[Buffer], results: Collection[Buffer]
) -> Split:
    """`sources` stay as they are from call to call, and each call must write the `results`."""
    origins = _origins(statements, sources, results)
    each_call: set[Statement] = set()
    wanted, needed_ahead = set(results), set[Buffer]()
    unfused: set[Buffer] = set()  # those that a call would store, or read several times over
    ahead: list[Statement] = []
    kept: dict[Buffer, None] = {}
    for statement in reversed(statements):
        written = [buffer for buffer, _ in statement.writes]
        is_fixed = bool(written) and all(buffer in origins for buffer in written)
        asked = [buffer for buffer in written if buffer in wanted]
        if not is_fixed or not all(origins[b].is_worth_keeping(b, b in unfused) for b in asked):
            each_call.add(statement)
            wanted.update(buffer for buffer, _ in statement.reads)
            unfused.update(
                access.buffer for access in statement.reads if _is_stored(statement, access)
            )
        else:
            kept |= dict.fromkeys(asked)
            needed_ahead.update(asked)
        if is_fixed and not needed_ahead.isdisjoint(written):
            ahead.append(statement)
            needed_ahead.update(buffer for buffer, _ in statement.reads)
    return Split(ahead[::-1], [*kept][::-1], each_call)


def marked(statement: Statement, fixed: Container[Buffer]) -> Statement:
    """Flags a matmul whose right operand is `fixed`, so that packing it is costed as free."""
    is_prepacked = statement.is_matmul and statement.reads[1].buffer in fixed
    return replace(statement, is_prepacked=True) if is_prepacked else statement


class _Origin(NamedTuple):
    """What a fixed value comes from. Shared ancestors count once for each path."""

    work: float = 0
    source_bytes: int = 0

    def is_worth_keeping(self, buffer: Buffer, is_unfused: bool) -> bool:
        least = max(_LEAST_WORK, 0 if is_unfused else _CHEAP * buffer.size)
        return self.work >= least and is_modest(buffer.nbytes, self.source_bytes)


def _origins(
    statements: Sequence[Statement], sources: Collection[Buffer], results: Collection[Buffer]
) -> dict[Buffer, _Origin]:
    """The work and the source size behind each buffer that could be prepacked."""
    found: defaultdict[Buffer, _Origin] = defaultdict(_Origin)
    varying = set(results)
    for statement in statements:
        reads = dict.fromkeys(buffer for buffer, _ in statement.reads)
        is_fixed = all(b in sources or (b in found and b not in varying) for b in reads)
        written = [buffer for buffer, _ in statement.writes]
        is_fixed = is_fixed and varying.isdisjoint(written)
        if not is_fixed or statement.is_symbolic or _must_run_in_turn(statement):
            varying.update(written)
            continue
        parts = [found[b] if b in found else _Origin(0, _stored_bytes(b)) for b in reads]
        for buffer in written:
            work, nbytes = map(sum, zip(found[buffer], *parts, strict=True))
            own_work = statement.iterations * statement.weight
            found[buffer] = _Origin(work + own_work, int(min(nbytes, buffer.nbytes)))
    return {buffer: origin for buffer, origin in found.items() if buffer not in varying}


def _must_run_in_turn(statement: Statement) -> bool:
    return statement.is_control or statement.can_fail or isinstance(statement.op, Collective)


def _stored_bytes(source: Buffer) -> int:
    return 0 if source.is_counter else source.nbytes


def _is_stored(reader: Statement, access: Access) -> bool:
    """Whether a value cannot reach this reader in a register."""
    layout = access.layout
    return not reader.has_loop_body or layout.shape != reader.shape or 0 in layout.strides

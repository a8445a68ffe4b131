"""Rematerialises the widening of a frozen weight for each matmul that reads it.

A weight that is stored as bfloat16, or as int8 with scales, is widened by a few cheap statements.
Once a matmul has those to itself, fusion takes them into its tiles: each widens the panel that it
is about to pack, and the wide weight is neither kept between calls nor stored between two uses.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Container, Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

from symgrad.compiler.schedule.in_place import renamed
from symgrad.compiler.schedule.prepacking import fixed_sources
from symgrad.compiler.schedule.statements import Access, Buffer, Phases, Statement
from symgrad.ir.primitives import Elementwise
from symgrad.ir.sizes import typical

_SMALL_BYTES = 64 << 10  # a wide copy of no more than this is worth keeping
_MOST_STATEMENTS = 10


class Widened(NamedTuple):
    phases: Phases
    buffers: list[Buffer]
    """What the new statements write. Each call is to compute these."""


def widen_at_each_use(
    phases: Phases, frozen: Container[Buffer], results: Iterable[Buffer]
) -> Widened:
    """No call changes the `frozen` parameters, and each must write the `results`."""
    statements = [statement for phase in phases for statement in phase]
    fixed = fixed_sources(statements, frozen)
    if not any(buffer.dtype.bits < 32 for buffer in fixed if buffer.shape):
        return Widened(phases, [])
    writes = Counter(buffer for statement in statements for buffer, _ in statement.writes)
    cheap = {s.write.buffer: s for s in statements if _is_cheap(s) and writes[s.write.buffer] == 1}
    buffers: list[Buffer] = []
    copied: set[Statement] = set()

    def with_own_widening(matmul: Statement) -> list[Statement]:
        whole = (access.buffer for access in matmul.reads if _is_whole(access))
        if not (chain := [s for buffer in whole for s in _widening(buffer, cheap, fixed)]):
            return [matmul]
        copied.update(chain)
        own = {s.write.buffer: replace(s.write.buffer) for s in chain}
        buffers.extend(own.values())
        copies = (replace(each, is_rematerialised=True) for each in dict.fromkeys(chain))
        return [renamed(statement, own) for statement in (*copies, matmul)]

    phases = [
        [new for old in phase for new in (with_own_widening(old) if old.is_matmul else [old])]
        for phase in phases
    ]
    read, dead = set(results), set()
    for statement in reversed([statement for phase in phases for statement in phase]):
        if statement in copied and statement.write.buffer not in read:
            dead.add(statement)
        else:
            read.update(buffer for buffer, _ in statement.reads)
    return Widened([[s for s in phase if s not in dead] for phase in phases], buffers)


def _is_whole(access: Access) -> bool:
    buffer, (shape, strides, *_) = access
    return math.prod(n for n, step in zip(shape, strides, strict=True) if step != 0) == buffer.size


def _is_cheap(statement: Statement) -> bool:
    """Whether it is a simple map or a copy, and reads its operands along their rows."""
    op = statement.op
    is_simple = op is None or (isinstance(op, Elementwise) and op.cost == 1 and not op.failure)
    return is_simple and all(x.strides[-1:] in ((0,), (1,)) for _, x in statement.reads)


def _widening(
    wide: Buffer, cheap: Mapping[Buffer, Statement], fixed: Container[Buffer]
) -> list[Statement]:
    """The statements, in order, that make `wide` from narrower fixed arrays. Or else none."""
    chain: list[Statement] = []
    stored: set[Buffer] = set()

    def visit(buffer: Buffer, depth: int) -> None:
        if buffer not in cheap or buffer.size != wide.size or depth == _MOST_STATEMENTS:
            stored.add(buffer)
        elif cheap[buffer] not in chain:
            for operand, _ in cheap[buffer].reads:
                visit(operand, depth + 1)
            chain.append(cheap[buffer])

    visit(wide, 0)
    large = [buffer for buffer in stored if typical(buffer.size) >= typical(wide.size)]
    is_narrower = 0 < sum(buffer.dtype.bits for buffer in large) < wide.dtype.bits
    is_worth_it = wide.typical_bytes > _SMALL_BYTES and len(chain) <= _MOST_STATEMENTS
    return chain if is_narrower and is_worth_it and all(b in fixed for b in large) else []

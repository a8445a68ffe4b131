"""Loop fusion: which statements of a region share one loop nest, passing values in registers."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from symgrad.compiler.schedule.clusters import cluster
from symgrad.compiler.schedule.statements import Dependence, Statement
from symgrad.compiler.schedule.tiling import TiledAxes
from symgrad.ir.primitives import Fold, Scatter
from symgrad.ir.types import Ints

LONGEST_STAGE = 96  # statements; LLVM's time grows faster than a loop body does


class _Loops(NamedTuple):
    """What the statements of a stage agree on."""

    shape: Ints
    tiled: TiledAxes
    fold: tuple[type, Ints] | None
    length: int
    """How many statements its interior has."""


def form_stages(
    statements: Sequence[Statement],
    tiled_axes: Mapping[Statement, TiledAxes],
    limit: int = LONGEST_STAGE,
) -> list[list[Statement]]:
    writers = Counter(buffer for statement in statements for buffer, _ in statement.writes)

    def loops(statement: Statement) -> _Loops:
        fold = (
            (type(statement.op), statement.reduction_axes)
            if isinstance(statement.op, Fold | Scatter)
            else None
        )
        return _Loops(
            statement.shape, tiled_axes[statement], fold, 0 if statement.is_edge_test else 1
        )

    def in_registers(edge: Dependence) -> bool:
        """Whether an element is read only in the iteration that finishes it."""
        producer = edge.earlier
        return (
            edge.access == producer.write
            and writers[edge.access.buffer] == 1
            and producer.stores_once
            and edge.later.has_loop_body
        )

    def combine(a: _Loops, b: _Loops, edges: list[Dependence], _: Dependence) -> _Loops | None:
        if a[:2] != b[:2] or (a.fold and b.fold and a.fold != b.fold):
            return None
        length = a.length + b.length
        if a.shape and length > limit:  # scalars have no loop to hurt
            return None
        return (
            (a if a.fold else b)._replace(length=length) if all(map(in_registers, edges)) else None
        )

    return [
        group.members for group in cluster(statements, loops, combine, max(limit, LONGEST_STAGE))
    ]

"""When statements can run tile by tile together. Every back end shares this analysis.

Each statement of a region names a run of its loop axes as the tiled one. A value may pass between
two of them inside a tile if both assign every element of it to the same position on that axis.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

from symgrad.compiler.schedule.statements import Dependence, Statement
from symgrad.ir.layout import Layout
from symgrad.ir.primitives import Cumulation, Scatter
from symgrad.ir.sizes import surely_at_most


class TiledAxes(NamedTuple):
    """The loop axes from `start` to `stop`, taken as one axis that is split into tiles."""

    start: int
    stop: int

    def extent(self, statement: Statement) -> int:
        return math.prod(statement.shape[self.start : self.stop])

    def crosses(self, statement: Statement) -> bool:
        """Whether it tiles a reduction axis, so that every tile adds to the same results."""
        return self != UNTILED and self.start in statement.reduction_axes


UNTILED = TiledAxes(0, 0)
"""The whole statement is one tile."""


def legal_tiled_axes(statement: Statement) -> Iterator[TiledAxes]:
    yield UNTILED
    shape, layouts = statement.shape, {layout for _, layout in statement.accesses}
    ordered = statement.reduction_axes if isinstance(statement.op, Cumulation) else ()
    matrix = range(len(shape) - 3, len(shape)) if statement.is_matmul else ()
    for start in range(len(shape)):
        for stop in range(start + 1, len(shape) + 1):
            if stop - 1 in ordered or (stop - 1 in matrix and stop - start > 1):
                break
            if stop - start > 1 and any(x.merged_stride(start, stop) is None for x in layouts):
                break
            tiled = TiledAxes(start, stop)
            collides = shares_targets(statement, tiled) and statement.repeats == "any"
            reorders = statement.is_repeated and tiled.crosses(statement)
            if shape[start] != 1 and shape[stop - 1] != 1 and not collides and not reorders:
                yield tiled


def shares_targets(statement: Statement, tiled: TiledAxes) -> bool:
    """Whether only its positions keep two tiles of a scatter, which run at once, apart."""
    is_tiled_scatter = isinstance(statement.op, Scatter) and tiled != UNTILED
    return is_tiled_scatter and not slab_stride(statement.write.layout, tiled)


@functools.lru_cache(1 << 12)
def slab_stride(layout: Layout, tiled: TiledAxes) -> int | None:
    """The `s`, if any, for which `address // s % extent` is the position on the tiled axes."""
    stride = layout.merged_stride(*tiled)
    if stride is None or stride <= 0:
        return None
    layout = layout.trimmed(spared=range(*tiled))
    period = stride * math.prod(layout.shape[tiled.start : tiled.stop])
    low = high = layout.offset % period
    for axis, (length, step) in enumerate(zip(layout.shape, layout.strides, strict=True)):
        if not tiled.start <= axis < tiled.stop and step % period:
            reach = step * (length - 1)
            low, high = (low + reach, high) if step < 0 else (low, high + reach)
    return stride if surely_at_most(0, low) and surely_at_most(high + 1, stride) else None


def stays_in_tile(edge: Dependence, earlier: TiledAxes, later: TiledAxes) -> bool:
    """For tiled axes of equal extent: whether each tile depends on that same tile alone."""
    if earlier == UNTILED:
        return True
    stride = slab_stride(edge.earlier_access.layout, earlier)
    return stride is not None and stride == slab_stride(edge.access.layout, later)

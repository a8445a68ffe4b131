"""Masked vector loops over contiguous elements, whose count is known only at run time."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from symgrad.compiler.llvm.builder import Builder
from symgrad.compiler.llvm.values import Pointer, Reg


@contextmanager
def vectors(builder: Builder, count: Reg, lanes: int) -> Iterator[tuple[Reg, Reg]]:
    """Covers `count` elements. Gives each vector's offset, and the mask of its live lanes."""
    with builder.loop(0, count, lanes) as offset:
        yield offset, builder.first_lanes((count - offset).min(lanes), lanes)


def copy(source: Pointer, target: Pointer, count: Reg, lanes: int) -> None:
    with vectors(source.builder, count, lanes) as (offset, live):
        (target + offset).store((source + offset).load(mask=live), live)

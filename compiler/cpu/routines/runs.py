"""Vector loops over contiguous elements, whose count is known only at run time."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from symgrad.compiler.llvm.builder import Builder
from symgrad.compiler.llvm.values import SCALAR, Pointer, Reg


@contextmanager
def vectors(builder: Builder, count: Reg, lanes: int) -> Iterator[tuple[Reg, Reg]]:
    """Covers `count` elements. Gives each vector's offset, and the mask of its live lanes."""
    with builder.loop(0, count, lanes) as offset:
        yield offset, builder.first_lanes((count - offset).min(lanes), lanes)


def each_vector(
    count: Reg, lanes: int, body: Callable[[Reg, int], None], is_dense: Reg | None = None
) -> None:
    """Emits `body(offset, lanes)` for whole vectors, and then for scalars. Masks store slowly.

    Where `is_dense` turns out false, all elements go as scalars.
    """
    whole = count & -lanes if is_dense is None else is_dense.select(count & -lanes, 0)
    with count.builder.loop(0, whole, lanes) as offset:
        body(offset, lanes)
    with count.builder.loop(whole, count) as offset:
        body(offset, SCALAR)


def copy(source: Pointer, target: Pointer, count: Reg, lanes: int) -> None:
    each_vector(count, lanes, lambda at, n: (target + at).store((source + at).load(n)))

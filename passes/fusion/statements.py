"""A graph of primitives as loop statements over flat buffers.

Views vanish here: they become the strides with which other statements read.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Node, Value, toposort
from symgrad.ir.layout import Layout
from symgrad.ir.primitives import (
    Assembly,
    Contraction,
    Cumulation,
    Primitive,
    Reduction,
    Source,
    View,
)
from symgrad.ir.types import Ints, TensorType


@dataclass(frozen=True, eq=False)
class Buffer:
    """A dense, row-major array. Later steps decide where it lives, if anywhere."""

    shape: Ints
    dtype: DType
    source: Node | None = None
    """The variable, constant or counter that fills it, unless statements do."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def __str__(self) -> str:
        return str(TensorType(self.shape, self.dtype))


class Access(NamedTuple):
    buffer: Buffer
    layout: Layout


@dataclass(frozen=True, eq=False)
class Statement:
    """One loop nest with one operation inside. All its layouts have the shape of the loops.

    A product's last three axes are its rows, columns and depth. Others have no unit axes.
    """

    node: Node
    op: Primitive | None
    """`None` copies."""
    reads: tuple[Access, ...]
    write: Access
    folded: Ints = ()
    """The axes along which a state is carried: reduced, accumulated or contracted."""

    @property
    def shape(self) -> Ints:
        return self.write.layout.shape

    @property
    def accesses(self) -> tuple[Access, ...]:
        return (*self.reads, self.write)

    @property
    def is_product(self) -> bool:
        return isinstance(self.op, Contraction)

    @property
    def can_fail(self) -> bool:
        return self.op is not None and self.op.failure is not None


class Dependence(NamedTuple):
    """`later` must run after `earlier`, because its `access` touches what that one writes."""

    earlier: Statement
    later: Statement
    access: Access


@dataclass
class Listing:
    """Statements in an order in which they can run, and a buffer of its own for each result."""

    statements: list[Statement] = field(default_factory=list)
    sources: dict[Value, Buffer] = field(default_factory=dict)
    results: list[Buffer] = field(default_factory=list)


def dependences(statements: Sequence[Statement]) -> Iterator[Dependence]:
    writers: defaultdict[Buffer, list[Statement]] = defaultdict(list)
    for statement in statements:
        for access in statement.accesses:
            for writer in writers[access.buffer]:
                yield Dependence(writer, statement, access)
        writers[statement.write.buffer].append(statement)


def siblings(statements: Sequence[Statement]) -> Iterator[Dependence]:
    """Successive statements that read the same elements, and so could share one pass over them."""
    readers: defaultdict[Access, list[Statement]] = defaultdict(list)
    for statement in statements:
        for access in dict.fromkeys(statement.reads):
            if not statement.is_product and 0 not in access.layout.strides and statement.shape:
                readers[access].append(statement)
    for access, sharers in readers.items():
        for earlier, later in itertools.pairwise(sharers):
            yield Dependence(earlier, later, access)


def list_statements(results: Sequence[Value]) -> Listing:
    lister = _Lister()
    for node in toposort(results):
        lister.add(node)
    lister.finish(results)
    return lister.listing


def _whole(buffer: Buffer) -> Access:
    return Access(buffer, Layout.dense(buffer.shape))


class _Lister:
    def __init__(self) -> None:
        self.listing = Listing()
        self._homes: dict[Value, Access] = {}

    def add(self, node: Node) -> None:
        op, out = node.op, node.out
        assert isinstance(op, Primitive)
        reads = [self._homes[value] for value in node.inputs]
        if isinstance(op, View) and (layout := op.restride(reads[0].layout, node)):
            self._homes[out] = Access(reads[0].buffer, layout)
            return
        buffer = Buffer(out.shape, out.dtype, node if isinstance(op, Source) else None)
        self._homes[out] = whole = _whole(buffer)
        if isinstance(op, Source):
            self.listing.sources[out] = buffer
        elif isinstance(op, View):
            self._copy(node, reads[0], buffer)
        elif isinstance(op, Assembly):
            for read, part in zip(reads, op.parts(whole.layout, node), strict=True):
                self._append(node, None, [read], Access(buffer, part))
        elif isinstance(op, Contraction):
            self.listing.statements.append(_product(node, op, reads[0], reads[1], whole))
        elif isinstance(op, Reduction):
            write = Access(buffer, whole.layout.broadcast(node.inputs[0].shape))
            self._append(node, op, reads, write, node.attrs["axes"])
        else:
            reads = [Access(source, layout.broadcast(out.shape)) for source, layout in reads]
            folded = (node.attrs["axis"],) if isinstance(op, Cumulation) else ()
            self._append(node, op, reads, whole, folded)

    def finish(self, results: Sequence[Value]) -> None:
        """A result is computed straight into its buffer, unless something else owns that."""
        claimed: set[Buffer] = set()
        for value in results:
            buffer, layout = home = self._homes[value]
            is_whole = layout == Layout.dense(value.shape) and buffer.size == value.size
            if buffer.source or buffer in claimed or not is_whole:
                buffer = Buffer(value.shape, value.dtype)
                self._copy(value.node, home, buffer)
            claimed.add(buffer)
            self.listing.results.append(buffer)

    def _copy(self, node: Node, read: Access, target: Buffer) -> None:
        self._append(node, None, [read], Access(target, Layout.dense(read.layout.shape)))

    def _append(
        self,
        node: Node,
        op: Primitive | None,
        reads: list[Access],
        write: Access,
        folded: Ints = (),
    ) -> None:
        shape = write.layout.shape
        if 0 in shape:
            return
        kept = tuple(axis for axis, length in enumerate(shape) if length != 1)
        *reads, write = (Access(b, layout.transposed(kept)) for b, layout in (*reads, write))
        folded = tuple(position for position, axis in enumerate(kept) if axis in folded)
        self.listing.statements.append(Statement(node, op, tuple(reads), write, folded))


def _product(node: Node, op: Contraction, lhs: Access, rhs: Access, out: Access) -> Statement:
    shape = (*node.out.shape, node.inputs[0].shape[-1])

    def spread(access: Access, *inner: int) -> Access:
        return Access(
            access.buffer,
            Layout(shape, (*access.layout.strides[:-2], *inner), access.layout.offset),
        )

    (lhs_m, lhs_k), (rhs_k, rhs_n), (out_m, out_n) = (
        a.layout.strides[-2:] for a in (lhs, rhs, out)
    )
    reads = spread(lhs, lhs_m, 0, lhs_k), spread(rhs, 0, rhs_n, rhs_k)
    return Statement(node, op, reads, spread(out, out_m, out_n, 0), (len(shape) - 1,))

"""Loop statements over flat buffers, and the dependences between them."""

from __future__ import annotations

import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from symgrad.ir.body import nested_nodes
from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Node, Value
from symgrad.ir.layout import Layout
from symgrad.ir.ops.control import loop
from symgrad.ir.ops.logic import where
from symgrad.ir.ops.sources import dim_value, iota
from symgrad.ir.primitives import (
    Contraction,
    Control,
    Elementwise,
    Primitive,
    Reduction,
    Routine,
    Scatter,
)
from symgrad.ir.sizes import is_symbolic, typical, typicals
from symgrad.ir.types import Ints, TensorType

_SLIVER = 16  # a part of a buffer is one if this many fit in it


@dataclass(frozen=True, eq=False)
class Buffer:
    """A dense, row-major array. Later steps decide where it lives, if anywhere."""

    shape: Ints
    dtype: DType
    source: Node | None = None
    """The variable, constant or counter that fills it, unless statements do."""
    alias_of: Buffer | None = None
    """For a value that is written in place: the first buffer to have had its memory."""

    @property
    def storage(self) -> Buffer:
        return self.alias_of or self

    @functools.cached_property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def typical_bytes(self) -> int:
        return typical(self.nbytes)

    @property
    def is_counter(self) -> bool:
        """Whether it is computed from loop counters and lengths, and so has no address."""
        return self.source is not None and self.source.op in (iota, dim_value)

    def __str__(self) -> str:
        return str(TensorType(self.shape, self.dtype))


class Access(NamedTuple):
    buffer: Buffer
    layout: Layout


@dataclass(frozen=True, eq=False)
class Statement:
    """One loop nest with one operation inside.

    Its layouts start with the shape of the loops. One axis more is walked by an index or a routine.
    A matmul's last three loops are its rows, columns and depth; other loops are never of length 1.
    """

    node: Node
    op: Primitive | None
    """`None` copies."""
    shape: Ints
    reads: tuple[Access, ...]
    writes: tuple[Access, ...]
    """Just one, except for control flow and routines."""
    reduction_axes: Ints = ()
    """The axes along which a state is carried: reduced, accumulated or contracted."""
    is_repeated: bool = False
    """Whether the graph computes the same elsewhere too, and relies on getting the same bits."""
    is_rematerialised: bool = False
    """Whether it is one reader's copy of a statement, whose result is not meant to be stored."""
    is_prepacked: bool = False
    """Whether it is a matmul whose right operand stays the same from call to call."""

    @property
    def write(self) -> Access:
        return self.writes[0]

    @property
    def accesses(self) -> tuple[Access, ...]:
        return self.reads + self.writes

    @functools.cached_property
    def iterations(self) -> int:
        """How many it has at the typical lengths."""
        return math.prod(typicals(self.shape))

    @property
    def is_symbolic(self) -> bool:
        """Whether what it does depends on lengths that are known only at run time."""
        return is_symbolic([self.shape, *((b.shape, layout) for b, layout in self.accesses)])

    @property
    def weight(self) -> float:
        """Roughly how many additions take as long as one iteration, at the typical lengths."""
        match self.op:
            case Elementwise(cost=cost):
                return cost
            case Routine(work=work):
                return work(_at_typical_lengths(self.node))
        return 1

    @property
    def is_edge_test(self) -> bool:
        """Whether it chooses by position, and so does nothing in the interior of its loops."""
        return (
            self.op is where
            and bool(self.reads[0].layout.bounds)
            and self.reads[0].buffer.size == 1
        )

    @property
    def is_matmul(self) -> bool:
        return isinstance(self.op, Contraction)

    @property
    def is_control(self) -> bool:
        return isinstance(self.op, Control)

    @functools.cached_property
    def has_loop_body(self) -> bool:
        """Whether it works element by element, so that others can share its loops."""
        return not isinstance(self.op, Contraction | Routine | Control)

    @property
    def stores_once(self) -> bool:
        """Whether each iteration finishes one element of its own."""
        return self.has_loop_body and not isinstance(self.op, Reduction | Scatter)

    @property
    def repeats(self) -> str:
        """For a scatter, what is known of its positions, as `scatter_set` has it."""
        return str(self.node.attrs.get("repeats", "any"))

    @property
    def can_fail(self) -> bool:
        """Whether it may end the call early. Any loop may, since it can be interrupted."""
        ops = [inner.op for inner in nested_nodes(self.node)] if self.is_control else [self.op]
        return any(op is loop or (isinstance(op, Primitive) and op.failure) for op in ops)


def _at_typical_lengths(node: Node) -> Node:
    inputs, outputs = (
        [TensorType(typicals(value.shape), value.dtype) for value in values]
        for values in (node.inputs, node.outputs)
    )
    return node.clone((Value(node, 0, known) for known in inputs), outputs)


Phases: TypeAlias = Sequence[Sequence[Statement]]
"""They run in turn, and no kernel spans two."""


class Dependence(NamedTuple):
    """`later` must run after `earlier`: they touch the same memory, and one of them writes it."""

    earlier: Statement
    later: Statement
    access: Access
    """The later one's."""
    earlier_access: Access

    @property
    def feeds_a_scatter(self) -> bool:
        """Whether it passes the updates of a scatter whose positions are data."""
        op = self.later.op
        return isinstance(op, Scatter) and not op.targets and self.access == self.later.reads[-1]

    @property
    def is_slight(self) -> bool:
        """Whether fusing the two saves little: the read is shifted, or one touches a sliver."""
        (buffer, later), earlier = self.access, self.earlier_access.layout
        has_other_rows = later.strides == earlier.strides and later.shape[:1] != earlier.shape[:1]
        sliver = typical(buffer.size) // _SLIVER
        return bool(later.bounds or has_other_rows) or any(
            s.has_loop_body and s.iterations <= sliver for s in (self.earlier, self.later)
        )


def dependences(statements: Sequence[Statement]) -> Iterator[Dependence]:
    """Flow, output and anti-dependences by storage, without those that follow transitively."""
    writes: dict[Buffer, tuple[Statement, Access]] = {}
    reads: defaultdict[Buffer, list[tuple[Statement, Access]]] = defaultdict(list)
    for statement in statements:
        for access in statement.accesses:
            if latest := writes.get(access.buffer.storage):
                yield Dependence(latest[0], statement, access, latest[1])
        for access in statement.reads:
            reads[access.buffer.storage].append((statement, access))
        for access in statement.writes:
            writes[access.buffer.storage] = statement, access
            for reader, read in reads.pop(access.buffer.storage, ()):
                if reader is not statement:
                    yield Dependence(reader, statement, access, read)


def siblings(statements: Sequence[Statement]) -> Iterator[Dependence]:
    """Successive statements that read the same elements, and so could share one pass over them."""
    readers: defaultdict[Access, list[Statement]] = defaultdict(list)
    for statement in statements:
        for access in dict.fromkeys(statement.reads):
            may_share = statement.has_loop_body and not statement.is_rematerialised
            if may_share and 0 not in access.layout.strides and statement.shape:
                readers[access].append(statement)
    for access, sharers in readers.items():
        for earlier, later in itertools.pairwise(sharers):
            yield Dependence(earlier, later, access, access)

"""The loop IR, which says what a kernel computes and leaves vectors and threads to a back end.

A kernel is a parallel loop over tiles of one axis, and each tile runs the kernel's stages in order.
Indices may use the stage's own axes, the kernel's run-time sizes, the atoms of symbolic lengths,
and the three variables below.
"""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias

from symgrad.compiler.schedule.statements import Buffer
from symgrad.ir.dims import Index
from symgrad.ir.dtypes import Array, DType
from symgrad.ir.graph import Attrs, Node
from symgrad.ir.primitives import Elementwise
from symgrad.ir.sizes import ceil_div, typical

TASK = "task"
"""Which task this is. One thread runs a task's tiles, one after another."""
START = "start"
"""Where on the tiled axis this tile begins."""
COUNT = "count"
"""How long this tile is: the last one may be short."""


class Axis(NamedTuple):
    name: str
    extent: Index
    length: int
    """The extent, or that of a whole tile. It may be a `Size`."""
    is_reduction: bool = False
    """Whether the stage's reductions and carries run along it."""
    is_tiled: bool = False
    """Whether it covers one tile of the kernel's axis."""

    @property
    def typical(self) -> int:
        return typical(self.length)


class Element(NamedTuple):
    buffer: Buffer
    at: Index


class Shift(NamedTuple):
    """A run-time offset of `position * stride`. A back end clamps the position below `length`."""

    position: Scalar
    stride: int
    length: int


class Range(NamedTuple):
    """The positions from `low` up to `high` of a loop's counter. `None` is the loop's own limit."""

    counter: str
    low: Index | None
    high: Index | None


@dataclass(frozen=True, eq=False)
class Inside:
    """Whether the counters are in all these ranges."""

    dtype: DType
    ranges: tuple[Range, ...]
    in_interior: bool
    """Its value throughout the nest's interior."""


@dataclass(frozen=True, eq=False)
class Load:
    dtype: DType
    source: Element
    shift: Shift | None = None
    guard: Inside | None = None
    """Where this is false it gives 0, and must not touch memory."""


@dataclass(frozen=True, eq=False)
class Number:
    dtype: DType
    value: Array


@dataclass(frozen=True, eq=False)
class Position:
    """An index, as a value."""

    dtype: DType
    at: Index


@dataclass(frozen=True, eq=False)
class Apply:
    dtype: DType
    op: Elementwise
    operands: tuple[Scalar, ...]
    attrs: Attrs
    fault: int | None = None
    """Which of the kernel's faults to report if the operator fails."""


@dataclass(frozen=True, eq=False)
class Carry:
    """A reduction's state: reset outside the reduction axis, and stepped once per iteration."""

    dtype: DType
    initial: float
    steps: tuple[tuple[Elementwise, Scalar], ...]


Scalar: TypeAlias = Load | Number | Position | Inside | Apply | Carry


class Store(NamedTuple):
    target: Element
    value: Scalar
    step: Elementwise | None = None
    """Combines the value with what is there."""
    shift: Shift | None = None

    @property
    def is_scatter(self) -> bool:
        """Whether iterations may share a target, which they must then reach in order."""
        return self.step is not None or self.shift is not None


class Reduce(NamedTuple):
    """Combines a value over the reduction axes, in any order, and stores the result."""

    target: Element
    value: Scalar
    step: Elementwise
    initial: float
    across_tiles: bool
    """Whether to take in what the task's earlier tiles left in the target."""


@dataclass(frozen=True)
class Nest:
    """A perfect loop nest. An iteration computes all of `body` before it stores anything."""

    axes: tuple[Axis, ...]
    body: tuple[Scalar, ...]
    stores: tuple[Store, ...]
    reductions: tuple[Reduce, ...] = ()
    interior: tuple[Range, ...] = ()
    """A box in which no `Inside` changes, so that a copy of the body can do without its tests."""

    @property
    def elements(self) -> Iterator[Element]:
        yield from (value.source for value in self.body if isinstance(value, Load))
        yield from (store.target for store in self.stores)
        yield from (reduction.target for reduction in self.reductions)

    @property
    def uses(self) -> Counter[Scalar]:
        """How many times each value is an operand, a position or a result."""
        uses = Counter(writer.value for writer in self.reductions)
        for user in (*self.body, *self.stores):
            match user:
                case Apply():
                    uses.update(user.operands)
                case Carry():
                    uses.update(operand for _, operand in user.steps)
                case Load():
                    uses.update(filter(None, [user.shift and user.shift.position, user.guard]))
                case Store():
                    uses.update(filter(None, [user.shift and user.shift.position, user.value]))
        return uses


def varying_along(nest: Nest, axis: Axis | None) -> set[Scalar]:
    """The values that may differ from one position along an axis to the next."""
    varying: set[Scalar] = set()
    for value in nest.body if axis else ():
        assert axis is not None
        match value:
            case Load():
                varies = axis.name in value.source.at or value.guard in varying
                varies |= bool(value.shift and value.shift.position in varying)
            case Inside():
                varies = any(axis.name == counter for counter, *_ in value.ranges)
            case Position():
                varies = axis.name in value.at
            case Apply():
                varies = not varying.isdisjoint(value.operands)
            case _:
                varies = isinstance(value, Carry)
        if varies:
            varying.add(value)
    return varying


class Operand(NamedTuple):
    """A matrix: its first element, and either its strides or none if it is packed."""

    first: Element
    strides: tuple[int, int] | None


@dataclass(frozen=True)
class Pack:
    """Copies a matrix into the form that the back end's matmul kernel reads fastest."""

    side: Literal["left", "right"]
    rows: Index
    columns: Index
    source: Operand
    target: Element
    dtype: DType
    """That of the matmul's left operand, which says which kernel it is for."""
    batch: tuple[Axis, ...] = ()
    """Loops round it, for a stack of matrices."""

    @property
    def elements(self) -> Iterator[Element]:
        yield from (self.source.first, self.target)


class Blocking(NamedTuple):
    """How a matmul is split among a GPU's blocks."""

    rows: int
    columns: int
    depth: int
    """How much of it a block takes in at a time."""
    splits: int = 1
    """Into how many partial results, which lie one after another, the whole depth is cut."""


class Runs(NamedTuple):
    """The left matrix's rows come in runs, as the positions along each line of an image do."""

    length: int
    stride: Index
    """From the start of one run to that of the next."""


class Joined(NamedTuple):
    """Successive matmuls along a reduction axis of the batch, run as one of greater depth."""

    axis: str
    matmuls: int


@dataclass(frozen=True)
class Matmul:
    """A matmul for each position along `batch`, after its `packs`.

    The matmuls along reduction axes of `batch` add up.
    """

    node: Node
    batch: tuple[Axis, ...]
    rows: Axis
    columns: Axis
    depth: Axis
    left: Operand
    right: Operand
    out: Operand
    across_tiles: bool
    packs: tuple[Pack, ...] = ()
    blocking: Blocking | None = None
    runs: Runs | None = None
    joined: Joined | None = None

    @property
    def dtype(self) -> DType:
        """That of the left operand, which says which kernel runs it."""
        return self.left.first.buffer.dtype

    @property
    def elements(self) -> Iterator[Element]:
        for pack in self.packs:
            yield from pack.elements
        yield from (self.left.first, self.right.first, self.out.first)


@dataclass(frozen=True)
class Call:
    """A run of a routine for each position along `batch`, on dense operands."""

    batch: tuple[Axis, ...]
    node: Node
    """Says which routine, with what attributes and shapes."""
    operands: tuple[Element, ...]
    outputs: tuple[Element, ...]
    workspace: Buffer | None = None
    strides: tuple[int, ...] = ()
    """For a fused routine, whose operands need not be dense: those of each operand in turn."""

    @property
    def elements(self) -> Iterator[Element]:
        yield from (*self.operands, *self.outputs)
        if self.workspace:
            yield Element(self.workspace, Index())


@dataclass(frozen=True)
class RoutinePhase:
    """One launch of a routine that a GPU runs as several, with code that is written by hand."""

    name: str
    reads: tuple[Buffer, ...]
    writes: tuple[Buffer, ...]
    threads: int
    emit: Callable[[Any], None] = field(compare=False)
    """The other fields must settle the code, as equal phases are emitted once."""

    @property
    def elements(self) -> Iterator[Element]:
        return (Element(buffer, Index()) for buffer in (*self.reads, *self.writes))


Stage: TypeAlias = Nest | Pack | Matmul | Call | RoutinePhase


def _targets(stage: Stage) -> Sequence[Buffer]:
    match stage:
        case Nest():
            writers: list[Store | Reduce] = [*stage.stores, *stage.reductions]
            return [writer.target.buffer for writer in writers]
        case Pack():
            return [stage.target.buffer]
        case Matmul():
            return [stage.out.first.buffer, *(pack.target.buffer for pack in stage.packs)]
        case Call():
            return [*(b for b, _ in stage.outputs), *filter(None, [stage.workspace])]
        case RoutinePhase():
            return stage.writes


class Schedule(NamedTuple):
    tile: int
    tiles_per_task: int = 1

    def tasks(self, extent: int) -> int:
        return ceil_div(extent, self.tile * self.tiles_per_task)


class Rows(NamedTuple):
    """A body's buffer is a different row of a stack in each iteration."""

    stack: Buffer


class Turns(NamedTuple):
    """A body's buffer is a double-buffered carry, or its next value. The last is in `result`."""

    initial: Buffer
    result: Buffer
    spare: Buffer
    is_next: bool


@dataclass(frozen=True, eq=False)
class Recurrence:
    """A counted loop round a kernel's stages, which each tile runs from start to end."""

    length: int
    is_reversed: bool
    places: dict[Buffer, Buffer | Rows | Turns]
    """Where each of the stages' buffers lies, among those that the launch supplies."""

    def supplied(self, buffer: Buffer, written: bool = False) -> Sequence[Buffer]:
        match place := self.places[buffer]:
            case Turns(initial, result, spare):
                return (result, spare) if written else (initial, result, spare)
            case Rows(stack):
                return (stack,)
        return (place,)


@dataclass(frozen=True)
class Kernel:
    extent: Index
    schedule: Schedule
    stages: tuple[Stage, ...]
    local: frozenset[Buffer] = field(default_factory=frozenset)
    """The buffers of which each thread has its own, and that no tile expects to find filled."""
    sizes: tuple[str, ...] = ()
    """The names of the integers that a launch supplies."""
    recurrence: Recurrence | None = None

    @functools.cached_property
    def buffers(self) -> list[Buffer]:
        """Those that a launch supplies, in order of first use."""
        used = dict.fromkeys(element.buffer for stage in self.stages for element in stage.elements)
        return self._supplied(used, written=False)

    @property
    def written(self) -> set[Buffer]:
        """Those of `buffers` that it may change."""
        return {*self._supplied((b for stage in self.stages for b in _targets(stage)), True)}

    def _supplied(self, buffers: Iterable[Buffer], written: bool) -> list[Buffer]:
        outer = [buffer for buffer in buffers if buffer not in self.local]
        if loop := self.recurrence:
            return [*dict.fromkeys(x for buffer in outer for x in loop.supplied(buffer, written))]
        return outer

    @property
    def local_uses(self) -> list[list[Buffer]]:
        """For each stage, the local buffers that it touches."""
        return [[b for b, _ in stage.elements if b in self.local] for stage in self.stages]

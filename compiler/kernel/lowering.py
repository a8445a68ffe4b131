"""From a region to loop IR: values become registers, tile-local buffers or plain buffers."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Container, Sequence

from symgrad.compiler.kernel import loops
from symgrad.compiler.kernel.edges import Edges, edges_of
from symgrad.compiler.kernel.loops import (
    COUNT,
    START,
    TASK,
    Axis,
    Element,
    Kernel,
    Range,
    Scalar,
    Schedule,
)
from symgrad.compiler.kernel.scaling import Scaling
from symgrad.compiler.plan.actions import Launch
from symgrad.compiler.schedule.memory import plan_arena
from symgrad.compiler.schedule.regions import Cost, Region
from symgrad.compiler.schedule.statements import Access, Buffer, Statement
from symgrad.compiler.schedule.tiling import UNTILED, TiledAxes, slab_stride
from symgrad.ir.dims import Index
from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Node
from symgrad.ir.layout import Bound, Layout
from symgrad.ir.ops.reductions import reduce_sum
from symgrad.ir.ops.sources import constant, dim_value, iota
from symgrad.ir.primitives import Cumulation, Elementwise, FusedRoutine, Gather, Reduction, Scatter
from symgrad.ir.sizes import ceil_div, is_symbolic, surely_at_most, typical

Scheduler = Callable[[Cost, int, float, int], Schedule]
"""A back end's choice, from a region's cost and extent, the local bytes that it needs for each
position along the tiled axes, and the bytes that each task accumulates across its tiles."""

_EXTENT = "n"


def lower_region(
    region: Region, escaping: Container[Buffer], scheduler: Scheduler, scaling: Scaling
) -> tuple[Launch, list[Statement]]:
    """The region's launch, and the statements that then combine its tasks' partial results.

    Only the `escaping` buffers are seen outside the region.
    """
    tiling = region.tiling
    kept = kept_between_stages(region, escaping)
    partial_bytes = sum(
        statement.write.buffer.typical_bytes
        for statement in region.statements
        if tiling.tiled_axes[statement].crosses(statement)
    )
    sample = 16  # enough positions for padding not to count
    tiles = {
        buffer: _tile_of(buffer, writer, tiling.tiled_axes[writer], sample)
        for buffer, writer in kept.items()
    }
    uses = [
        [tiles[b] for statement in stage for b, _ in statement.accesses if b in kept]
        for stage in region.stages
    ]
    local_bytes = typical(plan_arena(uses).nbytes) / sample

    def choose(cost: Cost, extent: int, width: float) -> Schedule:
        return scheduler(cost, extent, local_bytes * width, math.ceil(partial_bytes * width))

    return _Lowering(region, scaling(region, choose), kept, escaping).run()


def kept_between_stages(region: Region, escaping: Container[Buffer]) -> dict[Buffer, Statement]:
    """The buffers that only later stages of the region read, each with one of its writers."""
    writers: dict[Buffer, Statement] = {}
    kept = {}
    for stage in region.stages:
        for statement in stage:
            kept.update({b: writers[b] for b, _ in statement.reads if b in writers})
        writers.update({b: s for s in stage for b, _ in s.writes if b not in escaping})
    return kept


def _tile_of(buffer: Buffer, writer: Statement, tiled: TiledAxes, length: int) -> Buffer:
    """A buffer for `length` positions' worth of one that a statement writes."""
    if tiled == UNTILED:
        return Buffer(buffer.shape, buffer.dtype)
    inner = slab_stride(dict(writer.writes)[buffer], tiled)
    assert inner is not None
    outer = ceil_div(buffer.size, inner * tiled.extent(writer))
    return Buffer((outer, length, inner), buffer.dtype)


class _Lowering:
    def __init__(
        self,
        region: Region,
        schedule: Schedule,
        kept: dict[Buffer, Statement],
        escaping: Container[Buffer],
    ) -> None:
        self._region, self._schedule, self._escaping = region, schedule, escaping
        self._extent, self._tiled_axes = region.tiling.extent, region.tiling.tiled_axes
        self._tasks = schedule.tasks(self._extent)
        self._is_ragged = schedule.tile != self._extent and (
            is_symbolic(self._extent) or self._extent % schedule.tile != 0
        )
        self._local = {
            b: _tile_of(b, s, self._tiled_axes[s], schedule.tile) for b, s in kept.items()
        }
        self._faults: list[Node] = []
        self._combiners: list[Statement] = []

    def run(self) -> tuple[Launch, list[Statement]]:
        stages = tuple(map(self._stage, self._region.stages))
        # A ragged kernel has a run-time trip count anyway, so it might as well serve any extent.
        sizes = {_EXTENT: self._extent} if self._is_ragged else {}
        extent = Index.of(_EXTENT if sizes else self._extent)
        kernel = Kernel(extent, self._schedule, stages, frozenset(self._local.values()), (*sizes,))
        return Launch(kernel, self._extent, (*sizes.values(),), (*self._faults,)), self._combiners

    def _stage(self, stage: Sequence[Statement]) -> loops.Stage:
        first = stage[0]
        if first.has_loop_body:
            return self._nest(stage)
        return self._matmul(first) if first.is_matmul else self._call(first)

    def _axes(self, statement: Statement, reduced: Container[int]) -> list[Axis]:
        """The statement's loops, with its tiled axes replaced by one loop over a tile."""
        axes = [Axis(f"i{a}", Index.of(n), n, a in reduced) for a, n in enumerate(statement.shape)]
        start, stop = self._tiled_axes[statement]
        if stop > start:
            tile = self._schedule.tile
            count = Index.of(COUNT if self._is_ragged else tile)
            axes[start:stop] = [axes[start]._replace(extent=count, length=tile, is_tiled=True)]
        return axes

    def _strides(self, statement: Statement, access: Access) -> tuple[int, dict[str, int]]:
        """An access's offset, and its stride for each variable."""
        buffer, layout = access
        start, stop = tiled = self._tiled_axes[statement]
        along = layout.merged_stride(start, stop) or 0
        strides = {f"i{a}": s for a, s in enumerate(layout.strides) if not start <= a < stop}
        offset = layout.offset
        if tiled == UNTILED:
            return offset, strides
        if buffer in self._local:
            # Steps over the whole tiled axis shrink to steps over one tile.
            period, shrunk = along * self._extent, along * self._schedule.tile
            strides = {a: s if s % period else s // period * shrunk for a, s in strides.items()}
            offset = layout.trimmed(spared=range(start, stop)).offset
            offset = offset // period * shrunk + offset % period
            offset -= sum(low * strides.get(f"i{a}", 0) for a, low, _ in layout.bounds)
        elif not surely_at_most(self._extent, self._schedule.tile):
            strides[START] = along
        return offset, strides | {f"i{start}": along}

    def _element(self, statement: Statement, access: Access) -> Element:
        at = Index.linear(*self._strides(statement, access))
        return Element(self._local.get(access.buffer, access.buffer), at)

    def _target(self, statement: Statement, target: Element) -> tuple[Element, bool]:
        """A result's destination, perhaps a partial result, and whether tiles accumulate there."""
        if not self._tiled_axes[statement].crosses(statement):
            return target, False
        if self._tasks != 1:
            whole = target.buffer
            partials = Buffer((self._tasks, whole.size), whole.dtype)
            target = Element(partials, target.at + Index.of(TASK) * whole.size)
            self._combiners.append(combiner(statement, partials))
        return target, self._schedule.tiles_per_task != 1

    def _matmul(self, statement: Statement) -> loops.Matmul:
        *batch, rows, columns, depth = self._axes(statement, statement.reduction_axes)

        def operand(access: Access, element: Element, down: Axis, across: Axis) -> loops.Operand:
            _, strides = self._strides(statement, access)
            first = Element(element.buffer, element.at.at_zero(down.name, across.name))
            return loops.Operand(first, (strides[down.name], strides[across.name]))

        left, right, out = ((x, self._element(statement, x)) for x in statement.accesses)
        target, across_tiles = self._target(statement, out[1])
        matrices = operand(*left, rows, depth), operand(*right, depth, columns)
        result = operand(out[0], target, rows, columns)
        axes = (*batch,), rows, columns, depth
        return loops.Matmul(statement.node, *axes, *matrices, result, across_tiles)

    def _call(self, statement: Statement) -> loops.Call:
        rank = max(len(layout.shape) for _, layout in statement.accesses)
        inner = [f"i{axis}" for axis in range(len(statement.shape), rank)]

        def firsts(accesses: Sequence[Access]) -> tuple[Element, ...]:
            elements = (self._element(statement, access) for access in accesses)
            return tuple(Element(buffer, at.at_zero(*inner)) for buffer, at in elements)

        operands, outputs = firsts(statement.reads), firsts(statement.writes)
        strided = statement.reads if isinstance(statement.op, FusedRoutine) else ()
        strides = tuple(stride for _, layout in strided for stride in layout.strides)
        batch = (*self._axes(statement, ()),)
        return loops.Call(batch, statement.node, operands, outputs, strides=strides)

    def _nest(self, stage: Sequence[Statement]) -> loops.Nest:
        axes, elements, edges = self._loops_and_elements(stage)
        values: dict[Access, Scalar] = {}
        stores, reductions = [], []
        for statement in stage:
            op, write = statement.op, statement.write
            reads = statement.reads[1:] if isinstance(op, Gather) else statement.reads
            for access in reads:
                if access not in values:
                    values[access] = _read(elements[access], edges.guards.get(access.layout.bounds))
            operands = [values[access] for access in reads]
            if isinstance(op, Reduction):
                target, across_tiles = self._target(statement, elements[write])
                start = op.initial(write.buffer.dtype)
                reductions.append(
                    loops.Reduce(target, operands[0], op.steps[0], start, across_tiles)
                )
            elif isinstance(op, Scatter):
                target, shift = elements[write], None
                if op.targets is None:
                    target, shift = self._shifted(statement, write, target, operands[0])
                stores.append(loops.Store(target, operands[-1], op.step, shift))
            else:
                values[write] = self._compute(statement, operands, elements)
                if write in elements:
                    stores.append(loops.Store(elements[write], values[write]))
        body = tuple(dict.fromkeys([*edges.guards.values(), *values.values()]))
        return loops.Nest((*axes,), body, (*stores,), (*reductions,), edges.interior)

    def _loops_and_elements(
        self, stage: Sequence[Statement]
    ) -> tuple[list[Axis], dict[Access, Element], Edges]:
        """A stage's loops, an element for each access that is more than a register, and guards."""
        written = {statement.write.buffer for statement in stage}
        elements = {
            access: self._element(stage[0], access)
            for access in dict.fromkeys(
                access for statement in stage for access in statement.accesses
            )
            if (b := access.buffer) not in written or b in self._local or b in self._escaping
        }
        separate = self._axes(
            stage[0], {axis for statement in stage for axis in statement.reduction_axes}
        )
        boxes = [layout.bounds for _, layout in elements if layout.bounds]
        padded = {f"i{bound.axis}" for box in boxes for bound in box}
        axes = _collapsed(separate, [element.at for element in elements.values()], padded)
        gone = {axis.name for axis in separate} - {axis.name for axis in axes}
        if gone:
            elements = {key: Element(b, at.at_zero(*gone)) for key, (b, at) in elements.items()}
        to_range = functools.partial(self._range, stage[0], separate, gone)
        return axes, elements, edges_of(stage[0].shape, boxes, to_range)

    def _range(
        self, statement: Statement, axes: Sequence[Axis], gone: Container[str], bound: Bound
    ) -> Range:
        """A bound in terms of the loops, once they are tiled and some are `gone` into the next."""
        start, stop = self._tiled_axes[statement]
        scale, origin = Index.of(1), Index()
        if bound.axis == start < stop:
            scale *= math.prod(statement.shape[start + 1 : stop])
            origin += Index.of(0 if surely_at_most(self._extent, self._schedule.tile) else START)
        at = [axis.name for axis in axes].index(f"i{bound.axis}")
        while axes[at].name in gone:
            at += 1
            scale, origin = scale * axes[at].extent, origin * axes[at].extent
        low = None if bound.low == 0 else scale * bound.low - origin
        high = None if bound.high == statement.shape[bound.axis] else scale * bound.high - origin
        return Range(axes[at].name, low, high)

    def _shifted(
        self, statement: Statement, access: Access, element: Element, position: Scalar
    ) -> tuple[Element, loops.Shift]:
        """Makes an indirect access: `position` indexes the last axis, which no loop walks."""
        shape = access.layout.shape
        counter, (_, strides) = f"i{len(shape) - 1}", self._strides(statement, access)
        shift = loops.Shift(position, strides[counter], shape[-1])
        return Element(element.buffer, element.at.at_zero(counter)), shift

    def _compute(
        self, statement: Statement, operands: list[Scalar], elements: dict[Access, Element]
    ) -> Scalar:
        op, dtype = statement.op, statement.write.buffer.dtype
        if op is None:
            return operands[0]
        if isinstance(op, Gather):
            table = statement.reads[0]
            return loops.Load(dtype, *self._shifted(statement, table, elements[table], operands[0]))
        if isinstance(op, Cumulation):
            return loops.Carry(dtype, op.initial(dtype), (*zip(op.steps, operands, strict=True),))
        assert isinstance(op, Elementwise)
        fault = None
        if op.failure:
            fault = len(self._faults)
            self._faults.append(statement.node)
        return loops.Apply(dtype, op, (*operands,), statement.node.attrs, fault)


def _read(element: Element, guard: loops.Inside | None) -> Scalar:
    source, dtype = element.buffer.source, element.buffer.dtype
    if source and source.op is constant and element.buffer.size == 1:
        if guard is None:
            return loops.Number(dtype, source.attrs["array"].reshape(()))
        if dtype is DType.bool and source.attrs["array"].item():
            return guard
    if source and source.op is iota:
        return loops.Position(dtype, element.at)
    if source and source.op is dim_value:
        return loops.Position(dtype, Index.of(source.attrs["size"]))
    return loops.Load(dtype, element, guard=guard)


def combiner(statement: Statement, partials: Buffer) -> Statement:
    """The statement that finishes one whose partial results are the rows of `partials`."""
    op = statement.op if isinstance(statement.op, Reduction) else reduce_sum
    shape = partials.shape if partials.shape[1] != 1 else partials.shape[:1]
    write = Access(statement.write.buffer, Layout.dense(shape[1:]).broadcast(shape))
    return Statement(
        statement.node, op, shape, (Access(partials, Layout.dense(shape)),), (write,), (0,)
    )


def _collapsed(
    axes: Sequence[Axis], indices: Sequence[Index], padded: Container[str]
) -> list[Axis]:
    """Loop coalescing: merges adjacent loops that every index walks as one, to fill vectors.

    The inner counter then covers both, and the outer one is to be taken as 0. A `padded` axis can
    only be the outer one.
    """
    merged: list[Axis] = []
    for axis in axes:
        if merged and (outer := merged[-1]).is_reduction == axis.is_reduction:
            is_even = (x.stride(axis.name) * axis.extent == x.stride(outer.name) for x in indices)
            if axis.name not in padded and all(is_even):
                extent, length = outer.extent * axis.extent, outer.length * axis.length
                merged[-1] = axis._replace(extent=extent, length=length)
                continue
        merged.append(axis)
    return merged

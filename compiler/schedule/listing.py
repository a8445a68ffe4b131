"""From a graph of primitives to statements. Views become the strides with which others read."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import replace

from symgrad.compiler.schedule.statements import Access, Buffer, Statement
from symgrad.ir import primitives
from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Node, Value
from symgrad.ir.layout import Layout
from symgrad.ir.ops.barriers import barrier, milestone
from symgrad.ir.ops.collectives import Collective
from symgrad.ir.ops.conversion import cast
from symgrad.ir.ops.sources import constant
from symgrad.ir.ops.views import padded_slice
from symgrad.ir.primitives import Primitive
from symgrad.ir.sizes import typical
from symgrad.ir.step import Step
from symgrad.ir.types import Ints, TensorType
from symgrad.passes.recomputation.phases import phases, repeated_nodes


def _whole(buffer: Buffer) -> Access:
    return Access(buffer, Layout.dense(buffer.shape))


class Listing:
    """Statements in an order in which they can run, and a buffer of its own for each result."""

    def __init__(self, step: Step, reads_halves: bool) -> None:
        self._reads_halves = reads_halves
        self.phases: list[list[Statement]] = []
        """Each is over before the next begins."""
        self.sources: dict[Value, Buffer] = {}
        self._homes: dict[Value, Access] = {}
        ordered = phases(step)
        self._repeated = repeated_nodes(step) if len(ordered) > 1 else set()
        self._claimed: set[Buffer] = set()
        positions: defaultdict[Node, list[int]] = defaultdict(list)
        for position, value in enumerate(step.results):
            positions[value.node].append(position)
        results: dict[int, Buffer] = {}
        for nodes in ordered:
            self.phases.append([])
            for node in nodes:
                self._add(node)
            for position in sorted(at for node in nodes for at in positions.get(node, ())):
                results[position] = self._claim(step.results[position])
        self.results = [results[position] for position in range(len(step.results))]
        self._drop_unread()

    def _drop_unread(self) -> None:
        """Dead-code elimination. An empty node emits no statement, so its operands may be dead."""
        read = set(self.results)
        for phase in reversed(self.phases):
            kept = []
            for statement in reversed(phase):
                has_effect = isinstance(statement.op, primitives.Control | Collective)
                is_read = any(buffer in read for buffer, _ in statement.writes)
                if has_effect or is_read or statement.can_fail:
                    kept.append(statement)
                    read.update(buffer for buffer, _ in statement.reads)
            phase[:] = reversed(kept)

    def _claim(self, result: Value) -> Buffer:
        buffer = self._dense(result)
        if buffer.source or buffer in self._claimed:
            buffer = self._copied(result)
        self._claimed.add(buffer)
        return buffer

    def _add(self, node: Node) -> None:
        op = node.op
        assert isinstance(op, Primitive)
        if isinstance(op, primitives.View):
            data = node.inputs[0]
            buffer, layout = self._homes[data] if op is barrier else self._unpadded(data)
            if op is padded_slice and buffer.is_counter:
                buffer, layout = self._addressable(Access(buffer, layout), data)
            if (viewed := op.restride(layout, node)) is None:
                buffer, viewed = self._copied(data), Layout.dense(node.out.shape)
            self._homes[node.out] = Access(buffer, viewed)
            return
        source = node if isinstance(op, primitives.Source) else None
        if op is milestone:  # the phases stand for it, so only its value is left
            source = constant(True).node
        for value in node.outputs:
            self._homes[value] = _whole(Buffer(value.shape, value.dtype, source))
        if source:
            self.sources[node.out] = self._homes[node.out].buffer
        else:
            self._compute(node, op)

    def _compute(self, node: Node, op: Primitive) -> None:
        reads_padding = isinstance(op, primitives.Elementwise)
        reads = [self._homes[x] if reads_padding else self._unpadded(x) for x in node.inputs]
        buffer, whole = out = self._homes[node.out]
        shape = whole.shape
        match op:
            case primitives.Elementwise():
                self._loops(node, op, shape, [_broadcast(access, shape) for access in reads], out)
            case primitives.Cumulation():
                self._loops(node, op, shape, reads, out, (node.attrs["axis"],))
            case primitives.Reduction():
                shape = node.inputs[0].shape
                self._loops(node, op, shape, reads, _broadcast(out, shape), node.attrs["axes"])
            case primitives.Assembly():
                for read, part in zip(reads, op.parts(whole, node), strict=True):
                    self._loops(node, None, part.shape, [read], Access(buffer, part))
            case primitives.Gather():
                table, layout = self._addressable(reads[0], node.inputs[0])
                picked = Access(table, layout.indexed(node.attrs["axis"], shape))
                self._loops(node, op, shape, [picked, _broadcast(reads[1], shape)], out)
            case primitives.Scatter():
                if node.attrs.get("keeps_base", True):
                    self._loops(node, None, shape, reads[:1], out)
                shape = node.inputs[-1].shape
                targets = (
                    op.targets(whole, node)
                    if op.targets
                    else whole.indexed(node.attrs["axis"], shape)
                )
                reads = [_broadcast(access, shape) for access in reads[1:]]
                self._loops(node, op, shape, reads, Access(buffer, targets))
            case primitives.Contraction():
                if self._reads_halves:
                    pairs = zip(node.inputs, reads, strict=True)
                    reads = [self._before_widening(value) or read for value, read in pairs]
                matmul = _matmul(node, op, reads[0], reads[1], out)
                self.phases[-1].append(replace(matmul, is_repeated=node in self._repeated))
            case primitives.Routine() if all(value.size == 0 for value in node.outputs):
                pass
            case primitives.FusedRoutine():
                self.phases[-1].append(self._fused(node, op, reads))
            case primitives.Routine():
                self._routine(node, op)
            case _:
                operands = tuple(_whole(self._dense(value)) for value in node.inputs)
                results = tuple(self._homes[value] for value in node.outputs)
                self.phases[-1].append(Statement(node, op, (), operands, results))

    def _routine(self, node: Node, op: primitives.Routine) -> None:
        runs = math.prod(node.inputs[0].shape[: -op.core_rank])
        loops = (runs,) if runs != 1 else ()

        def by_runs(buffer: Buffer) -> Access:
            return Access(buffer, Layout.dense((*loops, buffer.size // runs)))

        reads = tuple(by_runs(self._dense(value)) for value in node.inputs)
        writes = tuple(by_runs(self._homes[value].buffer) for value in node.outputs)
        self.phases[-1].append(Statement(node, op, loops, reads, writes))

    def _fused(self, node: Node, op: primitives.FusedRoutine, reads: list[Access]) -> Statement:
        inputs = [*node.inputs]
        for at, (role, value) in enumerate(zip(node.roles, node.inputs, strict=True)):
            if role in op.widens and (stored := self._before_widening(value)):
                known = TensorType(value.shape, stored.buffer.dtype)
                reads[at], inputs[at] = stored, Value(value.node, value.index, known)
        strided = tuple(map(self._addressable, reads, node.inputs))
        return Statement(node.with_inputs(inputs), op, (), strided, (self._homes[node.out],))

    def _before_widening(self, value: Value) -> Access | None:
        """Where its elements lie as 16-bit floats, if it is a view of a cast from those."""
        node, op = value.node, value.node.op
        if op is cast and value.dtype is DType.float32 and node.inputs[0].dtype.is_half:
            return self._unpadded(node.inputs[0])
        if not isinstance(op, primitives.View) or op in (barrier, padded_slice):
            return None
        stored = self._before_widening(node.inputs[0])
        if stored is None or (layout := op.restride(stored.layout, node)) is None:
            return None
        return Access(stored.buffer, layout)

    def _unpadded(self, value: Value) -> Access:
        home = self._homes[value]
        return _whole(self._copied(value)) if home.layout.bounds else home

    def _addressable(self, home: Access, value: Value) -> Access:
        """A counter is written to memory: all of it, or the view of it if that is smaller."""
        counter, layout = home
        if not counter.is_counter:
            return home
        if typical(value.size) <= typical(counter.size):
            return _whole(self._copied(value))
        stored = Buffer(counter.shape, counter.dtype)
        self._loops(value.node, None, counter.shape, [_whole(counter)], _whole(stored))
        return Access(stored, layout)

    def _dense(self, value: Value) -> Buffer:
        """A buffer that holds a value in row-major order, and nothing else."""
        buffer, layout = self._homes[value]
        is_whole = layout == Layout.dense(value.shape) and buffer.size == value.size
        return buffer if is_whole and not buffer.is_counter else self._copied(value)

    def _copied(self, value: Value) -> Buffer:
        buffer = Buffer(value.shape, value.dtype)
        self._loops(value.node, None, value.shape, [self._homes[value]], _whole(buffer))
        return buffer

    def _loops(
        self,
        node: Node,
        op: Primitive | None,
        shape: Ints,
        reads: list[Access],
        write: Access,
        reduced: Ints = (),
    ) -> None:
        if 0 in shape:
            return
        if 1 in shape:
            kept = [axis for axis, length in enumerate(shape) if length != 1]
            *reads, write = (
                Access(buffer, layout.transposed((*kept, *range(len(shape), len(layout.shape)))))
                for buffer, layout in (*reads, write)
            )
            reduced = tuple(position for position, axis in enumerate(kept) if axis in reduced)
            shape = tuple(shape[axis] for axis in kept)
        self.phases[-1].append(Statement(node, op, shape, (*reads,), (write,), (*sorted(reduced),)))


def _broadcast(access: Access, shape: Ints) -> Access:
    return Access(access.buffer, access.layout.broadcast(shape))


def _matmul(node: Node, op: Primitive, lhs: Access, rhs: Access, out: Access) -> Statement:
    *batch, rows, depth = lhs.layout.shape
    shape = (*batch, rows, rhs.layout.shape[-1], depth)

    def spread(access: Access, absent: int) -> Access:
        """A matrix's access over the loops (rows, columns, depth). It ignores the `absent` one."""
        *strides, down, across = access.layout.strides
        inner = [across, down] if absent == 0 else [down, across]
        inner.insert(absent, 0)
        return Access(access.buffer, Layout(shape, (*strides, *inner), access.layout.offset))

    reduced = (*node.attrs.get("axes", ()), len(shape) - 1)
    return Statement(node, op, shape, (spread(lhs, 1), spread(rhs, 0)), (spread(out, 2),), reduced)

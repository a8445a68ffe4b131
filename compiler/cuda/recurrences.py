"""Persistent kernels: a scan whose iterations stay within a block is one launch.

Each block takes one tile of the body, such as a row of a recurrent network's batch or the whole of
a small state, through every iteration. Only a barrier then lies between two iterations.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from symgrad.compiler.cuda.block import Block
from symgrad.compiler.kernel.loops import (
    Apply,
    Element,
    Load,
    Matmul,
    Nest,
    Operand,
    Recurrence,
    Reduce,
    Rows,
    Scalar,
    Turns,
)
from symgrad.compiler.llvm.values import Pointer, Reg
from symgrad.compiler.plan.actions import Launch
from symgrad.compiler.schedule.fuse import ControlFlow
from symgrad.compiler.schedule.statements import Buffer
from symgrad.ir.dims import Index
from symgrad.ir.dtypes import DType
from symgrad.ir.ops.arithmetic import add, multiply
from symgrad.ir.ops.conversion import cast
from symgrad.runtime.cuda.driver import ITERATION_TICKETS, LAUNCH_TICKETS

MOST_ITERATIONS = LAUNCH_TICKETS // ITERATION_TICKETS
"""Ctrl-C cannot stop a kernel, so a longer loop stays on the host."""


def as_recurrence(flow: ControlFlow, launch: Launch) -> Launch:
    """The launch of a whole tiled loop, from that of its body."""
    statement, (body,) = flow.statement, flow.bodies
    attrs = statement.node.attrs
    operands, results = (
        [b for b, _ in accesses] for accesses in (statement.reads, statement.writes)
    )
    carries, scanned = attrs["carries"], attrs["scanned"]
    reads: list[Buffer | Rows | Turns] = [*operands]
    writes: list[Buffer | Rows | Turns] = [*results[:carries], *map(Rows, results[carries:])]
    reads[carries : carries + scanned] = map(Rows, operands[carries:][:scanned])
    for at, result in enumerate(results[:carries]):
        if result is not operands[at]:
            turns = operands[at], result, Buffer(result.shape, result.dtype)
            reads[at], writes[at] = Turns(*turns, is_next=False), Turns(*turns, is_next=True)
    bound = dict(zip([*body.arguments, *body.outputs], [*reads, *writes], strict=True))
    places = {buffer: bound.get(buffer.storage, buffer) for buffer in launch.buffers}
    stages = (_as_nest(x) if isinstance(x, Matmul) else x for x in launch.kernel.stages)
    recurrence = Recurrence(attrs["length"], attrs["reverse"], places)
    return launch._replace(kernel=replace(launch.kernel, stages=(*stages,), recurrence=recurrence))


def _as_nest(matmul: Matmul) -> Nest:
    """A tile has too few rows for the matrix kernel, whose speed comes from reusing operands."""

    def element(operand: Operand, *axes: str) -> Element:
        steps = zip(axes, operand.strides or (), strict=True)
        buffer, first = operand.first
        return Element(buffer, sum((Index.of(name) * stride for name, stride in steps), first))

    rows, columns, depth = matmul.rows, matmul.columns, matmul.depth
    out = element(matmul.out, rows.name, columns.name)
    dtype, body, factors = out.buffer.dtype, list[Scalar](), []
    for operand, down, across in ((matmul.left, rows, depth), (matmul.right, depth, columns)):
        source = element(operand, down.name, across.name)
        body.append(Load(source.buffer.dtype, source))
        if source.buffer.dtype is not dtype:
            body.append(Apply(dtype, cast, (body[-1],), {"dtype": dtype}))
        factors.append(body[-1])
    term = Apply(dtype, multiply, (*factors,), {})
    total = Reduce(out, term, add, 0.0, across_tiles=False)
    return Nest((*matmul.batch, rows, columns, depth), (*body, term), (), (total,))


@contextmanager
def iterations(loop: Recurrence, block: Block) -> Iterator[None]:
    """Repeats what is emitted inside, with the body's buffers pointing where they then lie."""
    builder, supplied = block.builder, {**block.pointers}
    length = builder.index(block.value(loop.length))

    def place(buffer: Buffer, step: Reg) -> Pointer:
        match where := loop.places[buffer]:
            case Rows(stack):
                row = length - 1 - step if loop.is_reversed else step
                return supplied[stack].to(buffer.dtype) + row * block.value(buffer.size)
            case Turns(initial, result, spare, is_next):
                is_result = ((length - step) & 1).eq(int(is_next))
                turn = supplied[result].where(is_result, supplied[spare])
                return turn if is_next else supplied[initial].where(step.eq(0), turn)
        return supplied[where]

    with builder.loop(0, length) as step:
        block.pointers |= {buffer: place(buffer, step) for buffer in loop.places}
        block.ticket += step.min(MOST_ITERATIONS - 1).to(DType.uint64) * ITERATION_TICKETS
        yield

"""A routine on a GPU is a list of launches, which pass their results on through new buffers."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from symgrad.compiler.cuda.block import MOST_THREADS, Block
from symgrad.compiler.kernel.loops import Kernel, RoutinePhase, Schedule
from symgrad.compiler.llvm.values import Reg
from symgrad.compiler.plan.actions import Launch
from symgrad.compiler.schedule.statements import Buffer, Statement
from symgrad.ir.dims import Index
from symgrad.ir.dtypes import DType
from symgrad.ir.errors import GraphError
from symgrad.ir.op import Op

ROUTINES: dict[Op, Callable[..., Sequence[Launch]]] = {}
"""Each takes a node, a list of its dense operands and each output, and covers all leading axes."""


def routine_launches(statement: Statement) -> Sequence[Launch]:
    node = statement.node
    if node.op not in ROUTINES:
        raise GraphError(f"{node.op.name} does not run on a GPU\n  in {node.origin}")
    operands = [buffer for buffer, _ in statement.reads]
    return ROUTINES[node.op](node, operands, *(buffer for buffer, _ in statement.writes))


def phase(
    name: str,
    emit: Callable[[Block], None],
    reads: Sequence[Buffer],
    writes: Sequence[Buffer],
    blocks: int,
    threads: int,
    sizes: Mapping[str, int] = {},
) -> Launch:
    """A launch of a hand-written kernel.

    `emit` finds the buffers in `block.pointers`, and the sizes in `block.variables`.
    """
    stage = RoutinePhase(name, (*reads,), (*writes,), threads, emit)
    kernel = Kernel(Index.of(blocks), Schedule(1), (stage,), sizes=(*sizes,))
    return Launch(kernel, blocks, (*sizes.values(),))


def thread_each(
    name: str,
    emit: Callable[[Block, Reg, Reg], None],
    reads: Sequence[Buffer],
    writes: Sequence[Buffer],
    runs: int,
    count: int,
    sizes: Mapping[str, int] = {},
) -> Launch:
    """A launch of `runs * count` threads, each of which runs `emit(block, run, item)`."""

    def emit_all(block: Block) -> None:
        run, item = place_in_grid(block, block.variables["count"])
        with block.when(run < block.variables["runs"]):
            emit(block, run, item)

    blocks, sizes = -(-runs * count // MOST_THREADS), {"runs": runs, "count": count, **sizes}
    return phase(name, emit_all, reads, writes, blocks, MOST_THREADS, sizes)


def place_in_grid(block: Block, width: Reg) -> tuple[Reg, Reg]:
    """This thread's global index, as a quotient and remainder of `width`."""
    number = block.index.to(DType.int64) * block.threads + block.thread.to(DType.int64)
    row = number // width
    return row, number - row * width

"""The orthogonal factorisations, each in one launch, with a block of threads for each matrix."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from symgrad.compiler.cuda.block import MOST_THREADS, Block, power_of_two_from
from symgrad.compiler.cuda.routines.base import ROUTINES, phase
from symgrad.compiler.llvm.linalg.methods import METHODS
from symgrad.compiler.llvm.linalg.teams import Team, extents_of, run_method, workspace_size
from symgrad.compiler.llvm.values import Reg
from symgrad.compiler.plan.actions import Launch
from symgrad.compiler.schedule.statements import Buffer
from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Node
from symgrad.ir.sizes import typical
from symgrad.runtime.cuda.driver import WARP

_ELEMENTS_PER_THREAD = 16


class _BlockTeam(Team):
    def __init__(self, block: Block) -> None:
        self.builder, self._block = block.builder, block

    @contextmanager
    def each(self, start: Reg | int, stop: Reg | int) -> Iterator[Reg]:
        block = self._block
        block.barrier()
        with self.builder.loop(block.thread.to(DType.int64) + start, stop, block.threads) as at:
            yield at
        block.barrier()

    @contextmanager
    def grid(self, rows: Reg, columns: Reg) -> Iterator[tuple[Reg, Reg]]:
        with self.each(0, rows * columns) as at:
            row = at // columns
            yield row, at - row * columns


def _lower(node: Node, operands: Sequence[Buffer], *outputs: Buffer) -> list[Launch]:
    method, extents = METHODS[node.op](node), extents_of(node)
    runs = math.prod(node.inputs[0].shape[:-2])
    workspace = Buffer((runs, workspace_size(method, extents)), operands[0].dtype)
    names = [(f"rows{at}", f"columns{at}") for at in range(len(extents))]

    def emit(block: Block) -> None:
        given = [(block.variables[rows], block.variables[columns]) for rows, columns in names]
        batches = [block.pointers[buffer] for buffer in (*operands, *outputs)]
        run = block.index.to(DType.int64)
        own = block.pointers[workspace] + run * workspace_size(method, given)
        run_method(method, _BlockTeam(block), batches, given, run, own)

    sizes = dict(zip(sum(names, ()), sum(extents, ()), strict=True))
    wanted = power_of_two_from(typical(math.prod(extents[0])) // _ELEMENTS_PER_THREAD)
    threads = min(max(wanted, WARP), MOST_THREADS)
    reads, writes = [*operands, workspace], [*outputs, workspace]
    return [phase(method.name, emit, reads, writes, runs, threads, sizes)]


ROUTINES.update(dict.fromkeys(METHODS, _lower))

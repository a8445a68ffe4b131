"""Copies as launches, which can be a graph's nodes, share a grid, and be skipped after a fault."""

from __future__ import annotations

from collections.abc import Container
from dataclasses import replace

from symgrad.compiler.cuda.block import MOST_THREADS, Block
from symgrad.compiler.cuda.costs import GpuCosts
from symgrad.compiler.cuda.routines.base import phase
from symgrad.compiler.llvm.values import SCALAR
from symgrad.compiler.plan.actions import Launch
from symgrad.compiler.schedule.fuse import Fused
from symgrad.compiler.schedule.regions import Region, form_regions
from symgrad.compiler.schedule.statements import Access, Buffer, Statement
from symgrad.ir.dtypes import DType
from symgrad.ir.layout import Layout
from symgrad.ir.sizes import ceil_div
from symgrad.runtime.cuda.driver import VECTOR_BYTES

_BLOCK_BYTES = MOST_THREADS * VECTOR_BYTES


def with_commits(fused: Fused, commits: Container[Buffer]) -> tuple[Fused, list[Region]]:
    """Ends a step with regions that copy these updates to their parameters, and gives those too.

    Unlike a plan's own commits, which have a grid to themselves, they can join an earlier one.
    """
    statements = (s for part in fused.parts for stage in part.stages for s in stage)
    writers = {b.storage: s.node for s in statements for b, _ in s.writes if b.storage in commits}
    updates, copies = {**fused.updates}, []
    for new, node in writers.items():
        if new.size != 0:
            layout, target = Layout.dense((new.size,) * (new.size != 1)), replace(new)
            updates[target] = updates.pop(new)
            accesses = (Access(new, layout),), (Access(target, layout),)
            copies.append(Statement(node, None, layout.shape, *accesses))
    regions = [part for part in form_regions([copies], GpuCosts()) if isinstance(part, Region)]
    return replace(fused, parts=[*fused.parts, *regions], updates=updates), regions


def copy_launch(nbytes: int) -> Launch:
    """Its buffers are the source and then the target."""
    source, target = (Buffer((nbytes,), DType.uint8) for _ in range(2))

    def emit(block: Block) -> None:
        builder, length = block.builder, block.variables["nbytes"]
        first, thread = block.index.to(DType.int64) * _BLOCK_BYTES, block.thread.to(DType.int64)

        def move(dtype: DType, lanes: int) -> None:
            width, stop = dtype.itemsize * max(lanes, 1), (first + _BLOCK_BYTES).min(length)
            with builder.loop(first + thread * width, stop, MOST_THREADS * width) as at:
                here, there = ((block.pointers[b] + at).to(dtype) for b in (source, target))
                there.store_aligned(here.load_aligned(lanes))

        is_aligned = (length % VECTOR_BYTES).eq(0)
        builder.branch(is_aligned, lambda: move(DType.uint32, 4), lambda: move(DType.uint8, SCALAR))

    blocks = ceil_div(nbytes, _BLOCK_BYTES)
    return phase("copy", emit, [source], [target], blocks, MOST_THREADS, {"nbytes": nbytes})

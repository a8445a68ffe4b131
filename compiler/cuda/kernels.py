"""A kernel of the loop IR as a GPU's: a block for each task, and a barrier after each stage."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from contextlib import ExitStack

from symgrad.compiler.cuda.block import MOST_THREADS, NAME, Block, Grid, power_of_two_from
from symgrad.compiler.cuda.gpu import Gpu
from symgrad.compiler.cuda.lengths import known_factor
from symgrad.compiler.cuda.matmul import emit_matmul
from symgrad.compiler.cuda.nests import emit_nest
from symgrad.compiler.cuda.recurrences import iterations
from symgrad.compiler.cuda.transposes import emit_transpose, find_transpose
from symgrad.compiler.kernel.loops import COUNT, START, TASK, Kernel, Matmul, Nest, RoutinePhase
from symgrad.compiler.plan.actions import Launch
from symgrad.compiler.schedule.memory import Arena, plan_arena
from symgrad.compiler.schedule.statements import Buffer
from symgrad.ir.dtypes import DType
from symgrad.ir.sizes import is_symbolic, most
from symgrad.runtime import cache
from symgrad.runtime.cuda import driver


def gpu_kernel(launches: Sequence[Launch], gpu: Gpu, is_guarded: bool) -> driver.Kernel:
    """The kernel of some launches that share a grid, and take its blocks in turn.

    It takes all their buffers, then all their sizes, and then where each later one's blocks start.
    A guarded kernel does nothing if an earlier one has failed. Equal kernels get one name.
    """
    grid = Grid(max(_threads(launch.kernel) for launch in launches))
    builder, names = grid.builder, itertools.count()
    pointers = [
        [builder.pointer_parameter(f"b{next(names)}", buffer.dtype) for buffer in launch.buffers]
        for launch in launches
    ]
    sizes = [[builder.parameter(f"n{next(names)}") for _ in x.sizes] for x in launches]
    starts = [builder.parameter(f"start{at}").to(DType.uint32) for at in range(1, len(launches))]
    if is_guarded:
        grid.stop_after_a_fault()
    ticket = grid.ticket
    for at, launch in enumerate(launches):
        index = grid.block - starts[at - 1] if at else grid.block
        block = Block(grid, launch, pointers[at], sizes[at], index, ticket)
        if at == len(starts):
            _emit(launch, block, gpu)
            break
        with builder.when(grid.block < starts[at]):
            _emit(launch, block, gpu)
            builder.return_()
        ticket += len(launch.faults)
    source = str(grid)
    name = f"{NAME}_{cache.digest(source)[:20]}"
    source = source.replace(f"@{NAME}(", f"@{name}(", 1)
    return driver.Kernel(name, source, grid.threads, (*grid.atoms,))


def _emit(launch: Launch, block: Block, gpu: Gpu) -> None:
    match launch.kernel.stages:
        case [RoutinePhase() as phase]:
            phase.emit(block)
        case [Matmul() as matmul]:
            emit_matmul(matmul, None, block, gpu)
        case [Matmul() as matmul, Nest() as epilogue]:
            emit_matmul(matmul, epilogue, block, gpu)
        case _:
            _emit_tiles(launch, block)


def shared_arena(kernel: Kernel) -> Arena:
    """The places of tile-local buffers. Shared memory is static, so each gets its greatest size."""
    bounded = {b: Buffer((most(b.size),), b.dtype) for b in kernel.local}
    arena = plan_arena([[bounded[b] for b in buffers] for buffers in kernel.local_uses])
    originals = {bound: buffer for buffer, bound in bounded.items()}
    return Arena({originals[b]: offset for b, offset in arena.offsets.items()}, arena.nbytes)


def _threads(kernel: Kernel) -> int:
    match kernel.stages[0]:
        case RoutinePhase(threads=threads):
            return threads
        case Matmul():
            return MOST_THREADS
    widest = max(math.prod(axis.typical for axis in nest.axes) for nest in _nests(kernel))
    return min(max(power_of_two_from(widest // 4), driver.WARP), MOST_THREADS)


def _nests(kernel: Kernel) -> list[Nest]:
    return [stage for stage in kernel.stages if isinstance(stage, Nest)]


def _emit_tiles(launch: Launch, block: Block) -> None:
    kernel, builder = launch.kernel, block.builder
    arena = shared_arena(kernel)
    local = block.shared(arena.nbytes, DType.uint8)
    block.pointers |= {b: (local + offset).to(b.dtype) for b, offset in arena.offsets.items()}
    nests, room = _nests(kernel), driver.SHARED_BYTES - arena.nbytes
    transposes = [find_transpose(nest, kernel, room) for nest in nests]
    needs = [block.threads * driver.VECTOR_BYTES for nest in nests if nest.reductions]
    needs += [transpose.shared_bytes for transpose in transposes if transpose]
    exchange = block.shared(max(needs, default=0), DType.uint8)

    tile, per_task = kernel.schedule
    # Only what bears on vectors, so that other extents still share the kernel.
    factor = known_factor(tile, launch.extent)
    block.multiples = {START: tile, COUNT: math.gcd(factor, driver.VECTOR_BYTES)}
    task = (block.index // block.per_task).to(DType.int64)
    extent = builder.index(block.value(kernel.extent))
    start = first = task * (tile * per_task)
    with ExitStack() as tiles:
        if per_task > 1:
            stop = (first + tile * per_task).min(extent)
            start = tiles.enter_context(builder.loop(first, stop, tile))
        is_whole = factor == tile and is_symbolic(launch.extent)
        count = builder.constant(tile) if is_whole else (extent - start).min(tile)
        block.variables |= {TASK: task, START: start, COUNT: count}
        if kernel.recurrence:
            tiles.enter_context(iterations(kernel.recurrence, block))
        for nest, transpose in zip(nests, transposes, strict=True):
            if transpose:
                emit_transpose(nest, transpose, block, exchange)
            else:
                emit_nest(nest, block, start.ne(first), exchange)
            if per_task > 1 or kernel.recurrence or nest is not kernel.stages[-1]:
                block.barrier()

"""A GPU's preferences: a block runs a tile, and there should be a few hundred blocks.

Time is counted in nanoseconds of one block. The figures are estimates from data sheets, and depend
on no particular card, so that a sum's order, and its bits, are the same on all of them.
"""

from __future__ import annotations

import math

from symgrad.compiler.cuda.block import MOST_THREADS, power_of_two_from
from symgrad.compiler.cuda.transposes import SHORTEST_SIDE
from symgrad.compiler.kernel.loops import Schedule
from symgrad.compiler.kernel.lowering import Scheduler
from symgrad.compiler.schedule.regions import Cost, Region
from symgrad.compiler.schedule.stages import LONGEST_STAGE
from symgrad.compiler.schedule.statements import Buffer, Statement
from symgrad.compiler.schedule.tiling import UNTILED, TiledAxes, shares_targets
from symgrad.ir.primitives import Contraction, Cumulation, Elementwise, Gather, Scatter
from symgrad.ir.sizes import is_symbolic, most, typical, typicals
from symgrad.runtime.cuda.driver import SHARED_BYTES, VECTOR_BYTES, WARP

LOCAL_BYTES = SHARED_BYTES - MOST_THREADS * VECTOR_BYTES
"""For tile-local buffers. The rest of shared memory is where reductions combine their warps."""

_LAUNCH = 4000
_BLOCKS_AT_ONCE = 256
_FEWEST_PARTIALS, _MOST_PARTIALS = 128, 1024
_PARTIAL_WORK = 4096  # iterations that repay a block for combining its threads' totals
_FEWEST_TERMS = 8  # in a partial result, so that writing it costs little beside reading them
_LONGEST_RUN = 32  # of tiles added one after another, beyond which rounding errors pile up
_LARGE_TRANSPOSE = 1 << 18  # elements; fewer would leave multiprocessors without a patch
_MOST_GROWTH = 16  # over its typical size, of a tile that is still meant to fit shared memory


class GpuCosts:
    most_statements = 120  # each has at most four buffers, and a launch takes 4 KB of arguments
    longest_stage = LONGEST_STAGE
    cached_bytes = math.inf

    def stands_alone(self, statement: Statement) -> bool:
        return not statement.has_loop_body

    def cost(self, statement: Statement, tiled: TiledAxes) -> Cost:
        if statement.repeats == "equal" and shares_targets(statement, tiled):
            return Cost(math.inf)  # under CUDA's memory model even equal stores race
        if not (statement.has_loop_body or statement.is_matmul):
            return Cost(math.inf)  # a routine has launches of its own
        shape = typicals(statement.shape)
        work = math.prod(shape) * _weight(statement)
        outer, inner = math.prod(shape[: tiled.start]), math.prod(shape[tiled.stop :])
        # Neighbouring threads should touch neighbouring addresses.
        multiple = WARP if tiled != UNTILED and inner == 1 and outer > 1 else 1
        if tiled.stop - 1 in _transposed_axes(statement):
            multiple = WARP
        if isinstance(statement.op, Cumulation):
            # A thread has a whole line to itself, so a block with few lines is mostly idle.
            length = math.prod(shape[axis] for axis in statement.reduction_axes)
            return Cost(work, per_tile=10 * length, multiple=multiple if tiled == UNTILED else WARP)
        if tiled.crosses(statement):
            partials = typical(statement.write.buffer.size) * _weight(statement)
            return Cost(work + _LAUNCH * _BLOCKS_AT_ONCE, partials, multiple=multiple)
        return Cost(work, multiple=multiple)

    def time(self, cost: Cost, extent: int) -> float:
        blocks = min(-(-extent // cost.multiple), _BLOCKS_AT_ONCE)
        return _LAUNCH + cost.work / blocks + cost.per_tile

    def traffic(self, buffer: Buffer) -> float:
        return buffer.typical_bytes / 750  # written and read again at 1.5 TB/s


def _transposed_axes(statement: Statement) -> set[int]:
    """The sides of the patches in which a large map transposes, which a tile should not cut."""
    is_map = statement.op is None or isinstance(statement.op, Elementwise)
    if not is_map or statement.iterations < _LARGE_TRANSPOSE:
        return set()
    last, lengths = len(statement.shape) - 1, typicals(statement.shape)
    strided = (x.strides for _, x in statement.reads if x.strides[last] not in (0, 1, -1))
    down = {at for strides in strided for at, stride in enumerate(strides) if stride in (1, -1)}
    sides = {last, *down} if down else set()
    return sides if all(lengths[at] >= SHORTEST_SIDE for at in sides) else set()


def _weight(statement: Statement) -> float:
    """The time of one iteration."""
    match statement.op:
        case Elementwise(cost=cost):
            return 0.1 + cost / 64
        case Gather() | Scatter():
            return 1
        case Contraction():  # as plain loops, in a persistent kernel
            return 0.04
    return 0.25


def scheduler(region: Region) -> Scheduler:
    """Tile lengths are numbers, so a symbolic extent changes only the size of the grid."""
    widest = max(statement.iterations for statement in region.statements)
    growth = min(max(_growth(s, region) for s in region.statements), _MOST_GROWTH)
    has_halves = any(
        b.dtype.is_half for statement in region.statements for b, _ in statement.accesses
    )
    filled = MOST_THREADS * (8 if has_halves else 4)  # iterations: a vector for each thread

    def schedule(cost: Cost, extent: int, local_bytes: float, partial_bytes: int) -> Schedule:
        """The shortest tile that fills a block, as far as shared memory allows."""
        longest = power_of_two_from(most(extent)) if is_symbolic(extent) else extent
        extent = typical(extent)
        partials = min(max(widest // _PARTIAL_WORK, _FEWEST_PARTIALS), _MOST_PARTIALS)
        run = -(-extent // partials) if partial_bytes else 1
        for statement in region.statements:
            if region.tiling.tiled_axes[statement].crosses(statement):
                lengths = typicals(statement.shape[axis] for axis in statement.reduction_axes)
                terms = max(math.prod(lengths), 1)
                run = max(run, -(-_FEWEST_TERMS * extent // terms))
        tile = power_of_two_from(max(filled * extent // widest, cost.multiple, run))
        while tile > 1 and tile * local_bytes * growth > LOCAL_BYTES / 2:
            tile //= 2
        return Schedule(min(tile, longest), min(-(-run // tile), _LONGEST_RUN))

    return schedule


def _growth(statement: Statement, region: Region) -> int:
    """How many times its typical work one position along the tiled axes may have."""
    start, stop = region.tiling.tiled_axes[statement]
    others = math.prod(statement.shape[:start] + statement.shape[stop:])
    return most(others) // typical(others) + 1 if is_symbolic(others) else 1

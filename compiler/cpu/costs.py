"""The CPU's preferences: which axes to tile, and how long a tile should be.

Time is counted in additions of one vector lane. No code may depend on the number of threads, or the
order of a sum, and so its bits, would.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from symgrad.compiler.cpu.gemm import Gemm
from symgrad.compiler.cpu.routines import routine_for
from symgrad.compiler.kernel.loops import Schedule
from symgrad.compiler.kernel.scaling import Scaling, stepped_schedule
from symgrad.compiler.schedule.regions import Cost
from symgrad.compiler.schedule.statements import Access, Buffer, Statement
from symgrad.compiler.schedule.tiling import UNTILED, TiledAxes
from symgrad.ir.ops.conversion import cast
from symgrad.ir.ops.reductions import reduce_sum
from symgrad.ir.ops.windows import product_term
from symgrad.ir.primitives import Cumulation, Gather, Routine, Scatter
from symgrad.ir.sizes import typical, typicals
from symgrad.runtime.native import Machine

_LANES = 16
_LAUNCH = 16_000
_SMALLEST_TASK = 32_000  # less work than this does not pay for moving its data to another core
_LOOP_ENTRY = 32
_PRODUCT_SPEED = 4  # how much faster than their count of operations, beside partial results
_MATMUL_LOOPS = 4  # rows, columns and depth, one of which may be in blocks
_PRODUCT_BLOCK = 4  # results that share their loads
_ROW_MISS = 512  # a tile that takes a part of each row misses the cache for every one
_PARTIAL_ELEMENT = 16  # it goes out to memory, and comes back to another core to be added
_CORE_COUNTS = (2, 16)  # one schedule must serve a laptop and a workstation
_MOST_TASKS, _MOST_PARTIAL_RESULTS = 64, 32
_LARGE_PARTIAL_BYTES = 64 << 10
_LONGEST_RUN = 32  # of tiles added one after another, beyond which rounding errors pile up
_L1_BYTES, _L2_BYTES, _L3_BYTES = 28 << 10, 512 << 10, 4 << 20  # one core's share


@dataclass(frozen=True)
class CpuCosts:
    machine: Machine
    scaling: Scaling = stepped_schedule
    most_statements = 1024
    longest_stage = 14  # a longer body spills registers, and its iterations no longer overlap

    @property
    def cached_bytes(self) -> float:
        """What the fewest cores hold. Those with the widest vectors have twice the L2 or more."""
        return _CORE_COUNTS[0] * _L2_BYTES * (2 if self.machine.vector_bits == 512 else 1)

    def stands_alone(self, statement: Statement) -> bool:
        """One large factorisation uses all threads, but what fuses with it would have just one."""
        is_one_run = isinstance(statement.op, Routine) and not statement.shape
        is_large = is_one_run and statement.weight >= _MOST_TASKS * _SMALLEST_TASK
        return is_large and routine_for(statement.node, self.machine).is_parallel

    def cost(self, statement: Statement, tiled: TiledAxes) -> Cost:
        cost = self._matmul(statement, tiled) if statement.is_matmul else _loops(statement, tiled)
        if isinstance(statement.op, Routine) and tiled != UNTILED:
            return cost._replace(multiple=routine_for(statement.node, self.machine).runs_at_once)
        if tiled.crosses(statement):
            size = typical(statement.write.buffer.size)
            size *= _PRODUCT_SPEED if _sums_products(statement) else 1
            return cost.plus(Cost(_LAUNCH, per_tile=_PARTIAL_ELEMENT * size))
        return cost

    def _matmul(self, statement: Statement, tiled: TiledAxes) -> Cost:
        *batch, m, n, k = typicals(statement.shape)
        count = math.prod(batch)
        work = count * m * k * -(-n // _LANES) * _LANES / 2
        *right_batch, _, across, _ = statement.reads[1].layout.strides
        matrices = math.prod(n for n, stride in zip(batch, right_batch, strict=True) if stride)
        left, right = count * m * k, matrices * k * n
        packing = 0 if statement.is_prepacked else 3 * right
        if tiled == TiledAxes(len(batch), len(batch) + 1):
            # Every tile reads the whole right matrix, which is packed ahead unless it is a stack.
            is_read_in_place = (
                across == 1 and k * n * statement.write.buffer.dtype.itemsize <= _L2_BYTES
            )
            ahead = 0 if is_read_in_place or statement.is_prepacked else _LAUNCH + 8 * right
            rate = 4 if any(right_batch) and not statement.is_prepacked else 1.5
            return Cost(work + ahead, count * k * n * rate, multiple=2)
        if tiled == TiledAxes(len(batch) + 1, len(batch) + 2):
            columns = Gemm(statement.reads[0].buffer.dtype, self.machine).columns
            # A tile packs its columns, and reads them again. Of a large matrix they may not fit.
            column_bytes = k * statement.reads[1].buffer.dtype.itemsize
            is_large = n * column_bytes > _L3_BYTES and not statement.is_prepacked
            return Cost(work + packing, left * 1.5, column_bytes * is_large, columns)
        if (
            tiled.start == len(batch) + 2 and statement.is_prepacked
        ):  # which forgoes its packed form
            return Cost(work + 3 * right)
        is_shared = tiled != UNTILED and not any(right_batch[tiled.start : tiled.stop] or [1])
        is_streamed = is_shared and right * statement.write.buffer.dtype.itemsize > _L2_BYTES
        return Cost(work + (0 if across == 1 else packing), 1.5 * right * is_streamed)

    def traffic(self, buffer: Buffer) -> float:
        return buffer.typical_bytes

    def time(self, cost: Cost, extent: int) -> float:
        return _LAUNCH + _least_time(cost, extent)

    def schedule(self, cost: Cost, extent: int, local_bytes: float, partial_bytes: int) -> Schedule:
        """The tile that best trades overheads against parallelism and against fitting a cache."""
        footprint = local_bytes + cost.reread_bytes
        cores = (cost.cores,) if cost.cores else _CORE_COUNTS

        def time(tile: int) -> float:
            traffic = Cost(_time_per_byte(tile * footprint) * footprint * extent)
            return _time(cost.plus(traffic), -(-extent // tile), cost.work, cores)

        lengths = (-(-extent // (1 << power)) for power in range(extent.bit_length() + 1))
        if partial_bytes:  # tiles of one would leave as many partial results as there were terms
            lengths = (max(n, 2) for n in lengths)
        tile = min((min(n + -n % cost.multiple, extent) for n in lengths), key=time)
        tasks = max(1, min(_most_tasks(partial_bytes), int(cost.work // _SMALLEST_TASK)))
        per_task = -(-extent // (tile << (tasks.bit_length() - 1)))
        return Schedule(tile, min(per_task, _LONGEST_RUN) if partial_bytes else per_task)


def _time_per_byte(footprint: float) -> float:
    """Of going over a tile's data again. Only the part that overflows a large cache misses it."""
    if footprint <= _L1_BYTES:
        return 0
    beyond_l2, beyond_l3 = (max(1 - size / footprint, 0) for size in (_L2_BYTES, _L3_BYTES))
    return 0.5 + 1.5 * beyond_l2 + 2 * beyond_l3


def _most_tasks(partial_bytes: int) -> int:
    if partial_bytes > _LARGE_PARTIAL_BYTES:  # their memory is worth more than an even load
        return _CORE_COUNTS[-1]
    return _MOST_PARTIAL_RESULTS if partial_bytes else _MOST_TASKS


@functools.lru_cache(1 << 12)  # fusion asks the same of every layer
def _least_time(cost: Cost, extent: int) -> float:
    most = min(-(-extent // cost.multiple), cost.work / _SMALLEST_TASK, _CORE_COUNTS[-1])
    return min(_time(cost, 1 << power) for power in range(max(int(most), 1).bit_length()))


def _time(
    cost: Cost, tiles: int, shareable: float = math.inf, cores: Sequence[int] = _CORE_COUNTS
) -> float:
    tasks = max(1, min(tiles, shareable / _SMALLEST_TASK))
    share = sum(1 / min(count, tasks) for count in cores) / len(cores)
    return (cost.work + cost.per_tile * tiles) * share


def _weight(statement: Statement) -> float:
    """The work of one iteration."""
    if isinstance(statement.op, Gather | Scatter):
        return 16 if _table(statement).buffer.typical_bytes > _L2_BYTES else 4
    return statement.weight


def _table(statement: Statement) -> Access:
    return statement.reads[0] if isinstance(statement.op, Gather) else statement.write


def _picks_rows(statement: Statement) -> bool:
    """Whether the outermost loop of a gather or a scatter jumps about in a table beyond L1."""
    table, layout = _table(statement)
    return layout.strides[0] == 0 and table.typical_bytes > _L1_BYTES


def _sums_products(statement: Statement) -> bool:
    """Whether it ends a register-blocked nest, which is far faster than its statements suggest."""
    node = statement.node
    is_sum = node.op is reduce_sum and node.inputs[0].node.op is product_term
    return is_sum and statement.reads[0].buffer.shape == node.inputs[0].shape  # and no combiner


def _rereading(statement: Statement, tiled: TiledAxes) -> float:
    """What each tile of a product, or of the widening of its operand, spends on a shared matrix."""
    if statement.op is not product_term and statement.op is not cast:
        return 0
    shared = (b for b, layout in statement.reads if layout.merged_stride(*tiled) == 0)
    return sum(b.typical_bytes * _time_per_byte(b.typical_bytes) for b in shared)


def _loops(statement: Statement, tiled: TiledAxes) -> Cost:
    shape, op, reduced = typicals(statement.shape), statement.op, statement.reduction_axes
    weight = _weight(statement)
    down_columns = bool(reduced) and reduced[-1] < len(shape) - 1
    itemsize = statement.write.buffer.dtype.itemsize
    is_product = _sums_products(statement)
    if is_product:  # which reads along rows, whatever it sums
        down_columns = False
        # Sliding windows do not merge axes. Tilings that do must not crowd out those of the terms.
        weight *= 2 if len(shape) > _MATMUL_LOOPS and tiled.stop - tiled.start > 1 else 1
    if isinstance(op, Cumulation) and not down_columns:
        weight *= _LANES
    if down_columns and reduced[-1] < tiled.start + (tiled == UNTILED) * len(shape):
        weight *= 4 if math.prod(shape) * itemsize > _L2_BYTES else 1  # long strides miss the cache
    work = statement.iterations * weight
    if tiled == UNTILED:
        return Cost(work)
    outer, inner = math.prod(shape[: tiled.start]), math.prod(shape[tiled.stop :])
    # A tile that cuts the innermost axis ends each run in a part of a vector.
    per_run = _LOOP_ENTRY + (_LANES // 2 * weight if inner == 1 and statement.has_loop_body else 0)
    if isinstance(op, Gather | Scatter) and tiled.start and _picks_rows(statement):
        per_run += _ROW_MISS
    if inner == 1 and any(layout.bounds for _, layout in statement.reads):
        per_run += _LOOP_ENTRY  # to find the interior again
    multiple = _LANES if inner == 1 and outer > 1 else 1
    if is_product and shape[tiled.start] >= _MOST_TASKS:
        multiple = max(multiple, _PRODUCT_BLOCK)
    return Cost(
        work,
        per_tile=outer * per_run + _rereading(statement, tiled),
        reread_bytes=inner * itemsize if down_columns and tiled.crosses(statement) else 0,
        multiple=multiple,
    )

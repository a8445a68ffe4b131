"""The matmul kernel. A block computes one tile of the result, and then runs the epilogue on it.

The operands pass through shared memory in double-buffered panels, so the next panel is loading from
global memory while the block multiplies the current one. A 16-bit operand is widened on the way.
"""

from __future__ import annotations

from collections.abc import Sequence

from symgrad.compiler.cuda.block import Block, counter_dtype
from symgrad.compiler.cuda.contraction import Contraction, Role, Span
from symgrad.compiler.cuda.gpu import Gpu
from symgrad.compiler.cuda.iteration import Iteration
from symgrad.compiler.cuda.lengths import known_factor
from symgrad.compiler.cuda.multipliers import Multiplier, Panel, RegisterTile, Results
from symgrad.compiler.cuda.tensor_cores import WarpTile, instruction_for
from symgrad.compiler.kernel.loops import Axis, Blocking, Load, Matmul, Nest
from symgrad.compiler.llvm import halves
from symgrad.compiler.llvm.values import SCALAR, Reg
from symgrad.ir.dims import Index
from symgrad.ir.dtypes import DType
from symgrad.ir.sizes import ceil_div, most, typical
from symgrad.runtime.cuda.driver import VECTOR_BYTES

_LONGEST_LINE = 16  # depths that neighbouring threads fetch; more would be stored in the same banks


def emit_matmul(matmul: Matmul, epilogue: Nest | None, block: Block, gpu: Gpu) -> None:
    whole, blocking, builder = Contraction.of(matmul, block.size_of), matmul.blocking, block.builder
    assert blocking is not None
    tile = _Tile(whole, blocking, block)
    left = _OperandLoader("left", whole.rows, blocking.rows, tile.top, tile)
    right = _OperandLoader("right", whole.columns, blocking.columns, tile.edge, tile)
    instruction = instruction_for(matmul.node, gpu)
    multiplier: Multiplier = (
        WarpTile(block, blocking, instruction)
        if instruction
        else RegisterTile(block, blocking, whole.dtype)
    )

    zero = tile.split.like(0)
    for loader in (left, right):
        loader.stash(loader.fetch(zero), zero)
    block.barrier()
    if Index.of(steps := whole.steps(blocking)).constant == 1:
        multiplier.accumulate(left.panel(zero), right.panel(zero))
        block.barrier()
    else:
        with builder.loop(zero, tile.count(steps)) as step:
            prefetched = [loader.fetch(step + 1) for loader in (left, right)]
            multiplier.accumulate(left.panel(step), right.panel(step))
            for loader, values in zip((left, right), prefetched, strict=True):
                loader.stash(values, step + 1)
            block.barrier()
    _Delivery(tile, epilogue).deliver(multiplier.results())


class _Tile:
    """This block's tile of a contraction. `top` and `edge` are its first row and column."""

    def __init__(self, whole: Contraction, blocking: Blocking, block: Block) -> None:
        self.whole, self.blocking, self.block = whole, blocking, block
        self.counters = counter_dtype(max(most(span.length) for span in whole.spans))
        across = ceil_div(whole.columns.length, blocking.columns)
        down = ceil_div(whole.rows.length, blocking.rows)
        index, count = block.index.to(self.counters), self.count
        self.edge = index % count(across) * blocking.columns
        self.top = index // count(across) % count(down) * blocking.rows
        self._matrix = index // count(across * down) % count(whole.batch.length)
        self.split = index // count(across * down * whole.batch.length)

    def count(self, size: int) -> Reg | int:
        """A number or a `Size`, as an operand for counters."""
        return self.block.value(size, self.counters)

    def start(self, role: Role) -> Reg:
        """The offset of this block's matrix in the stack."""
        whole, block = self.whole, self.block
        return whole.batch.offset(role, self._matrix, block) + block.value(whole.start(role))


class _OperandLoader:
    """Stages one operand's panels in shared memory. Rows or columns out of range are clamped."""

    def __init__(self, role: Role, side: Span, width: int, first: Reg, tile: _Tile) -> None:
        whole, block, depth = tile.whole, tile.block, tile.blocking.depth
        self._role, self._tile = role, tile
        widest = VECTOR_BYTES // whole.dtype.itemsize
        self._pitch = width + widest  # so that successive depths start in different banks
        self._panels = block.shared(2 * depth * self._pitch, whole.dtype)

        strides = (abs(typical(span.last_stride(role))) for span in (whole.depth, side))
        down, across = (stride or float("inf") for stride in strides)
        self._along_depth = down <= across
        lanes = min(widest, width * depth // block.threads)
        has_vectors = whole.has_vectors(role, whole.depth if self._along_depth else side, lanes)
        self._lanes = lanes if has_vectors and lanes > 1 else SCALAR

        run = max(self._lanes, 1)
        line = min(depth, _LONGEST_LINE) if self._along_depth else width
        matrix = block.pointers[getattr(whole.matmul, role).first.buffer] + tile.start(role)
        self._chunks = []
        for chunk in range(0, width * depth // run, block.threads):
            position = (block.thread.to(tile.counters) + chunk) * run
            k, x = position // line, position % line
            if self._along_depth:
                k, x = k // width * line + x, k % width
            inside = (first + x).min(tile.count(side.length - (1 if self._along_depth else run)))
            self._chunks.append((matrix + side.offset(role, inside, block), k, k * self._pitch + x))

    def fetch(self, step: Reg) -> list[Reg]:
        """Loads this thread's part of a panel from global memory. Depths past the end are zero."""
        tile, depth = self._tile, self._tile.whole.depth
        steps, (_, _, taken, splits) = tile.whole.steps(tile.blocking), tile.blocking
        first = (tile.split * tile.count(steps) + step) * taken
        last = tile.count(depth.length - (max(self._lanes, 1) if self._along_depth else 1))
        is_ragged = known_factor(depth.length) % (splits * taken) != 0
        values = []
        for line, k, _ in self._chunks:
            at = first + k
            offset = depth.offset(self._role, at.min(last), tile.block)
            value = (line + offset).load_aligned(self._lanes)
            values.append((at <= last).select(value, 0) if is_ragged else value)
        return values

    def stash(self, values: Sequence[Reg], step: Reg) -> None:
        """Stores the fetched values in the shared-memory panel for `step`."""
        panel = self.panel(step).start
        for (_, _, offset), stored in zip(self._chunks, values, strict=True):
            value = halves.widen(stored) if stored.dtype.is_half else stored
            if self._along_depth and value.lanes:
                for lane in range(value.lanes):
                    (panel + offset + lane * self._pitch).store(value.lane(lane))
            else:
                (panel + offset).store_aligned(value)

    def panel(self, step: Reg) -> Panel:
        size = self._tile.blocking.depth * self._pitch
        return Panel(self._panels + (step & 1) * size, self._pitch)


class _Delivery:
    """Takes a tile from registers to memory in a loop, so that the epilogue is emitted once."""

    def __init__(self, tile: _Tile, epilogue: Nest | None) -> None:
        self._tile, self._epilogue = tile, epilogue
        self._out = out = tile.whole.matmul.out.first.buffer
        body = epilogue.body if epilogue else ()
        self._reads = [
            value for value in body if isinstance(value, Load) and value.source.buffer is out
        ]
        self._axes = _innermost_first(epilogue, self._reads[0].source.at) if epilogue else []

    def deliver(self, results: Results) -> None:
        tile, whole, builder = self._tile, self._tile.whole, self._tile.block.builder
        block = tile.block
        pieces, splits = results.pieces, tile.blocking.splits
        lanes, part = pieces[0].lanes, self._out.size // splits
        start = tile.start("out") + tile.split.to(DType.int64) * block.value(part)
        factor = known_factor(part, *(axis.length for axis in self._axes[:1]))
        are_whole = whole.has_vectors("out", whole.columns, lanes) and factor % lanes == 0
        rows, columns = tile.count(whole.rows.length), tile.count(whole.columns.length)

        def finish(value: Reg, row: Reg, column: Reg) -> None:
            with builder.when((row < rows) & (column < columns)):
                at = whole.rows.offset("out", row, block) + whole.columns.offset(
                    "out", column, block
                )
                self._finish(value, start + at)

        zero = builder.constant(0, DType.uint32)
        with builder.loop(zero, len(pieces)) as number:
            piece = _chosen(pieces, number)
            down, across = (offset.to(tile.counters) for offset in results.corner(number))
            row, column = tile.top + down, tile.edge + across
            if are_whole:
                finish(piece, row, column)
            else:
                with builder.loop(zero, lanes) as lane:
                    element = _chosen([*map(piece.lane, range(lanes))], lane)
                    finish(element, row, column + lane.to(tile.counters))

    def _finish(self, value: Reg, offset: Reg) -> None:
        block, epilogue = self._tile.block, self._epilogue
        if self._out in block.pointers:
            (block.pointers[self._out] + offset).store_aligned(value)
        if epilogue is None:
            return
        position = offset.to(counter_dtype(self._out.size))
        for axis in self._axes:
            length = block.value(axis.length, position.dtype)
            block.variables[axis.name] = (position % length).to(DType.int64)
            position //= length
        iteration = Iteration(epilogue, block, self._axes[0] if value.lanes else None, value.lanes)
        iteration.values = dict.fromkeys(self._reads, value)
        iteration.compute(item for item in epilogue.body if item not in self._reads)
        iteration.store_results()


def _innermost_first(nest: Nest, dense: Index) -> list[Axis]:
    """The axes along which an index walks a whole buffer, by rising stride."""
    by_stride = {dense.stride(axis.name): axis for axis in nest.axes if axis.length != 1}
    axes, stride = list[Axis](), Index.of(1)
    while by_stride:
        axes.append(by_stride.pop(stride))
        stride *= axes[-1].extent
    return axes


def _chosen(options: Sequence[Reg], number: Reg) -> Reg:
    """`options[number]`, as selects. A dynamically indexed array would live in local memory."""
    result = options[0]
    for position in range(1, len(options)):
        result = number.eq(position).select(options[position], result)
    return result

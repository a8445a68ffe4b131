"""GEMM packing: copies a matmul operand into the order in which the micro-kernels read it.

Both operands pack the same way. Each is a set of *lines* (the left's rows, the right's columns)
along the reduction axis, the *depth*. A *panel* holds `width` lines as `[depth][width]`. The last
panel's contents beyond the last line are unspecified.

A panel of integers is `[depth / group][width][group]`. Zeros fill its last group, and it repeats
its last line, as `PartialVector` needs of the lanes that it stores.
"""

from __future__ import annotations

from collections.abc import Sequence

from symgrad.compiler.cpu.partial import PartialVector
from symgrad.compiler.llvm.builder import Builder
from symgrad.compiler.llvm.values import Pointer, Reg
from symgrad.ir.dtypes import DType
from symgrad.runtime.native import Machine

# Source rows that a copy reads side by side. More would evict each other from an 8-way cache
# when their stride is a power of two.
_COPY_DEPTH = 8


def define_packer(builder: Builder, dtype: DType, width: int, group: int, machine: Machine) -> None:
    """Fills in `void(lines, depth, source, line_stride, depth_stride, target)`."""
    if dtype.is_float:
        _FloatPacker(builder, dtype, width, machine).emit()
    else:
        _IntegerPacker(builder, dtype, width, group).emit()


class _Packer:
    def __init__(self, builder: Builder, dtype: DType, width: int) -> None:
        self.builder, self.width = builder, width
        self.lines = builder.parameter("lines")
        self.depth = builder.parameter("depth")
        self.source = builder.pointer_parameter("source", dtype)
        self.line_stride = builder.parameter("line_stride")
        self.depth_stride = builder.parameter("depth_stride")
        self.target = builder.pointer_parameter("target", dtype)


class _IntegerPacker(_Packer):
    def __init__(self, builder: Builder, dtype: DType, width: int, group: int) -> None:
        super().__init__(builder, dtype, width)
        self.group = group

    def emit(self) -> None:
        builder, width, group = self.builder, self.width, self.group
        whole, padded = self.depth & -group, (self.depth + (group - 1)) & -group
        with builder.loop(0, self.lines, width) as first:
            source, panel = self.source + first * self.line_stride, self.target + first * padded
            last = self.lines - first - 1
            interleaves = self.line_stride.eq(1) & (last >= width - 1)
            copies = ~interleaves & self.depth_stride.eq(1)
            with builder.when(interleaves), builder.loop(0, whole, group) as level:
                self._interleave(source + level * self.depth_stride, panel + level * width)
            with builder.loop(0, width) as line:
                start, target = source + line.min(last) * self.line_stride, panel + line * group
                with builder.when(copies), builder.loop(0, whole, group) as level:
                    (target + level * width).store((start + level).load(group))
                with builder.loop((interleaves | copies).select(whole, 0), padded) as level:
                    element = (start + level.min(self.depth - 1) * self.depth_stride).load()
                    at = (level & -group) * width + (level & (group - 1))
                    (target + at).store((level < self.depth).select(element, 0))

    def _interleave(self, source: Pointer, target: Pointer) -> None:
        """For unit line stride: makes one group of each line from as many rows of the source."""
        rows = [(source + self.depth_stride * row).load(self.width) for row in range(self.group)]
        while half := len(rows) // 2:
            lanes = rows[0].lanes
            picks = [operand + lane for lane in range(lanes) for operand in (0, lanes)]
            rows = [a.shuffle(picks, b) for a, b in zip(rows[:half], rows[half:], strict=True)]
        target.store(rows[0])


class _FloatPacker(_Packer):
    def __init__(self, builder: Builder, dtype: DType, width: int, machine: Machine) -> None:
        super().__init__(builder, dtype, width)
        self.machine = machine
        self.lanes = min(machine.vector_bits // dtype.bits, 1 << (width - 1).bit_length())

    def emit(self) -> None:
        builder = self.builder
        with builder.when(self.line_stride.eq(1)):
            self._copy()
            builder.return_()
        with builder.when(self.depth_stride.eq(1) & (self.depth >= self.lanes)):
            self._transpose()
            builder.return_()
        self._gather()

    def _copy(self) -> None:
        """For unit line stride: at each depth, a panel is a contiguous piece of the source."""
        builder, width = self.builder, self.width
        whole = self.lines - self.lines % width
        with builder.loop(0, self.depth, _COPY_DEPTH) as top:
            bottom = (top + _COPY_DEPTH).min(self.depth)
            with builder.loop(0, whole, width) as first:
                source, panel = self.source + first, self._panel(first)
                with builder.loop(top, bottom) as level:
                    # The processor's own prefetcher does not follow long strides.
                    (source + (level + 2 * _COPY_DEPTH) * self.depth_stride).prefetch(level=2)
                    (panel + level * width).store((source + level * self.depth_stride).load(width))
        with builder.loop(whole, self.lines, self.lanes) as first:
            line = self._group_start(first - whole)
            partial = PartialVector(self.lines - whole - line, self.lanes, self.machine)
            source, target = self.source + (whole + line), self._panel(whole) + line
            with builder.loop(0, self.depth) as level:
                self._store_group(target, level, partial.load(source + level * self.depth_stride))

    def _transpose(self) -> None:
        """For unit depth stride: transposes `lanes` x `lanes` squares in registers."""
        builder, lanes = self.builder, self.lanes
        with builder.loop(0, self.lines, self.width) as first:
            count = (self.lines - first).min(self.width)
            with builder.loop(0, count, lanes) as nominal:
                line = self._group_start(nominal)
                # Past the last line, that line is read again.
                sources = [
                    self.source + (first + (line + lane).min(count - 1)) * self.line_stride
                    for lane in range(min(lanes, self.width))
                ]
                with builder.loop(0, self.depth, lanes) as top:
                    level = top.min(self.depth - lanes)  # the last square overlaps the one before
                    for source in sources:  # the next lines, whose start no prefetcher foresees
                        (source + (level + self.line_stride * len(sources))).prefetch(level=2)
                    square = [(source + level).load(lanes) for source in sources]
                    square += square[: lanes - len(square)]
                    target = self._panel(first) + (level * self.width + line)
                    for offset, vector in enumerate(transposed(square)):
                        self._store_group(target, offset, vector)

    def _gather(self) -> None:
        """Any strides, an element at a time."""
        builder, width = self.builder, self.width
        with builder.loop(0, self.lines, width) as first:
            count = (self.lines - first).min(width)
            with builder.loop(0, self.depth) as level:
                source = self.source + (first * self.line_stride + level * self.depth_stride)
                target = self._panel(first) + level * width
                with builder.loop(0, count) as line:
                    (target + line).store((source + line * self.line_stride).load())

    def _panel(self, first_line: Reg) -> Pointer:
        return self.target + first_line * self.depth

    def _group_start(self, line: Reg) -> Reg:
        """Moves a vector of lines back, if need be, so that it ends within the panel."""
        return line.min(max(self.width - self.lanes, 0)) if self.width % self.lanes else line

    def _store_group(self, target: Pointer, level: Reg | int, vector: Reg) -> None:
        fitted = vector.shuffle(range(self.width)) if self.width < self.lanes else vector
        (target + level * self.width).store(fitted)


def transposed(square: Sequence[Reg]) -> list[Reg]:
    """Transposes a square of vectors, by shuffles that are each one instruction.

    Wide registers shuffle cheaply only within their 128-bit blocks, or by whole blocks. So the
    small squares inside the blocks are transposed first, and then the square of blocks.
    """
    lanes = len(square)
    block = 128 // square[0].dtype.bits
    groups = [_interleaved(square[top : top + block], 1, block) for top in range(0, lanes, block)]
    across = [_interleaved(vectors, block, lanes) for vectors in zip(*groups, strict=True)]
    return [vector for vectors in zip(*across, strict=True) for vector in vectors]


def _interleaved(vectors: Sequence[Reg], unit: int, span: int) -> Sequence[Reg]:
    """Transposes the units of `unit` lanes within each `span` lanes, by repeated interleaving."""
    lanes, half = vectors[0].lanes, len(vectors) // 2
    low = [
        operand + start + offset + lane
        for start in range(0, lanes, span)
        for offset in range(0, span // 2, unit)
        for operand in (0, lanes)
        for lane in range(unit)
    ]
    high = [pick + span // 2 for pick in low]
    for _ in range(half.bit_length()):
        pairs = zip(vectors[:half], vectors[half:], strict=True)
        vectors = [one.shuffle(picks, other) for one, other in pairs for picks in (low, high)]
    return vectors

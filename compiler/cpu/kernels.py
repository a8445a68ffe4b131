"""A kernel as the LLVM function that the thread pool calls for each task."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from symgrad.compiler.cpu.gemm import Gemm, Matrix
from symgrad.compiler.cpu.nests import emit_nest
from symgrad.compiler.cpu.outlining import Outliner, named_by_content
from symgrad.compiler.cpu.routines import routine_for
from symgrad.compiler.cpu.scope import Scope, Variables
from symgrad.compiler.cpu.vectorise import is_maths
from symgrad.compiler.kernel.loops import (
    COUNT,
    START,
    TASK,
    Axis,
    Call,
    Joined,
    Kernel,
    Matmul,
    Nest,
    Operand,
    Pack,
    Stage,
)
from symgrad.compiler.llvm.builder import Builder, Module
from symgrad.compiler.llvm.values import Pointer, Reg
from symgrad.compiler.schedule.memory import plan_scratch
from symgrad.compiler.schedule.statements import Buffer
from symgrad.ir.dims import Index
from symgrad.ir.dtypes import DType
from symgrad.runtime.native import Machine


class KernelCode(NamedTuple):
    """Its arguments are words: the status's address, the first fault, buffers, sizes, `reads`."""

    modules: dict[str, Module]
    """The kernel, and then the nests that it calls, by their symbols."""
    reads: list[Index]
    """What it needs from the program's table of sizes."""

    @property
    def symbol(self) -> str:
        return next(iter(self.modules))


class KernelEmitter(Scope):
    def __init__(self, kernel: Kernel, machine: Machine, outliner: Outliner | None = None) -> None:
        self.kernel, self._outliner = kernel, outliner or Outliner()
        builder = self.start(Module(converts_float16=machine.converts_float16))
        self._arguments = arguments = builder.pointer_parameter("arguments", DType.int64)
        task, scratch = builder.parameter("task"), builder.pointer_parameter("scratch")
        status = arguments.load_pointer(DType.int32)
        first_fault = (arguments + 1).load().to(DType.int32)
        variables = Variables(builder, lambda atom: self.read(Index.of(atom)))
        super().__init__(builder, machine, {}, status, first_fault, variables)
        self.pointers = _Pointers(kernel, arguments + 2, scratch, self)
        self.nests: dict[str, Module] = {}
        self._reads: list[Index] = []
        first_size = 2 + len(kernel.buffers)
        self._first_read = first_size + len(kernel.sizes)
        sizes = enumerate(kernel.sizes, first_size)
        self.variables |= {TASK: task} | {size: (arguments + at).load() for at, size in sizes}

    def start(self, module: Module) -> Builder:
        return module.function("kernel")

    def read(self, size: Index) -> Reg:
        """Takes a size as one more argument."""
        self._reads.append(size)
        return (self._arguments + (self._first_read + len(self._reads) - 1)).load()

    def run_nest(self, nest: Nest) -> None:
        if len(self.kernel.stages) == 1 or _is_slight(nest):
            emit_nest(nest, self)
        else:
            self.nests |= self._outliner.call(nest, self)

    def emit(self) -> KernelCode:
        kernel, builder = self.kernel, self.builder
        if len(kernel.stages) == 1:  # whose loops, if emitted here, must not hold these loads
            self.pointers.update({buffer: self.pointers[buffer] for buffer in kernel.buffers})
        tile, per_task = map(self.value, kernel.schedule)
        extent = builder.index(self.value(kernel.extent))
        start = first = self.variables[TASK] * (tile * per_task)
        with ExitStack() as tiles:
            if per_task != 1:
                stop = (first + tile * per_task).min(extent)
                start = tiles.enter_context(builder.loop(first, stop, tile))
            self.variables |= {START: start, COUNT: (extent - start).min(tile)}
            self.follows_a_tile = start.ne(first)
            for stage in kernel.stages:
                if isinstance(stage, Nest):
                    self.run_nest(stage)
                else:
                    call_library(stage, self)
        symbol = named_by_content(builder.module, "kernel")
        return KernelCode({symbol: builder.module, **self.nests}, self._reads)


def _is_slight(nest: Nest) -> bool:
    """Whether it is a few scalar instructions, which are not worth a call."""
    return not nest.axes and not any(map(is_maths, nest.body))


def kernel_code(kernel: Kernel, machine: Machine, outliner: Outliner | None = None) -> KernelCode:
    """The kernels of a program share an `outliner`."""
    return KernelEmitter(kernel, machine, outliner).emit()


def call_library(stage: Stage, scope: Scope) -> None:
    """Emits any stage but a nest."""
    match stage:
        case Pack():
            _emit_pack(stage, scope)
        case Matmul():
            _emit_matmul(stage, scope)
        case Call():
            _emit_call(stage, scope)


class _Pointers(dict[Buffer, Pointer]):
    """Fetches an address where it is used. To hold them all across calls would only spill them."""

    def __init__(self, kernel: Kernel, words: Pointer, scratch: Pointer, scope: Scope) -> None:
        self._words, self._scratch, self._scope = words, scratch, scope
        self._positions = {buffer: position for position, buffer in enumerate(kernel.buffers)}
        self._offsets = plan_scratch(kernel.local_uses).offsets

    def __missing__(self, buffer: Buffer) -> Pointer:
        if buffer in self._offsets:
            return (self._scratch + self._scope.value(self._offsets[buffer])).to(buffer.dtype)
        return (self._words + self._positions[buffer]).load_pointer(buffer.dtype)


def _matrix(operand: Operand, scope: Scope) -> Matrix | Pointer:
    first = scope.address(operand.first)
    return first if operand.strides is None else Matrix(first, *map(scope.value, operand.strides))


def _emit_pack(pack: Pack, scope: Scope) -> None:
    gemm = Gemm(pack.dtype, scope.machine)
    routine = gemm.pack_left if pack.side == "left" else gemm.pack_right
    with _plain_loops(pack.batch, scope):
        source, target = _matrix(pack.source, scope), scope.address(pack.target)
        assert isinstance(source, Matrix)
        routine(scope.value(pack.rows), scope.value(pack.columns), source, target)


@contextmanager
def _plain_loops(
    axes: Sequence[Axis], scope: Scope, joined: Joined | None = None
) -> Iterator[None]:
    with ExitStack() as nest:
        for axis in axes:
            step = scope.value(joined.matmuls) if joined and joined.axis == axis.name else 1
            loop = scope.builder.loop(0, scope.value(axis.extent), step)
            scope.variables[axis.name] = nest.enter_context(loop)
        yield


def _emit_call(call: Call, scope: Scope) -> None:
    assert call.workspace is not None
    lowered = routine_for(call.node, scope.machine)
    looped, runs = call.batch, []
    if lowered.takes_batch:
        scope.variables |= {axis.name: scope.builder.constant(0) for axis in call.batch}
        looped, runs = (), [call.batch[0].extent if call.batch else 1]
    with _plain_loops(looped, scope):
        operands, outputs = ([*map(scope.address, x)] for x in (call.operands, call.outputs))
        numbers = *runs, *lowered.sizes, *call.strides
        sizes = (scope.builder.index(scope.value(n)) for n in numbers)
        status = [scope.status] * lowered.is_parallel
        lowered.emit(operands, *outputs, scope.pointers[call.workspace], *status, *sizes)


def _emit_matmul(matmul: Matmul, scope: Scope) -> None:
    with _plain_loops(matmul.batch, scope, matmul.joined):
        for pack in matmul.packs:
            _emit_pack(pack, scope)
        m, n, k = (scope.value(axis.extent) for axis in (matmul.rows, matmul.columns, matmul.depth))
        left, right, out = (
            _matrix(operand, scope) for operand in (matmul.left, matmul.right, matmul.out)
        )
        assert isinstance(out, Matrix) and scope.follows_a_tile is not None
        accumulate = scope.follows_a_tile & matmul.across_tiles
        for axis in matmul.batch:
            if axis.is_reduction:
                accumulate |= scope.variables[axis.name].ne(0)
        gemm = Gemm(matmul.dtype, scope.machine)
        runs = matmul.runs and (scope.value(matmul.runs.length), scope.value(matmul.runs.stride))
        depth_runs = None
        if matmul.joined:
            name, most = matmul.joined
            extent = next(axis.extent for axis in matmul.batch if axis.name == name)
            remaining = scope.builder.index(scope.value(extent)) - scope.variables[name]
            depth_runs = k, scope.value(matmul.left.first.at.stride(name))
            k = remaining.min(scope.value(most)) * k
        gemm.multiply(m, n, k, left, right, out.start, out.row_stride, accumulate, runs, depth_runs)

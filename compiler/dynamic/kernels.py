"""The functions that a table calls. Each is `void kernel(int64_t *words)`, and does one tile.

They are compiled when first needed, and kept in memory and on disk.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from symgrad.compiler.cpu.gemm import Gemm, Matrix
from symgrad.compiler.cpu.nests import emit_nest
from symgrad.compiler.cpu.routines import Library, routine_for
from symgrad.compiler.cpu.scope import Scope
from symgrad.compiler.dynamic.general import Form, generalise
from symgrad.compiler.kernel.loops import Axis, Element, Load, Nest, Reduce
from symgrad.compiler.llvm.builder import Builder, Module
from symgrad.compiler.llvm.values import Pointer, Reg
from symgrad.compiler.schedule.statements import Buffer
from symgrad.ir.dims import Index
from symgrad.ir.dtypes import DType
from symgrad.ir.errors import CompilerError
from symgrad.ir.graph import Node
from symgrad.ir.primitives import Elementwise
from symgrad.runtime import cache, mpi, native
from symgrad.runtime.native import Machine

_KEPT = 4096  # kernels that stay linked though no table uses them
_NAME = "kernel"


class Linked(NamedTuple):
    address: int
    library: native.Library
    """Keeps the code alive."""


class _Words:
    """Starts a kernel, and reads its arguments in order."""

    def __init__(self, module: Module, name: str = _NAME) -> None:
        self.builder: Builder = module.function(name)
        first = self.builder.pointer_parameter("words", DType.int64)
        self._places: Iterator[Pointer] = (first + position for position in itertools.count())

    def size(self) -> Reg:
        return next(self._places).load()

    def pointer(self, dtype: DType) -> Pointer:
        return next(self._places).load_pointer(dtype)

    def matrix(self, dtype: DType) -> Matrix:
        return Matrix(self.pointer(dtype), self.size(), self.size())


@functools.lru_cache(_KEPT)
def nest_kernel(form: Form, machine: Machine) -> Linked:
    """Its words: the status's address, the first fault, whether a tile came before, the form's."""
    module = Module(converts_float16=machine.converts_float16)
    words = _Words(module)
    status, first_fault = words.pointer(DType.int32), words.size().to(DType.int32)
    scope = Scope(words.builder, machine, {}, status, first_fault)
    scope.follows_a_tile = words.size().ne(0)
    for parameter in form.parameters:
        if isinstance(parameter, str):
            scope.variables[parameter] = words.size()
        else:
            scope.pointers[parameter] = words.pointer(parameter.dtype)
    emit_nest(form.nest, scope)
    return _linked(str(module), (), machine)


@functools.cache
def prepare_totals(step: Elementwise, initial: float, dtype: DType, machine: Machine) -> None:
    """Compiles the kernels that combine tasks' partial results, which a larger shape may need."""
    partials, totals = Buffer((), dtype), Buffer((), dtype)
    tasks, columns = Axis("task", Index.of(2), 2, is_reduction=True), Axis("column", Index.of(2), 2)
    task, column = Index.of(tasks.name), Index.of(columns.name)
    for axes, source, target in ((tasks,), task, Index()), ((tasks, columns), task * 2, column):
        partial = Load(dtype, Element(partials, source + target))
        total = Reduce(Element(totals, target), partial, step, initial, across_tiles=False)
        nest_kernel(generalise(Nest(axes, (partial,), (), (total,)))[0], machine)


def routine_kernel(node: Node, machine: Machine) -> tuple[Linked, Sequence[int]]:
    """Takes the operands, the output, the workspace, and then the sizes that come with it."""
    lowered, module = routine_for(node, machine), Module(converts_float16=machine.converts_float16)
    words = _Words(module)
    operands = [words.pointer(value.dtype) for value in node.inputs]
    out, workspace = words.pointer(node.out.dtype), words.pointer(DType.uint8)
    lowered.emit(operands, out, workspace, *(words.size() for _ in lowered.sizes))
    return _linked(str(module), (*lowered.libraries,), machine), lowered.sizes


class MatrixKernels(NamedTuple):
    """A matrix is three words: an address and two strides, which a packed one ignores."""

    pack: dict[str, Linked]
    """By side. Each takes the rows, the columns, a matrix and the target's address."""
    multiply: dict[tuple[bool, bool], Linked]
    """By which matrices are packed. Each takes m, n, k, three matrices and whether to add."""


@functools.cache
def matrix_kernels(gemm: Gemm) -> MatrixKernels:
    module, dtype = Module(), gemm.dtype
    packers = {"left": gemm.pack_left, "right": gemm.pack_right}
    for side, pack in packers.items():
        words = _Words(module, side)
        pack(words.size(), words.size(), words.matrix(dtype), words.pointer(dtype))
    cases = itertools.product((False, True), repeat=2)
    names = {(left, right): f"multiply{left:d}{right:d}" for left, right in cases}
    for are_packed, name in names.items():
        words = _Words(module, name)
        m, n, k = (words.size() for _ in range(3))
        *matrices, out = (words.matrix(dtype) for _ in range(3))
        pairs = zip(matrices, are_packed, strict=True)
        left, right = (matrix.start if is_packed else matrix for matrix, is_packed in pairs)
        accumulate, runs = words.size(), (words.size(), words.size())
        gemm.multiply(m, n, k, left, right, out.start, out.row_stride, accumulate, runs)
    library = link(str(module), [*packers, *names.values()], [gemm], gemm.machine)
    return MatrixKernels(
        {side: Linked(library.address(side), library) for side in packers},
        {case: Linked(library.address(name), library) for case, name in names.items()},
    )


@functools.lru_cache(_KEPT)
def _linked(source: str, libraries: tuple[Library, ...], machine: Machine) -> Linked:
    library = link(source, [_NAME], libraries, machine)
    return Linked(library.address(_NAME), library)


def link(
    source: str, exports: Sequence[str], libraries: Sequence[Library], machine: Machine
) -> native.Library:
    objects = [
        _compiled(source, machine),
        *(_library_code(library, machine) for library in libraries),
    ]
    return native.Library(objects, exports, mpi.imports_for(objects))


@functools.cache
def _library_code(library: Library, machine: Machine) -> bytes:
    return _compiled(str(library.library()), machine)


def _compiled(source: str, machine: Machine) -> bytes:
    try:
        return cache.compiled_object(source, machine, persist=True)
    except RuntimeError as problem:
        raise CompilerError(f"LLVM rejected a kernel for any size: {problem}") from problem

"""A kernel's stages as calls of the kernels that serve any size."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from symgrad.compiler.cpu.gemm import Gemm
from symgrad.compiler.dynamic import kernels
from symgrad.compiler.dynamic.general import Word, generalise
from symgrad.compiler.dynamic.kernels import Linked
from symgrad.compiler.dynamic.walker import FOLLOWS
from symgrad.compiler.kernel import loops
from symgrad.compiler.schedule.statements import Buffer
from symgrad.ir.dims import Index
from symgrad.ir.dtypes import DType
from symgrad.ir.errors import CompilerError
from symgrad.ir.ops.arithmetic import add
from symgrad.runtime.native import Machine

STATUS = Buffer((), DType.int32)
_ONE_RUN = 1 << 31


class KernelCall(NamedTuple):
    kernel: Linked
    words: Sequence[Word]


class Calls(NamedTuple):
    """Kernel calls that are made in order, for each position along the axes."""

    calls: Sequence[KernelCall]
    axes: Sequence[loops.Axis] = ()


def calls_for(stage: loops.Stage, first_fault: int, machine: Machine) -> Calls:
    match stage:
        case loops.Nest():
            return Calls([_nest(stage, first_fault, machine)])
        case loops.Pack():
            return Calls([_pack(stage, machine)])
        case loops.Matmul():
            packs = [_pack(pack, machine) for pack in stage.packs]
            return Calls([*packs, _multiply(stage, machine)], stage.batch)
        case loops.Call():
            kernel, sizes = kernels.routine_kernel(stage.node, machine)
            words = [*map(_address, stage.elements), *map(_number, sizes)]
            return Calls([KernelCall(kernel, words)], stage.batch)
    raise CompilerError(f"a CPU runs no {type(stage).__name__}")


def _number(value: Index | int | str) -> Word:
    return Word(Index.of(value))


def _address(element: loops.Element) -> Word:
    return Word(element.at, element.buffer)


def _matrix(operand: loops.Operand) -> list[Word]:
    return [_address(operand.first), *map(_number, operand.strides or (0, 0))]


def _nest(nest: loops.Nest, first_fault: int, machine: Machine) -> KernelCall:
    for reduction in nest.reductions:
        kernels.prepare_totals(reduction.step, reduction.initial, reduction.value.dtype, machine)
    form, words = generalise(nest)
    adds_up = any(reduction.across_tiles for reduction in nest.reductions)
    context = Word(Index(), STATUS), _number(first_fault), _number(FOLLOWS if adds_up else 0)
    return KernelCall(kernels.nest_kernel(form, machine), [*context, *words])


def _pack(pack: loops.Pack, machine: Machine) -> KernelCall:
    kernel = kernels.matrix_kernels(Gemm(pack.target.buffer.dtype, machine)).pack[pack.side]
    source, target = _matrix(pack.source), _address(pack.target)
    return KernelCall(kernel, [Word(pack.rows), Word(pack.columns), *source, target])


def _multiply(matmul: loops.Matmul, machine: Machine) -> KernelCall:
    dtype, left, right = matmul.out.first.buffer.dtype, matmul.left, matmul.right
    kernels.prepare_totals(add, 0, dtype, machine)
    choices = kernels.matrix_kernels(Gemm(dtype, machine)).multiply
    sizes = [Word(axis.extent) for axis in (matmul.rows, matmul.columns, matmul.depth)]
    # None of these is negative, so their sum is zero just for the first matmul of a total.
    earlier = [Index.of(axis.name) for axis in matmul.batch if axis.is_reduction]
    adds = sum(earlier, Index.of(FOLLOWS if matmul.across_tiles else 0))
    words = [*sizes, *_matrix(left), *_matrix(right), *_matrix(matmul.out), Word(adds)]
    run, stride = matmul.runs or (_ONE_RUN, 0)
    words += _number(run), _number(stride)
    return KernelCall(choices[left.strides is None, right.strides is None], words)

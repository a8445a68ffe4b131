"""LU and Cholesky factorisation, and triangular solves.

Each is the recursive blocked algorithm, flattened into a loop: when a leaf of rows or columns
completes a first half, one matmul updates the second half. So nearly all of the arithmetic is in
`Gemm`. Only the choice of a pivot row depends on the data.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from symgrad.compiler.cpu.gemm import Gemm, Matrix
from symgrad.compiler.cpu.routines.base import ROUTINES, Lowered
from symgrad.compiler.cpu.routines.runs import copy, vectors
from symgrad.compiler.llvm.builder import Builder, Module
from symgrad.compiler.llvm.values import Pointer, Reg
from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Node
from symgrad.ir.ops.factorisations import pivoted_lu, substitute, upper_cholesky
from symgrad.ir.sizes import least, most
from symgrad.runtime.native import Machine

_LEAF = 16


def _submatrix(matrix: Matrix, row: Reg | int, column: Reg | int) -> Matrix:
    """The part of a matrix that starts at one element."""
    start = matrix.start + row * matrix.row_stride + column * matrix.column_stride
    return matrix._replace(start=start)


def _transposed(matrix: Matrix) -> Matrix:
    return Matrix(matrix.start, matrix.column_stride, matrix.row_stride)


def _matrix_parameters(builder: Builder, name: str, dtype: DType) -> Matrix:
    start = builder.pointer_parameter(name, dtype)
    return Matrix(start, builder.parameter(f"{name}_down"), builder.parameter(f"{name}_across"))


def _by_halves(
    size: Reg, leaf: Callable[[Reg, Reg], None], update: Callable[[Reg, Reg, Reg], None]
) -> None:
    """Emits `leaf(start, stop)` for each leaf, and `update(start, middle, stop)` between halves."""
    builder = size.builder
    with builder.loop(0, size, _LEAF) as start:
        middle = (start + _LEAF).min(size)
        leaf(start, middle)
        with builder.when(middle < size):
            half = middle & -middle
            update(middle - half, middle, (middle + half).min(size))


@dataclass(frozen=True)
class Factoriser:
    """Defines the routines. Outputs have unit column stride; `scratch` holds a packed operand."""

    dtype: DType
    machine: Machine

    @property
    def gemm(self) -> Gemm:
        return Gemm(self.dtype, self.machine)

    @property
    def _lanes(self) -> int:
        return self.machine.vector_bits // self.dtype.bits

    def symbol(self, routine: str) -> str:
        return f"linalg_{routine}_{self.dtype}"

    def library(self) -> Module:
        module = Module()
        self._define_subtract(module.function(self.symbol("subtract"), internal=True))
        self._define_substitute(module.function(self.symbol("substitute")))
        self._define_lu(module.function(self.symbol("lu")))
        self._define_cholesky(module.function(self.symbol("cholesky")))
        return module

    def _subtract(
        self, m: Reg, n: Reg, k: Reg, left: Matrix, right: Matrix, out: Matrix, scratch: Pointer
    ) -> None:
        """Emits a call that computes `out -= left @ right`."""
        m.builder.call(self.symbol("subtract"), m, n, k, *left, *right, *out, scratch)

    def _define_subtract(self, builder: Builder) -> None:
        m, n, k = map(builder.parameter, "mnk")
        left, right, out = (
            _matrix_parameters(builder, name, self.dtype) for name in ("left", "right", "out")
        )
        packed, panel = builder.pointer_parameter("scratch", self.dtype), self.gemm.columns
        self.gemm.pack_right(k, n, right, packed)
        with builder.loop(0, (n + panel - 1) // panel * panel * k, self._lanes) as offset:
            (packed + offset).store(-(packed + offset).load(self._lanes))
        self.gemm.multiply(m, n, k, left, packed, out.start, out.row_stride, accumulate=True)

    def _eliminate(self, weights: Matrix, rows: Matrix, first: Reg, row: Reg, width: Reg) -> None:
        """Emits `rows[row] -= weights[row, i] * rows[i]`, for `i` from `first` up to `row`."""
        builder, target = row.builder, _submatrix(rows, row, 0).start
        with vectors(builder, width, self._lanes) as (offset, live):
            total = builder.variable((target + offset).load(mask=live))
            with builder.loop(first, row) as earlier:
                weight = _submatrix(weights, row, earlier).start.load()
                total.set(
                    total.get() - _submatrix(rows, earlier, offset).start.load(mask=live) * weight
                )
            (target + offset).store(total.get(), live)

    def _divide(self, row: Pointer, width: Reg, divisor: Reg) -> None:
        with vectors(row.builder, width, self._lanes) as (offset, live):
            (row + offset).store((row + offset).load(mask=live) / divisor, live)

    def _define_substitute(self, builder: Builder) -> None:
        """In-place forward substitution. Strides can make any triangle a lower one."""
        size, width, unit_diagonal = map(builder.parameter, ("size", "width", "unit_diagonal"))
        triangle = _matrix_parameters(builder, "triangle", self.dtype)
        x = Matrix(builder.pointer_parameter("x", self.dtype), builder.parameter("x_down"), 1)
        scratch = builder.pointer_parameter("scratch")

        def leaf(start: Reg, stop: Reg) -> None:
            with builder.loop(start, stop) as row:
                self._eliminate(triangle, x, start, row, width)
                with builder.when(unit_diagonal.eq(0)):
                    pivot = _submatrix(triangle, row, row).start.load()
                    self._divide(_submatrix(x, row, 0).start, width, pivot)

        def update(start: Reg, middle: Reg, stop: Reg) -> None:
            parts = (
                _submatrix(triangle, middle, start),
                _submatrix(x, start, 0),
                _submatrix(x, middle, 0),
            )
            self._subtract(stop - middle, width, middle - start, *parts, scratch)

        _by_halves(size, leaf, update)

    def _working_copy(self, builder: Builder) -> tuple[Reg, Matrix, Pointer]:
        """Copies the input to the output. Returns the size, that matrix and the scratch space."""
        size = builder.parameter("size")
        data, out = (builder.pointer_parameter(name, self.dtype) for name in ("data", "out"))
        copy(data, out, size * size, self._lanes)
        return size, Matrix(out, size, 1), builder.pointer_parameter("scratch")

    def _define_cholesky(self, builder: Builder) -> None:
        """Reads only the input's upper triangle, and zeroes the output below the diagonal."""
        size, upper, scratch = self._working_copy(builder)

        def leaf(start: Reg, stop: Reg) -> None:
            with builder.loop(start, stop) as row:
                self._eliminate(
                    _transposed(upper), _submatrix(upper, 0, row), start, row, size - row
                )
                diagonal = _submatrix(upper, row, row).start
                root = diagonal.load().intrinsic("sqrt")
                diagonal.store(root)
                self._divide(diagonal + 1, size - row - 1, root)
                with vectors(builder, row, self._lanes) as (column, live):
                    zeros = builder.constant(0, self.dtype, self._lanes)
                    _submatrix(upper, row, column).start.store(zeros, live)

        def update(start: Reg, middle: Reg, stop: Reg) -> None:
            done, rest = _submatrix(upper, start, middle), _submatrix(upper, middle, middle)
            sizes = stop - middle, size - middle, middle - start
            self._subtract(*sizes, _transposed(done), done, rest, scratch)

        _by_halves(size, leaf, update)

    def _define_lu(self, builder: Builder) -> None:
        size, factors, scratch = self._working_copy(builder)
        order, signs = (_submatrix(factors, row, 0).start for row in (size, size + 1))
        with builder.loop(0, size) as row:
            (order + row).store(row.to(self.dtype))

        def leaf(start: Reg, stop: Reg) -> None:
            with builder.loop(start, stop) as step:
                best = _pivot_row(factors, step, size)
                (signs + step).store(best.eq(step).select(builder.constant(1, self.dtype), -1))
                _exchange(order + step, order + best)
                with vectors(builder, size, self._lanes) as (column, live):
                    one, other = (
                        _submatrix(factors, index, column).start for index in (step, best)
                    )
                    _exchange(one, other, live)
                self._clear_column(_submatrix(factors, step, step), size - step, stop - step)

        def update(start: Reg, middle: Reg, stop: Reg) -> None:
            half, width, upper = middle - start, stop - middle, _submatrix(factors, start, middle)
            system = *_submatrix(factors, start, start), upper.start, size
            builder.call(self.symbol("substitute"), half, width, 1, *system, scratch)
            lower, rest = _submatrix(factors, middle, start), _submatrix(factors, middle, middle)
            self._subtract(size - middle, width, half, lower, upper, rest, scratch)

        _by_halves(size, leaf, update)

    def _clear_column(self, panel: Matrix, height: Reg, width: Reg) -> None:
        """One step of elimination. The multipliers take the place of the first column."""
        builder, pivot = height.builder, panel.start.load()
        divisor = pivot.eq(0).select(1, pivot)  # there is then nothing to clear
        with builder.loop(1, height) as row:
            first = _submatrix(panel, row, 0).start
            multiplier = first.load() / divisor
            with vectors(builder, width - 1, self._lanes) as (offset, live):
                taken = (panel.start + 1 + offset).load(mask=live) * multiplier
                (first + 1 + offset).store((first + 1 + offset).load(mask=live) - taken, live)
            first.store(multiplier)


def _pivot_row(factors: Matrix, step: Reg, size: Reg) -> Reg:
    """The first row from `step` on with the greatest magnitude in that column, or with NaN."""
    builder, word = step.builder, DType[f"uint{factors.start.dtype.bits}"]
    best, greatest = builder.variable(step), builder.variable(builder.constant(0, word))
    with builder.loop(step, size) as row:
        magnitude = abs(_submatrix(factors, row, step).start.load()).bitcast(word)
        best.set((magnitude > greatest.get()).select(row, best.get()))
        greatest.set(magnitude.max(greatest.get()))
    return best.get()


def _exchange(first: Pointer, second: Pointer, mask: Reg | None = None) -> None:
    one, other = first.load(mask=mask), second.load(mask=mask)
    first.store(other, mask)
    second.store(one, mask)


def _lowered(node: Node, factoriser: Factoriser, emit: Callable[..., None], *sizes: int) -> Lowered:
    size, gemm = node.inputs[0].shape[-1], factoriser.gemm
    longest_half = least(size, 1 << (most(size) - 1).bit_length() >> 1)
    packed = gemm.packed_right_size(longest_half, node.out.shape[-1]) if most(size) > _LEAF else 0
    return Lowered(emit, [factoriser, gemm], packed * gemm.dtype.itemsize, sizes)


def _lower_factorisation(node: Node, machine: Machine) -> Lowered:
    factoriser = Factoriser(node.out.dtype, machine)
    symbol = factoriser.symbol("lu" if node.op is pivoted_lu else "cholesky")

    def emit(operands: Sequence[Pointer], out: Pointer, workspace: Pointer, size: Reg) -> None:
        out.builder.call(symbol, size, *operands, out, workspace)

    return _lowered(node, factoriser, emit, node.out.shape[-1])


def _lower_substitute(node: Node, machine: Machine) -> Lowered:
    factoriser, is_transposed = Factoriser(node.out.dtype, machine), node.attrs["transposed"]

    def emit(
        operands: Sequence[Pointer], out: Pointer, workspace: Pointer, size: Reg, width: Reg
    ) -> None:
        builder, (matrix, rhs) = out.builder, operands
        down, across = (size.like(1), size) if is_transposed else (size, size.like(1))
        # Read from its last element backwards, an upper triangle is a lower one.
        first, direction = (
            (size - 1, -1) if node.attrs["lower"] == is_transposed else (size.like(0), 1)
        )
        copy(rhs, out, size * width, machine.vector_bits // out.dtype.bits)
        triangle = Matrix(matrix + first * (size + 1), direction * down, direction * across)
        system = *triangle, out + first * width, direction * width
        unit_diagonal = int(node.attrs["unit_diagonal"])
        builder.call(
            factoriser.symbol("substitute"), size, width, unit_diagonal, *system, workspace
        )

    return _lowered(node, factoriser, emit, *node.out.shape[-2:])


ROUTINES[pivoted_lu] = ROUTINES[upper_cholesky] = _lower_factorisation
ROUTINES[substitute] = _lower_substitute

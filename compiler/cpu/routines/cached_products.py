"""Products of small matrices that are in the cache already, where GEMM's set-up would show."""

from __future__ import annotations

from symgrad.compiler.cpu.gemm import Gemm, Matrix
from symgrad.compiler.cpu.microkernel import CACHE_LINE_BYTES
from symgrad.compiler.cpu.routines.matrices import element, matrix_parameters, submatrix
from symgrad.compiler.llvm.builder import Builder
from symgrad.compiler.llvm.values import Pointer, Reg

_LOOKAHEAD = 64  # cache lines


def multiply(
    gemm: Gemm, m: Reg, n: Reg, k: Reg, left: Matrix, right: Matrix | Pointer, out: Matrix
) -> None:
    """Adds `left @ right` to `out`. If `right` is packed, sets `out` to it, in whole panels."""
    builder, is_packed = m.builder, isinstance(right, Pointer)
    name = "set_product" if is_packed else "add_product"
    if name not in builder.module:
        _define_multiply(builder.module.function(name, internal=True), gemm, is_packed)
    right = Matrix(right, gemm.columns, 1) if isinstance(right, Pointer) else right
    n = (n + (gemm.columns - 1)) & -gemm.columns if is_packed else n
    builder.call(name, m, n, k, *left, *right, *out)


def _define_multiply(builder: Builder, gemm: Gemm, is_packed: bool) -> None:
    """Whole register tiles, with no blocking and no prefetch. The edges are left to `gemm`."""
    m, n, k = map(builder.parameter, "mnk")
    left, right, out = (matrix_parameters(builder, x, gemm.dtype) for x in ("left", "right", "out"))
    right = Matrix(right.start, gemm.columns if is_packed else right.row_stride, 1)
    out, lanes = out._replace(column_stride=1), gemm.machine.vector_bits // gemm.dtype.bits
    height, width = m - m % gemm.rows, n & -gemm.columns
    offsets = range(0, gemm.columns, lanes)

    with builder.loop(0, width, gemm.columns) as column, builder.loop(0, height, gemm.rows) as top:
        strip, corner = submatrix(left, top, 0), submatrix(out, top, column)
        start = right.start + (k * column if is_packed else column)
        zero = builder.constant(0, gemm.dtype, lanes)
        sums = {(row, at): builder.variable(zero) for row in range(gemm.rows) for at in offsets}
        with builder.loop(0, k, is_hot=True) as level:
            vectors = [(start + level * right.row_stride + at).load(lanes) for at in offsets]
            for row in range(gemm.rows):
                factor = element(strip, row, level).load().splat(lanes)
                for at, vector in zip(offsets, vectors, strict=True):
                    sums[row, at].set(factor.intrinsic("fmuladd", vector, sums[row, at].get()))
        for place, total in sums.items():
            target = element(corner, *place)
            target.store(total.get() if is_packed else total.get() + target.load(lanes))

    def edge(top: Reg | int, rows: Reg, first: Reg | int, columns: Reg) -> None:
        with builder.when((rows > 0) & (columns > 0)):
            rest = right.start if is_packed else submatrix(right, 0, first)
            result = element(out, top, first), out.row_stride
            gemm.multiply(rows, columns, k, submatrix(left, top, 0), rest, *result, not is_packed)

    edge(height, m - height, 0, n)
    if not is_packed:
        edge(0, height, width, n - width)


def dot_products(
    m: Reg, n: Reg, k: Reg, left: Pointer, right: Pointer, out: Matrix, lanes: int
) -> None:
    """`out = left @ right.T` for dense operands, where too few rows would share a transposition.

    `k` is a multiple of `lanes`, and `out` has room for whole vectors. `right` is prefetched.
    """
    builder, step = m.builder, CACHE_LINE_BYTES // left.dtype.itemsize
    with builder.loop(0, n, lanes) as column:
        with builder.loop(column * k, (column + lanes) * k, step) as at:
            (right + (at + _LOOKAHEAD * step)).prefetch(level=1)
        lines = [right + (column + lane).min(n - 1) * k for lane in range(lanes)]
        with builder.loop(0, m) as row:
            sums = [builder.variable(builder.constant(0, left.dtype, lanes)) for _ in lines]
            with builder.loop(0, k, lanes) as level:
                factor = (left + (row * k + level)).load(lanes)
                for line, total in zip(lines, sums, strict=True):
                    total.set(factor.intrinsic("fmuladd", (line + level).load(lanes), total.get()))
            vectors, evens, odds = (
                [x.get() for x in sums],
                range(0, 2 * lanes, 2),
                range(1, 2 * lanes, 2),
            )
            while len(vectors) > 1:
                pairs = zip(vectors[::2], vectors[1::2], strict=True)
                vectors = [a.shuffle(evens, b) + a.shuffle(odds, b) for a, b in pairs]
            element(out, row, column).store(vectors[0])

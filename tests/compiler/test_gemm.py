import ctypes
import itertools
import mmap
import re

import numpy as np
import pytest

from symgrad.compiler.cpu.gemm import Gemm, Matrix
from symgrad.compiler.llvm.builder import Module
from symgrad.ir.dtypes import DType
from symgrad.runtime.native import Library, assembly, host, object_code
from tests.machines import AVX2, AVX512, NEON, RUNNABLE, SSE2

FLOATS = [DType.float32, DType.float64]
PACKINGS = list(itertools.product([False, True], repeat=2))
PADDING = 123456
LIBC = ctypes.CDLL(None)


def guarded(size, dtype, at_end=True):
    """An array with an inaccessible page straight after it, or straight before it."""
    page, length = mmap.PAGESIZE, size * np.dtype(dtype).itemsize
    usable = -(-length // page) * page
    memory = np.frombuffer(mmap.mmap(-1, usable + 2 * page), np.uint8)
    for guard in (0, page + usable):
        address = ctypes.c_void_p(memory.ctypes.data + guard)
        assert LIBC.mprotect(address, ctypes.c_size_t(page), 0) == 0
    start = page + (usable - length if at_end else 0)
    return memory[start : start + length].view(dtype)


def laid_out(values, row_stride, column_stride, at_end=True, gaps=np.nan):
    """A guarded copy with these strides, and the storage that it is a view of."""
    strides = row_stride, column_stride
    reaches = [(size - 1) * stride for size, stride in zip(values.shape, strides, strict=True)]
    storage = guarded(sum(map(abs, reaches)) + 1, values.dtype, at_end)
    storage[:] = gaps
    first = -sum(reach for reach in reaches if reach < 0)
    byte_strides = [stride * values.itemsize for stride in strides]
    view = np.lib.stride_tricks.as_strided(storage[first:], values.shape, byte_strides)
    view[:] = values
    return view, storage


def row_major(values, at_end=True):
    return laid_out(values, values.shape[1], 1, at_end)[0]


def column_major(values, at_end=True):
    return laid_out(values, 1, values.shape[0], at_end)[0]


class Routines:
    """The library on NumPy arrays, called from another module as a program would call it."""

    def __init__(self, gemm):
        self.gemm, self.dtype = gemm, gemm.multiplier.sums.numpy
        module = Module()
        for name in ("pack_left", "pack_right"):
            builder = module.function(name)
            sizes = builder.parameter("rows"), builder.parameter("columns")
            source = self._matrix(builder, "source")
            getattr(gemm, name)(*sizes, source, builder.pointer_parameter("target"))
        products = [f"multiply{left:d}{right:d}" for left, right in PACKINGS]
        for name, (left_packed, right_packed) in zip(products, PACKINGS, strict=True):
            builder = module.function(name)
            sizes = list(map(builder.parameter, "mnk"))
            left, right, out = (self._matrix(builder, role) for role in ("left", "right", "out"))
            gemm.multiply(
                *sizes,
                left.start if left_packed else left,
                right.start if right_packed else right,
                out.start,
                out.row_stride,
                builder.parameter("accumulate").ne(0),
            )
        builder = module.function("multiply_runs")
        sizes = list(map(builder.parameter, "mnk"))
        left, right, out = (self._matrix(builder, role) for role in ("left", "right", "out"))
        runs = builder.parameter("length"), builder.parameter("stride")
        gemm.multiply(*sizes, left, right, out.start, out.row_stride, False, runs)
        builder = module.function("multiply_depth_runs")
        sizes = list(map(builder.parameter, "mnk"))
        left, right, out = (self._matrix(builder, role) for role in ("left", "right", "out"))
        runs = builder.parameter("length"), builder.parameter("stride")
        gemm.multiply(*sizes, left, right, out.start, out.row_stride, True, depth_runs=runs)
        objects = [object_code(str(each), gemm.machine) for each in (gemm.library(), module)]
        exports = ["pack_left", "pack_right", "multiply_runs", "multiply_depth_runs", *products]
        self._library = Library(objects, exports)

    def _matrix(self, builder, name):
        start = builder.pointer_parameter(name, self.gemm.dtype)
        return Matrix(
            start, builder.parameter(f"{name}_rows"), builder.parameter(f"{name}_columns")
        )

    def _call(self, name, *arguments):
        words = []
        for each in arguments:
            if isinstance(each, np.ndarray):
                strides = [stride // each.itemsize for stride in each.strides]
                words += [each.ctypes.data, *(strides if each.ndim == 2 else (0, 0))]
            else:
                words.append(each)
        ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * len(words))(self._library.address(name))(*words)

    def _pack(self, name, source, size):
        line, unwritten = 64 // source.itemsize, np.nan if source.dtype.kind == "f" else 77
        storage = guarded(-(-size // line) * line, source.dtype)
        storage[:] = unwritten
        self._call(name, *source.shape, source, storage.ctypes.data)
        assert np.array_equal(storage[size:], np.full(-size % line, unwritten), equal_nan=True)
        return storage[:size]

    def pack_left(self, source):
        return self._pack("pack_left", source, self.gemm.packed_left_size(*source.shape))

    def pack_right(self, source):
        return self._pack("pack_right", source, self.gemm.packed_right_size(*source.shape))

    def multiply_into(self, out, k, left, right, accumulate=False):
        """An operand with one axis is a packed one."""
        name = f"multiply{left.ndim == 1:d}{right.ndim == 1:d}"
        self._call(name, *out.shape, k, left, right, out, accumulate)

    def product(self, left, right, packing=(False, False), onto=None, at_end=True):
        (m, k), n = left.shape, right.shape[1]
        unwritten = np.nan if self.dtype.kind == "f" else -PADDING
        before = np.full((m, n), unwritten, self.dtype) if onto is None else onto
        out, storage = laid_out(before, n + 3, 1, at_end, gaps=PADDING)
        left = self.pack_left(left) if packing[0] else left
        right = self.pack_right(right) if packing[1] else right
        self.multiply_into(out, k, left, right, accumulate=onto is not None)
        result = out.copy()
        out[:] = PADDING
        assert (storage == PADDING).all()
        return result

    def integers(self, *shape):
        """Values whose products are exact, in any order of summation."""
        return np.random.randint(-8, 9, shape).astype(self.dtype)

    def reals(self, *shape):
        return np.random.standard_normal(shape).astype(self.dtype)


def gemm_id(gemm):
    return f"{gemm.machine.cpu}-{gemm.dtype}"


def gemms(machines):
    return [Gemm(dtype, machine) for machine in machines for dtype in FLOATS]


@pytest.fixture(scope="module", params=gemms([*RUNNABLE, host()]), ids=gemm_id)
def routines(request):
    return Routines(request.param)


def edge_widths(gemm):
    """Widths on both sides of every place where a vector can end, in one tile and after one."""
    lanes = gemm.machine.vector_bits // gemm.multiplier.sums.bits
    ends = range(0, gemm.columns + 2 * lanes, lanes)
    return sorted({end + step for end in ends for step in (-1, 0, 1) if end + step > 0})


def strides_for(rows, columns):
    return [
        (columns, 1),
        (1, rows),
        (columns + 5, 1),
        (1, rows + 5),
        (-columns, 1),
        (1, -rows),
        (-columns, -1),
        (2 * columns + 1, 2),
        (0, 1),
        (1, 0),
        (0, 0),
        (1, 1),
    ]


def test_every_edge_is_exact_and_stays_within_its_operands(routines):
    for m, n in itertools.product([*range(1, 8), 12, 17], edge_widths(routines.gemm)):
        k = np.random.randint(1, 20)
        left, right, before = (routines.integers(*shape) for shape in ((m, k), (k, n), (m, n)))
        for packing, at_end in (
            ((False, False), True),
            ((False, False), False),
            ((True, True), True),
        ):
            operands = row_major(left, at_end), row_major(right, at_end), packing
            assert np.array_equal(routines.product(*operands, None, at_end), left @ right)
            assert np.array_equal(
                routines.product(*operands, before, at_end), before + left @ right
            )


@pytest.mark.parametrize("side", ["left", "right"])
def test_packed_layout_for_any_strides(routines, side):
    gemm = routines.gemm
    width = gemm.rows if side == "left" else gemm.columns
    counts = range(1, 14) if side == "left" else edge_widths(gemm)
    for count, depth in itertools.product(counts, [1, 7, 16, 37]):
        values = routines.reals(count, depth)
        for strides in strides_for(count, depth):
            lines, _ = laid_out(values, *strides, at_end=np.random.rand() < 0.7)
            packed = routines.pack_left(lines) if side == "left" else routines.pack_right(lines.T)
            unpacked = packed.reshape(-1, depth, width).transpose(0, 2, 1).reshape(-1, depth)
            assert np.array_equal(unpacked[:count], lines), (count, depth, strides)


def test_plain_operands_with_any_strides(routines):
    m, k, n = 11, 600, routines.gemm.columns + 3
    for strides, right_stride in itertools.product(strides_for(m, k), [n + 1, -n, 0]):
        left, _ = laid_out(routines.integers(m, k), *strides)
        right, _ = laid_out(routines.integers(k, n), right_stride, 1)
        assert np.array_equal(routines.product(left, right), left @ right)


def test_rows_of_the_result_may_run_backwards(routines):
    left, right = routines.integers(9, 5), routines.integers(5, 70)
    out, _ = laid_out(routines.integers(9, 70), -70, 1)
    routines.multiply_into(out, 5, left, right)
    assert np.array_equal(out, left @ right)


@pytest.mark.parametrize("packing", PACKINGS)
@pytest.mark.parametrize("m, k, n", [(20, 1100, 1300), (7, 513, 600), (8, 2, 70_000), (500, 3, 10)])
def test_products_of_several_cache_blocks(routines, packing, m, k, n):
    left, right, before = (routines.integers(*shape) for shape in ((m, k), (k, n), (m, n)))
    operands = column_major(left), row_major(right), packing
    assert np.array_equal(routines.product(*operands), left @ right)
    assert np.array_equal(routines.product(*operands, onto=before), before + left @ right)


@pytest.mark.parametrize("k", [5, 300, 1031])
def test_bits_do_not_depend_on_packing_or_on_the_cuts(routines, k):
    left, right = routines.reals(29, k), routines.reals(k, 331)
    whole = routines.product(left, right)
    for packing in PACKINGS * 4:
        rows, columns = (
            slice(*sorted(np.random.choice(size + 1, 2, False))) for size in whole.shape
        )
        part = routines.product(left[rows], right[:, columns], packing)
        assert part.tobytes() == whole[rows, columns].tobytes()


def test_a_block_of_a_packed_operand_starts_at_its_index_times_the_depth(routines):
    i, j, k = 2 * routines.gemm.rows, routines.gemm.columns, 700
    left, right = routines.integers(i + 7, k), routines.integers(k, 2 * j + 1)
    out = np.empty((7, j + 1), routines.dtype)
    blocks = routines.pack_left(left)[i * k :], routines.pack_right(right)[j * k :]
    routines.multiply_into(out, k, *blocks)
    assert np.array_equal(out, left[i:] @ right[:, j:])


@pytest.mark.parametrize("packing", PACKINGS)
def test_nan_and_infinity_spread_as_in_numpy(routines, packing):
    left, right = routines.integers(9, 20), routines.integers(20, routines.gemm.columns + 3)
    left[1, 3], left[8, 19], right[0, -1], right[7, 1] = np.nan, np.inf, -np.inf, np.nan
    with np.errstate(invalid="ignore"):
        expected = (left[:, :, None] * right).sum(axis=1)
    assert np.array_equal(routines.product(left, right, packing), expected, equal_nan=True)


def test_a_long_sum_stays_accurate(routines):
    k = 100_000
    left, right = abs(routines.reals(2, k)), abs(routines.reals(k, 3))
    exact = left.astype(np.longdouble) @ right.astype(np.longdouble)
    error = abs(routines.product(left, right) / exact - 1)
    assert error.max() < 10 * np.finfo(routines.dtype).eps


def test_left_rows_in_runs_of_any_length(routines):
    n, k = routines.gemm.columns + 1, 5
    for length, count in itertools.product(range(1, 9), range(1, 8)):
        image, right = routines.integers(count, length + 2, k), routines.integers(k, n)
        out = np.empty((count * length, n), routines.dtype)
        arguments = image[0], right, out, length, (length + 2) * k
        routines._call("multiply_runs", *out.shape, k, *arguments)
        assert np.array_equal(out, image[:, :length].reshape(-1, k) @ right)


def test_left_columns_in_runs_of_any_length(routines):
    widths = 3, routines.gemm.columns, 2 * routines.gemm.columns + 1
    for m, n, length, count in itertools.product((1, 7, 12), widths, (1, 5, 16), (1, 4)):
        image, right = routines.integers(count, length + 2, m), routines.integers(count * length, n)
        out = np.ones((m, n), routines.dtype)
        arguments = image[0].T, right, out, length, (length + 2) * m
        routines._call("multiply_depth_runs", m, n, count * length, *arguments)
        assert np.array_equal(out, image[:, :length].reshape(-1, m).T @ right + 1)


@pytest.mark.parametrize("accumulate", [False, True])
def test_sizes_and_strides_may_be_constants_and_both_dtypes_link_together(accumulate):
    module = Module()
    for gemm in gemms([host()]):
        builder = module.function(f"square_{gemm.dtype}")
        source, packed, out = (builder.pointer_parameter(name, gemm.dtype) for name in "abc")
        gemm.pack_right(3, 2, Matrix(source, 1, 3), packed)
        gemm.multiply(2, 2, 3, Matrix(source, 3, 1), packed, out, 2, accumulate)
    modules = [module, *(gemm.library() for gemm in gemms([host()]))]
    objects = [object_code(str(each), host()) for each in modules]
    library = Library(objects, [f"square_{dtype}" for dtype in FLOATS])
    for dtype in FLOATS:
        source, out = np.arange(6, dtype=dtype.numpy).reshape(2, 3), np.ones((2, 2), dtype.numpy)
        packed = guarded(Gemm(dtype, host()).packed_right_size(3, 2), dtype.numpy, at_end=False)
        square = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3)(library.address(f"square_{dtype}"))
        square(source.ctypes.data, packed.ctypes.data, out.ctypes.data)
        assert np.array_equal(out, source @ source.T + accumulate)


@pytest.mark.parametrize("gemm", gemms([SSE2, AVX2, AVX512, NEON]), ids=gemm_id)
def test_the_tile_stays_in_registers(gemm):
    blocks = re.split(r"^(?=\.LBB\w+:)", assembly(str(gemm.library()), gemm.machine), flags=re.M)
    loops = [re.match(r"(?s)(\.LBB\w+):.*?\s\1\n", block) for block in blocks]
    multiplying = [loop[0] for loop in loops if loop and re.search("fmla|vfmadd|mulp", loop[0])]
    assert multiplying
    spill = r"[xyz]mm\d+, -?\d*\(%rsp\)|st[rp]\s+q.*\[sp"
    assert not [loop for loop in multiplying if re.search(spill, loop)]


def test_a_right_operand_with_spread_columns_is_always_packed():
    gemm = Gemm(DType.float32, host())
    assert all(gemm.should_pack_right(1, 1, 1, 1, stride) for stride in (-1, 0, 2))


@pytest.mark.parametrize("gemm", gemms([AVX2, AVX512]), ids=gemm_id)
def test_only_operands_that_are_spread_out_and_reused_are_worth_packing(gemm):
    size = 2000
    assert gemm.should_pack_left(size, size, size, 1, size)
    assert gemm.should_pack_right(size, size, size, -size, 1)
    assert not gemm.should_pack_left(size, size, size, size, 1)
    assert not gemm.should_pack_right(size, gemm.columns, size, gemm.columns, 1)
    assert not gemm.should_pack_left(size, 1, size, 1, size)
    assert not gemm.should_pack_right(1, size, size, size, 1)

"""Products of 8-bit integers run on the matrix kernel, exactly, however they are written."""

import functools
import itertools
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import symgrad as sg
from symgrad import sym
from symgrad.compiler.cpu.gemm import Gemm
from symgrad.compiler.cpu.multipliers import integer_multipliers
from symgrad.compiler.kernel.loops import Matmul
from symgrad.ir.dtypes import DType
from symgrad.runtime import cache, native
from tests import machines
from tests.compiler.test_gemm import Routines, edge_widths, laid_out, strides_for
from tests.compiler.test_random_graphs import schedule_at_random
from tests.plans import stages_of

RNG = np.random.default_rng(0)
BYTES = "uint8", "int8"
EVERY_MACHINE = {
    "SSE2": (machines.SSE2, "pmaddwd"),
    "AVX2": (machines.AVX2, "vpmadd(wd|ubsw).*ymm"),
    "AVX512": (machines.AVX512, "vpmadd(wd|ubsw).*zmm"),
    "AVX_VNNI": (machines.AVX_VNNI, "vpdpbusd.*ymm"),
    "AVX512_VNNI": (machines.AVX512_VNNI, "vpdpbusd.*zmm"),
    "NEON": (machines.NEON, "smlal"),
    "NEON_DOT": (machines.NEON_DOT, "sdot"),
}
RUNNABLE = [machine for machine, _ in EVERY_MACHINE.values() if machines.runs_here(machine)]
OTHERS = [pytest.param(x, id=x.cpu, marks=pytest.mark.exhaustive) for x in RUNNABLE]


def extreme(shape, low, high, dtype):
    """Mostly the ends of the range, where an instruction would saturate."""
    ends = RNG.choice([low, high], shape)
    return np.where(RNG.random(shape) < 0.7, ends, RNG.integers(low, high + 1, shape)).astype(dtype)


def random(dtype, *shape):
    return extreme(shape, *DType[dtype].limits, dtype)


def wide(x):
    return sym.cast(x, "int32")


def kernels(outputs, machine=None):
    """The dtype of each matmul's left operand."""
    launches = stages_of(outputs, processor=machine).plan.all_launches
    return [x.dtype for launch in launches for x in launch.kernel.stages if isinstance(x, Matmul)]


def check(build, *arrays, on_kernel=True):
    """Against the reference, which computes what is written."""
    inputs = [sym.Variable(f"x{i}", x.shape, x.dtype) for i, x in enumerate(arrays)]
    result = build(*inputs)
    assert any(dtype.is_integer for dtype in kernels(result)) == on_kernel
    actual, expected = (sg.compile(result, inputs, target=x)(*arrays) for x in ("llvm", "numpy"))
    if expected.dtype.kind == "f":
        assert_allclose(actual, expected, atol=1e-5 * abs(expected).max())
    else:
        assert_array_equal(actual, expected, strict=True)


@pytest.fixture(params=[pytest.param(native.host(), id="host"), *OTHERS])
def machine(request, monkeypatch):
    monkeypatch.setattr(native, "host", lambda: request.param)
    return request.param


class TestTheKernel:
    @pytest.fixture(scope="class", params=[pytest.param(native.host(), id="host"), *OTHERS])
    @staticmethod
    def libraries(request):
        return [Routines(Gemm(x.left, request.param)) for x in integer_multipliers(request.param)]

    @staticmethod
    def operands(gemm, m, k, n):
        left = extreme((m, k), *gemm.dtype.limits, gemm.dtype.numpy)
        return left, extreme((k, n), *gemm.multiplier.right_limits, "int8")

    @staticmethod
    def check(routines, left, right, onto=None):
        expected = left.astype("int32") @ right.astype("int32") + (0 if onto is None else onto)
        must_pack = routines.gemm.must_pack_left(left.shape[1], left.strides[1] // left.itemsize)
        for packs_left in {True, must_pack}:
            assert_array_equal(routines.product(left, right, (packs_left, True), onto), expected)

    def test_every_edge_is_exact_and_stays_within_its_operands(self, libraries):
        for routines in libraries:
            for m, n in itertools.product([1, 2, 5, 6, 13], edge_widths(routines.gemm)):
                k = int(RNG.integers(1, 14))
                left, right = self.operands(routines.gemm, m, k, n)
                left, right = laid_out(left, k, 1, gaps=7)[0], laid_out(right, n, 1, gaps=7)[0]
                self.check(routines, left, right, RNG.integers(-99, 99, (m, n), "int32"))

    def test_any_strides(self, libraries):
        for routines, k in itertools.product(libraries, (8, 11)):
            m, n = 7, routines.gemm.columns + 3
            for strides in zip(strides_for(m, k), strides_for(k, n), strict=True):
                pairs = zip(self.operands(routines.gemm, m, k, n), strides, strict=True)
                self.check(routines, *(laid_out(x, *steps, gaps=7)[0] for x, steps in pairs))

    def test_several_cache_blocks(self, libraries):
        for routines, k in itertools.product(libraries, (4100, 4107)):
            self.check(routines, *self.operands(routines.gemm, 7, k, 300))

    @pytest.mark.exhaustive
    @pytest.mark.parametrize("name", EVERY_MACHINE)
    def test_each_processor_gets_its_instruction_and_spills_nothing(self, name):
        machine, instruction = EVERY_MACHINE[name]
        for multiplier in integer_multipliers(machine):
            text = native.assembly(str(Gemm(multiplier.left, machine).library()), machine)
            blocks = re.split(r"^(?=\.LBB\w+:)", text, flags=re.M)
            loops = [re.match(r"(?s)(\.LBB\w+):.*?\s\1\n", block) for block in blocks]
            multiplying = [loop[0] for loop in loops if loop and re.search(instruction, loop[0])]
            assert multiplying
            spill = r"[xyz]mm\d+, -?\d*\(%rsp\)|st[rp]\s+q.*\[sp"
            assert not [loop for loop in multiplying if re.search(spill, loop)]


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ("int8", "uint8"),
        *(pytest.param("uint8", right, marks=pytest.mark.exhaustive) for right in BYTES),
        pytest.param("int8", "int8", marks=pytest.mark.exhaustive),
    ],
)
class TestZeroPoints:
    def test_for_each_row_and_column(self, machine, left, right):
        a, b = random(left, 2, 9, 37), random(right, 2, 37, 19)
        zeros = random(left, 2, 9, 1), random(right, 19)
        check(lambda a, b, y, z: (wide(a) - wide(y)) @ (wide(b) - wide(z)), a, b, *zeros)

    def test_a_convolution_pads_with_the_zero_point(self, machine, left, right):
        def convolved(x, w, y, z):
            return sym.conv2d(wide(x) - wide(y), wide(w) - wide(z), padding=1, use_bias=False)

        zeros = random(left), random(right, 10, 1, 1, 1)
        check(convolved, random(left, 2, 8, 7, 9), random(right, 10, 8, 3, 3), *zeros)


@pytest.mark.parametrize(("low", "high"), [(-64, 64), (-65, 64), (100, 228), (-128, 127)])
def test_constant_weights_never_saturate(machine, low, high):
    w = extreme((64, 80), low, high, "int8" if low < 0 else "uint8")
    w[:, :2] = low, high
    a = np.maximum(random("uint8", 7, 64), np.eye(7, 1, dtype="uint8") * 255)
    check(lambda a: wide(a) @ wide(w), a)


def test_only_weights_of_seven_bits_get_the_instruction_that_could_saturate():
    a = wide(sym.Variable("a", (8, 64), "uint8"))
    for high, left in (64, DType.uint8), (65, DType.int16):
        assert kernels(a @ wide(extreme((64, 80), -64, high, "int8")), machines.AVX2) == [left]
    assert kernels(a @ wide(sym.Variable("w", (64, 80), "int8")), machines.AVX2) == [DType.int16]


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    "options",
    [{"strides": 2, "padding": 3}, {"dilation": 2}, {"groups": 2, "padding": 1}],
    ids=str,
)
@pytest.mark.parametrize("channels", [10, 16])
def test_convolutions_with_wide_sums(machine, options, channels):
    x = random("int8", 2, channels, 13, 11)
    w = random("int8", 12, channels // options.get("groups", 1), 3, 3)
    check(lambda x, w: sym.conv2d(x, w, out_dtype="int32", use_bias=False, **options), x, w)


def test_dequantised_operands_are_scaled_afterwards():
    def layer(x, w, scale, zero, scales):
        weight = sym.dequantize(w, scales, axis=0)
        return sym.dense(sym.dequantize(x, scale, zero), weight, use_bias=False)

    scales = RNG.standard_normal(24, np.float32)
    x, w = random("uint8", 3, 5, 40), random("int8", 24, 40)
    check(layer, x, w, np.float32(0.02), np.uint8(131), scales)


def test_a_scaled_sum_of_zeros_is_a_positive_zero():
    a, b = sym.Variable("a", (16, 16), "int8"), sym.Variable("b", (16, 16), "int8")
    y = sym.dequantize(a, np.float32(-1.5)) @ sym.dequantize(b, np.float32(3))
    zeros = np.zeros((16, 16), "int8")
    assert kernels(y) != [DType.float32] and not np.signbit(sg.compile(y)(a=zeros, b=zeros)).any()


def test_what_varies_along_the_depth_stays_as_written():
    a, b = random("int8", 16, 16), random("int8", 16, 16)
    check(lambda a, b, z: (wide(a) - wide(z)) @ wide(b), a, b, a[0], on_kernel=False)
    scales = RNG.standard_normal(16, np.float32)
    product = lambda a, b, s: sym.dequantize(a, s) @ sym.cast(b, "float32")  # noqa: E731
    check(product, a, b, scales, on_kernel=False)


@pytest.mark.parametrize(("dtype", "on_kernel"), [("int32", True), ("int64", False)])
def test_a_sum_beyond_int32_wraps_only_in_int32(dtype, on_kernel):
    a, b = np.full((2, 40_000), 255, "uint8"), np.full((40_000, 4), 255, "uint8")
    check(lambda a, b: sym.cast(a, dtype) @ sym.cast(b, dtype), a, b, on_kernel=on_kernel)


def test_a_difference_that_wraps_is_not_a_zero_point():
    a, b = random("uint8", 16, 16), random("int8", 16, 16)
    check(lambda a, b, z: wide(a - z) @ wide(b), a, b, np.uint8(200))


@pytest.mark.exhaustive
@pytest.mark.parametrize("seed", range(24))
def test_any_legal_schedule(seed, monkeypatch):
    schedule_at_random(seed, monkeypatch)
    monkeypatch.setattr(cache, "store_program", lambda key, program: None)
    k = 12 + seed % 5
    weight, kernel = extreme((4 * k, 90), -64, 64 + seed % 2, "int8"), random("int8", 40, k, 3, 3)
    check(lambda a, z: (wide(a) - wide(z)) @ wide(weight), random("uint8", 29, 4 * k), np.uint8(9))
    convolved = functools.partial(sym.conv2d, padding=1, use_bias=False)
    check(lambda x: convolved(wide(x) - 7, wide(kernel) - 1), random("uint8", 2, k, 5, 4))


def test_named_lengths():
    a, b = sym.Variable("a", ("m", "k"), "uint8"), sym.Variable("b", ("k", "n"), "int8")
    product = sg.compile((wide(a) - 3) @ (wide(b) - 5))
    for m, k, n in (33, 70, 35), (40, 71, 37), (35, 73, 47):
        x, y = random("uint8", m, k), random("int8", k, n)
        assert_array_equal(product(a=x, b=y), (x.astype("int32") - 3) @ (y.astype("int32") - 5))


def test_a_frozen_weight_is_packed_as_bytes_and_summed_ahead():
    a, zero = sym.Variable("a", (32, 512), "uint8"), sym.Variable("zero", (), "uint8")
    w = sym.Variable("w", init=random("int8", 512, 256))
    plan = stages_of((wide(a) - wide(zero)) @ wide(w)).plan
    assert sorted(buffer.nbytes for buffer in plan.prepacked) == [4 * 256, 512 * 256]


def test_a_loop_and_a_batch_of_products():
    def chained(a, b):
        def step(h, w):
            h = sym.cast((wide(h) @ wide(w)) >> 9, "int8")
            return h, h

        return sym.scan(step, a, b)[1]

    check(chained, random("int8", 12, 24), random("int8", 3, 24, 24))
    a, b = random("uint8", 3, 12, 24), random("int8", 3, 24, 20)
    check(sg.vmap(lambda a, b: (wide(a) - 7) @ wide(b)), a, b)

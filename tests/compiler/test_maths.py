"""The maths functions against wider arithmetic, and against themselves on other machines."""

import ctypes
import functools
import inspect
import re

import mpmath
import numpy as np
import pytest
import scipy.special

from symgrad.compiler.llvm import maths
from symgrad.compiler.llvm.builder import Module
from symgrad.compiler.llvm.values import SCALAR
from symgrad.ir.dtypes import DType, as_dtype
from symgrad.runtime.native import Library, Machine, assembly, host, object_code
from tests.machines import AVX2, AVX512, NEON, RUNNABLE

ULP_BOUNDS = {
    "exp": 1,
    "expm1": 1.5,
    "tanh": 1.5,
    "log": 1,
    "log1p": 1,
    "erf": 1.5,
    "erfc": 4,
    "log2": 1,
    "sin": 1,
    "cos": 1,
    "arctan2": 2,
    "power": 1,
    "fmod": 0,
}
BINARY = ["arctan2", "power", "fmod"]
UNARY = [name for name in ULP_BOUNDS if name not in BINARY]
NVPTX = Machine("nvptx64-nvidia-cuda", "sm_75", "+ptx78")
WIDE_LONG_DOUBLE = np.finfo(np.longdouble).nmant > 52

each_dtype = pytest.mark.parametrize("dtype", ["float32", "float64"])
each_function = pytest.mark.parametrize("name", ULP_BOUNDS)


@pytest.fixture(autouse=True)
def _ignore_floating_point_errors():
    with np.errstate(all="ignore"):
        yield


def loop_source(name, dtype, lanes, scalar_operand=None):
    """A loop that maps the function over arrays. One operand may be loaded as a scalar."""
    dtype, module = as_dtype(dtype), Module()
    builder = module.function("map")
    count, out = builder.parameter("count"), builder.pointer_parameter("out", dtype)
    sources = [builder.pointer_parameter(each, dtype) for each in "xy"[: 1 + (name in BINARY)]]
    with builder.loop(0, count, lanes or 1) as position:
        operands = [
            source.load() if index == scalar_operand else (source + position).load(lanes)
            for index, source in enumerate(sources)
        ]
        (out + position).store(getattr(maths, name)(*operands))
    return str(module)


@functools.cache
def library(source, machine):
    return Library([object_code(source, machine)], ["map"])


def run(name, *operands, lanes=8, machine=None, scalar_operand=None):
    source = loop_source(name, operands[0].dtype, lanes, scalar_operand)
    count = len(operands[0])
    padded = [np.pad(each, (0, lanes)) for each in operands]
    out = np.empty_like(padded[0])
    signature = ctypes.CFUNCTYPE(None, ctypes.c_int64, *[ctypes.c_void_p] * (1 + len(operands)))
    function = signature(library(source, machine or host()).address("map"))
    function(count, out.ctypes.data, *(each.ctypes.data for each in padded))
    return out[:count]


def reference(name, *operands):
    """The function in a wider dtype than its operands'."""
    single = operands[0].dtype == np.float32
    if not (single or WIDE_LONG_DOUBLE):
        pytest.skip("long double is no wider than float64 here")
    wide = [each.astype(np.float64 if single else np.longdouble) for each in operands]
    if not name.startswith("erf"):
        return getattr(np, name)(*wide)
    if single:
        return getattr(scipy.special, name)(*wide)
    with mpmath.workprec(80):
        values = [str(getattr(mpmath, name)(x)) for x in np.clip(operands[0], -30, 30).tolist()]
    exact = np.array(values, dtype=np.longdouble)
    return np.copysign(exact, wide[0]) if name == "erf" else exact  # mpmath has no -0


def ulp_errors(actual, exact):
    """Infinite for a wrong sign, even of zero, and for a wrong infinity or NaN."""
    info, rounded = np.finfo(actual.dtype), exact.astype(actual.dtype)
    binade = np.frexp(np.maximum(abs(exact), info.smallest_normal))[1] - 1
    errors = np.ldexp(abs(actual - exact), info.nmant - binade)
    errors = np.where(np.isfinite(rounded), errors, np.where(actual == rounded, 0, np.inf))
    errors[np.isnan(actual) | (np.signbit(actual) != np.signbit(rounded))] = np.inf
    errors[np.isnan(actual) & np.isnan(rounded)] = 0
    return errors


def assert_within_bound(name, *operands):
    errors = ulp_errors(run(name, *operands), reference(name, *operands))
    worst = errors.argmax()
    assert errors[worst] <= ULP_BOUNDS[name], f"{name} of {[each[worst] for each in operands]}"


def assert_identical(actual, expected):
    """Bit for bit, except that any NaN will do for another."""
    np.testing.assert_array_equal(actual, expected, strict=True)
    numbers = ~np.isnan(expected)
    np.testing.assert_array_equal(np.signbit(actual[numbers]), np.signbit(expected[numbers]))


def random_bits(rng, dtype, count):
    return np.frombuffer(rng.bytes(count * np.dtype(dtype).itemsize), dtype)


def special_values(dtype):
    info = np.finfo(dtype)
    whole = 2.0**info.nmant
    extremes = [info.smallest_subnormal, info.smallest_normal, info.max, np.inf, np.nan]
    values = [0, 0.5, 1 - info.epsneg, 1, 1 + info.eps, 2, 2.5, 3, *extremes]
    values += [whole - 0.5, whole, whole + 1, 2 * whole - 1, 2 * whole, 2 * whole + 2]
    values = np.array(values, dtype)
    return np.concatenate([values, -values])


def special_operands(name, dtype):
    values = special_values(dtype)
    return [grid.ravel() for grid in np.meshgrid(values, values)] if name in BINARY else [values]


def borders(dtype):
    """The floats around each place where a formula changes or a result leaves the normal range."""
    info = np.finfo(dtype)
    limits = np.array([info.smallest_subnormal, info.smallest_normal, info.max], dtype)
    centres = [*limits, *abs(np.log(limits)), np.log(2) - np.log(limits[0]), info.eps / 4]
    centres += [info.eps, np.log(2) / 2, 0.625, 1, 0.5**0.5, 2**0.5, 1 - 0.5**0.5, 2**0.5 - 1]
    centres += [np.pi / 4, 3 * np.pi / 4, 2.0 ** (info.nmant - 8), 2.0**44]
    bits = np.array(centres, dtype).view(f"i{info.bits // 8}")
    values = (bits[:, None] + np.arange(-16, 17, dtype=bits.dtype)).ravel().view(dtype)
    return np.concatenate([values, -values])


def log_range(dtype):
    """Just beyond where `exp` underflows."""
    return 2 - np.log(np.finfo(dtype).smallest_subnormal)


def unary_sample(rng, dtype, count):
    reaches = [2, np.sqrt(log_range(dtype)), log_range(dtype)]
    parts = [rng.uniform(-reach, reach, count) for reach in reaches]
    parts.append(rng.choice([-1, 1], count) * 2 ** rng.uniform(-60, 60, count))
    return [np.concatenate([*parts, random_bits(rng, dtype, count)], dtype=dtype)]


def binary_sample(rng, dtype, count):
    """Pairs whose powers cover the range of `dtype`, and whose ratios are large and small."""
    near_one = 1 + rng.uniform(-1, 1, count) * 2 ** rng.uniform(-np.finfo(dtype).nmant, 0, count)
    bases = [near_one, rng.uniform(0.5, 2, count), abs(random_bits(rng, dtype, count))]
    x = np.concatenate(bases, dtype=dtype)
    y = (rng.uniform(-1, 1, len(x)) * log_range(dtype) / np.log(x)).astype(dtype)
    tiny = np.finfo(dtype).smallest_subnormal * 2 ** rng.uniform(0, 60, (2, count))
    pairs = [
        (x, y),
        (-x, np.round(y)),
        (random_bits(rng, dtype, count), random_bits(rng, dtype, count)),
        rng.uniform(-10, 10, (2, count)),
        tiny,
    ]
    return [np.concatenate(side, dtype=dtype) for side in zip(*pairs, strict=True)]


def sample(name, dtype, count, seed=0):
    choose = binary_sample if name in BINARY else unary_sample
    return choose(np.random.default_rng(seed), dtype, count)


def sample_size(name, dtype):
    uses_mpmath = name.startswith("erf") and dtype == "float64"
    return 500 if uses_mpmath else 20_000


def test_every_function_states_the_bound_that_is_tested():
    assert sorted(ULP_BOUNDS) == maths.__all__
    for name, bound in ULP_BOUNDS.items():
        claim = f"within {bound} ulp" if bound else "exact"
        assert claim in inspect.getdoc(getattr(maths, name)).lower()


@each_dtype
@each_function
def test_special_values(name, dtype):
    operands = special_operands(name, dtype)
    assert_within_bound(name, *operands)
    # Where an operand is zero or not finite, C fixes the result exactly.
    fixed = np.any([(each == 0) | ~np.isfinite(each) for each in operands], axis=0)
    assert_identical(run(name, *operands)[fixed], reference(name, *operands).astype(dtype)[fixed])


@each_dtype
@pytest.mark.parametrize("name", UNARY)
def test_borders(name, dtype):
    assert_within_bound(name, borders(dtype))


@each_dtype
@each_function
def test_random_operands(name, dtype):
    assert_within_bound(name, *sample(name, dtype, sample_size(name, dtype)))


@pytest.mark.exhaustive
@each_dtype
@each_function
def test_many_random_operands(name, dtype):
    for seed in range(1, 21):
        assert_within_bound(name, *sample(name, dtype, sample_size(name, dtype), seed))


@pytest.mark.parametrize("stride", [2039, pytest.param(61, marks=pytest.mark.exhaustive)])
@pytest.mark.parametrize("name", UNARY)
def test_sweep_of_float32(name, stride):
    span = stride << 15
    for start in range(0, 1 << 32, span):
        bits = np.arange(start, min(start + span, 1 << 32), stride).astype(np.uint32)
        assert_within_bound(name, bits.view(np.float32))


@each_dtype
def test_representable_powers_are_exact(dtype):
    info = np.finfo(dtype)
    cases = [
        (x, y, x**y) for x in range(-99, 100) for y in range(54) if abs(x**y) < 2 << info.nmant
    ]
    cases += [(x * x, 0.5, x) for x in range(4096)]
    cases += [(2, y, 2.0**y) for y in range(info.minexp - info.nmant, info.maxexp)]
    cases += [(x, 1, x) for x in random_bits(np.random.default_rng(0), dtype, 10_000)]
    x, y, expected = np.array(cases, dtype).T
    assert_identical(run("power", x, y), expected)


@each_dtype
def test_log2_of_a_power_of_two_is_exact(dtype):
    info = np.finfo(dtype)
    exponents = np.arange(info.minexp - info.nmant, info.maxexp)
    assert_identical(run("log2", (2.0**exponents).astype(dtype)), exponents.astype(dtype))


def nearly_whole_quarter_turns(dtype):
    """In each binade, the floats that continued fractions find next to a multiple of pi / 2."""
    info, found = np.finfo(dtype), []
    with mpmath.workprec(1400):
        for exponent in range(-info.nmant, info.maxexp - info.nmant):
            rest, before, count = mpmath.frac(mpmath.ldexp(2 / mpmath.pi, exponent)), 0, 1
            while count < 2 << info.nmant:
                whole, rest = int(1 / rest), mpmath.frac(1 / rest)
                before, count = count, whole * count + before
            found.append(np.ldexp(float(before), exponent))
    return np.array(found, dtype)


@each_dtype
def test_angles_that_cancel_most(dtype):
    angles = nearly_whole_quarter_turns(dtype)
    assert abs(np.sin(2 * angles[:-1])).max() < 100 * np.finfo(dtype).eps ** 0.75
    multiples = (np.arange(1, 50_000) * (np.pi / 2)).astype(dtype)
    for name in ("sin", "cos"):
        assert_within_bound(name, np.concatenate([angles, multiples]))


@each_dtype
def test_erf_and_tanh_stay_in_their_ranges(dtype):
    (x,) = sample("erf", dtype, 20_000)
    assert np.nanmax(abs(run("erf", x))) == np.nanmax(abs(run("tanh", x))) == 1
    assert (np.nanmin(run("erfc", x)), np.nanmax(run("erfc", x))) == (0, 2)


@each_dtype
@each_function
def test_lanes_and_machines_agree(name, dtype):
    parts = zip(special_operands(name, dtype), sample(name, dtype, 1000), strict=True)
    operands = [np.concatenate(each) for each in parts]
    expected = run(name, *operands)
    for lanes in (SCALAR, 1, 3, 16):
        assert_identical(run(name, *operands, lanes=lanes), expected)
    for machine in RUNNABLE:
        lanes = machine.vector_bits // DType[dtype].bits
        assert_identical(run(name, *operands, lanes=lanes, machine=machine), expected)


@pytest.mark.parametrize("position", [0, 1])
@pytest.mark.parametrize("name", BINARY)
def test_a_scalar_beside_a_vector_is_repeated(name, position):
    operands = [special_values("float32")] * 2
    operands[position] = np.full_like(operands[position], -3)
    assert_identical(run(name, *operands, scalar_operand=position), run(name, *operands))


@each_dtype
@each_function
def test_compiles_without_library_calls(name, dtype):
    for machine in (AVX2, AVX512, NEON, NVPTX):
        lanes = SCALAR if machine is NVPTX else machine.vector_bits // DType[dtype].bits
        code = assembly(loop_source(name, dtype, lanes), machine)
        assert not re.search(r"^\s*(call|bl\s)", code, re.MULTILINE), machine

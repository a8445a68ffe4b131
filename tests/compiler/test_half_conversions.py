"""Conversions from and to the 16-bit floats, against a search among all of their values."""

import functools

import numpy as np
import pytest

import symgrad as sg
from symgrad import sym
from symgrad.compiler.llvm import halves
from symgrad.compiler.llvm.builder import Module
from symgrad.ir.dtypes import DType
from symgrad.runtime import native
from tests import machines

FRACTION_BITS = {"float16": 10, "bfloat16": 7}
PATTERNS = np.arange(2**16, dtype=np.uint16)

pytestmark = pytest.mark.parametrize("half", FRACTION_BITS)


@pytest.fixture(params=["numpy", "host", "SSE2"])
def cast(request, monkeypatch):
    """SSE2 has no instruction for float16."""
    if request.param == "SSE2":
        if machines.SSE2 not in machines.RUNNABLE:
            pytest.skip("this processor cannot run SSE2 code")
        monkeypatch.setattr(native, "host", lambda: machines.SSE2)

    def run(array, dtype):
        graph = sym.cast(sym.Variable("x", array.shape, array.dtype), dtype)
        return sg.compile(graph, target="numpy" if request.param == "numpy" else "llvm")(x=array)

    return run


@functools.cache
def ladder(half):
    """What each pattern from 0 up to infinity's is worth, with that one as the next power of 2."""
    width = FRACTION_BITS[half]
    exponents = 2 ** (15 - width)
    exponent, fraction = np.divmod(np.arange(((exponents - 1) << width) + 1), 1 << width)
    significand = fraction + (exponent > 0) * 2.0**width
    return np.ldexp(significand, np.maximum(exponent, 1) - (exponents // 2 - 1) - width)


def decoded(patterns, half):
    worth = np.full(2**15, np.nan)
    worth[: len(ladder(half))] = [*ladder(half)[:-1], np.inf]
    return np.copysign(worth[patterns & 0x7FFF], np.where(patterns >> 15, -1, 1))


def ties(half):
    return (ladder(half)[:-1] + ladder(half)[1:]) / 2


def nearest(numbers, half):
    """Patterns. Python's integers, in an array of objects, are compared exactly."""
    edges = ties(half).astype(numbers.dtype if numbers.dtype == object else float)
    below, above = (np.searchsorted(edges, abs(numbers), side) for side in ("left", "right"))
    sign = np.signbit(numbers.astype(float)) << 15
    return (np.where(below % 2, above, below) | sign).astype(np.uint16)


def assert_same(got, expected):
    np.testing.assert_array_equal(got, expected)
    numbers = ~np.isnan(expected)
    np.testing.assert_array_equal(np.signbit(got[numbers]), np.signbit(expected[numbers]))


@pytest.mark.parametrize("wide", ["float32", "float64"])
def test_every_pattern_widens_exactly(cast, half, wide):
    assert_same(cast(PATTERNS.view(DType[half].numpy), wide), decoded(PATTERNS, half))


@pytest.mark.parametrize("wide", ["float32", "float64"])
def test_every_value_every_tie_and_their_neighbours_round_once(cast, half, wide):
    limits = np.finfo(wide)
    ends = [np.inf, limits.max, limits.smallest_subnormal]
    points = np.concatenate([ladder(half)[:-1], ties(half), ends]).astype(wide)
    with np.errstate(over="ignore"):
        points = np.concatenate([points, np.nextafter(points, 0), np.nextafter(points, np.inf)])
    points = np.concatenate([points, -points])
    np.testing.assert_array_equal(cast(points, half).view(np.uint16), nearest(points, half))


@pytest.mark.parametrize("wide", ["float32", "float64"])
def test_no_nan_becomes_a_number(cast, half, wide):
    word = f"u{np.dtype(wide).itemsize}"
    payloads = [1, *(2**bit for bit in range(np.finfo(wide).nmant)), 2 ** np.finfo(wide).nmant - 1]
    nans = np.array([[np.inf], [-np.inf]], wide).view(word) | np.array(payloads, word)
    assert np.isnan(decoded(cast(nans.view(wide), half).view(np.uint16), half)).all()


@pytest.mark.parametrize("dtype", ["int16", "uint32", "int64", "uint64"])
def test_integers_round_once(cast, half, dtype):
    low, high = DType[dtype].limits
    near = [int(tie) + step for tie in ties(half)[::5] if tie > 9 for step in (-1, 0, 1)]
    numbers = [n for n in (0, low, high, *near, *(-n for n in near)) if low <= n <= high]
    got = cast(np.array(numbers, dtype), half).view(np.uint16)
    np.testing.assert_array_equal(got, nearest(np.array(numbers, object), half))


def test_every_pattern_converts_to_integers_bools_and_the_other_half(cast, half):
    array, values = PATTERNS.view(DType[half].numpy), decoded(PATTERNS, half)
    saturated = np.nan_to_num(values).clip(-(2**15), 2**15 - 1).astype("int16")
    np.testing.assert_array_equal(cast(array, "int16"), saturated)
    np.testing.assert_array_equal(cast(array, "bool"), values != 0)
    (other,) = FRACTION_BITS.keys() - {half}
    expected = np.where(np.isnan(values), np.nan, decoded(nearest(values, other), other))
    assert_same(decoded(cast(array, other).view(np.uint16), other), expected)


@pytest.mark.parametrize("name", ["SSE2", "AVX2", "AVX512", "NEON"])
def test_no_processor_needs_a_run_time_library(half, name):
    machine = getattr(machines, name)
    module = Module(converts_float16=machine.converts_float16)
    builder = module.function("convert")
    data = builder.pointer_parameter("data")
    for lanes in (0, 2, 8):
        for wide in (DType.float32, DType.float64, DType.int64):
            narrowed = halves.narrow(data.to(wide).load(lanes), DType[half])
            data.to(DType.float64).store(halves.widen(narrowed).to(DType.float64))
            data += 64
    assembly = native.assembly(str(module), machine)
    assert not any(call in assembly for call in ("__trunc", "__extend", "__gnu", "__float"))

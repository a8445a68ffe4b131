"""Products with few rows read their matrix once, as it is stored."""

import itertools
import re

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import symgrad as sg
from symgrad import sym
from symgrad.compiler.kernel.loops import Matmul
from symgrad.runtime import cache, native
from tests import machines
from tests.compiler.test_random_graphs import schedule_at_random
from tests.plans import plan_of, stages_of

RNG = np.random.default_rng(0)
KINDS = "float32", "bfloat16", "float16", "channels", "blocks", "zero points"
exhaustive = pytest.mark.exhaustive


def whole_numbers(*shape, dtype="float32"):
    """Small ones, so that their products add up exactly in any order."""
    return RNG.integers(-4, 5, shape).astype(dtype)


def weight(kind, units, inputs, layout="OI"):
    """A float32 symbol that is made from parameters, and its (units, inputs) values."""

    def parameter(name, array):
        return sym.Variable(name, init=array if layout == "OI" else array.T.copy())

    axis, values = layout.index("O"), whole_numbers(units, inputs)
    if "float" in kind:
        stored = values.astype(ml_dtypes.bfloat16 if kind == "bfloat16" else kind)
        return sym.cast(parameter("w", stored), "float32"), values
    steps = parameter("w", values.astype("int8"))
    if kind == "channels":
        scale = whole_numbers(units)
        return sym.dequantize(steps, parameter("scale", scale), axis=axis), values * scale[:, None]
    scale, zero = whole_numbers(units, inputs // 32), None
    if kind == "zero points":
        zero = parameter("zero", offsets := whole_numbers(*scale.shape, dtype="int8"))
        values = values - offsets.repeat(32, 1)
    wide = sym.dequantize(steps, parameter("scale", scale), zero, axis=1 - axis, block_size=32)
    return wide, values * scale.repeat(32, 1)


def product(kind, layout, rows, units=203, inputs=224):
    w, values = weight(kind, units, inputs, layout)
    x = sym.Variable("x", (rows, inputs), "float32")
    return sym.dense(x, w, use_bias=False, weight_layout=layout), values


def spare_bytes(plan):
    return plan.nbytes + plan.scratch_bytes + sum(buffer.nbytes for buffer in plan.prepacked)


def check(kind, layout, rows, *sizes, target="llvm"):
    y, values = product(kind, layout, rows, *sizes)
    function = sg.compile(y, target=target)
    for count in (2, 7, 13) if rows == "n" else (rows,):
        x = whole_numbers(count, values.shape[1])
        assert_array_equal(function(x=x), x @ values.T)


@pytest.mark.parametrize(
    ("kind", "layout", "rows"),
    [
        *[("bfloat16", "OI", 1), ("channels", "IO", 1), ("blocks", "OI", 7)],
        *[("zero points", "IO", 3), ("float16", "IO", "n"), ("float32", "OI", "n")],
    ],
)
def test_values(kind, layout, rows):
    check(kind, layout, rows)


@exhaustive
@pytest.mark.parametrize("machine", machines.RUNNABLE, ids=lambda machine: machine.cpu)
@pytest.mark.parametrize(("kind", "layout"), [*itertools.product(KINDS, ("OI", "IO"))])
def test_values_at_odd_sizes(kind, layout, machine, monkeypatch):
    monkeypatch.setattr(native, "host", lambda: machine)
    inputs = 160 if kind in KINDS[-2:] else 157
    for rows, units in (1, 17), (2, 1031), (5, 256), ("n", 333):
        check(kind, layout, rows, units, inputs)


@exhaustive
@pytest.mark.parametrize("seed", range(36))
def test_values_under_any_legal_schedule(seed, monkeypatch):
    schedule_at_random(seed, monkeypatch)
    monkeypatch.setattr(cache, "store_program", lambda key, program: None)
    check(KINDS[seed % 6], ("OI", "IO")[seed // 6 % 2], (1, 7, "n")[seed // 12])


@pytest.mark.parametrize("layout", ["OI", "IO"])
def test_values_on_a_gpu(layout):
    check("blocks", layout, 1, 40, 64, target="cuda-sim")


@pytest.mark.parametrize(("kind", "layout"), [*itertools.product(KINDS, ("OI", "IO"))])
def test_the_matrix_is_neither_widened_nor_packed(kind, layout):
    for rows in (1,) if (kind, layout) == ("float32", "IO") else (1, 8):
        plan = plan_of(product(kind, layout, rows, 4096, 512)[0])
        assert spare_bytes(plan) < 4096 * 512  # the bytes of the narrowest matrix
        stages = [stage for launch in plan.launches for stage in launch.kernel.stages]
        assert not any(isinstance(stage, Matmul) for stage in stages)
        assert plan.launches[0].tasks >= 8


@pytest.mark.parametrize(("units", "is_streamed"), [(1024, False), (49152, True)])
def test_the_matrix_kernel_keeps_what_it_can_read_in_place_from_cache(units, is_streamed):
    x, w = sym.Variable("x", (4, 576), "float32"), sym.Variable("w", (576, units), "float32")
    operators = {op.name for op in stages_of(x @ w).graph().operators}
    assert ("product_term" in operators, "contract" not in operators) == (is_streamed, is_streamed)


@pytest.mark.parametrize("kind", KINDS[1:])
def test_a_lookup_in_a_tied_table_widens_only_its_rows(kind):
    table, values = weight(kind, 2048, 64)
    rows = sym.take(table, sym.Variable("tokens", (1, 2), "int64"), axis=0)
    outputs = [rows, sym.dense(rows, table, use_bias=False)]
    assert spare_bytes(plan_of(outputs)) < values.size
    if kind == "zero points":
        picked, logits = sg.compile(outputs)(tokens=[[2047, 5]])
        assert_array_equal(picked[0], values[[2047, 5]])
        assert_array_equal(logits, picked @ values.T)


@pytest.mark.parametrize(("kind", "rows"), [("blocks", 1), ("bfloat16", 2), ("float32", 1)])
def test_loops_and_branches_take_the_matrix_as_it_is_stored(kind, rows):
    table, values = weight(kind, 1024, 64)

    def following(tokens):
        return sym.argmin(sym.dense(sym.take(table, tokens, axis=0), table, use_bias=False), 1)

    def step(tokens, skips):
        tokens = sym.cond(skips, lambda: tokens, lambda: following(tokens))
        return tokens, tokens

    first, skips = sym.Variable("first", (rows,), "int64"), sym.Variable("skips", (3,), "bool")
    _, chosen = sym.scan(step, first, skips)
    assert spare_bytes(plan_of(chosen)) < values.size
    once = (values[:rows] @ values.T).argmin(1)
    twice = (values[once] @ values.T).argmin(1)
    actual = sg.compile(chosen)(first=np.arange(rows), skips=[False, True, False])
    assert_array_equal(actual, [once, once, twice])


@pytest.mark.parametrize("layout", ["OI", "IO"])
def test_few_columns(layout):
    w, values = weight("bfloat16", 150, 230, layout)
    y = sym.matmul(w, sym.Variable("x", (230, 3), "float32"), transpose_a=layout == "IO")
    x = whole_numbers(230, 3)
    assert_array_equal(sg.compile(y)(x=x), values @ x)


@pytest.mark.parametrize("layout", ["OI", "IO"])
def test_scales_give_the_infinities_and_zeros_that_scaled_weights_do(layout):
    """Also in a row's last vector, whose spare lanes hold steps of 0."""
    steps, scale = np.ones((35, 37), "int8"), np.full(35, 2.0**-20, "float32")
    steps[0, 3], steps[4], steps[5], scale[:5] = 0, 0, 64, [np.inf, np.inf, np.nan, 0, -1]
    stored = sym.Variable("steps", init=steps if layout == "OI" else steps.T.copy())
    w = sym.dequantize(stored, sym.Variable("scale", init=scale), axis=layout.index("O"))
    y = sym.dense(sym.Variable("x", (37,), "float32"), w, use_bias=False, weight_layout=layout)
    actual = sg.compile(y)(x=np.full(37, 2.0**120, "float32"))
    assert_array_equal(actual[:7], [np.nan, np.inf, np.nan, 0, 0, 37 * 2.0**106, 37 * 2.0**100])
    assert not np.signbit(actual[4])


@pytest.mark.parametrize("transposed", [False, True])
def test_long_sums_stay_accurate(transposed):
    w = np.full((300_001, 16) if transposed else (16, 300_001), 0.1, "float32")
    matrix, x = sym.Variable("w", w.shape, w.dtype), sym.Variable("x", (300_001,), w.dtype)
    y = sg.compile(x @ matrix if transposed else matrix @ x)(w=w, x=np.ones(300_001, "float32"))
    assert_allclose(y, 30_000.1, rtol=1e-5)
    matrix, x = sg.Tensor(w), sg.Tensor(np.ones(300_001, "float32"))
    assert_allclose(x @ matrix if transposed else matrix @ x, 30_000.1, rtol=1e-5)


@pytest.mark.parametrize(
    ("machine", "multiply_add"),
    [(machines.AVX512, r"vfmadd\w+ps.*%zmm"), (machines.NEON, r"fmla\s+v\d+\.4s")],
    ids=["AVX512", "NEON"],
)
def test_other_processors_get_whole_vectors(machine, multiply_add):
    units = stages_of(product("channels", "OI", 1)[0], processor=machine).code
    assert re.search(multiply_add, "".join(native.assembly(x.source, machine) for x in units))


def test_a_plain_sum_of_products_rounds_each_of_them():
    a, b = (sym.Variable(name, (64, 64), "float32") for name in "ab")
    assert not any("fmuladd" in unit.source for unit in stages_of(sym.sum(a * b, 1)).code)

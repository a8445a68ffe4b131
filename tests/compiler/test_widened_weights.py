"""A frozen weight in narrow storage is widened a panel at a time, in each matmul that uses it."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose

import symgrad as sg
from symgrad import sym
from tests.plans import plan_of

RNG = np.random.default_rng(0)
UNITS, INPUTS = 1024, 512
WIDE_BYTES = 4 * UNITS * INPUTS


def stored(kind):
    """The weight as a symbol, and its values."""
    if kind in ("float16", "bfloat16"):
        dtype = ml_dtypes.bfloat16 if kind == "bfloat16" else np.float16
        array = RNG.standard_normal((UNITS, INPUTS), np.float32).astype(dtype)
        return sym.cast(sym.Variable("w", init=array), "float32"), array.astype("float32")
    array = RNG.integers(-127, 128, (UNITS, INPUTS), "int8")
    scales = RNG.random((UNITS, 1 if kind == "int8" else INPUTS // 32), np.float32) / 127
    layout = {"axis": 0} if kind == "int8" else {"axis": 1, "block_size": 32}
    variables = sym.Variable("w", init=array), sym.Variable("s", init=scales.squeeze())
    values = array * np.repeat(scales, INPUTS // scales.shape[1], 1)
    return sym.dequantize(*variables, **layout), values


def wide_copies(plan):
    launches = plan.all_launches
    buffers = {buffer for launch in launches for buffer in launch.buffers if not buffer.source}
    return [buffer for buffer in buffers if buffer.nbytes == WIDE_BYTES]


@pytest.mark.parametrize("rows", [48, 1500])
@pytest.mark.parametrize("kind", ["float16", "bfloat16", "int8", "blocks"])
def test_no_wide_copy_is_made_or_kept(kind, rows):
    x = sym.Variable("x", (rows, INPUTS), "float32")
    assert not wide_copies(plan_of(sym.relu(x @ stored(kind)[0].T)))


@pytest.mark.parametrize("kind", ["bfloat16", "int8"])
def test_nor_is_one_saved_for_the_backward_pass(kind):
    x = sym.Variable("x", (48, INPUTS), "float32")
    assert not wide_copies(plan_of(sg.grad(sym.sum(sym.tanh(x @ stored(kind)[0].T)), x)))


@pytest.mark.parametrize(
    "kind", ["bfloat16", "blocks", pytest.param("int8", marks=pytest.mark.exhaustive)]
)
def test_a_product_its_gradient_and_another_reader_agree_with_numpy(kind):
    weight, values = stored(kind)
    x, data = sym.Variable("x", ("rows", INPUTS)), RNG.standard_normal((40, INPUTS), np.float32)
    y = x @ weight.T
    results = sg.compile([y, sg.grad(sym.sum(y * y), x), weight])(x=data)
    expected = data @ values.T, 2 * data @ values.T @ values, values
    for actual, wanted in zip(results, expected, strict=True):
        assert_allclose(actual, wanted, atol=1e-5 * abs(wanted).max())


def test_a_write_to_the_weight_is_seen():
    weight, _ = stored("float16")
    predict = sg.compile(sym.Variable("x", (16, INPUTS), "float32") @ weight.T)
    ones = np.ones((16, INPUTS), "float32")
    predict(x=ones)
    predict.params["w"] = np.ones((UNITS, INPUTS), "float16")
    assert (predict(x=ones) == INPUTS).all()


def test_matmuls_on_parts_of_a_weight_do_not_each_widen_it_all():
    x, (weight, _) = sym.Variable("x", (48, INPUTS), "float32"), stored("bfloat16")
    plan = plan_of([x @ weight[:512].T, x @ weight[512:].T])
    statements = [each for launch in plan.all_launches for each in launch.statements]
    casts = [each.iterations for each in statements if each.op and each.op.name == "cast"]
    assert sum(casts) == UNITS * INPUTS

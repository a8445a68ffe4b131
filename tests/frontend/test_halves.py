"""float16 and bfloat16, as users meet them."""

import subprocess
import sys

import numpy as np
import pytest

import symgrad as sg
from symgrad import optim, sym
from symgrad.function import definition_of
from symgrad.ir.dtypes import DType, as_dtype
from symgrad.runtime import native
from symgrad.testing import check_function
from tests.plans import stage_text


@pytest.fixture(params=["float16", "bfloat16"])
def half(request):
    return DType[request.param].numpy


def last_place(half):
    return 2.0**-10 if half == np.float16 else 2.0**-7


def test_names_and_codes(half):
    assert as_dtype(half) is as_dtype(half.name) is as_dtype(half.type) is DType[half.name]
    assert sym.Variable("x", dtype=2).dtype == "float16"


def test_halves_mix_with_no_other_float(half):
    with pytest.raises(sg.GraphError, match="do not mix"):
        sym.Variable("x", dtype=half) + sym.Variable("y", dtype="float32")


def test_a_value_is_rounded_at_every_operator(half, target):
    x, y = sym.Variable("x", (37,), half), sym.Variable("y", (37,), half)
    function = sg.compile((x + y) - x, [x, y], target=target)
    assert not function(np.ones(37), np.full(37, last_place(half) / 4)).any()


def test_sums_and_products_accumulate_in_float32(half, target):
    x = sym.Variable("x", (8, 4096), half)
    totals = [sym.sum(x, axis=1), sym.matmul(x, sym.transpose(x)), sym.cumsum(x, axis=1)]
    for result in sg.compile(totals, target=target)(x=np.ones((8, 4096), half)):
        assert result.dtype == half
        assert (result.reshape(8, -1)[:, -1] == 4096).all()


def test_what_an_operator_holds_inside_does_not_overflow(target):
    x = sym.Variable("x", (100_000,), "float16")
    mean = sym.mean(x)
    value, slope = sg.compile([mean, sg.grad(mean, x)], target=target)(x=np.full(100_000, 6e4))
    assert value == 6e4
    assert (slope == np.float16(1e-5)).all()


def test_an_integer_operand_is_not_rounded_first(target):
    x, n = sym.Variable("x", (), "float16"), sym.Variable("n", (), "int32")
    assert sg.compile(x * n, target=target)(x=2**-10, n=2**20) == 2**10


def test_numbers_are_rounded_once_and_equal_what_is_stored(half, target):
    number, nearest = 1 + last_place(half) / 2 + 2**-40, 1 + last_place(half)
    x = sym.Variable("x", (3,), half)
    w = sym.Variable("w", (3,), half, init=number)
    made = [x, w, sym.full_like(x, number), sym.zeros_like(x) + number, sym.constant(number, half)]
    *results, same = sg.compile([*made, sym.equal(x, number)], target=target)(x=[number] * 3)
    assert all(result.dtype == half and (result == nearest).all() for result in results)
    assert same.all()


def test_an_operator_with_only_a_dtype_to_go_by(half, target):
    result = sg.compile(sym.arange(0, 37, dtype=half), target=target)()
    assert result.dtype == half
    assert result.tolist() == list(range(37))


def test_arguments_and_parameters(half, target):
    w = sym.Variable("w", init=np.array([1.5, -2], half))
    step = sg.compile(w, updates={w: w * sym.Variable("x")}, target=target)
    assert step(x=np.array([2, 3], half)).tolist() == [1.5, -2]
    assert (step.params["w"].dtype, step.params["w"].tolist()) == (half, [3, -6])
    with pytest.raises(sg.InputError, match="would be infinite"):
        step.params["w"] = [0.5, 1e39]
    step.params["w"] = [0.5, np.inf]
    assert step(x=[1, 1]).tolist() == [0.5, np.inf]

    whole = sg.compile(sym.copy(sym.Variable("n", dtype="int8")), target=target)
    assert whole(n=np.array([3, -4], half)).tolist() == [3, -4]
    with pytest.raises(sg.InputError, match="not whole"):
        whole(n=np.array([0.5], half))


def test_constants_print(half):
    text = sg.graph_util.Graph(sym.constant(np.array([1.5, -2]), half)).ir()
    assert f"{half.name}[2] = constant([1.5, -2.0])" in text


def test_loops_carry_halves_and_have_gradients(half, target):
    xs, rate = sym.Variable("xs", (4, 3), half), sym.Variable("rate", (), half)
    last, _ = sym.scan(lambda level, x: (level * rate + x, level), sym.zeros((3,), half), xs)
    function = sg.compile([last, sg.grad(sym.sum(last), rate)], target=target)
    value, slope = function(xs=np.ones((4, 3)), rate=2)
    assert (value.dtype, value.tolist(), slope.dtype, slope) == (half, [15] * 3, half, 51)


def test_moving_elements_widens_nothing(half):
    table, rows = sym.Variable("table", (1000, 16), half), sym.Variable("rows", (4,), "int64")
    moved = sym.transpose(sym.reshape(sym.take(table, rows, axis=0), (8, 8)))
    step = definition_of(sg.compile(moved, target="numpy")).declared_step()
    assert "float32" not in stage_text(step, "simplified", native.host())


def test_adam_keeps_small_gradients(half, target):
    w = sym.Variable("w", init=np.ones(3, half))
    loss = sym.sum(w * sym.Variable("slope", (3,), half))
    step = sg.compile(loss, updates=optim.Adam(lr=0.125).updates(loss), target=target)
    step(slope=[2**-14, 0, -(2**13)])
    assert (step.params["w"].dtype, step.params["w"].tolist()) == (half, [0.875, 1, 1.125])
    assert step.params["w.adam_square"].dtype == np.float32


@pytest.mark.parametrize("optimiser", [optim.SGD, optim.Adam])
@pytest.mark.parametrize("declared", [None, "float32", "float64"])
def test_one_rate_serves_weights_of_every_dtype(optimiser, declared, target):
    dtypes = ["float16", "bfloat16", "float32", "float64"]
    loss = sum(sym.cast(sym.Variable(each, (), each, init=1.0), "float32") for each in dtypes)
    updates = optimiser(sym.Variable("lr", (), declared)).updates(loss)
    step = sg.compile(loss, updates=updates, target=target)
    step(lr=0.25)
    for each in dtypes:
        assert step.params[each].dtype.name == each
        assert float(step.params[each]) == pytest.approx(0.75, rel=1e-6)


def test_check_function_passes_a_right_gradient(half):
    x = sym.Variable("x", (3, 4), half)
    tolerance = 2 * last_place(half)
    check_function(
        sym.tanh(x) * sym.relu(sym.cast(x, half)),
        forward=lambda x: np.tanh(x.astype(float)) * np.maximum(x, 0),
        numerical_grads=True,
        atol=tolerance,
        rtol=tolerance,
        order=2,
    )


def test_check_function_finds_a_wrong_gradient(half):
    x = sym.Variable("x", (3, 4), half)
    with pytest.raises(AssertionError, match="from the numerical one"):
        check_function(x + sym.block_grad(x), numerical_grads=True, quiet=True)


_IN_A_NEW_PROCESS = """
import sys, symgrad as sg
x = sg.sym.Variable("x", (5000,), "float16")
assert sg.compile(x + x)(x=[1] * 5000)[0] == 2
assert "ml_dtypes" not in sys.modules
ramp = sg.sym.constant([i / 4 for i in range(5000)], "bfloat16")
assert sg.compile(sg.sym.cast(x, "bfloat16") + ramp)(x=[1] * 5000)[3] == 1.75
"""


def test_the_disk_cache_keeps_halves_and_only_bfloat16_imports_its_library():
    for _ in ("compiled", "loaded"):
        subprocess.run([sys.executable, "-c", _IN_A_NEW_PROCESS], check=True)

"""What leaves a loop, read off the plan, and that the answers stay the same."""

import numpy as np
import pytest

import symgrad as sg
from symgrad import sym
from symgrad.compiler.plan.actions import ControlOp
from tests.plans import plan_of, stages_of

STEPS, BATCH, WIDTH = 7, 16, 24


def variables():
    shapes = {"xs": (STEPS, BATCH, WIDTH), "h": (BATCH, WIDTH), "w": (WIDTH, WIDTH)}
    return [sym.Variable(name, shape, "float64") for name, shape in shapes.items()]


def operators_in_loops(outputs):
    flows = (action for action in plan_of(outputs).actions if isinstance(action, ControlOp))
    return [
        [s.op.name for launch in flow.bodies[0].launches for s in launch.statements if s.op]
        for flow in flows
    ]


def assert_same_as_interpreted(outputs, inputs):
    arrays = [np.random.uniform(-0.5, 0.5, x.shape) for x in inputs]
    got, expected = (sg.compile(outputs, inputs, target=t)(*arrays) for t in ("llvm", "numpy"))
    for pair in zip(got, expected, strict=True):
        np.testing.assert_allclose(*pair, rtol=1e-11, atol=1e-12)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("layout", ["IO", "OI"])
def test_a_recurrent_layers_gradient_keeps_one_product_a_trip(layout, reverse):
    inputs = xs, h, w = variables()

    def step(h, x):
        h = sym.tanh(x + sym.dense(h, w, use_bias=False, weight_layout=layout))
        return h, h

    last, states = sym.scan(step, h, xs, reverse=reverse)
    outputs = sg.grad(sym.sum(last) + sym.sum(states * xs), inputs)
    assert [names.count("contract") for names in operators_in_loops(outputs)] == [1, 1]
    everywhere = (each for launch in plan_of(outputs).launches for each in launch.statements)
    assert len({each.node for each in everywhere if each.is_matmul}) == 3  # and the weight's
    assert_same_as_interpreted(outputs, inputs)


@pytest.mark.parametrize("reverse", [False, True])
def test_a_gradient_reads_the_stored_sum_of_a_product_and_a_row(reverse):
    inputs = xs, h, w = variables()
    last, _ = sym.scan(lambda h, x: (sym.sin(h @ w + x), None), h, sym.exp(xs), reverse=reverse)
    outputs = sg.grad(sym.sum(last), inputs)
    assert [names.count("add") for names in operators_in_loops(outputs)] == [1, 0]
    assert_same_as_interpreted(outputs, inputs)


def test_a_sum_is_not_stored_beside_terms_that_are_needed_anyway():
    inputs = xs, h, _ = variables()

    def step(h, x):
        return sym.tanh(h + x), h

    last, states = sym.scan(step, h, xs)
    again, _ = sym.scan(lambda total, rows: (total * (rows[0] + rows[1]), None), last, (states, xs))
    assert [names.count("add") for names in operators_in_loops([again])] == [1, 0]
    assert [names.count("add") for names in operators_in_loops([again, states])] == [1, 1]
    assert_same_as_interpreted([again], inputs)
    assert_same_as_interpreted([again, states], inputs)


def test_stored_sums_serve_stacked_layers_and_second_derivatives():
    inputs = xs, h, w = variables()
    for _ in range(2):
        _, xs = sym.scan(lambda h, x: (sym.tanh(x + h @ w),) * 2, h, xs)
    slope = sg.grad(sym.sum(xs * xs), w)
    assert_same_as_interpreted([slope, *sg.grad(sym.sum(slope * slope), inputs)], inputs)


def test_what_no_trip_changes_is_computed_once():
    inputs = xs, h, w = variables()
    last, _ = sym.scan(lambda h, x: (h @ sym.erf(w) * x, None), h, xs)
    assert sorted(*operators_in_loops([last])) == ["contract", "multiply"]
    assert_same_as_interpreted([last], inputs)


def test_a_sum_that_the_loop_reads_stays_inside():
    inputs = xs, _, w = variables()
    outputs = sym.scan(lambda total, x: (total + x.T @ x, sym.sum(total)), w, xs)
    assert "contract" in operators_in_loops([*outputs])[0]
    assert_same_as_interpreted([*outputs], inputs)


def test_a_sum_of_products_of_rows_needs_no_loop():
    inputs = xs, _, w = variables()
    total, _ = sym.scan(lambda total, x: (total + x.T @ x, None), w, xs)
    assert operators_in_loops([total]) == []
    assert_same_as_interpreted([total], inputs)


def test_rows_are_not_stored_if_they_would_dwarf_the_loops_own():
    xs = sym.Variable("xs", (1000, 64, 2), "float32")
    w = sym.Variable("w", (2, 512), "float32")
    _, sums = sym.scan(lambda _, x: (None, sym.sum(sym.tanh(x @ w))), None, xs)
    assert plan_of([sums]).arena.nbytes < 1 << 20


def test_what_can_fail_does_not_run_if_the_loop_does_not():
    table, index = sym.Variable("table", (3,), "float32"), sym.Variable("index", (), "int64")
    start = sym.Variable("start", (), "float32")
    last = sym.while_loop(lambda x: x < 0, lambda x: x + sym.take(table, index), start)
    assert sg.compile(last)(table=[1, 2, 3], index=7, start=5) == 5


@pytest.mark.parametrize("reverse", [False, True])
def test_scalars_that_need_no_carry_are_computed_for_all_iterations_at_once(reverse):
    x, steps = sym.Variable("x", (50,), "float64"), sym.Variable("steps", (101,), "int64")

    def body(carry, i):
        h, count = carry
        term = sym.exp(x[i - 1] * x[0])
        return (sym.where(h > 1, h / 2, h + term), count + (h > 1)), term

    carries, terms = sym.scan(body, (0.0, 0), steps, reverse=reverse)
    outputs = [*carries, terms, sg.grad(carries[0], x)]
    loops = [action for action in plan_of(outputs).actions if isinstance(action, ControlOp)]
    inside = [s.node.op.name for op in loops for k in op.bodies[0].launches for s in k.statements]
    assert inside and not {"exp", "checked_index"}.intersection(inside)
    compiled, interpreted = (sg.compile(outputs, [x, steps], target=t) for t in ("llvm", "numpy"))
    arrays = np.sin(np.arange(50.0) + 1), np.arange(101) % 50
    for got, expected in zip(compiled(*arrays), interpreted(*arrays), strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-12)
    with pytest.raises(IndexError):
        compiled(arrays[0], np.arange(101))


def test_a_summed_matmul_may_read_a_hoisted_scalar():
    _, h, w = variables()
    inputs = x, *_ = sym.Variable("x", (100,), "float64"), h, w
    last, _ = sym.scan(lambda h, x: (sym.tanh((h * sym.exp(sym.sin(x) - 0.5)) @ w), None), h, x)
    assert_same_as_interpreted([sg.grad(sym.sum(last), w)], inputs)


def matrix_passes(outputs, side):
    """For each loop, how many products of an iteration are as large as the matrix."""
    flows = (action for action in plan_of(outputs).actions if isinstance(action, ControlOp))
    bodies = (
        [s for launch in flow.bodies[0].launches for s in launch.statements] for flow in flows
    )
    products = "multiply", "product_term"
    return [
        sum(bool(s.op) and s.op.name in products and s.iterations == side**2 for s in body)
        for body in bodies
    ]


@pytest.mark.parametrize(
    ("step", "products"),
    [
        (lambda w, v: sym.tanh(w @ v), 1),
        (lambda w, v: sym.softmax(v @ w), 1),
        (lambda w, v: sym.sin(w.T @ sym.cos(w @ (v / sym.sum(v * v))) / 4), 2),
    ],
)
def test_a_gradient_batches_its_outer_products_and_recomputed_matvecs(step, products):
    inputs = w, v = sym.Variable("w", (40, 40), "float64"), sym.Variable("v", (40,), "float64")
    last, _ = sym.scan(lambda v, _: (step(w, v), None), v, length=9, reverse=products == 2)
    outputs = sg.grad(sym.sum(last * v), inputs)
    assert matrix_passes(outputs, 40) == [products, products]
    assert_same_as_interpreted(outputs, inputs)


def test_vectors_are_not_stacked_beyond_the_budget():
    w, x = sym.Variable("w", (40, 40), "float64"), sym.Variable("x", (), "float64")
    last, _ = sym.scan(lambda x, _: (sym.sum(sym.sin(w @ (x * w[0]))), None), x, length=10**6)
    assert sg.compile(sg.grad(last, w)).peak_memory() < 40e6


@pytest.mark.parametrize(("length", "dtype"), [(2**16, "uint16"), (2**16 + 1, "uint32")])
@pytest.mark.parametrize("reverse", [False, True])
def test_hoisted_positions_are_narrow_and_their_elements_prefetched(length, dtype, reverse):
    table, at = sym.Variable("table", (length,), "float64"), sym.Variable("at", (99,), "int64")
    last, _ = sym.scan(
        lambda t, i: (sym.set_item(t, i, t[i - 1] + 1), None), table, at, None, reverse
    )
    compilation = stages_of(last)
    assert {buffer.dtype.name for buffer in compilation.plan.arena.offsets if buffer.size} == {
        dtype
    }
    assert any("llvm.prefetch" in module.source for module in compilation.code)
    positions, values = np.arange(-49, 50), np.arange(length) ** 2.0
    found = sg.compile(last)(table=values, at=positions)
    for i in positions[:: -1 if reverse else 1]:
        values[i] = values[i - 1] + 1
    np.testing.assert_array_equal(found, values)

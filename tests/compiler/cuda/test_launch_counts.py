"""Fewer launches: those that share a grid, and scans that are one kernel."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import symgrad as sg
from benchmarks.gpu_check import problems
from symgrad import optim, sym
from symgrad.compiler.plan.actions import ControlOp
from symgrad.compiler.plan.printer import kernels_text, plan_text
from tests.compiler.cuda.test_nests import run, whole
from tests.gpus import GPU, gpu_stages

pytestmark = pytest.mark.usefixtures("assembled")


def variables(*shapes):
    return [sym.Variable(f"x{i}", shape, "float32") for i, shape in enumerate(shapes)]


@pytest.mark.parametrize(
    ("name", "most"), [("rnn", 10), ("cnn", 56), ("transformer", 58), ("pinn", 33)]
)
@pytest.mark.exhaustive
def test_a_training_step_has_few_kernels(name, most):
    loss, problem = problems.workload(name, "in_symgrad", small=False)
    weights = {name: sym.Variable(name, init=value) for name, value in problem.weights.items()}
    batch = [sym.Variable(f"x{i}", x.shape, x.dtype) for i, x in enumerate(problem.batches[0])]
    value = loss(weights, *batch)
    stages = gpu_stages(value, optim.Adam().updates(value))
    assert all(not isinstance(action, ControlOp) for action in stages.plan.actions)
    assert len(stages.code) <= most


def two_chains(a, b):
    return [a @ a @ a, sym.sum(b @ b.T, 0)]


def test_independent_launches_share_a_grid():
    stages = gpu_stages(two_chains(*variables((40, 40), (70, 33))))
    assert (len(stages.plan.launches), len(stages.code)) == (4, 2)
    assert plan_text(stages.plan).count("\n  and k") == 2
    a, b = whole((40, 40)), whole((70, 33))
    for pair in zip(run(two_chains, a, b), (a @ a @ a, (b @ b.T).sum(0)), strict=True):
        assert_array_equal(*pair)


def test_products_write_straight_into_their_concatenation():
    def heads(a, b, c):
        return sym.concatenate([a @ c, b @ c], axis=1).transpose(1, 0, 2).reshape(-1, 4 * 24)

    arrays = a, b, c = whole((4, 40, 20)), whole((4, 70, 20), seed=1), whole((4, 20, 24), seed=2)
    stages = gpu_stages(heads(*variables(a.shape, b.shape, c.shape)))
    assert len(stages.code) == 1 and stages.plan.arena.nbytes == 0
    expected = np.concatenate([a @ c, b @ c], 1).transpose(1, 0, 2).reshape(-1, 4 * 24)
    assert_array_equal(run(heads, *arrays), expected)


def test_an_update_that_must_be_copied_needs_no_grid_of_its_own():
    start, (x,) = whole((40, 40)), variables((40, 40))
    w = sym.Variable("w", init=start)
    outputs, updates = [x @ x @ x], {w: w @ w}
    stages = gpu_stages(outputs, updates)
    assert (len(stages.code), stages.plan.commits) == (2, {})
    step = sg.compile(outputs, [x], updates=updates, target=GPU)
    step(start)
    assert_array_equal(step.params["w"], start @ start)


def test_large_launches_keep_their_own():
    a, b = variables((2048, 2048), (4096, 1000))
    assert len(gpu_stages([sym.exp(a), sym.tanh(b)]).code) == 2


@pytest.mark.parametrize("wrong", [(True, True), (False, True), (True, False)])
def test_each_launch_of_a_grid_reports_its_own_fault(wrong):
    i, j = sym.Variable("i", (3000,), "int64"), sym.Variable("j", (5000,), "int64")
    picks = [sym.take(whole(4), i, name="first"), sym.take(whole(6), j, name="second")]
    assert len(gpu_stages(picks).code) == 1
    with pytest.raises(IndexError, match="first" if wrong[0] else "second"):
        sg.compile(picks, [i, j], target=GPU)(
            np.full(3000, 9 * wrong[0]), np.full(5000, 9 * wrong[1])
        )


def recurrent(h, xs, w, reverse=False):
    last, states = sym.scan(lambda h, x: (sym.tanh(h @ w + x),) * 2, h, xs, reverse=reverse)
    return [last, states, *sg.grad(sym.sum(states * states), [h, xs, w])]


def test_a_recurrence_has_a_block_for_each_row():
    plan = gpu_stages(recurrent(*variables((16, 64), (100, 16, 64), (64, 64)))).plan
    assert [launch.tasks for launch in plan.launches if launch.kernel.recurrence] == [16, 16]
    assert "for step < 100, backwards" in kernels_text(plan)


def test_a_wide_recurrence_keeps_the_matrix_kernel():
    plan = gpu_stages(recurrent(*variables((64, 1024), (9, 64, 1024), (1024, 1024)))).plan
    assert len(plan.control_ops) == 2


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(("length", "rows", "width"), [(2, 5, 32), (3, 70, 19), ("n", 3, 24)])
@pytest.mark.sampled(3)
def test_a_recurrence_and_its_gradient(length, rows, width, reverse):
    inputs = variables((rows, width), (length, rows, width), (width, width))
    results = recurrent(*inputs, reverse)
    f, reference = (sg.compile(results, inputs, target=target) for target in (GPU, "numpy"))
    for steps in (4, 7) if length == "n" else (length,):
        shapes = (rows, width), (steps, rows, width), (width, width)
        arrays = [np.random.uniform(-0.3, 0.3, shape).astype(np.float32) for shape in shapes]
        for pair in zip(f(*arrays), reference(*arrays), strict=True):
            assert_allclose(*pair, rtol=1e-4, atol=1e-5)


def test_a_small_state_that_mixes_stays_in_one_block():
    def walk(x):
        def step(pair, _):
            now, before = pair
            return (now[::-1] - before + sym.max(now), now), now[0]

        (now, before), firsts = sym.scan(step, (x, 2 * x), length=9)
        return [now, before, firsts]

    plan = gpu_stages(walk(*variables((50,)))).plan
    assert [launch.tasks for launch in plan.launches if launch.kernel.recurrence] == [1]
    for pair in zip(run(walk, whole(50)), run(walk, whole(50), target="numpy"), strict=True):
        assert_array_equal(*pair)

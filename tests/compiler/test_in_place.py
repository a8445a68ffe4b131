"""Writes in place: which copies go, and that no result shows it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import symgrad as sg
from symgrad import optim, sym
from symgrad.compiler.cuda.gpu import Gpu
from symgrad.compiler.plan.printer import plan_text
from symgrad.compiler.schedule.printer import bufferized_text
from symgrad.testing import check_function
from tests.gpus import GPU
from tests.plans import stages_of

N = 4096
on_each_target = pytest.mark.parametrize("target", ["llvm", GPU])
I, J = (sym.Variable(name, (), "int64") for name in "ij")  # noqa: E741
X = sym.Variable("x", (N,), "float64")
STEPS = sym.Variable("steps", (12,), "int64")


def whole_passes(ir, size=N, only_in_bodies=False):
    """How many statements go over a whole array."""
    statements = [] if only_in_bodies else [s for phase in ir.phases for s in phase]
    inner = sum(whole_passes(body, size) for bodies in ir.bodies.values() for body in bodies)
    return inner + sum(np.prod(statement.shape) >= size for statement in statements)


def assert_agrees(outputs, target, updates=None, calls=2):
    inputs = [X, I, J, STEPS]
    outputs = [*outputs, *(sym.sum(each) for each in (I, J, STEPS)), X[0]]
    functions = [sg.compile(outputs, inputs, updates=updates, target=t) for t in (target, "numpy")]
    given = {"x": np.sin(np.arange(N)), "i": 5, "j": 9, "steps": np.arange(12) * 7 % 5 + 1}
    for _ in range(calls):
        for got, expected in zip(*(f(**given) for f in functions), strict=True):
            assert_allclose(got, expected, rtol=1e-12)
        for name, expected in functions[1].params.items():
            assert_allclose(functions[0].params[name], expected, rtol=1e-12)
    assert_array_equal(given["x"], np.sin(np.arange(N)))


def swap(c, i):
    return sym.set_item(sym.set_item(c, i, c[i + 1]), i + 1, c[i])


def static_swap(c, i):
    return sym.set_item(sym.set_item(c, 0, c[1] + 1), 1, c[0])


def inner_loop(c, i):
    return sym.scan(lambda d, j: (sym.set_item(d, i + j, d[j] * 2), None), c, STEPS)[0]


def counted_loop(c, i):
    def body(state):
        k, d = state
        return k + 1, sym.set_item(d, k, d[k + 1] + 1)

    return sym.while_loop(lambda state: state[0] < i, body, (0, c), max_iterations=6)[1]


BODIES = {
    "element": lambda c, i: sym.set_item(c, i, sym.tanh(c[i - 1] * c[i])),
    "scatter_add": lambda c, i: sym.scatter_add(c, i + np.array([0, 1, 0]), c[:3] ** 2),
    "window": lambda c, i: sym.set_item(c, slice(i, i + 3), sym.sin(c[i - 1 : i + 2])),
    "update_slice": lambda c, i: sym.dynamic_update_slice(c, c[2:6], [i]),
    "overlapping_slices": lambda c, i: sym.set_item(c, slice(1, 5), c[:4]),
    "swap": swap,
    "static_swap": static_swap,
    "masked": lambda c, i: sym.where(c[i] > 0, swap(c, i), c),
    "branch": lambda c, i: sym.cond(c[i] > 0, lambda: swap(c, i), lambda: c),
    "inner_loop": inner_loop,
    "while_loop": counted_loop,
    "unchanged": lambda c, i: c,
}


def looped(name):
    return sym.scan(lambda c, i: (BODIES[name](c, i), c[i]), X, STEPS)


@pytest.mark.parametrize("name", BODIES)
@pytest.mark.parametrize("processor", [None, Gpu()], ids=["cpu", "gpu"])
def test_no_iteration_goes_over_the_carry(name, processor):
    ir = stages_of(list(looped(name)), processor=processor).bufferized
    assert whole_passes(ir, only_in_bodies=True) == 0


@pytest.mark.parametrize("name", BODIES)
@on_each_target
def test_loops_and_their_gradients_agree_with_the_interpreter(name, target):
    last, seen = looped(name)
    assert_agrees([last, seen, sg.grad(sym.sum(last**2) + sym.sum(seen**2), X)], target)


@pytest.mark.parametrize("name", ["element", "scatter_add", "window", "swap", "unchanged"])
def test_the_gradient_of_a_loop_keeps_no_history_of_its_carry(name):
    last, seen = looped(name)
    stages = stages_of([sg.grad(sym.sum(last**2) + sym.sum(seen**2), X)])
    assert whole_passes(stages.bufferized, only_in_bodies=True) == 0
    assert stages.plan.arena.nbytes < 4 * 8 * N


def test_saved_lookups_can_be_differentiated_again():
    x = sym.Variable("x", (24,), "float64")
    last, _ = sym.scan(lambda c, i: (BODIES["element"](c, i), None), x, np.array([1, 2, 1, 3]))
    check_function(sg.grad(sym.sum(last**3), x), numerical_grads=True)


READS = {
    "element": lambda i: X[i],
    "window": lambda i: sym.sum(X[i : i + 3] ** 2),
    "view": lambda i: sym.sum(X.reshape((64, 64)).T[1:][i] ** 2),
    "fixed": lambda i: X[7] * X[i],
    "branch": lambda i: sym.cond(i > 2, lambda: X[i] ** 2, lambda: sym.zeros((), "float64")),
    "inner_loop": lambda i: sym.scan(lambda h, j: (h * X[i + j], None), 1.0, STEPS)[0],
    "vmap": lambda i: sym.sum(sg.vmap(lambda j: X[i + j] ** 2)(STEPS)),
}


@pytest.mark.parametrize("name", READS)
def test_the_gradient_of_a_lookup_in_a_loop_is_sparse(name):
    last, _ = sym.scan(lambda h, i: (sym.tanh(h + READS[name](i)), None), 0.0, STEPS)
    gradient = sg.grad(last, X)
    assert whole_passes(stages_of([gradient]).bufferized, N // 2, only_in_bodies=True) == 0
    assert_agrees([gradient], "llvm")


def test_unrolled_lookups_share_one_gradient():
    gradient = sg.grad(sum(X[I + k] ** 2 for k in range(20)), X)
    assert whole_passes(stages_of([gradient]).bufferized) == 1
    assert_agrees([gradient], "llvm")


def hazards():
    y = sym.exp(X)
    new = sym.set_item(y, I, 3.0)
    return {
        "old_after_new": [y[sym.cast(new[I], "int64") + 2], new],
        "whole_old_after_new": [new * y],
        "small_view_after_new": [new[3:8] + y[3:8]],
        "both_returned": [y, new],
        "two_writes": [new, sym.set_item(y, J, 4.0)],
        "updates_alias": [sym.scatter_add(y, STEPS, y[:12])],
        "two_carries": sym.scan(
            lambda c, i: ((swap(c[0], i), swap(c[1], 2 * i)), None), (y, y), STEPS
        )[0],
        "swapping_carries": sym.scan(lambda c, i: ((swap(c[1], i), c[0]), None), (y, X), STEPS)[0],
        "carry_and_capture": [
            sym.scan(lambda c, i: (sym.set_item(c, i, y[i - 1]), None), y, STEPS)[0]
        ],
        "constant": [sym.set_item(sym.exp(sym.arange(N, dtype="float64") / N), I, X[0]) + X],
    }


@pytest.mark.parametrize("name", hazards())
@on_each_target
def test_old_values_survive_where_they_are_needed(name, target):
    assert_agrees(list(hazards()[name]), target)


def table(name="w", dtype="float64"):
    return sym.Variable(name, init=np.cos(np.arange(N)).reshape(-1, 8).astype(dtype))


@pytest.mark.parametrize("dtype", ["float64", "float16"])
@pytest.mark.parametrize("processor", [None, Gpu()], ids=["cpu", "gpu"])
def test_a_parameter_is_written_in_place_and_the_dumps_say_so(dtype, processor):
    w = table(dtype=dtype)
    new = sym.scatter_add(sym.set_item(w, I, 1.0), STEPS, 0.5)
    stages = stages_of([w[J] + new[J]], {w: new}, processor)
    assert whole_passes(stages.bufferized) == 0 and not stages.plan.commits
    assert "in place in %w" in bufferized_text(stages.bufferized)
    assert "%w' overwrites %w" in plan_text(stages.plan)


@on_each_target
def test_parameters_that_trade_places_or_are_returned(target):
    a, b, c = map(table, "abc")
    new = sym.set_item(c, I, a[J])
    updates = {a: sym.set_item(b, I, 2.0), b: sym.set_item(a, J, b[I] + 1), c: new}
    assert_agrees([new, c[I]], target, updates, calls=3)


@pytest.mark.parametrize("failure", ["second_write", "later_read", "read_of_new", "iteration"])
@on_each_target
def test_a_failure_leaves_every_parameter_as_it_was(failure, target):
    a, b = map(table, "ab")
    updates, output = {a: sym.set_item(a, I, 9000.0), b: b + 1}, sym.sum(a[I])
    if failure == "second_write":
        updates[a] = sym.set_item(updates[a], J, 1.0)
    elif failure == "later_read":
        output = updates[a][J]
    elif failure == "read_of_new":
        output = b[updates[a][I, 0]]
    else:
        updates[a] = sym.scan(lambda c, k: (sym.set_item(c, k * J, 1.0), None), a, np.arange(3))[0]
    f = sg.compile(output, [I, J], updates=updates, target=target)
    with pytest.raises(IndexError):
        f(3, 600)
    for name in "ab":
        assert_array_equal(f.params[name].ravel(), np.cos(np.arange(N)))


def test_a_handwritten_sparse_update_is_in_place_and_exact():
    w = table()
    updates = {w: w - 0.1 * sg.grad(sym.sum(w[STEPS] ** 3), w)}
    assert whole_passes(stages_of([], updates).bufferized) == 0
    results = []
    for target in "llvm", "numpy":
        f = sg.compile([], updates=updates, target=target)
        f(steps=np.arange(12) % 5)
        results.append(f.params["w"])
    assert_array_equal(*results)


@pytest.mark.parametrize("rule", [optim.SGD, optim.Adagrad, optim.SparseAdam])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("in_a_loop", [False, True])
def test_an_optimiser_goes_over_no_table(rule, dtype, in_a_loop):
    w = sym.Variable("w", (N, 8), dtype, init=1.0)
    if in_a_loop:
        rows, _ = sym.scan(lambda h, i: (sym.tanh(h + w[i]), None), w[0], STEPS)
    else:
        rows = sym.embedding(STEPS, w) * w[I]
    loss = sym.sum(rows)
    for optimizer in rule(clip_value=1), rule(clip_norm=2):
        assert whole_passes(stages_of([loss], optimizer.updates(loss)).bufferized) == 0


def test_rows_of_a_table_beyond_the_caches():
    """Its rows are prefetched, and scattered by all threads."""
    first = np.arange(20_000 * 64, dtype="float32").reshape(-1, 64) % 7
    w, ids = sym.Variable("w", init=first), sym.Variable("ids", (3001,), "int64")
    loss = sym.sum(w[ids] ** 2) + sym.sum(w[2:4, 5])
    step = sg.compile([], [ids], updates=optim.SGD(0.25).updates(loss))
    rows, gradient = np.arange(3001) ** 2 % 20_000, np.zeros_like(first)
    np.add.at(gradient, rows, 2 * first[rows])
    gradient[2:4, 5] += 1
    step(rows)
    assert_array_equal(step.params["w"], first - 0.25 * gradient)


def test_attention_over_a_window_of_a_large_cache():
    first = np.sin(np.arange(8 * 2100 * 64, dtype="float32")).reshape(8, 2100, 64)
    cache, token = sym.Variable("cache", init=first), sym.Variable("token", (8, 1, 64), "float32")
    new = sym.dynamic_update_slice(cache, token, [0, I])
    window = new[:, I - 15 : I + 1]
    outputs, arguments = sym.attention(token, window, window), (first[:, 7:8] * 2, 900)
    f, g = (
        sg.compile(outputs, [token, I], updates={cache: new}, target=t) for t in ("llvm", "numpy")
    )
    assert_allclose(f(*arguments), g(*arguments), atol=1e-5)
    assert_array_equal(f.params["cache"], g.params["cache"])


def test_a_write_does_not_wait_while_other_values_pile_up():
    x = sym.Variable("m", (128, 128), "float32")

    def peak(write):
        old = sym.cast(X, "float32")
        total = sym.sum(write(old)) + sym.sum(old[:5])
        for k in range(20):
            total += sym.sum(sym.tanh((x + k) @ x) @ (x * total))
        return stages_of([total]).plan.nbytes

    assert peak(lambda old: sym.set_item(old, I, 0.0)) < 1.2 * peak(lambda old: old)


def test_written_values_can_be_recomputed_under_a_memory_limit():
    h = x = sym.Variable("m", (256, 256), "float32")
    for _ in range(16):
        h = sym.set_item(sym.tanh(h @ x / 16), STEPS, 0.0)
    limited = sg.compile(sg.grad(sym.sum(h * h), x), memory_limit=4e6)
    assert limited.peak_memory() <= 4e6


def test_a_weight_is_widened_beside_its_product_after_a_write():
    cache, at = sym.Variable("cache", init=np.ones((8, 256), "f")), sym.Variable("at", (), "int64")
    narrow = sym.Variable("narrow", init=np.ones((4096, 256), "float16"))
    written = sym.dynamic_update_slice(cache, sym.Variable("row", (1, 256), "float32"), [at])
    y = sym.cast(narrow, "float32") @ sym.sum(written, axis=0)
    assert sg.compile(y, updates={cache: written}).peak_memory() < 4096 * 256

"""Repeated calls, which run as graphs. Those that take a `device` run on a real GPU too."""

import gc
import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import symgrad as sg
from benchmarks.frameworks.with_symgrad import training_step
from benchmarks.gpu_check import problems
from symgrad import optim, sym
from symgrad.runtime.cuda import replay
from tests.runtime.cuda.test_calls import FIVE, device  # noqa: F401
from tests.runtime.cuda.test_nvidia import machine  # noqa: F401

# ruff: noqa: F811

MATRIX = (np.arange(40 * 40) % 7 - 3).astype(np.float32).reshape(40, 40)


def products(target, rows=40):
    """Three launches, the first of which reads the argument, and the last writes the output."""
    x = sym.Variable("x", (rows, 40), "float32")
    return sg.compile(x @ MATRIX @ MATRIX @ MATRIX, [x], target=target)


def expected(x):
    return x @ MATRIX @ MATRIX @ MATRIX


def test_arguments_and_outputs_may_lie_anywhere(device):
    f, arrays = products(device), [sg.cuda.array(MATRIX + i, device) for i in range(3)]
    order = [0, 0, 0, 1, 2, 2, 0]
    results = [f(arrays[i]) for i in order]  # all are queued before any is read
    assert_array_equal(results, [expected(MATRIX + i) for i in order])


def test_the_arena_may_move(device):
    f, held = products(device), []
    for i in range(5):
        assert_array_equal(f(MATRIX + i), expected(MATRIX + i))
        held += [sg.cuda.array(np.full(n, i, np.float32), device) for n in (1600, 3200)]
    assert [set(array.numpy()) for array in held] == [{i // 2} for i in range(10)]


def test_lengths_may_come_and_go(device):
    f = products(device, "n")
    for rows in (20, 20, 33, 20, 33, 33, 21, 20):
        assert_array_equal(f(MATRIX[:rows]), expected(MATRIX[:rows]))


def test_rates_draws_and_parameters_never_go_stale(device):
    def history(target):
        sg.seed(3)
        x, w = sym.Variable("x", (40, 40), "float32"), sym.Variable("w", init=MATRIX / 50)
        loss = sym.mean(sym.square(sym.dropout(x @ w, 0.5, training=True)))
        sgd = optim.SGD(0.01)
        step, losses = sg.compile(loss, [x], updates=sgd.updates(loss), target=target), []
        for i in range(8):
            losses.append(float(step(MATRIX)))
            if i == 3:
                sgd.lr = 0.002
            if i == 5:
                step.params["w"] = MATRIX / 9
        return losses

    assert_allclose(history(device), history("llvm"), rtol=1e-4)


def test_a_fault_in_a_graph_commits_nothing_and_is_not_remembered(device):
    i = sym.Variable("i", (5,), "int64")
    a, b = sym.Variable("a", init=FIVE), sym.Variable("b", init=0 * FIVE)
    f = sg.compile([], [i], updates={a: b, b: a + sym.take(FIVE, i)}, target=device)
    for _ in range(2):
        for _ in range(4):
            f(np.ones(5, np.int64))
        before = [f.params[name].copy() for name in "ab"]
        with pytest.raises(IndexError):
            f(np.full(5, 5))
        assert_array_equal([f.params["a"], f.params["b"]], before)
    assert_array_equal(before, [FIVE + 4, np.full(5, 4)])


def test_a_loop_of_several_launches_is_replayed(device):
    xs = sym.Variable("xs", ("n", 3, 40), "float32")
    carry, rows = sym.scan(lambda c, x: (sym.sort(c - x), 2 * c), np.zeros((3, 40), "f4"), xs)
    f, reference = (sg.compile([carry, rows], [xs], target=t) for t in (device, "numpy"))
    for length in (4, 4, 5, 5, 4):
        data = np.random.randint(9, size=(length, 3, 40)).astype(np.float32)
        for pair in zip(f(data), reference(data), strict=True):
            assert_array_equal(*pair)


def test_threads_may_share_a_graph(device):
    f, found = products(device), {}

    def work(i):
        x = sg.cuda.array(MATRIX + i, device)
        found[i] = [f(x).numpy() for _ in range(4)]

    threads = [threading.Thread(target=work, args=[i]) for i in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert_array_equal([found[i] for i in range(3)], [[expected(MATRIX + i)] * 4 for i in range(3)])


@pytest.mark.parametrize("name", problems.WORKLOADS)
def test_a_repeated_step_is_one_graph_launch_and_one_wait(machine, name):
    loss, problem = problems.workload(name, "in_symgrad", small=True)
    step = training_step(loss, problem, "cuda")
    for batches in (problem.batches, [[*map(sg.cuda.array, x)] for x in problem.batches[:1]]):
        for batch in batches:
            machine.counts()
            step(*batch)
        counts = machine.counts()
        launches = counts["replay"] + counts["launch"]
        assert (launches, counts["wait"], counts["instantiate"]) == (1, 1, 0)


@pytest.mark.parametrize(
    "write",
    [
        lambda y: y.copy_from(np.float32(9)),
        lambda y: np.from_dlpack(y).fill(9),
        lambda y: sg.cuda.from_dlpack(y).copy_from(np.float32(9)),
        lambda y: sg.Tensor.from_dlpack(y).data.fill(9),
    ],
)
def test_a_scalar_that_came_with_the_status_does_not_go_stale(write):
    i = sym.Variable("i", (), "int64")
    f = sg.compile([sym.take(FIVE, i), sym.take(-FIVE, i)], [i], target="cuda-sim")
    first, second = f(sg.cuda.array(np.int64(3), "cuda-sim"))
    assert (float(first), float(second)) == (3, -3)
    write(first)
    assert float(first) == 9


def test_only_the_nodes_that_touch_a_moved_array_are_updated(machine):
    f, x, other = products("cuda"), sg.cuda.array(MATRIX), sg.cuda.array(MATRIX)
    for _ in range(3):
        machine.counts()
        f(x)
    assert machine.counts() == {"replay": 1}
    f(other)
    assert machine.counts() == {"update": 1, "replay": 1}


def test_numpy_arguments_move_no_node(machine):
    f = products("cuda")
    for i in range(3):
        machine.counts()
        assert_array_equal(f(MATRIX + i), expected(MATRIX + i))
    assert machine.log == ["upload", "replay", "download", "wait"]


def test_an_interrupted_update_is_made_again(machine, monkeypatch):
    x = sym.Variable("x", (40, 40), "float32")
    f, first = sg.compile(x @ MATRIX @ x, [x], target="cuda"), sg.cuda.array(MATRIX)
    f(first), f(first)
    enter, calls = machine.enter, []

    def interrupted(call):
        if call == "update" and (calls.append(1) or len(calls) == 2):
            raise KeyboardInterrupt
        return enter(call)

    monkeypatch.setattr(machine, "enter", interrupted)
    with pytest.raises(KeyboardInterrupt):
        f(sg.cuda.array(0 * MATRIX))
    assert_array_equal(f(first), MATRIX @ MATRIX @ MATRIX)


def test_many_lengths_do_not_build_a_graph_for_each_call(machine, monkeypatch):
    monkeypatch.setattr(replay, "_MOST_TABLES", 4)
    f = products("cuda", "n")
    for rows in np.random.randint(16, 28, 150):
        f(MATRIX[:rows])
    assert 0 < machine.counts()["instantiate"] < 12


def test_graphs_are_destroyed_after_their_function(machine):
    f = products("cuda")
    f(MATRIX), f(MATRIX)
    assert machine.graphs
    del f
    gc.collect()
    sg.cuda.release_memory()
    assert not machine.graphs

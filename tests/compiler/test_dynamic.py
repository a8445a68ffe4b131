"""Steps for any size: right on every kind of plan, and with no compiling for a new shape."""

import json
import os
import subprocess
import sys
import tracemalloc
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import symgrad as sg
from symgrad import sym
from symgrad.compiler import runners, targets, variants
from symgrad.compiler.runners import step_runner
from symgrad.ir.dtypes import as_dtype
from symgrad.ir.sizes import witness
from symgrad.runtime import capacity, workers
from symgrad.runtime.storage import Storage
from tests.compiler.random_graphs import RandomProgram
from tests.compiler.test_random_graphs import schedule_at_random, seeds
from tests.dynamic import dynamic_target
from tests.operators.test_table import batches, first_cases, one_case_per_composition
from tests.operators.trials import check


@pytest.fixture(autouse=True)
def _dynamic_target(monkeypatch):
    monkeypatch.setitem(targets._TARGETS, "dynamic", dynamic_target)


def check_random_graph(seed):
    program = RandomProgram(seed)
    for got, expected in zip(program.run("dynamic"), program.run("numpy"), strict=True):
        assert_array_equal(got, expected, strict=True)


@pytest.mark.parametrize("seed", seeds(2000, 12, 200))
def test_random_graphs(seed):
    check_random_graph(seed)


@pytest.mark.parametrize("seed", seeds(3000, 30, 400))
def test_random_graphs_under_any_schedule(seed, monkeypatch):
    schedule_at_random(seed, monkeypatch)
    monkeypatch.setattr(variants, "_variants_of", lambda key: [])
    check_random_graph(seed)


def one_case_per_operator(cases):
    return first_cases(cases, ("float32", "uint8"), True) + one_case_per_composition(cases)


@pytest.mark.exhaustive
@pytest.mark.parametrize("pairs", list(batches(one_case_per_operator)))
def test_every_operator(pairs):
    check(pairs, "dynamic", order=1)


def compiles_in_a_fresh_process(model, batches, cache):
    command = [sys.executable, "-m", "tests.compiler.changing_loop", model, json.dumps(batches)]
    environment = {**os.environ, "SYMGRAD_CACHE_DIR": str(cache)}
    root = Path(__file__).parents[2]
    run = subprocess.run(command, cwd=root, env=environment, capture_output=True, check=False)
    assert run.returncode == 0, run.stderr.decode()
    return json.loads(run.stdout)


@pytest.mark.parametrize(
    "model", ["mlp", *(pytest.param(m, marks=pytest.mark.exhaustive) for m in ("cnn", "lstm"))]
)
def test_a_loop_whose_batch_and_rate_change_compiles_in_its_first_step_alone(model, tmp_path):
    # Powers of two, the layers' own widths, and enough rows to be cut into many tasks.
    first, *later = compiles_in_a_fresh_process(model, [33, 5, 64, 10, 48, 7, 300, 2500], tmp_path)
    assert first > 0
    assert later == [0] * 7
    assert compiles_in_a_fresh_process(model, [21, 100], tmp_path) == [0, 0]


@pytest.mark.parametrize(
    "call",
    [
        lambda x, n: sym.leaky_relu(x, n / 100),
        lambda x, n: sym.dropout(x, n / 100),
        lambda x, n: sym.roll(x, n, 1),
        lambda x, n: x[:, ::n],
        lambda x, n: sym.scan(lambda s, row: (s * (n / 100) + row,) * 2, x[0], x)[1],
    ],
    ids=["slope", "rate", "shift", "step", "in_a_body"],
)
def test_a_new_attribute_reuses_the_machine_code(call, monkeypatch):
    x = sg.Tensor(np.random.randn(8, 90).astype("float32"), need_grad=True)
    call(x, 7).backward()
    jobs, submit = [], workers.submit
    monkeypatch.setattr(workers, "submit", lambda *job: jobs.append(job) or submit(*job))
    for n in 9, 11, 13:
        x.zero_grad()
        call(x, n).backward()
    assert not jobs


def test_a_pooled_number_keeps_its_value():
    for dtype in "float16", "bfloat16", "float32", "float64":
        x = sg.Tensor(-np.ones(5, as_dtype(dtype).numpy))
        for slope in 0.1, 0.3, np.inf:
            assert_array_equal(sym.leaky_relu(x, slope).data, x.data * x.data.dtype.type(slope))


@pytest.mark.parametrize(
    "shapes", [[(8, 50_000), (50_000, 8)], [(4, 512), (512, 1024)]], ids=["deep", "thin"]
)
def test_a_lopsided_matmul_is_tiled_along_a_long_axis(shapes, monkeypatch):
    extents, link = [], variants.link_program

    def note_tiling(step, plan, *rest):
        extents.extend(witness(x.extent) for x in plan.launches if x.statements[:1])
        return link(step, plan, *rest)

    monkeypatch.setattr(variants, "link_program", note_tiling)
    monkeypatch.setattr(variants, "_variants_of", lambda key: [])
    a, b = variables(*shapes)
    product = sg.compile(a @ b, [a, b], target="dynamic")(*(np.ones(s, "float32") for s in shapes))
    assert_array_equal(product, shapes[0][1])
    assert extents[0] >= 512


def variables(*shapes, dtype="float32"):
    return [sym.Variable(f"x{i}", shape, dtype) for i, shape in enumerate(shapes)]


def step_of(outputs, inputs, updates=None):
    return sg.compile(outputs, inputs, updates=updates, target="numpy")._definition.declared_step()


def scanned(x):
    def step(state, row):
        state = sym.cond(sym.sum(row) > 0, lambda: state + row, lambda: sym.tanh(state))
        return state, state * 2

    return sym.scan(step, x[0], x, reverse=True)[1]


def halved_until_small(x):
    return sym.while_loop(lambda y: sym.max(abs(y)) > 0.1, lambda y: y / 2, x)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[x.shape[0] // 3 :, 1 : x.shape[1] - 1] * (1 / x.shape[0]),
        lambda x: sym.mean(x, 0) + sym.cast(sym.argmax(x, 0), "float32"),
        lambda x: sym.take(x, np.arange(x.shape[0])[::-1], 0),
        lambda x: sym.sort(x, axis=0),
        lambda x: sym.solve(x.T @ x + np.eye(x.shape[1]) * 50, x.T),
        lambda x: sym.dropout(x, 0.5, seed=1) + sym.dropout(x, 0.25, seed=2),
        scanned,
        halved_until_small,
    ],
    ids=["slice", "mean", "take", "sort", "solve", "dropout", "scan", "while_loop"],
)
def test_other_shapes_run_the_very_same_kernels(function, monkeypatch):
    used, link = [], variants.link_program

    def note_code(step, plan, units, *rest):
        used[-1].update(unit.source for unit in units[1:])
        return link(step, plan, units, *rest)

    monkeypatch.setattr(variants, "link_program", note_code)
    monkeypatch.setattr(variants, "_variants_of", lambda key: [])
    for shape in (9, 11), (16, 8), (7, 7), (23, 12):
        used.append(set())
        (x,) = variables(shape)
        array, y = np.random.randn(*shape).astype("float32"), function(x)
        got, expected = (sg.compile(y, [x], target=name)(array) for name in ("dynamic", "numpy"))
        assert_allclose(got, expected, rtol=1e-4, atol=1e-6)
    assert used[0] and used[1:] == [used[0]] * 3


@pytest.mark.parametrize("axis", [None, 0, 1])
def test_long_sums_are_accurate_and_have_the_same_bits_on_any_threads(axis, monkeypatch):
    shape = (3, 700_001) if axis == 1 else (700_001, 3)
    (x,), array = variables(shape), np.full(shape, 0.1, "float32")
    sums = []
    for threads in "13":
        monkeypatch.setenv("SYMGRAD_NUM_THREADS", threads)
        sums.append(sg.compile(sym.sum(x, axis), [x], target="dynamic")(array))
    assert_array_equal(*sums)
    assert_allclose(sums[0], array.sum(axis, "float64"), rtol=1e-6)


@pytest.fixture(params=["llvm", "numpy", "cuda-sim"])
def any_target(request):
    return request.param


def storages(*arrays):
    return [Storage(np.array(each)) for each in arrays]


def test_a_fault_names_its_line_and_makes_no_update(any_target):
    w, at = sym.Variable("w", init=np.zeros(3)), sym.Variable("at", (2,), "int64")
    picked = sym.take(w + 1, at, 0)
    run = step_runner(step_of(picked, [at], {w: w + 1}), any_target)
    weights = storages([1.0, 2, 3])
    with pytest.raises(IndexError, match=r"(?s)out of range for length 3.*test_dynamic\.py"):
        run(storages([0, 3]), weights)
    assert_array_equal(weights[0].host(), [1, 2, 3])
    assert_array_equal(run(storages([0, -1]), weights)[0].host(), [2, 4])
    assert_array_equal(weights[0].host(), [2, 3, 4])


def test_an_updated_storage_may_be_an_argument_too(any_target):
    (x,), w = variables((100,), dtype="float64"), sym.Variable("w", init=np.zeros(100))
    both = storages(np.arange(100.0))
    step_runner(step_of([], [x], {w: w + x[::-1]}), any_target)(both, both)
    assert_array_equal(both[0].host(), np.full(100, 99))


def test_updates_all_happen_at_once(any_target):
    a, b = (sym.Variable(name, init=np.zeros((300, 300))) for name in "ab")
    first, second = np.random.randn(2, 300, 300)
    step = step_of([], [], {a: b.T, b: a.T})
    values = {"a": Storage(first.copy()), "b": Storage(second.copy())}
    step_runner(step, any_target)([], [values[each.node.name] for each in step.parameters])
    assert_array_equal(values["a"].host(), second.T)
    assert_array_equal(values["b"].host(), first.T)


@pytest.mark.parametrize("wrong", [[np.ones(4, "float32")], [np.ones(3)], []])
def test_wrong_arrays_are_refused(wrong, any_target):
    (x,) = variables((3,))
    with pytest.raises(ValueError, match="shapes and dtypes"):
        step_runner(step_of(x * 2, [x]), any_target)(storages(*wrong), [])


def test_an_unknown_target_is_refused():
    with pytest.raises(sg.InputError, match="there is no target 'tpu'"):
        step_runner(step_of([], []), "tpu")


def test_a_workspace_that_cannot_be_had_is_a_memory_error(monkeypatch):
    (x,) = variables((3,), dtype="float64")
    step = step_of(x - sym.sum(x), [x])
    modest = step_runner(step, "llvm")
    monkeypatch.setattr(runners, "_IDLE", defaultdict(list))
    monkeypatch.setattr(capacity, "SMALL_BYTES", -1)
    monkeypatch.setattr(capacity, "total_bytes", lambda: 0)
    with pytest.raises(MemoryError, match="needs"):
        step_runner(step, "llvm")(storages([1.0, 2, 3]), [])
    monkeypatch.undo()
    assert_array_equal(modest(storages([1.0, 2, 3]), [])[0].host(), [-5, -4, -3])


def test_threads_may_share_runners():
    by_rows = {}
    for rows in 50, 400:
        (x,) = variables((rows, 300))
        by_rows[rows] = step_runner(step_of(sym.sum(x - sym.min(x, 0, True)), [x]), "llvm")

    def total(job):
        rows = 50 if job % 3 else 400
        array = np.zeros((rows, 300), "float32")
        array[0] = job
        return by_rows[rows](storages(array), [])[0].host()

    with ThreadPoolExecutor(4) as threads:
        assert_array_equal([*threads.map(total, range(300))], np.arange(300) * 300)


def test_runners_share_one_workspace():
    def run(rows):
        (x,) = variables((rows, 1000))
        runner = step_runner(step_of(sym.sum(sym.sort(x + 1) * x), [x]), "llvm")
        runner(storages(np.ones(x.shape, "float32")), [])
        return runner

    run(1000)
    tracemalloc.start()
    try:
        kept = [run(rows) for rows in range(990, 1000)]
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < len(kept) * 100_000  # each needs 8 MB while it runs

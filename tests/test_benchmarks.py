"""The harness, with symgrad alone and at small sizes. Nothing here depends on how fast it is."""

import dataclasses
import inspect
import os
import signal
import subprocess
import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

from benchmarks import catalogue, report
from benchmarks.catalogue import Entry
from benchmarks.contenders import CONTENDERS, ROOT
from benchmarks.frameworks import symgrad_namespace
from benchmarks.frameworks.with_symgrad import training_step
from benchmarks.language.support import llama_cpp
from benchmarks.method import Result, Settings, check_agreement, compare, relative_error
from benchmarks.process import Process
from benchmarks.protocol import Memory, NoResult, Start
from benchmarks.worker import CHECKED_CALLS, sample

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the harness needs Linux")

QUICK = Settings(threads=1, windows=2, window=0.001, starts=1, timeout=120)
WORKLOADS = [
    "logreg:rows=33,features=5",
    "mlp:batch=9,inputs=7,hidden=6,narrow=5,classes=3",
    "fusion:rows=9,width=19",
    "cnn:batch=3,side=9,colours=2,narrow=3,wide=5,classes=3",
    "rnn:steps=7,batch=3,inputs=5,hidden=6",
    pytest.param(
        "transformer:batch=2,length=5,heads=2,head_width=3,hidden=7,vocabulary=11",
        marks=pytest.mark.exhaustive,
    ),
    pytest.param("pinn:points=33,hidden=7", marks=pytest.mark.exhaustive),
]
CALL = catalogue.find("call")


def bench(*arguments):
    command = [sys.executable, "-m", "benchmarks", *arguments]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)


def result_of(contender, losses):
    return Result(Entry(contender), cold=[Start(0.0, [[[loss]] for loss in losses], {})])


def test_command_prints_a_full_row_for_each_entry():
    specs = [WORKLOADS[0], "matmul:m=5,k=7,n=9", "call"]
    run = bench(*specs, "--only=symgrad,numpy", "--windows=2", "--window=0.001", "--starts=2")
    assert run.returncode == 0, run.stderr
    assert "GFLOP/s" in run.stdout
    lines = run.stdout.splitlines()
    assert [line[4:] for line in lines if line.startswith("### ")] == specs
    rows = [line[2:-2].split(" | ") for line in lines if line.startswith(("| symgrad", "| numpy"))]
    names = ["symgrad", "symgrad", "numpy", "symgrad, by position", "symgrad, by keyword"]
    assert [row[0] for row in rows] == names
    assert [len(list(filter(None, row))) for row in rows] == [8, 6, 6, 5, 5]  # speed needs a peer


def test_a_study_sets_each_version_against_its_baseline():
    study = catalogue.find("depth:layers=1,batch=3,width=5")
    text = report.markdown({study: compare(study, study.entries(), QUICK)}, 1e9, QUICK)
    shallow, deep = (line[2:-2].split(" | ") for line in text.splitlines()[-2:])
    assert shallow[3] == shallow[5] == "1.00" and float(deep[3]) > 0 < float(deep[5])
    scaling = catalogue.find("scaling")
    assert {scaling.baseline(each).variant for each in scaling.entries()} == {
        *catalogue.names_of(catalogue.Workload)
    }


def small_results(name, target):
    """Of a scientific program, with no size above 4."""
    _, *sizes = inspect.signature(catalogue.find(name).module.problem).parameters.values()
    program = catalogue.Scientific(name, tuple((size.name, min(size.default, 4)) for size in sizes))
    operands = program.problem()
    function = program.program(symgrad_namespace)
    return symgrad_namespace.compiled(function, operands, target=target)(*operands)


@pytest.mark.parametrize("name", catalogue.names_of(catalogue.Scientific))
def test_a_scientific_program_gives_finite_float64_results(name):
    for result in small_results(name, "numpy"):
        assert result.dtype == np.float64 and np.isfinite(result).all() and result.any()


@pytest.mark.exhaustive
@pytest.mark.parametrize("target", ["llvm", "cuda-sim"])
@pytest.mark.parametrize("name", catalogue.names_of(catalogue.Scientific))
def test_a_scientific_program_compiles_to_what_the_interpreter_gives(name, target):
    actual, expected = (sample(small_results(name, each)) for each in (target, "numpy"))
    assert relative_error(actual, expected) < 1e-10


@pytest.mark.parametrize(("error", "agrees"), [(1e-12, True), (1e-10, False)])
def test_a_large_value_does_not_hide_an_error_in_a_small_gradient(error, agrees):
    results = [
        Result(Entry(name), [Start(0.0, [sample((1e6, np.array([1e-3, element])))], {})])
        for name, element in [("symgrad", 0.0), ("jax", error)]
    ]
    check_agreement(results, catalogue.Scientific.tolerance, catalogue.Scientific.may_cancel)
    assert results[1].disagrees != agrees


def test_scientific_programs_share_a_table_with_their_geometric_mean():
    def timed(ours, theirs):
        return [
            Result(Entry(name), [Start(1.0, [], {})], windows=[seconds])
            if seconds
            else Result(Entry(name), excuse="crashed")
            for name, seconds in [("symgrad", ours), ("jax", theirs)]
        ]

    times = {"heat": (1e-3, 2e-3), "garch": (1e-3, 8e-3), "wave": (1e-3, None)}
    results = {catalogue.find(name): timed(*pair) for name, pair in times.items()}
    text = report.markdown(results, 1e9, QUICK)
    assert "| heat | 1.00 ms | 2.00 ms | 2.00x, short | 3 |" in text
    assert "| garch | 1.00 ms | 8.00 ms | 8.00x | 1 |" in text
    assert "| wave | 1.00 ms | crashed |  | 1 |" in text
    assert "Geometric mean of 2 of 3 programs: 4.00x." in text


def test_metropolis_is_the_plain_loop():
    program = catalogue.find("metropolis:rows=5,columns=7,iterations=200")
    s, *proposals = program.problem()
    for i, j, chance in zip(*proposals, strict=True):
        around = s[i - 1, j] + s[(i + 1) % 5, j] + s[i, j - 1] + s[i, (j + 1) % 7]
        if chance < np.exp(-2 * program.module.BETA * s[i, j] * around):
            s[i, j] *= -1
    np.testing.assert_array_equal(program.prepare(Entry("symgrad"))()(), s)


def test_every_result_of_a_call_is_checked():
    program = catalogue.find("recurrence:values=9,iterations=20")
    [result] = compare(program, [Entry("symgrad")], QUICK)
    assert [list(map(len, call)) for call in result.cold[0].results] == [[1, 9]] * CHECKED_CALLS


@pytest.mark.parametrize(("optimizer", "tables"), [("sgd", 1), ("adagrad", 2), ("adam", 1)])
def test_a_wrong_update_of_a_table_would_break_the_agreement(optimizer, tables):
    program = catalogue.find(f"skipgram_{optimizer}:words=5000,batch=9,tables={tables}")
    version = program.module.VERSIONS["symgrad", ""]

    def trained(contender, rate_factor):
        step = version(*program.problem(), rate=rate_factor * version.keywords["rate"])
        return result_of(contender, [step() for _ in range(CHECKED_CALLS)])

    results = [trained("symgrad", 1), trained("torch", 1), trained("jax", 0.9)]
    check_agreement(results)
    assert [result.fails_run for result in results] == [False, False, True]


@pytest.mark.parametrize("array", ["carry", "table", "cache"])
def test_each_array_of_the_study_of_writes_is_written(array):
    study = catalogue.find("writes:rows=3,iterations=9,words=20,batch=3,positions=2")
    call = study.prepare(Entry("symgrad", f"{array}, 10 x size"))()
    assert all(np.isfinite(call()).all() for _ in range(25))  # past the cache's end


def test_the_time_of_a_write_leaves_out_the_copy_of_the_carry():
    study = catalogue.find("writes:iterations=1000")
    seconds = {
        "carry": 1e-3 + 1000 * 20e-9,
        "carry, 10 x size": 1e-2 + 1000 * 30e-9,
        "carry, 10 x iterations": 1e-3 + 10_000 * 20e-9,
        "carry, 10 x size, 10 x iterations": 1e-2 + 10_000 * 30e-9,
    }
    results = [
        Result(entry, [Start(1.0, [], {})], windows=[seconds[entry.variant]])
        if entry.variant in seconds
        else Result(entry, excuse="crashed")
        for entry in study.entries()
    ]
    text = report.markdown({study: results}, 1e9, QUICK)
    assert "| carry | 20.0 ns | 30.0 ns | 1.50 |\n\n" in text


def test_a_language_model_gets_rates_and_a_verdict_on_each_target():
    decoding = catalogue.find("smollm2_int8:tokens=50")
    results = [
        Result(entry, [Start(1.0, [], {})], [], [seconds], Memory(1e9, growth))
        for entry, seconds, growth in zip(decoding.entries(), (0.5, 0.6), (2e8, 1e8), strict=True)
    ]
    text = report.markdown({decoding: results}, 1e9, QUICK, {decoding: 20e9})
    assert "| symgrad, int8 | 500 ms | 0% | 1.20x | 1.00 s | 200 MB |" in text
    assert "| symgrad, int8 | 100.0 | 13.5 | 67% |" in text
    assert "reach 1x: met; grow by no more than llama.cpp, Q8_0: short; reach 70% of the" in text
    assert text.endswith("bandwidth: short.")


def test_llama_cpp_is_left_out_by_name_where_it_is_missing(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(llama_cpp, "ROOT", tmp_path)
    with pytest.raises(NoResult, match=r"missing: llama\.cpp is neither on the PATH"):
        catalogue.find("smollm2_prompt").module.VERSIONS["llama.cpp", "F32"](tmp_path)


def test_serving_sets_each_figure_against_the_best_peer_at_it():
    serving = catalogue.find("serving")
    shapes = np.array([request["input_ids"].shape for request in serving.problem().batches])
    assert len(shapes) == 100 and (shapes >= (1, 8)).all() and (shapes <= (8, 128)).all()
    figures = [(5.0, 2.5, 1.0, 180e6), (2.0, 2.0, 1.8, 150e6), (3.0, 3.0, 1.5, 300e6)]
    results = [
        Result(entry, [Start(cold, [], {})], [Start(warm, [], {})], [again], Memory(1e9, growth))
        for entry, (cold, warm, again, growth) in zip(serving.entries(), figures, strict=True)
    ]
    rows = report.markdown({serving: results}, 1e9, QUICK).splitlines()[-4:]
    assert [row[2:-2].split(" | ")[1:] for row in rows] == [
        ["5.00 s", "onnxruntime, 2.00 s", "0.40x"],
        ["2.50 s", "onnxruntime, 2.00 s", "0.80x"],
        ["1.00 s", "openvino, 1.50 s", "1.50x"],
        ["180 MB", "onnxruntime, 150 MB", ""],
    ]


@pytest.mark.parametrize("name", catalogue.names_of(catalogue.Workload))
def test_odd_sizes_are_odd(name):
    workload = catalogue.find(f"{name}:odd")
    assert workload.sizes and all(size % 2 for _, size in workload.sizes)
    assert catalogue.find(str(workload)) == workload


@pytest.mark.parametrize(
    ("argument", "complaint"),
    [
        ("resnet", "'resnet' is not one of"),
        ("mlp:depth=3", "mlp has no size 'depth'"),
        ("mlp:batch=0", "batch must be a positive integer"),
        ("--only=keras", "'keras' is not one of"),
    ],
)
def test_command_rejects_wrong_arguments(argument, complaint):
    run = bench(argument)
    assert run.returncode == 2
    assert complaint in run.stderr


@pytest.mark.parametrize("spec", WORKLOADS)
def test_a_wrong_gradient_would_break_the_agreement(spec):
    workload = catalogue.find(spec)
    model = import_module(f"{workload.module.__name__}.in_symgrad")

    def trained(contender, rate_factor):
        problem = workload.problem()
        optimizer = problem.optimizer._replace(lr=rate_factor * problem.optimizer.lr)
        step = training_step(model.loss, problem._replace(optimizer=optimizer))
        batches = (problem.batches * CHECKED_CALLS)[:CHECKED_CALLS]
        return result_of(contender, [step(*batch) for batch in batches])

    results = [trained("symgrad", 1), trained("torch", 1), trained("jax", 0.9)]
    check_agreement(results)
    assert [result.fails_run for result in results] == [False, False, True]


@pytest.mark.parametrize(
    "spec",
    [
        WORKLOADS[1],
        *(pytest.param(spec, marks=pytest.mark.exhaustive) for spec in WORKLOADS[2:5]),
        *WORKLOADS[5:],
    ],
)
def test_eager_tensors_train_as_the_compiled_step_does(spec):
    def trained(contender):
        step = catalogue.find(spec).prepare(Entry(contender))()
        return result_of(contender, [step() for _ in range(CHECKED_CALLS)])

    results = [trained("symgrad"), trained("symgrad.eager"), trained("symgrad.jit")]
    check_agreement(results)
    assert [(each.is_ours, each.fails_run) for each in results] == [(True, False)] * 3


@pytest.mark.parametrize("loss", [np.nan, np.inf])
def test_a_loss_that_is_not_finite_agrees_with_nothing(loss):
    results = [result_of("symgrad", [1.0, loss]), result_of("jax", [1.0, loss])]
    check_agreement(results)
    assert all(result.fails_run for result in results)


@pytest.mark.parametrize(
    ("change", "excuse"),
    [
        ({"venv": "no-such-venv"}, "missing: there is no no-such-venv"),
        ({"venv": None}, "missing: torch is not installed"),
    ],
)
def test_a_missing_peer_is_reported(monkeypatch, change, excuse):
    if change["venv"] is None and find_spec("torch"):
        pytest.skip("torch is installed here")
    monkeypatch.setitem(CONTENDERS, "torch", dataclasses.replace(CONTENDERS["torch"], **change))
    workload = catalogue.find(WORKLOADS[0])
    [result] = compare(workload, [Entry("torch")], QUICK)
    assert not result.fails_run
    text = report.markdown({workload: [result]}, 1e9, QUICK)
    assert "| torch | missing |" in text
    assert f"torch: {excuse}" in text


@pytest.mark.parametrize(
    ("name", "contender", "excuse"),
    [
        ("rnn", "torch.compile", "not run: it unrolls a Python loop"),
        ("transformer", "pytensor", "not run: it has no attention operator"),
        ("cnn", "pytensor", "not run: there is no benchmarks.workloads.cnn.in_pytensor"),
    ],
)
def test_a_peer_that_is_left_out_says_why_before_it_is_imported(name, contender, excuse):
    with pytest.raises(NoResult, match=excuse):
        catalogue.find(name).prepare(Entry(contender))


def test_a_refusal_is_reported_and_ours_fails_the_run():
    [result] = compare(CALL, [Entry("symgrad", "by post")], QUICK)
    assert result.excuse.startswith("refuses: KeyError")
    assert result.fails_run


def test_a_worker_is_frozen_between_requests_and_gone_afterwards(tmp_path):
    with Process("symgrad", tmp_path, QUICK) as process:
        process.ask("start", CALL, Entry("symgrad", "by position"))
        _, status = os.waitpid(process.pid, os.WUNTRACED)
        assert os.WIFSTOPPED(status)
        assert process.ask("window", 0.001) > 0
    assert not Path(f"/proc/{process.pid}").exists()


def test_a_worker_that_dies_or_hangs_is_reported(tmp_path):
    with Process("symgrad", tmp_path, QUICK) as process:
        os.kill(process.pid, signal.SIGKILL)
        with pytest.raises(NoResult, match="crashed"):
            process.ask("start", CALL, Entry("symgrad", "by position"))
    impatient = dataclasses.replace(QUICK, timeout=1e-3)
    with Process("symgrad", tmp_path, impatient) as process, pytest.raises(NoResult, match="timed"):
        process.ask("start", CALL, Entry("symgrad", "by position"))

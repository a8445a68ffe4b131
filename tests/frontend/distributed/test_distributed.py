"""Several ranks, as processes of this machine that each test starts and ends."""

import os
import re
import select
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import symgrad as sg
from symgrad import distributed, sym
from symgrad.function import definition_of
from symgrad.runtime import mpi, native
from tests.plans import stage_text

RANKS = Path(__file__).with_name("ranks.py")
EXAMPLE = Path(__file__).parents[3] / "examples" / "data_parallel.py"
PATIENCE = 120  # seconds, after which a job counts as hanging


def mpiexec(ranks, *arguments, launcher=None):
    launcher = launcher or [shutil.which("mpiexec", path=Path(sys.executable).parent) or "mpiexec"]
    command = [*launcher, "-n", str(ranks), sys.executable, *arguments]
    env = {name: value for name, value in os.environ.items() if name != "SYMGRAD_NUM_THREADS"}
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env=env, text=True, **pipes) as job:
        try:
            output = job.communicate(timeout=PATIENCE)
        except BaseException:
            job.terminate()  # which it passes on to its ranks
            raise
    return subprocess.CompletedProcess(command, job.returncode, *output)


@pytest.mark.parametrize("ranks", [2, pytest.param(3, marks=pytest.mark.exhaustive)])
def test_ranks_work_together(ranks):
    job = mpiexec(ranks, RANKS, "all_is_well")
    assert job.returncode == 0, job.stderr
    assert sorted(re.findall(rf"rank (\d) of {ranks} is done", job.stdout)) == [*"012"[:ranks]]


@pytest.mark.skipif(not shutil.which("ompi_info"), reason="it needs Open MPI")
def test_open_mpis_launcher_gets_its_own_library():
    mpirun = Path(shutil.which("ompi_info")).with_name("mpirun")
    launcher = [mpirun, "--allow-run-as-root", "--oversubscribe"]
    job = mpiexec(2, RANKS, "all_is_well", launcher=launcher)
    assert job.returncode == 0, job.stderr
    assert sorted(re.findall(r"rank (\d) of 2 is done", job.stdout)) == ["0", "1"]


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"OMPI_COMM_WORLD_SIZE": "2", "OMPI_LIBDIR_LOC": "/absent"}, "not load.*/absent/libmpi"),
        ({"OMPI_COMM_WORLD_SIZE": "2", "MPI4PY_LIBMPI": f"{sys.prefix}/lib"}, "has loaded MPICH"),
        ({"PMI_SIZE": "2"}, "sees no other rank"),
    ],
)
def test_a_library_that_is_not_the_launchers_is_refused(settings, said):
    command = [sys.executable, "-c", "import symgrad.distributed"]
    rank = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    assert re.search(f"(?s)ImportError: .*{said}.*Set MPI4PY_LIBMPI", rank.stderr), rank.stderr


def rarely(*values):
    return pytest.param(*values, marks=pytest.mark.exhaustive)


@pytest.mark.parametrize(
    ("how", "said"),
    [
        ("exception_while_others_sleep", "(?s)KeyError: 'no data'.*rank 1 has failed"),
        ("return", r"is exiting"),
        ("fault", "IndexError: a label is out of range"),
        ("mismatch", r"all-reduce 1 of a function \(the mean of 7 float32\)"),
        rarely("exception", "KeyError: 'no data'"),
        rarely("before_any_call", "KeyError: 'no data'"),
        rarely("exit", "is exiting"),
        rarely("kill", ""),
    ],
)
def test_when_one_rank_fails_the_job_ends(how, said):
    job = mpiexec(2, RANKS, "rank_1_fails", how)
    assert job.returncode != 0 and "finished" not in job.stdout
    assert re.search(said, job.stderr), job.stderr


def test_the_example_learns_the_same_with_one_rank_or_two():
    """The second job loads the code that the first has cached, at other addresses."""
    jobs = [mpiexec(ranks, "-W", "error", EXAMPLE, "--steps", "200") for ranks in (1, 2)]
    assert [(job.returncode, job.stderr) for job in jobs] == [(0, "")] * 2
    alone, together = (re.findall(r"(?:loss|accuracy:) ([\d.]+)", job.stdout) for job in jobs)
    np.testing.assert_allclose(np.float64(together), np.float64(alone), rtol=2e-3, atol=2e-4)
    assert len(together) == 3 and float(together[-1]) > 95


_WITHOUT_MPI4PY = """
import sys
sys.modules["mpi4py"] = None
import symgrad as sg
x = sg.sym.Variable("x", (2,), "float32")
try:
    from symgrad import distributed
except ImportError as problem:
    print(problem)
print(sg.compile(x + x)(x=[1, 2]))
"""


def test_only_those_who_use_mpi_need_it():
    command = [sys.executable, "-c", _WITHOUT_MPI4PY]
    said = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "pip install 'symgrad[mpi]'" in said and said.endswith("[2. 4.]\n")


def messages(outputs):
    step = definition_of(sg.compile(outputs, target="numpy")).declared_step()
    return re.findall(r": (\S+) = all_reduce_bucket", stage_text(step, "simplified", native.host()))


def test_tensors_travel_in_buckets_of_one_dtype():
    types = [(10, "float32"), (500, "float32"), (3, "float64"), (20, "float32"), (30, "float16")]
    xs = [sym.Variable(f"x{i}", *each) for i, each in enumerate(types)]
    assert messages(distributed.average(xs)) == ["float32[560]", "float64[3]"]
    found = messages(distributed.all_reduce(xs, bucket_bytes=200))
    assert found == ["float32[50]", "float32[500]", "float32[10]", "float64[3]"]


@pytest.mark.parametrize(
    "build",
    [
        lambda x: sym.scan(lambda total, row: (total + distributed.average(row), row), x[0], x)[0],
        lambda x: sym.cond(x[0] > 0, lambda: distributed.average(x), lambda: x),
    ],
)
def test_control_flow_cannot_hold_an_all_reduce(build, target):
    with pytest.raises(sg.GraphError, match=r"(?s)loop or a branch.*test_distributed\.py"):
        sg.compile(build(sym.Variable("x", (3,), "float32")), target=target)


def test_a_gpu_sends_nothing_after_a_fault(monkeypatch):
    i, sent = sym.Variable("i", (), "int64"), []
    job = SimpleNamespace(all_reduce=lambda data, _: sent.append(data) or 2 * data)
    monkeypatch.setattr(mpi, "job", lambda: job)
    f = sg.compile(distributed.all_reduce(sym.take(np.arange(3.0), i)), [i], target="cuda-sim")
    assert f(2) == 4
    with pytest.raises(IndexError):
        f(3)
    assert len(sent) == 1


def test_bad_arguments_are_named():
    with pytest.raises(sg.InputError, match="op is 'sum' or 'mean', not 'max'"):
        distributed.all_reduce(1.0, "max")
    with pytest.raises(sg.InputError, match="'values' must hold real or complex numbers"):
        distributed.all_reduce("one")
    with pytest.raises(sg.InputError, match="no parameters yet"):
        distributed.synchronize([])
    with pytest.raises(sg.InputError, match="'fc_weight' has no value yet"):
        distributed.synchronize(sg.compile(sym.dense(sym.Variable("x"), units=2, name="fc")))


def test_a_failing_rank_waits_until_its_last_words_are_read():
    code = "from symgrad.runtime import mpi; print('oh', flush=True); mpi._wait_until_read()"
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as rank:
        select.select([rank.stdout], [], [])
        with pytest.raises(subprocess.TimeoutExpired):
            rank.wait(3 * mpi._RELAY_SECONDS)
        assert rank.stdout.read() == b"oh\n"

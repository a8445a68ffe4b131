import shutil
import subprocess
import sys
import time
from dataclasses import astuple

import pytest

from symgrad.runtime import cache, codegen, native, workers
from tests.systems import needs_fork

HOST = astuple(native.host())


def returning(number):
    return f"define i32 @f() {{ ret i32 {number} }}"


def compiled(source):
    return workers.submit(codegen.object_code, source, *HOST).result()


@pytest.fixture
def crew(monkeypatch):
    monkeypatch.setattr(workers, "_IDLE_SECONDS", 0.5)
    monkeypatch.setattr(workers, "_crew", workers._WorkerPool())
    return workers._crew


def run_script(script):
    command = [sys.executable, "-W", "error::ResourceWarning", "-c", f"if True:{script}"]
    run = subprocess.run(command, capture_output=True, text=True, check=False, timeout=60)
    assert (run.returncode, run.stderr) == (0, "")


def test_workers_share_the_jobs_and_give_this_process_s_code(crew, monkeypatch):
    monkeypatch.setenv("SYMGRAD_NUM_THREADS", "3")
    monkeypatch.setattr(workers, "_IDLE_SECONDS", 30)  # so that none ends before it is counted
    jobs = [workers.submit(codegen.object_code, returning(n), *HOST) for n in range(40)]
    results = [job.result() for job in jobs]
    assert len(crew.workers) == 3
    assert results == [native.object_code(returning(n), native.host()) for n in range(40)]


def test_an_idle_worker_ends_and_another_starts_when_needed(crew):
    compiled(returning(1))
    (process,) = (worker.process for worker in crew.workers)
    while crew.workers:
        time.sleep(0.05)
    assert process.returncode is not None
    assert compiled(returning(2))


def test_an_abort_in_llvm_is_an_exception_and_the_next_job_runs(crew):
    foreign = "define i32 @f() { %x = call i32 @llvm.nvvm.read.ptx.sreg.tid.x() ret i32 %x }"
    with pytest.raises(RuntimeError, match=r"(?s)ended with status.*Cannot select"):
        compiled(foreign)
    assert compiled(returning(3))


def test_a_worn_worker_is_replaced(crew, monkeypatch):
    monkeypatch.setattr(workers, "_LIFETIME", 2)
    processes = []
    for number in range(3):
        compiled(returning(number))
        processes += [worker.process for worker in crew.workers]
    assert processes[0] is processes[1] is not processes[2]


@pytest.mark.parametrize("executable", ["", "absent", shutil.which("true")])
def test_with_no_interpreter_to_start_this_process_compiles(crew, monkeypatch, executable):
    monkeypatch.setattr(sys, "executable", executable)
    assert compiled(returning(4)) == native.object_code(returning(4), native.host())
    assert [worker.process for worker in crew.workers] == [None]


def test_a_failed_job_is_not_remembered(crew, monkeypatch):
    with monkeypatch.context() as broken:
        broken.setattr(workers._Worker, "_ask", lambda *_: "killed")
        with pytest.raises(RuntimeError, match="killed"):
            cache.compiled_object(returning(987654), native.host())
    assert cache.compiled_object(returning(987654), native.host())


@needs_fork
def test_a_process_forked_in_the_middle_of_a_job_has_workers_of_its_own():
    run_script("""
        import os, warnings
        from symgrad.runtime import cache, native, workers
        warnings.simplefilter("ignore", DeprecationWarning)
        source = "define i32 @f() { ret i32 5 }"
        cache.request_object(source, native.host())
        before = workers._crew
        if child := os.fork():
            assert os.waitpid(child, 0)[1] == 0
        assert cache.compiled_object(source, native.host())
        assert (workers._crew is before) == bool(child)
    """)


def test_exit_in_the_middle_of_a_job_is_quiet():
    run_script("""
        from symgrad.runtime import cache, native
        cache.compiled_object("", native.host())
        for number in range(100):
            cache.request_object(f"define i32 @f() {{ ret i32 {number} }}", native.host())
    """)

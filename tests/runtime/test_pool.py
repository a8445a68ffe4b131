import os

import pytest

from symgrad.ir.errors import InputError
from symgrad.runtime import cgroups, native, pool, processors
from tests.machines import NEON, SSE2
from tests.runtime.programs import Census, run_python
from tests.systems import needs_fork, needs_proc


@pytest.fixture
def unset(monkeypatch):
    """No setting, 48 allowed processors, and no cgroup."""
    monkeypatch.delenv("SYMGRAD_NUM_THREADS", raising=False)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(48)), raising=False)
    monkeypatch.setattr(cgroups, "_folders", lambda _: [])


@pytest.mark.parametrize(
    ("setting", "threads"), [("", 48), ("1", 1), (" 64 ", 64), ("100000", processors.MAX_THREADS)]
)
def test_setting_is_honoured(unset, monkeypatch, setting, threads):
    monkeypatch.setenv("SYMGRAD_NUM_THREADS", setting)
    assert processors.thread_count() == threads


@pytest.mark.parametrize("setting", ["0", "-2", "2.5", "many", "²"])
def test_bad_setting(monkeypatch, setting):
    monkeypatch.setenv("SYMGRAD_NUM_THREADS", setting)
    with pytest.raises(InputError, match=f"SYMGRAD_NUM_THREADS.*{setting}"):
        processors.thread_count()


@pytest.mark.parametrize(("machine", "pause"), [(SSE2, "pause"), (NEON, "isb")])
def test_compiles_for_each_architecture(machine, pause):
    assert f"\t{pause}" in native.assembly(pool.source(machine), machine)


def test_each_program_keeps_to_the_threads_it_was_loaded_with(monkeypatch):
    censuses = {}
    for threads in (2, 4, 1):
        monkeypatch.setenv("SYMGRAD_NUM_THREADS", str(threads))
        censuses[threads] = Census()
    for threads in (4, 2, 1, 4):
        censuses[threads].muster(threads)


@pytest.mark.parametrize("threads", [1, 2, 3, 8])
def test_every_task_runs_once_with_scratch_of_its_own(threads):
    script = f"""
        import random, time
        from tests.runtime.programs import Census

        census = Census()
        census.muster({threads})
        for tasks in (0, 1, 2, 3, 7, 8, 9, 100, 256):
            for jobs, delay in ((2000, 0), (200, 500)):
                assert census.run(tasks, jobs, delay) <= set(range(min(tasks, {threads})))
        # Jobs that arrive as the workers fall asleep. None may be lost to the pool for good.
        for _ in range(300):
            time.sleep(random.uniform(0, 300e-6))
            census.run(random.randrange(12), delay=2000)
        time.sleep(0.02)
        census.muster({threads})
    """
    run_python(script, SYMGRAD_NUM_THREADS=str(threads))


@pytest.mark.parametrize("threads", [2, 5])
def test_no_worker_sleeps_through_a_job(threads):
    script = f"""
        import time
        from tests.runtime.programs import rendezvous

        meet = rendezvous({threads})
        for microseconds in range(300):
            meet()
            time.sleep(microseconds * 1e-6)
    """
    run_python(script, SYMGRAD_NUM_THREADS=str(threads))


def test_many_python_threads_share_the_pool():
    script = """
        from concurrent.futures import ThreadPoolExecutor
        from tests.runtime.programs import Census

        def work(tasks):
            census = Census()
            for _ in range(20):
                assert census.run(tasks, jobs=50, delay=500) <= {0, 1, 2}

        with ThreadPoolExecutor(8) as threads:
            list(threads.map(work, range(2, 18)))
    """
    run_python(script, SYMGRAD_NUM_THREADS="3")


@needs_proc
def test_workers_start_when_needed_and_sleep_when_idle():
    script = """
        import os, threading, time
        from pathlib import Path
        from tests.runtime.programs import Census

        def states():
            threads = set(os.listdir("/proc/self/task")) - before
            return [Path(f"/proc/self/task/{each}/stat").read_text().split()[2] for each in threads]

        before = set(os.listdir("/proc/self/task"))
        census = Census()
        before |= {str(each.native_id) for each in threading.enumerate()}  # those that compiled it
        for tasks, workers in ((1, 0), (2, 1), (100, 3)):
            census.run(tasks)
            assert len(states()) == workers
        while states() != ["S"] * 3:
            time.sleep(0.01)
    """
    run_python(script, SYMGRAD_NUM_THREADS="4")


@needs_fork
def test_fork_in_the_middle_of_a_job_and_exit_in_the_middle_of_another():
    script = """
        import os, signal, threading
        from tests.runtime.programs import Census

        def fork_and_muster(generations):
            if (child := os.fork()) == 0:
                signal.alarm(60)
                census.muster(3)
                if generations > 1:
                    fork_and_muster(generations - 1)
                os._exit(0)
            assert os.waitpid(child, 0)[1] == 0

        census = Census()
        census.muster(3)
        fork_and_muster(2)
        census.muster(3)
        endless = threading.Thread(target=Census().run, args=(64, 1 << 60, 10_000), daemon=True)
        endless.start()
        for _ in range(3):
            fork_and_muster(1)
    """
    run_python(script, SYMGRAD_NUM_THREADS="3")

"""Small programs in LLVM IR, so that the runtime is tested without the compiler."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np

from symgrad.ir.dtypes import DType
from symgrad.runtime import cache, native
from symgrad.runtime.executable import Executable
from symgrad.runtime.program import ArraySpec, Program

SCRATCH_BYTES = 64


def program(body, slots=(), helpers="", **fields):
    """A program whose entry point is `body`, in which each slot is loaded under its name."""
    loads = "".join(
        f"%{name}.at = getelementptr ptr, ptr %slots, i64 {index}\n"
        f"%{name} = load ptr, ptr %{name}.at\n"
        for index, name in enumerate(slots)
    )
    head = "define i32 @symgrad_run(ptr %slots, ptr %arena, ptr %pool) nounwind"
    source = f"{helpers}\n{head} {{\n{loads}{body}\n}}"
    empty = dict.fromkeys(["arguments", "parameters", "outputs", "constants", "faults"], ())
    defaults = {**empty, "arena_bytes": 0, "scratch_bytes": 0}
    return Program((cache.compiled_object(source, native.host()),), **{**defaults, **fields})


def multiply_add():
    """a * b + c, on float32 arrays of shape (2, 4)."""
    spec = ArraySpec((2, 4), DType.float32)
    body = """
      %x = load <8 x float>, ptr %a, align 4
      %y = load <8 x float>, ptr %b, align 4
      %z = load <8 x float>, ptr %c, align 4
      %product = fmul <8 x float> %x, %y
      %sum = fadd <8 x float> %product, %z
      store <8 x float> %sum, ptr %out, align 4
      ret i32 0"""
    return program(body, ["a", "b", "c", "out"], arguments=(spec,) * 3, outputs=(spec,))


_CENSUS_KERNEL = """
define internal void @kernel(ptr %args, i64 %task, ptr %scratch) nounwind {
entry:
  %delay.at = getelementptr i64, ptr %args, i64 1
  %arena.at = getelementptr ptr, ptr %args, i64 2
  %rows = load ptr, ptr %args
  %delay = load i64, ptr %delay.at
  %arena = load i64, ptr %arena.at
  store volatile i64 %task, ptr %scratch
  br label %dawdle
dawdle:
  %trip = phi i64 [ 0, %entry ], [ %next, %dawdle ]
  %mark = load volatile i64, ptr %scratch
  %next = add i64 %trip, 1
  %more = icmp slt i64 %next, %delay
  br i1 %more, label %dawdle, label %record
record:
  %runs.at = getelementptr [2 x i64], ptr %rows, i64 %task, i64 0
  %offset.at = getelementptr [2 x i64], ptr %rows, i64 %task, i64 1
  %undisturbed = icmp eq i64 %mark, %task
  %runs = select i1 %undisturbed, i64 1, i64 1000000
  atomicrmw add ptr %runs.at, i64 %runs monotonic
  %address = ptrtoint ptr %scratch to i64
  %offset = sub i64 %address, %arena
  store i64 %offset, ptr %offset.at
  ret void
}"""


class Census:
    """Runs jobs on the pool, and checks who ran each task and how often."""

    MAX_TASKS = 256

    def __init__(self):
        body = f"""
          call void @llvm.memset.p0.i64(ptr %rows, i8 0, i64 {16 * self.MAX_TASKS}, i1 false)
          %args = alloca [3 x i64]
          %delay.to = getelementptr i64, ptr %args, i64 1
          %arena.to = getelementptr i64, ptr %args, i64 2
          %trips = load i64, ptr %delay
          store ptr %rows, ptr %args
          store i64 %trips, ptr %delay.to
          store ptr %arena, ptr %arena.to
          %count = load i64, ptr %tasks
          %rounds = load i64, ptr %jobs
          %parallel = load ptr, ptr %pool
          br label %job
        job:
          %round = phi i64 [ 0, %0 ], [ %next, %job ]
          call void %parallel(
              ptr %pool, ptr @kernel, ptr %args, i64 %count, ptr %arena, i64 {SCRATCH_BYTES})
          %next = add i64 %round, 1
          %more = icmp slt i64 %next, %rounds
          br i1 %more, label %job, label %done
        done:
          ret i32 0"""
        names = ["tasks", "jobs", "delay"]
        census = program(
            body,
            [*names, "rows"],
            _CENSUS_KERNEL,
            arguments=(ArraySpec((), DType.int64),) * 3,
            outputs=(ArraySpec((self.MAX_TASKS, 2), DType.int64),),
            scratch_bytes=SCRATCH_BYTES,
        )
        self._call = Executable(census, names, [], single_output=True).call

    def run(self, tasks, jobs=1, delay=0):
        """Returns the threads that took part in the last job."""
        rows = self._call(tuple(np.array(n, np.int64) for n in (tasks, jobs, delay)), {})
        assert (rows[:tasks, 0] == jobs).all(), "a task was lost or repeated, or shared its scratch"
        assert not rows[tasks:].any(), "a task beyond the last was run"
        assert not (rows[:, 1] % SCRATCH_BYTES).any()
        return set((rows[:tasks, 1] // SCRATCH_BYTES).tolist())

    def muster(self, threads):
        """Runs slow jobs until every thread has been seen at work."""
        seen = set()
        for _ in range(2000):
            seen |= self.run(64, delay=500_000)
            if len(seen) >= threads:
                break
        assert seen == set(range(threads))


def rendezvous(threads):
    """A callable that runs a job which ends only if every thread takes one of its tasks."""
    give_way = "SwitchToThread" if sys.platform == "win32" else "sched_yield"
    kernel = f"""
      declare i32 @{give_way}()
      define internal void @kernel(ptr %arrivals, i64 %task, ptr %scratch) nounwind {{
        atomicrmw add ptr %arrivals, i64 1 seq_cst
        br label %wait
      wait:
        call i32 @{give_way}()
        %arrived = load atomic i64, ptr %arrivals seq_cst, align 8
        %everyone = icmp eq i64 %arrived, {threads}
        br i1 %everyone, label %done, label %wait
      done:
        ret void
      }}"""
    body = f"""
      store i64 0, ptr %arena
      %parallel = load ptr, ptr %pool
      call void %parallel(ptr %pool, ptr @kernel, ptr %arena, i64 {threads}, ptr null, i64 0)
      ret i32 0"""
    call = Executable(program(body, helpers=kernel, arena_bytes=8), [], [], False).call
    return lambda: call((), {})


def run_python(script, **environment):
    """Runs a script in a fresh interpreter, which must exit cleanly, and returns its output."""
    done = subprocess.run(
        [sys.executable, "-W", "ignore::DeprecationWarning", "-c", textwrap.dedent(script)],
        cwd=Path(__file__).parents[2],
        env={**os.environ, "OPENBLAS_NUM_THREADS": "1", **environment},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert (done.returncode, done.stderr) == (0, ""), done.stderr
    return done.stdout

"""Runs `codegen.py` in child processes, which start when needed and end when idle.

llvmlite takes one lock round every call, so only processes compile side by side. They also keep
LLVM's aborts, its leaks and some 30 MB of its code out of the user's process.
"""

from __future__ import annotations

import atexit
import contextlib
import marshal
import os
import subprocess
import sys
import tempfile
import threading
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from symgrad.runtime import codegen, native
from symgrad.runtime.processors import thread_count
from symgrad.runtime.promise import Promise

_JOBS_PER_WORKER = 4  # starting a worker takes about as long as running these
_MOST_WORKERS = 8
_LIFETIME = 400  # jobs; LLVM's standard pipeline leaks about 100 KB with each
_IDLE_SECONDS = 5.0

# A process forked meanwhile would inherit `tempfile`'s lock held, or a pipe that `Popen` waits on.
_spawning = threading.Lock()


class _Job(NamedTuple):
    function: Callable[..., bytes]
    arguments: tuple[str, ...]
    result: Promise


def submit(function: Callable[..., bytes], *arguments: str) -> Promise:
    """Queues a call of one of `codegen`'s functions. Its failure is a `RuntimeError`."""
    job = _Job(function, arguments, Promise())
    _crew.add(job)
    return job.result


def expect(jobs: int) -> None:
    """Starts as many workers as that many jobs would, so that they are ready in time."""
    _crew.spawn_for(jobs)


class _WorkerPool:
    """Each worker has a thread here, which feeds it and waits for its replies."""

    def __init__(self) -> None:
        self.workers: set[_Worker] = set()
        self._threads = 0
        self._jobs: deque[_Job] = deque()
        self._lock = threading.RLock()  # `with` on the condition is not safe from Ctrl-C
        self._changed = threading.Condition(self._lock)

    def add(self, job: _Job) -> None:
        with self._lock:
            self.spawn_for(len(self._jobs) + 1)
            self._jobs.append(job)
            self._changed.notify()

    def spawn_for(self, jobs: int) -> None:
        wanted = min(-(-jobs // _JOBS_PER_WORKER), _MOST_WORKERS)
        with self._lock:
            while self._threads < wanted and self._threads < thread_count():
                threading.Thread(target=self._serve, name="symgrad-llvm", daemon=True).start()
                self._threads += 1

    def _next_job(self) -> _Job | None:
        with self._lock:
            if self._changed.wait_for(lambda: self._jobs, _IDLE_SECONDS):
                return self._jobs.popleft()
            self._threads -= 1
            return None

    def _serve(self) -> None:
        worker = _Worker()
        self.workers.add(worker)
        worker.start()
        while job := self._next_job():
            try:
                job.result.settle(worker.run(job))
            except Exception as problem:  # whoever waits for the job must hear of it
                job.result.settle(problem)
        worker.stop()
        self.workers.discard(worker)


class _Worker:
    """One LLVM child process. If none can be started, jobs run in this process instead."""

    def __init__(self) -> None:
        self.process: subprocess.Popen[bytes] | None = None
        self._resources = contextlib.ExitStack()
        self._jobs = 0

    def start(self) -> None:
        self._jobs = 0
        if getattr(sys, "frozen", False) or not sys.executable:
            return
        with contextlib.suppress(OSError):
            process = self.process = self._spawned()
            assert process.stdout
            if process.stdout.readline() != codegen.GREETING:
                self.stop()

    def _spawned(self) -> subprocess.Popen[bytes]:
        with _spawning:
            self._stderr = self._resources.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            process = subprocess.Popen(
                [sys.executable, "-P", "-S", codegen.__file__],
                env={**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, map(str, sys.path)))},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._stderr,
            )
        return self._resources.enter_context(process)

    def run(self, job: _Job) -> bytes:
        if self.process and (self._jobs == _LIFETIME or self.process.poll() is not None):
            self.stop()
            self.start()
        if self.process is None:
            return job.function(*job.arguments)
        self._jobs += 1
        reply = self._ask(self.process, (job.function.__name__, *job.arguments))
        if isinstance(reply, str):
            raise RuntimeError(reply)
        return reply

    def _ask(self, process: subprocess.Popen[bytes], request: tuple[str, ...]) -> bytes | str:
        assert process.stdin and process.stdout
        with contextlib.suppress(OSError, EOFError):
            marshal.dump(request, process.stdin)
            process.stdin.flush()
            reply: bytes | str = marshal.load(process.stdout)
            return reply
        status = process.wait()
        self._stderr.seek(0)
        errors = self._stderr.read(2000).decode(errors="replace").strip()
        return f"LLVM's process ended with status {status}. {errors}"

    def stop(self) -> None:
        if self.process:
            self.process.kill()
        self.process = None
        with contextlib.suppress(BrokenPipeError):
            self._resources.close()


_crew = _WorkerPool()


@atexit.register
def _end_workers() -> None:
    for worker in [*_crew.workers]:
        if process := worker.process:
            process.kill()


def _disown_workers() -> None:
    """After a fork, leaks the parent's pool, whose destructors would warn of live processes."""
    global _crew
    native.keep_forever(_crew)
    _crew = _WorkerPool()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_spawning.acquire,
        after_in_parent=_spawning.release,
        after_in_child=_spawning.release,
    )
    os.register_at_fork(after_in_child=_disown_workers)

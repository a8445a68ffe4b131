"""Kernels as PTX, which needs neither a GPU nor pycuda."""

from __future__ import annotations

import atexit
import contextlib
import functools
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import llvmlite

from symgrad.ir.errors import CompilerError, InputError
from symgrad.runtime import cache, disk, native, pool
from symgrad.runtime.cuda.driver import Kernel

ARCHITECTURES = ("sm_75", "sm_80", "sm_90")
"""Oldest first. A card takes the newest that is no newer than itself."""

_SCRIPT = Path(__file__).with_name("ptx_worker.py")
_KERNELS_PER_WORKER = 4  # starting a worker takes about as long as compiling these
_MOST_WORKERS = 8
_LIFETIME = 400  # requests; LLVM's pipeline leaks about 100 KB with each


def to_ptx(kernels: Sequence[Kernel], architecture: str) -> list[str]:
    """The PTX of each kernel, from the disk's cache where it is there."""
    if architecture not in ARCHITECTURES:
        listed = ", ".join(ARCHITECTURES)
        raise InputError(f"there is no architecture {architecture!r}; there are {listed}")
    stored = {kernel: disk.read(_key(kernel, architecture)) for kernel in kernels}
    texts = {kernel: str(entry, "utf-8") for kernel, entry in stored.items() if entry is not None}
    missing = [kernel for kernel in stored if kernel not in texts]
    compile_one = functools.partial(_compiled, architecture=architecture)
    workers = min(len(missing) // _KERNELS_PER_WORKER, pool.thread_count(), _MOST_WORKERS)
    if workers > 1:
        from concurrent.futures import ThreadPoolExecutor  # late, as it is slow to import

        with ThreadPoolExecutor(workers) as executor:
            texts.update(zip(missing, executor.map(compile_one, missing), strict=True))
    else:
        texts.update(zip(missing, map(compile_one, missing), strict=True))
    return [texts[kernel] for kernel in kernels]


@functools.cache
def _toolchain() -> str:
    return cache.digest(native.LLVM_VERSION, llvmlite.__version__, _SCRIPT.read_bytes())


def _key(kernel: Kernel, architecture: str) -> str:
    return cache.digest(_toolchain(), architecture, kernel.name, kernel.source) + ".ptx"


def _compiled(kernel: Kernel, architecture: str) -> str:
    try:
        worker = _idle.pop()
    except IndexError:
        worker = _Worker()
    try:
        reply = worker.ask(kernel.source, architecture)
    except BaseException:  # after an interrupt, its next reply would be to the wrong request
        worker.stop()
        raise
    if worker.is_alive and worker.requests < _LIFETIME:
        _idle.append(worker)
    else:
        worker.stop()
    if "ptx" not in reply:
        raise CompilerError(f"the pass that gives 'ptx' failed on {kernel.name}: {reply['error']}")
    # ptxas and the driver accept a module without the kernel, and fail obscurely later.
    if not re.search(rf"\.entry {re.escape(kernel.name)}\(", reply["ptx"]):
        raise CompilerError(f"the pass that gives 'ptx' found no kernel named {kernel.name}")
    disk.write(_key(kernel, architecture), [reply["ptx"].encode()])
    return reply["ptx"]


class _Worker:
    """A process that runs ptx_worker.py."""

    def __init__(self) -> None:
        self.requests = 0
        self._resources = contextlib.ExitStack()
        self._complaints = self._resources.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        self._process = self._resources.enter_context(
            subprocess.Popen(
                [sys.executable, "-P", _SCRIPT],
                env={**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, map(str, sys.path)))},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._complaints,
            )
        )

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def ask(self, source: str, architecture: str) -> dict[str, str]:
        assert self._process.stdin and self._process.stdout
        self.requests += 1
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.write(json.dumps([source, architecture]).encode() + b"\n")
            self._process.stdin.flush()
        if (line := self._process.stdout.readline()).endswith(b"\n"):
            return dict(json.loads(line))
        status = self._process.wait()
        self._complaints.seek(0)
        complaints = self._complaints.read(2000).decode(errors="replace").strip()
        return {"error": f"LLVM's process ended with status {status}. {complaints}"}

    def stop(self) -> None:
        self._process.kill()
        with contextlib.suppress(BrokenPipeError):
            self._resources.close()


_idle: list[_Worker] = []


@atexit.register
def _stop_workers() -> None:
    while _idle:
        _idle.pop().stop()


def _disown_workers() -> None:
    """They are the parent's. Dropping them would warn that they still run."""
    native.keep_forever([*_idle])
    _idle.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_workers)

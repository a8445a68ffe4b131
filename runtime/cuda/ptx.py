"""Kernels as PTX, which needs neither a GPU nor pycuda."""

from __future__ import annotations

import re
from collections.abc import Sequence

from symgrad.ir.errors import CompilerError, InputError
from symgrad.runtime import cache, codegen, disk, workers
from symgrad.runtime.cuda.driver import Kernel
from symgrad.runtime.promise import Promise

ARCHITECTURES = ("sm_75", "sm_80", "sm_90")
"""Oldest first. A card takes the newest that is no newer than itself."""


def to_ptx(kernels: Sequence[Kernel], architecture: str) -> list[str]:
    """The PTX of each kernel, from the disk's cache where it is there."""
    if architecture not in ARCHITECTURES:
        listed = ", ".join(ARCHITECTURES)
        raise InputError(f"there is no architecture {architecture!r}; there are {listed}")
    stored = {kernel: disk.read(_key(kernel, architecture)) for kernel in kernels}
    texts = {kernel: str(entry, "utf-8") for kernel, entry in stored.items() if entry is not None}
    jobs = {
        kernel: workers.submit(codegen.ptx, kernel.source, architecture)
        for kernel in stored
        if kernel not in texts
    }
    for kernel, job in jobs.items():
        texts[kernel] = _finished(kernel, job)
        disk.write(_key(kernel, architecture), [texts[kernel].encode()])
    return [texts[kernel] for kernel in kernels]


def _key(kernel: Kernel, architecture: str) -> str:
    return cache.digest(cache.toolchain(), architecture, kernel.name, kernel.source) + ".ptx"


def _finished(kernel: Kernel, job: Promise) -> str:
    try:
        text = job.result().decode()
    except RuntimeError as problem:
        message = f"the pass that gives 'ptx' failed on {kernel.name}: {problem}"
        raise CompilerError(message) from None
    # ptxas and the driver accept a module without the kernel, and fail obscurely later.
    if not re.search(rf"\.entry {re.escape(kernel.name)}\(", text):
        raise CompilerError(f"the pass that gives 'ptx' found no kernel named {kernel.name}")
    return text

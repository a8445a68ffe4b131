"""Finds pycuda, the driver and a GPU, or says which is missing and what to do about it."""

from __future__ import annotations

import importlib
import os
from typing import Any, NamedTuple

from symgrad.ir.errors import InputError
from symgrad.runtime.cuda import libcuda
from symgrad.runtime.cuda.ptx import ARCHITECTURES

_LEAST_CUDA = 11, 8  # the first to read our PTX
_WITHOUT_A_GPU = "The target 'llvm' needs no GPU, and 'cuda-sim' runs the CUDA kernels on the host"

_is_started = _is_forked = False
"""Whether the driver has been started, and whether that was before a fork made this process."""


class Card(NamedTuple):
    cuda: Any
    """The module `pycuda.driver`."""
    library: libcuda.Libcuda
    device: Any
    architecture: str


def _note_fork() -> None:
    global _is_forked
    _is_forked = _is_started


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)


def check_process() -> None:
    if _is_forked:
        raise InputError(
            "this process was forked after CUDA was started, and so cannot use it: start workers "
            "with multiprocessing's 'spawn' method, or fork before the first use of a GPU"
        )


def find_card(number: int) -> Card:
    check_process()
    library = _driver_library()
    cuda = _pycuda()
    count = _start(cuda)
    if number >= count:
        present = ", ".join(f"'cuda:{index}'" for index in range(count))
        raise InputError(f"there is no device 'cuda:{number}'; the GPUs are {present}{_hidden()}")
    device = cuda.Device(number)
    major, minor = device.compute_capability()
    usable = [
        architecture
        for architecture in ARCHITECTURES
        if int(architecture.removeprefix("sm_")) <= 10 * major + minor
    ]
    if not usable:
        raise InputError(
            f"'cuda:{number}' ({device.name()}) is too old: it has compute capability "
            f"{major}.{minor}, and symgrad needs 7.5 or later. {_WITHOUT_A_GPU}"
        )
    return Card(cuda, library, device, usable[-1])


def _driver_library() -> libcuda.Libcuda:
    try:
        library = libcuda.Libcuda()
        version = library.version()
    except (OSError, AttributeError, RuntimeError) as problem:
        raise InputError(
            f"the target 'cuda' needs NVIDIA's driver, which did not load ({problem}): install "
            f"it, or start the container with access to the GPUs. {_WITHOUT_A_GPU}"
        ) from None
    if version < _LEAST_CUDA:
        raise InputError(
            "NVIDIA's driver is too old: it supports CUDA {}.{}, and symgrad needs {}.{}. "
            "Install driver 520 or later".format(*version, *_LEAST_CUDA)
        )
    return library


def _pycuda() -> Any:
    try:
        return importlib.import_module("pycuda.driver")
    except ImportError as problem:
        if isinstance(problem, ModuleNotFoundError) and problem.name in ("pycuda", "pycuda.driver"):
            raise InputError(
                "the target 'cuda' needs pycuda, which is not installed: run "
                "pip install 'symgrad[cuda]', with the CUDA toolkit's nvcc on the PATH"
            ) from None
        raise InputError(
            f"pycuda is installed but did not load ({problem}): build it again, with "
            "pip install --force-reinstall --no-cache-dir pycuda, against a CUDA toolkit that is "
            "no newer than the driver"
        ) from None


def _start(cuda: Any) -> int:
    """The number of GPUs, which is at least one."""
    global _is_started
    try:
        cuda.init()
        count, reason = int(cuda.Device.count()), "it lists none"
    except cuda.Error as problem:
        count, reason = 0, str(problem)
    if count == 0:
        raise InputError(
            f"NVIDIA's driver found no usable GPU ({reason}){_hidden()}: check that nvidia-smi "
            f"lists one, and that this process was not forked from one that uses CUDA. "
            f"{_WITHOUT_A_GPU}"
        )
    _is_started = True
    return count


def _hidden() -> str:
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return "" if visible is None else f", with CUDA_VISIBLE_DEVICES set to {visible!r}"

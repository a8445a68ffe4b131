"""Compiles the monitor and instrumented kernels, and links them into this process."""

from __future__ import annotations

import ctypes
import functools
import pkgutil
from dataclasses import astuple

import llvmlite.binding as llvm

from symgrad.runtime import cache, codegen, disk, native
from symgrad.runtime.cuda.driver import Kernel
from symgrad.runtime.cuda.simulator.instrument import FRAME_ALIGNMENT, MONITOR, instrument
from symgrad.runtime.cuda.simulator.reports import SimulatorError

# Each takes a few memory mappings, of which Linux allows a process 65,530.
_LINKED_KERNELS = 2048

_MONITOR_LEVEL = 2
# Most kernels run once, on a few elements, and the monitor takes most of the time of the others.
_KERNEL_LEVEL = 0


def _compile(source: str, level: int) -> bytes:
    """Unlike `native.object_code`, it runs LLVM's standard passes, which lower coroutines."""
    target = codegen.cpu_target(*astuple(native.host()), level)
    with (
        llvm.create_context() as context,
        llvm.parse_assembly(source, context) as module,
        llvm.create_pipeline_tuning_options(speed_level=level) as tuning,
        llvm.create_pass_builder(target, tuning) as builder,
        builder.getModulePassManager() as passes,
    ):
        module.triple = target.triple
        module.data_layout = str(target.target_data)
        module.verify()
        # A coroutine is lowered to three copies of itself, and most of two is dead.
        passes.add_sccp_pass()
        passes.add_simplify_cfg_pass()
        passes.run(module, builder)
        return bytes(target.emit_object(module))


def _read(name: str) -> str:
    return (pkgutil.get_data(__package__, name) or b"").decode()


@functools.cache
def _toolchain() -> str:
    return cache.digest(cache.toolchain(), repr(native.host()), _read("linking.py"))


def _object_code(source: str, level: int) -> bytes:
    key = cache.digest(_toolchain(), source) + ".simulated"
    if stored := disk.read(key):
        return bytes(stored)
    code = _compile(source, level)
    disk.write(key, [code])
    return code


@native.once
def monitor() -> native.Library:
    library = native.Library([_object_code(_read("monitor.ll"), _MONITOR_LEVEL)], ["run", *MONITOR])
    native.keep_forever(library)
    return library


class LinkedKernel:
    """A kernel's thread function, ready for the monitor to call."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self.thread = thread = instrument(kernel)
        try:
            code = _object_code(thread.source, _KERNEL_LEVEL)
        except RuntimeError as error:
            raise SimulatorError(f"kernel {kernel.name} is not valid LLVM IR: {error}") from None
        exports = ["start", "resume"] if thread.is_coroutine else ["start"]
        imports = {name: monitor().address(name) for name in MONITOR}
        self._library = native.Library([code], exports, imports)
        self.start = self._library.address("start")
        self.resume = self.frame_bytes = 0
        if thread.is_coroutine:
            self.resume = self._library.address("resume")
            measure = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_void_p)(self.start)
            self.frame_bytes = -(-measure(None, None) // FRAME_ALIGNMENT) * FRAME_ALIGNMENT


linked = functools.lru_cache(_LINKED_KERNELS)(LinkedKernel)

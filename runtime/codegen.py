"""LLVM's code generators: IR text in, and machine code or its text out.

Run as a script, this is a worker of `workers.py`. It imports nothing of symgrad, so as to start
quickly. A processor is given as LLVM's triple, name and features.
"""

import functools
import marshal
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import llvmlite.binding as llvm

GREETING = f"LLVM {llvm.llvm_version_info}\n".encode()
"""The handshake line that a worker writes on starting."""

_PTX_TRIPLE = "nvptx64-nvidia-cuda"
_PTX_VERSION = "+ptx78"  # the oldest that has sm_90


def enable_target(triple: str) -> None:
    if triple == llvm.get_process_triple():
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
    else:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()


def uses_jit_link(triple: str) -> bool:
    """Whether objects are linked by JITLink, which llvmlite lacks on Windows, or by RuntimeDyld.

    The small code model needs an object's sections within 2 GB of each other. JITLink maps them as
    one block, and reaches other objects through a GOT. RuntimeDyld maps each wherever there is
    room, and aborts if they are too far apart, so it must be given the large code model.
    """
    return "windows" not in triple


@functools.cache
def cpu_target(triple: str, cpu: str, features: str, level: int = 2) -> Any:
    enable_target(triple)
    # On Windows "jitdefault" also selects ELF. COFF has 32-bit offsets even in the large model.
    reloc, model = ("pic", "small") if uses_jit_link(triple) else ("static", "jitdefault")
    return llvm.Target.from_triple(triple).create_target_machine(
        cpu=cpu, features=features, opt=level, reloc=reloc, codemodel=model
    )


@functools.cache
def _gpu_target(architecture: str) -> Any:
    enable_target(_PTX_TRIPLE)
    target = llvm.Target.from_triple(_PTX_TRIPLE)
    return target.create_target_machine(cpu=architecture, features=_PTX_VERSION, opt=3)


@contextmanager
def _parsed(source: str, target: Any) -> Iterator[Any]:
    # A fresh context, so that the module's types and constants are freed with it. The module must
    # be freed first, which the garbage collector would not guarantee after an error.
    with llvm.create_context() as context, llvm.parse_assembly(source, context) as module:
        module.triple, module.data_layout = target.triple, str(target.target_data)
        module.verify()
        yield module


def _tidied(module: Any, target: Any) -> Any:
    # Our IR is vectorised already. O3 would triple the compile time for a few percent.
    with (
        llvm.create_pipeline_tuning_options(speed_level=1) as tuning,
        llvm.create_pass_builder(target, tuning) as builder,
        llvm.create_new_module_pass_manager() as passes,
    ):
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        passes.run(module, builder)
    return module


@contextmanager
def _ready(source: str, triple: str, cpu: str, features: str) -> Iterator[tuple[Any, Any]]:
    """A module and its target. One that wants no optimisation takes half the time at level 0."""
    with _parsed(source, cpu_target(triple, cpu, features)) as module:
        defined = (function for function in module.functions if not function.is_declaration)
        is_plain = all(any(b"optnone" in x for x in function.attributes) for function in defined)
        target = cpu_target(triple, cpu, features, 0 if is_plain else 2)
        yield _tidied(module, target), target


def object_code(source: str, *processor: str) -> bytes:
    """A relocatable object."""
    with _ready(source, *processor) as (module, target):
        return bytes(target.emit_object(module))


def assembly(source: str, *processor: str) -> bytes:
    """The code of `object_code`, as text."""
    with _ready(source, *processor) as (module, target):
        return str(target.emit_assembly(module)).encode()


def ptx(source: str, architecture: str) -> bytes:
    target = _gpu_target(architecture)
    with _parsed(source, target) as module:
        with llvm.create_pipeline_tuning_options(speed_level=2) as tuning:
            # A thread has no vector unit, and kernels ask for their wide loads themselves.
            tuning.loop_vectorization = tuning.slp_vectorization = tuning.loop_interleaving = False
            with (
                llvm.create_pass_builder(target, tuning) as builder,
                builder.getModulePassManager() as passes,
            ):
                passes.run(module, builder)
        # The code generator infers address spaces, which turns generic accesses into global ones.
        return str(target.emit_assembly(module)).encode()


def _serve() -> None:
    """A request is a function's name and arguments. A reply is its bytes, or an error's text."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to act on
    requests, replies = sys.stdin.buffer, sys.stdout.buffer
    with suppress(EOFError, BrokenPipeError):
        replies.write(GREETING)
        while True:
            replies.flush()
            name, *arguments = marshal.load(requests)
            try:
                marshal.dump(globals()[name](*arguments), replies)
            except RuntimeError as problem:
                marshal.dump(str(problem), replies)


if __name__ == "__main__":
    _serve()

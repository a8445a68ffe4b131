"""A script that turns LLVM IR into PTX: a line of JSON in, and a line of JSON out.

It has a process to itself because LLVM ends the process when NVPTX lacks an operation. It imports
nothing of symgrad, so as to start quickly.
"""

import functools
import json
import signal
import sys
from typing import Any

import llvmlite.binding as llvm

_TRIPLE = "nvptx64-nvidia-cuda"
_PTX_VERSION = "+ptx78"  # the oldest that has sm_90


@functools.cache
def _target_machine(architecture: str) -> Any:
    target = llvm.Target.from_triple(_TRIPLE)
    return target.create_target_machine(cpu=architecture, features=_PTX_VERSION, opt=3)


def _compile(source: str, architecture: str) -> str:
    machine = _target_machine(architecture)
    with llvm.create_context() as context, llvm.parse_assembly(source, context) as module:
        module.triple, module.data_layout = _TRIPLE, str(machine.target_data)
        module.verify()
        with llvm.create_pipeline_tuning_options(speed_level=2) as tuning:
            # A thread has no vector unit, and kernels ask for their wide loads themselves.
            tuning.loop_vectorization = tuning.slp_vectorization = tuning.loop_interleaving = False
            with (
                llvm.create_pass_builder(machine, tuning) as builder,
                builder.getModulePassManager() as passes,
            ):
                passes.run(module, builder)
        # The code generator infers address spaces, which turns generic accesses into global ones.
        return str(machine.emit_assembly(module))


def _serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to act on
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    for request in sys.stdin:
        try:
            reply = {"ptx": _compile(*json.loads(request))}
        except RuntimeError as problem:
            reply = {"error": str(problem)}
        print(json.dumps(reply), flush=True)


if __name__ == "__main__":
    _serve()

"""The processor that `--cpu` and `--triple` stand for."""

from __future__ import annotations

import functools
import re
import subprocess
import sys

from symgrad.ir.errors import CompilerError, InputError
from symgrad.runtime import native
from symgrad.runtime.native import Machine

_LINUX = re.compile(r"(x86_64|aarch64)(?:-\w+)?-linux(?:-(gnu|musl))?", re.ASCII)
_BASELINES = {"x86_64": "x86-64", "aarch64": "generic"}

# llvmlite cannot list a named processor's features. So a probe is compiled for it, and each feature
# that schedules depend on is present if its pattern occurs in the assembly.
_FEATURE_PATTERNS = {
    "avx512bw": r"vpaddb.*%zmm",
    "avx2": r"vpaddb.*%[yz]mm",
    "avx512vnni": r"vpdpbusd.*%zmm",
    "avxvnni": r"\{vex\}\s+vpdpbusd",
    "dotprod": r"[su]dot\s",
    "f16c": r"vcvtph2ps",
    "neon": r"add\s+v\d+\.16b",
}
_PROBE = """
define <64 x i8> @bytes(<64 x i8> %a, <64 x i8> %b) "min-legal-vector-width"="512" {
  %sum = add <64 x i8> %a, %b
  ret <64 x i8> %sum
}
define <8 x float> @halves(<8 x half> %a) {
  %wide = fpext <8 x half> %a to <8 x float>
  ret <8 x float> %wide
}
define i32 @mixed(<64 x i8> %a, <64 x i8> %b) "min-legal-vector-width"="512" {
  %x = zext <64 x i8> %a to <64 x i32>
  %y = sext <64 x i8> %b to <64 x i32>
  %terms = mul <64 x i32> %x, %y
  %sum = call i32 @llvm.vector.reduce.add(<64 x i32> %terms)
  ret i32 %sum
}
define i32 @signed(<16 x i8> %a, <16 x i8> %b) {
  %x = sext <16 x i8> %a to <16 x i32>
  %y = sext <16 x i8> %b to <16 x i32>
  %terms = mul <16 x i32> %x, %y
  %sum = call i32 @llvm.vector.reduce.add(<16 x i32> %terms)
  ret i32 %sum
}
"""
_PRINT_ASSEMBLY = """
import sys
from symgrad.runtime import codegen
sys.stdout.buffer.write(codegen.assembly(sys.stdin.read(), *sys.argv[1:], ""))
"""


@functools.cache
def machine_for(cpu: str | None = None, triple: str | None = None) -> Machine:
    """The target processor: by default the host, and for a triple alone its baseline."""
    host = native.host()
    if not (parts := _LINUX.fullmatch(triple or host.triple)):
        raise InputError(
            f"cannot export for {triple or host.triple!r}: the triple must be that of Linux on "
            "x86-64 or AArch64, such as x86_64-linux-gnu or aarch64-linux-gnu"
        )
    architecture = parts[1]
    in_full = f"{architecture}-unknown-linux-{parts[2] or 'gnu'}"
    if cpu == "host" or cpu is triple is None:
        if not host.triple.startswith(architecture):
            raise InputError(f"the host is {host.triple}, so its processor is not {architecture}")
        return Machine(in_full, host.cpu, host.features)
    cpu = _BASELINES[architecture] if cpu is None else cpu
    assembly = _probed(in_full, cpu)
    features = [name for name, pattern in _FEATURE_PATTERNS.items() if re.search(pattern, assembly)]
    return Machine(in_full, cpu, ",".join(f"+{name}" for name in features))


def _probed(triple: str, cpu: str) -> str:
    """The probe's assembly. It runs in a subprocess, as LLVM warns or exits on an unknown CPU."""
    if re.fullmatch(r"\w[\w.-]*", cpu, re.ASCII):
        command = [sys.executable, "-P", "-c", _PRINT_ASSEMBLY, triple, cpu]
        probe = subprocess.run(command, input=_PROBE, capture_output=True, text=True)
        if not re.search("not a recognized processor|64-bit code requested", probe.stderr):
            if probe.returncode:
                raise CompilerError(f"LLVM could not be asked about {cpu!r}: {probe.stderr}")
            return probe.stdout
    raise InputError(
        f"LLVM knows no 64-bit processor {cpu!r} for {triple}. Some that it knows are x86-64, "
        "x86-64-v2, x86-64-v3, x86-64-v4, znver3 and sapphirerapids, and with the triple "
        "aarch64-linux-gnu, generic, cortex-a72 and neoverse-v1"
    )

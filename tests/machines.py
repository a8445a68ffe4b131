"""Processors to generate code for, besides the host."""

from symgrad.runtime.native import Machine, host

# Code that is to run here needs this system's calling convention.
_X86 = host().triple if host().is_x86 else "x86_64-unknown-linux-gnu"
_ARM = "aarch64-unknown-linux-gnu" if host().is_x86 else host().triple
SSE2 = Machine(_X86, "x86-64", "+sse2")
AVX2 = Machine(_X86, "x86-64-v3", "+avx2,+fma")
AVX512 = Machine(_X86, "x86-64-v4", "+avx2,+fma,+avx512f,+avx512bw,+avx512dq,+avx512vl")
NEON = Machine(_ARM, "generic", "+neon")
# With dot products of bytes.
AVX_VNNI = Machine(_X86, "alderlake", f"{AVX2.features},+avxvnni")
AVX512_VNNI = Machine(_X86, "cascadelake", f"{AVX512.features},+avx512vnni")
NEON_DOT = Machine(_ARM, "neoverse-n1", "+neon,+dotprod")


def runs_here(machine):
    features = (feature[1:] for feature in machine.features.split(","))
    return machine.is_x86 == host().is_x86 and all(map(host().has, features))


RUNNABLE = [machine for machine in (SSE2, AVX2, AVX512, NEON) if runs_here(machine)]

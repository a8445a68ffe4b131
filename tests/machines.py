"""Processors to generate code for, besides the host."""

from symgrad.runtime.native import Machine, host

_X86 = "x86_64-unknown-linux-gnu"
SSE2 = Machine(_X86, "x86-64", "+sse2")
AVX2 = Machine(_X86, "x86-64-v3", "+avx2,+fma")
AVX512 = Machine(_X86, "x86-64-v4", "+avx2,+fma,+avx512f,+avx512bw,+avx512dq,+avx512vl")
NEON = Machine("aarch64-unknown-linux-gnu", "generic", "+neon")


def runs_here(machine):
    features = (feature[1:] for feature in machine.features.split(","))
    return machine.is_x86 == host().is_x86 and all(map(host().has, features))


RUNNABLE = [machine for machine in (SSE2, AVX2, AVX512, NEON) if runs_here(machine)]
